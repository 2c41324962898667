//! `MIN` and `MAX`. Where rows may be retracted, every value is kept, since any may become the extreme.

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hybrid_source::Result;

use super::{Accumulate, Call, Hit, Kind};
use crate::error::bug;
use crate::state::Renumbering;
use crate::state::cells::{Cells, CellsBuilder, stored_type};
use crate::state::codec::{Reader, put_bytes, put_count, put_number};

/// A group with fewer values is saved whole, and so is one with more changes.
const SAVED_IN_PARTS: usize = 64;
const MOST_CHANGES: usize = 1 << 18;

pub(crate) fn is_number(kind: &DataType) -> bool {
    !matches!(kind, DataType::Interval(_)) && stored_type(kind).primitive_width().is_some_and(|width| width <= 16)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Signed,
    Unsigned,
    Float,
}

impl Order {
    pub(crate) fn of(kind: &DataType) -> Self {
        match stored_type(kind) {
            kind if kind.is_floating() => Self::Float,
            kind if kind.is_unsigned_integer() => Self::Unsigned,
            _ => Self::Signed,
        }
    }

    /// A negative float's bits count the wrong way. This is its own inverse.
    fn mirror(self, bits: i128, width: usize) -> i128 {
        if self == Self::Float && bits < 0 { bits ^ ((1 << (8 * width - 1)) - 1) } else { bits }
    }
}

