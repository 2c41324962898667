//! What the broker says of each record that was sent: where it went, or why it did not.

use std::sync::{Arc, Mutex};

use hybrid_source::StateFile;
use hybrid_source_records::Records;
use rdkafka::error::KafkaError;
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientContext, Message};

use super::targets::Route;
use crate::cluster::lock;
use crate::ledger::Recorder;
use crate::ledger::run::{Lane, NONE, Run};
use arrow::array::{Array, AsArray};

/// A batch of one topic that is on its way.
pub(super) struct Sent {
    pub(super) records: Records,
    pub(super) route: Route,
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) error: KafkaError,
    pub(super) record: String,
    pub(super) topic: String,
}

#[derive(Default)]
pub(super) struct Reports {
    /// The first record that was not delivered. Those after it fail because of it.
    failure: Mutex<Option<Failure>>,
    recorder: Mutex<Recorder>,
}

impl Reports {
    pub(super) fn failure(&self) -> Option<Failure> {
        lock(&self.failure).clone()
    }

    /// Of all that was delivered since the last call.
    pub(super) fn take_runs(&self) -> Vec<StateFile> {
        std::mem::take(&mut *lock(&self.recorder)).finish()
    }

    fn fail(&self, error: KafkaError, topic: &str, records: &Records, row: usize) {
        let is_consequence =
            |error: &KafkaError| matches!(error.rdkafka_error_code(), Some(Code::PurgeQueue | Code::PurgeInflight));
        let mut first = lock(&self.failure);
        first.take_if(|known| is_consequence(&known.error) && !is_consequence(&error));
        first.get_or_insert_with(|| Failure { error, record: describe(records, row), topic: topic.into() });
    }
}

impl ClientContext for Reports {
    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("the Kafka sink: {reason}");
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<(Arc<Sent>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, origin: Self::DeliveryOpaque) {
        let (Sent { records, route }, row) = (&*origin.0, origin.1);
        match result {
            Ok(message) if message.offset() >= 0 => {
                let partitions = records.partitions();
                let partition = if partitions.is_valid(row) { partitions.value(row) } else { NONE as i32 };
                lock(&self.recorder).add(Run {
                    target: Lane { topic: route.target, partition: message.partition() },
                    target_offset: message.offset(),
                    source: Lane { topic: route.source, partition },
                    source_offset: records.offset(row).filter(|_| partition >= 0).unwrap_or(NONE),
                    length: 1,
                });
            }
            // A broker need not say where a batch is that it was sent twice. The transaction is then written anew.
            Ok(message) => {
                self.fail(KafkaError::MessageProduction(Code::DuplicateSequenceNumber), message.topic(), records, row);
            }
            Err((error, message)) => self.fail(error.clone(), message.topic(), records, row),
        }
    }
}

pub(super) fn place(records: &Records, row: usize) -> Option<String> {
    let (partitions, offsets) = (records.partitions(), records.offsets());
    records.is_placed(row).then(|| format!("{}/{}:{}", records.topic(row), partitions.value(row), offsets.value(row)))
}

pub(super) fn describe(records: &Records, row: usize) -> String {
    let size = records.values().as_binary_opt::<i32>().map_or(0, |values| values.value(row).len());
    match place(records, row) {
        Some(place) => format!("the record {place} (a value of {size} bytes)"),
        None => format!("a record whose value has {size} bytes"),
    }
}
