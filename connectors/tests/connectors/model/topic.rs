//! A topic in memory, with transactions, compaction and retention.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use hybrid_source::{Error, Result};
use hybrid_source_connectors::handoff::{Isolation, LiveLog, Next};
use hybrid_source_connectors::{Message, RecordSchema, Records, RecordsBuilder, TopicPartition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Record,
    /// A record that the cleaner has removed.
    Compacted,
    Aborted,
    Marker,
}

#[derive(Clone, Default)]
pub(super) struct Partition {
    pub(super) slots: Vec<Slot>,
    pub(super) start: i64,
}

pub(super) struct Topic {
    pub(super) partitions: Mutex<Vec<Partition>>,
    pub(super) is_compacted: bool,
    pub(super) has_equal_values: bool,
    /// The partitions and offsets at which a job has found its position lost, and gone back to the archive.
    pub(super) returns: Mutex<Vec<(usize, i64)>>,
}

pub(super) fn name(partition: usize) -> TopicPartition {
    TopicPartition::new("t", partition as i32)
}

impl Partition {
    pub(super) fn end(&self) -> i64 {
        self.slots.len() as i64
    }

    pub(super) fn at(&self, offset: i64) -> Slot {
        self.slots[offset as usize]
    }

    /// `scale` makes each run of records so many times as long.
    pub(super) fn write(&mut self, random: &mut fastrand::Rng, is_transactional: bool, scale: usize) {
        for _ in 0..random.usize(0..6) {
            let slot = if is_transactional && random.u8(..5) == 0 { Slot::Aborted } else { Slot::Record };
            self.slots.extend(std::iter::repeat_n(slot, random.usize(1..5) * scale));
            self.slots.extend(is_transactional.then_some(Slot::Marker));
        }
    }
}

impl std::fmt::Debug for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let letters: String = self.slots.iter().map(|slot| ['r', 'c', 'a', '.'][*slot as usize]).collect();
        write!(f, "{letters} from {}", self.start)
    }
}

impl Topic {
    pub(super) fn lock(&self) -> MutexGuard<'_, Vec<Partition>> {
        self.partitions.lock().unwrap()
    }

    /// What tells the record at this offset from others, if anything does.
    pub(super) fn value(&self, offset: i64) -> i64 {
        if self.has_equal_values { fastrand::Rng::with_seed(offset.cast_unsigned()).i64(0..2) } else { offset }
    }

    pub(super) fn message(&self, partition: usize, offset: i64) -> String {
        format!("{{\"p\":{partition},\"v\":{}}}", self.value(offset))
    }

    pub(super) fn records(&self, partition: usize, offsets: &[i64], schema: &RecordSchema) -> Result<Records> {
        let mut builder = RecordsBuilder::new(schema)?;
        for &offset in offsets {
            let (value, mut message) = (self.message(partition, offset), Message::default());
            (message.topic, message.partition, message.offset) = (Some("t"), Some(partition as i32), Some(offset));
            message.value = Some(value.as_bytes());
            builder.push(&message);
        }
        builder.finish()
    }

    fn find(&self, partition: usize, mut offsets: Range<i64>, is_it: impl Fn(Slot) -> bool) -> Result<Option<i64>> {
        let log = &self.lock()[partition];
        if offsets.start < log.start {
            return Err(Error::unavailable("the offset has expired"));
        }
        offsets.end = offsets.end.min(log.end());
        Ok(offsets.find(|&offset| is_it(log.at(offset))))
    }
}

impl LiveLog for Topic {
    fn partitions(&self) -> Result<Vec<TopicPartition>> {
        Ok((0..self.lock().len()).map(name).collect())
    }

    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        Ok(self.lock().get(partition.partition() as usize).map(|log| log.start..log.end()))
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        let number = partition.partition() as usize;
        let is_visible = |slot| slot == Slot::Record || (slot == Slot::Aborted && isolation == Isolation::Uncommitted);
        match self.find(number, from..i64::MAX, is_visible)? {
            Some(offset) => Ok(Next::Record(offset, Some(self.records(number, &[offset], schema)?))),
            None => Ok(Next::NoneBelow(self.lock()[number].end())),
        }
    }

    fn first_aborted(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        let found = self.find(partition.partition() as usize, offsets, |slot| slot == Slot::Aborted)?;
        found.map(|offset| self.next(partition, offset, Isolation::Uncommitted, schema)).transpose()
    }

    fn has_lost(&self, partition: &TopicPartition, offset: i64, _: &RecordSchema) -> Result<bool> {
        let log = &self.lock()[partition.partition() as usize];
        let mut before_the_next = (offset..log.end()).map(|own| log.at(own)).take_while(|slot| *slot != Slot::Record);
        let is_lost = offset < log.start || before_the_next.any(|slot| slot == Slot::Compacted);
        self.returns.lock().unwrap().extend(is_lost.then_some((partition.partition() as usize, offset)));
        Ok(is_lost)
    }

    fn has_removed(&self, partition: &TopicPartition, offset: i64, _: &RecordSchema) -> Result<bool> {
        let log = &self.lock()[partition.partition() as usize];
        Ok(offset < log.start || log.at(offset) == Slot::Compacted)
    }

    fn may_be_compacted(&self, _: &str) -> Result<bool> {
        Ok(self.is_compacted)
    }

    fn reads(&self, topic: &str) -> bool {
        topic == "t"
    }
}
