//! The Kafka sink.
//!
//! librdkafka cannot resume a transaction after a crash. So each one commits a token, as an offset's
//! metadata in a group of its own, and recovery reads which token is there.

mod builder;
mod heartbeat;
mod mark;
mod markers;
mod rehearsal;
mod reports;
mod state;
mod target;
mod targets;
mod template;
mod transactions;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{Array, StringArray};
pub use builder::KafkaSinkBuilder;
use futures::channel::oneshot;
use futures::future::{BoxFuture, pending};
use heartbeat::Heartbeat;
use hybrid_source::{
    Address, Coverage, Error, ErrorKind, Executor, Recovery, Result, Sink, SinkContext, StateFile, Task,
};
use hybrid_source_records::Records;
use hybrid_source_records::rewrite::Rewrite;
pub(crate) use mark::Mark;
pub use rehearsal::Rehearsal;
use serde::{Deserialize, Serialize};
pub use state::KafkaSinkState;
pub(crate) use state::{TargetState, Written};
use targets::Targets;
use template::Template;
use transactions::GRACE;
use writer::Writer;

use super::cluster::{Cluster, lock};
use super::deadline::within_unless;

/// The column of a record's topic.
const TOPIC: usize = 0;
/// The token before a job's first, where its group has no mark.
const NO_MARK: u128 = u128::MAX;
/// An open transaction hides the mark until a run fences it, so a look before that is brief.
pub(crate) const GLANCE: Duration = Duration::from_secs(2);

/// Writes to topics in transactions, so that a `read_committed` consumer sees each record once. It keeps keys,
/// values, headers, timestamps and tombstones as they came, unless it is told to [encode](KafkaSinkBuilder::encode).
///
/// ```
/// use hybrid_source_connectors::KafkaSink;
///
/// let sink = KafkaSink::builder("127.0.0.1:9092", "eu.{topic}").create_topics(true).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct KafkaSink {
    pub(crate) settings: Arc<Settings>,
    run: Option<Run>,
}

/// Which of the target's partitions a record goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Partitioning {
    /// The one with the number that it had. A record that had none goes by its key.
    Keep,
    /// The one that the Java client picks for its key. With no key, its old number modulo the new count.
    Key,
}

pub(crate) struct Settings {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) template: Template,
    creates_topics: bool,
    topic_settings: BTreeMap<String, String>,
    transactional_id: Option<String>,
    partitioning: Option<Partitioning>,
    offset_header: Option<String>,
    pub(crate) keeps_timestamps: bool,
    /// The topic's, in the user's word.
    retention: Option<Duration>,
    rewrite: Rewrite,
    /// The size of batch that all topics so far are sure to take.
    batch_bytes: AtomicU64,
}

struct Run {
    executor: Executor,
    /// What the group had once earlier runs were fenced.
    found: Option<Mark>,
    heartbeat: Arc<Heartbeat>,
    alarm: Option<oneshot::Receiver<()>>,
    writer: Arc<Mutex<Writer>>,
    coverage: Vec<Coverage>,
    /// Those of the last state that was prepared.
    files: Vec<StateFile>,
}

impl KafkaSink {
    /// `brokers` is one or more of `HOST:PORT`, with commas between them. In `topic`, `{topic}` stands for the
    /// record's own.
    pub fn builder(brokers: impl Into<String>, topic: impl Into<String>) -> KafkaSinkBuilder {
        KafkaSinkBuilder::new(brokers.into(), topic.into())
    }

    /// A function that gives a new sink with these settings, for each run.
    pub fn into_maker(self) -> impl Fn() -> Self + Send + Sync {
        let settings = self.settings;
        move || Self { settings: settings.clone(), run: None }
    }

    fn run(&mut self) -> Result<&mut Run> {
        self.run.as_mut().ok_or_else(|| Error::new(ErrorKind::Bug, "the Kafka sink was used before it was opened"))
    }
}

