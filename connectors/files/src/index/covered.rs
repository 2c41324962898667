use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Offsets, as ranges that are in order and do not touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Covered(Vec<Range<i64>>);

impl Covered {
    pub(crate) fn ranges(&self) -> &[Range<i64>] {
        &self.0
    }

    pub(crate) fn add(&mut self, new: Range<i64>) {
        if new.is_empty() {
            return;
        }
        let touching =
            self.0.partition_point(|own| own.end < new.start)..self.0.partition_point(|own| own.start <= new.end);
        let joined =
            self.0[touching.clone()].iter().fold(new, |all, own| all.start.min(own.start)..all.end.max(own.end));
        self.0.splice(touching, [joined]);
    }

    pub(crate) fn remove(&mut self, gone: &Range<i64>) {
        let within =
            self.0.partition_point(|own| own.end <= gone.start)..self.0.partition_point(|own| own.start < gone.end);
        if let Some((first, last)) = self.0[within.clone()].first().zip(self.0[within.clone()].last()) {
            let rest = [first.start..gone.start, gone.end..last.end];
            self.0.splice(within, rest.into_iter().filter(|part| !part.is_empty()));
        }
    }

    /// The range that has `offset`.
    pub(crate) fn around(&self, offset: i64) -> Option<&Range<i64>> {
        self.0.get(self.0.partition_point(|own| own.end <= offset)).filter(|own| own.start <= offset)
    }

    /// `offsets` in order, divided into those that it has and those that it lacks.
    pub(crate) fn parts_of(&self, mut offsets: Range<i64>) -> Vec<(Range<i64>, bool)> {
        let mut parts = Vec::new();
        while !offsets.is_empty() {
            let (end, is_covered) = match self.0.get(self.0.partition_point(|own| own.end <= offsets.start)) {
                Some(own) if own.start <= offsets.start => (own.end.min(offsets.end), true),
                Some(next) => (next.start.min(offsets.end), false),
                None => (offsets.end, false),
            };
            parts.push((offsets.start..end, is_covered));
            offsets.start = end;
        }
        parts
    }

    pub(crate) fn contains(&self, offsets: &Range<i64>) -> bool {
        offsets.is_empty() || self.around(offsets.start).is_some_and(|own| offsets.end <= own.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_offsets() {
        let (mut random, mut covered, mut set) = (fastrand::Rng::with_seed(1), Covered::default(), [false; 50]);
        for _ in 0..2000 {
            let (start, is_added) = (random.usize(..40), random.bool());
            let end = start + random.usize(1..10);
            let range = start as i64..end as i64;
            assert_eq!(covered.contains(&range), !set[start..end].contains(&false));
            let each = covered.parts_of(range.clone()).into_iter().flat_map(|(part, has)| part.map(move |_| has));
            assert_eq!(Vec::from_iter(each), set[start..end]);
            if is_added {
                covered.add(range)
            } else {
                covered.remove(&range)
            }
            set[start..end].fill(is_added);
        }
    }
}
