//! Feeds the operators. One poll takes in what is ready, flushes them, and gives all that came of it,
//! so between two polls nothing is in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hybrid_source::{Backlog, Error, Executor, Result, StateFile};
use hybrid_source_connectors::Records;
use rayon::prelude::*;

use super::inputs::{Arrival, Inputs};
use super::pipeline::Pipeline;
use super::stored::{Resumed, Saved};
use super::{Engine, Host, Progress};
use crate::Changes;
use crate::functions::builtin::now;
use crate::operators::{Advanced, Clock, Setup};
use crate::plan::{Plan, Step};

/// While input is ready, so many records go through the steps at once, which gives each thread enough to do.
const RECORDS_PER_ROUND: usize = 32 << 10;
/// So many share a flush, and a group that they all touch changes once.
const RECORDS_PER_FLUSH: usize = 256 << 10;
/// A watermark waits for the end of a round only after so many records. That can only make fewer rows late.
const WATERMARK_WAITS_FROM: usize = 2 << 10;

pub(super) struct Continuous {
    plan: Arc<Plan>,
    inputs: Inputs,
    pipeline: Pipeline,
    executor: Executor,
    alarm: Option<(i64, BoxFuture<'static, ()>)>,
    progress: Progress,
    /// `Partly` while a step has more to give for the time that it has reached. No input is taken until then.
    advanced: Advanced,
    /// An input's, which waits until what came before it is given.
    failure: Option<Error>,
    /// An operator's. Its state may be half changed, so there can be no more checkpoints.
    torn: Option<Error>,
}

impl Continuous {
    pub(super) async fn open(
        plan: Arc<Plan>,
        resumed: Option<Resumed>,
        setup: &Setup,
        host: Host,
        progress: Progress,
    ) -> Result<Self> {
        let Resumed { positions, stores, earlier } = resumed.unwrap_or_default();
        let inputs = Inputs::open(plan.graph(), positions, &host).await?;
        let mut pipeline = Pipeline::start(plan.clone(), setup, stores)?;
        if let Some(earlier) = earlier {
            pipeline.restate(earlier, setup)?;
        }
        progress.0.late_rows.store(pipeline.late_rows(), Ordering::Relaxed);
        let (executor, advanced) = (host.executor, Advanced::Partly);
        Ok(Self { plan, inputs, pipeline, executor, alarm: None, progress, advanced, failure: None, torn: None })
    }

    /// The records of one round, each with its input's number, and whether more may be ready.
    fn gather(&mut self, cx: &mut Context<'_>) -> (Vec<(usize, Records)>, bool) {
        let (mut round, mut taken) = (Vec::new(), 0);
        self.inputs.abandon(&self.pipeline.satisfied());
        while taken < RECORDS_PER_ROUND {
            match self.inputs.poll_next(cx) {
                Poll::Pending => return (round, false),
                Poll::Ready(Err(error)) => return (round, self.failure.replace(error).is_some()),
                Poll::Ready(Ok(Arrival::Watermark)) if taken >= WATERMARK_WAITS_FROM => {}
                Poll::Ready(Ok(Arrival::Watermark | Arrival::End)) => break,
                Poll::Ready(Ok(Arrival::Records(number, records))) => {
                    // A small batch costs about as much as a hundred records.
                    taken += records.len().max(100);
                    round.push((number, records));
                    if self.pipeline.has_limit() {
                        break;
                    }
                }
            }
        }
        (round, true)
    }

