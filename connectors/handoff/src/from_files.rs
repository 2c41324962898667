//! The cut after a `FileSource`, which reads out of order and so can only check, never move it.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;
use hybrid_source_records::fingerprint::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::{Cut, Handover};

/// The ways on for files whose rows have no offsets.
pub const NO_OFFSETS: &str = "name their columns in the source's `columns`; or, if the offsets are in the files' names, \
                              use type = \"archive\"; or hand off by time, with handoff.at";

/// A file that has been read, or a part of one.
pub trait ReadFile {
    /// Its name. The parts of one file follow each other, and share it.
    fn path(&self) -> &str;

    /// The offsets that it gave, for each partition.
    fn spans(&self) -> &[Span];

    /// How many of its rows had no partition or no offset.
    fn unplaced_rows(&self) -> u64;

    /// The oldest and newest timestamps of its rows, in milliseconds.
    fn times(&self) -> Option<RangeInclusive<i64>>;
}

/// The offsets that a split has given of one partition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The partition.
    pub partition: TopicPartition,
    /// From the lowest offset to after the highest.
    pub offsets: Range<i64>,
    /// The number of rows.
    pub rows: u64,
    /// The sum of [`weight`] over its offsets. It shows whether files that interleave hold each offset once.
    checksum: u64,
    ascending: bool,
    /// The widest hole, and of equals the newest.
    hole: Option<Range<i64>>,
    /// The record at the highest offset.
    pub last: Option<(i64, Fingerprint)>,
}

/// The terms of neighbouring offsets cancel, so a whole range costs no more than one offset.
fn weight(offsets: &Range<i64>) -> u64 {
    let scramble = |offset: i64| {
        let mix = |bits: u64, factor: u64| (bits ^ bits >> 31).wrapping_mul(factor);
        let bits = mix(
            mix(offset.cast_unsigned().wrapping_add(0x9e37_79b9_7f4a_7c15), 0xbf58_476d_1ce4_e5b9),
            0x94d0_49bb_1331_11eb,
        );
        bits ^ bits >> 31
    };
    scramble(offsets.end).wrapping_sub(scramble(offsets.start))
}

impl Span {
    /// Consecutive offsets.
    pub fn of_run(partition: TopicPartition, offsets: Range<i64>) -> Self {
        let rows = offsets.end.abs_diff(offsets.start);
        Self { partition, checksum: weight(&offsets), offsets, rows, ascending: true, hole: None, last: None }
    }

    /// Adds consecutive offsets, which were read after the others.
    pub fn add_run(&mut self, run: Range<i64>) {
        self.join(&run, run.end.abs_diff(run.start), weight(&run));
    }

    fn join(&mut self, offsets: &Range<i64>, rows: u64, checksum: u64) {
        self.ascending &= offsets.start >= self.offsets.end;
        self.note_hole(Some(self.offsets.end..offsets.start));
        self.offsets = self.offsets.start.min(offsets.start)..self.offsets.end.max(offsets.end);
        self.rows += rows;
        self.checksum = self.checksum.wrapping_add(checksum);
    }

    fn note_hole(&mut self, hole: Option<Range<i64>>) {
        let holes = [self.hole.take(), hole].into_iter().flatten().filter(|hole| self.ascending && !hole.is_empty());
        self.hole = holes.max_by_key(|hole| hole.end - hole.start);
    }

    fn absorb(&mut self, other: &Self) {
        self.ascending &= other.ascending;
        self.join(&other.offsets, other.rows, other.checksum);
        self.note_hole(other.hole.clone());
        if other.offsets.end == self.offsets.end {
            self.last.clone_from(&other.last);
        }
    }

    fn has_each_offset_once(&self) -> bool {
        self.rows == self.offsets.end.abs_diff(self.offsets.start) && self.checksum == weight(&self.offsets)
    }
}

/// What the files leave for the judge.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// Holes between files, and the files around each.
    pub(crate) between: Vec<(Range<i64>, String)>,
    pub(crate) files_with_holes: Vec<FileWithHoles>,
    pub(crate) overlaps: Vec<String>,
}

/// A file whose rows are in order, and fewer than its offsets.
#[derive(Debug, Clone)]
pub(crate) struct FileWithHoles {
    pub(crate) path: String,
    pub(crate) offsets: Range<i64>,
    pub(crate) missing: u64,
    pub(crate) widest: Range<i64>,
}

/// Where these files end in each partition, and what is amiss among them.
pub fn after_files(splits: &[impl ReadFile]) -> Result<Handover> {
    let mut by_partition: BTreeMap<&TopicPartition, Vec<(&str, &Span)>> = BTreeMap::new();
    for split in splits {
        if split.unplaced_rows() > 0 {
            return Err(Error::handoff(format!(
                "{} rows of {} have no partition and offset",
                split.unplaced_rows(),
                split.path()
            ))
            .with_help(NO_OFFSETS));
        }
        for span in split.spans() {
            by_partition.entry(&span.partition).or_default().push((split.path(), span));
        }
    }
    let mut handover = Handover::default();
    for (partition, parts) in by_partition {
        let mut files: Vec<(&str, Span)> = Vec::new();
        for (path, span) in parts {
            match files.last_mut() {
                Some((known, whole)) if *known == path => whole.absorb(span),
                _ => files.push((path, span.clone())),
            }
        }
        files.sort_by_key(|(_, span)| span.offsets.start);
        let (cut, findings) = survey(partition, files);
        handover.cuts.push(cut);
        handover.findings.insert(partition.clone(), findings);
    }
    Ok(handover)
}

fn survey(partition: &TopicPartition, files: Vec<(&str, Span)>) -> (Cut, Findings) {
    let (mut cut, mut findings) = (Cut::new(partition.clone(), 0), Findings::default());
    let mut files = files.into_iter().peekable();
    while let Some((first_path, mut span)) = files.next() {
        let (mut second_path, mut last_path) = (None, first_path);
        while let Some((path, other)) = files.next_if(|(_, other)| other.offsets.start < span.offsets.end) {
            second_path.get_or_insert(path);
            last_path = if other.offsets.end >= span.offsets.end { path } else { last_path };
            span.absorb(&other);
        }
        if let Some(before) = cut.given.file.as_ref().filter(|_| cut.offset < span.offsets.start) {
            findings.between.push((cut.offset..span.offsets.start, format!("between {before} and {first_path}")));
        }
        let (first, last, rows) = (span.offsets.start, span.offsets.end - 1, span.rows);
        match second_path {
            _ if span.has_each_offset_once() => {}
            None if span.ascending => {
                let (path, missing) = (first_path.into(), span.offsets.end.abs_diff(first) - rows);
                let widest = span.hole.clone().unwrap_or(span.offsets.clone());
                findings.files_with_holes.push(FileWithHoles { path, offsets: span.offsets.clone(), missing, widest });
            }
            None => findings.overlaps.push(format!("{first_path} has {rows} rows for offsets {first}..={last}, not each once and not in order")),
            Some(second) => findings.overlaps.push(format!(
                "{first_path} and {second} overlap, and the {rows} rows of offsets {first}..={last} are not each offset once"
            )),
        }
        cut.given.first.get_or_insert(first);
        (cut.offset, cut.given.records, cut.given.file, cut.given.last) =
            (last + 1, cut.given.records + rows, Some(last_path.into()), span.last);
    }
    (cut, findings)
}
