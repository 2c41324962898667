//! A job whose settings have been checked.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hybrid_source::{CheckpointStore, Error, HybridSource, Rate, Result, Source, SourceStreamBuilder, Watermarks};
use hybrid_source_handoff::{Handoff, warn_of_own_start};
use hybrid_source_kafka::KafkaSource;
use hybrid_source_records::{Records, ValueOptions};
use tracing::Span;

use crate::ago::{self, Ago};
use crate::run::{self, Runner};
use crate::source::Role;
use crate::{Connectors, JobSink, JobSource, JobSpec, MakeSink, Section, Shared, chain, keys, settings};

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
    pub(crate) source: HybridSource<Records>,
    /// As their factories made them.
    pub(crate) sources: Vec<JobSource>,
    pub(crate) handoff: Handoff,
    pub(crate) retry_for: Option<Duration>,
    watermarks: Option<Watermarks<Records>>,
    parallelism: Option<usize>,
    checkpoints: Option<CheckpointStore>,
    interval: Option<Duration>,
    rate: Option<Rate>,
    sink: Option<MakeSink>,
    name: String,
    pub(crate) recipe: Recipe,
    pub(crate) relative_times: Vec<Ago>,
}

/// What a job was made of, to make one like it.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub(crate) spec: JobSpec,
    base: PathBuf,
    connectors: Connectors,
    value: ValueOptions,
}

impl Recipe {
    pub(crate) fn without_sink(self) -> JobBuilder {
        let Self { mut spec, base, connectors, value } = self;
        spec.sink = None;
        spec.settings.remove("checkpoint");
        Job::builder(spec).base(base).connectors(connectors).value(|_| value)
    }
}

/// Turns a [`JobSpec`] into a [`Job`].
#[must_use = "call `build` to get the job"]
pub struct JobBuilder {
    spec: JobSpec,
    base: PathBuf,
    connectors: Connectors,
    name: Option<String>,
    source_names: Vec<String>,
    change_value: Box<dyn FnOnce(ValueOptions) -> ValueOptions + Send + Sync>,
}

