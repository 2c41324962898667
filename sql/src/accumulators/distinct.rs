//! `DISTINCT`: counts how often each group has each value, and passes on only the first to come and the last to go.

use std::hash::{BuildHasher, Hash};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use hybrid_source::Result;

use super::{Accumulate, Accumulator, Call, Hit};
use crate::state::Renumbering;
use crate::state::cells::{self, Cells, CellsBuilder, width_of, write_row};
use crate::state::codec::{Reader, put_bytes, put_count, put_number};

/// A smaller set is saved whole.
const SAVED_IN_PARTS: usize = 64;

/// The arguments of one row.
pub(super) trait Member: Hash + Eq + Clone + Send + Sync + 'static {
    fn of(columns: &[Cells], row: usize) -> Self;
    fn columns(members: &[&Self], types: &[DataType]) -> Result<Vec<ArrayRef>>;
    fn write(&self, out: &mut Vec<u8>);
    fn read(reader: &mut Reader<'_>) -> Result<Self>;
    fn heap_size(&self) -> usize;
}

/// Whether the arguments fit a word, which needs no memory of its own.
pub(crate) fn fits_word(types: &[DataType]) -> bool {
    matches!(types, [only] if width_of(only).is_some_and(|width| width <= 8))
}

impl Member for u64 {
    #[inline]
    fn of(columns: &[Cells], row: usize) -> Self {
        let cell = columns[0].value(row);
        match cell.try_into() {
            Ok(word) => Self::from_le_bytes(word),
            Err(_) => cell.iter().rev().fold(0, |word, byte| word << 8 | Self::from(*byte)),
        }
    }

    fn columns(members: &[&Self], types: &[DataType]) -> Result<Vec<ArrayRef>> {
        let mut column = CellsBuilder::new(&types[0], members.len());
        let width = column.width.unwrap_or(8);
        members.iter().for_each(|member| column.push(Some(&member.to_le_bytes()[..width])));
        Ok(vec![column.finish()?])
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_number(out, self.cast_signed());
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.number().map(i64::cast_unsigned)
    }

    fn heap_size(&self) -> usize {
        0
    }
}

impl Member for Box<[u8]> {
    fn of(columns: &[Cells], row: usize) -> Self {
        let mut bytes = Vec::with_capacity(columns.iter().map(|column| column.value(row).len() + 1).sum());
        write_row(columns, row, &mut bytes);
        bytes.into()
    }

    fn columns(members: &[&Self], types: &[DataType]) -> Result<Vec<ArrayRef>> {
        cells::read(types, members.iter().map(|member| &member[..]))
    }

    fn write(&self, out: &mut Vec<u8>) {
        put_bytes(out, self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.bytes().map(Into::into)
    }

    fn heap_size(&self) -> usize {
        self.len().next_multiple_of(16)
    }
}

/// Appends a whole set, of each row of the arguments so many times.
pub(crate) fn write_set(arguments: &[ArrayRef], counts: &[i64], out: &mut Vec<u8>) -> Result<()> {
    let types: Vec<_> = arguments.iter().map(|column| column.data_type().clone()).collect();
    let columns = Cells::of_all(arguments)?;
    out.push(1);
    put_count(out, counts.len());
    for (row, count) in counts.iter().enumerate() {
        if fits_word(&types) {
            u64::of(&columns, row).write(out)
        } else {
            Box::<[u8]>::of(&columns, row).write(out)
        }
        put_number(out, *count);
    }
    Ok(())
}

struct Set<T> {
    counts: HashTable<(T, i64)>,
    /// The members whose counts have changed since the last save, unless the set is to be saved whole.
    changed: Option<Vec<T>>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { counts: HashTable::new(), changed: None }
    }
}

impl<T: Member> Set<T> {
    fn size(&self) -> usize {
        self.counts.allocation_size() + self.counts.iter().map(|(member, _)| member.heap_size()).sum::<usize>()
    }

    fn mark_saved(&mut self) {
        self.changed = (self.counts.len() >= SAVED_IN_PARTS).then(Vec::new);
    }
}

pub(super) struct Distinct<T> {
    sets: Vec<Set<T>>,
    hasher: RandomState,
    heap: usize,
    inner: Accumulator,
}

