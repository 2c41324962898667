//! A pipeline from one recovery to its end, or to its next failure.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures::future::poll_fn;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};

use super::journal::{Journal, SinkSection, behind_the_output};
use super::{Pipeline, PipelineEvent, Recovery, Sink, SinkContext, apply_transform};
use crate::driver::sections::SINK;
use crate::driver::{Backoff, notify_or_warn};
use crate::{Batch, Checkpoint, Encoded, Error, Event, Result, Source, SourceStream, StoredSource, Task};

const REPORT_EVERY: Duration = Duration::from_millis(250);

pub(super) type Stop<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send + 'a)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finished,
    Stopped,
}

pub(super) struct Failure {
    pub(super) error: Error,
    /// The stream has already been patient with it, or the job was ending anyway.
    pub(super) is_final: bool,
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), is_final: false }
    }
}

pub(super) struct Session<'a, S: Source, K> {
    pub(super) pipeline: &'a mut Pipeline<S, K>,
    pub(super) journal: &'a mut Journal,
    pub(super) context: &'a mut SinkContext<S::Batch>,
    pub(super) backoff: &'a mut Backoff,
}

struct Flow<S: Source> {
    stream: SourceStream<S>,
    transforming: FuturesOrdered<Task<S::Batch>>,
    /// The snapshot up to which the output is committed, and the sink's state then.
    committed: Option<(Checkpoint, Encoded)>,
    has_records: bool,
    late_records: u64,
}

enum Input<B> {
    Stop,
    Report,
    SinkFailed(Error),
    Transformed(Result<B>),
    Source(Option<Result<Event<B>>>),
}

