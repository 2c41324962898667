use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::erased::{AnyEnumerator, ChainContext, Input};
use super::events::Signal;
use super::switch::{Edge, Ending};
use super::{HybridSource, HybridSourceSplit, SourceReaderFinishedEvent, Switch, SwitchSourceEvent};
use crate::{
    Backlog, Batch, Encoded, Error, Outlook, ReaderId, Result, SourceContext, SourceEvent, SplitEnumerator, SplitId,
    Versioned,
};

/// A loss whose message changes each time is a gap too, after so many rounds that gave nothing.
const MOST_FRUITLESS_ROUNDS: usize = 1000;

/// Where a chain is, and the state of its current source's enumerator.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HybridSourceState {
    pub(super) turn: SwitchSourceEvent,
    enumerator: Encoded,
}

impl Versioned for HybridSourceState {
    const KIND: &'static str = "hybrid-enumerator";
}

impl HybridSourceState {
    /// The current source's place in the chain.
    pub fn source_index(&self) -> usize {
        self.turn.source_index
    }

    /// How many switches there have been.
    pub fn switch_count(&self) -> u64 {
        self.turn.switch_count
    }

    /// The state of the current source's enumerator.
    pub fn enumerator(&self) -> &Encoded {
        &self.enumerator
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reading,
    /// A position is lost, and the readers have been asked for their splits.
    Halting,
    /// A switch function is running. No position may move until it is done.
    Switching,
    Ended,
}

/// Wraps the enumerator of the chain's current source, and switches when all readers have finished.
pub struct HybridSourceEnumerator<B: Batch> {
    chain: HybridSource<B>,
    context: SourceContext<B>,
    turn: SwitchSourceEvent,
    current: Box<dyn AnyEnumerator<B>>,
    phase: Phase,
    /// Copies, which a checkpoint does not need: the readers keep the originals.
    reports: BTreeMap<ReaderId, Vec<HybridSourceSplit>>,
    /// Splits on their way back to a reader, within one step of the driver.
    returned: Vec<HybridSourceSplit>,
    /// Each loss that it has handed back for, by source and message, until an earlier source gives a record.
    unmended: BTreeSet<(usize, String)>,
}

impl<B: Batch> HybridSourceEnumerator<B> {
    pub(super) fn new(
        chain: HybridSource<B>,
        context: SourceContext<B>,
        turn: SwitchSourceEvent,
        current: Box<dyn AnyEnumerator<B>>,
    ) -> Self {
        let (reports, returned, unmended) = Default::default();
        Self { chain, context, turn, current, phase: Phase::Reading, reports, returned, unmended }
    }

    pub(super) fn background_result(&mut self, switch_count: u64, context: &mut ChainContext<B>) -> Result<()> {
        match switch_count == self.turn.switch_count {
            true => self.forward(Input::BackgroundResult, context),
            false => Ok(()),
        }
    }

    fn forward(&mut self, input: Input, context: &mut ChainContext<B>) -> Result<()> {
        match self.phase {
            Phase::Reading => self.current.handle(input, self.turn.switch_count, context),
            Phase::Halting | Phase::Switching | Phase::Ended => Ok(()),
        }
    }

    fn broadcast(event: &SourceEvent, context: &mut ChainContext<B>) {
        context.readers().for_each(|reader| context.send_event(reader, event.clone()));
    }

    fn reader_finished(
        &mut self,
        reader: ReaderId,
        report: SourceReaderFinishedEvent,
        context: &mut ChainContext<B>,
    ) -> Result<()> {
        if report.switch_count != self.turn.switch_count || matches!(self.phase, Phase::Switching | Phase::Ended) {
            return Ok(());
        }
        if report.has_given {
            self.unmended.retain(|(source, _)| *source <= self.turn.source_index);
        }
        self.reports.insert(reader, report.splits);
        if self.reports.len() < context.parallelism() {
            return Ok(());
        }
        let index = self.turn.source_index;
        if self.phase == Phase::Halting {
            return self.begin_switch(index.saturating_sub(1), self.chain.stage(index)?.back.clone(), context);
        }
        if let Some(id) = self.current.pending_splits().first() {
            return Err(Error::bug(format!("all readers ended while the enumerator still held split `{id}`")));
        }
        if !self.chain.is_last(index) {
            return self.begin_switch(index + 1, self.chain.stage(index + 1)?.enter.clone(), context);
        }
        self.phase = Phase::Ended;
        context.readers().for_each(|reader| context.signal_no_more_splits(reader));
        Ok(())
    }

    fn hand_back(&mut self, reason: String, help: Option<String>, context: &mut ChainContext<B>) -> Result<()> {
        let is_new = self.unmended.insert((self.turn.source_index, reason.clone()));
        if !is_new || self.unmended.len() > MOST_FRUITLESS_ROUNDS {
            let help = help.unwrap_or("restore those records to the source before it, and run again".into());
            let message = format!("{reason}\nthe source before it was asked for them, and had nothing more");
            return Err(Error::handoff(message).with_help(help));
        }
        tracing::info!("going back to the previous source, because {}", reason.lines().next().unwrap_or_default());
        self.phase = Phase::Halting;
        self.reports.clear();
        Self::broadcast(&Signal::Halt.stamp(self.turn.switch_count)?, context);
        Ok(())
    }

