//! Versioned encoding, and the store that keeps checkpoints.
//!
//! - To make a type storable, implement [`Versioned`].
//! - To look inside a checkpoint, use [`CheckpointStore::latest`] and [`Checkpoint::get`].
//! - To write checkpoints, [`CheckpointStore::claim`] the store. That fences any earlier run.

mod binary;
mod checkpoint;
mod error;
mod file;
mod shape;
mod store;
mod versioned;
mod writer;

pub use checkpoint::Checkpoint;
pub use error::StateError;
pub use file::StateFile;
pub use shape::Shape;
pub use store::{CheckpointStore, may_pass};
pub use versioned::{Encoded, Versioned};
pub use writer::CheckpointWriter;
