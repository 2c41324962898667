//! Finds the schema in which a topic's columns are written, and writes them.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, BinaryBuilder};
use hybrid_source::{Batch, Error, Result};

use super::datum::{Datum, Fit};
use super::read_back::{ReadBack, digests_of_columns};
use super::subjects::{Subjects, in_source, latest};
use super::{Encoding, Purpose, Rewrite, avro, connect, protobuf};
use crate::cell::View;
use crate::registry::framing::{SchemaId, write_path};
use crate::registry::{Language, Schema};
use crate::types::{Field, FieldType};
use crate::{ProtobufMessage, RecordSchema, Records, Registry, ValueFormat, ValueOptions};

const NO_SCHEMA: &str = "give the sink a `schema`, or a `registry` that has the topic's subject in that format";

pub(super) struct Encoder {
    writer: Writer,
    prefix: Vec<u8>,
    /// The columns that its schema was made from, if it was.
    made_from: Option<Vec<Field>>,
    /// Whether the sink has a schema of its own, into which other messages are turned.
    converts: bool,
}

enum Writer {
    Json,
    Connect(connect::Writer),
    Avro(avro::Writer),
    Protobuf(ProtobufMessage),
}

/// What an encoder is made from.
pub(super) struct Choice<'a> {
    pub(super) settings: &'a Rewrite,
    pub(super) value: Option<&'a ValueOptions>,
    /// In the source, and in the target.
    pub(super) subjects: (String, String),
    pub(super) fields: Vec<Field>,
    pub(super) purpose: Purpose,
}

pub(super) fn fields_of(records: &Records) -> Option<Vec<Field>> {
    if let FieldType::Struct(fields) = FieldType::of_arrow(records.values().data_type()) { Some(fields) } else { None }
}

impl Encoder {
    pub(super) fn new(encoding: &Encoding, choice: Choice<'_>, subjects: Option<&mut Subjects>) -> Result<Self> {
        match encoding {
            Encoding::Json => Ok(Self { writer: Writer::Json, prefix: Vec::new(), made_from: None, converts: true }),
            Encoding::ConnectJson => {
                let writer = Writer::Connect(connect::Writer::new(choice.fields.clone()));
                Ok(Self { writer, prefix: Vec::new(), made_from: Some(choice.fields), converts: true })
            }
            Encoding::Avro => choice.encoder(Language::Avro, subjects),
            Encoding::Protobuf => choice.encoder(Language::Protobuf, subjects),
        }
    }

    pub(super) fn suits(&self, fields: &[Field]) -> bool {
        self.made_from.as_ref().is_none_or(|own| own == fields)
    }

