//! Hides the types of a chain's sources behind encoded splits and state.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, TryFutureExt};

use super::events::Signal;
use super::{HybridSourceEnumerator, HybridSourceSplit};
use crate::host::{BackgroundCall, Callback, EnumeratorAction};
use crate::{
    Address, Backlog, Batch, Boundedness, Coverage, Encoded, EnumeratorContext, Outlook, ReaderContext, ReaderId,
    ReaderOutput, Result, Source, SourceContext, SourceEvent, SourceReader, SplitEnumerator, SplitId, StoredSource,
};

pub(super) type ChainContext<B> = EnumeratorContext<HybridSourceEnumerator<B>>;
pub(super) type AnyReader<B> = Box<dyn SourceReader<Split = HybridSourceSplit, Batch = B>>;
type Made<'a, B> = BoxFuture<'a, Result<Box<dyn AnyEnumerator<B>>>>;

pub(super) trait AnySource<B: Batch>: Send + Sync {
    fn identity(&self) -> String;
    fn boundedness(&self) -> Boundedness;
    fn origin(&self) -> String;
    fn avoid(&self, output: &Address, job: u128) -> Result<()>;
    fn declare(&self, schema: &mut B::Schema) -> Result<()>;
    fn prepare<'a>(&'a self, schema: &'a mut B::Schema) -> BoxFuture<'a, Result<()>>;
    fn create_enumerator<'a>(&'a self, context: &'a SourceContext<B>) -> Made<'a, B>;
    fn restore_enumerator<'a>(&'a self, state: &'a Encoded, context: &'a SourceContext<B>) -> Made<'a, B>;
    fn create_reader(&self, context: &SourceContext<B>, switch_count: u64) -> Result<AnyReader<B>>;
    fn notify_committed<'a>(&'a self, positions: &'a StoredSource) -> BoxFuture<'a, Result<()>>;
    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>>;
}

impl<S: Source> AnySource<S::Batch> for S {
    fn identity(&self) -> String {
        Source::identity(self)
    }

    fn boundedness(&self) -> Boundedness {
        Source::boundedness(self)
    }

    fn origin(&self) -> String {
        Source::origin(self)
    }

    fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        Source::avoid(self, output, job)
    }

    fn declare(&self, schema: &mut <S::Batch as Batch>::Schema) -> Result<()> {
        Source::declare(self, schema)
    }

    fn prepare<'a>(&'a self, schema: &'a mut <S::Batch as Batch>::Schema) -> BoxFuture<'a, Result<()>> {
        Source::prepare(self, schema).boxed()
    }

    fn create_enumerator<'a>(&'a self, context: &'a SourceContext<S::Batch>) -> Made<'a, S::Batch> {
        Source::create_enumerator(self, None, context).map_ok(|made| enumerator(made, context)).boxed()
    }

    fn restore_enumerator<'a>(
        &'a self,
        state: &'a Encoded,
        context: &'a SourceContext<S::Batch>,
    ) -> Made<'a, S::Batch> {
        async { Ok(enumerator(Source::restore_enumerator(self, state.decode()?, context).await?, context)) }.boxed()
    }

    fn create_reader(&self, context: &SourceContext<S::Batch>, switch_count: u64) -> Result<AnyReader<S::Batch>> {
        Ok(Box::new(ErasedReader { reader: Source::create_reader(self, context)?, switch_count }))
    }

    fn notify_committed<'a>(&'a self, positions: &'a StoredSource) -> BoxFuture<'a, Result<()>> {
        Source::notify_committed(self, positions).boxed()
    }

    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>> {
        Source::coverage(self, positions)
    }
}

/// A call to the wrapped enumerator.
pub(super) enum Input {
    Start,
    AddReader(ReaderId),
    SplitRequest(ReaderId),
    SplitsBack(Vec<HybridSourceSplit>),
    SplitFinished(HybridSourceSplit),
    Event(ReaderId, SourceEvent),
    BackgroundResult,
}

pub(super) trait AnyEnumerator<B: Batch>: Send {
    /// Makes the call, and passes on what the wrapped enumerator asks for, stamped with the turn.
    fn handle(&mut self, input: Input, switch_count: u64, chain: &mut ChainContext<B>) -> Result<()>;
    fn pending_splits(&self) -> Vec<SplitId>;
    fn snapshot(&self) -> Result<Encoded>;
    fn files(&self) -> Vec<crate::StateFile>;
    fn backlog(&self) -> Backlog;
    fn outlook(&self) -> Outlook;
}

pub(super) fn enumerator<E: SplitEnumerator, B: Batch>(
    enumerator: E,
    context: &SourceContext<B>,
) -> Box<dyn AnyEnumerator<B>> {
    Box::new(ErasedEnumerator {
        enumerator,
        context: EnumeratorContext::new(context.parallelism()),
        results: Arc::default(),
    })
}

struct ErasedEnumerator<E: SplitEnumerator> {
    enumerator: E,
    context: EnumeratorContext<E>,
    /// Typed results wait here, while the chain is told only that one has come.
    results: Arc<Mutex<VecDeque<Callback<E>>>>,
}

