//! Compares a folder's files with what its index says of them.

use std::collections::{BTreeMap, HashMap};

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;

use super::FileSink;
use crate::{ArchiveSource, Layout};

/// A file of a [`FileSink`] that is not as it was written.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct DamagedFile {
    /// Its full name.
    pub name: String,
    /// If not, it has other bytes.
    pub is_gone: bool,
    /// The first offset that it had of each partition that was asked for.
    pub first_offsets: Vec<(TopicPartition, i64)>,
}

impl FileSink {
    /// Those among the indexed files that begin below their partition's `end`. Blocks.
    pub fn damaged_files(&self, end: impl Fn(&TopicPartition) -> i64) -> Result<Vec<DamagedFile>> {
        if !self.settings.place.may_exist() {
            return Ok(Vec::new());
        }
        let archive = self.as_archive()?;
        let (store, (entries, index)) = (archive.store(), archive.files_and_index()?);
        let mut asked = BTreeMap::<u32, Vec<_>>::new();
        for (partition, log) in &index.logs {
            for (place, share) in log.shares.iter().filter(|(_, share)| share.first < end(partition)) {
                asked.entry(*place).or_default().push((partition.clone(), share.first));
            }
        }

        let listed: HashMap<_, _> = entries.iter().map(|entry| (&entry.path, entry)).collect();
        let mut found = vec![None; asked.len()];
        store.in_parallel(asked.into_iter().zip(&mut found), || {
            Ok(|((place, first_offsets), found): ((u32, _), &mut Option<DamagedFile>)| {
                let file = &index.files[place as usize];
                let entry = listed.get(&file.path);
                let is_sound = match entry {
                    Some(entry) => entry.size == file.size && file.checksums.are_those_of(&store.object(entry)?)?,
                    None => false,
                };
                if !is_sound {
                    *found =
                        Some(DamagedFile { name: store.name(&file.path), is_gone: entry.is_none(), first_offsets });
                }
                Ok(())
            })
        })?;
        Ok(found.into_iter().flatten().collect())
    }

    pub(super) fn as_archive(&self) -> Result<ArchiveSource> {
        let mut archive = ArchiveSource::builder("", Layout::columns());
        archive.location = self.settings.place.location.clone();
        archive.build()
    }
}
