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
/// What exports cut times to: a day, an hour, a minute, a second, its tenth and its hundredth.
const UNITS: [i64; 6] = [86_400_000, 3_600_000, 60_000, 1000, 100, 10];

impl TimeCut {
    /// The cut at `at`, after files that have been read up to it.
    pub fn after(files: &[impl ReadFile], at: i64, lookback: Option<Duration>) -> Self {
        // Older files may be of another export.
        let last = files.iter().filter_map(ReadFile::times).max_by_key(|times| *times.end());
        let unit = last.as_ref().map_or(1, |times| unit_of(&[*times.start(), *times.end()]));
        Self { at, lookback, newest: last.map(|times| *times.end()), unit }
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

    /// The first time that the log gives. No row of the files is so late, so a record that they have missed is not lost.
    pub fn first_from_log(&self) -> i64 {
        let Some(newest) = self.newest else { return i64::MIN };
        // A whole second is seldom chance, so one is enough.
        let unit = if newest % 1000 == 0 { unit_of(&[newest]) } else { self.unit };
        newest.saturating_add(unit).min(self.at)
    }

    /// Where messages lack the time's field, their own times would decide, which are not those of the files' rows.
    /// `around` are the offsets near the first message of the time `at`.
    pub fn require_the_field(
        &self,
        live: &dyn LiveLog,
        partition: &TopicPartition,
        around: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<()> {
        let Some(field) = schema.timestamp_field() else { return Ok(()) };
        let mut lacking = None;
        for found in records(live, partition, around, schema) {
            let (offset, record) = found?;
            if !schema.lacks_time_field(&record) {
                return Ok(());
            }
            lacking = Some(offset);
        }
        let Some(offset) = lacking else { return Ok(()) };
        Err(Error::handoff(format!(
            "{partition} cannot be cut by `{field}`: Kafka's records near handoff.at lack it, up to offset {offset}"
        ))
        .with_help(
            "start with a new checkpoint, and an export that names the field as the messages do; or, if it holds the \
             messages' own times, name it in the files' columns.timestamp in place of value.timestamp_field",
        ))
    }

    /// Looks for records that an export with coarser times than the log's has put on the other side of `at`. One that
    /// is cut from 10:00:05.700 to 10:00:05 would be repeated after an `at` of 10:00:05.001. One that is rounded to
    /// 10:00:06 would be lost before an `at` of 10:00:06, which is the gap that this gives.
    pub fn coarse_times(
        &self,
        live: &dyn LiveLog,
        partition: &TopicPartition,
        [around, log]: [Range<i64>; 2],
        handoff: &Handoff,
        schema: &RecordSchema,
    ) -> Result<Option<Gap>> {
        let Some(newest) = self.newest.filter(|_| self.unit > 1) else { return Ok(None) };
        let maybe_cut = self.at..newest.saturating_add(self.unit);
        let next_second = self.at.saturating_add((-self.at).rem_euclid(1000));
        // Whole seconds can be whole minutes by chance.
        let maybe_rounded = if self.unit >= 1000 { next_second - 500..self.first_from_log() } else { 0..0 };
        if maybe_cut.is_empty() && maybe_rounded.is_empty() {
            return Ok(None);
        }
        let (mut rounded, mut has_finer_times) = (None::<Range<i64>>, false);
        // A busy log has such a record near `at`. Only a quiet one, or one whose messages are late, is read whole.
        for offsets in [around, log] {
            for found in records(live, partition, offsets, schema) {
                let (offset, record) = found?;
                let Some(time) = record.timestamp(0) else { continue };
                has_finer_times |= time % self.unit != 0;
                if maybe_cut.contains(&time) {
                    let (newest, time) = (show_millis(newest), show_millis(time));
                    let reason = format!(
                        "the files' times look cut short, so their rows of {newest} may hold Kafka's record of {time}"
                    );
                    let way_on =
                        format!("start with a new checkpoint, and times exported in full or handoff.at = {newest}");
                    return handoff.pass_overlap(partition, &reason, &way_on).map(|()| None);
                }
                if maybe_rounded.contains(&time) {
                    rounded = Some(rounded.map_or(offset, |own| own.start)..offset + 1);
                }
            }
            if rounded.is_some() || !has_finer_times {
                break;
            }
        }
        let reason = "the files' times are whole seconds; if they were rounded, and not cut, the files leave these records to Kafka";
        let mend = "start with a new checkpoint, and times exported in full";
        Ok(rounded.map(|offsets| Gap::new(partition, offsets, reason.into(), mend)))
    }

    /// The message time from which the log must have all.
    pub fn kept_from(&self) -> i64 {
        self.before_lookback(self.at)
    }

    /// The message time from which the log is read, unless all of it is.
    pub fn read_from(&self) -> i64 {
        self.before_lookback(self.first_from_log())
    }

    fn before_lookback(&self, time: i64) -> i64 {
        let lookback = self.lookback.unwrap_or(USUAL_LOOKBACK).as_millis().try_into().unwrap_or(i64::MAX);
        time.saturating_sub(lookback).max(0)
    }

    /// Whether a row from `at` on may be anywhere in the log: a field can have any time, whenever it was written.
    pub fn needs_whole_log(&self, schema: &RecordSchema) -> bool {
        self.lookback.is_none() && schema.timestamp_field().is_some()
    }
}

/// The coarsest unit that these times may have been cut to.
fn unit_of(times: &[i64]) -> i64 {
    UNITS.into_iter().find(|unit| times.iter().all(|time| time % unit == 0)).unwrap_or(1)
}

/// The committed records among `offsets` that can be decoded and have a value.
fn records(
    live: &dyn LiveLog,
    partition: &TopicPartition,
    mut offsets: Range<i64>,
    schema: &RecordSchema,
) -> impl Iterator<Item = Result<(i64, Records)>> {
    let mut next = move || {
        while !offsets.is_empty()
            && let Next::Record(offset, record) = live.next(partition, offsets.start, Isolation::Committed, schema)?
        {
            offsets.start = offset + 1;
            if let Some(record) = record.filter(|record| record.values().null_count() == 0) {
                return Ok(Some((offset, record)));
            }
        }
        Ok(None)
    };
    std::iter::from_fn(move || next().transpose())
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
