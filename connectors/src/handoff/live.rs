use std::ops::Range;

use hybrid_source::Result;

use crate::{RecordSchema, Records, TopicPartition};

/// What history may ask of the live topic. Every call blocks.
pub(crate) trait LiveLog: Send + Sync + 'static {
    /// From the log's start to its true end, past any open transaction. `None` if there is no such partition.
    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>>;

    /// The first record at or after `from`, which the log must still hold.
    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next>;

    /// True unless the topic is known to keep every record above its log's start.
    fn may_be_compacted(&self, topic: &str) -> Result<bool>;

    /// Whether the live source reads this topic.
    fn reads(&self, topic: &str) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Isolation {
    Committed,
    /// An archiver may have kept an aborted record.
    Uncommitted,
}

#[derive(Debug, Clone)]
pub(crate) enum Next {
    /// Its offset, and the record if it can be decoded.
    Record(i64, Option<Records>),
    /// There is none below this offset. Above it lies the log's end or an open transaction.
    NoneBelow(i64),
}

impl Next {
    /// The lowest offset at which there may be a record.
    pub(crate) fn offset(&self) -> i64 {
        let (Self::Record(offset, _) | Self::NoneBelow(offset)) = self;
        *offset
    }

    pub(crate) fn time(&self) -> Option<i64> {
        if let Self::Record(_, Some(record)) = self { record.timestamp(0) } else { None }
    }
}
