//! Tests of the encoding and of the checkpoint store.

mod encoding;
mod faults;
mod fencing;
mod files;
mod folder;

use std::sync::Arc;

use hybrid_source_state::{Checkpoint, CheckpointStore, CheckpointWriter, StateError, Versioned};
use hybrid_source_testkit::doubles::FaultyStore;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Position(u64);

impl Versioned for Position {
    const KIND: &'static str = "position";
}

fn at(position: u64) -> Checkpoint {
    let mut checkpoint = Checkpoint::default();
    checkpoint.set("source", &Position(position)).unwrap();
    checkpoint
}

fn in_memory() -> (FaultyStore, CheckpointStore) {
    let objects = FaultyStore::in_memory();
    (objects.clone(), CheckpointStore::new(Arc::new(objects), "state"))
}

async fn try_claim(store: &CheckpointStore) -> Result<(CheckpointWriter, Checkpoint), StateError> {
    store.claim(None, |_| Ok(())).await
}

async fn claim(store: &CheckpointStore) -> CheckpointWriter {
    try_claim(store).await.unwrap().0
}

async fn latest(store: &CheckpointStore) -> (u64, Checkpoint) {
    store.latest().await.unwrap().unwrap()
}
