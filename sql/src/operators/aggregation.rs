//! What the three kinds of `GROUP BY` share: the expressions, and groups with their accumulators.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use hybrid_source::Result;
use rayon::prelude::*;

use super::{Typed, evaluate_all};
use crate::accumulators::{Accumulator, Call, Hit};
use crate::state::Renumbering;
use crate::state::cells::Cells;
use crate::state::codec::Reader;

/// With so many rows, the sets of `DISTINCT` are worth a thread each, since one key may have all the rows.
const SHARED_FROM: usize = 1024;

pub(crate) struct Aggregation {
    /// Each is evaluated once, however many keys and calls use it.
    pub(crate) inputs: Vec<Typed>,
    pub(crate) keys: Vec<usize>,
    pub(crate) calls: Vec<Wired>,
    pub(crate) schema: SchemaRef,
}

/// A call, and the places of its inputs.
pub(crate) struct Wired {
    pub(crate) call: Call,
    pub(crate) arguments: Vec<usize>,
    pub(crate) filter: Option<usize>,
}

impl Aggregation {
    /// The inputs of some rows, and those of them that are keys.
    pub(super) fn evaluate(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Vec<Cells>)> {
        let columns = evaluate_all(&self.inputs, rows)?;
        let keys = self.keys.iter().map(|&key| Cells::of(&columns[key])).collect::<Result<_>>()?;
        Ok((columns, keys))
    }

    pub(crate) fn key_types(&self) -> Vec<DataType> {
        self.keys.iter().map(|&key| self.inputs[key].1.clone()).collect()
    }
}

/// An accumulator for each call.
pub(super) struct Accumulators(Vec<Accumulator>);

impl Accumulators {
    pub(super) fn new(aggregation: &Aggregation) -> Result<Self> {
        aggregation.calls.iter().map(|wired| wired.call.accumulator()).collect::<Result<_>>().map(Self)
    }

    /// `groups` is how many there are now.
    pub(super) fn update(
        &mut self,
        aggregation: &Aggregation,
        groups: usize,
        columns: &[ArrayRef],
        hits: &[Hit],
    ) -> Result<()> {
        let mut passed: Vec<Option<Vec<Hit>>> = vec![None; columns.len()];
        for filter in aggregation.calls.iter().filter_map(|wired| wired.filter) {
            passed[filter].get_or_insert_with(|| passing(hits, &columns[filter]));
        }
        let update = |(accumulator, wired): (&mut Accumulator, &Wired)| {
            let hits = wired.filter.and_then(|filter| passed[filter].as_deref()).unwrap_or(hits);
            let arguments: Vec<_> = wired.arguments.iter().map(|&argument| columns[argument].clone()).collect();
            accumulator.resize(groups);
            wired.call.update(accumulator, &arguments, hits)
        };
        if hits.len() >= SHARED_FROM && aggregation.calls.iter().any(|wired| wired.call.is_distinct) {
            self.0.par_iter_mut().zip(&aggregation.calls).try_for_each(update)
        } else {
            self.0.iter_mut().zip(&aggregation.calls).try_for_each(update)
        }
    }

    pub(super) fn resize(&mut self, groups: usize) {
        self.0.iter_mut().for_each(|own| own.resize(groups));
    }

    pub(super) fn merge(&mut self, aggregation: &Aggregation, from: u32, into: u32) -> Result<()> {
        let mut calls = self.0.iter_mut().zip(&aggregation.calls);
        calls.try_for_each(|(own, wired)| own.merge(&wired.call, from as usize, into as usize))
    }

    pub(super) fn results(&self, aggregation: &Aggregation, groups: &[u32]) -> Result<Vec<ArrayRef>> {
        self.0.iter().zip(&aggregation.calls).map(|(own, wired)| own.evaluate(&wired.call, groups)).collect()
    }

    pub(super) fn retain(&mut self, kept: &Renumbering) {
        self.0.iter_mut().for_each(|own| own.retain(kept));
    }

    pub(super) fn size(&self) -> usize {
        self.0.iter().map(|own| own.size()).sum()
    }

    /// The result is whether that was the group's whole state.
    pub(super) fn write(&self, group: u32, is_whole: bool, out: &mut Vec<u8>) -> Result<bool> {
        self.0.iter().try_fold(true, |are_whole, own| Ok(own.write(group as usize, is_whole, out)? && are_whole))
    }

    /// The group must be the last, or the next.
    pub(super) fn read(&mut self, group: u32, reader: &mut Reader<'_>) -> Result<()> {
        self.resize(group as usize + 1);
        self.0.iter_mut().try_for_each(|own| own.read(group as usize, reader))
    }

    pub(super) fn saved(&mut self, groups: &[u32]) {
        for own in &mut self.0 {
            groups.iter().for_each(|&group| own.saved(group as usize));
        }
    }
}

/// It has no branch to mispredict.
fn passing(hits: &[Hit], filter: &ArrayRef) -> Vec<Hit> {
    let (mut kept, mut count, filter) = (hits.to_vec(), 0, filter.as_boolean());
    for hit in hits {
        kept[count] = *hit;
        count += usize::from(filter.value(hit.row()) & filter.is_valid(hit.row()));
    }
    kept.truncate(count);
    kept
}
