//! The `[[source]]` tables.

use hybrid_source::{Error, Result};
use hybrid_source_files::{ArchiveSource, ArchiveStart, ArchiveStop, FileSource, Layout, ReadOptions};
use hybrid_source_kafka::{KafkaSource, KafkaStart, KafkaStop};
use hybrid_source_records::TopicPartition;
use toml::Value;

use crate::settings::time;
use crate::table::{Address, address};
use crate::{JobSource, Section, Shared};

enum Position {
    Word(String),
    Time(i64),
    Offsets(Vec<(TopicPartition, i64)>),
}

pub(crate) fn files(section: &mut Section, shared: &Shared<'_>) -> Result<JobSource> {
    let Address { url, catalog, version, accepts_updates } = address(section)?;
    let mut builder = FileSource::builder(url).read(read_options(section)?).value(shared.value.clone());
    builder = builder.base(shared.base).version(version).accept_updates(accepts_updates);
    if let Some(catalog) = catalog {
        builder = builder.catalog(catalog);
    }
    for (key, value) in section.options()? {
        builder = builder.option(key, value);
    }
    builder = builder.sparse(section.flag("sparse")?.unwrap_or(false));
    if let Some(bytes) = section.count("split_size")? {
        builder = builder.split_size(bytes);
    }
    builder = builder.time_ordered(section.flag("time_ordered")?.unwrap_or(false));
    if let Some(interval) = section.duration("watch")? {
        builder = builder.watch(interval);
    }
    if let Some(age) = section.duration("forget_after")? {
        builder = builder.forget_after(age);
    }
    builder.build().map(JobSource::history)
}

pub(crate) fn archive(section: &mut Section, shared: &Shared<'_>) -> Result<JobSource> {
    let layout = match section.take("layout") {
        None => Layout::columns(),
        Some(Value::String(name)) => name.parse().map_err(section.at("layout"))?,
        Some(Value::Table(table)) => {
            let mut custom = Section::new("layout.".into(), table);
            let mut layout = Layout::custom(&custom.required_string("pattern")?).map_err(section.at("layout"))?;
            if let Some(name) = custom.string("rows")? {
                layout = layout.with_rows_of(&name.parse().map_err(custom.at("rows"))?);
            }
            custom.finish().map(|()| layout)?
        }
        Some(_) => return Err(section.error("layout", "must be a name, or { pattern = '...' }")),
    };
    let Address { url, catalog, version, accepts_updates } = address(section)?;
    let builder = ArchiveSource::builder(url, layout).read(read_options(section)?);
    let mut builder = builder
        .value(shared.value.clone())
        .handoff(shared.handoff.clone())
        .sparse(section.flag("sparse")?.unwrap_or(false));
    builder = builder.base(shared.base).version(version).accept_updates(accepts_updates);
    if let Some(catalog) = catalog {
        builder = builder.catalog(catalog);
    }
    for (key, value) in section.options()? {
        builder = builder.option(key, value);
    }
    for topic in section.strings("topics")?.unwrap_or_default() {
        builder = builder.topic(topic);
    }
    builder = builder.unordered(section.flag("unordered")?.unwrap_or(false));
    if let Some(interleaved) = section.flag("interleaved")? {
        builder = builder.interleaved(interleaved);
    }
    builder = match start(section, &["previous", "earliest"], shared)? {
        None => builder,
        Some(Position::Word(_)) => builder.start(ArchiveStart::earliest()),
        Some(Position::Time(millis)) => builder.start(ArchiveStart::time(millis)),
        Some(Position::Offsets(offsets)) => builder.start(ArchiveStart::offsets(offsets)),
    };
    builder = match position(section, "stop", &["latest"])? {
        None | Some(Position::Word(_)) => builder,
        Some(Position::Time(millis)) => builder.stop(ArchiveStop::time(millis)),
        Some(Position::Offsets(offsets)) => builder.stop(ArchiveStop::offsets(offsets)),
    };
    builder.build().map(JobSource::history)
}