impl<E: SplitEnumerator> ErasedEnumerator<E> {
    fn relay<B: Batch>(&self, call: BackgroundCall<E>, switch_count: u64, chain: &mut ChainContext<B>) {
        let results = Arc::downgrade(&self.results);
        chain.call_after(
            call.delay(),
            move || {
                let (results, attempt) = (results.clone(), (results.strong_count() > 0).then(|| call.attempt()));
                // After a switch, neither the result nor the failure matters.
                OptionFuture::from(attempt).map(move |outcome| match outcome.zip(results.upgrade()) {
                    Some((outcome, results)) => outcome
                        .map(|callback| results.lock().unwrap_or_else(PoisonError::into_inner).push_back(callback)),
                    None => Ok(()),
                })
            },
            move |enumerator, (), chain| enumerator.background_result(switch_count, chain),
        );
    }
}

impl<E: SplitEnumerator, B: Batch> AnyEnumerator<B> for ErasedEnumerator<E> {
    fn handle(&mut self, input: Input, switch_count: u64, chain: &mut ChainContext<B>) -> Result<()> {
        let Self { enumerator, context, results } = self;
        match input {
            Input::Start => enumerator.start(context),
            Input::AddReader(reader) => enumerator.add_reader(reader, context),
            Input::SplitRequest(reader) => enumerator.handle_split_request(reader, context),
            Input::SplitsBack(splits) => enumerator.add_splits_back(HybridSourceSplit::unwrap_all(&splits)?, context),
            Input::SplitFinished(split) => HybridSourceSplit::unwrap_all(&[split])?
                .into_iter()
                .try_for_each(|split| enumerator.handle_finished_split(split, context)),
            Input::Event(reader, event) => enumerator.handle_source_event(reader, event, context),
            Input::BackgroundResult => {
                let callback = results.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
                callback.map_or(Ok(()), |callback| callback(enumerator, context))
            }
        }?;
        while let Some(action) = self.context.next_action() {
            match action {
                EnumeratorAction::Assign(reader, splits) => chain.assign(reader, wrap_all(&splits, switch_count)?),
                EnumeratorAction::NoMoreSplits(reader) => {
                    chain.send_event(reader, Signal::NoMoreSplits.stamp(switch_count)?)
                }
                EnumeratorAction::SendEvent(reader, event) => {
                    chain.send_event(reader, Signal::Wrapped(event).stamp(switch_count)?);
                }
                EnumeratorAction::Call(call) => self.relay(call, switch_count, chain),
                EnumeratorAction::Switched(switch) => chain.announce(switch),
            }
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.enumerator.pending_splits()
    }

    fn snapshot(&self) -> Result<Encoded> {
        Ok(Encoded::new(&self.enumerator.snapshot()?)?)
    }

    fn files(&self) -> Vec<crate::StateFile> {
        self.enumerator.files()
    }

    fn backlog(&self) -> Backlog {
        self.enumerator.backlog()
    }

    fn outlook(&self) -> Outlook {
        self.enumerator.outlook()
    }
}

fn wrap_all<S: crate::Split>(splits: &[S], switch_count: u64) -> Result<Vec<HybridSourceSplit>> {
    splits.iter().map(|split| HybridSourceSplit::wrap(split, switch_count)).collect()
}

struct ErasedReader<R> {
    reader: R,
    switch_count: u64,
}

impl<R: SourceReader> SourceReader for ErasedReader<R> {
    type Split = HybridSourceSplit;
    type Batch = R::Batch;

    fn start(&mut self, context: &mut ReaderContext) -> Result<()> {
        self.reader.start(context)
    }

    fn add_splits(&mut self, splits: Vec<HybridSourceSplit>, context: &mut ReaderContext) -> Result<()> {
        self.reader.add_splits(HybridSourceSplit::unwrap_all(&splits)?, context)
    }

    fn notify_no_more_splits(&mut self, context: &mut ReaderContext) -> Result<()> {
        self.reader.notify_no_more_splits(context)
    }

    fn handle_source_event(&mut self, event: SourceEvent, context: &mut ReaderContext) -> Result<()> {
        self.reader.handle_source_event(event, context)
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        context: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<HybridSourceSplit, R::Batch>>> {
        self.reader.poll_next(cx, context).map(|output| {
            Ok(match output? {
                ReaderOutput::Batch(split, batch) => ReaderOutput::Batch(split, batch),
                ReaderOutput::SplitFinished(split) => {
                    ReaderOutput::SplitFinished(HybridSourceSplit::wrap(&split, self.switch_count)?)
                }
                ReaderOutput::End => ReaderOutput::End,
            })
        })
    }

    fn snapshot(&self) -> Result<Vec<HybridSourceSplit>> {
        wrap_all(&self.reader.snapshot()?, self.switch_count)
    }

    fn backlog(&self) -> Backlog {
        self.reader.backlog()
    }

    fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        self.reader.split_backlogs()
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
