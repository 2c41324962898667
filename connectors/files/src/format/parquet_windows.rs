//! The ranged reads behind a Parquet file.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::{Buf, Bytes};
use hybrid_source::Result;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::store::Object;

/// What the column windows of one remote file may hold together.
const REMOTE_WINDOWS: u64 = 32 << 20;
const LOCAL_WINDOW: u64 = 16 << 10;

/// Keeps a window of each column in memory, so that a large row group is never held whole.
#[derive(Clone)]
pub(super) struct Windows {
    object: Object,
    held: Arc<Mutex<VecDeque<(u64, Bytes)>>>,
    /// Where the column chunks end, in order. A window stops there.
    ends: Arc<[u64]>,
    columns: usize,
}

impl Windows {
    pub(super) fn new(object: &Object) -> Result<Self> {
        // A small file takes one request, and so does the footer of most large ones.
        let tail = if object.size() <= 1 << 20 { 0 } else { object.size() - (64 << 10) };
        let held = Mutex::new([(tail, object.read(tail..object.size())?)].into());
        Ok(Self { object: object.clone(), held: held.into(), ends: [].into(), columns: 1 })
    }

    pub(super) fn plan<'a>(&mut self, groups: impl Iterator<Item = &'a RowGroupMetaData>) {
        let chunks =
            groups.inspect(|group| self.columns = group.num_columns().max(1)).flat_map(RowGroupMetaData::columns);
        let start = |chunk: &parquet::file::metadata::ColumnChunkMetaData| {
            chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())
        };
        let mut ends: Vec<_> =
            chunks.map(|chunk| start(chunk).saturating_add(chunk.compressed_size()).max(0) as u64).collect();
        ends.sort_unstable();
        self.ends = ends.into();
    }

    /// All of `range`, and perhaps more.
    fn at_least(&self, range: Range<u64>) -> Result<Bytes> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let covers = |(start, bytes): &(u64, Bytes)| *start <= range.start && range.end <= start + bytes.len() as u64;
        if let Some((start, bytes)) = held.iter().find(|window| covers(window)) {
            return Ok(bytes.slice((range.start - start) as usize..));
        }
        let width = match self.object.is_remote() {
            true => (REMOTE_WINDOWS / self.columns as u64).clamp(256 << 10, 8 << 20),
            false if range.end - range.start > LOCAL_WINDOW => return self.object.read(range),
            false => LOCAL_WINDOW,
        };
        let chunk_end =
            self.ends.get(self.ends.partition_point(|&end| end <= range.start)).copied().unwrap_or(u64::MAX);
        let end = range.start.saturating_add(width).min(chunk_end).min(self.object.size()).max(range.end);
        let bytes = self.object.read(range.start..end)?;
        // The window that this one continues is spent.
        held.retain(|(start, old)| {
            !(*start..=start + old.len() as u64).contains(&range.start) || self.ends.binary_search(&range.start).is_ok()
        });
        held.truncate(self.columns);
        held.push_front((range.start, bytes.clone()));
        Ok(bytes)
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.object.size()
    }
}

impl ChunkReader for Windows {
    type T = WindowReader;

    fn get_read(&self, start: u64) -> Result<WindowReader, ParquetError> {
        Ok(WindowReader { windows: self.clone(), next: start, held: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self.at_least(start..start.saturating_add(length as u64));
        Ok(bytes.map_err(|error| ParquetError::General(error.message().into()))?.slice(..length))
    }
}

pub(super) struct WindowReader {
    windows: Windows,
    next: u64,
    held: Bytes,
}

impl Read for WindowReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && self.next < self.windows.len() {
            self.held = self.windows.at_least(self.next..self.next + 1).map_err(io::Error::other)?;
            self.next += self.held.len() as u64;
        }
        (&mut self.held).reader().read(buffer)
    }
}
