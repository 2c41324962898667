//! The rows that a join keeps of one key.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use hybrid_source::Result;

use crate::operators::keyed::{Value, allocated};
use crate::state::Fragment;
use crate::state::codec::{Reader, damaged, put_bytes, put_count, put_number};

/// A row's length and its matches, as four bytes each, and its time as eight.
const HEAD: usize = 16;
/// In place of the matches of a row that is gone.
const REMOVED: u32 = u32::MAX;
/// A smaller bag is searched from its start.
const INDEXED_FROM: usize = 2 << 10;
const INDEX_ENTRY_BYTES: usize = 64;

/// A row, where it lies in its bag.
#[derive(Clone, Copy)]
pub(super) struct Kept<'a> {
    pub(super) place: usize,
    /// How many rows of the other side it is joined with.
    pub(super) matches: u32,
    pub(super) time: i64,
    pub(super) row: &'a [u8],
}

/// Rows end to end, in the order in which they came. The files have the same bytes, so a save adds only the new ones.
#[derive(Default)]
pub(super) struct Bag {
    bytes: Vec<u8>,
    /// How many of the bytes the files have.
    saved: usize,
    /// How many are of rows that are gone.
    unused: usize,
    removals: Option<Box<Removals>>,
}

/// What only a bag needs from which rows are retracted.
#[derive(Default)]
struct Removals {
    /// The places of the rows with each hash, once the bag is large.
    index: Option<HashMap<u64, Vec<usize>>>,
    /// Those of saved rows that have gone since.
    unsaved: Vec<usize>,
}

fn hash_of(row: &[u8]) -> u64 {
    FixedState::default().hash_one(row)
}

impl Bag {
    #[inline]
    pub(super) fn at(&self, place: usize) -> Kept<'_> {
        let (head, rest) = self.bytes[place..].split_at(HEAD);
        let half = |at: usize| u32::from_le_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]]);
        let time = (u64::from(half(8)) | u64::from(half(12)) << 32).cast_signed();
        Kept { place, matches: half(4), time, row: &rest[..half(0) as usize] }
    }

    #[inline]
    pub(super) fn rows(&self) -> impl Iterator<Item = Kept<'_>> {
        let mut place = 0;
        let all = std::iter::from_fn(move || {
            let kept = (place < self.bytes.len()).then(|| self.at(place))?;
            place += HEAD + kept.row.len();
            Some(kept)
        });
        all.filter(|kept| kept.matches != REMOVED)
    }

    #[inline]
    pub(super) fn add(&mut self, row: &[u8], matches: u32, time: i64) {
        let place = self.bytes.len();
        if self.bytes.capacity() - place < HEAD + row.len() {
            self.bytes.reserve_exact(HEAD + row.len() + place / 2);
        }
        self.bytes.extend((row.len() as u32).to_le_bytes());
        self.bytes.extend(matches.to_le_bytes());
        self.bytes.extend(time.to_le_bytes());
        self.bytes.extend_from_slice(row);
        if let Some(index) = self.removals.as_mut().and_then(|removals| removals.index.as_mut()) {
            index.entry(hash_of(row)).or_default().push(place);
        }
    }

    fn set_matches(&mut self, place: usize, matches: u32) {
        self.bytes[place + 4..place + 8].copy_from_slice(&matches.to_le_bytes());
    }

    fn mark_removed(&mut self, place: usize) {
        self.unused += HEAD + self.at(place).row.len();
        self.set_matches(place, REMOVED);
    }

    fn take_place_of(&mut self, row: &[u8]) -> Option<usize> {
        let mut removals = self.removals.take().unwrap_or_default();
        if removals.index.is_none() && self.bytes.len() >= INDEXED_FROM {
            let index = removals.index.insert(HashMap::new());
            self.rows().for_each(|kept| index.entry(hash_of(kept.row)).or_default().push(kept.place));
        }
        let place = match &mut removals.index {
            None => self.rows().find(|kept| kept.row == row).map(|kept| kept.place),
            Some(index) => {
                let places = index.get_mut(&hash_of(row))?;
                let found = places.iter().rposition(|&place| self.at(place).row == row);
                found.map(|found| places.swap_remove(found))
            }
        };
        removals.unsaved.extend(place.filter(|&place| place < self.saved));
        self.removals = Some(removals);
        place
    }

    fn is_empty(&self) -> bool {
        self.bytes.len() == self.unused
    }

    fn heap_size(&self) -> usize {
        let index = self.removals.as_ref().and_then(|removals| removals.index.as_ref());
        allocated(self.bytes.capacity()) + index.map_or(0, |index| INDEX_ENTRY_BYTES * index.len())
    }
}

