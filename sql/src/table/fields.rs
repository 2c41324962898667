//! Which fields a table's columns need of the records' values, and how the columns come from those.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_not_null, is_null, nullif};
use arrow::datatypes::{DataType, Field};
use hybrid_source::{Error, Result};

use crate::columns::{MILLIS, cast, field_type_name};
use crate::error::in_rows;
use crate::syntax::{Column, Metadata, Origin};

/// A field of a row, which is null where the row is.
pub(super) fn masked(field: &ArrayRef, row: &dyn Array) -> Result<ArrayRef> {
    if row.null_count() == 0 {
        return Ok(field.clone());
    }
    is_null(row).and_then(|absent| nullif(field, &absent)).map_err(in_rows)
}

/// The values of `first`, and those of `second` where it has nulls.
pub(super) fn first_present(first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef> {
    if first.null_count() == 0 {
        return Ok(first.clone());
    }
    let second = cast(second, first.data_type())?;
    is_not_null(first).and_then(|present| zip(&present, first, &second)).map_err(in_rows)
}

pub(super) fn field_of(values: &StructArray, name: &str) -> Result<ArrayRef> {
    let field = values.column_by_name(name).ok_or_else(|| {
        Error::config(format!("its source gives no field `{name}`"))
            .with_help("give the source the table's value options, and leave out `encode`")
    })?;
    masked(field, values)
}

/// Debezium's messages: `op` says what happened, and `before` and `after` are the row.
pub(super) mod debezium {
    use super::*;

    /// The fields to declare, for rows with these. `declared` gives the type that an option has for one.
    pub(in crate::table) fn envelope<'a>(
        columns: &[Field],
        metadata: &[Metadata],
        declared: impl Fn(&str) -> Option<&'a str>,
    ) -> Vec<(String, String)> {
        let member = |column: &Field| {
            // Only so is its name quoted as a type needs it.
            let alone =
                field_type_name(&DataType::Struct(vec![column.clone().with_data_type(DataType::Boolean)].into()));
            let name = alone.trim_start_matches("struct<").trim_end_matches("bool>");
            format!(
                "{name}{}",
                declared(column.name()).map_or_else(|| field_type_name(column.data_type()), str::to_owned)
            )
        };
        let row = format!("struct<{}>", columns.iter().map(member).collect::<Vec<_>>().join(", "));
        let mut source = vec![Field::new("ts_ms", DataType::Int64, true)];
        source.extend(metadata.iter().filter_map(|part| Some(Field::new(source_field(*part)?, DataType::Utf8, true))));
        source.dedup();
        let source = field_type_name(&DataType::Struct(source.into()));
        let fields = [
            ("before", row.clone()),
            ("after", row),
            ("op", "string".into()),
            ("ts_ms", "int64".into()),
            ("source", source),
        ];
        fields.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect()
    }

    fn source_field(part: Metadata) -> Option<&'static str> {
        match part {
            Metadata::SourceDatabase => Some("db"),
            Metadata::SourceSchema => Some("schema"),
            Metadata::SourceTable => Some("table"),
            _ => None,
        }
    }

    pub(in crate::table) fn deletes(values: &StructArray) -> Result<BooleanArray> {
        Ok(field_of(values, "op")?.as_string::<i32>().iter().map(|op| Some(op == Some("d"))).collect())
    }

    /// A column of the row `before` or `after`, or one that the envelope has. `None` if only the record has it.
    pub(in crate::table) fn column(values: &StructArray, row: &str, column: &Column) -> Result<Option<ArrayRef>> {
        let source = |name: &str| field_of(field_of(values, "source")?.as_struct(), name);
        Ok(Some(match column.origin {
            Origin::Metadata { part: Metadata::IngestionTime, .. } => cast(&field_of(values, "ts_ms")?, &MILLIS)?,
            Origin::Metadata { part: Metadata::SourceTime, .. } => cast(&source("ts_ms")?, &MILLIS)?,
            Origin::Metadata { part: Metadata::DeletedAt, .. } => {
                let times = cast(&first_present(&source("ts_ms")?, &field_of(values, "ts_ms")?)?, &MILLIS)?;
                if row == "before" { times } else { arrow::array::new_null_array(&MILLIS, values.len()) }
            }
            Origin::Metadata { part, .. } => return source_field(part).map(source).transpose(),
            _ => field_of(field_of(values, row)?.as_struct(), &column.name)?,
        }))
    }

    /// The same, of the row that the message is about.
    pub(in crate::table) fn current(values: &StructArray, own: &Column) -> Result<Option<ArrayRef>> {
        let Some((before, after)) = column(values, "before", own)?.zip(column(values, "after", own)?) else {
            return Ok(None);
        };
        zip(&deletes(values)?, &before, &after).map(Some).map_err(in_rows)
    }
}