impl<S: Source, K: Sink<Batch = S::Batch>> Session<'_, S, K> {
    pub(super) async fn run(
        mut self,
        mut stop: Pin<&mut (dyn Future<Output = ()> + Send + '_)>,
    ) -> Result<Ending, Failure> {
        let mut flow = self.recover().await?;
        let (executor, most) = (self.context.executor().clone(), self.context.parallelism());
        let mut report = self.pipeline.observer.as_ref().map(|_| executor.sleep(Duration::ZERO));
        let mut sink_failure = self.pipeline.sink.failure();
        let ending = loop {
            let input = poll_fn(|cx| {
                if stop.poll_unpin(cx).is_ready() {
                    return Poll::Ready(Input::Stop);
                }
                if let Poll::Ready(error) = sink_failure.poll_unpin(cx) {
                    return Poll::Ready(Input::SinkFailed(error));
                }
                if report.as_mut().is_some_and(|report| report.poll_unpin(cx).is_ready()) {
                    return Poll::Ready(Input::Report);
                }
                match flow.transforming.poll_next_unpin(cx) {
                    Poll::Ready(Some(batch)) => Poll::Ready(Input::Transformed(batch)),
                    _ if flow.transforming.len() >= most => Poll::Pending,
                    _ => flow.stream.poll_next_unpin(cx).map(Input::Source),
                }
            });
            match input.await {
                Input::Stop => break Ok(Ending::Stopped),
                Input::Report => {
                    self.pipeline.report(PipelineEvent::Backlog(flow.stream.backlog()));
                    self.pipeline.report(PipelineEvent::SplitBacklogs(flow.stream.split_backlogs()));
                    report = Some(executor.sleep(REPORT_EVERY));
                }
                Input::SinkFailed(error) => return Err(error.into()),
                Input::Transformed(batch) => self.write(batch?).await?,
                Input::Source(None) => break Ok(Ending::Finished),
                Input::Source(Some(Err(error))) => break Err(error),
                Input::Source(Some(Ok(event))) => self.handle(event, &mut flow).await?,
            }
        };
        // What came before an error in the input is committed too, so that the job resumes at the error.
        let error = match (self.finish(&mut flow).await, ending) {
            (Ok(()), Ok(ending)) => return Ok(ending),
            (Err(error), Ok(ending)) => return Err(Failure { error, is_final: ending == Ending::Stopped }),
            (Ok(()), Err(error)) => error,
            (Err(later), Err(error)) => {
                tracing::warn!("no last checkpoint was taken: {}", later.message());
                error
            }
        };
        Err(Failure { error, is_final: true })
    }

    /// The first checkpoint has no records and is settled, so a sink that tells its commits apart by
    /// a mark can leave a new one, whatever became of the old.
    async fn recover(&mut self) -> Result<Flow<S>> {
        let Pipeline { sink, settings, .. } = &mut *self.pipeline;
        let mut from = self.journal.last.clone();
        let section = SinkSection::of(&from, &sink.identity())?;
        self.context.files = from.files().cloned().collect();
        self.context.is_new = section.is_none();
        self.context.job = section.as_ref().map_or(self.context.job, |section| section.job);
        let state: Option<K::State> = section.as_ref().map(|section| K::load_state(&section.state)).transpose()?;
        sink.open(state.as_ref(), self.context).await?;
        match sink.is_ahead(state.as_ref(), self.context).await? {
            Some(reason) if settings.from_number.is_some() => {
                tracing::warn!("{reason}; its later records are written again")
            }
            Some(reason) => return Err(behind_the_output(&reason, state.map(|_| self.journal.number))),
            None => {}
        }
        if let Some((prepared, base)) = state.zip(section.and_then(|section| section.base)) {
            match sink.recover(&prepared).await? {
                Recovery::Committed => {}
                Recovery::Unknown(error) if settings.from_number.is_none() => {
                    return Err(error.with_help(format!(
                        "undo the cause, or go on with `--from-checkpoint {}`, which may repeat the records of one checkpoint",
                        self.journal.number
                    )));
                }
                Recovery::Unknown(error) => {
                    tracing::warn!("{}; its records are written again", error.message());
                    from = Checkpoint::from_bytes(&base)?;
                }
                Recovery::RolledBack => from = Checkpoint::from_bytes(&base)?,
            }
        }
        if !from.is_empty() {
            // The checkpoint around a base has its files.
            from.add_files(self.journal.last.files().cloned());
            // Or each base would hold the one before it.
            from.set(SINK, &())?;
        }
        let stream = settings.resume(from, self.context.run.clone()).await?;
        let mut flow =
            Flow { stream, transforming: FuturesOrdered::new(), committed: None, has_records: false, late_records: 0 };
        let snapshot = self.commit(&mut flow).await?;
        self.pipeline.settings.from_number = None;
        self.pipeline.report(PipelineEvent::Started { from: &snapshot, schema: flow.stream.schema() });
        // A stream with no store of its own begins by asking for the checkpoint just taken.
        match flow.stream.next().await.transpose()? {
            Some(Event::CheckpointDue) => Ok(flow),
            _ => Err(Error::bug("a stream gave records before its first checkpoint")),
        }
    }

    async fn handle(&mut self, event: Event<S::Batch>, flow: &mut Flow<S>) -> Result<()> {
        let late = flow.stream.late_records();
        if late > flow.late_records {
            self.pipeline.report(PipelineEvent::Late(late - std::mem::replace(&mut flow.late_records, late)));
        }
        flow.has_records |= matches!(event, Event::Batch(_));
        match (event, self.pipeline.transform.clone()) {
            (Event::Batch(batch), Some(transform)) => {
                let change = move || apply_transform(&*transform, batch);
                flow.transforming.push_back(self.context.executor().spawn_blocking(change));
            }
            (Event::Batch(batch), None) => self.write(batch).await?,
            (Event::CheckpointDue, _) => {
                let snapshot = self.commit(flow).await?;
                // An empty commit does not show that the trouble has passed.
                if flow.has_records {
                    self.backoff.reset();
                }
                notify_or_warn(&*self.pipeline.settings.source, &snapshot).await;
            }
            (Event::Switched(switch), _) => self.pipeline.report(PipelineEvent::Switched(switch)),
            (Event::Watermark(time), _) => self.pipeline.report(PipelineEvent::Watermark(time)),
        }
        Ok(())
    }

    async fn write(&mut self, batch: S::Batch) -> Result<()> {
        if !batch.is_empty() {
            let (records, bytes) = (batch.len(), batch.data_size());
            self.pipeline.sink.write(batch).await?;
            self.pipeline.report(PipelineEvent::Written { records, bytes });
        }
        Ok(())
    }

    async fn commit(&mut self, flow: &mut Flow<S>) -> Result<Checkpoint> {
        let (began, snapshot) = (self.context.executor().now(), flow.stream.light_snapshot()?);
        while let Some(batch) = flow.transforming.next().await {
            self.write(batch?).await?;
        }
        if !self.context.has_transform
            && let Some(positions) = StoredSource::of(&snapshot)?
        {
            self.pipeline.sink.cover(self.pipeline.settings.source.coverage(&positions)?);
        }
        let prepared = self.pipeline.sink.prepare().await?;
        let state = K::store_state(&prepared)?;
        let (mut saved, mut section) = (snapshot.clone(), self.settled(state.clone()));
        saved.add_files(self.pipeline.sink.files());
        if let Some((mut base, _)) = flow.committed.take() {
            saved.add_files(base.take_files());
            section.base = Some(base.to_bytes().into());
        }
        self.journal.save(saved, &section).await?;
        self.pipeline.sink.commit(&prepared).await?;
        tracing::debug!("committed checkpoint {}", self.journal.number);
        self.pipeline.report(PipelineEvent::Committed { took: self.context.executor().now() - began, at: &snapshot });
        flow.committed = Some((snapshot.clone(), state));
        Ok(snapshot)
    }

    /// Leaves no commit in doubt, so that the next run needs nothing of the output, however late it comes.
    async fn finish(&mut self, flow: &mut Flow<S>) -> Result<()> {
        let is_committed =
            flow.committed.as_ref().map(|(snapshot, _)| snapshot) == Some(&flow.stream.light_snapshot()?);
        if !is_committed {
            self.commit(flow).await?;
        }
        let Some((snapshot, state)) = flow.committed.take() else { return Ok(()) };
        let mut saved = snapshot.clone();
        saved.add_files(self.pipeline.sink.files());
        self.journal.save(saved, &self.settled(state)).await?;
        flow.stream.notify_committed(snapshot).await
    }

    fn settled(&self, state: Encoded) -> SinkSection {
        SinkSection { identity: self.pipeline.sink.identity(), job: self.context.job, state, base: None }
    }
}
