//! What the target topic allows, and the producer's settings that follow from it. Every call blocks.

use std::time::Duration;

use hybrid_source::{Error, Result};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use super::Settings;
use crate::kafka::client::REQUEST_TIMEOUT;

const BATCH_BYTES: u64 = 1_000_000;
/// Brokers refuse a longer one by default.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl Settings {
    pub(super) fn partitions(&self) -> Result<i32> {
        let described =
            self.cluster.describe().map_err(|error| match error.message().starts_with("there is no topic") {
                true => error.with_help("create the topic, or correct the sink's `topic` and `brokers`"),
                false => error,
            });
        Ok(described?.partitions.len() as i32)
    }

    /// A transaction lasts one interval. After a crash it holds up the topic's readers until a new run
    /// starts or it times out, so the timeout is no longer than it needs to be.
    pub(super) fn transaction_timeout(&self, interval: Duration) -> Result<Duration> {
        let given =
            self.cluster.connection.options.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        let fitting = interval.saturating_mul(3).clamp(Duration::from_secs(60), LONGEST_TIMEOUT);
        match given.map_or(fitting, Duration::from_millis) {
            timeout if timeout / 2 >= interval => Ok(timeout),
            timeout => Err(Error::config(format!(
                "the checkpoint interval is more than half of a transaction's timeout, {timeout:?}"
            ))
            .with_help("shorten checkpoint.interval, or raise the sink's option transaction.timeout.ms")),
        }
    }

    pub(super) fn producer_config(&self, transactional_id: &str, timeout: Duration) -> Result<ClientConfig> {
        let connection = &self.cluster.connection;
        let mut config = connection.config(&[("transactional.id", transactional_id)]);
        let defaults = [
            ("transaction.timeout.ms", timeout.as_millis().to_string()),
            ("partitioner", "murmur2_random".into()),
            ("compression.type", "lz4".into()),
            // The topic's limit is on compressed bytes, so only the broker can judge a record.
            ("message.max.bytes", "1000000000".into()),
            ("batch.size", self.read_topic_settings()?.min(BATCH_BYTES).to_string()),
            ("queue.buffering.max.kbytes", "131072".into()),
            // A transaction waits this long for the one before it to be closed.
            ("retry.backoff.ms", "20".into()),
        ];
        for (key, value) in defaults {
            let alias = key.replace("compression.type", "compression.codec");
            if !connection.options.contains_key(key) && !connection.options.contains_key(&alias) {
                config.set(key, value);
            }
        }
        Ok(config)
    }

    /// Gives the size of batch that the topic is sure to take. A user may write and yet not be allowed to ask.
    fn read_topic_settings(&self) -> Result<u64> {
        let connection = &self.cluster.connection;
        let admin: AdminClient<DefaultClientContext> =
            connection.config(&[]).create().map_err(|error| connection.error("use the Kafka options", &error))?;
        let options =
            AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).broker_id(self.cluster.broker(&self.topic)?);
        let answers =
            futures::executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(&self.topic)], &options));
        let settings = answers.into_iter().flatten().flatten().next();
        let setting = |name| settings.as_ref()?.get(name)?.value.as_deref();
        if self.keeps_timestamps && setting("message.timestamp.type") == Some("LogAppendTime") {
            tracing::warn!(
                "the topic `{}` has message.timestamp.type=LogAppendTime, so records lose their timestamps",
                self.topic
            );
        }
        // Compression can make a batch a little larger.
        Ok(setting("max.message.bytes")
            .and_then(|bytes| bytes.parse::<u64>().ok())
            .map_or(BATCH_BYTES, |limit| (limit - limit / 20).max(1)))
    }
}
