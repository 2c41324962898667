//! What the configuration of a Kafka Connect sink, or of Secor, says of its archive.

mod config;
mod sinks;

use std::path::Path;

use config::Config;
pub(super) use config::is_at;
use hybrid_source::{Error, Result};
use toml::{Table, Value};

use super::job_text::Reasons;
use crate::ad_hoc::client_file::Client;
use crate::ad_hoc::{merge, nested};

/// Those of a connector's consumer that say where Kafka is, and how to sign in.
const CLIENT_KEYS: [&str; 4] = ["bootstrap.servers", "security.protocol", "sasl.mechanism", "sasl.jaas.config"];
const INSERTED: [&str; 4] = ["topic", "partition", "offset", "timestamp"];

#[derive(Default)]
pub(super) struct Connector {
    /// The keys of the source that say how its files are read.
    reading: Table,
    /// Those that say where they are.
    place: Table,
    pub(super) reasons: Reasons,
    pub(super) topics: Vec<String>,
    /// A source, if the connector has a consumer of its own.
    pub(super) kafka: Option<Table>,
    /// The `[value]` of its converter.
    pub(super) value: Table,
    pub(super) uses_a_registry: bool,
    pub(super) writes_decimals_as_numbers: bool,
    pub(super) reads_committed: bool,
    pub(super) drops_tombstones: bool,
    pub(super) filters: bool,
    pub(super) notes: Vec<String>,
}

impl Connector {
    pub(super) fn load(path: &Path) -> Result<Self> {
        Config::load(path).and_then(|config| Self::of(&config)).map_err(|error| error.context(path.display()))
    }

    fn of(config: &Config) -> Result<Self> {
        let isolation = config.get("consumer.override.isolation.level");
        let mut connector = Self {
            topics: config.list("topics"),
            reads_committed: isolation.is_some_and(|level| level.eq_ignore_ascii_case("read_committed")),
            ..Self::default()
        };
        let is_a_router =
            |name: &String| config.class(&format!("transforms.{name}.type")).is_some_and(|own| own.contains("Router"));
        // The files then have other topics' names.
        if config.list("transforms").iter().any(is_a_router) {
            connector.topics.clear();
        }
        connector.read_the_sink(config)?;
        connector.read_the_converter(config);
        connector.read_the_transforms(config);
        connector.read_the_consumer(config);
        Ok(connector)
    }

    /// `given` is the user's own place for the files, as of a copy. In the same store, it keeps the store's options.
    pub(super) fn history(&self, given: Option<Table>) -> Result<Table> {
        let scheme = |source: &Table| Some(source.get("url")?.as_str()?.split_once("://")?.0.to_owned());
        let mut source = self.reading.clone();
        match given {
            None if !self.place.contains_key("url") && !self.place.contains_key("table") => {
                return Err(Error::config("the connector's configuration does not say where its files are")
                    .with_help("give their folder or URL too"));
            }
            None => merge(&mut source, self.place.clone()),
            Some(given) => {
                if scheme(&given).is_some() && scheme(&given) == scheme(&self.place) {
                    merge(&mut source, self.place.clone());
                }
                merge(&mut source, given);
            }
        }
        Ok(source)
    }

    fn set(&mut self, path: &'static str, value: impl Into<Value>, reason: &str) {
        merge(&mut self.reading, nested(path, value));
        self.reasons.insert(path.split('.').next().unwrap_or(path), reason.into());
    }

    fn read_the_converter(&mut self, config: &Config) {
        let has_schemas = !config.is("value.converter.schemas.enable", "false");
        let (format, uses_a_registry) = match config.class("value.converter") {
            Some("AvroConverter") => ("avro", true),
            Some("ProtobufConverter") => ("protobuf", true),
            Some("JsonSchemaConverter") => ("json", true),
            Some("JsonConverter") if has_schemas => ("connect-json", false),
            _ => return,
        };
        (self.value, self.uses_a_registry) = (nested("format", format), uses_a_registry);
        let first_url = config.list("value.converter.schema.registry.url").into_iter().next();
        let Some(mut url) = first_url.and_then(|url| url::Url::parse(&url).ok()).filter(|_| uses_a_registry) else {
            // Without it there is no way to decode.
            if uses_a_registry && format != "protobuf" {
                self.value.clear();
            }
            return;
        };
        let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = url.password().map(|password| (decoded(url.username()), decoded(password)));
        let keys = ["value.converter.basic.auth.user.info", "value.converter.schema.registry.basic.auth.user.info"];
        let stated = config.first(&keys).and_then(|login| login.split_once(':'));
        _ = (url.set_username(""), url.set_password(None));
        let mut registry = nested("url", url.as_str().trim_end_matches('/'));
        if let Some((username, password)) = stated.map(|(name, password)| (name.into(), password.into())).or(in_url) {
            registry.extend([("username".to_owned(), username.into()), ("password".to_owned(), password.into())]);
        }
        self.value.insert("registry".into(), registry.into());
    }

    fn read_the_transforms(&mut self, config: &Config) {
        for name in config.list("transforms") {
            let key = |setting: &str| format!("transforms.{name}.{setting}");
            match config.class(&key("type")) {
                Some("InsertField$Value") => {
                    for role in INSERTED {
                        // A last `!` or `?` says whether the field is required.
                        let Some(column) = config.get(&key(&format!("{role}.field"))) else { continue };
                        merge(&mut self.reading, nested("columns", nested(role, column.trim_end_matches(['!', '?']))));
                        self.reasons.insert("columns", "the connector's InsertField adds these".into());
                    }
                    if config.get(&key("static.field")).is_some() {
                        self.notes.push("the connector adds a field of its own, which live records lack".into());
                    }
                }
                Some("Filter" | "Filter$Key" | "Filter$Value") => {
                    self.filters = true;
                    self.notes
                        .push("the connector filters records, so history lacks some that Kafka would give".into());
                }
                other => self.notes.push(format!(
                    "the connector's transform {} changes history, and not the records that Kafka gives",
                    other.unwrap_or(&name)
                )),
            }
        }
    }

    fn read_the_consumer(&mut self, config: &Config) {
        let mut client = Client::default();
        for key in CLIENT_KEYS {
            let outcome = config.get(&format!("consumer.override.{key}")).map(|value| client.set(key, value));
            if let Some(Err(error)) = outcome {
                self.notes.push(format!("the connector's {}, so give Kafka's settings with -F", error.message()));
            }
        }
        let mut source = nested("type", "kafka");
        source.extend(client.brokers.map(|brokers| ("brokers".to_owned(), brokers.into())));
        if !client.options.is_empty() {
            source.insert("options".into(), client.options.into());
        }
        self.kafka = Some(source);
    }
}
