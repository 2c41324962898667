//! What a log has at offsets that a fetch passed over. Every call blocks.
//!
//! librdkafka hides transaction markers, and also drops a batch whose first offset is damaged, which no checksum
//! covers. Both leave a hole. But a marker moves the consumer's position, and that can be seen where each
//! fetch brings one batch and waits until the one before it has been taken.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::client::{Connection, REQUEST_TIMEOUT, list_of};
use crate::cursor::{Fetched, Hole};
use crate::raw::Queue;

const ONE_BATCH_AT_A_TIME: [(&str, &str); 4] = [
    ("isolation.level", "read_uncommitted"),
    ("max.partition.fetch.bytes", "1"),
    ("queued.min.messages", "1"),
    ("fetch.queue.backoff.ms", "1"),
];
/// A long aborted transaction is not followed to its end.
const MOST_BATCHES: usize = 64;
/// A marker goes unseen if the next fetch is answered while it is being taken.
const TRIES: usize = 5;
const PAUSE: Duration = Duration::from_micros(200);
const MOST_MESSAGES: usize = 1024;

/// Keeps one consumer, which is made at the first hole.
#[derive(Default)]
pub(crate) struct HoleReader(Mutex<Option<Arc<Queue>>>);

impl HoleReader {
    pub(crate) fn read(&self, connection: &Connection, partition: &TopicPartition, hole: Range<i64>) -> Result<Hole> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = match kept.take() {
            Some(queue) => queue,
            None => Queue::of(connection.waiting(0).consumer(&ONE_BATCH_AT_A_TIME)?)?,
        };
        let mut walk = Walk { connection, queue: &queue, partition, rest: hole, has_records: false };
        let mut found = walk.run()?;
        for _ in 1..TRIES {
            if matches!(found, Hole::Unexplained(_)) {
                found = walk.run()?;
            }
        }
        *kept = Some(queue);
        Ok(found)
    }
}

struct Walk<'a> {
    connection: &'a Connection,
    queue: &'a Queue,
    partition: &'a TopicPartition,
    /// The offsets that are not yet explained.
    rest: Range<i64>,
    has_records: bool,
}

impl Walk<'_> {
    fn run(&mut self) -> Result<Hole> {
        let client = &self.queue.client;
        let start = list_of([(self.partition, self.rest.start)]);
        start.and_then(|start| client.assign(&start)).map_err(|error| self.failed(&error))?;
        let found = self.follow();
        client.unassign().map_err(|error| self.failed(&error))?;
        found
    }

    fn follow(&mut self) -> Result<Hole> {
        let (mut batches, mut heard) = (0, Instant::now());
        while !self.rest.is_empty() && batches < MOST_BATCHES {
            let before = self.rest.start;
            let messages = self.queue.consume(Duration::ZERO, MOST_MESSAGES);
            for message in &messages {
                match message.error() {
                    None | Some(Code::PartitionEOF) if message.offset() > self.rest.start => {
                        return Ok(Hole::Unexplained(self.rest.start..self.rest.end.min(message.offset())));
                    }
                    None if message.offset() == self.rest.start => {
                        (self.rest.start, self.has_records) = (message.offset() + 1, true);
                    }
                    None | Some(Code::PartitionEOF | Code::GroupAuthorizationFailed) => {}
                    Some(Code::AutoOffsetReset) => return Ok(Hole::Expired),
                    Some(code) => return Err(self.connection.code_error(&self.task(), code, &message.error_text())),
                }
                if self.rest.is_empty() {
                    return Ok(self.explained());
                }
            }
            if messages.is_empty() && self.position()? == Offset::Offset(self.rest.start + 1) {
                self.rest.start += 1;
            }
            if self.rest.start > before {
                (batches, heard) = (batches + 1, Instant::now());
            } else if heard.elapsed() > REQUEST_TIMEOUT {
                return Err(self.connection.code_error(&self.task(), Code::OperationTimedOut, ""));
            } else {
                std::thread::sleep(PAUSE);
            }
        }
        Ok(self.explained())
    }

    fn explained(&self) -> Hole {
        if self.has_records { Hole::Aborted } else { Hole::Markers }
    }

    fn position(&self) -> Result<Offset> {
        let positions = self.queue.client.position().map_err(|error| self.failed(&error))?;
        Ok(positions.elements().first().map_or(Offset::Invalid, |own| own.offset()))
    }

    fn task(&self) -> String {
        format!("read {} at offset {}", self.partition, self.rest.start)
    }

    fn failed(&self, error: &KafkaError) -> hybrid_source::Error {
        self.connection.error(&self.task(), error)
    }
}
