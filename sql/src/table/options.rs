//! A table's `WITH` options, which are the keys of a job file, as a job or as a sink.

use std::path::PathBuf;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Connectors, Job, JobSink, JobSpec, Keys};
use toml::{Table, Value};

const NO_KEYS: Keys = Keys { all: &[], lists: &[] };

/// It has no `Debug`, because options hold passwords.
pub(crate) struct Options {
    pub(crate) pairs: Vec<(String, String)>,
    pub(crate) base: PathBuf,
    pub(crate) connectors: Connectors,
}

/// What a query sets, from the columns that it uses.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) fields: Vec<(String, String)>,
    pub(super) ignored: Vec<(String, String)>,
    pub(super) timestamp_field: Option<String>,
    pub(super) delay: Option<std::time::Duration>,
}

fn head(key: &str) -> &str {
    key.split('.').next().unwrap_or(key)
}

/// Whether the key belongs to the whole chain.
fn is_shared(key: &str) -> bool {
    JobSpec::READING_KEYS.contains(&head(key))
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
        match self.pairs.iter().find(|(key, _)| key == "connector" || is_own(key)) {
            Some((key, _)) if key == "connector" => Err(Error::config("'connector' is not an option")
                .with_help("the options are the keys of a job file, such as 'type' = 'kafka', 'brokers' and 'topics'")),
            Some((key, _)) => Err(Error::config(format!("'{key}' is not an option of a table"))
                .with_help("the delay is in WATERMARK, and the checkpoint is the query's")),
            None => Ok(()),
        }
    }

    pub(super) fn job(&self, needs: &Needs) -> Result<Job> {
        self.check_style()?;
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
                _ if head(key) == "event_time" && needs.delay.is_none() => {}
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
        if let Some(name) = &needs.timestamp_field {
            put(&mut root, &["value", "timestamp_field"], name.as_str().into())?;
        }
        if let Some(delay) = needs.delay {
            put(&mut root, &["event_time", "delay"], format!("{}ms", delay.as_millis()).into())?;
        }
        let spec = JobSpec { sources, sink: None, settings: root }.with_variables()?;
        Job::builder(spec).base(&self.base).connectors(self.connectors.clone()).source_names(names).build()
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
    // A client's own settings have dots in their names, and some of those begin others.
    let path: Vec<_> = match key.split_once('.') {
        Some(("options", setting)) => vec!["options", setting],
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
