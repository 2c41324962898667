//! The options of Flink's connectors as ours, so that a pasted table works. One that would be ignored with a
//! different result is refused.

use std::sync::LazyLock;

use hybrid_source::{Error, Result};
use regex::Regex;

type Pairs = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Reading,
    Writing,
}

/// They tune Flink, and change no row.
const TUNING: [&str; 16] = [
    "sink.parallelism",
    "scan.parallelism",
    "sink.buffer-flush.",
    "sink.delivery-guarantee",
    "sink.semantic",
    "sink.transactional-id-prefix",
    "sink.transaction-naming-strategy",
    "sink.partitioner",
    "sink.partition-commit.",
    "sink.rolling-policy.",
    "sink.shuffle-by-partition.",
    "partition.time-extractor.",
    "scan.watermark.emit.strategy",
    "scan.watermark.alignment.group",
    "scan.watermark.alignment.update-interval",
    "auto-compaction",
];
/// Settings of Java's client that exactness fixes here, or that librdkafka has no need of.
const CLIENT_TUNING: [&str; 12] = [
    "acks",
    "buffer.memory",
    "fetch.max.wait.ms",
    "auto.offset.reset",
    "enable.auto.commit",
    "auto.commit.interval.ms",
    "allow.auto.create.topics",
    "max.poll.records",
    "transaction.timeout.ms",
    "key.deserializer",
    "value.deserializer",
    "commit.offsets.on.checkpoint",
];

/// With `'sources'`, each source may be Flink's, as in `'live.connector' = 'kafka'`.
pub(super) fn translated(pairs: &[(String, String)], purpose: Use) -> Result<Pairs> {
    let names = pairs.iter().find(|(key, _)| key == "sources").map(|(_, names)| names.split(',').map(str::trim));
    let prefixes: Vec<_> = names.map_or(vec![String::new()], |names| names.map(|name| format!("{name}.")).collect());
    let mut all = pairs.to_vec();
    for (place, prefix) in prefixes.iter().enumerate() {
        if !all.iter().any(|(key, _)| matches!(key.strip_prefix(prefix), Some("connector" | "connector.type"))) {
            continue;
        }
        let own = all.extract_if(.., |(key, _)| key.starts_with(prefix));
        let given = own.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect();
        let mut connector = Connector { given, ours: Vec::new(), purpose, is_first: place == 0 };
        connector.translate()?;
        for (key, value) in connector.ours.into_iter().chain(connector.given) {
            let key = if super::options::is_shared(&key) { key } else { format!("{prefix}{key}") };
            if all.iter().any(|(other, own)| *other == key && *own != value) {
                return Err(Error::config(format!("'{key}' is given twice, once by an option of Flink's")));
            }
            all.retain(|(other, _)| *other != key);
            all.push((key, value));
        }
    }
    Ok(all)
}

struct Connector {
    /// What is left at the end is taken for options of our own.
    given: Pairs,
    ours: Pairs,
    purpose: Use,
    is_first: bool,
}

fn unsupported(key: &str, value: &str, known: &str) -> Error {
    Error::config(format!("'{key}' is '{value}', and must be {known}"))
}

impl Connector {
    fn take(&mut self, key: &str) -> Option<String> {
        let place = self.given.iter().position(|(own, _)| own == key)?;
        Some(self.given.remove(place).1)
    }

    fn required(&mut self, key: &str) -> Result<String> {
        self.take(key).ok_or_else(|| Error::config(format!("'{key}' is missing")))
    }

    fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.ours.push((key.into(), value.into()));
    }

    fn rename(&mut self, theirs: &str, ours: &str) {
        if let Some(value) = self.take(theirs) {
            self.set(ours, value);
        }
    }

    fn translate(&mut self) -> Result<()> {
        let kind = self.take("connector").or_else(|| self.take("connector.type")).unwrap_or_default();
        self.given
            .retain(|(key, _)| !TUNING.iter().any(|own| key == own || (own.ends_with('.') && key.starts_with(own))));
        self.rename("scan.watermark.idle-timeout", "event_time.idle_after");
        self.rename("scan.watermark.alignment.max-drift", "event_time.max_drift");
        match kind.as_str() {
            "kafka" | "upsert-kafka" => self.kafka(kind == "upsert-kafka"),
            "filesystem" => self.files(),
            "blackhole" => {
                self.set("type", "blackhole");
                Ok(())
            }
            "delta" | "iceberg" => Err(unsupported(
                "connector",
                &kind,
                "filesystem with a table's folder as 'path', or 'type' = 'archive' with its 'url'",
            )),
            _ => Err(unsupported("connector", &kind, "kafka, upsert-kafka, filesystem or blackhole")),
        }
    }

    fn kafka(&mut self, is_upsert: bool) -> Result<()> {
        self.set("type", "kafka");
        self.set("style", if is_upsert { "upsert-kafka" } else { "kafka" });
        let (brokers, topic) = (self.required("properties.bootstrap.servers")?, self.take("topic"));
        self.set("brokers", brokers);
        self.ours.extend(topic.iter().map(|topics| ("topics".into(), topics.replace(';', ","))));
        self.rename("topic-pattern", "pattern");
        if let Some(interval) = self.take("scan.topic-partition-discovery.interval").filter(|own| own != "0") {
            self.set("discover", interval);
        }
        if let Some(format) = self.take("format").or_else(|| self.take("value.format")) {
            self.value_format(&format)?;
        }
        if let Some(format) = self.take("key.format") {
            self.format_options("key.", &format)?;
            self.set("key.format", format);
        }
        self.positions(topic.as_deref(), is_upsert)?;
        match self.given.iter().find(|(key, _)| key.starts_with("scan.")) {
            Some((key, _)) => Err(Error::config(format!("'{key}' is not known, or has no use with the other options"))),
            None => self.client(),
        }
    }

    fn value_format(&mut self, format: &str) -> Result<()> {
        let ours = match format {
            "json" | "debezium-json" | "debezium-avro-confluent" => format,
            "raw" => "bytes",
            "avro-confluent" => "avro",
            _ => {
                let known = "json, raw, avro-confluent, debezium-json or debezium-avro-confluent";
                return Err(unsupported("format", format, known));
            }
        };
        if self.purpose == Use::Writing && !["json", "raw"].contains(&format) {
            return Err(unsupported("format", format, "json or raw, to be written"));
        }
        self.set("value.format", ours);
        self.format_options("", format).and_then(|()| self.format_options("value.", format))
    }

    /// Such as `'value.json.ignore-parse-errors'`.
    fn format_options(&mut self, side: &str, format: &str) -> Result<()> {
        let prefix = format!("{side}{format}.");
        for (key, value) in self.given.extract_if(.., |(key, _)| key.starts_with(&prefix)).collect::<Vec<_>>() {
            match (&key[prefix.len()..], value.to_lowercase().as_str()) {
                ("ignore-parse-errors", "true") => self.set("value.on_error", "skip_all"),
                ("timestamp-format.standard", "sql") | ("encode.decimal-as-plain-number" | "subject", _) => {}
                ("ignore-parse-errors" | "fail-on-missing-field" | "schema-include", "false") => {}
                ("timestamp-format.standard", "iso-8601") => self.set("times", "iso-8601"),
                ("schema-include", "true") => self.set("value.schema-include", "true"),
                ("url" | "schema-registry.url", _) => self.set("value.registry.url", value),
                ("basic-auth.credentials-source", "user_info") => {}
                ("basic-auth.user-info", _) if let Some((user, password)) = value.split_once(':') => {
                    self.set("value.registry.username", user);
                    self.set("value.registry.password", password);
                }
                ("field-delimiter", _) => self.set("delimiter", value.replace("\\t", "\t")),
                ("null-literal", _) => self.set("null", value),
                _ => {
                    return Err(
                        Error::config(format!("'{key}' is not supported with that value")).with_help("remove it")
                    );
                }
            }
        }
        Ok(())
    }

    /// After another source, Kafka goes on from where that ended, whatever its startup mode.
    fn positions(&mut self, topic: Option<&str>, is_upsert: bool) -> Result<()> {
        let group = self.take("properties.group.id");
        let reset =
            self.given.iter().find(|(key, _)| key == "properties.auto.offset.reset").map(|(_, own)| own.clone());
        let default = if is_upsert || group.is_none() { "earliest-offset" } else { "group-offsets" };
        let mode = self.take("scan.startup.mode").unwrap_or(default.into());
        if self.purpose == Use::Writing {
            self.given.retain(|(key, _)| !key.starts_with("scan."));
            return Ok(());
        }
        match mode.as_str() {
            "earliest-offset" | "group-offsets" if !self.is_first => {}
            "earliest-offset" => {}
            "group-offsets" if reset.as_deref() == Some("latest") => {
                return Err(Error::config(
                    "'properties.auto.offset.reset' = 'latest' could skip records without a word",
                )
                .with_help("remove it, or set 'scan.startup.mode' = 'latest-offset'"));
            }
            "group-offsets" if reset.as_deref() == Some("earliest") => self.set("start", "committed-or-earliest"),
            "group-offsets" => self.set("start", "committed"),
            _ => self.position("startup", "start", &mode, topic)?,
        }
        self.ours.extend(group.map(|group| ("commit_group".into(), group)));
        match self.take("scan.bounded.mode").filter(|mode| mode != "unbounded") {
            Some(mode) => self.position("bounded", "stop", &mode, topic),
            None => Ok(()),
        }
    }

    fn position(&mut self, theirs: &str, ours: &str, mode: &str, topic: Option<&str>) -> Result<()> {
        match mode {
            "latest-offset" => self.set(ours, "latest"),
            "timestamp" => {
                let key = format!("scan.{theirs}.timestamp-millis");
                let millis = self.required(&key)?;
                let time = millis.parse().ok().and_then(chrono::DateTime::from_timestamp_millis);
                self.set(ours, time.ok_or_else(|| unsupported(&key, &millis, "milliseconds since 1970"))?.to_rfc3339());
            }
            "specific-offsets" => {
                let key = format!("scan.{theirs}.specific-offsets");
                for pair in self.required(&key)?.split(';') {
                    let parts = pair.trim().strip_prefix("partition:").and_then(|rest| rest.split_once(",offset:"));
                    let ((partition, offset), topic) = parts
                        .zip(topic.filter(|topic| !topic.contains(';')))
                        .ok_or_else(|| unsupported(&key, pair, "like 'partition:0,offset:42', for one 'topic'"))?;
                    self.set(format!("{ours}.{topic}.{partition}"), offset);
                }
            }
            _ => {
                let others = if theirs == "startup" { "earliest-offset, group-offsets" } else { "unbounded" };
                return Err(unsupported(
                    &format!("scan.{theirs}.mode"),
                    mode,
                    &format!("{others}, latest-offset, timestamp or specific-offsets"),
                ));
            }
        }
        Ok(())
    }

    fn client(&mut self) -> Result<()> {
        static LOGIN: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"\b(username|password)\s*=\s*(?:"([^"\\]*)"|'([^'\\]*)')"#).ok());
        if let Some(login) = self.take("properties.sasl.jaas.config") {
            let found: Vec<_> =
                LOGIN.iter().flat_map(|pattern| pattern.captures_iter(&login)).map(|own| own.extract()).collect();
            if found.len() != 2 {
                return Err(Error::config("'properties.sasl.jaas.config' needs a plain username and password")
                    .with_help("or give 'properties.sasl.username' and 'properties.sasl.password' in its place"));
            }
            found.into_iter().for_each(|(_, [name, value])| self.set(format!("options.sasl.{name}"), value));
        }
        for (key, value) in self.given.extract_if(.., |(key, _)| key.starts_with("properties.")).collect::<Vec<_>>() {
            let name = &key["properties.".len()..];
            if name.starts_with("ssl.truststore.") {
                return Err(Error::config(format!("'{key}' is for Java's client"))
                    .with_help("give the authority's certificate as a PEM file in 'properties.ssl.ca.location'"));
            }
            match name {
                "max.request.size" => self.set("options.message.max.bytes", value),
                "ssl.endpoint.identification.algorithm" if value.is_empty() => {
                    self.set(format!("options.{name}"), "none")
                }
                _ if CLIENT_TUNING.contains(&name) => {}
                _ => self.set(format!("options.{name}"), value),
            }
        }
        Ok(())
    }

    fn files(&mut self) -> Result<()> {
        self.set("type", "files");
        let path = self.take("connector.path").map_or_else(|| self.required("path"), Ok)?;
        self.set("url", path.strip_prefix("file://").unwrap_or(&path));
        self.rename("source.monitor-interval", "watch");
        let format = self.take("format.type").map_or_else(|| self.required("format"), Ok)?;
        match (format.as_str(), self.purpose) {
            ("json", _) => self.set("format", "jsonl"),
            ("parquet", _) | ("avro", Use::Reading) => self.set("format", &format),
            ("csv", Use::Reading) => {
                self.set("format", "csv");
                self.set("style", "headless");
            }
            ("debezium-json", Use::Reading) => {
                self.set("format", "jsonl");
                self.set("value.format", &format);
            }
            (_, Use::Reading) => {
                return Err(unsupported("format", &format, "json, csv, parquet, avro or debezium-json"));
            }
            (_, Use::Writing) => return Err(unsupported("format", &format, "json or parquet, to be written")),
        }
        self.format_options("", &format)
    }
}
