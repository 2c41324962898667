//! What a log has at offsets that a fetch passed over. Every call blocks.
//!
//! librdkafka hides markers and aborted records. It also drops a batch whose first offset has become too low, which
//! no checksum covers. All leave a hole, so the batches around each hole are fetched again, for their heads alone.

mod batches;
mod survey;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use batches::Page;
use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};
use survey::{Log, Survey};

use crate::cluster::{Cluster, lock};
use crate::cursor::Hole;
use crate::wire::{Endpoint, Wire};

/// Later versions name a topic by its id.
const FETCH_VERSION: i16 = 12;
/// A broker that has the batches answers at once. Tiered storage may take this long.
const WAIT_MILLIS: i32 = 5000;

/// What is kept from one look to the next.
#[derive(Default)]
pub(crate) struct Holes {
    surveys: Mutex<HashMap<TopicPartition, Survey>>,
    leaders: Mutex<HashMap<TopicPartition, Endpoint>>,
    idle: Mutex<HashMap<Endpoint, Vec<Wire>>>,
}

impl Cluster {
    /// One fetch answers for all the holes that it reaches.
    pub(crate) fn look_into(&self, partition: &TopicPartition, hole: Range<i64>) -> Result<Hole> {
        let known = lock(&self.holes.surveys).get(partition).and_then(|survey| survey.explain(&hole));
        // Records may have been compacted or damaged since.
        if let Some(found) = known.filter(|found| !matches!(found, Hole::Records(_))) {
            return Ok(found);
        }
        let Some(survey) = Survey::around(&hole, &Leader(self, partition))? else { return Ok(Hole::Expired) };
        let found = survey.explain(&hole).ok_or_else(|| survey::silent(partition, hole.start));
        lock(&self.holes.surveys).insert(partition.clone(), survey);
        found
    }

    /// For when the log may have been cut back or mended.
    pub(crate) fn forget_holes(&self, partition: &TopicPartition) {
        lock(&self.holes.surveys).remove(partition);
    }

    pub(crate) fn find_aborted(
        &self,
        partition: &TopicPartition,
        mut offsets: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        offsets.end = offsets.end.min(self.stable_ends(std::slice::from_ref(partition))?[partition]);
        while let Some(aborted) = survey::first_aborted(&offsets, &Leader(self, partition))? {
            let next = self.next(partition, aborted.start, Isolation::Uncommitted, schema)?;
            if matches!(next, Next::Record(offset, _) if offset < aborted.end) {
                return Ok(Some(next));
            }
            // Compaction has emptied that batch.
            offsets.start = aborted.end;
        }
        Ok(None)
    }
}

struct Leader<'a>(&'a Cluster, &'a TopicPartition);

impl Leader<'_> {
    fn endpoint(&self) -> Result<Endpoint> {
        let (cluster, partition) = (self.0, self.1);
        if !lock(&cluster.holes.leaders).contains_key(partition) {
            let leaders = cluster.leaders(partition.topic())?;
            lock(&cluster.holes.leaders).extend(leaders);
        }
        let known = lock(&cluster.holes.leaders).get(partition).cloned();
        known.ok_or_else(|| Error::unavailable(format!("{partition} has no leader")))
    }

    fn ask(&self, request: &FetchRequest) -> Result<Option<Page>> {
        let (cluster, partition, endpoint) = (self.0, self.1, self.endpoint()?);
        let kept = lock(&cluster.holes.idle).get_mut(&endpoint).and_then(Vec::pop);
        let mut wire = kept.map_or_else(|| Wire::open(&cluster.connection, &endpoint), Ok)?;
        let answer = wire.ask(request, FETCH_VERSION)?;
        lock(&cluster.holes.idle).entry(endpoint).or_default().push(wire);

        let failed = |reason: &dyn std::fmt::Display| Error::unavailable(format!("cannot read {partition}: {reason}"));
        let data = answer.responses.into_iter().flat_map(|topic| topic.partitions).next();
        let data = data.ok_or_else(|| failed(&"the broker's answer leaves it out"))?;
        match ResponseError::try_from_code(data.error_code) {
            None => Ok(Some(Page::of(data))),
            Some(ResponseError::OffsetOutOfRange) => Ok(None),
            Some(error) => Err(failed(&error)),
        }
    }
}

impl Log for Leader<'_> {
    fn partition(&self) -> &TopicPartition {
        self.1
    }

    fn start(&self) -> Result<i64> {
        Ok(self.0.bounds(self.1)?.map_or(0, |log| log.start))
    }

    fn fetch(&self, from: i64, most_bytes: i32) -> Result<Option<Page>> {
        let (cluster, partition) = (self.0, self.1);
        let wanted = FetchPartition::default()
            .with_partition(partition.partition())
            .with_fetch_offset(from)
            .with_partition_max_bytes(most_bytes);
        let topic = FetchTopic::default().with_topic(TopicName(partition.topic().to_owned().into()));
        let is_committed = !cluster.connection.reads_uncommitted();
        let request = FetchRequest::default()
            .with_max_wait_ms(WAIT_MILLIS)
            .with_min_bytes(1)
            .with_max_bytes(most_bytes)
            .with_isolation_level(is_committed.into())
            .with_topics(vec![topic.with_partitions(vec![wanted])]);
        // The leader may have moved, or have closed a connection that was idle.
        self.ask(&request).or_else(|_| {
            lock(&cluster.holes.leaders).remove(partition);
            lock(&cluster.holes.idle).clear();
            self.ask(&request)
        })
    }
}
