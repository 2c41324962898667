use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, StructArray, new_null_array};
use hybrid_source::{Error, Result};

use super::Datums;
use super::registry::SchemaId;
use crate::batch::arrow_bug;
use crate::conform::conform_struct;
use crate::fault::Fault;
use crate::fields::Fields;
use crate::types::{Field, FieldType};
use crate::widen::{OtherCase, make_room};
use crate::{OnError, RecordSchema};

/// What the messages of one batch may unpack to.
const MOST_UNPACKED: u64 = 512 << 20;

/// The registry's id of a writer schema, or `None` for the one in the settings.
type Writer = Option<SchemaId>;

const NO_SCHEMA: &str = "check value.registry, and run again once it has the schema; if the message was not written \
                         with this registry, set value.on_error = \"skip_all\" to go on without all that cannot be decoded";

/// The topic of a row, if it is known.
pub(crate) type TopicOf<'a> = &'a dyn Fn(usize) -> Option<&'a str>;

pub(crate) struct MessageDecoder {
    schema: RecordSchema,
    decoders: HashMap<Writer, Datums>,
    unpacked: u64,
}

/// Consecutive messages of one writer schema, in its own columns. Tombstones and bad messages have none.
type Run = (Range<usize>, Option<StructArray>);

impl MessageDecoder {
    pub(crate) fn new(schema: &RecordSchema) -> Self {
        Self { schema: schema.clone(), decoders: HashMap::new(), unpacked: 0 }
    }

    pub(crate) fn decode(
        &mut self,
        messages: &BinaryArray,
        topic: TopicOf<'_>,
        faults: &mut Vec<Fault>,
    ) -> Result<(ArrayRef, Fields)> {
        let runs = self.runs(messages, topic, faults)?;
        let tables: Vec<_> = runs.iter().filter_map(|(_, table)| table.clone()).collect();
        let room = make_room(&self.schema, &tables, OtherCase::Capitals);
        let fields = room.as_ref().map_or_else(|_| self.schema.value_fields(), Fields::clone);
        let target = FieldType::Struct(fields.to_vec()).arrow();
        let mut pieces = vec![new_null_array(&target, 0)];
        for (rows, table) in runs {
            let Some(table) = table else {
                pieces.push(new_null_array(&target, rows.len()));
                continue;
            };
            if let Some(Ok(piece)) = room.is_ok().then(|| conform_struct(&table, &fields)) {
                pieces.push(piece);
                continue;
            }
            for (index, row) in rows.enumerate() {
                let own = table.slice(index, 1);
                let piece = make_room(&self.schema, std::slice::from_ref(&own), OtherCase::Capitals)
                    .and_then(|_| conform_struct(&own, &fields).map_err(|reason| Fault::new(row, reason)));
                pieces.push(piece.unwrap_or_else(|mut fault| {
                    fault.row = row;
                    faults.push(fault);
                    new_null_array(&target, 1)
                }));
            }
        }
        let values =
            arrow::compute::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(arrow_bug)?;
        Ok((values, fields))
    }

    fn runs(&mut self, messages: &BinaryArray, topic: TopicOf<'_>, faults: &mut Vec<Fault>) -> Result<Vec<Run>> {
        let prefix = if has_registry(&self.schema) { 5 } else { 0 };
        let kind = |row| messages.is_valid(row).then(|| (messages.value(row).get(..prefix), topic(row)));
        let (mut runs, mut start) = (Vec::new(), 0);
        self.unpacked = 0;
        while start < messages.len() {
            let end = (start..messages.len()).find(|&row| kind(row) != kind(start)).unwrap_or(messages.len());
            if messages.is_null(start) {
                runs.push((start..end, None));
            } else if let Ok(table) = self.decode_run(messages, start..end, topic(start))? {
                runs.push((start..end, Some(table)));
            } else {
                for row in start..end {
                    let table = self.decode_run(messages, row..row + 1, topic(row))?;
                    runs.push((row..row + 1, table.map_err(|fault| faults.push(fault)).ok()));
                }
            }
            start = end;
        }
        Ok(runs)
    }

