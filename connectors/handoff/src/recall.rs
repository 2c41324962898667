//! Reads history again, for what a checkpoint does not keep: its last records in full, and the holes inside files.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{ErrorKind, Result};
use hybrid_source_records::{RecordSchema, Records, TopicPartition};

/// A partition's last record, and the file that gave it.
pub struct Wanted {
    /// The partition.
    pub partition: TopicPartition,
    /// The record's offset.
    pub offset: i64,
    /// The file's name.
    pub file: String,
}

/// One record for each partition whose file is still there.
pub type LastRecords = BTreeMap<TopicPartition, Records>;

/// For each partition of one file, the holes between its rows.
pub type FileHoles = BTreeMap<TopicPartition, Vec<Range<i64>>>;

type FindHoles = dyn Fn(&str, &RecordSchema) -> Result<FileHoles> + Send + Sync;
type Read = dyn Fn(&[Wanted], &RecordSchema) -> Result<LastRecords> + Send + Sync;

/// A way to read parts of history again.
#[derive(Clone)]
pub struct Recall {
    read: Arc<Read>,
    find_holes: Option<Arc<FindHoles>>,
}

impl Recall {
    /// `read` blocks, and leaves out the records whose files have gone.
    pub fn new(read: impl Fn(&[Wanted], &RecordSchema) -> Result<LastRecords> + Send + Sync + 'static) -> Self {
        Self { read: Arc::new(read), find_holes: None }
    }

    /// `find` reads the file of that name again for its offsets, and blocks.
    pub fn with_holes(self, find: impl Fn(&str, &RecordSchema) -> Result<FileHoles> + Send + Sync + 'static) -> Self {
        Self { find_holes: Some(Arc::new(find)), ..self }
    }

    /// `None` if the file cannot be read again. One that has been read may be deleted.
    pub(crate) fn holes_of(&self, file: &str, schema: &RecordSchema) -> Result<Option<FileHoles>> {
        match self.find_holes.as_ref().map(|find| find(file, schema)) {
            Some(Err(error)) if error.kind() == ErrorKind::Unavailable => Err(error),
            found => Ok(found.and_then(Result::ok)),
        }
    }

    /// `wanted` is in order of partition. Blocks.
    pub(crate) fn read(&self, wanted: &[Wanted], schema: &RecordSchema) -> Result<LastRecords> {
        (self.read)(wanted, schema)
    }
}

impl fmt::Debug for Recall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recall").finish_non_exhaustive()
    }
}

/// Adds those of `records` that are wanted, going by their offsets.
pub fn pick_wanted(records: &Records, wanted: &[Wanted], found: &mut LastRecords) -> Result<()> {
    for (partition, rows) in records.by_partition() {
        let Ok(place) = wanted.binary_search_by(|own| own.partition.cmp(&partition)) else { continue };
        let rows = rows.unwrap_or_else(|| (0..records.len() as u32).collect());
        if let Some(row) = rows.into_iter().find(|&row| records.offsets().value(row as usize) == wanted[place].offset) {
            found.insert(partition, records.take(vec![row])?);
        }
    }
    Ok(())
}
