use std::sync::Arc;

use hybrid_source::{BlockingSplitReader, Error, FetchContext, Result, SourceContext, Unread};
use hybrid_source_records::Records;

use super::Archive;
use super::catalog::{Log, Segment};
use super::checks::Checks;
use super::lane::Lane;
use super::loader::Files;
use super::merge::Merger;
use super::split::{ArchiveSplit, Cursor};
use super::values::ValueReader;
use crate::store::Gone;
use crate::turns::Turns;

type Context = FetchContext<ArchiveSplit, Records>;

/// Keeps only a few splits open, so memory does not grow with the number of partitions.
pub(super) struct ArchiveSplitReader {
    archive: Arc<Archive>,
    run: SourceContext<Records>,
    turns: Turns<ArchiveSplit, Work>,
}

enum Work {
    Offsets(Box<Merger>),
    Values(Box<ValueReader>),
}

impl Work {
    fn checks(&self) -> Vec<&Checks> {
        match self {
            Self::Offsets(merger) => merger.checks().collect(),
            Self::Values(reader) => vec![reader.checks()],
        }
    }
}

impl ArchiveSplitReader {
    pub(super) fn new(archive: Arc<Archive>, run: &SourceContext<Records>) -> Self {
        Self { archive, run: run.clone(), turns: Turns::new(run) }
    }

    /// So that a partition whose history ends early does not hold the watermark for longer than it must.
    fn ask_for_sequels(&self, split: &mut ArchiveSplit) {
        for cursor in split.cursors.iter_mut().filter(|cursor| cursor.is_done && cursor.sequel.is_none()) {
            cursor.sequel = Some(match self.archive.live_for(&cursor.cut.partition) {
                Some(live) => live.times_from(&cursor.cut.partition, Some(cursor.cut.offset), &self.run),
                None if self.run.is_followed() && self.archive.live.is_none() => Unread::Unknown,
                None => Unread::Nothing,
            });
        }
    }

    /// An index knows what a file held that has gone since the listing, so a new reader can bring that before the judge.
    fn after_a_new_listing(&self, error: Error, work: &Work) -> Error {
        if let Work::Offsets(merger) = work
            && let Some(table) = &merger.files().catalog.table
        {
            return self.archive.move_past(error, &table.state, self.run.schema()).unwrap_or_else(|other| other);
        }
        let is_indexed =
            self.archive.window.is_none() && self.archive.catalog().is_ok_and(|catalog| catalog.is_indexed);
        if error.payload::<Gone>().is_none() || !is_indexed {
            return error;
        }
        self.archive.relist(self.run.schema()).err().unwrap_or_else(|| Error::unavailable(error.message()))
    }

    fn begin(&self, split: &mut ArchiveSplit, context: &Context) -> Result<Work> {
        let (archive, catalog) = (&self.archive, self.archive.catalog()?);
        let owner = split.cuts().next().filter(|_| archive.layout.has_names()).map(|cut| cut.partition.clone());
        let files = Files::new(archive.clone(), catalog.clone(), self.run.schema().clone(), owner);
        let checks = |cursor: &Cursor| {
            let (partition, log) = (&cursor.cut.partition, catalog.logs.get(&cursor.cut.partition));
            let reach = log
                .and_then(|log| log.reach())
                .map(|segment| (segment.last.unwrap_or(segment.key()), files.name(segment.file)));
            // With Kafka to follow, the switch finds out whether that loses anything.
            if reach.as_ref().is_none_or(|(offset, _)| *offset < cursor.reach)
                && cursor.cut.offset <= cursor.reach
                && !cursor.is_done
                && catalog.table.as_ref().is_none_or(|table| !table.cut_short.contains(partition))
                && archive.live_for(partition).is_none()
            {
                return Err(Error::failed(format!(
                    "the file with {partition} offset {} was deleted before it was read",
                    cursor.reach
                ))
                .with_help("put it back"));
            }
            let mut checks = Checks::new(archive.clone(), &catalog, partition.clone(), self.run.schema(), reach)?;
            checks.resume_after(&cursor.cut);
            let is_whole = |log: &&Log| catalog.table.is_none() || !log.has_earlier_files;
            let oldest_now = log.filter(is_whole).and_then(|log| log.segments.first()).map(Segment::key);
            if let Some(now) = oldest_now.filter(|&now| now > cursor.oldest.1 && !cursor.is_started && !cursor.is_done)
            {
                checks.deleted(cursor.oldest.0..now)?;
            }
            Ok(checks)
        };
        if let ([cursor], false) = (&mut split.cursors[..], catalog.has_offsets) {
            let (checks, until) = (checks(cursor)?, archive.until(&cursor.cut));
            return Ok(Work::Values(Box::new(ValueReader::new(
                files,
                context.executor().clone(),
                cursor,
                checks,
                until,
            )?)));
        }
        let lane = |cursor: &mut Cursor| {
            if let Some(within) =
                cursor.cut.bounds.within.filter(|within| cursor.cut.offset == within.start && within.rows > 0)
            {
                return Err(Error::failed(format!(
                    "{} was read by counting rows from offset {}, but its files now have offsets",
                    cursor.cut.partition, within.start
                ))
                .with_help("undo the change to the files or to `columns`"));
            }
            let segments = catalog.logs.get(&cursor.cut.partition).map_or(&[][..], |log| &log.segments);
            let (checks, until) = (checks(cursor)?, archive.until(&cursor.cut));
            Ok(Lane::new(segments, cursor, checks, until))
        };
        let lanes = split.cursors.iter_mut().map(lane).collect::<Result<_>>()?;
        Ok(Work::Offsets(Box::new(Merger::new(files.clone(), context.executor().clone(), lanes))))
    }
}

impl BlockingSplitReader for ArchiveSplitReader {
    type Split = ArchiveSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<ArchiveSplit>) -> Result<()> {
        for split in splits {
            let time = split.time();
            self.turns.add(split, time);
        }
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        let Some(mut turn) = self.turns.take(context) else { return Ok(()) };
        let split = &mut turn.split;
        let mut work = turn.work.take().map_or_else(|| self.begin(split, context), Ok)?;
        let mut emitted = false;
        while !emitted && !split.cursors.iter().all(|cursor| cursor.is_done) {
            let mut batches = Vec::new();
            let mut emit = |split: &ArchiveSplit, records| batches.push((split.clone(), records));
            let stepped = match &mut work {
                Work::Offsets(merger) => merger.step(split, emit),
                Work::Values(reader) => {
                    reader.step(split).map(|step| step.into_iter().for_each(|own| emit(split, own)))
                }
            };
            for (mut after, records) in batches {
                note_risks(&mut after, &work);
                context.emit(after, records);
                emitted = true;
            }
            stepped.map_err(|error| self.after_a_new_listing(error, &work))?;
            if context.is_woken() {
                break;
            }
        }
        note_risks(split, &work);
        if self.run.has_watermarks() {
            self.ask_for_sequels(split);
        }
        if split.cursors.iter().all(|cursor| cursor.is_done) {
            work.checks().into_iter().for_each(Checks::report);
            context.finish(turn.split);
        } else {
            let time = split.time();
            turn.work = Some(work);
            self.turns.put_back(turn, time).iter().flat_map(Work::checks).for_each(Checks::report);
        }
        Ok(())
    }
}

fn note_risks(split: &mut ArchiveSplit, work: &Work) {
    for (cursor, checks) in split.cursors.iter_mut().zip(work.checks()) {
        cursor.cut.proof.accepted_risk |= checks.has_accepted_risk();
    }
}
