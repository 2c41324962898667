//! A program's own aggregate, for our operators and for DataFusion's in batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, not_impl_err};
use datafusion::error::Result as Fused;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};
use hybrid_source::{Encoded, Error, Result, Versioned};

use crate::accumulators::Hit;
use crate::accumulators::{read_state, write_state};
use crate::columns::cast;
use crate::error::{bug, wrapped};
use crate::state::Renumbering;
use crate::state::codec::Reader;

/// An aggregate for [`Function::aggregate`](crate::Function::aggregate). It sees no row with a null argument.
pub trait Aggregate: Send + Sync + 'static {
    /// What it keeps for a group, in memory and in checkpoints. The default is that of no rows.
    type State: Versioned + Default + Clone;

    /// Whether it has [`retract`](Self::retract), and so can follow a table whose rows change.
    const RETRACTS: bool = false;

    /// Takes in one row of the arguments.
    fn add(&self, state: &mut Self::State, arguments: &[ArrayRef], row: usize) -> Result<()>;

    /// Undoes an earlier `add` of the same values, in any order.
    fn retract(&self, _state: &mut Self::State, _arguments: &[ArrayRef], _row: usize) -> Result<()> {
        Err(bug("an aggregate says that it retracts, and does not"))
    }

    /// Takes in the rows of another state, as when two sessions meet.
    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<()>;

    /// The result of each state.
    fn evaluate(&self, states: &[&Self::State]) -> Result<ArrayRef>;

    /// What a state holds outside itself, for the limit on the state's size.
    fn heap_size(&self, _state: &Self::State) -> usize {
        0
    }
}

pub(crate) trait AnyAggregate: Send + Sync {
    fn retracts(&self) -> bool;
    fn states(self: Arc<Self>) -> Box<dyn AnyStates>;
}

/// The states of many groups.
pub(crate) trait AnyStates: Send + Sync {
    fn resize(&mut self, groups: usize);
    fn update(&mut self, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()>;
    fn merge(&mut self, from: usize, into: usize) -> Result<()>;
    fn merge_stored(&mut self, from: &Encoded, into: usize) -> Result<()>;
    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef>;
    fn retain(&mut self, kept: &Renumbering);
    fn size(&self) -> usize;
    fn encode(&self, group: usize) -> Result<Encoded>;
    fn restore(&mut self, group: usize, stored: &Encoded) -> Result<()>;
}

pub(super) fn erased(aggregate: impl Aggregate) -> Arc<dyn AnyAggregate> {
    Arc::new(aggregate)
}

impl<A: Aggregate> AnyAggregate for A {
    fn retracts(&self) -> bool {
        A::RETRACTS
    }

    fn states(self: Arc<Self>) -> Box<dyn AnyStates> {
        Box::new(States { aggregate: self, states: Vec::new(), heap: 0 })
    }
}

struct States<A: Aggregate> {
    aggregate: Arc<A>,
    states: Vec<A::State>,
    heap: usize,
}

impl<A: Aggregate> States<A> {
    fn change<T>(&mut self, group: usize, change: impl FnOnce(&A, &mut A::State) -> T) -> T {
        let (aggregate, state) = (&*self.aggregate, &mut self.states[group]);
        let before = aggregate.heap_size(state);
        let outcome = change(aggregate, state);
        self.heap = (self.heap + aggregate.heap_size(state)).saturating_sub(before);
        outcome
    }
}

impl<A: Aggregate> AnyStates for States<A> {
    fn resize(&mut self, groups: usize) {
        self.states.resize_with(groups, Default::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        hits.iter().try_for_each(|hit| {
            let apply = if hit.weight > 0 { A::add } else { A::retract };
            self.change(hit.group(), |aggregate, state| apply(aggregate, state, arguments, hit.row()))
        })
    }

    fn merge(&mut self, from: usize, into: usize) -> Result<()> {
        let other = self.change(from, |_, state| std::mem::take(state));
        self.change(into, |aggregate, state| aggregate.merge(state, other))
    }

    fn merge_stored(&mut self, from: &Encoded, into: usize) -> Result<()> {
        self.change(into, |aggregate, state| aggregate.merge(state, from.decode()?))
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let results =
            self.aggregate.evaluate(&groups.iter().map(|&group| &self.states[group as usize]).collect::<Vec<_>>())?;
        match results.len() {
            length if length == groups.len() => Ok(results),
            length => Err(Error::failed(format!("an aggregate gave {length} results for {} states", groups.len()))),
        }
    }

    fn retain(&mut self, kept: &Renumbering) {
        kept.apply(&mut self.states);
        self.heap = self.states.iter().map(|state| self.aggregate.heap_size(state)).sum();
    }

    fn size(&self) -> usize {
        size_of_val(&self.states[..]) + self.heap
    }

    fn encode(&self, group: usize) -> Result<Encoded> {
        Ok(Encoded::new(&self.states[group])?)
    }

    fn restore(&mut self, group: usize, stored: &Encoded) -> Result<()> {
        let stored = stored.decode()?;
        self.change(group, |_, state| *state = stored);
        Ok(())
    }
}

pub(super) fn for_batch(
    name: &str,
    arguments: Vec<DataType>,
    result: DataType,
    any: Arc<dyn AnyAggregate>,
) -> AggregateUDF {
    let accumulator = move |call: AccumulatorArgs<'_>| {
        if call.is_distinct {
            return not_impl_err!(
                "in batch, `{}` takes DISTINCT only if every aggregate of its SELECT has it",
                call.name
            );
        }
        let mut states = any.clone().states();
        states.resize(1);
        Ok(Box::new(OneGroup { states, result: call.return_type().clone() }) as Box<dyn Accumulator>)
    };
    create_udaf(
        name,
        arguments,
        result.into(),
        Volatility::Immutable,
        Arc::new(accumulator),
        vec![DataType::Binary].into(),
    )
}

struct OneGroup {
    states: Box<dyn AnyStates>,
    result: DataType,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Fused<()> {
        let rows = (0..arguments.first().map_or(0, Array::len))
            .filter(|&row| arguments.iter().all(|column| column.is_valid(row)));
        self.states.update(arguments, &rows.map(|row| Hit::new(row, 0, 1)).collect::<Vec<_>>()).map_err(wrapped)
    }

    fn evaluate(&mut self) -> Fused<ScalarValue> {
        ScalarValue::try_from_array(
            &self.states.evaluate(&[0]).and_then(|one| cast(&one, &self.result)).map_err(wrapped)?,
            0,
        )
    }

    fn size(&self) -> usize {
        self.states.size()
    }

    fn state(&mut self) -> Fused<Vec<ScalarValue>> {
        let mut bytes = Vec::new();
        self.states.encode(0).and_then(|state| write_state(state, &mut bytes)).map_err(wrapped)?;
        Ok(vec![ScalarValue::Binary(Some(bytes))])
    }

    fn merge_batch(&mut self, partials: &[ArrayRef]) -> Fused<()> {
        let merge = |bytes| self.states.merge_stored(&read_state(&mut Reader(bytes))?, 0);
        partials[0].as_binary::<i32>().iter().flatten().try_for_each(merge).map_err(wrapped)
    }
}

impl std::fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OneGroup").finish_non_exhaustive()
    }
}
