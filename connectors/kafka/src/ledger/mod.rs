//! Where each record of the source has gone in the target.
//!
//! A transaction's runs are new files of its checkpoint, so they share its fate. Later they are merged with the
//! files before, as the digits of a binary counter are, so that a checkpoint names few.

pub(crate) mod run;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use hybrid_source::{Error, ErrorKind, Result, StateFile};
use hybrid_source_records::blocking::block_on;
use run::Run;

/// A file of this size is merged no further, which bounds the memory that it takes to read one.
const FULL: u64 = 1 << 20;
/// So many runs make a file before their transaction ends.
const MOST_OPEN_RUNS: usize = 300_000;

/// Files of runs, by their ids. Reading one blocks.
#[derive(Default)]
pub(crate) struct Files(HashMap<u128, StateFile>);

impl Files {
    pub(crate) fn of<'a>(files: impl IntoIterator<Item = &'a StateFile>) -> Self {
        Self(files.into_iter().map(|file| (file.id(), file.clone())).collect())
    }

    fn get(&self, id: u128) -> Result<&StateFile> {
        let missing = || Error::new(ErrorKind::Checkpoint, "the checkpoint lacks a file of the sink's offsets");
        self.0.get(&id).ok_or_else(missing)
    }

    pub(crate) fn read(&self, id: u128) -> Result<Vec<Run>> {
        let file = block_on(self.get(id)?.open(&std::env::temp_dir()))??;
        run::decode(&file.read(0..file.size())?, &file.name())
    }

    pub(crate) fn add(&mut self, file: StateFile) -> u128 {
        let id = file.id();
        self.0.insert(id, file);
        id
    }

    /// Merges the newest of these files, which have all been saved, and forgets any others.
    pub(crate) fn compact(&mut self, ids: &mut Vec<u128>) -> Result<()> {
        for file in self.0.values_mut().filter(|file| file.size() >= FULL) {
            file.drop_content();
        }
        while let [.., older, newer] = ids[..] {
            let (older_size, newer_size) = (self.get(older)?.size(), self.get(newer)?.size());
            // A checkpoint holds a small file itself, so there is only one.
            let is_due = older_size <= 2 * newer_size || older_size <= StateFile::SMALL as u64;
            if !is_due || older_size.max(newer_size) >= FULL {
                break;
            }
            let merged = file_of([self.read(older)?, self.read(newer)?].concat());
            ids.truncate(ids.len() - 2);
            ids.push(self.add(merged));
        }
        self.0.retain(|id, _| ids.contains(id));
        Ok(())
    }

    pub(crate) fn all(&self) -> Vec<StateFile> {
        self.0.values().cloned().collect()
    }
}

fn file_of(runs: Vec<Run>) -> StateFile {
    StateFile::of_bytes(run::encode(runs).into())
}

/// Gathers the runs of one transaction.
#[derive(Default)]
pub(crate) struct Recorder {
    open: Vec<Run>,
    files: Vec<StateFile>,
}

impl Recorder {
    pub(crate) fn add(&mut self, run: Run) {
        run::append(&mut self.open, run);
        if self.open.len() >= MOST_OPEN_RUNS {
            self.files.push(file_of(std::mem::take(&mut self.open)));
        }
    }

    pub(crate) fn finish(mut self) -> Vec<StateFile> {
        if !self.open.is_empty() {
            self.files.push(file_of(self.open));
        }
        self.files
    }
}
