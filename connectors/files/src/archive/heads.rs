//! A lane's open files, in the order of their next offsets. There may be thousands.

use std::collections::{BTreeSet, HashMap};

use hybrid_source::Result;

use super::catalog::FileId;
use super::head::Head;
use super::loader::Files;
use super::sorter::Sorter;

/// At one offset, a head that must first be read comes before those that have their row.
type Rank = (i64, bool, FileId);

#[derive(Default)]
pub(super) struct Heads {
    by_file: HashMap<FileId, Head>,
    by_offset: BTreeSet<Rank>,
    /// By the offset in each file's name.
    by_name: BTreeSet<(i64, FileId)>,
    held_rows: usize,
}

fn rank(head: &Head) -> Rank {
    (head.lowest(), head.records().is_some(), head.segment.file)
}

impl Heads {
    pub(super) fn insert(&mut self, head: Head) {
        self.by_offset.insert(rank(&head));
        self.by_name.insert((head.segment.key(), head.segment.file));
        self.by_file.insert(head.segment.file, head);
    }

    pub(super) fn get(&self, file: FileId) -> Option<&Head> {
        self.by_file.get(&file)
    }

    /// Changes the file's head, if there is one, and drops it if it is then spent.
    pub(super) fn change<T>(&mut self, file: FileId, change: impl FnOnce(&mut Head) -> T) -> Option<T> {
        let head = self.by_file.get_mut(&file)?;
        self.by_offset.remove(&rank(head));
        self.held_rows -= head.held_rows;
        let outcome = change(head);
        self.held_rows += head.held_rows;
        if head.is_spent() {
            self.by_name.remove(&(head.segment.key(), file));
            self.by_file.remove(&file);
        } else {
            self.by_offset.insert(rank(head));
        }
        Some(outcome)
    }

    /// Drops every row below `offset`.
    pub(super) fn pass_below(&mut self, offset: i64, files: &Files) -> Result<()> {
        let behind: Vec<_> = self.by_offset.range(..(offset, false, 0)).map(|(.., file)| *file).collect();
        for file in behind {
            self.change(file, |head| head.pass_below(offset, files)).transpose()?;
        }
        Ok(())
    }

    pub(super) fn sorters(&mut self) -> impl Iterator<Item = &mut Sorter> {
        self.by_file.values_mut().filter_map(|head| head.sorter.as_mut())
    }

    /// Those whose next offset is `offset` or higher, lowest first.
    pub(super) fn at_or_above(&self, offset: i64) -> impl Iterator<Item = &Head> + Clone {
        self.by_offset.range((offset, false, 0)..).map(|(.., file)| &self.by_file[file])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Head> {
        self.at_or_above(i64::MIN)
    }

    pub(super) fn held_rows(&self) -> usize {
        self.held_rows
    }

    /// The lowest offset that one of them is named for.
    pub(super) fn lowest_name(&self) -> Option<i64> {
        self.by_name.first().map(|(key, _)| *key)
    }
}
