use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::Handoff;
use hybrid_source_records::{TopicPartition, ValueOptions};
use regex::Regex;

use crate::client::Connection;
use crate::cluster::{Cluster, Topics};
use crate::group::Group;
use crate::{KafkaSource, KafkaStart, KafkaStop, Settings};

/// The settings of a [`KafkaSource`].
#[must_use = "call `build` to get the source"]
pub struct KafkaSourceBuilder {
    connection: Connection,
    topics: Vec<String>,
    partitions: BTreeSet<TopicPartition>,
    pattern: Option<String>,
    drops_deleted_topics: bool,
    start: Option<KafkaStart>,
    stop: KafkaStop,
    value: Option<ValueOptions>,
    handoff: Handoff,
    discover: Duration,
    compacted: Option<bool>,
    commit_group: Option<String>,
}

impl KafkaSourceBuilder {
    pub(crate) fn new(brokers: String) -> Self {
        Self {
            connection: Connection { brokers, ..Connection::default() },
            topics: Vec::new(),
            partitions: BTreeSet::new(),
            pattern: None,
            drops_deleted_topics: false,
            start: None,
            stop: KafkaStop::never(),
            value: None,
            handoff: Handoff::new(),
            discover: Duration::from_secs(30),
            compacted: None,
            commit_group: None,
        }
    }

    /// Adds a topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Adds a partition, in place of whole topics. No others are read, now or later, and an archive
    /// before this source reads only these too.
    pub fn partition(mut self, partition: TopicPartition) -> Self {
        self.partitions.insert(partition);
        self
    }

    /// Goes on with a warning when a topic of the pattern is deleted, though it may have had unread
    /// records. The default is to stop.
    pub fn drop_deleted_topics(mut self, drops: bool) -> Self {
        self.drops_deleted_topics = drops;
        self
    }

    /// Reads every topic whose whole name matches this regular expression.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// Where to begin, unless a switch function or a checkpoint says. The default is the earliest record.
    pub fn start(mut self, start: KafkaStart) -> Self {
        self.start = Some(start);
        self
    }

    /// Where to end. The default is never.
    pub fn stop(mut self, stop: KafkaStop) -> Self {
        self.stop = stop;
        self
    }

    /// A librdkafka setting, such as `security.protocol`. Those that would break exactness are refused.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.connection.options.insert(key.into(), value.into());
        self
    }

    /// How values are decoded, in the whole chain.
    pub fn value(mut self, options: ValueOptions) -> Self {
        self.value = Some(options);
        self
    }

    /// How it takes over from history, and which gaps it accepts then or later.
    pub fn handoff(mut self, handoff: Handoff) -> Self {
        self.handoff = handoff;
        self
    }

    /// How often to look for new partitions and topics. The default is 30 seconds.
    pub fn discover(mut self, interval: Duration) -> Self {
        self.discover = interval;
        self
    }

    /// Whether the topics are compacted, for a user who may not read their settings.
    pub fn compacted(mut self, compacted: bool) -> Self {
        self.compacted = Some(compacted);
        self
    }

    /// Commits the positions to this consumer group after each checkpoint, for lag tools, or for an
    /// application that takes over. The group must have no members meanwhile.
    pub fn commit_group(mut self, group: impl Into<String>) -> Self {
        self.commit_group = Some(group.into());
        self
    }

    /// Checks the settings. Nothing is connected yet.
    pub fn build(mut self) -> Result<KafkaSource> {
        self.connection.validate()?;
        if self.discover < Duration::from_millis(10) {
            return Err(Error::config("`discover` must be at least 10ms"));
        }
        let kinds = [!self.topics.is_empty(), !self.partitions.is_empty(), self.pattern.is_some()];
        if kinds.into_iter().filter(|&is_given| is_given).count() != 1 {
            return Err(Error::config("a Kafka source needs exactly one of `topics`, `partitions` and `pattern`"));
        }
        if self.drops_deleted_topics && self.pattern.is_none() {
            return Err(Error::config("`drop_deleted_topics` needs a `pattern`: a topic that is named must exist"));
        }
        if self.start.is_some() && self.handoff.at.is_some() {
            return Err(Error::config("`start` and handoff.at both say where Kafka begins").with_help("remove one"));
        }
        let partitions = self.partitions.iter().map(ToString::to_string).collect::<Vec<_>>();
        self.topics.extend(self.partitions.iter().map(|partition| partition.topic().to_owned()));
        self.topics.sort();
        self.topics.dedup();
        self.topics.iter().try_for_each(|topic| check_topic_name(topic))?;
        let (identity, topics) = match self.pattern {
            None if partitions.is_empty() => (format!("kafka {}", self.topics.join(" ")), Topics::Named(self.topics)),
            None => (format!("kafka {}", partitions.join(" ")), Topics::Named(self.topics)),
            Some(pattern) => {
                let whole = Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
                (
                    format!("kafka matching /{pattern}/"),
                    Topics::Matching(whole.map_err(|error| Error::config(format!("`pattern`: {error}")))?),
                )
            }
        };
        if self.commit_group.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::config("`commit_group` is empty"));
        }
        let commit_group = self.commit_group.take().map(|name| Group::new(name, &self.connection)).transpose()?;
        let Self { start, stop, value, handoff, discover, .. } = self;
        let mut cluster = Cluster::new(self.connection, topics, self.compacted);
        cluster.only = self.partitions;
        let settings = Settings {
            archive_tried_to: Arc::default(),
            identity,
            cluster: Arc::new(cluster),
            drops_deleted_topics: self.drops_deleted_topics,
            start: start.map(|start| start.0),
            stop: stop.0,
            value,
            handoff,
            discover,
            commit_group,
        };
        Ok(KafkaSource { settings: Arc::new(settings), has_archive: false })
    }
}

pub(crate) fn check_topic_name(topic: &str) -> Result<()> {
    if (1..250).contains(&topic.len()) && topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        return Ok(());
    }
    Err(Error::config(format!(
        "`{}` is not a topic name, which has only letters, digits, `.`, `_` and `-`, and at most 249",
        topic.escape_debug()
    )))
}
