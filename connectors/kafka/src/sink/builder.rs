use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};

use super::{KafkaSink, Partitioning, Settings};
use crate::KafkaSource;
use crate::client::Connection;

/// Exactness and order depend on these.
const RESERVED: [&str; 7] = [
    "transactional.id",
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "isolation.level",
    "delivery.report.only.error",
    "queuing.strategy",
];

/// The settings of a [`KafkaSink`].
#[must_use = "call `build` to get the sink"]
pub struct KafkaSinkBuilder {
    connection: Connection,
    topic: String,
    transactional_id: Option<String>,
    partitioning: Option<Partitioning>,
    offset_header: Option<String>,
    keeps_timestamps: bool,
    retention: Option<Duration>,
}

impl KafkaSinkBuilder {
    pub(super) fn new(brokers: String, topic: String) -> Self {
        let connection = Connection { brokers, ..Connection::default() };
        Self {
            connection,
            topic,
            transactional_id: None,
            partitioning: None,
            offset_header: None,
            keeps_timestamps: true,
            retention: None,
        }
    }

    /// A librdkafka setting, such as `compression.type`. Those that would break exactness are refused.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.connection.options.insert(key.into(), value.into());
        self
    }

    /// Names the job's transactions, and the group in which it marks its commits. No other job may
    /// use it. The default is `hybrid-source-` and a hash of what the job reads and writes.
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.transactional_id = Some(id.into());
        self
    }

    /// How records are placed. By default they keep their partitions, unless the job's first run
    /// finds that the source has another number of them than the target.
    pub fn partitioning(mut self, partitioning: Partitioning) -> Self {
        self.partitioning = Some(partitioning);
        self
    }

    /// Adds a last header of this name that says where each record came from, such as `orders/2:1200`.
    pub fn offset_header(mut self, name: impl Into<String>) -> Self {
        self.offset_header = Some(name.into());
        self
    }

    /// With `false`, records are dated now, so that the target's retention does not delete old ones at once.
    pub fn keep_timestamps(mut self, keep: bool) -> Self {
        self.keeps_timestamps = keep;
        self
    }

    /// How long the topic keeps records, in place of what it says itself. An older record is refused, since it
    /// would soon be deleted. `Duration::MAX` lets all pass.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Checks the settings. Nothing is connected yet.
    pub fn build(self) -> Result<KafkaSink> {
        let Self { connection, topic, transactional_id, partitioning, offset_header, keeps_timestamps, retention } =
            self;
        if let Some(key) = connection.options.keys().find(|key| RESERVED.contains(&key.trim_start_matches("topic."))) {
            return Err(Error::config(format!(
                "the Kafka option `{key}` cannot be set, because exact writing depends on it"
            ))
            .with_help("remove it; `transactional_id` names the transactions"));
        }
        for (key, text) in [("transactional_id", &transactional_id), ("offset_header", &offset_header)] {
            if text.as_ref().is_some_and(|text| !(1..250).contains(&text.len()) || text.contains(char::is_control)) {
                return Err(Error::config(format!("`{key}` must be from 1 to 249 printable characters")));
            }
        }
        // A source checks the connection and the name alike, and can describe the topic.
        let source = KafkaSource::builder(&connection.brokers).topic(&topic);
        let source =
            connection.options.iter().fold(source, |source, (key, value)| source.option(key, value)).build()?;
        let cluster = source.settings.cluster.clone();
        let settings =
            Settings { cluster, topic, transactional_id, partitioning, offset_header, keeps_timestamps, retention };
        Ok(KafkaSink { settings: Arc::new(settings), run: None })
    }
}
