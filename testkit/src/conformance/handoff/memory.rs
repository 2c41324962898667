//! The reference of a live log.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use hybrid_source::Result;
use hybrid_source_handoff::DenseLog;
use hybrid_source_records::Message;

use crate::lock;

/// Clones share its bounds.
#[derive(Clone)]
pub(super) struct Memory {
    pub(super) topic: String,
    pub(super) logs: Arc<Mutex<Vec<Range<i64>>>>,
    pub(super) value: fn(usize, i64) -> Vec<u8>,
    /// Each offset has the value of the one so much later, as another log might.
    pub(super) shift: i64,
}

impl DenseLog for Memory {
    fn identity(&self) -> String {
        "the suite's log".into()
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        Ok((0..lock(&self.logs).len() as i32).collect())
    }

    fn bounds(&self, partition: i32) -> Result<Option<Range<i64>>> {
        Ok(lock(&self.logs).get(partition as usize).cloned())
    }

    fn read(&self, partition: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
        let log = self.bounds(partition)?.unwrap_or_default();
        for offset in offsets.filter(|offset| log.contains(offset)) {
            let (value, mut message) = ((self.value)(partition as usize, offset + self.shift), Message::default());
            (message.topic, message.partition) = (Some(self.topic.as_str()), Some(partition));
            (message.offset, message.value) = (Some(offset), Some(&value[..]));
            visit(message);
        }
        Ok(())
    }
}
