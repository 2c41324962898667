//! The mark that each transaction leaves, as an offset's metadata in a group of its own.

use std::fmt;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::Client;

const NOTHING_YET: &str = " no records yet";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark {
    /// It is random, and never 0.
    pub(super) token: u128,
    /// Whether this transaction or an earlier one of the job had records.
    pub(super) has_written: bool,
}

impl Mark {
    /// That of the last transaction that was committed. It waits for one that is open and has its mark. Blocks.
    pub(super) fn read(group: &Client, topic: &str, timeout: Duration) -> KafkaResult<Option<Self>> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let committed = group.committed_offsets(list, timeout)?;
        let Some(found) = committed.find_partition(topic, 0) else { return Ok(None) };
        found.error()?;
        let token = found.metadata().trim_end_matches(NOTHING_YET);
        let mark = Self { token: u128::from_str_radix(token, 16).unwrap_or(0), has_written: token == found.metadata() };
        Ok(matches!(found.offset(), Offset::Offset(_)).then_some(mark))
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}{}", self.token, if self.has_written { "" } else { NOTHING_YET })
    }
}
