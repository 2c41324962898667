//! Wraps any source, to watch its readers and to make them fail or wait.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};

use hybrid_source::{
    Backlog, Batch, Boundedness, Encoded, Error, Outlook, ReaderContext, ReaderOutput, Result, Source, SourceContext,
    SourceEvent, SourceReader, Split, SplitId, StateOf,
};

use crate::lock;

/// What a check tells its probes, and what they tell it.
#[derive(Default)]
pub(super) struct Controls {
    /// For each failure to come, how many batches pass before it.
    pub(super) failures: VecDeque<usize>,
    /// Fail in place of a split's first finish, and hand the split back as it finished.
    pub(super) undo_finishes: bool,
    /// Let a reader have one split, and keep everything after it waiting.
    pub(super) withhold: bool,
    /// Let a reader have no split at all.
    pub(super) withhold_all: bool,
    pub(super) withholding: Vec<Waker>,
    /// Stop the readers whenever a position has moved with no batch, until `has_moved` is cleared.
    pub(super) stop_at_moves: bool,
    pub(super) has_moved: bool,
    /// The part of a chain that gave the last batch.
    pub(super) last_part: usize,
    pub(super) splits_read: BTreeSet<(usize, SplitId)>,
    pub(super) undone: BTreeSet<SplitId>,
}

impl Controls {
    pub(super) fn release(&mut self) {
        (self.withhold, self.withhold_all) = (false, false);
        self.withholding.drain(..).for_each(Waker::wake);
    }
}

pub(super) type Shared = Arc<Mutex<Controls>>;

pub(super) struct Probe<S: Source> {
    pub(super) source: S,
    pub(super) part: usize,
    pub(super) controls: Shared,
    /// Copies of the start that a switch gives it, if one does. A try that fails uses one up.
    pub(super) starts: Mutex<Vec<S::Start>>,
}

impl<S: Source> Source for Probe<S> {
    type Batch = S::Batch;
    type Split = S::Split;
    type Start = ();
    type Enumerator = S::Enumerator;
    type Reader = ProbeReader<S::Reader>;

    fn identity(&self) -> String {
        self.source.identity()
    }

    fn boundedness(&self) -> Boundedness {
        self.source.boundedness()
    }

    fn declare(&self, schema: &mut <S::Batch as Batch>::Schema) -> Result<()> {
        self.source.declare(schema)
    }

    async fn prepare(&self, schema: &mut <S::Batch as Batch>::Schema) -> Result<()> {
        self.source.prepare(schema).await
    }

    async fn create_enumerator(&self, _: Option<()>, context: &SourceContext<S::Batch>) -> Result<S::Enumerator> {
        let start = lock(&self.starts).pop();
        self.source.create_enumerator(start, context).await
    }

    async fn restore_enumerator(&self, state: StateOf<S>, context: &SourceContext<S::Batch>) -> Result<S::Enumerator> {
        self.source.restore_enumerator(state, context).await
    }

    fn create_reader(&self, context: &SourceContext<S::Batch>) -> Result<Self::Reader> {
        let (reader, controls) = (self.source.create_reader(context)?, self.controls.clone());
        Ok(ProbeReader { reader, part: self.part, controls, has_split: false, inbox: VecDeque::new(), frozen: None })
    }
}

enum Input<S> {
    Splits(Vec<S>),
    NoMoreSplits,
    Event(SourceEvent),
}

pub(super) struct ProbeReader<R: SourceReader> {
    reader: R,
    part: usize,
    controls: Shared,
    has_split: bool,
    /// What the wrapped reader has yet to be told, in order.
    inbox: VecDeque<Input<R::Split>>,
    /// What a failed reader hands back in place of the wrapped reader's snapshot.
    frozen: Option<Vec<R::Split>>,
}

impl<R: SourceReader> ProbeReader<R> {
    fn receive(&mut self, input: Input<R::Split>, context: &mut ReaderContext) -> Result<()> {
        self.inbox.push_back(input);
        self.deliver(context)
    }

