use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::rewrite::Rewrite;
use hybrid_source_records::{Encoding, ProtobufMessage, Registry};

use super::target::BATCH_BYTES;
use super::{KafkaSink, Partitioning, Settings, Template};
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
    creates_topics: bool,
    topic_settings: BTreeMap<String, String>,
    rewrite: Rewrite,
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
            creates_topics: false,
            topic_settings: BTreeMap::new(),
            rewrite: Rewrite::default(),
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

    /// Makes each topic that is missing, with its source's partitions and settings and no limit on retention, and
    /// adds partitions as the source gains them.
    pub fn create_topics(mut self, creates: bool) -> Self {
        self.creates_topics = creates;
        self
    }

    /// A setting of the topics that it makes, in place of their sources'. An empty value leaves it to the broker.
    pub fn topic_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.topic_settings.insert(name.into(), value.into());
        self
    }

    /// Writes decoded values in this format.
    pub fn encode(mut self, encoding: Encoding) -> Self {
        self.rewrite.encoding = Some(encoding);
        self
    }

    /// The text of the Avro schema to encode in. The default is the job's own, or the latest in a registry.
    pub fn avro_schema(mut self, schema: impl Into<String>) -> Self {
        self.rewrite.avro_schema = Some(schema.into());
        self
    }

    /// The Protobuf message to encode as. The default is the job's own, or the latest in a registry.
    pub fn protobuf(mut self, message: ProtobufMessage) -> Self {
        self.rewrite.protobuf = Some(message);
        self
    }

    /// Names that message, where a registry's schema has several.
    pub fn message(mut self, name: impl Into<String>) -> Self {
        self.rewrite.message = Some(name.into());
        self
    }

    /// The target's registry. Keys and values get its ids, and their schemas are registered in it.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.rewrite.registry = Some(registry);
        self
    }

    /// Says whether the bytes that `subject` stands for, such as `orders-key`, have schema ids. By default they do if
    /// the source's registry has that subject.
    pub fn framed(mut self, subject: impl Into<String>, is_framed: bool) -> Self {
        if is_framed { &mut self.rewrite.framed } else { &mut self.rewrite.unframed }.push(subject.into());
        self
    }

    /// Checks the settings. Nothing is connected yet.
    pub fn build(self) -> Result<KafkaSink> {
        let Self {
            connection,
            topic,
            transactional_id,
            partitioning,
            offset_header,
            keeps_timestamps,
            retention,
            creates_topics,
            topic_settings,
            rewrite,
        } = self;
        rewrite.validate()?;
        if !topic_settings.is_empty() && !creates_topics {
            return Err(Error::config("`topic_settings` needs create_topics = true"));
        }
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
        let template = Template::new(topic)?;
        // A source checks the connection, and can describe any topic.
        let source = KafkaSource::builder(&connection.brokers).topic(template.name_for("a")?);
        let source =
            connection.options.iter().fold(source, |source, (key, value)| source.option(key, value)).build()?;
        let cluster = source.settings.cluster.clone();
        let settings = Settings {
            cluster,
            template,
            creates_topics,
            topic_settings,
            transactional_id,
            partitioning,
            offset_header,
            keeps_timestamps,
            retention,
            rewrite,
            batch_bytes: BATCH_BYTES.into(),
        };
        Ok(KafkaSink { settings: Arc::new(settings), run: None })
    }
}
