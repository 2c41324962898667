//! A ready [`SourceReader`] that runs a connector's [`SplitReader`] in the background.

mod fetcher;
mod lanes;
mod mailbox;
mod split_reader;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use mailbox::{Fetched, Mailbox};
pub use split_reader::{BlockingSplitReader, FetchContext, SplitReader};

use crate::{
    Backlog, Batch, Error, ErrorKind, Outlook, ReaderContext, ReaderOutput, Result, SourceReader, Split, SplitId, Task,
};

/// A reader asks for more splits while those it holds are smaller than this, so that tiny files do
/// not cost a round trip each. Splits of unknown size are taken one at a time.
const BYTES_IN_HAND: u64 = 4 << 20;
const SPLITS_IN_HAND: usize = 64;
const STEPS_PER_POLL: usize = 256;

type Launch<S, B> = Box<dyn FnOnce(FetchContext<S, B>) -> BoxFuture<'static, Result<()>> + Send>;

enum Fetcher<S, B> {
    /// It starts at the first poll with work to do, so a restarted reader waits out its backoff.
    Unstarted(Launch<S, B>),
    Running(Task<()>),
    Stopped(Error),
}

/// Keeps the splits and their positions, asks for more, and reads ahead within a byte budget.
pub struct SourceReaderBase<S, B> {
    splits: BTreeMap<SplitId, S>,
    mailbox: Arc<Mailbox<S, B>>,
    fetcher: Fetcher<S, B>,
    requested: bool,
    no_more_splits: bool,
}

impl<S: Split, B: Batch> SourceReaderBase<S, B> {
    /// Runs an async split reader.
    pub fn new(reader: impl SplitReader<Split = S, Batch = B>) -> Self {
        Self::launching(Box::new(|context| fetcher::run(reader, context).boxed()))
    }

    /// Runs a blocking split reader on a thread of the executor.
    pub fn blocking(reader: impl BlockingSplitReader<Split = S, Batch = B>) -> Self {
        Self::launching(Box::new(|context| fetcher::run_blocking(reader, context).boxed()))
    }

    fn launching(launch: Launch<S, B>) -> Self {
        Self {
            splits: BTreeMap::new(),
            mailbox: Arc::new(Mailbox::new()),
            fetcher: Fetcher::Unstarted(launch),
            requested: false,
            no_more_splits: false,
        }
    }

    fn request_if_short(&mut self, context: &mut ReaderContext) {
        if self.requested || self.no_more_splits || self.splits.len() >= SPLITS_IN_HAND {
            return;
        }
        if self.splits.is_empty() || self.backlog().bytes.is_some_and(|bytes| bytes < BYTES_IN_HAND) {
            self.requested = true;
            context.request_split();
        }
    }

    fn launch(&mut self, context: &ReaderContext) {
        let placeholder = Fetcher::Stopped(Error::bug("the fetcher did not start"));
        if let Fetcher::Unstarted(launch) = std::mem::replace(&mut self.fetcher, placeholder) {
            let fetch = launch(FetchContext::new(self.mailbox.clone(), context.executor().clone()));
            self.fetcher = Fetcher::Running(context.executor().spawn(fetch));
        }
    }

    fn apply(&mut self, fetched: Fetched<S, B>, context: &mut ReaderContext) -> Result<Option<ReaderOutput<S, B>>> {
        let id = fetched.split().id();
        let Some(held) = self.splits.get_mut(&id) else {
            return Err(Error::bug(format!(
                "a split reader reported on split `{id}`, which it was not given or has already finished"
            )));
        };
        Ok(match fetched {
            Fetched::Progress(split, batch) => {
                *held = split;
                batch.map(|batch| ReaderOutput::Batch(id, batch))
            }
            Fetched::Finished(split) => {
                self.splits.remove(&id);
                self.request_if_short(context);
                Some(ReaderOutput::SplitFinished(split))
            }
        })
    }
}

impl<S: Split, B: Batch> SourceReader for SourceReaderBase<S, B> {
    type Split = S;
    type Batch = B;

    fn start(&mut self, context: &mut ReaderContext) -> Result<()> {
        self.request_if_short(context);
        Ok(())
    }

    fn add_splits(&mut self, splits: Vec<S>, context: &mut ReaderContext) -> Result<()> {
        self.splits.extend(splits.iter().map(|split| (split.id(), split.clone())));
        self.mailbox.add_splits(splits);
        self.requested = false;
        self.request_if_short(context);
        Ok(())
    }

    fn notify_no_more_splits(&mut self, _: &mut ReaderContext) -> Result<()> {
        self.no_more_splits = true;
        Ok(())
    }

    fn poll_next(&mut self, cx: &mut Context<'_>, context: &mut ReaderContext) -> Poll<Result<ReaderOutput<S, B>>> {
        for _ in 0..STEPS_PER_POLL {
            // The stream is about to stop, and should do so at the bad input.
            let is_over = matches!(&self.fetcher, Fetcher::Stopped(error) if is_final(error));
            if let Some(fetched) = self.mailbox.take_fetched(cx, is_over) {
                match self.apply(fetched, context)? {
                    Some(output) => return Poll::Ready(Ok(output)),
                    // A checkpoint may fall here anyway. This way a test can make it.
                    None => break,
                }
            }
            if self.splits.is_empty() && self.no_more_splits {
                self.mailbox.close();
                return Poll::Ready(Ok(ReaderOutput::End));
            }
            match &mut self.fetcher {
                Fetcher::Unstarted(_) if self.splits.is_empty() => return Poll::Pending,
                Fetcher::Unstarted(_) => self.launch(context),
                // What was fetched before a failure is handed on first.
                Fetcher::Running(task) => {
                    let outcome = std::task::ready!(task.poll_unpin(cx));
                    self.fetcher = Fetcher::Stopped(outcome.err().unwrap_or(Error::bug("the fetcher stopped early")));
                }
                Fetcher::Stopped(error) => return Poll::Ready(Err(error.clone())),
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn snapshot(&self) -> Result<Vec<S>> {
        Ok(self.splits.values().cloned().collect())
    }

    fn backlog(&self) -> Backlog {
        self.splits.values().map(Split::backlog).sum()
    }

    fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        self.splits.iter().map(|(id, split)| (id.clone(), split.backlog())).collect()
    }

    fn outlook(&self, split: &SplitId) -> Outlook {
        self.splits.get(split).map(Split::outlook).unwrap_or_default()
    }

    fn set_paused(&mut self, split: &SplitId, paused: bool) {
        self.mailbox.set_paused(split, paused);
    }

    fn take_silent(&mut self) -> Vec<SplitId> {
        let mut silent = self.mailbox.take_silent();
        let is_running = matches!(self.fetcher, Fetcher::Running(_));
        silent.retain(|id| is_running && self.splits.get(id).is_some_and(|split| !split.is_behind()));
        silent
    }
}

fn is_final(error: &Error) -> bool {
    error.kind() != ErrorKind::Unavailable && !error.is_position_lost()
}

impl<S, B> Drop for SourceReaderBase<S, B> {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}
