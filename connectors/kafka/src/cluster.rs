//! Questions to the cluster about the source's topics. Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use hybrid_source::{Address, Error, Result};
use hybrid_source_handoff::{Extent, Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use rdkafka::types::RDKafkaErrorCode as Code;
use regex::Regex;

use crate::client::{Connection, REQUEST_TIMEOUT};
use crate::cursor::Hole;
use crate::direct::{Direct, reason_for_librdkafka};
use crate::extents::Extents;
use crate::fetch::{Access, Fetcher, NeedsLibrdkafka, Topic, Untold};
use crate::group::Group;
use crate::holes::Holes;
use crate::librdkafka::Librdkafka;
use crate::refusals::same_topic;

const EARLIEST: i64 = -2;
pub(crate) const LATEST: i64 = -1;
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
    /// It also looks into holes where librdkafka fetches.
    pub(crate) direct: Arc<Direct>,
    librdkafka: Arc<Librdkafka>,
    /// Why librdkafka is used in place of our own connections, once it is.
    reason_for_librdkafka: OnceLock<String>,
    has_told_reason: AtomicBool,
    policies: Mutex<HashMap<String, bool>>,
    pub(crate) extents: Extents,
    pub(crate) holes: Holes,
    /// The ends of the partitions that are being read.
    watched: Mutex<BTreeMap<TopicPartition, Weak<AtomicI64>>>,
}

/// The topics as they are now.
pub(crate) struct Described {
    pub(crate) ids: BTreeMap<String, u128>,
    pub(crate) partitions: Vec<TopicPartition>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    pub(crate) fn new(connection: Connection, topics: Topics, compacted: Option<bool>) -> Self {
        Self {
            direct: Arc::new(Direct::new(connection.clone())),
            librdkafka: Arc::new(Librdkafka::new(connection.clone())),
            reason_for_librdkafka: reason_for_librdkafka(&connection).map_or_else(OnceLock::new, OnceLock::from),
            has_told_reason: AtomicBool::new(false),
            connection,
            topics,
            only: BTreeSet::new(),
            compacted,
            policies: Mutex::default(),
            extents: Extents::default(),
            holes: Holes::default(),
            watched: Mutex::default(),
        }
    }

    pub(crate) fn narrowed(&self, only: BTreeSet<TopicPartition>) -> Self {
        let topics: BTreeSet<_> = only.iter().map(|partition| partition.topic().to_owned()).collect();
        Self { only, ..Self::new(self.connection.clone(), Topics::Named(Vec::from_iter(topics)), self.compacted) }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.reason_for_librdkafka.get().is_none()
    }

    fn access(&self) -> Arc<dyn Access> {
        if self.is_direct() { self.direct.clone() } else { self.librdkafka.clone() }
    }

    /// Whether the error is one that librdkafka may not have. If so, librdkafka is used from now on.
    pub(crate) fn falls_back(&self, error: &Error) -> bool {
        let Some(NeedsLibrdkafka(reason)) = error.payload() else { return false };
        self.reason_for_librdkafka.get_or_init(|| reason.clone());
        true
    }

    fn ask<T>(&self, question: impl Fn(&dyn Access) -> Result<T>) -> Result<T> {
        match question(&*self.access()) {
            Err(error) if self.falls_back(&error) => question(&*self.librdkafka),
            answer => answer,
        }
    }

    /// `patience` is a place in [`FETCH_WAITS`](crate::client::FETCH_WAITS).
    pub(crate) fn fetcher(&self, patience: usize) -> Result<Box<dyn Fetcher>> {
        if let Some(reason) = self.reason_for_librdkafka.get()
            && !self.has_told_reason.swap(true, Ordering::Relaxed)
        {
            tracing::info!("librdkafka fetches from Kafka, which is slower, because {reason}");
        }
        self.access().fetcher(patience)
    }

    pub(crate) fn topic(&self, name: &str) -> Result<Option<Topic>> {
        self.ask(|access| access.topic(name))
    }

