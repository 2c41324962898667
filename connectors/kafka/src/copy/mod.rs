//! What a Kafka sink has committed, as one of its checkpoints tells it.

mod groups;
mod origins;
mod strangers;
mod translate;

use std::sync::Arc;

pub use groups::{CommitPlan, CommitStatus, GroupPlan, GroupRequest, SourcePositions};
use hybrid_source::{Checkpoint, Error, Result, SinkCheckpoint};
use hybrid_source_records::TopicPartition;
pub use origins::{Origin, OriginCursor, Origins};

use crate::ledger::Files;
use crate::ledger::run::{Lane, Run};
use crate::sink::{GLANCE, Mark, Settings, Written};
use crate::{KafkaSink, KafkaSinkState, KafkaSource, KafkaStop, Partitioning};

/// The records that a job has committed to its topics. Every call blocks.
pub struct KafkaCopy {
    settings: Arc<Settings>,
    /// With no transaction pending.
    state: KafkaSinkState,
    files: Files,
    is_last_committed: bool,
}

/// One of the topics of a [`KafkaCopy`], as it is now.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CopiedTopic {
    /// Its name.
    pub name: String,
    /// Whether the job knows where in it each of its records is.
    pub is_mapped: bool,
    /// Whether records have the partition numbers that they had.
    pub keeps_partitions: bool,
    /// Whether compaction may have removed some.
    pub is_compacted: bool,
    /// It has none if it has been deleted.
    pub partitions: i32,
    is_same: bool,
}

impl CopiedTopic {
    fn all_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.partitions).map(|number| TopicPartition::new(&*self.name, number))
    }
}

impl KafkaSink {
    /// What the job had committed when it saved `checkpoint`, whose sink's part is `saved`. Blocks.
    pub fn copy_at(&self, checkpoint: &Checkpoint, saved: &SinkCheckpoint) -> Result<KafkaCopy> {
        let (settings, mut state) = (self.settings.clone(), saved.state.decode::<KafkaSinkState>()?);
        let mut is_last_committed = saved.base.is_none();
        let topic = state.targets.first().map(|first| &*first.name).or(settings.template.constant());
        if let Some(topic) = topic.filter(|_| !is_last_committed) {
            // Any other mark, and one that an open transaction hides, leaves the commit before.
            let group = settings.cluster.connection.consumer(&[("group.id", &state.transactional_id)])?;
            let found = Mark::read(&group, topic, GLANCE).unwrap_or_default();
            is_last_committed = found.is_some_and(|mark| mark.token == state.pending);
        }
        state.settle(is_last_committed);
        Ok(KafkaCopy { settings, state, files: Files::of(checkpoint.files()), is_last_committed })
    }
}

impl KafkaCopy {
    /// Whether the checkpoint's own transaction is part of it. If not, it ends at the checkpoint's base.
    pub fn is_last_committed(&self) -> bool {
        self.is_last_committed
    }

    /// Whether records have the timestamps that they had.
    pub fn keeps_timestamps(&self) -> bool {
        self.settings.keeps_timestamps
    }

    /// Whether a transform has changed the records on their way.
    pub fn has_transform(&self) -> bool {
        self.state.ledger.has_transform
    }

    /// The topic that the records of `topic` go to.
    pub fn target_of(&self, topic: &str) -> Result<String> {
        self.settings.template.name_for(topic)
    }

    /// Its topics.
    pub fn topics(&self) -> Result<Vec<CopiedTopic>> {
        let known = self.state.targets.iter().map(|own| (&*own.name, Some(own), own.partitioning));
        let first = self.settings.template.constant().zip(self.state.first_partitioning);
        let describe = |(name, own, partitioning): (&str, Option<&crate::sink::TargetState>, _)| {
            let found = self.settings.cluster.topic_for_sure(name)?;
            let id = found.as_ref().map(|found| found.id);
            let is_same = own.is_none_or(|own| Some(own.id) == id || own.written == Written::Never);
            Ok(CopiedTopic {
                name: name.into(),
                is_mapped: is_same && !self.state.ledger.is_partial,
                keeps_partitions: partitioning == Partitioning::Keep,
                is_compacted: found.is_some() && self.settings.cluster.is_known_to_be_compacted(name)?,
                partitions: found.map_or(0, |found| found.partitions.len() as i32),
                is_same,
            })
        };
        known.chain(first.map(|(name, rule)| (name, None, rule))).map(describe).collect()
    }

    /// Whether it has records from before the job began to record where they went.
    pub fn is_partial(&self) -> bool {
        self.state.ledger.is_partial
    }

    /// A source of all that is committed in these topics. `None` if they have all been deleted.
    pub fn source(&self, topics: &[CopiedTopic], origins: &Origins) -> Result<Option<KafkaSource>> {
        let cluster = &self.settings.cluster;
        let partitions = Vec::from_iter(topics.iter().flat_map(CopiedTopic::all_partitions));
        if partitions.is_empty() {
            return Ok(None);
        }
        let (mut stops, logs) = (cluster.stable_ends(&partitions)?, cluster.logs(&partitions)?);
        // A commit returns before the broker has marked it in each partition.
        for (partition, stop) in &mut stops {
            *stop = origins.last_end(partition).unwrap_or(0).min(logs[partition].end).max(*stop);
        }
        let builder = KafkaSource::builder(&cluster.connection.brokers).stop(KafkaStop::offsets(stops));
        let builder = topics
            .iter()
            .filter(|topic| topic.partitions > 0)
            .fold(builder, |builder, topic| builder.topic(&topic.name));
        let options = cluster.connection.options.iter().filter(|(key, _)| !key.starts_with("transaction."));
        options.fold(builder, |builder, (key, value)| builder.option(key, value)).build().map(Some)
    }

    /// In the order of writing, for each of the target's partitions.
    fn each_run(&self, mut visit: impl FnMut(Run) -> Result<()>) -> Result<()> {
        self.state.ledger.committed.iter().try_for_each(|id| self.files.read(*id)?.into_iter().try_for_each(&mut visit))
    }

    fn target_partition(&self, lane: Lane) -> Result<TopicPartition> {
        let target = self.state.targets.get(lane.topic as usize).ok_or_else(unknown_topic)?;
        Ok(TopicPartition::new(&*target.name, lane.partition))
    }

    /// Its number is -1 for records that had none.
    fn source_partition(&self, lane: Lane) -> Result<TopicPartition> {
        let topic = self.state.ledger.sources.get(lane.topic as usize).ok_or_else(unknown_topic)?;
        Ok(TopicPartition::new(&**topic, lane.partition))
    }
}

fn unknown_topic() -> Error {
    Error::new(hybrid_source::ErrorKind::Checkpoint, "the sink's offsets name a topic that its checkpoint lacks")
}
