use std::sync::Arc;
use std::time::Duration;

use super::protocol::{Protocol, Timing};
use super::rate::Throttle;
use super::retry::{Backoff, FailureObserver};
use super::saver::Saver;
use super::sections::{self, StoredSource};
use crate::event_time::{Marks, Tracker};
use crate::{
    Batch, Checkpoint, CheckpointStore, Encoded, Error, Executor, Pipeline, Rate, Result, Sink, Source, SourceContext,
    SourceStream, Watermarks,
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const MOST_READERS: usize = 1024;

/// The settings of one run. [`Source::stream`] makes it.
///
/// ```
/// use std::time::Duration;
///
/// use hybrid_source::{Result, Source, SourceStream};
///
/// async fn start<S: Source>(source: S) -> Result<SourceStream<S>> {
///     source.stream().parallelism(4).checkpoints("state").checkpoint_interval(Duration::from_secs(5)).start().await
/// }
/// ```
#[must_use = "call `start` to run the source"]
pub struct SourceStreamBuilder<S: Source> {
    pub(crate) source: Arc<S>,
    parallelism: Option<usize>,
    pub(crate) store: Option<CheckpointStore>,
    cache: Option<CheckpointStore>,
    pub(crate) from_number: Option<u64>,
    pub(crate) given: Option<Checkpoint>,
    schema: Option<<S::Batch as Batch>::Schema>,
    pub(crate) interval: Option<Duration>,
    patience: Duration,
    on_failure: Option<FailureObserver>,
    rate: Option<Rate>,
    watermarks: Option<Watermarks<S::Batch>>,
    pub(crate) executor: Option<Executor>,
}

impl<S: Source> SourceStreamBuilder<S> {
    pub(crate) fn new(source: S) -> Self {
        Self {
            source: Arc::new(source),
            parallelism: None,
            store: None,
            cache: None,
            from_number: None,
            given: None,
            schema: None,
            interval: None,
            patience: Duration::from_secs(300),
            on_failure: None,
            rate: None,
            watermarks: None,
            executor: None,
        }
    }

    /// The number of readers, from 1 to 1,024. The default is the number of cores. It may change between runs.
    pub fn parallelism(mut self, readers: usize) -> Self {
        self.parallelism = Some(readers);
        self
    }

    /// Resumes from the newest checkpoint in `store`, if it has one, and saves new ones there.
    /// Starting fences any earlier run that uses the same store.
    pub fn checkpoints(mut self, store: impl Into<CheckpointStore>) -> Self {
        self.store = Some(store.into());
        self
    }

    /// Where sources keep what saves a later run some work, such as the scan of an archive. The default is
    /// beside the [`checkpoints`](Self::checkpoints).
    pub fn cache(mut self, store: impl Into<CheckpointStore>) -> Self {
        self.cache = Some(store.into());
        self
    }

    /// Resumes from this checkpoint of the store instead of the newest. Records after it come again.
    pub fn from_checkpoint(mut self, number: u64) -> Self {
        self.from_number = Some(number);
        self
    }

    /// Resumes from a [snapshot](SourceStream::snapshot) that the caller kept, instead of from a store.
    pub fn restore(mut self, checkpoint: Checkpoint) -> Self {
        self.given = Some(checkpoint);
        self
    }

    /// Begins with this schema, such as [another stream's](SourceStream::schema), instead of
    /// sampling the data for one. A checkpoint's own schema comes first.
    pub fn schema(mut self, schema: <S::Batch as Batch>::Schema) -> Self {
        self.schema = Some(schema);
        self
    }

    /// How often [`CheckpointDue`](crate::Event::CheckpointDue) comes. The default is 10 seconds
    /// with a store, and never without one. A sink may have [its own](Sink::default_interval).
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.interval = Some(interval);
        self
    }

    /// How long to keep trying while something is [`Unavailable`](crate::ErrorKind::Unavailable).
    /// The default is five minutes. Failures in [`start`](Self::start) are reported at once.
    pub fn retry_for(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Tells `observer` of each failure after the start, and how long it is until the next try, if
    /// there is to be one. It must not block.
    pub fn on_failure(mut self, observer: impl Fn(&Error, Option<Duration>) + Send + Sync + 'static) -> Self {
        self.on_failure = Some(Arc::new(observer));
        self
    }

    /// Limits how fast batches are handed on. The default is no limit.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.rate = Some(rate);
        self
    }

    /// Yields [watermarks](crate::Event::Watermark) between batches, and reads history in step with them.
    pub fn watermarks(mut self, watermarks: Watermarks<S::Batch>) -> Self {
        self.watermarks = Some(watermarks);
        self
    }

    /// The spawner and clock. The default is the Tokio runtime in which the stream starts.
    pub fn executor(mut self, executor: Executor) -> Self {
        self.executor = Some(executor);
        self
    }

    /// Whether it has been given a store of [`checkpoints`](Self::checkpoints).
    pub fn has_checkpoints(&self) -> bool {
        self.store.is_some()
    }

    /// Writes the records to `sink`, each once, in place of handing them on as a stream.
    pub fn sink<K: Sink<Batch = S::Batch>>(mut self, sink: K) -> Pipeline<S, K> {
        let has_sinks_interval = self.interval.is_none() && sink.default_interval().is_some();
        self.interval.get_or_insert(sink.default_interval().unwrap_or(DEFAULT_INTERVAL));
        Pipeline::new(self, sink, has_sinks_interval)
    }

    /// Restores or creates the state, and returns the stream. With a store, the starting positions
    /// are saved before this returns.
    pub async fn start(mut self) -> Result<SourceStream<S>> {
        let parallelism = self.validate()?;
        let executor = self.executor.take().map_or_else(Executor::tokio, Ok)?;

        let mut state = self.peek().await?;
        let accept = |state: &Checkpoint| {
            sections::check_identity(state, &*self.source)?;
            self.store.iter().try_for_each(|_| sections::check_has_no_sink(state))
        };
        accept(&state)?;
        // Before the claim, so that a run which cannot work does not fence one that does.
        let mut schema = self.agree_on_schema(&state).await?;
        let mut saver = None;
        if let Some(store) = &self.store {
            let (writer, claimed) = store.claim(self.from_number, accept).await?;
            if !sections::same_schema(&state, &claimed) {
                schema = self.agree_on_schema(&claimed).await?;
            }
            state = claimed;
            saver = Some(Saver::new(writer, executor.clone(), self.backoff()));
        }

        let mut stream = self.open(state, SourceContext::new(schema, executor, parallelism), saver).await?;
        if self.store.is_some() {
            stream.checkpoint().await?;
        }
        Ok(stream)
    }

    /// A stream that leaves the store to its caller.
    pub(crate) async fn resume(&self, state: Checkpoint, context: SourceContext<S::Batch>) -> Result<SourceStream<S>> {
        self.open(state, context, None).await
    }

    async fn open(
        &self,
        mut state: Checkpoint,
        context: SourceContext<S::Batch>,
        saver: Option<Saver>,
    ) -> Result<SourceStream<S>> {
        let context = context.timed_by(self.watermarks.as_ref()).caching_in(self.cache.clone().or(self.store.clone()));
        let marks = state.get(sections::WATERMARK)?;
        // A run without watermarks would let these go stale.
        state.remove(sections::WATERMARK);
        let stored = StoredSource::of(&state)?;
        let marks = marks.unwrap_or_else(if stored.is_some() { Marks::unknown } else { Marks::fresh });
        let timing = self.watermarks.clone().map(|strategy| Timing::new(Tracker::new(strategy, marks)));
        let files = state.take_files();
        let (enumerator, splits) = match stored {
            Some(stored) => {
                let splits = stored.splits().iter().map(Encoded::decode).collect::<Result<_, _>>()?;
                let context = context.with_files(files);
                (self.source.restore_enumerator(stored.enumerator().decode()?, &context).await?, splits)
            }
            None => (self.source.create_enumerator(None, &context).await?, Vec::new()),
        };
        sections::clear_source(&mut state)?;
        sections::set_identity(&mut state, self.source.identity())?;

        let interval = self.interval.or(self.store.as_ref().map(|_| DEFAULT_INTERVAL));
        let protocol = Protocol::start(self.source.clone(), context, enumerator, splits, self.backoff(), timing)?;
        Ok(SourceStream::new(protocol, state, saver, interval, Throttle::new(self.rate)))
    }

    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.patience, self.on_failure.clone())
    }

    pub(crate) fn validate(&self) -> Result<usize> {
        self.watermarks.iter().try_for_each(Watermarks::validate)?;
        if self.given.is_some() && self.store.is_some() {
            return Err(Error::config("a stream resumes from `restore` or from `checkpoints`, not from both"));
        }
        if self.from_number.is_some() && self.store.is_none() {
            return Err(Error::config("cannot resume from a numbered checkpoint without a checkpoint store"));
        }
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS);
        match self.parallelism.unwrap_or_else(cores) {
            readers @ 1..=MOST_READERS => Ok(readers),
            readers => Err(Error::config(format!("parallelism is {readers}, and must be from 1 to {MOST_READERS}"))),
        }
    }

    pub(crate) async fn peek(&mut self) -> Result<Checkpoint> {
        Ok(match (&self.store, self.from_number) {
            (Some(store), Some(number)) => store.load(number).await?,
            (Some(store), None) => store.latest().await?.unwrap_or_default().1,
            (None, _) => self.given.take().unwrap_or_default(),
        })
    }

    pub(crate) async fn agree_on_schema(&self, state: &Checkpoint) -> Result<<S::Batch as Batch>::Schema> {
        let mut schema =
            sections::stored_schema::<S::Batch>(state)?.or_else(|| self.schema.clone()).unwrap_or_default();
        self.watermarks.iter().for_each(|watermarks| (watermarks.require_times)(&mut schema));
        self.source.declare(&mut schema)?;
        self.source.prepare(&mut schema).await?;
        Ok(schema)
    }
}
