use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use hybrid_source::{Result, SourceContext, Unread};
use hybrid_source_records::{RecordSchema, Records, TopicPartition};

/// What history may ask of the live topic. Every call blocks.
pub trait LiveLog: Send + Sync + 'static {
    /// What messages call it, such as `Kafka`.
    fn name(&self) -> &'static str {
        "the live source"
    }

    /// From the log's start to its true end, past any open transaction. `None` if there is no such partition.
    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>>;

    /// The first record at or after `from`, which the log must still hold.
    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next>;

    /// The log's offsets and its first open transaction, as they were a moment ago but not before `since`.
    /// History asks this of each partition in turn, so a log may answer for many with one request.
    fn extent_since(
        &self,
        partition: &TopicPartition,
        _since: Instant,
        schema: &RecordSchema,
    ) -> Result<Option<Extent>> {
        let Some(offsets) = self.bounds(partition)? else { return Ok(None) };
        let readable_to = self.next(partition, offsets.end, Isolation::Committed, schema)?.offset();
        Ok(Some(Extent { open_transaction: (readable_to < offsets.end).then_some(readable_to), offsets }))
    }

    /// Like [`bounds`](Self::bounds), where an answer of a moment ago will do.
    fn recent_bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        self.bounds(partition)
    }

    /// Says that the records from these offsets on are about to be asked for, so that a log may fetch them together.
    fn prefetch(&self, _positions: &BTreeMap<TopicPartition, i64>) -> Result<()> {
        Ok(())
    }

    /// The first record among `offsets` whose transaction was aborted. A log with no transactions has none.
    fn first_aborted(
        &self,
        _partition: &TopicPartition,
        _offsets: Range<i64>,
        _: &RecordSchema,
    ) -> Result<Option<Next>> {
        Ok(None)
    }

    /// Whether a record that was next at `offset` may be gone, so that history is asked for it.
    fn has_lost(&self, partition: &TopicPartition, offset: i64, _: &RecordSchema) -> Result<bool> {
        Ok(self.bounds(partition)?.is_some_and(|log| offset < log.start))
    }

    /// Whether the log has nothing at this very offset, where there may have been a record. A marker is something.
    fn has_removed(&self, partition: &TopicPartition, offset: i64, schema: &RecordSchema) -> Result<bool> {
        self.has_lost(partition, offset, schema)
    }

    /// True unless the topic is known to keep every record above its log's start.
    fn may_be_compacted(&self, topic: &str) -> Result<bool>;

    /// Whether the live source reads this topic.
    fn reads(&self, topic: &str) -> bool;

    /// The partitions that the live source reads.
    fn partitions(&self) -> Result<Vec<TopicPartition>>;

    /// The partitions that the live source was limited to, if it was.
    fn only(&self) -> Option<&BTreeSet<TopicPartition>> {
        None
    }
}

impl dyn LiveLog {
    /// How early the records from an offset on may be, or those from the log's start. Whatever
    /// cannot be found out is unknown, which only makes the watermark wait for the switch.
    pub fn times_from(&self, partition: &TopicPartition, offset: Option<i64>, run: &SourceContext<Records>) -> Unread {
        let ask = || {
            let log = self.bounds(partition).ok()??;
            let from = offset.or(Some(log.start)).filter(|from| (log.start..=log.end).contains(from))?;
            let next = (from < log.end).then(|| self.next(partition, from, Isolation::Committed, run.schema()));
            match next.transpose().ok()?.unwrap_or(Next::NoneBelow(from)) {
                Next::Record(_, record) => record?.last_event_time().map(Unread::From),
                Next::NoneBelow(end) => (end >= log.end && run.has_idleness()).then_some(Unread::Nothing),
            }
        };
        ask().unwrap_or_default()
    }
}

/// How far a partition's log reaches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent {
    /// From its start to its true end.
    pub offsets: Range<i64>,
    /// Where its first open transaction begins, if it has one.
    pub open_transaction: Option<i64>,
}

/// Which records a question is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Those that the job would deliver.
    Committed,
    /// An archiver may have kept an aborted record.
    Uncommitted,
}

/// What a log has from an offset on.
#[derive(Debug, Clone)]
pub enum Next {
    /// Its offset, and the record if it can be decoded.
    Record(i64, Option<Records>),
    /// There is none below this offset. Above it lies the log's end or an open transaction.
    NoneBelow(i64),
}

impl Next {
    /// The lowest offset at which there may be a record.
    pub fn offset(&self) -> i64 {
        let (Self::Record(offset, _) | Self::NoneBelow(offset)) = self;
        *offset
    }

    pub(crate) fn time(&self) -> Option<i64> {
        if let Self::Record(_, Some(record)) = self { record.timestamp(0) } else { None }
    }
}

/// For a checkpoint. [`Unread::From`] this time holds the watermark just as far.
pub fn as_time(unread: Unread) -> i64 {
    match unread {
        Unread::From(time) => time,
        Unread::Nothing => i64::MAX,
        _ => i64::MIN,
    }
}
