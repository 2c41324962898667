//! What the topic's newest messages say of its format. Every call blocks.

use hybrid_source::{Error, Result};
use hybrid_source_records::sample::Sample;
use hybrid_source_records::{Message, RecordSchema, RecordsBuilder, ValueFormat, json};

use crate::cluster::Cluster;

pub(crate) const MIXES_FORMATS: &str = "the output would be part JSON and part something else; remove the source's `encode`, \
     and set value.format to the topic's; a Kafka sink then needs an `encode` of its own";

impl Cluster {
    /// Takes the fields from the messages, or completes those that the files have shown.
    pub(crate) fn settle(&self, schema: &mut RecordSchema) -> Result<()> {
        // Messages with a schema know the types that an archive's JSON only hints at. A run whose schema
        // cannot grow does better to learn of the topic's fields now.
        let is_worth_it = schema.decoding() != ValueFormat::Json || schema.is_fixed();
        let files = schema.take_sample().filter(|_| is_worth_it);
        if encodes_columns(schema) {
            self.require_json(schema)?;
        }
        if schema.is_decoded() && (schema.is_open() || files.is_some()) {
            let (mut all, mut topic) = (files.unwrap_or_default(), Sample::default());
            self.sample(schema, |name, message| topic.add_message(message, Some(name), schema))?;
            all.extend_with_topic(topic);
            all.settle(schema)?;
            schema.take_sample();
        }
        // With no files to say otherwise, values are bytes.
        schema.adopt(None)
    }

    fn require_json(&self, schema: &RecordSchema) -> Result<()> {
        let (mut all, mut others) = (0, 0);
        self.sample(schema, |_, message| {
            let is_other = !message.trim_ascii_start().starts_with(b"{") || is_not_plain_json(message, schema);
            (all, others) = (all + 1, others + usize::from(is_other));
            Ok(())
        })?;
        if 2 * others > all {
            return Err(Error::config(
                "encode = \"json\" makes plain JSON of history, and the topic's messages are not that",
            )
            .with_help(MIXES_FORMATS));
        }
        Ok(())
    }

    /// How many of the newest messages can be decoded.
    pub(crate) fn count_good(&self, schema: &RecordSchema) -> Result<u64> {
        let (mut builder, mut unlike) = (RecordsBuilder::unprimed(schema)?, 0);
        self.sample(schema, |topic, value| {
            unlike += usize::from(encodes_columns(schema) && is_not_plain_json(value, schema));
            let mut message = Message::default();
            message.topic = Some(topic);
            message.value = Some(value);
            builder.push(&message);
            Ok(())
        })?;
        let (records, faults) = builder.decode("a message")?;
        Ok((records.len() - faults.len().max(unlike)) as u64)
    }
}

/// Whether history is handed on as JSON objects, which Kafka's messages must then be too.
pub(crate) fn encodes_columns(schema: &RecordSchema) -> bool {
    schema.encodes() && !schema.value_fields().is_empty()
}

/// Only its first bytes are looked at, unless they are those of an envelope.
pub(crate) fn is_not_plain_json(message: &[u8], schema: &RecordSchema) -> bool {
    match message.trim_ascii_start().strip_prefix(b"{") {
        Some(rest) if rest.trim_ascii_start().starts_with(b"\"schema\"") => {
            json::connect::is_envelope(message) && !schema.knows_any(["payload"])
        }
        Some(_) => false,
        None => json::advice_for(message).is_some(),
    }
}
