//! Values whose format has a schema, Avro or Protobuf, from a topic or from a file that holds them as bytes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, BinaryArray, StructArray, new_null_array};
use hybrid_source::{Error, Result};

use crate::avro::{Datums, adopt_defaults, with_references};
use crate::batch::arrow_bug;
use crate::conform::conform_struct;
use crate::fault::Fault;
use crate::fields::Fields;
use crate::registry::framing::{SchemaId, split_path};
use crate::registry::{Language, Schema};
use crate::types::{Field, FieldType};
use crate::widen::{OtherCase, make_room};
use crate::{OnError, RecordSchema, ValueFormat, ValueOptions, protobuf};

/// What the messages of one batch may unpack to.
const MOST_UNPACKED: u64 = 512 << 20;

/// What a message's prefix says of its schema. With no id, it is the one in the settings.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Writer {
    id: Option<SchemaId>,
    subject: Option<String>,
    /// To a Protobuf message among those of its file.
    path: Vec<usize>,
}

enum Decoder {
    Avro(Box<Datums>),
    Protobuf(protobuf::Decoder),
}

const NO_SCHEMA: &str = "check value.registry, and run again once it has the schema; if the message was not written \
                         with this registry, set value.on_error = \"skip_all\" to go on without all that cannot be decoded";

/// The topic of a row, if it is known.
pub(crate) type TopicOf<'a> = &'a dyn Fn(usize) -> Option<&'a str>;

pub(crate) struct MessageDecoder {
    schema: RecordSchema,
    decoders: HashMap<Writer, Decoder>,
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
        let known_writers = self.decoders.len();
        let runs = self.runs(messages, topic, faults)?;
        let tables: Vec<_> = runs.iter().filter_map(|(_, table)| table.clone()).collect();
        let mut room = make_room(&self.schema, &tables, OtherCase::Capitals);
        // Columns do not show a default, which older messages need once a later schema has added their field.
        if room.is_ok() && self.decoders.len() > known_writers && self.schema.decoding() == ValueFormat::Avro {
            let mut writers = Vec::from_iter(&self.decoders);
            writers.sort_by_key(|(writer, _)| std::cmp::Reverse(writer.id.map(|id| id.prefix())));
            self.schema.widen(|fields| writers.iter().for_each(|(_, own)| adopt_defaults(fields, &own.fields())));
            room = make_room(&self.schema, &tables, OtherCase::Capitals);
        }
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
        let (mut runs, mut start) = (Vec::new(), 0);
        self.unpacked = 0;
        while start < messages.len() {
            let first = messages.value(start);
            let prefix = writer_of(first, None, &self.schema).map_or(first, |(_, length)| &first[..length]);
            let is_alike = |row| {
                messages.is_valid(row) == messages.is_valid(start)
                    && (messages.is_null(row) || messages.value(row).starts_with(prefix))
                    && topic(row) == topic(start)
            };
            let end = (start..messages.len()).find(|&row| !is_alike(row)).unwrap_or(messages.len());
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
        let bad = |reason: String| Fault::new(first, reason).suggesting(advice(messages.value(first), &self.schema));
        let (writer, prefix) = match writer_of(messages.value(first), topic, &self.schema) {
            Ok(found) => found,
            Err(reason) => return Ok(Err(bad(reason))),
        };
        let decoder = match self.decoders.entry(writer.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => match decoder_of(&writer, &self.schema)? {
                Some(Ok(decoder)) => slot.insert(decoder),
                Some(Err(reason)) => return Ok(Err(bad(reason))),
                None => return Ok(Err(missing(first, &writer, &self.schema))),
            },
        };
        let (mut pushed, mut unpacked) = (Ok(()), self.unpacked);
        for row in rows {
            pushed = decoder.push(&messages.value(row)[prefix..]).map(|bytes| unpacked += bytes);
            if unpacked > MOST_UNPACKED {
                let limit = MOST_UNPACKED >> 20;
                return Err(Error::data(format!("a batch of messages unpacks to more than the limit of {limit} MiB"))
                    .with_help("set value.format = \"bytes\", and decode them one at a time"));
            }
            if pushed.is_err() {
                break;
            }
        }
        if pushed.is_ok() {
            self.unpacked = unpacked;
        }
        let decoded = pushed.and_then(|()| decoder.finish());
        match decoder {
            _ if decoded.is_ok() => {}
            Decoder::Avro(_) => drop(self.decoders.remove(&writer)),
            Decoder::Protobuf(decoder) => decoder.forget(),
        }
        Ok(decoded.map_err(bad).and_then(|table| match self.schema.knows_any(table.column_names()) {
            true => Ok(table),
            false => Err(bad("it has none of the schema's fields".into())),
        }))
    }
}

impl Decoder {
    /// Gives about how many bytes the message unpacks to.
    fn push(&mut self, message: &[u8]) -> Result<u64, String> {
        let datums = match self {
            Self::Protobuf(decoder) => return decoder.push(message),
            Self::Avro(datums) => datums,
        };
        let before = datums.unpacked;
        match message.len() - datums.push(message)? {
            0 => Ok(datums.unpacked - before),
            extra => {
                Err(format!("{extra} bytes follow the Avro record, so it has another schema or a registry's prefix"))
            }
        }
    }

