//! Questions to the cluster about the source's topics. Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use hybrid_source::{Address, Error, Result};
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use crate::client::{Client, Connection, REQUEST_TIMEOUT, close_in_background, list_of};
use crate::cursor::Hole;
use crate::holes::Holes;
use crate::probe::Probes;
use crate::raw;
use crate::refusals::same_topic;
use crate::wire::Endpoint;

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
/// Short, so that a dead broker is told of soon.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Logs = BTreeMap<TopicPartition, Range<i64>>;
pub(crate) type Offsets = BTreeMap<TopicPartition, i64>;

pub(crate) enum Topics {
    Named(Vec<String>),
    Matching(Regex),
}

pub(crate) struct Cluster {
    pub(crate) connection: Connection,
    pub(crate) topics: Topics,
    /// If there are any, no other partitions are read.
    pub(crate) only: BTreeSet<TopicPartition>,
    /// What the user says, for clusters that may not be asked.
    compacted: Option<bool>,
    /// It reads uncommitted, or a log's end would stop at the first open transaction.
    client: Mutex<Option<Arc<Client>>>,
    committed_client: Mutex<Option<Arc<Client>>>,
    /// One that has answered. Admin requests would otherwise wait for a controller, which not every cluster names.
    broker: Mutex<Option<i32>>,
    policies: Mutex<HashMap<String, bool>>,
    pub(crate) probes: Probes,
    pub(crate) holes: Holes,
    /// The ends of the partitions that are being read.
    watched: Mutex<BTreeMap<TopicPartition, Weak<AtomicI64>>>,
}

