//! Single fetches, for the handoff's questions and for a look at a hole. Every call blocks.
//!
//! The handoff asks several things about the same few offsets, so the page that answered is kept for a moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use kafka_protocol::ResponseError;
use rdkafka::types::RDKafkaErrorCode as Code;

use super::requests::{Fetch, Found, Wanted};
use super::{Direct, RAISE_THE_QUOTA, unreadable};
use crate::batch::{Batch, Content, Unpacked};
use crate::client::{FETCH_WAITS, REQUEST_TIMEOUT};
use crate::cluster::{LATEST, Offsets, lock};
use crate::fetch::Access;
use crate::wire::Endpoint;
use crate::wire::answers::FetchAnswer;

/// What is fetched for a question. A first batch that is larger comes whole.
const PAGE_BYTES: i32 = 128 << 10;
const MOST_KEPT_BYTES: usize = 16 << 20;
const KEPT_FOR: Duration = Duration::from_secs(2);
const HELD_BACK_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Pages(Mutex<Shelf>);

#[derive(Default)]
struct Shelf {
    pages: HashMap<TopicPartition, Kept>,
    /// Of all that was added since it was last empty.
    bytes: usize,
    /// The batch that was last looked into, as questions often walk through one.
    unpacked: Option<(TopicPartition, Unpacked)>,
}

struct Kept {
    from: i64,
    isolation: Isolation,
    found: Found,
    fetched: Instant,
}

impl Pages {
    fn keep(&self, partition: &TopicPartition, from: i64, isolation: Isolation, found: Found) {
        let mut shelf = lock(&self.0);
        let bytes = found.page.heads().map(|head| head.bytes as usize).sum::<usize>();
        if shelf.bytes + bytes > MOST_KEPT_BYTES {
            *shelf = Shelf::default();
        }
        shelf.bytes += bytes;
        shelf.unpacked = None;
        shelf.pages.insert(partition.clone(), Kept { from, isolation, found, fetched: Instant::now() });
    }

    /// The batches from `from` on, if a kept page has some. A page of committed records has the aborted ones too.
    fn kept(&self, partition: &TopicPartition, from: i64, isolation: Isolation) -> Option<Found> {
        let shelf = lock(&self.0);
        let kept = shelf.pages.get(partition)?;
        let suits = kept.isolation == Isolation::Committed || isolation == Isolation::Uncommitted;
        if !suits || from < kept.from || kept.fetched.elapsed() > KEPT_FOR {
            return None;
        }
        let first = kept.found.page.batches.iter().position(|batch| batch.head.offsets.end > from)?;
        let mut found = kept.found.clone();
        found.page.batches.drain(..first);
        Some(found)
    }
}

impl Direct {
    /// One fetch for each leader. A partition whose log does not have its offset gives `None`.
    fn fetch_each(
        &self,
        positions: &Offsets,
        isolation: Isolation,
        most_bytes: i32,
        wait: Duration,
    ) -> Result<BTreeMap<TopicPartition, Option<Found>>> {
        let partitions = Vec::from_iter(positions.keys().cloned());
        let action = match &partitions[..] {
            [one] => format!("read {one} at offset {}", positions[one]),
            _ => "fetch records".into(),
        };
        self.brokers.ask_leaders(&action, &partitions, REQUEST_TIMEOUT, |endpoint, led| {
            let wanted = led.iter().map(|(partition, leader)| Wanted {
                partition: partition.clone(),
                leader: leader.clone(),
                offset: positions[partition],
                most_bytes,
            });
            let most_bytes = most_bytes.saturating_mul(led.len() as i32);
            let fetch = Fetch { wanted: wanted.collect(), isolation, wait, least_bytes: 1, most_bytes };
            let answer = self.fetch_within_quota(endpoint, &fetch)?;
            let mut replies = Vec::new();
            for ((partition, _), reply) in led.iter().zip(fetch.sort_out(answer)) {
                match reply {
                    Some(Err(code)) if code == ResponseError::OffsetOutOfRange.code() => {
                        replies.push((partition.clone(), Ok(None)));
                    }
                    Some(reply) => replies.push((partition.clone(), reply.map(Some))),
                    None => {}
                }
            }
            Ok(replies)
        })
    }

    /// A broker that holds a client back answers with nothing but a time to wait.
    fn fetch_within_quota(&self, endpoint: &Endpoint, fetch: &Fetch) -> Result<FetchAnswer> {
        let mut waited = Duration::ZERO;
        loop {
            let answer = self.brokers.ask(endpoint, &fetch.request(), fetch.wait + REQUEST_TIMEOUT)?;
            if answer.throttle.is_zero() || !answer.topics.is_empty() {
                return Ok(answer);
            }
            if waited > HELD_BACK_FOR {
                let message = format!("a quota at {endpoint} has let nothing through for {} s", waited.as_secs());
                return Err(Error::unavailable(message).with_help(RAISE_THE_QUOTA));
            }
            std::thread::sleep(answer.throttle);
            waited += answer.throttle;
        }
    }

