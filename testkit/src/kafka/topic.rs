use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication, TopicResult};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::FutureProducer;
use rdkafka::{Offset, TopicPartitionList};

use super::{Broker, ErrorCode, PATIENCE, Record, StoredRecord, Transaction, eventually, must, producer};
use crate::lock;

/// How long one of several attempts may take.
const ATTEMPT: Duration = Duration::from_secs(5);

/// A handle to a topic. It keeps its broker running.
#[derive(Clone)]
pub struct Topic {
    // Before the broker, so that it is dropped while there is still something to disconnect from.
    producer: Arc<Mutex<Option<FutureProducer>>>,
    broker: Broker,
    name: String,
    /// The nodes that have its replicas, if they were chosen.
    nodes: Vec<i32>,
    settings: Vec<(String, String)>,
}

impl Topic {
    pub(super) fn create(
        broker: Broker,
        name: String,
        partitions: i32,
        nodes: &[i32],
        settings: &[(&str, &str)],
    ) -> Self {
        let settings = settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let topic = Self { producer: Arc::default(), broker, name, nodes: nodes.into(), settings };
        if topic.broker.is_real() || !topic.settings.is_empty() {
            topic.create_by_admin(partitions);
        } else {
            let name = topic.name.clone();
            let created = topic.broker.mock("this").with(move |cluster| cluster.create_topic(&name, partitions, 1));
            must(format_args!("create topic {}", topic.name), created);
        }
        topic
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its broker.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// How many partitions it has now: none, if it is deleted.
    pub fn partitions(&self) -> i32 {
        let client = self.client();
        let found = eventually(format_args!("describe {self}"), || client.fetch_metadata(Some(&self.name), ATTEMPT));
        found.topics().iter().map(|topic| topic.partitions().len() as i32).sum()
    }

    /// Waits until `leader` leads each partition, and so many replicas are in sync. Use it after a node
    /// has been stopped, started or restored.
    pub fn await_leader(&self, leader: &Broker, in_sync: usize) {
        let node = leader.private("waiting for a leader").node;
        eventually(format_args!("see node {node} lead {self}"), || {
            let found = self.client().fetch_metadata(Some(&self.name), ATTEMPT).map_err(|error| error.to_string())?;
            let partitions = found.topics().iter().flat_map(|topic| topic.partitions());
            let states: Vec<_> = partitions.map(|partition| (partition.leader(), partition.isr().len())).collect();
            let is_ready = !states.is_empty() && states.iter().all(|state| *state == (node, in_sync));
            is_ready.then_some(()).ok_or(format!("the leaders and their numbers of replicas are {states:?}"))
        });
        // A producer ignores a leader whose epoch has gone back.
        lock(&self.producer).take();
    }

    /// Writes records, waits until the broker has them all, and returns their offsets in the same order.
    pub fn produce(&self, records: impl IntoIterator<Item = Record>) -> Vec<i64> {
        let producer = lock(&self.producer).get_or_insert_with(|| producer::plain(&self.broker)).clone();
        producer::produce(&producer, &self.name, records)
    }

    /// Begins a transaction, with a producer of its own.
    pub fn transaction(&self) -> Transaction {
        Transaction::begin(self.clone())
    }

    /// From a partition's first offset to its true end, which counts open transactions.
    pub fn bounds(&self, partition: i32) -> Range<i64> {
        let client = self.client();
        let ask = || client.fetch_watermarks(&self.name, partition, ATTEMPT);
        let (start, end) = eventually(format_args!("get the bounds of {self}/{partition}"), ask);
        start..end
    }

    /// Every committed record, by partition and then by offset.
    pub fn read_all(&self) -> Vec<StoredRecord> {
        let mut config = self.broker.config();
        config.set("group.id", "testkit").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "1");
        let consumer: BaseConsumer = must("create a consumer", config.create());
        let mut unread: Vec<_> = (0..self.partitions()).collect();
        let assignment = self.offsets(unread.iter().map(|&partition| (partition, Offset::Beginning)));
        must(format_args!("read {self}"), consumer.assign(&assignment));

        let mut records = Vec::new();
        while !unread.is_empty() {
            match must(format_args!("read {self}"), consumer.poll(PATIENCE).ok_or("the broker is silent")) {
                Err(KafkaError::PartitionEOF(ended)) => unread.retain(|&partition| partition != ended),
                message => records.push(StoredRecord::copy_of(&must(format_args!("read {self}"), message))),
            }
        }
        records.sort_by_key(|stored| (stored.record.partition, stored.offset));
        records
    }

