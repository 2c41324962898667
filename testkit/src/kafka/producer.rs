//! Writing records, plainly or in a transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::broker::unique;
use super::{Broker, PATIENCE, Record, Topic, eventually, must};

/// Records sent before waiting for their offsets.
const WINDOW: usize = 50_000;

fn config(broker: &Broker) -> ClientConfig {
    let mut config = broker.config();
    config.set("linger.ms", "2").set("message.timeout.ms", PATIENCE.as_millis().to_string());
    // Keeps order through retries, without the wait for a producer id that idempotence costs.
    config.set("max.in.flight", "1");
    config
}

pub(super) fn plain(broker: &Broker) -> FutureProducer {
    must("create a producer", config(broker).create())
}

pub(super) fn produce(producer: &FutureProducer, topic: &str, records: impl IntoIterator<Item = Record>) -> Vec<i64> {
    let (mut records, mut offsets) = (records.into_iter().fuse(), Vec::new());
    loop {
        let sent: Vec<_> = records.by_ref().take(WINDOW).map(|record| send(producer, topic, &record)).collect();
        if sent.is_empty() {
            return offsets;
        }
        for delivery in block_on(futures::future::join_all(sent)) {
            let delivery = must(format_args!("produce to {topic}"), delivery).map_err(|(error, _)| error);
            offsets.push(must(format_args!("produce to {topic}"), delivery).offset);
        }
    }
}

fn send(producer: &FutureProducer, topic: &str, record: &Record) -> DeliveryFuture {
    let mut message = FutureRecord::<[u8], [u8]>::to(topic).partition(record.partition);
    (message.key, message.payload) = (record.key.as_deref(), record.value.as_deref());
    message.timestamp = record.timestamp;
    if !record.headers.is_empty() {
        let headers = record.headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        message.headers = Some(headers.fold(OwnedHeaders::new(), OwnedHeaders::insert));
    }
    let sent = producer.send_result(message).map_err(|(error, _)| error);
    must(format_args!("produce to {topic}/{}", record.partition), sent)
}

/// An open transaction on one topic. Dropping it leaves it open, until the broker ends it after ten minutes.
pub struct Transaction {
    producer: FutureProducer,
    topic: Topic,
    written: BTreeSet<i32>,
}

impl Transaction {
    pub(super) fn begin(topic: Topic) -> Self {
        let mut config = config(topic.broker());
        config.set("transactional.id", unique("testkit")).set("transaction.timeout.ms", "600000");
        let producer: FutureProducer = must("create a transactional producer", config.create());
        must("initialise transactions", producer.init_transactions(PATIENCE));
        must("begin a transaction", producer.begin_transaction());
        Self { producer, topic, written: BTreeSet::new() }
    }

    /// Writes records to the log, uncommitted, and returns their offsets.
    pub fn produce(&mut self, records: impl IntoIterator<Item = Record>) -> Vec<i64> {
        let records = records.into_iter().inspect(|record| _ = self.written.insert(record.partition));
        produce(&self.producer, self.topic.name(), records)
    }

    /// Commits it. On a real broker, a marker then takes one offset in each partition that it wrote.
    pub fn commit(self) {
        self.end("commit", FutureProducer::commit_transaction);
    }

    /// Aborts it. On a real broker, a marker then takes one offset in each partition that it wrote.
    pub fn abort(self) {
        self.end("abort", FutureProducer::abort_transaction);
    }

    fn end(self, verb: &str, end: fn(&FutureProducer, Duration) -> KafkaResult<()>) {
        let before: Vec<_> =
            self.written.iter().map(|&partition| (partition, self.topic.bounds(partition).end)).collect();
        must(format_args!("{verb} a transaction"), end(&self.producer, PATIENCE));
        // The broker answers before it writes the markers.
        for (partition, before) in before.into_iter().filter(|_| self.topic.broker().is_real()) {
            let marked = || (self.topic.bounds(partition).end > before).then_some(()).ok_or("no marker was written");
            eventually(format_args!("{verb} a transaction"), marked);
        }
    }
}
