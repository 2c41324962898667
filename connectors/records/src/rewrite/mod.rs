//! Makes records fit for another topic: encodes their columns, and gives them the target registry's schema ids.

mod avro;
mod connect;
mod datum;
mod encoder;
mod ids;
mod protobuf;
mod read_back;
mod subjects;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder};
pub(crate) use datum::Moment;
use encoder::{Choice, Encoder, fields_of};
use hybrid_source::{Batch, Error, Result};
use ids::Ids;
use read_back::ReadBack;
use subjects::Subjects;

use crate::json::Headers;
use crate::registry::framing::{KEY_HEADER, VALUE_HEADER};
use crate::{ProtobufMessage, RecordSchema, Records, Registry, ValueFormat};

const KEY: usize = 4;
const HEADERS: usize = 6;

/// The format in which a sink writes decoded values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encoding {
    /// An object, as JSON lines have it.
    Json,
    /// Kafka Connect's `{"schema": ..., "payload": ...}`.
    ConnectJson,
    /// An Avro datum.
    Avro,
    /// A Protobuf message.
    Protobuf,
}

/// A sink's settings for that. The default changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Rewrite {
    /// With none, values must be bytes.
    pub encoding: Option<Encoding>,
    /// The text of the schema to encode in.
    pub avro_schema: Option<String>,
    /// The message to encode as.
    pub protobuf: Option<ProtobufMessage>,
    /// Its name, where the schema comes from a registry.
    pub message: Option<String>,
    /// The target's.
    pub registry: Option<Registry>,
    /// Subjects such as `orders-value`, which the source's registry lacks although those bytes have ids.
    pub framed: Vec<String>,
    /// Those whose bytes have none, whatever they begin with.
    pub unframed: Vec<String>,
}

/// What the records are rewritten for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To be written. Schemas are registered in the target.
    Write,
    /// To be compared with [what was written](Rewriter::read_back). The target must have their schemas.
    Compare,
    /// To see whether they can be. Their ids mean nothing.
    Check,
}

/// Rewrites the batches of one run. Every call blocks.
pub struct Rewriter {
    settings: Rewrite,
    schema: RecordSchema,
    purpose: Purpose,
    subjects: Option<Subjects>,
    /// By the source's topic.
    topics: HashMap<String, Topic>,
    /// By the target's topic, for a comparison.
    read_backs: HashMap<String, Option<ReadBack>>,
    has_warned_of_keys: bool,
}

struct Topic {
    /// Of its keys, and of its values. Without a registry on both sides there are none.
    ids: Option<[Ids; 2]>,
    encoder: Option<Encoder>,
}

impl Rewrite {
    /// Refuses settings that do not go with each other.
    pub fn validate(&self) -> Result<()> {
        let is_for = |encoding, is_set: bool| !is_set || self.encoding == Some(encoding);
        if !is_for(Encoding::Avro, self.avro_schema.is_some())
            || !is_for(Encoding::Protobuf, self.protobuf.is_some() || self.message.is_some())
        {
            return Err(Error::config("`schema` and `message` need the `encode` of their format"));
        }
        let mut named = self.framed.iter().chain(&self.unframed);
        match named.find(|subject| !subject.ends_with("-key") && !subject.ends_with("-value")) {
            Some(other) => Err(Error::config(format!(
                "registry.framed and unframed take a source topic's name and `-key` or `-value`, and not `{}`",
                other.escape_debug()
            ))),
            None => Ok(()),
        }
    }

