//! `GROUP BY` with no window. A flush updates the row of each group that has changed since the last.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use hybrid_source::{Batch, Result};

use super::Side;
use super::aggregation::{Accumulators, Aggregation};
use super::sharded::{Logic, Rows, Turn};
use crate::accumulators::Hit;
use crate::columns::{batch, comparators};
use crate::error::{bug, in_rows};
use crate::state::cells::{self, Packed};
use crate::state::codec::{Reader, put_count, put_number};
use crate::state::{Cache, Fragment, Key, Renumbering, Slots};
use crate::{Changes, Op};

pub(crate) struct Grouped {
    pub(crate) aggregation: Arc<Aggregation>,
    /// In milliseconds.
    pub(crate) time_to_live: Option<i64>,
}

pub(crate) struct Groups {
    slots: Slots,
    accumulators: Accumulators,
    /// How many rows each group has. The one group of a query with no keys has one too many, so that it stays.
    rows: Vec<i64>,
    /// When each last had a row.
    seen_at: Vec<i64>,
    /// At least as many as there are groups with no rows that could be dropped.
    empty: usize,
    swept_at: i64,
    /// The groups with rows since the last flush, and the part and row of `old` with the result that they had.
    touched: Vec<(u32, Option<(usize, usize)>)>,
    is_touched: Vec<bool>,
    old: Vec<Vec<ArrayRef>>,
}

/// Appends one part of a group's value: its length, when the group last had a row, how many it has, and its accumulators.
pub(crate) fn write_group<T>(
    seen_at: i64,
    rows: i64,
    out: &mut Vec<u8>,
    accumulators: impl FnOnce(&mut Vec<u8>) -> Result<T>,
) -> Result<T> {
    let start = out.len();
    put_number(out, seen_at);
    put_number(out, rows);
    let outcome = accumulators(out)?;
    let length = out.len() - start;
    put_count(out, length);
    let head = out.len() - start - length;
    out[start..].rotate_right(head);
    Ok(outcome)
}

impl Grouped {
    fn has_expired(&self, seen_at: i64, now: i64) -> bool {
        self.time_to_live.is_some_and(|time| now - seen_at >= time)
    }

    #[inline]
    fn group(&self, groups: &mut Groups, key: Key<'_>, turn: &Turn<'_>) -> Result<u32> {
        groups.slots.find(key).map_or_else(|| self.add_group(groups, key, turn), Ok)
    }

    fn add_group(&self, groups: &mut Groups, key: Key<'_>, turn: &Turn<'_>) -> Result<u32> {
        let stored = turn.cold.get(key.bytes)?;
        let (group, mut rows, mut seen_at) = (groups.slots.add(key, stored.is_some()), 0, turn.now);
        let (mut value, mut parts) = (Reader(stored.as_deref().unwrap_or_default()), Vec::new());
        while !value.is_empty() {
            let part = parts.push_mut(Reader(value.bytes()?));
            (seen_at, rows) = (part.number()?, part.number()?);
        }
        if self.has_expired(seen_at, turn.now) {
            rows = 0;
        } else {
            parts.iter_mut().try_for_each(|part| groups.accumulators.read(group, part))?;
        }
        // With no keys there is a result even of no rows.
        let is_only = self.aggregation.keys.is_empty() && rows == 0;
        if is_only {
            groups.accumulators.resize(1);
            groups.touched.push((group, None));
        }
        groups.rows.push(rows.max(is_only.into()));
        groups.seen_at.push(seen_at);
        groups.is_touched.push(is_only);
        Ok(group)
    }

    fn result(&self, groups: &Groups, numbers: &[u32], results: Vec<ArrayRef>, ops: Vec<Op>) -> Result<Changes> {
        let keys = numbers.iter().map(|&group| groups.slots.key(group));
        let columns = [cells::read(&self.aggregation.key_types(), keys)?, results].concat();
        Ok(Changes::new(batch(&self.aggregation.schema, &columns, ops.len())?, ops))
    }

