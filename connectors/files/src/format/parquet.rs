//! Parquet files, a few row groups at a time.

use std::collections::VecDeque;

use arrow::array::{RecordBatch, RecordBatchReader, StructArray};
use arrow::datatypes::DataType;
use hybrid_source::Result;
use hybrid_source_records::RecordSchema;
use hybrid_source_records::explain::guarded;
use hybrid_source_records::limits::BATCH_ROWS;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{BatchSize, Field};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use super::leaves::{self, Correction};
use super::parquet_windows::Windows;
use super::shape::{Role, Shape};
use super::{Position, Request, Table, Tables, Want, envelope, parquet_footer, parquet_sizes};
use crate::store::Object;

pub(super) struct ParquetFile {
    object: Object,
    source: Windows,
    shape: Shape,
    metadata: ArrowReaderMetadata,
    groups: Vec<usize>,
    /// The leaf columns that are read, and what each needs. The second is empty if none needs anything.
    leaves: (Vec<usize>, Vec<Correction>),
    /// The row groups that no reader has begun, and how many rows of the first were read before.
    unread: (VecDeque<usize>, u64),
    batches: Option<ParquetRecordBatchReader>,
    pub(super) rows_before: u64,
    rows: u64,
    /// Rows that the footer promises, and that have yet to come.
    rows_left: u64,
}

/// A part holds the row groups that begin in it.
pub(super) fn open(object: &Object, request: &Request<'_>) -> Result<ParquetFile> {
    let mut source = Windows::new(object)?;
    let metadata = guarded(|| parquet_footer::load(&source))
        .map_err(|reason| object.io_error(format!("it is not a whole Parquet file that can be read ({reason})")))?;
    let columns: Vec<_> = metadata.schema().fields().iter().map(|field| Field::of_arrow(field)).collect();
    let shape = request.shape(object, &columns, false)?;
    let (mut rows_before, mut rows, mut skip, mut groups) = (0, 0, request.from.rows, Vec::new());
    let all = metadata.metadata().clone();
    for (index, group) in all.row_groups().iter().enumerate() {
        let (start, length) = (start_of(group).min(object.size() - 1), group.num_rows() as u64);
        if start < request.part.start {
            rows_before = length.saturating_add(rows_before);
        } else if request.part.contains(&start) {
            rows = length.saturating_add(rows);
            if groups.is_empty() && skip >= length { skip -= length } else { groups.push(index) }
        }
    }
    let own: Vec<_> = groups.iter().map(|&index| all.row_group(index)).collect();
    source.plan(own.iter().copied());
    let metadata = guarded(|| parquet_footer::with_int96_units(metadata, &source, &own));
    let metadata = metadata.map_err(|reason| object.io_error(reason))?;
    let leaves = projection(&metadata, &shape, request);
    let correction = |&leaf: &usize| parquet_footer::correction(&metadata, &metadata.parquet_schema().column(leaf));
    let mut corrections: Vec<_> = leaves.iter().map(correction).collect();
    if corrections.iter().all(|correction| *correction == Correction::None) {
        corrections.clear();
    }
    Ok(ParquetFile {
        object: object.clone(),
        source,
        shape,
        metadata,
        leaves: (leaves, corrections),
        unread: (groups.iter().copied().collect(), skip),
        groups,
        batches: None,
        rows_before,
        rows,
        rows_left: rows.saturating_sub(request.from.rows),
    })
}

