use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, pending, select};

use super::journal::{Journal, SinkSection, Store, behind_the_output};
use super::session::{Ending, Session, Stop};
use super::{Sink, SinkContext};
use crate::driver::sections;
use crate::{
    Backlog, Batch, Boundedness, Checkpoint, Error, Executor, Result, Source, SourceContext, SourceStreamBuilder,
    SplitId, Switch,
};

pub(super) type Transform<B> = Arc<dyn Fn(B) -> Result<B> + Send + Sync>;
type Observer<B> = Box<dyn FnMut(PipelineEvent<'_, B>) + Send>;

/// What a [`Pipeline`] reports as it runs.
#[non_exhaustive]
pub enum PipelineEvent<'a, B: Batch> {
    /// It has recovered, at its start or after a failure. What was written and not committed comes again.
    #[non_exhaustive]
    Started {
        /// The positions from which it reads on.
        from: &'a Checkpoint,
        /// The schema that the sources agreed on.
        schema: &'a B::Schema,
    },
    /// The sink has taken a batch.
    #[non_exhaustive]
    Written {
        /// How many records it had.
        records: usize,
        /// Its [`data_size`](Batch::data_size).
        bytes: usize,
    },
    /// All that was written shows now.
    #[non_exhaustive]
    Committed {
        /// How long it took to prepare, save and commit.
        took: Duration,
        /// The source's state at the commit.
        at: &'a Checkpoint,
    },
    /// A [`HybridSource`](crate::HybridSource) has moved to another source.
    Switched(Switch),
    /// The source's [watermark](crate::Event::Watermark) has moved.
    Watermark(i64),
    /// So many more records were older than the watermark. They are written like any other.
    Late(u64),
    /// What the current source has left. It comes a few times a second.
    Backlog(Backlog),
    /// The same for [each split](crate::SourceStream::split_backlogs) that is being read.
    SplitBacklogs(Vec<(SplitId, Backlog)>),
}

/// Joins a source to a [`Sink`], so that each record is output once through any crash.
/// [`SourceStreamBuilder::sink`] makes it.
///
/// ```
/// use hybrid_source::{Result, Sink, Source};
///
/// async fn copy<S: Source>(source: S, sink: impl Sink<Batch = S::Batch>) -> Result<()> {
///     source.stream().checkpoints("state").sink(sink).run().await
/// }
/// ```
#[must_use = "call `run` to run the pipeline"]
pub struct Pipeline<S: Source, K> {
    pub(super) settings: SourceStreamBuilder<S>,
    pub(super) sink: K,
    pub(super) transform: Option<Transform<S::Batch>>,
    pub(super) observer: Option<Observer<S::Batch>>,
    has_sinks_interval: bool,
}

impl<S: Source, K: Sink<Batch = S::Batch>> Pipeline<S, K> {
    pub(crate) fn new(settings: SourceStreamBuilder<S>, sink: K, has_sinks_interval: bool) -> Self {
        Self { settings, sink, transform: None, observer: None, has_sinks_interval }
    }

    /// Changes each batch, after any earlier transform. Batches are changed in parallel and written
    /// in order. It may see a record twice, so it should keep no state and have no other effect.
    ///
    /// If it fails, the job stops with the record's place, and nothing since the last checkpoint is committed.
    pub fn transform(mut self, change: impl Fn(S::Batch) -> Result<S::Batch> + Send + Sync + 'static) -> Self {
        self.transform = Some(match self.transform.take() {
            Some(earlier) => Arc::new(move |batch| change(earlier(batch)?)),
            None => Arc::new(change),
        });
        self
    }

