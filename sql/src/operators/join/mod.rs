//! Joins. Each side keeps its rows by the key, and a row that comes is paired with those of the other side.
//!
//! | Kind | A row is kept | An outer row with no partner is given |
//! |---|---|---|
//! | Regular | Until it is retracted | At once, and retracted when a partner comes |
//! | Interval or window | Until no partner can come | Then |
//! | With a table that has ended | Only if it is that table's | At once |

mod bag;
mod temporal;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampMillisecondArray, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{DataType, SchemaRef, TimestampMillisecondType};
use bag::Bags;
use datafusion::physical_expr::PhysicalExprRef;
use hybrid_source::{Batch, Result};
pub(crate) use temporal::Temporal;

use super::keyed::Keyed;
use super::sharded::{Logic, Rows, Turn};
use super::{Side, Typed, Written, evaluate, evaluate_all};
use crate::columns::{MILLIS, batch, cast};
use crate::error::{bug, in_rows};
use crate::state::Key;
use crate::state::cells::{self, Cells, Packed, write_row};
use crate::{Changes, Op};

/// About so many pairs are checked at once.
const PAIRS_AT_ONCE: usize = 16 << 10;

/// What both kinds of join know of one input.
pub(crate) struct Operand {
    pub(crate) keys: Vec<Typed>,
    pub(crate) types: Vec<DataType>,
    /// Whether its rows are in the result even with no partner.
    pub(crate) is_outer: bool,
    /// The column with its rows' times, and how long after a time no such row is to come.
    pub(crate) time: Option<(usize, i64)>,
}

/// A batch of one side.
pub(crate) struct Input {
    side: Side,
    changes: Changes,
    cells: Vec<Cells>,
    keys: Vec<Cells>,
    times: Option<TimestampMillisecondArray>,
}

impl Operand {
    fn prepare(&self, side: Side, changes: Changes) -> Result<(Packed, Input)> {
        let keys = Cells::of_all(&evaluate_all(&self.keys, &changes.rows)?)?;
        let times = self.time.map(|(column, _)| cast(changes.rows.column(column), &MILLIS)).transpose()?;
        let times = times.map(|times| times.as_primitive::<TimestampMillisecondType>().clone());
        let (packed, cells) =
            (Packed::of_rows(&keys, changes.len(), |_, _| {}), Cells::exact_all(changes.rows.columns())?);
        Ok((packed, Input { side, changes, cells, keys, times }))
    }
}

impl Input {
    /// A null equals nothing.
    fn can_match(&self, row: usize) -> bool {
        !self.keys.iter().any(|key| key.is_null(row)) && self.times.as_ref().is_none_or(|times| times.is_valid(row))
    }

    fn op(&self, row: usize) -> Op {
        if self.changes.adds(row) { Op::Insert } else { Op::Delete }
    }
}

fn passes(condition: &PhysicalExprRef, rows: &RecordBatch) -> Result<BooleanArray> {
    let results = cast(&evaluate(condition, rows)?, &DataType::Boolean)?;
    let results = results.as_boolean();
    Ok(if results.null_count() > 0 { arrow::compute::prep_null_mask_filter(results) } else { results.clone() })
}

pub(crate) struct Join {
    pub(crate) sides: [Operand; 2],
    pub(crate) keeping: Keeping,
    /// What a pair must meet, beyond equal keys.
    pub(crate) condition: Option<PhysicalExprRef>,
    pub(crate) schema: SchemaRef,
}

#[derive(Clone, Copy)]
pub(crate) enum Keeping {
    /// Each side's rows are forgotten after so many milliseconds, if at all.
    Regular([Option<i64>; 2]),
    /// The least and the most that a left time may be after its partner's.
    Interval(i64, i64),
    /// Only this side's rows are kept, and they all come first.
    Only(Side),
}

/// A row that has come, and how far its pairs reach among all.
struct Probe {
    row: usize,
    slot: Option<u32>,
    pairs_end: usize,
}

/// Rows of one batch, each with the rows of the other side that it may be joined with.
#[derive(Default)]
struct Candidates {
    probes: Vec<Probe>,
    rows: Vec<u32>,
    /// A slot, and a place in its bag.
    partners: Vec<(u32, usize)>,
}

impl Join {
    fn after(&self, side: Side) -> i64 {
        self.sides[side as usize].time.map_or(0, |(_, after)| after)
    }

