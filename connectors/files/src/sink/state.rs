use hybrid_source::{Encoded, StateError, Versioned};
use serde::{Deserialize, Serialize};

use super::names::Number;

/// The files that a checkpoint commits.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSinkState {
    pub(super) files: Vec<String>,
    /// The one in the names of its run's files.
    pub(super) claim: u64,
    /// The last file of this checkpoint or an earlier one. Version 1 knew it only where it had files.
    pub(super) last: Option<Number>,
}

impl Versioned for FileSinkState {
    const KIND: &'static str = "files-sink";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { files } = stored.decode()?;
        Ok(Self { last: files.last().and_then(|file| Number::of(file)), files, claim: 0 })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    files: Vec<String>,
}

impl Versioned for StateV1 {
    const KIND: &'static str = FileSinkState::KIND;
}
