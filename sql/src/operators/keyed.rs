//! A value for each key, with a timer, for the operators that keep rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hybrid_source::Result;

use crate::state::cells::Packed;
use crate::state::{Cache, Fragment, Key, Renumbering, Slots, Tree};

/// The default is that of a key with no rows.
pub(crate) trait Value: Default + Send + Sync {
    /// `bytes` are what one or more calls of `write` gave.
    fn read(bytes: &[u8]) -> Result<Self>;
    fn write(&self, is_whole: bool, out: &mut Vec<u8>) -> Fragment;
    fn saved(&mut self) {}
    fn is_empty(&self) -> bool;
    /// It must be quick.
    fn heap_size(&self) -> usize;
    fn due(&self) -> Option<i64> {
        None
    }
}

/// What an allocation of this size takes.
pub(super) fn allocated(bytes: usize) -> usize {
    (bytes + bytes / 8).next_multiple_of(16)
}

#[derive(Default)]
pub(crate) struct Keyed<V> {
    slots: Slots,
    values: Vec<V>,
    heap: usize,
    /// At least as many as there are empty values that could be dropped.
    empty: usize,
    timers: BinaryHeap<Reverse<(i64, u32)>>,
    /// The time of each slot's timer. It is not put off until it comes up.
    armed: Vec<Option<i64>>,
    /// The slots whose results may have changed since the last flush, and what those were.
    touched: Vec<u32>,
    before: Packed,
    is_touched: Vec<bool>,
}

impl<V: Value> Keyed<V> {
    /// The slot of a key, if it has a value.
    #[inline]
    pub(super) fn find(&mut self, key: Key<'_>, cold: &Tree) -> Result<Option<u32>> {
        if let Some(slot) = self.slots.find(key) {
            return Ok(Some(slot));
        }
        let Some(bytes) = cold.get(key.bytes)? else { return Ok(None) };
        let (value, slot) = (V::read(&bytes)?, self.slots.add(key, true));
        self.heap += value.heap_size();
        self.values.push(value);
        self.arm(slot);
        Ok(Some(slot))
    }

    #[inline]
    pub(super) fn slot(&mut self, key: Key<'_>, cold: &Tree) -> Result<u32> {
        if let Some(slot) = self.find(key, cold)? {
            return Ok(slot);
        }
        self.values.push(V::default());
        self.empty += 1;
        Ok(self.slots.add(key, false))
    }

    #[inline]
    pub(super) fn get(&self, slot: u32) -> &V {
        &self.values[slot as usize]
    }

    #[inline]
    pub(super) fn change<T>(&mut self, slot: u32, change: impl FnOnce(&mut V) -> T) -> T {
        let value = &mut self.values[slot as usize];
        let (size, was_empty) = (value.heap_size(), value.is_empty());
        let outcome = change(value);
        self.heap = self.heap + value.heap_size() - size;
        self.empty = (self.empty + usize::from(value.is_empty())).saturating_sub(was_empty.into());
        self.slots.mark_changed(slot);
        self.arm(slot);
        outcome
    }

    #[inline]
    fn arm(&mut self, slot: u32) {
        let Some(due) = self.get(slot).due() else { return };
        self.armed.resize(self.values.len(), None);
        if self.armed[slot as usize].is_none_or(|armed| due < armed) {
            self.armed[slot as usize] = Some(due);
            self.timers.push(Reverse((due, slot)));
        }
    }

    pub(super) fn due(&self) -> Option<i64> {
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    /// A slot whose value is due by `time`. The caller must change it so that it no longer is.
    pub(super) fn next_due(&mut self, time: i64) -> Option<u32> {
        while let Some(&Reverse((armed, slot))) = self.timers.peek().filter(|Reverse((armed, _))| *armed <= time) {
            self.timers.pop();
            if self.armed[slot as usize].take_if(|own| *own == armed).is_none() {
                continue;
            }
            if self.get(slot).due().is_some_and(|due| due <= time) {
                return Some(slot);
            }
            self.arm(slot);
        }
        None
    }

    /// Before a slot's first change since the last flush, keeps what `result` writes of its value.
    #[inline]
    pub(super) fn touch(&mut self, slot: u32, result: impl FnOnce(&V, &mut Vec<u8>)) {
        self.is_touched.resize(self.values.len(), false);
        if !std::mem::replace(&mut self.is_touched[slot as usize], true) {
            self.touched.push(slot);
            result(&self.values[slot as usize], &mut self.before.bytes);
            self.before.end();
        }
    }

    /// Shows each value that was touched, with what was kept of it. Then it drops empty values, if there are many.
    pub(super) fn flush(&mut self, mut compare: impl FnMut(&[u8], &V) -> Result<()>) -> Result<()> {
        let (touched, before) = (std::mem::take(&mut self.touched), std::mem::take(&mut self.before));
        for (slot, before) in touched.into_iter().zip(before.iter()) {
            self.is_touched[slot as usize] = false;
            compare(before, self.get(slot))?;
        }
        self.sweep();
        Ok(())
    }

    /// Only when no slot is touched.
    pub(super) fn sweep(&mut self) {
        if self.empty <= self.values.len() / 2 {
            return;
        }
        let is_kept = |(slot, value): (u32, &V)| !value.is_empty() || self.slots.hides_stored(slot);
        let kept = Renumbering::keeping((0..).zip(&self.values).map(is_kept));
        self.slots.retain(&kept);
        kept.apply(&mut self.values);
        (self.timers, self.armed, self.is_touched) = Default::default();
        (self.heap, self.empty) = (self.values.iter().map(V::heap_size).sum(), 0);
        (0..self.values.len() as u32).for_each(|slot| self.arm(slot));
    }
}

impl<V: Value> Cache for Keyed<V> {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn size(&self) -> usize {
        let timers = size_of_val(&self.armed[..]) + 16 * self.timers.len();
        self.slots.size() + size_of_val(&self.values[..]) + self.heap + timers + self.before.size()
    }

    fn write(&self, slot: u32, is_whole: bool, out: &mut Vec<u8>) -> Result<Fragment> {
        let value = self.get(slot);
        Ok(if value.is_empty() { Fragment::Deleted } else { value.write(is_whole, out) })
    }

    fn due_of(&self, slot: u32) -> Option<i64> {
        self.get(slot).due()
    }

    fn saved(&mut self) {
        for slot in self.slots.changed() {
            let value = &mut self.values[slot as usize];
            self.heap -= value.heap_size();
            value.saved();
            self.heap += value.heap_size();
            self.empty += usize::from(value.is_empty());
        }
        self.slots.saved();
    }
}