    fn all_topics(&self) -> Result<Vec<String>> {
        self.ask(|access| access.topic_names())
    }

    /// A broker that has just started may not know the topic yet, so it is asked twice.
    pub(crate) fn topic_for_sure(&self, name: &str) -> Result<Option<Topic>> {
        if let Some(found) = self.topic(name)? {
            return Ok(Some(found));
        }
        std::thread::sleep(Duration::from_secs(1));
        self.topic(name)
    }

    pub(crate) fn deleted_among<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Result<BTreeSet<String>> {
        let (listed, mut deleted) = (BTreeSet::from_iter(self.all_topics()?), BTreeSet::new());
        for topic in BTreeSet::from_iter(topics).into_iter().filter(|topic| !listed.contains(*topic)) {
            deleted.extend(self.topic_for_sure(topic)?.is_none().then(|| topic.to_owned()));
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
            let topic = match (self.topic_for_sure(&name)?, &self.topics) {
                (Some(topic), _) => topic,
                (None, Topics::Matching(_)) => continue,
                (None, Topics::Named(_)) => return Err(self.no_such_topic(&name)),
            };
            described.partitions.extend(topic.partitions);
            described.ids.insert(name, topic.id);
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

    /// It is known once any request has been answered.
    pub(crate) fn id(&self) -> Option<String> {
        self.access().cluster_id().or_else(|| self.direct.cluster_id())
    }

    /// The address of a topic of this cluster, once any request has been answered.
    pub(crate) fn address(&self, topic: &str) -> Address {
        Address {
            system: format!("kafka {}", self.id().unwrap_or(self.connection.brokers.clone())),
            path: topic.into(),
        }
    }

    /// A consumer would carry on in a new topic of the same name, at its old offset.
    pub(crate) fn check_id(&self, topic: &str, known: u128) -> Result<()> {
        if known == 0 {
            return Ok(());
        }
        let gone =
            || self.connection.code_error(&format!("describe the topic `{topic}`"), Code::UnknownTopicOrPartition, "");
        same_topic(topic, known, self.topic(topic)?.ok_or_else(gone)?.id)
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
        self.ask(|access| access.list_offsets(isolation, partitions, time, timeout))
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
        let commits = Group::new(group.into(), &self.connection)?.commits(partitions)?;
        Ok(commits.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
    }

    /// The consumer groups that the user may see, and whether each has members.
    pub(crate) fn groups(&self) -> Result<BTreeMap<String, bool>> {
        self.librdkafka.groups()
    }

    /// Unlike [`LiveLog::may_be_compacted`], it is false where the cluster does not say.
    pub(crate) fn is_known_to_be_compacted(&self, topic: &str) -> Result<bool> {
        let policy = self.settings_of(topic)?.ok().and_then(|mut settings| settings.remove("cleanup.policy"));
        Ok(self.compacted.unwrap_or(policy.is_some_and(|policy| policy.contains("compact"))))
    }

    /// A topic's settings, or else why the cluster does not tell them.
    pub(crate) fn settings_of(&self, topic: &str) -> Result<Result<HashMap<String, String>, Untold>> {
        self.ask(|access| access.settings_of(topic))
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
            Err(_) if !self.topic(partition.topic())?.is_some_and(|own| own.partitions.contains(partition)) => Ok(None),
            logs => Ok(logs?.remove(partition)),
        }
    }

    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next> {
        self.ask(|access| access.next(partition, from, isolation, schema))
    }

    fn extent_since(&self, partition: &TopicPartition, since: Instant, _: &RecordSchema) -> Result<Option<Extent>> {
        self.recent_extent(partition, since)
    }

    fn recent_bounds(&self, partition: &TopicPartition) -> Result<Option<Range<i64>>> {
        self.recent_offsets(partition)
    }

    fn prefetch(&self, positions: &Offsets) -> Result<()> {
        if self.is_direct() { self.direct.prefetch(positions) } else { Ok(()) }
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
        self.direct.forget_pages();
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
