use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hybrid_source::{
    EnumeratorContext, Executor, OwnerEnumerator, ReaderId, Result, Split, SplitEnumerator, SplitId, Versioned,
};
use serde::{Deserialize, Serialize};

use super::cluster::{Described, same_topic};
use super::plan::{Ends, restop};
use super::position::Stop;
use super::split::End;
use super::{KafkaSplit, Settings};
use crate::TopicPartition;
use crate::handoff::{Cut, Dropped, Handover};

/// Which topics and partitions a Kafka source knows, and how it took over.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaState {
    pub(super) topic_ids: BTreeMap<String, u128>,
    known: BTreeSet<TopicPartition>,
    pub(super) waiting: Vec<KafkaSplit>,
    /// Kept so that a later run with a later stop can go on.
    pub(super) finished: Vec<KafkaSplit>,
    pub(super) deleted: Vec<Dropped>,
    pub(super) cluster_id: Option<String>,
    pub(super) stop_rule: String,
    pub(super) not_before: Option<i64>,
    pub(super) cuts: Vec<Cut>,
}

impl Versioned for KafkaState {
    const KIND: &'static str = "kafka-enumerator";
}

impl KafkaState {
    pub(super) fn new(topic_ids: BTreeMap<String, u128>, stop_rule: String) -> Self {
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
    pub(crate) fn unassigned(&self) -> impl Iterator<Item = &KafkaSplit> {
        self.waiting.iter().chain(&self.finished)
    }

    pub(super) fn add(&mut self, partition: TopicPartition, next: i64, end: End, log_end: Option<i64>) {
        let topic_id = self.topic_ids.get(partition.topic()).copied().unwrap_or(0);
        self.known.insert(partition.clone());
        self.waiting.push(KafkaSplit {
            partition,
            topic_id,
            next,
            end,
            not_before: self.not_before,
            is_deleted: false,
            log_end,
        });
    }

    /// Where a topic may be dropped, its successor is left out until the readers have done that.
    pub(super) fn check_ids(&self, now: &mut Described, may_drop: bool) -> Result<()> {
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
    pub(super) fn discover(&mut self, described: Described, end: impl Fn(&TopicPartition) -> End) {
        self.topic_ids.extend(described.ids);
        for partition in described.partitions {
            if !self.known.contains(&partition) {
                tracing::info!("found the new partition {partition}");
                let id = self.topic_ids.get(partition.topic()).copied();
                let earlier = self.deleted.extract_if(.., |split| split.partition == partition).last();
                let next = earlier.filter(|split| Some(split.topic_id) == id).map_or(0, |split| split.next);
                self.add(partition.clone(), next, end(&partition), None);
            }
        }
    }

    fn forget(&mut self, split: KafkaSplit) {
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
            let stop_time = if let End::Time(millis) = split.end { Some(millis) } else { None };
            Cut { stop: split.stop(), stop_time, returned_from: None, ..cut }
        };
        let (topic_ids, stop_rule) = (self.topic_ids.clone(), Some(self.stop_rule.clone()));
        Handover {
            cuts: furthest.into_values().map(cut).collect(),
            topic_ids,
            stop_rule,
            dropped: self.deleted.clone(),
            ..Handover::default()
        }
    }
}

/// Gives each partition to one reader, and looks for new partitions.
pub struct KafkaEnumerator {
    settings: Arc<Settings>,
    executor: Executor,
    state: KafkaState,
    owners: OwnerEnumerator<KafkaSplit>,
    /// Replaces the stops of restored splits.
    new_ends: Option<Ends>,
}

impl KafkaEnumerator {
    pub(super) fn new(settings: Arc<Settings>, executor: Executor, state: KafkaState, new_ends: Option<Ends>) -> Self {
        Self { settings, executor, state, owners: OwnerEnumerator::restore(), new_ends }
    }

    fn deal(&mut self, context: &mut EnumeratorContext<Self>) {
        self.owners.deal(std::mem::take(&mut self.state.waiting), context);
    }
}

impl SplitEnumerator for KafkaEnumerator {
    type Split = KafkaSplit;
    type State = KafkaState;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.new_ends = None;
        self.deal(context);
        // A bounded source asks too, and asks every leader: readers would wait for a dead broker in silence.
        let (settings, executor) = (self.settings.clone(), self.executor.clone());
        let describe = move || {
            let settings = settings.clone();
            executor.spawn_blocking(move || {
                let described = settings.cluster.describe()?;
                settings.cluster.logs(&described.partitions).map(|_| described)
            })
        };
        context.call_periodically(self.settings.discover, describe, |this, mut described, context| {
            this.state.check_ids(&mut described, this.settings.drops_deleted_topics)?;
            if this.settings.stop == Stop::Never {
                this.state.discover(described, |_| End::Never);
                this.deal(context);
            }
            Ok(())
        });
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.settings.stop != Stop::Never {
            context.signal_no_more_splits(reader);
        }
        Ok(())
    }

    fn add_splits_back(&mut self, mut splits: Vec<KafkaSplit>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if let Some(ends) = &self.new_ends {
            splits.iter_mut().for_each(|split| restop(split, ends));
        }
        self.owners.deal(splits, context);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: KafkaSplit, _: &mut EnumeratorContext<Self>) -> Result<()> {
        match split.is_deleted {
            true => self.state.forget(split),
            false => self.state.finished.push(split),
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.state.waiting.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<KafkaState> {
        Ok(self.state.clone())
    }
}
