//! The operators of one run, and the way of changes through them.

use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Batch, Error, Result, StateFile};

use crate::error::bug;
use crate::operators::{Advanced, Clock, Consolidate, Emit, Operator, Setup, Side};
use crate::plan::{Plan, Step};
use crate::state::{Store, Stored};
use crate::{Changes, Op};

/// An operator counts its bytes in 32 bits.
const MOST_MEMORY: usize = 3_000_000_000;

pub(super) struct Pipeline {
    plan: Arc<Plan>,
    operators: Vec<Box<dyn Operator>>,
    output: Vec<Changes>,
    /// The query whose result has been given, until the output that replaces it is taken.
    earlier: Option<Arc<Plan>>,
}

/// Calls the first of `operators`, which are those of the last steps, and passes what it gives on to the result.
fn drive(
    steps: &[Step],
    operators: &mut [Box<dyn Operator>],
    output: &mut Vec<Changes>,
    call: &mut dyn FnMut(&mut dyn Operator, Emit<'_>) -> Result<()>,
) -> Result<()> {
    let place = steps.len() - operators.len();
    let Some((own, later)) = operators.split_first_mut() else { return Ok(()) };
    call(&mut **own, &mut |mut batches| {
        batches.retain(|changes| !changes.is_empty());
        match steps[place].next {
            _ if batches.is_empty() => Ok(()),
            Some((next, side)) => push(steps, &mut later[next - place - 1..], output, side, batches),
            None => {
                output.extend(batches);
                Ok(())
            }
        }
    })
}

fn push(
    steps: &[Step],
    operators: &mut [Box<dyn Operator>],
    output: &mut Vec<Changes>,
    side: Side,
    mut batches: Vec<Changes>,
) -> Result<()> {
    drive(steps, operators, output, &mut |operator, emit| operator.push(side, std::mem::take(&mut batches), emit))
}

impl Pipeline {
    /// `stores` are those of the steps that keep state, or none at all.
    pub(super) fn start(plan: Arc<Plan>, setup: &Setup, stores: Vec<Store>) -> Result<Self> {
        let mut stores = stores.into_iter();
        let start = |step: &Step| {
            step.operator.start(setup, step.keeps.as_ref().and_then(|_| stores.next()).unwrap_or_default())
        };
        let operators = plan.graph().steps.iter().map(start).collect::<Result<_>>()?;
        Ok(Self { plan, operators, output: Vec::new(), earlier: None })
    }

    fn steps(&self) -> impl Iterator<Item = (&Step, &dyn Operator)> {
        self.plan.graph().steps.iter().zip(self.operators.iter().map(|own| &**own))
    }

    /// Each batch comes with the number of its input.
    pub(super) fn feed(&mut self, round: Vec<(usize, Changes)>) -> Result<()> {
        let graph = self.plan.graph();
        for run in round.chunk_by(|a, b| a.0 == b.0) {
            for &step in &graph.inputs[run[0].0].steps {
                let batches = run.iter().map(|(_, changes)| changes.clone()).collect();
                push(&graph.steps, &mut self.operators[step..], &mut self.output, Side::Left, batches)?;
            }
        }
        Ok(())
    }

    /// Advances and flushes the steps in order, so that a window has the rows of an earlier one before it closes.
    pub(super) fn settle(&mut self, time_of: impl Fn(&Step) -> Option<i64>) -> Result<Advanced> {
        let (steps, mut advanced) = (&self.plan.graph().steps, Advanced::Wholly);
        for (place, step) in steps.iter().enumerate() {
            drive(steps, &mut self.operators[place..], &mut self.output, &mut |operator, emit| {
                if let Some(time) = time_of(step).filter(|_| advanced == Advanced::Wholly) {
                    advanced = operator.advance(time, emit)?;
                }
                operator.flush(emit)
            })?;
        }
        Ok(advanced)
    }

    /// Gives what takes the result of `earlier` to this query's. The two differ only after their last state.
    pub(super) fn restate(&mut self, earlier: Arc<Plan>, setup: &Setup) -> Result<()> {
        let last_state = |plan: &Plan| plan.graph().last_state().ok_or_else(|| bug("there is no state to give again"));
        let (own, other) = (last_state(&self.plan)?, last_state(&earlier)?);
        let mut old = Self::start(earlier.clone(), setup, Vec::new())?.operators.split_off(other + 1);
        let (kept, new) = self.operators.split_at_mut(own + 1);
        let key = self.plan.key.as_ref().map(|key| key.iter().map(|part| part[0]).collect());
        let mut difference = Consolidate::new(key);
        kept[own].replay(&mut |batches| {
            let (mut before, mut after) = (Vec::new(), Vec::new());
            push(&earlier.graph().steps, &mut old, &mut before, Side::Left, batches.clone())?;
            push(&self.plan.graph().steps, new, &mut after, Side::Left, batches)?;
            let retracted = |changes: Changes| Changes::new(changes.rows.clone(), vec![Op::Delete; changes.len()]);
            difference.push(Side::Left, before.into_iter().map(retracted).chain(after).collect(), &mut |_| Ok(()))?;
            difference.flush(&mut |batches| {
                self.output.extend(batches.into_iter().filter(|changes| !changes.is_empty()));
                Ok(())
            })
        })?;
        self.earlier = Some(earlier);
        Ok(())
    }

    pub(super) fn earlier(&self) -> Option<Arc<Plan>> {
        self.earlier.clone()
    }

    pub(super) fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub(super) fn take_output(&mut self) -> Result<Option<Changes>> {
        self.earlier = None;
        Changes::concat(std::mem::take(&mut self.output))
    }

    pub(super) fn has_limit(&self) -> bool {
        self.steps().any(|(step, _)| step.keeps.as_ref().is_some_and(|keeps| keeps.layout == "limit"))
    }

    /// The uses of tables from which nothing more is wanted.
    pub(super) fn satisfied(&self) -> Vec<Range<usize>> {
        self.steps().filter(|(_, operator)| operator.is_satisfied()).map(|(step, _)| step.uses.clone()).collect()
    }

    pub(super) fn due(&self, is_wanted: impl Fn(Option<Clock>) -> bool) -> Option<i64> {
        self.steps().filter(|(step, _)| is_wanted(step.clock)).filter_map(|(_, operator)| operator.due()).min()
    }

    pub(super) fn late_rows(&self) -> u64 {
        self.operators.iter().filter_map(|operator| operator.store()).map(|store| store.late_rows).sum()
    }

    pub(super) fn skipped(&self) -> u64 {
        self.operators.iter().map(|operator| operator.skipped()).sum()
    }

    pub(super) fn is_full(&self) -> bool {
        self.operators.iter().map(|operator| operator.size()).sum::<usize>()
            > self.plan.session.settings.memory.min(MOST_MEMORY)
    }

    /// Moves state to files until the rest fits in memory. The result is roughly the size of it all.
    pub(super) fn make_room(&mut self) -> Result<u64> {
        let mut order: Vec<_> = (0..self.operators.len()).collect();
        order.sort_by_cached_key(|&place| std::cmp::Reverse(self.operators[place].size()));
        for place in order {
            if self.is_full() {
                self.operators[place].evict()?;
            }
        }
        let size = self.operators.iter().map(|own| own.store().map_or(0, Store::size).max(own.size() as u64)).sum();
        match self.plan.session.settings.state_limit {
            Some(limit) if size > limit as u64 => {
                Err(Error::failed(format!("the query's state has {size} bytes, and its limit is {limit}")).with_help(
                    "raise 'table.exec.state.limit'; or let groups expire with 'table.exec.state.ttl'; \
                     or let windows close sooner, with the table's 'event_time.max_drift', 'event_time.idle_after' or 'time_ordered'",
                ))
            }
            _ => Ok(size),
        }
    }

    /// The state of each step that keeps any, and its size.
    pub(super) fn save(&mut self, files: &mut Vec<StateFile>) -> Result<Vec<(Stored, u64)>> {
        self.operators.iter_mut().try_for_each(|operator| operator.save())?;
        let stores = self.steps().filter(|(step, _)| step.keeps.is_some()).filter_map(|(_, operator)| operator.store());
        Ok(stores.map(|store| (store.stored(files), store.size())).collect())
    }
}
