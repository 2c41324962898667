use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use hybrid_source::{Backlog, Encoded, Split, SplitId, StateError, Versioned};
use hybrid_source_handoff::Landmark;
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

/// A partition, and the offset reached in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaSplit {
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: u128,
    pub(crate) next: i64,
    pub(crate) end: End,
    /// After a handoff by time, rows before this one came from the files.
    pub(crate) not_before: Option<i64>,
    /// It has finished because its topic was deleted.
    pub(crate) is_deleted: bool,
    /// The last committed record before `next`, if one is known.
    pub(crate) landmark: Option<Landmark>,
    /// The log's offsets went back to this one. Reading begins there, so that damage shows again.
    pub(crate) doubted_from: Option<i64>,
    /// From here up to `next`, the job has given every record of the log.
    pub(crate) whole_from: i64,
    /// The log's end when it was last fetched from.
    #[serde(skip)]
    pub(crate) log_end: Option<i64>,
    /// How far the log can be read, which is asked apart from any fetch. It is -1 at first.
    #[serde(skip)]
    pub(crate) watched_end: Option<Arc<AtomicI64>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SplitV1 {
    partition: TopicPartition,
    topic_id: u128,
    next: i64,
    end: End,
    not_before: Option<i64>,
    is_deleted: bool,
}

impl Versioned for SplitV1 {
    const KIND: &'static str = KafkaSplit::KIND;
}

impl From<SplitV1> for KafkaSplit {
    fn from(SplitV1 { partition, topic_id, next, end, not_before, is_deleted }: SplitV1) -> Self {
        Self { topic_id, not_before, is_deleted, ..Self::new(partition, next, end) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Never,
    Offset(i64),
    /// A time that had not come when the source started.
    Time(i64),
}

impl End {
    pub(crate) fn offset(self) -> Option<i64> {
        if let Self::Offset(stop) = self { Some(stop) } else { None }
    }
}

impl KafkaSplit {
    pub(crate) fn new(partition: TopicPartition, next: i64, end: End) -> Self {
        Self {
            partition,
            topic_id: 0,
            next,
            end,
            not_before: None,
            is_deleted: false,
            landmark: None,
            doubted_from: None,
            whole_from: next,
            log_end: None,
            watched_end: None,
        }
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.next
    }

    /// The offset from which the job has given every record of the log.
    pub fn whole_from(&self) -> i64 {
        self.whole_from
    }

    /// The offset before which it ends, if that is known.
    pub fn stop(&self) -> Option<i64> {
        self.end.offset()
    }

    /// The last record before its position, by which it knows the log again.
    pub fn landmark(&self) -> Option<Landmark> {
        self.landmark
    }

    pub(crate) fn watched_end(&self) -> Option<i64> {
        self.watched_end.as_ref().map(|end| end.load(Ordering::Relaxed)).filter(|end| *end >= 0)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.stop().is_some_and(|stop| self.next >= stop)
    }
}

impl Versioned for KafkaSplit {
    const KIND: &'static str = "kafka-split";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        stored.decode::<SplitV1>().map(Self::from)
    }
}

impl Split for KafkaSplit {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }

    fn backlog(&self) -> Backlog {
        self.stop()
            .or(self.log_end.max(self.watched_end()))
            .map(|end| Backlog::of_records(end.saturating_sub(self.next).max(0) as u64))
            .unwrap_or_default()
    }

    fn is_behind(&self) -> bool {
        self.log_end.is_none_or(|end| self.next < end)
    }
}
