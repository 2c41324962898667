//! Reads of many partitions beside the job's own: for a time, for landmarks, and for a sample. Every call blocks.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Landmarks, LiveLog};
use hybrid_source_records::TopicPartition;
use hybrid_source_records::registry::framing::VALUE_HEADER;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::client::{FETCH_WAITS, SILENCES};
use crate::cluster::{Cluster, Logs, Offsets};
use crate::cursor::Fetched;
use crate::fetch::{Delivery, Event, Polled, Position, Record};
use crate::refusals::{damaged, landmark_gone};

/// How far before a position to look for a record, past markers and aborted ones.
const LOOK_BACK: i64 = 16;
/// A little over the time after which a broker aborts a transaction, unless its producer asked for more.
const TRANSACTION_PATIENCE: Duration = Duration::from_secs(75);
const SAMPLED_PARTITIONS: usize = 16;
const SAMPLED_MESSAGES: i64 = 500;

/// Why a partition's scan ended.
pub(crate) enum Ending {
    /// The visitor had enough at this record.
    At(i64),
    /// There is no committed record before this offset that it has not seen.
    End(i64),
    /// Its offset has expired, or the batch at this offset is damaged.
    Unreadable(i64, Error),
}

impl Ending {
    pub(crate) fn is_the_end(&self) -> bool {
        matches!(self, Self::End(_))
    }
}

type Endings = BTreeMap<TopicPartition, Ending>;

/// Where a time is in a log.
#[derive(Clone, Copy)]
pub(crate) enum AtTime {
    /// The first committed record that is so late.
    Record(i64),
    /// There is none below this offset, which is the log's end or in an open transaction.
    NoneBelow(i64),
}

impl AtTime {
    pub(crate) fn offset(self) -> i64 {
        let (Self::Record(offset) | Self::NoneBelow(offset)) = self;
        offset
    }
}

/// A schema's id may be in a header.
pub(crate) fn with_id_in_front<'a>(value: &'a [u8], message: &Record<'a>) -> Cow<'a, [u8]> {
    let mut headers = Vec::new();
    let is_read = message.read_headers(&mut headers).is_ok();
    match headers.into_iter().rfind(|(name, _)| is_read && *name == VALUE_HEADER) {
        Some((_, Some(id))) => [id, value].concat().into(),
        _ => value.into(),
    }
}

impl Cluster {
    /// Whether these offsets have a committed record from before `time`, or have expired in part.
    pub(crate) fn may_have_older(
        &self,
        partition: &TopicPartition,
        offsets: std::ops::Range<i64>,
        time: i64,
    ) -> Result<bool> {
        if offsets.is_empty() {
            return Ok(false);
        }
        let mut has_older = self.logs(std::slice::from_ref(partition))?.values().any(|log| offsets.start < log.start);
        if !has_older {
            self.scan([(partition.clone(), offsets.start)].into(), |_, message| {
                has_older = message.offset < offsets.end && message.timestamp.is_some_and(|own| own < time);
                !has_older && message.offset + 1 < offsets.end
            })?;
        }
        Ok(has_older)
    }

    /// The offset of the first committed record from each of these on, where there is one.
    pub(crate) fn next_records(&self, from: Offsets) -> Result<Offsets> {
        let mut found = Offsets::new();
        for (partition, ending) in self.scan(from, |_, _| false)? {
            match ending {
                Ending::At(offset) => _ = found.insert(partition, offset),
                Ending::End(_) => {}
                Ending::Unreadable(_, error) => return Err(error),
            }
        }
        Ok(found)
    }

