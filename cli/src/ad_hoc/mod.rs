//! Turns the command line of `cat` or `inspect` into a job.

pub(crate) mod advice;
pub(crate) mod client_file;
pub(crate) mod flags;
pub(crate) mod history;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::TopicPartition;
use hybrid_source_connectors::job::{Connectors, JobSpec};
use toml::{Table, Value};

use crate::args::Reading;

/// The `layout` that asks for plain files.
const NO_LAYOUT: &str = "none";
const ARCHIVE_KEYS: [&str; 4] = ["layout", "unordered", "interleaved", "topics"];

pub(crate) fn is_kafka(source: &Table) -> bool {
    source.get("type").and_then(Value::as_str) == Some("kafka")
}

pub(crate) fn strings(table: &Table, key: &str) -> Vec<String> {
    match table.get(key) {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        other => other.and_then(Value::as_str).map(str::to_owned).into_iter().collect(),
    }
}

pub(crate) fn kafka_topics(spec: &JobSpec) -> Vec<String> {
    spec.sources.iter().filter(|source| is_kafka(source)).flat_map(|source| strings(source, "topics")).collect()
}

/// The value at a path such as `value.registry.url`.
pub(crate) fn get<'a>(table: &'a Table, path: &str) -> Option<&'a Value> {
    match path.split_once('.') {
        Some((outer, inner)) => get(table.get(outer)?.as_table()?, inner),
        None => table.get(path),
    }
}

/// A table that has only this value, at such a path.
pub(crate) fn nested(path: &str, value: impl Into<Value>) -> Table {
    let (key, value) = match path.split_once('.') {
        Some((outer, inner)) => (outer, nested(inner, value).into()),
        None => (path, value.into()),
    };
    Table::from_iter([(key.to_owned(), value)])
}

/// Where both have a key, `more` wins.
pub(crate) fn merge(table: &mut Table, more: Table) {
    for (key, value) in more {
        match (table.get_mut(&key), value) {
            (Some(Value::Table(known)), Value::Table(more)) => merge(known, more),
            (_, value) => _ = table.insert(key, value),
        }
    }
}

/// One table for each address. Files have no `type` yet, and Kafka may have no topics.
pub(crate) fn sources(addresses: &[String]) -> Vec<Table> {
    let source = |address: &String| {
        let Some(address) = address.strip_prefix("kafka://") else { return nested("url", address.as_str()) };
        let (brokers, topics) = address.split_once('/').unwrap_or((address, ""));
        let mut source = nested("type", "kafka");
        if !brokers.is_empty() {
            source.insert("brokers".into(), brokers.into());
        }
        let topics = topics.trim_end_matches('/');
        if !topics.is_empty() {
            source.insert("topics".into(), Vec::from_iter(topics.split(',')).into());
        }
        source
    };
    addresses.iter().map(source).collect()
}

/// Adds all flags but the start and the stop. Files get a `type` only where a flag shows which it is.
pub(crate) fn apply_flags(spec: &mut JobSpec, reading: &Reading) -> Result<()> {
    add_kafka_options(spec, reading)?;
    for (flag, keys) in reading.keys.given()? {
        set(spec, keys, &format!("--{flag} sets"))?;
    }
    for line in &reading.settings {
        // The line is not shown, since it may hold a password.
        let keys = line.parse().map_err(|_| {
            Error::config("--set takes a line of a job file")
                .with_help("quote it for the shell, as in --set 'null = \"NA\"'")
        })?;
        set(spec, keys, "--set has")?;
    }
    for source in spec.sources.iter_mut().filter(|source| !is_kafka(source)) {
        if source.get("layout").and_then(Value::as_str).is_some_and(|name| name.eq_ignore_ascii_case(NO_LAYOUT)) {
            source.remove("layout");
            source.insert("type".into(), "files".into());
        }
    }
    Ok(())
}

/// For files whose names have not made them an archive.
pub(crate) fn usual_type(source: &Table) -> &'static str {
    if ARCHIVE_KEYS.iter().any(|key| source.contains_key(*key)) { "archive" } else { "files" }
}

