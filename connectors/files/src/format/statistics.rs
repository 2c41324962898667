//! The least event time that a Parquet footer shows.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, TimestampMillisecondType};
use hybrid_source_records::assemble::event_times;
use hybrid_source_records::conform::conform;
use hybrid_source_records::{RecordSchema, path};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::shape::{Role, Shape};

/// A part with no rows is the earliest, so that it is soon out of the way.
pub(super) fn least_time(
    metadata: &ArrowReaderMetadata,
    groups: &[usize],
    shape: &Shape,
    schema: &RecordSchema,
) -> Option<i64> {
    let fields = schema.value_fields();
    let times = match schema.timestamp_field() {
        Some(name) => {
            let field = path::resolve(&fields, name, "timestamp_field").ok()?;
            let path = shape.column(Role::Value).into_iter().flat_map(|name| name.split('.')).chain(field.names());
            let least = conform(&least_of(metadata, groups, path.collect())?, field.kind()).ok()?;
            event_times(&least, field.kind(), &mut Vec::new()).ok()?
        }
        None => shape.times(&least_of(metadata, groups, shape.column(Role::Timestamp)?.split('.').collect())?).ok()?,
    };
    let times = times.as_primitive_opt::<TimestampMillisecondType>().filter(|times| times.null_count() == 0)?;
    Some(arrow::compute::min(times).unwrap_or(i64::MIN))
}

/// One value for each row group. Text is left out, since its least is not the earliest.
fn least_of(metadata: &ArrowReaderMetadata, groups: &[usize], path: Vec<&str>) -> Option<ArrayRef> {
    let root = Field::new_struct("", metadata.schema().fields().clone(), false);
    let field = path.iter().try_fold(&root, |field, name| match field.data_type() {
        DataType::Struct(members) => Some(&**members.find(name)?.1),
        _ => None,
    })?;
    if !field.data_type().is_temporal() && !field.data_type().is_numeric() {
        return None;
    }
    let leaves = metadata.parquet_schema();
    let leaf = leaves.columns().iter().position(|column| column.path().parts() == path)?;
    let groups = groups.iter().map(|&index| metadata.metadata().row_group(index)).filter(|group| group.num_rows() > 0);
    StatisticsConverter::from_column_index(leaf, field, leaves).ok()?.row_group_mins(groups).ok()
}
