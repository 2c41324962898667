//! Steps one enumerator and its readers. Every step ends with all messages delivered.

mod timing;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryFutureExt};
pub(super) use timing::Timing;

use super::ledger::{Ledger, unfinished_ids};
use super::retry::{Backoff, until_done};
use crate::event_time::Tracker;
use crate::host::{Callback, EnumeratorAction, ReaderAction};
use crate::{
    Backlog, Batch, EnumeratorContext, Error, Event, ReaderContext, ReaderId, ReaderOutput, Result, Source,
    SourceContext, SourceReader, Split, SplitEnumerator, SplitId, StateOf, Task,
};

const ROUNDS_PER_POLL: usize = 64;

pub(super) struct Protocol<S: Source> {
    source: Arc<S>,
    context: SourceContext<S::Batch>,
    enumerator: S::Enumerator,
    enumerator_context: EnumeratorContext<S::Enumerator>,
    /// Each with whether it is urgent, which is one that was asked for with no delay.
    background: FuturesUnordered<Task<(Callback<S::Enumerator>, bool)>>,
    urgent_calls: usize,
    timing: Option<Timing<S::Batch>>,
    slots: Vec<Slot<S::Reader>>,
    next_reader: usize,
    ledger: Ledger,
    backoff: Backoff,
    events: VecDeque<Event<S::Batch>>,
    /// Set by an error in the middle of a step, after which the state cannot be trusted.
    torn: Option<Error>,
}

struct Slot<R> {
    reader: R,
    context: ReaderContext,
    backoff: Backoff,
    resting: Option<BoxFuture<'static, ()>>,
    ended: bool,
}

impl<R: SourceReader> Slot<R> {
    fn start<S: Source<Reader = R>>(
        source: &S,
        run: &SourceContext<S::Batch>,
        id: ReaderId,
        backoff: Backoff,
    ) -> Result<Self> {
        let mut context = ReaderContext::new(id, run.executor().clone());
        let mut reader = source.create_reader(run)?;
        reader.start(&mut context)?;
        Ok(Self { reader, context, backoff, resting: None, ended: false })
    }
}

impl<S: Source> Protocol<S> {
    pub(super) fn start(
        source: Arc<S>,
        context: SourceContext<S::Batch>,
        enumerator: S::Enumerator,
        restored: Vec<S::Split>,
        backoff: Backoff,
        timing: Option<Timing<S::Batch>>,
    ) -> Result<Self> {
        let enumerator_context = EnumeratorContext::new(context.parallelism());
        let slots = enumerator_context.readers().map(|id| Slot::start(&*source, &context, id, backoff.clone()));
        let mut this = Self {
            slots: slots.collect::<Result<_>>()?,
            source,
            context,
            enumerator,
            enumerator_context,
            background: FuturesUnordered::new(),
            urgent_calls: 0,
            timing,
            next_reader: 0,
            ledger: Ledger::default(),
            backoff,
            events: VecDeque::new(),
            torn: None,
        };
        this.hand_back(restored, |enumerator, context| {
            enumerator.start(context)?;
            context.readers().try_for_each(|reader| enumerator.add_reader(reader, context))
        })?;
        this.forget_vanished_splits();
        this.settle()?;
        Ok(this)
    }

