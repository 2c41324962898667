//! Encodes runs of records apart from each other, and joins them into files.

use std::io::Write;

use arrow::array::{ArrayData, Decimal128Array, Decimal256Array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use hybrid_source::{Batch, Error, Result};
use hybrid_source_records::Records;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::columns::{Columns, arrays, write_lines};

#[derive(Debug, Clone, Copy)]
pub(super) enum Format {
    Parquet,
    JsonLines,
}

pub(super) enum Chunk {
    RowGroup(Vec<ArrowColumnChunk>),
    Lines(Vec<u8>),
}

/// Gives the bytes of one file, piece by piece. Only Parquet has anything to remember.
pub(super) struct Joiner {
    schema: SchemaRef,
    parquet: Option<SerializedFileWriter<Vec<u8>>>,
}

impl Format {
    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::JsonLines => "jsonl",
        }
    }

    /// How many bytes of records to gather for one chunk.
    pub(super) fn chunk_size(self) -> u64 {
        match self {
            Self::Parquet => 16 << 20,
            Self::JsonLines => 1 << 20,
        }
    }

    pub(super) fn encode(self, schema: &SchemaRef, columns: Columns, batches: Vec<Records>) -> Result<Chunk> {
        match self {
            Self::Parquet => row_group(schema, columns, batches).map(Chunk::RowGroup).map_err(unwritable),
            Self::JsonLines => {
                let mut lines =
                    Vec::with_capacity(batches.iter().map(|batch| batch.data_size() + 160 * batch.len()).sum());
                batches.iter().for_each(|batch| write_lines(batch, columns, &mut lines));
                Ok(Chunk::Lines(lines))
            }
        }
    }
}

impl Joiner {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { schema, parquet: None }
    }

    pub(super) fn join(&mut self, chunk: Chunk) -> Result<Vec<u8>> {
        match chunk {
            Chunk::Lines(lines) => Ok(lines),
            Chunk::RowGroup(columns) => self.join_row_group(columns).map_err(unwritable),
        }
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        self.parquet.map_or(Ok(Vec::new()), |file| file.into_inner().map_err(unwritable))
    }

    fn join_row_group(&mut self, columns: Vec<ArrowColumnChunk>) -> Result<Vec<u8>, ParquetError> {
        let file = match &mut self.parquet {
            Some(file) => file,
            none => none.insert(parquet_writer(Vec::new(), &self.schema)?.0),
        };
        let mut group = file.next_row_group()?;
        columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group))?;
        group.close()?;
        file.flush()?;
        Ok(std::mem::take(file.inner_mut()))
    }
}

/// Each batch is freed as soon as it is encoded.
fn row_group(
    schema: &SchemaRef,
    columns: Columns,
    batches: Vec<Records>,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    let mut writers = parquet_writer(std::io::sink(), schema)?.1.create_column_writers(0)?;
    for batch in batches {
        let mut leaves = Vec::with_capacity(writers.len());
        for (field, column) in schema.fields().iter().zip(&arrays(&batch, columns)?) {
            check_decimals(&column.to_data())?;
            leaves.extend(compute_leaves(field, column)?);
        }
        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
    }
    writers.into_iter().map(|writer| writer.close()).collect()
}

/// A decimal with more digits than its type says would be stored cut short.
fn check_decimals(column: &ArrayData) -> Result<(), ArrowError> {
    match *column.data_type() {
        DataType::Decimal128(digits, _) => Decimal128Array::from(column.clone()).validate_decimal_precision(digits),
        DataType::Decimal256(digits, _) => Decimal256Array::from(column.clone()).validate_decimal_precision(digits),
        _ => column.child_data().iter().try_for_each(check_decimals),
    }
}

fn parquet_writer<W: Write + Send>(
    out: W,
    schema: &SchemaRef,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory), ParquetError> {
    let mut properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let is_whole_number = |name: &&str| {
        schema
            .field_with_name(name)
            .is_ok_and(|field| matches!(field.data_type(), DataType::Int64 | DataType::Timestamp(..)))
    };
    for rising in ["offset", "timestamp"].into_iter().filter(is_whole_number) {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    // Keys and values seldom repeat. `value` names a column only while it is bytes, which have no useful order.
    let properties = properties
        .set_column_dictionary_enabled("key".into(), false)
        .set_column_dictionary_enabled("value".into(), false)
        .set_column_statistics_enabled("value".into(), EnabledStatistics::None);
    ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?.into_serialized_writer()
}

fn unwritable(error: ParquetError) -> Error {
    Error::failed(format!("cannot encode the records as Parquet: {error}"))
        .with_help("set the sink's format to \"jsonl\"")
}
