use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Backlog, Outlook, ReaderId, Result, SourceEvent, Split, SplitId, StateFile, Switch, Unread, Versioned};

/// Finds splits and assigns them. It is a state machine: it does no I/O and reads no clock.
///
/// | When | Calls, in order |
/// |---|---|
/// | A first run | `start`, then `add_reader` for each reader |
/// | A restore | `add_splits_back`, `start`, then `add_reader` for each reader |
/// | A reader fails | `add_splits_back`, then `add_reader` for its replacement |
///
/// All readers exist at all times, so it may assign to any that has not ended.
pub trait SplitEnumerator: Sized + Send + 'static {
    /// The source's split.
    type Split: Split;
    /// What it keeps in a checkpoint. This must include the splits that it has not assigned.
    type State: Versioned;

    /// Called once.
    fn start(&mut self, _context: &mut EnumeratorContext<Self>) -> Result<()> {
        Ok(())
    }

    /// A reader has started, or started again. It remembers nothing that was signalled before.
    fn add_reader(&mut self, _reader: ReaderId, _context: &mut EnumeratorContext<Self>) -> Result<()> {
        Ok(())
    }

    /// A reader has room for a split.
    fn handle_split_request(&mut self, _reader: ReaderId, _context: &mut EnumeratorContext<Self>) -> Result<()> {
        Ok(())
    }

    /// Takes back unfinished splits, at their positions. It must assign them again or keep them.
    fn add_splits_back(&mut self, splits: Vec<Self::Split>, context: &mut EnumeratorContext<Self>) -> Result<()>;

    /// A reader has read a split to its end.
    fn handle_finished_split(&mut self, _split: Self::Split, _context: &mut EnumeratorContext<Self>) -> Result<()> {
        Ok(())
    }

    /// An event from a reader.
    fn handle_source_event(
        &mut self,
        _reader: ReaderId,
        _event: SourceEvent,
        _context: &mut EnumeratorContext<Self>,
    ) -> Result<()> {
        Ok(())
    }

    /// The splits that it holds. The driver uses them to prove that each split has one owner.
    fn pending_splits(&self) -> Vec<SplitId>;

    /// Its state as of now.
    fn snapshot(&self) -> Result<Self::State>;

    /// The files that its last [snapshot](Self::snapshot) names. A restore finds them in
    /// [`SourceContext::files`](crate::SourceContext::files).
    fn files(&self) -> Vec<StateFile> {
        Vec::new()
    }

    /// How much is in the splits that it holds.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// What it knows of the event times in the splits that it holds. It is asked after each of its
    /// steps, if the run has watermarks. By default the watermark waits until it holds none.
    fn outlook(&self) -> Outlook {
        let unread = if self.pending_splits().is_empty() { Unread::Nothing } else { Unread::Unknown };
        Outlook::new(unread, Unread::Nothing)
    }
}

/// Gives an enumerator the result of its background work.
pub type Callback<E> = Box<dyn FnOnce(&mut E, &mut EnumeratorContext<E>) -> Result<()> + Send>;

type Attempt<E> = dyn Fn() -> BoxFuture<'static, Result<Callback<E>>> + Send + Sync;

/// Background work that an enumerator has asked for.
pub struct BackgroundCall<E: SplitEnumerator> {
    delay: Duration,
    attempt: Box<Attempt<E>>,
}

impl<E: SplitEnumerator> BackgroundCall<E> {
    /// How long to wait before the first attempt.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// Does the work once. The callback gives its result to the enumerator.
    pub fn attempt(&self) -> BoxFuture<'static, Result<Callback<E>>> {
        (self.attempt)()
    }
}

