//! What a sink may learn of the topics that a chain reads.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hybrid_source::{Address, Result};

use crate::{RecordSchema, TopicPartition};

/// A source's topics. Every call blocks.
pub trait SourceTopics: Send + Sync {
    /// Each topic, and how many partitions it has.
    fn partition_counts(&self, schema: &RecordSchema) -> Result<BTreeMap<String, i32>>;

    /// What is set on the topic, by Kafka's names. `None` if the source has no settings.
    fn settings(&self, _topic: &str) -> Result<Option<BTreeMap<String, String>>> {
        Ok(None)
    }

    /// Refuses an output that the source would read.
    fn avoid(&self, _output: &Address) -> Result<()> {
        Ok(())
    }
}

impl<F: Fn(&RecordSchema) -> Result<BTreeMap<String, i32>> + Send + Sync> SourceTopics for F {
    fn partition_counts(&self, schema: &RecordSchema) -> Result<BTreeMap<String, i32>> {
        self(schema)
    }
}

/// For each topic, its highest partition and 1.
pub fn count_partitions<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> BTreeMap<String, i32> {
    let mut counts = BTreeMap::new();
    for partition in partitions {
        let count = counts.entry(partition.topic().to_owned()).or_insert(0);
        *count = partition.partition.saturating_add(1).max(*count);
    }
    counts
}

/// In the order of the chain.
#[derive(Clone, Default)]
pub(crate) struct Offered(pub(crate) Vec<Arc<dyn SourceTopics>>);

impl fmt::Debug for Offered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offered").finish_non_exhaustive()
    }
}
