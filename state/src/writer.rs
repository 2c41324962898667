use std::collections::{BTreeMap, BTreeSet};

use crate::checkpoint::RunId;
use crate::file::Content;
use crate::store::{FILE_SUFFIX, Folder};
use crate::{Checkpoint, StateError, StateFile};

/// How many checkpoints a store keeps.
const KEPT: usize = 5;

/// One run's right to save checkpoints, until another run claims the store.
#[derive(Debug)]
pub struct CheckpointWriter {
    folder: Folder,
    run: RunId,
    last: u64,
    /// The names of the files that are in the store for the last checkpoint, by their ids.
    beside: BTreeMap<u128, String>,
    /// The files that each kept checkpoint names, as far as this run has looked.
    named: BTreeMap<u64, Vec<String>>,
}

impl CheckpointWriter {
    pub(crate) fn after(folder: Folder, last: u64) -> Self {
        Self { folder, run: fastrand::u128(1..), last, beside: BTreeMap::new(), named: BTreeMap::new() }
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
            self.put_files(checkpoint, number).await?;
            if self.folder.create(number, checkpoint.encode(self.run, &self.beside)).await? {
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
        let (numbers, files) = self.folder.list().await?;
        if numbers.last().is_some_and(|&newest| newest > number) {
            return Err(fenced(&self.folder));
        }
        self.last = number;
        let ids: BTreeSet<_> = checkpoint.files().map(StateFile::id).collect();
        self.beside.retain(|id, _| ids.contains(id));
        self.named.insert(number, self.beside.values().cloned().collect());
        // What cannot be deleted now is tried again after the next save.
        let _ = self.prune(&numbers, &files).await;
        Ok(number)
    }

    /// A file's name begins with the number of the first checkpoint that names it.
    async fn put_files(&mut self, checkpoint: &Checkpoint, number: u64) -> Result<(), StateError> {
        for file in checkpoint.files() {
            let name = match &file.content {
                _ if self.beside.contains_key(&file.id()) => continue,
                Content::Memory(bytes) if bytes.len() <= StateFile::SMALL => continue,
                Content::Stored(folder, name) if folder.name == self.folder.name => name.clone(),
                _ => {
                    let name = format!("{number:012}-{:032x}{FILE_SUFFIX}", file.id());
                    self.folder.put_file(&name, file).await?;
                    name
                }
            };
            self.beside.insert(file.id(), name);
        }
        Ok(())
    }

    /// Deletes the oldest checkpoints, and then the files that no other names.
    async fn prune(&mut self, numbers: &[u64], files: &[String]) -> Option<()> {
        let (old, kept) = numbers.split_at(numbers.len().saturating_sub(KEPT));
        for &number in old {
            self.folder.delete(number).await.ok()?;
        }
        self.named.retain(|number, _| kept.contains(number));
        if files.is_empty() {
            return Some(());
        }
        for &number in kept {
            if !self.named.contains_key(&number) {
                let (_, checkpoint) = self.folder.read(number).await.ok()??;
                let name = |file: &StateFile| match &file.content {
                    Content::Stored(_, name) => Some(name.clone()),
                    _ => None,
                };
                self.named.insert(number, checkpoint.files().filter_map(name).collect());
            }
        }
        let needed: BTreeSet<_> = self.named.values().flatten().collect();
        for name in files.iter().filter(|name| !needed.contains(name)) {
            // One with a higher number may be a newer run's, which has yet to save its checkpoint.
            let first = name.split_once('-').and_then(|(number, _)| number.parse::<u64>().ok());
            if first.is_some_and(|first| first <= self.last) {
                self.folder.delete_file(name).await.ok()?;
            }
        }
        Some(())
    }
}
