//! `GROUP BY` a session window. Rows of one key that are at most the gap apart share a session, so a row
//! that arrives out of order may join two.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMillisecondArray};
use arrow::datatypes::TimestampMillisecondType;
use hybrid_source::{Batch, Result};

use super::Side;
use super::aggregation::{Accumulators, Aggregation};
use super::sharded::{Logic, Rows, Turn};
use crate::Changes;
use crate::accumulators::Hit;
use crate::columns::batch;
use crate::state::cells::{self, Packed};
use crate::state::codec::{Reader, put_number};
use crate::state::{Cache, Fragment, Key, Renumbering, Slots, Tree};

/// A session, with its places in the index.
const SESSION_BYTES: usize = 72;

/// A column of the result that the session gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bound {
    Start,
    End,
    /// Its last millisecond.
    Time,
}

pub(crate) struct Sessions {
    pub(crate) aggregation: Arc<Aggregation>,
    /// The input with the rows' times, and how far those may be behind the clock.
    pub(crate) time: (usize, i64),
    pub(crate) gap: i64,
    /// Where they stand among the keys, in rising order.
    pub(crate) bounds: Vec<(usize, Bound)>,
}

#[derive(Clone, Copy)]
struct Session {
    key: u32,
    start: i64,
    end: i64,
    is_open: bool,
}

/// One thread's sessions. In a file, a key's value is the start, the end and the accumulators of each.
pub(crate) struct OpenSessions {
    slots: Slots,
    /// Each is a group of the accumulators.
    sessions: Vec<Session>,
    accumulators: Accumulators,
    by_start: BTreeMap<(u32, i64), u32>,
    /// An end that has since grown is put right when it comes up.
    by_end: BinaryHeap<Reverse<(i64, u32)>>,
    /// For each key, the session that starts last, which most rows extend.
    latest: Vec<Option<u32>>,
    /// How long after its end the clock closes a session.
    closes_after: i64,
}

impl OpenSessions {
    fn slot(&mut self, key: Key<'_>, cold: &Tree) -> Result<u32> {
        if let Some(slot) = self.slots.find(key) {
            return Ok(slot);
        }
        let stored = cold.get(key.bytes)?;
        let (slot, mut value) = (self.slots.add(key, stored.is_some()), Reader(stored.as_deref().unwrap_or_default()));
        self.latest.push(None);
        while !value.is_empty() {
            let number = self.open(Session { key: slot, start: value.number()?, end: value.number()?, is_open: true });
            self.accumulators.read(number, &mut value)?;
        }
        Ok(slot)
    }

    fn open(&mut self, session: Session) -> u32 {
        let (number, latest) = (self.sessions.len() as u32, &mut self.latest[session.key as usize]);
        if latest
            .map(|last| self.sessions[last as usize])
            .is_none_or(|last| !last.is_open || last.start < session.start)
        {
            *latest = Some(number);
        }
        self.sessions.push(session);
        self.by_start.insert((session.key, session.start), number);
        self.by_end.push(Reverse((session.end, number)));
        number
    }

    /// The session of a row. If it joins two, `merges` gets the one that ends and the one that goes on.
    fn session_for(&mut self, key: u32, time: i64, end: i64, merges: &mut Vec<(u32, u32)>) -> u32 {
        let Self { sessions, by_start, latest, .. } = self;
        let latest = &mut latest[key as usize];
        let (earlier, later) = match latest.filter(|&number| sessions[number as usize].is_open) {
            None => (None, None),
            Some(last) if sessions[last as usize].start <= time => (Some(last), None),
            Some(_) => (
                by_start.range((key, i64::MIN)..=(key, time)).next_back().map(|(_, number)| *number),
                by_start.range((key, time + 1)..=(key, end)).next().map(|(_, number)| *number),
            ),
        };
        let number = match (earlier.filter(|&number| sessions[number as usize].end >= time), later) {
            (Some(earlier), None) => earlier,
            (Some(earlier), Some(later)) => {
                let ended = Session { is_open: false, ..sessions[later as usize] };
                by_start.remove(&(key, ended.start));
                (sessions[later as usize], sessions[earlier as usize].end) = (ended, ended.end);
                *latest = latest.map(|last| if last == later { earlier } else { last });
                merges.push((later, earlier));
                earlier
            }
            (None, Some(later)) => {
                by_start.remove(&(key, std::mem::replace(&mut sessions[later as usize].start, time)));
                by_start.insert((key, time), later);
                later
            }
            (None, None) => return self.open(Session { key, start: time, end, is_open: true }),
        };
        sessions[number as usize].end = sessions[number as usize].end.max(end);
        number
    }

    fn close(&mut self, time: i64) -> Vec<u32> {
        let (mut closed, last_end) = (Vec::new(), time.saturating_sub(self.closes_after));
        while let Some(&Reverse((_, number))) = self.by_end.peek().filter(|Reverse((end, _))| *end <= last_end) {
            self.by_end.pop();
            let session = &mut self.sessions[number as usize];
            if session.is_open && session.end <= last_end {
                session.is_open = false;
                self.by_start.remove(&(session.key, session.start));
                self.slots.mark_changed(session.key);
                closed.push(number);
            } else if session.is_open {
                self.by_end.push(Reverse((session.end, number)));
            }
        }
        closed
    }