    /// Commits a consumer group's next offset for some partitions.
    pub fn commit_group(&self, group: &str, offsets: impl IntoIterator<Item = (i32, i64)>) {
        let offsets = self.offsets(offsets.into_iter().map(|(partition, next)| (partition, Offset::Offset(next))));
        let consumer = self.member_of(group);
        eventually(format_args!("commit group {group}"), || consumer.commit(&offsets, CommitMode::Sync));
    }

    /// The next offset that a consumer group has committed for a partition.
    pub fn committed(&self, group: &str, partition: i32) -> Option<i64> {
        let consumer = self.member_of(group);
        let ask = || consumer.committed_offsets(self.offsets([(partition, Offset::Invalid)]), ATTEMPT);
        match eventually(format_args!("get the offsets of group {group}"), ask).elements()[0].offset() {
            Offset::Offset(next) => Some(next),
            _ => None,
        }
    }

    /// Moves a partition's first offset up, as retention does. Real brokers only.
    pub fn delete_records_before(&self, partition: i32, offset: i64) {
        let (admin, options) = self.admin("deleting records");
        let what = format!("delete the records of {self}/{partition} before {offset}");
        let offsets = self.offsets([(partition, Offset::Offset(offset))]);
        let deleted = must(&what, block_on(admin.delete_records(&offsets, &options)));
        must(&what, deleted.elements()[0].error());
    }

    /// Adds `count` partitions to those that it has. Real brokers only.
    pub fn add_partitions(&self, count: i32) {
        let (admin, options) = self.admin("adding partitions");
        let total = self.partitions() + count;
        let request = NewPartitions::new(&self.name, total as usize);
        self.settle("add partitions to", block_on(admin.create_partitions([&request], &options)), total);
    }

    /// Deletes it. Real brokers only.
    pub fn delete(&self) {
        let (admin, options) = self.admin("deleting a topic");
        self.settle("delete", block_on(admin.delete_topics(&[&self.name], &options)), 0);
    }

    /// Deletes it, if it exists, and creates an empty one with the same name and settings. Real brokers only.
    pub fn recreate(&self, partitions: i32) {
        if self.partitions() > 0 {
            self.delete();
        }
        self.create_by_admin(partitions);
    }

    /// Makes metadata report this error for the topic, or with `None`, no error again. Embedded only.
    pub fn set_error(&self, error: Option<ErrorCode>) {
        let (name, error) = (self.name.clone(), error.unwrap_or(ErrorCode::RD_KAFKA_RESP_ERR_NO_ERROR));
        let set = self.broker.mock("injecting errors").with(move |cluster| cluster.topic_error(&name, error));
        must(format_args!("set an error on {self}"), set);
    }

    fn create_by_admin(&self, partitions: i32) {
        let (admin, options) = self.admin("a topic with settings, or making one again,");
        let placed = vec![&self.nodes[..]; partitions as usize];
        let replicas =
            if self.nodes.is_empty() { TopicReplication::Fixed(1) } else { TopicReplication::Variable(&placed) };
        let request = NewTopic::new(&self.name, partitions, replicas);
        let request = self.settings.iter().fold(request, |request, (key, value)| request.set(key, value));
        self.settle("create", block_on(admin.create_topics([&request], &options)), partitions);
    }

    /// Checks an admin call's answer, and waits until clients can see its effect.
    fn settle(&self, verb: &str, answer: KafkaResult<Vec<TopicResult>>, partitions: i32) {
        let what = format!("{verb} topic {self}");
        for result in must(&what, answer) {
            must(&what, result.map_err(|(_, code)| code));
        }
        eventually(&what, || (self.partitions() == partitions).then_some(()).ok_or("metadata does not show it"));
        let client = self.client();
        for partition in 0..partitions {
            eventually(&what, || client.fetch_watermarks(&self.name, partition, ATTEMPT));
        }
        // The producer remembers the old partitions.
        lock(&self.producer).take();
    }

    #[track_caller]
    fn admin(&self, what: &str) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        assert!(self.broker.is_real(), "{what} needs a real broker: use Broker::real");
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        (must("create an admin client", self.broker.config().create()), options)
    }

    /// A new one each time, so that no answer comes from a cache.
    fn client(&self) -> BaseConsumer {
        must("create a client", self.broker.config().set("isolation.level", "read_uncommitted").create())
    }

    fn member_of(&self, group: &str) -> BaseConsumer {
        let mut config = self.broker.config();
        must("create a consumer", config.set("group.id", group).set("enable.auto.commit", "false").create())
    }

    fn offsets(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            must(format_args!("use {offset:?}"), list.add_partition_offset(&self.name, partition, offset));
        }
        list
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topic").field("name", &self.name).field("broker", &self.broker).finish()
    }
}
