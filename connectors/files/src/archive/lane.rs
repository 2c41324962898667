//! Merges one partition's rows by offset, from files that may overlap or interleave.

use std::collections::VecDeque;
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_records::Records;
use hybrid_source_records::limits::BATCH_ROWS;

use super::catalog::{self, FileId, RESTARTS, Segment};
use super::head::Head;
use super::judge::Judge;
use super::loader::Files;
use super::repeats::{Row, require_same};
use super::split::{Cursor, Until};

pub(super) struct Lane {
    pub(super) judge: Judge,
    pub(super) until: Until,
    /// The files that this lane has not come to, each with the lowest offset that it may hold.
    pub(super) waiting: VecDeque<(i64, Segment)>,
    pub(super) heads: Vec<Head>,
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
    rows: usize,
    file: FileId,
}

impl Lane {
    pub(super) fn new(segments: &[Segment], cursor: &mut Cursor, judge: Judge, until: Until) -> Self {
        let lowest = |index: usize| catalog::lowest(segments, index);
        if let Some(time) = cursor.cut.seeking {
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
            (None, None) => !judge.unbroken || index >= behind,
        };
        let waiting = (0..segments.len())
            .filter(is_ahead)
            .filter(|_| !cursor.is_done)
            .map(|index| (lowest(index), segments[index]))
            .collect();
        Self { judge, until, waiting, heads: Vec::new(), opened_early: Default::default() }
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
        cursor.floor = self
            .heads
            .iter()
            .map(|head| &head.segment)
            .chain(self.waiting.front().map(|(_, segment)| segment))
            .map(Segment::key)
            .min()
            .or(cursor.floor);
        if cursor.is_done {
            (self.heads, self.waiting) = Default::default();
        }
        let records = match &picks.runs[..] {
            [] => None,
            [(chunk, rows)] => Some(picks.chunks[*chunk].slice(rows.start, rows.len())),
            runs => Some(Records::gather(picks.chunks, runs, &files.schema)?),
        };
        if let Some(records) = &records {
            cursor.cut.first.get_or_insert(records.offsets().value(0));
            cursor.delivered(records, records.offset(records.len() - 1), files.name(picks.file));
        }
        Ok(Advance { records, needs })
    }

    fn pick(&mut self, cursor: &mut Cursor, picks: &mut Picks, files: &Files) -> Result<Option<FileId>> {
        self.heads.iter_mut().for_each(|head| head.pass_below(cursor.cut.offset));
        self.heads.retain(|head| !head.is_spent());
        while self.waiting.pop_front_if(|(_, segment)| self.opened_early.remove(&segment.file)).is_some() {}
        let best = (0..self.heads.len())
            .min_by_key(|&index| (self.heads[index].lowest(), self.heads[index].records().is_some()));
        let (lowest, unopened) = (best.map(|index| self.heads[index].lowest()), self.waiting.front().copied());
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
        let index = match (unopened, best) {
            (Some((lowest, segment)), _) if lowest == offset => return Ok(Some(segment.file)),
            (_, Some(index)) if self.heads[index].records().is_some() => index,
            (_, best) => return Ok(best.map(|index| self.heads[index].segment.file)),
        };
        if !self.reach(offset.min(self.until.offset), index, cursor, files)? || offset >= self.until.offset {
            return Ok(None);
        }
        let others = self.heads.iter().map(Head::lowest).chain(unopened.map(|(lowest, _)| lowest));
        let limit = others.filter(|&other| other > offset).fold(self.until.offset, i64::min);
        self.take_run(index, limit, cursor, picks, files).map(|()| None)
    }

    /// Reads on in the files that a slice leaves unfinished, since no other slice may open them.
    fn check_rest(&mut self, files: &Files) -> Result<Option<FileId>> {
        for head in &mut self.heads {
            let Some(end) = self.judge.assumed_end(&head.segment) else { continue };
            head.pass_below(end);
            if head.records().is_some() {
                return Err(self.judge.past_assumed_end(end, &files.name(head.segment.file)));
            }
            if !head.is_exhausted {
                return Ok(Some(head.segment.file));
            }
        }
        // After a retry, they are not open.
        let mut begun = self.waiting.iter().take_while(|(lowest, _)| *lowest < self.until.offset);
        let is_unchecked =
            |segment: &Segment| !self.opened_early.contains(&segment.file) && self.judge.assumed_end(segment).is_some();
        Ok(begun.find(|(_, segment)| is_unchecked(segment)).map(|(_, segment)| segment.file))
    }

    /// Moves the cursor up to `offset`. False if the cut lies before it.
    fn reach(&mut self, offset: i64, index: usize, cursor: &mut Cursor, files: &Files) -> Result<bool> {
        let (head, hole) = (&self.heads[index], cursor.cut.offset..offset);
        let time = head.records().and_then(|records| records.timestamp(head.row));
        let is_before_start = cursor.cut.seeking.zip(time).is_some_and(|(start, time)| time < start);
        let early_cut = match cursor.is_started {
            _ if is_before_start || hole.is_empty() => None,
            false => self.judge.beginning(offset, &files.name(head.segment.file))?,
            true if self.judge.unbroken && head.is_under_way => {
                self.judge.skip_inside(&hole);
                None
            }
            true => {
                let word = if head.is_under_way { "inside" } else { "before" };
                self.judge.hole(hole, &|| format!("{word} {}", files.name(head.segment.file)))?
            }
        };
        match early_cut {
            Some((offset, doubt)) => cursor.cut_early(offset, doubt),
            None => cursor.move_to(offset),
        }
        Ok(!cursor.is_done)
    }

    /// Takes consecutive offsets below `limit` from one head.
    fn take_run(
        &mut self,
        index: usize,
        limit: i64,
        cursor: &mut Cursor,
        picks: &mut Picks,
        files: &Files,
    ) -> Result<()> {
        let head = &self.heads[index];
        let Some(records) = head.records() else { return Ok(()) };
        let (offset, file) = (head.lowest(), head.segment.file);
        let is_sound = |head: &Head| !head.faults.contains_key(&offset);
        for (other, theirs) in self
            .heads
            .iter()
            .filter(|other| other.segment.file != file && other.lowest() == offset)
            .filter_map(|other| Some((other, other.records()?)))
        {
            if is_sound(head) && is_sound(other) {
                let theirs = Row { file: other.segment.file, records: theirs, row: other.row };
                require_same(files, Row { file, records, row: head.row }, theirs)?;
            }
        }
        if let Some(fault) = head.faults.get(&offset) {
            fault.skip_or_fail(&files.schema)?;
            cursor.move_to(offset + 1);
            return Ok(());
        }
        let limit = head.faults.range(offset..).next().map_or(limit, |(faulty, _)| limit.min(*faulty));
        let length = records.offsets().values()[head.row..]
            .iter()
            .zip(offset..limit)
            .take_while(|(own, next)| *own == next)
            .count();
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
            let chunk = picks.chunks.iter().rposition(is_same).unwrap_or_else(|| {
                picks.chunks.push(records.clone());
                picks.chunks.len() - 1
            });
            (picks.rows, picks.file) = (picks.rows + rows.len(), file);
            match picks.runs.last_mut() {
                Some((last, run)) if *last == chunk && run.end == rows.start => run.end = rows.end,
                _ => picks.runs.push((chunk, rows)),
            }
        }
        Ok(())
    }
}