    /// The inner error is a fault of the messages; the outer one is the settings' or the registry's.
    fn decode_run(
        &mut self,
        messages: &BinaryArray,
        rows: Range<usize>,
        topic: Option<&str>,
    ) -> Result<Result<StructArray, Fault>> {
        let first = rows.start;
        let bad = |reason: String| Fault::new(first, reason).suggesting(advice(messages.value(first)));
        let (writer, prefix) = match writer_of(messages.value(first), topic, &self.schema) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(bad(reason))),
        };
        let datums = match self.decoders.entry(writer.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => match schema_of(&writer, &self.schema)?.map(|text| Datums::new(&text)) {
                Some(Ok(datums)) => slot.insert(datums),
                Some(Err(reason)) => return Ok(Err(bad(reason))),
                None => return Ok(Err(missing(first, &writer, &self.schema))),
            },
        };
        let mut pushed = Ok(());
        for datum in rows.map(|row| &messages.value(row)[prefix..]) {
            pushed = datums.push(datum).and_then(|length| match datum.len() - length {
                0 => Ok(()),
                extra => Err(format!(
                    "{extra} bytes follow the Avro record, so it has another schema or a registry's prefix"
                )),
            });
            if self.unpacked + datums.unpacked > MOST_UNPACKED {
                let limit = MOST_UNPACKED >> 20;
                return Err(Error::data(format!(
                    "a batch of Avro messages unpacks to more than the limit of {limit} MiB"
                ))
                .with_help("set value.format = \"bytes\", and decode them one at a time"));
            }
            if pushed.is_err() {
                break;
            }
        }
        self.unpacked += if pushed.is_ok() { datums.unpacked } else { 0 };
        let decoded = pushed.and_then(|()| datums.finish());
        if decoded.is_err() {
            self.decoders.remove(&writer);
        }
        Ok(decoded.map_err(bad).and_then(|table| match self.schema.knows_any(table.column_names()) {
            true => Ok(table),
            false => Err(bad("it has none of the schema's fields".into())),
        }))
    }
}

fn advice(message: &[u8]) -> Option<&'static str> {
    let is_json = message.starts_with(b"{") && crate::json::infer(message).is_ok();
    is_json.then_some("the messages are JSON; set value.format = \"json\"")
}

fn has_registry(schema: &RecordSchema) -> bool {
    schema.options().is_some_and(|options| options.registry.is_some())
}

fn writer_of(message: &[u8], topic: Option<&str>, schema: &RecordSchema) -> Result<(Writer, usize), String> {
    match *message {
        _ if !has_registry(schema) => Ok((None, 0)),
        [0, a, b, c, d, ..] => {
            let topic = topic.or(schema.default_topic()).map(str::to_owned);
            Ok((Some(SchemaId { topic, id: u32::from_be_bytes([a, b, c, d]) }), 5))
        }
        _ => Err("it lacks the schema registry's five-byte prefix; for plain Avro, set value.schema instead".into()),
    }
}

/// `None` if the registry does not have it.
fn schema_of(writer: &Writer, schema: &RecordSchema) -> Result<Option<Arc<str>>> {
    let options = schema.options();
    if let Some((id, registry)) = writer.as_ref().zip(options.and_then(|options| options.registry.as_ref())) {
        return schema.avro_schemas().get(registry, id);
    }
    let given = options.and_then(|options| options.avro_schema.as_deref());
    given
        .map(|text| Some(text.into()))
        .ok_or_else(|| Error::config("Avro messages need value.schema or value.registry"))
}

/// The fault may well be the registry's, so only `skip_all` gives the record up.
fn missing(row: usize, writer: &Writer, schema: &RecordSchema) -> Fault {
    let reason = format!("the schema registry has no schema {}", writer.as_ref().map_or(0, |writer| writer.id));
    match schema.on_error() {
        OnError::SkipAll => Fault::new(row, reason),
        _ => Fault::unskippable(row, reason, NO_SCHEMA),
    }
}

/// None, if the message is bad.
pub(crate) fn fields_of_message(message: &[u8], topic: Option<&str>, schema: &RecordSchema) -> Result<Vec<Field>> {
    let Ok((writer, _)) = writer_of(message, topic, schema) else { return Ok(Vec::new()) };
    let datums = schema_of(&writer, schema)?.and_then(|text| Datums::new(&text).ok());
    Ok(datums.map(|datums| datums.fields()).unwrap_or_default())
}
