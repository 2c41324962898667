//! Kafka through librdkafka, for the options and the old formats that only it knows.

mod fetcher;
mod probe;
mod raw;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use probe::Probes;
pub(crate) use raw::{RawMessage, metadata_at};
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::admin::Admin;
use crate::client::{Client, Connection, REQUEST_TIMEOUT, list_of};
use crate::cluster::{Offsets, lock};
use crate::fetch::{Access, Fetcher, Topic, Untold};

pub(crate) struct Librdkafka {
    connection: Connection,
    /// It reads uncommitted, or a log's end would stop at the first open transaction.
    client: Mutex<Option<Arc<Client>>>,
    committed_client: Mutex<Option<Arc<Client>>>,
    /// One that has answered. Admin requests would otherwise wait for a controller, which not every cluster names.
    broker: Mutex<Option<i32>>,
    probes: Probes,
}

impl Librdkafka {
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            connection,
            client: Mutex::default(),
            committed_client: Mutex::default(),
            broker: Mutex::default(),
            probes: Probes::default(),
        }
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.kept(Isolation::Uncommitted)
    }

    fn slot(&self, isolation: Isolation) -> &Mutex<Option<Arc<Client>>> {
        if isolation == Isolation::Committed { &self.committed_client } else { &self.client }
    }

    fn kept(&self, isolation: Isolation) -> Result<Arc<Client>> {
        let level = [("isolation.level", "read_uncommitted")];
        let (mut client, settings) =
            (lock(self.slot(isolation)), if isolation == Isolation::Committed { &[][..] } else { &level });
        match &*client {
            Some(client) => Ok(client.clone()),
            None => Ok(client.insert(Arc::new(self.connection.consumer(settings)?)).clone()),
        }
    }

    /// Asks in growing steps, so that a refused login shows at once.
    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let (client, started, mut step) = (self.client()?, Instant::now(), Duration::from_secs(1));
        let mut trouble = None;
        client.take_trouble();
        loop {
            let asked = Instant::now();
            let error = match client.fetch_metadata(topic, step) {
                Ok(metadata) => {
                    *lock(&self.broker) = Some(metadata.orig_broker_id())
                        .filter(|&id| id >= 0)
                        .or(metadata.brokers().first().map(|broker| broker.id()));
                    return Ok(metadata);
                }
                Err(error) => error,
            };
            trouble = client.take_trouble().or(trouble);
            let error = match &trouble {
                Some((code, reason)) => self.connection.code_error("reach Kafka", *code, reason),
                None => self.connection.error("reach Kafka", &error),
            };
            if error.kind() != hybrid_source::ErrorKind::Unavailable
                || started.elapsed() + Duration::from_secs(1) >= REQUEST_TIMEOUT
            {
                return Err(error);
            }
            std::thread::sleep(Duration::from_millis(200).saturating_sub(asked.elapsed()));
            step = (step * 3).min(REQUEST_TIMEOUT.saturating_sub(started.elapsed()));
        }
    }

    fn broker(&self, topic: &str) -> Result<i32> {
        if lock(&self.broker).is_none() {
            self.metadata(Some(topic))?;
        }
        lock(&self.broker)
            .ok_or_else(|| Error::unavailable(format!("Kafka at {} names no broker", self.connection.brokers)))
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        let id = raw::topic_id(&*self.client()?, self.broker(topic)?, topic, REQUEST_TIMEOUT)
            .inspect_err(|_| *lock(&self.broker) = None);
        id.map_err(|code| self.connection.code_error(&format!("describe the topic `{topic}`"), code, ""))
    }

    fn offsets_in(&self, list: &TopicPartitionList) -> Result<Offsets> {
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            element.error().map_err(|error| self.connection.error("look up offsets", &error))?;
            let offset = if let Offset::Offset(offset) = element.offset() { offset } else { -1 };
            Ok((TopicPartition::new(element.topic(), element.partition()), offset))
        };
        list.elements().iter().map(offset).collect()
    }

    pub(crate) fn groups(&self) -> Result<BTreeMap<String, bool>> {
        self.metadata(None)?;
        let (client, failed) = (self.client()?, |code| self.connection.code_error("list the groups", code, ""));
        let settle = |(name, has_members): (String, Option<bool>)| {
            if let Some(has_members) = has_members {
                return Ok((name, has_members));
            }
            let listed = client.fetch_group_list(Some(&name), REQUEST_TIMEOUT);
            let listed = listed.map_err(|error| failed(error.rdkafka_error_code().unwrap_or(Code::Fail)))?;
            Ok((name, listed.groups().iter().any(|group| !matches!(group.state(), "Empty" | "Dead"))))
        };
        raw::groups(&client, REQUEST_TIMEOUT).map_err(failed)?.into_iter().map(settle).collect()
    }
}

