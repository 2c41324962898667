//! An Iceberg schema as columns.

use std::collections::HashMap;

use hybrid_source::{Error, Result};
use hybrid_source_records::types::{FieldType, Unit};
use iceberg::spec::{self, MappedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Schema, TableMetadata, Type};
use serde_json::Value;

use crate::columns::{Column, Kind, Literal, unsupported_type};
use crate::projection::uuid_text;
use crate::storage::damaged;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// For each field id, what the files that have no ids may call it.
type StoredNames = HashMap<i32, Vec<String>>;

pub(super) fn of(metadata: &TableMetadata, schema: &Schema) -> Result<Vec<Column>> {
    let mut names = StoredNames::new();
    if let Some(mapping) = metadata.properties().get(NAME_MAPPING) {
        let mapping: Vec<MappedField> = serde_json::from_str(mapping).map_err(|error| damaged(NAME_MAPPING, error))?;
        mapping.iter().for_each(|field| add_names(field, &mut names));
    }
    let mut columns = members(schema.as_struct().fields(), &names)?;
    for column in &mut columns {
        let former = metadata.schemas_iter().filter_map(|other| other.as_struct().field_by_id(column.id));
        let former = former.map(|field| field.name.clone());
        column.former_names = former.filter(|name| schema.as_struct().field_by_name(name).is_none()).collect();
        column.former_names.sort();
        column.former_names.dedup();
    }
    Ok(columns)
}

fn add_names(field: &MappedField, names: &mut StoredNames) {
    names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
    field.fields().iter().for_each(|inner| add_names(inner, names));
}

fn members(fields: &[NestedFieldRef], names: &StoredNames) -> Result<Vec<Column>> {
    let column = |field: &NestedFieldRef| {
        let unsupported = || {
            Error::config(format!("its column `{}` has a nested default, which is not supported", field.name))
                .with_help("rewrite the table's files, and add the column again without one")
        };
        Ok(Column {
            name: field.name.clone(),
            former_names: Vec::new(),
            kind: kind(&field.name, &field.field_type, names)?,
            id: field.id,
            is_found_by_id: true,
            stored_names: names.get(&field.id).cloned().unwrap_or_default(),
            default: literal(field.initial_default.as_ref()).ok_or_else(unsupported)?,
        })
    };
    fields.iter().map(column).collect()
}

fn kind(column: &str, own: &Type, names: &StoredNames) -> Result<Kind> {
    use PrimitiveType::*;
    let inner = |field: &NestedFieldRef| kind(column, &field.field_type, names).map(Box::new);
    let primitive = match own {
        Type::Struct(fields) => return members(fields.fields(), names).map(Kind::Struct),
        Type::List(list) => return inner(&list.element_field).map(Kind::List),
        Type::Map(map) => return Ok(Kind::Map(inner(&map.key_field)?, inner(&map.value_field)?)),
        Type::Variant(_) => return Err(unsupported_type(column, "variant")),
        Type::Primitive(primitive) => primitive,
    };
    Ok(Kind::Plain(match *primitive {
        Boolean => FieldType::Bool,
        Int => FieldType::Int32,
        Long => FieldType::Int64,
        Float => FieldType::Float32,
        Double => FieldType::Float64,
        Decimal { precision: precision @ 1..=38, scale: scale @ ..=38 } => {
            FieldType::Decimal(precision as u8, scale as i8)
        }
        Decimal { .. } => return Err(unsupported_type(column, primitive)),
        Date => FieldType::Date,
        Time => FieldType::Time,
        Timestamp | Timestamptz => FieldType::Timestamp(None),
        TimestampNs | TimestamptzNs => FieldType::Timestamp(Some(Unit::Nanos)),
        String => FieldType::String,
        Uuid => return Ok(Kind::Uuid),
        Fixed(_) | Binary => FieldType::Bytes,
    }))
}

/// `None` for a value that is not a plain one.
pub(super) fn literal(own: Option<&spec::Literal>) -> Option<Literal> {
    match own {
        None => Some(Literal::Null),
        Some(spec::Literal::Primitive(own)) => plain_literal(own),
        Some(_) => None,
    }
}

pub(super) fn plain_literal(own: &PrimitiveLiteral) -> Option<Literal> {
    Some(match own {
        PrimitiveLiteral::Boolean(truth) => Literal::Bool(*truth),
        PrimitiveLiteral::Int(number) => Literal::Count((*number).into()),
        PrimitiveLiteral::Long(number) => Literal::Count(*number),
        PrimitiveLiteral::Float(number) => Literal::Float(f64::from(number.0).to_bits()),
        PrimitiveLiteral::Double(number) => Literal::Float(number.0.to_bits()),
        PrimitiveLiteral::String(text) => Literal::Text(text.as_str().into()),
        PrimitiveLiteral::Binary(bytes) => Literal::Bytes(bytes.clone()),
        PrimitiveLiteral::Int128(digits) => Literal::Unscaled(*digits),
        PrimitiveLiteral::UInt128(uuid) => Literal::Text(uuid_text(*uuid).into()),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}

/// Looks through schemas as JSON. `column` is the name of the one that `json` is part of.
pub(super) fn refuse_unknown_types(json: &Value, column: &str) -> Result<()> {
    let Value::Object(members) = json else {
        return json.as_array().into_iter().flatten().try_for_each(|item| refuse_unknown_types(item, column));
    };
    let column = json["name"].as_str().unwrap_or(column);
    for key in ["type", "element", "key", "value", "fields"] {
        match members.get(key) {
            Some(Value::String(name)) if matches!(name.as_str(), "struct" | "list" | "map") => {}
            Some(own @ Value::String(name)) if serde_json::from_value::<Type>(own.clone()).is_err() => {
                return Err(unsupported_type(column, name));
            }
            Some(inner) => refuse_unknown_types(inner, column)?,
            None => {}
        }
    }
    Ok(())
}
