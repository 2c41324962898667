//! Combines the splits' watermarks, and decides which splits are paused or idle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::progress::{Newest, Tally, show};
use super::strategy::Generator;
use super::{Outlook, Unread, Watermarks};
use crate::{Batch, SplitId, Versioned};

/// The watermark before anything is known.
const NONE: i64 = i64::MIN;
/// How long alignment may hold a split before that is reported.
const LONG_PAUSE: Duration = Duration::from_secs(60);

/// What a checkpoint keeps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Marks {
    watermark: i64,
    /// The least of the sequels of the current source's finished splits.
    sequels: i64,
    /// When the split that began last began.
    latest_start: i64,
    splits: Vec<(SplitId, i64)>,
}

impl Versioned for Marks {
    const KIND: &'static str = "watermarks";
}

impl Marks {
    pub(crate) fn fresh() -> Self {
        Self { watermark: NONE, sequels: i64::MAX, latest_start: NONE, splits: Vec::new() }
    }

    /// For a checkpoint that was made without watermarks, whose finished splits may have any sequel.
    pub(crate) fn unknown() -> Self {
        Self { sequels: NONE, ..Self::fresh() }
    }
}

struct Tracked<B> {
    mark: i64,
    newest: Newest,
    generator: Option<Generator<B>>,
    /// Its next batch is its first of all.
    is_untouched: bool,
    silent_for: Duration,
    paused_for: Duration,
}

/// A split is tracked from its first assignment to its end, also while it is back with the enumerator.
pub(crate) struct Tracker<B: Batch> {
    strategy: Watermarks<B>,
    splits: BTreeMap<SplitId, Tracked<B>>,
    /// Each split is in one of these three.
    running: BTreeSet<(i64, SplitId)>,
    paused: BTreeSet<(i64, SplitId)>,
    idle: BTreeSet<(i64, SplitId)>,
    watermark: i64,
    sequels: i64,
    latest_start: i64,
    /// Splits whose watermark is above this are paused.
    limit: i64,
    outlook: Outlook,
    /// Splits whose readers have yet to hear whether they are paused.
    changed: Vec<SplitId>,
    late: Tally,
    strays: Tally,
}

impl<B: Batch> Tracker<B> {
    pub(crate) fn new(strategy: Watermarks<B>, marks: Marks) -> Self {
        let mut tracker = Self {
            strategy,
            splits: BTreeMap::new(),
            running: BTreeSet::new(),
            paused: BTreeSet::new(),
            idle: BTreeSet::new(),
            watermark: marks.watermark,
            sequels: marks.sequels,
            latest_start: marks.latest_start,
            limit: NONE,
            outlook: Outlook::default(),
            changed: Vec::new(),
            late: Tally::default(),
            strays: Tally::default(),
        };
        marks.splits.into_iter().for_each(|(id, mark)| tracker.track(id, mark, false));
        tracker
    }

    pub(crate) fn marks(&self) -> Marks {
        let splits = self.splits.iter().map(|(id, split)| (id.clone(), split.mark)).collect();
        Marks { watermark: self.watermark, sequels: self.sequels, latest_start: self.latest_start, splits }
    }

    pub(crate) fn watermark(&self) -> Option<i64> {
        Some(self.watermark).filter(|&watermark| watermark > NONE)
    }

    pub(crate) fn slowest(&self) -> Option<(SplitId, i64)> {
        let (_, id) = self.running.first()?;
        let (fastest, _) = [&self.running, &self.paused, &self.idle].into_iter().filter_map(BTreeSet::last).max()?;
        Some((id.clone(), *fastest))
    }

    pub(crate) fn late(&self) -> u64 {
        self.late.0
    }

    /// How often [`tick`](Self::tick) is needed.
    pub(crate) fn period(&self) -> Option<Duration> {
        let for_pauses = self.strategy.max_drift.map(|_| LONG_PAUSE / 4);
        self.strategy.idle_after.map(|timeout| timeout / 8).into_iter().chain(for_pauses).min()
    }

