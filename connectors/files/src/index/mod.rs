//! What the files sink records of its folder, so that the folder proves itself as an archive.
//!
//! Say that a commit writes `a.parquet`, with the offsets 0, 1, 3 and 4 of a partition, while the job's position goes
//! from 0 to 6. Its entry lists the file, and *covers* 0 to 5. A reader then knows that 2 and 5 never had a record,
//! and, if the file is gone, that 0 to 4 did.
//!
//! An entry covers only offsets whose records are all in its own files. So any of them may be joined in any order.

mod checksums;
mod covered;
mod share;
mod stored;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

pub(crate) use checksums::{Checksums, Summer};
pub(crate) use covered::Covered;
use hybrid_source::Versioned;
use hybrid_source_handoff::Origin;
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};
pub(crate) use share::{Share, Shares};
pub(crate) use stored::{Commits, FOLDER, seal, unseal};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) files: Vec<IndexedFile>,
    pub(crate) logs: BTreeMap<TopicPartition, IndexedLog>,
    /// By topic.
    pub(crate) origins: BTreeMap<String, Origin>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct IndexedFile {
    /// In the folder.
    pub(crate) path: Arc<str>,
    pub(crate) size: u64,
    pub(crate) checksums: Checksums,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct IndexedLog {
    /// Each with its file's place in [`Index::files`].
    pub(crate) shares: Vec<(u32, Share)>,
    pub(crate) covered: Covered,
    /// Where the job began to read the partition.
    pub(crate) beginning: Option<i64>,
}

impl Versioned for Index {
    const KIND: &'static str = "archive-index";
}

impl Index {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.logs.is_empty()
    }

    pub(crate) fn add_file(&mut self, file: IndexedFile, shares: impl IntoIterator<Item = (TopicPartition, Share)>) {
        for (partition, share) in shares {
            self.logs.entry(partition).or_default().shares.push((self.files.len() as u32, share));
        }
        self.files.push(file);
    }

    /// A commit that was recovered may have two entries, whose files count once.
    pub(crate) fn join(parts: Vec<Self>) -> Self {
        let mut whole = Self::default();
        let mut known = HashSet::with_capacity(parts.iter().map(|part| part.files.len()).sum());
        for part in parts {
            let mut places = Vec::with_capacity(part.files.len());
            for file in part.files {
                let is_new = known.insert(file.path.clone());
                places.push(is_new.then_some(whole.files.len() as u32));
                whole.files.extend(is_new.then_some(file));
            }
            for (partition, log) in part.logs {
                let own = whole.logs.entry(partition).or_default();
                let place = |file: u32| places.get(file as usize).copied().flatten();
                own.shares.extend(log.shares.into_iter().filter_map(|(file, share)| Some((place(file)?, share))));
                log.covered.ranges().iter().for_each(|range| own.covered.add(range.clone()));
                own.beginning = own.beginning.into_iter().chain(log.beginning).min();
            }
            whole.origins.extend(part.origins);
        }
        whole
    }
}