impl Access for Librdkafka {
    fn topic_names(&self) -> Result<Vec<String>> {
        Ok(self.metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    fn topic(&self, name: &str) -> Result<Option<Topic>> {
        let metadata = self.metadata(Some(name))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => {
                let (id, name) = (self.topic_id(name)?, Arc::<str>::from(name));
                let partitions = found.partitions().iter().map(|own| TopicPartition::new(name.clone(), own.id()));
                Ok(Some(Topic { id, partitions: partitions.collect() }))
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(self.connection.code_error(&format!("describe the topic `{name}`"), code, "")),
        }
    }

    fn cluster_id(&self) -> Option<String> {
        self.client().ok()?.client().fetch_cluster_id(Duration::ZERO)
    }

    fn settings_of(&self, topic: &str) -> Result<Result<HashMap<String, String>, Untold>> {
        let failed = |error| self.connection.error(&format!("read the settings of `{topic}`"), &error);
        let admin = Admin::new(&self.connection)?;
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).broker_id(self.broker(topic)?);
        let answer = futures::executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        match answer {
            Ok(answers) => {
                let entries = answers.into_iter().flatten().flat_map(|resource| resource.entries);
                let settings: HashMap<_, _> = entries.filter_map(|entry| Some((entry.name, entry.value?))).collect();
                Ok(if settings.is_empty() { Err(Untold::Forbidden) } else { Ok(settings) })
            }
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => Ok(Err(Untold::Unsupported)),
            Err(KafkaError::AdminOp(Code::ClusterAuthorizationFailed | Code::TopicAuthorizationFailed)) => {
                Ok(Err(Untold::Forbidden))
            }
            Err(error) => Err(failed(error)).inspect_err(|_| *lock(&self.broker) = None),
        }
    }

    fn list_offsets(
        &self,
        isolation: Isolation,
        partitions: &[TopicPartition],
        time: i64,
        timeout: Duration,
    ) -> Result<Offsets> {
        let (slot, started) = (self.slot(isolation), Instant::now());
        let ask = |timeout| {
            let (client, failed) = (self.kept(isolation)?, |error| self.connection.error("look up offsets", &error));
            client.take_trouble();
            let list = list_of(partitions.iter().map(|partition| (partition, time))).map_err(failed)?;
            let offsets =
                client.offsets_for_times(list, timeout).map_err(failed).and_then(|list| self.offsets_in(&list));
            // A client that is kept has not heard of new partitions, and ignores a leader whose epoch has gone back.
            offsets.inspect_err(|_| *lock(slot) = None)
        };
        ask(timeout).or_else(|error| if started.elapsed() < timeout / 2 { ask(timeout / 2) } else { Err(error) })
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        self.probes.next(&self.connection, partition, from, isolation, schema)
    }

    fn fetcher(self: Arc<Self>, patience: usize) -> Result<Box<dyn Fetcher>> {
        Ok(Box::new(fetcher::ConsumerFetcher::new(self.connection.waiting(patience))?))
    }
}
