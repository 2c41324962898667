use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One partition of a topic, shown as `orders/2`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic. It is empty for files that name none, in a chain with no single Kafka topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

/// For each topic, its highest partition and 1.
pub fn count_partitions<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> Vec<i32> {
    let mut counts = std::collections::BTreeMap::new();
    for partition in partitions {
        let count = counts.entry(partition.topic()).or_insert(0);
        *count = partition.partition.saturating_add(1).max(*count);
    }
    counts.into_values().collect()
}

type Counter = dyn Fn(&crate::RecordSchema) -> hybrid_source::Result<Vec<i32>> + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct PartitionCounters(pub(crate) Option<Arc<Counter>>);

impl fmt::Debug for PartitionCounters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionCounters").finish_non_exhaustive()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}
