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
    let values = values(overview);
    let is_base64 = |value: &&[u8]| base64::engine::general_purpose::STANDARD.decode(value).is_ok();
    let is_in_doubt = values.iter().any(|value| value.len() >= SHORTEST_BASE64) && values.iter().all(is_base64);
    if is_connects && is_json && is_in_doubt && !source.contains_key("bytes") {
        return Err(Error::config("the values in the files could be text, or bytes in base64").with_help(
            "if the connector's converters are ByteArrayConverter, set bytes = { key = \"base64\", value = \"base64\" }; \
             if they are StringConverter, set bytes = \"text\"",
        ));
    }
    Ok(())
}
