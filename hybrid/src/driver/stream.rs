use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, Stream};

use super::protocol::Protocol;
use super::rate::Throttle;
use super::saver::{self, Save, Saver};
use super::sections;
use crate::event_time::Tracker;
use crate::{AckStream, Backlog, Batch, Checkpoint, Error, Executor, Result, Source, SplitId, Switch, Versioned};

/// What a [`SourceStream`] yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<B> {
    /// Records of one split. Every later checkpoint counts them as delivered.
    Batch(B),
    /// Time to make the output durable, and then to [`checkpoint`](SourceStream::checkpoint).
    /// It comes at each interval, after a switch, and before the end.
    CheckpointDue,
    /// A [`HybridSource`](crate::HybridSource) has moved to another source.
    Switched(Switch),
    /// No record that is still to come should be older than this, in milliseconds since 1970. One
    /// that is, is late: it is handed on, counted and warned of.
    ///
    /// It comes only with [`watermarks`](crate::SourceStreamBuilder::watermarks). It rises, resumes
    /// from its checkpoint, and is `i64::MAX` at the source's end, which a checkpoint does not keep.
    Watermark(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// The source has ended, and the last save may still be under way.
    Draining,
    Over,
}

/// A running source, as a [`Stream`] of [`Event`]s. It ends after its first error.
///
/// `next()` is cancel-safe. Dropping the stream stops its readers; saves already begun go on.
///
/// ```
/// use futures::TryStreamExt;
/// use hybrid_source::{Batch, Event, Result, Source, SourceStream};
///
/// async fn print_sizes<S: Source>(mut stream: SourceStream<S>) -> Result<()> {
///     while let Some(event) = stream.try_next().await? {
///         match event {
///             Event::Batch(batch) => println!("{} records", batch.len()),
///             Event::CheckpointDue => _ = stream.checkpoint().await?,
///             _ => {}
///         }
///     }
///     Ok(())
/// }
/// ```
#[must_use = "a stream reads nothing until it is polled"]
pub struct SourceStream<S: Source> {
    protocol: Box<Protocol<S>>,
    /// Every section but the source's and the schema's.
    sections: Checkpoint,
    saver: Option<Saver>,
    timer: Option<Timer>,
    throttle: Throttle,
    phase: Phase,
}

struct Timer {
    interval: Duration,
    due_at: Duration,
    sleep: Option<BoxFuture<'static, ()>>,
    /// The next interval counts from the next poll, so that a slow save cannot starve the readers.
    fired: bool,
}

impl<S: Source> SourceStream<S> {
    pub(super) fn new(
        protocol: Protocol<S>,
        sections: Checkpoint,
        saver: Option<Saver>,
        interval: Option<Duration>,
        throttle: Throttle,
    ) -> Self {
        // Without a store, the caller has yet to keep the starting positions.
        let timer =
            interval.map(|interval| Timer { interval, due_at: Duration::ZERO, sleep: None, fired: saver.is_some() });
        Self { protocol: Box::new(protocol), sections, saver, timer, throttle, phase: Phase::Reading }
    }

    /// Takes the state now, and saves it in the background. The result is the checkpoint's number.
    ///
    /// Saves run in order. If the future is dropped, the save goes on, and the stream reports its
    /// failure. This still works after an error in the input, to keep the progress made before it.
    pub fn checkpoint(&mut self) -> impl Future<Output = Result<u64>> + Send + use<S> {
        let save = self.capture().and_then(|encode| self.save(encode));
        async move { save?.await }
    }

    pub(crate) fn save(&mut self, encode: impl FnOnce() -> Result<Checkpoint> + Send + 'static) -> Result<Save> {
        match &mut self.saver {
            Some(saver) => Ok(saver.save(self.protocol.source().clone(), encode)),
            None => Err(Error::config("this stream has no checkpoint store")
                .with_help("give it one with `checkpoints`, or keep the result of `snapshot` yourself")),
        }
    }

    /// Tells the source that all before a [snapshot](Self::snapshot) is safely out, so that Kafka
    /// commits its group. [`checkpoint`](Self::checkpoint) does this too, and only warns if it fails.
    pub fn notify_committed(&self, snapshot: Checkpoint) -> impl Future<Output = Result<()>> + Send + use<S> {
        let source = self.protocol.source().clone();
        async move { saver::notify(&*source, &snapshot).await }
    }

    /// Hands the checkpoints over to a stream whose records are acknowledged, in any order.
    pub fn with_acks(self) -> AckStream<S> {
        AckStream::new(self)
    }

    pub(crate) fn has_store(&self) -> bool {
        self.saver.is_some()
    }

    pub(crate) fn executor(&self) -> &Executor {
        self.protocol.context().executor()
    }

    /// The state as of the last batch, for the caller to keep, such as in its own transaction.
    /// Give it to [`restore`](crate::SourceStreamBuilder::restore) to go on from here.
    pub fn snapshot(&self) -> Result<Checkpoint> {
        Ok(self.light_snapshot()?.with_files_inside()?)
    }