    /// Refuses settings that do not go with the job's values. A transform may change those.
    pub fn check(&self, schema: &RecordSchema, has_transform: bool) -> Result<()> {
        let has_source = schema.has_registry();
        match (self.encoding, schema.format()) {
            (None, _) if self.registry.is_some() && !has_source => {
                Err(Error::config("the sink has a `registry`, and the job does not say which one its ids are from")
                    .with_help("give [value] the source's `registry`, and format = \"bytes\""))
            }
            (None, ValueFormat::Bytes) if self.registry.is_none() && has_source => {
                Err(Error::config("[value] has a `registry` and the sink has none, so schema ids would not be mapped")
                    .with_help(
                        "give the sink the target's `registry`; or if both clusters use one, remove it from [value]",
                    ))
            }
            (Some(Encoding::Json), ValueFormat::Json) if self.registry.is_some() && has_source => {
                Err(Error::config("encode = \"json\" writes plain JSON, with no schema id")
                    .with_help("to keep the ids, remove `encode` and set value.format = \"bytes\""))
            }
            _ if has_transform => Ok(()),
            (None, ValueFormat::Bytes) => Ok(()),
            (None, _) => Err(needs_encoding()),
            (Some(_), ValueFormat::Bytes) => Err(needs_columns()),
            (Some(_), _) => Ok(()),
        }
    }
}

fn needs_encoding() -> Error {
    Error::config("a Kafka sink writes bytes as they came, and this job decodes its values").with_help(
        "set value.format = \"bytes\"; where files hold decoded columns, give the sink `encode` in the topic's format",
    )
}

fn needs_columns() -> Error {
    Error::config("the sink has `encode`, and the job's values are bytes already")
        .with_help("remove `encode`, or set value.format to the format that they are in")
}

impl Rewriter {
    /// For batches that were read with `schema`.
    pub fn new(settings: &Rewrite, schema: &RecordSchema, purpose: Purpose) -> Self {
        let source = schema.options().and_then(|value| value.registry.clone());
        let subjects = settings.registry.clone().map(|target| Subjects::new(source, target, purpose));
        let (topics, read_backs, has_warned_of_keys) = Default::default();
        Self {
            settings: settings.clone(),
            schema: schema.clone(),
            purpose,
            subjects,
            topics,
            read_backs,
            has_warned_of_keys,
        }
    }

    /// Records of the topic `target`, as [`Purpose::Compare`] gives the source's: encoded values become digests.
    pub fn read_back(&mut self, records: Records, target: &str) -> Result<Records> {
        let Some(Some(back)) = self.read_backs.get_mut(target) else { return Ok(records) };
        records.with_values(Arc::new(back.digests(records.values().as_binary(), target)?))
    }

    /// Copies a topic's subjects, so that a schema which the target rejects shows before any record.
    pub fn add_topic(&mut self, topic: &str, target: &str) -> Result<()> {
        if self.topics.contains_key(topic) {
            return Ok(());
        }
        let source = self.subjects.as_ref().and_then(|subjects| subjects.source.as_ref());
        let mut ids =
            source.map(|own| ["key", "value"].map(|part| Ids::new(topic, target, part, own.clone(), &self.settings)));
        if let Some((ids, subjects)) = ids.as_mut().zip(self.subjects.as_mut()) {
            let parts = if self.settings.encoding.is_some() { &mut ids[..1] } else { &mut ids[..] };
            parts.iter_mut().try_for_each(|part| part.copy_subject(subjects))?;
        }
        self.topics.insert(topic.into(), Topic { ids, encoder: None });
        Ok(())
    }

