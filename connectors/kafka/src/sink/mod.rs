//! The Kafka sink.
//!
//! librdkafka cannot resume a transaction after a crash. So each one commits a token, as an offset's
//! metadata in a group of its own, and recovery reads which token is there.

mod builder;
mod heartbeat;
mod mark;
mod target;
mod transactions;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

pub use builder::KafkaSinkBuilder;
use futures::channel::oneshot;
use futures::future::{BoxFuture, pending};
use heartbeat::Heartbeat;
use hybrid_source::{Address, Error, ErrorKind, Executor, Recovery, Result, Sink, SinkContext, Task, Versioned};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::{RecordSchema, Records, ValueFormat};
use mark::Mark;
use serde::{Deserialize, Serialize};
use transactions::{GRACE, Transactions};

use super::cluster::Cluster;
use super::deadline::within_unless;

/// The token before a job's first, where its group has no mark.
const NO_MARK: u128 = u128::MAX;
/// An open transaction hides the mark until a run fences it, so a look before that is brief.
const GLANCE: Duration = Duration::from_secs(2);

/// Writes to a topic in transactions, so that a `read_committed` consumer sees each record once. It
/// keeps keys, values, headers, timestamps and tombstones as they came, so values must be bytes.
///
/// ```
/// use hybrid_source_connectors::KafkaSink;
///
/// let sink = KafkaSink::builder("127.0.0.1:9092", "orders-copy").offset_header("origin").build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct KafkaSink {
    settings: Arc<Settings>,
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

struct Settings {
    cluster: Arc<Cluster>,
    topic: String,
    transactional_id: Option<String>,
    partitioning: Option<Partitioning>,
    offset_header: Option<String>,
    keeps_timestamps: bool,
    /// The topic's, in the user's word.
    retention: Option<Duration>,
}

/// The tokens of a checkpoint's transaction and of the one before it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KafkaSinkState {
    transactional_id: String,
    /// Kept, so that a key does not move when a topic grows.
    partitioning: Partitioning,
    /// The first release wrote 0 in a run's first checkpoint, whatever the group had.
    base: u128,
    pending: u128,
}

impl Versioned for KafkaSinkState {
    const KIND: &'static str = "kafka-sink";
}

struct Run {
    executor: Executor,
    state: KafkaSinkState,
    /// What the group had once earlier runs were fenced.
    found: Option<Mark>,
    has_written: bool,
    heartbeat: Arc<Heartbeat>,
    alarm: Option<oneshot::Receiver<()>>,
    transactions: Arc<Mutex<Transactions>>,
}

impl KafkaSink {
    /// `brokers` is one or more of `HOST:PORT`, with commas between them. The topic must exist.
    pub fn builder(brokers: impl Into<String>, topic: impl Into<String>) -> KafkaSinkBuilder {
        KafkaSinkBuilder::new(brokers.into(), topic.into())
    }

    /// A function that gives a new sink with these settings, for each run.
    pub fn into_maker(self) -> impl Fn() -> Self + Send + Sync {
        let settings = self.settings;
        move || Self { settings: settings.clone(), run: None }
    }

    /// Gives a function that refuses the records which a run would refuse for their times.
    pub async fn record_check(&self) -> Result<impl Fn(&Records) -> Result<()> + use<>> {
        let (settings, asked) = (self.settings.clone(), self.settings.clone());
        let target = unblock(move || asked.describe_target()).await?;
        Ok(move |records: &Records| settings.check_timestamps(&target, records))
    }

    fn run(&mut self) -> Result<&mut Run> {
        self.run.as_mut().ok_or_else(|| Error::new(ErrorKind::Bug, "the Kafka sink was used before it was opened"))
    }
}

