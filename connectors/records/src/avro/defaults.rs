//! The defaults of an Avro schema's fields, in the JSON form of our types.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Fields, TimeUnit};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use crate::time::{show_time, to_time};
use crate::types::{Field, FieldType};

/// Records by their short names.
type Named<'a> = HashMap<&'a str, &'a Value>;

pub(super) fn with_defaults(columns: &Fields, record: &Value) -> Vec<Field> {
    let mut named = Named::new();
    collect(record, &mut named);
    fields(columns, record, &named)
}

fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn collect<'a>(schema: &'a Value, named: &mut Named<'a>) {
    if let Some(name) = schema["name"].as_str().filter(|_| schema["type"] == "record") {
        named.insert(short(name), schema);
    }
    let parts = ["type", "fields", "items", "values"].into_iter().filter_map(|key| schema.get(key));
    parts.chain(schema.as_array().into_iter().flatten()).for_each(|part| collect(part, named));
}

fn fields(columns: &Fields, record: &Value, named: &Named<'_>) -> Vec<Field> {
    let field = |(index, column): (usize, &arrow::datatypes::FieldRef)| {
        let declared = &record["fields"][index];
        let default = Some(&declared["default"]).filter(|default| !default.is_null());
        Field {
            default: default.map(|default| respelled(default, column.data_type()).to_string()),
            ..Field::new(column.name(), kind(column.data_type(), &declared["type"], named))
        }
    };
    columns.iter().enumerate().map(field).collect()
}

fn kind(column: &DataType, schema: &Value, named: &Named<'_>) -> FieldType {
    let schema = schema.as_array().and_then(|union| union.iter().find(|member| *member != "null")).unwrap_or(schema);
    let schema = schema.as_str().and_then(|name| named.get(short(name)).copied()).unwrap_or(schema);
    match column {
        DataType::Struct(members) => FieldType::Struct(fields(members, schema, named)),
        DataType::List(item) => FieldType::List(Box::new(kind(item.data_type(), &schema["items"], named))),
        other => FieldType::of_arrow(other),
    }
}

fn respelled(default: &Value, column: &DataType) -> Value {
    match (default, column) {
        (Value::Array(items), DataType::List(item)) => {
            items.iter().map(|own| respelled(own, item.data_type())).collect()
        }
        (Value::Object(members), DataType::Struct(fields)) => {
            let member = |name: &str, own: &Value| {
                fields.find(name).map_or(own.clone(), |(_, field)| respelled(own, field.data_type()))
            };
            Value::Object(members.iter().map(|(name, own)| (name.clone(), member(name, own))).collect())
        }
        (Value::Object(entries), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
            Value::Object(entries.iter().map(|(key, own)| (key.clone(), respelled(own, pair[1].data_type()))).collect())
        }
        _ => respell(default, column).map_or_else(|| default.clone(), Value::from),
    }
}

/// Gives `fields` the defaults that a writer's schema has for them, unless they have one.
pub(crate) fn adopt_defaults(fields: &mut [Field], written: &[Field]) {
    for field in fields {
        let Some(own) = written.iter().find(|own| own.name == field.name) else { continue };
        field.default = field.default.take().or_else(|| own.default.clone());
        adopt_inside(&mut field.kind, &own.kind);
    }
}

fn adopt_inside(kind: &mut FieldType, written: &FieldType) {
    match (kind, written) {
        (FieldType::List(item), FieldType::List(other)) => adopt_inside(item, other),
        (FieldType::Struct(members), FieldType::Struct(others)) => adopt_defaults(members, others),
        _ => {}
    }
}

/// Avro gives bytes and decimals as one character a byte, and times as counts.
fn respell(default: &Value, column: &DataType) -> Option<String> {
    let bytes = || default.as_str()?.chars().map(|byte| u8::try_from(byte).ok()).collect::<Option<Vec<_>>>();
    let moment = |unit: &TimeUnit| to_time(default.as_i64()?, *unit);
    let text = match (column, FieldType::of_arrow(column)) {
        (DataType::Timestamp(unit, _), _) => show_time(moment(unit)?),
        (DataType::Time32(unit) | DataType::Time64(unit), _) => moment(unit)?.time().to_string(),
        (_, FieldType::Bytes) => BASE64.encode(bytes()?),
        (_, FieldType::Decimal(_, scale)) => {
            let bytes = bytes()?;
            let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
            let unscaled = bytes.iter().try_fold(sign, |high, low| Some(high.checked_mul(256)? | i128::from(*low)))?;
            format!("{unscaled}e{}", -scale)
        }
        _ => return None,
    };
    Some(text)
}
