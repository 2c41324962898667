//! Makes a folder's index anew from its files.

use std::collections::HashSet;

use hybrid_source::{Error, ErrorKind, Result};

use super::{FileSink, indexing};
use crate::index::{Commits, Index};
use crate::{ArchiveSource, Layout};

impl FileSink {
    /// Indexes the files that the folder has now, and gives their number. Blocks.
    ///
    /// The new index still vouches for the holes that sound parts of the old one did, except among the
    /// offsets of files that are gone. A job may be writing meanwhile.
    pub fn rebuild_index(&self) -> Result<usize> {
        let place = &self.settings.place;
        if !place.may_exist() {
            return Err(Error::failed(format!("there is no folder {}", place.name)));
        }
        let folder = place.open()?;
        if !folder.has_owner()? {
            return Err(Error::config(format!("{} is not the folder of a files sink", place.name))
                .with_help("name the folder that the sink's `url` does"));
        }
        let (objects, mut sound) = (indexing::objects(&folder)?, Vec::new());
        for &commits in &objects {
            match indexing::read(&folder, commits) {
                Ok(part) => sound.push(part),
                Err(error) if error.kind() == ErrorKind::Data => tracing::warn!("{}", error.message()),
                Err(error) => return Err(error),
            }
        }
        let mut archive = ArchiveSource::builder("", Layout::columns());
        archive.location = place.location.clone();
        let mut index = archive.build()?.index_of_files()?;

        let (old, present) = (Index::join(sound), HashSet::<_>::from_iter(index.files.clone()));
        for (partition, mut log) in old.logs {
            for (file, share) in &log.shares {
                if !present.contains(&old.files[*file as usize]) {
                    log.covered.remove(&share.offsets());
                }
            }
            let own = index.logs.entry(partition).or_default();
            (own.covered, own.beginning) = (log.covered, log.beginning);
        }
        index.origins = old.origins;

        let last = objects.iter().map(|commits| commits.last).max().unwrap_or(1);
        indexing::replace(&folder, &objects, Commits { first: 1, last }, index)?;
        Ok(present.len())
    }
}
