//! A table's `WITH` options, which are the keys of a job file, as a job or as a sink.

use std::path::PathBuf;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::Registry;
use hybrid_source_connectors::job::{Connectors, Job, JobSink, JobSpec, Keys};
use toml::{Table, Value};

use super::flink::{self, Use};
use super::needs::Needs;
use crate::syntax::{Definition, Origin};

const NO_KEYS: Keys = Keys { all: &[], lists: &[] };
/// What only SQL reads. `style` and `times` say what one of Flink's connectors implies.
const OWN_KEYS: [&str; 8] = [
    "key.format",
    "key.fields",
    "key.fields-prefix",
    "value.fields-include",
    "value.schema-include",
    "tombstones",
    "style",
    "times",
];

/// It has no `Debug`, because options hold passwords.
#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) pairs: Vec<(String, String)>,
    pub(crate) base: PathBuf,
    pub(crate) connectors: Connectors,
    /// For a table that does not say.
    pub(crate) idle_after: Option<Duration>,
}

fn head(key: &str) -> &str {
    key.split('.').next().unwrap_or(key)
}

/// Whether the key belongs to the whole chain.
pub(super) fn is_shared(key: &str) -> bool {
    JobSpec::READING_KEYS.contains(&head(key)) || OWN_KEYS.contains(&key)
}

impl Options {
    /// Those of the table's type as a source, and as a sink. One table may be both read and written, so each use
    /// passes over the keys that only the other takes.
    fn keys(&self, prefix: &str) -> (Keys, Keys) {
        let kind = self.get(&format!("{prefix}type")).unwrap_or_default();
        (self.connectors.source_keys(kind).unwrap_or(NO_KEYS), self.connectors.sink_keys(kind).unwrap_or(NO_KEYS))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub(super) fn with(&self, hinted: &[(String, String)]) -> Self {
        let kept = self.pairs.iter().filter(|(key, _)| hinted.iter().all(|(other, _)| other != key));
        Self { pairs: kept.chain(hinted).cloned().collect(), ..self.clone() }
    }

    /// With our names in place of Flink's.
    pub(crate) fn for_use(&self, purpose: Use) -> Result<Self> {
        Ok(Self { pairs: flink::translated(&self.pairs, purpose)?, ..self.clone() })
    }

    /// The values that any source has for a key.
    fn of_sources(&self, key: &str) -> impl Iterator<Item = &str> {
        let names = self.get("sources").map(|names| names.split(',').map(|name| format!("{}.", name.trim())).collect());
        let prefixes: Vec<_> = names.unwrap_or(vec![String::new()]);
        prefixes.into_iter().filter_map(move |prefix| self.get(&format!("{prefix}{key}")))
    }

    pub(crate) fn has_type(&self, kind: &str) -> bool {
        self.of_sources("type").any(|own| own.eq_ignore_ascii_case(kind))
    }

    pub(crate) fn has_style(&self, style: &str) -> bool {
        self.get("style") == Some(style)
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.of_sources("type").all(|own| own.eq_ignore_ascii_case("files"))
            && self.of_sources("watch").next().is_none()
    }

    /// Whether some of a topic's records come from files.
    pub(super) fn has_history(&self) -> bool {
        self.has_type("archive")
            || (self.has_type("files") && !self.of_sources("type").all(|own| own.eq_ignore_ascii_case("files")))
    }

    /// Where the options alone show that the history has none.
    pub(super) fn why_no_tombstones(&self) -> Option<&'static str> {
        let has_only_values = self.of_sources("layout").any(|layout| layout.eq_ignore_ascii_case("confluent"))
            && !self.pairs.iter().any(|(key, _)| key.ends_with("columns.key"));
        if has_only_values || self.get("value.key_field").is_some() {
            Some("its history has only values")
        } else {
            None
        }
    }

    pub(super) fn is_debezium(&self) -> bool {
        self.get("value.format").is_some_and(|format| format.starts_with("debezium-"))
    }

    pub(crate) fn key_fields(&self) -> Vec<String> {
        self.get("key.fields").iter().flat_map(|names| names.split([';', ','])).map(|name| name.trim().into()).collect()
    }

    /// Whether the values lack the columns that the keys have.
    pub(crate) fn are_keys_apart(&self) -> Result<bool> {
        match self.get("value.fields-include").map(str::to_uppercase).as_deref() {
            None | Some("ALL") => Ok(false),
            Some("EXCEPT_KEY") => Ok(true),
            Some(_) => Err(Error::config("'value.fields-include' must be ALL or EXCEPT_KEY")),
        }
    }

