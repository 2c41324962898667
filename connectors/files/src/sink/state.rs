use hybrid_source::{Encoded, StateError, Versioned};
use serde::{Deserialize, Serialize};

use super::indexing::Frontier;
use super::names::Number;
use crate::index::Index;

/// The files that a checkpoint commits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSinkState {
    pub(super) files: Vec<String>,
    /// The one in the names of its run's files.
    pub(super) claim: u64,
    /// The last file of this checkpoint or an earlier one. Version 1 knew it only where it had files.
    pub(super) last: Option<Number>,
    /// What the commit adds to the folder's index.
    pub(super) entry: Index,
    pub(super) frontier: Frontier,
}

impl Versioned for FileSinkState {
    const KIND: &'static str = "files-sink";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { files } = stored.decode()?;
        let last = files.last().and_then(|file| Number::of(file));
        Ok(Self { last, files, claim: 0, entry: Index::default(), frontier: Frontier::after_uncounted_rows() })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    files: Vec<String>,
}

impl Versioned for StateV1 {
    const KIND: &'static str = FileSinkState::KIND;
}
