//! `GROUP BY` a tumbling or hopping window. A window's rows are given once, when the clock passes its end.
//!
//! A key begins with the time at which its window closes. So in the files a window's groups lie together, and one
//! floor deletes all that have closed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMillisecondArray};
use arrow::datatypes::TimestampMillisecondType;
use hybrid_source::{Batch, Result};
use rayon::prelude::*;

use super::aggregation::{Accumulators, Aggregation};
use super::sharded::{KEYS_PER_ADVANCE, Router, Rows};
use super::{Advanced, Emit, Operator, Setup, Side, check_not_ended};
use crate::Changes;
use crate::accumulators::Hit;
use crate::columns::{MILLIS, batch, cast};
use crate::state::cells::{self, Packed};
use crate::state::codec::{Reader, sortable_time, split_time};
use crate::state::{Cache, Fragment, Scratch, Slots, Store, Tree};

/// What a pane's vectors and its node take when they are empty.
const PANE_BYTES: usize = 512;
/// A larger state that closes at once is given from its files, a part at a time, so that memory does not double.
pub(super) const GIVEN_FROM_MEMORY: usize = 128 << 20;
const TIME_BYTES: usize = 8;

pub(crate) struct Windowed {
    aggregation: Arc<Aggregation>,
    /// The input that is a bound of the window, and how long after that bound the window closes.
    bound: (usize, i64),
    shards: Vec<Panes>,
    router: Router,
    store: Store,
    scratch: Scratch,
    /// Windows that close by this time may have groups that are only in files.
    cold_until: Option<i64>,
    /// When the first of those closes, or earlier.
    cold_due: Option<i64>,
}

/// One thread's groups, by the time at which they close.
#[derive(Default)]
struct Panes {
    by_time: BTreeMap<i64, Pane>,
    size: usize,
}

struct Pane {
    slots: Slots,
    accumulators: Accumulators,
}

struct Input {
    columns: Vec<ArrayRef>,
    closes: TimestampMillisecondArray,
}

impl Panes {
    /// Gives how many rows were late.
    fn push(&mut self, own: &Aggregation, input: &Input, rows: Rows<'_>, cold: &Tree, time: i64) -> Result<u64> {
        let closes = |row: usize| if input.closes.is_valid(row) { input.closes.value(row) } else { i64::MIN };
        let mut by_time: BTreeMap<i64, Vec<_>> = BTreeMap::new();
        rows.for_each(|(row, key)| by_time.entry(closes(row)).or_default().push((row, key)));
        let mut late_rows = 0;
        for (closes, rows) in by_time {
            if closes <= time {
                late_rows += rows.len() as u64;
                continue;
            }
            let mut pane = match self.by_time.remove(&closes) {
                Some(pane) => {
                    self.size -= pane.size();
                    pane
                }
                None => Pane { slots: Slots::default(), accumulators: Accumulators::new(own)? },
            };
            let mut hits = Vec::with_capacity(rows.len());
            for (row, key) in rows {
                let group = match pane.slots.find(key) {
                    Some(group) => group,
                    None => {
                        let stored = cold.get(key.bytes)?;
                        let group = pane.slots.add(key, stored.is_some());
                        read_group(&mut pane.accumulators, group, stored.as_deref().unwrap_or_default())?;
                        group
                    }
                };
                pane.slots.mark_changed(group);
                hits.push(Hit::new(row, group, 1));
            }
            pane.accumulators.update(own, pane.slots.len(), &input.columns, &hits)?;
            self.size += pane.size();
            self.by_time.insert(closes, pane);
        }
        Ok(late_rows)
    }

    fn take_until(&mut self, time: i64) -> Vec<(i64, Pane)> {
        let closed: Vec<_> = self.by_time.extract_if(..=time, |_, _| true).collect();
        self.size -= closed.iter().map(|(_, pane)| pane.size()).sum::<usize>();
        closed
    }
}

fn read_group(accumulators: &mut Accumulators, group: u32, value: &[u8]) -> Result<()> {
    let mut parts = Reader(value);
    while !parts.is_empty() {
        accumulators.read(group, &mut parts)?;
    }
    Ok(())
}

impl Windowed {
    pub(crate) fn new(aggregation: Arc<Aggregation>, bound: (usize, i64)) -> Self {
        let (shards, router, store, scratch) = Default::default();
        Self { aggregation, bound, shards, router, store, scratch, cold_until: None, cold_due: None }
    }

    fn empty_shards(&mut self) -> Result<()> {
        self.shards = std::iter::repeat_with(Panes::default).take(self.router.shards).collect();
        self.store.cool();
        self.cold_until = self.store.values.last_cold_key().map(split_time).transpose()?.map(|(time, _)| time);
        self.cold_due = self.cold_until.map(|_| self.store.time.0);
        Ok(())
    }

