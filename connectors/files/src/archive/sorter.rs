//! Sorts one file's rows of one partition by offset, with the help of a temporary file if they are many.
//!
//! A compaction may spread every offset's neighbours over all of a table's files, so that no row can be given
//! before all are read. Rows are then sorted in runs, which wait on disk and are merged a chunk at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use hybrid_source::{Batch, Error, Result};
use hybrid_source_records::{RecordSchema, Records};

/// Each run has one chunk in memory, and there may be thousands of runs.
const CHUNK_ROWS: usize = 512;

/// A temporary file, which lasts while any chunk is in it.
#[derive(Default)]
pub(super) struct SpillFile(Weak<Mutex<File>>);

enum Chunk {
    InMemory(Records),
    OnDisk(Arc<Mutex<File>>, Range<u64>),
}

/// Rows in order.
struct Run {
    /// What is left of the chunk that is being merged.
    first: Option<Records>,
    rest: VecDeque<Chunk>,
}

#[derive(Default)]
pub(super) struct Sorter {
    unsorted: Vec<Records>,
    runs: Vec<Run>,
    /// The bytes that a spill would free.
    spillable: usize,
}

/// A chunk from disk has one allocation for all its buffers, which `memory_size` would count for each.
pub(super) fn weight(records: &Records) -> usize {
    32 * records.len() + records.data_size()
}

impl Sorter {
    pub(super) fn push(&mut self, records: Records) {
        self.spillable += weight(&records);
        self.unsorted.push(records);
    }

    pub(super) fn spillable_bytes(&self) -> usize {
        self.spillable
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.spillable + self.runs.iter().filter_map(|run| run.first.as_ref()).map(weight).sum::<usize>()
    }

    fn end_run(&mut self, schema: &RecordSchema) -> Result<()> {
        if self.unsorted.is_empty() {
            return Ok(());
        }
        let all = Records::concat(std::mem::take(&mut self.unsorted), schema)?;
        let chunk = |rows: &[u32]| all.take(rows.to_vec()).map(Chunk::InMemory);
        let rest = in_order(&all).chunks(CHUNK_ROWS).map(chunk).collect::<Result<_>>()?;
        self.runs.push(Run { first: None, rest });
        Ok(())
    }

    pub(super) fn spill(&mut self, file: &mut SpillFile, schema: &RecordSchema) -> Result<()> {
        if std::mem::take(&mut self.spillable) == 0 {
            return Ok(());
        }
        self.end_run(schema)?;
        for chunk in self.runs.iter_mut().flat_map(|run| &mut run.rest) {
            if let Chunk::InMemory(records) = chunk {
                *chunk = file.append(&records.to_ipc()?).map_err(disk_error)?;
            }
        }
        Ok(())
    }

    /// The next rows in order. All must have been pushed.
    pub(super) fn next(&mut self, schema: &RecordSchema) -> Result<Option<Records>> {
        self.end_run(schema)?;
        for run in self.runs.iter_mut().filter(|run| run.first.is_none()) {
            run.first = match run.rest.pop_front() {
                Some(Chunk::InMemory(records)) => {
                    self.spillable = self.spillable.saturating_sub(weight(&records));
                    Some(records)
                }
                Some(Chunk::OnDisk(file, place)) => Some(Records::from_ipc(&read(&file, place).map_err(disk_error)?)?),
                None => None,
            };
        }
        self.runs.retain(|run| run.first.is_some());
        // No later chunk has a row below the lowest of these chunks' last offsets.
        let lasts = self.runs.iter().filter_map(|run| run.first.as_ref()?.offsets().values().last());
        let Some(&bound) = lasts.min() else { return Ok(None) };
        let mut parts = Vec::new();
        for run in &mut self.runs {
            let Some(records) = run.first.take() else { continue };
            let count = records.offsets().values().partition_point(|&offset| offset <= bound);
            parts.extend((count > 0).then(|| records.slice(0, count)));
            run.first = (count < records.len()).then(|| records.slice(count, records.len() - count));
        }
        if parts.len() == 1 {
            return Ok(parts.pop());
        }
        let all = Records::concat(parts, schema)?;
        all.take(in_order(&all)).map(Some)
    }
}

fn in_order(records: &Records) -> Vec<u32> {
    let (offsets, mut rows) = (records.offsets().values(), Vec::from_iter(0..records.len() as u32));
    rows.sort_by_key(|&row| offsets[row as usize]);
    rows
}

impl SpillFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<Chunk> {
        let shared = match self.0.upgrade() {
            Some(shared) => shared,
            None => Arc::new(Mutex::new(tempfile::tempfile()?)),
        };
        self.0 = Arc::downgrade(&shared);
        let mut file = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)?;
        Ok(Chunk::OnDisk(shared.clone(), start..start + bytes.len() as u64))
    }
}

fn read(file: &Mutex<File>, place: Range<u64>) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) =
        (file.lock().unwrap_or_else(PoisonError::into_inner), vec![0; (place.end - place.start) as usize]);
    file.seek(SeekFrom::Start(place.start))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn disk_error(error: io::Error) -> Error {
    Error::failed(format!("cannot sort the archive's rows in {}: {error}", std::env::temp_dir().display()))
        .with_help("set TMPDIR to a folder that has room for them")
}
