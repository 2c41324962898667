//! What a checkpoint keeps of an archive's enumerator.

use std::ops::Range;

use hybrid_source::{Encoded, QueueEnumerator, QueueState, Result, StateError, Versioned};
use hybrid_source_handoff::{Cut, Handover, Landmarks};
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

use super::split::ArchiveSplit;
use super::table::TableState;

/// The partitions that no reader has taken yet, and the positions that pass through unchanged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArchiveState {
    pub(super) queue: QueueState,
    pub(super) carried: Handover,
    /// A partition that had finished is listed once more before a gap is named, as the archiver may have added files.
    pub(super) is_restored: bool,
    /// How early Kafka's records may be, in the partitions that no split stands for.
    pub(super) live_from: i64,
    pub(super) landmarks: Landmarks,
    /// At the last listing, the folder's index had every file, and all were there.
    pub(super) is_indexed: bool,
    /// The offsets that finished splits have given without a gap.
    pub(super) finished: Vec<(TopicPartition, Range<i64>)>,
    pub(super) table: Option<TableState>,
    /// The stop at which a partition has ended, once one has.
    pub(super) ended_at: Option<String>,
}

impl Versioned for ArchiveState {
    const KIND: &'static str = "archive-enumerator";
    const VERSION: u32 = 3;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV2 { queue, carried, is_restored, live_from, landmarks, is_indexed, finished, table } =
            stored.decode()?;
        Ok(Self { queue, carried, is_restored, live_from, landmarks, is_indexed, finished, table, ended_at: None })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV2 {
    queue: QueueState,
    carried: Handover,
    is_restored: bool,
    live_from: i64,
    landmarks: Landmarks,
    is_indexed: bool,
    finished: Vec<(TopicPartition, Range<i64>)>,
    table: Option<TableState>,
}

impl Versioned for StateV2 {
    const KIND: &'static str = ArchiveState::KIND;
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { queue, carried, is_restored, live_from } = stored.decode()?;
        let (landmarks, finished) = Default::default();
        Ok(Self { queue, carried, is_restored, live_from, landmarks, is_indexed: false, finished, table: None })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    queue: QueueState,
    carried: Handover,
    is_restored: bool,
    live_from: i64,
}

impl Versioned for StateV1 {
    const KIND: &'static str = ArchiveState::KIND;
}

impl ArchiveState {
    /// The splits that no reader has.
    pub fn waiting(&self) -> Result<Vec<ArchiveSplit>> {
        Ok(QueueEnumerator::restore(self.queue.clone())?.splits().cloned().collect())
    }

    /// The offset after the last record of each partition that has been read to its end, where that is known.
    pub fn finished_ends(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        self.finished.iter().map(|(partition, offsets)| (partition.clone(), offsets.end))
    }

    /// The cut of every partition. `finished` are the splits that the source has read.
    pub fn cuts(&self, finished: &[ArchiveSplit]) -> Vec<Cut> {
        let mut cuts: Vec<_> =
            self.carried.cuts.iter().chain(finished.iter().flat_map(ArchiveSplit::cuts)).cloned().collect();
        if self.is_restored {
            cuts.iter_mut().for_each(|cut| cut.bounds.returned_from = None);
        }
        cuts.sort_by(|a, b| a.partition.cmp(&b.partition));
        cuts
    }

    /// Whether Kafka has handed back.
    pub(super) fn is_returning(&self) -> bool {
        self.carried.stop_rule.is_some()
    }

    /// All that the next source needs. `finished` are the splits that the source has read.
    pub fn handover(&self, finished: &[ArchiveSplit]) -> Handover {
        Handover { cuts: self.cuts(finished), landmarks: self.landmarks.clone(), ..self.carried.clone() }
    }
}
