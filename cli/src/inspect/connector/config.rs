//! A connector's settings, as Kafka Connect's REST API takes and gives them. No message has a value of theirs.

use std::collections::BTreeMap;
use std::path::Path;

use hybrid_source::{Error, Result};
use serde_json::Value;

/// A larger file is data.
const MOST_BYTES: u64 = 1 << 20;

pub(super) struct Config(BTreeMap<String, String>);

/// Whether this is such a file, and no data.
pub(crate) fn is_at(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MOST_BYTES);
    let has_its_keys = |text: String| text.contains("connector.class") || text.contains("secor.kafka.");
    is_small && hybrid_source_records::text::read(path).is_ok_and(has_its_keys) && !has_rows(path)
}

/// A dump of the topic in which Kafka Connect keeps its configurations has those words too.
fn has_rows(path: &Path) -> bool {
    let text = hybrid_source_records::text::read(path).unwrap_or_default();
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    matches!((values.next(), values.next()), (Some(Ok(_)), Some(Ok(_))))
}

/// Its default would be a guess.
fn decides_the_reading(key: &str) -> bool {
    let beginnings = ["format.", "file.", "behavior.", "json.", "partitioner.", "topics"];
    let endings = [".converter", ".schemas.enable", ".isolation.level", ".field", ".type", "transforms", ".prefix"];
    beginnings.iter().any(|own| key.starts_with(own)) || endings.iter().any(|own| key.ends_with(own))
}

impl Config {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let text = hybrid_source_records::text::read_argument(path)
            .map_err(|error| Error::config(format!("cannot read it: {error}")))?;
        let help = "give the connector's configuration as Kafka Connect shows it at /connectors/NAME/config";
        let whole: Value = serde_json::from_str(&text)
            .map_err(|error| Error::config(format!("it is not JSON: {error}")).with_help(help))?;
        let Some(settings) = whole.get("config").unwrap_or(&whole).as_object() else {
            return Err(Error::config("it is not one JSON object").with_help(help));
        };
        let setting = |(key, value): (&String, &Value)| {
            let text = match value {
                Value::String(text) if key.ends_with(".separator") => text.clone(),
                Value::String(text) => text.trim().to_owned(),
                Value::Bool(_) | Value::Number(_) => value.to_string(),
                _ => return None,
            };
            // Only a worker can fill in what a config provider holds. Confluent Cloud shows a secret as stars.
            let is_hidden = text.contains("${") || text.starts_with("****");
            (!is_hidden).then(|| (key.trim().to_owned(), text))
        };
        let known: BTreeMap<_, _> = settings.iter().filter_map(setting).collect();
        let is_hidden = |(key, value): &(&String, &Value)| value.is_string() && !known.contains_key(key.trim());
        match settings.iter().filter(is_hidden).find(|(key, _)| decides_the_reading(key)) {
            Some((key, _)) => Err(Error::config(format!("only a worker can fill in its `{}`", key.escape_debug()))
                .with_help("that says how the files are read, so write its value into a copy of the configuration")),
            None => Ok(Self(known)),
        }
    }

    /// As it stands, even if it is empty.
    pub(super) fn given(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.given(key).filter(|value| !value.is_empty())
    }

    pub(super) fn first(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub(super) fn is(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    /// Without its package.
    pub(super) fn class(&self, key: &str) -> Option<&str> {
        self.get(key)?.rsplit('.').next()
    }

    pub(super) fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub(super) fn has_any(&self, prefix: &str) -> bool {
        self.0.keys().any(|key| key.starts_with(prefix))
    }
}
