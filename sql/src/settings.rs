//! What `SET` changes.

use std::path::PathBuf;
use std::time::Duration;

use hybrid_source::{Error, Result};

pub(crate) const ACCEPT_CHANGES: &str = "table.exec.state.accept-changes";
const KEYS: &str = "execution.runtime-mode, execution.checkpointing.interval, parallelism.default, \
                    table.exec.source.idle-timeout, and table.exec.state.ttl, .memory, .limit, .dir and .accept-changes";
/// They tune Flink, and change no result.
const TUNING: [&str; 4] =
    ["pipeline.name", "table.exec.mini-batch.", "table.optimizer.", "table.dynamic-table-options.enabled"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum RuntimeMode {
    /// As `Streaming`, but a join or a ranking of tables that end gives only its last result.
    #[default]
    Automatic,
    Streaming,
    Batch,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) mode: RuntimeMode,
    pub(crate) interval: Option<Duration>,
    pub(crate) parallelism: Option<usize>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) time_to_live: Option<Duration>,
    pub(crate) memory: usize,
    pub(crate) state_limit: Option<usize>,
    pub(crate) folder: Option<PathBuf>,
    pub(crate) accepts_changes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let (mode, interval, parallelism, idle_timeout, time_to_live, state_limit, folder) = Default::default();
        Self {
            mode,
            interval,
            parallelism,
            idle_timeout,
            time_to_live,
            memory: 400_000_000,
            state_limit,
            folder,
            accepts_changes: false,
        }
    }
}

impl Settings {
    /// A batch cannot put anything in files.
    pub(crate) fn batch_limit(&self) -> usize {
        self.state_limit.unwrap_or(1_000_000_000)
    }

    pub(crate) fn time_to_live_millis(&self) -> Option<i64> {
        self.time_to_live.map(|time| time.as_millis().clamp(1, 1 << 60) as i64)
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let wrong = |expected| Error::config(format!("'{key}' is '{value}', and must be {expected}"));
        let duration = || humantime::parse_duration(value).map_err(|_| wrong("a duration such as '10s' or '1h'"));
        let size = || {
            let size = parse_size::parse_size(value).ok().and_then(|size| usize::try_from(size).ok());
            size.filter(|size| *size > 0).ok_or_else(|| wrong("a size such as '500MB'"))
        };
        match key {
            "execution.runtime-mode" => {
                self.mode = match value.to_lowercase().as_str() {
                    "automatic" => RuntimeMode::Automatic,
                    "streaming" => RuntimeMode::Streaming,
                    "batch" => RuntimeMode::Batch,
                    _ => return Err(wrong("'automatic', 'streaming' or 'batch'")),
                }
            }
            "execution.checkpointing.interval" if duration()?.is_zero() => return Err(wrong("above 0")),
            "execution.checkpointing.interval" => self.interval = Some(duration()?),
            "parallelism.default" => {
                let threads = value.parse().ok().filter(|threads| (1..=1024).contains(threads));
                self.parallelism = Some(threads.ok_or_else(|| wrong("from 1 to 1024"))?);
            }
            "table.exec.source.idle-timeout" => self.idle_timeout = Some(duration()?).filter(|time| !time.is_zero()),
            "table.exec.state.ttl" => self.time_to_live = Some(duration()?).filter(|time| !time.is_zero()),
            "table.exec.state.memory" => self.memory = size()?,
            "table.exec.state.limit" => self.state_limit = Some(size()?),
            "table.exec.state.dir" => self.folder = Some(value.into()),
            ACCEPT_CHANGES => self.accepts_changes = value.parse().map_err(|_| wrong("'true' or 'false'"))?,
            "table.local-time-zone" if ["UTC", "GMT", "Etc/UTC"].contains(&value) => {}
            "table.local-time-zone" => return Err(wrong("'UTC'").with_help("use CONVERT_TZ for another zone")),
            _ if TUNING.iter().any(|own| key.starts_with(own)) => {}
            _ => return Err(Error::config(format!("'{key}' is not a setting")).with_help(format!("they are {KEYS}"))),
        }
        Ok(())
    }
}
