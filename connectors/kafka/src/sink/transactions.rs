//! The transactional producer. Every call blocks.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use arrow::array::{Array, AsArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::Records;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext, PurgeConfig};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::heartbeat::Heartbeat;
use super::mark::Mark;
use super::target::Target;
use super::{Partitioning, Settings};
use crate::client::{Client, REQUEST_TIMEOUT};
use crate::deadline::within_unless;

const PATIENCE: Duration = Duration::from_secs(30);
pub(super) const GRACE: Duration = Duration::from_secs(6);
const SLOW: Duration = Duration::from_secs(5);
const BEAT: Duration = Duration::from_millis(2);

type Origin = Box<(Arc<Records>, usize)>;

/// Keeps the first record that was not delivered. Those after it fail because of it.
#[derive(Default)]
struct Reports(Mutex<Option<(KafkaError, String)>>);

impl ClientContext for Reports {
    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("the Kafka sink: {reason}");
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Origin;

    fn delivery(&self, result: &DeliveryResult<'_>, origin: Origin) {
        if let Err((error, _)) = result {
            let mut first = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let is_consequence =
                |error: &KafkaError| matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight));
            first.take_if(|(known, _)| is_consequence(known) && !is_consequence(error));
            first.get_or_insert_with(|| (error.clone(), describe(&origin.0, origin.1)));
        }
    }
}

pub(super) struct Transactions {
    settings: Arc<Settings>,
    producer: Arc<BaseProducer<Reports>>,
    /// Of the group that holds the token.
    consumer: Client,
    heartbeat: Arc<Heartbeat>,
    target: Target,
    partitioning: Partitioning,
    is_open: bool,
}

impl Transactions {
    /// Fences earlier producers of the same id, and ends their transaction one way or the other.
    pub(super) fn init(
        settings: Arc<Settings>,
        id: &str,
        interval: Duration,
        heartbeat: Arc<Heartbeat>,
        target: Target,
        partitioning: Partitioning,
    ) -> Result<Self> {
        let connection = &settings.cluster.connection;
        let config = settings.producer_config(id, settings.transaction_timeout(interval)?, &target);
        let producer = config
            .create_with_context(Reports::default())
            .map(Arc::new)
            .map_err(|error| connection.error("use the Kafka options", &error))?;
        let consumer = connection.consumer(&[("group.id", id)])?;
        let this = Self { settings, producer, consumer, heartbeat, target, partitioning, is_open: false };
        this.call(|producer| producer.init_transactions(PATIENCE))
            .map_err(|error| this.error("start transactions", &error))?;
        Ok(this)
    }

    pub(super) fn read_mark(&self) -> Result<Option<Mark>> {
        Mark::read(&self.consumer, &self.settings.topic, REQUEST_TIMEOUT)
            .map_err(|error| self.error("read the mark of the last commit", &error))
    }

