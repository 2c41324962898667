//! A file of Kafka's client settings, as kcat's `-F` takes it.

use std::path::Path;

use hybrid_source::{Error, Result};
use regex::Regex;
use toml::Table;

const BROKERS: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];
/// A file that is shared with Java's clients has these, which librdkafka lacks and reading does not need.
const UNUSED: [&str; 5] =
    ["client.dns.lookup", "key.deserializer", "value.deserializer", "key.serializer", "value.serializer"];

#[derive(Default)]
pub(crate) struct Client {
    pub(crate) brokers: Option<String>,
    pub(crate) options: Table,
}

impl Client {
    /// No message has the value, which may be a password.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        if BROKERS.contains(&key) {
            if value.contains('#') {
                return Err(Error::config(format!("{key} has a `#`")).with_help("put a comment on a line of its own"));
            }
            self.brokers = Some(value.into());
        } else if key == "sasl.jaas.config" {
            for name in ["username", "password"] {
                let own = jaas_option(value, name).ok_or_else(|| {
                    Error::config(format!("sasl.jaas.config has no {name}"))
                        .with_help("give librdkafka's own settings for this way of signing in")
                })?;
                self.options.insert(format!("sasl.{name}"), own.into());
            }
        } else if key == "ssl.endpoint.identification.algorithm" && value.is_empty() {
            self.options.insert(key.into(), "none".into());
        } else if !hybrid_source_kafka::is_fixed_option(key) && !UNUSED.contains(&key) {
            self.options.insert(key.into(), value.into());
        }
        Ok(())
    }
}

fn jaas_option(config: &str, name: &str) -> Option<String> {
    let pattern = Regex::new(&format!(r#"\b{name}\s*=\s*(?:"([^"]*)"|'([^']*)')"#)).ok()?;
    let found = pattern.captures(config)?;
    Some(found.get(1).or(found.get(2))?.as_str().to_owned())
}

pub(crate) fn read(path: &Path) -> Result<Client> {
    let name = path.display();
    let text = hybrid_source_records::text::read(path)
        .map_err(|error| Error::config(format!("cannot read {name}: {error}")))?;
    let mut client = Client::default();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let outcome = match line.split_once('=') {
            // The rest of it would be taken for a key, or for part of this value, and those can be shown.
            _ if line.ends_with('\\') || line.contains('\r') => {
                Err(Error::config("its setting does not end with the line").with_help("put each setting on one line"))
            }
            Some((key, value)) if is_a_key(key.trim()) => client.set(key.trim(), value.trim()),
            _ => Err(Error::config("it is not KEY=VALUE").with_help("put each setting on one line")),
        };
        outcome.map_err(|error| error.context(format!("{name}, line {number}")))?;
    }
    Ok(client)
}

/// Anything else may hold a part of a secret, and an unknown key is shown.
pub(super) fn is_a_key(key: &str) -> bool {
    key.chars().all(|own| own.is_ascii_alphanumeric() || "._".contains(own))
}