fn add_kafka_options(spec: &mut JobSpec, reading: &Reading) -> Result<()> {
    let mut client = reading.kafka_file.as_deref().map(client_file::read).transpose()?.unwrap_or_default();
    for option in &reading.kafka_options {
        let pair = option.split_once('=').filter(|(key, _)| client_file::is_a_key(key));
        let (key, value) = pair.ok_or_else(|| Error::config("-X takes KEY=VALUE"))?;
        client.options.insert(key.into(), value.into());
    }
    if !spec.sources.iter().any(is_kafka) && (reading.kafka_file.is_some() || !client.options.is_empty()) {
        return Err(Error::config("-X and -F set Kafka's options, and there is no kafka:// source"));
    }
    for source in spec.sources.iter_mut().filter(|source| is_kafka(source)) {
        if !source.contains_key("brokers") {
            let unnamed = || {
                Error::config("a kafka:// source names no broker")
                    .with_help("write kafka://HOST:PORT/TOPIC, or give -F a file that has bootstrap.servers")
            };
            source.insert("brokers".into(), client.brokers.clone().ok_or_else(unnamed)?.into());
        }
        if !client.options.is_empty() {
            merge(source, nested("options", client.options.clone()));
        }
    }
    Ok(())
}

fn set(spec: &mut JobSpec, keys: Table, origin: &str) -> Result<()> {
    for (key, value) in keys {
        // Where both kinds of source take a key, it is the files', since Kafka's have flags. So is one that none takes.
        let takes = |kind| Connectors::default().source_keys(kind).is_some_and(|keys| keys.all.contains(&key.as_str()));
        let is_for_kafka = takes("kafka") && !takes("archive");
        let tables: Vec<_> = if JobSpec::READING_KEYS.contains(&key.as_str()) {
            vec![&mut spec.settings]
        } else {
            spec.sources.iter_mut().filter(|source| is_kafka(source) == is_for_kafka).collect()
        };
        if tables.is_empty() {
            return Err(Error::config(format!("{origin} the key `{key}`, which none of the sources takes")));
        }
        tables.into_iter().for_each(|table| merge(table, Table::from_iter([(key.clone(), value.clone())])));
    }
    Ok(())
}

/// The start is the first source's. The stop is the last one's, and also that of each archive before it.
pub(crate) fn apply_positions(spec: &mut JobSpec, reading: &Reading, topics: &[String]) -> Result<()> {
    let is_archive = |source: &Table| source.get("type").and_then(Value::as_str) == Some("archive");
    let last = spec.sources.len() - 1;
    for (index, source) in spec.sources.iter_mut().enumerate() {
        let start = reading.start.as_deref().filter(|_| index == 0);
        let stop = if index == last { reading.stop.as_deref() } else { reading.limit().filter(|_| is_archive(source)) };
        for (key, position, everything) in [("start", start, "earliest"), ("stop", stop, "latest")] {
            let Some(position) = position else { continue };
            if !is_kafka(source) {
                if position.eq_ignore_ascii_case(everything) && !is_archive(source) {
                    continue;
                }
                // Only an archive knows where an offset or a time is.
                source.insert("type".into(), "archive".into());
            }
            source.insert(key.into(), offsets(position, topics)?.map_or_else(|| position.into(), Value::Table));
        }
    }
    Ok(())
}

/// `0:1200,1:900` or `orders/0:1200`. `None` if the position is something else.
fn offsets(position: &str, topics: &[String]) -> Result<Option<Table>> {
    let mut offsets = Vec::new();
    for part in position.split(',') {
        let Some((name, offset)) = part.split_once(':') else { return Ok(None) };
        let (topic, partition) =
            name.rsplit_once('/').map_or((None, name), |(topic, partition)| (Some(topic), partition));
        let (Ok(partition @ 0..), Ok(offset)) = (partition.parse::<i32>(), offset.parse::<i64>()) else {
            return Ok(None);
        };
        let topic = match (topic, topics) {
            (Some(topic), _) => topic,
            (None, [topic]) => topic,
            (None, _) => {
                return Err(Error::config(format!(
                    "`{part}` does not say which topic; write TOPIC/{part}, or /{part} if the files name none"
                )));
            }
        };
        offsets.push((TopicPartition::new(topic, partition), offset));
    }
    Ok(Some(offsets_table(offsets)))
}

/// As a job file has them.
pub(crate) fn offsets_table(offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Table {
    let mut by_topic = Table::new();
    for (partition, offset) in offsets {
        let own = nested(&partition.partition().to_string(), offset);
        merge(&mut by_topic, Table::from_iter([(partition.topic().to_owned(), own.into())]));
    }
    by_topic
}
