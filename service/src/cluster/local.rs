//! Processes on this machine.
//!
//! Each instance has a folder, and holds a lock on a file there for as long as it lives. So a service that starts later
//! finds what an earlier one left, and never takes a stranger with the same process id for it.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{Cluster, Launch};
use crate::instance::{ADDRESS, EXIT, LOG, PID, Task};
use crate::logs;
use crate::reconcile::{Phase, STOP_WITHIN, Seen};

const LOCK: &str = "lock";
const JOB: &str = "job";
const GROUP: &str = "group";
/// Its time says when the instance was told to stop. A second signal would end it with no commit.
const STOPPING: &str = "stopping";

pub(super) struct Local(PathBuf);

fn read<T: FromStr>(folder: &Path, name: &str) -> Option<T> {
    std::fs::read_to_string(folder.join(name)).ok()?.parse().ok()
}

fn is_alive(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Local {
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    fn spawn(launch: Launch<'_>, folder: &Path) -> Result<()> {
        std::fs::create_dir(folder)?;
        std::fs::write(folder.join(JOB), &launch.job.name)?;
        let lock = File::create(folder.join(LOCK))?;
        lock.lock()?;
        let log = File::options().append(true).create(true).open(folder.join(LOG))?;
        let task = Task { folder: Some(folder.into()), ..launch.task };
        let child = task.command(&launch.job.definition.text, launch.secrets)?.stdout(lock).stderr(log).spawn()?;
        Ok(std::fs::write(folder.join(GROUP), child.id().unwrap_or(0).to_string())?)
    }
}

/// A home has one store's instances, so the owner does not matter.
#[async_trait]
impl Cluster for Local {
    fn is_local(&self) -> bool {
        true
    }

    fn period(&self) -> Duration {
        Duration::from_millis(300)
    }

    async fn list(&self, _: &str) -> Result<BTreeMap<String, Seen>> {
        let mut found = BTreeMap::new();
        for entry in std::fs::read_dir(&self.0)? {
            let entry = entry?;
            let folder = entry.path();
            let phase = if is_alive(&folder) {
                Phase::Running
            } else {
                Phase::Ended { code: read(&folder, EXIT), message: None }
            };
            let (job, pid, address) =
                (read(&folder, JOB).unwrap_or_default(), read(&folder, PID), read(&folder, ADDRESS));
            found.insert(entry.file_name().to_string_lossy().into(), Seen { job, phase, pid, pod: None, address });
        }
        Ok(found)
    }

    async fn start(&self, launch: Launch<'_>) -> Result<Option<String>> {
        let folder = self.0.join(&launch.instance.id);
        if folder.exists() {
            return Ok(None);
        }
        let refusal = Self::spawn(launch, &folder).err();
        if refusal.is_some() && !is_alive(&folder) {
            _ = std::fs::remove_dir_all(&folder);
        }
        Ok(refusal.map(|error| format!("{error:#}")))
    }

    async fn stop(&self, _: &str, id: &str) -> Result<()> {
        let folder = self.0.join(id);
        let id_in = |name| read(&folder, name).filter(|id| *id > 1 && is_alive(&folder)).and_then(Pid::from_raw);
        let asked = std::fs::metadata(folder.join(STOPPING)).and_then(|file| file.modified());
        match (asked, id_in(PID)) {
            (Ok(asked), pid) if asked.elapsed().is_ok_and(|waited| waited.as_millis() > STOP_WITHIN as u128) => {
                _ = pid.map(|pid| kill_process(pid, Signal::KILL));
                _ = id_in(GROUP).map(|group| kill_process_group(group, Signal::KILL));
            }
            (Err(_), Some(pid)) => {
                File::create(folder.join(STOPPING))?;
                _ = kill_process(pid, Signal::TERM);
            }
            _ => {}
        }
        Ok(())
    }

    async fn remove(&self, _: &str, id: &str) -> Result<()> {
        let folder = self.0.join(id);
        if folder.exists() && !is_alive(&folder) {
            std::fs::remove_dir_all(folder)?;
        }
        Ok(())
    }

    async fn log(&self, _: &str, id: &str) -> Result<String> {
        Ok(logs::tail(&self.0.join(id).join(LOG)))
    }
}
