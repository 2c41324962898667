//! Turns the changes of one flush into the fewest, in an order that is safe for a reader who goes by the key.
//!
//! When an update moves a row from one thread's keys to another's, the new row may come before the old one's
//! deletion. A table of upserts would then lose the row.

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use hashbrown::HashMap;
use hybrid_source::{Batch, Result};

use super::{Emit, Operator, Setup, Side};
use crate::error::in_rows;
use crate::state::Store;
use crate::state::cells::{Cells, Packed};
use crate::{Changes, Op};

pub(crate) struct Consolidate {
    /// With a key, a deletion and an insertion that share it become an update.
    key: Option<Vec<usize>>,
    waiting: Vec<Changes>,
}

impl Consolidate {
    pub(crate) fn new(key: Option<Vec<usize>>) -> Self {
        Self { key, waiting: Vec::new() }
    }

    fn consolidated(&self, changes: Changes) -> Result<Changes> {
        let rows = Packed::of_rows(&Cells::exact_all(changes.rows.columns())?, changes.len(), |_, _| {});
        let (mut numbers, mut net) = (HashMap::with_capacity(rows.len()), Vec::new());
        for (row, bytes) in rows.iter().enumerate() {
            let number = *numbers.entry(bytes).or_insert(net.len());
            if number == net.len() {
                net.push((row, 0_isize));
            }
            net[number].1 += if changes.adds(row) { 1 } else { -1 };
        }
        let with_sign = |sign: isize| {
            net.iter().flat_map(move |&(row, count)| std::iter::repeat_n(row, (count * sign).max(0).cast_unsigned()))
        };
        let key = self.key.iter().flatten().map(|&column| Cells::of(changes.rows.column(column)));
        let keys = Packed::of_rows(&key.collect::<Result<Vec<_>>>()?, changes.len(), |_, _| {});

        let (mut replaced, mut given) = (HashMap::new(), Vec::new());
        for row in with_sign(-1) {
            let unpaired = if self.key.is_some() { replaced.insert(keys.get(row), row) } else { Some(row) };
            given.extend(unpaired.map(|row| (Op::Delete, row)));
        }
        let mut added = Vec::new();
        for row in with_sign(1) {
            match replaced.remove(keys.get(row)) {
                Some(old) => added.extend([(Op::UpdateBefore, old), (Op::UpdateAfter, row)]),
                None => added.push((Op::Insert, row)),
            }
        }
        given.extend(replaced.into_values().map(|row| (Op::Delete, row)));
        given.sort_unstable_by_key(|(_, row)| *row);
        let (ops, rows): (_, Vec<_>) = given.into_iter().chain(added).map(|(op, row)| (op, row as u32)).unzip();
        Ok(Changes::new(take_record_batch(&changes.rows, &UInt32Array::from(rows)).map_err(in_rows)?, ops))
    }
}

impl Operator for Consolidate {
    fn start(&self, _: &Setup, _: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self::new(self.key.clone())))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, _: Emit<'_>) -> Result<()> {
        self.waiting.extend(batches);
        Ok(())
    }

    fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        if waiting.iter().all(|changes| changes.ops.is_none()) {
            return emit(waiting);
        }
        let Some(changes) = Changes::concat(waiting)? else { return Ok(()) };
        emit(vec![self.consolidated(changes)?])
    }
}
