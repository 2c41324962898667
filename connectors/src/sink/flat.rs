//! A decoded value's fields as columns of their own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use hybrid_source::{Error, Result};

use crate::format::is_envelope;
use crate::{RecordSchema, Records};

const VALUE: usize = 5;

pub(super) fn schema(records: &RecordSchema) -> Result<SchemaRef> {
    let nested = records.to_arrow();
    let DataType::Struct(own) = nested.field(VALUE).data_type() else {
        return Err(
            Error::config("the sink's `flatten` needs decoded values").with_help("set value.format, or remove it")
        );
    };
    if own.is_empty() {
        return Err(Error::config("the sink's `flatten` needs fields, and there is no data to take them from")
            .with_help("declare them in value.fields"));
    }
    if let Some(field) = own.iter().find(|field| is_envelope(field.name())) {
        let message =
            format!("the sink cannot flatten the field `{}`, whose name a record's own column has", field.name());
        return Err(Error::config(message).with_help("remove `flatten`, or leave the field out of value.fields"));
    }
    let mut fields = nested.fields().to_vec();
    fields.splice(VALUE..=VALUE, own.iter().cloned());
    Ok(Arc::new(Schema::new(fields)))
}

pub(super) fn columns(records: &Records) -> Result<Vec<ArrayRef>, ArrowError> {
    let (value, mut columns) = (records.values().as_struct(), records.as_arrow().columns().to_vec());
    let tombstones = is_null(value)?;
    let own = |field: &ArrayRef| if value.null_count() == 0 { Ok(field.clone()) } else { nullif(field, &tombstones) };
    columns.splice(VALUE..=VALUE, value.columns().iter().map(own).collect::<Result<Vec<_>, _>>()?);
    Ok(columns)
}
