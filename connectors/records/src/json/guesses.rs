//! Which member a name may be, by a quick hash of its spelling. The caller checks each guess.

/// So many slots from a hash's own on may hold its member.
const TRIES: usize = 4;
const SLOTS_FOR_A_MEMBER: usize = 16;

#[derive(Default)]
pub(super) struct Guesses {
    /// Their number is a power of two.
    slots: Vec<Option<u16>>,
}

impl Guesses {
    #[inline(always)]
    fn slots_of(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let mask = self.slots.len().wrapping_sub(1);
        (0..TRIES).map(move |step| ((hash >> 40) as usize + step) & mask)
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u64, mut is_right: impl FnMut(usize) -> bool) -> Option<usize> {
        for slot in self.slots_of(hash) {
            let place = usize::from((*self.slots.get(slot)?)?);
            if is_right(place) {
                return Some(place);
            }
        }
        None
    }

    /// It is left out if there is no room.
    pub(super) fn add(&mut self, hash: u64, place: usize, members: usize) {
        if self.slots.is_empty() {
            self.slots = vec![None; (members * SLOTS_FOR_A_MEMBER).next_power_of_two()];
        }
        let Ok(place) = u16::try_from(place) else { return };
        if let Some(slot) = self.slots_of(hash).find(|&slot| self.slots[slot].is_none_or(|known| known == place)) {
            self.slots[slot] = Some(place);
        }
    }
}