    /// How long after its time a row is dropped.
    pub(crate) fn lifetime(&self, side: Side) -> Option<i64> {
        match (self.keeping, side) {
            (Keeping::Regular(times_to_live), _) => times_to_live[side as usize],
            (Keeping::Interval(least, _), Side::Left) => Some(self.after(Side::Right) - least),
            (Keeping::Interval(_, most), Side::Right) => Some(self.after(Side::Left) + most),
            (Keeping::Only(_), _) => None,
        }
    }

    fn keeps(&self, side: Side) -> bool {
        !matches!(self.keeping, Keeping::Only(kept) if kept != side)
    }

    /// The times of the rows that one with this time may be joined with.
    fn partner_times(&self, side: Side, time: i64) -> std::ops::RangeInclusive<i64> {
        match (self.keeping, side) {
            (Keeping::Interval(least, most), Side::Left) => time.saturating_sub(most)..=time.saturating_sub(least),
            (Keeping::Interval(least, most), Side::Right) => time.saturating_add(least)..=time.saturating_add(most),
            _ => i64::MIN..=i64::MAX,
        }
    }

    fn joined(&self, side: Side, own: Vec<ArrayRef>, other: Vec<ArrayRef>, ops: Vec<Op>) -> Result<Changes> {
        let columns = if side == Side::Left { [own, other] } else { [other, own] }.concat();
        Ok(Changes::new(batch(&self.schema, &columns, ops.len())?, ops))
    }

    /// Rows of one side, with nulls for the other.
    fn padded(&self, side: Side, Written { ops, rows }: Written) -> Result<Changes> {
        let nulls = self.sides[side.other() as usize].types.iter();
        let nulls = nulls.map(|kind| arrow::array::new_null_array(kind, ops.len())).collect();
        self.joined(side, cells::read(&self.sides[side as usize].types, rows.iter())?, nulls, ops)
    }

    /// Gives the pairs that meet the condition. The result is which those are, unless they all do.
    fn give_pairs(
        &self,
        shard: &Keyed<Bags>,
        input: &Input,
        found: &Candidates,
        turn: &mut Turn<'_>,
    ) -> Result<Option<BooleanArray>> {
        if found.rows.is_empty() {
            return Ok(None);
        }
        let other = input.side.other() as usize;
        let partners = found.partners.iter().map(|&(slot, place)| shard.get(slot).sides[other].at(place).row);
        let own = take_arrays(input.changes.rows.columns(), &UInt32Array::from(found.rows.clone()), None);
        let ops = found.rows.iter().map(|&row| input.op(row as usize)).collect();
        let pairs =
            self.joined(input.side, own.map_err(in_rows)?, cells::read(&self.sides[other].types, partners)?, ops)?;
        let passed = self.condition.as_ref().map(|condition| passes(condition, &pairs.rows)).transpose()?;
        turn.output.push(if let Some(passed) = &passed { pairs.filter(passed)? } else { pairs });
        Ok(passed)
    }

    /// Gives what the rows change, and keeps them.
    fn apply(&self, shard: &mut Keyed<Bags>, input: &Input, found: Candidates, turn: &mut Turn<'_>) -> Result<()> {
        let passed = self.give_pairs(shard, input, &found, turn)?;
        let (side, other) = (input.side, input.side.other());
        let (is_timed, lifetime) = (self.closes(), self.lifetime(side));
        let (mut own_padded, mut other_padded) = (Written::default(), Written::default());
        let (mut pairs_start, mut bytes) = (0, Vec::new());
        for Probe { row, slot, pairs_end } in found.probes {
            let pairs = std::mem::replace(&mut pairs_start, pairs_end)..pairs_end;
            let (adds, mut matches) = (input.changes.adds(row), 0);
            for pair in pairs.filter(|&pair| passed.as_ref().is_none_or(|passed| passed.value(pair))) {
                matches += 1;
                if self.sides[other as usize].is_outer {
                    self.count_match(shard, other, found.partners[pair], adds, &mut other_padded);
                }
            }
            let time = input.times.as_ref().map_or(turn.now, |times| times.value(row));
            let expiry = lifetime.map(|lifetime| time.saturating_add(lifetime));
            // Some of its partners may be gone.
            let is_late = is_timed && slot.is_some() && time.saturating_add(self.after(side)) <= turn.time;
            turn.late_rows += u64::from(is_late);
            let has_expired = is_timed && expiry.is_some_and(|expiry| expiry <= turn.time);
            let home = slot.filter(|_| self.keeps(side) && !has_expired);
            let is_alone = self.sides[side as usize].is_outer && matches == 0;
            let is_padded = is_alone && (!is_timed || (home.is_none() && !is_late));
            if home.is_some() || is_padded {
                bytes.clear();
                write_row(&input.cells, row, &mut bytes);
            }
            if is_padded {
                own_padded.push(input.op(row), &bytes);
            }
            let Some(slot) = home else { continue };
            shard.change(slot, |bags| {
                if adds {
                    bags.sides[side as usize].add(&bytes, matches, time);
                    bags.due = bags.due.into_iter().chain(expiry).min();
                } else if !bags.remove(side as usize, &bytes) {
                    return Err(bug("a row was retracted from a join that never had it"));
                }
                Ok(())
            })?;
        }
        for (side, padded) in [(other, other_padded), (side, own_padded)] {
            if !padded.ops.is_empty() {
                turn.output.push(self.padded(side, padded)?);
            }
        }
        Ok(())
    }

