//! The `[value]`, `[handoff]`, `[event_time]` and `[checkpoint]` tables.

use std::path::Path;
use std::time::Duration;

use hybrid_source::{CheckpointStore, Error, Result, Watermarks};
use hybrid_source_files::open_cloud;
use hybrid_source_handoff::{Handoff, OnAborted, OnGap, OnOverlap};
use hybrid_source_records::time::parse_time;
use hybrid_source_records::{OnError, ProtobufMessage, Records, Registry, TopicPartition, ValueFormat, ValueOptions};
use toml::Value;

use crate::keys::{self, names};
use crate::section::Section;

pub(crate) fn value(mut section: Section, base: &Path) -> Result<ValueOptions> {
    section.allow_only(&names(keys::VALUE))?;
    let formats = [
        ("bytes", ValueFormat::Bytes),
        ("json", ValueFormat::Json),
        ("avro", ValueFormat::Avro),
        ("connect-json", ValueFormat::ConnectJson),
        ("protobuf", ValueFormat::Protobuf),
    ];
    let policies = [("fail", OnError::Fail), ("skip", OnError::Skip), ("skip_all", OnError::SkipAll)];
    let format = section.choice("format", &formats)?;
    let registry = section
        .section("registry")?
        .map(|mut own| registry(&mut own).and_then(|found| own.finish().map(|()| found)))
        .transpose()?;
    let is_protobuf = format.map(|format| format == ValueFormat::Protobuf);
    let mut options = match (schema_file(&mut section, base, is_protobuf)?, format) {
        (Some(SchemaFile::Avro(text)), None | Some(ValueFormat::Avro)) => ValueOptions::avro(text),
        (Some(SchemaFile::Protobuf(message)), _) => ValueOptions::protobuf(message),
        (Some(_), _) => return Err(section.error("schema", "needs value.format = \"avro\" or \"protobuf\"")),
        (None, Some(format)) => ValueOptions::of_format(format),
        (None, None) if registry.is_some() => ValueOptions::of_format(ValueFormat::Avro),
        (None, None) => ValueOptions::new(),
    };
    if section.has("message") {
        return Err(section
            .error("message", "needs a .proto file in value.schema; with a registry, each message names its own"));
    }
    if let Some(registry) = registry {
        options = options.registry(registry);
    }
    for (name, type_name) in section.pairs("fields")? {
        options = options.field(name, type_name);
    }
    for (name, type_name) in section.pairs("ignore")? {
        options = options.ignore(name, type_name);
    }
    options = options
        .infer(section.flag("infer")?.unwrap_or(false))
        .grow(section.flag("grow")?.unwrap_or(true))
        .base64_decimals(section.choice("decimals", &[("number", false), ("base64", true)])?.unwrap_or(false));
    if let Some(name) = section.string("timestamp_field")? {
        options = options.timestamp_field(name);
    }
    if let Some(name) = section.string("key_field")? {
        options = options.key_field(name);
    }
    options = options.on_error(section.choice("on_error", &policies)?.unwrap_or_default());
    section.finish().map(|()| options)
}

pub(crate) enum SchemaFile {
    Avro(String),
    Protobuf(ProtobufMessage),
}

/// Takes `schema`, and for Protobuf `message`. Where no format is given, the file's name says which it is.
pub(crate) fn schema_file(section: &mut Section, base: &Path, is_protobuf: Option<bool>) -> Result<Option<SchemaFile>> {
    let Some(name) = section.string("schema")? else { return Ok(None) };
    let schema = if is_protobuf.unwrap_or(name.to_lowercase().ends_with(".proto")) {
        ProtobufMessage::load(base.join(&name), section.string("message")?.as_deref()).map(SchemaFile::Protobuf)
    } else {
        let text = hybrid_source_records::text::read(&base.join(&name));
        text.map(SchemaFile::Avro).map_err(|error| Error::config(format!("cannot read {name}: {error}")))
    };
    schema.map(Some).map_err(section.at("schema"))
}

