//! What one open file has for one partition, and has not yet given.

use std::collections::{BTreeMap, VecDeque};

use arrow::array::BooleanArray;
use hybrid_source::{Batch, Error, Result};
use hybrid_source_records::Records;

use super::catalog::Segment;
use super::loader::Files;
use super::pieces::PlacedFault;
use super::repeats::{Row, require_same, require_same_as_earlier};
use super::sorter::{Sorter, weight};

pub(super) struct Head {
    pub(super) segment: Segment,
    chunks: VecDeque<Records>,
    /// The next row of the first chunk.
    pub(super) row: usize,
    /// No row that has yet to be read has a lower offset.
    bound: i64,
    last_row: Option<Records>,
    /// Rows out of order wait here. After the file's end, it gives the next chunk whenever there is none.
    pub(super) sorter: Option<Sorter>,
    pub(super) faults: BTreeMap<i64, PlacedFault>,
    /// The rows of its chunks, sorted or not.
    pub(super) held_rows: usize,
    is_exhausted: bool,
    /// Whether it has had a row below its next one.
    pub(super) is_under_way: bool,
}

impl Head {
    pub(super) fn new(segment: Segment, bound: i64) -> Self {
        Self {
            segment,
            chunks: VecDeque::new(),
            row: 0,
            bound,
            last_row: None,
            sorter: (!segment.ascending).then(Sorter::default),
            faults: BTreeMap::new(),
            held_rows: 0,
            is_exhausted: false,
            is_under_way: false,
        }
    }

    pub(super) fn records(&self) -> Option<&Records> {
        self.chunks.front()
    }

    /// Its next offset, or the lowest that this may turn out to be.
    pub(super) fn lowest(&self) -> i64 {
        self.records().map_or(self.bound, |records| records.offsets().value(self.row))
    }

    /// How many of its next rows are sound, at hand, and at consecutive offsets below `limit`.
    pub(super) fn run_length(&self, limit: i64) -> usize {
        let (Some(records), first) = (self.records(), self.lowest()) else { return 0 };
        let limit = self.faults.range(first..).next().map_or(limit, |(faulty, _)| limit.min(*faulty));
        records.offsets().values()[self.row..].iter().zip(first..limit).take_while(|(own, next)| *own == next).count()
    }

    pub(super) fn has_a_hole_ahead(&self) -> bool {
        let offsets = self.records().map_or(&[][..], |records| &records.offsets().values()[self.row..]);
        offsets.last().is_some_and(|last| last.abs_diff(offsets[0]) >= offsets.len() as u64)
    }

    pub(super) fn held_bytes(&self) -> usize {
        match &self.sorter {
            Some(sorter) => sorter.held_bytes() + self.chunks.iter().map(weight).sum::<usize>(),
            None => self.chunks.iter().map(Batch::memory_size).sum(),
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_exhausted && self.chunks.is_empty()
    }

    /// Drops the rows below `offset`, which have been delivered from here or from another file.
    pub(super) fn pass_below(&mut self, offset: i64, files: &Files) -> Result<()> {
        while let Some(records) = self.chunks.front() {
            let passed = records.offsets().values()[self.row..].partition_point(|&own| own < offset);
            (self.row, self.is_under_way) = (self.row + passed, self.is_under_way || passed > 0);
            if self.row < records.len() {
                break;
            }
            self.held_rows -= records.len();
            self.chunks.pop_front();
            self.row = 0;
            self.refill(files)?;
        }
        Ok(())
    }

    /// The rows below `given` are not wanted, and are not worth sorting.
    pub(super) fn push(&mut self, records: Records, given: i64, files: &Files) -> Result<()> {
        let Some(sorter) = &mut self.sorter else {
            self.held_rows += records.len();
            return self.push_in_order(records, files);
        };
        let wanted = records.filter(&BooleanArray::from_unary(records.offsets(), |offset| offset >= given))?;
        self.is_under_way |= wanted.len() < records.len();
        self.held_rows += wanted.len();
        sorter.push(wanted);
        Ok(())
    }

    fn push_in_order(&mut self, records: Records, files: &Files) -> Result<()> {
        if self.segment.first.is_none() {
            require_same_as_earlier(files, self.segment.file, &records)?;
        }
        let (offsets, name) = (records.offsets().values(), || files.name(self.segment.file));
        let mut before = self.last_row.as_ref().map(|last| (last, 0));
        // Where offsets rise, as they nearly always do, only the first needs a closer look.
        let rises = offsets.windows(2).fold(true, |rises, pair| rises & (pair[0] < pair[1]));
        for (row, &offset) in offsets.iter().enumerate().take(if rises { 1 } else { usize::MAX }) {
            let previous =
                if row == 0 { before.map(|(last, _)| last.offsets().value(0)) } else { Some(offsets[row - 1]) };
            if Some(offset) < previous.or(self.segment.first) {
                return Err(Error::data(format!(
                    "{}: offset {offset} is out of order, or below the one in the name",
                    name()
                ))
                .with_help("read it with layout = \"columns\", which sorts each file"));
            }
            if let Some((earlier, earlier_row)) = before.filter(|_| Some(offset) == previous) {
                let file = self.segment.file;
                let are_both_bad = self.faults.contains_key(&offset)
                    && earlier.values().is_null(earlier_row)
                    && records.values().is_null(row);
                if !are_both_bad {
                    require_same(
                        files,
                        Row { file, records: earlier, row: earlier_row },
                        Row { file, records: &records, row },
                    )?;
                }
            }
            before = Some((&records, row));
        }
        let Some(&last) = offsets.last() else { return Ok(()) };
        (self.bound, self.last_row) = (self.bound.max(last), Some(records.slice(records.len() - 1, 1)));
        self.chunks.push_back(records);
        Ok(())
    }

    /// Its file has ended.
    pub(super) fn end(&mut self, files: &Files) -> Result<()> {
        self.is_exhausted = true;
        self.refill(files)
    }

    fn refill(&mut self, files: &Files) -> Result<()> {
        let Some(sorter) = self.sorter.as_mut().filter(|_| self.chunks.is_empty()) else { return Ok(()) };
        sorter.next(&files.schema)?.map_or(Ok(()), |records| self.push_in_order(records, files))
    }
}
