use std::collections::{BTreeMap, BTreeSet};

use hybrid_source::{Encoded, Result, StateError, Versioned};
use hybrid_source_handoff::{Bounds, Cut, Dropped, Handover};
use hybrid_source_records::TopicPartition;
use serde::{Deserialize, Serialize};

use crate::KafkaSplit;
use crate::cluster::Described;
use crate::refusals::same_topic;
use crate::split::{End, SplitV1};

/// Which topics and partitions a Kafka source knows, and how it took over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaState {
    pub(crate) topic_ids: BTreeMap<String, u128>,
    known: BTreeSet<TopicPartition>,
    pub(crate) waiting: Vec<KafkaSplit>,
    /// Kept so that a later run with a later stop can go on.
    pub(crate) finished: Vec<KafkaSplit>,
    pub(crate) deleted: Vec<Dropped>,
    pub(crate) cluster_id: Option<String>,
    pub(crate) stop_rule: String,
    pub(crate) not_before: Option<i64>,
    pub(crate) cuts: Vec<Cut>,
}

impl Versioned for KafkaState {
    const KIND: &'static str = "kafka-enumerator";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let StateV1 { topic_ids, known, waiting, finished, deleted, cluster_id, stop_rule, not_before, cuts } =
            stored.decode()?;
        let [waiting, finished] = [waiting, finished].map(|splits| splits.into_iter().map(KafkaSplit::from).collect());
        Ok(Self { topic_ids, known, waiting, finished, deleted, cluster_id, stop_rule, not_before, cuts })
    }
}

#[derive(Serialize, Deserialize)]
struct StateV1 {
    topic_ids: BTreeMap<String, u128>,
    known: BTreeSet<TopicPartition>,
    waiting: Vec<SplitV1>,
    finished: Vec<SplitV1>,
    deleted: Vec<Dropped>,
    cluster_id: Option<String>,
    stop_rule: String,
    not_before: Option<i64>,
    cuts: Vec<Cut>,
}

impl Versioned for StateV1 {
    const KIND: &'static str = KafkaState::KIND;
}

impl KafkaState {
    pub(crate) fn new(topic_ids: BTreeMap<String, u128>, stop_rule: String) -> Self {
        Self {
            topic_ids,
            known: BTreeSet::new(),
            waiting: Vec::new(),
            finished: Vec::new(),
            deleted: Vec::new(),
            cluster_id: None,
            stop_rule,
            not_before: None,
            cuts: Vec::new(),
        }
    }

    /// Where it last took over from history.
    pub fn cuts(&self) -> &[Cut] {
        &self.cuts
    }

    /// The splits that no reader holds.
    pub fn unassigned(&self) -> impl Iterator<Item = &KafkaSplit> {
        self.waiting.iter().chain(&self.finished)
    }

    pub(crate) fn add(&mut self, split: KafkaSplit) {
        let topic_id = self.topic_ids.get(split.partition.topic()).copied().unwrap_or(0);
        self.known.insert(split.partition.clone());
        self.waiting.push(KafkaSplit { topic_id, not_before: self.not_before, ..split });
    }

    /// Where a topic may be dropped, its successor is left out until the readers have done that.
    pub(crate) fn check_ids(&self, now: &mut Described, may_drop: bool) -> Result<()> {
        for (topic, known) in &self.topic_ids {
            match same_topic(topic, *known, now.ids.get(topic).copied().unwrap_or(0)) {
                Err(_) if may_drop => {
                    now.ids.remove(topic);
                    now.partitions.retain(|partition| partition.topic() != topic);
                }
                checked => checked?,
            }
        }
        Ok(())
    }

    /// A new partition starts at 0, so that it is a gap if its first records have expired unseen.
    pub(crate) fn discover(&mut self, described: Described, end: impl Fn(&TopicPartition) -> End) {
        self.topic_ids.extend(described.ids);
        for partition in described.partitions {
            if !self.known.contains(&partition) {
                tracing::info!("found the new partition {partition}");
                let id = self.topic_ids.get(partition.topic()).copied();
                let earlier = self.deleted.extract_if(.., |split| split.partition == partition).last();
                let next = earlier.filter(|split| Some(split.topic_id) == id).map_or(0, |split| split.next);
                self.add(KafkaSplit::new(partition.clone(), next, end(&partition)));
            }
        }
    }

    pub(crate) fn knows(&self, partition: &TopicPartition) -> bool {
        self.known.contains(partition)
    }

    pub(crate) fn forget(&mut self, split: KafkaSplit) {
        let topic = split.partition.topic();
        self.known.remove(&split.partition);
        if !self.known.iter().any(|known| known.topic() == topic) {
            self.topic_ids.remove(topic);
        }
        self.deleted.push(Dropped { partition: split.partition, topic_id: split.topic_id, next: split.next });
    }

    /// Every position, for the archive to go on from. `held` are the readers' splits.
    pub(crate) fn handover(&self, held: &[KafkaSplit]) -> Handover {
        // A split that a new stop reopened is here twice.
        let mut furthest: BTreeMap<&TopicPartition, &KafkaSplit> = BTreeMap::new();
        let progress = |split: &KafkaSplit| (split.next, !split.is_done());
        for split in held.iter().filter(|split| !split.is_deleted).chain(self.unassigned()) {
            furthest
                .entry(&split.partition)
                .and_modify(|known| *known = std::cmp::max_by_key(*known, split, |split| progress(split)))
                .or_insert(split);
        }
        let earlier: BTreeMap<_, _> = self.cuts.iter().map(|cut| (&cut.partition, cut)).collect();
        let cut = |split: &KafkaSplit| {
            let unmoved = earlier.get(&split.partition).filter(|cut| cut.offset == split.next);
            let cut = unmoved.map_or_else(|| Cut::new(split.partition.clone(), split.next), |&cut| cut.clone());
            // A stop's offset was found among what the log still had. History may have an earlier record of that time.
            let stop_time = crate::position::Stop::time_in(&self.stop_rule);
            Cut { bounds: Bounds { stop: split.stop(), stop_time, returned_from: None, ..cut.bounds }, ..cut }
        };
        let (topic_ids, stop_rule) = (self.topic_ids.clone(), Some(self.stop_rule.clone()));
        let landmark = |split: &&KafkaSplit| Some((split.partition.clone(), split.landmark?));
        Handover {
            landmarks: furthest.values().filter_map(landmark).collect(),
            cuts: furthest.into_values().map(cut).collect(),
            topic_ids,
            stop_rule,
            dropped: self.deleted.clone(),
            ..Handover::default()
        }
    }
}
