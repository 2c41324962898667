//! The sink's side of the [index](crate::index): an entry for each commit. Calls with a folder block.

use std::collections::BTreeMap;

use hybrid_source::{Coverage, Error, Result};
use hybrid_source_handoff::Origin;
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::index::{Commits, FOLDER, Index, IndexedFile, Shares};

/// So many objects of one size are joined into one, so a million commits leave at most 75.
const FOLD: u64 = 16;
const MOST_RACES: usize = 10;

/// Where each partition's next entry may begin to cover. It is part of the sink's state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Frontier {
    /// Earlier commits have rows, or cover offsets, only below these.
    ends: BTreeMap<TopicPartition, i64>,
    /// The folder may have rows that `ends` does not count, so only a source's position shows where they end.
    has_uncounted_rows: bool,
}

impl Frontier {
    pub(super) fn after_uncounted_rows() -> Self {
        Self { ends: BTreeMap::new(), has_uncounted_rows: true }
    }

    /// The entry of a commit of these files, after which the job has reached `coverage`.
    pub(super) fn advance(&mut self, files: Vec<(IndexedFile, Shares)>, mut coverage: Vec<Coverage>) -> Index {
        let mut entry = Index::default();
        if files.iter().any(|(.., shares)| shares.has_unplaced_rows) {
            *self = Self::after_uncounted_rows();
            return entry;
        }
        coverage.sort_by_key(|own| own.offsets.end);
        for Coverage { log, partition, offsets, cluster_id, log_id, .. } in coverage {
            let partition = TopicPartition::new(log, partition);
            let known_end = self.ends.get(&partition).copied();
            let is_beginning = known_end.is_none() && !self.has_uncounted_rows;
            let start = if is_beginning { offsets.start } else { known_end.unwrap_or(offsets.end).max(offsets.start) };
            if is_beginning || start < offsets.end {
                if log_id != 0 || cluster_id.is_some() {
                    entry.origins.insert(partition.topic().into(), Origin { cluster_id, topic_id: log_id });
                }
                let own = entry.logs.entry(partition.clone()).or_default();
                own.covered.add(start..offsets.end);
                own.beginning = own.beginning.or(is_beginning.then_some(start));
            }
            self.ends.insert(partition, start.max(offsets.end));
        }
        for (file, shares) in files {
            for (partition, share) in &shares.by_partition {
                if !self.has_uncounted_rows || self.ends.contains_key(partition) {
                    let end = self.ends.entry(partition.clone()).or_default();
                    *end = share.offsets().end.max(*end);
                }
            }
            entry.add_file(file, shares.by_partition);
        }
        entry
    }
}

pub(super) fn objects(folder: &Folder) -> Result<Vec<Commits>> {
    Ok(folder.list_below(FOLDER)?.iter().filter_map(|path| Commits::of_path(path)).collect())
}

/// Adds the entry under the next number, which a run that is being fenced may take first.
pub(super) fn append(folder: &Folder, entry: &Index) -> Result<()> {
    for _ in 0..MOST_RACES {
        let mut all = objects(folder)?;
        let number = all.iter().map(|commits| commits.last).max().unwrap_or(0) + 1;
        let own = Commits { first: number, last: number };
        if folder.create_whole(&own.path(), own.encode(entry.clone())?)? {
            all.push(own);
            // Readers only need more requests without it, and name a damaged object themselves.
            if let Err(error) = fold(folder, all, number) {
                tracing::warn!("the index stays as it is: {}", error.message());
            }
            return Ok(());
        }
    }
    Err(Error::unavailable(format!("another run keeps writing to {}", folder.name(FOLDER))))
}

fn fold(folder: &Folder, all: Vec<Commits>, last: u64) -> Result<()> {
    let mut length = 1;
    while last.is_multiple_of(length * FOLD) {
        length *= FOLD;
    }
    let mut chain = Commits::chain(all.clone()).unwrap_or_default();
    chain.retain(|commits| commits.first > last - length);
    let [Commits { first, .. }, _, ..] = chain[..] else { return Ok(()) };
    let parts = chain.into_iter().map(|commits| read(folder, commits)).collect::<Result<_>>()?;
    replace(folder, &all, Commits { first, last }, Index::join(parts))
}

pub(super) fn read(folder: &Folder, commits: Commits) -> Result<Index> {
    let damaged = |reason| Error::data(format!("{} is damaged: {reason}", folder.name(&commits.path())));
    commits.decode(&folder.read(&commits.path())?).map_err(damaged)
}

/// Writes one object for `commits`, and then deletes those of `all` that it stands for.
pub(super) fn replace(folder: &Folder, all: &[Commits], commits: Commits, index: Index) -> Result<()> {
    folder.write_whole(&commits.path(), commits.encode(index)?)?;
    let is_replaced = |old: &&Commits| **old != commits && commits.first <= old.first && old.last <= commits.last;
    all.iter().filter(is_replaced).try_for_each(|old| folder.delete(&old.path()))
}
