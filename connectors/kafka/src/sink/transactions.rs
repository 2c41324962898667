//! The transactional producer. Every call blocks.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use arrow::array::{Array, AsArray};
use hybrid_source::{Error, Result, StateFile};
use hybrid_source_records::Records;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use super::heartbeat::Heartbeat;
use super::mark::Mark;
use super::markers::MARKED_WITHIN;
use super::reports::{Failure, Reports, Sent, describe, place};
use super::target::Target;
use super::targets::Route;
use super::{GLANCE, Partitioning, Settings};
use crate::client::{Client, Login, REQUEST_TIMEOUT};
use crate::deadline::within_unless;

const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const GRACE: Duration = Duration::from_secs(6);
const SLOW: Duration = Duration::from_secs(5);
const BEAT: Duration = Duration::from_millis(2);

/// What the group has.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// The last that was committed.
    pub(super) mark: Option<Mark>,
    /// It also has one whose transaction is open.
    pub(super) is_held: bool,
}

pub(super) struct Transactions {
    settings: Arc<Settings>,
    _login: Login,
    producer: Arc<BaseProducer<Reports>>,
    batch_bytes: u64,
    /// The partitions of each topic that it has heard of.
    known: HashMap<String, i32>,
    /// Of the group that holds the token.
    consumer: Arc<Client>,
    heartbeat: Arc<Heartbeat>,
    mark_topic: String,
    is_open: bool,
}

impl Transactions {
    /// Fences earlier producers of the same id, and ends their transaction one way or the other.
    pub(super) fn init(
        settings: Arc<Settings>,
        id: &str,
        mark_topic: String,
        interval: Duration,
        heartbeat: Arc<Heartbeat>,
    ) -> Result<Self> {
        let connection = &settings.cluster.connection;
        let batch_bytes = settings.batch_bytes.load(Ordering::Relaxed);
        let config = settings.producer_config(id, settings.transaction_timeout(interval)?, batch_bytes);
        let producer: Arc<BaseProducer<_>> = config
            .create_with_context(Reports::default())
            .map(Arc::new)
            .map_err(|error| connection.error("use the Kafka options", &error))?;
        let consumer = Arc::new(connection.consumer(&[("group.id", id), ("retry.backoff.ms", "5")])?);
        let _login = connection.log_in(producer.client())?;
        let this = Self {
            settings,
            _login,
            producer,
            batch_bytes,
            known: HashMap::new(),
            consumer,
            heartbeat,
            mark_topic,
            is_open: false,
        };
        this.call(|producer| producer.init_transactions(PATIENCE))
            .map_err(|error| this.error("start transactions", &error))?;
        Ok(this)
    }

    /// Waits for the marker of a transaction that has a mark.
    pub(super) fn read_mark(&self) -> Result<Option<Mark>> {
        self.mark_in(self.consumer.clone(), MARKED_WITHIN)
    }

    pub(super) fn standing(&self, id: &str) -> Result<Standing> {
        let glance = || self.mark_in(self.consumer.clone(), GLANCE).map(|mark| Standing { mark, is_held: false });
        glance().or_else(|_| {
            // A reader that does not wait for open transactions shows whether it was the coordinator that was slow.
            let settings = [("group.id", id), ("isolation.level", "read_uncommitted")];
            let mark =
                self.mark_in(Arc::new(self.settings.cluster.connection.consumer(&settings)?), REQUEST_TIMEOUT)?;
            Ok(glance().unwrap_or(Standing { mark, is_held: true }))
        })
    }

    fn mark_in(&self, group: Arc<Client>, timeout: Duration) -> Result<Option<Mark>> {
        let topic = self.mark_topic.clone();
        within_unless(timeout + GRACE, || self.heartbeat.is_down(), move || Mark::read(&group, &topic, timeout))
            .map_err(|error| self.error("read the mark of the last commit", &error))
    }

