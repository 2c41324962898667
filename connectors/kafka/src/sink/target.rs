//! What a target topic allows, and the producer's settings that follow from it. Every call blocks.

use std::sync::atomic::Ordering;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::Records;
use hybrid_source_records::time::show_millis;
use rdkafka::ClientConfig;

use super::Settings;
use super::reports::describe;
use crate::fetch::{Topic, Untold};

pub(super) const BATCH_BYTES: u64 = 1_000_000;
/// Brokers refuse a longer one by default.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Kafka's default, for a topic whose settings the user may not read.
const USUAL_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Target {
    pub(super) name: String,
    pub(super) id: u128,
    pub(super) partitions: i32,
    /// The size of batch that it is sure to take.
    pub(super) batch_bytes: u64,
    /// How old a record may be before it is deleted.
    retention: Option<Duration>,
    is_retention_guessed: bool,
}

impl Target {
    pub(super) fn yet_to_be_made(name: &str, retention: Option<Duration>) -> Self {
        Self {
            name: name.into(),
            id: 0,
            partitions: 0,
            batch_bytes: BATCH_BYTES,
            retention,
            is_retention_guessed: false,
        }
    }

    /// The time of the oldest record that it would keep.
    fn oldest_kept(&self) -> i64 {
        let millis = |retention: Duration| i64::try_from(retention.as_millis()).unwrap_or(i64::MAX);
        self.retention.map_or(i64::MIN, |retention| chrono::Utc::now().timestamp_millis() - millis(retention))
    }

    fn too_old(&self, record: &str, time: i64) -> Error {
        let topic = &self.name;
        let (time, retention) = (show_millis(time), humantime::format_duration(self.retention.unwrap_or_default()));
        let (keeps, mend) = match self.is_retention_guessed {
            true => {
                ("may keep", "grant DescribeConfigs on the topic, or state its retention in the sink's `retention`")
            }
            false => ("keeps", "raise the topic's retention.ms"),
        };
        Error::handoff(format!(
            "the topic `{topic}` would soon delete {record}\nit is dated {time}, and the topic {keeps} records for only {retention}"
        ))
        .with_help(format!(
            "{mend}; or set the sink's timestamp = \"now\"; or set its retention = \"forever\" to write it all the same"
        ))
    }
}

impl Settings {
    /// `None` if there is no such topic.
    pub(super) fn describe_target(&self, name: &str) -> Result<Option<Target>> {
        // If a broker that has just started does not know of it, creating it does no harm.
        let found = if self.creates_topics { self.cluster.topic(name)? } else { self.cluster.topic_for_sure(name)? };
        found.map(|found| self.described(name, found)).transpose()
    }

    fn described(&self, name: &str, Topic { id, partitions }: Topic) -> Result<Target> {
        let settings = self.cluster.settings_of(name)?;
        let setting = |name: &str| Some(settings.as_ref().ok()?.get(name)?.as_str());
        if self.keeps_timestamps && setting("message.timestamp.type") == Some("LogAppendTime") {
            let message = format!("the topic `{name}` would replace each record's timestamp with its own");
            return Err(Error::config(message)
                .with_help("set its message.timestamp.type to CreateTime, or set the sink's timestamp = \"now\""));
        }
        let number = |name| setting(name)?.parse::<u64>().ok();
        let deletes = setting("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
        let told = number("retention.ms").filter(|_| deletes).map(Duration::from_millis);
        let is_retention_guessed = self.retention.is_none() && settings == Err(Untold::Forbidden);
        // Compression can make a batch a little larger.
        let batch_bytes =
            number("max.message.bytes").map_or(BATCH_BYTES, |most| (most - most / 20).clamp(1, BATCH_BYTES));
        self.batch_bytes.fetch_min(batch_bytes, Ordering::Relaxed);
        Ok(Target {
            name: name.into(),
            id,
            partitions: partitions.len() as i32,
            batch_bytes,
            retention: self.retention.or(told).or(is_retention_guessed.then_some(USUAL_RETENTION)),
            is_retention_guessed,
        })
    }

    /// Refuses a record whose time the topic would not keep.
    pub(super) fn check_timestamps(&self, target: &Target, records: &Records) -> Result<()> {
        if !self.keeps_timestamps {
            return Ok(());
        }
        let (topic, oldest) = (&target.name, target.oldest_kept());
        for (row, time) in records.timestamps().iter().enumerate() {
            match time {
                // librdkafka takes it for no time, and puts the present in its place.
                Some(0) => {
                    let message = format!("cannot write {} to `{topic}`: its timestamp is 0", describe(records, row));
                    return Err(Error::failed(message).with_help("set the sink's timestamp = \"now\""));
                }
                Some(time) if time < oldest => return Err(target.too_old(&describe(records, row), time)),
                _ => {}
            }
        }
        Ok(())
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

    pub(super) fn producer_config(&self, transactional_id: &str, timeout: Duration, batch_bytes: u64) -> ClientConfig {
        let connection = &self.cluster.connection;
        let mut config = connection.config(&[("transactional.id", transactional_id)]);
        let defaults = [
            ("transaction.timeout.ms", timeout.as_millis().to_string()),
            ("partitioner", "murmur2_random".into()),
            ("compression.type", "lz4".into()),
            // The topic's limit is on compressed bytes, so only the broker can judge a record.
            ("message.max.bytes", "1000000000".into()),
            ("batch.size", batch_bytes.to_string()),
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
        config
    }
}
