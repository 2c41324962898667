//! The rows of one partition, in order.

use std::collections::BTreeMap;

use hybrid_source::Result;

use crate::operators::keyed::{Value, allocated};
use crate::state::Fragment;
use crate::state::codec::{Reader, put_bytes, put_count, put_number};

/// Rows by their sort keys.
pub(crate) trait Ranking: Default + Send + Sync + 'static {
    /// How many rows would be ahead of a new one, or any number from `most` on.
    fn rank_of(&self, order: &[u8], wins_ties: bool, most: usize) -> usize;
    /// `rank` is what `rank_of` gave. With `most`, only so many rows stay.
    fn add(&mut self, order: &[u8], row: &[u8], rank: usize, most: Option<usize>);
    /// False if it does not have the row.
    fn remove(&mut self, order: &[u8], row: &[u8]) -> bool;
    fn rows(&self) -> impl Iterator<Item = &[u8]>;
    fn is_empty(&self) -> bool;
    fn heap_size(&self) -> usize;
    fn write(&self, is_whole: bool, out: &mut Vec<u8>) -> Fragment;
    /// Applies what one call of `write` gave.
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<()>;
    fn saved(&mut self) {}
}

/// A few rows that never change, end to end. Of rows that tie, it knows which came first.
#[derive(Default)]
pub(crate) struct Few(Vec<u8>);

impl Few {
    /// Each row's start, its sort key and itself.
    fn entries(&self) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
        let mut reader = Reader(&self.0);
        std::iter::from_fn(move || {
            let start = self.0.len() - reader.0.len();
            if reader.is_empty() { None } else { Some((start, reader.bytes().ok()?, reader.bytes().ok()?)) }
        })
    }

    fn start_of(&self, rank: usize) -> usize {
        self.entries().nth(rank).map_or(self.0.len(), |(start, ..)| start)
    }
}

impl Ranking for Few {
    #[inline]
    fn rank_of(&self, order: &[u8], wins_ties: bool, _: usize) -> usize {
        self.entries().take_while(|(_, own, _)| if wins_ties { *own < order } else { *own <= order }).count()
    }

    fn add(&mut self, order: &[u8], row: &[u8], rank: usize, most: Option<usize>) {
        if let Some(most) = most {
            self.0.truncate(self.start_of(most - 1));
        }
        let (start, end) = (self.start_of(rank), self.0.len());
        // Most partitions have one row, and need no room for another.
        if end == 0 {
            self.0.reserve_exact(order.len() + row.len() + 4);
        }
        put_bytes(&mut self.0, order);
        put_bytes(&mut self.0, row);
        self.0[start..].rotate_left(end - start);
    }

    fn remove(&mut self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.entries().map(|(.., row)| row)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn heap_size(&self) -> usize {
        allocated(self.0.capacity())
    }

    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        put_bytes(out, &self.0);
        Fragment::Whole
    }

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.0 = reader.bytes()?.to_vec();
        Ok(())
    }
}

/// Any number of rows, which may be retracted. Rows that tie are in the order of their bytes.
#[derive(Default)]
pub(crate) struct Many {
    /// By the sort key and then the row: the length of that key, and how often the row is there.
    entries: BTreeMap<Box<[u8]>, (usize, usize)>,
    rows: usize,
    bytes: usize,
    /// The entries that have changed since the last save, and how many changes the files have in all.
    log: Option<Vec<u8>>,
    logged: usize,
}

/// What a tree's first node takes, and each entry.
const NODE_BYTES: usize = 400;
const ENTRY_BYTES: usize = 56;

fn put_entry(out: &mut Vec<u8>, entry: &[u8], (order, count): (usize, usize)) {
    put_bytes(out, entry);
    put_count(out, order);
    put_count(out, count);
}

impl Many {
    fn count_of(&self, entry: &[u8]) -> usize {
        self.entries.get(entry).map_or(0, |(_, count)| *count)
    }