    /// `None` once every reader has ended.
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Event<S::Batch>>>> {
        for _ in 0..ROUNDS_PER_POLL {
            let mut active = self.poll_background(cx)? | self.poll_tick(cx)?;
            for _ in 0..self.slots.len() {
                if let Some(event) = self.next_event() {
                    return Poll::Ready(Ok(Some(event)));
                }
                let reader = ReaderId(self.next_reader);
                self.next_reader = (self.next_reader + 1) % self.slots.len();
                active |= self.poll_reader(reader, cx)?;
            }
            if let Some(event) = self.next_event() {
                return Poll::Ready(Ok(Some(event)));
            }
            if self.slots.iter().all(|slot| slot.ended) {
                return Poll::Ready(match self.enumerator.pending_splits().first() {
                    Some(id) => {
                        Err(Error::bug(format!("all readers ended while the enumerator still held split `{id}`")))
                    }
                    None => Ok(self.next_watermark(true)),
                });
            }
            if !active {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn next_event(&mut self) -> Option<Event<S::Batch>> {
        self.events.pop_front().or_else(|| self.next_watermark(false))
    }

    pub(super) fn snapshot(&self) -> Result<(StateOf<S>, Vec<S::Split>)> {
        if let Some(error) = &self.torn {
            return Err(error.clone().context("cannot take a checkpoint after this error"));
        }
        let mut splits = Vec::new();
        for slot in &self.slots {
            let held = slot.reader.snapshot()?;
            self.ledger.check_snapshot(slot.context.id(), &held)?;
            splits.extend(held);
        }
        self.ledger.check_not_assigned(&self.enumerator.pending_splits())?;
        Ok((self.enumerator.snapshot()?, splits))
    }

    pub(super) fn files(&self) -> Vec<crate::StateFile> {
        self.enumerator.files()
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.slots.iter().map(|slot| slot.reader.backlog()).chain([self.enumerator.backlog()]).sum()
    }

    pub(super) fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        self.slots.iter().flat_map(|slot| slot.reader.split_backlogs()).collect()
    }

    pub(super) fn source(&self) -> &Arc<S> {
        &self.source
    }

    pub(super) fn context(&self) -> &SourceContext<S::Batch> {
        &self.context
    }

    /// Changes the state, and then delivers the messages that this gave rise to. True if there were any.
    fn step(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<bool> {
        let stepped = change(self).and_then(|()| Ok(self.deliver()? | self.settle()?));
        stepped.inspect_err(|error| self.torn = Some(error.clone()))
    }

    pub(super) fn poll_background(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let Poll::Ready(Some(outcome)) = self.background.poll_next_unpin(cx) else { return Ok(false) };
        let (callback, is_urgent) = outcome?;
        self.urgent_calls -= usize::from(is_urgent);
        self.doubt_outlook();
        self.step(|this| callback(&mut this.enumerator, &mut this.enumerator_context))?;
        Ok(true)
    }

    /// True if anything happened that makes another round worthwhile.
    fn poll_reader(&mut self, id: ReaderId, cx: &mut Context<'_>) -> Result<bool> {
        let slot = &mut self.slots[id.0];
        if slot.ended || slot.resting.as_mut().is_some_and(|rest| rest.poll_unpin(cx).is_pending()) {
            return Ok(false);
        }
        slot.resting = None;
        match slot.reader.poll_next(cx, &mut slot.context) {
            Poll::Pending => return self.step(|_| Ok(())),
            Poll::Ready(Ok(output)) => self.step(|this| this.accept(id, output))?,
            Poll::Ready(Err(error)) => {
                let delay = slot.backoff.after(error, self.context.executor().now())?;
                self.step(|this| this.restart(id, this.context.executor().sleep(delay)))?
            }
        };
        Ok(true)
    }

    fn accept(&mut self, id: ReaderId, output: ReaderOutput<S::Split, S::Batch>) -> Result<()> {
        self.slots[id.0].backoff.reset();
        match output {
            ReaderOutput::Batch(split, batch) => {
                self.ledger.check_holds(id, &split)?;
                // First in line, so that no checkpoint can fall between the position and the batch.
                if !batch.is_empty() {
                    if let Some(timing) = &mut self.timing {
                        timing.tracker.read(&split, &batch, self.slots[id.0].reader.outlook(&split));
                    }
                    self.events.push_front(Event::Batch(batch));
                }
                Ok(())
            }
            ReaderOutput::SplitFinished(split) => {
                self.ledger.release(id, &split.id())?;
                self.track(|tracker| tracker.finished(&split.id(), split.outlook()));
                self.doubt_outlook();
                self.enumerator.handle_finished_split(split, &mut self.enumerator_context)
            }
            ReaderOutput::End => {
                self.slots[id.0].ended = true;
                self.ledger.check_may_end(id)
            }
        }
    }

    /// The replacement exists at once, so that the enumerator never has to know of an absent reader.
    fn restart(&mut self, id: ReaderId, rest: BoxFuture<'static, ()>) -> Result<()> {
        self.deliver()?;
        let splits = self.slots[id.0].reader.snapshot()?;
        self.ledger.check_snapshot(id, &splits)?;
        unfinished_ids(&splits).try_for_each(|split| self.ledger.release(id, &split))?;
        let replacement = Slot::start(&*self.source, &self.context, id, self.slots[id.0].backoff.clone())?;
        self.slots[id.0] = Slot { resting: Some(rest), ..replacement };
        self.hand_back(splits, |enumerator, context| enumerator.add_reader(id, context))
    }

    fn hand_back(
        &mut self,
        splits: Vec<S::Split>,
        then: impl FnOnce(&mut S::Enumerator, &mut EnumeratorContext<S::Enumerator>) -> Result<()>,
    ) -> Result<()> {
        let returned: Vec<_> = unfinished_ids(&splits).collect();
        self.track(|tracker| returned.iter().for_each(|id| tracker.handed_back(id.clone())));
        self.doubt_outlook();
        if !splits.is_empty() {
            self.enumerator.add_splits_back(splits, &mut self.enumerator_context)?;
        }
        then(&mut self.enumerator, &mut self.enumerator_context)?;
        self.deliver()?;
        self.ledger.check_taken_back(&returned, self.enumerator.pending_splits())
    }

    /// Readers are served one message at a time, in turn, so that none takes all the splits.
    fn deliver(&mut self) -> Result<bool> {
        let mut delivered = false;
        loop {
            let mut quiet = true;
            for index in 0..self.slots.len() {
                while let Some(action) = self.enumerator_context.next_action() {
                    quiet = false;
                    self.perform(action)?;
                }
                let Some(action) = self.slots[index].context.next_action() else { continue };
                quiet = false;
                let (reader, context) = (ReaderId(index), &mut self.enumerator_context);
                match action {
                    ReaderAction::RequestSplit => self.enumerator.handle_split_request(reader, context)?,
                    ReaderAction::SendEvent(event) => self.enumerator.handle_source_event(reader, event, context)?,
                }
            }
            if quiet {
                return Ok(delivered);
            }
            self.doubt_outlook();
            delivered = true;
        }
    }

    fn perform(&mut self, action: EnumeratorAction<S::Enumerator>) -> Result<()> {
        match action {
            EnumeratorAction::Assign(id, splits) => {
                self.ledger.assign(id, &splits)?;
                let unfinished = splits.iter().filter(|split| !split.is_finished());
                self.track(|tracker| unfinished.for_each(|split| tracker.assigned(split.id(), split.outlook())));
                let slot = self.slot(id)?;
                if let Some(split) = splits.first().filter(|_| slot.ended) {
                    return Err(Error::bug(format!("split `{}` was assigned to {id}, which has ended", split.id())));
                }
                slot.reader.add_splits(splits, &mut slot.context)
            }
            EnumeratorAction::NoMoreSplits(id) => {
                let slot = self.slot(id)?;
                slot.reader.notify_no_more_splits(&mut slot.context)
            }
            EnumeratorAction::SendEvent(id, event) => {
                let slot = self.slot(id)?;
                slot.reader.handle_source_event(event, &mut slot.context)
            }
            EnumeratorAction::Call(call) => {
                let (executor, is_urgent) = (self.context.executor(), call.delay().is_zero());
                let work = until_done(call, executor.clone(), self.backoff.clone());
                self.background.push(executor.spawn(work.map_ok(move |callback| (callback, is_urgent))));
                self.urgent_calls += usize::from(is_urgent);
                Ok(())
            }
            EnumeratorAction::Switched(switch) => {
                self.ledger.switch(switch.is_back())?;
                self.track(Tracker::switched);
                self.events.push_back(Event::Switched(switch));
                Ok(())
            }
        }
    }

    fn slot(&mut self, id: ReaderId) -> Result<&mut Slot<S::Reader>> {
        self.slots
            .get_mut(id.0)
            .ok_or_else(|| Error::bug(format!("the enumerator addressed {id}, which does not exist")))
    }
}
