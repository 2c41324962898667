//! What some values are, and which fields they have.

use std::collections::BTreeMap;

use hybrid_source::{Result, Source};
use hybrid_source_connectors::job::{Job, JobSpec};
use hybrid_source_connectors::{RecordSchema, ValueFormat, ValueOptions};
use hybrid_source_files::Overview;
use hybrid_source_kafka::TopicOverview;
use hybrid_source_records::json;
use hybrid_source_records::registry::framing::without_id;
use hybrid_source_records::sample::Sample;

use super::connector::Connector;
use crate::ad_hoc::{history, merge, nested};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    Columns,
    Json,
    ConnectJson,
    /// Avro or Protobuf after a schema's id.
    Framed,
    FramedJson,
    Text,
    Binary,
}

#[derive(Default)]
pub(super) struct Values {
    /// That of most. `None` if there is no value to look at.
    pub(super) form: Option<Form>,
    pub(super) is_mixed: bool,
    pub(super) fields: Vec<(String, String)>,
}

impl Form {
    fn of(value: &[u8]) -> Self {
        let is_an_object = |bytes: &[u8]| bytes.trim_ascii_start().starts_with(b"{") && json::infer(bytes).is_ok();
        let is_text = |text: &str| text.chars().all(|own| !own.is_control() || own.is_ascii_whitespace());
        match value {
            _ if is_an_object(value) && json::connect::is_envelope(value) => Self::ConnectJson,
            _ if is_an_object(value) => Self::Json,
            [0 | 1, _, _, _, _, _, ..] if is_an_object(without_id(value)) => Self::FramedJson,
            [0 | 1, _, _, _, _, _, ..] => Self::Framed,
            _ if str::from_utf8(value).is_ok_and(is_text) => Self::Text,
            _ => Self::Binary,
        }
    }

    /// Scripts depend on these.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Columns => "columns",
            Self::Json => "json",
            Self::ConnectJson => "connect-json",
            Self::Framed => "registry",
            Self::FramedJson => "registry-json",
            Self::Text => "text",
            Self::Binary => "binary",
        }
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Columns => "decoded into columns",
            Self::Json => "JSON",
            Self::ConnectJson => "Kafka Connect's JSON, with a schema in each",
            Self::Framed => "Avro or Protobuf, with a registry's prefix",
            Self::FramedJson => "JSON, with a registry's prefix",
            Self::Text => "text",
            Self::Binary => "binary",
        }
    }
}

impl Values {
    pub(super) fn of_files(overview: &Overview) -> Self {
        if overview.schema.is_decoded() {
            return Self { form: Some(Form::Columns), is_mixed: false, fields: overview.schema.fields() };
        }
        Self::of_messages(&history::values(overview))
    }

    /// With a registry or a schema from the user or the connector, it has the fields of those too. Blocks.
    pub(super) fn of_topic(name: &str, topic: &TopicOverview, spec: &JobSpec, connector: Option<&Connector>) -> Self {
        let messages = Vec::from_iter(topic.values.iter().map(Vec::as_slice));
        let mut values = Self::of_messages(&messages);
        if values.fields.is_empty() && matches!(values.form, Some(Form::Framed | Form::Binary)) {
            let mut settings = nested("value", connector.map(|own| own.value.clone()).unwrap_or_default());
            merge(&mut settings, spec.settings.clone());
            settings.retain(|key, _| key == "value");
            let sources = Vec::from_iter(spec.sources.last().cloned());
            let fields = Job::builder(JobSpec { sources, sink: None, settings }).build().and_then(|job| {
                let mut schema = RecordSchema::default();
                job.source().declare(&mut schema)?;
                fields_of(&messages, Some(name), schema)
            });
            match fields {
                Ok(fields) => values.fields = fields,
                Err(error) => tracing::warn!("the fields of `{name}` are not known: {}", error.message()),
            }
        }
        values
    }

    fn of_messages(messages: &[&[u8]]) -> Self {
        let mut by_form: BTreeMap<Form, Vec<&[u8]>> = BTreeMap::new();
        for message in messages {
            by_form.entry(Form::of(message)).or_default().push(message);
        }
        let is_mixed = by_form.len() > 1;
        let Some((form, mut messages)) = by_form.into_iter().max_by_key(|(_, own)| own.len()) else {
            return Self::default();
        };
        let format = match form {
            Form::ConnectJson => ValueFormat::ConnectJson,
            Form::Json | Form::FramedJson => ValueFormat::Json,
            _ => ValueFormat::Bytes,
        };
        if form == Form::FramedJson {
            messages.iter_mut().for_each(|message| *message = without_id(message));
        }
        let mut schema = RecordSchema::default();
        let fields = schema.declare(&ValueOptions::of_format(format)).and_then(|()| fields_of(&messages, None, schema));
        Self { form: Some(form), is_mixed, fields: fields.unwrap_or_default() }
    }
}

fn fields_of(messages: &[&[u8]], topic: Option<&str>, mut schema: RecordSchema) -> Result<Vec<(String, String)>> {
    if schema.is_open() && schema.is_decoded() {
        let mut sample = Sample::default();
        messages.iter().try_for_each(|message| sample.add_message(message, topic, &schema))?;
        sample.settle(&mut schema)?;
    }
    Ok(schema.fields())
}