impl JobBuilder {
    /// The folder from which relative paths start. The default is the working one.
    pub fn base(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into(), ..self }
    }

    /// The kinds of source and sink that the job may name.
    pub fn connectors(self, connectors: Connectors) -> Self {
        Self { connectors, ..self }
    }

    /// What its log lines call the job. The default is what it reads.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// What errors in the settings call each source, in place of its number. An empty name is left out.
    pub fn source_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { source_names: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Adds to its `[value]` what no file can say, such as a [function](ValueOptions::computed_timestamp).
    pub fn value(self, change: impl FnOnce(ValueOptions) -> ValueOptions + Send + Sync + 'static) -> Self {
        Self { change_value: Box::new(change), ..self }
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Job> {
        let Self { mut spec, base, connectors, name, source_names, change_value } = self;
        let relative_times = ago::resolve(&mut spec.sources);
        let place = |index: usize, error: Error| match source_names.get(index) {
            Some(name) if name.is_empty() => error,
            Some(name) => error.context(name),
            None => error.context(format!("source {}", index + 1)),
        };
        let whole = spec.clone();
        let mut root = Section::new(String::new(), spec.settings);
        root.allow_only(&[keys::names(keys::JOB), vec!["source", "sink"]].concat())?;
        let parallelism = root.count("parallelism")?.map(|readers| usize::try_from(readers).unwrap_or(usize::MAX));
        let retry_for = root.duration("retry_for")?;
        let value = root.section("value")?.map(|own| settings::value(own, &base)).transpose()?.unwrap_or_default();
        let value = change_value(value);
        let handoff = root.section("handoff")?.map(settings::handoff).transpose()?.unwrap_or_default();
        let (checkpoints, interval) =
            root.section("checkpoint")?.map(|own| settings::checkpoint(own, &base)).transpose()?.unzip();
        let rate = root.text("rate", "a rate such as \"20MB/s\" or \"5000 records/s\"")?;
        let rate = rate.map(|rate| rate.parse()).transpose().map_err(root.at("rate"))?;
        let watermarks = root.section("event_time")?.map(settings::event_time).transpose()?;
        let sink = spec.sink.map(|table| connectors.make_sink("sink.", table, &base)).transpose()?.flatten();

        // One live source follows another by offsets, whatever came before them.
        let mut by_offsets = handoff.clone();
        by_offsets.at = None;
        let mut sources: Vec<JobSource> = Vec::new();
        for (index, table) in spec.sources.into_iter().enumerate() {
            let follows_live = sources.last().is_some_and(|previous| previous.0.role() == Role::Live);
            let handoff = if follows_live { &by_offsets } else { &handoff };
            let shared = Shared { base: &base, value: &value, handoff, is_first: index == 0 };
            sources.push(connectors.make_source(table, &shared).map_err(|error| place(index, error))?);
        }
        chain::check(&sources, &handoff, place)?;
        let source = chain::build(chain::links(&chain::introduce(sources.clone())))?;
        source.declare(&mut Default::default())?;

        let (name, interval) = (name.unwrap_or_else(|| source.identity()), interval.flatten());
        let job = Job {
            source,
            sources,
            handoff,
            retry_for,
            watermarks,
            parallelism,
            checkpoints,
            interval,
            rate,
            sink,
            name,
            recipe: Recipe { spec: whole, base, connectors, value },
            relative_times,
        };
        for number in chain::unjoined(&job.sources) {
            job.span().in_scope(|| warn_of_own_start(format!("source {number}")));
        }
        Ok(job)
    }
}

impl Job {
    /// Begins to make a job of `spec`, whose strings are taken as they stand.
    pub fn builder(spec: JobSpec) -> JobBuilder {
        JobBuilder {
            spec,
            base: PathBuf::new(),
            connectors: Connectors::default(),
            name: None,
            source_names: Vec::new(),
            change_value: Box::new(|same| same),
        }
    }

    /// Reads a job file, and fills in its variables. Its relative paths start from its folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, Connectors::default())
    }

    /// The same, where the file may name these kinds of source and sink.
    pub fn load_with(path: impl AsRef<Path>, connectors: Connectors) -> Result<Self> {
        let path = path.as_ref();
        let (spec, name, base) =
            (JobSpec::load(path)?, path.display().to_string(), path.parent().unwrap_or(Path::new("")));
        let build = |spec| Self::builder(spec).base(base).connectors(connectors).name(&name).build();
        spec.with_variables().and_then(build).map_err(|error| error.context(&name))
    }

    /// Reads the text of a job file, and fills in its variables. Its relative paths start from `base`.
    pub fn parse(text: &str, base: impl AsRef<Path>) -> Result<Self> {
        Self::builder(JobSpec::parse(text)?.with_variables()?).base(base.as_ref()).build()
    }

    /// Its sources, joined.
    pub fn source(&self) -> &HybridSource<Records> {
        &self.source
    }

    /// The same one by one, as their factories made them.
    pub fn sources(&self) -> &[JobSource] {
        &self.sources
    }

    /// Where it keeps its checkpoints, if it does.
    pub fn checkpoints(&self) -> Option<&CheckpointStore> {
        self.checkpoints.as_ref()
    }

    /// Its sink, for [`SourceStreamBuilder::sink`]. `None` stands for standard output.
    pub fn sink(&self) -> Option<JobSink> {
        self.sink.as_ref().map(|make| make())
    }

    /// For another reader of its records. A sink's checkpoints are not for that one to move, so they go too.
    #[must_use]
    pub fn without_sink(self) -> Self {
        if self.sink.is_some() { Self { sink: None, checkpoints: None, interval: None, ..self } } else { self }
    }

    /// For work that must read what an earlier or a distant run did. `who` begins the message.
    pub(crate) fn refuse_relative_times(&self, keys: &[&str], who: &str) -> Result<()> {
        let Some(Ago { key, given, .. }) = self.relative_times.iter().find(|ago| keys.contains(&ago.key)) else {
            return Ok(());
        };
        Err(Error::config(format!("{who} cannot use {key} = \"{given}\", which is another time at each reading"))
            .with_help("write the time itself; a job that has run logged it at its first start"))
    }

    /// Whether a later run goes on after what this one has delivered, by a checkpoint or by a group's commits.
    pub fn keeps_its_place(&self) -> bool {
        let mut kafka = self.sources.iter().filter_map(JobSource::get::<KafkaSource>);
        self.checkpoints.is_some() || kafka.any(KafkaSource::commits_a_group)
    }

    /// Whether it reads a table with offsets as plain files before Kafka, which an archive does better. Blocks.
    pub fn reads_an_archive_as_files(&self) -> bool {
        let [history, live] = &self.sources[..] else { return false };
        let hands_off_by_offsets = self.handoff.at.is_none() && live.0.sequel().is_some_and(|live| !live.has_own_start);
        hands_off_by_offsets
            && history.get::<hybrid_source_files::FileSource>().is_some_and(|files| files.is_a_table_with_offsets())
    }

    /// What its log lines call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The span of its log lines. Its runner and its check enter it.
    pub fn span(&self) -> Span {
        run::span(&self.name)
    }

    /// One run of it, with a status.
    pub fn runner(&self) -> Runner<HybridSource<Records>> {
        self.span().in_scope(|| self.log_what_may_surprise());
        Runner::new(self.stream(), self.source.sources(), self.span())
    }

    fn log_what_may_surprise(&self) {
        if self.sink.is_some() && self.checkpoints.is_none() {
            tracing::warn!("the job has no [checkpoint], so it cannot resume if it stops");
        }
        for Ago { key, given, time } in self.relative_times.iter().filter(|_| self.checkpoints.is_some()) {
            let unless = if *key == "start" { ", unless the job resumes" } else { "" };
            tracing::info!("{key} = \"{given}\" stands for {time}{unless}");
        }
    }

    /// A run with the job's settings, ready to start or to be given a sink.
    pub fn stream(&self) -> SourceStreamBuilder<HybridSource<Records>> {
        let mut builder = self.reading();
        if let Some(interval) = self.interval {
            builder = builder.checkpoint_interval(interval);
        }
        if let Some(rate) = self.rate {
            builder = builder.rate(rate);
        }
        if let Some(store) = &self.checkpoints {
            builder = builder.checkpoints(store.clone());
        }
        builder
    }

    /// With only the settings that decide what is read.
    pub(crate) fn reading(&self) -> SourceStreamBuilder<HybridSource<Records>> {
        let mut builder = self.source.clone().stream();
        if let Some(readers) = self.parallelism {
            builder = builder.parallelism(readers);
        }
        if let Some(patience) = self.retry_for {
            builder = builder.retry_for(patience);
        }
        if let Some(watermarks) = &self.watermarks {
            builder = builder.watermarks(watermarks.clone());
        }
        builder
    }
}

/// The checkpoints in a local folder, or under a cloud URL whose settings are in the environment.
pub fn checkpoints_at(url: &str) -> Result<CheckpointStore> {
    settings::open_checkpoints(url, Path::new(""), &Default::default())
}
