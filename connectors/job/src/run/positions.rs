//! How far each partition had come at a run's last commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use hybrid_source::Checkpoint;
use hybrid_source_records::TopicPartition;
use serde_json::{Value, json};

use crate::JobState;

#[derive(Clone, Copy, Default)]
struct Position {
    /// History's first offset.
    first: Option<i64>,
    /// Where Kafka has taken over.
    cut: Option<i64>,
    next: Option<i64>,
}

type ByPartition = BTreeMap<TopicPartition, Position>;

/// The checkpoint is decoded only if somebody asks. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Positions(Arc<(Checkpoint, OnceLock<ByPartition>)>);

impl Positions {
    pub(super) fn at(checkpoint: &Checkpoint) -> Self {
        Self(Arc::new((checkpoint.clone(), OnceLock::new())))
    }

    /// `lags` are by the names of the splits.
    pub(super) fn to_json(&self, lags: &HashMap<String, Option<u64>>) -> Value {
        let partition = |(partition, position): (&TopicPartition, &Position)| {
            json!({
                "topic": partition.topic(),
                "partition": partition.partition(),
                "first": position.first,
                "cut": position.cut,
                "position": position.next,
                "lag": lags.get(&partition.to_string()),
            })
        };
        self.get().iter().map(partition).collect()
    }

    fn get(&self) -> &ByPartition {
        let (checkpoint, decoded) = &*self.0;
        decoded.get_or_init(|| {
            let mut found = ByPartition::new();
            if let Ok(Some(state)) = JobState::of(checkpoint) {
                add(&state, &mut found);
            }
            found
        })
    }
}

/// The `partitions` of [`Status::to_json`](super::Status::to_json), for a job that does not run.
pub fn partitions_json(checkpoint: &Checkpoint) -> Value {
    Positions::at(checkpoint).to_json(&HashMap::new())
}

fn add(state: &JobState, found: &mut ByPartition) {
    for (cut, _) in &state.archive {
        found.insert(cut.partition.clone(), Position { first: cut.first(), cut: None, next: Some(cut.offset) });
    }
    for (partition, end) in &state.archive_ends {
        found.entry(partition.clone()).or_default().next.get_or_insert(*end);
    }
    for cut in &state.handoff {
        found.insert(cut.partition.clone(), Position { first: cut.first(), cut: Some(cut.offset), next: None });
    }
    for split in &state.kafka {
        found.entry(split.partition().clone()).or_default().next = Some(split.offset());
    }
    state.tables.iter().for_each(|(_, table)| add(table, found));
}
