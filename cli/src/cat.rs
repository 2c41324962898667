//! Turns the arguments of `hybrid cat` into a job.

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Connectors, Job, JobSpec};
use toml::{Table, Value};

use crate::args::Cat;

/// Blocks.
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
        source.insert(key.into(), offsets(position, &topics)?.map_or_else(|| position.as_str().into(), Value::Table));
    }
    let mut job = Table::new();
    if let Some(format) = &cat.value_format {
        job.insert("value".into(), Table::from_iter([("format".to_owned(), format.as_str().into())]).into());
    }
    cat.settings.iter().try_for_each(|setting| set(setting, &mut job, &mut sources))?;
    let mut spec = JobSpec { sources, sink: None, settings: job };
    let job = Job::builder(spec.clone()).build()?;
    if !job.reads_an_archive_as_files() {
        return Ok(job);
    }
    spec.sources[0].insert("type".into(), "archive".into());
    Job::builder(spec).build()
}

fn set(setting: &str, job: &mut Table, sources: &mut [Table]) -> Result<()> {
    // The setting is not shown, since it may hold a password.
    let keys: Table = setting.parse().map_err(|_| {
        Error::config("--set takes a line of a job file")
            .with_help("quote it for the shell, as in --set 'null = \"NA\"'")
    })?;
    for (key, value) in keys {
        // Where both kinds of source take a key, it is the files', since Kafka's have flags. So is one that none takes.
        let takes = |kind| Connectors::default().source_keys(kind).is_some_and(|keys| keys.all.contains(&key.as_str()));
        let is_for_kafka = takes("kafka") && !takes("archive");
        let is_own = |source: &&mut Table| (source["type"].as_str() == Some("kafka")) == is_for_kafka;
        let tables: Vec<_> = if JobSpec::READING_KEYS.contains(&key.as_str()) {
            vec![&mut *job]
        } else {
            sources.iter_mut().filter(is_own).collect()
        };
        if tables.is_empty() {
            return Err(Error::config(format!("--set has the key `{key}`, which none of the sources takes")));
        }
        tables.into_iter().for_each(|table| merge(table, key.clone(), value.clone()));
    }
    Ok(())
}

fn merge(table: &mut Table, key: String, value: Value) {
    match (table.get_mut(&key), value) {
        (Some(Value::Table(known)), Value::Table(more)) => {
            more.into_iter().for_each(|(key, value)| merge(known, key, value))
        }
        (_, value) => _ = table.insert(key, value),
    }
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
    let mut source: Table =
        given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect();
    source.insert("sparse".into(), cat.sparse.into());
    source
}

fn kafka(address: &str, cat: &Cat) -> Result<Table> {
    let Some((brokers, topics)) = address.trim_end_matches('/').split_once('/') else {
        return Err(Error::config("a Kafka source is written kafka://HOST:PORT/TOPIC"));
    };
    let option = |option: &String| match option.split_once('=') {
        Some((key, value)) => Ok((key.to_owned(), value.into())),
        None => Err(Error::config("-X takes KEY=VALUE")),
    };
    let options: Table = cat.kafka_options.iter().map(option).collect::<Result<_>>()?;
    let topics: Vec<_> = topics.split(',').collect();
    let source =
        [("type", "kafka".into()), ("brokers", brokers.into()), ("topics", topics.into()), ("options", options.into())];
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
            (None, _) => {
                return Err(Error::config(format!(
                    "`{part}` does not say which topic; write TOPIC/{part}, or /{part} if the files name none"
                )));
            }
        };
        if let Value::Table(partitions) = by_topic.entry(topic).or_insert(Table::new().into()) {
            partitions.insert(partition.into(), offset.into());
        }
    }
    Ok(Some(by_topic))
}
