//! A job as data.

use std::path::Path;

use hybrid_source::{Error, Result};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

/// The keys of a job file, unchecked. It can be read and written in any format that serde has.
///
/// The tables are open, since each connector has keys of its own. There is no `Debug`, as they hold passwords.
///
/// ```
/// use hybrid_source_connectors::job::{Job, JobSpec};
///
/// let spec: JobSpec = serde_json::from_str(r#"{"source": [{"type": "files", "url": "lake"}], "parallelism": 2}"#)?;
/// assert_eq!(Job::builder(spec).build()?.source().sources(), ["files lake"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Table", into = "Table")]
pub struct JobSpec {
    /// Each `[[source]]`, in the order of reading.
    pub sources: Vec<Table>,
    /// The `[sink]`.
    pub sink: Option<Table>,
    /// All other keys, such as `parallelism` and `[value]`.
    pub settings: Table,
}

impl JobSpec {
    /// The settings that say how the sources are read, and not where the job keeps anything.
    pub const READING_KEYS: [&str; 6] = ["value", "handoff", "event_time", "parallelism", "rate", "retry_for"];

    /// Reads a job file. Its variables stay as they are.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        read_text(path).and_then(|text| Self::parse(&text)).map_err(|error| error.context(path.display()))
    }

    /// Reads the text of a job file. Its variables stay as they are.
    pub fn parse(text: &str) -> Result<Self> {
        Self::try_from(parse_table(text)?)
    }

    /// Replaces `${NAME}` in every string with that environment variable. `$${` stands for `${`.
    pub fn with_variables(self) -> Result<Self> {
        Self::try_from(expand_table(self.into())?)
    }

    /// For a consumer whose batches must all have one schema.
    #[must_use]
    pub fn with_fixed_schema(mut self) -> Self {
        if let Value::Table(value) = self.settings.entry("value").or_insert(Table::new().into()) {
            value.insert("grow".into(), false.into());
        }
        self
    }
}

impl TryFrom<Table> for JobSpec {
    type Error = Error;

    fn try_from(mut settings: Table) -> Result<Self> {
        settings.iter_mut().for_each(|(_, value)| spell_times(value));
        let table = |value: &Value| value.as_table().cloned();
        let sources = match settings.remove("source") {
            None => Some(Vec::new()),
            Some(value) => value.as_array().and_then(|all| all.iter().map(table).collect()),
        };
        let sources = sources.ok_or_else(|| Error::config("source must be a list of tables, each under [[source]]"))?;
        let sink =
            settings.remove("sink").map(|sink| table(&sink).ok_or_else(|| Error::config("sink must be a table")));
        Ok(Self { sources, sink: sink.transpose()?, settings })
    }
}

impl From<JobSpec> for Table {
    fn from(JobSpec { sources, sink, mut settings }: JobSpec) -> Self {
        settings.insert("source".into(), sources.into());
        settings.extend(sink.map(|sink| ("sink".to_owned(), sink.into())));
        settings
    }
}

/// Other formats have no times but as text.
fn spell_times(value: &mut Value) {
    match value {
        Value::Datetime(time) => *value = time.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(spell_times),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| spell_times(value)),
        _ => {}
    }
}

fn read_text(path: &Path) -> Result<String> {
    hybrid_source_records::text::read(path).map_err(|error| Error::config(format!("cannot read the job file: {error}")))
}

pub(crate) fn parse_table(text: &str) -> Result<Table> {
    let text = text.trim_start_matches('\u{feff}');
    text.parse().map_err(|error| not_toml(text, &error))
}

pub(crate) fn expand_table(mut table: Table) -> Result<Table> {
    table.iter_mut().try_for_each(|(_, value)| expand(value))?;
    Ok(table)
}

/// The parser's own message quotes the line, which may hold a password.
fn not_toml(text: &str, error: &toml::de::Error) -> Error {
    let line = error.span().map_or(0, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
    let pasted = text.lines().nth(line).unwrap_or_default().chars().find_map(|character| match character {
        '“' | '”' | '„' | '‘' | '’' => Some("the line has a curly quote, which must be a straight one"),
        '\u{200b}' | '\u{feff}' => Some("the line has an invisible character; type it again"),
        _ if character.is_whitespace() && !character.is_ascii() => {
            Some("the line has a no-break or other special space, which must be a plain one")
        }
        _ => None,
    });
    let error = Error::config(format!("line {}: not valid TOML: {}", line + 1, error.message()));
    match pasted {
        Some(help) => error.with_help(help),
        None => error,
    }
}

fn expand(value: &mut Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(expand),
        Value::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand(value)),
        Value::String(text) => {
            let (mut expanded, mut rest) = (String::new(), text.as_str());
            while let Some((before, after)) = rest.split_once("${") {
                expanded.push_str(before);
                if before.ends_with('$') {
                    expanded.push('{');
                    rest = after;
                    continue;
                }
                let unclosed = || {
                    Error::config("a string has `${` with no `}`")
                        .with_help("write `$${` for the characters themselves")
                };
                let (name, after) = after.split_once('}').ok_or_else(unclosed)?;
                expanded += &std::env::var(name)
                    .map_err(|_| Error::config(format!("the environment variable {name} is not set")))?;
                rest = after;
            }
            *text = expanded + rest;
            Ok(())
        }
        _ => Ok(()),
    }
}
