//! Where logs begin and end, asked for many partitions at once although history wants them one by one.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hybrid_source::Result;
use hybrid_source_handoff::Extent;
use hybrid_source_records::TopicPartition;

use crate::cluster::{Cluster, lock};

/// A partition is asked about with those of its topic that are in the same block of so many.
const BLOCK: i32 = 512;
const KEPT_FOR: Duration = Duration::from_secs(1);

/// Each with the time at which it was asked for.
#[derive(Default)]
pub(crate) struct Extents(Mutex<HashMap<TopicPartition, (Extent, Instant)>>);

impl Cluster {
    /// Blocks.
    pub(crate) fn recent_extent(&self, partition: &TopicPartition, since: Instant) -> Result<Option<Extent>> {
        let mut known = lock(&self.extents.0);
        // Each answer is given once, so a reader that starts again hears the present.
        if let Some((extent, asked)) = known.remove(partition)
            && asked >= since
            && asked.elapsed() < KEPT_FOR
        {
            return Ok(Some(extent));
        }
        let asked = Instant::now();
        let mut block = self.topic(partition.topic())?.map(|topic| topic.partitions).unwrap_or_default();
        block.retain(|other| other.partition() / BLOCK == partition.partition() / BLOCK);
        block.retain(|other| other == partition || self.only.is_empty() || self.only.contains(other));
        if !block.contains(partition) {
            return Ok(None);
        }
        // In this order, a stable end below the log's end shows a transaction that was open.
        let (logs, stable_ends) = (self.logs(&block)?, self.stable_ends(&block)?);
        for (other, offsets) in logs {
            let open_transaction = stable_ends.get(&other).copied().filter(|stable| *stable < offsets.end);
            known.insert(other, (Extent { offsets, open_transaction }, asked));
        }
        Ok(known.remove(partition).map(|(extent, _)| extent))
    }
}