impl<T: Member> Distinct<T> {
    pub(super) fn new(inner: Accumulator) -> Self {
        Self { sets: Vec::new(), hasher: RandomState::default(), heap: 0, inner }
    }

    /// Gives a member the count that `change` makes of its own. The result is whether it has come or gone.
    #[inline]
    fn count(&mut self, group: usize, member: T, change: impl FnOnce(i64) -> i64) -> bool {
        let (Set { counts, changed }, hasher) = (&mut self.sets[group], &self.hasher);
        if changed.as_ref().is_some_and(|changed| changed.len() > counts.len()) {
            *changed = None;
        }
        let mut note = |member: &T| changed.iter_mut().for_each(|changed| changed.push(member.clone()));
        let (hash, size) = (hasher.hash_one(&member), counts.allocation_size());
        let has_moved = match counts.entry(hash, |(own, _)| *own == member, |(own, _)| hasher.hash_one(own)) {
            Entry::Occupied(mut known) => {
                let (old, new) = (known.get().1, change(known.get().1));
                if new != old {
                    note(&member);
                    known.get_mut().1 = new;
                }
                if new == 0 {
                    self.heap -= known.remove().0.0.heap_size();
                }
                new == 0
            }
            Entry::Vacant(vacant) => {
                let new = change(0);
                if new != 0 {
                    note(&member);
                    self.heap += vacant.insert((member, new)).get().0.heap_size();
                }
                new != 0
            }
        };
        self.heap = self.heap + counts.allocation_size() - size;
        has_moved
    }
}

impl<T: Member> Accumulate for Distinct<T> {
    fn resize(&mut self, groups: usize) {
        self.sets.resize_with(groups, Set::default);
        self.inner.resize(groups);
    }

    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        let (columns, mut passed) = (Cells::of_all(arguments)?, Vec::new());
        for hit in hits {
            let change = |count| if call.retracts { count + i64::from(hit.weight) } else { 1 };
            if self.count(hit.group(), T::of(&columns, hit.row()), change) {
                passed.push(*hit);
            }
        }
        self.inner.update(call, arguments, &passed)
    }

    fn merge(&mut self, call: &Call, from: usize, into: usize) -> Result<()> {
        let other = std::mem::take(&mut self.sets[from]);
        self.heap -= other.size();
        let members: Vec<_> = other.counts.iter().map(|(member, _)| member).collect();
        let hits: Vec<_> = (0..members.len()).map(|row| Hit::new(row, into as u32, 1)).collect();
        self.update(call, &T::columns(&members, &call.arguments)?, &hits)
    }

    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef> {
        self.inner.evaluate(call, groups)
    }

    fn retain(&mut self, kept: &Renumbering) {
        kept.apply(&mut self.sets);
        self.heap = self.sets.iter().map(Set::size).sum();
        self.inner.retain(kept);
    }

    fn size(&self) -> usize {
        size_of_val(&self.sets[..]) + self.heap + self.inner.size()
    }

    fn write(&self, group: usize, is_whole: bool, out: &mut Vec<u8>) -> Result<bool> {
        let Set { counts, changed } = &self.sets[group];
        let changed = changed.as_ref().filter(|_| !is_whole);
        out.push(changed.is_none().into());
        put_count(out, changed.map_or(counts.len(), Vec::len));
        let mut put = |member: &T, count: i64| {
            member.write(out);
            put_number(out, count);
        };
        match changed {
            None => counts.iter().for_each(|(member, count)| put(member, *count)),
            Some(changed) => {
                for member in changed {
                    let known = counts.find(self.hasher.hash_one(member), |(own, _)| own == member);
                    put(member, known.map_or(0, |(_, count)| *count));
                }
            }
        }
        Ok(self.inner.write(group, is_whole, out)? && changed.is_none())
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        if reader.byte()? == 1 {
            self.heap -= std::mem::take(&mut self.sets[group]).size();
        }
        self.sets[group].changed = None;
        for _ in 0..reader.count()? {
            let (member, count) = (T::read(reader)?, reader.number()?);
            self.count(group, member, |_| count);
        }
        self.sets[group].mark_saved();
        self.inner.read(group, reader)
    }

    fn saved(&mut self, group: usize) {
        self.sets[group].mark_saved();
        self.inner.saved(group);
    }
}
