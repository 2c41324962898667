use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::mailbox::{Fetched, Mailbox};
use crate::{Batch, Executor, Result, Split, SplitId};

/// Does a reader's I/O and decoding, in the background.
pub trait SplitReader: Send + 'static {
    /// The source's split.
    type Split: Split;
    /// The source's batch.
    type Batch: Batch;

    /// Takes over splits, to read from their positions. A split may already be at its end.
    fn add_splits(&mut self, splits: Vec<Self::Split>) -> Result<()>;

    /// Reads a batch or a few, and reports them to `context`. It is called again and again while
    /// there are unfinished splits and room for their batches.
    ///
    /// With nothing to read it should wait, and return when it is [woken](FetchContext::woken).
    /// It is dropped midway only when the reader closes.
    fn fetch(&mut self, context: &FetchContext<Self::Split, Self::Batch>) -> impl Future<Output = Result<()>> + Send;
}

/// A [`SplitReader`] for clients that block.
pub trait BlockingSplitReader: Send + 'static {
    /// The source's split.
    type Split: Split;
    /// The source's batch.
    type Batch: Batch;

    /// See [`SplitReader::add_splits`].
    fn add_splits(&mut self, splits: Vec<Self::Split>) -> Result<()>;

    /// See [`SplitReader::fetch`]. To wait, use [`FetchContext::wait`] or [`FetchContext::on_wake`].
    fn fetch(&mut self, context: &FetchContext<Self::Split, Self::Batch>) -> Result<()>;
}

/// Takes what a split reader has read, and tells it when to stop waiting.
///
/// A position travels with its batch, and takes effect only when that batch is handed on.
pub struct FetchContext<S, B> {
    pub(super) mailbox: Arc<Mailbox<S, B>>,
    executor: Executor,
    /// What `wait` was asked for in a simulation.
    owed_wait: Mutex<Duration>,
}

impl<S: Split, B: Batch> FetchContext<S, B> {
    pub(super) fn new(mailbox: Arc<Mailbox<S, B>>, executor: Executor) -> Self {
        Self { mailbox, executor, owed_wait: Mutex::default() }
    }

    /// Hands on a batch. `split` is positioned just past it.
    pub fn emit(&self, split: S, batch: B) {
        self.mailbox.push(Fetched::Progress(split, Some(batch)));
    }

    /// Moves a position past something that gave no records. A checkpoint may hold it before the next `emit`.
    pub fn advance(&self, split: S) {
        self.mailbox.push(Fetched::Progress(split, None));
    }

    /// Says that a split is read to its end. A switch function will see `split` as given here.
    pub fn finish(&self, split: S) {
        self.mailbox.push(Fetched::Finished(split));
    }

    /// The run's spawner and clock.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// False while a split is so far ahead in event time that enough of it is waiting. Leave it
    /// until the next fetch: there is one when it is wanted again.
    ///
    /// A split reader that does not ask stays exact, but may exceed [`max_drift`](crate::Watermarks::max_drift).
    pub fn wants(&self, split: &SplitId) -> bool {
        self.mailbox.wants(split)
    }

    /// Whether the fetch should return soon, because there is other work or the reader is closing.
    pub fn is_woken(&self) -> bool {
        self.mailbox.is_woken()
    }

    /// Completes when [`is_woken`](Self::is_woken) is true.
    pub async fn woken(&self) {
        poll_fn(|cx| self.mailbox.poll_woken(cx)).await;
    }

    /// Waits for `duration`, or until woken.
    pub async fn sleep(&self, duration: Duration) {
        futures::future::select(self.executor.sleep(duration), pin!(self.woken())).await;
    }

    /// Blocks the thread for `duration`, or until woken. In a simulation that time passes once the fetch returns.
    pub fn wait(&self, duration: Duration) {
        if self.executor.is_simulated() {
            *self.owed_wait.lock().unwrap_or_else(PoisonError::into_inner) = duration;
        } else {
            self.mailbox.wait_woken(duration);
        }
    }

    pub(super) fn take_owed_wait(&self) -> Duration {
        std::mem::take(&mut self.owed_wait.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Has `interrupt` called at every later wake-up, to end a wait inside another library. It runs
    /// on the driver's thread, and must not block.
    pub fn on_wake(&self, interrupt: impl Fn() + Send + Sync + 'static) {
        self.mailbox.set_on_wake(Arc::new(interrupt));
    }
}