pub(crate) fn registry(section: &mut Section) -> Result<Registry> {
    let registry = Registry::new(section.required_string("url")?);
    let (username, password) = (section.string("username")?, section.string("password")?);
    Ok(match (username, password) {
        (None, None) => registry,
        (username, password) => registry.login(username.unwrap_or_default(), password.unwrap_or_default()),
    })
}

pub(crate) fn handoff(mut section: Section) -> Result<Handoff> {
    section.allow_only(&names(keys::HANDOFF))?;
    let mut handoff = Handoff::new()
        .on_gap(section.choice("on_gap", &[("fail", OnGap::Fail), ("skip", OnGap::Skip)])?.unwrap_or_default())
        .on_aborted(
            section.choice("on_aborted", &[("fail", OnAborted::Fail), ("keep", OnAborted::Keep)])?.unwrap_or_default(),
        )
        .on_overlap(
            section
                .choice("on_overlap", &[("fail", OnOverlap::Fail), ("repeat", OnOverlap::Repeat)])?
                .unwrap_or_default(),
        )
        .verify(section.flag("verify")?.unwrap_or(true));
    for range in section.strings("accept")?.unwrap_or_default() {
        let parse = || {
            let (name, offsets) = range.rsplit_once(':')?;
            let ((topic, partition), (first, last)) =
                (name.rsplit_once('/')?, offsets.split_once('-').unwrap_or((offsets, offsets)));
            let offsets = first.trim().parse().ok()?..=last.trim().parse().ok()?;
            (!offsets.is_empty()).then_some((TopicPartition::new(topic, partition.parse().ok()?), offsets))
        };
        let (partition, offsets) = parse()
            .ok_or_else(|| section.error("accept", format!("has \"{range}\", which is not like \"orders/2:60-69\"")))?;
        handoff = handoff.accept(partition, offsets);
    }
    handoff = match section.take("at") {
        None => handoff,
        Some(Value::String(word)) if word == "newest" => handoff.at_newest(),
        Some(at) => handoff.at(time(&at).map_err(section.at("at"))?),
    };
    if let Some(lookback) = section.duration("lookback")? {
        handoff = handoff.lookback(lookback);
    }
    section.finish().map(|()| handoff)
}

pub(crate) fn event_time(mut section: Section) -> Result<Watermarks<Records>> {
    section.allow_only(&names(keys::EVENT_TIME))?;
    let delay = section.duration("delay")?;
    let mut watermarks = Watermarks::bounded_delay(section.required("delay", delay)?);
    if let Some(drift) = section.duration("max_drift")? {
        watermarks = watermarks.max_drift(drift);
    }
    if let Some(jump) = section.duration("max_jump")? {
        watermarks = watermarks.max_jump(jump);
    }
    if let Some(silence) = section.duration("idle_after")? {
        watermarks = watermarks.idle_after(silence);
    }
    section.finish().map(|()| watermarks)
}

pub(crate) fn time(value: &Value) -> Result<i64> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse_time(&text).map(|time| time.timestamp_millis()).map_err(Error::config)
}

pub(crate) fn checkpoint(mut section: Section, base: &Path) -> Result<(CheckpointStore, Option<Duration>)> {
    section.allow_only(&names(keys::CHECKPOINT))?;
    let (url, options, interval) = (section.required_string("url")?, section.options()?, section.duration("interval")?);
    if interval.is_some_and(|interval| interval.is_zero()) {
        return Err(section.error("interval", "must be above 0"));
    }
    let store = open_checkpoints(&url, base, &options).map_err(section.at("url"))?;
    section.finish().map(|()| (store, interval))
}

pub(crate) fn open_checkpoints(
    url: &str,
    base: &Path,
    options: &std::collections::BTreeMap<String, String>,
) -> Result<CheckpointStore> {
    match url.strip_prefix("file://").unwrap_or(url) {
        url if url.contains("://") => {
            open_cloud(url, options).map(|(store, prefix)| CheckpointStore::new(store, prefix))
        }
        "" => Err(Error::config("it is empty")),
        _ if !options.is_empty() => Err(Error::config("a local folder takes no options")),
        folder => Ok(CheckpointStore::local(base.join(folder))),
    }
}
