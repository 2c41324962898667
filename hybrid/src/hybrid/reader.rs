use std::task::{Context, Poll};

use super::erased::AnyReader;
use super::events::Signal;
use super::split::FinishedSplits;
use super::{HybridSource, HybridSourceSplit, SourceReaderFinishedEvent, SwitchSourceEvent};
use crate::host::ReaderAction;
use crate::{
    Backlog, Batch, Error, Outlook, ReaderContext, ReaderOutput, Result, SourceContext, SourceEvent, SourceReader,
    Split, SplitId,
};

/// Wraps a reader of the chain's current source, and keeps the splits that it finishes until the switch.
pub struct HybridSourceReader<B: Batch> {
    chain: HybridSource<B>,
    context: SourceContext<B>,
    turn: Option<SwitchSourceEvent>,
    activity: Activity<B>,
    finished: FinishedSplits,
    has_given: bool,
    chain_ended: bool,
}

enum Activity<B> {
    Reading(AnyReader<B>, ReaderContext),
    /// The wrapped reader has ended, or there is none yet.
    Waiting,
    /// Stopped midway. The splits stay unfinished, so that a checkpoint taken now loses nothing.
    Halted(Vec<HybridSourceSplit>),
}

impl<B: Batch> HybridSourceReader<B> {
    pub(super) fn new(chain: HybridSource<B>, context: SourceContext<B>) -> Self {
        Self {
            chain,
            context,
            turn: None,
            activity: Activity::Waiting,
            finished: FinishedSplits::default(),
            has_given: false,
            chain_ended: false,
        }
    }

    fn turn(&self) -> SwitchSourceEvent {
        self.turn.unwrap_or_default()
    }

    fn can_hand_back(&self) -> bool {
        self.chain.stage(self.turn().source_index).is_ok_and(|stage| stage.back.is_some())
    }

    fn switch(&mut self, turn: SwitchSourceEvent, context: &mut ReaderContext) -> Result<()> {
        if self.turn.is_some_and(|current| current.switch_count >= turn.switch_count) {
            return Ok(());
        }
        let source = &self.chain.stage(turn.source_index)?.source;
        let reader =
            source.create_reader(&self.chain.context_of(turn.source_index, &self.context), turn.switch_count)?;
        self.turn = Some(turn);
        (self.finished, self.has_given) = (FinishedSplits::default(), false);
        self.activity = Activity::Reading(reader, ReaderContext::new(context.id(), context.executor().clone()));
        self.call(context, |reader, inner| reader.start(inner)).map(drop)
    }

    /// Calls the wrapped reader, if there is one, and passes on what it asks for.
    fn call<T>(
        &mut self,
        context: &mut ReaderContext,
        call: impl FnOnce(&mut AnyReader<B>, &mut ReaderContext) -> Result<T>,
    ) -> Result<Option<T>> {
        let switch_count = self.turn().switch_count;
        let Activity::Reading(reader, inner) = &mut self.activity else { return Ok(None) };
        let result = call(reader, inner)?;
        while let Some(action) = inner.next_action() {
            let signal = match action {
                ReaderAction::RequestSplit => Signal::SplitRequest,
                ReaderAction::SendEvent(event) => Signal::Wrapped(event),
            };
            context.send_event(signal.stamp(switch_count)?);
        }
        Ok(Some(result))
    }

    fn unfinished(&self) -> Result<Vec<HybridSourceSplit>> {
        match &self.activity {
            Activity::Reading(reader, _) => reader.snapshot(),
            Activity::Waiting => Ok(Vec::new()),
            Activity::Halted(splits) => Ok(splits.clone()),
        }
    }

    fn stop(&mut self, activity: Activity<B>, context: &mut ReaderContext) -> Result<()> {
        self.activity = activity;
        let (switch_count, has_given) = (self.turn().switch_count, self.has_given);
        let report = SourceReaderFinishedEvent { switch_count, splits: self.snapshot()?, has_given };
        context.send_event(SourceEvent::new(&report)?);
        Ok(())
    }
}

impl<B: Batch> SourceReader for HybridSourceReader<B> {
    type Split = HybridSourceSplit;
    type Batch = B;

