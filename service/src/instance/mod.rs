//! `hybrid-service instance`, which stands between a cluster and `hybrid` or `hybrid-sql`.
//!
//! It confines the command to the job's files, gives it no environment but the jobs' secrets, and hides those in all
//! that it prints. On a local cluster it also keeps the log and the exit code, so both outlast the service.

mod confine;
mod output;
mod task;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use confine::require_support;
use hybrid_source::Error;
use hybrid_source_shell::exit::Exit;
use hybrid_source_shell::signals::stop_requested;
use output::Log;
use rustix::process::{Pid, Signal, kill_process};
pub(crate) use task::{Mode, POD_IP, Task};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::definition::Kind;
use crate::secrets::{Secrets, private_folder};

/// The names of the files in a local instance's folder.
pub(crate) const LOG: &str = "log";
pub(crate) const PID: &str = "pid";
pub(crate) const ADDRESS: &str = "address";
pub(crate) const EXIT: &str = "exit";

/// The exit code of a check or a preview that has used up its time, as `timeout` has it.
pub(crate) const TIMED_OUT: i32 = 124;
pub(crate) const CHECK_WITHIN: Duration = Duration::from_secs(30);
const PREVIEW_WITHIN: Duration = Duration::from_secs(8);

pub(crate) async fn run() -> Result<Exit> {
    let (task, text) = Task::from_environment()?;
    let known = task.secrets.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let secrets = Secrets::new(known.collect());
    let (stop, scratch) = (stop_requested()?, private_folder()?);
    let mut child = confine::spawn(&task, command(&task, &secrets, scratch.path())?, scratch.path())?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the command has no id")?;
    let mut log = Log::open(task.folder.as_deref())?;
    log.note(PID, &pid.as_raw_nonzero().to_string())?;
    tokio::spawn(async move { stop.await.map(|_| kill_process(pid, Signal::TERM)) });
    if let Some(mut input) = child.stdin.take() {
        // One that ends before it has read its text says why.
        _ = input.write_all(text.as_bytes()).await;
    }
    let code = follow(&mut child, task.mode, &secrets, &mut log).await?;
    log.note(EXIT, &code.to_string())?;
    drop(scratch);
    std::process::exit(code)
}

/// Passes on what the command prints, and gives its exit code.
async fn follow(child: &mut Child, mode: Mode, secrets: &Secrets, log: &mut Log) -> Result<i32> {
    let (messages, printed) = (child.stderr.take(), child.stdout.take());
    let patience = match mode {
        Mode::Run => Duration::MAX,
        Mode::Check => CHECK_WITHIN,
        Mode::Preview => PREVIEW_WITHIN,
    };
    let end = async {
        let outcome = tokio::time::timeout(patience, output::print(printed, mode, secrets)).await;
        let code = match outcome {
            Err(_) => TIMED_OUT,
            Ok(output::Printed::Enough) => 0,
            Ok(output::Printed::All) => {
                let status = child.wait().await?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1));
            }
        };
        child.kill().await.map(|()| code)
    };
    Ok(tokio::join!(end, log.copy(messages, secrets)).0?)
}

fn command(task: &Task, secrets: &Secrets, scratch: &Path) -> Result<Command> {
    let name = if task.kind == Kind::Sql { "hybrid-sql" } else { "hybrid" };
    let program = std::env::current_exe()?.with_file_name(name);
    if !program.is_file() {
        let help = format!("install it into the folder of hybrid-service, as {}", program.display());
        return Err(Error::config(format!("the service has no `{name}` command")).with_help(help).into());
    }
    let mut command = Command::new(program);
    command.args(match (task.kind, task.mode) {
        (Kind::Job, Mode::Check) => &["check", "--json"][..],
        (Kind::Job, _) => &["run"],
        (Kind::Sql, Mode::Check) => &["--check"],
        (Kind::Sql, _) => &[],
    });
    command.args(["-", "--log-format", "json"]).env_clear().envs(&secrets.values).env("TMPDIR", scratch);
    match (task.mode, &task.checkpoint) {
        (Mode::Preview, _) => command.arg("--preview"),
        (_, Some(place)) => command.arg("--supervised-at").arg(place.url()),
        (_, None) => command.arg("--supervised-at").arg(scratch.join("checkpoint")),
    };
    if task.mode == Mode::Run {
        command.arg("--listen").arg(Task::listen_address()?.to_string());
    }
    if let Some(readers) = task.parallelism.map(|readers| readers.to_string()) {
        command.args(["--parallelism", &readers]).env("RAYON_NUM_THREADS", readers);
    }
    // A local cluster's lock is on standard output, and must be held for as long as either process lives.
    let printed = if task.mode == Mode::Run { Stdio::inherit() } else { Stdio::piped() };
    command.current_dir(task.files.as_deref().unwrap_or(Path::new("/")));
    command.stdin(Stdio::piped()).stdout(printed).stderr(Stdio::piped());
    Ok(command)
}
