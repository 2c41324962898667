//! Makes a folder's index anew from its files.

use std::collections::{BTreeMap, HashSet};

use hybrid_source::{Error, ErrorKind, Result};

use super::folder::Folder;
use super::{FileSink, indexing};
use crate::index::{Commits, Covered, Index, Share};

impl FileSink {
    /// Indexes the files that the folder has now, and gives their number. Blocks.
    ///
    /// The new index still vouches for the holes that sound parts of the old one did, except among the offsets of
    /// files that have changed or been replaced. A file that is gone from the middle or the end stays listed, so that
    /// readers miss it. Each of these is a warning. A job may be writing meanwhile.
    pub fn rebuild_index(&self) -> Result<usize> {
        let place = &self.settings.place;
        if !place.may_exist() {
            return Err(Error::failed(format!("there is no folder {}", place.name)));
        }
        let folder = place.open()?;
        if !folder.has_owner()? {
            return Err(Error::config(format!("{} is not the folder of a files sink", place.name))
                .with_help("name the folder that the sink's `url` does, which has the file _hybrid_job"));
        }
        let (objects, mut sound) = (indexing::objects(&folder)?, Vec::new());
        for &commits in &objects {
            match indexing::read(&folder, commits) {
                Ok(part) => sound.push(part),
                Err(error) if error.kind() == ErrorKind::Data => {
                    tracing::warn!("{}, so the holes in its commits' files will need `sparse`", error.message());
                }
                Err(error) => return Err(error),
            }
        }
        let mut index = self.as_archive()?.index_of_files()?;

        let count = index.files.len();
        keep_what_holds(Index::join(sound), &mut index, &folder);

        let last = objects.iter().map(|commits| commits.last).max().unwrap_or(1);
        indexing::replace(&folder, &objects, Commits { first: 1, last }, index)?;
        Ok(count)
    }
}

/// Adds what `old` still proves to `new`, which has the files that are there.
fn keep_what_holds(old: Index, new: &mut Index, folder: &Folder) {
    let same: HashSet<_> = new.files.iter().cloned().collect();
    let paths: HashSet<_> = new.files.iter().map(|file| file.path.clone()).collect();
    let mut still_missed: BTreeMap<u32, Vec<_>> = BTreeMap::new();
    for (partition, mut log) in old.logs {
        let own = new.logs.entry(partition.clone()).or_default();
        let oldest = own.shares.iter().map(|(_, share)| share.first).min().unwrap_or(i64::MAX);
        let mut present = Covered::default();
        own.shares.iter().for_each(|(_, share)| present.add(share.offsets()));
        for (place, share) in log.shares.iter().filter(|(place, _)| !same.contains(&old.files[*place as usize])) {
            let file = &old.files[*place as usize];
            let is_replaced = present.parts_of(share.offsets()).iter().any(|(_, is_present)| *is_present);
            let fate = if paths.contains(&file.path) {
                "has changed"
            } else if share.last < oldest {
                log.beginning = log.beginning.max(Some(share.offsets().end));
                "is gone, and history now begins after it"
            } else if is_replaced {
                "is gone, and other files have offsets among its own"
            } else {
                still_missed.entry(*place).or_default().push((partition.clone(), *share));
                continue;
            };
            let (name, Share { first, last, rows, .. }) = (folder.name(&file.path), share);
            tracing::warn!("{name} {fate}; it had {rows} records of {partition}, from offset {first} to {last}");
            log.covered.remove(&share.offsets());
        }
        (own.covered, own.beginning) = (log.covered, log.beginning);
    }
    for (place, shares) in still_missed {
        let file = old.files[place as usize].clone();
        tracing::warn!(
            "{} is gone, and stays listed: restore it, or have readers accept its offsets",
            folder.name(&file.path)
        );
        new.add_file(file, shares);
    }
    new.origins = old.origins;
}
