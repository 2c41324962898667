//! Single records for the handoff, read beside the job's own.

use std::sync::{Mutex, PoisonError};

use hybrid_source::Result;
use hybrid_source_handoff::{Isolation, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use rdkafka::Message as _;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::client::{Client, Connection, FETCH_WAITS, REQUEST_TIMEOUT, SILENCES, list_of};
use crate::fetch::{RawHeaders, Record};

/// Reading on is quicker than seeking, over this many offsets.
const NEAR: i64 = 5000;
const MOST_IDLE: usize = 8;

#[derive(Default)]
pub(crate) struct Probes(Mutex<Vec<Probe>>);

struct Probe {
    client: Client,
    isolation: Isolation,
    /// The place in `SILENCES`.
    attempt: usize,
    /// The partition, the offset last asked for, and the record found there.
    last: Option<(TopicPartition, i64, OwnedMessage)>,
    /// How far the log could be read when it was assigned.
    end: i64,
}

impl Probes {
    pub(crate) fn next(
        &self,
        connection: &Connection,
        partition: &TopicPartition,
        from: i64,
        isolation: Isolation,
        schema: &RecordSchema,
    ) -> Result<Next> {
        let pool = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut idle = pool();
        let is_there = |probe: &Probe| probe.last.as_ref().is_some_and(|(at, ..)| at == partition);
        let suitable = || idle.iter().enumerate().filter(|(_, probe)| probe.isolation == isolation);
        let place = suitable().find(|(_, probe)| is_there(probe)).or(suitable().next()).map(|(place, _)| place);
        let reused = place.map(|place| idle.remove(place));
        drop(idle);
        let mut probe = reused.map_or_else(|| Probe::new(connection, isolation, 0), Ok)?;
        let next = loop {
            match probe.next(connection, partition, from, schema)? {
                Some(next) => break next,
                None if probe.attempt + 1 < SILENCES.len() => {
                    probe = Probe::new(connection, isolation, probe.attempt + 1)?
                }
                None => {
                    return Err(connection.code_error(
                        &format!("read {partition} at offset {from}"),
                        Code::OperationTimedOut,
                        "",
                    ));
                }
            }
        };
        let mut idle = pool();
        idle.truncate(MOST_IDLE);
        idle.push(probe);
        Ok(next)
    }
}

impl Probe {
    fn new(connection: &Connection, isolation: Isolation, attempt: usize) -> Result<Self> {
        let level = [("isolation.level", "read_uncommitted")];
        let level = if isolation == Isolation::Uncommitted { &level[..] } else { &[] };
        let small = [
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.queue.backoff.ms", "20"),
            ("max.partition.fetch.bytes", "65536"),
        ];
        let client = connection.waiting(SILENCES[attempt].0).preferring(&small).consumer(level)?;
        Ok(Self { client, isolation, attempt, last: None, end: 0 })
    }

    /// `None` if the broker gives nothing in time.
    fn next(
        &mut self,
        connection: &Connection,
        partition: &TopicPartition,
        from: i64,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        let failed = |error: KafkaError| connection.error(&format!("read {partition} at offset {from}"), &error);
        match self
            .last
            .take()
            .filter(|(at, asked, found)| at == partition && (*asked..found.offset() + NEAR).contains(&from))
        {
            Some(last) if from <= last.2.offset() => {
                return decoded(&self.last.insert(last).2, partition, schema).map(Some);
            }
            Some(_) if from < self.end => {}
            _ => {
                self.end = self
                    .client
                    .fetch_watermarks(partition.topic(), partition.partition(), REQUEST_TIMEOUT)
                    .map_err(failed)?
                    .1;
                if from >= self.end {
                    return Ok(Some(Next::NoneBelow(self.end)));
                }
                list_of([(partition, from)]).and_then(|list| self.client.assign(&list)).map_err(failed)?;
            }
        }
        let (patience, silence) = SILENCES[self.attempt];
        loop {
            let message = match self.client.poll(silence + FETCH_WAITS[patience]) {
                Some(Ok(message)) if message.offset() >= from => message,
                Some(Ok(_)) => continue,
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Some(Next::NoneBelow(self.end))),
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => continue,
                Some(Err(error)) => return Err(failed(error)),
                None => return Ok(None),
            };
            let found = message.detach();
            return decoded(&self.last.insert((partition.clone(), from, found)).2, partition, schema).map(Some);
        }
    }
}

fn decoded(message: &OwnedMessage, partition: &TopicPartition, schema: &RecordSchema) -> Result<Next> {
    let (offset, timestamp) = (message.offset(), message.timestamp().to_millis());
    let (key, value) = (message.key(), message.payload());
    Record { offset, timestamp, epoch: None, key, value, headers: RawHeaders::None }.decoded(partition, schema)
}
