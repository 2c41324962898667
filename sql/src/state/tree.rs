//! The runs of one operator, oldest first, and when they are merged.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use hybrid_source::{Error, ErrorKind, Result, StateFile};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::merge::{Merge, Merged};
use super::run::{Fragment, Run, Scratch, hash_of};
use crate::error::bug;

/// So many runs of a similar size become one.
const MERGED_AT: usize = 8;
/// With more runs than this, the query waits for a merge.
const MOST_RUNS: usize = 48;
/// A smaller merge is not worth a thread.
const BACKGROUND_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct Tree {
    levels: Vec<Level>,
    /// Lesser keys are deleted.
    floor: Vec<u8>,
    /// Values that were last seen before this time may be deleted.
    pub(crate) expiry: Option<i64>,
    merging: Option<Merging>,
}

struct Level {
    run: Arc<Run>,
    /// Whether it may have keys that no cache has.
    is_cold: bool,
}

struct Merging {
    files: Vec<u128>,
    thread: Option<JoinHandle<Result<Option<Run>>>>,
    is_abandoned: Arc<AtomicBool>,
}

impl Drop for Merging {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredTree {
    files: Vec<u128>,
    floor: ByteBuf,
}

impl Tree {
    pub(super) fn restore(stored: StoredTree, files: &[StateFile]) -> Result<Self> {
        let open = |id: &u128| {
            let lacks = || Error::new(ErrorKind::Checkpoint, format!("the checkpoint lacks its file {id:032x}"));
            let file = files.iter().find(|file| file.id() == *id).ok_or_else(lacks)?;
            Ok(Level { run: Arc::new(Run::open(file.clone())?), is_cold: true })
        };
        let levels = stored.files.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { levels, floor: stored.floor.into_vec(), ..Self::default() })
    }

    pub(super) fn stored(&self, files: &mut Vec<StateFile>) -> StoredTree {
        files.extend(self.levels.iter().map(|level| level.run.file.clone()));
        let files = self.levels.iter().map(|level| level.run.file.id()).collect();
        StoredTree { files, floor: self.floor.clone().into() }
    }

    pub(super) fn size(&self) -> u64 {
        self.levels.iter().map(|level| level.run.file.size()).sum()
    }

    pub(super) fn cool(&mut self) {
        self.levels.iter_mut().for_each(|level| level.is_cold = true);
    }

    fn cold_runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.levels.iter().filter(|level| level.is_cold).map(|level| &level.run)
    }

    /// The greatest key that may be in no cache.
    pub(crate) fn last_cold_key(&self) -> Option<&[u8]> {
        self.cold_runs().map(|run| run.last_key()).max()
    }

    /// The value of a key that no cache has.
    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        // Cold runs come first.
        if self.levels.first().is_some_and(|oldest| oldest.is_cold) { self.look_up(key) } else { Ok(None) }
    }

    fn look_up(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let hash = hash_of(key);
        if !self.cold_runs().any(|run| run.may_have(hash)) {
            return Ok(None);
        }
        // A newer run may have deleted it.
        let mut parts = Vec::new();
        for level in self.levels.iter().rev().filter(|level| level.run.may_have(hash)) {
            match level.run.get(key)? {
                None => {}
                Some((Fragment::Added, value)) => parts.push(value),
                Some((Fragment::Deleted, _)) => break,
                Some((Fragment::Whole, value)) => {
                    parts.push(value);
                    break;
                }
            }
        }
        parts.reverse();
        Ok((!parts.is_empty()).then(|| parts.concat()))
    }

    /// All keys, as of the last save.
    pub(crate) fn scan(&self) -> Result<Merged> {
        Merged::new(self.levels.iter().map(|level| level.run.clone()), &self.floor)
    }

    /// The keys that may be in no cache. It is for a tree in which none is deleted.
    pub(crate) fn scan_cold(&self) -> Result<Merged> {
        Merged::new(self.cold_runs().cloned(), &self.floor)
    }

    /// Deletes the keys that are less than `floor`.
    pub(crate) fn raise_floor(&mut self, floor: &[u8]) {
        if *floor > *self.floor {
            self.floor = floor.to_vec();
            self.levels.retain(|level| level.run.last_key() >= floor);
        }
    }

    pub(super) fn add(&mut self, run: Option<Run>, scratch: &Scratch) -> Result<()> {
        self.levels.extend(run.map(|run| Level { run: Arc::new(run), is_cold: false }));
        let has_ended = |merging: &mut Merging| merging.thread.as_ref().is_none_or(JoinHandle::is_finished);
        let must_wait = self.levels.len() > MOST_RUNS;
        if let Some(mut merging) = self.merging.take_if(|merging| must_wait || has_ended(merging))
            && let Some(thread) = merging.thread.take()
        {
            let merged = thread.join().map_err(|_| bug("a merge of the state's files panicked"))??;
            self.replace(&merging.files, merged);
        }
        match self.worth_merging() {
            Some(levels) if self.merging.is_none() => self.merge(levels, scratch),
            _ => Ok(()),
        }
    }

    /// The newest runs, as far back as each is no larger than all the newer ones together.
    fn worth_merging(&self) -> Option<Range<usize>> {
        let size = |level: usize| self.levels[level].run.file.size();
        (1..=self.levels.len()).rev().find_map(|end| {
            let (mut start, mut total) = (end - 1, size(end - 1));
            // Runs of about one size differ a little.
            while start > 0 && size(start - 1) <= total + total / 2 {
                start -= 1;
                total += size(start);
            }
            (end - start >= MERGED_AT).then_some(start..end)
        })
    }

    fn merge(&mut self, levels: Range<usize>, scratch: &Scratch) -> Result<()> {
        let runs: Vec<_> = self.levels[levels.clone()].iter().map(|level| level.run.clone()).collect();
        let files: Vec<_> = runs.iter().map(|run| run.file.id()).collect();
        let is_small = runs.iter().map(|run| run.file.size()).sum::<u64>() < BACKGROUND_BYTES;
        let (floor, expiry, is_abandoned) = (self.floor.clone(), self.expiry, Arc::<AtomicBool>::default());
        let merge = Merge { runs, is_oldest: levels.start == 0, floor, expiry, is_abandoned: is_abandoned.clone() };
        if is_small {
            self.replace(&files, merge.run(scratch)?);
            return Ok(());
        }
        let scratch = scratch.clone();
        let thread = std::thread::Builder::new().name("hybrid-merge".into()).spawn(move || merge.run(&scratch));
        let thread = thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        self.merging = Some(Merging { files, thread: Some(thread), is_abandoned });
        Ok(())
    }

    /// The floor may have passed some of the files meanwhile.
    fn replace(&mut self, files: &[u128], merged: Option<Run>) {
        let is_merged = |level: &Level| files.contains(&level.run.file.id());
        let Some(place) = self.levels.iter().position(is_merged) else { return };
        let is_cold = self.levels[place].is_cold;
        self.levels.retain(|level| !is_merged(level));
        if let Some(run) = merged {
            self.levels.insert(place, Level { run: Arc::new(run), is_cold });
        }
    }
}