    fn begin_switch(&mut self, to: usize, edge: Option<Edge<B>>, context: &mut ChainContext<B>) -> Result<()> {
        let edge = edge.ok_or_else(|| Error::bug(format!("the chain has no way to source {}", to + 1)))?;
        let splits = std::mem::take(&mut self.reports).into_values().flatten().collect();
        let ending = Arc::new(Ending { splits, state: self.current.snapshot()? });
        let next_context = self.chain.context_of(to, &self.context);
        self.phase = Phase::Switching;
        context.call_async(
            move || edge(ending.clone(), next_context.clone()),
            move |this, next, context| this.commit_switch(to, next, context),
        );
        Ok(())
    }

    fn commit_switch(
        &mut self,
        to: usize,
        next: Box<dyn AnyEnumerator<B>>,
        context: &mut ChainContext<B>,
    ) -> Result<()> {
        let switch = Switch { from: self.turn.source_index, to, count: self.turn.switch_count + 1 };
        self.turn = SwitchSourceEvent { switch_count: switch.count, source_index: to };
        self.current = next;
        self.phase = Phase::Reading;
        context.announce(switch);
        self.start(context)?;
        context.readers().try_for_each(|reader| self.forward(Input::AddReader(reader), context))
    }
}

impl<B: Batch> SplitEnumerator for HybridSourceEnumerator<B> {
    type Split = HybridSourceSplit;
    type State = HybridSourceState;

    fn start(&mut self, context: &mut ChainContext<B>) -> Result<()> {
        Self::broadcast(&SourceEvent::new(&self.turn)?, context);
        for (index, chunk) in std::mem::take(&mut self.returned).into_iter().enumerate() {
            context.assign(ReaderId(index % context.parallelism()), [chunk]);
        }
        self.forward(Input::Start, context)
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut ChainContext<B>) -> Result<()> {
        self.reports.remove(&reader);
        context.send_event(reader, SourceEvent::new(&self.turn)?);
        context.assign(reader, std::mem::take(&mut self.returned));
        if self.phase != Phase::Reading {
            context.send_event(reader, Signal::Halt.stamp(self.turn.switch_count)?);
        }
        if self.phase == Phase::Ended {
            context.signal_no_more_splits(reader);
        }
        self.forward(Input::AddReader(reader), context)
    }

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut ChainContext<B>) -> Result<()> {
        self.forward(Input::SplitRequest(reader), context)
    }

    fn add_splits_back(&mut self, splits: Vec<HybridSourceSplit>, context: &mut ChainContext<B>) -> Result<()> {
        HybridSourceSplit::check_turn(&splits, self.turn.switch_count)?;
        let (kept, unread): (Vec<_>, Vec<_>) =
            splits.into_iter().partition(|split| split.is_chunk() || self.phase != Phase::Reading);
        self.returned.extend(kept);
        if unread.is_empty() {
            return Ok(());
        }
        // The wrapped enumerator may assign them at once, to a reader that does not know the turn yet.
        Self::broadcast(&SourceEvent::new(&self.turn)?, context);
        self.forward(Input::SplitsBack(unread), context)
    }

    fn handle_finished_split(&mut self, split: HybridSourceSplit, context: &mut ChainContext<B>) -> Result<()> {
        self.forward(Input::SplitFinished(split), context)
    }

    fn handle_source_event(
        &mut self,
        reader: ReaderId,
        event: SourceEvent,
        context: &mut ChainContext<B>,
    ) -> Result<()> {
        if let Some(report) = event.get()? {
            return self.reader_finished(reader, report, context);
        }
        match Signal::of(&event, self.turn.switch_count)? {
            Some(Signal::Wrapped(event)) => self.forward(Input::Event(reader, event), context),
            Some(Signal::SplitRequest) => self.forward(Input::SplitRequest(reader), context),
            Some(Signal::PositionLost(reason, help)) if self.phase == Phase::Reading => {
                self.hand_back(reason, help, context)
            }
            _ => Ok(()),
        }
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.current.pending_splits()
    }

    fn snapshot(&self) -> Result<HybridSourceState> {
        Ok(HybridSourceState { turn: self.turn, enumerator: self.current.snapshot()? })
    }

    fn files(&self) -> Vec<crate::StateFile> {
        self.current.files()
    }

    fn backlog(&self) -> Backlog {
        self.current.backlog()
    }

    fn outlook(&self) -> Outlook {
        let current = self.current.outlook();
        Outlook { is_followed: current.is_followed || !self.chain.is_last(self.turn.source_index), ..current }
    }
}
