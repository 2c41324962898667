//! What a connector tells of its log, and the judge's questions in those terms.

use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_records::{Message, RecordSchema, RecordsBuilder, TopicPartition};

use crate::{Isolation, LiveLog, Next};

/// A partitioned log in which each record's offset is one more than the last, and only the oldest records expire.
///
/// Every call blocks, and several may run at once. Return [`Error::unavailable`] for whatever may pass.
pub trait DenseLog: Send + Sync + 'static {
    /// See [`Source::identity`](hybrid_source::Source::identity).
    fn identity(&self) -> String;

    /// The topic that its partitions belong to.
    fn topic(&self) -> &str;

    /// The numbers of its partitions, as of now.
    fn partitions(&self) -> Result<Vec<i32>>;

    /// From the oldest offset that a partition holds to the next that it will write. `None` if there is no such one.
    fn bounds(&self, partition: i32) -> Result<Option<Range<i64>>>;

    /// Calls `visit` with the messages at `offsets`, in order, each with its own offset set. It may stop after any
    /// two. If the first has expired, it may give later ones or none.
    fn read(&self, partition: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()>;
}

pub(super) struct Asked<L>(pub(super) L);

impl<L: DenseLog> Asked<L> {
    pub(super) fn existing_bounds(&self, partition: &TopicPartition) -> Result<Range<i64>> {
        self.0
            .bounds(partition.partition())?
            .ok_or_else(|| Error::handoff(format!("{partition} is gone")).with_help("put it back, or begin a new job"))
    }

    /// Gives the offset after the last message that was visited. It stops at one that is not the next.
    pub(super) fn read_in_order(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        mut visit: impl FnMut(&Message<'_>),
    ) -> Result<i64> {
        let (mut next, mut is_in_order) = (offsets.start, true);
        self.0.read(partition.partition(), offsets.clone(), &mut |message| {
            is_in_order &= message.offset == Some(next) && next < offsets.end;
            if is_in_order {
                let mut message: Message<'_> = message;
                (message.topic, message.partition) = (Some(partition.topic()), Some(partition.partition()));
                visit(&message);
                next += 1;
            }
        })?;
        Ok(next)
    }
}

impl<L: DenseLog> LiveLog for Asked<L> {
    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        if self.reads(partition.topic()) { self.0.bounds(partition.partition()) } else { Ok(None) }
    }

    fn next(&self, partition: &TopicPartition, from: i64, _: Isolation, schema: &RecordSchema) -> Result<Next> {
        let end = self.existing_bounds(partition)?.end;
        if from >= end {
            return Ok(Next::NoneBelow(end));
        }
        let mut builder = RecordsBuilder::unprimed(schema)?;
        if self.read_in_order(partition, from..from + 1, |message| builder.push(message))? == from {
            return Err(Error::unavailable(format!("{partition} did not give its record at offset {from}")));
        }
        let (record, faults) = builder.decode(&partition.to_string())?;
        Ok(Next::Record(from, faults.is_empty().then_some(record)))
    }

    fn may_be_compacted(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn reads(&self, topic: &str) -> bool {
        topic == self.0.topic()
    }

    fn partitions(&self) -> Result<Vec<TopicPartition>> {
        Ok(self.0.partitions()?.into_iter().map(|number| TopicPartition::new(self.0.topic(), number)).collect())
    }
}
