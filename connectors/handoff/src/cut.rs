use std::collections::BTreeMap;
use std::ops::Range;

use hybrid_source_records::TopicPartition;
use hybrid_source_records::fingerprint::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::Recall;
use crate::from_files::Findings;

/// Where history ends in one partition, and Kafka takes over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// The partition.
    pub partition: TopicPartition,
    /// The first offset that is Kafka's to give.
    pub offset: i64,
    /// What history gave before that.
    pub given: Given,
    /// Why the cut lies before the archive's end.
    pub doubt: Option<String>,
    /// What each source must know to go on from here.
    pub bounds: Bounds,
    /// What the cut rests on.
    pub proof: Proof,
}

/// What history has given of one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Given {
    /// The first offset.
    pub first: Option<i64>,
    /// How many records.
    pub records: u64,
    /// The file that gave the last record.
    pub file: Option<String>,
    /// The last record and its offset, to compare with Kafka's.
    pub last: Option<(i64, Fingerprint)>,
}

/// Where a partition's reading begins and ends, beside its offset.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// Set where the offset was counted from a file's rows, so that handing back can find its place again.
    pub within: Option<Within>,
    /// The job starts at this time, and history had no record so late.
    pub seeking: Option<i64>,
    /// Kafka lost its position here, and the archive was asked for more.
    pub returned_from: Option<i64>,
    /// A stop that Kafka has resolved, and which outlives handing back.
    pub stop: Option<i64>,
    /// Kafka's stop, where that is a time which had not yet come.
    pub stop_time: Option<i64>,
}

/// What was checked at a cut.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The offsets that Kafka held at the switch.
    pub log: Option<Range<i64>>,
    /// Whether Kafka had the same record as history's last.
    pub verified: bool,
    /// Whether a setting let a possible loss or repeat pass.
    pub accepted_risk: bool,
}

/// A place among the rows of value-only files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Within {
    /// The offset in the first file's name.
    pub start: i64,
    /// How many rows have been given since.
    pub rows: u64,
    /// A hash of that file's size and version.
    pub pin: u32,
}

impl Cut {
    /// A cut at `offset`, with no history before it.
    pub fn new(partition: TopicPartition, offset: i64) -> Self {
        let (given, bounds, proof) = Default::default();
        Self { partition, offset, given, doubt: None, bounds, proof }
    }

    /// The beginning of a partition, for a job that may start at a time.
    pub fn at_start(partition: TopicPartition, seeking: Option<i64>) -> Self {
        Self { bounds: Bounds { seeking, ..Bounds::default() }, ..Self::new(partition, 0) }
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The first offset that is Kafka's to give.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The first offset that history gave.
    pub fn first(&self) -> Option<i64> {
        self.given.first
    }

    /// How many records history gave.
    pub fn records(&self) -> u64 {
        self.given.records
    }

    /// The offsets that Kafka held at the switch.
    pub fn log(&self) -> Option<Range<i64>> {
        self.proof.log.clone()
    }

    /// Whether the last archived record was still in Kafka, and was found to be the same there.
    pub fn is_verified(&self) -> bool {
        self.proof.verified
    }

    /// Whether `sparse` or a [`Handoff`](crate::Handoff) setting let a possible loss or repeat pass.
    pub fn has_accepted_risk(&self) -> bool {
        self.proof.accepted_risk
    }

    /// The offsets of which history has given every record. `None` if it has given none, or a setting let a loss pass.
    pub fn unbroken_offsets(&self) -> Option<Range<i64>> {
        let start = self.given.first.into_iter().chain(self.bounds.returned_from).min()?;
        (!self.proof.accepted_risk).then_some(start..self.offset)
    }

    /// Why Kafka takes over before the archive's end, if it does.
    pub fn doubt(&self) -> Option<&str> {
        self.doubt.as_deref()
    }
}

/// Where a partition of a deleted topic stopped, in case the topic was only out of sight.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dropped {
    /// The partition.
    pub partition: TopicPartition,
    /// The id that its topic had.
    pub topic_id: u128,
    /// The first offset that was not read.
    pub next: i64,
}

/// A record of Kafka's log, by which to know that log again. A broker that was restored from a copy
/// uses its epochs a second time, so they alone would not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    /// The record's offset.
    pub offset: i64,
    /// That of the leader that took the record, if the broker tells.
    pub epoch: Option<i32>,
    /// Of its timestamp, key and value.
    pub checksum: u32,
}

impl Landmark {
    /// `parts` are the record's key and value.
    pub fn new(offset: i64, epoch: Option<i32>, timestamp: Option<i64>, parts: [Option<&[u8]>; 2]) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&timestamp.unwrap_or(-1).to_le_bytes());
        for part in parts {
            checksum.update(&part.map_or(-1, |bytes| bytes.len() as i64).to_le_bytes());
            checksum.update(part.unwrap_or_default());
        }
        Self { offset, epoch, checksum: checksum.finalize() }
    }
}

/// One for each partition that has one.
pub type Landmarks = BTreeMap<TopicPartition, Landmark>;

/// Which topic history was archived from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The cluster's id, if it is known.
    pub cluster_id: Option<String>,
    /// The topic's id, or 0.
    pub topic_id: u128,
}

impl Origin {
    /// False if the ids show that the two are different topics.
    pub fn may_be(&self, other: &Self) -> bool {
        if self.topic_id != 0 && other.topic_id != 0 {
            return self.topic_id == other.topic_id;
        }
        self.cluster_id.as_ref().zip(other.cluster_id.as_ref()).is_none_or(|(own, other)| own == other)
    }
}

/// All that one source tells the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Handover {
    /// One for each partition that the source knew.
    pub cuts: Vec<Cut>,
    /// The ids of the topics, where they are known.
    pub topic_ids: BTreeMap<String, u128>,
    /// The partitions of deleted topics.
    pub dropped: Vec<Dropped>,
    /// The setting from which the cuts' stops came, once Kafka has resolved them.
    pub stop_rule: Option<String>,
    /// The job starts at this time, also in partitions that have no files.
    pub seeking: Option<i64>,
    /// Those of Kafka's positions. An archive stores them beside the rest.
    #[serde(skip)]
    pub landmarks: Landmarks,
    /// The holes and overlaps of plain files.
    #[serde(skip)]
    pub findings: BTreeMap<TopicPartition, Findings>,
    /// Nothing is missed at or past these.
    #[serde(skip)]
    pub stops: BTreeMap<TopicPartition, i64>,
    /// History knows that the log had no record at these offsets, which follow its last row.
    #[serde(skip)]
    pub empty_ends: BTreeMap<TopicPartition, Range<i64>>,
    /// Where history begins because it has nothing older, and not because the user said so.
    #[serde(skip)]
    pub beginnings: BTreeMap<TopicPartition, i64>,
    /// The topics that history is known to have come from, by name.
    #[serde(skip)]
    pub origins: BTreeMap<String, Origin>,
    /// The user has said that the topic has holes.
    #[serde(skip)]
    pub sparse: bool,
    /// An archive can be asked again, so an expired cut is not yet a gap.
    #[serde(skip)]
    pub can_go_back: bool,
    /// Reads history's last records again.
    #[serde(skip)]
    pub recall: Option<Recall>,
}

impl Handover {
    /// The first offset that history gave of each partition.
    pub fn first_offsets(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        self.cuts.iter().filter_map(|cut| Some((cut.partition.clone(), cut.given.first?)))
    }
}
