use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchReader, StructArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::{Buf, Bytes};
use hybrid_source::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};

use super::shape::Shape;
use super::{Position, Request, Table, Tables, Want, envelope, guarded};
use crate::RecordSchema;
use crate::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::record::sample::Sample;
use crate::store::Object;

/// What the column windows of one remote file may hold together.
const REMOTE_WINDOWS: u64 = 32 << 20;
const LOCAL_WINDOW: u64 = 16 << 10;

pub(super) struct ParquetFile {
    object: Object,
    batches: ParquetRecordBatchReader,
    shape: Shape,
    metadata: ArrowReaderMetadata,
    groups: Vec<usize>,
    pub(super) rows_before: u64,
    rows: u64,
    /// Rows that the footer promises, and that have yet to come.
    rows_left: u64,
}

/// A part holds the row groups that begin in it.
pub(super) fn open(object: &Object, request: &Request<'_>) -> Result<ParquetFile> {
    let mut source = Windows::new(object)?;
    let metadata = guarded(|| load_metadata(&source))
        .map_err(|reason| object.io_error(format!("it is not a whole Parquet file ({reason})")))?;
    let names: Vec<_> = metadata.schema().fields().iter().map(|field| field.name().clone()).collect();
    let shape = request.shape(object, &names, false)?;
    let (mut rows_before, mut rows, mut groups) = (0, 0, Vec::new());
    let batches = guarded(|| {
        let all = metadata.metadata().row_groups();
        // Some writers leave the total at 0.
        let total = all.iter().fold(0_i64, |total, group| total.saturating_add(group.num_rows()));
        if total < metadata.metadata().file_metadata().num_rows() || all.iter().any(|group| group.num_rows() < 0) {
            return Err(ParquetError::General("its footer is damaged: the row groups lack some of the rows".into()));
        }
        let (mut skip, mut widest) = (request.from.rows, 1);
        for (index, group) in all.iter().enumerate() {
            let (start, length) = (start_of(group).min(object.size() - 1), group.num_rows().max(0) as u64);
            rows_before += if start < request.part.start { length } else { 0 };
            if !request.part.contains(&start) {
                continue;
            }
            rows += length;
            match groups.is_empty() && skip >= length {
                true => skip -= length,
                false => groups.push(index),
            }
            widest = widest.max(group.total_byte_size().max(0) as u64 / length.max(1));
        }
        source.plan(groups.iter().map(|&index| &all[index]));
        let is_wanted = |name: &String| match request.want {
            Want::Records => true,
            Want::Positions => {
                shape.roles.iter().any(|(role, column)| role.locates() && column.starts_with(name.as_str()))
            }
        };
        let roots = names.iter().enumerate().filter(|(_, name)| is_wanted(name)).map(|(index, _)| index);
        let projection = ProjectionMask::roots(metadata.parquet_schema(), roots);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source, metadata.clone())
            .with_projection(projection)
            .with_row_groups(groups.clone())
            .with_batch_size((2 * BATCH_BYTES / widest as usize).clamp(1, BATCH_ROWS));
        if skip > 0 { builder.with_offset(skip as usize).build() } else { builder.build() }
    });
    let batches = batches.map_err(|reason| object.io_error(reason))?;
    Ok(ParquetFile {
        object: object.clone(),
        batches,
        shape,
        metadata,
        groups,
        rows_before,
        rows,
        rows_left: rows.saturating_sub(request.from.rows),
    })
}

fn start_of(group: &RowGroupMetaData) -> u64 {
    group.columns().first().map_or(0, |column| column.data_page_offset().max(0) as u64)
}

/// Spark's INT96 times overflow as nanoseconds, the crate's default.
fn load_metadata(source: &Windows) -> Result<ArrowReaderMetadata, ParquetError> {
    let metadata = ArrowReaderMetadata::load(source, ArrowReaderOptions::new())?;
    let mut leaves = metadata.parquet_schema().columns().iter().map(|column| column.physical_type() == Type::INT96);
    if !leaves.clone().any(|is_int96| is_int96) {
        return Ok(metadata);
    }
    let fields: Vec<_> = metadata.schema().fields().iter().map(|field| in_microseconds(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(
        metadata.metadata().clone(),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

fn in_microseconds(field: &Field, is_int96: &mut dyn Iterator<Item = bool>) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_microseconds(member, is_int96)).collect())
        }
        DataType::List(item) => DataType::List(in_microseconds(item, is_int96).into()),
        DataType::Map(entry, sorted) => DataType::Map(in_microseconds(entry, is_int96).into(), *sorted),
        leaf => match (is_int96.next(), leaf) {
            (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            _ => leaf.clone(),
        },
    })
}

impl Tables for ParquetFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self) -> Result<Option<Table>> {
        let row = self.rows_before + self.rows - self.rows_left + 1;
        let damaged = |reason| self.object.io_error(format!("it is damaged at row {row} or soon after ({reason})"));
        let batch = guarded(|| self.batches.next().transpose()).map_err(damaged)?;
        match batch.as_ref().map(|batch| self.rows_left.checked_sub(batch.num_rows() as u64)) {
            Some(Some(left)) => self.rows_left = left,
            None if self.rows_left == 0 => {}
            _ => return Err(damaged("its pages and its footer disagree on the number of rows".into())),
        }
        Ok(batch.map(|batch| StructArray::from(batch).into()))
    }

    /// A file with no rows still has columns.
    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        let rows = if self.shape.has_value { self.next()? } else { None };
        let columns = rows.map_or_else(|| RecordBatch::new_empty(self.batches.schema()).into(), |table| table.columns);
        envelope::sample_table(&columns, &self.shape, sample, schema)
    }

    fn least_time(&self, schema: &RecordSchema) -> Option<i64> {
        let least =
            || Ok::<_, String>(super::statistics::least_time(&self.metadata, &self.groups, &self.shape, schema));
        guarded(least).ok()?
    }

    fn progress(&self, position: Position) -> Option<f64> {
        Some(position.rows as f64 / self.rows.max(1) as f64)
    }
}

/// Keeps a window of each column in memory, so that a large row group is never held whole.
#[derive(Clone)]
struct Windows {
    object: Object,
    held: Arc<Mutex<VecDeque<(u64, Bytes)>>>,
    /// Where the column chunks end, in order. A window stops there.
    ends: Arc<[u64]>,
    columns: usize,
}

impl Windows {
    fn new(object: &Object) -> Result<Self> {
        // A small file takes one request, and so does the footer of most large ones.
        let tail = if object.size() <= 1 << 20 { 0 } else { object.size() - (64 << 10) };
        let held = Mutex::new([(tail, object.read(tail..object.size())?)].into());
        Ok(Self { object: object.clone(), held: held.into(), ends: [].into(), columns: 1 })
    }

    fn plan<'a>(&mut self, groups: impl Iterator<Item = &'a RowGroupMetaData>) {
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

struct WindowReader {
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
