//! What a file holds of each partition.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::Array;
use hybrid_source_records::{Records, TopicPartition};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Share {
    /// The lowest offset and the highest.
    pub(crate) first: i64,
    pub(crate) last: i64,
    pub(crate) rows: u64,
    /// The oldest timestamp and the newest, if every row has one.
    pub(crate) times: Option<(i64, i64)>,
    /// Whether the rows are in offset order.
    pub(crate) ascending: bool,
}

impl Share {
    fn of(offsets: &[i64], times: Option<&[i64]>) -> Self {
        let extremes =
            |all: &[i64]| all.iter().fold((i64::MAX, i64::MIN), |(low, high), &own| (low.min(own), high.max(own)));
        let (first, last) = extremes(offsets);
        Self { first, last, rows: offsets.len() as u64, times: times.map(extremes), ascending: offsets.is_sorted() }
    }

    fn then(self, later: Self) -> Self {
        Self {
            first: self.first.min(later.first),
            last: self.last.max(later.last),
            rows: self.rows + later.rows,
            times: self.times.zip(later.times).map(|(own, later)| (own.0.min(later.0), own.1.max(later.1))),
            ascending: self.ascending && later.ascending && self.last <= later.first,
        }
    }

    pub(crate) fn offsets(&self) -> Range<i64> {
        self.first..self.last.saturating_add(1)
    }
}

/// Those of one file, as its rows are gone through in order.
#[derive(Default)]
pub(crate) struct Shares {
    pub(crate) by_partition: BTreeMap<TopicPartition, Share>,
    /// Some rows lack a partition or an offset.
    pub(crate) has_unplaced_rows: bool,
}

impl Shares {
    pub(crate) fn add(&mut self, records: &Records) {
        self.has_unplaced_rows |= records.unplaced_rows().next().is_some();
        let offsets = &records.offsets().values()[..];
        let times = (records.timestamps().null_count() == 0).then(|| &records.timestamps().values()[..]);
        for (partition, rows) in records.by_partition() {
            let share = match rows {
                None => Share::of(offsets, times),
                Some(rows) => {
                    let own = |all: &[i64]| Vec::from_iter(rows.iter().map(|&row| all[row as usize]));
                    Share::of(&own(offsets), times.map(own).as_deref())
                }
            };
            self.add_share(partition, share);
        }
    }

    pub(crate) fn append(&mut self, later: Self) {
        self.has_unplaced_rows |= later.has_unplaced_rows;
        for (partition, share) in later.by_partition {
            self.add_share(partition, share);
        }
    }

    fn add_share(&mut self, partition: TopicPartition, share: Share) {
        self.by_partition.entry(partition).and_modify(|known| *known = known.then(share)).or_insert(share);
    }
}