    fn results<'a>(&self, keys: impl ExactSizeIterator<Item = &'a [u8]>, own: &Accumulators) -> Result<Changes> {
        let groups: Vec<_> = (0..keys.len() as u32).collect();
        let mut columns = cells::read(&self.aggregation.key_types(), keys.map(|key| &key[TIME_BYTES..]))?;
        columns.extend(own.results(&self.aggregation, &groups)?);
        Ok(Changes::inserts(batch(&self.aggregation.schema, &columns, groups.len())?))
    }

    /// Gives some of the groups that close by `time` from the files, which first get all that is in memory of them.
    fn close_cold(&mut self, time: i64, emit: Emit<'_>) -> Result<Advanced> {
        let closing = self.shards.iter_mut().flat_map(|panes| panes.by_time.range_mut(..=time));
        self.store.save(&mut closing.map(|(_, pane)| pane).collect::<Vec<_>>(), &self.scratch)?;
        self.shards.iter_mut().for_each(|panes| drop(panes.take_until(time)));

        let (mut stored, mut keys) = (self.store.values.scan()?, Packed::default());
        let (mut accumulators, mut advanced) = (Accumulators::new(&self.aggregation)?, Advanced::Wholly);
        self.cold_due = None;
        while stored.step()? {
            let (closes, _) = split_time(&stored.key)?;
            if closes > time || keys.len() == KEYS_PER_ADVANCE {
                self.cold_due = self.cold_until.filter(|until| closes <= *until).map(|_| closes);
                if closes <= time {
                    self.store.values.raise_floor(&stored.key);
                    advanced = Advanced::Partly;
                }
                break;
            }
            read_group(&mut accumulators, keys.len() as u32, &stored.value)?;
            keys.push(&stored.key);
        }
        emit(vec![self.results(keys.iter(), &accumulators)?]).map(|()| advanced)
    }
}

impl Operator for Windowed {
    fn start(&self, setup: &Setup, store: Store) -> Result<Box<dyn Operator>> {
        let (router, scratch) = (Router::new(setup), setup.scratch.clone());
        let mut started = Self { router, store, scratch, ..Self::new(self.aggregation.clone(), self.bound) };
        started.empty_shards()?;
        Ok(Box::new(started))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, _: Emit<'_>) -> Result<()> {
        check_not_ended(self.store.time.0)?;
        self.router.count(&batches);
        let prepare = |changes: &Changes| {
            let (columns, keys) = self.aggregation.evaluate(&changes.rows)?;
            let bounds = cast(&columns[self.bound.0], &MILLIS)?;
            let closes =
                bounds.as_primitive::<TimestampMillisecondType>().unary(|bound| bound.saturating_add(self.bound.1));
            let input = Input { columns, closes };
            let begin = |row, key: &mut Vec<u8>| key.extend(sortable_time(input.closes.value(row)));
            Ok((self.router.route(Packed::of_rows(&keys, changes.len(), begin)), input))
        };
        let inputs = batches.par_iter().map(|changes| prepare(changes).map_err(|error| changes.place.explain(error)));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let (aggregation, Store { values, time, .. }) = (&*self.aggregation, &self.store);
        let push = |(number, panes): (usize, &mut Panes)| {
            let late =
                inputs.iter().map(|(routed, input)| panes.push(aggregation, input, routed.of(number), values, time.0));
            late.sum::<Result<u64>>()
        };
        let late_rows = self.shards.par_iter_mut().enumerate().map(push).sum::<Result<u64>>()?;
        self.store.late_rows += late_rows;
        Ok(())
    }

    fn advance(&mut self, time: i64, emit: Emit<'_>) -> Result<Advanced> {
        let time = self.store.time.0.max(time);
        self.store.time.0 = time;
        let closing = self.shards.iter().flat_map(|panes| panes.by_time.range(..=time));
        if closing.map(|(_, pane)| pane.size()).sum::<usize>() > GIVEN_FROM_MEMORY {
            self.evict()?;
        }
        if let Some(until) = self.cold_until.filter(|_| self.cold_due.is_some_and(|due| due <= time))
            && self.close_cold(time.min(until), emit)? == Advanced::Partly
        {
            return Ok(Advanced::Partly);
        }
        let mut closed: Vec<_> = self.shards.iter_mut().flat_map(|panes| panes.take_until(time)).collect();
        closed.sort_by_key(|(closes, _)| *closes);
        let results = |(_, pane): (i64, Pane)| self.results(pane.slots.keys(), &pane.accumulators);
        emit(closed.into_par_iter().map(results).collect::<Result<_>>()?)?;
        match time.checked_add(1) {
            Some(next) => self.store.values.raise_floor(&sortable_time(next)),
            None => self.store.values = Tree::default(),
        }
        Ok(Advanced::Wholly)
    }

    fn flush(&mut self, _: Emit<'_>) -> Result<()> {
        if self.router.splits_now() { self.evict() } else { Ok(()) }
    }

    fn due(&self) -> Option<i64> {
        self.shards.iter().filter_map(|panes| panes.by_time.keys().next().copied()).chain(self.cold_due).min()
    }

    fn size(&self) -> usize {
        self.shards.iter().map(|panes| panes.size).sum()
    }

    fn store(&self) -> Option<&Store> {
        Some(&self.store)
    }

    fn save(&mut self) -> Result<()> {
        let panes = self.shards.iter_mut().flat_map(|panes| panes.by_time.values_mut());
        self.store.save(&mut panes.collect::<Vec<_>>(), &self.scratch)
    }

    fn evict(&mut self) -> Result<()> {
        self.save()?;
        self.empty_shards()
    }
}

impl Cache for Pane {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn size(&self) -> usize {
        PANE_BYTES + self.slots.size() + self.accumulators.size()
    }

    fn write(&self, group: u32, is_whole: bool, out: &mut Vec<u8>) -> Result<Fragment> {
        Ok(if self.accumulators.write(group, is_whole, out)? { Fragment::Whole } else { Fragment::Added })
    }

    fn saved(&mut self) {
        self.accumulators.saved(&self.slots.changed().collect::<Vec<_>>());
        self.slots.saved();
    }
}
