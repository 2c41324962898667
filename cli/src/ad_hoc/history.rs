//! A look at a source of files before there is a job to read it. Every call blocks.

use std::collections::BTreeSet;

use base64::Engine;
use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_connectors::ArchiveSource;
use hybrid_source_connectors::arrow::array::AsArray;
use hybrid_source_connectors::job::{Connectors, Job, JobSpec};
use hybrid_source_files::{Overview, OverviewRequest};
use toml::Table;

/// How much is read for offsets and times.
pub(crate) const USUAL_BYTES: u64 = 256 << 20;
/// Shorter words are base64 by chance.
const SHORTEST_BASE64: usize = 8;

/// The files of `source`, whatever its `type`, with no start and no stop.
pub(crate) fn open(spec: &JobSpec, source: &Table) -> Result<ArchiveSource> {
    let keys = Connectors::default().source_keys("archive").map_or(&[][..], |keys| keys.all);
    let (mut source, mut settings) = (source.clone(), spec.settings.clone());
    source.retain(|key, _| keys.contains(&key) && key != "start" && key != "stop");
    source.insert("type".into(), "archive".into());
    settings.retain(|key, _| key == "value");
    let job = Job::builder(JobSpec { sources: vec![source], sink: None, settings }).source_names([""]).build()?;
    let archive = job.sources().first().and_then(|source| source.get::<ArchiveSource>().cloned());
    archive.ok_or_else(|| Error::new(ErrorKind::Bug, "an archive was made as something else"))
}

/// `topics` are those that the files are expected to hold.
pub(crate) fn overview(spec: &JobSpec, source: &Table, topics: &[String], most_bytes: u64) -> Result<Overview> {
    let mut request = OverviewRequest::default();
    (request.has_layout, request.topics, request.most_bytes) =
        (source.contains_key("layout"), topics.into(), most_bytes);
    request.is_plain = source.get("type").is_some_and(|kind| kind.as_str() == Some("files"));
    open(spec, source)?.overview(&request)
}

pub(crate) fn layout(overview: &Overview) -> Option<String> {
    Some(overview.naming.as_ref()?.layout.as_ref()?.to_string())
}

/// Those that it names.
pub(crate) fn topics(overview: &Overview) -> Vec<String> {
    let names: BTreeSet<_> = overview.partitions.keys().map(|partition| partition.topic()).collect();
    names.into_iter().filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

/// The sampled values, unless the files hold decoded columns.
pub(crate) fn values(overview: &Overview) -> Vec<&[u8]> {
    let columns = overview.sample.iter().filter_map(|records| records.values().as_binary_opt::<i32>());
    columns.flatten().flatten().collect()
}

/// Kafka Connect writes bytes into JSON as base64, and a string as it is. The file does not say which it has.
pub(crate) fn require_a_spelling(overview: &Overview, source: &Table) -> Result<()> {
    let is_connects = layout(overview).is_some_and(|layout| layout == "aiven" || layout == "confluent");
    let is_json = overview.formats.keys().any(|format| format.starts_with("json"));
    if !is_connects || !is_json {
        return Ok(());
    }
    let is_spelled = |part| source.get("bytes").is_some_and(|bytes| bytes.is_str() || bytes.get(part).is_some());
    if !is_spelled("value") && may_be_base64(&values(overview), SHORTEST_BASE64) {
        return Err(Error::config("the values in the files could be text, or bytes in base64").with_help(
            "if the connector's converters are ByteArrayConverter, set bytes = { key = \"base64\", value = \"base64\" }; \
             if they are StringConverter, set bytes = \"text\"",
        ));
    }
    // Keys are often plain numbers or hexadecimal, whose length shows nothing.
    let keys = Vec::from_iter(overview.sample.iter().flat_map(|records| records.keys()).flatten());
    if !is_spelled("key") && may_be_base64(&keys, usize::MAX) {
        return Err(Error::config("the keys in the files could be text, or bytes in base64").with_help(
            "if the connector's key.converter is ByteArrayConverter, set bytes = { key = \"base64\" }; \
             if it is StringConverter, set bytes = { key = \"text\" }",
        ));
    }
    Ok(())
}

/// All of them decode, and that is no chance: one is padded or has `telling_length`, or all decode to text.
fn may_be_base64(texts: &[&[u8]], telling_length: usize) -> bool {
    let decoded: Result<Vec<_>, _> =
        texts.iter().map(|text| base64::engine::general_purpose::STANDARD.decode(text)).collect();
    let Ok(decoded) = decoded.map(|all| all.concat()) else { return false };
    let is_text = str::from_utf8(&decoded).is_ok_and(|text| !text.is_empty() && !text.contains(char::is_control));
    is_text || texts.iter().any(|text| text.ends_with(b"=") || text.len() >= telling_length)
}