    /// Shows `visit` each partition's committed records from its offset on, for as long as it gives true.
    /// No offset may be past an open transaction, where a broker does not answer.
    pub(crate) fn scan(
        &self,
        mut open: Offsets,
        mut visit: impl FnMut(&TopicPartition, &Record<'_>) -> bool,
    ) -> Result<Endings> {
        let mut endings = Endings::new();
        for (patience, silence) in SILENCES {
            let mut attempt = || self.scan_until_silent(&mut open, &mut endings, patience, silence, &mut visit);
            match attempt() {
                Err(error) if self.falls_back(&error) => attempt()?,
                outcome => outcome?,
            }
        }
        match open.pop_first() {
            Some((partition, from)) => Err(self.connection.code_error(
                &format!("read {partition} at offset {from}"),
                Code::OperationTimedOut,
                "",
            )),
            None => Ok(endings),
        }
    }

    /// Moves partitions from `open` to `endings`, and those that stay to where they have come.
    fn scan_until_silent(
        &self,
        open: &mut Offsets,
        endings: &mut Endings,
        patience: usize,
        silence: Duration,
        visit: &mut impl FnMut(&TopicPartition, &Record<'_>) -> bool,
    ) -> Result<()> {
        if open.is_empty() {
            return Ok(());
        }
        let position =
            |partition: &TopicPartition, offset: i64| Position { partition: partition.clone(), offset, topic_id: 0 };
        let mut fetcher = self.fetcher(patience)?;
        fetcher.assign(open.iter().map(|(partition, from)| position(partition, *from)).collect())?;
        let mut heard = Instant::now();
        while !open.is_empty() && heard.elapsed() < silence + FETCH_WAITS[patience] {
            let mut halted = BTreeSet::new();
            let polled =
                fetcher.poll(Duration::from_millis(500), 1024, &mut |Delivery { partition, event, .. }| {
                    let Some(from) = open.get_mut(partition).filter(|_| !halted.contains(partition)) else {
                        return Ok(());
                    };
                    heard = Instant::now();
                    if let Some(ending) = self.show(event, partition, from, visit) {
                        open.remove(partition);
                        endings.insert(partition.clone(), ending);
                    } else if !matches!(event, Event::Interrupted) {
                        return Ok(());
                    }
                    halted.insert(partition.clone());
                    Ok(())
                })?;
            if matches!(polled, Polled::LostABroker) {
                halted.extend(open.keys().cloned());
            }
            if !halted.is_empty() {
                let again =
                    halted.iter().filter_map(|partition| Some(position(partition, *open.get(partition)?))).collect();
                fetcher.unassign(&Vec::from_iter(halted))?;
                fetcher.assign(again)?;
            }
        }
        Ok(())
    }

    fn show(
        &self,
        event: Event<'_>,
        partition: &TopicPartition,
        from: &mut i64,
        visit: &mut impl FnMut(&TopicPartition, &Record<'_>) -> bool,
    ) -> Option<Ending> {
        match event {
            Event::Records(run, _) => {
                *from = run[run.len() - 1].offset + 1;
                run.iter().find(|record| !visit(partition, record)).map(|record| Ending::At(record.offset))
            }
            Event::End(end) => Some(Ending::End(end)),
            Event::Damaged(offset) => Some(Ending::Unreadable(offset, damaged(partition, offset))),
            Event::OutOfRange(offset) => {
                let action = format!("read {partition} at offset {from}");
                Some(Ending::Unreadable(offset, self.connection.code_error(&action, Code::OffsetOutOfRange, "")))
            }
            Event::Interrupted => None,
        }
    }

    /// The broker's look-up also stops at a transaction's marker, which has the time of the commit, and
    /// at aborted records. So it gives only a lower bound, from which the records themselves are read.
    pub(crate) fn find_time(&self, logs: &Logs, millis: i64) -> Result<BTreeMap<TopicPartition, AtTime>> {
        let partitions = Vec::from_iter(logs.keys().cloned());
        let (mut bounds, stable) = (self.offsets_at(&partitions, millis)?, self.stable_ends(&partitions)?);
        let unread = |(partition, log): (&TopicPartition, &std::ops::Range<i64>)| {
            (partition.clone(), AtTime::NoneBelow(bounds.get(partition).copied().unwrap_or(log.end)))
        };
        let mut found: BTreeMap<_, _> = logs.iter().map(unread).collect();
        bounds.retain(|partition, bound| *bound < stable[partition]);
        let is_early = |partition: &TopicPartition, message: &Record<'_>| {
            message.offset < stable[partition] && message.timestamp.is_none_or(|time| time < millis)
        };
        for (partition, ending) in self.scan(bounds, is_early)? {
            let at = match ending {
                Ending::At(offset) if offset < stable[&partition] => AtTime::Record(offset),
                Ending::At(_) | Ending::End(_) => AtTime::NoneBelow(stable[&partition]),
                Ending::Unreadable(_, error) => return Err(error),
            };
            found.insert(partition, at);
        }
        Ok(found)
    }

    /// Where a job starts that wants the records from this time on. An open transaction may hold the first
    /// of them, or hide it, so this waits for those that were open in `logs`.
    pub(crate) fn start_at_time(&self, logs: &Logs, millis: i64) -> Result<Offsets> {
        let (mut starts, mut open, began) = (Offsets::new(), logs.clone(), Instant::now());
        let mut has_told = false;
        loop {
            let stable = self.stable_ends(&Vec::from_iter(open.keys().cloned()))?;
            for (partition, at) in self.find_time(&open, millis)? {
                if matches!(at, AtTime::Record(_)) || at.offset() >= open[&partition].end {
                    open.remove(&partition);
                    starts.insert(partition, at.offset());
                }
            }
            let Some(partition) = open.keys().next() else { return Ok(starts) };
            let news = format!("{partition} has an open transaction at offset {}", stable[partition]);
            while self.stable_ends(std::slice::from_ref(partition))?[partition] == stable[partition] {
                if began.elapsed() > TRANSACTION_PATIENCE {
                    return Err(Error::unavailable(format!(
                        "{news}, so its first record of that time is not yet known"
                    ))
                    .with_help("run again once the transaction has ended, or give `start` as offsets"));
                }
                if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut has_told, true) {
                    tracing::info!("{news}; the start by time waits for it to end");
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    /// The last committed record before each position, where one is near.
    pub(crate) fn landmarks_before(&self, positions: &Offsets, logs: &Logs) -> Result<Landmarks> {
        let start = |(partition, next): (&TopicPartition, &i64)| {
            let log = logs.get(partition).filter(|log| log.start < *next)?;
            Some((partition.clone(), log.start.max(next - LOOK_BACK)))
        };
        let mut starts: Offsets = positions.iter().filter_map(start).collect();
        let stable = self.stable_ends(&Vec::from_iter(starts.keys().cloned()))?;
        starts.retain(|partition, _| positions[partition] <= stable[partition]);
        let mut landmarks = Landmarks::new();
        let endings = self.scan(starts, |partition, message| {
            let next = positions[partition];
            if message.offset < next {
                landmarks.insert(partition.clone(), message.landmark());
            }
            message.offset + 1 < next
        })?;
        landmarks.retain(|partition, _| match endings[partition] {
            Ending::At(_) => true,
            Ending::End(end) => end >= positions[partition],
            Ending::Unreadable(..) => false,
        });
        Ok(landmarks)
    }

    /// Refuses a log that should still have one of these records, and does not.
    pub(crate) fn check_landmarks(&self, landmarks: &Landmarks) -> Result<()> {
        let partitions = Vec::from_iter(landmarks.keys().cloned());
        let (logs, stable) = (self.logs(&partitions)?, self.stable_ends(&partitions)?);
        let held = || landmarks.iter().filter(|(partition, landmark)| landmark.offset >= logs[partition].start);
        let readable = held().filter(|(partition, landmark)| landmark.offset < stable[partition]);
        let mut found = Landmarks::new();
        let endings = self.scan(
            readable.map(|(partition, own)| (partition.clone(), own.offset)).collect(),
            |partition, message| {
                found.insert(partition.clone(), message.landmark());
                false
            },
        )?;
        for (partition, landmark) in held() {
            let is_same_log = match (endings.get(partition), found.get(partition)) {
                // It has expired meanwhile, or a reader will name the damage.
                (Some(Ending::Unreadable(..)), _) => true,
                (None, _) => false,
                (_, Some(first)) if first.offset == landmark.offset => first == landmark,
                (_, later) => {
                    later.is_none_or(|later| later.epoch >= landmark.epoch)
                        && self.may_be_compacted(partition.topic())?
                }
            };
            if !is_same_log {
                return Err(landmark_gone(partition, landmark.offset));
            }
        }
        Ok(())
    }

    /// The batch's own length cannot be read, but a fetch from any of its offsets begins with it.
    pub(crate) fn end_of_damage(&self, partition: &TopicPartition, start: i64) -> Result<i64> {
        let (mut inside, mut outside) = (start, self.stable_ends(std::slice::from_ref(partition))?[partition]);
        while outside - inside > 1 {
            let middle = inside.midpoint(outside);
            match self.scan(Offsets::from([(partition.clone(), middle)]), |_, _| false)?[partition] {
                Ending::Unreadable(offset, _) if offset == start => inside = middle,
                _ => outside = middle,
            }
        }
        Ok(inside + 1)
    }

    /// Passes on the newest values of some partitions, each with its topic.
    pub(crate) fn sample(
        &self,
        schema: &hybrid_source_records::RecordSchema,
        mut take: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let partitions = self.describe()?.partitions;
        let (logs, stable) = (self.logs(&partitions)?, self.stable_ends(&partitions)?);
        let mut filled: Vec<_> = logs.iter().filter(|(partition, log)| log.start < stable[partition]).collect();
        // Every topic gets a turn.
        filled.sort_by_key(|(partition, _)| partition.partition());
        filled.truncate(SAMPLED_PARTITIONS);
        let start = |(partition, log): (&TopicPartition, &std::ops::Range<i64>)| {
            (partition.clone(), log.start.max(stable[partition] - SAMPLED_MESSAGES))
        };
        let mut outcome = Ok(());
        self.scan(filled.into_iter().map(start).collect(), |partition, message| {
            if let Some(value) = message.value.filter(|_| outcome.is_ok()) {
                outcome = take(
                    partition.topic(),
                    &if schema.has_registry() { with_id_in_front(value, message) } else { value.into() },
                );
            }
            outcome.is_ok() && message.offset + 1 < stable[partition]
        })?;
        outcome
    }
}
