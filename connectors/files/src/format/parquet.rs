//! Parquet files, a few row groups at a time.

use std::borrow::Cow;
use std::collections::VecDeque;

use arrow::array::{Array, RecordBatch, RecordBatchReader, StructArray};
use hybrid_source::Result;
use hybrid_source_records::RecordSchema;
use hybrid_source_records::explain::guarded;
use hybrid_source_records::limits::BATCH_ROWS;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{BatchSize, Field, FieldType};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use super::in_table::{InTable, View};
use super::leaves::{self, Correction};
use super::parquet_windows::Windows;
use super::shape::{Role, Shape};
use super::statistics::Footer;
use super::{Position, Request, Table, Tables, Want, envelope, parquet_footer, parquet_sizes};
use crate::store::{Object, Store, TableFile};

pub(super) struct ParquetFile {
    object: Object,
    source: Windows,
    shape: Shape,
    table: Option<InTable>,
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

/// A part holds the row groups that begin in it. Its positions count only the rows that are not deleted.
pub(super) fn open(object: &Object, request: &Request<'_>, table: Option<(&Store, &TableFile)>) -> Result<ParquetFile> {
    let mut source = Windows::new(object)?;
    let metadata = guarded(|| parquet_footer::load(&source, table.is_some()))
        .map_err(|reason| object.io_error(format!("it is not a whole Parquet file that can be read ({reason})")))?;
    let (shape, columns, table) = match table {
        Some((store, file)) => {
            let view = View::of(&file.columns, request.options, request.schema)
                .map_err(|error| error.context(store.name("")))?;
            let (table, columns) = (InTable::new(store, file, &view, metadata.schema().fields())?, view.fields());
            let request = Request { options: &view.options, ..request.clone() };
            (request.shape(object, &columns, false)?, columns, Some(table))
        }
        None => {
            let columns: Vec<_> = metadata.schema().fields().iter().map(|field| Field::of_arrow(field)).collect();
            (request.shape(object, &columns, false)?, columns, None)
        }
    };
    let all = metadata.metadata().clone();
    let (mut rows_before, mut rows, mut groups) = (0, 0, VecDeque::new());
    for (index, group) in all.row_groups().iter().enumerate() {
        let (start, length) = (start_of(group).min(object.size() - 1), group.num_rows() as u64);
        if start < request.part.start {
            rows_before = length.saturating_add(rows_before);
        } else if request.part.contains(&start) {
            rows = length.saturating_add(rows);
            groups.push_back(index);
        }
    }
    if table.as_ref().is_some_and(|table| table.has_deletes_from(all.file_metadata().num_rows() as u64)) {
        return Err(object.io_error("its table deletes rows that it does not have"));
    }
    let passed = table.as_ref().map_or(request.from.rows, |table| table.rows_with(request.from.rows, rows_before));
    let mut skip = passed;
    while let Some(index) = groups.pop_front_if(|index| skip >= all.row_group(*index).num_rows() as u64) {
        skip -= all.row_group(index).num_rows() as u64;
    }
    let groups = Vec::from(groups);
    let own: Vec<_> = groups.iter().map(|&index| all.row_group(index)).collect();
    source.plan(own.iter().copied());
    let metadata = guarded(|| parquet_footer::with_int96_units(metadata, &source, &own));
    let metadata = metadata.map_err(|reason| object.io_error(reason))?;
    let leaves = projection(&leaf_paths(&metadata, table.as_ref()), &columns, &shape, request);
    let correction = |&leaf: &usize| parquet_footer::correction(&metadata, &metadata.parquet_schema().column(leaf));
    let mut corrections: Vec<_> = leaves.iter().map(correction).collect();
    if corrections.iter().all(|correction| *correction == Correction::None) {
        corrections.clear();
    }
    Ok(ParquetFile {
        object: object.clone(),
        source,
        shape,
        table,
        metadata,
        leaves: (leaves, corrections),
        unread: (groups.iter().copied().collect(), skip),
        groups,
        batches: None,
        rows_before,
        rows,
        rows_left: rows.saturating_sub(passed),
    })
}

/// Each leaf column's path, as the job knows it. It is empty for one that its table has dropped.
fn leaf_paths<'a>(metadata: &'a ArrowReaderMetadata, table: Option<&InTable>) -> Vec<Cow<'a, [String]>> {
    let own = metadata.parquet_schema().columns().iter().map(|column| column.path().parts());
    own.map(|path| table.map_or(path.into(), |table| table.projection.path_in_table(path).into())).collect()
}

fn projection(paths: &[Cow<'_, [String]>], columns: &[Field], shape: &Shape, request: &Request<'_>) -> Vec<usize> {
    let is_struct = |name: &&str| {
        columns.iter().find(|own| own.name == *name).is_some_and(|own| matches!(own.kind, FieldType::Struct(_)))
    };
    let value = shape.column(Role::Value).filter(is_struct);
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
    (0..paths.len()).filter(|&leaf| !paths[leaf].is_empty() && is_wanted(&paths[leaf])).collect()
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

    /// `start` is the place in the file of the batch's first row.
    fn corrected(&self, batch: RecordBatch, start: u64) -> Result<StructArray> {
        let mut rows = Ok(batch.into());
        if !self.leaves.1.is_empty() {
            rows = rows.and_then(|rows| leaves::correct(&rows, &mut self.leaves.1.iter().copied()));
        }
        if let Some(table) = &self.table {
            rows = rows.and_then(|rows| table.rows_of(&rows, start));
        }
        rows.map_err(|reason| self.object.io_error(reason))
    }

    /// They may all be deleted, which leaves none.
    fn next_rows(&mut self, schema: &RecordSchema) -> Result<Option<StructArray>> {
        let start = self.rows_before.saturating_add(self.rows - self.rows_left);
        let (batch, row) = (guarded(|| self.next_batch(schema)), start.saturating_add(1));
        let damaged =
            |reason| self.object.io_error(format!("it is damaged or too large at row {row} or soon after ({reason})"));
        let batch = batch.map_err(damaged)?;
        match batch.as_ref().map(|batch| self.rows_left.checked_sub(batch.num_rows() as u64)) {
            Some(Some(left)) => self.rows_left = left,
            None if self.rows_left == 0 => {}
            _ => return Err(damaged("its pages and its footer disagree on the number of rows".into())),
        }
        batch.map(|batch| self.corrected(batch, start)).transpose()
    }
}

impl Tables for ParquetFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        loop {
            match self.next_rows(schema)? {
                Some(rows) if rows.is_empty() => {}
                rows => return Ok(rows.map(Table::from)),
            }
        }
    }

    /// A file with no rows still has columns.
    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        let columns = match if self.shape.has_value { self.next(schema)? } else { None } {
            Some(table) => table.columns,
            None => {
                let empty =
                    guarded(|| self.reader(Vec::new()).build().map(|none| RecordBatch::new_empty(none.schema())));
                self.corrected(empty.map_err(|reason| self.object.io_error(reason))?, 0)?
            }
        };
        envelope::sample_table(&columns, &self.shape, sample, schema)
    }

    fn least_time(&self, schema: &RecordSchema) -> Option<i64> {
        let paths = leaf_paths(&self.metadata, self.table.as_ref());
        let footer = Footer { metadata: &self.metadata, groups: &self.groups, paths: &paths };
        let least = || Ok::<_, String>(footer.least_time(&self.shape, schema));
        guarded(least).ok()?
    }

    fn progress(&self, position: Position) -> Option<f64> {
        Some(position.rows as f64 / self.rows.max(1) as f64)
    }
}
