//! A Delta schema as columns.

use delta_kernel::Snapshot;
use delta_kernel::schema::{DataType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use hybrid_source::{Error, Result};
use hybrid_source_records::types::FieldType;

use super::history::History;
use crate::columns::{Column, Kind, Literal, unsupported_type};

pub(super) fn of(snapshot: &Snapshot, history: &History) -> Result<Vec<Column>> {
    let (schema, configuration) = (snapshot.schema(), snapshot.table_configuration());
    let mode = configuration.column_mapping_mode();
    let mut columns = members(&schema, mode, history)?;
    for (place, column) in (0..).zip(&mut columns) {
        if !configuration.metadata().partition_columns().contains(&column.name) {
            continue;
        }
        if matches!(column.kind, Kind::Plain(FieldType::Bytes)) {
            let message = format!("it is partitioned by the binary column `{}`, which is not supported", column.name);
            return Err(Error::config(message)
                .with_help("writers spell such values in different ways; partition a copy by text"));
        }
        // The log's value counts, even if a file has the column too. No field id is negative.
        (column.id, column.is_found_by_id, column.stored_names) = (-1 - place, false, Vec::new());
    }
    Ok(columns)
}

fn members(fields: &StructType, mode: ColumnMappingMode, history: &History) -> Result<Vec<Column>> {
    let is_free = |name: &&String| fields.field(name).is_none();
    let column = |field: &StructField| {
        let id = field.column_mapping_id().and_then(|id| i32::try_from(id).ok());
        Ok(Column {
            name: field.name.clone(),
            former_names: history.names_of(field.physical_name(mode)).filter(is_free).cloned().collect(),
            kind: kind(&field.name, &field.data_type, mode, history)?,
            id: id.unwrap_or(0),
            is_found_by_id: mode == ColumnMappingMode::Id && id.is_some(),
            stored_names: vec![field.physical_name(mode).to_owned()],
            default: Literal::Null,
        })
    };
    fields.fields().map(column).collect()
}

fn kind(column: &str, own: &DataType, mode: ColumnMappingMode, history: &History) -> Result<Kind> {
    use PrimitiveType::*;
    let inner = |own| kind(column, own, mode, history).map(Box::new);
    let primitive = match own {
        DataType::Struct(fields) => return members(fields, mode, history).map(Kind::Struct),
        DataType::Array(list) => return inner(list.element_type()).map(Kind::List),
        DataType::Map(map) => return Ok(Kind::Map(inner(map.key_type())?, inner(map.value_type())?)),
        DataType::Variant(_) => return Err(unsupported_type(column, "variant")),
        DataType::Primitive(primitive) => primitive,
    };
    Ok(Kind::Plain(match primitive {
        String => FieldType::String,
        Long => FieldType::Int64,
        Integer | Short | Byte => FieldType::Int32,
        Float => FieldType::Float32,
        Double => FieldType::Float64,
        Boolean => FieldType::Bool,
        Binary => FieldType::Bytes,
        Date => FieldType::Date,
        Timestamp | TimestampNtz => FieldType::Timestamp(None),
        Decimal(decimal) => FieldType::Decimal(decimal.precision(), decimal.scale().cast_signed()),
        Void => FieldType::Unknown,
        IntervalYearMonth | IntervalDayTime => return Err(unsupported_type(column, "interval")),
    }))
}