impl Run {
    fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Writer) -> Result<T> + Send + 'static) -> Task<T> {
        let writer = self.writer.clone();
        self.executor.spawn_blocking(move || work(&mut lock(&writer)))
    }
}

impl Sink for KafkaSink {
    type Batch = Records;
    type State = KafkaSinkState;

    fn identity(&self) -> String {
        format!("kafka {}", self.settings.template.text())
    }

    async fn check(&mut self, context: &SinkContext<Records>) -> Result<()> {
        self.settings.rewrite.check(context.schema(), context.has_transform())?;
        self.settings.transaction_timeout(context.interval())?;
        let (settings, schema, is_new) = (self.settings.clone(), context.schema().clone(), context.is_new());
        context.executor().spawn_blocking(move || Targets::check(settings, &schema, is_new)).await
    }

    fn address(&self) -> Option<Address> {
        self.settings.template.constant().map(|topic| self.settings.cluster.address(topic))
    }

    async fn is_ahead(
        &mut self,
        last: Option<&KafkaSinkState>,
        context: &SinkContext<Records>,
    ) -> Result<Option<String>> {
        let (settings, id) = (self.settings.clone(), self.settings.transactional_id(last, context)?);
        let found = match &self.run {
            Some(run) => run.found,
            None => {
                let (id, topic) = (id.clone(), last.and_then(|last| Some(last.targets.first()?.name.clone())));
                // A job with several topics and no checkpoint has been refused if one has records.
                let Some(topic) = topic.or(settings.template.constant().map(str::to_owned)) else { return Ok(None) };
                let glance = move || {
                    let group = settings.cluster.connection.consumer(&[("group.id", &id)])?;
                    Ok(Mark::read(&group, &topic, GLANCE).unwrap_or_default())
                };
                context.executor().spawn_blocking(glance).await?
            }
        };
        let is_known =
            |mark: &Mark| last.is_some_and(|last| last.base == 0 || [last.base, last.pending].contains(&mark.token));
        Ok(found.filter(|mark| mark.has_written && !is_known(mark)).map(|_| {
            format!(
                "the group `{id}` marks a later commit to `{}`, by this job or by another with the same transactional_id",
                self.settings.template.text()
            )
        }))
    }

    async fn open(&mut self, last: Option<&KafkaSinkState>, context: &SinkContext<Records>) -> Result<()> {
        let (settings, run) = (self.settings.clone(), context.clone());
        let id = settings.transactional_id(last, context)?;
        let state = last.cloned().unwrap_or_else(|| KafkaSinkState::new(id));
        let open = move || {
            let (heartbeat, alarm) = Heartbeat::start(&settings, settings.template.name_for("a")?)?;
            let heartbeat = Arc::new(heartbeat);
            let (writer, found) = Writer::open(settings, state, &run, heartbeat.clone())?;
            let (executor, writer) = (run.executor().clone(), Arc::new(Mutex::new(writer)));
            Ok(Run { executor, found, heartbeat, alarm: Some(alarm), writer, coverage: Vec::new(), files: Vec::new() })
        };
        self.run = Some(context.executor().spawn_blocking(open).await?);
        Ok(())
    }

