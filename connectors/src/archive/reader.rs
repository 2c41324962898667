use std::collections::VecDeque;
use std::sync::Arc;

use hybrid_source::{BlockingSplitReader, Error, FetchContext, Result};

use super::Archive;
use super::catalog::Segment;
use super::judge::Judge;
use super::lane::Lane;
use super::loader::Files;
use super::merge::Merger;
use super::split::{ArchiveSplit, Cursor};
use super::values::ValueReader;
use crate::{RecordSchema, Records};

type Context = FetchContext<ArchiveSplit, Records>;

/// Reads its splits one after another, so memory does not grow with the number of partitions.
pub(super) struct ArchiveSplitReader {
    archive: Arc<Archive>,
    schema: RecordSchema,
    splits: VecDeque<ArchiveSplit>,
    /// The work on the first split.
    work: Option<Work>,
}

enum Work {
    Offsets(Box<Merger>),
    Values(Box<ValueReader>),
}

impl ArchiveSplitReader {
    pub(super) fn new(archive: Arc<Archive>, schema: RecordSchema) -> Self {
        Self { archive, schema, splits: VecDeque::new(), work: None }
    }

    fn begin(&self, split: &mut ArchiveSplit, context: &Context) -> Result<Work> {
        let (archive, catalog) = (&self.archive, self.archive.catalog()?);
        let owner = split.cuts().next().filter(|_| archive.layout.has_names()).map(|cut| cut.partition.clone());
        let files = Files { archive: archive.clone(), catalog: catalog.clone(), schema: self.schema.clone(), owner };
        let judge = |cursor: &Cursor| {
            let (partition, log) = (&cursor.cut.partition, catalog.logs.get(&cursor.cut.partition));
            let reach = log
                .and_then(|log| log.reach())
                .map(|segment| (segment.last.unwrap_or(segment.key()), files.name(segment.file)));
            // With Kafka to follow, the switch finds out whether that loses anything.
            if reach.as_ref().is_none_or(|(offset, _)| *offset < cursor.reach)
                && cursor.cut.offset <= cursor.reach
                && !cursor.is_done
                && archive.live_for(partition).is_none()
            {
                return Err(Error::failed(format!(
                    "the file with {partition} offset {} was deleted before it was read",
                    cursor.reach
                ))
                .with_help("put it back"));
            }
            let is_unbroken = log.is_some_and(|log| log.unbroken);
            let mut judge = Judge::new(archive.clone(), partition.clone(), is_unbroken, &self.schema, reach)?;
            let oldest_now = log.and_then(|log| log.segments.first()).map(Segment::key);
            if let Some(now) = oldest_now.filter(|&now| now > cursor.oldest.1 && !cursor.is_started && !cursor.is_done)
            {
                judge.deleted(cursor.oldest.0..now)?;
            }
            Ok(judge)
        };
        if let ([cursor], false) = (&mut split.cursors[..], catalog.has_offsets) {
            let (judge, until) = (judge(cursor)?, archive.until(&cursor.cut));
            return Ok(Work::Values(Box::new(ValueReader::new(
                files,
                context.executor().clone(),
                cursor,
                judge,
                until,
            )?)));
        }
        let lane = |cursor: &mut Cursor| {
            if let Some(within) =
                cursor.cut.within.filter(|within| cursor.cut.offset == within.start && within.rows > 0)
            {
                return Err(Error::failed(format!(
                    "{} was read by counting rows from offset {}, but its files now have offsets",
                    cursor.cut.partition, within.start
                ))
                .with_help("undo the change to the files or to `columns`"));
            }
            let segments = catalog.logs.get(&cursor.cut.partition).map_or(&[][..], |log| &log.segments);
            let (judge, until) = (judge(cursor)?, archive.until(&cursor.cut));
            Ok(Lane::new(segments, cursor, judge, until))
        };
        let lanes = split.cursors.iter_mut().map(lane).collect::<Result<_>>()?;
        Ok(Work::Offsets(Box::new(Merger::new(files.clone(), context.executor().clone(), lanes))))
    }
}

impl BlockingSplitReader for ArchiveSplitReader {
    type Split = ArchiveSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<ArchiveSplit>) -> Result<()> {
        self.splits.extend(splits);
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        let Some(mut split) = self.splits.pop_front() else { return Ok(()) };
        let mut work = self.work.take().map_or_else(|| self.begin(&mut split, context), Ok)?;
        let mut emitted = false;
        while !emitted && !split.cursors.iter().all(|cursor| cursor.is_done) {
            let mut emit = |split: &ArchiveSplit, records| {
                context.emit(split.clone(), records);
                emitted = true;
            };
            match &mut work {
                Work::Offsets(merger) => merger.step(&mut split, emit)?,
                Work::Values(reader) => reader.step(&mut split)?.into_iter().for_each(|records| emit(&split, records)),
            }
            if context.is_woken() {
                break;
            }
        }
        let judges: Vec<_> = match &work {
            Work::Offsets(merger) => merger.judges().collect(),
            Work::Values(reader) => vec![reader.judge()],
        };
        split
            .cursors
            .iter_mut()
            .zip(&judges)
            .for_each(|(cursor, judge)| cursor.cut.accepted_risk |= judge.accepted_risk);
        if split.cursors.iter().all(|cursor| cursor.is_done) {
            judges.into_iter().for_each(Judge::report);
            context.finish(split);
        } else {
            self.splits.push_front(split);
            self.work = Some(work);
        }
        Ok(())
    }
}
