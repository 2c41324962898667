//! The handoff for files that have no offsets.

use std::ops::Range;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::time::show_millis;
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::{Gap, Isolation, LiveLog, Next, ReadFile};

/// Kafka seeks to `at - lookback`, and gives the rows from `at` on.
#[derive(Debug, Clone, Copy)]
pub struct TimeCut {
    /// The first time that is Kafka's to give, in milliseconds since 1970.
    pub at: i64,
    /// How long before that a message of that time may have been written.
    pub lookback: Duration,
    /// The time of history's newest row before `at`, if it had any.
    pub newest: Option<i64>,
}

/// How many messages around history's newest time are looked at, in each partition.
const MOST_LOOKS: usize = 1000;

impl TimeCut {
    /// The gap of an export that ended early: the log has a record that is later than all its rows, and before `at`.
    /// `between` are the offsets from a little before its newest row's message to the first of the time `at`.
    pub fn short_export(
        &self,
        live: &dyn LiveLog,
        partition: &TopicPartition,
        between: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Gap>> {
        // An export may have cut its times to seconds.
        let reached = self.newest.map(|newest| if newest % 1000 == 0 { newest + 999 } else { newest });
        let mut from = between.start;
        for _ in 0..MOST_LOOKS {
            let (offset, record) = match live.next(partition, from, Isolation::Committed, schema)? {
                Next::Record(offset, record) => (offset, record),
                Next::NoneBelow(open) if open < between.end => {
                    let message =
                        format!("{partition} has an open transaction at offset {open}, from before handoff.at");
                    return Err(Error::unavailable(message).with_help("run again once the transaction has ended"));
                }
                Next::NoneBelow(_) => break,
            };
            // An export of a table has no tombstones.
            let time = record.filter(|record| record.values().null_count() == 0).and_then(|record| record.timestamp(0));
            if let Some(time) = time.filter(|&time| Some(time) > reached && time < self.at) {
                let newest =
                    self.newest.map_or("they have no rows".into(), |own| format!("they end at {}", show_millis(own)));
                let reason = format!(
                    "the files do not reach handoff.at: {newest}, and Kafka has a record of {}",
                    show_millis(time)
                );
                let mend = "export the files again; or set handoff.at to the time of the export, and start with a new checkpoint";
                return Ok(Some(Gap::new(partition, offset..between.end.max(offset + 1), reason, mend)));
            }
            if offset >= between.end && time >= Some(self.at) {
                break;
            }
            from = offset + 1;
        }
        Ok(None)
    }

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