    /// An outer row has gained or lost a partner.
    fn count_match(
        &self,
        shard: &mut Keyed<Bags>,
        side: Side,
        (slot, place): (u32, usize),
        gains: bool,
        padded: &mut Written,
    ) {
        let kept = shard.get(slot).sides[side as usize].at(place);
        let matches = if gains { kept.matches + 1 } else { kept.matches.saturating_sub(1) };
        if self.closes() && kept.matches > 0 {
            return;
        }
        if !self.closes() && (kept.matches == 0 || matches == 0) {
            padded.push(if gains { Op::Delete } else { Op::Insert }, kept.row);
        }
        shard.change(slot, |bags| bags.set_matches(side as usize, place, matches));
    }
}

impl Logic for Join {
    type Input = Input;
    type Shard = Keyed<Bags>;

    fn shard(&self) -> Result<Self::Shard> {
        Ok(Keyed::default())
    }

    fn prepare(&self, side: Side, changes: Changes) -> Result<(Packed, Input)> {
        self.sides[side as usize].prepare(side, changes)
    }

    fn push(&self, shard: &mut Self::Shard, input: &Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let (mut found, other) = (Candidates::default(), input.side.other() as usize);
        for (row, key) in rows {
            let slot = if !input.can_match(row) {
                None
            } else if self.keeps(input.side) {
                Some(shard.slot(key, turn.cold)?)
            } else {
                shard.find(key, turn.cold)?
            };
            if let Some(slot) = slot {
                let times = self.partner_times(input.side, input.times.as_ref().map_or(0, |times| times.value(row)));
                let partners = shard.get(slot).sides[other].rows().filter(|kept| times.contains(&kept.time));
                found.partners.extend(partners.map(|kept| (slot, kept.place)));
                found.rows.resize(found.partners.len(), row as u32);
            }
            found.probes.push(Probe { row, slot, pairs_end: found.rows.len() });
            if found.rows.len() >= PAIRS_AT_ONCE {
                self.apply(shard, input, std::mem::take(&mut found), turn)?;
            }
        }
        self.apply(shard, input, found, turn)
    }

    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.find(key, turn.cold).map(drop)
    }

    fn advance(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        let mut padded = [Written::default(), Written::default()];
        while let Some(slot) = shard.next_due(turn.time) {
            shard.change(slot, |bags| {
                let mut due = None;
                for side in [Side::Left, Side::Right] {
                    let Some(lifetime) = self.lifetime(side) else { continue };
                    let pads = self.closes() && self.sides[side as usize].is_outer;
                    bags.retain(side as usize, |kept| {
                        let expiry = kept.time.saturating_add(lifetime);
                        if expiry > turn.time {
                            due = due.into_iter().chain([expiry]).min();
                        } else if pads && kept.matches == 0 {
                            padded[side as usize].push(Op::Insert, kept.row);
                        }
                        expiry > turn.time
                    });
                }
                bags.due = due;
            });
        }
        for (side, padded) in [Side::Left, Side::Right].into_iter().zip(padded) {
            turn.output.push(self.padded(side, padded)?);
        }
        Ok(())
    }

    fn flush(&self, shard: &mut Self::Shard, _: &mut Turn<'_>) -> Result<()> {
        shard.sweep();
        Ok(())
    }

    fn due(&self, shard: &Self::Shard) -> Option<i64> {
        shard.due()
    }

    fn closes(&self) -> bool {
        matches!(self.keeping, Keeping::Interval(..))
    }
}
