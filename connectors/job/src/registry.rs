//! The kinds of source and sink that a job may name.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use hybrid_source::Result;
use hybrid_source_handoff::Handoff;
use hybrid_source_records::ValueOptions;
use toml::Table;

use crate::keys::{self, KeyGroups};
use crate::{JobSource, MakeSink, Section, sink, sources};

type MakeSource = dyn Fn(&mut Section, &Shared<'_>) -> Result<JobSource> + Send + Sync;
/// `None` stands for standard output.
type PlanSink = dyn Fn(&mut Section, &Path) -> Result<Option<MakeSink>> + Send + Sync;

/// The keys of a connector's table, beside `type`.
#[derive(Debug, Clone, Copy)]
pub struct Keys {
    /// All of them.
    pub all: &'static [&'static str],
    /// Those that take a list, which SQL writes with commas.
    pub lists: &'static [&'static str],
}

/// What a job tells each of its sources.
#[non_exhaustive]
pub struct Shared<'a> {
    /// The folder from which relative paths start.
    pub base: &'a Path,
    /// The job's `[value]`.
    pub value: &'a ValueOptions,
    /// The job's `[handoff]`.
    pub handoff: &'a Handoff,
    /// Whether no source comes before it.
    pub is_first: bool,
}

/// A factory for each `type`. The default has those of the manual.
///
/// ```
/// use hybrid_source_connectors::FileSource;
/// use hybrid_source_connectors::job::{Connectors, Job, JobSource, JobSpec, Keys};
///
/// let keys = Keys { all: &["day"], lists: &[] };
/// let connectors = Connectors::default().source("export", keys, |section, job| {
///     let files = FileSource::builder(format!("exports/{}", section.required_string("day")?));
///     Ok(JobSource::history(files.base(job.base).value(job.value.clone()).build()?))
/// });
/// let spec = JobSpec::parse("[[source]]\ntype = 'export'\nday = 'monday'")?;
/// assert_eq!(Job::builder(spec).connectors(connectors).build()?.source().sources(), ["files exports/monday"]);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Connectors {
    sources: Vec<Factory<MakeSource>>,
    sinks: Vec<Factory<PlanSink>>,
}

struct Factory<F: ?Sized> {
    described: Described,
    make: Arc<F>,
}

#[derive(Clone, Copy)]
pub(crate) struct Described {
    pub(crate) name: &'static str,
    pub(crate) keys: Keys,
    /// Only those of the manual have any.
    pub(crate) groups: KeyGroups,
}

impl Described {
    fn built_in(name: &'static str, groups: KeyGroups) -> Self {
        Self { name, keys: keys::leaked(groups), groups }
    }
}

impl<F: ?Sized> Clone for Factory<F> {
    fn clone(&self) -> Self {
        Self { make: self.make.clone(), ..*self }
    }
}

static BUILT_IN: LazyLock<Connectors> = LazyLock::new(|| {
    let source = |name, groups, make: Arc<MakeSource>| Factory { described: Described::built_in(name, groups), make };
    let sink = |name, groups, make: Arc<PlanSink>| Factory { described: Described::built_in(name, groups), make };
    Connectors {
        sources: vec![
            source("files", keys::FILES, Arc::new(sources::files)),
            source("archive", keys::ARCHIVE, Arc::new(sources::archive)),
            source("kafka", keys::KAFKA, Arc::new(sources::kafka)),
        ],
        sinks: vec![
            sink("stdout", &[], Arc::new(|_, _| Ok(None))),
            sink("files", keys::FILES_SINK, Arc::new(|section, base| sink::files(section, base).map(Some))),
            sink("kafka", keys::KAFKA_SINK, Arc::new(|section, base| sink::kafka(section, base).map(Some))),
        ],
    }
});

impl Default for Connectors {
    fn default() -> Self {
        BUILT_IN.clone()
    }
}

impl Connectors {
    /// Adds a `type` of source, in place of any other of that name. `make` checks the settings, and does no I/O.
    pub fn source(
        mut self,
        name: &'static str,
        keys: Keys,
        make: impl Fn(&mut Section, &Shared<'_>) -> Result<JobSource> + Send + Sync + 'static,
    ) -> Self {
        self.sources.retain(|factory| factory.described.name != name);
        self.sources.push(Factory { described: Described { name, keys, groups: &[] }, make: Arc::new(make) });
        self
    }

    /// The same for a sink. `make` is given the folder from which relative paths start.
    pub fn sink(
        mut self,
        name: &'static str,
        keys: Keys,
        make: impl Fn(&mut Section, &Path) -> Result<MakeSink> + Send + Sync + 'static,
    ) -> Self {
        self.sinks.retain(|factory| factory.described.name != name);
        self.sinks.push(Factory {
            described: Described { name, keys, groups: &[] },
            make: Arc::new(move |section, base| make(section, base).map(Some)),
        });
        self
    }

    /// The keys of the source of this `type`, if there is one.
    pub fn source_keys(&self, name: &str) -> Option<Keys> {
        keys_of(&self.sources, name)
    }

    /// The keys of the sink of this `type`, if there is one.
    pub fn sink_keys(&self, name: &str) -> Option<Keys> {
        keys_of(&self.sinks, name)
    }

    pub(crate) fn described_sources(&self) -> Vec<Described> {
        self.sources.iter().map(|factory| factory.described).collect()
    }

    pub(crate) fn described_sinks(&self) -> Vec<Described> {
        self.sinks.iter().map(|factory| factory.described).collect()
    }

    pub(crate) fn make_source(&self, table: Table, shared: &Shared<'_>) -> Result<JobSource> {
        let mut section = Section::new(String::new(), table);
        let factory = choose(&self.sources, &mut section)?;
        if factory.described.name == "files" && section.has("layout") {
            return Err(section.error("layout", "is a key of archives").with_help("set type = \"archive\""));
        }
        section.allow_only(factory.described.keys.all)?;
        let source = (factory.make)(&mut section, shared)?;
        section.finish().map(|()| source)
    }

    /// `prefix` is how messages name the table. `None` stands for standard output.
    pub fn make_sink(&self, prefix: &str, table: Table, base: &Path) -> Result<Option<MakeSink>> {
        let mut section = Section::new(prefix.into(), table);
        let factory = choose(&self.sinks, &mut section)?;
        section.allow_only(factory.described.keys.all)?;
        let sink = (factory.make)(&mut section, base)?;
        section.finish().map(|()| sink)
    }
}

fn keys_of<F: ?Sized>(factories: &[Factory<F>], name: &str) -> Option<Keys> {
    factories
        .iter()
        .find(|factory| factory.described.name.eq_ignore_ascii_case(name))
        .map(|factory| factory.described.keys)
}

fn choose<'a, F: ?Sized>(factories: &'a [Factory<F>], section: &mut Section) -> Result<&'a Factory<F>> {
    let is_a_table = |name: &str| ["delta", "iceberg"].iter().any(|own| own.eq_ignore_ascii_case(name));
    let means_a_table = section.peek("type").is_some_and(is_a_table) && keys_of(factories, "archive").is_some();
    let chosen =
        section.choice("type", &Vec::from_iter(factories.iter().map(|factory| (factory.described.name, factory))));
    let help = "a table is known by its url: read it as an archive if its rows have offsets, and else as files";
    let chosen = chosen.map_err(|error| if means_a_table { error.with_help(help) } else { error })?;
    section.required("type", chosen)
}
