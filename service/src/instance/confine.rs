//! Has the kernel keep a command to its job's files.
//!
//! A job can name a file in many ways: a URL, a schema's import, a certificate, a table's metadata, a link. So no path is
//! checked here. Landlock refuses them all when they are opened.

use std::path::Path;

use anyhow::Result;
use tokio::process::{Child, Command};

use super::{Mode, Task};
use crate::place::Place;

/// What a program needs to load, to find hosts, to trust them, and to count its cores.
const SYSTEM: &[&str] = &[
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/etc/ld.so.cache",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/resolv.conf",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
    "/dev/null",
    "/dev/urandom",
    "/sys/devices/system/cpu",
];

/// Landlock binds the thread that asks for it, and what that starts.
pub(super) fn spawn(task: &Task, mut command: Command, scratch: &Path) -> Result<Child> {
    let checkpoint = task.checkpoint.as_ref().and_then(Place::folder);
    if let Some(folder) = checkpoint.filter(|_| task.mode == Mode::Run) {
        std::fs::create_dir_all(folder)?;
    }
    if !task.is_confined {
        return Ok(command.spawn()?);
    }
    let program = Path::new(command.as_std().get_program()).to_owned();
    let (mut readable, mut writable) = (Vec::from_iter(SYSTEM.iter().map(Path::new)), vec![scratch]);
    readable.push(&program);
    if task.mode == Mode::Preview { &mut readable } else { &mut writable }.extend(task.files.as_deref());
    if task.mode == Mode::Run { &mut writable } else { &mut readable }.extend(checkpoint.map(|folder| &**folder));
    let runtime = tokio::runtime::Handle::current();
    on_a_thread(|| {
        let _inside = runtime.enter();
        restrict(&readable, &writable)?;
        Ok(command.spawn()?)
    })
}

pub(crate) fn require_support() -> Result<()> {
    on_a_thread(|| restrict(&[], &[]))
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn unsupported() -> anyhow::Error {
    hybrid_source::Error::config(
        "this system cannot confine jobs to --files, which needs Landlock in Linux 5.19 or later",
    )
    .with_help("add --unconfined, with which all who have the token can read and write this user's files")
    .into()
}

#[cfg(target_os = "linux")]
fn restrict(readable: &[&Path], writable: &[&Path]) -> Result<()> {
    use landlock::{
        ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules,
    };

    // Before its second version, no file could move to another folder, as a sink's do.
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let rules = rules.handle_access(AccessFs::from_all(ABI::V2)).map_err(|_| unsupported())?;
    let rules =
        rules.set_compatibility(CompatLevel::BestEffort).handle_access(AccessFs::from_all(ABI::V3))?.create()?;
    let rules = rules.add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V3)))?;
    rules.add_rules(path_beneath_rules(writable, AccessFs::from_all(ABI::V3)))?.restrict_self()?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn restrict(_: &[&Path], _: &[&Path]) -> Result<()> {
    Err(unsupported())
}