    /// Makes the producer ready for a topic that is new to the run, or has grown.
    pub(super) fn learn_of(&mut self, target: &Target) -> Result<()> {
        if self.known.get(&target.name) == Some(&target.partitions) {
            return Ok(());
        }
        let name = target.name.clone();
        if target.batch_bytes < self.batch_bytes {
            // Recovery makes a producer whose batches suit it.
            return Err(Error::unavailable(format!("the topic `{name}` takes smaller batches than the others")));
        }
        let partitions = target.partitions as usize;
        // The producer fails a record for a partition that it has not heard of.
        let ask = move |producer: &BaseProducer<Reports>| {
            let metadata = producer.client().fetch_metadata(Some(&name), REQUEST_TIMEOUT)?;
            let is_known = metadata.topics().iter().any(|topic| topic.partitions().len() >= partitions);
            if is_known { Ok(()) } else { Err(KafkaError::MetadataFetch(Code::UnknownPartition)) }
        };
        self.call(ask).map_err(|error| self.error(&format!("describe the topic `{}`", target.name), &error))?;
        self.known.insert(target.name.clone(), target.partitions);
        Ok(())
    }

    /// The values must be bytes.
    pub(super) fn send(&mut self, records: Records, route: Route, target: &Target, rule: Partitioning) -> Result<()> {
        let sent = Arc::new(Sent { records, route });
        let records = &sent.records;
        let (keys, values) = (records.keys(), records.values().as_binary::<i32>());
        for row in 0..records.len() {
            let mut message = BaseRecord {
                topic: &target.name,
                partition: partition_of(records, row, target, rule)?,
                payload: values.is_valid(row).then(|| values.value(row)),
                key: keys.is_valid(row).then(|| keys.value(row)),
                timestamp: records.timestamp(row).filter(|_| self.settings.keeps_timestamps),
                headers: self.headers_of(records, row),
                delivery_opaque: Box::new((sent.clone(), row)),
            };
            let mut slow = None;
            while let Err((error, unsent)) = self.producer.send(message) {
                slow.get_or_insert_with(|| self.warn_if_slow());
                self.take_reports(BEAT)?;
                // One that is too large for an empty queue would wait for ever.
                let is_full = error.rdkafka_error_code() == Some(Code::QueueFull);
                let size = unsent.payload.map_or(0, <[u8]>::len);
                if !is_full || size > 64 << 20 && self.producer.in_flight_count() == 0 {
                    let error = if is_full { KafkaError::MessageProduction(Code::MessageSizeTooLarge) } else { error };
                    return Err(self.refusal(Failure {
                        error,
                        record: describe(records, row),
                        topic: target.name.clone(),
                    }));
                }
                message = unsent;
            }
            if row % 64 == 0 {
                self.take_reports(Duration::ZERO)?;
            }
        }
        Ok(())
    }

    /// Waits until the broker has every record, and adds the mark to the transaction. Gives the files of its runs.
    pub(super) fn prepare(&mut self, mark: Mark) -> Result<Vec<StateFile>> {
        // Each record is reported within the transaction's timeout.
        let slow = self.warn_if_slow();
        while self.producer.in_flight_count() > 0 {
            self.take_reports(BEAT)?;
        }
        drop(slow);
        self.take_reports(Duration::ZERO)?;
        self.consumer.take_trouble();
        let failed = |error| self.error("mark the transaction", &error);
        let mut list = TopicPartitionList::new();
        let mut marked = list.add_partition(&self.mark_topic, 0);
        marked.set_metadata(mark.to_string());
        marked.set_offset(Offset::Offset(0)).map_err(failed)?;
        let group = self.consumer.group_metadata().ok_or_else(|| Error::failed("the Kafka client has no group"))?;
        self.call(move |producer| producer.send_offsets_to_transaction(&list, &group, PATIENCE)).map_err(failed)?;
        Ok(self.producer.context().take_runs())
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.is_open = false;
        self.call(|producer| producer.commit_transaction(PATIENCE))
            .map_err(|error| self.error("commit the transaction", &error))
    }

    /// Lets the topic's readers go on now, and not only at the transaction's timeout.
    pub(super) fn abort(&mut self) -> KafkaResult<()> {
        if !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        self.producer.purge(PurgeConfig::default().queue());
        self.producer.flush(Duration::from_secs(2))?;
        self.producer.abort_transaction(Duration::from_secs(3))
    }

    /// A call that is left behind does no harm: recovery fences its producer before it reads the token.
    fn call(&self, call: impl FnOnce(&BaseProducer<Reports>) -> KafkaResult<()> + Send + 'static) -> KafkaResult<()> {
        let (producer, _slow) = (self.producer.clone(), self.warn_if_slow());
        within_unless(PATIENCE + GRACE, || self.heartbeat.is_down(), move || call(&producer))
    }