/// The topics as they are now.
pub(crate) struct Described {
    pub(crate) ids: BTreeMap<String, u128>,
    pub(crate) partitions: Vec<TopicPartition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Untold {
    /// The user may not ask.
    Forbidden,
    /// The broker has no such request, and so is not Kafka.
    Unsupported,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    pub(crate) fn new(connection: Connection, topics: Topics, compacted: Option<bool>) -> Self {
        Self {
            connection,
            topics,
            only: BTreeSet::new(),
            compacted,
            client: Mutex::default(),
            committed_client: Mutex::default(),
            broker: Mutex::default(),
            policies: Mutex::default(),
            probes: Probes::default(),
            holes: Holes::default(),
            watched: Mutex::default(),
        }
    }

    pub(crate) fn narrowed(&self, only: BTreeSet<TopicPartition>) -> Self {
        let topics: BTreeSet<_> = only.iter().map(|partition| partition.topic().to_owned()).collect();
        Self { only, ..Self::new(self.connection.clone(), Topics::Named(Vec::from_iter(topics)), self.compacted) }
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

    fn partitions_of(&self, topic: &str) -> Result<Option<Vec<TopicPartition>>> {
        let metadata = self.metadata(Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        let name: Arc<str> = topic.into();
        match found.error().map(Code::from) {
            None => Ok(Some(
                found.partitions().iter().map(|partition| TopicPartition::new(name.clone(), partition.id())).collect(),
            )),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(self.connection.code_error(&format!("describe the topic `{topic}`"), code, "")),
        }
    }

    /// Partitions that have none are left out.
    pub(crate) fn leaders(&self, topic: &str) -> Result<Vec<(TopicPartition, Endpoint)>> {
        let (metadata, name, mut leaders) = (self.metadata(Some(topic))?, Arc::<str>::from(topic), Vec::new());
        for partition in metadata.topics().iter().flat_map(|topic| topic.partitions()) {
            if let Some(broker) = metadata.brokers().iter().find(|broker| broker.id() == partition.leader()) {
                let endpoint = Endpoint { host: broker.host().into(), port: broker.port() as u16 };
                leaders.push((TopicPartition::new(name.clone(), partition.id()), endpoint));
            }
        }
        Ok(leaders)
    }

    fn all_topics(&self) -> Result<Vec<String>> {
        Ok(self.metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// A broker that has just started may not know the topic yet, so it is asked twice.
    pub(crate) fn partitions_for_sure(&self, topic: &str) -> Result<Option<Vec<TopicPartition>>> {
        let again = || {
            std::thread::sleep(Duration::from_secs(1));
            self.partitions_of(topic)
        };
        self.partitions_of(topic)?.map_or_else(again, |found| Ok(Some(found)))
    }

    pub(crate) fn deleted_among<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let (listed, mut deleted) = (BTreeSet::from_iter(self.all_topics()?), BTreeSet::new());
        for topic in BTreeSet::from_iter(topics).into_iter().filter(|topic| !listed.contains(*topic)) {
            deleted.extend(self.partitions_for_sure(topic)?.is_none().then(|| topic.to_owned()));
        }
        Ok(deleted)
    }

    pub(crate) fn describe(&self) -> Result<Described> {
        let mut described = self.describe_whole()?;
        if let Some(missing) = self.only.iter().find(|wanted| described.partitions.binary_search(wanted).is_err()) {
            return Err(Error::config(format!("`partitions` names {missing}, which does not exist")));
        }
        described.partitions.retain(|partition| self.only.is_empty() || self.only.contains(partition));
        Ok(described)
    }

    /// With the partitions that the source leaves out.
    pub(crate) fn describe_whole(&self) -> Result<Described> {
        let names = match &self.topics {
            Topics::Named(names) => names.clone(),
            Topics::Matching(_) => self.all_topics()?.into_iter().filter(|name| self.reads(name)).collect(),
        };
        let mut described = Described { ids: BTreeMap::new(), partitions: Vec::new() };
        for name in names {
            match (self.partitions_for_sure(&name)?, &self.topics) {
                (Some(partitions), _) => described.partitions.extend(partitions),
                (None, Topics::Matching(_)) => continue,
                (None, Topics::Named(_)) => return Err(self.no_such_topic(&name)),
            }
            described.ids.insert(name.clone(), self.topic_id(&name)?);
        }
        described.partitions.sort();
        Ok(described)
    }

    pub(crate) fn no_such_topic(&self, topic: &str) -> Error {
        let known = self.all_topics().unwrap_or_default();
        let help = hybrid_source_records::explain::nearest(topic, known.iter().map(String::as_str))
            .map(|name| format!("did you mean `{name}`?"));
        Error::failed(format!("there is no topic `{topic}` at {}", self.connection.brokers))
            .with_help(help.unwrap_or("check `topics` and `brokers`".into()))
    }

    pub(crate) fn broker(&self, topic: &str) -> Result<i32> {
        if lock(&self.broker).is_none() {
            self.metadata(Some(topic))?;
        }
        lock(&self.broker)
            .ok_or_else(|| Error::unavailable(format!("Kafka at {} names no broker", self.connection.brokers)))
    }

    /// It is known once any request has been answered.
    pub(crate) fn id(&self) -> Option<String> {
        self.client().ok()?.client().fetch_cluster_id(Duration::ZERO)
    }

    /// The address of a topic of this cluster, once any request has been answered.
    pub(crate) fn address(&self, topic: &str) -> Address {
        Address {
            system: format!("kafka {}", self.id().unwrap_or(self.connection.brokers.clone())),
            path: topic.into(),
        }
    }

    fn topic_id(&self, topic: &str) -> Result<u128> {
        let id = raw::topic_id(&*self.client()?, self.broker(topic)?, topic, REQUEST_TIMEOUT)
            .inspect_err(|_| *lock(&self.broker) = None);
        id.map_err(|code| self.connection.code_error(&format!("describe the topic `{topic}`"), code, ""))
    }

    /// A consumer would carry on in a new topic of the same name, at its old offset.
    pub(crate) fn check_id(&self, topic: &str, known: u128) -> Result<()> {
        if known == 0 { Ok(()) } else { same_topic(topic, known, self.topic_id(topic)?) }
    }

    /// The first offset at or after each time. -1 stands for none.
    fn list_offsets(
        &self,
        isolation: Isolation,
        partitions: &[TopicPartition],
        time: i64,
        timeout: Duration,
    ) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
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

    fn offsets_in(&self, list: &TopicPartitionList) -> Result<Offsets> {
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            element.error().map_err(|error| self.connection.error("look up offsets", &error))?;
            let offset = if let Offset::Offset(offset) = element.offset() { offset } else { -1 };
            Ok((TopicPartition::new(element.topic(), element.partition()), offset))
        };
        list.elements().iter().map(offset).collect()
    }

    pub(crate) fn logs(&self, partitions: &[TopicPartition]) -> Result<Logs> {
        let ask = |time| self.list_offsets(Isolation::Uncommitted, partitions, time, REQUEST_TIMEOUT);
        let (starts, ends) = (ask(EARLIEST)?, ask(LATEST)?);
        let log = |partition: &TopicPartition| match (starts.get(partition), ends.get(partition)) {
            (Some(&start @ 0..), Some(&end @ 0..)) => Ok((partition.clone(), start..end)),
            _ => Err(Error::unavailable(format!("Kafka did not say which offsets {partition} has"))),
        };
        partitions.iter().map(log).collect()
    }

    /// Where each log's first open transaction begins, or else its end.
    pub(crate) fn stable_ends(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        let ends = self.list_offsets(Isolation::Committed, partitions, LATEST, REQUEST_TIMEOUT)?;
        match ends.iter().find(|(_, end)| **end < 0) {
            Some((partition, _)) => Err(Error::unavailable(format!("Kafka did not say where {partition} ends"))),
            None => Ok(ends),
        }
    }

    /// Where the partition's log can be read to, for as long as someone keeps the result.
    pub(crate) fn watch(&self, partition: &TopicPartition) -> Arc<AtomicI64> {
        let mut watched = lock(&self.watched);
        let end = watched.get(partition).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(AtomicI64::new(-1)));
        watched.insert(partition.clone(), Arc::downgrade(&end));
        end
    }

    pub(crate) fn refresh_watched_ends(&self) -> Result<()> {
        lock(&self.watched).retain(|_, end| end.strong_count() > 0);
        let watched = lock(&self.watched).clone();
        let partitions = Vec::from_iter(watched.keys().cloned());
        for (partition, offset) in self.list_offsets(Isolation::Committed, &partitions, LATEST, WATCH_TIMEOUT)? {
            watched.get(&partition).and_then(Weak::upgrade).iter().for_each(|end| end.store(offset, Ordering::Relaxed));
        }
        Ok(())
    }

    /// No record before these is so late. Partitions with nothing so late are left out.
    pub(crate) fn offsets_at(&self, partitions: &[TopicPartition], millis: i64) -> Result<Offsets> {
        let mut offsets = self.list_offsets(Isolation::Uncommitted, partitions, millis.max(0), REQUEST_TIMEOUT)?;
        offsets.retain(|_, offset| *offset >= 0);
        Ok(offsets)
    }

    /// Partitions with no commit are left out.
    pub(crate) fn committed(&self, partitions: &[TopicPartition], group: &str) -> Result<Offsets> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(partition.topic(), partition.partition());
        }
        let committed = self.connection.consumer(&[("group.id", group)])?.committed_offsets(list, REQUEST_TIMEOUT);
        let mut offsets = self.offsets_in(
            &committed.map_err(|error| self.connection.error(&format!("read the group `{group}`"), &error))?,
        )?;
        offsets.retain(|_, offset| *offset >= 0);
        Ok(offsets)
    }

