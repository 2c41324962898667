//! `hybrid cat`: a job that is all on the command line.

pub(crate) mod key;
mod tail;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::handoff::SlicedSource;
use hybrid_source_connectors::job::{Job, JobSpec};
use hybrid_source_connectors::{KafkaSource, TopicPartition};
use hybrid_source_files::Overview;
use hybrid_source_shell::exit::Exit;
use indicatif::ProgressBar;
use key::KeyFilter;
use toml::Table;

use crate::ad_hoc::{self, history, is_kafka};
use crate::args::Cat;
use crate::run;

pub(crate) async fn run(cat: Cat, bar: &ProgressBar) -> anyhow::Result<Exit> {
    let key = KeyFilter::of(&cat)?;
    let (limit, tail) = (cat.count, cat.tail);
    let (spec, overview) = hybrid_source_records::blocking::unblock(move || plan(&cat)).await?;
    let options = run::Options { limit, key, ..Default::default() };
    match tail {
        Some(count) => tail::run(spec, overview, count, options, bar).await,
        None => run::run(&Job::builder(spec).build()?, options, bar).await,
    }
}

/// Also gives the overview of the first source, if that is of files and was looked at. Blocks.
fn plan(cat: &Cat) -> Result<(JobSpec, Option<Overview>)> {
    let mut spec = JobSpec { sources: ad_hoc::sources(&cat.sources), ..JobSpec::default() };
    ad_hoc::apply_flags(&mut spec, &cat.reading)?;
    if spec.sources.iter().any(|source| {
        is_kafka(source) && !["topics", "pattern", "partitions"].iter().any(|key| source.contains_key(*key))
    }) {
        return Err(Error::config("a Kafka source is written kafka://HOST:PORT/TOPIC"));
    }
    if ad_hoc::get(&spec.settings, "handoff.at").is_some() && (cat.tail.is_some() || cat.reading.limit().is_some()) {
        return Err(Error::config("--tail and a --stop at a time or offsets cannot limit files that hand off by time")
            .with_help("leave out the files, to limit Kafka alone; or use --stop latest, and filter the output"));
    }
    let (mut topics, mut first) = (ad_hoc::kafka_topics(&spec), None);
    for index in 0..spec.sources.len() {
        let mut source = spec.sources[index].clone();
        if is_kafka(&source) {
            continue;
        }
        let overview = look_at(&spec, &mut source, &topics, cat)?;
        let kind = ad_hoc::usual_type(&source);
        source.entry("type").or_insert(kind.into());
        spec.sources[index] = source;
        first = if index == 0 { overview } else { first };
    }
    if topics.is_empty() {
        topics = first.as_ref().map(history::topics).unwrap_or_default();
    }
    ad_hoc::apply_positions(&mut spec, &cat.reading, &topics)?;
    if first.as_ref().is_some_and(|overview| !overview.keeps.contains(&"timestamps")) {
        take_the_stop_from_kafka(&mut spec)?;
    }
    if Job::builder(spec.clone()).build()?.reads_an_archive_as_files() {
        spec.sources[0].insert("type".into(), "archive".into());
    }
    Ok((spec, first))
}

/// Gives the source the layout of its names. A folder of plain files costs only its first few names.
fn look_at(spec: &JobSpec, source: &mut Table, topics: &[String], cat: &Cat) -> Result<Option<Overview>> {
    let is_open = !source.contains_key("type") && !source.contains_key("layout");
    let needs_offsets = cat.tail.is_some() || (cat.reading.limit().is_some() && spec.sources.len() > 1);
    let needs_keys = cat.key.is_some() || cat.key_base64.is_some();
    let files = history::open(spec, source)?;
    let may_be_an_archive = is_open && (files.has_index()? || files.has_archive_names()?);
    if !(needs_offsets || needs_keys || may_be_an_archive) {
        return Ok(None);
    }
    let most_bytes = if cat.tail.is_some() { history::USUAL_BYTES } else { 0 };
    let mut overview = history::overview(spec, source, topics, most_bytes)?;
    // The run meets any other error in its place, after the rows before it.
    if overview.naming.is_none() || needs_offsets || needs_keys {
        overview.error.take().map_or(Ok(()), Err)?;
    }
    if needs_keys {
        key::require_keys(&overview, spec, source)?;
    }
    let naming = overview.naming.clone().unwrap_or_default();
    let hands_off_by_time = ad_hoc::get(&spec.settings, "handoff.at").is_some();
    let is_our_own = overview.proves_itself || (overview.is_indexed && !topics.is_empty());
    match naming.layout {
        Some(layout) if is_open && !hands_off_by_time && (layout.has_names() || needs_offsets || is_our_own) => {
            history::require_a_spelling(&overview, source)?;
            tracing::debug!("the files are read as an archive with the layout `{layout}`");
            source.insert("layout".into(), layout.to_string().into());
        }
        None if let Some(layout) = naming.also_fits => tracing::warn!(
            "these are read as plain files; if they are an archive, as their names allow, add --layout {layout}"
        ),
        _ => {}
    }
    Ok(Some(overview))
}

/// An archive with no times cannot stop at one. Kafka knows its offsets, where it still has an older record.
fn take_the_stop_from_kafka(spec: &mut JobSpec) -> Result<()> {
    if spec.sources.len() != 2 || !spec.sources[0].get("stop").is_some_and(toml::Value::is_str) {
        return Ok(());
    }
    let job = Job::builder(spec.clone()).build()?;
    let Some(kafka) = job.sources()[1].get::<KafkaSource>() else { return Ok(()) };
    let view = kafka.view()?;
    let stops = kafka.stops(&view)?;
    let is_known = |(partition, stop): (&TopicPartition, &i64)| {
        view.logs.get(partition).is_some_and(|log| log.start == 0 || log.start < *stop)
    };
    if stops.iter().all(is_known) {
        spec.sources[0].insert("stop".into(), ad_hoc::offsets_table(stops).into());
    }
    Ok(())
}
