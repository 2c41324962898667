//! The least event time that a Parquet footer shows.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, TimestampMillisecondType};
use hybrid_source_records::assemble::event_times;
use hybrid_source_records::conform::conform;
use hybrid_source_records::{RecordSchema, path};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use super::shape::{Role, Shape};

/// What a footer says of one part of its file.
pub(super) struct Footer<'a> {
    pub(super) metadata: &'a ArrowReaderMetadata,
    pub(super) groups: &'a [usize],
    /// Each leaf column's path, as the job knows it.
    pub(super) paths: &'a [Cow<'a, [String]>],
}

impl Footer<'_> {
    /// A part with no rows is the earliest, so that it is soon out of the way.
    pub(super) fn least_time(&self, shape: &Shape, schema: &RecordSchema) -> Option<i64> {
        let fields = schema.value_fields();
        let times = match schema.timestamp_field() {
            Some(name) => {
                let field = path::resolve(&fields, name, "timestamp_field").ok()?;
                let path = shape.column(Role::Value).into_iter().flat_map(|name| name.split('.')).chain(field.names());
                let least = conform(&self.least_of(path.collect())?, field.kind()).ok()?;
                event_times(&least, field.kind(), &mut Vec::new()).ok()?
            }
            None => shape.times(&self.least_of(shape.column(Role::Timestamp)?.split('.').collect())?).ok()?,
        };
        let times = times.as_primitive_opt::<TimestampMillisecondType>().filter(|times| times.null_count() == 0)?;
        Some(arrow::compute::min(times).unwrap_or(i64::MIN))
    }

    /// One value for each row group. Text is left out, since its least is not the earliest.
    fn least_of(&self, path: Vec<&str>) -> Option<ArrayRef> {
        let (leaves, leaf) = (self.metadata.parquet_schema(), self.paths.iter().position(|own| **own == path)?);
        let root = Field::new_struct("", self.metadata.schema().fields().clone(), false);
        let field =
            leaves.column(leaf).path().parts().iter().try_fold(&root, |field, name| match field.data_type() {
                DataType::Struct(members) => Some(&**members.find(name)?.1),
                _ => None,
            })?;
        if !field.data_type().is_temporal() && !field.data_type().is_numeric() {
            return None;
        }
        let groups = self.groups.iter().map(|&index| self.metadata.metadata().row_group(index));
        let filled = groups.filter(|group| group.num_rows() > 0);
        StatisticsConverter::from_column_index(leaf, field, leaves).ok()?.row_group_mins(filled).ok()
    }
}
