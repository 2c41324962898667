//! What a watching source remembers, so that it reads each file once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::time::show_millis;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::store::{Entry, Store};

#[derive(Debug, Clone, Copy)]
pub(super) struct Watch {
    pub(super) interval: Duration,
    pub(super) forget_after: Option<Duration>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Memory {
    files: BTreeMap<Arc<str>, Seen>,
    /// Files that were modified before this are taken as read.
    horizon: Option<i64>,
    /// Those of them that the last listing had.
    forgotten: Forgotten,
    /// The files of the last listing that are not in `files`.
    #[serde(skip)]
    others: Option<Arc<HashSet<Entry>>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Forgotten {
    /// Hashes of each one's path and of its pin, in order.
    Files(Vec<(u64, u32)>),
    /// All that version 1 kept.
    Count(usize),
}

impl Default for Forgotten {
    fn default() -> Self {
        Self::Files(Vec::new())
    }
}

impl Forgotten {
    fn hashes(entry: &Entry) -> (u64, u32) {
        let pin = [entry.size, entry.version].map(u64::to_le_bytes);
        (XxHash64::oneshot(0, entry.path.as_bytes()), crc32fast::hash(pin.as_flattened()))
    }

    fn of<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let mut files: Vec<_> = entries.map(Self::hashes).collect();
        files.sort_unstable();
        Self::Files(files)
    }

    fn has_path_of(&self, entry: &Entry) -> bool {
        let (path, _) = Self::hashes(entry);
        matches!(self, Self::Files(files) if files.binary_search_by_key(&path, |(path, _)| *path).is_ok())
    }

    /// The name of an old file that is not among them, if there is one.
    fn stranger(&self, old: &[&Entry], store: &Store) -> Option<String> {
        match self {
            Self::Files(files) => {
                let is_new = |entry: &&&Entry| files.binary_search(&Self::hashes(entry)).is_err();
                old.iter().find(is_new).map(|entry| store.name(&entry.path))
            }
            Self::Count(count) => (old.len() > *count).then(|| format!("a file in {}", store.name(""))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct MemoryV1 {
    files: BTreeMap<Arc<str>, Seen>,
    horizon: Option<i64>,
    forgotten: usize,
}

impl From<MemoryV1> for Memory {
    fn from(MemoryV1 { files, horizon, forgotten }: MemoryV1) -> Self {
        Self { files, horizon, forgotten: Forgotten::Count(forgotten), others: None }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Seen {
    pin: (u64, u64),
    modified: i64,
    unfinished_parts: u32,
    /// A listing has lacked it, so other content under its name is a new file.
    was_removed: bool,
}

fn pin(entry: &Entry) -> (u64, u64) {
    (entry.size, entry.version)
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Memory {
    /// Gives the files that are new and whole. They stay new until their parts are [planned](Self::plan).
    pub(super) fn take_listing(
        &mut self,
        mut listing: Vec<Entry>,
        store: &Store,
        watch: Watch,
        now: i64,
    ) -> Result<Vec<Entry>> {
        let changed = |entry: &Entry| {
            Error::failed(format!("{} has changed since it was read", store.name(&entry.path)))
                .with_help("move it out of the folder, and put any new rows in a new file")
        };
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for entry in listing.iter().filter(|entry| entry.size > 0) {
            match self.files.get(&entry.path) {
                // Its reader checks it.
                Some(seen) if seen.pin == pin(entry) || seen.unfinished_parts > 0 => {}
                Some(seen) if !seen.was_removed => return Err(changed(entry)),
                _ if Some(entry.modified) < self.horizon => old.push(entry),
                _ if self.forgotten.has_path_of(entry) => return Err(changed(entry)),
                _ => new.push(entry),
            }
        }
        self.check_none_came_old(&old, store)?;
        let by_path: HashMap<_, _> = listing.iter().map(|entry| (&entry.path, entry)).collect();
        for (path, seen) in &mut self.files {
            match by_path.get(path) {
                // An object that is written again with the same bytes keeps its pin, but not its time.
                Some(entry) if pin(entry) == seen.pin => (seen.was_removed, seen.modified) = (false, entry.modified),
                Some(_) => {}
                None => seen.was_removed = true,
            }
        }

        // Objects appear whole. A local file may still be growing.
        let is_whole = |entry: &&Entry| {
            store.is_remote()
                || now.saturating_sub(entry.modified) >= millis(watch.interval)
                || self.others.as_ref().is_some_and(|others| others.contains(entry))
        };
        let whole = new.iter().copied().filter(is_whole).cloned().collect();
        let oldest_unread = new.iter().map(|entry| entry.modified).min();
        if let Some((age, newest)) = watch.forget_after.zip(listing.iter().map(|entry| entry.modified).max()) {
            self.forget_before(newest.min(now).saturating_sub(millis(age)).min(oldest_unread.unwrap_or(i64::MAX)));
        }
        listing.retain(|entry| entry.size > 0 && self.files.get(&entry.path).is_none_or(|seen| seen.pin != pin(entry)));
        self.forgotten = Forgotten::of(listing.iter().filter(|entry| Some(entry.modified) < self.horizon));
        self.others = Some(Arc::new(listing.into_iter().collect()));
        Ok(whole)
    }

    fn check_none_came_old(&self, old: &[&Entry], store: &Store) -> Result<()> {
        let Some((which, horizon)) = self.forgotten.stranger(old, store).zip(self.horizon) else { return Ok(()) };
        let horizon = show_millis(horizon);
        Err(Error::failed(format!(
            "{which} has appeared with a time before {horizon}, and files so old are forgotten, so it may have been read"
        ))
        .with_help("touch it to have it read, or move it out of the folder; a longer `forget_after` avoids this"))
    }

    fn forget_before(&mut self, horizon: i64) {
        self.horizon = self.horizon.max(Some(horizon));
        self.files.retain(|_, seen| seen.unfinished_parts > 0 || Some(seen.modified) >= self.horizon);
    }

    pub(super) fn plan(&mut self, part: &Entry) {
        let known = self.files.get(&part.path).map_or(0, |seen| seen.unfinished_parts);
        let seen = Seen { pin: pin(part), modified: part.modified, unfinished_parts: known + 1, was_removed: false };
        self.files.insert(part.path.clone(), seen);
    }

    /// The file may have been mended meanwhile. It is then kept until a listing gives its new time.
    pub(super) fn finish(&mut self, part: &Entry) {
        if let Some(seen) = self.files.get_mut(&part.path) {
            seen.modified = if seen.pin == pin(part) { seen.modified } else { i64::MAX };
            (seen.pin, seen.unfinished_parts) = (pin(part), seen.unfinished_parts.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Location;

    #[test]
    fn an_object_that_is_written_again_with_the_same_bytes_is_not_forgotten_early() {
        let store = Store::open(&Location { url: "inbox".into(), ..Location::default() }).unwrap();
        let watch = Watch { interval: Duration::ZERO, forget_after: Some(Duration::from_millis(7)) };
        let entry = |path: &str, modified| Entry { path: path.into(), size: 1, version: 1, modified, table: None };
        let (mut memory, mut read) = (Memory::default(), 0);
        for day in 0..20 {
            let listing = vec![entry("x", if day < 3 { 0 } else { 3 }), entry(&day.to_string(), day)];
            for new in memory.take_listing(listing, &store, watch, day).unwrap() {
                memory.plan(&new);
                memory.finish(&new);
                read += usize::from(&*new.path == "x");
            }
        }
        assert_eq!(read, 1);
    }
}