/// What an enumerator has asked for.
#[non_exhaustive]
pub enum EnumeratorAction<E: SplitEnumerator> {
    /// See [`EnumeratorContext::assign`].
    Assign(ReaderId, Vec<E::Split>),
    /// See [`EnumeratorContext::signal_no_more_splits`].
    NoMoreSplits(ReaderId),
    /// See [`EnumeratorContext::send_event`].
    SendEvent(ReaderId, SourceEvent),
    /// See [`EnumeratorContext::call_async`].
    Call(BackgroundCall<E>),
    /// A [`HybridSource`](crate::HybridSource) has moved to another source.
    Switched(Switch),
}

/// An enumerator's way to its readers and to background work.
pub struct EnumeratorContext<E: SplitEnumerator> {
    parallelism: usize,
    actions: VecDeque<EnumeratorAction<E>>,
}

impl<E: SplitEnumerator> EnumeratorContext<E> {
    /// A context with nothing asked yet.
    pub fn new(parallelism: usize) -> Self {
        Self { parallelism, actions: VecDeque::new() }
    }

    /// The number of readers.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// All readers.
    pub fn readers(&self) -> impl Iterator<Item = ReaderId> + use<E> {
        (0..self.parallelism).map(ReaderId)
    }

    /// Hands splits to a reader. They must leave the enumerator's state.
    pub fn assign(&mut self, reader: ReaderId, splits: impl IntoIterator<Item = E::Split>) {
        self.actions.push_back(EnumeratorAction::Assign(reader, splits.into_iter().collect()));
    }

    /// Lets a reader end once it has finished its splits.
    pub fn signal_no_more_splits(&mut self, reader: ReaderId) {
        self.actions.push_back(EnumeratorAction::NoMoreSplits(reader));
    }

    /// Sends a reader an event.
    pub fn send_event(&mut self, reader: ReaderId, event: SourceEvent) {
        self.actions.push_back(EnumeratorAction::SendEvent(reader, event));
    }

    /// Runs `work` in the background, then gives its result to `handle`.
    ///
    /// Work that is [`Unavailable`](crate::ErrorKind::Unavailable) is tried again with backoff; any
    /// other error stops the stream. A checkpoint does not hold it, so ask again after a restore.
    pub fn call_async<T, F>(
        &mut self,
        work: impl Fn() -> F + Send + Sync + 'static,
        handle: impl Fn(&mut E, T, &mut Self) -> Result<()> + Send + Sync + 'static,
    ) where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.call_after(Duration::ZERO, work, handle);
    }

    /// Like [`call_async`](Self::call_async), one `period` from now and one `period` after each result.
    pub fn call_periodically<T, F>(
        &mut self,
        period: Duration,
        work: impl Fn() -> F + Clone + Send + Sync + 'static,
        handle: impl Fn(&mut E, T, &mut Self) -> Result<()> + Clone + Send + Sync + 'static,
    ) where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.call_after(period, work.clone(), move |enumerator, result, context| {
            context.call_periodically(period, work.clone(), handle.clone());
            handle(enumerator, result, context)
        });
    }

    /// Like [`call_async`](Self::call_async), after a delay.
    pub fn call_after<T, F>(
        &mut self,
        delay: Duration,
        work: impl Fn() -> F + Send + Sync + 'static,
        handle: impl Fn(&mut E, T, &mut Self) -> Result<()> + Send + Sync + 'static,
    ) where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let handle = Arc::new(handle);
        let attempt = Box::new(move || {
            let (work, handle) = (work(), handle.clone());
            async move {
                let result = work.await?;
                Ok(Box::new(move |enumerator: &mut E, context: &mut Self| handle(enumerator, result, context))
                    as Callback<E>)
            }
            .boxed()
        });
        self.actions.push_back(EnumeratorAction::Call(BackgroundCall { delay, attempt }));
    }

    pub(crate) fn announce(&mut self, switch: Switch) {
        self.actions.push_back(EnumeratorAction::Switched(switch));
    }

    /// For the [host](crate::host): takes the oldest request.
    pub fn next_action(&mut self) -> Option<EnumeratorAction<E>> {
        self.actions.pop_front()
    }
}