    pub(super) fn send(&mut self, records: Records) -> Result<()> {
        self.settings.check_timestamps(&self.target, &records)?;
        self.begin()?;
        let records = Arc::new(records);
        let values = records
            .values()
            .as_binary_opt::<i32>()
            .ok_or_else(|| super::refuse_decoded(hybrid_source_records::ValueFormat::Json))?;
        let keys = records.keys();
        for row in 0..records.len() {
            let mut message = BaseRecord {
                topic: &self.settings.topic,
                partition: self.partition_of(&records, row)?,
                payload: values.is_valid(row).then(|| values.value(row)),
                key: keys.is_valid(row).then(|| keys.value(row)),
                timestamp: records.timestamp(row).filter(|_| self.settings.keeps_timestamps),
                headers: self.headers_of(&records, row),
                delivery_opaque: Box::new((records.clone(), row)),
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
                    return Err(self.refusal(&describe(&records, row), &error));
                }
                message = unsent;
            }
            if row % 64 == 0 {
                self.take_reports(Duration::ZERO)?;
            }
        }
        Ok(())
    }

    /// Waits until the broker has every record, and adds the mark to the transaction.
    pub(super) fn prepare(&mut self, mark: Mark) -> Result<()> {
        self.begin()?;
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
        let mut marked = list.add_partition(&self.settings.topic, 0);
        marked.set_metadata(mark.to_string());
        marked.set_offset(Offset::Offset(0)).map_err(failed)?;
        let group = self.consumer.group_metadata().ok_or_else(|| Error::failed("the Kafka client has no group"))?;
        self.call(move |producer| producer.send_offsets_to_transaction(&list, &group, PATIENCE)).map_err(failed)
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

    fn begin(&mut self) -> Result<()> {
        if !self.is_open {
            self.producer.begin_transaction().map_err(|error| self.error("begin a transaction", &error))?;
            self.is_open = true;
        }
        Ok(())
    }

    /// `None` leaves it to the partitioner. Records with no key stay together, so that they stay in order.
    fn partition_of(&self, records: &Records, row: usize) -> Result<Option<i32>> {
        let own = records.partitions().is_valid(row).then(|| records.partitions().value(row));
        match (self.partitioning, own) {
            (Partitioning::Keep, Some(own)) if !(0..self.target.partitions).contains(&own) => {
                let message = format!(
                    "cannot write {}: `{}` has no partition {own}",
                    describe(records, row),
                    self.settings.topic
                );
                Err(Error::failed(message).with_help("add partitions to it, or set the sink's partitioning = \"key\""))
            }
            (Partitioning::Keep, own) => Ok(own),
            (Partitioning::Key, _) if records.keys().is_valid(row) => Ok(None),
            (Partitioning::Key, own) => Ok(own.and_then(|own| own.checked_rem_euclid(self.target.partitions))),
        }
    }

    fn headers_of(&self, records: &Records, row: usize) -> Option<OwnedHeaders> {
        let lists = records.headers();
        let (entries, ends) = (lists.values().as_struct(), &lists.value_offsets()[row..]);
        let own = if lists.is_valid(row) { ends[0] as usize..ends[1] as usize } else { 0..0 };
        let origin = self.settings.offset_header.as_deref().and_then(|name| Some((name, place(records, row)?)));
        if own.is_empty() && origin.is_none() {
            return None;
        }
        let (names, values) = (entries.column(0).as_string::<i32>(), entries.column(1).as_binary::<i32>());
        let own = own.map(|entry| Header {
            key: names.value(entry),
            value: values.is_valid(entry).then(|| values.value(entry)),
        });
        let added = origin.as_ref().map(|(key, place)| Header { key, value: Some(place.as_bytes()) });
        Some(own.chain(added).fold(OwnedHeaders::new(), OwnedHeaders::insert))
    }

    fn take_reports(&self, wait: Duration) -> Result<()> {
        if self.heartbeat.is_down() {
            return Err(self.settings.down());
        }
        self.producer.poll(wait);
        let first = self.producer.context().0.lock().unwrap_or_else(PoisonError::into_inner);
        first.as_ref().map_or(Ok(()), |(error, record)| Err(self.refusal(record, error)))
    }

    fn refusal(&self, record: &str, error: &KafkaError) -> Error {
        let (code, topic) = (error.rdkafka_error_code().unwrap_or(Code::Fail), &self.settings.topic);
        let help = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                "raise the topic's max.message.bytes, and run the job again"
            }
            Code::InvalidTimestamp => "widen the topic's limits on timestamps, or set the sink's timestamp = \"now\"",
            Code::InvalidRecord => {
                "a compacted topic takes no record without a key, and any topic may limit timestamps; check its \
                 cleanup.policy and message.timestamp.after.max.ms"
            }
            _ => return self.error(&format!("write {record} to `{topic}`"), error),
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

fn place(records: &Records, row: usize) -> Option<String> {
    let topic = if records.topics().is_valid(row) { records.topics().value(row) } else { "" };
    records
        .is_placed(row)
        .then(|| format!("{topic}/{}:{}", records.partitions().value(row), records.offsets().value(row)))
}

pub(super) fn describe(records: &Records, row: usize) -> String {
    let size = records.values().as_binary_opt::<i32>().map_or(0, |values| values.value(row).len());
    match place(records, row) {
        Some(place) => format!("the record {place} (a value of {size} bytes)"),
        None => format!("a record whose value has {size} bytes"),
    }
}
