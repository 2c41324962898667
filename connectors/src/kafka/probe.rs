//! Short reads beside the job's own: single records for the handoff, and a sample for the schema.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use hybrid_source::{Error, Result};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::client::{Client, Connection, REQUEST_TIMEOUT};
use super::cluster::Logs;
use crate::handoff::{Isolation, Next};
use crate::record::assemble::Parts;
use crate::{Message, RecordSchema, RecordsBuilder, TopicPartition};

/// Reading on is quicker than seeking, over this many offsets.
const NEAR: i64 = 5000;
const MOST_IDLE: usize = 8;
const SAMPLED_PARTITIONS: usize = 16;
const SAMPLED_MESSAGES: i64 = 500;

#[derive(Default)]
pub(super) struct Probes(Mutex<Vec<Probe>>);

struct Probe {
    client: Client,
    isolation: Isolation,
    /// The partition, the offset last asked for, and the record found there.
    last: Option<(TopicPartition, i64, OwnedMessage)>,
    /// How far the log could be read when it was assigned.
    end: i64,
}

impl Probes {
    pub(super) fn next(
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
        let mut probe = reused.map_or_else(|| Probe::new(connection, isolation), Ok)?;
        let next = probe.next(connection, partition, from, schema)?;
        let mut idle = pool();
        idle.truncate(MOST_IDLE);
        idle.push(probe);
        Ok(next)
    }
}

impl Probe {
    fn new(connection: &Connection, isolation: Isolation) -> Result<Self> {
        let level = [("isolation.level", "read_uncommitted")];
        let level = if isolation == Isolation::Uncommitted { &level[..] } else { &[] };
        let small = [
            ("fetch.wait.max.ms", "10"),
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.queue.backoff.ms", "20"),
            ("max.partition.fetch.bytes", "65536"),
        ];
        Ok(Self { client: connection.consumer(&[level, &small].concat())?, isolation, last: None, end: 0 })
    }

    fn next(
        &mut self,
        connection: &Connection,
        partition: &TopicPartition,
        from: i64,
        schema: &RecordSchema,
    ) -> Result<Next> {
        let failed = |error: KafkaError| connection.error(&format!("read {partition} at offset {from}"), &error);
        match self
            .last
            .take()
            .filter(|(at, asked, found)| at == partition && (*asked..found.offset() + NEAR).contains(&from))
        {
            Some(last) if from <= last.2.offset() => return decoded(&self.last.insert(last).2, partition, schema),
            Some(_) if from < self.end => {}
            _ => {
                self.end = self
                    .client
                    .fetch_watermarks(partition.topic(), partition.partition, REQUEST_TIMEOUT)
                    .map_err(failed)?
                    .1;
                if from >= self.end {
                    return Ok(Next::NoneBelow(self.end));
                }
                assign(&self.client, [(partition, from)]).map_err(failed)?;
            }
        }
        loop {
            let message = match self.client.poll(REQUEST_TIMEOUT) {
                Some(Ok(message)) if message.offset() >= from => message,
                Some(Ok(_)) => continue,
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Next::NoneBelow(self.end)),
                Some(Err(error)) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => continue,
                Some(Err(error)) => return Err(failed(error)),
                None => return Err(failed(KafkaError::MessageConsumption(Code::OperationTimedOut))),
            };
            let found = message.detach();
            return decoded(&self.last.insert((partition.clone(), from, found)).2, partition, schema);
        }
    }
}

fn decoded(message: &OwnedMessage, partition: &TopicPartition, schema: &RecordSchema) -> Result<Next> {
    let (mut builder, timestamp) = (RecordsBuilder::unprimed(schema)?, message.timestamp().to_millis());
    builder.push_without_topic(&Message {
        key: message.key(),
        value: message.payload(),
        timestamp,
        ..Message::default()
    });
    let (record, faults) = builder.decode(Parts::default(), &partition.to_string())?;
    Ok(Next::Record(message.offset(), faults.is_empty().then_some(record)))
}

pub(super) fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, i64)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(partition.topic(), partition.partition, Offset::Offset(offset))?;
    }
    Ok(list)
}

fn assign<'a>(client: &Client, offsets: impl IntoIterator<Item = (&'a TopicPartition, i64)>) -> Result<(), KafkaError> {
    client.assign(&list_of(offsets)?)
}

/// Passes on the newest values of some partitions.
pub(super) fn sample(connection: &Connection, logs: &Logs, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut filled: Vec<_> = logs.iter().filter(|(_, log)| !log.is_empty()).collect();
    // Every topic gets a turn.
    filled.sort_by_key(|(partition, _)| partition.partition);
    filled.truncate(SAMPLED_PARTITIONS);
    let failed = |error: KafkaError| connection.error("sample the topic", &error);
    let client = connection.consumer(&[("fetch.wait.max.ms", "10")])?;
    assign(&client, filled.iter().map(|(partition, log)| (*partition, log.start.max(log.end - SAMPLED_MESSAGES))))
        .map_err(failed)?;
    let (mut open, mut room, started) = (filled.len(), filled.len() as i64 * SAMPLED_MESSAGES, Instant::now());
    while open > 0 && room > 0 {
        match client.poll(REQUEST_TIMEOUT.saturating_sub(started.elapsed())) {
            Some(Ok(message)) => {
                room -= 1;
                message.payload().map_or(Ok(()), &mut take)?;
            }
            Some(Err(KafkaError::PartitionEOF(_) | KafkaError::MessageConsumption(Code::AutoOffsetReset))) => open -= 1,
            Some(Err(error)) if error.rdkafka_error_code() == Some(Code::GroupAuthorizationFailed) => {}
            Some(Err(error)) => return Err(failed(error)),
            None if room < filled.len() as i64 * SAMPLED_MESSAGES => break,
            None => {
                return Err(Error::unavailable(format!(
                    "Kafka at {} sent no messages to take the fields from",
                    connection.brokers
                )));
            }
        }
    }
    Ok(())
}