    /// The records of one topic, as the topic `target` is to hold them.
    pub fn rewrite(&mut self, mut records: Records, topic: &str, target: &str) -> Result<Records> {
        self.add_topic(topic, target)?;
        let Self { settings, schema, purpose, subjects, topics, read_backs, has_warned_of_keys } = self;
        let Some(Topic { ids, encoder }) = topics.get_mut(topic) else { return Ok(records) };
        let is_encoded = settings.encoding.is_some();
        match (&settings.encoding, fields_of(&records)) {
            (None, None) => {}
            // Without a transform, `check` has refused them.
            (None, Some(_)) => {
                return Err(Error::config("the transform gives decoded values, and a Kafka sink writes bytes")
                    .with_help("make the column `value` bytes or strings, or give the sink `encode`"));
            }
            (Some(_), None) if records.values().null_count() == records.len() => {}
            (Some(_), None) => return Err(needs_columns()),
            (Some(encoding), Some(fields)) => {
                let kept = encoder.take().filter(|encoder| encoder.suits(&fields));
                let names = (format!("{topic}-value"), format!("{target}-value"));
                let choice = Choice { settings, value: schema.options(), subjects: names, fields, purpose: *purpose };
                let own = encoder.insert(kept.map_or_else(|| Encoder::new(encoding, choice, subjects.as_mut()), Ok)?);
                own.follow(schema, &format!("{topic}-value"))?;
                if *purpose == Purpose::Compare && !read_backs.contains_key(target) {
                    read_backs.insert(target.into(), own.read_back(settings.registry.as_ref())?);
                }
                let values = match read_backs.get_mut(target) {
                    Some(Some(back)) => own.digests(&records, back, target)?,
                    _ => own.encode(&records)?,
                };
                records = records.with_values(Arc::new(values))?;
            }
        }
        let mut mapping = ids.as_mut().zip(subjects.as_mut());
        if let Some(([keys, values], subjects)) = &mut mapping {
            keys.begin_batch();
            values.begin_batch();
            if let Some(mapped) = map_column(&records, records.keys(), keys, subjects)? {
                if !std::mem::replace(has_warned_of_keys, true) {
                    tracing::warn!(
                        "keys of `{topic}` get other schema ids, so a producer may put a key in another partition of \
                         `{target}` than its history is in; to avoid that, import the schemas with their ids first, \
                         or set the sink's partitioning = \"key\""
                    );
                }
                records = records.with_column(KEY, mapped)?;
            }
            if !is_encoded && let Some(mapped) = map_column(&records, records.values().as_binary(), values, subjects)? {
                records = records.with_values(mapped)?;
            }
        }
        if is_encoded || mapping.is_some() { rewrite_headers(records, is_encoded, mapping) } else { Ok(records) }
    }
}

fn at_row(records: &Records, row: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(records.slice(row, 1).place().unwrap_or_default())
}

/// `None` if nothing changes.
fn map_column(
    records: &Records,
    column: &BinaryArray,
    ids: &mut Ids,
    subjects: &mut Subjects,
) -> Result<Option<ArrayRef>> {
    if column.iter().flatten().all(|bytes| !matches!(bytes, [0 | 1, ..])) {
        return Ok(None);
    }
    let (mut mapped, mut has_changed) = (BinaryBuilder::with_capacity(column.len(), 0), false);
    for (row, bytes) in column.iter().enumerate() {
        // Where a header has the id, these bytes are all payload.
        let framed = bytes.filter(|_| !records.headers_of(row).any(|(name, id)| name == ids.header() && id.is_some()));
        let own =
            framed.map(|bytes| ids.map(bytes, false, subjects)).transpose().map_err(at_row(records, row))?.flatten();
        has_changed |= own.is_some() && own.as_deref() != bytes;
        mapped.append_option(own.as_deref().or(bytes));
    }
    Ok(has_changed.then(|| Arc::new(mapped.finish()) as ArrayRef))
}

/// A value that was encoded anew is not in the schema that its header names.
fn rewrite_headers(
    records: Records,
    is_encoded: bool,
    mut mapping: Option<(&mut [Ids; 2], &mut Subjects)>,
) -> Result<Records> {
    let names = records.headers().values().as_struct().column(0).as_string::<i32>();
    if !names.iter().flatten().any(|name| name == KEY_HEADER || name == VALUE_HEADER) {
        return Ok(records);
    }
    let mut headers = Headers::default();
    for row in 0..records.len() {
        for (name, value) in records.headers_of(row).filter(|(name, _)| !is_encoded || *name != VALUE_HEADER) {
            let mut mapped = None;
            if let Some(((parts, subjects), id)) = mapping.as_mut().zip(value)
                && let Some(ids) = parts.iter_mut().find(|ids| ids.header() == name)
            {
                mapped = ids.map(id, true, subjects).map_err(at_row(&records, row))?;
            }
            headers.push(name, mapped.as_deref().or(value));
        }
        headers.end_row();
    }
    records.with_column(HEADERS, headers.finish().map_err(Error::data)?)
}
