//! The handoff for files that have no offsets.

use std::ops::Range;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::time::show_millis;
use hybrid_source_records::{RecordSchema, Records, TopicPartition};

use crate::{Gap, Handoff, Isolation, LiveLog, Next, ReadFile};

/// Kafka gives the rows from `at` on.
#[derive(Debug, Clone, Copy)]
pub struct TimeCut {
    /// The first time that is Kafka's to give, in milliseconds since 1970.
    pub at: i64,
    /// How long before that a message of that time may have been written, if the user has said so.
    pub lookback: Option<Duration>,
    /// The time of history's newest row before `at`, if it had any.
    pub newest: Option<i64>,
    /// The unit that history's times may have been cut to, in milliseconds.
    pub unit: i64,
}

/// How many messages around history's newest time are looked at, in each partition.
const MOST_LOOKS: usize = 1000;
/// How far before `at` the log must reach, unless the user has said.
const USUAL_LOOKBACK: Duration = Duration::from_secs(3600);
const DAY_HOUR_MINUTE_SECOND: [i64; 4] = [86_400_000, 3_600_000, 60_000, 1000];

impl TimeCut {
    /// The cut at `at`, after files that have been read up to it.
    pub fn after(files: &[impl ReadFile], at: i64, lookback: Option<Duration>) -> Self {
        let ends = || files.iter().filter_map(ReadFile::times).flat_map(|times| [*times.start(), *times.end()]);
        let unit = DAY_HOUR_MINUTE_SECOND.into_iter().find(|unit| ends().all(|time| time % unit == 0));
        Self { at, lookback, newest: ends().max(), unit: unit.unwrap_or(1) }
    }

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
            let time = exported_time(record);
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

    /// An export that has cut 10:00:05.700 to 10:00:05 gives that row before an `at` of 10:00:05.001, and the log
    /// gives it again. `around` are the offsets from a little before the first message of the time `at`.
    pub fn refuse_cut_times(
        &self,
        live: &dyn LiveLog,
        partition: &TopicPartition,
        around: Range<i64>,
        handoff: &Handoff,
        schema: &RecordSchema,
    ) -> Result<()> {
        let Some(newest) = self.newest else { return Ok(()) };
        let in_doubt = self.at..newest.saturating_add(self.unit);
        let mut from = around.start;
        while !in_doubt.is_empty()
            && let Next::Record(offset, record) = live.next(partition, from, Isolation::Committed, schema)?
        {
            match exported_time(record) {
                Some(time) if in_doubt.contains(&time) => {
                    let (newest, time) = (show_millis(newest), show_millis(time));
                    let reason = format!(
                        "the files' times look cut short, so their rows of {newest} may hold Kafka's record of {time}"
                    );
                    let way_on =
                        format!("start with a new checkpoint, and times exported in full or handoff.at = {newest}");
                    return handoff.pass_overlap(partition, &reason, &way_on);
                }
                Some(time) if time >= in_doubt.end && offset >= around.end => break,
                _ => from = offset + 1,
            }
        }
        Ok(())
    }

    /// The message time from which the log must have all.
    pub fn kept_from(&self) -> i64 {
        let lookback = self.lookback.unwrap_or(USUAL_LOOKBACK).as_millis().try_into().unwrap_or(i64::MAX);
        self.at.saturating_sub(lookback).max(0)
    }

    /// Whether a row from `at` on may be anywhere in the log: a field can have any time, whenever it was written.
    pub fn needs_whole_log(&self, schema: &RecordSchema) -> bool {
        self.lookback.is_none() && schema.timestamp_field().is_some()
    }
}

/// An export of a table has no tombstones.
fn exported_time(record: Option<Records>) -> Option<i64> {
    record.filter(|record| record.values().null_count() == 0)?.timestamp(0)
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
