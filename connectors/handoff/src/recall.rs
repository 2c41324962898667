//! History's last records, read again with every field that the files have.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use hybrid_source::Result;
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

type Read = dyn Fn(&[Wanted], &RecordSchema) -> Result<LastRecords> + Send + Sync;

/// A way to read history's last records again.
#[derive(Clone)]
pub struct Recall(Arc<Read>);

impl Recall {
    /// `read` blocks, and leaves out the records whose files have gone.
    pub fn new(read: impl Fn(&[Wanted], &RecordSchema) -> Result<LastRecords> + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    /// `wanted` is in order of partition. Blocks.
    pub(crate) fn read(&self, wanted: &[Wanted], schema: &RecordSchema) -> Result<LastRecords> {
        self.0(wanted, schema)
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
