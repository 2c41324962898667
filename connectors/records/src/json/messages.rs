//! Values that are JSON objects, from a topic or from a file that holds them as bytes.

use arrow::array::{Array, ArrayRef, BinaryArray};
use hybrid_source::{Error, Result};

use super::connect::{self, Envelopes};
use super::scan::{Scanned, Scanner};
use super::{Column, Layout, Object, RowDecoder};
use crate::fault::Fault;
use crate::fields::Fields;
use crate::types::Field;
use crate::widen::OtherCase;
use crate::{RecordSchema, ValueFormat};

const FRAMED: &str = "the messages begin as those of a schema registry do; set value.registry, and value.format to \
                      \"avro\", \"protobuf\" or \"json\"";
const BINARY: &str = "the messages are not text; set value.format = \"avro\" or \"protobuf\" and value.schema, and for \
                      anything else, value.format = \"bytes\"";
const ENVELOPED: &str = "the messages are Kafka Connect's envelopes; set value.format = \"connect-json\"";

/// Decodes messages whose values are JSON.
pub struct MessageDecoder {
    rows: RowDecoder<Messages>,
    envelopes: Option<Envelopes>,
}

impl MessageDecoder {
    pub(crate) fn new(schema: &RecordSchema) -> Self {
        let envelopes = (schema.decoding() == ValueFormat::ConnectJson).then(Envelopes::default);
        Self { rows: RowDecoder::new(Messages, schema), envelopes }
    }

    pub(crate) fn decode(&mut self, messages: &BinaryArray, faults: &mut Vec<Fault>) -> Result<(ArrayRef, Fields)> {
        let payloads = self.envelopes.as_mut().map(|envelopes| envelopes.payloads(messages, faults));
        let messages = payloads.as_ref().unwrap_or(messages);
        let span = |(row, ends): (usize, &[i32])| ends[0] as usize..ends[usize::from(messages.is_valid(row))] as usize;
        let rows: Vec<_> = messages.value_offsets().windows(2).enumerate().map(span).collect();
        self.rows.refresh();
        self.rows.push(messages.value_data(), &rows, faults);
        // A tombstone and an empty message both have no text, and only the second is bad.
        let is_empty = |row: &usize| rows[*row].is_empty() && messages.is_valid(*row);
        faults.extend((0..rows.len()).filter(is_empty).map(|row| Fault::new(row, "not valid JSON: it is empty")));
        Ok((self.rows.finish().map_err(Error::data)?, self.rows.fields().clone()))
    }
}

struct Messages;

impl Layout for Messages {
    const CASE: OtherCase = OtherCase::Capitals;

    fn column(&self, schema: &RecordSchema, fields: &[Field]) -> Column {
        Column::object(Object::of_value(schema, fields, Self::CASE))
    }

    fn push(&self, column: &mut Column, row: &[u8]) -> Scanned<()> {
        column.push_json(if row.is_empty() { b"null" } else { row })
    }

    fn salvage(&self, column: &mut Column, _: &[u8]) {
        column.push_null();
    }

    /// A message that shares no field with the schema is more likely in another format than a new kind of record.
    fn value<'a>(&self, row: &'a [u8], schema: &RecordSchema) -> Option<&'a [u8]> {
        (!is_stranger(row, schema)).then_some(row)
    }

    fn is_field(&self, _: &str) -> bool {
        true
    }

    fn fault(&self, index: usize, row: &[u8], mut reason: String, schema: &RecordSchema) -> Fault {
        let mut mend = None;
        if is_stranger(row, schema) {
            let fields = schema.value_fields();
            let names: Vec<_> = fields.iter().take(8).map(|field| field.name.as_str()).collect();
            reason = format!("it has none of the schema's fields ({})", names.join(", "));
            mend = Some("declare its fields in value.fields (with value.infer = true to keep the others)".to_owned());
        }
        Fault::new(index, reason).suggesting(advice_for(row)).mended_by(mend)
    }
}

/// Whether it is an object with members, of which the schema knows none.
fn is_stranger(row: &[u8], schema: &RecordSchema) -> bool {
    let (mut json, mut names) = (Scanner::new(row), Vec::new());
    let note = |json: &mut Scanner<'_>| {
        names.push(String::from_utf8_lossy(&json.name()?).into_owned());
        json.raw().map(drop)
    };
    let is_object = json.peek() == b'{' && json.each(note).is_ok();
    is_object && !names.is_empty() && !schema.knows_any(names.iter().map(String::as_str))
}

/// The setting that would read a message which is not the plain JSON that was expected, if its bytes show one.
pub fn advice_for(message: &[u8]) -> Option<&'static str> {
    let is_control = |byte: &u8| *byte < b' ' && !byte.is_ascii_whitespace();
    match message.trim_ascii_start() {
        [b'{', ..] => connect::is_envelope(message).then_some(ENVELOPED),
        _ if message.len() > 5 && message[0] <= 1 => Some(FRAMED),
        _ if message.iter().any(is_control) || str::from_utf8(message).is_err() => Some(BINARY),
        _ => None,
    }
}