    pub(super) fn registry(&self) -> Result<Option<Registry>> {
        let given = ["url", "username", "password"]
            .map(|key| Some((key.to_owned(), self.get(&format!("value.registry.{key}"))?.into())));
        let settings = JobSpec { settings: given.into_iter().flatten().collect(), ..JobSpec::default() }
            .with_variables()?
            .settings;
        let get = |key: &str| settings.get(key).and_then(Value::as_str);
        Ok(get("url").map(Registry::new).map(|registry| match (get("username"), get("password")) {
            (None, None) => registry,
            (user, password) => registry.login(user.unwrap_or_default(), password.unwrap_or_default()),
        }))
    }

    /// The format that a source decodes.
    fn decoded_format(&self, format: &str) -> Result<&'static str> {
        match (format, self.get("value.schema-include")) {
            ("debezium-json", Some("true")) => Ok("connect-json"),
            ("debezium-json", _) => Ok("json"),
            ("debezium-avro-confluent", _) => Ok("avro"),
            _ => Err(Error::config("Debezium's formats are debezium-json and debezium-avro-confluent")),
        }
    }

    pub(crate) fn is_raw(&self) -> bool {
        self.get("value.format").is_some_and(|format| format.eq_ignore_ascii_case("bytes"))
    }

    pub(super) fn commits_a_group(&self) -> bool {
        self.pairs.iter().any(|(key, _)| key.ends_with("commit_group"))
    }

    /// Only the last source can be unbounded.
    pub(super) fn way_to_end(&self) -> String {
        let last = self.get("sources").and_then(|names| names.rsplit(',').next());
        let prefix = last.map(|name| format!("{}.", name.trim())).unwrap_or_default();
        match self.get(&format!("{prefix}watch")) {
            Some(_) => format!("remove '{prefix}watch'"),
            None => format!("give a stop, such as '{prefix}stop' = 'latest'"),
        }
    }

    fn check_style(&self) -> Result<()> {
        let is_own = |key: &str| ["checkpoint", "sink", "source"].contains(&head(key)) || key == "event_time.delay";
        match self.pairs.iter().find(|(key, _)| is_own(key)) {
            Some((key, _)) => Err(Error::config(format!("'{key}' is not an option of a table"))
                .with_help("the delay is in WATERMARK, and the checkpoint is the query's")),
            None => Ok(()),
        }
    }

    /// With `is_ordered`, plain files are read one after the other.
    pub(super) fn job(&self, needs: &Needs, table: &Definition, is_ordered: bool) -> Result<Job> {
        self.check_style()?;
        if self.get("tombstones").is_some_and(|own| own != "none") {
            return Err(Error::config("'tombstones' can only be 'none'"));
        }
        let names: Vec<_> = self.get("sources").map_or(vec![""], |names| names.split(',').map(str::trim).collect());
        if let Some(name) = names.iter().find(|name| is_shared(name) || name.contains('.')) {
            return Err(Error::config(format!("'sources' cannot have the name `{name}`")));
        }
        let (mut root, mut sources) = (Table::new(), vec![Table::new(); names.len()]);
        for (setting, fields) in [("fields", &needs.fields), ("ignore", &needs.ignored)] {
            fields
                .iter()
                .try_for_each(|(name, kind)| put(&mut root, &["value", setting, name], kind.as_str().into()))?;
        }
        let (reading, writing) = self.keys("");
        let is_for_writing = |key: &str| {
            key == "changelog" || (key != "topic" && writing.all.contains(&key) && !reading.all.contains(&key))
        };
        for (key, value) in self.pairs.iter().filter(|(key, _)| key != "sources" && !is_for_writing(key)) {
            let ignored =
                key.strip_prefix("value.fields.").filter(|name| needs.ignored.iter().any(|own| own.0 == *name));
            match names.iter().position(|name| name.is_empty() || *name == head(key)) {
                _ if OWN_KEYS.contains(&key.as_str()) || (head(key) == "event_time" && needs.delay.is_none()) => {}
                // Only the keys need it.
                _ if key.starts_with("value.registry.")
                    && self.get("value.format").is_some_and(|own| !own.contains("avro"))
                    && self.get("key.format") == Some("avro-confluent") => {}
                _ if key == "value.format" && self.is_debezium() => {
                    set(&mut root, key, self.decoded_format(value)?, &[])?
                }
                _ if let Some(name) = ignored => put(&mut root, &["value", "ignore", name], value.as_str().into())?,
                _ if is_shared(key) => set(&mut root, key, value, &["handoff.accept"])?,
                Some(place) => {
                    let own = key[names[place].len()..].trim_start_matches('.');
                    let lists = self.keys(&key[..key.len() - own.len()]).0.lists;
                    set(&mut sources[place], if own == "topic" { "topics" } else { own }, value, lists)?;
                }
                None => {
                    return Err(Error::config(format!("'{key}' belongs to none of the 'sources'"))
                        .with_help(format!("begin it with the name of one, as in '{}.{key}'", names[0])));
                }
            }
        }
        if let Some(delay) = needs.delay {
            put(&mut root, &["event_time", "delay"], format!("{}ms", delay.as_millis()).into())?;
            if let Some(idle) = self.idle_after.filter(|_| self.get("event_time.idle_after").is_none()) {
                put(&mut root, &["event_time", "idle_after"], format!("{}ms", idle.as_millis()).into())?;
            }
        }
        if is_ordered && self.has_type("files") {
            root.insert("parallelism".into(), 1.into());
        }
        for source in
            sources.iter_mut().filter(|own| self.has_style("headless") && own.get("format") == Some(&"csv".into()))
        {
            let fields = table.columns.iter().filter(|column| matches!(column.origin, Origin::Field(_)));
            let names = fields.map(|column| &column.name).filter(|name| !table.partitioned_by.contains(name));
            source.entry("header").or_insert(names.cloned().collect::<Vec<_>>().into());
            // They are all fields of the value, even one that is named like a part of a record.
            let roles = ["topic", "partition", "offset", "timestamp", "key", "value", "headers"];
            source.entry("columns").or_insert(Table::from_iter(roles.map(|role| (role.to_owned(), "".into()))).into());
        }
        let (spec, needs) = (JobSpec { sources, sink: None, settings: root }.with_variables()?, needs.clone());
        let job = Job::builder(spec).base(&self.base).connectors(self.connectors.clone()).source_names(names);
        job.value(move |value| needs.with_time(value)).build()
    }

    pub(crate) fn sink(&self) -> Result<JobSink> {
        self.check_style()?;
        if self.get("sources").is_some() {
            return Err(Error::config("a table with several 'sources' cannot be written"));
        }
        let (reading, writing) = self.keys("");
        let is_for_reading = |key: &str| key != "topics" && reading.all.contains(&key) && !writing.all.contains(&key);
        let is_passed = |key: &str| key == "changelog" || is_shared(key) || is_for_reading(head(key));
        let mut root = Table::new();
        for (key, value) in self.pairs.iter().filter(|(key, _)| !is_passed(key)) {
            set(&mut root, if key == "topics" { "topic" } else { key }, value, writing.lists)?;
        }
        if self.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("files")) {
            root.insert("values_only".into(), true.into());
        }
        let table = JobSpec { sink: Some(root), ..JobSpec::default() }.with_variables()?.sink.unwrap_or_default();
        let sink = self.connectors.make_sink("", table, &self.base)?.map(|make| make());
        sink.ok_or_else(|| Error::config("a table of type 'stdout' cannot be written").with_help("use SELECT"))
    }
}

fn set(root: &mut Table, key: &str, text: &str, lists: &[&str]) -> Result<()> {
    // A client's own settings have dots in their names, and some of those begin others. So may a topic's name.
    let path: Vec<_> = match key.split_once('.') {
        Some(("options", setting)) => vec!["options", setting],
        Some((end @ ("start" | "stop"), rest)) if let Some((topic, partition)) = rest.rsplit_once('.') => {
            vec![end, topic, partition]
        }
        _ => key.split('.').collect(),
    };
    let value = if lists.contains(&key) { Vec::from_iter(text.split(',').map(str::trim)).into() } else { text.into() };
    put(root, &path, value)
}

fn put(mut table: &mut Table, path: &[&str], value: Value) -> Result<()> {
    let clash = || Error::config(format!("'{}' clashes with another option", path.join(".")));
    let Some((last, outer)) = path.split_last().filter(|_| path.len() <= 64) else { return Err(clash()) };
    for name in outer {
        table = table.entry(*name).or_insert_with(|| Table::new().into()).as_table_mut().ok_or_else(clash)?;
    }
    if table.insert((*last).into(), value).is_some_and(|old| old.is_table()) { Err(clash()) } else { Ok(()) }
}
