//! What the two ways of reading Kafka have in common: our own connections, and librdkafka.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, Landmark, Next};
use hybrid_source_records::{Message, RecordSchema, RecordsBuilder, TopicPartition};

use crate::batch::read_headers;
use crate::cluster::Offsets;
use crate::cursor::Fetched;
use crate::holes::Survey;
use crate::librdkafka::RawMessage;

/// Questions to a cluster. Every call blocks.
pub(crate) trait Access: Send + Sync {
    fn topic_names(&self) -> Result<Vec<String>>;

    /// `None` if there is no such topic.
    fn topic(&self, name: &str) -> Result<Option<Topic>>;

    /// It is known once any request has been answered.
    fn cluster_id(&self) -> Option<String>;

    /// A topic's settings, or else why the cluster does not tell them.
    fn settings_of(&self, topic: &str) -> Result<Result<HashMap<String, String>, Untold>>;

    /// The first offset at or after `time` in each partition. -1 stands for none.
    fn list_offsets(
        &self,
        isolation: Isolation,
        partitions: &[TopicPartition],
        time: i64,
        timeout: Duration,
    ) -> Result<Offsets>;

    /// The first record at or after `from`.
    fn next(&self, partition: &TopicPartition, from: i64, isolation: Isolation, schema: &RecordSchema) -> Result<Next>;

    /// `patience` is a place in [`FETCH_WAITS`](crate::client::FETCH_WAITS).
    fn fetcher(self: Arc<Self>, patience: usize) -> Result<Box<dyn Fetcher>>;
}

pub(crate) struct Topic {
    /// Brokers before 2.8 answer 0.
    pub(crate) id: u128,
    pub(crate) partitions: Vec<TopicPartition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Untold {
    /// The user may not ask.
    Forbidden,
    /// The broker has no such request, and so is not Kafka.
    Unsupported,
}

/// The payload of an error that librdkafka may not have. It holds the reason.
pub(crate) struct NeedsLibrdkafka(pub(crate) String);

impl NeedsLibrdkafka {
    pub(crate) fn error(reason: String) -> Error {
        Error::failed(&reason).with_payload(Self(reason))
    }
}

/// Reads some partitions, each from an offset on.
pub(crate) trait Fetcher: Send {
    fn assign(&mut self, positions: Vec<Position>) -> Result<()>;

    /// What has been fetched of them is dropped.
    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()>;

    /// Goes on from each offset if the leader has all of its epoch before that, and else reports [`Event::OutOfRange`].
    fn validate(&mut self, positions: Vec<(Position, i32)>) -> Result<()>;

    /// Waits up to `wait` for news, and hands on about `most` records.
    fn poll(
        &mut self,
        wait: Duration,
        most: usize,
        handle: &mut dyn FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<Polled>;

    /// Ends a wait in `poll`, from any thread.
    fn waker(&self) -> Box<dyn Fn() + Send + Sync>;
}

pub(crate) struct Position {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: i64,
    /// 0 stands for whichever topic has the name.
    pub(crate) topic_id: u128,
}

pub(crate) enum Polled {
    /// It may have more at hand.
    Busy,
    /// It has nothing more, and has waited so long for the brokers.
    Drained(Duration),
    /// A broker was away, and may have come back with another log. Nothing was handed on.
    LostABroker,
}

/// News of one partition.
pub(crate) struct Delivery<'a> {
    pub(crate) partition: &'a TopicPartition,
    pub(crate) event: Event<'a>,
    /// The batches that came with it, if the fetcher sees them.
    pub(crate) survey: Option<&'a Survey>,
    /// The broker was asked for the topic by the position's id.
    pub(crate) is_by_id: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// Some records in the log's order, and its end if that is known.
    Records(&'a [Record<'a>], Option<i64>),
    /// No record below this offset is still to come.
    End(i64),
    /// The batch that begins at this offset fails its checksum.
    Damaged(i64),
    /// The log does not have this offset.
    OutOfRange(i64),
    /// The leader has changed or was away, so what follows may be of another log.
    Interrupted,
}

pub(crate) type Header<'a> = (&'a str, Option<&'a [u8]>);

/// A record, which borrows what was fetched.
pub(crate) struct Record<'a> {
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
    /// That of the leader that took it.
    pub(crate) epoch: Option<i32>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: RawHeaders<'a>,
}

pub(crate) enum RawHeaders<'a> {
    None,
    /// As a batch has them.
    Stored(&'a [u8]),
    Librdkafka(&'a RawMessage<'a>),
}

impl<'a> Record<'a> {
    /// The error says why they cannot be read.
    #[inline]
    pub(crate) fn read_headers(&self, into: &mut Vec<Header<'a>>) -> Result<(), &'static str> {
        match self.headers {
            RawHeaders::None => Ok(()),
            RawHeaders::Stored(stored) => read_headers(stored, into),
            RawHeaders::Librdkafka(message) => message.headers(into),
        }
    }

    /// As the answer to a question of the handoff, which does not compare headers. One may name the value's schema.
    pub(crate) fn decoded(&self, partition: &TopicPartition, schema: &RecordSchema) -> Result<Next> {
        let mut builder = RecordsBuilder::unprimed(schema)?;
        let (mut message, mut headers) = (Message::default(), Vec::new());
        if schema.has_registry() && self.read_headers(&mut headers).is_ok() {
            message.headers = &headers;
        }
        message.topic = Some(partition.topic());
        message.timestamp = self.timestamp;
        message.key = self.key;
        message.value = self.value;
        builder.push(&message);
        let (record, faults) = builder.decode(&partition.to_string())?;
        Ok(Next::Record(self.offset, faults.is_empty().then_some(record)))
    }
}

impl Fetched for Record<'_> {
    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    fn landmark(&self) -> Landmark {
        Landmark::new(self.offset, self.epoch, self.timestamp, [self.key, self.value])
    }
}