    /// True if there may be more to do at once.
    fn work(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        if self.advanced == Advanced::Partly {
            return self.settle().map(|()| true);
        }
        let (plan, mut taken) = (self.plan.clone(), 0);
        let has_clock = plan.graph().steps.iter().any(|step| step.clock.is_some());
        loop {
            let (round, may_have_more) = self.gather(cx);
            let records: usize = round.iter().map(|(_, records)| records.len()).sum();
            let decode = |(number, records): &(usize, Records)| {
                Ok((*number, plan.graph().inputs[*number].scan.changes(records)?))
            };
            let decoded = round.par_iter().map(decode).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
            self.pipeline.feed(decoded)?;
            self.progress.0.records.fetch_add(records as u64, Ordering::Relaxed);
            taken += records.max(100);
            let is_last = !may_have_more || taken >= RECORDS_PER_FLUSH || self.pipeline.is_full();
            if is_last || has_clock || self.pipeline.has_output() {
                self.settle()?;
            }
            if is_last || self.pipeline.has_output() || self.advanced == Advanced::Partly {
                return Ok(may_have_more || self.advanced == Advanced::Partly || self.inputs.release());
            }
        }
    }

    fn settle(&mut self) -> Result<()> {
        let (inputs, now) = (&self.inputs, now());
        self.advanced = self.pipeline.settle(|step: &Step| match step.clock {
            Some(Clock::Expiry) => Some(now),
            _ if inputs.have_ended(step.uses.clone()) => Some(i64::MAX),
            Some(Clock::Event) => Some(inputs.watermark(step.uses.clone())),
            Some(Clock::Processing) => Some(now),
            None => None,
        })?;
        let (counts, late) = (&self.progress.0, self.pipeline.late_rows());
        if counts.late_rows.swap(late, Ordering::Relaxed).checked_ilog10() < late.checked_ilog10() {
            tracing::warn!(
                "rows that came after their window had closed, and are left out: {late}; raise the WATERMARK's delay"
            );
        }
        counts.skipped.store(self.inputs.skipped() + self.pipeline.skipped(), Ordering::Relaxed);
        *counts.watermark.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = self.inputs.least_watermark();
        counts.state_bytes.store(self.pipeline.make_room()?, Ordering::Relaxed);
        Ok(())
    }

    /// Wakes the task when processing time gives an operator work, or an input has waited long enough.
    fn set_alarm(&mut self, cx: &mut Context<'_>) {
        let stalled = self.pipeline.due(|clock| clock == Some(Clock::Event)).and_then(|_| self.inputs.warn_of_stalls());
        let dues = [self.pipeline.due(|clock| clock != Some(Clock::Event)), self.inputs.held_until(), stalled];
        let Some(due) = dues.into_iter().flatten().min() else { return };
        self.alarm.take_if(|(set, _)| *set != due);
        let wait = || self.executor.sleep(Duration::from_millis((due - now()).max(1) as u64));
        if self.alarm.get_or_insert_with(|| (due, wait())).1.poll_unpin(cx).is_ready() {
            self.alarm = None;
            cx.waker().wake_by_ref();
        }
    }
}

impl Engine for Continuous {
    fn poll_changes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Changes>>> {
        let failure = self.failure.as_ref().filter(|_| self.advanced == Advanced::Wholly);
        self.torn.as_ref().or(failure).map_or(Ok(()), |error| Err(error.clone()))?;
        let mut step = || Ok((self.work(cx)?, self.pipeline.take_output()?));
        let (may_have_more, changes) = step().inspect_err(|error: &Error| self.torn = Some(error.clone()))?;
        if changes.is_some() || (self.advanced == Advanced::Wholly && self.inputs.have_all_ended()) {
            return Poll::Ready(Ok(changes));
        }
        if may_have_more || self.failure.is_some() {
            cx.waker().wake_by_ref();
        }
        self.set_alarm(cx);
        Poll::Pending
    }

    fn snapshot(&mut self, files: &mut Vec<StateFile>) -> Result<Saved> {
        if let Some(error) = &self.torn {
            return Err(Error::new(error.kind(), "the query failed midway through a batch"));
        }
        let steps = self.pipeline.save(files).inspect_err(|error| self.torn = Some(error.clone()))?;
        // Until its new result has been given, the state is still the earlier query's.
        Ok(Saved { tables: self.inputs.positions()?, steps, is_delivered: false, earlier: self.pipeline.earlier() })
    }

    fn backlog(&self) -> Backlog {
        self.inputs.backlog()
    }
}