    fn deliver(&mut self, context: &mut ReaderContext) -> Result<()> {
        let Controls { withhold, withhold_all, .. } = *lock(&self.controls);
        while self.frozen.is_none() && !(withhold && self.has_split) {
            match self.inbox.pop_front() {
                Some(Input::Splits(splits)) if withhold_all && !splits.is_empty() => {
                    self.inbox.push_front(Input::Splits(splits));
                    break;
                }
                Some(Input::Splits(mut splits)) => {
                    self.has_split |= !splits.is_empty();
                    if withhold && splits.len() > 1 {
                        self.inbox.push_front(Input::Splits(splits.split_off(1)));
                    }
                    self.reader.add_splits(splits, context)?;
                }
                Some(Input::NoMoreSplits) => self.reader.notify_no_more_splits(context)?,
                Some(Input::Event(event)) => self.reader.handle_source_event(event, context)?,
                None => break,
            }
        }
        Ok(())
    }
}

fn encoded(splits: &[impl Split]) -> Result<Vec<Encoded>> {
    Ok(splits.iter().map(Encoded::new).collect::<Result<_, _>>()?)
}

fn injected<T>() -> Poll<Result<T>> {
    Poll::Ready(Err(Error::unavailable("the conformance suite failed this reader")))
}

impl<R: SourceReader> SourceReader for ProbeReader<R> {
    type Split = R::Split;
    type Batch = R::Batch;

    fn start(&mut self, context: &mut ReaderContext) -> Result<()> {
        self.reader.start(context)
    }

    fn add_splits(&mut self, splits: Vec<R::Split>, context: &mut ReaderContext) -> Result<()> {
        self.receive(Input::Splits(splits), context)
    }

    fn notify_no_more_splits(&mut self, context: &mut ReaderContext) -> Result<()> {
        self.receive(Input::NoMoreSplits, context)
    }

    fn handle_source_event(&mut self, event: SourceEvent, context: &mut ReaderContext) -> Result<()> {
        self.receive(Input::Event(event), context)
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        context: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<R::Split, R::Batch>>> {
        self.deliver(context)?;
        let shared = self.controls.clone();
        let mut controls = lock(&shared);
        if !self.inbox.is_empty() {
            controls.withholding.push(cx.waker().clone());
        }
        let held = self.reader.snapshot()?;
        if controls.failures.front() == Some(&0) && held.iter().any(|split| !split.is_finished()) {
            controls.failures.pop_front();
            return injected();
        }
        if controls.has_moved {
            return Poll::Pending;
        }
        let polled = self.reader.poll_next(cx, context);
        if polled.is_pending() && controls.stop_at_moves {
            controls.has_moved = encoded(&held)? != encoded(&self.reader.snapshot()?)?;
        }
        let output = ready!(polled)?;
        match &output {
            ReaderOutput::Batch(split, _) => {
                controls.last_part = self.part;
                controls.splits_read.insert((self.part, split.clone()));
                controls.failures.iter_mut().take(1).for_each(|batches| *batches = batches.saturating_sub(1));
            }
            ReaderOutput::SplitFinished(split) if controls.undo_finishes && controls.undone.insert(split.id()) => {
                let others = held.into_iter().filter(|other| other.is_finished() || other.id() != split.id());
                self.frozen = Some(others.chain([split.clone()]).collect());
                return injected();
            }
            _ => {}
        }
        Poll::Ready(Ok(output))
    }

    fn snapshot(&self) -> Result<Vec<R::Split>> {
        let mut splits = self.frozen.clone().map_or_else(|| self.reader.snapshot(), Ok)?;
        for input in &self.inbox {
            if let Input::Splits(waiting) = input {
                splits.extend(waiting.iter().cloned());
            }
        }
        Ok(splits)
    }

    fn backlog(&self) -> Backlog {
        self.reader.backlog()
    }

    fn outlook(&self, split: &SplitId) -> Outlook {
        self.reader.outlook(split)
    }

    fn set_paused(&mut self, split: &SplitId, paused: bool) {
        self.reader.set_paused(split, paused);
    }

    fn take_silent(&mut self) -> Vec<SplitId> {
        self.reader.take_silent()
    }
}
