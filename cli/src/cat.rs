//! Turns the arguments of `hybrid cat` into a job.

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::Job;
use toml::{Table, Value};

use crate::args::Cat;

pub(crate) fn job(cat: Cat) -> Result<Job> {
    let mut sources: Vec<Table> = cat
        .sources
        .iter()
        .map(|source| match source.strip_prefix("kafka://") {
            Some(address) => kafka(address, &cat),
            None => Ok(files(source, &cat)),
        })
        .collect::<Result<_>>()?;
    let topics: Vec<String> = sources
        .iter()
        .filter_map(|source| source.get("topics")?.clone().try_into::<Vec<String>>().ok())
        .flatten()
        .collect();
    if topics.is_empty() && !cat.kafka_options.is_empty() {
        return Err(Error::config("-X sets a Kafka option, and there is no kafka:// source"));
    }
    for (key, index, position) in [("start", 0, &cat.start), ("stop", sources.len() - 1, &cat.stop)] {
        let Some(position) = position else { continue };
        let source = &mut sources[index];
        if source["type"].as_str() == Some("files") {
            if position == "earliest" || (key == "stop" && position == "latest") {
                continue;
            }
            // Only an archive knows where an offset or a time is.
            source.insert("type".into(), "archive".into());
        }
        source.insert(key.into(), offsets(position, &topics)?.map_or_else(|| text(position), Value::Table));
    }
    let mut job = Table::from_iter([("source".to_owned(), sources.into())]);
    job.extend(
        cat.value_format
            .map(|format| ("value".into(), Table::from_iter([("format".to_owned(), text(&format))]).into())),
    );
    Job::parse(&job.to_string(), "")
}

/// The shell has already expanded what the user meant to be.
fn text(argument: &str) -> Value {
    argument.replace("${", "$${").into()
}

fn files(url: &str, cat: &Cat) -> Table {
    let kind = if cat.layout.is_some() { "archive" } else { "files" };
    let given = [
        ("type", Some(kind)),
        ("url", Some(url)),
        ("layout", cat.layout.as_deref()),
        ("format", cat.file_format.as_deref()),
        ("bytes", cat.bytes.as_deref()),
    ];
    let mut source: Table = given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), text(value?)))).collect();
    source.insert("sparse".into(), cat.sparse.into());
    source
}

fn kafka(address: &str, cat: &Cat) -> Result<Table> {
    let Some((brokers, topics)) = address.trim_end_matches('/').split_once('/') else {
        return Err(Error::config("a Kafka source is written kafka://HOST:PORT/TOPIC"));
    };
    let option = |option: &String| match option.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), text(value))),
        None => Err(Error::config("-X takes KEY=VALUE")),
    };
    let options: Table = cat.kafka_options.iter().map(option).collect::<Result<_>>()?;
    let topics: Vec<_> = topics.split(',').map(text).collect();
    let source =
        [("type", "kafka".into()), ("brokers", text(brokers)), ("topics", topics.into()), ("options", options.into())];
    Ok(source.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

/// `0:1200,1:900` or `orders/0:1200`. `None` if the position is something else.
fn offsets(position: &str, topics: &[String]) -> Result<Option<Table>> {
    let mut by_topic = Table::new();
    for part in position.split(',') {
        let Some((name, offset)) = part.split_once(':') else { return Ok(None) };
        let (topic, partition) =
            name.rsplit_once('/').map_or((None, name), |(topic, partition)| (Some(topic), partition));
        let (Ok(_), Ok(offset)) = (partition.parse::<u32>(), offset.parse::<i64>()) else { return Ok(None) };
        let topic = match (topic, topics) {
            (Some(topic), _) => topic,
            (None, [topic]) => topic,
            (None, _) => return Err(Error::config(format!("`{part}` does not say which topic; write TOPIC/{part}"))),
        };
        if let Value::Table(partitions) = by_topic.entry(topic).or_insert(Table::new().into()) {
            partitions.insert(partition.into(), offset.into());
        }
    }
    Ok(Some(by_topic))
}