    fn track(&mut self, id: SplitId, mark: i64, is_untouched: bool) {
        if !self.splits.contains_key(&id) {
            let generator = self.strategy.generator.as_ref().map(|make| make());
            let newest = Newest::at((mark > NONE).then(|| mark.saturating_add(self.strategy.delay)));
            let (silent_for, paused_for) = Default::default();
            self.running.insert((mark, id.clone()));
            self.splits.insert(id, Tracked { mark, newest, generator, is_untouched, silent_for, paused_for });
        }
    }

    fn forget(&mut self, id: &SplitId) -> Option<i64> {
        let key = (self.splits.remove(id)?.mark, id.clone());
        let _ = self.running.remove(&key) || self.paused.remove(&key) || self.idle.remove(&key);
        Some(key.0)
    }

    /// Makes a split count as running, at `mark` or higher.
    fn raise(&mut self, id: &SplitId, mark: i64) {
        let Some(split) = self.splits.get_mut(id) else { return };
        let key = (split.mark, id.clone());
        if self.paused.remove(&key) {
            self.changed.push(id.clone());
        }
        let _ = self.running.remove(&key) || self.idle.remove(&key);
        (split.mark, split.silent_for) = (split.mark.max(mark.min(i64::MAX - 1)), Duration::ZERO);
        self.running.insert((split.mark, key.1));
    }

    /// The watermark that some unread records allow. `None` if there are none.
    fn bound(&self, unread: Unread) -> Option<i64> {
        match unread {
            Unread::Unknown => Some(NONE),
            Unread::InOrder => Some(self.strategy.behind(self.latest_start)),
            Unread::From(time) => Some(self.strategy.behind(time)),
            Unread::Nothing => None,
        }
    }

    pub(crate) fn handed_back(&mut self, id: SplitId) {
        self.track(id, NONE, false);
    }

    /// Forgets the splits of a checkpoint that the source no longer has.
    pub(crate) fn retain(&mut self, exists: impl Fn(&SplitId) -> bool) {
        let gone: Vec<_> = self.splits.keys().filter(|id| !exists(id)).cloned().collect();
        for id in gone {
            self.forget(&id);
        }
    }

    pub(crate) fn assigned(&mut self, id: SplitId, outlook: Outlook) {
        // Splits that come after one that was handed back may have begun meanwhile.
        let is_overtaken = outlook.unread == Unread::InOrder && self.splits.contains_key(&id);
        self.track(id.clone(), NONE, true);
        self.raise(&id, self.bound(outlook.unread).filter(|_| !is_overtaken).unwrap_or(NONE));
    }

    pub(crate) fn read(&mut self, id: &SplitId, batch: &B, outlook: Outlook) {
        let Some(split) = self.splits.get_mut(id) else { return };
        let times = (self.strategy.times)(batch);
        self.late.add_late(id, &times, self.watermark);
        split.newest.observe(&times, self.strategy.max_jump, |time| self.strays.add_stray(id, time));
        if split.is_untouched && !times.is_empty() {
            // A lone time may be a stray.
            let start = times.iter().copied().min().min(split.newest.time);
            (self.latest_start, split.is_untouched) = (self.latest_start.max(start.unwrap_or(NONE)), false);
        }
        split.paused_for = Duration::ZERO;
        let own = match &mut split.generator {
            Some(generate) => generate(batch),
            None => split.newest.time.map(|time| self.strategy.behind(time)),
        };
        let most = outlook.slowest.map_or(i64::MAX, |time| self.strategy.behind(time));
        self.raise(id, own.unwrap_or(NONE).min(most));
    }

    pub(crate) fn finished(&mut self, id: &SplitId, outlook: Outlook) {
        let mark = self.forget(id).unwrap_or(NONE);
        let sequel = self.bound(outlook.sequel).map_or(i64::MAX, |sequel| sequel.max(mark));
        self.sequels = self.sequels.min(sequel);
    }

