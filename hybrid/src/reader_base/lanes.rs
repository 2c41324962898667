//! What was fetched and not yet handed on. A paused split's share waits apart, in its lane.

use std::collections::{BTreeMap, VecDeque};

use crate::SplitId;

/// A fetch begins only while less than this is ready, so one batch of any size always passes.
const READ_AHEAD_BYTES: usize = 8 << 20;
/// What even an empty item counts as, which bounds their number.
const LEAST_BYTES: usize = READ_AHEAD_BYTES / 256;
/// Paused splits are read ahead too, or readers would take turns instead of working side by side.
const LANE_BYTES: usize = 8 << 20;
const HELD_BYTES: usize = 32 << 20;

struct Item<T> {
    split: SplitId,
    content: T,
    bytes: usize,
    is_last: bool,
}

struct Lane<T> {
    held: VecDeque<Item<T>>,
    /// Its items' share of both queues.
    bytes: usize,
    is_paused: bool,
    /// Clears only at half the limit, since a connector may pay to stop and start.
    is_full: bool,
    is_fetched: bool,
    is_stirred: bool,
}

pub(super) struct Lanes<T> {
    lanes: BTreeMap<SplitId, Lane<T>>,
    ready: VecDeque<Item<T>>,
    ready_bytes: usize,
    held_bytes: usize,
    was_crowded: bool,
}

impl<T> Lanes<T> {
    pub(super) fn new() -> Self {
        Self { lanes: BTreeMap::new(), ready: VecDeque::new(), ready_bytes: 0, held_bytes: 0, was_crowded: false }
    }

    pub(super) fn open(&mut self, split: SplitId) {
        let held = VecDeque::new();
        let lane = Lane { held, bytes: 0, is_paused: false, is_full: false, is_fetched: false, is_stirred: true };
        self.lanes.insert(split, lane);
    }

    fn is_wanted(&self, lane: &Lane<T>) -> bool {
        // What a running split has ready is held once it pauses, so that needs a limit too.
        let is_needed = !lane.is_paused && (lane.bytes == 0 || self.held_bytes < HELD_BYTES * 3 / 2);
        !lane.is_fetched && (is_needed || (!lane.is_full && self.held_bytes < HELD_BYTES))
    }

    pub(super) fn wants(&self, split: &SplitId) -> bool {
        self.lanes.get(split).is_some_and(|lane| self.is_wanted(lane))
    }

    pub(super) fn wants_any(&self) -> bool {
        self.ready_bytes < READ_AHEAD_BYTES && self.lanes.values().any(|lane| self.is_wanted(lane))
    }

    /// `bytes` is `None` for an item without records.
    pub(super) fn push(&mut self, split: SplitId, content: T, bytes: Option<usize>, is_last: bool) {
        let item = Item { split, content, bytes: bytes.unwrap_or(0).max(LEAST_BYTES), is_last };
        if let Some(lane) = self.lanes.get_mut(&item.split) {
            lane.bytes += item.bytes;
            lane.is_full |= lane.bytes >= LANE_BYTES;
            lane.is_fetched |= is_last;
            lane.is_stirred |= bytes.is_some();
            if lane.is_paused {
                self.held_bytes += item.bytes;
                return lane.held.push_back(item);
            }
        }
        self.ready_bytes += item.bytes;
        self.was_crowded |= self.ready_bytes >= READ_AHEAD_BYTES;
        self.ready.push_back(item);
    }

    /// A split reader that fetches what is not wanted may need those items out of the way.
    pub(super) fn pop(&mut self, ignores_pauses: bool) -> Option<T> {
        let item = match self.ready.pop_front() {
            Some(item) => {
                self.ready_bytes -= item.bytes;
                item
            }
            None if ignores_pauses || self.held_bytes > 2 * HELD_BYTES => {
                let item = self.lanes.values_mut().max_by_key(|lane| lane.bytes)?.held.pop_front()?;
                self.held_bytes -= item.bytes;
                item
            }
            None => return None,
        };
        if item.is_last {
            self.lanes.remove(&item.split);
        } else if let Some(lane) = self.lanes.get_mut(&item.split) {
            lane.bytes = lane.bytes.saturating_sub(item.bytes);
            lane.is_full &= lane.bytes > LANE_BYTES / 2;
        }
        Some(item.content)
    }

    pub(super) fn set_paused(&mut self, split: &SplitId, paused: bool) {
        let Some(lane) = self.lanes.get_mut(split).filter(|lane| lane.is_paused != paused) else { return };
        (lane.is_paused, lane.is_stirred) = (paused, true);
        if paused {
            (lane.held, self.ready) =
                std::mem::take(&mut self.ready).into_iter().partition(|item| item.split == *split);
            (self.ready_bytes, self.held_bytes) = (self.ready_bytes - lane.bytes, self.held_bytes + lane.bytes);
        } else {
            self.ready.append(&mut lane.held);
            (self.ready_bytes, self.held_bytes) = (self.ready_bytes + lane.bytes, self.held_bytes - lane.bytes);
        }
    }

    pub(super) fn take_silent(&mut self) -> Vec<SplitId> {
        let was_crowded = std::mem::replace(&mut self.was_crowded, self.ready_bytes >= READ_AHEAD_BYTES);
        let silent = self.lanes.iter_mut().filter_map(|(split, lane)| {
            let is_busy = lane.is_paused || lane.bytes > 0;
            let was_stirred = std::mem::replace(&mut lane.is_stirred, is_busy);
            (!was_stirred && !is_busy && !was_crowded).then(|| split.clone())
        });
        silent.collect()
    }
}
