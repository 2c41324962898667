//! What topics hold, from a look at both ends of each partition.

use std::collections::BTreeMap;
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;

use crate::KafkaSource;
use crate::cluster::{Cluster, Offsets};
use crate::scan::with_id_in_front;

/// So many partitions of each topic are sampled, over so many offsets at each end.
const SAMPLED_PARTITIONS: i32 = 8;
const SAMPLED_OFFSETS: i64 = 200;
/// Of the others, enough to pass a few markers.
const FEW_OFFSETS: i64 = 8;
const MOST_SAMPLED_BYTES: usize = 4 << 20;

/// What [`KafkaSource::overview`] found of one topic.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct TopicOverview {
    /// By number.
    pub partitions: BTreeMap<i32, LogOverview>,
    /// Empty if the user may not read them.
    pub settings: BTreeMap<String, String>,
    /// Some offsets that were looked at have no committed record.
    pub has_holes: bool,
    /// Some records that were looked at have no value.
    pub has_tombstones: bool,
    /// Some of the newest values. One whose schema's id is in a header has that in front.
    pub values: Vec<Vec<u8>>,
}

/// One partition of a [`TopicOverview`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LogOverview {
    /// From its start to its true end.
    pub offsets: Range<i64>,
    /// The timestamp of its first record, in milliseconds since 1970.
    pub first_time: Option<i64>,
    /// That of its last, if one is near the end.
    pub last_time: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Oldest,
    Newest,
}

impl KafkaSource {
    /// Looks at the first and the last records of each partition. Blocks.
    pub fn overview(&self) -> Result<BTreeMap<String, TopicOverview>> {
        let cluster = &self.settings.cluster;
        let logs = self.logs()?;
        let stable_ends = cluster.stable_ends(&Vec::from_iter(logs.keys().cloned()))?;
        let mut topics: BTreeMap<String, TopicOverview> = BTreeMap::new();
        let mut readable = BTreeMap::new();
        for (partition, offsets) in logs {
            readable.insert(partition.clone(), offsets.start..stable_ends[&partition]);
            let topic = topics.entry(partition.topic().into()).or_default();
            topic.partitions.insert(partition.partition(), LogOverview { offsets, ..LogOverview::default() });
        }
        for (name, topic) in &mut topics {
            topic.settings = cluster.settings_of(name)?.unwrap_or_default().into_iter().collect();
        }
        readable.retain(|_, offsets| !offsets.is_empty());
        look_at(cluster, End::Oldest, &readable, &mut topics)?;
        look_at(cluster, End::Newest, &readable, &mut topics)?;
        Ok(topics)
    }
}

fn look_at(
    cluster: &Cluster,
    end: End,
    readable: &BTreeMap<TopicPartition, Range<i64>>,
    topics: &mut BTreeMap<String, TopicOverview>,
) -> Result<()> {
    let window = |(partition, log): (&TopicPartition, &Range<i64>)| {
        let length = if partition.partition() < SAMPLED_PARTITIONS { SAMPLED_OFFSETS } else { FEW_OFFSETS };
        let offsets = match end {
            End::Oldest => log.start..log.end.min(log.start + length),
            End::Newest => log.start.max(log.end - length)..log.end,
        };
        (partition.clone(), offsets)
    };
    let windows: BTreeMap<_, _> = readable.iter().map(window).collect();
    let starts: Offsets = windows.iter().map(|(partition, offsets)| (partition.clone(), offsets.start)).collect();
    let (mut next, mut sampled_bytes) = (starts.clone(), BTreeMap::<String, usize>::new());
    let endings = cluster.scan(starts, |partition, message| {
        let Some(topic) = topics.get_mut(partition.topic()) else { return false };
        topic.has_holes |= next.insert(partition.clone(), message.offset + 1) != Some(message.offset);
        topic.has_tombstones |= message.value.is_none();
        let log = topic.partitions.entry(partition.partition()).or_default();
        if end == End::Oldest {
            log.first_time = log.first_time.or(message.timestamp);
        } else {
            log.last_time = message.timestamp;
            let taken = sampled_bytes.entry(partition.topic().into()).or_default();
            if let Some(value) = message.value.filter(|_| *taken < MOST_SAMPLED_BYTES) {
                *taken += value.len();
                topic.values.push(with_id_in_front(value, message).into_owned());
            }
        }
        message.offset + 1 < windows[partition].end
    })?;
    for (partition, ending) in endings {
        if let Some(topic) = topics.get_mut(partition.topic()).filter(|_| ending.is_the_end()) {
            topic.has_holes |= next[&partition] < windows[&partition].end;
        }
    }
    Ok(())
}