    /// Begins with the first batch that ends after `from`. `None` if that offset is not in the log.
    pub(crate) fn fetch_page(
        &self,
        partition: &TopicPartition,
        from: i64,
        isolation: Isolation,
        most_bytes: i32,
    ) -> Result<Option<Found>> {
        let (position, isolation) =
            (Offsets::from([(partition.clone(), from)]), self.brokers.connection.at_most(isolation));
        let mut found = None;
        // A broker that has the batches answers at once. Tiered storage, or a quota, may need a wait.
        for wait in [Duration::ZERO, FETCH_WAITS[2], FETCH_WAITS[3]] {
            found = self.fetch_each(&position, isolation, most_bytes, wait)?.remove(partition).flatten();
            if found.as_ref().is_none_or(|found| from >= found.end || found.page.heads().next().is_some()) {
                break;
            }
        }
        Ok(found)
    }

    /// The same, from a kept page if there is one.
    pub(crate) fn recent_page(
        &self,
        partition: &TopicPartition,
        from: i64,
        isolation: Isolation,
        most_bytes: i32,
    ) -> Result<Option<Found>> {
        let isolation = self.brokers.connection.at_most(isolation);
        if let Some(kept) = self.pages.kept(partition, from, isolation) {
            return Ok(Some(kept));
        }
        let found = self.fetch_page(partition, from, isolation, most_bytes)?;
        if let Some(found) = &found {
            self.pages.keep(partition, from, isolation, found.clone());
        }
        Ok(found)
    }

    /// Fetches a page of each partition at once, for the questions that are about to come.
    pub(crate) fn prefetch(&self, positions: &Offsets) -> Result<()> {
        self.forget_pages();
        let isolation = self.brokers.connection.at_most(Isolation::Committed);
        for (partition, found) in self.fetch_each(positions, isolation, PAGE_BYTES, Duration::ZERO)? {
            if let Some(found) = found {
                self.pages.keep(&partition, positions[&partition], isolation, found);
            }
        }
        Ok(())
    }

    pub(crate) fn forget_pages(&self) {
        *lock(&self.pages.0) = Shelf::default();
    }

    pub(super) fn find_next(
        &self,
        partition: &TopicPartition,
        from: i64,
        isolation: Isolation,
        schema: &RecordSchema,
    ) -> Result<Next> {
        let failed = |code| -> Error {
            self.brokers.connection.code_error(&format!("read {partition} at offset {from}"), code, "")
        };
        let mut position = from;
        loop {
            let Some(found) = self.recent_page(partition, position, isolation, PAGE_BYTES)? else {
                let end =
                    self.list_offsets(isolation, std::slice::from_ref(partition), LATEST, REQUEST_TIMEOUT)?[partition];
                return if position >= end { Ok(Next::NoneBelow(end)) } else { Err(failed(Code::OffsetOutOfRange)) };
            };
            for batch in &found.page.batches {
                if let Some(next) = self.first_in(batch, partition, position, isolation, schema)? {
                    return Ok(next);
                }
            }
            // Only a page with no batches is sure to be new, and so to know the log's end.
            match found.page.batches.last().map(|last| last.head.offsets.end) {
                Some(reached) if reached > position => position = reached,
                _ if position >= found.end => return Ok(Next::NoneBelow(found.end)),
                _ => return Err(failed(Code::OperationTimedOut)),
            }
        }
    }

    fn first_in(
        &self,
        batch: &Batch,
        partition: &TopicPartition,
        from: i64,
        isolation: Isolation,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        let first = batch.head.offsets.start;
        let in_place = |cause| unreadable(partition, first, cause);
        let is_it = |(own, unpacked): &(TopicPartition, Unpacked)| own == partition && unpacked.first_offset() == first;
        let known = lock(&self.pages.0).unpacked.clone().filter(is_it);
        if known.is_none() {
            batch.check().map_err(in_place)?;
        }
        match batch.head.content {
            Content::Records | Content::Compacted => {}
            Content::Aborted if isolation == Isolation::Uncommitted => {}
            _ => return Ok(None),
        }
        let mut unpacked = match known {
            Some((_, unpacked)) => unpacked,
            None => batch.unpack(self.brokers.connection.most_bytes()).map_err(in_place)?,
        };
        lock(&self.pages.0).unpacked = Some((partition.clone(), unpacked.clone()));
        let mut records = Vec::new();
        unpacked.read(from, 1, &mut records).map_err(in_place)?;
        records.first().map(|record| record.decoded(partition, schema)).transpose()
    }
}