    /// Reports progress to `observer`, which must not block. It replaces any earlier one.
    pub fn observe(mut self, observer: impl FnMut(PipelineEvent<'_, S::Batch>) + Send + 'static) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Runs to the source's end. Dropping the future is as safe as a crash.
    pub async fn run(self) -> Result<()> {
        self.run_until(pending::<()>()).await.map(drop)
    }

    /// Runs until the source ends, or until `stop` completes, and commits what it has read by then.
    /// The result is the output of `stop`, if that came first.
    pub async fn run_until<T>(mut self, stop: impl Future<Output = T> + Send) -> Result<Option<T>>
    where
        T: Send,
    {
        let mut output = None;
        let ending = self.run_to_ending(pin!(stop.map(|stopped| output = Some(stopped)))).await?;
        Ok(output.filter(|_| ending == Ending::Stopped))
    }

    /// Makes the checks with which a run begins, the sink's included. It writes nothing, and fences no run.
    pub async fn check(mut self) -> Result<()> {
        self.checked().await.map(drop)
    }

    async fn run_to_ending(&mut self, mut stop: Stop<'_>) -> Result<Ending> {
        let (mut journal, mut context) = match select(pin!(self.claim()), &mut stop).await {
            Either::Left((claimed, _)) => claimed?,
            Either::Right(_) => return Ok(Ending::Stopped),
        };
        if self.has_sinks_interval && self.settings.source.boundedness() == Boundedness::Unbounded {
            let seconds = context.interval().as_secs();
            tracing::info!(
                "output appears at each checkpoint: every {seconds} seconds by default, and at a clean stop"
            );
        }
        let (executor, mut backoff) = (context.executor().clone(), self.settings.backoff());
        loop {
            context.claim = journal.number;
            let session =
                Session { pipeline: self, journal: &mut journal, context: &mut context, backoff: &mut backoff };
            let failure = match session.run(stop.as_mut()).await {
                Ok(ending) => return Ok(ending),
                Err(failure) => failure,
            };
            self.sink.abort().await;
            let error = journal.explain(failure.error).await;
            if failure.is_final {
                return Err(error);
            }
            let rest = executor.sleep(backoff.after(error.clone(), executor.now())?);
            // Success would say that all that was read is committed.
            if let Either::Right(_) = select(rest, &mut stop).await {
                return Err(error);
            }
            journal.claim_again().await?;
        }
    }

    /// The checkpoint to resume from, and the run's context.
    async fn checked(&mut self) -> Result<(Checkpoint, SinkContext<S::Batch>)> {
        let Self { settings, sink, transform, .. } = self;
        if settings.given.is_some() {
            return Err(Error::config("a pipeline resumes from `checkpoints`, and not from `restore`"));
        }
        let parallelism = settings.validate()?;
        let executor = settings.executor.take().map_or_else(Executor::tokio, Ok)?;
        let state = settings.peek().await?;
        sections::check_identity(&state, &*settings.source)?;
        let job = SinkSection::of(&state, &sink.identity())?.map(|section| section.job);
        let context = SinkContext {
            run: SourceContext::new(settings.agree_on_schema(&state).await?, executor, parallelism),
            source: settings.source.origin().into(),
            interval: settings.interval.unwrap_or_default(),
            job: job.unwrap_or_else(|| fastrand::u128(..)),
            is_new: job.is_none(),
            has_transform: transform.is_some(),
            claim: 0,
            files: Arc::default(),
        };
        sink.check(&context).await?;
        if let Some(output) = sink.address() {
            settings.source.avoid(&output, context.job)?;
        }
        self.refuse_if_behind(&state, &context).await?;
        Ok((state, context))
    }

    async fn refuse_if_behind(&mut self, state: &Checkpoint, context: &SinkContext<S::Batch>) -> Result<()> {
        let section = SinkSection::of(state, &self.sink.identity())?;
        let last: Option<K::State> = section.map(|section| K::load_state(&section.state)).transpose()?;
        let reason = self.sink.is_ahead(last.as_ref(), context).await?;
        let Some(reason) = reason.filter(|_| self.settings.from_number.is_none()) else { return Ok(()) };
        let newest = match &self.settings.store {
            Some(store) => store.latest().await?,
            None => None,
        };
        match newest {
            // A run that is alive has saved since, and it saves before it commits.
            Some((_, newest)) if newest != *state => Ok(()),
            newest => Err(behind_the_output(&reason, last.and(newest).map(|(number, _)| number))),
        }
    }

    async fn claim(&mut self) -> Result<(Journal, SinkContext<S::Batch>)> {
        // Before the claim, so that a run which cannot work does not fence one that does.
        let (state, mut context) = self.checked().await?;
        let Self { settings, sink, .. } = self;
        let Some(store) = &settings.store else { return Ok((Journal::new(None, state), context)) };
        let (source, writes) = (settings.source.clone(), sink.identity());
        let accept = |state: &Checkpoint| {
            sections::check_identity(state, &*source)?;
            SinkSection::of(state, &writes).map(drop)
        };
        let (writer, claimed) = store.claim(settings.from_number, accept).await?;
        if !sections::same_schema(&state, &claimed) {
            let schema = settings.agree_on_schema(&claimed).await?;
            context.run = SourceContext::new(schema, context.executor().clone(), context.parallelism());
        }
        let (executor, backoff) = (context.executor().clone(), settings.backoff());
        Ok((Journal::new(Some(Store { folder: store.clone(), writer, executor, backoff }), claimed), context))
    }

    pub(super) fn report(&mut self, event: PipelineEvent<'_, S::Batch>) {
        if let Some(observer) = &mut self.observer {
            observer(event);
        }
    }
}