    /// The same, but a large state stays in its [files](Checkpoint::files), so the bytes are not enough for a restore.
    pub fn light_snapshot(&self) -> Result<Checkpoint> {
        self.capture()?()
    }

    /// Keeps the caller's own state in every later checkpoint, so that it agrees with the position.
    pub fn attach<T: Versioned>(&mut self, name: &str, state: &T) -> Result<()> {
        sections::attach(&mut self.sections, name, state)
    }

    /// What was last [attached](Self::attach) under `name`, in this run or before its restore. It is an error if
    /// the type's fields have changed since, and its version has not.
    pub fn attached<T: Versioned>(&self, name: &str) -> Result<Option<T>> {
        sections::attached(&self.sections, name)
    }

    /// The schema that the sources agreed on.
    pub fn schema(&self) -> &<S::Batch as Batch>::Schema {
        self.protocol.context().schema()
    }

    /// The source that it runs.
    pub fn source(&self) -> &S {
        self.protocol.source()
    }

    /// An estimate of what the current source has yet to deliver.
    pub fn backlog(&self) -> Backlog {
        self.protocol.backlog()
    }

    /// The same for each split that a reader holds, where the readers tell.
    pub fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        self.protocol.split_backlogs()
    }

    /// How many records of this run were older than the watermark.
    pub fn late_records(&self) -> u64 {
        self.protocol.tracker().map_or(0, Tracker::late)
    }

    /// The split that holds the watermark back, and how far the watermark would be if only the fastest counted.
    pub fn slowest_split(&self) -> Option<(SplitId, i64)> {
        self.protocol.tracker()?.slowest()
    }

    /// Stops the readers, and waits for the saves already begun. It takes no checkpoint.
    pub async fn close(self) -> Result<()> {
        drop(self.protocol);
        match &self.saver {
            Some(saver) => saver.last().await.map(drop),
            None => Ok(()),
        }
    }

    fn capture(&self) -> Result<impl FnOnce() -> Result<Checkpoint> + Send + use<S>> {
        let (state, splits) = self.protocol.snapshot()?;
        let mut checkpoint = self.sections.clone();
        checkpoint.add_files(self.protocol.files());
        // A schema may grow as records are read.
        sections::set_schema(&mut checkpoint, self.schema())?;
        let marks = self.protocol.tracker().map(Tracker::marks);
        Ok(move || {
            sections::set_source(&mut checkpoint, &state, &splits)?;
            marks.iter().try_for_each(|marks| checkpoint.set(sections::WATERMARK, marks))?;
            Ok(checkpoint)
        })
    }

    fn poll_saves(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        match &mut self.saver {
            Some(saver) => saver.poll_failure(cx).map(|failure| failure.map_or(Ok(()), Err)),
            None => Poll::Ready(Ok(())),
        }
    }

    fn checkpoint_is_due(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(timer) = &mut self.timer else { return false };
        let executor = self.protocol.context().executor();
        let now = executor.now();
        if std::mem::take(&mut timer.fired) {
            timer.due_at = now.saturating_add(timer.interval);
            timer.sleep = None;
        } else if now >= timer.due_at {
            timer.fired = true;
            return true;
        }
        let sleep = timer.sleep.get_or_insert_with(|| executor.sleep(timer.due_at - now));
        if sleep.poll_unpin(cx).is_ready() {
            timer.due_at = now;
            cx.waker().wake_by_ref();
        }
        false
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event<S::Batch>>>> {
        let saved = self.poll_saves(cx)?;
        if self.phase == Phase::Draining {
            return saved.map(|()| Ok(None));
        }
        if saved.is_ready() && self.checkpoint_is_due(cx) {
            return Poll::Ready(Ok(Some(Event::CheckpointDue)));
        }
        if self.throttle.poll_ready(cx).is_pending() {
            // The enumerator goes on watching the source, so that the backlog stays true.
            while self.protocol.poll_background(cx)? {}
            return Poll::Pending;
        }
        let event = ready!(self.protocol.poll_next(cx))?;
        if let Some(Event::Batch(batch)) = &event {
            self.throttle.charge(batch, self.protocol.context().executor());
        }
        Poll::Ready(Ok(match (event, &mut self.timer) {
            (None, Some(_)) => {
                self.phase = Phase::Draining;
                Some(Event::CheckpointDue)
            }
            (Some(Event::Switched(switch)), Some(timer)) => {
                (timer.due_at, timer.fired) = (Duration::ZERO, false);
                Some(Event::Switched(switch))
            }
            (event, _) => event,
        }))
    }
}

impl<S: Source> Stream for SourceStream<S> {
    type Item = Result<Event<S::Batch>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.phase == Phase::Over {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_event(cx)).transpose();
        if !matches!(item, Some(Ok(_))) {
            self.phase = Phase::Over;
        }
        Poll::Ready(item)
    }
}
