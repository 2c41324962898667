//! `hybrid inspect`: what a folder, a table or a topic holds, and a job that reads it.

mod connector;
mod draft;
mod job_text;
mod json;
mod text;
mod values;

use std::collections::BTreeMap;
use std::io::{self, Stdout};
use std::path::{Path, PathBuf};

use connector::Connector;
use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Job, JobSpec};
use hybrid_source_connectors::{KafkaSource, TopicPartition};
use hybrid_source_files::{Holding, Overview};
use hybrid_source_kafka::{LogOverview, TopicOverview};
use hybrid_source_records::blocking::unblock;
use hybrid_source_shell::exit::Exit;
use toml::Table;
use values::Values;

use crate::ad_hoc::{self, history, is_kafka, merge};
use crate::args::Inspect;
use crate::report::{self, Report};

#[derive(Default)]
struct Findings {
    /// What the user and the connector have said: at most a source of files, and then one of Kafka.
    spec: JobSpec,
    connector: Option<Connector>,
    history: Option<(Overview, Values)>,
    topics: BTreeMap<String, (TopicOverview, Values)>,
    error: Option<Error>,
}

/// One partition, in either place or both.
#[derive(Default)]
struct Sides<'a> {
    archive: Option<&'a Holding>,
    log: Option<&'a LogOverview>,
}

pub(crate) async fn run(arguments: Inspect) -> anyhow::Result<Exit> {
    let (as_json, as_job) = (arguments.json, arguments.job);
    let findings = unblock(move || Findings::of(&arguments)).await;
    if as_job {
        return draft::run(findings?).await;
    }
    report::show(findings, as_json, |error| Findings { error: Some(error), ..Findings::default() })
}

impl Findings {
    /// Blocks.
    fn of(arguments: &Inspect) -> Result<Self> {
        let (mut addresses, mut path) = (arguments.sources.clone(), arguments.connector.clone());
        if path.is_none() && addresses.first().is_some_and(|first| connector::is_at(Path::new(first))) {
            path = Some(PathBuf::from(addresses.remove(0)));
        }
        let connector = path.as_deref().map(Connector::load).transpose()?;
        let mut spec = JobSpec { sources: sources(&addresses, connector.as_ref())?, ..JobSpec::default() };
        ad_hoc::apply_flags(&mut spec, &arguments.reading)?;
        let mut findings = Self { spec, connector, ..Self::default() };
        findings.look_at_history(if arguments.all { u64::MAX } else { history::USUAL_BYTES })?;
        findings.name_the_topics();
        match findings.look_at_kafka() {
            Err(error) if findings.history.is_none() => return Err(error),
            outcome => findings.error = findings.error.or(outcome.err()),
        }
        let mut topics = ad_hoc::kafka_topics(&findings.spec);
        if topics.is_empty() {
            topics = findings.overview().map(history::topics).unwrap_or_default();
        }
        findings.choose_a_type();
        ad_hoc::apply_positions(&mut findings.spec, &arguments.reading, &topics)?;
        Ok(findings)
    }

    fn files(&self) -> Option<&Table> {
        self.spec.sources.iter().find(|source| !is_kafka(source))
    }

    fn kafka(&self) -> Option<&Table> {
        self.spec.sources.iter().find(|source| is_kafka(source))
    }

    fn overview(&self) -> Option<&Overview> {
        self.history.as_ref().map(|(overview, _)| overview)
    }

    fn look_at_history(&mut self, most_bytes: u64) -> Result<()> {
        let Some(mut source) = self.files().cloned() else { return Ok(()) };
        let mut topics = ad_hoc::kafka_topics(&self.spec);
        if topics.is_empty() && !source.contains_key("topics") {
            topics = self.connector.as_ref().map(|connector| connector.topics.clone()).unwrap_or_default();
        }
        let mut overview = history::overview(&self.spec, &source, &topics, most_bytes)?;
        let url = ad_hoc::strings(&source, "url").concat();
        let held = history::topics(&overview);
        if overview.files == 0 && overview.table.is_none() {
            overview.error = Some(Error::config(format!("{url} has no data files")).with_help(
                "check the path, or wait for its writer's first commit; hidden and unfinished files are left out",
            ));
        } else if !held.is_empty() && !topics.is_empty() && !held.iter().any(|topic| topics.contains(topic)) {
            overview.error = Some(
                Error::config(format!("{url} holds `{}`, and not `{}`", held.join("`, `"), topics.join("`, `")))
                    .with_help("correct the topic; if it was renamed and kept its offsets, set columns.topic = \"\""),
            );
        }
        self.error = overview.error.take().or(history::require_a_spelling(&overview, &source).err());
        if let Some(layout) = history::layout(&overview) {
            source.entry("layout").or_insert(layout.into());
        }
        if self.kafka().is_none() && !overview.other_topics.is_empty() {
            source.insert("topics".into(), held.into());
        }
        self.spec.sources[0] = source;
        let values = Values::of_files(&overview);
        self.history = Some((overview, values));
        Ok(())
    }

