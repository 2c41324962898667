//! Delivers the runs that the walk over one partition's value-only files allows.

use std::collections::VecDeque;
use std::sync::Arc;

use hybrid_source::{Error, Executor, Result};
use hybrid_source_handoff::Within;
use hybrid_source_records::{OnError, Records};

use super::catalog::{FileId, Segment, lowest};
use super::checks::Checks;
use super::contents::LoadedContents;
use super::counted::{Run, Walk};
use super::loader::{Files, Loader};
use super::split::{ArchiveSplit, Cursor, Until};
use crate::store::changed;

pub(super) struct ValueReader {
    files: Arc<Files>,
    contents: LoadedContents,
    checks: Checks,
    until: Until,
    reading: Option<Reading>,
}

struct Reading {
    run: Run,
    within: Within,
    /// Each file, and how many of its rows are still to pass as repeats.
    files: VecDeque<(FileId, u64)>,
}

impl ValueReader {
    pub(super) fn new(
        files: Files,
        executor: Executor,
        cursor: &mut Cursor,
        checks: Checks,
        until: Until,
    ) -> Result<Self> {
        let segments = segments_of(&files);
        if let Some(time) = cursor.cut.bounds.seeking.filter(|_| cursor.cut.bounds.within.is_none()) {
            let too_old = segments.iter().take_while(|segment| segment.newest_time.is_some_and(|newest| newest < time));
            too_old
                .last()
                .and_then(|segment| segment.last)
                .into_iter()
                .for_each(|last| cursor.move_to(cursor.cut.offset.max(last + 1)));
        }
        let key = cursor.cut.bounds.within.map_or(cursor.cut.offset, |within| within.start);
        let from = segments.partition_point(|segment| segment.key() < key);
        if let Some(within) = cursor.cut.bounds.within {
            let name = cursor.cut.given.file.as_deref().unwrap_or("a file of the archive");
            match pin(&files, &segments[from..], within.start) {
                Some(pin) if pin == within.pin => {}
                // It was read to its end, so the offset is enough, and the walk judges what is there now.
                _ if within.start + within.rows as i64 == cursor.cut.offset => cursor.cut.bounds.within = None,
                Some(_) => return Err(changed(name)),
                None => {
                    return Err(Error::failed(format!("{name} was deleted before it was read to its end"))
                        .with_help("put it back"));
                }
            }
        }
        let coming = (from..segments.len())
            .filter(|&index| lowest(segments, index) < until.offset)
            .map(|index| segments[index].file)
            .collect();
        Ok(Self {
            contents: LoadedContents::new(Loader::new(files.clone(), executor, coming)),
            files: Arc::new(files),
            checks,
            until,
            reading: None,
        })
    }

    /// Gives some records, or none yet. The cursor says when the partition is done.
    pub(super) fn step(&mut self, split: &mut ArchiveSplit) -> Result<Option<Records>> {
        let shared = self.files.clone();
        let (cursor, segments) = (&mut split.cursors[0], segments_of(&shared));
        let mut reading = match self.reading.take() {
            Some(reading) => reading,
            None => match (Walk {
                segments,
                checks: &mut self.checks,
                contents: &mut self.contents,
                until: self.until.offset,
            })
            .next(cursor)?
            {
                Some(run) => self.begin(run),
                None => return Ok(None),
            },
        };
        let records = self.read(&mut reading, cursor, &mut split.bytes)?;
        let Reading { run, within, files } = &reading;
        if cursor.is_done || (!files.is_empty() && within.rows < run.wanted.end) {
            self.reading = Some(reading);
            return Ok(records);
        }
        if let ([(unit, _)], true) = (&run.units[..], run.is_dense && run.wanted.end == run.rows) {
            let last_row = (segments[unit.start].file, run.start + run.rows as i64 - 1);
            self.files.archive.listed().last_rows.insert(cursor.cut.partition.clone(), last_row);
        }
        match run.end {
            _ if run.wanted.end < run.rows => cursor.move_to(run.start + run.wanted.end as i64),
            Some(end) => cursor.move_to(end),
            None => {
                cursor.move_to(run.start + run.rows as i64);
                (cursor.cut.bounds.within, cursor.is_done) = (Some(Within { rows: run.rows, ..*within }), true);
            }
        }
        let after = run.units[run.units.len() - 1].0.end;
        let upcoming = &segments[after..segments.len().min(after + 1)];
        for file in std::mem::take(&mut self.contents.touched) {
            match upcoming.iter().any(|segment| segment.file == file) {
                true => self.contents.touched.push(file),
                false => self.contents.loader.close(file),
            }
        }
        Ok(records)
    }