    fn changes(&self, groups: &mut Groups, now: i64) -> Result<Changes> {
        let numbers: Vec<_> = groups.touched.iter().map(|(group, _)| *group).collect();
        let new = groups.accumulators.results(&self.aggregation, &numbers)?;
        let mut parts = std::mem::take(&mut groups.old);
        let compare: Vec<_> = parts.iter().map(|old| comparators(old, &new)).collect::<Result<_>>()?;
        let (mut ops, mut changed, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (row, (group, old)) in groups.touched.drain(..).enumerate() {
            (groups.is_touched[group as usize], groups.seen_at[group as usize]) = (false, now);
            groups.slots.mark_changed(group);
            let (new, has_rows) = ((parts.len(), row), groups.rows[group as usize] > 0);
            groups.empty += usize::from(!has_rows);
            let mut add = |op, place| {
                ops.push(op);
                changed.push(group);
                places.push(place);
            };
            match (old, has_rows) {
                (None, false) => {}
                (None, true) => add(Op::Insert, new),
                (Some(old), false) => add(Op::Delete, old),
                (Some(old), true) if compare[old.0].iter().all(|compare| compare(old.1, row).is_eq()) => {}
                (Some(old), true) => {
                    add(Op::UpdateBefore, old);
                    add(Op::UpdateAfter, new);
                }
            }
        }
        parts.push(new);
        let column = |call: usize| {
            let results: Vec<&dyn Array> = parts.iter().map(|part| &*part[call]).collect();
            interleave(&results, &places).map_err(in_rows)
        };
        self.result(groups, &changed, (0..self.aggregation.calls.len()).map(column).collect::<Result<_>>()?, ops)
    }

    /// A group that has expired is forgotten, and its last result stands.
    fn sweep(&self, groups: &mut Groups, now: i64) {
        if self.due(groups).is_none_or(|due| due > now) && groups.empty <= groups.rows.len() / 2 {
            return;
        }
        let Groups { slots, accumulators, rows, seen_at, is_touched, .. } = groups;
        let is_live = |group: usize| rows[group] > 0 && !self.has_expired(seen_at[group], now);
        let kept = Renumbering::keeping((0..rows.len()).map(|own| is_live(own) || slots.hides_stored(own as u32)));
        accumulators.resize(rows.len());
        slots.retain(&kept);
        accumulators.retain(&kept);
        kept.apply(rows);
        kept.apply(seen_at);
        kept.apply(is_touched);
        (groups.empty, groups.swept_at) = (0, now);
    }
}

impl Logic for Grouped {
    type Input = (Vec<ArrayRef>, Changes);
    type Shard = Groups;

    fn shard(&self) -> Result<Groups> {
        let accumulators = Accumulators::new(&self.aggregation)?;
        let (slots, rows, seen_at, touched, is_touched, old) = Default::default();
        Ok(Groups { slots, accumulators, rows, seen_at, empty: 0, swept_at: 0, touched, is_touched, old })
    }

    fn prepare(&self, _: Side, changes: Changes) -> Result<(Packed, Self::Input)> {
        let (columns, keys) = self.aggregation.evaluate(&changes.rows)?;
        Ok((Packed::of_rows(&keys, changes.len(), |_, _| {}), (columns, changes)))
    }

    fn push(&self, groups: &mut Groups, input: &Self::Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let ((columns, changes), mut hits, mut shown) = (input, Vec::with_capacity(rows.size_hint().0), Vec::new());
        for (row, key) in rows {
            let (group, weight) = (self.group(groups, key, turn)?, if changes.adds(row) { 1 } else { -1 });
            let count = &mut groups.rows[group as usize];
            if !std::mem::replace(&mut groups.is_touched[group as usize], true) {
                groups.touched.push((group, (*count > 0).then_some((groups.old.len(), shown.len()))));
                if *count > 0 {
                    shown.push(group);
                }
            }
            *count += i64::from(weight);
            if *count < 0 {
                return Err(bug("a row was retracted from a group that never had it"));
            }
            hits.push(Hit::new(row, group, weight));
        }
        if !shown.is_empty() {
            groups.old.push(groups.accumulators.results(&self.aggregation, &shown)?);
        }
        groups.accumulators.update(&self.aggregation, groups.rows.len(), columns, &hits)
    }

    fn wake(&self, groups: &mut Groups, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        self.group(groups, key, turn).map(drop)
    }

    fn flush(&self, groups: &mut Groups, turn: &mut Turn<'_>) -> Result<()> {
        if !groups.touched.is_empty() {
            turn.output.push(self.changes(groups, turn.now)?);
        }
        self.sweep(groups, turn.now);
        Ok(())
    }

    fn replay(&self, groups: &Groups, turn: &mut Turn<'_>) -> Result<()> {
        let live: Vec<_> = (0..).zip(&groups.rows).filter(|(_, rows)| **rows > 0).map(|(group, _)| group).collect();
        let results = groups.accumulators.results(&self.aggregation, &live)?;
        turn.output.push(self.result(groups, &live, results, vec![Op::Insert; live.len()])?);
        Ok(())
    }

    fn due(&self, groups: &Groups) -> Option<i64> {
        self.time_to_live.filter(|_| !groups.rows.is_empty()).map(|time| groups.swept_at + (time / 4).max(1))
    }

    fn closes(&self) -> bool {
        false
    }

    /// The result of no rows waits for the end, as it may well divide by zero.
    fn final_key(&self) -> Option<&[u8]> {
        self.aggregation.keys.is_empty().then_some(&[])
    }

    fn time_to_live(&self) -> Option<i64> {
        self.time_to_live
    }
}

impl Cache for Groups {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn size(&self) -> usize {
        self.slots.size() + self.accumulators.size() + 17 * self.rows.len()
    }

    fn write(&self, group: u32, is_whole: bool, out: &mut Vec<u8>) -> Result<Fragment> {
        let (seen_at, rows) = (self.seen_at[group as usize], self.rows[group as usize]);
        if rows == 0 {
            return Ok(Fragment::Deleted);
        }
        let is_whole = write_group(seen_at, rows, out, |out| self.accumulators.write(group, is_whole, out))?;
        Ok(if is_whole { Fragment::Whole } else { Fragment::Added })
    }

    fn saved(&mut self) {
        let changed: Vec<_> = self.slots.changed().collect();
        self.empty += changed.iter().filter(|&&group| self.rows[group as usize] == 0).count();
        self.accumulators.saved(&changed);
        self.slots.saved();
    }
}
