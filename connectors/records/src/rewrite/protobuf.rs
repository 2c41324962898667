//! Writes values as Protobuf messages. A value that would change, or a field that would be lost, is an error.

use chrono::{Datelike, NaiveDate};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};

use super::datum::{Datum, Fit, SECOND, bytes_of, in_field};
use crate::protobuf::{ANY_VALUE, DECIMAL, TIMESTAMP};

const NULL_VALUE: &str = "google.protobuf.NullValue";

/// A library's message keeps a map in no fixed order, and the same record must give the same bytes each time.
pub(super) fn write(message: &MessageDescriptor, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    let member = |name: &'static str, value| (name.into(), value);
    match message.full_name() {
        TIMESTAMP if let Some(nanos) = value.as_timestamp() => {
            let (seconds, nanos) = (Datum::Int(nanos.div_euclid(SECOND)), Datum::Int(nanos.rem_euclid(SECOND)));
            write_fields(message, &Datum::Struct(vec![member("seconds", seconds), member("nanos", nanos)]), out)
        }
        DECIMAL if let Some((digits, scale)) = value.as_decimal() => {
            let (bytes, scale) = (bytes_of(digits), Datum::Int(scale.into()));
            write_fields(
                message,
                &Datum::Struct(vec![member("value", Datum::Bytes(&bytes)), member("scale", scale)]),
                out,
            )
        }
        "google.type.Date" if let Some(date) = value.as_days().and_then(date_of) => {
            let parts = [("year", date.year().into()), ("month", date.month().into()), ("day", date.day().into())];
            write_fields(message, &Datum::Struct(parts.map(|(name, part)| member(name, Datum::Int(part))).into()), out)
        }
        "google.protobuf.Struct" => write_fields(message, &Datum::Struct(vec![member("fields", value.clone())]), out),
        "google.protobuf.ListValue" => {
            write_fields(message, &Datum::Struct(vec![member("values", value.clone())]), out)
        }
        ANY_VALUE => {
            let kind = match value {
                Datum::Null | Datum::JsonNull => member("null_value", Datum::Int(0)),
                Datum::Bool(_) => member("bool_value", value.clone()),
                Datum::Text(_) | Datum::JsonText(_) => member("string_value", value.clone()),
                Datum::List(_) => member("list_value", value.clone()),
                Datum::Struct(_) | Datum::Map(_) => member("struct_value", value.clone()),
                _ => member("number_value", value.clone()),
            };
            write_fields(message, &Datum::Struct(vec![kind]), out)
        }
        // JSON has a spelling of its own for wrappers, durations and the like.
        name if name.starts_with("google.protobuf.") && !matches!(value, Datum::Struct(_)) => {
            if message.fields().len() == 1 && message.get_field_by_name("value").is_some() {
                return write_fields(message, &Datum::Struct(vec![member("value", value.clone())]), out);
            }
            let parsed = DynamicMessage::deserialize(message.clone(), serde_json::Value::from(value.as_text()));
            parsed.map(|parsed| out.extend(parsed.encode_to_vec())).map_err(|_| value.unlike(&format!("`{name}`")))
        }
        _ => write_fields(message, value, out),
    }
}

fn write_fields(message: &MessageDescriptor, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    let fields = Vec::from_iter(message.fields());
    let members = value.members_for(&Vec::from_iter(fields.iter().map(FieldDescriptor::name)), message.full_name())?;
    let mut chosen = Vec::new();
    for (field, member) in fields.iter().zip(members) {
        let Some(member) = member.filter(|member| !member.is_null() || holds_null(field, member)) else {
            if field.is_required() {
                return Err(format!("it lacks the required field `{}`", field.name()));
            }
            continue;
        };
        if let Some(group) = field.containing_oneof() {
            if chosen.contains(&group) {
                return Err(format!("it has two fields of the oneof `{}`", group.name()));
            }
            chosen.push(group);
        }
        write_field(field, member, out).map_err(in_field(field.name()))?;
    }
    Ok(())
}

/// In JSON, null is a value of two types, and otherwise leaves a field unset.
fn holds_null(field: &FieldDescriptor, value: &Datum<'_>) -> bool {
    let has_null = match field.kind() {
        Kind::Message(message) => message.full_name() == ANY_VALUE,
        Kind::Enum(names) => names.full_name() == NULL_VALUE,
        _ => false,
    };
    has_null && !field.is_list() && matches!(value, Datum::JsonNull)
}

fn date_of(days: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days.try_into().ok()?).filter(|date| (1..=9999).contains(&date.year()))
}

