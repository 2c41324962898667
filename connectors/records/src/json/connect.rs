//! Kafka Connect's JSON with schemas: `{"schema": ..., "payload": ...}`.
//!
//! The payload is plain JSON but for its decimals, which are in base64 with their scale in the schema.

use arrow::array::{BinaryArray, BinaryBuilder};
use serde_json::Value;

use super::scan::{Scanned, Scanner, excerpt};
use super::{infer, scalar};
use crate::fault::Fault;
use crate::types::{Field, FieldType};

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const PLAIN: &str = "if the messages have no envelope, set value.format = \"json\"";

/// The texts of an envelope's schema and payload.
fn parts(message: &[u8]) -> Scanned<(&[u8], &[u8])> {
    let (mut json, mut schema, mut payload, mut has_others) = (Scanner::new(message), None, None, false);
    if json.peek() == b'{' {
        json.each(|json| {
            let (name, text) = (json.name()?, json.raw()?);
            match &*name {
                b"schema" => schema = Some(text),
                b"payload" => payload = Some(text),
                _ => has_others = true,
            }
            Ok(())
        })?;
    } else {
        json.raw()?;
    }
    json.end()?;
    let parts = schema.zip(payload).filter(|(schema, _)| !has_others && matches!(schema[0], b'{' | b'n'));
    parts.ok_or_else(|| "it is not an envelope of only `schema` and `payload`".into())
}

/// Whether the message is an object of `schema` and `payload`.
pub fn is_envelope(message: &[u8]) -> bool {
    parts(message).is_ok()
}

/// Whether the values are bytes, and each is an envelope.
pub fn are_envelopes(records: &crate::Records) -> bool {
    let values = arrow::array::AsArray::as_binary_opt::<i32>(records.values());
    values.is_some_and(|values| values.iter().all(|value| value.is_some_and(is_envelope)))
}

/// The payload's fields, with the schema's decimals. None, if the message is bad.
pub(crate) fn fields_of(message: &[u8]) -> Vec<Field> {
    let Ok((schema, payload)) = parts(message) else { return Vec::new() };
    let mut kind = infer(payload).unwrap_or(FieldType::Unknown);
    mark_decimals(&mut kind, &serde_json::from_slice(schema).unwrap_or_default());
    if let FieldType::Struct(fields) = kind { fields } else { Vec::new() }
}

fn scale_of(schema: &Value) -> Option<i8> {
    schema["parameters"]["scale"].as_str().filter(|_| schema["name"] == DECIMAL)?.parse().ok()
}

/// The schema of a struct's field, or of any value of a map.
fn member_of<'a>(schema: &'a Value, name: &[u8]) -> &'a Value {
    let is_named = |field: &&Value| field["field"].as_str().is_some_and(|own| own.as_bytes() == name);
    schema["fields"].as_array().and_then(|fields| fields.iter().find(is_named)).unwrap_or(&schema["values"])
}

fn mark_decimals(kind: &mut FieldType, schema: &Value) {
    match kind {
        _ if let Some(scale @ 0..=38) = scale_of(schema) => *kind = FieldType::Decimal(38, scale),
        FieldType::Struct(fields) => {
            fields
                .iter_mut()
                .for_each(|field| mark_decimals(&mut field.kind, member_of(schema, field.name.as_bytes())));
        }
        FieldType::List(item) => mark_decimals(item, &schema["items"]),
        _ => {}
    }
}

/// Takes the payloads out of envelopes.
#[derive(Default)]
pub(super) struct Envelopes {
    /// The last schema's text, and the schema itself if it has a decimal.
    last: (Vec<u8>, Option<Value>),
}

impl Envelopes {
    /// A null payload is a tombstone. Decimals become numbers, each with the scale of its own message.
    pub(super) fn payloads(&mut self, messages: &BinaryArray, faults: &mut Vec<Fault>) -> BinaryArray {
        let (mut payloads, mut payload) = (BinaryBuilder::new(), Vec::new());
        for (row, message) in messages.iter().enumerate() {
            payload.clear();
            match message.map(|message| (message, self.write_payload(message, &mut payload))) {
                Some((_, Ok(()))) => payloads.append_value(&payload),
                Some((message, Err(reason))) => {
                    faults
                        .push(Fault::new(row, reason).suggesting(super::messages::advice_for(message).or(Some(PLAIN))));
                    payloads.append_null();
                }
                None => payloads.append_null(),
            }
        }
        payloads.finish()
    }

    fn write_payload(&mut self, message: &[u8], out: &mut Vec<u8>) -> Scanned<()> {
        let (schema, payload) = parts(message)?;
        if self.last.0 != schema {
            let has_decimal = memchr::memmem::find(schema, DECIMAL.as_bytes()).is_some();
            let parsed = has_decimal.then(|| serde_json::from_slice(schema)).transpose();
            self.last = (schema.to_vec(), parsed.map_err(|error| format!("its schema is not valid JSON: {error}"))?);
        }
        match &self.last.1 {
            Some(schema) => write_with_numbers(&mut Scanner::new(payload), schema, out),
            None => {
                out.extend(payload);
                Ok(())
            }
        }
    }
}

fn write_with_numbers(json: &mut Scanner<'_>, schema: &Value, out: &mut Vec<u8>) -> Scanned<()> {
    let first = json.peek();
    if let (b'"', Some(scale)) = (first, scale_of(schema)) {
        let text = json.string()?;
        let unscaled = scalar::unscaled(&text).ok_or_else(|| format!("`{}` is not a decimal", excerpt(&text)))?;
        out.extend(with_point(&unscaled.to_string(), scale).bytes());
        return Ok(());
    }
    if !matches!(first, b'{' | b'[') {
        return json.raw().map(|text| out.extend(text));
    }
    out.push(first);
    json.each(|json| {
        let mut inner = &schema["items"];
        if first == b'{' {
            let name = json.raw()?;
            json.expect(b':', "`:`")?;
            out.extend([name, b":"].concat());
            inner = member_of(schema, &Scanner::new(name).string()?);
        }
        write_with_numbers(json, inner, out).map(|()| out.push(b','))
    })?;
    out.pop_if(|last| *last == b',');
    out.push(if first == b'{' { b'}' } else { b']' });
    Ok(())
}

fn with_point(unscaled: &str, scale: i8) -> String {
    let scale = match usize::try_from(scale) {
        Ok(0) => return unscaled.into(),
        Ok(scale) => scale,
        Err(_) => return format!("{unscaled}e{}", scale.unsigned_abs()),
    };
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, decimals) = digits.split_at(digits.len() - scale);
    format!("{sign}{whole}.{decimals}")
}
