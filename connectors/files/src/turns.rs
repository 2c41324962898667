//! Which of a reader's splits is read next. With watermarks it is the one that is furthest behind in
//! time, and otherwise each is read to its end in turn.

use std::collections::BTreeMap;

use hybrid_source::{FetchContext, SourceContext, Split, SplitId};
use hybrid_source_records::Records;

/// How many splits of a run may be open at once.
const MOST_OPEN: usize = 64;
const LEAST_OPEN_PER_READER: usize = 4;
/// Where opening a split closes another, it is read for this many batches.
const STREAK: usize = 16;

type Key = (i64, u64);

pub(crate) struct Turn<S, W> {
    pub(crate) split: S,
    /// Its open files. They can be dropped at any time, and opened again from the split's position.
    pub(crate) work: Option<W>,
    id: SplitId,
    arrival: u64,
}

pub(crate) struct Turns<S, W> {
    queue: BTreeMap<Key, Turn<S, W>>,
    by_time: bool,
    most_open: usize,
    arrivals: u64,
    /// The split that was read last, and for how many batches in a row.
    streak: Option<(Key, usize)>,
}

impl<S: Split, W> Turns<S, W> {
    pub(crate) fn new(context: &SourceContext<Records>) -> Self {
        let most_open = (MOST_OPEN / context.parallelism()).max(LEAST_OPEN_PER_READER);
        Self { queue: BTreeMap::new(), by_time: context.has_watermarks(), most_open, arrivals: 0, streak: None }
    }

    fn key(&self, time: i64, arrival: u64) -> Key {
        (if self.by_time { time } else { 0 }, arrival)
    }

    pub(crate) fn add(&mut self, split: S, time: i64) {
        self.arrivals += 1;
        let turn = Turn { id: split.id(), split, work: None, arrival: self.arrivals };
        self.queue.insert(self.key(time, turn.arrival), turn);
    }

    pub(crate) fn take(&mut self, context: &FetchContext<S, Records>) -> Option<Turn<S, W>> {
        let is_wanted = |key: &Key| self.queue.get(key).is_some_and(|turn| !self.by_time || context.wants(&turn.id));
        let streak = self.streak.filter(|(key, length)| {
            self.by_time && self.queue.len() > self.most_open && *length < STREAK && is_wanted(key)
        });
        let (key, length) = streak.or_else(|| Some((self.queue.keys().copied().find(is_wanted)?, 0)))?;
        self.streak = Some((key, length + 1));
        self.queue.remove(&key)
    }

    /// Gives the work that had to be closed for this one, which is the one needed last.
    pub(crate) fn put_back(&mut self, turn: Turn<S, W>, time: i64) -> Option<W> {
        let mut closed = None;
        if self.by_time && self.queue.len() >= self.most_open {
            let mut open = self.queue.values_mut().filter(|turn| turn.work.is_some());
            closed = open.nth(self.most_open - 1).and_then(|turn| turn.work.take());
        }
        let key = self.key(time, turn.arrival);
        self.streak = self.streak.map(|(_, length)| (key, length));
        self.queue.insert(key, turn);
        closed
    }
}