    fn add_splits(&mut self, splits: Vec<HybridSourceSplit>, context: &mut ReaderContext) -> Result<()> {
        HybridSourceSplit::check_turn(&splits, self.turn().switch_count)?;
        let (chunks, unread): (Vec<_>, Vec<_>) = splits.into_iter().partition(HybridSourceSplit::is_chunk);
        chunks.into_iter().for_each(|chunk| self.finished.push(chunk));
        match (&mut self.activity, unread.first()) {
            (_, None) => {}
            (Activity::Halted(held), _) => held.extend(unread),
            (Activity::Waiting, Some(split)) => {
                return Err(Error::bug(format!(
                    "split `{}` was assigned to {}, which has ended",
                    split.id(),
                    context.id()
                )));
            }
            (Activity::Reading(..), _) => drop(self.call(context, |reader, inner| reader.add_splits(unread, inner))?),
        }
        Ok(())
    }

    fn notify_no_more_splits(&mut self, _: &mut ReaderContext) -> Result<()> {
        self.chain_ended = true;
        Ok(())
    }

    fn handle_source_event(&mut self, event: SourceEvent, context: &mut ReaderContext) -> Result<()> {
        if let Some(turn) = event.get()? {
            return self.switch(turn, context);
        }
        match Signal::of(&event, self.turn().switch_count)? {
            Some(Signal::Wrapped(event)) => {
                self.call(context, |reader, inner| reader.handle_source_event(event, inner)).map(drop)
            }
            Some(Signal::NoMoreSplits) => {
                self.call(context, |reader, inner| reader.notify_no_more_splits(inner)).map(drop)
            }
            Some(Signal::Halt) => self.stop(Activity::Halted(self.unfinished()?), context),
            Some(Signal::SplitRequest | Signal::PositionLost(..)) | None => Ok(()),
        }
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        context: &mut ReaderContext,
    ) -> Poll<Result<ReaderOutput<HybridSourceSplit, B>>> {
        match self.call(context, |reader, inner| Ok(reader.poll_next(cx, inner)))? {
            None if self.chain_ended => return Poll::Ready(Ok(ReaderOutput::End)),
            None | Some(Poll::Pending) => {}
            Some(Poll::Ready(Ok(ReaderOutput::End))) => self.stop(Activity::Waiting, context)?,
            Some(Poll::Ready(Err(error))) if error.is_position_lost() && self.can_hand_back() => {
                let lost = Signal::PositionLost(error.message().to_owned(), error.help().map(str::to_owned));
                context.send_event(lost.stamp(self.turn().switch_count)?);
            }
            Some(Poll::Ready(output)) => {
                self.has_given |= matches!(&output, Ok(ReaderOutput::Batch(_, batch)) if !batch.is_empty());
                // With no switch to come, finished splits would only pile up.
                if let Ok(ReaderOutput::SplitFinished(split)) = &output
                    && (!self.chain.is_last(self.turn().source_index) || self.can_hand_back())
                {
                    self.finished.push(split.clone());
                }
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    }

    fn snapshot(&self) -> Result<Vec<HybridSourceSplit>> {
        Ok([self.unfinished()?, self.finished.to_chunks()].concat())
    }

    fn backlog(&self) -> Backlog {
        match &self.activity {
            Activity::Reading(reader, _) => reader.backlog(),
            _ => Backlog::default(),
        }
    }

    fn split_backlogs(&self) -> Vec<(SplitId, Backlog)> {
        match &self.activity {
            Activity::Reading(reader, _) => reader.split_backlogs(),
            _ => Vec::new(),
        }
    }

    fn outlook(&self, split: &SplitId) -> Outlook {
        match &self.activity {
            Activity::Reading(reader, _) => reader.outlook(split),
            _ => Outlook::default(),
        }
    }

    fn set_paused(&mut self, split: &SplitId, paused: bool) {
        if let Activity::Reading(reader, _) = &mut self.activity {
            reader.set_paused(split, paused);
        }
    }

    fn take_silent(&mut self) -> Vec<SplitId> {
        match &mut self.activity {
            Activity::Reading(reader, _) => reader.take_silent(),
            _ => Vec::new(),
        }
    }
}