    pub(crate) fn switched(&mut self) {
        (self.splits, self.running, self.paused, self.idle) = Default::default();
        (self.sequels, self.latest_start) = (i64::MAX, NONE);
    }

    pub(crate) fn set_outlook(&mut self, outlook: Outlook) {
        self.outlook = outlook;
    }

    /// `silent` had nothing to give in all the time since the last tick.
    pub(crate) fn tick(&mut self, elapsed: Duration, silent: impl Iterator<Item = SplitId>) {
        for id in silent {
            let Some(split) = self.splits.get_mut(&id) else { continue };
            split.silent_for += elapsed;
            let key = (split.mark, id);
            if self.strategy.idle_after.is_some_and(|timeout| split.silent_for >= timeout) && self.running.remove(&key)
            {
                tracing::debug!("`{}` is idle", key.1);
                self.idle.insert(key);
            }
        }
        let Some(((mark, id), (_, slowest))) = self.paused.first().zip(self.running.first()) else { return };
        let is_waiting = self.splits.get(slowest).is_some_and(|split| !split.silent_for.is_zero());
        if let Some(split) = self.splits.get_mut(id).filter(|split| is_waiting && split.paused_for < LONG_PAUSE) {
            split.paused_for += elapsed;
            if split.paused_for >= LONG_PAUSE {
                tracing::warn!(
                    "`{id}` is paused at {}, and waits for `{slowest}`, which is silent; \
                     set `idle_after` to go on without it, or `max_jump` if that time is a stray",
                    show(*mark)
                );
            }
        }
    }

    /// Moves the watermark, and pauses and resumes. Call it only between steps of the protocol.
    pub(crate) fn settle(&mut self) {
        let waiting = self.bound(self.outlook.unread);
        let tracked = self.running.first().into_iter().chain(self.paused.first()).map(|(mark, _)| *mark).min();
        let slowest = tracked.into_iter().chain(waiting).min().or(self.idle.last().map(|(mark, _)| *mark));
        if let Some(slowest) = slowest {
            let sequels = self.bound(self.outlook.sequel).unwrap_or(i64::MAX).min(self.sequels);
            let sequels = if self.outlook.is_followed { sequels } else { i64::MAX };
            self.watermark = self.watermark.max(slowest.min(sequels));
        }
        let Some(drift) = self.strategy.max_drift else { return };
        // Waiting brings neither a sequel nor splits of unknown times any closer.
        let known = waiting.filter(|_| self.outlook.unread != Unread::Unknown);
        self.limit = tracked.into_iter().chain(known).min().unwrap_or(NONE).max(self.watermark).saturating_add(drift);
        while self.running.last().is_some_and(|(mark, _)| *mark > self.limit) {
            self.paused.extend(self.running.pop_last().inspect(|(_, id)| self.changed.push(id.clone())));
        }
        while self.paused.first().is_some_and(|(mark, _)| *mark <= self.limit) {
            self.running.extend(self.paused.pop_first().inspect(|(_, id)| self.changed.push(id.clone())));
        }
    }

    pub(crate) fn is_paused(&self, id: &SplitId) -> bool {
        self.splits.get(id).is_some_and(|split| self.paused.contains(&(split.mark, id.clone())))
    }

    pub(crate) fn take_changed(&mut self) -> Vec<SplitId> {
        std::mem::take(&mut self.changed)
    }

    /// Whether paused splits may be waiting for one that no reader has. `assigned` is how many the readers hold.
    pub(crate) fn needs_unassigned(&self, assigned: usize) -> bool {
        let known = self.bound(self.outlook.unread).filter(|_| self.outlook.unread != Unread::Unknown);
        !self.paused.is_empty() && (self.splits.len() > assigned || known.is_some_and(|mark| mark <= self.limit))
    }
}