    fn set(&mut self, entry: Box<[u8]>, order: usize, count: usize) {
        self.logged += 1;
        if self.logged > 2 * self.entries.len() {
            self.log = None;
        }
        self.log.iter_mut().for_each(|log| put_entry(log, &entry, (order, count)));
        let size = ENTRY_BYTES + allocated(entry.len());
        let old = if count == 0 { self.entries.remove(&entry) } else { self.entries.insert(entry, (order, count)) };
        self.rows = self.rows + count - old.map_or(0, |(_, count)| count);
        self.bytes = self.bytes + size * usize::from(count > 0) - size * usize::from(old.is_some());
    }
}

impl Ranking for Many {
    /// It only tells whether the row is among the first `most`, and may take one for that which is not.
    fn rank_of(&self, order: &[u8], _: bool, most: usize) -> usize {
        let is_last = self.entries.last_key_value().is_some_and(|(last, (length, _))| last[..*length] < *order);
        if is_last { self.rows.min(most) } else { 0 }
    }

    fn add(&mut self, order: &[u8], row: &[u8], _: usize, most: Option<usize>) {
        let entry: Box<[u8]> = [order, row].concat().into();
        let count = self.count_of(&entry);
        self.set(entry, order.len(), count + 1);
        if most.is_some_and(|most| self.rows > most)
            && let Some((last, &(order, count))) = self.entries.last_key_value()
        {
            self.set(last.clone(), order, count - 1);
        }
    }

    fn remove(&mut self, order: &[u8], row: &[u8]) -> bool {
        let entry: Box<[u8]> = [order, row].concat().into();
        let Some(count) = self.count_of(&entry).checked_sub(1) else { return false };
        self.set(entry, order.len(), count);
        true
    }

    fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().flat_map(|(entry, (order, count))| std::iter::repeat_n(&entry[*order..], *count))
    }

    fn is_empty(&self) -> bool {
        self.rows == 0
    }

    fn heap_size(&self) -> usize {
        if self.is_empty() { 0 } else { NODE_BYTES + self.bytes + self.log.as_ref().map_or(0, Vec::capacity) }
    }

    /// An empty entry ends them.
    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        match &self.log {
            Some(log) => out.extend_from_slice(log),
            None => self.entries.iter().for_each(|(entry, own)| put_entry(out, entry, *own)),
        }
        put_bytes(out, &[]);
        if self.log.is_some() { Fragment::Added } else { Fragment::Whole }
    }

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.log = None;
        while let entry @ [_, ..] = reader.bytes()? {
            self.set(entry.into(), reader.count()?, reader.count()?);
        }
        self.log = (!self.is_empty()).then(Vec::new);
        Ok(())
    }

    fn saved(&mut self) {
        if self.log.is_none() {
            self.logged = self.entries.len();
        }
        self.log = (!self.is_empty()).then(Vec::new);
    }
}

#[derive(Default)]
pub(crate) struct Partition<R> {
    pub(super) ranking: R,
    /// When its rows are to be given, or else forgotten.
    pub(super) due: Option<i64>,
    /// Its first row has been given, and it stays only so that no other is.
    pub(super) is_given: bool,
}

impl<R: Ranking> Value for Partition<R> {
    fn read(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut partition) = (Reader(bytes), Self::default());
        while !reader.is_empty() {
            let flags = reader.byte()?;
            partition.is_given = flags & 1 != 0;
            partition.due = if flags & 2 == 0 { None } else { Some(reader.number()?) };
            partition.ranking.read(&mut reader)?;
        }
        Ok(partition)
    }

    fn write(&self, is_whole: bool, out: &mut Vec<u8>) -> Fragment {
        out.push(u8::from(self.is_given) | u8::from(self.due.is_some()) << 1);
        self.due.into_iter().for_each(|due| put_number(out, due));
        self.ranking.write(is_whole, out)
    }

    fn saved(&mut self) {
        self.ranking.saved();
    }

    fn is_empty(&self) -> bool {
        self.ranking.is_empty()
    }

    fn heap_size(&self) -> usize {
        self.ranking.heap_size()
    }

    fn due(&self) -> Option<i64> {
        self.due
    }
}