    /// A topic's settings, or else why the cluster does not tell them.
    pub(crate) fn settings_of(&self, topic: &str) -> Result<Result<HashMap<String, String>, Untold>> {
        let failed = |error| self.connection.error(&format!("read the settings of `{topic}`"), &error);
        let admin: AdminClient<DefaultClientContext> = self.connection.config(&[]).create().map_err(failed)?;
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).broker_id(self.broker(topic)?);
        let answer = futures::executor::block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        close_in_background(admin);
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

    fn lacks_any_of(&self, partition: &TopicPartition, offsets: Range<i64>) -> Result<bool> {
        Ok(matches!(self.look_into(partition, offsets)?, Hole::Empty(_) | Hole::Damaged(_) | Hole::Expired))
    }

    fn ask_if_compacted(&self, topic: &str) -> Result<bool> {
        let policy = self.settings_of(topic)?.ok().and_then(|mut settings| settings.remove("cleanup.policy"));
        if policy.is_none() {
            tracing::info!(
                "Kafka does not say whether `{topic}` is compacted, so it may be; if it is not, set `compacted = false`"
            );
        }
        Ok(policy.is_none_or(|policy| policy.contains("compact")))
    }
}

impl LiveLog for Cluster {
    fn name(&self) -> &'static str {
        "Kafka"
    }

    fn bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        let logs = self.logs(std::slice::from_ref(partition));
        match logs {
            Err(_) if !self.partitions_of(partition.topic())?.is_some_and(|all| all.contains(partition)) => Ok(None),
            logs => Ok(logs?.remove(partition)),
        }
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        self.probes.next(&self.connection, partition, from, isolation, schema)
    }

    fn first_aborted(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        self.find_aborted(partition, offsets, schema)
    }

    fn has_lost(&self, partition: &TopicPartition, offset: i64, schema: &RecordSchema) -> Result<bool> {
        let Some(log) = self.bounds(partition)? else { return Ok(false) };
        if offset < log.start {
            return Ok(true);
        }
        let hole = offset..self.next(partition, offset, Isolation::Committed, schema)?.offset();
        if hole.is_empty() {
            return Ok(false);
        }
        self.lacks_any_of(partition, hole)
    }

    fn has_removed(&self, partition: &TopicPartition, offset: i64, schema: &RecordSchema) -> Result<bool> {
        Ok(self.has_lost(partition, offset, schema)? && self.lacks_any_of(partition, offset..offset + 1)?)
    }

    fn may_be_compacted(&self, topic: &str) -> Result<bool> {
        let mut policies = lock(&self.policies);
        match self.compacted.or(policies.get(topic).copied()) {
            Some(known) => Ok(known),
            None => Ok(*policies.entry(topic.to_owned()).or_insert(self.ask_if_compacted(topic)?)),
        }
    }

    fn partitions(&self) -> Result<Vec<TopicPartition>> {
        Ok(self.describe()?.partitions)
    }

    fn only(&self) -> Option<&BTreeSet<TopicPartition>> {
        Some(&self.only).filter(|only| !only.is_empty())
    }

    fn reads(&self, topic: &str) -> bool {
        match &self.topics {
            Topics::Named(names) => names.iter().any(|name| name == topic),
            Topics::Matching(pattern) => pattern.is_match(topic) && !topic.starts_with("__"),
        }
    }
}