    /// Takes in what the job has learnt of the values in `subject`, and refuses messages whose type it would change.
    pub(super) fn follow(&mut self, schema: &RecordSchema, subject: &str) -> Result<()> {
        match &mut self.writer {
            Writer::Avro(writer) => writer.note_defaults(&schema.value_fields()),
            Writer::Protobuf(message) => {
                let (own, read) = (message.descriptor.full_name(), schema.writer_schemas().messages_of(subject));
                if let Some(other) = read.iter().find(|name| *name != own).filter(|_| read.len() > 1 || !self.converts)
                {
                    return Err(Error::data(format!(
                        "`{subject}` has messages of the type `{other}`, which `encode` would turn into `{own}`"
                    ))
                    .with_help(
                        "check the sink's `message`; copy a topic of several types with value.format = \"bytes\"",
                    ));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` where equal values always have equal bytes.
    pub(super) fn read_back(&self, registry: Option<&Registry>) -> Result<Option<ReadBack>> {
        let options = match (&self.writer, registry.cloned()) {
            (Writer::Json, _) => return Ok(Some(ReadBack::Json)),
            (Writer::Connect(_), _) => return Ok(Some(ReadBack::ConnectJson)),
            (Writer::Avro(_), None) => return Ok(None),
            (Writer::Avro(_), Some(registry)) => ValueOptions::avro_registry(registry),
            (Writer::Protobuf(message), registry) => {
                let protobuf = registry.is_none().then(|| message.clone());
                ValueOptions { protobuf, registry, ..ValueOptions::of_format(ValueFormat::Protobuf) }
            }
        };
        ReadBack::typed(&options).map(Some)
    }

    /// What `back` makes of the values once they are encoded.
    pub(super) fn digests(&self, records: &Records, back: &mut ReadBack, target: &str) -> Result<BinaryArray> {
        match self.writer {
            // The registry may lack a schema of just these columns, which would hold them as they are.
            Writer::Avro(_) if self.made_from.is_some() => Ok(digests_of_columns(records.values())),
            _ => back.digests(&self.encode(records)?, target),
        }
    }

    pub(super) fn encode(&self, records: &Records) -> Result<BinaryArray> {
        if let Writer::Json = self.writer {
            return Ok(records.value_bytes());
        }
        let (view, mut message, mut messages) = (View::of(records.values()), Vec::new(), BinaryBuilder::new());
        for row in 0..records.len() {
            if records.values().is_null(row) {
                messages.append_null();
                continue;
            }
            message.clone_from(&self.prefix);
            Datum::of(&view, row).and_then(|value| self.write(&value, &mut message)).map_err(|reason| {
                let place = records.slice(row, 1).place().unwrap_or_default();
                Error::data(format!("cannot encode {place}: {reason}")).with_help(
                    "give the sink a `schema` that holds it, or declare the field's type in value.fields; \
                     fields that are not declared there are left out",
                )
            })?;
            messages.append_value(&message);
        }
        Ok(messages.finish())
    }

    fn write(&self, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        match &self.writer {
            Writer::Json => Ok(()),
            Writer::Connect(writer) => writer.write(value, out),
            Writer::Avro(writer) => writer.write(value, out),
            Writer::Protobuf(message) => protobuf::write(&message.descriptor, value, out),
        }
    }
}

impl Choice<'_> {
    fn encoder(self, language: Language, mut subjects: Option<&mut Subjects>) -> Result<Encoder> {
        let (from, to) = &self.subjects;
        let (found, mut made_from) = (self.schema(language, subjects.as_deref_mut())?, None);
        let schema = match found {
            Some(schema) => schema,
            None if language == Language::Avro && subjects.is_some() => {
                let json = avro::derived(&self.fields).map_err(|reason| Error::data(reason).with_help(NO_SCHEMA))?;
                made_from = Some(self.fields.clone());
                Arc::new(Schema::new(language, json.to_string()))
            }
            None => {
                let name = language.name().to_lowercase();
                return Err(
                    Error::config(format!("there is no {name} schema to encode `{to}` in")).with_help(NO_SCHEMA)
                );
            }
        };
        let writer = match language {
            Language::Avro => avro::Writer::new(&schema).map(Writer::Avro),
            _ => ProtobufMessage::of(schema.clone(), self.message()).map(Writer::Protobuf),
        };
        let (writer, mut prefix) = (
            writer.map_err(|reason| {
                Error::config(reason)
                    .context("the sink")
                    .with_help("check its `schema`, and that `encode` names the same format")
            })?,
            Vec::new(),
        );
        if let Some(subjects) = subjects.filter(|_| made_from.is_none() || self.purpose != Purpose::Compare) {
            subjects.copy(from, to)?;
            prefix = SchemaId::Number(subjects.place(to, &schema)?.id).prefix();
            if let Writer::Protobuf(message) = &writer {
                write_path(&message.path(), &mut prefix);
            }
        }
        Ok(Encoder { writer, prefix, made_from, converts: self.settings.protobuf.is_some() })
    }

    fn given_message(&self) -> Option<&ProtobufMessage> {
        self.settings.protobuf.as_ref().or(self.value?.protobuf.as_ref())
    }

    fn message(&self) -> Option<&str> {
        self.settings.message.as_deref().or(self.given_message().map(|message| message.descriptor.full_name()))
    }

    /// The sink's own, or the job's, or the latest of the topic's subject in the source, or that in the target.
    fn schema(&self, language: Language, mut subjects: Option<&mut Subjects>) -> Result<Option<Arc<Schema>>> {
        let given = match language {
            Language::Avro => {
                let text = self.settings.avro_schema.as_ref().or(self.value.and_then(|own| own.avro_schema.as_ref()));
                text.map(|text| Arc::new(Schema::new(language, text)))
            }
            _ => self.given_message().map(|message| message.schema.clone()),
        };
        if given.is_some() {
            return Ok(given);
        }
        let (from, to) = &self.subjects;
        let of_source = match (self.value.and_then(|own| own.registry.as_ref()), &mut subjects) {
            (Some(source), Some(subjects)) => subjects.version_to_encode(source, from, to)?,
            (Some(source), None) => latest(source, from).map_err(in_source)?,
            (None, _) => None,
        };
        if let Some(found) = of_source.filter(|found| found.language == language) {
            return Ok(Some(found));
        }
        let found = subjects.map(|subjects| subjects.latest_in_target(to)).transpose()?.flatten();
        // One that an earlier run made from its columns must follow them as they grow.
        let is_derived = |schema: &Schema| {
            serde_json::from_str::<serde_json::Value>(&schema.text).is_ok_and(|json| json["namespace"] == avro::DERIVED)
        };
        Ok(found.filter(|schema| schema.language == language && !is_derived(schema)))
    }
}
