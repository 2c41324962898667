//! Merges one partition's rows by offset, from files that may overlap or interleave.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_handoff::judge::EarlyCut;
use hybrid_source_records::limits::BATCH_ROWS;
use hybrid_source_records::{Records, TopicPartition};

use super::catalog::{self, FileId, RESTARTS, Segment};
use super::checks::Checks;
use super::head::Head;
use super::heads::Heads;
use super::loader::Files;
use super::pieces::{Piece, Pieces};
use super::repeats::{Row, require_no_earlier_rows, require_same_rows};
use super::split::{Cursor, Until};
use crate::format::Want;

pub(super) struct Lane {
    pub(super) checks: Checks,
    pub(super) until: Until,
    /// The files that this lane has not come to, each with the lowest offset that it may hold.
    pub(super) waiting: VecDeque<(i64, Segment)>,
    pub(super) heads: Heads,
    /// Files of `waiting` that another lane has opened.
    pub(super) opened_early: std::collections::HashSet<FileId>,
}

#[derive(Default)]
pub(super) struct Advance {
    pub(super) records: Option<Records>,
    /// It cannot go on until more of this file is read.
    pub(super) needs: Option<FileId>,
}

/// Rows that are ready to go, as runs of the heads' chunks.
#[derive(Default)]
struct Picks {
    runs: Vec<(usize, Range<usize>)>,
    chunks: Vec<Records>,
    /// For each file, the place of its latest chunk.
    latest: HashMap<FileId, usize>,
    rows: usize,
    file: FileId,
}

impl Lane {
    pub(super) fn new(segments: &[Segment], cursor: &mut Cursor, checks: Checks, until: Until) -> Self {
        let lowest = |index: usize| catalog::lowest(segments, index);
        if let Some(time) = cursor.cut.bounds.seeking {
            let wanted =
                (0..segments.len()).find(|&index| segments[index].newest_time.is_none_or(|newest| newest >= time));
            let below = wanted.map_or(i64::MAX, lowest);
            let too_old = segments[..wanted.unwrap_or(segments.len())]
                .iter()
                .filter_map(|segment| segment.last)
                .filter(|&last| last < below);
            too_old.max().into_iter().for_each(|last| cursor.move_to(cursor.cut.offset.max(last + 1)));
        }
        let offset = cursor.cut.offset;
        let behind = segments.partition_point(|segment| segment.key() <= offset).saturating_sub(RESTARTS + 1);
        let is_ahead = |&index: &usize| match (segments[index].last, cursor.floor) {
            (Some(last), _) => last >= offset,
            (None, Some(floor)) => segments[index].key() >= floor,
            (None, None) => !checks.unbroken || index >= behind,
        };
        let waiting = (0..segments.len())
            .filter(is_ahead)
            .filter(|_| !cursor.is_done)
            .map(|index| (lowest(index), segments[index]))
            .collect();
        Self { checks, until, waiting, heads: Heads::default(), opened_early: Default::default() }
    }

    /// Delivers what is sure to come next, up to a batch.
    pub(super) fn advance(&mut self, cursor: &mut Cursor, files: &Files) -> Result<Advance> {
        let (mut picks, mut needs) = (Picks::default(), None);
        while picks.rows < BATCH_ROWS && needs.is_none() && !cursor.is_done {
            let before = cursor.cut.offset;
            match self.pick(cursor, &mut picks, files) {
                Ok(need) => needs = need,
                // The rows before it go first, and it comes up again.
                Err(_) if picks.rows > 0 && cursor.cut.offset == before => break,
                Err(error) => return Err(error),
            }
        }
        let unopened = self.waiting.front().map(|(_, segment)| segment.key());
        cursor.floor = self.heads.lowest_name().into_iter().chain(unopened).min().or(cursor.floor);
        if cursor.is_done {
            (self.heads, self.waiting) = Default::default();
        }
        let records = match &picks.runs[..] {
            [] => None,
            [(chunk, rows)] => Some(picks.chunks[*chunk].slice(rows.start, rows.len())),
            runs => Some(Records::gather(picks.chunks, runs, &files.schema)?),
        };
        if let Some(records) = &records {
            cursor.cut.given.first.get_or_insert(records.offsets().value(0));
            cursor.delivered(records, records.offset(records.len() - 1), files.name(picks.file));
        }
        Ok(Advance { records, needs })
    }

