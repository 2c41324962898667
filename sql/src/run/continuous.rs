//! Feeds the operators. One poll takes in what is ready, flushes them, and gives all that came of it,
//! so between two polls nothing is in flight.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hybrid_source::{Backlog, Batch, Error, Executor, Result};

use super::inputs::{Arrival, Inputs};
use super::{Engine, Host, Progress, QueryState};
use crate::Changes;
use crate::functions::builtin::now;
use crate::operators::{Clock, Emit, Operator, misfit};
use crate::plan::{Plan, Step, Work};
use crate::table::Scan;

/// While input is ready, so many records share a flush, and a group that they all touch changes once.
const RECORDS_PER_FLUSH: usize = 256 << 10;

pub(super) struct Continuous {
    plan: Arc<Plan>,
    inputs: Inputs,
    operators: Vec<Box<dyn Operator>>,
    output: Vec<Changes>,
    executor: Executor,
    alarm: Option<(i64, BoxFuture<'static, ()>)>,
    progress: Progress,
    /// An input's, which waits until what came before it is given.
    failure: Option<Error>,
    /// An operator's. Its state may be half changed, so there can be no more checkpoints.
    torn: Option<Error>,
}

fn parts(plan: &Plan) -> (&[Step], &[(Scan, usize)]) {
    match &plan.work {
        Work::Continuous { steps, scans } => (steps, scans),
        Work::Batch(..) => (&[], &[]),
    }
}

/// Calls the first of `operators`, and passes what it gives on to the result.
fn drive(
    steps: &[Step],
    operators: &mut [Box<dyn Operator>],
    output: &mut Vec<Changes>,
    call: &mut dyn FnMut(&mut dyn Operator, Emit<'_>) -> Result<()>,
) -> Result<()> {
    let place = steps.len() - operators.len();
    let Some((own, later)) = operators.split_first_mut() else { return Ok(()) };
    call(&mut **own, &mut |changes| match steps[place].next {
        _ if changes.is_empty() => Ok(()),
        Some(next) => push(steps, &mut later[next - place - 1..], output, changes),
        None => {
            output.push(changes);
            Ok(())
        }
    })
}

fn push(
    steps: &[Step],
    operators: &mut [Box<dyn Operator>],
    output: &mut Vec<Changes>,
    changes: Changes,
) -> Result<()> {
    let mut changes = Some(changes);
    drive(steps, operators, output, &mut |operator, emit| {
        changes.take().map_or(Ok(()), |changes| operator.push(changes, emit))
    })
}

impl Continuous {
    pub(super) async fn open(
        plan: Arc<Plan>,
        state: Option<QueryState>,
        host: Host,
        progress: Progress,
    ) -> Result<Self> {
        let (steps, scans) = parts(&plan);
        let mut operators: Vec<_> = steps.iter().map(|step| step.operator.duplicate()).collect();
        let (positions, stored) = state.map(|state| (state.positions, state.operators)).unzip();
        if let Some(stored) = stored {
            if !steps.iter().flat_map(|step| &step.layout).eq(stored.iter().map(|(layout, _)| layout)) {
                return Err(misfit());
            }
            let stateful = operators.iter_mut().zip(steps).filter(|(_, step)| step.layout.is_some());
            stateful.zip(stored).try_for_each(|((operator, _), (_, state))| operator.restore(state))?;
        }
        let inputs = Inputs::open(scans, positions.as_deref(), &host).await?;
        progress.0.late_rows.store(operators.iter().map(|operator| operator.late_rows()).sum(), Ordering::Relaxed);
        Ok(Self {
            plan,
            inputs,
            operators,
            output: Vec::new(),
            executor: host.executor,
            alarm: None,
            progress,
            failure: None,
            torn: None,
        })
    }

    /// True if more input may be ready.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let (plan, mut taken) = (self.plan.clone(), 0);
        let (steps, scans) = parts(&plan);
        while self.output.is_empty() && taken < RECORDS_PER_FLUSH {
            let satisfied = steps.iter().zip(&self.operators).filter(|(_, operator)| operator.is_satisfied());
            satisfied.for_each(|(step, _)| self.inputs.abandon(step.scans.clone()));
            match self.inputs.poll_next(cx) {
                Poll::Pending => return Ok(false),
                Poll::Ready(Err(error)) => return Ok(self.failure.replace(error).is_some()),
                Poll::Ready(Ok(Arrival::Time)) => self.advance()?,
                Poll::Ready(Ok(Arrival::Records(number, records))) => {
                    let (scan, step) = &scans[number];
                    let feed =
                        |rows| push(steps, &mut self.operators[*step..], &mut self.output, Changes::inserts(rows));
                    scan.rows(&records).and_then(feed).map_err(|error| error.context(scan.place(&records)))?;
                    // A small batch costs about as much as a hundred records.
                    taken += records.len().max(100);
                    self.progress.0.records.fetch_add(records.len() as u64, Ordering::Relaxed);
                    self.check_size()?;
                }
            }
        }
        Ok(true)
    }

    /// In the order of the steps, so that a window has the rows of an earlier one before it closes.
    fn advance(&mut self) -> Result<()> {
        let (steps, now) = (parts(&self.plan).0, now());
        for (place, step) in steps.iter().enumerate() {
            let time = match step.clock {
                _ if self.inputs.have_ended(step.scans.clone()) => i64::MAX,
                None => continue,
                Some(Clock::Event) => self.inputs.watermark(step.scans.clone()),
                Some(Clock::Processing) => now,
            };
            drive(steps, &mut self.operators[place..], &mut self.output, &mut |operator, emit| {
                operator.advance(time, emit)
            })?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.advance()?;
        let (steps, now) = (parts(&self.plan).0, now());
        for place in 0..steps.len() {
            drive(steps, &mut self.operators[place..], &mut self.output, &mut |operator, emit| {
                operator.flush(now, emit)
            })?;
        }
        let late: u64 = self.operators.iter().map(|operator| operator.late_rows()).sum();
        if self.progress.0.late_rows.swap(late, Ordering::Relaxed).checked_ilog10() < late.checked_ilog10() {
            tracing::warn!(
                "rows that came after their window had closed, and are left out: {late}; raise the WATERMARK's delay"
            );
        }
        self.progress.0.skipped.store(self.inputs.skipped(), Ordering::Relaxed);
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        let (size, limit) =
            (self.operators.iter().map(|operator| operator.size()).sum::<usize>(), self.plan.settings.state_limit);
        self.progress.0.state_bytes.store(size as u64, Ordering::Relaxed);
        if size <= limit {
            return Ok(());
        }
        Err(Error::failed(format!("the query's state has {size} bytes, and its limit is {limit}")).with_help(
            "raise 'table.exec.state.limit'; or let groups expire with 'table.exec.state.ttl'; \
             or let windows close sooner, with the table's 'event_time.max_drift', 'event_time.idle_after' or 'time_ordered'",
        ))
    }

    /// Wakes the task when processing time gives an operator work.
    fn set_alarm(&mut self, cx: &mut Context<'_>) {
        let timed =
            parts(&self.plan).0.iter().zip(&self.operators).filter(|(step, _)| step.clock != Some(Clock::Event));
        let Some(due) = timed.filter_map(|(_, operator)| operator.due()).min() else { return };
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
        self.torn.as_ref().or(self.failure.as_ref()).map_or(Ok(()), |error| Err(error.clone()))?;
        let mut step = || {
            let may_have_more = self.take_in(cx)?;
            self.flush()?;
            Ok((may_have_more, Changes::concat(std::mem::take(&mut self.output))?))
        };
        let (may_have_more, changes) = step().inspect_err(|error: &Error| self.torn = Some(error.clone()))?;
        if changes.is_some() || self.inputs.have_ended(0..parts(&self.plan).1.len()) {
            return Poll::Ready(Ok(changes));
        }
        if may_have_more || self.failure.is_some() {
            cx.waker().wake_by_ref();
        }
        self.set_alarm(cx);
        Poll::Pending
    }

    fn snapshot(&self) -> Result<QueryState> {
        self.torn
            .as_ref()
            .map_or(Ok(()), |error| Err(Error::new(error.kind(), "the query failed midway through a batch")))?;
        let stateful = parts(&self.plan).0.iter().zip(&self.operators);
        let operators = stateful.filter_map(|(step, operator)| step.layout.clone().zip(operator.state())).collect();
        Ok(QueryState { positions: self.inputs.positions()?, operators, is_delivered: false })
    }

    fn backlog(&self) -> Backlog {
        self.inputs.backlog()
    }
}
