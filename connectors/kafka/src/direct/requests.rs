//! Requests about many partitions at once, and their answers by partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source_handoff::Isolation;
use hybrid_source_records::TopicPartition;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName};
use uuid::Uuid;

use super::brokers::{Leader, Led, Replies};
use crate::batch::Page;
use crate::wire::answers::{ByTopic, Entry, FetchAnswer, Stored, TopicKey};

/// In the place of a replica's id.
const CONSUMER: i32 = -1;

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

fn by_topic(led: &Led) -> impl Iterator<Item = (TopicName, &Led)> {
    led.chunk_by(|(a, _), (b, _)| a.topic() == b.topic()).map(|own| (topic_name(own[0].0.topic()), own))
}

pub(super) fn list_offsets(led: &Led, isolation: Isolation, time: i64) -> ListOffsetsRequest {
    let wanted = |(partition, leader): &(TopicPartition, Leader)| {
        ListOffsetsPartition::default()
            .with_partition_index(partition.partition())
            .with_current_leader_epoch(leader.epoch)
            .with_timestamp(time)
    };
    let topics = by_topic(led).map(|(name, own)| {
        ListOffsetsTopic::default().with_name(name).with_partitions(own.iter().map(wanted).collect())
    });
    ListOffsetsRequest::default()
        .with_replica_id(CONSUMER.into())
        .with_isolation_level((isolation == Isolation::Committed).into())
        .with_topics(topics.collect())
}

pub(super) fn epoch_ends(led: &Led, epoch_of: impl Fn(&TopicPartition) -> i32) -> OffsetForLeaderEpochRequest {
    let wanted = |(partition, leader): &(TopicPartition, Leader)| {
        OffsetForLeaderPartition::default()
            .with_partition(partition.partition())
            .with_current_leader_epoch(leader.epoch)
            .with_leader_epoch(epoch_of(partition))
    };
    let topics = by_topic(led).map(|(name, own)| {
        OffsetForLeaderTopic::default().with_topic(name).with_partitions(own.iter().map(wanted).collect())
    });
    OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER.into()).with_topics(topics.collect())
}

pub(super) fn replies<T>(answer: ByTopic<T>) -> Replies<T> {
    let mut replies = Vec::new();
    for (name, entries) in answer {
        let name: Arc<str> = name.into();
        for Entry { number, error, content } in entries {
            replies
                .push((TopicPartition::new(name.clone(), number), if error == 0 { Ok(content) } else { Err(error) }));
        }
    }
    replies
}

/// One partition's share of a fetch.
pub(super) struct Wanted {
    pub(super) partition: TopicPartition,
    pub(super) leader: Leader,
    pub(super) offset: i64,
    pub(super) most_bytes: i32,
}

/// A fetch from one broker. The order of its partitions decides which of them get the bytes.
pub(super) struct Fetch {
    pub(super) wanted: Vec<Wanted>,
    pub(super) isolation: Isolation,
    pub(super) wait: Duration,
    pub(super) least_bytes: i32,
    pub(super) most_bytes: i32,
}

/// What a fetch has brought of one partition.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) page: Page,
    pub(crate) high_watermark: i64,
    /// How far the log can be read at the fetch's isolation.
    pub(crate) end: i64,
    pub(super) is_by_id: bool,
}

impl Fetch {
    pub(super) fn request(&self) -> FetchRequest {
        let partition = |wanted: &Wanted| {
            FetchPartition::default()
                .with_partition(wanted.partition.partition())
                .with_current_leader_epoch(wanted.leader.epoch)
                .with_fetch_offset(wanted.offset)
                .with_partition_max_bytes(wanted.most_bytes)
        };
        let topic = |own: &[Wanted]| {
            FetchTopic::default()
                .with_topic(topic_name(own[0].partition.topic()))
                .with_topic_id(Uuid::from_u128(own[0].leader.topic_id))
                .with_partitions(own.iter().map(partition).collect())
        };
        let is_same_topic = |a: &Wanted, b: &Wanted| {
            a.partition.topic() == b.partition.topic() && a.leader.topic_id == b.leader.topic_id
        };
        FetchRequest::default()
            .with_max_wait_ms(self.wait.as_millis() as i32)
            .with_min_bytes(self.least_bytes)
            .with_max_bytes(self.most_bytes)
            .with_isolation_level((self.isolation == Isolation::Committed).into())
            .with_topics(self.wanted.chunk_by(is_same_topic).map(topic).collect())
    }

    /// For each of `wanted`, what was found or the code of an error. `None` if the answer leaves it out.
    pub(super) fn sort_out(&self, answer: FetchAnswer) -> Vec<Option<Result<Found, i16>>> {
        if answer.error != 0 {
            return vec![Some(Err(answer.error)); self.wanted.len()];
        }
        let (mut by_name, mut by_id) = (HashMap::new(), HashMap::new());
        for (place, Wanted { partition, leader, .. }) in self.wanted.iter().enumerate() {
            by_name.insert((partition.topic(), partition.partition()), place);
            by_id.insert((leader.topic_id, partition.partition()), place);
        }
        let mut sorted = vec![None; self.wanted.len()];
        for (key, entries) in answer.topics {
            for Entry { number, error, content } in entries {
                let place = match &key {
                    TopicKey::Name(name) => by_name.get(&(name.as_str(), number)).copied(),
                    TopicKey::Id(id) => by_id.get(&(*id, number)).copied(),
                };
                if let Some(place) = place {
                    let is_by_id = matches!(key, TopicKey::Id(_));
                    sorted[place] = Some(if error == 0 { Ok(self.found(content, is_by_id)) } else { Err(error) });
                }
            }
        }
        sorted
    }

    fn found(&self, stored: Stored, is_by_id: bool) -> Found {
        let Stored { high_watermark, stable_end, aborted, batches } = stored;
        let (end, aborted) = match self.isolation {
            Isolation::Committed if stable_end >= 0 => (stable_end, aborted),
            Isolation::Committed => (high_watermark, aborted),
            Isolation::Uncommitted => (high_watermark, Vec::new()),
        };
        Found { page: Page::of(batches, aborted), high_watermark, end, is_by_id }
    }
}