pub(crate) fn kafka(section: &mut Section, shared: &Shared<'_>) -> Result<JobSource> {
    let brokers = section.strings("brokers")?;
    let mut builder = KafkaSource::builder(section.required("brokers", brokers)?.join(","))
        .value(shared.value.clone())
        .handoff(shared.handoff.clone());
    for topic in section.strings("topics")?.unwrap_or_default() {
        builder = builder.topic(topic);
    }
    let options = section.options()?;
    let commit_group = section.string("commit_group")?;
    let group = section.string("group")?.or(options.get("group.id").cloned()).or(commit_group.clone());
    if let Some(group) = commit_group {
        builder = builder.commit_group(group);
    }
    for (key, value) in options {
        builder = builder.option(key, value);
    }
    if let Some(pattern) = section.string("pattern")? {
        builder = builder.pattern(pattern);
    }
    for name in section.strings("partitions")?.unwrap_or_default() {
        let parse = || name.rsplit_once('/').and_then(|(topic, number)| Some((topic, number.parse().ok()?)));
        let unlike = || section.error("partitions", format!("has \"{name}\", which is not like \"orders/2\""));
        builder =
            builder.partition(parse().map(|(topic, number)| TopicPartition::new(topic, number)).ok_or_else(unlike)?);
    }
    builder = builder.drop_deleted_topics(section.flag("drop_deleted_topics")?.unwrap_or(false));
    if let Some(interval) = section.duration("discover")? {
        builder = builder.discover(interval);
    }
    if let Some(compacted) = section.flag("compacted")? {
        builder = builder.compacted(compacted);
    }
    builder = match start(section, &["previous", "earliest", "latest", "committed", "committed-or-earliest"], shared)? {
        None => builder,
        Some(Position::Word(word)) if word == "earliest" => builder.start(KafkaStart::earliest()),
        Some(Position::Word(word)) if word == "latest" => builder.start(KafkaStart::latest()),
        Some(Position::Word(word)) if word == "committed" => {
            builder.start(KafkaStart::committed(section.required("group", group)?))
        }
        Some(Position::Word(_)) => builder.start(KafkaStart::committed_or_earliest(section.required("group", group)?)),
        Some(Position::Time(millis)) => builder.start(KafkaStart::time(millis)),
        Some(Position::Offsets(offsets)) => builder.start(KafkaStart::offsets(offsets)),
    };
    builder = builder.stop(match position(section, "stop", &["never", "latest"])? {
        Some(Position::Word(word)) if word == "latest" => KafkaStop::latest(),
        None | Some(Position::Word(_)) => KafkaStop::never(),
        Some(Position::Time(millis)) => KafkaStop::time(millis),
        Some(Position::Offsets(offsets)) => KafkaStop::offsets(offsets),
    });
    builder.build().map(JobSource::live)
}

fn read_options(section: &mut Section) -> Result<ReadOptions> {
    let mut options = ReadOptions::new();
    if let Some(name) = section.string("format")? {
        options = options.format(name.parse().map_err(section.at("format"))?);
    }
    for (role, name) in section.pairs("columns")? {
        options = options.column(role, name);
    }
    options = options.encode_json(
        section
            .choice("encode", &[("json", ())])
            .map_err(|error| error.with_help("a Kafka sink has an `encode` of its own for the other formats"))?
            .is_some(),
    );
    if let Some(names) = section.strings("header")? {
        options = options.header(names);
    }
    let one_byte = |value: Value| <[u8; 1]>::try_from(value.as_str()?.as_bytes()).ok();
    if let Some([delimiter]) = section.typed("delimiter", "one ASCII character", one_byte)? {
        options = options.delimiter(delimiter);
    }
    if let Some(marker) = section.string("null")? {
        options = options.null(marker);
    }
    let spellings = [("text", false), ("base64", true)];
    if !section.has_table("bytes") {
        if let Some(base64) = section.choice("bytes", &spellings)? {
            options = options.base64(base64);
        }
        return Ok(options);
    }
    let Some(mut columns) = section.section("bytes")? else { return Ok(options) };
    for role in ["key", "value", "headers"] {
        if let Some(base64) = columns.choice(role, &spellings)? {
            options = options.base64_in(role, base64);
        }
    }
    columns.finish().map(|()| options)
}

/// `None` stands for the default, which is `previous` wherever there is one.
fn start(section: &mut Section, words: &[&str], shared: &Shared<'_>) -> Result<Option<Position>> {
    match position(section, "start", words)? {
        Some(Position::Word(word)) if word == "previous" && shared.is_first => {
            Err(section.error("start", "is \"previous\", but this is the first source"))
        }
        Some(Position::Word(word)) if word == "previous" => Ok(None),
        other => Ok(other),
    }
}

fn position(section: &mut Section, key: &'static str, words: &[&str]) -> Result<Option<Position>> {
    let Some(value) = section.take(key) else { return Ok(None) };
    let help = format!(
        "use {}, a time such as 2026-01-05T10:00:00Z or \"2d ago\", or offsets such as {{ orders = {{ 0 = 1200 }} }}",
        words.join(", ")
    );
    let position = match &value {
        Value::String(word) if words.contains(&word.to_lowercase().as_str()) => Ok(Position::Word(word.to_lowercase())),
        Value::Table(topics) => {
            let mut offsets = Vec::new();
            let read = topics.iter().try_for_each(|(topic, partitions)| add_offsets(topic, partitions, &mut offsets));
            read.map(|()| Position::Offsets(offsets))
                .ok_or_else(|| Error::config("these are not offsets by topic and partition"))
        }
        other => time(other).map(Position::Time),
    };
    position.map(Some).map_err(|error| section.at(key)(error).with_help(help))
}

/// An unquoted topic name with dots comes as nested tables.
fn add_offsets(topic: &str, partitions: &Value, offsets: &mut Vec<(TopicPartition, i64)>) -> Option<()> {
    for (key, value) in partitions.as_table()? {
        if value.is_table() {
            add_offsets(&format!("{topic}.{key}"), value, offsets)?;
            continue;
        }
        let offset =
            value.as_integer().or_else(|| value.as_str()?.trim().parse().ok()).filter(|offset| *offset >= 0)?;
        offsets.push((TopicPartition::new(topic, key.parse().ok()?), offset));
    }
    Some(())
}
