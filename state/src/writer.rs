use crate::checkpoint::RunId;
use crate::store::Folder;
use crate::{Checkpoint, StateError};

/// How many checkpoints a store keeps.
const KEPT: usize = 5;

/// One run's right to save checkpoints, until another run claims the store.
#[derive(Debug)]
pub struct CheckpointWriter {
    folder: Folder,
    run: RunId,
    last: u64,
}

impl CheckpointWriter {
    pub(crate) fn after(folder: Folder, last: u64) -> Self {
        Self { folder, run: fastrand::u128(1..), last }
    }

    /// The number of the last checkpoint that this run saved; at first, that of its claim.
    pub fn last_number(&self) -> u64 {
        self.last
    }

    /// Saves a checkpoint and returns its number. Output may be committed once this succeeds.
    ///
    /// After a failure the next call tries the same number, so that it cannot step over another
    /// run's claim.
    pub async fn save(&mut self, checkpoint: &Checkpoint) -> Result<u64, StateError> {
        let fenced = |folder: &Folder| StateError::Fenced(folder.name.clone());
        let number = loop {
            let number = self.last.checked_add(1).ok_or_else(|| {
                StateError::Incompatible(format!("{} has no higher number than {}", self.folder.name, self.last))
            })?;
            if self.folder.create(number, checkpoint.encode(self.run)).await? {
                break number;
            }
            match self.folder.read(number).await? {
                Some((run, stored)) if run == self.run && stored == *checkpoint => break number,
                // An earlier save of ours seemed to fail, yet it landed.
                Some((run, _)) if run == self.run => self.last = number,
                None if self.folder.numbers().await?.last() < Some(&number) => {
                    return Err(self.folder.conflict(number));
                }
                _ => return Err(fenced(&self.folder)),
            }
        };
        // The number may have been free only because a newer run has pruned it.
        let numbers = self.folder.numbers().await?;
        if numbers.last().is_some_and(|&newest| newest > number) {
            return Err(fenced(&self.folder));
        }
        self.last = number;
        for &old in &numbers[..numbers.len().saturating_sub(KEPT)] {
            // What cannot be deleted now is tried again after the next save.
            if self.folder.delete(old).await.is_err() {
                break;
            }
        }
        Ok(number)
    }
}
