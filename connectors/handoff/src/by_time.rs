//! The handoff for files that have no offsets.

use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::time::show_millis;

use crate::ReadFile;

/// Kafka seeks to `at - lookback`, and gives the rows from `at` on.
#[derive(Debug, Clone, Copy)]
pub struct TimeCut {
    /// The first time that is Kafka's to give, in milliseconds since 1970.
    pub at: i64,
    /// How long before that a message of that time may have been written.
    pub lookback: Duration,
}

impl TimeCut {
    /// The message time from which to read.
    pub fn seek(&self) -> i64 {
        self.at.saturating_sub(self.lookback.as_millis().try_into().unwrap_or(i64::MAX)).max(0)
    }
}

/// The first time that is Kafka's to give. `None` if the files had no rows.
pub fn newest_time(splits: &[impl ReadFile], now: i64) -> Result<Option<i64>> {
    let Some((newest, split)) =
        splits.iter().filter_map(|split| Some((*split.times()?.end(), split))).max_by_key(|(time, _)| *time)
    else {
        return Ok(None);
    };
    if newest > now {
        return Err(Error::handoff(format!(
            "the newest time in the files is in the future, so Kafka's records until then would be lost\n{} has {}",
            split.path(),
            show_millis(newest)
        ))
        .with_help("set handoff.at to the time of the export, and start over with a new checkpoint"));
    }
    tracing::warn!(
        "handing off after {}, the newest time in the files; rows that reached Kafka after the export with that time or an older one are missed",
        show_millis(newest)
    );
    Ok(Some(newest + 1))
}
