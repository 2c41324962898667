//! Runs a keyed operator on several threads, each with the keys whose hashes fall to it.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hybrid_source::{Batch, Result};
use rayon::prelude::*;

use super::{Advanced, Emit, Operator, Setup, Side, check_not_ended};
use crate::Changes;
use crate::error::bug;
use crate::functions::builtin::now;
use crate::state::cells::Packed;
use crate::state::codec::{sortable_time, split_time};
use crate::state::{Cache, Key, Scratch, Store, Tree};

/// Until it has had so many rows an operator uses one thread, and gives its changes in the order of their causes.
const SPLIT_AFTER: usize = 64 << 10;
/// So many keys are read back from files before their results are handed on.
pub(super) const KEYS_PER_ADVANCE: usize = 32 << 10;

/// What an operator does with the keys of one thread.
pub(crate) trait Logic: Send + Sync + 'static {
    /// A batch, as all shards see it.
    type Input: Send + Sync;
    type Shard: Cache;

    fn shard(&self) -> Result<Self::Shard>;

    /// Gives each row's key.
    fn prepare(&self, side: Side, changes: Changes) -> Result<(Packed, Self::Input)>;

    fn push(&self, shard: &mut Self::Shard, input: &Self::Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()>;

    /// Brings a key into memory, because it may be due.
    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()>;

    /// Deals with every key that is due by the turn's time.
    fn advance(&self, _shard: &mut Self::Shard, _turn: &mut Turn<'_>) -> Result<()> {
        Ok(())
    }

    fn flush(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()>;

    /// Gives the result of each key in the shard.
    fn replay(&self, _shard: &Self::Shard, _turn: &mut Turn<'_>) -> Result<()> {
        Err(bug("a step cannot give its result again"))
    }

    fn due(&self, shard: &Self::Shard) -> Option<i64>;

    /// Whether its clock closes things for good, so that its time is part of its state.
    fn closes(&self) -> bool;

    /// A key that has a result at the end of the input, even with no rows.
    fn final_key(&self) -> Option<&[u8]> {
        None
    }

    /// In milliseconds, if the files may forget values by the time that each begins with.
    fn time_to_live(&self) -> Option<i64> {
        None
    }
}

/// What one call of a shard may read, and what it gives.
pub(crate) struct Turn<'a> {
    pub(super) cold: &'a Tree,
    /// The operator's clock.
    pub(super) time: i64,
    /// Processing time.
    pub(super) now: i64,
    pub(super) output: Vec<Changes>,
    pub(super) late_rows: u64,
}

/// The keys of a batch, and which of its rows each shard has.
pub(super) struct Routed {
    keys: Packed,
    rows: Vec<Vec<(u32, u32)>>,
}

impl Routed {
    pub(super) fn of(&self, shard: usize) -> Rows<'_> {
        Rows { keys: &self.keys, rows: self.rows[shard].iter() }
    }
}

/// A shard's rows of one batch, each with its key.
pub(crate) struct Rows<'a> {
    keys: &'a Packed,
    rows: std::slice::Iter<'a, (u32, u32)>,
}

impl<'a> Iterator for Rows<'a> {
    type Item = (usize, Key<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let &(row, hash) = self.rows.next()?;
        Some((row as usize, Key { bytes: self.keys.get(row as usize), hash }))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.rows.size_hint()
    }
}

/// Which shard has which key.
#[derive(Default)]
pub(super) struct Router {
    hasher: RandomState,
    pub(super) shards: usize,
    wanted: usize,
    rows: usize,
}

impl Router {
    pub(super) fn new(setup: &Setup) -> Self {
        let wanted = setup.parallelism.unwrap_or_else(rayon::current_num_threads);
        Self { shards: setup.parallelism.unwrap_or(1), wanted, ..Self::default() }
    }

    #[inline]
    fn owner<'a>(&self, bytes: &'a [u8]) -> (usize, Key<'a>) {
        let hash = self.hasher.hash_one(bytes);
        ((((hash >> 32) * self.shards as u64) >> 32) as usize, Key { bytes, hash: hash as u32 })
    }

    pub(super) fn route(&self, keys: Packed) -> Routed {
        let mut rows = vec![Vec::new(); self.shards];
        for (row, bytes) in (0..).zip(keys.iter()) {
            let (shard, key) = self.owner(bytes);
            rows[shard].push((row, key.hash));
        }
        Routed { keys, rows }
    }

    pub(super) fn count(&mut self, batches: &[Changes]) {
        self.rows += batches.iter().map(Batch::len).sum::<usize>();
    }

    /// If so, the operator must evict its keys.
    pub(super) fn splits_now(&mut self) -> bool {
        let splits = self.shards < self.wanted && self.rows >= SPLIT_AFTER;
        if splits {
            self.shards = self.wanted;
        }
        splits
    }
}

pub(crate) struct Sharded<L: Logic> {
    logic: Arc<L>,
    shards: Vec<L::Shard>,
    router: Router,
    store: Store,
    scratch: Scratch,
    /// The earliest timer in a file, of a key that may not be in memory.
    cold_due: Option<i64>,
}

impl<L: Logic> Sharded<L> {
    pub(crate) fn new(logic: L) -> Self {
        let (router, store, scratch) = Default::default();
        Self { logic: Arc::new(logic), shards: Vec::new(), router, store, scratch, cold_due: None }
    }

    fn empty_shards(&mut self) -> Result<()> {
        self.shards = (0..self.router.shards).map(|_| self.logic.shard()).collect::<Result<_>>()?;
        self.store.cool();
        let mut timers = self.store.timers.scan_cold()?;
        self.cold_due = if timers.step()? { Some(split_time(&timers.key)?.0) } else { None };
        Ok(())
    }

