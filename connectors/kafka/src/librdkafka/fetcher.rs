//! One consumer, drained in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;
use rdkafka::consumer::Consumer;
use rdkafka::types::RDKafkaErrorCode as Code;

use super::raw::{Queue, RawMessage};
use crate::client::{Connection, list_of};
use crate::fetch::{Delivery, Event, Fetcher, Polled, Position};

/// librdkafka keeps some 350 bytes beside each message. So many stay in a core's cache while they are copied.
const MOST_MESSAGES: usize = 1024;

pub(super) struct ConsumerFetcher {
    connection: Connection,
    queue: Arc<Queue>,
    /// Something has been handed on since a broker was last lost.
    has_answered: bool,
}

impl ConsumerFetcher {
    pub(super) fn new(connection: Connection) -> Result<Self> {
        Ok(Self { queue: Queue::of(connection.consumer(&[])?)?, connection, has_answered: false })
    }

    /// `run` is records of one partition, or one event.
    fn deliver(&self, run: &[RawMessage<'_>], handle: &mut dyn FnMut(Delivery<'_>) -> Result<()>) -> Result<()> {
        let first = &run[0];
        let partition = TopicPartition::new(first.topic(), first.partition());
        let records: Vec<_>;
        let event = match first.error() {
            None => {
                records = run.iter().map(RawMessage::record).collect();
                Event::Records(&records, self.queue.known_end(&partition))
            }
            Some(Code::PartitionEOF) => Event::End(first.offset()),
            Some(Code::BadMessage) => Event::Damaged(first.offset()),
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Event::OutOfRange(first.offset())
            }
            // The group is never joined.
            Some(Code::GroupAuthorizationFailed) => return Ok(()),
            Some(code) => {
                return Err(self.connection.code_error(&format!("read {partition}"), code, &first.error_text()));
            }
        };
        handle(Delivery { partition: &partition, event, survey: None, is_by_id: false })
    }
}

impl Fetcher for ConsumerFetcher {
    fn assign(&mut self, positions: Vec<Position>) -> Result<()> {
        list_of(positions.iter().map(|position| (&position.partition, position.offset)))
            .and_then(|list| self.queue.client.incremental_assign(&list))
            .map_err(|error| self.connection.error("assign partitions", &error))
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        list_of(partitions.iter().map(|partition| (partition, 0)))
            .and_then(|list| self.queue.client.incremental_unassign(&list))
            .map_err(|error| self.connection.error("assign partitions", &error))
    }

    fn validate(&mut self, positions: Vec<(Position, i32)>) -> Result<()> {
        for (Position { partition, offset, .. }, epoch) in positions {
            let sought = self.queue.seek_in_epoch(&partition, offset, epoch);
            sought.map_err(|error| self.connection.error(&format!("read {partition}"), &error))?;
        }
        Ok(())
    }

    fn poll(
        &mut self,
        wait: Duration,
        most: usize,
        handle: &mut dyn FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<Polled> {
        let (began, most) = (Instant::now(), most.min(MOST_MESSAGES));
        let messages = self.queue.consume(wait, most);
        let waited = began.elapsed();
        if self.queue.has_lost_a_broker() && std::mem::take(&mut self.has_answered) {
            return Ok(Polled::LostABroker);
        }
        self.has_answered |= !messages.is_empty();
        for run in messages.chunk_by(|before, message| message.continues(before)) {
            self.deliver(run, handle)?;
        }
        Ok(if messages.len() < most { Polled::Drained(waited) } else { Polled::Busy })
    }

    fn waker(&self) -> Box<dyn Fn() + Send + Sync> {
        let waiting = Arc::downgrade(&self.queue);
        Box::new(move || waiting.upgrade().iter().for_each(|queue| queue.interrupt()))
    }
}