/// The rows of both sides.
#[derive(Default)]
pub(crate) struct Bags {
    pub(super) sides: [Bag; 2],
    /// When the first of them expires.
    pub(super) due: Option<i64>,
    /// Bytes that the files have were changed or moved.
    is_rewritten: bool,
}

impl Bags {
    pub(super) fn set_matches(&mut self, side: usize, place: usize, matches: u32) {
        self.is_rewritten |= place < self.sides[side].saved;
        self.sides[side].set_matches(place, matches);
    }

    /// False if it does not have the row. The other side's rows keep their places.
    pub(super) fn remove(&mut self, side: usize, row: &[u8]) -> bool {
        let bag = &mut self.sides[side];
        let Some(place) = bag.take_place_of(row) else { return false };
        bag.mark_removed(place);
        if bag.unused > bag.bytes.len() / 2 {
            self.retain(side, |_| true);
        }
        true
    }

    pub(super) fn retain(&mut self, side: usize, mut is_kept: impl FnMut(Kept<'_>) -> bool) {
        let old = std::mem::take(&mut self.sides[side]);
        for kept in old.rows().filter(|kept| is_kept(*kept)) {
            self.sides[side].add(kept.row, kept.matches, kept.time);
        }
        self.is_rewritten = true;
    }
}

impl Value for Bags {
    fn read(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut bags) = (Reader(bytes), Self::default());
        while !reader.is_empty() {
            bags.due = if reader.byte()? == 0 { None } else { Some(reader.number()?) };
            for bag in &mut bags.sides {
                bag.bytes.extend_from_slice(reader.bytes()?);
                for _ in 0..reader.count()? {
                    let place = reader.count()?;
                    bag.bytes.get(place..place + HEAD).ok_or_else(damaged)?;
                    bag.set_matches(place, REMOVED);
                }
            }
        }
        for bag in &mut bags.sides {
            let used: usize = bag.rows().map(|kept| HEAD + kept.row.len()).sum();
            (bag.saved, bag.unused) = (bag.bytes.len(), bag.bytes.len() - used);
        }
        Ok(bags)
    }

    /// Removals keep the files within twice the rows, so it need never be whole only to shorten them.
    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        let is_whole = self.is_rewritten || self.sides.iter().all(|bag| bag.saved == 0);
        out.push(self.due.is_some().into());
        self.due.into_iter().for_each(|due| put_number(out, due));
        for bag in &self.sides {
            put_bytes(out, &bag.bytes[if is_whole { 0 } else { bag.saved }..]);
            let removed = bag.removals.as_ref().filter(|_| !is_whole).map_or(&[][..], |removals| &removals.unsaved);
            put_count(out, removed.len());
            removed.iter().for_each(|&place| put_count(out, place));
        }
        if is_whole { Fragment::Whole } else { Fragment::Added }
    }

    fn saved(&mut self) {
        if Value::is_empty(self) {
            *self = Self::default();
        }
        self.is_rewritten = false;
        for bag in &mut self.sides {
            bag.saved = bag.bytes.len();
            bag.removals.iter_mut().for_each(|removals| removals.unsaved.clear());
        }
    }

    fn is_empty(&self) -> bool {
        self.sides.iter().all(Bag::is_empty)
    }

    fn heap_size(&self) -> usize {
        self.sides.iter().map(Bag::heap_size).sum()
    }

    fn due(&self) -> Option<i64> {
        self.due
    }
}
