use std::collections::VecDeque;
use std::fmt;
use std::task::{Context, Poll};

use crate::{Backlog, Batch, Executor, Outlook, Result, SourceEvent, Split, SplitId};

/// One of a run's readers, counted from 0. State never holds it, so parallelism may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReaderId(pub usize);

impl fmt::Display for ReaderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "reader {}", self.0)
    }
}

/// What one poll of a reader gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReaderOutput<S, B> {
    /// Records of a split. The split's position has moved past them.
    Batch(SplitId, B),
    /// A split is read to its end, and the reader no longer holds it.
    SplitFinished(S),
    /// The reader holds no splits, and was told that no more will come.
    End,
}

/// Holds splits and hands on their records. It is a state machine: it does no I/O and reads no clock.
///
/// Most connectors write a [`SplitReader`](crate::SplitReader) and let
/// [`SourceReaderBase`](crate::SourceReaderBase) be the reader.
pub trait SourceReader: Send + 'static {
    /// The source's split.
    type Split: Split;
    /// The source's batch.
    type Batch: Batch;

    /// Called once, before anything else.
    fn start(&mut self, _context: &mut ReaderContext) -> Result<()> {
        Ok(())
    }

    /// Takes over splits, to read from their positions.
    fn add_splits(&mut self, splits: Vec<Self::Split>, context: &mut ReaderContext) -> Result<()>;

    /// The enumerator has nothing more for this reader.
    fn notify_no_more_splits(&mut self, context: &mut ReaderContext) -> Result<()>;

    /// An event from the enumerator.
    fn handle_source_event(&mut self, _event: SourceEvent, _context: &mut ReaderContext) -> Result<()> {
        Ok(())
    }

    /// Gives the next output, with bounded work. A position moves only in the call that returns the batch.
    ///
    /// After an [`Unavailable`](crate::ErrorKind::Unavailable) error, the reader's snapshot goes back
    /// to the enumerator and a new reader takes its place. Any other error stops the stream.
    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        context: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<Self::Split, Self::Batch>>>;

    /// The splits that it holds, each just past the last batch that it returned.
    fn snapshot(&self) -> Result<Vec<Self::Split>>;

    /// How much of its splits is unread.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// The same for each of its splits. The default is to tell of none.
    fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        Vec::new()
    }

    /// The [outlook](Split::outlook) of a split, as of the last batch that it returned.
    fn outlook(&self, _split: &SplitId) -> Outlook {
        Outlook::default()
    }

    /// Asks it to hold back a split that is ahead in event time, or lets the split go on.
    fn set_paused(&mut self, _split: &SplitId, _paused: bool) {}

    /// The splits that had nothing to give in all the time since the last call, though they were
    /// neither paused nor held up by the consumer. Only these can become idle.
    fn take_silent(&mut self) -> Vec<SplitId> {
        Vec::new()
    }
}

/// What a reader has asked for.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReaderAction {
    /// See [`ReaderContext::request_split`].
    RequestSplit,
    /// See [`ReaderContext::send_event`].
    SendEvent(SourceEvent),
}

/// A reader's way to its enumerator and to background work.
#[derive(Debug)]
pub struct ReaderContext {
    id: ReaderId,
    executor: Executor,
    actions: VecDeque<ReaderAction>,
}

impl ReaderContext {
    /// A context with nothing asked yet.
    pub fn new(id: ReaderId, executor: Executor) -> Self {
        Self { id, executor, actions: VecDeque::new() }
    }

    /// Which reader this is.
    pub fn id(&self) -> ReaderId {
        self.id
    }

    /// Runs background work, whose [`Task`](crate::Task) the reader polls.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Asks the enumerator for a split.
    pub fn request_split(&mut self) {
        self.actions.push_back(ReaderAction::RequestSplit);
    }

    /// Sends the enumerator an event.
    pub fn send_event(&mut self, event: SourceEvent) {
        self.actions.push_back(ReaderAction::SendEvent(event));
    }

    /// For the [host](crate::host): takes the oldest request.
    pub fn next_action(&mut self) -> Option<ReaderAction> {
        self.actions.pop_front()
    }
}
