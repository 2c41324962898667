//! What a checkpoint holds of a dense source.

use std::collections::{BTreeMap, BTreeSet};

use hybrid_source::{Backlog, Split, SplitId, Versioned};
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

use crate::{Cut, Handover, Landmark};

/// A partition of a [`DenseLog`](super::DenseLog), and the position in it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DenseSplit {
    pub(super) partition: TopicPartition,
    pub(super) next: i64,
    pub(super) stop: Option<i64>,
    /// The job has had every record from here up to `next`.
    pub(super) whole_from: i64,
    /// The record before `next`, by which the log is known again.
    pub(super) landmark: Option<Landmark>,
    #[serde(skip)]
    pub(super) log_end: Option<i64>,
}

impl DenseSplit {
    pub(super) fn new(partition: TopicPartition, next: i64, stop: Option<i64>) -> Self {
        Self { partition, next, stop, whole_from: next, landmark: None, log_end: None }
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The first offset that is unread.
    pub fn offset(&self) -> i64 {
        self.next
    }
}

impl Versioned for DenseSplit {
    const KIND: &'static str = "dense-split";
}

impl Split for DenseSplit {
    fn id(&self) -> SplitId {
        self.partition.to_string().into()
    }

    fn backlog(&self) -> Backlog {
        let unread = |end: i64| Backlog::of_records(u64::try_from(end - self.next).unwrap_or(0));
        self.stop.or(self.log_end).map(unread).unwrap_or_default()
    }
}

/// The partitions that a dense source knows, and how it took over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DenseState {
    pub(super) known: BTreeSet<TopicPartition>,
    pub(super) waiting: Vec<DenseSplit>,
    pub(super) finished: Vec<DenseSplit>,
    pub(super) cuts: Vec<Cut>,
    /// The setting from which the splits' stops came.
    pub(super) stop_rule: String,
}

impl Versioned for DenseState {
    const KIND: &'static str = "dense-enumerator";
}

impl DenseState {
    pub(super) fn add(&mut self, split: DenseSplit) {
        self.known.insert(split.partition.clone());
        self.waiting.push(split);
    }

    /// One for each partition. `held` are the readers'.
    pub(super) fn splits<'a>(&'a self, held: &'a [DenseSplit]) -> impl Iterator<Item = &'a DenseSplit> {
        let all = self.waiting.iter().chain(&self.finished).chain(held);
        BTreeMap::from_iter(all.map(|split| (&split.partition, split))).into_values()
    }

    /// A cut that nothing has been read after stays as history made it.
    pub(super) fn handover(&self, held: &[DenseSplit]) -> Handover {
        let mut handover = Handover { stop_rule: Some(self.stop_rule.clone()), ..Handover::default() };
        let earlier = BTreeMap::from_iter(self.cuts.iter().map(|cut| (&cut.partition, cut)));
        for split in self.splits(held) {
            let mut cut = match earlier.get(&split.partition) {
                Some(&cut) if cut.offset == split.next => cut.clone(),
                _ => Cut::new(split.partition.clone(), split.next),
            };
            (cut.bounds.stop, cut.bounds.returned_from) = (split.stop, None);
            handover.landmarks.extend(split.landmark.map(|landmark| (split.partition.clone(), landmark)));
            handover.cuts.push(cut);
        }
        handover
    }
}
