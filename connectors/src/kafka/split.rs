use hybrid_source::{Backlog, Split, SplitId, Versioned};
use serde::{Deserialize, Serialize};

use crate::TopicPartition;

/// A partition, and the offset reached in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaSplit {
    pub(super) partition: TopicPartition,
    pub(super) topic_id: u128,
    pub(super) next: i64,
    pub(super) end: End,
    /// After a handoff by time, rows before this one came from the files.
    pub(super) not_before: Option<i64>,
    /// It has finished because its topic was deleted.
    pub(super) is_deleted: bool,
    /// The log's end when it was last seen.
    #[serde(skip)]
    pub(super) log_end: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum End {
    Never,
    Offset(i64),
    /// A time that had not come when the source started.
    Time(i64),
}

impl End {
    pub(super) fn offset(self) -> Option<i64> {
        if let Self::Offset(stop) = self { Some(stop) } else { None }
    }
}

impl KafkaSplit {
    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.next
    }

    /// The offset before which it ends, if that is known.
    pub fn stop(&self) -> Option<i64> {
        self.end.offset()
    }

    pub(super) fn is_done(&self) -> bool {
        self.stop().is_some_and(|stop| self.next >= stop)
    }
}

impl Versioned for KafkaSplit {
    const KIND: &'static str = "kafka-split";
}

impl Split for KafkaSplit {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }

    fn backlog(&self) -> Backlog {
        self.stop()
            .or(self.log_end)
            .map(|end| Backlog::of_records(end.saturating_sub(self.next).max(0) as u64))
            .unwrap_or_default()
    }

    fn is_behind(&self) -> bool {
        self.log_end.is_none_or(|end| self.next < end)
    }
}