    pub(super) fn checks(&self) -> &Checks {
        &self.checks
    }

    fn begin(&self, run: Run) -> Reading {
        let segments = segments_of(&self.files);
        let first = &segments[run.units[0].0.clone()];
        if first.len() > 1 && self.files.schema.notes().is_new("unordered files") {
            tracing::warn!(
                "{} and other files of one flush give their records out of offset order, as `unordered` allows",
                self.files.name(first[0].file)
            );
        }
        let files = run
            .units
            .iter()
            .flat_map(|(unit, repeats)| segments[unit.clone()].iter().map(move |segment| (segment.file, *repeats)));
        let within =
            Within { start: first[0].key(), rows: 0, pin: pin(&self.files, first, first[0].key()).unwrap_or(0) };
        Reading { files: files.collect(), within, run }
    }

    fn read(&mut self, reading: &mut Reading, cursor: &mut Cursor, bytes_left: &mut u64) -> Result<Option<Records>> {
        let Reading { run, within, files } = reading;
        let Some((file, repeats)) = files.front_mut() else { return Ok(None) };
        let (file, schema) = (*file, &self.files.schema);
        let open = self.contents.loader.file(file)?;
        // Stopping before a small file's first row leaves the user free to correct it.
        let stops = schema.on_error() == OnError::Fail && run.wanted == (0..run.rows);
        if let Some(fault) = open.ready.iter().flat_map(|piece| &piece.faults).next().filter(|_| stops) {
            fault.skip_or_fail(schema)?;
        }
        let piece = open.next()?;
        if piece.is_none() || (open.is_whole() && open.ready.is_empty()) {
            self.contents.loader.close(file);
            *bytes_left = bytes_left.saturating_sub(self.files.size(file));
        }
        let Some(piece) = piece else { return Ok(files.pop_front().and(None)) };
        let length = piece.records.len() as u64;
        let repeated = length.min(*repeats);
        *repeats -= repeated;
        if !self.contents.loader.is_open(file) {
            files.pop_front();
        }

        // Rows of the piece, from rows of the run.
        let row_of = |row: u64| (repeated + row.saturating_sub(within.rows)).min(length) as usize;
        let wanted = row_of(run.wanted.start)..row_of(run.wanted.end);
        let mut moved = cursor.clone();
        let rows = moved.clip(&piece.records, wanted.clone(), self.until)?;
        let mut keep = vec![true; rows.len()];
        for placed in piece.faults.iter().filter(|placed| rows.contains(&placed.fault.row)) {
            placed.skip_or_fail(schema)?;
            keep[placed.fault.row - rows.start] = false;
        }
        within.rows += rows.end as u64 - repeated;
        if wanted.is_empty() {
            return Ok(None);
        }
        let is_last_known = run.is_dense && keep.last() == Some(&true);
        let records = piece.records.slice(rows.start, rows.len());
        let records = if keep.contains(&false) { records.filter(&keep.into())? } else { records };
        *cursor = moved;
        cursor.cut.given.first.get_or_insert(run.start + run.wanted.start as i64);
        cursor.delivered(&records, is_last_known.then(|| run.start + within.rows as i64 - 1), self.files.name(file));
        (cursor.cut.bounds.within, cursor.is_started) = (Some(*within), true);
        if rows.end < wanted.end {
            if !run.is_dense && self.checks.has_live() {
                let reason =
                    format!("the stop time lies inside {}, and no count shows at which offset", self.files.name(file));
                self.checks.overlap(&reason, "leave out the archive's `stop`")?;
            }
            cursor.cut.offset = run.start + if run.is_dense { within.rows as i64 } else { 0 };
            cursor.end_at_stop_time();
        }
        Ok(Some(records))
    }
}

fn segments_of(files: &Files) -> &[Segment] {
    files.owner.as_ref().and_then(|owner| files.catalog.logs.get(owner)).map_or(&[], |log| &log.segments)
}

/// A hash of the files at the front of `segments` that are named for `key`.
fn pin(files: &Files, segments: &[Segment], key: i64) -> Option<u32> {
    let named = segments.iter().take_while(|segment| segment.key() == key).take(if segments.first()?.last.is_some() {
        1
    } else {
        usize::MAX
    });
    let facts =
        named.map(|segment| &files.catalog.files[segment.file as usize]).flat_map(|entry| [entry.size, entry.version]);
    let bytes: Vec<u8> = facts.flat_map(u64::to_le_bytes).collect();
    (!bytes.is_empty()).then(|| crc32fast::hash(&bytes))
}