    fn finish(&mut self) -> Result<StructArray, String> {
        match self {
            Self::Avro(datums) => datums.finish(),
            Self::Protobuf(decoder) => decoder.finish(),
        }
    }

    fn fields(&self) -> Vec<Field> {
        match self {
            Self::Avro(datums) => datums.fields(),
            Self::Protobuf(decoder) => decoder.fields(),
        }
    }

    /// That of the schema in the settings, if there is one.
    fn given(options: &ValueOptions, is_projected: bool) -> Option<Result<Self, String>> {
        match (&options.avro_schema, &options.protobuf) {
            (Some(text), _) => Some(Datums::new(text).map(Box::new).map(Self::Avro)),
            (_, Some(message)) => {
                Some(protobuf::Decoder::new(message.descriptor.clone(), is_projected).map(Self::Protobuf))
            }
            _ => None,
        }
    }

    fn of(schema: &Schema, path: &[usize]) -> Result<Self, String> {
        match schema.language {
            Language::Protobuf => {
                protobuf::Decoder::new(protobuf::message_at(schema, path)?, false).map(Self::Protobuf)
            }
            _ if schema.references.is_empty() => Datums::new(&schema.text).map(Box::new).map(Self::Avro),
            _ => Datums::new(&with_references(schema)?.to_string()).map(Box::new).map(Self::Avro),
        }
    }
}

fn advice(message: &[u8], schema: &RecordSchema) -> Option<&'static str> {
    if message.starts_with(b"{") && crate::json::infer(message).is_ok() {
        return Some("the messages are JSON; set value.format = \"json\"");
    }
    // No Protobuf message begins with 0 or 1.
    (schema.decoding() == ValueFormat::Protobuf && !schema.has_registry()).then(|| match SchemaId::split(message) {
        Some(_) => "the messages have a schema registry's prefix; set value.registry",
        None => "check value.schema and value.message",
    })
}

/// With the length of the prefix.
fn writer_of(message: &[u8], topic: Option<&str>, schema: &RecordSchema) -> Result<(Writer, usize), String> {
    if !schema.has_registry() {
        return Ok((Writer::default(), 0));
    }
    let unframed =
        || format!("it lacks the schema registry's prefix; for plain {}, set only value.schema", schema.decoding());
    let (id, rest) = SchemaId::split(message).ok_or_else(unframed)?;
    let (path, rest) = match schema.decoding() {
        // Where it has no path, the registry's schema says why.
        ValueFormat::Protobuf => split_path(rest).unwrap_or((Vec::new(), rest)),
        _ => (Vec::new(), rest),
    };
    let subject = topic.or(schema.default_topic()).map(|topic| format!("{topic}-value"));
    Ok((Writer { id: Some(id), subject, path }, message.len() - rest.len()))
}

/// `None` if the registry does not have the schema. The inner error is the schema's own fault.
fn decoder_of(writer: &Writer, schema: &RecordSchema) -> Result<Option<Result<Decoder, String>>> {
    let (options, format) = (schema.options(), schema.decoding());
    let Some((id, registry)) = writer.id.zip(options.and_then(|options| options.registry.as_ref())) else {
        let given = options.and_then(|options| Decoder::given(options, schema.is_projected()));
        let name = if format == ValueFormat::Avro { "Avro" } else { "Protobuf" };
        return given
            .map(Some)
            .ok_or_else(|| Error::config(format!("{name} messages need value.schema or value.registry")));
    };
    let Some(found) = schema.writer_schemas().get(registry, id, writer.subject.as_deref())? else { return Ok(None) };
    let language = found.language.name().to_lowercase();
    if language != format.to_string() {
        return Err(Error::config(format!(
            "the registry's schema {id} is {language}, and value.format is \"{format}\""
        ))
        .with_help(format!("set value.format = \"{language}\"")));
    }
    let decoder = Decoder::of(&found, &writer.path);
    if let (Ok(Decoder::Protobuf(decoder)), Some(subject)) = (&decoder, &writer.subject) {
        schema.writer_schemas().note_message(subject, decoder.name());
    }
    Ok(Some(decoder))
}

/// The fault may well be the registry's, so only `skip_all` gives the record up.
fn missing(row: usize, writer: &Writer, schema: &RecordSchema) -> Fault {
    let reason = format!("the schema registry has no schema {}", writer.id.unwrap_or(SchemaId::Number(0)));
    match schema.on_error() {
        OnError::SkipAll => Fault::new(row, reason),
        _ => Fault::unskippable(row, reason, NO_SCHEMA),
    }
}

/// None, if the message is bad.
pub(crate) fn fields_of_message(message: &[u8], topic: Option<&str>, schema: &RecordSchema) -> Result<Vec<Field>> {
    let Ok((writer, _)) = writer_of(message, topic, schema) else { return Ok(Vec::new()) };
    Ok(decoder_of(&writer, schema)?.and_then(Result::ok).map(|decoder| decoder.fields()).unwrap_or_default())
}

/// Those of the schema in the settings, if there is one.
pub(crate) fn given_fields(options: &ValueOptions) -> Result<Option<Vec<Field>>> {
    let decoder = Decoder::given(options, false).transpose().map_err(Error::config)?;
    Ok(decoder.map(|decoder| decoder.fields()))
}
