//! A Kafka partition in memory, with transactions, compaction and retention.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{Message, RecordSchema, RecordsBuilder, TopicPartition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Record,
    /// A record that the cleaner has removed.
    Compacted,
    Aborted,
    Marker,
}

#[derive(Debug, Default)]
pub(super) struct Partition {
    pub(super) slots: Vec<Slot>,
    pub(super) start: i64,
}

pub(super) struct Topic {
    pub(super) partitions: Mutex<Vec<Partition>>,
    pub(super) is_compacted: bool,
}

pub(super) fn value(partition: usize, offset: i64) -> String {
    format!("{{\"p\":{partition},\"o\":{offset}}}")
}

impl Partition {
    pub(super) fn end(&self) -> i64 {
        self.slots.len() as i64
    }

    /// Every committed record ever written.
    pub(super) fn committed(&self) -> Vec<i64> {
        (0..self.end())
            .filter(|&offset| matches!(self.slots[offset as usize], Slot::Record | Slot::Compacted))
            .collect()
    }

    pub(super) fn retained(&self, from: i64) -> impl Iterator<Item = i64> {
        (from.max(self.start)..self.end()).filter(|&offset| self.slots[offset as usize] == Slot::Record)
    }

    pub(super) fn write(&mut self, random: &mut fastrand::Rng, is_transactional: bool) {
        for _ in 0..random.usize(0..6) {
            let slot = if is_transactional && random.u8(..5) == 0 { Slot::Aborted } else { Slot::Record };
            self.slots.extend(std::iter::repeat_n(slot, random.usize(1..5)));
            self.slots.extend(is_transactional.then_some(Slot::Marker));
        }
    }
}

impl Topic {
    pub(super) fn lock(&self) -> MutexGuard<'_, Vec<Partition>> {
        self.partitions.lock().unwrap()
    }
}

impl LiveLog for Topic {
    fn partitions(&self) -> Result<Vec<TopicPartition>> {
        Ok((0..self.lock().len()).map(|number| TopicPartition::new("t", number as i32)).collect())
    }

    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        Ok(self.lock().get(partition.partition() as usize).map(|log| log.start..log.end()))
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        let (logs, number) = (self.lock(), partition.partition() as usize);
        if from < logs[number].start {
            return Err(Error::unavailable("the offset has expired"));
        }
        let is_visible = |slot| slot == Slot::Record || (slot == Slot::Aborted && isolation == Isolation::Uncommitted);
        let Some(offset) = (from..logs[number].end()).find(|&offset| is_visible(logs[number].slots[offset as usize]))
        else {
            return Ok(Next::NoneBelow(logs[number].end()));
        };
        let (mut builder, value) = (RecordsBuilder::new(schema)?, value(number, offset));
        let mut message = Message::default();
        message.value = Some(value.as_bytes());
        builder.push(&message);
        Ok(Next::Record(offset, Some(builder.finish()?)))
    }

    fn first_aborted(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        let slots = self.lock()[partition.partition() as usize].slots.clone();
        let found = offsets
            .take_while(|&offset| offset < slots.len() as i64)
            .find(|&offset| slots[offset as usize] == Slot::Aborted);
        found.map(|offset| self.next(partition, offset, Isolation::Uncommitted, schema)).transpose()
    }

    fn may_be_compacted(&self, _: &str) -> Result<bool> {
        Ok(self.is_compacted)
    }

    fn reads(&self, topic: &str) -> bool {
        topic == "t"
    }
}