    fn failure(&mut self) -> BoxFuture<'static, Error> {
        let (alarm, settings) = (self.run.as_mut().and_then(|run| run.alarm.take()), self.settings.clone());
        Box::pin(async move {
            if let Some(alarm) = alarm
                && alarm.await.is_ok()
            {
                return settings.down();
            }
            pending().await
        })
    }

    async fn recover(&mut self, prepared: &KafkaSinkState) -> Result<Recovery> {
        let run = self.run()?;
        lock(&run.writer).is_committed = run.found.is_some_and(|found| found.token == prepared.pending);
        let cause = match run.found {
            Some(found) if found.token == prepared.pending => return Ok(Recovery::Committed),
            Some(found) if found.token == prepared.base => return Ok(Recovery::RolledBack),
            Some(_) => {
                "holds another mark: another job has the same transactional_id, or this checkpoint is not the newest"
            }
            None => "holds no mark: it expired, the group or the topic was deleted, or this is another cluster",
        };
        Ok(Recovery::Unknown(Error::failed(format!(
            "cannot tell whether the last transaction to `{}` was committed\nthe group `{}` {cause}",
            self.settings.template.text(),
            prepared.transactional_id
        ))))
    }

    async fn write(&mut self, batch: Records) -> Result<()> {
        self.run()?.call(|writer| writer.write(batch)).await
    }

    fn cover(&mut self, coverage: Vec<Coverage>) {
        if let Some(run) = &mut self.run {
            run.coverage = coverage;
        }
    }

    async fn prepare(&mut self) -> Result<KafkaSinkState> {
        let run = self.run()?;
        let coverage = std::mem::take(&mut run.coverage);
        let (state, files) = run.call(move |writer| writer.prepare(&coverage)).await?;
        run.files = files;
        Ok(state)
    }

    fn files(&self) -> Vec<StateFile> {
        self.run.as_ref().map(|run| run.files.clone()).unwrap_or_default()
    }

    async fn commit(&mut self, _: &KafkaSinkState) -> Result<()> {
        self.run()?.call(Writer::commit).await
    }

    async fn abort(&mut self) {
        let Some(Run { executor, writer, heartbeat, .. }) = self.run.take() else { return };
        // Dropping the producer blocks too.
        let abort = move || lock(&writer).transactions.abort();
        if let Ok(Err(error)) =
            executor.spawn_blocking(move || Ok(within_unless(GRACE, || heartbeat.is_down(), abort))).await
        {
            tracing::debug!("the transaction is left to the next run: {error}");
        }
    }
}

impl Settings {
    /// A batch for each topic, with its records in their order. A template takes `default` for those that have none.
    fn by_topic(&self, mut batch: Records, default: Option<&str>) -> Result<Vec<Records>> {
        if let Some(default) = default.filter(|_| self.template.constant().is_none() && batch.topics().null_count() > 0)
        {
            let topics = StringArray::from_iter_values(batch.topics().iter().map(|topic| topic.unwrap_or(default)));
            batch = batch.with_column(TOPIC, Arc::new(topics))?;
        }
        if batch.is_empty() || batch.has_one_topic() {
            return Ok(Vec::from_iter((!batch.is_empty()).then_some(batch)));
        }
        let mut rows = BTreeMap::<&str, Vec<u32>>::new();
        (0..batch.len()).for_each(|row| rows.entry(batch.topic(row)).or_default().push(row as u32));
        rows.into_values().map(|rows| batch.take(rows)).collect()
    }

    /// Whether each of its topics is to be a copy of one of the source's, with nothing else in it.
    fn mirrors(&self) -> bool {
        self.creates_topics || self.template.constant().is_none()
    }

    /// The default follows from what the job reads and writes, so a run that has no checkpoint finds its earlier marks.
    fn transactional_id(&self, last: Option<&KafkaSinkState>, context: &SinkContext<Records>) -> Result<String> {
        match (&self.transactional_id, last.map(|last| &last.transactional_id)) {
            // Only the old id can fence the old producer, and end its transaction.
            (Some(given), Some(old)) if given != old => {
                let message = format!("the checkpoint was made with the transactional_id `{old}`, which cannot change");
                Err(Error::new(ErrorKind::Checkpoint, message).with_help("set the sink's transactional_id to it"))
            }
            (Some(id), _) | (None, Some(id)) => Ok(id.clone()),
            (None, None) => {
                let job = format!("{} to {}", context.source_origin(), self.template.text());
                Ok(format!("hybrid-source-{:016x}", twox_hash::XxHash64::oneshot(0, job.as_bytes())))
            }
        }
    }
}
