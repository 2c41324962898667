//! Reads several runs as one, and writes that as a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hybrid_source::Result;

use super::codec::Reader;
use super::run::{Cursor, Fragment, Run, RunWriter, Scratch};

/// Each key once, in order, with all that the runs say of it.
pub(crate) struct Merged {
    /// The oldest run's is first.
    cursors: Vec<Cursor>,
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
}

impl Merged {
    pub(super) fn new(runs: impl Iterator<Item = Arc<Run>>, start: &[u8]) -> Result<Self> {
        let cursors = runs.filter(|run| run.last_key() >= start).map(|run| Cursor::at(run, start));
        Ok(Self { cursors: cursors.collect::<Result<_>>()?, key: Vec::new(), value: Vec::new() })
    }

    /// Moves to the next key that has a value. False at the end.
    pub(crate) fn step(&mut self) -> Result<bool> {
        loop {
            match self.next_fragment()? {
                Some(Fragment::Deleted) => {}
                found => return Ok(found.is_some()),
            }
        }
    }

    fn next_fragment(&mut self) -> Result<Option<Fragment>> {
        let Some(least) = self.cursors.iter().filter_map(Cursor::entry).map(|(key, ..)| key).min() else {
            return Ok(None);
        };
        least.clone_into(&mut self.key);
        self.value.clear();
        let mut merged = Fragment::Added;
        for cursor in &mut self.cursors {
            let Some((_, fragment, value)) = cursor.entry().filter(|(key, ..)| *key == self.key) else { continue };
            if fragment != Fragment::Added {
                self.value.clear();
                merged = fragment;
            } else if merged == Fragment::Deleted {
                merged = Fragment::Whole;
            }
            self.value.extend_from_slice(value);
            cursor.step()?;
        }
        Ok(Some(merged))
    }
}

/// Some neighbouring runs of a tree, which are to become one.
pub(super) struct Merge {
    pub(super) runs: Vec<Arc<Run>>,
    /// Whether no run is older, so that a deleted key need not be remembered.
    pub(super) is_oldest: bool,
    pub(super) floor: Vec<u8>,
    /// Values that begin with an earlier time than this are deleted.
    pub(super) expiry: Option<i64>,
    pub(super) is_abandoned: Arc<AtomicBool>,
}

impl Merge {
    pub(super) fn run(self, scratch: &Scratch) -> Result<Option<Run>> {
        let mut writer = RunWriter::new(scratch, self.runs.iter().map(|run| run.keys()).sum());
        let mut merged = Merged::new(self.runs.into_iter(), &self.floor)?;
        while let Some(fragment) = merged.next_fragment()? {
            if self.is_abandoned.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let is_deleted = match (fragment, self.expiry) {
                (Fragment::Whole, Some(expiry)) => last_seen_before(&merged.value, expiry)?,
                _ => fragment == Fragment::Deleted,
            };
            if !is_deleted {
                writer.push(&merged.key, fragment, &merged.value)?;
            } else if !self.is_oldest {
                writer.push(&merged.key, Fragment::Deleted, &[])?;
            }
        }
        writer.finish()
    }
}

/// Such a value is made of parts that each have their length, and begin with a time.
fn last_seen_before(value: &[u8], expiry: i64) -> Result<bool> {
    let (mut parts, mut seen_at) = (Reader(value), i64::MAX);
    while !parts.is_empty() {
        seen_at = Reader(parts.bytes()?).number()?;
    }
    Ok(seen_at < expiry)
}