    /// Kafka's default to the archive's, then to the connector's, and with neither to all.
    fn name_the_topics(&mut self) {
        let mut topics = self.overview().map(history::topics).unwrap_or_default();
        if topics.is_empty() {
            topics = self.connector.as_ref().map(|connector| connector.topics.clone()).unwrap_or_default();
        }
        let has_history = self.history.is_some();
        let Some(kafka) = self.spec.sources.iter_mut().find(|source| is_kafka(source)) else { return };
        if ["topics", "pattern", "partitions"].iter().any(|key| kafka.contains_key(*key)) {
            return;
        }
        if !topics.is_empty() {
            kafka.insert("topics".into(), topics.into());
        } else if has_history {
            let unnamed = Error::config("the files do not say which topic they are of");
            self.error = self.error.take().or(Some(unnamed.with_help("write kafka://HOST:PORT/TOPIC")));
            self.spec.sources.pop();
        } else {
            kafka.insert("pattern".into(), ".*".into());
        }
    }

    fn look_at_kafka(&mut self) -> Result<()> {
        let Some(source) = self.kafka().cloned() else { return Ok(()) };
        let job = Job::builder(JobSpec { sources: vec![source], ..JobSpec::default() }).source_names([""]).build()?;
        let Some(kafka) = job.sources()[0].get::<KafkaSource>() else { return Ok(()) };
        for (name, topic) in kafka.overview()? {
            let values = Values::of_topic(&name, &topic, &self.spec, self.connector.as_ref());
            self.topics.insert(name, (topic, values));
        }
        Ok(())
    }

    fn choose_a_type(&mut self) {
        for source in self.spec.sources.iter_mut().filter(|source| !is_kafka(source)) {
            let kind = ad_hoc::usual_type(source);
            source.entry("type").or_insert(kind.into());
        }
    }

    fn partitions(&self) -> BTreeMap<TopicPartition, Sides<'_>> {
        let mut all: BTreeMap<_, Sides<'_>> = BTreeMap::new();
        for (partition, holding) in self.overview().into_iter().flat_map(|overview| &overview.partitions) {
            all.entry(partition.clone()).or_default().archive = Some(holding);
        }
        for (name, (topic, _)) in &self.topics {
            for (number, log) in &topic.partitions {
                all.entry(TopicPartition::new(name.as_str(), *number)).or_default().log = Some(log);
            }
        }
        all
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = self.connector.as_ref().map(|connector| connector.notes.clone()).unwrap_or_default();
        let Some(overview) = self.overview() else { return notes };
        if let Some(layout) = overview.naming.as_ref().and_then(|naming| naming.also_fits.as_ref()) {
            notes.push(format!(
                "the names also fit the layout `{layout}`; if they are an archive, add --layout {layout}"
            ));
        }
        if !overview.other_topics.is_empty() {
            notes.push(format!("the files also hold {}", Vec::from_iter(overview.other_topics.clone()).join(", ")));
        }
        if overview.missing_files > 0 {
            let missing = text::counted(overview.missing_files, "file");
            notes.push(format!("the index lists {missing} that the folder no longer has"));
        }
        let has_json = overview.formats.keys().any(|format| format.starts_with("json"));
        if has_json
            && self.kafka().is_none()
            && self.connector.as_ref().is_some_and(|own| !own.value.is_empty() || own.uses_a_registry)
        {
            notes.push(
                "without Kafka's schemas, times are numbers and decimals may be base64, as the files have them".into(),
            );
        }
        if overview.unread_files > 0 {
            let unread = overview.unread_files;
            notes.push(format!("{unread} files were not read, and may have other offsets; --all reads them"));
        }
        if overview.partitions.values().any(|holding| holding.has_holes) && !overview.is_indexed {
            notes.push(
                "the files have fewer rows than offsets: transactions, compaction, a filter or a lost file".into(),
            );
        }
        notes
    }
}

impl Sides<'_> {
    /// The offsets between the archive's end and the log's start.
    fn between(&self) -> Option<std::ops::Range<i64>> {
        Some(self.archive?.last? + 1..self.log?.offsets.start).filter(|offsets| !offsets.is_empty())
    }
}

fn is_compacted(topic: &TopicOverview) -> Option<bool> {
    topic.settings.get("cleanup.policy").map(|policy| policy.contains("compact"))
}

/// The command line's, on top of what the connector says.
fn sources(addresses: &[String], connector: Option<&Connector>) -> Result<Vec<Table>> {
    let given = ad_hoc::sources(addresses);
    let (mut files, mut kafka) = match &given[..] {
        [] => (None, None),
        [only] if is_kafka(only) => (None, Some(only.clone())),
        [only] => (Some(only.clone()), None),
        [files, kafka] if !is_kafka(files) && is_kafka(kafka) => (Some(files.clone()), Some(kafka.clone())),
        _ => {
            return Err(Error::config(
                "inspect takes a path or URL, kafka://HOST:PORT/TOPIC, or the one and then the other",
            ));
        }
    };
    if let Some(connector) = connector {
        files = Some(connector.history(files)?);
        kafka = match (connector.kafka.clone(), kafka) {
            (Some(mut own), Some(given)) => {
                merge(&mut own, given);
                Some(own)
            }
            (own, given) => given.or(own.filter(|own| own.contains_key("brokers"))),
        };
    }
    Ok(files.into_iter().chain(kafka).collect())
}

impl Report for Findings {
    fn json(&self) -> serde_json::Value {
        json::of(self)
    }

    fn write_text(&self, out: &mut Stdout) -> io::Result<()> {
        text::write(self, out)
    }

    fn into_error(self) -> Option<Error> {
        self.error
    }
}