    /// Warns unless the result is dropped soon. A call itself bears with a dead leader for much longer.
    fn warn_if_slow(&self) -> mpsc::Sender<()> {
        let ((guard, dropped), settings) = (mpsc::channel(), self.settings.clone());
        let watch = move || {
            if dropped.recv_timeout(SLOW) == Err(mpsc::RecvTimeoutError::Timeout) {
                let brokers = &settings.cluster.connection.brokers;
                tracing::warn!("Kafka at {brokers} has not answered the sink for {SLOW:?}; still waiting");
            }
        };
        let span = tracing::Span::current();
        drop(std::thread::Builder::new().spawn(move || span.in_scope(watch)));
        guard
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        self.producer.begin_transaction().map_err(|error| self.error("begin a transaction", &error))?;
        self.is_open = true;
        Ok(())
    }

    fn headers_of(&self, records: &Records, row: usize) -> Option<OwnedHeaders> {
        let origin = self.settings.offset_header.as_deref().and_then(|name| Some((name, place(records, row)?)));
        let added = origin.as_ref().map(|(name, place)| (*name, Some(place.as_bytes())));
        let mut all = records.headers_of(row).chain(added).map(|(key, value)| Header { key, value }).peekable();
        all.peek().is_some().then(|| all.fold(OwnedHeaders::new(), OwnedHeaders::insert))
    }

    fn take_reports(&self, wait: Duration) -> Result<()> {
        if self.heartbeat.is_down() {
            return Err(self.settings.down());
        }
        self.producer.poll(wait);
        self.producer.context().failure().map_or(Ok(()), |failure| Err(self.refusal(failure)))
    }

    fn refusal(&self, Failure { error, record, topic }: Failure) -> Error {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let help = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                "raise the topic's max.message.bytes, and run the job again"
            }
            Code::InvalidTimestamp => "widen the topic's limits on timestamps, or set the sink's timestamp = \"now\"",
            Code::InvalidRecord => {
                "a compacted topic takes no record without a key, so where history has none, name its field in \
                 value.key_field; or else check the topic's cleanup.policy and message.timestamp.after.max.ms"
            }
            _ => return self.error(&format!("write {record} to `{topic}`"), &error),
        };
        Error::failed(format!("the topic `{topic}` does not take {record}: {code}")).with_help(help)
    }

    /// Whatever may pass is `Unavailable`, and goes through recovery. Being fenced is among those,
    /// since a transaction that timed out says the same.
    fn error(&self, action: &str, error: &KafkaError) -> Error {
        let connection = &self.settings.cluster.connection;
        let code = match error {
            KafkaError::Transaction(error) => error.code(),
            other => other.rdkafka_error_code().unwrap_or(Code::Fail),
        };
        let (code, reason) = self.producer.client().fatal_error().unwrap_or((code, error.to_string()));
        let message = format!("cannot {action} at {}: {reason}", connection.brokers);
        match code {
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed => Error::failed(message)
                .with_help("grant Write on the topic and the transactional id, and Read on the topic and on a group named as that id"),
            Code::InvalidTransactionTimeout => Error::failed(message).with_help("lower the sink's option transaction.timeout.ms"),
            Code::UnsupportedFeature | Code::UnsupportedVersion | Code::PolicyViolation => Error::failed(message),
            Code::Fatal => Error::unavailable(message),
            code => connection.code_error(action, code, &reason),
        }
    }
}

/// `None` leaves it to the partitioner. Records with no key stay together, so that they stay in order.
fn partition_of(records: &Records, row: usize, target: &Target, rule: Partitioning) -> Result<Option<i32>> {
    let own = records.partitions().is_valid(row).then(|| records.partitions().value(row));
    match (rule, own) {
        (Partitioning::Keep, Some(own)) if !(0..target.partitions).contains(&own) => {
            let message = format!("cannot write {}: `{}` has no partition {own}", describe(records, row), target.name);
            Err(Error::failed(message).with_help("add partitions to it, or set the sink's partitioning = \"key\""))
        }
        (Partitioning::Keep, own) => Ok(own),
        (Partitioning::Key, _) if records.keys().is_valid(row) => Ok(None),
        (Partitioning::Key, own) => Ok(own.and_then(|own| own.checked_rem_euclid(target.partitions))),
    }
}
