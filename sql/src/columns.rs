//! Small steps over Arrow columns that all parts need.

use arrow::array::{ArrayRef, BinaryArray, DynComparator, RecordBatch, RecordBatchOptions, make_comparator};
use arrow::compute::{CastOptions, SortOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use hybrid_source::Result;
use hybrid_source_connectors::{RecordSchema, RecordsBuilder, ValueOptions};

use crate::error::in_rows;

/// Every time is in UTC, and so needs no zone.
pub(crate) const MILLIS: DataType = DataType::Timestamp(TimeUnit::Millisecond, None);

/// A value that does not fit is an error, not a null.
pub(crate) fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column.clone());
    }
    cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(in_rows)
}

pub(crate) fn batch(schema: &SchemaRef, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
    let conform = |(column, field): (_, &arrow::datatypes::FieldRef)| {
        cast(column, field.data_type()).map_err(|error| error.context(format!("column `{}`", field.name())))
    };
    let columns = columns.iter().zip(schema.fields()).map(conform).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(in_rows)
}

pub(crate) fn comparators(left: &[ArrayRef], right: &[ArrayRef]) -> Result<Vec<DynComparator>> {
    let pairs = left.iter().zip(right);
    pairs.map(|(left, right)| make_comparator(left, right, SortOptions::default()).map_err(in_rows)).collect()
}

/// The type of a field that is read as this. With no unit, a number must look like milliseconds, so that seconds are
/// not read as 1970.
pub(crate) fn field_type_name(kind: &DataType) -> String {
    ValueOptions::type_name(kind).replace("timestamp(ms)", "timestamp")
}

/// Values that have these columns as their fields.
pub(crate) fn fields_like(schema: &Schema) -> ValueOptions {
    let fields = schema.fields().iter();
    fields.fold(ValueOptions::json(), |value, field| {
        value.field(field.name(), ValueOptions::type_name(field.data_type()))
    })
}

pub(crate) fn records_builder(value: &ValueOptions) -> Result<RecordsBuilder> {
    let mut schema = RecordSchema::default();
    schema.declare(value)?;
    RecordsBuilder::new(&schema)
}

/// Each row, spelled as the sources read it back.
pub(crate) fn json_objects(rows: &RecordBatch) -> Result<BinaryArray> {
    if rows.num_columns() == 0 {
        return Ok(BinaryArray::from_iter_values(std::iter::repeat_n(b"{}", rows.num_rows())));
    }
    Ok(records_builder(&fields_like(rows.schema_ref()))?.of_columns(rows)?.value_bytes())
}
