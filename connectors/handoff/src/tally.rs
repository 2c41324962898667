//! What a connector's split keeps, so that its history can be judged as plain files are.

use std::ops::RangeInclusive;

use hybrid_source::Result;
use hybrid_source_records::Records;
use hybrid_source_records::fingerprint::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::{Handover, ReadFile, Span, after_files};

/// The offsets that one split has given, in a few bytes for each partition. Keep it in the split.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    spans: Vec<Span>,
    unplaced_rows: u64,
}

impl Tally {
    /// Counts a batch that is about to be emitted.
    pub fn add(&mut self, records: &Records) {
        self.unplaced_rows += records.unplaced_rows().count() as u64;
        for (partition, rows) in records.by_partition() {
            let (mut place, mut highest) = (self.spans.iter().position(|span| span.partition == partition), None);
            for row in rows.unwrap_or_else(|| (0..records.len() as u32).collect()) {
                let offset = records.offsets().value(row as usize);
                match place {
                    Some(place) => self.spans[place].add_run(offset..offset.saturating_add(1)),
                    None => {
                        place = Some(self.spans.len());
                        self.spans.push(Span::of_run(partition.clone(), offset..offset.saturating_add(1)));
                    }
                }
                highest = highest.max(Some((offset, row as usize)));
            }
            if let Some((place, (offset, row))) = place.zip(highest)
                && self.spans[place].offsets.end - 1 == offset
            {
                self.spans[place].last = Some((offset, Fingerprint::of(records, row)));
            }
        }
    }

    /// Where history ends, with its holes and overlaps for the judge. Each split comes with what messages call it.
    pub fn handover<'a>(splits: impl IntoIterator<Item = (String, &'a Self)>) -> Result<Handover> {
        after_files(&Vec::from_iter(splits))
    }
}

impl ReadFile for (String, &Tally) {
    fn path(&self) -> &str {
        &self.0
    }

    fn spans(&self) -> &[Span] {
        &self.1.spans
    }

    fn unplaced_rows(&self) -> u64 {
        self.1.unplaced_rows
    }

    fn times(&self) -> Option<RangeInclusive<i64>> {
        None
    }
}