    fn of_key(&self, key: u32) -> impl Iterator<Item = (u32, Session)> {
        let numbers = self.by_start.range((key, i64::MIN)..=(key, i64::MAX)).map(|(_, number)| *number);
        numbers.map(|number| (number, self.sessions[number as usize]))
    }

    /// Drops the sessions that are over, and the keys that have no other.
    fn compact(&mut self) {
        let kept = Renumbering::keeping(self.sessions.iter().map(|session| session.is_open));
        self.accumulators.resize(self.sessions.len());
        self.accumulators.retain(&kept);
        kept.apply(&mut self.sessions);
        let mut is_used: Vec<_> = (0..self.slots.len() as u32).map(|slot| self.slots.hides_stored(slot)).collect();
        self.sessions.iter().for_each(|session| is_used[session.key as usize] = true);
        let kept = Renumbering::keeping(is_used.into_iter());
        self.slots.retain(&kept);
        (self.by_start, self.by_end, self.latest) = (BTreeMap::new(), BinaryHeap::new(), vec![None; self.slots.len()]);
        for session in std::mem::take(&mut self.sessions) {
            self.open(Session { key: kept.of(session.key).unwrap_or_default(), ..session });
        }
    }
}

impl Sessions {
    /// A row exactly at a session's end still extends it.
    pub(crate) fn closes_after(&self) -> i64 {
        self.time.1 + 1
    }

    fn results(&self, shard: &OpenSessions, closed: &[u32]) -> Result<Changes> {
        let sessions = || closed.iter().map(|&number| shard.sessions[number as usize]);
        let keys = sessions().map(|session| shard.slots.key(session.key));
        let mut columns = cells::read(&self.aggregation.key_types(), keys)?;
        for (place, bound) in &self.bounds {
            let times = sessions().map(|session| match bound {
                Bound::Start => session.start,
                Bound::End => session.end,
                Bound::Time => session.end - 1,
            });
            columns.insert(*place, Arc::new(TimestampMillisecondArray::from_iter_values(times)) as ArrayRef);
        }
        columns.extend(shard.accumulators.results(&self.aggregation, closed)?);
        Ok(Changes::inserts(batch(&self.aggregation.schema, &columns, closed.len())?))
    }
}

impl Logic for Sessions {
    type Input = Vec<ArrayRef>;
    type Shard = OpenSessions;

    fn shard(&self) -> Result<OpenSessions> {
        let (accumulators, closes_after) = (Accumulators::new(&self.aggregation)?, self.closes_after());
        let (slots, sessions, by_start, by_end, latest) = Default::default();
        Ok(OpenSessions { slots, sessions, accumulators, by_start, by_end, latest, closes_after })
    }

    fn prepare(&self, _: Side, changes: Changes) -> Result<(Packed, Self::Input)> {
        let (columns, keys) = self.aggregation.evaluate(&changes.rows)?;
        Ok((Packed::of_rows(&keys, changes.len(), |_, _| {}), columns))
    }

    fn push(&self, shard: &mut OpenSessions, columns: &Self::Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let times = columns[self.time.0].as_primitive::<TimestampMillisecondType>();
        let (oldest, mut hits, mut merges) = (turn.time.saturating_sub(self.time.1), Vec::new(), Vec::new());
        for (row, key) in rows {
            // It may belong to a session that is already given.
            if times.is_null(row) || times.value(row) < oldest {
                turn.late_rows += 1;
                continue;
            }
            let (slot, time) = (shard.slot(key, turn.cold)?, times.value(row));
            shard.slots.mark_changed(slot);
            hits.push(Hit::new(row, shard.session_for(slot, time, time + self.gap, &mut merges), 1));
        }
        shard.accumulators.update(&self.aggregation, shard.sessions.len(), columns, &hits)?;
        merges.into_iter().try_for_each(|(from, into)| shard.accumulators.merge(&self.aggregation, from, into))
    }

    fn wake(&self, shard: &mut OpenSessions, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.slot(key, turn.cold).map(drop)
    }

    fn advance(&self, shard: &mut OpenSessions, turn: &mut Turn<'_>) -> Result<()> {
        let closed = shard.close(turn.time);
        turn.output.push(self.results(shard, &closed)?);
        Ok(())
    }

    fn flush(&self, shard: &mut OpenSessions, _: &mut Turn<'_>) -> Result<()> {
        if shard.by_start.len() < shard.sessions.len() / 4 {
            shard.compact();
        }
        Ok(())
    }

    fn due(&self, shard: &OpenSessions) -> Option<i64> {
        shard.by_end.peek().map(|Reverse((end, _))| end + shard.closes_after)
    }

    fn closes(&self) -> bool {
        true
    }
}

impl Cache for OpenSessions {
    fn slots(&self) -> &Slots {
        &self.slots
    }

    fn size(&self) -> usize {
        self.slots.size() + self.accumulators.size() + SESSION_BYTES * self.sessions.len()
    }

    fn write(&self, slot: u32, _: bool, out: &mut Vec<u8>) -> Result<Fragment> {
        let mut fragment = Fragment::Deleted;
        for (number, session) in self.of_key(slot) {
            put_number(out, session.start);
            put_number(out, session.end);
            self.accumulators.write(number, true, out)?;
            fragment = Fragment::Whole;
        }
        Ok(fragment)
    }

    fn due_of(&self, slot: u32) -> Option<i64> {
        self.of_key(slot).next().map(|(_, first)| first.end + self.closes_after)
    }

    fn saved(&mut self) {
        self.slots.saved();
    }
}