    /// `work` gets the shard's number too.
    fn each(
        &mut self,
        emit: Emit<'_>,
        work: impl Fn(&L, usize, &mut L::Shard, &mut Turn<'_>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (logic, cold, time, now) = (&*self.logic, &self.store.values, self.store.time.0, now());
        let turn = |(number, shard)| {
            let mut turn = Turn { cold, time, now, output: Vec::new(), late_rows: 0 };
            work(logic, number, shard, &mut turn).map(|()| (turn.output, turn.late_rows))
        };
        let turns: Vec<_> = self.shards.par_iter_mut().enumerate().map(turn).collect::<Result<_>>()?;
        self.store.late_rows += turns.iter().map(|(_, late)| late).sum::<u64>();
        emit(turns.into_iter().flat_map(|(output, _)| output).collect())
    }

    /// Takes some of the keys whose timers are in files and due.
    fn cold_keys_due(&mut self, time: i64) -> Result<Packed> {
        let mut keys = Packed::default();
        if self.cold_due.is_none_or(|due| due > time) {
            return Ok(keys);
        }
        let mut timers = self.store.timers.scan_cold()?;
        self.cold_due = None;
        while timers.step()? {
            let (due, key) = split_time(&timers.key)?;
            if due > time || keys.len() == KEYS_PER_ADVANCE {
                self.cold_due = Some(due);
                if due <= time {
                    self.store.timers.raise_floor(&timers.key);
                }
                break;
            }
            keys.push(key);
        }
        Ok(keys)
    }
}

impl<L: Logic> Operator for Sharded<L> {
    fn start(&self, setup: &Setup, store: Store) -> Result<Box<dyn Operator>> {
        let (logic, router, scratch) = (self.logic.clone(), Router::new(setup), setup.scratch.clone());
        let mut started = Self { logic, shards: Vec::new(), router, store, scratch, cold_due: None };
        started.empty_shards()?;
        Ok(Box::new(started))
    }

    fn push(&mut self, side: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        if self.logic.closes() {
            check_not_ended(self.store.time.0)?;
        }
        self.router.count(&batches);
        let prepare = |changes: Changes| {
            let place = changes.place.clone();
            let (keys, input) = self.logic.prepare(side, changes).map_err(|error| place.explain(error))?;
            Ok((self.router.route(keys), input, place))
        };
        let inputs: Vec<_> = batches.into_par_iter().map(prepare).collect::<Result<_>>()?;
        self.each(emit, |logic, number, shard, turn| {
            inputs.iter().try_for_each(|(routed, input, place)| {
                logic.push(shard, input, routed.of(number), turn).map_err(|error| place.explain(error))
            })
        })
    }

    fn advance(&mut self, time: i64, emit: Emit<'_>) -> Result<Advanced> {
        let is_end = time == i64::MAX;
        // A query that has closed nothing may go on after its end, to a later stop.
        if self.logic.closes() || !is_end {
            self.store.time.0 = self.store.time.0.max(time);
        }
        let time = self.store.time.0;
        if is_end && self.logic.closes() && self.size() > super::windowed::GIVEN_FROM_MEMORY {
            self.evict()?;
        }
        let mut keys = self.cold_keys_due(time)?;
        if let Some(key) = self.logic.final_key().filter(|_| is_end) {
            keys.push(key);
        }
        if keys.len() > 0 || self.due().is_some_and(|due| due <= time) {
            let routed = self.router.route(keys);
            self.each(emit, |logic, number, shard, turn| {
                routed.of(number).try_for_each(|(_, key)| logic.wake(shard, key, turn))?;
                logic.advance(shard, turn)
            })?;
        }
        if self.cold_due.is_some_and(|due| due <= time) {
            return Ok(Advanced::Partly);
        }
        match time.checked_add(1) {
            Some(next) => self.store.timers.raise_floor(&sortable_time(next)),
            None => self.store.timers = Tree::default(),
        }
        Ok(Advanced::Wholly)
    }

    fn flush(&mut self, emit: Emit<'_>) -> Result<()> {
        self.store.values.expiry = self.logic.time_to_live().map(|time| now() - time);
        self.each(emit, |logic, _, shard, turn| logic.flush(shard, turn))?;
        if self.router.splits_now() { self.evict() } else { Ok(()) }
    }

    fn replay(&mut self, emit: Emit<'_>) -> Result<()> {
        let (mut stored, mut has_more) = (self.store.values.scan()?, true);
        while has_more {
            let mut keys = Packed::default();
            while has_more && keys.len() < KEYS_PER_ADVANCE {
                has_more = stored.step()?;
                if has_more {
                    keys.push(&stored.key);
                }
            }
            let routed = self.router.route(keys);
            self.each(emit, |logic, number, shard, turn| {
                routed.of(number).try_for_each(|(_, key)| logic.wake(shard, key, turn))?;
                logic.replay(shard, turn)
            })?;
            self.empty_shards()?;
        }
        Ok(())
    }

    fn due(&self) -> Option<i64> {
        self.shards.iter().filter_map(|shard| self.logic.due(shard)).chain(self.cold_due).min()
    }

    fn size(&self) -> usize {
        self.shards.iter().map(Cache::size).sum()
    }

    fn store(&self) -> Option<&Store> {
        Some(&self.store)
    }

    fn save(&mut self) -> Result<()> {
        self.store.save(&mut self.shards.iter_mut().collect::<Vec<_>>(), &self.scratch)
    }

    fn evict(&mut self) -> Result<()> {
        self.save()?;
        self.empty_shards()
    }
}
