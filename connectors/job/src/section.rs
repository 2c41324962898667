//! One table of a job file. Each key is taken once, and whatever is left is a mistake.

use std::collections::BTreeMap;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::explain::nearest;
use toml::{Table, Value};

pub(crate) struct Section {
    /// How messages name it: `value.` or `source 2: `.
    prefix: String,
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    pub(crate) fn new(prefix: String, table: Table) -> Self {
        Self { prefix, table, known: Vec::new() }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let table: Table = text.parse().map_err(|error| not_toml(text, &error))?;
        let mut root = Value::Table(table);
        expand(&mut root)?;
        Ok(Self::new(String::new(), root.as_table().cloned().unwrap_or_default()))
    }

    pub(crate) fn error(&self, key: &str, reason: impl std::fmt::Display) -> Error {
        Error::config(format!("{}{key} {reason}", self.prefix))
    }

    /// Puts the key in front of an error about its value.
    pub(crate) fn at(&self, key: &str) -> impl Fn(Error) -> Error + use<> {
        let place = format!("{}{key}", self.prefix);
        move |error| error.context(&place)
    }

    pub(crate) fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    /// The value is never shown, since it may be a secret.
    pub(crate) fn typed<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.take(key)
            .map(|value| convert(value).ok_or_else(|| self.error(key, format!("must be {expected}"))))
            .transpose()
    }

    pub(crate) fn string(&mut self, key: &'static str) -> Result<Option<String>> {
        self.text(key, "a string")
    }

    pub(crate) fn text(&mut self, key: &'static str, expected: &str) -> Result<Option<String>> {
        self.typed(key, expected, |value| value.as_str().map(str::to_owned))
    }

    pub(crate) fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| match nearest(key, self.table.keys().map(String::as_str)) {
            Some(typed) => self.error(typed, "is not a known key").with_help(format!("did you mean `{key}`?")),
            None => self.error(key, "is missing"),
        })
    }

    pub(crate) fn required_string(&mut self, key: &'static str) -> Result<String> {
        let value = self.string(key)?;
        self.required(key, value)
    }

    pub(crate) fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.typed(key, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    pub(crate) fn count(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.typed(key, "a whole number", |value| {
            u64::try_from(value.as_integer().or_else(|| value.as_str()?.parse().ok())?).ok()
        })
    }

    pub(crate) fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.typed(key, "a duration such as \"10s\" or \"1h\"", |value| humantime::parse_duration(value.as_str()?).ok())
    }

    /// A list of strings, or one.
    pub(crate) fn strings(&mut self, key: &'static str) -> Result<Option<Vec<String>>> {
        self.typed(key, "a list of strings", |value| match value {
            Value::Array(items) => items.iter().map(|item| item.as_str().map(str::to_owned)).collect(),
            other => Some(vec![other.as_str()?.to_owned()]),
        })
    }

    pub(crate) fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.string(key)? else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)).map(|(_, choice)| Some(*choice));
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        found.ok_or_else(|| self.error(key, format!("is \"{word}\", and must be {}", names.join(" or "))))
    }

    pub(crate) fn has_table(&self, key: &str) -> bool {
        self.table.get(key).is_some_and(Value::is_table)
    }

    pub(crate) fn section(&mut self, key: &'static str) -> Result<Option<Self>> {
        let table = self.typed(key, "a table", |value| value.as_table().cloned())?;
        Ok(table.map(|table| Self::new(format!("{}{key}.", self.prefix), table)))
    }

    /// Settings in the file's order. Unquoted keys with dots are taken as they look.
    pub(crate) fn pairs(&mut self, key: &'static str) -> Result<Vec<(String, String)>> {
        fn flatten(prefix: &str, table: &Table, pairs: &mut Vec<(String, String)>) -> Option<()> {
            for (key, value) in table {
                match value {
                    Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, pairs)?,
                    Value::Array(_) => return None,
                    Value::String(text) => pairs.push((format!("{prefix}{key}"), text.clone())),
                    other => pairs.push((format!("{prefix}{key}"), other.to_string())),
                }
            }
            Some(())
        }
        let mut pairs = Vec::new();
        self.typed(key, "a table of strings", |value| flatten("", value.as_table()?, &mut pairs))?;
        Ok(pairs)
    }

    pub(crate) fn options(&mut self) -> Result<BTreeMap<String, String>> {
        Ok(self.pairs("options")?.into_iter().collect())
    }

    pub(crate) fn finish(self) -> Result<()> {
        let Some(unknown) = self.table.keys().next() else { return Ok(()) };
        let help = nearest(unknown, self.known.iter().copied()).map(|key| format!("did you mean `{key}`?"));
        Err(self
            .error(unknown, "is not a known key")
            .with_help(help.unwrap_or(format!("the keys here are {}", self.known.join(", ")))))
    }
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
    pasted.into_iter().fold(error, Error::with_help)
}

/// Replaces `${NAME}` in every string. `$${` stands for `${`.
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
