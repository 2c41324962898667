//! `--job`: turns findings into a job, and tries it.
//!
//! A fact is filled in, such as that the topic is compacted. A risk is never accepted: the job is printed without
//! that setting, and the command fails with the question.

use std::io::Write;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Job, JobSpec};
use hybrid_source_files::Overview;
use hybrid_source_shell::exit::Exit;
use toml::{Table, Value};

use super::job_text::{self, Comments};
use super::text::{counted, describe_keeps, describe_layout};
use super::values::Form;
use super::{Findings, is_compacted};
use crate::ad_hoc::{self, get, history, merge, nested};

/// A larger archive is left to `hybrid check`, which takes as long as the backfill.
const MOST_TRIED_FILES: usize = 2000;
const MOST_TRIED_BYTES: u64 = 64 << 20;
const TRY_FOR: Duration = Duration::from_secs(30);

struct Draft<'a> {
    findings: &'a Findings,
    spec: JobSpec,
    comments: Comments,
}

pub(super) async fn run(findings: Findings) -> anyhow::Result<Exit> {
    if let Some(error) = findings.error {
        return Err(error.into());
    }
    let mut draft = Draft { findings: &findings, spec: findings.spec.clone(), comments: Comments::default() };
    // A key that is not known could be a password in the wrong place.
    Job::builder(draft.spec.clone()).build()?;
    draft.describe_history()?;
    draft.choose_sparse();
    let outcome = async {
        draft.choose_the_format()?;
        draft.require_a_handoff()?;
        draft.try_out().await
    };
    let outcome = outcome.await;
    let Draft { spec, mut comments, .. } = draft;
    comments.head = match &outcome {
        Ok(verdict) => vec![verdict.clone()],
        Err(error) => {
            let help = error.help().map(|help| format!("help: {help}"));
            let lines = error.message().lines().map(|line| line.trim().to_owned()).chain(help);
            ["This job is not ready:".to_owned()].into_iter().chain(lines).collect()
        }
    };
    comments.head.extend(findings.notes().into_iter().map(|note| format!("Note: {note}.")));
    let shown = std::io::stdout().write_all(job_text::of(spec, &comments).as_bytes());
    outcome?;
    Ok(shown.map(|()| Exit::Done)?)
}

