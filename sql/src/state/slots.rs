//! Numbers the keys of a cache from 0, in order of arrival, and remembers which have changed.

use hashbrown::HashTable;

use super::cells::Packed;

const CHANGED: u8 = 1;
/// A run may have it, so it has to be deleted there too.
const STORED: u8 = 2;

/// A key, and its hash in this run of the query.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) hash: u32,
}

#[derive(Default)]
pub(crate) struct Slots {
    keys: Packed,
    /// Each slot with its key's hash, so that the table grows without reading the keys.
    table: HashTable<(u32, u32)>,
    flags: Vec<u8>,
}

/// The table uses the highest bits and the lowest.
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Slots {
    pub(crate) fn len(&self) -> usize {
        self.flags.len()
    }

    pub(crate) fn key(&self, slot: u32) -> &[u8] {
        self.keys.get(slot as usize)
    }

    pub(crate) fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.keys.iter()
    }

    #[inline]
    pub(crate) fn find(&self, key: Key<'_>) -> Option<u32> {
        let is_same = |&(slot, hash): &(u32, u32)| hash == key.hash && self.key(slot) == key.bytes;
        self.table.find(spread(key.hash), is_same).map(|(slot, _)| *slot)
    }

    /// Adds a key that it does not have.
    #[inline]
    pub(crate) fn add(&mut self, key: Key<'_>, is_stored: bool) -> u32 {
        let slot = self.flags.len() as u32;
        self.keys.push(key.bytes);
        self.flags.push(if is_stored { STORED } else { 0 });
        self.table.insert_unique(spread(key.hash), (slot, key.hash), |(_, hash)| spread(*hash));
        slot
    }

    #[inline]
    pub(crate) fn mark_changed(&mut self, slot: u32) {
        self.flags[slot as usize] |= CHANGED;
    }

    pub(crate) fn changed(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.flags).filter(|(_, flags)| *flags & CHANGED != 0).map(|(slot, _)| slot)
    }

    pub(crate) fn is_stored(&self, slot: u32) -> bool {
        self.flags[slot as usize] & STORED != 0
    }

    /// Whether an older value of the key would come back if it were forgotten now.
    pub(crate) fn hides_stored(&self, slot: u32) -> bool {
        self.flags[slot as usize] == CHANGED | STORED
    }

    pub(crate) fn saved(&mut self) {
        self.flags.iter_mut().filter(|flags| **flags & CHANGED != 0).for_each(|flags| *flags = STORED);
    }

    pub(crate) fn retain(&mut self, kept: &Renumbering) {
        let old = std::mem::take(&mut self.keys);
        (0..).zip(old.iter()).filter(|(slot, _)| kept.of(*slot).is_some()).for_each(|(_, key)| self.keys.push(key));
        kept.apply(&mut self.flags);
        self.table.retain(|(slot, _)| kept.of(*slot).map(|new| *slot = new).is_some());
        self.table.shrink_to(self.flags.len() * 2, |(_, hash)| spread(*hash));
    }

    pub(crate) fn size(&self) -> usize {
        self.keys.size() + self.flags.len() + self.table.allocation_size()
    }
}

/// The new number of each slot that is kept. They stay in order.
pub(crate) struct Renumbering(Vec<Option<u32>>);

impl Renumbering {
    pub(crate) fn keeping(is_kept: impl Iterator<Item = bool>) -> Self {
        let mut numbers = 0..;
        Self(is_kept.map(|is_kept| if is_kept { numbers.next() } else { None }).collect())
    }

    pub(crate) fn of(&self, slot: u32) -> Option<u32> {
        self.0[slot as usize]
    }

    pub(crate) fn apply<T>(&self, values: &mut Vec<T>) {
        let mut numbers = self.0.iter();
        values.retain(|_| numbers.next().is_some_and(Option::is_some));
        values.shrink_to(values.len() * 2);
    }
}