fn projection(metadata: &ArrowReaderMetadata, shape: &Shape, request: &Request<'_>) -> Vec<usize> {
    let is_struct = |name: &&str| {
        metadata.schema().field_with_name(name).is_ok_and(|field| matches!(field.data_type(), DataType::Struct(_)))
    };
    let (columns, value) = (metadata.parquet_schema(), shape.column(Role::Value).filter(is_struct));
    let paths: Vec<_> = columns.columns().iter().map(|column| column.path().parts()).collect();
    let roles_of = |root: &str| {
        let own = shape.roles.iter().filter(|(_, column)| column.starts_with(root));
        own.map(|(role, _)| *role).collect::<Vec<_>>()
    };
    let field_of = |path: &[String]| match (value, path) {
        (Some(value), [root, field, ..]) if value == root => Some(field.clone()),
        (_, [root, ..]) if !shape.has_value && roles_of(root).is_empty() => Some(root.clone()),
        _ => None,
    };
    let has_role = |path: &[String]| {
        let own =
            |(role, column): &(Role, String)| *role != Role::Value && column.split('.').zip(path).all(|(a, b)| a == b);
        shape.roles.iter().any(own)
    };
    let is_left_out = |path: &[String]| field_of(path).is_some_and(|field| request.schema.leaves_out(&field));
    // Where no field is wanted, the value still needs a column, and an error needs their names.
    let may_leave_out = paths.iter().any(|path| field_of(path).is_some() && !is_left_out(path));
    let is_wanted = |path: &[String]| match request.want {
        Want::Records => has_role(path) || !(may_leave_out && is_left_out(path)),
        Want::Positions => path.first().is_some_and(|root| roles_of(root).into_iter().any(Role::locates)),
    };
    (0..paths.len()).filter(|&leaf| is_wanted(paths[leaf])).collect()
}

fn start_of(group: &RowGroupMetaData) -> u64 {
    group.columns().first().map_or(0, |column| column.data_page_offset().max(0) as u64)
}

impl ParquetFile {
    fn reader(&self, groups: Vec<usize>) -> ParquetRecordBatchReaderBuilder<Windows> {
        let projection = ProjectionMask::leaves(self.metadata.parquet_schema(), self.leaves.0.iter().copied());
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), self.metadata.clone())
            .with_projection(projection)
            .with_row_groups(groups)
    }

    /// Begins the next row group, with those after it that it takes to fill a batch.
    fn begin(&mut self, schema: &RecordSchema) -> Result<ParquetRecordBatchReader, ParquetError> {
        let (mut groups, mut rows, mut batch_rows) = (Vec::new(), 0, BatchSize::of(&schema.value_fields()).rows);
        while let Some(index) = self.unread.0.pop_front_if(|_| rows < BATCH_ROWS as i64) {
            let group = self.metadata.metadata().row_group(index);
            batch_rows = batch_rows.min(parquet_sizes::rows_in_a_batch(&self.source, group, &self.leaves.0)?);
            rows = group.num_rows().saturating_add(rows);
            groups.push(index);
        }
        let builder = self.reader(groups).with_batch_size(batch_rows);
        match std::mem::take(&mut self.unread.1) {
            0 => builder.build(),
            skip => builder.with_offset(skip as usize).build(),
        }
    }

    fn next_batch(&mut self, schema: &RecordSchema) -> Result<Option<RecordBatch>, ParquetError> {
        loop {
            if let Some(batch) = self.batches.as_mut().and_then(Iterator::next) {
                return Ok(Some(batch?));
            }
            if self.unread.0.is_empty() {
                return Ok(None);
            }
            self.batches = Some(self.begin(schema)?);
        }
    }

    fn corrected(&self, batch: RecordBatch) -> Result<StructArray> {
        if self.leaves.1.is_empty() {
            return Ok(batch.into());
        }
        leaves::correct(&batch.into(), &mut self.leaves.1.iter().copied())
            .map_err(|reason| self.object.io_error(reason))
    }
}

impl Tables for ParquetFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        let row = self.rows_before.saturating_add(self.rows - self.rows_left).saturating_add(1);
        let batch = guarded(|| self.next_batch(schema));
        let damaged =
            |reason| self.object.io_error(format!("it is damaged or too large at row {row} or soon after ({reason})"));
        let batch = batch.map_err(damaged)?;
        match batch.as_ref().map(|batch| self.rows_left.checked_sub(batch.num_rows() as u64)) {
            Some(Some(left)) => self.rows_left = left,
            None if self.rows_left == 0 => {}
            _ => return Err(damaged("its pages and its footer disagree on the number of rows".into())),
        }
        batch.map(|batch| self.corrected(batch).map(Table::from)).transpose()
    }

    /// A file with no rows still has columns.
    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        let columns = match if self.shape.has_value { self.next(schema)? } else { None } {
            Some(table) => table.columns,
            None => {
                let empty =
                    guarded(|| self.reader(Vec::new()).build().map(|none| RecordBatch::new_empty(none.schema())));
                self.corrected(empty.map_err(|reason| self.object.io_error(reason))?)?
            }
        };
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