impl Draft<'_> {
    /// Unless the user has given it.
    fn set_value(&mut self, key: &'static str, value: impl Into<Value>, reason: impl Into<String>) {
        if get(&self.spec.settings, &format!("value.{key}")).is_none() {
            merge(&mut self.spec.settings, nested("value", nested(key, value)));
            self.comments.value.insert(key, reason.into());
        }
    }

    fn has(&self, path: &str) -> bool {
        get(&self.spec.settings, path).is_some()
    }

    /// The job file may be saved anywhere, so its paths are absolute.
    fn describe_history(&mut self) -> Result<()> {
        let make_absolute = |table: &mut Table, key: &str| {
            let Some(Value::String(path)) = table.get_mut(key) else { return Ok(()) };
            if !path.contains("://") {
                *path = std::path::absolute(&path).map_err(Error::config)?.display().to_string();
            }
            Ok::<_, Error>(())
        };
        if let Some(Value::Table(value)) = self.spec.settings.get_mut("value") {
            make_absolute(value, "schema")?;
        }
        let Some(overview) = self.findings.overview() else { return Ok(()) };
        if !self.spec.sources[0].contains_key("table") {
            make_absolute(&mut self.spec.sources[0], "url")?;
        }
        if let Some(connector) = &self.findings.connector {
            self.comments.files.extend(connector.reasons.clone());
        }
        let what = overview.table.clone().unwrap_or(counted(overview.files, "file"));
        let about = match history::layout(overview) {
            Some(layout) => {
                self.comments.files.entry("layout").or_insert(describe_layout(&layout).into());
                format!("History: {what}, with {}.", describe_keeps(overview))
            }
            None => format!("History: {what}, with no offsets."),
        };
        self.comments.about_files = about;
        Ok(())
    }

    fn choose_sparse(&mut self) {
        let has_offsets = |overview: &Overview| history::layout(overview).is_some() && !overview.is_indexed;
        if !self.findings.overview().is_some_and(has_offsets) || self.spec.sources[0].contains_key("sparse") {
            return;
        }
        let connector = self.findings.connector.as_ref();
        let drops_tombstones = connector.is_some_and(|own| own.drops_tombstones);
        let of_topics = self.findings.topics.iter().find_map(|(name, (topic, _))| {
            if is_compacted(topic) == Some(true) {
                Some(format!("`{name}` is compacted"))
            } else if topic.has_holes {
                Some(format!("`{name}` has holes in its offsets, as transactions leave"))
            } else if topic.has_tombstones && drops_tombstones {
                Some(format!("`{name}` has tombstones, which the connector leaves out"))
            } else {
                None
            }
        });
        let filters = connector.filter(|own| own.filters).map(|_| "the connector has a filter".to_owned());
        if let Some(reason) = of_topics.or(filters) {
            self.spec.sources[0].insert("sparse".into(), true.into());
            self.comments.files.insert("sparse", format!("{reason}. A lost file then looks like a hole."));
        }
    }

    /// Bytes stay bytes. Where history is decoded, live messages must be decoded in the same way.
    fn choose_the_format(&mut self) -> Result<()> {
        let Findings { history, topics, connector, .. } = self.findings;
        let is_decoded = history.as_ref().is_some_and(|(overview, _)| overview.schema.is_decoded());
        let mut forms = Vec::from_iter(topics.iter().filter_map(|(name, (_, values))| Some((name, values.form?))));
        forms.dedup_by_key(|(_, form)| *form);
        if !is_decoded {
            let form = history.as_ref().and_then(|(_, values)| values.form).or(forms.first().map(|(_, form)| *form));
            self.comments.decoding = form.and_then(way_to_decode).filter(|_| !self.has("value"));
            return Ok(());
        }
        if self.findings.kafka().is_none() {
            return Ok(());
        }
        if let [(one, _), (other, _), ..] = &forms[..] {
            return Err(Error::config(format!(
                "`{one}` and `{other}` have values of different formats, and a job has one"
            ))
            .with_help(format!("make a job for each, as with kafka://HOST:PORT/{one}")));
        }
        let converted = connector.as_ref().map(|own| own.value.clone()).unwrap_or_default();
        let converter = converted.get("format").and_then(Value::as_str);
        let format = match forms.first().map(|(_, form)| *form) {
            Some(Form::Json | Form::FramedJson) => "json",
            Some(Form::ConnectJson) => "connect-json",
            Some(Form::Framed) => converter.filter(|own| *own == "protobuf").unwrap_or("avro"),
            None => converter.unwrap_or("json"),
            Some(_) => return Ok(()),
        };
        let has_ids = match forms.first() {
            Some((_, form)) => matches!(form, Form::Framed | Form::FramedJson),
            None => connector.as_ref().is_some_and(|own| own.uses_a_registry),
        };
        if self.has("value.schema") {
            return Ok(());
        }
        self.set_value("format", format, "the topic's messages are decoded into the columns that the files have");
        if !has_ids {
            return Ok(());
        }
        let is_json = history.as_ref().is_some_and(|(own, _)| own.formats.keys().any(|name| name.starts_with("json")));
        let is_connects =
            self.findings.overview().and_then(history::layout).is_some_and(|own| own == "confluent" || own == "aiven");
        if is_json && format != "json" && connector.as_ref().map_or(is_connects, |own| !own.writes_decimals_as_numbers)
        {
            self.set_value("decimals", "base64", "as Kafka Connect spells them in JSON");
        }
        if let Some(registry) = converted.get("registry") {
            self.set_value("registry", registry.clone(), "the converter's");
        }
        if !self.has("value.registry") {
            return Err(Error::config(
                "the topic's messages name their schemas in a registry, whose address is not known",
            )
            .with_help("set value.registry = { url = \"URL\" }"));
        }
        Ok(())
    }

    fn require_a_handoff(&self) -> Result<()> {
        let is_plain = self.findings.overview().is_some_and(|overview| history::layout(overview).is_none());
        if is_plain && self.findings.kafka().is_some() && !self.has("handoff.at") {
            return Err(Error::config(
                "the rows have no partition and offset, so nothing shows where Kafka takes over",
            )
            .with_help(
                "if columns have them, set columns = { partition = \"NAME\", offset = \"NAME\" }; if not, hand off at \
                     the time of the export: set value.timestamp_field = \"NAME\" and handoff.at = \"TIME\"",
            ));
        }
        Ok(())
    }

    /// With no Kafka, the judge cannot see them.
    fn require_no_aborted_records(&self, has_holes: bool) -> Result<()> {
        let layout = self.findings.overview().and_then(history::layout).unwrap_or_default();
        let usually_does = ["confluent", "aiven", "lenses", "secor"].contains(&layout.as_str());
        let reads_uncommitted = self.findings.connector.as_ref().map_or(usually_does, |own| !own.reads_committed);
        if has_holes && reads_uncommitted && self.findings.kafka().is_none() && !self.has("handoff.on_aborted") {
            return Err(Error::handoff(
                "the offsets have holes, and the archiver reads uncommitted unless it is told otherwise, so the files \
                 may hold aborted records",
            )
            .with_help(
                "name the topic after the files, as kafka://HOST:PORT/TOPIC, whose log shows them; \
                 or to take the files as they are, set handoff.on_aborted = \"keep\" and sparse = true",
            ));
        }
        Ok(())
    }

    /// Gives a sentence on how far the job is known to work.
    async fn try_out(&self) -> Result<String> {
        let untried = "Too large to try here. `hybrid check` reads all of history, and shows the handoff.";
        let job = Job::builder(self.spec.clone()).build()?;
        let overview = self.findings.overview();
        let has_holes = overview.is_some_and(|own| own.partitions.values().any(|holding| holding.has_holes));
        self.require_no_aborted_records(has_holes || ad_hoc::get(&self.spec.sources[0], "sparse").is_some())?;
        if overview.is_some_and(|own| own.files > MOST_TRIED_FILES || own.bytes > MOST_TRIED_BYTES) {
            return Ok(untried.into());
        }
        let Ok(report) = tokio::time::timeout(TRY_FOR, job.check()).await else { return Ok(untried.into()) };
        let report = report?;
        let mut cuts = report.partitions.values().filter_map(|own| own.cut.as_ref());
        let is_short = cuts.any(|cut| cut.first().is_some_and(|first| (cut.records() as i64) < cut.offset() - first));
        report.error.map_or(Ok(()), Err)?;
        self.require_no_aborted_records(is_short)?;
        Ok(match overview {
            Some(_) => format!("Checked: history gives {}.", counted(report.records as usize, "record")),
            None => "Checked.".into(),
        })
    }
}

fn way_to_decode(form: Form) -> Option<&'static str> {
    match form {
        Form::Json => Some("format = \"json\""),
        Form::ConnectJson => Some("format = \"connect-json\""),
        Form::Framed => Some("format = \"avro\"  # or \"protobuf\"\nregistry = { url = \"URL\" }"),
        Form::FramedJson => Some("format = \"json\"\nregistry = { url = \"URL\" }"),
        Form::Columns | Form::Text | Form::Binary => None,
    }
}
