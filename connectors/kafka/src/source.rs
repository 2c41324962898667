//! The source, and its settings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hybrid_source::{
    Address, Boundedness, Coverage, Encoded, Result, Source, SourceContext, SourceReaderBase, SourceSwitchContext,
    StoredSource,
};
use hybrid_source_handoff::{Handoff, Handover, LiveLog, LiveSource, TimeCut};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::{RecordSchema, Records, SourceTopics, TopicPartition, ValueOptions, count_partitions};

use crate::admin::Admin;
use crate::cluster::{Cluster, Described, Offsets, Topics};
use crate::plan::Cause;
use crate::position::{Start, Stop};
use crate::{KafkaEnumerator, KafkaSourceBuilder, KafkaSplit, KafkaStart, KafkaState, group, reader};

/// Reads committed records, each once and in order within its partition. It joins no consumer
/// group, and stops with an error where a consumer would jump past expired records.
///
/// ```
/// use hybrid_source_connectors::{KafkaSource, KafkaStop};
///
/// let live = KafkaSource::builder("127.0.0.1:9092").topic("orders").stop(KafkaStop::latest()).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
pub struct KafkaSource {
    pub(crate) settings: Arc<Settings>,
    /// An archive gets the first chance at an expired position.
    pub(crate) has_archive: bool,
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) identity: String,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) start: Option<Start>,
    pub(crate) stop: Stop,
    pub(crate) value: Option<ValueOptions>,
    pub(crate) handoff: Handoff,
    pub(crate) discover: Duration,
    pub(crate) drops_deleted_topics: bool,
    pub(crate) commit_group: Option<group::Group>,
    /// Where each log ended when the archive was last asked in vain for what compaction had removed. No
    /// checkpoint holds it, since the archive may have more by the next run.
    pub(crate) archive_tried_to: Arc<Mutex<Offsets>>,
}

impl Settings {
    pub(crate) fn archive_tried_to(&self) -> MutexGuard<'_, Offsets> {
        self.archive_tried_to.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KafkaSource {
    /// `brokers` is one or more of `HOST:PORT`, with commas between them.
    pub fn builder(brokers: impl Into<String>) -> KafkaSourceBuilder {
        KafkaSourceBuilder::new(brokers.into())
    }

    /// Whether it commits its positions to a group.
    pub fn commits_a_group(&self) -> bool {
        self.settings.commit_group.is_some()
    }

    /// Whether it goes on without a topic that is deleted.
    pub fn drops_deleted_topics(&self) -> bool {
        self.settings.drops_deleted_topics
    }

    /// The offsets that each partition holds now. Blocks.
    pub fn logs(&self) -> Result<BTreeMap<TopicPartition, Range<i64>>> {
        self.settings.cluster.logs(&self.settings.cluster.describe()?.partitions)
    }

    /// Refuses positions in topics that have been deleted and made again. Blocks.
    pub fn require_topics_of(&self, splits: &[KafkaSplit]) -> Result<()> {
        let ids = self.settings.cluster.describe()?.ids;
        splits.iter().try_for_each(|split| {
            let topic = split.partition.topic();
            ids.get(topic).map_or(Ok(()), |id| crate::refusals::same_topic(topic, split.topic_id, *id))
        })
    }

    /// Where the first open transaction begins, or else the log ends, in each partition that is known to be compacted. Blocks.
    pub fn compacted_ends(&self) -> Result<Offsets> {
        let cluster = &self.settings.cluster;
        let Described { ids, mut partitions } = cluster.describe()?;
        for topic in ids.keys() {
            if !cluster.is_known_to_be_compacted(topic)? {
                partitions.retain(|partition| partition.topic() != topic);
            }
        }
        cluster.stable_ends(&partitions)
    }
}

/// What a sink may ask of the source's cluster.
struct Offer(Arc<Cluster>);

impl SourceTopics for Offer {
    fn partition_counts(&self, _: &RecordSchema) -> Result<BTreeMap<String, i32>> {
        Ok(count_partitions(&self.0.describe_whole()?.partitions))
    }

    fn settings(&self, topic: &str) -> Result<Option<BTreeMap<String, String>>> {
        if !self.0.reads(topic) || self.0.topic(topic)?.is_none() {
            return Ok(None);
        }
        Admin::new(&self.0.connection)?.own_settings(topic).map(Some)
    }

    fn avoid(&self, output: &Address) -> Result<()> {
        let topic = &output.path;
        if self.0.reads(topic) && self.0.address(topic) == *output {
            return Err(Address::refusal(format!("the topic `{topic}`")));
        }
        Ok(())
    }
}

impl LiveSource for KafkaSource {
    fn log(&self) -> Arc<dyn LiveLog> {
        self.settings.cluster.clone()
    }

