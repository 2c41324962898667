//! Live Kafka.

mod builder;
mod client;
mod cluster;
mod cursor;
mod deadline;
mod decode;
mod enumerator;
mod group;
mod holes;
mod plan;
mod position;
mod probe;
mod raw;
mod reader;
mod refusals;
mod sampling;
mod scan;
mod sink;
mod slices;
mod split;
mod state;

use std::sync::Arc;
use std::time::Duration;

pub use builder::KafkaSourceBuilder;
use cluster::{Cluster, Topics};
pub use enumerator::KafkaEnumerator;
use hybrid_source::{Address, Boundedness, Result, Source, SourceContext, SourceReaderBase, StoredSource};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::{RecordSchema, Records, ValueOptions};
pub use position::{KafkaStart, KafkaStop};
use position::{Start, Stop};
pub use sink::{KafkaSink, KafkaSinkBuilder, KafkaSinkState, Partitioning};
pub(crate) use slices::View;
pub use split::KafkaSplit;
pub use state::KafkaState;

use crate::Handoff;
use crate::handoff::LiveLog;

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
    settings: Arc<Settings>,
    /// An archive gets the first chance at an expired position.
    has_archive: bool,
}

#[derive(Clone)]
struct Settings {
    identity: String,
    cluster: Arc<Cluster>,
    start: Option<Start>,
    stop: Stop,
    value: Option<ValueOptions>,
    handoff: Handoff,
    discover: Duration,
    drops_deleted_topics: bool,
    commit_group: Option<group::Group>,
}

impl KafkaSource {
    /// `brokers` is one or more of `HOST:PORT`, with commas between them.
    pub fn builder(brokers: impl Into<String>) -> KafkaSourceBuilder {
        KafkaSourceBuilder::new(brokers.into())
    }

    pub(crate) fn handoff(&self) -> &Handoff {
        &self.settings.handoff
    }

    pub(crate) fn has_own_start(&self) -> bool {
        self.settings.start.is_some()
    }

    pub(crate) fn commits_a_group(&self) -> bool {
        self.settings.commit_group.is_some()
    }

    pub(crate) fn value(&self) -> Option<&ValueOptions> {
        self.settings.value.as_ref()
    }

    pub(crate) fn log(&self) -> Arc<dyn LiveLog> {
        self.settings.cluster.clone()
    }

    /// The offsets that each partition holds now. Blocks.
    pub(crate) fn logs(
        &self,
    ) -> Result<std::collections::BTreeMap<hybrid_source_records::TopicPartition, std::ops::Range<i64>>> {
        self.settings.cluster.logs(&self.settings.cluster.describe()?.partitions)
    }

    pub(crate) fn with_archive(self) -> Self {
        Self { has_archive: true, ..self }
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
        let (cluster, topic) = (&self.settings.cluster, &output.path);
        if cluster.reads(topic) && cluster.address(topic) == *output {
            return Err(Address::refusal(format!("the topic `{topic}`")));
        }
        Ok(())
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        if let Topics::Named(topics) = &self.settings.cluster.topics
            && let [topic] = &topics[..]
        {
            schema.offer_topic(topic);
        }
        let cluster = self.settings.cluster.clone();
        schema.offer_partition_counts(move |_| {
            Ok(hybrid_source_records::count_partitions(&cluster.describe_whole()?.partitions))
        });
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
            let state = settings.plan(from, start.is_some(), run.schema())?;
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
            let new_ends = settings.replan(&mut state, !run.is_followed())?;
            Ok(KafkaEnumerator::new(settings, run.executor().clone(), state, new_ends))
        };
        context.executor().spawn_blocking(replan).await
    }

    async fn notify_committed(&self, positions: &StoredSource) -> Result<()> {
        let Some(group) = self.settings.commit_group.clone() else { return Ok(()) };
        let offsets = group::offsets_of(positions)?;
        unblock(move || group.commit(&offsets)).await
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(reader::KafkaSplitReader::new(self.clone(), context)?))
    }
}
