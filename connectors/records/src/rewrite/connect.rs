//! Writes values as Kafka Connect's JSON with schemas, whose schema follows from the columns.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::datum::{Datum, Fit, SECOND, bytes_of, count_of, in_field};
use crate::cell::{write_scalar, write_string};
use crate::types::{Field, FieldType};

pub(super) struct Writer {
    kind: FieldType,
    /// All that comes before the payload.
    head: String,
}

impl Writer {
    pub(super) fn new(fields: Vec<Field>) -> Self {
        let kind = FieldType::Struct(fields);
        let mut schema = schema_of(&kind);
        schema["optional"] = false.into();
        Self { head: format!("{{\"schema\":{schema},\"payload\":"), kind }
    }

    pub(super) fn write(&self, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        out.extend(self.head.as_bytes());
        write_as(&self.kind, value, out)?;
        out.push(b'}');
        Ok(())
    }
}

fn schema_of(kind: &FieldType) -> Value {
    let logical =
        |stored, name| json!({"type": stored, "name": format!("org.apache.kafka.connect.data.{name}"), "version": 1});
    let decimal = |scale: i8| {
        let mut schema = logical("bytes", "Decimal");
        schema["parameters"] = json!({"scale": scale.to_string()});
        schema
    };
    let mut schema = match kind {
        FieldType::Bool => json!({"type": "boolean"}),
        FieldType::Int32 => json!({"type": "int32"}),
        FieldType::Int64 | FieldType::LongInt => json!({"type": "int64"}),
        FieldType::UInt64 => decimal(0),
        FieldType::Float32 => json!({"type": "float"}),
        FieldType::Float64 => json!({"type": "double"}),
        FieldType::Decimal(_, scale) => decimal(*scale),
        // A column of nulls has no type. Anything else in it is refused.
        FieldType::String | FieldType::Json | FieldType::Unknown => json!({"type": "string"}),
        FieldType::Bytes => json!({"type": "bytes"}),
        FieldType::Date => logical("int32", "Date"),
        FieldType::Time => logical("int32", "Time"),
        FieldType::Timestamp(_) => logical("int64", "Timestamp"),
        FieldType::List(item) => json!({"type": "array", "items": schema_of(item)}),
        FieldType::Map(key, value) => json!({"type": "map", "keys": schema_of(key), "values": schema_of(value)}),
        FieldType::Struct(fields) => {
            let member = |field: &Field| {
                let mut schema = schema_of(&field.kind);
                schema["field"] = field.name.as_str().into();
                schema
            };
            json!({"type": "struct", "fields": Vec::from_iter(fields.iter().map(member))})
        }
    };
    schema["optional"] = true.into();
    schema
}

fn write_as(kind: &FieldType, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    match (kind, value) {
        _ if value.is_null() => out.extend(b"null"),
        (FieldType::List(item), Datum::List(items)) => {
            write_all(b"[]", items, out, |own, out| write_as(item, own, out))?
        }
        (FieldType::Map(key, item), Datum::Map(entries)) => {
            // Connect has an object only where the keys are strings, and else a list of pairs.
            let is_object = **key == FieldType::String;
            write_all(if is_object { b"{}" } else { b"[]" }, entries, out, |(name, value), out| {
                out.extend((!is_object).then_some(b'['));
                write_as(key, name, out)?;
                out.push(if is_object { b':' } else { b',' });
                write_as(item, value, out)?;
                out.extend((!is_object).then_some(b']'));
                Ok(())
            })?;
        }
        (FieldType::Struct(fields), Datum::Struct(members)) => {
            write_all(b"{}", fields.iter().zip(members), out, |(field, (_, value)), out| {
                write_string(&field.name, out);
                out.push(b':');
                write_as(&field.kind, value, out).map_err(in_field(&field.name))
            })?;
        }
        _ => write_scalar(&scalar(kind, value)?, out),
    }
    Ok(())
}

fn scalar(kind: &FieldType, value: &Datum<'_>) -> Fit<Value> {
    let decimal = |scale: i8| value.as_unscaled(scale.into()).map(|number| BASE64.encode(bytes_of(number)).into());
    let (json, wanted) = match (kind, value) {
        (FieldType::UInt64, _) => (decimal(0), "a decimal"),
        (FieldType::Decimal(_, scale), _) => (decimal(*scale), "a decimal"),
        (FieldType::Json | FieldType::Unknown, _) => {
            (value.as_text().map(Value::from), "the string that Connect has for `json`")
        }
        (_, Datum::Time(nanos) | Datum::Timestamp(nanos)) => {
            (count_of(*nanos, SECOND / 1000).map(Value::from), "Connect's milliseconds")
        }
        (_, Datum::Date(days)) => (Some((*days).into()), ""),
        (_, Datum::Bytes(bytes)) => (Some(BASE64.encode(bytes).into()), ""),
        (_, Datum::Bool(value)) => (Some((*value).into()), ""),
        (_, Datum::Int(_)) => (value.as_int::<i64>().map(Value::from), "int64"),
        (_, Datum::Float(number)) => (number.is_finite().then(|| (*number).into()), "a number in JSON"),
        _ => (value.as_text().map(Value::from), "a string"),
    };
    json.ok_or_else(|| value.unlike(wanted))
}

fn write_all<T>(
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>) -> Fit<()>,
) -> Fit<()> {
    let mut outcome = Ok(());
    crate::cell::write_all(brackets, items, out, |item, out| {
        if outcome.is_ok() {
            outcome = write(item, out);
        }
    });
    outcome
}