    fn handoff(&self) -> &Handoff {
        &self.settings.handoff
    }

    fn value_options(&self) -> Option<&ValueOptions> {
        self.settings.value.as_ref()
    }

    fn has_own_start(&self) -> bool {
        self.settings.start.is_some()
    }

    fn start_after(history: Handover) -> KafkaStart {
        KafkaStart(Start::Handover(Box::new(history)))
    }

    fn start_at(time: TimeCut) -> KafkaStart {
        KafkaStart(Start::ByTime(time))
    }

    fn handing_back(self) -> Self {
        Self { has_archive: true, ..self }
    }

    fn positions(switch: &SourceSwitchContext<Self>) -> Handover {
        switch.previous_state().handover(switch.previous_splits())
    }
}

impl Source for KafkaSource {
    type Batch = Records;
    type Split = KafkaSplit;
    type Start = KafkaStart;
    type Enumerator = KafkaEnumerator;
    type Reader = SourceReaderBase<KafkaSplit, Records>;

    fn identity(&self) -> String {
        self.settings.identity.clone()
    }

    fn boundedness(&self) -> Boundedness {
        if self.settings.stop == Stop::Never { Boundedness::Unbounded } else { Boundedness::Bounded }
    }

    fn origin(&self) -> String {
        format!("{} in {}", self.identity(), self.settings.cluster.address("").system)
    }

    fn avoid(&self, output: &Address, _: u128) -> Result<()> {
        SourceTopics::avoid(&Offer(self.settings.cluster.clone()), output)
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        if let Topics::Named(topics) = &self.settings.cluster.topics
            && let [topic] = &topics[..]
        {
            schema.offer_topic(topic);
        }
        schema.offer_topics(Offer(self.settings.cluster.clone()));
        self.settings.value.iter().try_for_each(|value| schema.declare(value))
    }

    async fn prepare(&self, schema: &mut RecordSchema) -> Result<()> {
        let (cluster, mut sampled) = (self.settings.cluster.clone(), schema.clone());
        *schema = unblock(move || {
            cluster.describe()?;
            cluster.settle(&mut sampled).map(|()| sampled)
        })
        .await?;
        Ok(())
    }

    async fn create_enumerator(
        &self,
        start: Option<KafkaStart>,
        context: &SourceContext<Records>,
    ) -> Result<KafkaEnumerator> {
        let (settings, run) = (self.settings.clone(), context.clone());
        let plan = move || {
            let from = start.as_ref().map(|start| &start.0).or(settings.start.as_ref()).unwrap_or(&Start::Earliest);
            let cause = match start {
                None => Cause::Setting,
                Some(_) if run.can_hand_back() => Cause::SwitchWithWayBack,
                Some(_) => Cause::Switch,
            };
            let state = settings.plan(from, cause, run.schema())?;
            Ok(KafkaEnumerator::new(settings, run.executor().clone(), state, None))
        };
        context.executor().spawn_blocking(plan).await
    }

    async fn restore_enumerator(
        &self,
        mut state: KafkaState,
        context: &SourceContext<Records>,
    ) -> Result<KafkaEnumerator> {
        let (settings, run) = (self.settings.clone(), context.clone());
        let replan = move || {
            settings.archive_tried_to().clear();
            let new_ends = settings.replan(&mut state, !run.is_followed(), run.can_hand_back())?;
            Ok(KafkaEnumerator::new(settings, run.executor().clone(), state, new_ends))
        };
        context.executor().spawn_blocking(replan).await
    }

    async fn notify_committed(&self, positions: &StoredSource) -> Result<()> {
        let Some(group) = self.settings.commit_group.clone() else { return Ok(()) };
        let offsets = group::offsets_of(positions)?;
        unblock(move || group.commit(&offsets)).await
    }

    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>> {
        // What such a job gives is not the log's committed records.
        if self.settings.cluster.connection.reads_uncommitted() {
            return Ok(Vec::new());
        }
        let state: KafkaState = positions.enumerator().decode()?;
        let mut splits: Vec<KafkaSplit> = positions.splits().iter().map(Encoded::decode).collect::<Result<_, _>>()?;
        splits.extend(state.unassigned().cloned());
        let coverage = |split: KafkaSplit| {
            let partition = &split.partition;
            let mut coverage = Coverage::new(partition.topic(), partition.partition(), split.whole_from..split.next);
            (coverage.cluster_id, coverage.log_id) = (state.cluster_id.clone(), split.topic_id);
            coverage
        };
        Ok(splits.into_iter().map(coverage).collect())
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(reader::KafkaSplitReader::new(self.clone(), context)?))
    }
}