impl Run {
    fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Transactions) -> Result<T> + Send + 'static) -> Task<T> {
        let transactions = self.transactions.clone();
        self.executor.spawn_blocking(move || work(&mut transactions.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Sink for KafkaSink {
    type Batch = Records;
    type State = KafkaSinkState;

    fn identity(&self) -> String {
        format!("kafka {}", self.settings.topic)
    }

    async fn check(&mut self, context: &SinkContext<Records>) -> Result<()> {
        if context.schema().format() != ValueFormat::Bytes && !context.has_transform() {
            return Err(refuse_decoded(context.schema().format()));
        }
        self.settings.transaction_timeout(context.interval())?;
        let settings = self.settings.clone();
        context.executor().spawn_blocking(move || settings.describe_target().map(drop)).await
    }

    fn address(&self) -> Option<Address> {
        Some(self.settings.cluster.address(&self.settings.topic))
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
                let group = settings.cluster.connection.consumer(&[("group.id", &id)])?;
                let glance = move || Ok(Mark::read(&group, &settings.topic, GLANCE).unwrap_or_default());
                context.executor().spawn_blocking(glance).await?
            }
        };
        let is_known =
            |mark: &Mark| last.is_some_and(|last| last.base == 0 || [last.base, last.pending].contains(&mark.token));
        Ok(found.filter(|mark| mark.has_written && !is_known(mark)).map(|_| {
            format!(
                "the group `{id}` marks a later commit to `{}`, by this job or by another with the same transactional_id",
                self.settings.topic
            )
        }))
    }

    async fn open(&mut self, last: Option<&KafkaSinkState>, context: &SinkContext<Records>) -> Result<()> {
        let (settings, run, kept) = (self.settings.clone(), context.clone(), last.map(|last| last.partitioning));
        let (transactional_id, is_new) = (settings.transactional_id(last, context)?, last.is_none());
        let open = move || {
            let target = settings.describe_target()?;
            let chosen = settings.partitioning.or(kept);
            let partitioning = chosen.map_or_else(|| choose(run.schema(), target.partitions), Ok)?;
            let (heartbeat, alarm) = Heartbeat::start(settings.clone())?;
            let heartbeat = Arc::new(heartbeat);
            let transactions = Transactions::init(
                settings,
                &transactional_id,
                run.interval(),
                heartbeat.clone(),
                target,
                partitioning,
            )?;
            let found = transactions.read_mark()?;
            let pending = found.map_or(NO_MARK, |mark| mark.token);
            Ok(Run {
                executor: run.executor().clone(),
                state: KafkaSinkState { transactional_id, partitioning, base: 0, pending },
                found,
                has_written: found.map_or(!is_new, |mark| mark.has_written),
                heartbeat,
                alarm: Some(alarm),
                transactions: Arc::new(Mutex::new(transactions)),
            })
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
        let cause = match self.run()?.found {
            Some(found) if found.token == prepared.pending => return Ok(Recovery::Committed),
            Some(found) if found.token == prepared.base => return Ok(Recovery::RolledBack),
            Some(_) => {
                "holds another mark: another job has the same transactional_id, or this checkpoint is not the newest"
            }
            None => "holds no mark: it expired, the group or the topic was deleted, or this is another cluster",
        };
        Ok(Recovery::Unknown(Error::failed(format!(
            "cannot tell whether the last transaction to `{}` was committed\nthe group `{}` {cause}",
            self.settings.topic, prepared.transactional_id
        ))))
    }

    async fn write(&mut self, batch: Records) -> Result<()> {
        if batch.values().data_type().is_nested() {
            return Err(Error::config("a Kafka sink writes bytes, and the transform gives decoded values")
                .with_help("have it encode them, and give `value` as bytes or strings"));
        }
        let run = self.run()?;
        run.has_written = true;
        run.call(|transactions| transactions.send(batch)).await
    }

    async fn prepare(&mut self) -> Result<KafkaSinkState> {
        let (run, token) = (self.run()?, fastrand::u128(1..NO_MARK));
        let mark = Mark { token, has_written: run.has_written };
        run.call(move |transactions| transactions.prepare(mark)).await?;
        run.state.base = std::mem::replace(&mut run.state.pending, token);
        Ok(run.state.clone())
    }

    async fn commit(&mut self, _: &KafkaSinkState) -> Result<()> {
        self.run()?.call(Transactions::commit).await
    }

    async fn abort(&mut self) {
        let Some(Run { executor, transactions, heartbeat, .. }) = self.run.take() else { return };
        // Dropping the producer blocks too.
        let abort = move || transactions.lock().unwrap_or_else(PoisonError::into_inner).abort();
        if let Ok(Err(error)) =
            executor.spawn_blocking(move || Ok(within_unless(GRACE, || heartbeat.is_down(), abort))).await
        {
            tracing::debug!("the transaction is left to the next run: {error}");
        }
    }
}

impl Settings {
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
                let job = format!("{} to {}", context.source_origin(), self.topic);
                Ok(format!("hybrid-source-{:016x}", twox_hash::XxHash64::oneshot(0, job.as_bytes())))
            }
        }
    }
}

fn choose(schema: &RecordSchema, partitions: i32) -> Result<Partitioning> {
    let Some(other) = schema.partition_counts()?.into_iter().find(|&count| count != partitions) else {
        return Ok(Partitioning::Keep);
    };
    tracing::info!(
        "the source has {other} partitions and the target {partitions}, so records are placed by their keys"
    );
    Ok(Partitioning::Key)
}

fn refuse_decoded(format: ValueFormat) -> Error {
    let columns = match format {
        ValueFormat::Json => {
            "where files hold decoded columns and the topic's messages are JSON, give their source encode = \"json\""
        }
        _ => "files that hold decoded columns cannot be encoded in the topic's format, and can go only to a files sink",
    };
    Error::config("a Kafka sink writes bytes as they came, and this job decodes its values")
        .with_help(format!("set value.format = \"bytes\"; {columns}"))
}
