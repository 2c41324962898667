//! Kafka on our own connections, so that a fetch's batches go straight into columns.

mod brokers;
mod fetcher;
mod link;
mod options;
mod pages;
mod requests;
mod transactions;
mod unread;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use brokers::{Brokers, until};
use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
pub(crate) use options::reason_for_librdkafka;
use pages::Pages;

use crate::batch::Unreadable;
use crate::client::{Connection, REQUEST_TIMEOUT};
use crate::cluster::Offsets;
use crate::fetch::{Access, Fetcher, NeedsLibrdkafka, Topic, Untold};

const TOPIC_RESOURCE: i8 = 2;
const RAISE_THE_QUOTA: &str = "a batch passes only if consumer_byte_rate allows its size within the quota's window";

pub(crate) struct Direct {
    brokers: Arc<Brokers>,
    pages: Pages,
}

impl Direct {
    pub(crate) fn new(connection: Connection) -> Self {
        Self { brokers: Arc::new(Brokers::new(connection)), pages: Pages::default() }
    }
}

impl Access for Direct {
    fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = until(REQUEST_TIMEOUT, || self.brokers.refresh(None, REQUEST_TIMEOUT))?;
        Ok(metadata.topics.into_iter().map(|topic| topic.name).collect())
    }

    fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let names = BTreeSet::from([name]);
        let metadata = until(REQUEST_TIMEOUT, || self.brokers.refresh(Some(&names), REQUEST_TIMEOUT))?;
        let Some(found) = metadata.topics.iter().find(|topic| topic.name == name) else { return Ok(None) };
        match ResponseError::try_from_code(found.error) {
            None => {
                let name: Arc<str> = name.into();
                let partitions = found.partitions.iter().map(|own| TopicPartition::new(name.clone(), own.number));
                Ok(Some(Topic { id: found.id, partitions: Vec::from_iter(BTreeSet::from_iter(partitions)) }))
            }
            Some(ResponseError::UnknownTopicOrPartition) => Ok(None),
            Some(_) => Err(self.brokers.refusal(&format!("describe the topic `{name}`"), found.error)),
        }
    }

    fn cluster_id(&self) -> Option<String> {
        self.brokers.cluster_id()
    }

    fn settings_of(&self, topic: &str) -> Result<Result<HashMap<String, String>, Untold>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.to_owned().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let answer = until(REQUEST_TIMEOUT, || {
            self.brokers
                .ask_any(|wire| wire.version_for(&request).map(|_| wire.ask(&request, REQUEST_TIMEOUT)).transpose())
        })?;
        let Some(resources) = answer else { return Ok(Err(Untold::Unsupported)) };
        match resources.into_iter().next() {
            Some((0, settings)) if !settings.is_empty() => Ok(Ok(settings)),
            Some((code, _)) if brokers::may_pass(code) => {
                Err(self.brokers.refusal(&format!("read the settings of `{topic}`"), code))
            }
            _ => Ok(Err(Untold::Forbidden)),
        }
    }

    fn list_offsets(
        &self,
        isolation: Isolation,
        partitions: &[TopicPartition],
        time: i64,
        timeout: Duration,
    ) -> Result<Offsets> {
        let isolation = self.brokers.connection.at_most(isolation);
        self.brokers.ask_leaders("look up offsets", partitions, timeout, |endpoint, led| {
            let request = requests::list_offsets(led, isolation, time);
            Ok(requests::replies(self.brokers.ask(endpoint, &request, timeout)?))
        })
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        self.find_next(partition, from, self.brokers.connection.at_most(isolation), schema)
    }

    fn fetcher(self: Arc<Self>, patience: usize) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(fetcher::DirectFetcher::new(self.brokers.clone(), patience)))
    }
}

/// For the batch of `partition` that begins at `offset`.
fn unreadable(partition: &TopicPartition, offset: i64, cause: Unreadable) -> Error {
    let place = format!("cannot read {partition}: the batch at offset {offset}");
    match cause {
        Unreadable::OldFormat => NeedsLibrdkafka::error(format!("{partition} has batches from before Kafka 0.11")),
        Unreadable::Damaged => crate::refusals::damaged(partition, offset),
        Unreadable::TooLarge(most) => Error::data(format!("{place} unpacks to more than the limit of {most} bytes"))
            .with_help("if it is meant to be that large, raise receive.message.max.bytes in `options`"),
        Unreadable::Malformed(reason) => Error::data(format!("{place} was written wrongly: {reason}"))
            .with_help("stop a job at that offset, and start another after the batch"),
    }
}
