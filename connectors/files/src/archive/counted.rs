//! The walk over value-only files, whose offsets follow from their names and their numbers of rows.
//! It reads no file itself: [`Contents`] answers for them.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::Array;
use hybrid_source::{Error, Result};
use hybrid_source_handoff::judge::{EarlyCut, Finding};
use hybrid_source_handoff::{InTheLog, Next};
use hybrid_source_records::Records;
use hybrid_source_records::fingerprint::Fingerprint;

use super::catalog::{RESTARTS, REWOUND, Segment, lowest};
use super::checks::Checks;
use super::split::Cursor;
use crate::format::VOUCH_FOR_LINES;

const RESTORE_OFFSETS: &str = "archive the records with their offsets";
const INTERLEAVED: &str = "the partition's records are spread over several folders, so no count can place them; \
                           archive them with their offsets";
const OVERLAPPING: &str = "the files hold other records at the same offsets, as a restart does where the topic has holes; \
                           archive the records with their offsets";

/// How many of a file's offsets are looked up in the log.
const MOST_COMPARED: usize = 100;

/// Files that share a start, which count as one.
pub(super) type Unit<'a> = &'a [Segment];

pub(super) trait Contents {
    fn rows(&mut self, unit: Unit<'_>) -> Result<u64>;
    /// Whether `count` rows of `a` from row `a_from` equal those of `b` from `b_from`.
    fn same(&mut self, a: Unit<'_>, a_from: u64, b: Unit<'_>, b_from: u64, count: u64) -> Result<bool>;
    fn holds_first_row_of(&mut self, unit: Unit<'_>, other: Unit<'_>) -> Result<bool>;
    fn holds(&mut self, unit: Unit<'_>, live: &Records) -> Result<bool>;
    fn fingerprints(&mut self, unit: Unit<'_>) -> Result<Vec<Fingerprint>>;
    fn bad_rows(&mut self, unit: Unit<'_>) -> Result<Vec<usize>>;
    /// Frees what it holds of these files.
    fn close(&mut self, unit: Unit<'_>);
    /// False if a record may span lines, for all that the files' content shows.
    fn splits_surely(&self, unit: Unit<'_>) -> Result<bool>;
    fn name(&self, unit: Unit<'_>) -> String;
}

/// A unit, and those that a restart made overlap it, as one sequence of rows.
#[derive(Debug)]
pub(super) struct Run {
    /// The segments of each unit, and how many of its rows repeat earlier ones.
    pub(super) units: Vec<(Range<usize>, u64)>,
    pub(super) start: i64,
    pub(super) rows: u64,
    /// Where the next run starts. The newest has only its count to go by.
    pub(super) end: Option<i64>,
    /// Whether row `n` is known to be offset `start + n`.
    pub(super) is_dense: bool,
    /// The rows to deliver.
    pub(super) wanted: Range<u64>,
    flaw: Option<Flaw>,
}

impl Run {
    /// Its start was counted back from its last offset, and it has holes.
    fn forget_its_start(&mut self) {
        (self.start, self.flaw, self.is_dense) = (0, Some(Flaw::FewerRows), false);
    }

    fn reach(&self) -> i64 {
        self.end.unwrap_or(self.start + self.rows as i64)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Flaw {
    FewerRows,
    /// It may share records with the next file, and no count says which.
    Overlap,
}

pub(super) struct Walk<'a> {
    pub(super) segments: &'a [Segment],
    pub(super) checks: &'a mut Checks,
    pub(super) contents: &'a mut dyn Contents,
    pub(super) until: i64,
}

impl<'a> Walk<'a> {
    /// The next rows to deliver. With none, the cursor is at the cut.
    pub(super) fn next(&mut self, cursor: &mut Cursor) -> Result<Option<Run>> {
        // Inside a file the offset is still its start, so a lowered stop must not end the walk there.
        while !cursor.is_done && (cursor.cut.offset < self.until || cursor.cut.bounds.within.is_some()) {
            let run = match cursor.cut.bounds.within {
                Some(within) => self.resume(within.start, within.rows, cursor)?,
                None if cursor.is_started => self.enter(cursor)?,
                None => self.begin(cursor)?,
            };
            if run.is_some() {
                return Ok(run);
            }
        }
        cursor.is_done = true;
        Ok(None)
    }

    fn unit_at(&self, index: usize) -> Range<usize> {
        let Some(segment) = self.segments.get(index) else { return index..index };
        match segment.last {
            Some(_) => index..index + 1,
            None => {
                self.segments.partition_point(|other| other.key() < segment.key())
                    ..self.segments.partition_point(|other| other.key() <= segment.key())
            }
        }
    }

    fn unit(&self, unit: &Range<usize>) -> Unit<'a> {
        &self.segments[unit.clone()]
    }

    fn begin(&mut self, cursor: &mut Cursor) -> Result<Option<Run>> {
        if self.segments.is_empty() {
            cursor.is_done = true;
            return Ok(None);
        }
        let (mut run, unit) = (self.measure(0)?, self.unit(&self.unit_at(0)));
        // Where only the last offset is named, the start is a count, and holes make it too late.
        if unit[0].first.is_none()
            && let Some(Next::Record(_, Some(earlier))) = self.checks.inquiry.first_in(&(0..run.start))?
            && self.contents.holds(unit, &earlier)?
        {
            run.forget_its_start();
            return self.settle(run, cursor);
        }
        if unit[0].first.is_none() && run.start > 0 && !self.checks.has_earlier_files {
            self.check_that_no_file_begins_before(run.start)?;
        }
        match self.checks.beginning(run.start, &self.contents.name(unit))? {
            Some(cut) => cursor.cut_early(cut),
            None if self.lower_a_counted_start(&mut run)? => return self.settle(run, cursor),
            None => cursor.move_to(run.start),
        }
        Ok(None)
    }

    /// Nothing before the first file vouches for a start that is counted from its last offset, so the log is asked.
    fn lower_a_counted_start(&mut self, run: &mut Run) -> Result<bool> {
        let (members, _) = &run.units[0];
        let is_counted = members.start == 0 && self.segments[0].first.is_none() && !self.checks.has_earlier_files;
        if is_counted && run.start > 0 && self.compare_with_log(self.unit(members))? {
            run.forget_its_start();
            return Ok(true);
        }
        Ok(false)
    }

    /// A name with only a last offset sorts a long file late, so a walk that stops or cuts early would never meet it.
    fn check_that_no_file_begins_before(&mut self, start: i64) -> Result<()> {
        for file in self.segments.chunks(1).skip(1).take(REWOUND) {
            let (rows, name) = (self.contents.rows(file)?, self.contents.name(file));
            self.contents.close(file);
            if file[0].key() + 1 - (rows as i64) < start {
                let reason =
                    format!("they are in {name}, which is named as if it came after the files that it overlaps");
                return self.checks.gap(0.max(file[0].key() + 1 - rows as i64)..start, reason, RESTORE_OFFSETS);
            }
        }
        Ok(())
    }

    /// The reader has already checked that the file is still there.
    fn resume(&mut self, key: i64, delivered: u64, cursor: &mut Cursor) -> Result<Option<Run>> {
        let mut run = self.measure(self.segments.partition_point(|segment| segment.key() < key))?;
        run.wanted.start = delivered.min(run.rows);
        self.settle(run, cursor)
    }

    fn enter(&mut self, cursor: &mut Cursor) -> Result<Option<Run>> {
        let offset = cursor.cut.offset;
        let named_below = self
            .segments
            .partition_point(|segment| segment.first.map_or(segment.key() < offset, |first| first <= offset));
        let candidates: Vec<_> = match self.segments.first().is_some_and(|segment| segment.first.is_some()) {
            true => (named_below.saturating_sub(self.look_back(named_below))..named_below).rev().collect(),
            false => (named_below..self.segments.len()).take(1).collect(),
        };
        let (mut sound, mut flawed) = (None::<Run>, None);
        let segments = self.segments;
        let near = candidates.into_iter().filter(|&index| segments[index].last.is_none_or(|last| last >= offset));
        // Names that give both ends show an overlap from any distance.
        let names_ends = segments.first().is_some_and(|segment| segment.first.is_some() && segment.last.is_some());
        let far = (0..if names_ends { named_below.saturating_sub(RESTARTS + 1) } else { 0 }).rev();
        for index in near.chain(far.filter(|&index| segments[index].last >= Some(offset))) {
            let run = self.measure(index)?;
            if cursor.cut.given.records == 0 && self.may_reach_past(&run, offset, named_below)? {
                let reason =
                    format!("no count shows where the rows of {} end", self.contents.name(&segments[index..=index]));
                if self.checks.inquiry.log_has_all_from(offset)? {
                    cursor.cut_early(EarlyCut { offset, reason });
                    return Ok(None);
                }
                self.checks.overlap(&reason, INTERLEAVED)?;
            }
            if cursor.cut.given.records == 0 && self.holes_carry_it_past(&run, offset)? {
                let name = self.contents.name(&segments[index..=index]);
                let reason =
                    format!("{name} has holes, so no count shows which of its rows are from offset {offset} on");
                self.checks.overlap(&reason, RESTORE_OFFSETS)?;
            }
            if run.reach() <= sound.as_ref().map_or(offset, Run::reach) {
                continue;
            }
            match run.flaw.is_none() || (run.start == offset && cursor.cut.given.records > 0) {
                true => sound = Some(run),
                false => flawed = flawed.or(Some(run)),
            }
            // A restart's file may be the newest, and yet end inside an earlier one.
            if sound.as_ref().is_some_and(|run| run.end.is_some()) {
                break;
            }
        }
        let is_first_entry = cursor.cut.given.records == 0
            && self.checks.archive.must_look_before_its_start(&self.checks.partition, segments);
        if is_first_entry && !names_ends && segments.first().is_some_and(|segment| segment.first.is_some()) {
            let reach = sound.as_ref().map_or(offset, Run::reach);
            sound = self.longest_run_before(named_below.saturating_sub(RESTARTS + 1), reach)?.or(sound);
        }
        let nearest = sound.or(flawed);
        let next_start =
            nearest.as_ref().map(|run| run.start).or(self.segments.get(named_below).and_then(|segment| segment.first));
        match (nearest, next_start) {
            (Some(run), _) if run.start <= offset => return self.enter_run(run, cursor),
            (_, Some(start)) => {
                let place = format!("before {}", self.contents.name(&self.segments[named_below..]));
                match self.checks.hole(offset..start.min(self.until), false, &|| place.clone())? {
                    Some(cut) => cursor.cut_early(cut),
                    None => cursor.move_to(start.min(self.until)),
                }
            }
            (_, None) => cursor.is_done = true,
        }
        Ok(None)
    }

    /// Whether a run that interleaves with the files after it, up to the one at `end`, may have rows from `offset` on.
    fn may_reach_past(&mut self, run: &Run, offset: i64, end: usize) -> Result<bool> {
        if self.checks.unbroken || run.flaw != Some(Flaw::Overlap) || run.reach() > offset {
            return Ok(false);
        }
        let first = run.units[0].0.start;
        Ok(run.start + self.contents.rows(self.unit(&(first..end.max(first))))? as i64 > offset)
    }

    /// Whether the newest file goes on past `offset` although its count ends before it, where compaction may have
    /// taken those records from the log. Each marker among its offsets moves its end by one.
    fn holes_carry_it_past(&mut self, run: &Run, offset: i64) -> Result<bool> {
        let may_be_compacted = self.checks.judge().log().is_some_and(|log| log.may_be_compacted);
        let short_by = offset - run.reach();
        if run.end.is_some() || !may_be_compacted || !(0..MOST_COMPARED as i64).contains(&short_by) {
            return Ok(false);
        }
        let mut holes = 0;
        for earlier in (run.start..offset).rev().take(MOST_COMPARED) {
            holes += i64::from(matches!(self.checks.inquiry.at(earlier)?, InTheLog::NoRecord));
        }
        Ok(holes > short_by && matches!(self.checks.inquiry.at(offset)?, InTheLog::Unknown))
    }

    /// How many of the files before the one at `end` may overlap it: a few restarts, or one flush over many folders.
    fn look_back(&self, end: usize) -> usize {
        let mut folders = HashSet::new();
        let flush = self.segments[..end].chunks(1).rev().take_while(|file| folders.insert(self.folder_of(file)));
        flush.count().max(RESTARTS + 1)
    }

    fn folder_of(&self, file: Unit<'_>) -> String {
        self.contents.name(file).rsplit_once('/').map(|(folder, _)| folder.to_owned()).unwrap_or_default()
    }

    /// The run that begins before the file at `end` and goes furthest past `reach`, if any does.
    fn longest_run_before(&mut self, end: usize, mut reach: i64) -> Result<Option<Run>> {
        let mut longest = None;
        for index in 0..end {
            let unit = self.unit(&self.unit_at(index));
            if unit[0].key() + self.contents.rows(unit)? as i64 > reach {
                let run = self.measure(index)?;
                reach = reach.max(run.reach());
                longest = Some(run);
            }
            self.contents.close(unit);
        }
        Ok(longest)
    }

    fn enter_run(&mut self, mut run: Run, cursor: &mut Cursor) -> Result<Option<Run>> {
        let (offset, unit) = (cursor.cut.offset, self.unit(&run.units[0].0));
        if cursor.cut.given.records == 0 {
            self.lower_a_counted_start(&mut run)?;
            if self.may_repeat_earlier_rows(&run)? {
                (run.flaw, run.is_dense) = (Some(Flaw::Overlap), false);
            }
        }
        if offset > run.start && (!run.is_dense || run.end.is_none()) && self.checks.inquiry.log_has_all_from(offset)? {
            let reason = format!("no count shows which row of {} that offset is", self.contents.name(unit));
            cursor.cut_early(EarlyCut { offset, reason });
            return Ok(None);
        }
        if run.is_dense {
            run.wanted.start = offset.abs_diff(run.start);
        } else if offset > run.start {
            let (rest, partition) = (offset..run.reach(), &self.checks.partition);
            let reason = format!(
                "they are in {}, but it may have holes, so no count shows which row is offset {offset}",
                self.contents.name(unit)
            );
            let handoff = &self.checks.archive.handoff;
            if handoff.on_overlap == hybrid_source_handoff::OnOverlap::Fail || handoff.accepts(partition, &rest) {
                self.checks.gap(
                    rest.clone(),
                    reason,
                    "set handoff.on_overlap = \"repeat\" to read the whole file again",
                )?;
                cursor.move_to(rest.end);
                return Ok(None);
            }
            self.checks.overlap(&reason, RESTORE_OFFSETS)?;
        }
        self.settle(run, cursor)
    }

    /// A walk meets an overlap at the earlier file. One that begins at the later must look back, as holes can hide it.
    fn may_repeat_earlier_rows(&mut self, run: &Run) -> Result<bool> {
        let (index, unit) = (run.units[0].0.start, self.unit(&run.units[0].0));
        if !self.checks.archive.sparse || unit[0].first.is_some() {
            return Ok(false);
        }
        (index.saturating_sub(RESTARTS)..index).try_fold(false, |found, before| {
            Ok(found || self.contents.holds_first_row_of(self.unit(&(before..before + 1)), unit)?)
        })
    }

    /// Follows the overlaps from one unit on, and compares the count with the names.
    fn measure(&mut self, index: usize) -> Result<Run> {
        let first = self.unit_at(index);
        let (unit, sparse) = (self.unit(&first), self.checks.archive.sparse);
        let rows = self.contents.rows(unit)?;
        let mut run = Run {
            units: vec![(first.clone(), 0)],
            start: unit[0].key(),
            rows,
            end: None,
            is_dense: false,
            wanted: 0..0,
            flaw: None,
        };
        match (unit[0].first, unit[0].last) {
            (None, Some(last)) => self.measure_from_last(index, last, &mut run)?,
            (_, Some(last)) => run.end = Some(last + 1),
            (_, None) => self.follow_restarts(&mut run)?,
        }
        run.flaw = run.flaw.or(match run.end.map(|end| run.rows.cmp(&end.abs_diff(run.start))) {
            Some(std::cmp::Ordering::Less) => Some(Flaw::FewerRows),
            Some(std::cmp::Ordering::Greater) => Some(Flaw::Overlap),
            _ => None,
        });
        // Holes and a restart can make the count come out right.
        let next = self.unit(&self.unit_at(run.units[run.units.len() - 1].0.end));
        for (member, _) in run.units.iter().filter(|_| sparse && !next.is_empty()) {
            let may_overlap = next[0].first.zip(unit[0].last).is_none_or(|(first, last)| first <= last);
            if may_overlap && self.contents.holds_first_row_of(self.unit(member), next)? {
                run.flaw = Some(Flaw::Overlap);
            }
        }
        if run.flaw.is_none() && self.log_shows_a_hole_in(&run)? {
            run.flaw = Some(Flaw::Overlap);
        }
        // Holes in the newest file show only if Kafka still has the record at which its count ends.
        let is_proven = run.end.is_some()
            || !sparse
            || (self.checks.archive.handoff.verify
                && self.checks.inquiry.log_has_all_from(run.start + run.rows as i64)?);
        run.is_dense = run.flaw.is_none() && is_proven && run.units.iter().all(|(member, _)| member.len() == 1);
        run.wanted = 0..run.rows;
        Ok(run)
    }

    /// Where a count may fit by chance, the log is asked whether the rows are at the offsets that it gives them.
    fn log_shows_a_hole_in(&mut self, run: &Run) -> Result<bool> {
        let log_start = self.checks.judge().log().map_or(i64::MAX, |log| log.offsets.start);
        if run.end.is_none_or(|end| end <= log_start) {
            return Ok(false);
        }
        for (member, _) in run.units.iter().filter(|(member, _)| member.len() == 1) {
            if self.may_fit_by_chance(member.start)? && self.compare_with_log(self.unit(member))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A hole makes the count fit if a restart repeats a row, or if another folder's file is missing.
    fn may_fit_by_chance(&mut self, index: usize) -> Result<bool> {
        let file = self.unit(&(index..index + 1));
        let (earlier, later) = match file[0].first {
            _ if !self.checks.unbroken => return Ok(true),
            Some(_) => (file, self.unit(&self.unit_at(index + 1))),
            None => (self.unit(&(index.saturating_sub(1)..index)), file),
        };
        Ok(!later.is_empty() && self.contents.holds_first_row_of(earlier, later)?)
    }

    /// Looks at the rows that are furthest from the offset in the name. True if the log has a hole at one of them.
    fn compare_with_log(&mut self, file: Unit<'_>) -> Result<bool> {
        let (rows, mut difference) = (self.contents.fingerprints(file)?, None);
        let (first, skipped) = match file[0].first {
            Some(first) => (first, rows.len().saturating_sub(MOST_COMPARED)),
            None => (file[0].key() + 1 - rows.len() as i64, 0),
        };
        for (place, row) in rows.iter().enumerate().skip(skipped).take(MOST_COMPARED) {
            let offset = first + place as i64;
            match self.checks.inquiry.at(offset)? {
                InTheLog::NoRecord => return Ok(true),
                InTheLog::Record(live) if difference.is_none() && self.checks.archive.handoff.verify => {
                    let differs =
                        !row.matches(&Fingerprint::of(&live, 0)) && !self.contents.bad_rows(file)?.contains(&place);
                    difference = differs.then_some(offset);
                }
                _ => {}
            }
        }
        match difference {
            Some(offset) => Err(self.checks.misplaced(offset, &self.contents.name(file))),
            None => Ok(false),
        }
    }

    fn measure_from_last(&mut self, index: usize, last: i64, run: &mut Run) -> Result<()> {
        let counted = last + 1 - run.rows as i64;
        run.end = Some(last + 1);
        let Some(before) = index.checked_sub(1).map(|before| self.unit(&(before..index))) else {
            run.start = counted.max(0);
            return Ok(());
        };
        run.start = (before[0].key() + 1).min(last + 1);
        let extra = (run.start - counted).max(0) as u64;
        if extra > 0 && !self.is_before_the_first_file(counted)? {
            let (unit, before_rows) = (self.unit(&run.units[0].0), self.contents.rows(before)?);
            let shared = extra.min(before_rows);
            if shared > 0 && self.contents.same(before, before_rows - shared, unit, extra - shared, shared)? {
                (run.units[0].1, run.rows) = (extra, run.rows - extra);
            }
        }
        Ok(())
    }

    /// Rows from there are in no earlier file, and so are no repeats.
    fn is_before_the_first_file(&mut self, offset: i64) -> Result<bool> {
        let first = self.unit(&(0..1));
        if self.checks.has_earlier_files || offset > first[0].key() {
            return Ok(false);
        }
        Ok(offset <= first[0].key() - self.contents.rows(first)? as i64)
    }

    fn follow_restarts(&mut self, run: &mut Run) -> Result<()> {
        // The unit that reaches furthest.
        let mut furthest = self.unit(&run.units[0].0);
        loop {
            let range = self.unit_at(run.units[run.units.len() - 1].0.end);
            let Some(start) = self.unit(&range).first().map(Segment::key) else { return Ok(()) };
            let (next, covered) = (self.unit(&range), run.start + run.rows as i64);
            if start >= covered {
                run.end = Some(start);
                return Ok(());
            }
            let (rows, overlap) = (self.contents.rows(next)?, covered.abs_diff(start));
            let from = start.abs_diff(furthest[0].key());
            if furthest.len() > 1
                || next.len() > 1
                || !self.contents.same(furthest, from, next, 0, overlap.min(rows))?
            {
                if self.checks.unbroken || run.units.len() > 1 || !self.join_flush(run)? {
                    (run.end, run.flaw) = (Some(start), Some(Flaw::Overlap));
                }
                return Ok(());
            }
            run.units.push((range, overlap.min(rows)));
            if rows > overlap {
                (furthest, run.rows) = (next, run.rows + rows - overlap);
            }
        }
    }

    /// An archiver that spreads a partition over folders ends a file in each at once. Such a flush counts as one
    /// unit, which ends where its rows no longer reach past the next name. False if these files are no flush.
    fn join_flush(&mut self, run: &mut Run) -> Result<bool> {
        let (first, mut rows, mut folders) = (run.units[0].0.start, 0, HashSet::new());
        let mut members = first..first;
        let end = loop {
            let next = self.unit_at(members.end);
            let Some(start) = self.unit(&next).first().map(Segment::key) else { break None };
            if !members.is_empty() && start >= run.start + rows as i64 {
                break Some(start);
            }
            for file in self.unit(&next).chunks(1) {
                if !folders.insert(self.folder_of(file)) {
                    return Ok(false);
                }
            }
            rows += self.contents.rows(self.unit(&next))?;
            members.end = next.end;
        };
        (run.units, run.rows, run.end) = (vec![(members, 0)], rows, end);
        Ok(true)
    }

    /// Lets the run be read, cuts before it, or refuses.
    fn settle(&mut self, mut run: Run, cursor: &mut Cursor) -> Result<Option<Run>> {
        let unit = self.unit(&run.units[0].0);
        let (name, rows) = (self.contents.name(unit), run.rows);
        let end = run.reach();
        if let Some(assumed) = self.checks.assumed_end(&unit[0]).filter(|&assumed| assumed < end) {
            return Err(self.checks.past_assumed_end(assumed, &name));
        }
        let stops_inside = self.until < end;
        let doubt = match run.flaw {
            Some(_) if end.abs_diff(run.start) == rows => Some(format!("{name} may share rows with another file")),
            Some(_) => Some(format!("{name} has {rows} rows for the offsets {}..={}", run.start, end - 1)),
            None if run.end.is_none() => Some(format!("{name} is the newest file, and no name shows where it ends")),
            None if unit.len() > 1 => Some(format!("{name} is one of several files whose order is unknown")),
            None => (stops_inside && !run.is_dense).then(|| format!("no count shows where in {name} the stop lies")),
        };
        let is_untouched = run.wanted.start == 0 && cursor.cut.offset <= run.start;
        // A count that fits the names shows that no value was split, unless holes could make up for it.
        let may_be_split = (doubt.is_some() || self.checks.archive.sparse) && !self.splits_surely(&run)?;
        let doubt = doubt.or_else(|| may_be_split.then(|| format!("a record of {name} may span lines")));
        let early_cut = match &doubt {
            Some(doubt) if is_untouched && self.checks.inquiry.log_has_all_from(run.start)? => {
                // The first sign of transactions may be here, after rows that went out unasked.
                if run.flaw == Some(Flaw::FewerRows) && cursor.cut.given.records > 0 {
                    self.check_for_aborted(&run)?;
                }
                Some(EarlyCut { offset: run.start, reason: doubt.clone() })
            }
            _ => self.check_for_aborted(&run)?,
        };
        if let Some(cut) = early_cut.filter(|_| is_untouched) {
            cursor.cut_early(cut);
            return Ok(None);
        }
        match doubt {
            Some(doubt) if may_be_split && run.wanted.start == 0 => return Err(self.unsplittable(&run, &name, &doubt)),
            Some(doubt) => self.accept(&mut run, &doubt, stops_inside)?,
            None => {}
        }
        if stops_inside && run.is_dense {
            run.wanted.end = self.until.max(run.start).abs_diff(run.start).max(run.wanted.start);
        }
        Ok(Some(run))
    }

    /// Rows have no offsets here, so an aborted record is looked for by its content.
    fn check_for_aborted(&mut self, run: &Run) -> Result<Option<EarlyCut>> {
        self.checks.may_have_transactions |= run.flaw == Some(Flaw::FewerRows) || run.end.is_none();
        let (segments, contents) = (self.segments, &mut *self.contents);
        let holder = |aborted: &Next| {
            let Next::Record(offset, Some(record)) = aborted else { return Ok(None) };
            let begun = (0..segments.len()).rev().filter(|&index| lowest(segments, index) <= *offset);
            for file in begun.take(RESTARTS + 1).map(|index| &segments[index..=index]) {
                if contents.holds(file, record)? {
                    return Ok(Some(contents.name(file)));
                }
            }
            Ok(None)
        };
        let found = self.checks.look_for_aborted(run.start, run.reach(), holder);
        let found = found.map_err(|error| self.checks.advise_more_fields(error))?;
        Ok(found.or_else(|| self.checks.cut_if_untrusted(run.start, run.reach())))
    }

    fn splits_surely(&self, run: &Run) -> Result<bool> {
        run.units.iter().try_fold(true, |surely, (unit, _)| Ok(surely && self.contents.splits_surely(self.unit(unit))?))
    }

    fn unsplittable(&self, run: &Run, name: &str, doubt: &str) -> Error {
        let (partition, why_not) = (&self.checks.partition, self.checks.judge().why_log_lacks(run.start));
        let cause = "a newline inside a value looks like the end of a record";
        let error = Error::handoff(format!("{partition} cannot be read from {name}: {cause}\n{doubt}, and {why_not}"));
        let error = error.with_payload(partition.clone());
        let other_format = "archive the topic in a format that keeps values apart, such as Avro or Parquet";
        // More lines than offsets is what newlines inside values lead to.
        if run.flaw == Some(Flaw::Overlap) {
            return error.with_help(other_format);
        }
        error.with_help(format!("{other_format}; or, {VOUCH_FOR_LINES}"))
    }

    /// Kafka cannot take over before the run, so it is read, if that can be shown safe or the settings allow.
    fn accept(&mut self, run: &mut Run, doubt: &str, stops_inside: bool) -> Result<()> {
        let reason = format!("{doubt}, and {}", self.checks.judge().why_log_lacks(run.start));
        let archive = self.checks.archive.clone();
        match (run.flaw, run.end) {
            (Some(Flaw::Overlap), _) => {
                self.checks.overlap(&reason, if self.checks.unbroken { OVERLAPPING } else { INTERLEAVED })?;
            }
            (Some(Flaw::FewerRows), Some(end)) => {
                let name = self.contents.name(self.unit(&run.units[0].0));
                let (offsets, is_unbroken) = (run.start..end, self.checks.unbroken);
                self.checks
                    .inquiry
                    .decide(&Finding::ShortFile { offsets, rows: run.rows, is_unbroken }, &|| name.clone())?;
            }
            (_, None) if archive.handoff.verify && self.kafka_would_repeat(run)? => {
                run.is_dense = false;
                if archive.sparse {
                    run.end = self.end_by_matching(run)?;
                }
                let reason = format!(
                    "{reason}; it holds the record that Kafka would give next, so it has holes or equal records"
                );
                if run.end.is_none() {
                    self.checks.overlap(&reason, "wait until the archiver has written another file")?;
                }
            }
            (_, None) if self.until != i64::MAX && self.compacted_log_has_a_hole_in(run)? => {
                let reason = format!("{reason}; it has holes, so it may go on past the stop");
                self.checks.overlap(&reason, "wait until the archiver has written another file")?;
            }
            (_, None) if self.follows_a_short_file(run)? => {
                let reason = format!("{reason}; the files before it have holes, so it may go on past the stop");
                self.checks.overlap(&reason, "wait until the archiver has written another file")?;
            }
            (_, None) if archive.sparse && !archive.handoff.verify && self.checks.has_live() => {
                let reason = format!("{reason}; without handoff.verify, nothing shows that it has no holes");
                self.checks.overlap(&reason, "wait until the archiver has written another file")?;
            }
            _ => {}
        }
        let unit = self.unit(&run.units[0].0);
        if unit.len() > 1 && run.flaw != Some(Flaw::Overlap) {
            let name = self.contents.name(unit);
            self.checks.inquiry.decide(&Finding::Unordered(run.start), &|| name.clone())?;
        }
        if stops_inside && !run.is_dense {
            self.checks.overlap(&format!("{reason}; the stop lies inside it"), "move the stop to a file's start")?;
        }
        Ok(())
    }

    /// A job that Kafka has handed back to has not walked over the files before this run, which may show holes.
    fn follows_a_short_file(&mut self, run: &Run) -> Result<bool> {
        let index = run.units[0].0.start;
        if self.until >= run.reach() {
            return Ok(false);
        }
        for earlier in index.saturating_sub(REWOUND)..index {
            let is_short = self.measure(earlier)?.flaw == Some(Flaw::FewerRows);
            self.contents.close(self.unit(&self.unit_at(earlier)));
            if is_short {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Compaction may have removed the record that would show the newest file to end later than its count.
    fn compacted_log_has_a_hole_in(&mut self, run: &Run) -> Result<bool> {
        if self.checks.judge().log().is_some_and(|log| log.may_be_compacted) {
            for offset in (run.start..run.reach()).rev().take(MOST_COMPARED) {
                if matches!(self.checks.inquiry.at(offset)?, InTheLog::NoRecord) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Where the newest file ends, if its last rows are the log's first records, and at only one place.
    fn end_by_matching(&mut self, run: &Run) -> Result<Option<i64>> {
        let ([(members, _)], true) = (&run.units[..], self.checks.unbroken) else { return Ok(None) };
        let rows = self.contents.fingerprints(self.unit(members))?;
        // The rows at which the log may begin, as far as its records so far show.
        let mut candidates = Vec::from_iter(0..rows.len());
        let (mut ends, mut from, mut matched) = (Vec::new(), run.start, 0);
        while !candidates.is_empty() {
            let Some(Next::Record(offset, Some(record))) = self.checks.inquiry.first_in(&(from..i64::MAX))? else {
                return Ok(None);
            };
            let live = Fingerprint::of(&record, 0);
            candidates.retain(|first| rows[first + matched].matches(&live));
            (from, matched) = (offset + 1, matched + 1);
            if candidates.pop_if(|first| *first + matched == rows.len()).is_some() {
                ends.push(from);
            }
        }
        Ok(if let [end] = ends[..] { Some(end) } else { None })
    }

    /// Where files interleave, the log's next record may be in one that is not yet visible, and a later one in these.
    fn log_has_a_last_row(&mut self, run: &Run, mut from: i64) -> Result<bool> {
        const MOST_LOOKS: usize = 10_000;
        let mut last_rows = Vec::new();
        for (members, _) in &run.units {
            for file in self.unit(members).chunks(1) {
                last_rows.extend(self.contents.fingerprints(file)?.pop());
            }
        }
        for _ in 0..MOST_LOOKS {
            let Some(Next::Record(offset, record)) = self.checks.inquiry.first_in(&(from..i64::MAX))? else { break };
            if let Some(record) = record.filter(|record| record.values().is_valid(0)) {
                let live = Fingerprint::of(&record, 0);
                if last_rows.iter().any(|last| last.matches(&live)) {
                    return Ok(true);
                }
            }
            from = offset + 1;
        }
        Ok(false)
    }

    /// If the newest file has holes, it ends later than its count says.
    fn kafka_would_repeat(&mut self, run: &Run) -> Result<bool> {
        let mut from = run.start + run.rows as i64;
        if !self.checks.unbroken && self.log_has_a_last_row(run, from)? {
            return Ok(true);
        }
        while let Some(Next::Record(offset, record)) = self.checks.inquiry.first_in(&(from..i64::MAX))? {
            // Archivers drop tombstones, so those show nothing.
            let Some(record) = record.filter(|record| record.values().is_valid(0)) else {
                from = offset + 1;
                continue;
            };
            return run
                .units
                .iter()
                .try_fold(false, |found, (member, _)| Ok(found || self.contents.holds(self.unit(member), &record)?));
        }
        Ok(false)
    }
}
