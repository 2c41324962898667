//! What the Kafka sink keeps in a checkpoint.

use std::collections::BTreeMap;

use hybrid_source::{Encoded, StateError, Versioned};
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

use super::Partitioning;

/// The tokens of a checkpoint's transaction and of the one before it, and where the job's records have gone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaSinkState {
    pub(crate) transactional_id: String,
    /// The first release wrote 0 in a run's first checkpoint, whatever the group had.
    pub(crate) base: u128,
    pub(crate) pending: u128,
    /// In the order in which the job met them. The first has the mark.
    pub(crate) targets: Vec<TargetState>,
    /// What version 1 kept for its one topic, whose name it did not.
    pub(crate) first_partitioning: Option<Partitioning>,
    pub(crate) ledger: LedgerState,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TargetState {
    pub(crate) name: String,
    /// The first topic whose records were meant for it.
    pub(crate) source: String,
    pub(crate) id: u128,
    /// Kept, so that a key does not move when a topic grows.
    pub(crate) partitioning: Partitioning,
    pub(crate) written: Written,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Written {
    Never,
    /// Only in the checkpoint's own transaction.
    Pending,
    Committed,
}

/// The runs themselves are in the checkpoint's files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct LedgerState {
    /// The names of the source's topics, which runs have by number.
    pub(crate) sources: Vec<String>,
    /// Those of earlier transactions, oldest first.
    pub(crate) committed: Vec<u128>,
    pub(crate) pending: Vec<u128>,
    /// The lowest offset from which the job has given every record.
    pub(crate) starts: BTreeMap<TopicPartition, i64>,
    /// The target has records of this job that no run tells of.
    pub(crate) is_partial: bool,
    /// A transform may have changed what records say of their places.
    pub(crate) has_transform: bool,
    /// The records have the schema ids of the sink's registry.
    pub(crate) has_registry: bool,
}

impl KafkaSinkState {
    pub(super) fn new(transactional_id: String) -> Self {
        let (targets, first_partitioning, ledger) = Default::default();
        Self { transactional_id, base: 0, pending: 0, targets, first_partitioning, ledger }
    }

    /// Refuses a change after which one topic would have the ids of two registries.
    pub(super) fn set_registry(&mut self, has_registry: bool) -> hybrid_source::Result<()> {
        let has_written = self.ledger.is_partial || self.targets.iter().any(|target| target.written != Written::Never);
        if has_written && has_registry != self.ledger.has_registry {
            let had = if has_registry { "without" } else { "with" };
            let message =
                format!("the sink has written records {had} a `registry`, so later ones would have other ids");
            return Err(hybrid_source::Error::config(message)
                .with_help("undo the change, or start over with a new checkpoint and empty topics"));
        }
        self.ledger.has_registry = has_registry;
        Ok(())
    }

    /// Leaves no transaction pending.
    pub(crate) fn settle(&mut self, is_committed: bool) {
        for target in self.targets.iter_mut().filter(|target| target.written == Written::Pending) {
            target.written = if is_committed { Written::Committed } else { Written::Never };
        }
        let pending = std::mem::take(&mut self.ledger.pending);
        if is_committed {
            self.ledger.committed.extend(pending);
        }
    }
}

impl Versioned for KafkaSinkState {
    const KIND: &'static str = "kafka-sink";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { transactional_id, partitioning, base, pending } = stored.decode()?;
        let ledger = LedgerState { is_partial: true, ..LedgerState::default() };
        Ok(Self { base, pending, first_partitioning: Some(partitioning), ledger, ..Self::new(transactional_id) })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    transactional_id: String,
    partitioning: Partitioning,
    base: u128,
    pending: u128,
}

impl Versioned for StateV1 {
    const KIND: &'static str = KafkaSinkState::KIND;
}
