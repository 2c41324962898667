use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, StructArray, new_null_array};
use hybrid_source::{Error, Result};

use super::Datums;
use crate::RecordSchema;
use crate::record::batch::arrow_bug;
use crate::record::conform::conform_struct;
use crate::record::fault::Fault;
use crate::record::fields::Fields;
use crate::record::types::{Field, FieldType};
use crate::record::widen::{OtherCase, make_room};

/// What the messages of one batch may unpack to.
const MOST_UNPACKED: u64 = 512 << 20;

/// The registry's id of a writer schema, or `None` for the one in the settings.
type Writer = Option<u32>;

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

    pub(crate) fn decode(&mut self, messages: &BinaryArray, faults: &mut Vec<Fault>) -> Result<(ArrayRef, Fields)> {
        let runs = self.runs(messages, faults)?;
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

    fn runs(&mut self, messages: &BinaryArray, faults: &mut Vec<Fault>) -> Result<Vec<Run>> {
        let prefix = if has_registry(&self.schema) { 5 } else { 0 };
        let kind = |row| messages.is_valid(row).then(|| messages.value(row).get(..prefix));
        let (mut runs, mut start) = (Vec::new(), 0);
        self.unpacked = 0;
        while start < messages.len() {
            let end = (start..messages.len()).find(|&row| kind(row) != kind(start)).unwrap_or(messages.len());
            if messages.is_null(start) {
                runs.push((start..end, None));
            } else if let Ok(table) = self.decode_run(messages, start..end)? {
                runs.push((start..end, Some(table)));
            } else {
                for row in start..end {
                    let table = self.decode_run(messages, row..row + 1)?;
                    let bad =
                        |reason: &String| faults.push(Fault::new(row, reason).suggesting(advice(messages.value(row))));
                    runs.push((row..row + 1, table.inspect_err(bad).ok()));
                }
            }
            start = end;
        }
        Ok(runs)
    }

    /// The inner error is a fault of the messages; the outer one is the settings' or the registry's.
    fn decode_run(&mut self, messages: &BinaryArray, rows: Range<usize>) -> Result<Result<StructArray, String>> {
        let (writer, prefix) = match writer_of(messages.value(rows.start), &self.schema) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(reason)),
        };
        let datums = match self.decoders.entry(writer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => match open(writer, &self.schema)? {
                Ok(datums) => slot.insert(datums),
                Err(reason) => return Ok(Err(reason)),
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
        Ok(decoded.and_then(|table| match self.schema.knows_any(table.column_names()) {
            true => Ok(table),
            false => Err("it has none of the schema's fields".into()),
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

fn writer_of(message: &[u8], schema: &RecordSchema) -> Result<(Writer, usize), String> {
    match *message {
        _ if !has_registry(schema) => Ok((None, 0)),
        [0, a, b, c, d, ..] => Ok((Some(u32::from_be_bytes([a, b, c, d])), 5)),
        _ => Err("it lacks the schema registry's five-byte prefix; for plain Avro, set value.schema instead".into()),
    }
}

fn open(writer: Writer, schema: &RecordSchema) -> Result<Result<Datums, String>> {
    let options = schema.options();
    let text: Arc<str> =
        match (writer.zip(options.and_then(|o| o.registry.as_ref())), options.and_then(|o| o.avro_schema.as_deref())) {
            (Some((id, registry)), _) => match schema.avro_schemas().get(registry, id)? {
                Some(text) => text,
                None => return Ok(Err(format!("the schema registry has no schema {id}"))),
            },
            (None, Some(text)) => text.into(),
            (None, None) => return Err(Error::config("Avro messages need value.schema or value.registry")),
        };
    Ok(Datums::new(&text))
}

/// None, if the message is bad.
pub(crate) fn fields_of_message(message: &[u8], schema: &RecordSchema) -> Result<Vec<Field>> {
    let Ok((writer, _)) = writer_of(message, schema) else { return Ok(Vec::new()) };
    Ok(open(writer, schema)?.map(|datums| datums.fields()).unwrap_or_default())
}
