//! The mark that each transaction leaves, as an offset's metadata in a group of its own.

use std::fmt;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::client::Client;
use crate::librdkafka::metadata_at;

const NOTHING_YET: &str = " no records yet";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    /// It is random, and never 0.
    pub(crate) token: u128,
    /// Whether this transaction or an earlier one of the job had records.
    pub(crate) has_written: bool,
}

impl Mark {
    /// That of the last transaction that was committed. It waits for one that is open and has its mark. Blocks.
    pub(crate) fn read(group: &Client, topic: &str, timeout: Duration) -> KafkaResult<Option<Self>> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let committed = group.committed_offsets(list, timeout)?;
        let Some(found) = committed.find_partition(topic, 0) else { return Ok(None) };
        found.error()?;
        let text = metadata_at(&committed, 0);
        let token = text.trim_end_matches(NOTHING_YET);
        let mark = Self { token: u128::from_str_radix(token, 16).unwrap_or(0), has_written: token == text };
        Ok(matches!(found.offset(), Offset::Offset(_)).then_some(mark))
    }

    /// Whether a commit with this metadata is some job's mark, and no consumer's position.
    pub(crate) fn is_one(metadata: &str) -> bool {
        let token = metadata.trim_end_matches(NOTHING_YET);
        token.len() == 32 && u128::from_str_radix(token, 16).is_ok()
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}{}", self.token, if self.has_written { "" } else { NOTHING_YET })
    }
}
