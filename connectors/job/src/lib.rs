//! Job files: a chain of sources and its settings, in TOML.

mod chain;
mod check;
#[doc(hidden)]
pub mod internal;
mod section;
mod settings;
mod sink;
mod sources;
mod state;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

pub use check::{CheckReport, PartitionReport};
use hybrid_source::{CheckpointStore, Error, HybridSource, Rate, Result, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_handoff::{Handoff, warn_of_own_start};
use hybrid_source_records::Records;
use section::Section;
pub use sink::JobSink;
use sources::{AnySource, Shared};
pub use state::JobState;
use toml::Value;

const MOST_BYTES: u64 = 4 << 20;

/// A job whose settings have been checked. Nothing is read or connected until it starts.
///
/// ```
/// use hybrid_source_connectors::job::Job;
///
/// let job = Job::parse("[[source]]\ntype = 'kafka'\nbrokers = '127.0.0.1:9092'\ntopics = ['orders']", ".")?;
/// assert_eq!(job.source().sources(), ["kafka orders"]);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct Job {
    source: HybridSource<Records>,
    sources: Vec<AnySource>,
    handoff: Handoff,
    parallelism: Option<usize>,
    retry_for: Option<Duration>,
    checkpoints: Option<CheckpointStore>,
    interval: Option<Duration>,
    rate: Option<Rate>,
    watermarks: Option<Watermarks<Records>>,
    sink: Option<sink::MakeSink>,
}

impl Job {
    /// Reads a job file. Its relative paths start from its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(&read_text(path)?, path.parent().unwrap_or(Path::new("")))
            .map_err(|error| error.context(path.display()))
    }

    /// Reads the text of a job file. Its relative paths start from `base`.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Self> {
        Self::of(Section::parse(text)?, base.as_ref(), false)
    }

    /// `is_fixed` is for a consumer that cannot take a second schema.
    fn of(mut root: Section, base: &Path, is_fixed: bool) -> Result<Self> {
        let parallelism = root.count("parallelism")?.map(|readers| usize::try_from(readers).unwrap_or(usize::MAX));
        let retry_for = root.duration("retry_for")?;
        let mut value =
            root.section("value")?.map(|section| settings::value(section, base)).transpose()?.unwrap_or_default();
        if is_fixed {
            value = value.grow(false);
        }
        let handoff = root.section("handoff")?.map(settings::handoff).transpose()?.unwrap_or_default();
        let (checkpoints, interval) =
            root.section("checkpoint")?.map(|section| settings::checkpoint(section, base)).transpose()?.unzip();
        let rate = root.text("rate", "a rate such as \"20MB/s\" or \"5000 records/s\"")?;
        let rate = rate.map(|rate| rate.parse()).transpose().map_err(root.at("rate"))?;
        let watermarks = root.section("event_time")?.map(settings::event_time).transpose()?;
        let sink = root.section("sink")?.map(|section| sink::sink(section, base)).transpose()?.flatten();
        let tables =
            |value: Value| value.as_array()?.iter().map(|table| table.as_table().cloned()).collect::<Option<Vec<_>>>();
        let tables = root.typed("source", "a list of tables, each under [[source]]", tables)?.unwrap_or_default();
        root.finish()?;
        let (mut sources, mut by_offsets) = (Vec::new(), handoff.clone());
        by_offsets.at = None;
        for (table, number) in tables.into_iter().zip(1..) {
            let follows_kafka = matches!(sources.last(), Some(AnySource::Kafka(_)));
            let shared = Shared { base, value: &value, handoff: if follows_kafka { &by_offsets } else { &handoff } };
            sources.push(sources::source(Section::new(format!("source {number}: "), table), &shared, number)?);
        }
        let source = chain::join(sources.clone(), &handoff)?;
        source.declare(&mut Default::default())?;
        chain::unjoined(&sources).for_each(|number| warn_of_own_start(format!("source {number}")));
        Ok(Self {
            source,
            sources,
            handoff,
            parallelism,
            retry_for,
            checkpoints,
            interval: interval.flatten(),
            rate,
            watermarks,
            sink,
        })
    }

    /// Its sources, joined.
    pub fn source(&self) -> &HybridSource<Records> {
        &self.source
    }

    /// Where it keeps its checkpoints, if it does.
    pub fn checkpoints(&self) -> Option<&CheckpointStore> {
        self.checkpoints.as_ref()
    }

    /// Its sink, for [`SourceStreamBuilder::sink`]. `None` stands for standard output.
    pub fn sink(&self) -> Option<JobSink> {
        self.sink.as_ref().map(|make| make())
    }

    /// A run with the job's settings, ready to start or to be given a sink.
    pub fn stream(&self) -> SourceStreamBuilder<HybridSource<Records>> {
        let builder = self.configure(self.source.clone().stream());
        let builder = self.interval.into_iter().fold(builder, SourceStreamBuilder::checkpoint_interval);
        let builder = self.rate.into_iter().fold(builder, SourceStreamBuilder::rate);
        let builder = self.watermarks.clone().into_iter().fold(builder, SourceStreamBuilder::watermarks);
        self.checkpoints.clone().into_iter().fold(builder, SourceStreamBuilder::checkpoints)
    }

    fn configure<S: Source>(&self, builder: SourceStreamBuilder<S>) -> SourceStreamBuilder<S> {
        let builder = self.parallelism.into_iter().fold(builder, SourceStreamBuilder::parallelism);
        self.retry_for.into_iter().fold(builder, SourceStreamBuilder::retry_for)
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file.take(MOST_BYTES + 1)).read_to_string(&mut text));
    match read {
        Ok(length) if length as u64 <= MOST_BYTES => Ok(text),
        Ok(_) => Err(Error::config("it is longer than the limit of 4 MiB for a job file")),
        Err(error) => Err(Error::config(format!("cannot read the job file: {error}"))),
    }
    .map_err(|error| error.context(path.display()))
}

/// The checkpoints in a local folder, or under a cloud URL whose settings are in the environment.
pub fn checkpoints_at(url: &str) -> Result<CheckpointStore> {
    settings::open_checkpoints(url, Path::new(""), &Default::default())
}