    fn pick(&mut self, cursor: &mut Cursor, picks: &mut Picks, files: &Files) -> Result<Option<FileId>> {
        self.heads.pass_below(cursor.cut.offset, files)?;
        while self.waiting.pop_front_if(|(_, segment)| self.opened_early.remove(&segment.file)).is_some() {}
        let best = self.heads.iter().next().map(|head| (head.lowest(), head.records().is_some(), head.segment.file));
        let (lowest, unopened) = (best.map(|(lowest, ..)| lowest), self.waiting.front().copied());
        let Some(offset) = lowest
            .into_iter()
            .chain(unopened.map(|(lowest, _)| lowest))
            .min()
            .filter(|_| cursor.cut.offset < self.until.offset)
        else {
            let needs = self.check_rest(files)?;
            cursor.is_done = needs.is_none();
            return Ok(needs);
        };
        let file = match (unopened, best) {
            (Some((lowest, segment)), _) if lowest == offset && segment.is_missing => {
                return self.pass_missing(&segment, cursor, files).map(|()| None);
            }
            (Some((lowest, segment)), _) if lowest == offset => return Ok(Some(segment.file)),
            (_, Some((_, true, file))) => file,
            (_, best) => return Ok(best.map(|(.., file)| file)),
        };
        if !self.reach(offset.min(self.until.offset), file, cursor, files)? || offset >= self.until.offset {
            return Ok(None);
        }
        if let Some(cut) = self.check_for_aborted(file, offset, files)? {
            cursor.cut_early(cut);
            return Ok(None);
        }
        let others =
            self.heads.at_or_above(offset + 1).take(1).map(Head::lowest).chain(unopened.map(|(lowest, _)| lowest));
        let limit = others.filter(|&other| other > offset).fold(self.until.offset, i64::min);
        let limit = limit.min(self.checks.trusted_to().max(offset + 1));
        self.take_run(file, limit, cursor, picks, files).map(|()| None)
    }

    /// The next of the waiting files is gone.
    fn pass_missing(&mut self, segment: &Segment, cursor: &mut Cursor, files: &Files) -> Result<()> {
        let name = files.name(segment.file);
        let from = segment.key().min(self.until.offset).max(cursor.cut.offset);
        let lost = from..segment.last.map_or(from, |last| last + 1).min(self.until.offset);
        let mut early_cut = match cursor.is_started {
            _ if cursor.cut.offset == from => None,
            false => self.checks.beginning(from, &name)?,
            true => self.checks.hole(cursor.cut.offset..from, false, &|| format!("before {name}"))?,
        };
        if early_cut.is_none() && !lost.is_empty() {
            early_cut = self.checks.missing_file(lost, &name)?;
        }
        match early_cut {
            Some(cut) => cursor.cut_early(cut),
            None => cursor.move_to(from),
        }
        self.waiting.pop_front();
        Ok(())
    }

    /// The head of `file` is about to give `offset`.
    fn check_for_aborted(&mut self, file: FileId, offset: i64, files: &Files) -> Result<Option<EarlyCut>> {
        self.checks.may_have_transactions |= self.heads.get(file).is_some_and(Head::has_a_hole_ahead);
        let (partition, next) = (self.checks.partition.clone(), offset + BATCH_ROWS as i64);
        let found =
            self.checks.look_for_aborted(offset, next, |record| file_with(files, &partition, record.offset()))?;
        Ok(found.or_else(|| self.checks.cut_if_untrusted(offset, offset + 1)))
    }

    /// Reads on in the files that a slice leaves unfinished, since no other slice may open them.
    fn check_rest(&mut self, files: &Files) -> Result<Option<FileId>> {
        let ends =
            self.heads.iter().filter_map(|head| Some((head.segment.file, self.checks.assumed_end(&head.segment)?)));
        for (file, end) in Vec::from_iter(ends) {
            self.heads.change(file, |head| head.pass_below(end, files)).transpose()?;
            match self.heads.get(file) {
                Some(head) if head.records().is_some() => {
                    return Err(self.checks.past_assumed_end(end, &files.name(file)));
                }
                Some(_) => return Ok(Some(file)),
                None => {}
            }
        }
        // After a retry, they are not open.
        let mut begun = self.waiting.iter().take_while(|(lowest, _)| *lowest < self.until.offset);
        let is_unchecked = |segment: &Segment| {
            !self.opened_early.contains(&segment.file) && self.checks.assumed_end(segment).is_some()
        };
        Ok(begun.find(|(_, segment)| is_unchecked(segment)).map(|(_, segment)| segment.file))
    }

