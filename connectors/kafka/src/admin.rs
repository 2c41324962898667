//! Requests that read or change a topic's settings and size. Every call blocks.

use std::collections::BTreeMap;
use std::ops::Deref;

use futures::executor::block_on;
use hybrid_source::{Error, Result};
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication, TopicResult,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::client::{Connection, Login, REQUEST_TIMEOUT, close_in_background};

/// These decide what a topic keeps, so they count as its own even where they are the broker's defaults.
const DECISIVE: [&str; 5] =
    ["cleanup.policy", "delete.retention.ms", "max.message.bytes", "min.compaction.lag.ms", "message.timestamp.type"];

/// Stands for the broker's default.
pub(crate) const DEFAULT: i32 = -1;

pub(crate) struct Admin {
    connection: Connection,
    client: Option<(Login, AdminClient<DefaultClientContext>)>,
}

impl Admin {
    pub(crate) fn new(connection: &Connection) -> Result<Self> {
        let client: AdminClient<_> =
            connection.config(&[]).create().map_err(|error| connection.error("use the Kafka options", &error))?;
        Ok(Self { connection: connection.clone(), client: Some((connection.log_in(client.inner())?, client)) })
    }

    fn options() -> AdminOptions {
        AdminOptions::new().request_timeout(Some(2 * REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT))
    }

    /// What has been set on the topic, and what its broker sets in place of Kafka's defaults.
    pub(crate) fn own_settings(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let action = format!("read the settings of `{topic}`");
        let answers = block_on(self.describe_configs([&ResourceSpecifier::Topic(topic)], &Self::options()));
        let answers = answers.map_err(|error| self.connection.error(&action, &error))?;
        let entries = Vec::from_iter(answers.into_iter().flatten().flat_map(|resource| resource.entries));
        if entries.is_empty() {
            return Err(Error::failed(format!("cannot {action} at {}, to create its copy", self.connection.brokers))
                .with_help("grant DescribeConfigs on it, or create the copy yourself"));
        }
        let own = entries
            .into_iter()
            .filter(|entry| entry.source == ConfigSource::DynamicTopic || DECISIVE.contains(&entry.name.as_str()));
        Ok(own.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }

    /// One that exists by now is no error.
    pub(crate) fn create(&self, topic: &str, partitions: i32, settings: &BTreeMap<String, String>) -> Result<()> {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(DEFAULT));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        let names = Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}"))).join(", ");
        let answers = block_on(self.create_topics([&new], &Self::options()));
        self.outcome(&format!("create the topic `{topic}` with {names}"), answers, Code::TopicAlreadyExists)
    }

    /// One that has as many by now is no error.
    pub(crate) fn grow(&self, topic: &str, partitions: i32) -> Result<()> {
        let answers =
            block_on(self.create_partitions([&NewPartitions::new(topic, partitions as usize)], &Self::options()));
        self.outcome(&format!("give `{topic}` {partitions} partitions"), answers, Code::InvalidPartitions)
    }

    fn outcome(&self, action: &str, answers: KafkaResult<Vec<TopicResult>>, harmless: Code) -> Result<()> {
        let answers = answers.map_err(|error| self.connection.error(action, &error))?;
        let Some((_, code)) = answers.into_iter().find_map(Result::err).filter(|(_, code)| *code != harmless) else {
            return Ok(());
        };
        let refused =
            |help| Error::failed(format!("cannot {action} at {}: {code}", self.connection.brokers)).with_help(help);
        Err(match code {
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                refused("grant Create and Alter on the topic, or do that yourself")
            }
            Code::InvalidTopic => {
                refused("Kafka takes `.` and `_` in a name for the same; give the sink another `topic`")
            }
            Code::InvalidConfig | Code::PolicyViolation | Code::InvalidReplicationFactor | Code::InvalidPartitions => {
                refused("change the settings in the sink's `topic_settings`, or create the topic yourself")
            }
            code => self.connection.code_error(action, code, ""),
        })
    }
}

impl Deref for Admin {
    type Target = AdminClient<DefaultClientContext>;

    fn deref(&self) -> &Self::Target {
        &self.client.as_ref().expect("the client is taken only on drop").1
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        close_in_background(self.client.take());
    }
}
