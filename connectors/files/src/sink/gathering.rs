//! Records that wait to fill a chunk. A batch stays whole until then, however many folders its rows are for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Batch, Result};
use hybrid_source_records::{RecordSchema, Records};

use super::TimeFolders;
use super::staging::MOST_OPEN_FILES;

/// What a record costs beside its key, value and headers.
const RECORD_OVERHEAD: usize = 32;
/// Where each folder's share becomes a file of its own, so many times more is gathered.
const SCATTERED: u64 = 4;
/// Runs that are shorter than this on average are copied together.
const LONG_RUN: usize = 256;

/// Some rows of the batch at that place.
type Run = (usize, Range<usize>);

#[derive(Default)]
pub(super) struct Gathering {
    batches: Vec<Records>,
    size: u64,
    /// By the time at which the folder begins.
    runs: BTreeMap<Option<i64>, Vec<Run>>,
}

/// One folder's records.
pub(super) struct Portion {
    pub(super) subfolder: String,
    batches: Arc<Vec<Records>>,
    runs: Vec<Run>,
}

impl Gathering {
    pub(super) fn add(&mut self, batch: Records, folders: Option<TimeFolders>) {
        let runs = folders.map_or_else(|| vec![(None, 0..batch.len())], |folders| folders.runs(&batch));
        for (start, rows) in runs {
            self.runs.entry(start).or_default().push((self.batches.len(), rows));
        }
        self.size += (batch.data_size() + RECORD_OVERHEAD * batch.len()) as u64;
        self.batches.push(batch);
    }

    pub(super) fn fills(&self, chunk_size: u64) -> bool {
        self.size >= if self.runs.len() > MOST_OPEN_FILES { SCATTERED * chunk_size } else { chunk_size }
    }

    pub(super) fn into_portions(self, folders: Option<TimeFolders>) -> impl Iterator<Item = Portion> {
        let batches = Arc::new(self.batches);
        self.runs.into_iter().map(move |(start, runs)| Portion {
            subfolder: folders.map(|folders| folders.name(start)).unwrap_or_default(),
            batches: batches.clone(),
            runs,
        })
    }
}

impl Portion {
    /// In their order. All of a gathering's batches have one schema.
    pub(super) fn into_records(self, schema: &RecordSchema) -> Result<Vec<Records>> {
        let rows: usize = self.runs.iter().map(|(_, rows)| rows.len()).sum();
        if self.runs.len() > 1 && rows < LONG_RUN * self.runs.len() {
            return Ok(vec![Records::gather(self.batches.to_vec(), &self.runs, schema)?]);
        }
        Ok(self.runs.iter().map(|(batch, rows)| self.batches[*batch].slice(rows.start, rows.len())).collect())
    }
}