    /// Moves the cursor up to `offset`. False if the cut lies before it.
    fn reach(&mut self, offset: i64, file: FileId, cursor: &mut Cursor, files: &Files) -> Result<bool> {
        let Some(head) = self.heads.get(file) else { return Ok(false) };
        let hole = cursor.cut.offset..offset;
        let time = head.records().and_then(|records| records.timestamp(head.row));
        let is_before_start = cursor.cut.bounds.seeking.zip(time).is_some_and(|(start, time)| time < start);
        let early_cut = match cursor.is_started {
            _ if is_before_start || hole.is_empty() => None,
            false => {
                require_no_earlier_rows(files, &self.checks.partition, offset)?;
                self.checks.beginning(offset, &files.name(head.segment.file))?
            }
            true => {
                let word = if head.is_under_way { "inside" } else { "before" };
                self.checks.hole(hole, head.is_under_way, &|| format!("{word} {}", files.name(head.segment.file)))?
            }
        };
        match early_cut {
            Some(cut) => cursor.cut_early(cut),
            None => cursor.move_to(offset),
        }
        Ok(!cursor.is_done)
    }

    /// Takes consecutive offsets below `limit` from one head.
    fn take_run(
        &mut self,
        file: FileId,
        limit: i64,
        cursor: &mut Cursor,
        picks: &mut Picks,
        files: &Files,
    ) -> Result<()> {
        let Some(head) = self.heads.get(file) else { return Ok(()) };
        let Some(records) = head.records() else { return Ok(()) };
        let offset = head.lowest();
        if let Some(fault) = head.faults.get(&offset) {
            fault.skip_or_fail(&files.schema)?;
            cursor.move_to(offset + 1);
            return Ok(());
        }
        // Other files' rows at these offsets are dropped, so the run is only as long as can be compared with them.
        let twins = self
            .heads
            .at_or_above(offset)
            .take_while(|other| other.lowest() == offset)
            .filter(|other| other.segment.file != file);
        let length = twins.clone().map(|twin| twin.run_length(limit).max(1)).fold(head.run_length(limit), usize::min);
        for twin in twins.filter(|twin| !twin.faults.contains_key(&offset)) {
            let Some(theirs) = twin.records() else { continue };
            let theirs = Row { file: twin.segment.file, records: theirs, row: twin.row };
            require_same_rows(files, Row { file, records, row: head.row }, theirs, length)?;
        }
        let rows = cursor.clip(records, head.row..head.row + length, self.until)?;
        cursor.move_to(offset + (rows.end - head.row) as i64);
        if rows.end < head.row + length {
            cursor.end_at_stop_time();
        }
        if !rows.is_empty() {
            let is_same = |known: &Records| {
                std::sync::Arc::ptr_eq(known.values(), records.values())
                    && known.offsets().values().ptr_eq(records.offsets().values())
            };
            let chunk = match picks.latest.get(&file) {
                Some(&chunk) if is_same(&picks.chunks[chunk]) => chunk,
                _ => {
                    picks.chunks.push(records.clone());
                    picks.chunks.len() - 1
                }
            };
            picks.latest.insert(file, chunk);
            (picks.rows, picks.file) = (picks.rows + rows.len(), file);
            match picks.runs.last_mut() {
                Some((last, run)) if *last == chunk && run.end == rows.start => run.end = rows.end,
                _ => picks.runs.push((chunk, rows)),
            }
        }
        Ok(())
    }
}

/// The name of a file that has a row of this offset.
fn file_with(files: &Files, partition: &TopicPartition, offset: i64) -> Result<Option<String>> {
    const MOST_READ: usize = 64;
    let Some(log) = files.catalog.logs.get(partition) else { return Ok(None) };
    let may_hold = |index: &usize| {
        let segment = &log.segments[*index];
        !segment.is_missing
            && segment.first.unwrap_or(catalog::lowest(&log.segments, *index)) <= offset
            && segment.last.is_none_or(|last| last >= offset)
    };
    let most = if log.unbroken { RESTARTS + 1 } else { MOST_READ };
    for index in (0..log.segments.len()).rev().filter(may_hold).take(most) {
        let file = log.segments[index].file;
        let mut pieces = Pieces::open(files, file, Want::Positions)?;
        while let Some(Piece { records, .. }) = pieces.next()? {
            let is_it = |row| {
                records.offset(row) == Some(offset)
                    && records.partition_of(row).is_some_and(|own| files.owner.is_some() || own == *partition)
            };
            if (0..records.len()).any(is_it) {
                return Ok(Some(files.name(file)));
            }
        }
    }
    Ok(None)
}
