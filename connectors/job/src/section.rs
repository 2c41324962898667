//! One table of a job file. Each key is taken once, and whatever is left is a mistake.

use std::collections::BTreeMap;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::explain::nearest;
use toml::{Table, Value};

/// One table of a job, from which a connector takes its keys. Errors name the key, and never show a secret.
pub struct Section {
    /// How messages name it: such as `value.`.
    prefix: String,
    table: Table,
    known: Vec<&'static str>,
}

impl Section {
    pub(crate) fn new(prefix: String, table: Table) -> Self {
        Self { prefix, table, known: Vec::new() }
    }

    /// Names a key that is none of `keys` before any other mistake, since it may be the cause of those.
    pub(crate) fn allow_only(&self, keys: &[&'static str]) -> Result<()> {
        let mut others = self.table.keys().filter(|key| !keys.contains(&key.as_str()));
        others.next().map_or(Ok(()), |unknown| Err(self.unknown(unknown, keys)))
    }

    fn unknown(&self, key: &str, known: &[&str]) -> Error {
        let help = match nearest(key, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        self.error(key, "is not a known key").with_help(help)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub(crate) fn peek(&self, key: &str) -> Option<&str> {
        self.table.get(key)?.as_str()
    }

    /// Says that `key` cannot be as it is. `reason` follows its name.
    pub fn error(&self, key: &str, reason: impl std::fmt::Display) -> Error {
        Error::config(format!("{}{key} {reason}", self.prefix))
    }

    /// Puts the key in front of an error about its value.
    pub fn at(&self, key: &str) -> impl Fn(Error) -> Error + use<> {
        let place = format!("{}{key}", self.prefix);
        move |error| error.context(&place)
    }

    /// The value as it stands.
    pub fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    /// Converts the value, or says that it must be `expected`.
    pub fn typed<T>(
        &mut self,
        key: &'static str,
        expected: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.take(key)
            .map(|value| convert(value).ok_or_else(|| self.error(key, format!("must be {expected}"))))
            .transpose()
    }

    /// A string.
    pub fn string(&mut self, key: &'static str) -> Result<Option<String>> {
        self.text(key, "a string")
    }

    /// A string, which `expected` describes.
    pub fn text(&mut self, key: &'static str, expected: &str) -> Result<Option<String>> {
        self.typed(key, expected, |value| value.as_str().map(str::to_owned))
    }

    /// Refuses a key that is missing.
    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| match nearest(key, self.table.keys().map(String::as_str)) {
            Some(typed) => self.error(typed, "is not a known key").with_help(format!("did you mean `{key}`?")),
            None => self.error(key, "is missing"),
        })
    }

    /// A string that must be there.
    pub fn required_string(&mut self, key: &'static str) -> Result<String> {
        let value = self.string(key)?;
        self.required(key, value)
    }

    /// True or false.
    pub fn flag(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.typed(key, "true or false", |value| value.as_bool().or_else(|| value.as_str()?.parse().ok()))
    }

    /// A whole number from 0 on.
    pub fn count(&mut self, key: &'static str) -> Result<Option<u64>> {
        self.typed(key, "a whole number", |value| {
            u64::try_from(value.as_integer().or_else(|| value.as_str()?.parse().ok())?).ok()
        })
    }

    /// A duration such as `10s`.
    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>> {
        self.typed(key, "a duration such as \"10s\" or \"1h\"", |value| humantime::parse_duration(value.as_str()?).ok())
    }

    /// A list of strings, or one.
    pub fn strings(&mut self, key: &'static str) -> Result<Option<Vec<String>>> {
        self.typed(key, "a list of strings", |value| match value {
            Value::Array(items) => items.iter().map(|item| item.as_str().map(str::to_owned)).collect(),
            other => Some(vec![other.as_str()?.to_owned()]),
        })
    }

    /// One of some words, in any letter case.
    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.string(key)? else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word)).map(|(_, choice)| Some(*choice));
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        found.ok_or_else(|| self.error(key, format!("is \"{word}\", and must be {}", names.join(" or "))))
    }

    pub(crate) fn has_table(&self, key: &str) -> bool {
        self.table.get(key).is_some_and(Value::is_table)
    }

    /// A table of its own, which the caller must [`finish`](Self::finish).
    pub fn section(&mut self, key: &'static str) -> Result<Option<Self>> {
        let table = self.typed(key, "a table", |value| value.as_table().cloned())?;
        Ok(table.map(|table| Self::new(format!("{}{key}.", self.prefix), table)))
    }

    /// Settings in the file's order. Unquoted keys with dots are taken as they look.
    pub fn pairs(&mut self, key: &'static str) -> Result<Vec<(String, String)>> {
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

    /// The settings of a client, under the key `options`.
    pub fn options(&mut self) -> Result<BTreeMap<String, String>> {
        Ok(self.pairs("options")?.into_iter().collect())
    }

    /// Refuses any key that has not been taken.
    pub fn finish(&self) -> Result<()> {
        self.allow_only(&self.known)
    }
}
