//! Where logs begin and end, asked for many partitions at once although history wants them one by one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hybrid_source::Result;
use hybrid_source_handoff::Extent;
use hybrid_source_records::TopicPartition;

use crate::cluster::{Cluster, lock};

/// A partition is asked about with those of its topic that are in the same block of so many.
const BLOCK: i32 = 512;
const KEPT_FOR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Extents(Mutex<HashMap<TopicPartition, Kept>>);

struct Kept {
    extent: Extent,
    asked: Instant,
    /// A reader has begun with it. One that starts again hears the present.
    is_given: bool,
}

impl Cluster {
    /// Blocks.
    pub(crate) fn recent_extent(&self, partition: &TopicPartition, since: Instant) -> Result<Option<Extent>> {
        let mut known = lock(&self.extents.0);
        self.ask_unless(&mut known, partition, |kept| kept.asked >= since && !kept.is_given)?;
        let Some(kept) = known.get_mut(partition) else { return Ok(None) };
        kept.is_given = true;
        Ok(Some(kept.extent.clone()))
    }

    /// Blocks.
    pub(crate) fn recent_offsets(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        let mut known = lock(&self.extents.0);
        self.ask_unless(&mut known, partition, |_| true)?;
        Ok(known.get(partition).map(|kept| kept.extent.offsets.clone()))
    }

    fn ask_unless(
        &self,
        known: &mut HashMap<TopicPartition, Kept>,
        partition: &TopicPartition,
        will_do: impl Fn(&Kept) -> bool,
    ) -> Result<()> {
        if known.get(partition).is_some_and(|kept| kept.asked.elapsed() < KEPT_FOR && will_do(kept)) {
            return Ok(());
        }
        known.remove(partition);
        let asked = Instant::now();
        let mut block = self.topic(partition.topic())?.map(|topic| topic.partitions).unwrap_or_default();
        block.retain(|other| other.partition() / BLOCK == partition.partition() / BLOCK);
        block.retain(|other| other == partition || self.only.is_empty() || self.only.contains(other));
        if !block.contains(partition) {
            return Ok(());
        }
        // In this order, a stable end below the log's end shows a transaction that was open.
        let (logs, stable_ends) = (self.logs(&block)?, self.stable_ends(&block)?);
        for (other, offsets) in logs {
            let open_transaction = stable_ends.get(&other).copied().filter(|stable| *stable < offsets.end);
            known.insert(other, Kept { extent: Extent { offsets, open_transaction }, asked, is_given: false });
        }
        Ok(())
    }
}
