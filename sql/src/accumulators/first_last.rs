//! `FIRST_VALUE` and `LAST_VALUE`: of the values that are not null, in the order in which they came.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::ArrayRef;
use hybrid_source::Result;

use super::{Accumulate, Call, Hit, Kind};
use crate::error::bug;
use crate::state::Renumbering;
use crate::state::cells::{Cells, CellsBuilder};
use crate::state::codec::{Reader, put_bytes, put_count};

/// A value's places in both trees, without its own bytes.
const ARRIVAL_BYTES: usize = 96;

/// Where rows may be retracted it keeps every value, and otherwise one.
#[derive(Default)]
pub(super) struct FirstOrLast {
    groups: Vec<Arrivals>,
    heap: usize,
}

#[derive(Default)]
enum Arrivals {
    #[default]
    None,
    One(Vec<u8>),
    All(Box<Ordered>),
}

#[derive(Default)]
struct Ordered {
    by_order: BTreeMap<u64, Box<[u8]>>,
    by_value: BTreeSet<(Box<[u8]>, u64)>,
}

impl Arrivals {
    fn values(&self) -> Box<dyn DoubleEndedIterator<Item = &[u8]> + '_> {
        match self {
            Self::None => Box::new(std::iter::empty()),
            Self::One(value) => Box::new(std::iter::once(&value[..])),
            Self::All(all) => Box::new(all.by_order.values().map(|value| &value[..])),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::All(_) => self.values().map(size_in_trees).sum(),
            _ => self.values().map(<[u8]>::len).sum(),
        }
    }
}

fn size_in_trees(value: &[u8]) -> usize {
    ARRIVAL_BYTES + 2 * value.len()
}

impl FirstOrLast {
    fn add_to_all(&mut self, group: usize, value: &[u8]) {
        if !matches!(self.groups[group], Arrivals::All(_)) {
            self.groups[group] = Arrivals::All(Box::default());
        }
        if let Arrivals::All(all) = &mut self.groups[group] {
            let order = all.by_order.last_key_value().map_or(0, |(last, _)| last + 1);
            all.by_order.insert(order, value.into());
            all.by_value.insert((value.into(), order));
            self.heap += size_in_trees(value);
        }
    }

    /// Of equal values the oldest goes, as in Flink.
    fn retract(&mut self, group: usize, value: &[u8]) -> Option<()> {
        let Arrivals::All(all) = &mut self.groups[group] else { return None };
        let oldest = all.by_value.range((value.into(), 0)..).next().filter(|(own, _)| **own == *value)?.clone();
        all.by_value.remove(&oldest);
        all.by_order.remove(&oldest.1);
        self.heap -= size_in_trees(value);
        Some(())
    }

    fn set(&mut self, group: usize, value: &[u8]) {
        self.heap = self.heap + value.len() - self.groups[group].size();
        match &mut self.groups[group] {
            Arrivals::One(own) => value.clone_into(own),
            other => *other = Arrivals::One(value.to_vec()),
        }
    }
}

impl Accumulate for FirstOrLast {
    fn resize(&mut self, groups: usize) {
        self.groups.resize_with(groups, Arrivals::default);
    }

    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        let cells = Cells::exact(&arguments[0])?;
        for hit in hits {
            let (group, value) = (hit.group(), cells.value(hit.row()));
            if hit.weight < 0 {
                self.retract(group, value)
                    .ok_or_else(|| bug(format!("{} lost a value that it never had", call.text)))?;
            } else if call.retracts {
                self.add_to_all(group, value);
            } else if matches!(call.kind, Kind::Last) || matches!(self.groups[group], Arrivals::None) {
                self.set(group, value);
            }
        }
        Ok(())
    }

    fn merge(&mut self, call: &Call, _: usize, _: usize) -> Result<()> {
        Err(bug(format!("sessions with {} were merged", call.text)))
    }

    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef> {
        let mut column = CellsBuilder::new(&call.result, groups.len());
        for &group in groups {
            let mut values = self.groups[group as usize].values();
            column.push(if let Kind::First = call.kind { values.next() } else { values.next_back() });
        }
        column.finish()
    }

    fn retain(&mut self, kept: &Renumbering) {
        kept.apply(&mut self.groups);
        self.heap = self.groups.iter().map(Arrivals::size).sum();
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.heap
    }

    fn write(&self, group: usize, _: bool, out: &mut Vec<u8>) -> Result<bool> {
        let own = &self.groups[group];
        out.push(matches!(own, Arrivals::All(_)).into());
        put_count(out, own.values().count());
        own.values().for_each(|value| put_bytes(out, value));
        Ok(true)
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        self.heap -= std::mem::take(&mut self.groups[group]).size();
        let keeps_all = reader.byte()? == 1;
        for _ in 0..reader.count()? {
            if keeps_all { self.add_to_all(group, reader.bytes()?) } else { self.set(group, reader.bytes()?) }
        }
        Ok(())
    }
}
