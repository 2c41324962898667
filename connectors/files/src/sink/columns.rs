//! Which columns a file has.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use hybrid_source::{Error, Result};
use hybrid_source_records::{Records, TOMBSTONE};

use super::{Settings, TimeFolders};
use crate::format::is_envelope;

pub(super) const VALUE: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Columns {
    /// Those of a record.
    Nested,
    /// The same, with a decoded value's fields in place of `value`, and a mark for tombstones.
    Flat,
    /// Only the fields.
    Fields,
}

/// `nested` is that of the records.
pub(super) fn schema(nested: SchemaRef, settings: &Settings) -> Result<SchemaRef> {
    let columns = settings.columns;
    let setting = if columns == Columns::Flat { "flatten" } else { "values_only" };
    if columns == Columns::Nested {
        return Ok(nested);
    }
    let DataType::Struct(own) = nested.field(VALUE).data_type() else {
        return Err(Error::config(format!("the sink's `{setting}` needs decoded values"))
            .with_help("set value.format, or remove it"));
    };
    if own.is_empty() {
        return Err(Error::config(format!(
            "the sink's `{setting}` needs fields, and there is no data to take them from"
        ))
        .with_help("declare them in value.fields"));
    }
    let keys = settings.folders.map_or(&[][..], TimeFolders::keys);
    if let Some(field) = own.iter().find(|field| keys.iter().any(|key| field.name().eq_ignore_ascii_case(key))) {
        let name = field.name();
        return Err(Error::config(format!(
            "the field `{name}` has the name of the sink's folders, whose value other readers would show in its place"
        ))
        .with_help(format!("remove `partition_by` or `{setting}`, or declare only the other fields in value.fields")));
    }
    if columns == Columns::Fields {
        return Ok(Arc::new(Schema::new(own.clone())));
    }
    if let Some(field) = own.iter().find(|field| is_envelope(field.name())) {
        let message =
            format!("the sink cannot flatten the field `{}`, whose name a record's own column has", field.name());
        return Err(
            Error::config(message).with_help("remove `flatten`, or declare only the other fields in value.fields")
        );
    }
    let mut fields = nested.fields().to_vec();
    fields.splice(VALUE..=VALUE, own.iter().cloned());
    fields.push(Field::new(TOMBSTONE, DataType::Boolean, false).into());
    Ok(Arc::new(Schema::new(fields)))
}

pub(super) fn arrays(records: &Records, wanted: Columns) -> Result<Vec<ArrayRef>, ArrowError> {
    let mut columns = records.as_arrow().columns().to_vec();
    let replaced = match wanted {
        Columns::Nested => return Ok(columns),
        Columns::Flat => VALUE..VALUE + 1,
        Columns::Fields => 0..columns.len(),
    };
    let value = records.values().as_struct();
    let tombstones = is_null(value)?;
    let own = |field: &ArrayRef| if value.null_count() == 0 { Ok(field.clone()) } else { nullif(field, &tombstones) };
    columns.splice(replaced, value.columns().iter().map(own).collect::<Result<Vec<_>, _>>()?);
    if wanted == Columns::Flat {
        columns.push(Arc::new(tombstones));
    }
    Ok(columns)
}

pub(super) fn write_lines(records: &Records, columns: Columns, out: &mut Vec<u8>) {
    if columns != Columns::Fields {
        return records.write_lines(columns == Columns::Flat, out);
    }
    for object in &records.value_bytes() {
        out.extend(object.unwrap_or(b"{}"));
        out.push(b'\n');
    }
}