/// A value in a form that sorts as SQL does.
pub(crate) trait Ranked: Ord + Clone + Send + Sync {
    fn least() -> Self;
    fn of(cell: &[u8], order: Order) -> Self;
    fn compare(&self, cell: &[u8], order: Order) -> Ordering;
    fn push_to(&self, column: &mut CellsBuilder<'_>, order: Order);
    fn heap_size(&self) -> usize;
    fn write(&self, out: &mut Vec<u8>);
    fn read(reader: &mut Reader<'_>) -> Result<Self>;
}

impl Ranked for i128 {
    fn least() -> Self {
        Self::MIN
    }

    #[inline]
    fn of(cell: &[u8], order: Order) -> Self {
        let bits = match cell.try_into() {
            Ok(word) => u64::from_le_bytes(word).into(),
            Err(_) => cell.iter().rev().fold(0, |bits, byte| bits << 8 | Self::from(*byte)),
        };
        let unused = 128 - 8 * cell.len();
        if order == Order::Unsigned { bits } else { order.mirror(bits << unused >> unused, cell.len()) }
    }

    #[inline]
    fn compare(&self, cell: &[u8], order: Order) -> Ordering {
        self.cmp(&Self::of(cell, order))
    }

    fn push_to(&self, column: &mut CellsBuilder<'_>, order: Order) {
        let width = column.width.unwrap_or(16);
        column.push(Some(&order.mirror(*self, width).to_le_bytes()[..width]));
    }

    fn heap_size(&self) -> usize {
        0
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_number(out, *self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.wide_number()
    }
}

impl Ranked for Box<[u8]> {
    fn least() -> Self {
        Self::default()
    }

    fn of(cell: &[u8], _: Order) -> Self {
        Self::from(cell)
    }

    fn compare(&self, cell: &[u8], _: Order) -> Ordering {
        self[..].cmp(cell)
    }

    fn push_to(&self, column: &mut CellsBuilder<'_>, _: Order) {
        column.push(Some(self));
    }

    fn heap_size(&self) -> usize {
        self.len()
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_bytes(out, self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.bytes().map(Into::into)
    }
}

pub(super) struct Extreme<T: Ord> {
    values: Values<T>,
    heap: usize,
    /// For each large group that has been saved, the values whose counts have changed since.
    changed: BTreeMap<u32, BTreeSet<T>>,
}

enum Values<T: Ord> {
    Best(Vec<Option<T>>),
    /// How often each group has each value.
    All(BTreeMap<(u32, T), i64>),
}

impl<T: Ranked> Extreme<T> {
    pub(super) fn new(call: &Call) -> Self {
        let values = if call.retracts { Values::All(BTreeMap::new()) } else { Values::Best(Vec::new()) };
        Self { values, heap: 0, changed: BTreeMap::new() }
    }
}

fn of_group<T: Ranked>(group: u32) -> Range<(u32, T)> {
    (group, T::least())..(group + 1, T::least())
}

/// Appends values with their counts. Unless they are `is_whole`, the group keeps its other values.
pub(crate) fn write_values<T: Ranked>(values: &[(&T, i64)], is_whole: bool, out: &mut Vec<u8>) {
    out.push(is_whole.into());
    put_count(out, values.len());
    for (value, count) in values {
        value.write(out);
        put_number(out, *count);
    }
}

/// How a value compares with one that beats it.
fn beaten(call: &Call) -> Ordering {
    if let Kind::Min = call.kind { Ordering::Greater } else { Ordering::Less }
}

impl<T: Ranked> Accumulate for Extreme<T> {
    fn resize(&mut self, groups: usize) {
        if let Values::Best(best) = &mut self.values {
            best.resize(groups, None);
        }
    }

    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        let (cells, order, beaten) = (Cells::of(&arguments[0])?, Order::of(&call.result), beaten(call));
        for hit in hits {
            let cell = cells.value(hit.row());
            if let Some(changed) = self.changed.get_mut(&hit.group) {
                changed.insert(T::of(cell, order));
                if changed.len() > MOST_CHANGES {
                    self.changed.remove(&hit.group);
                }
            }
            match &mut self.values {
                Values::Best(best) => {
                    let best = &mut best[hit.group()];
                    if best.as_ref().is_none_or(|best| best.compare(cell, order) == beaten) {
                        self.heap -= best.as_ref().map_or(0, T::heap_size);
                        self.heap += best.insert(T::of(cell, order)).heap_size();
                    }
                }
                Values::All(all) => match all.entry((hit.group, T::of(cell, order))) {
                    Entry::Occupied(known) if *known.get() + i64::from(hit.weight) == 0 => {
                        self.heap -= known.remove_entry().0.1.heap_size();
                    }
                    Entry::Occupied(known) => *known.into_mut() += i64::from(hit.weight),
                    Entry::Vacant(_) if hit.weight < 0 => {
                        return Err(bug(format!("{} lost a value that it never had", call.text)));
                    }
                    Entry::Vacant(new) => self.heap += new.insert_entry(1).key().1.heap_size(),
                },
            }
        }
        Ok(())
    }

    fn merge(&mut self, call: &Call, from: usize, into: usize) -> Result<()> {
        let Values::Best(best) = &mut self.values else { return Err(bug("groups that retract were merged")) };
        if best[from].as_ref().is_some_and(|other| best[into].as_ref().is_none_or(|own| own.cmp(other) == beaten(call)))
        {
            best.swap(from, into);
        }
        Ok(())
    }

    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef> {
        let (mut column, order) = (CellsBuilder::new(&call.result, groups.len()), Order::of(&call.result));
        for &group in groups {
            let value = match &self.values {
                Values::Best(best) => best[group as usize].as_ref(),
                Values::All(all) => {
                    let mut own = all.range(of_group(group)).map(|((_, value), _)| value);
                    if let Kind::Min = call.kind { own.next() } else { own.next_back() }
                }
            };
            match value {
                Some(value) => value.push_to(&mut column, order),
                None => column.push(None),
            }
        }
        column.finish()
    }

    fn retain(&mut self, kept: &Renumbering) {
        let moved = |(group, changed)| Some((kept.of(group)?, changed));
        self.changed = std::mem::take(&mut self.changed).into_iter().filter_map(moved).collect();
        self.heap = match &mut self.values {
            Values::Best(best) => {
                kept.apply(best);
                best.iter().flatten().map(T::heap_size).sum()
            }
            Values::All(all) => {
                let moved = |((group, value), count)| Some(((kept.of(group)?, value), count));
                *all = std::mem::take(all).into_iter().filter_map(moved).collect();
                all.keys().map(|(_, value)| value.heap_size()).sum()
            }
        };
    }

    fn size(&self) -> usize {
        self.heap
            + match &self.values {
                Values::Best(best) => size_of_val(&best[..]),
                // A tree's nodes are about two thirds full.
                Values::All(all) => all.len() * size_of::<((u32, T), i64)>() * 3 / 2,
            }
    }

    fn write(&self, group: usize, is_whole: bool, out: &mut Vec<u8>) -> Result<bool> {
        let (number, changed) = (group as u32, self.changed.get(&(group as u32)).filter(|_| !is_whole));
        match (&self.values, changed) {
            (Values::Best(best), _) => write_values(best[group].as_ref().map(|best| (best, 1)).as_slice(), true, out),
            (Values::All(all), None) => {
                let values: Vec<_> = all.range(of_group(number)).map(|((_, value), count)| (value, *count)).collect();
                write_values(&values, true, out);
            }
            (Values::All(all), Some(changed)) => {
                let count = |value: &T| all.get(&(number, value.clone())).copied().unwrap_or(0);
                write_values(&changed.iter().map(|value| (value, count(value))).collect::<Vec<_>>(), false, out);
            }
        }
        Ok(changed.is_none())
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        if reader.byte()? == 1 {
            self.heap -= match &mut self.values {
                Values::Best(best) => best[group].take().map_or(0, |old| old.heap_size()),
                Values::All(all) => {
                    all.extract_if(of_group(group as u32), |_, _| true).map(|((_, old), _)| old.heap_size()).sum()
                }
            };
        }
        for _ in 0..reader.count()? {
            let (value, count) = (T::read(reader)?, reader.number()?);
            let size = value.heap_size();
            let was_there = match &mut self.values {
                Values::Best(best) => best[group].replace(value).is_some(),
                Values::All(all) if count == 0 => all.remove(&(group as u32, value)).is_some(),
                Values::All(all) => all.insert((group as u32, value), count).is_some(),
            };
            self.heap = self.heap + size * usize::from(count != 0) - size * usize::from(was_there);
        }
        self.saved(group);
        Ok(())
    }

    fn saved(&mut self, group: usize) {
        let Values::All(all) = &self.values else { return };
        if all.range(of_group(group as u32)).nth(SAVED_IN_PARTS).is_some() {
            self.changed.insert(group as u32, BTreeSet::new());
        } else {
            self.changed.remove(&(group as u32));
        }
    }
}
