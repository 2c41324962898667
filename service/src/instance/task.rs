//! What an instance is to do. It travels in the environment, in base64, which Kubernetes does not expand.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use crate::definition::Kind;
use crate::place::Place;
use crate::secrets::Secrets;

const TASK: &str = "HYBRID_INSTANCE_TASK";
const TEXT: &str = "HYBRID_INSTANCE_TEXT";
/// In a pod, the variable that has its address.
pub(crate) const POD_IP: &str = "HYBRID_INSTANCE_IP";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Run,
    Check,
    Preview,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) mode: Mode,
    pub(crate) kind: Kind,
    /// With none, it has a new one that nobody keeps.
    pub(crate) checkpoint: Option<Place>,
    pub(crate) files: Option<PathBuf>,
    pub(crate) parallelism: Option<u32>,
    /// The variables that the command gets.
    pub(crate) secrets: Vec<String>,
    pub(crate) is_confined: bool,
    /// On a local cluster, where its log and its exit code go.
    pub(crate) folder: Option<PathBuf>,
}

impl Task {
    /// A pod has an address to itself.
    pub(crate) const POD_PORT: u16 = 9464;

    pub(crate) fn environment(&self, text: &str) -> Result<[(&'static str, String); 2]> {
        Ok([(TASK, BASE64.encode(serde_json::to_vec(self)?)), (TEXT, BASE64.encode(text))])
    }

    /// Runs it on this machine.
    pub(crate) fn command(&self, text: &str, secrets: &Secrets) -> Result<tokio::process::Command> {
        // Linux calls the file "deleted" once an upgrade has replaced it.
        let mut command = tokio::process::Command::new(std::env::current_exe()?.with_file_name("hybrid-service"));
        command
            .args(["instance", "--log-format", "json"])
            .env_clear()
            .envs(&secrets.values)
            .envs(self.environment(text)?);
        command.env("TMPDIR", self.folder.clone().unwrap_or_else(std::env::temp_dir));
        // Ctrl-C is for the service, which then stops each instance once.
        command.stdin(std::process::Stdio::null()).process_group(0);
        Ok(command)
    }

    /// With its text.
    pub(super) fn from_environment() -> Result<(Self, String)> {
        let read =
            |name| anyhow::Ok(BASE64.decode(std::env::var(name).context("only the service starts an instance")?)?);
        Ok((serde_json::from_slice(&read(TASK)?)?, String::from_utf8(read(TEXT)?)?))
    }

    pub(super) fn listen_address() -> Result<SocketAddr> {
        match std::env::var(POD_IP) {
            Ok(address) => Ok(SocketAddr::new(address.parse::<IpAddr>()?, Self::POD_PORT)),
            Err(_) => Ok((Ipv4Addr::LOCALHOST, 0).into()),
        }
    }
}
