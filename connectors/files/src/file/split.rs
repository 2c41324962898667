use std::ops::{Range, RangeInclusive};

use hybrid_source::{Backlog, Outlook, Split, SplitId, Unread, Versioned};
use hybrid_source_handoff::Span;
use hybrid_source_records::cell::View;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::fingerprint::Fingerprint;
use hybrid_source_records::{Records, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::format::Position;
use crate::store::Entry;

/// A file, or a part of a large one, and what has been read of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSplit {
    pub(super) entry: Entry,
    /// In stored bytes. The last part has no end.
    pub(super) part: Range<u64>,
    pub(super) position: Position,
    /// Reading stopped at bad input. The file may change, if the bytes before the position keep this checksum.
    pub(super) mendable: Option<u32>,
    pub(crate) summary: Summary,
    /// The least event time that the file's statistics give.
    pub(super) least_time: Option<i64>,
    /// It was planned on the user's word that names and rows are in time order.
    pub(super) is_ordered: bool,
    #[serde(skip)]
    pub(super) progress: f32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// In order of partition.
    pub(crate) spans: Vec<Span>,
    times: Option<RangeInclusive<i64>>,
    /// Good rows with no partition or no offset.
    pub(crate) unplaced: u64,
}

/// The offsets that a split has given of one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OffsetRange {
    /// The partition.
    pub partition: TopicPartition,
    /// The lowest offset.
    pub first: i64,
    /// The highest offset.
    pub last: i64,
    /// The number of rows.
    pub count: u64,
}

impl OffsetRange {
    /// `count` rows, from the lowest offset to the highest.
    pub fn new(partition: TopicPartition, offsets: RangeInclusive<i64>, count: u64) -> Self {
        Self { partition, first: *offsets.start(), last: *offsets.end(), count }
    }
}

impl Versioned for FileSplit {
    const KIND: &'static str = "file-split";
}

impl Split for FileSplit {
    fn id(&self) -> SplitId {
        match self.is_whole() {
            true => self.entry.path.clone().into(),
            false => format!("{}//{:020}", self.entry.path, self.part.start).into(),
        }
    }

    fn backlog(&self) -> Backlog {
        let bytes = self.part.end.min(self.entry.size).saturating_sub(self.part.start);
        Backlog::of_bytes((bytes as f64 * f64::from(1.0 - self.progress)) as u64)
    }

    fn is_behind(&self) -> bool {
        true
    }

    fn outlook(&self) -> Outlook {
        let outlook = Outlook::new(self.unread(), Unread::Nothing);
        if self.is_ordered { outlook } else { outlook.held_to(self.least_time.unwrap_or(i64::MIN)) }
    }
}

impl FileSplit {
    pub(super) fn new(entry: Entry, part: Range<u64>) -> Self {
        Self {
            entry,
            part,
            position: Position::default(),
            mendable: None,
            summary: Summary::default(),
            least_time: None,
            is_ordered: false,
            progress: 0.0,
        }
    }

    pub(super) fn unread(&self) -> Unread {
        match self.least_time {
            Some(time) => Unread::From(time),
            None if self.is_ordered => Unread::InOrder,
            None => Unread::Unknown,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.part == (0..u64::MAX)
    }

    /// The file's path below the source's folder.
    pub fn path(&self) -> &str {
        &self.entry.path
    }

    /// How many rows have been read.
    pub fn rows(&self) -> u64 {
        self.position.rows
    }

    /// The oldest and newest timestamps, in milliseconds. They are kept only where another source follows.
    pub fn times(&self) -> Option<RangeInclusive<i64>> {
        self.summary.times.clone()
    }

    /// Its offsets in each partition. They are kept only where another source follows.
    pub fn offsets(&self) -> impl Iterator<Item = OffsetRange> {
        self.summary.spans.iter().map(|span| OffsetRange {
            partition: span.partition.clone(),
            first: span.offsets.start,
            last: span.offsets.end - 1,
            count: span.rows,
        })
    }
}

impl Summary {
    /// A row that was skipped as bad still accounts for its offset, if that could be read. Times from `before` on are
    /// the next source's, and do not count.
    pub(super) fn add(&mut self, records: &Records, faults: &[Fault], before: i64) {
        let mut times = records.timestamps().clone();
        if arrow::compute::max(&times) >= Some(before) {
            times = times.unary_opt(|time| (time < before).then_some(time));
        }
        if let Some((oldest, newest)) = arrow::compute::min(&times).zip(arrow::compute::max(&times)) {
            let known = self.times.take().unwrap_or(oldest..=newest);
            self.times = Some(oldest.min(*known.start())..=newest.max(*known.end()));
        }
        let is_faulty = |row: usize| faults.binary_search_by_key(&row, |fault| fault.row).is_ok();
        let mut placed =
            faults.iter().filter(|fault| fault.row < records.len() && !records.is_placed(fault.row)).count();
        let (offsets, values) = (records.offsets().values(), View::of(records.values()));
        for (partition, rows) in records.by_partition() {
            let highest = match &rows {
                None => self.add_rows(&partition, offsets, 0..records.len()),
                Some(rows) => self.add_rows(&partition, offsets, rows.iter().map(|&row| row as usize)),
            };
            if let Some((span, row)) =
                highest.filter(|(span, row)| span.offsets.end - 1 == offsets[*row] && !is_faulty(*row))
            {
                span.last = Some((offsets[row], Fingerprint::with(records, &values, row)));
            }
            placed += rows.map_or(records.len(), |rows| rows.len());
        }
        self.unplaced += (records.len() - placed) as u64;
    }

    /// Gives the partition's span, and the row with the highest offset.
    fn add_rows(
        &mut self,
        partition: &TopicPartition,
        offsets: &[i64],
        mut rows: impl Iterator<Item = usize>,
    ) -> Option<(&mut Span, usize)> {
        let mut place = self.spans.binary_search_by(|span| span.partition.cmp(partition));
        let mut end_run = |run| match place {
            Ok(index) => self.spans[index].add_run(run),
            Err(index) => {
                self.spans.reserve_exact(1);
                self.spans.insert(index, Span::of_run(partition.clone(), run));
                place = Ok(index);
            }
        };
        let mut highest = rows.next()?;
        let mut run = offsets[highest]..offsets[highest] + 1;
        for row in rows {
            if offsets[row] != run.end {
                end_run(std::mem::replace(&mut run, offsets[row]..offsets[row]));
            }
            run.end += 1;
            highest = if offsets[row] > offsets[highest] { row } else { highest };
        }
        end_run(run);
        Some((&mut self.spans[place.ok()?], highest))
    }
}