fn write_field(field: &FieldDescriptor, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    let (kind, start) = (field.kind(), out.len());
    match (&kind, value) {
        (Kind::Message(entry), _) if field.is_map() => {
            let (key_field, value_field) = (entry.map_entry_key_field(), entry.map_entry_value_field());
            for (key, value) in value.as_entries().ok_or_else(|| value.unlike("a map"))? {
                // JSON spells every key as a string.
                let key = match key {
                    Datum::JsonText(text) if key_field.kind() != Kind::String => Datum::of_json(text.as_bytes())?,
                    key => key,
                };
                let mut pair = Vec::new();
                write_tagged(&key_field, &key, &mut pair)?;
                write_tagged(&value_field, value, &mut pair)?;
                encode_key(field.number(), WireType::LengthDelimited, out);
                write_counted(&pair, out);
            }
        }
        (_, Datum::List(items)) if field.is_list() && field.is_packed() && !items.is_empty() => {
            let mut packed = Vec::new();
            items.iter().try_for_each(|item| write_scalar(&kind, item, &mut packed))?;
            encode_key(field.number(), WireType::LengthDelimited, out);
            write_counted(&packed, out);
        }
        (_, Datum::List(items)) if field.is_list() => {
            items.iter().try_for_each(|item| write_tagged(field, item, out))?
        }
        _ if field.is_list() => return Err(value.unlike("a repeated field")),
        _ => {
            write_tagged(field, value, out)?;
            // Each default is all zeros on the wire, and is left out.
            let payload = &out[start + prost::encoding::key_len(field.number())..];
            if !field.supports_presence() && payload.iter().all(|byte| *byte == 0) {
                out.truncate(start);
            }
        }
    }
    Ok(())
}

fn write_tagged(field: &FieldDescriptor, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    let Kind::Message(message) = field.kind() else {
        encode_key(field.number(), field.kind().wire_type(), out);
        return write_scalar(&field.kind(), value, out);
    };
    if field.is_group() {
        encode_key(field.number(), WireType::StartGroup, out);
        write(&message, value, out)?;
        encode_key(field.number(), WireType::EndGroup, out);
        return Ok(());
    }
    let mut inner = Vec::new();
    write(&message, value, &mut inner)?;
    encode_key(field.number(), WireType::LengthDelimited, out);
    write_counted(&inner, out);
    Ok(())
}

fn write_scalar(kind: &Kind, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
    let zigzag = |number: i64| ((number << 1) ^ (number >> 63)).cast_unsigned();
    let mut write = || {
        match kind {
            Kind::Double => out.extend(value.as_f64()?.to_le_bytes()),
            Kind::Float => out.extend(value.as_f32()?.to_le_bytes()),
            Kind::Int32 => encode_varint(i64::from(value.as_int::<i32>()?).cast_unsigned(), out),
            Kind::Int64 => encode_varint(value.as_int::<i64>()?.cast_unsigned(), out),
            Kind::Uint32 => encode_varint(value.as_int::<u32>()?.into(), out),
            Kind::Uint64 => encode_varint(value.as_int()?, out),
            Kind::Sint32 => encode_varint(zigzag(value.as_int::<i32>()?.into()), out),
            Kind::Sint64 => encode_varint(zigzag(value.as_int()?), out),
            Kind::Fixed32 => out.extend(value.as_int::<u32>()?.to_le_bytes()),
            Kind::Fixed64 => out.extend(value.as_int::<u64>()?.to_le_bytes()),
            Kind::Sfixed32 => out.extend(value.as_int::<i32>()?.to_le_bytes()),
            Kind::Sfixed64 => out.extend(value.as_int::<i64>()?.to_le_bytes()),
            Kind::Bool => out.push(value.as_bool()?.into()),
            Kind::String => write_counted(value.as_string()?.as_bytes(), out),
            Kind::Bytes => write_counted(&value.as_bytes()?, out),
            Kind::Enum(names) if names.full_name() == NULL_VALUE && matches!(value, Datum::JsonNull) => out.push(0),
            Kind::Enum(names) => {
                let named = |name| names.get_value_by_name(name).map(|own| own.number()).or(name.parse().ok());
                let number: i32 = value.as_text().map_or_else(|| value.as_int(), named)?;
                encode_varint(i64::from(number).cast_unsigned(), out);
            }
            Kind::Message(_) => return None,
        }
        Some(())
    };
    write().ok_or_else(|| value.unlike(&format!("{kind:?}")))
}

fn write_counted(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}
