//! Keyed state. An operator keeps the keys that it is using in memory, and the rest in sorted files.
//!
//! ```text
//!   memory: a cache for each thread      a=7 (changed)   c=1        d=2 (changed)
//!   files:  run 2, from the last save    a=5             c=1
//!           run 1                        a=3    b=9                 d deleted
//! ```
//!
//! A checkpoint writes the keys that have changed as run 3, and names all three runs. When memory is full the
//! same is done, and the caches are emptied. A key that no cache has is then looked up, newest run first. Runs are
//! merged in the background. No file belongs to a thread, so the number of threads may change at any time.

pub(crate) mod cells;
pub(crate) mod codec;
mod merge;
mod run;
mod slots;
mod tree;

use hybrid_source::{Result, StateFile};
use rayon::prelude::*;
use run::{Blocks, RunWriter};
pub(crate) use run::{Fragment, Scratch};
use serde::{Deserialize, Serialize};
pub(crate) use slots::{Key, Renumbering, Slots};
use tree::StoredTree;
pub(crate) use tree::Tree;

/// So many keys are encoded by one task.
const KEYS_PER_TASK: usize = 2048;
const TASKS_AT_ONCE: usize = 32;
/// At one save in so many, values are written whole, so that what was added to them does not pile up.
const WHOLE_EVERY: u64 = 64;

/// Some keys in memory, with their values.
pub(crate) trait Cache: Send + Sync {
    fn slots(&self) -> &Slots;

    /// Roughly how much memory it takes.
    fn size(&self) -> usize;

    /// Appends a key's value, or unless `is_whole` perhaps only what has changed since the last save.
    fn write(&self, slot: u32, is_whole: bool, out: &mut Vec<u8>) -> Result<Fragment>;

    /// When the key needs attention, even if it has left memory by then.
    fn due_of(&self, _slot: u32) -> Option<i64> {
        None
    }

    /// All that had changed is now in a file.
    fn saved(&mut self);
}

/// All that an operator has in files.
#[derive(Default)]
pub(crate) struct Store {
    pub(crate) values: Tree,
    /// Each key is a time, and then a key of `values`.
    pub(crate) timers: Tree,
    /// How far the operator's clock has come.
    pub(crate) time: Time,
    pub(crate) late_rows: u64,
    /// For an operator whose state is one number.
    pub(crate) count: u64,
    saves: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Time(pub(crate) i64);

impl Default for Time {
    fn default() -> Self {
        Self(i64::MIN)
    }
}

/// What a checkpoint keeps of an operator, beside its files.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stored {
    values: StoredTree,
    timers: StoredTree,
    time: Time,
    late_rows: u64,
    count: u64,
}

/// A key that has changed. The head is its first bytes, so that a sort seldom has to follow the pointer.
struct Changed<'a> {
    head: u128,
    key: &'a [u8],
    cache: u32,
    slot: u32,
}

impl Store {
    /// Writes what has changed in the caches as one run, and their timers as another.
    pub(crate) fn save<C: Cache>(&mut self, caches: &mut [&mut C], scratch: &Scratch) -> Result<()> {
        let mut changed = Vec::new();
        for (cache, own) in (0..).zip(caches.iter()) {
            for slot in own.slots().changed() {
                let key = own.slots().key(slot);
                changed.push(Changed { head: head_of(key), key, cache, slot });
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        changed.par_sort_unstable_by(|a, b| a.head.cmp(&b.head).then_with(|| a.key.cmp(b.key)));
        self.saves += 1;
        let is_whole = self.saves.is_multiple_of(WHOLE_EVERY);
        let encode = |keys: &[Changed<'_>]| {
            let (mut blocks, mut value) = (Blocks::default(), Vec::new());
            for Changed { key, cache, slot, .. } in keys {
                value.clear();
                let cache = &caches[*cache as usize];
                let is_stored = cache.slots().is_stored(*slot);
                match cache.write(*slot, is_whole || !is_stored, &mut value)? {
                    Fragment::Deleted if !is_stored => {}
                    fragment => blocks.push(key, fragment, &value),
                }
            }
            Ok(blocks)
        };
        let mut values = RunWriter::new(scratch, changed.len());
        for round in changed.chunks(KEYS_PER_TASK * TASKS_AT_ONCE) {
            for blocks in round.par_chunks(KEYS_PER_TASK).map(encode).collect::<Result<Vec<_>>>()? {
                values.append(blocks)?;
            }
        }

        let timer = |own: &Changed<'_>| Some((caches[own.cache as usize].due_of(own.slot)?, own.cache, own.slot));
        let mut due: Vec<_> = changed.iter().filter_map(timer).collect();
        // It is stable, so the keys of one time stay in order.
        due.par_sort_by_key(|(time, ..)| *time);
        let (mut timers, mut key) = (RunWriter::new(scratch, 0), Vec::new());
        for (time, cache, slot) in due {
            key.clear();
            key.extend(codec::sortable_time(time));
            key.extend_from_slice(caches[cache as usize].slots().key(slot));
            timers.push(&key, Fragment::Whole, &[])?;
        }

        let (values, timers) = (values.finish()?, timers.finish()?);
        self.values.add(values, scratch)?;
        self.timers.add(timers, scratch)?;
        caches.par_iter_mut().for_each(|cache| cache.saved());
        Ok(())
    }

    /// The caches have been emptied.
    pub(crate) fn cool(&mut self) {
        self.values.cool();
        self.timers.cool();
    }

    /// Adds its files to `files`.
    pub(crate) fn stored(&self, files: &mut Vec<StateFile>) -> Stored {
        let (values, timers) = (self.values.stored(files), self.timers.stored(files));
        Stored { values, timers, time: self.time, late_rows: self.late_rows, count: self.count }
    }

    pub(crate) fn restore(stored: Stored, files: &[StateFile]) -> Result<Self> {
        let (values, timers) = (Tree::restore(stored.values, files)?, Tree::restore(stored.timers, files)?);
        Ok(Self { values, timers, time: stored.time, late_rows: stored.late_rows, count: stored.count, saves: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.values.size() + self.timers.size()
    }

    pub(crate) fn of_count(count: u64) -> Self {
        Self { count, ..Self::default() }
    }

    /// Makes one of whole values, each with the time at which it is due, if it is.
    pub(crate) fn of_entries(mut entries: Vec<Entry>, scratch: &Scratch) -> Result<Self> {
        let timer = |entry: &Entry| Some([&codec::sortable_time(entry.due?)[..], &entry.key].concat());
        let mut due: Vec<_> = entries.iter().filter_map(timer).collect();
        due.sort_unstable();
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let (mut values, mut timers) = (RunWriter::new(scratch, entries.len()), RunWriter::new(scratch, 0));
        entries.iter().try_for_each(|entry| values.push(&entry.key, Fragment::Whole, &entry.value))?;
        due.iter().try_for_each(|key| timers.push(key, Fragment::Whole, &[]))?;
        let mut store = Self::default();
        store.values.add(values.finish()?, scratch)?;
        store.timers.add(timers.finish()?, scratch)?;
        Ok(store)
    }
}

pub(crate) struct Entry {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    pub(crate) due: Option<i64>,
}

fn head_of(key: &[u8]) -> u128 {
    let (mut head, length) = ([0; 16], key.len().min(16));
    head[..length].copy_from_slice(&key[..length]);
    u128::from_be_bytes(head)
}
