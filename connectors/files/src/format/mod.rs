//! From a file's bytes to records: compression, the format, and which columns are which.

mod avro;
mod console;
mod csv;
mod csv_dialect;
mod csv_rows;
mod custom;
mod detect;
mod envelope;
mod frames;
mod in_table;
mod input;
mod json;
mod kinds;
mod leaves;
mod options;
mod parquet;
mod parquet_footer;
mod parquet_sizes;
mod parquet_windows;
mod reader;
mod sequence;
mod shape;
mod statistics;
mod text;

use arrow::array::{ArrayRef, StructArray};
pub use custom::CustomFormat;
use hybrid_source::Result;
use hybrid_source_records::RecordSchema;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::fields::Fields;
use hybrid_source_records::sample::Sample;
pub(crate) use in_table::{locate, sample_columns};
pub(crate) use input::prefix_checksum;
pub use kinds::FileFormat;
pub(crate) use kinds::{Kind, is_compressed};
pub use options::ReadOptions;
pub(crate) use options::Wrapping;
pub(crate) use reader::{Chunk, FileReader, Request, Want, kind_of};
use serde::{Deserialize, Serialize};
pub(crate) use shape::{Role, is_envelope};
pub(crate) use text::VOUCH_FOR_LINES;

/// How far a part of a file has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) rows: u64,
    /// For text, where the next row may begin, after decompression.
    pub(crate) mark: Mark,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) byte: u64,
    /// Line breaks since the part's start.
    pub(crate) line: u64,
}

/// Some rows, in the file's own columns.
struct Table {
    columns: StructArray,
    /// For text, the value's fields, which are read straight into the schema's types.
    decoded: Option<(ArrayRef, Fields)>,
    faults: Vec<Fault>,
    /// For text, where each row begins, and then where the last one ends.
    marks: Vec<Mark>,
}

impl From<StructArray> for Table {
    fn from(columns: StructArray) -> Self {
        Self { columns, decoded: None, faults: Vec::new(), marks: Vec::new() }
    }
}

/// An open file of one format.
trait Tables: Send {
    fn shape(&self) -> &shape::Shape;

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>>;

    /// Whether it has no rows from which to tell its shape.
    fn is_empty(&self) -> bool {
        false
    }

    /// Looks at the first rows.
    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        match self.next(schema)? {
            Some(table) => envelope::sample_table(&table.columns, self.shape(), sample, schema),
            None => Ok(()),
        }
    }

    /// Columns that first came after the file's first rows, and that the decoder has passed over.
    fn take_unknown(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the last batch ended early at an error, which the next call gives.
    fn has_failed(&self) -> bool {
        false
    }

    /// Refuses a file whose later content shows that it cannot be split into records. It may read all of it.
    fn check_whole(&self) -> Result<()> {
        Ok(())
    }

    /// Whether each row is sure to be a whole record. It may read all of the file.
    fn splits_surely(&self) -> Result<bool> {
        Ok(true)
    }

    /// The least event time in the part, if the file says.
    fn least_time(&self, _schema: &RecordSchema) -> Option<i64> {
        None
    }

    /// The share of the part that is behind `position`, from 0 to 1.
    fn progress(&self, _position: Position) -> Option<f64> {
        None
    }
}
