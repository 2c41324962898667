//! Reads the files of partitions whose rows have offsets, each file once, and feeds their lanes.

use std::collections::{BTreeMap, HashMap};

use hybrid_source::{Batch, Error, Executor, Result};
use hybrid_source_records::limits::BATCH_ROWS;
use hybrid_source_records::{Records, TopicPartition};

use super::catalog::{FileId, Segment};
use super::checks::Checks;
use super::head::Head;
use super::lane::Lane;
use super::loader::{Files, Loader};
use super::pieces::Piece;
use super::sorter::SpillFile;
use super::split::ArchiveSplit;

/// Rows that wait for their turn, because files are out of order within or among themselves.
const MOST_HELD_BYTES: usize = 1 << 30;
/// When the rows that wait to be sorted take more than this, they go to disk.
const SPILL_BYTES: usize = 128 << 20;

/// Weighing the waiting rows takes time, so it is done only after this many bytes have been read.
const WEIGH_EVERY: usize = 16 << 20;
/// Each batch takes a copy of its split, so the small ones of a split with more partitions than this are joined.
const FEW_LANES: usize = 16;

pub(super) struct Merger {
    loader: Loader,
    lanes: Vec<Lane>,
    places: BTreeMap<TopicPartition, usize>,
    /// The lanes of each file that has not been opened.
    unopened: HashMap<FileId, Vec<(usize, i64, Segment)>>,
    /// The lanes of each file that has been, until all of them are done with it.
    open: HashMap<FileId, Vec<usize>>,
    /// When so many are open, those that no lane wants any more are closed.
    next_sweep: usize,
    /// Bytes read since the waiting rows were last weighed.
    unweighed: usize,
    spill: SpillFile,
}

impl Merger {
    pub(super) fn new(files: Files, executor: Executor, lanes: Vec<Lane>) -> Self {
        let (mut unopened, mut turns) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (place, lane) in lanes.iter().enumerate() {
            for (turn, (lowest, segment)) in lane.waiting.iter().filter(|(_, own)| !own.is_missing).enumerate() {
                let readers = unopened.entry(segment.file).or_insert_with(|| Vec::with_capacity(1));
                turns.extend((readers.is_empty() && *lowest < lane.until.offset).then_some((turn, segment.file)));
                readers.push((place, *lowest, *segment));
            }
        }
        turns.sort_unstable();
        let places = lanes.iter().enumerate().map(|(place, lane)| (lane.checks.partition.clone(), place)).collect();
        let loader = Loader::new(files, executor, turns.into_iter().map(|(_, file)| file).collect());
        Self {
            loader,
            lanes,
            places,
            unopened,
            open: HashMap::new(),
            next_sweep: 0,
            unweighed: 0,
            spill: SpillFile::default(),
        }
    }

    /// Emits what each lane can give, or else reads the piece that holds up the fullest lane.
    pub(super) fn step(
        &mut self,
        split: &mut ArchiveSplit,
        mut emit: impl FnMut(&ArchiveSplit, Records),
    ) -> Result<()> {
        let (mut needs, mut can_go_on) = (Vec::new(), false);
        let (mut ready, mut rows) = (Vec::new(), 0);
        let (schema, least_rows) =
            (&self.loader.files.schema, if self.lanes.len() > FEW_LANES { BATCH_ROWS } else { 1 });
        let mut flush = |split: &ArchiveSplit, mut ready: Vec<Records>| -> Result<()> {
            match ready.len() {
                0 => {}
                1 => emit(split, ready.remove(0)),
                _ => emit(split, Records::concat(ready, schema)?),
            }
            Ok(())
        };
        for (place, lane) in self.lanes.iter_mut().enumerate() {
            if split.cursors[place].is_done {
                continue;
            }
            // A lane that fails may have moved its cursor past rows that it never gives.
            let before = (!ready.is_empty()).then(|| split.cursors[place].clone());
            let advance = match lane.advance(&mut split.cursors[place], &self.loader.files) {
                Ok(advance) => advance,
                Err(error) => {
                    if let Some(before) = before {
                        split.cursors[place] = before;
                    }
                    return flush(split, ready).and(Err(error));
                }
            };
            rows += advance.records.as_ref().map_or(0, Records::len);
            ready.extend(advance.records);
            if rows >= least_rows {
                flush(split, std::mem::take(&mut ready))?;
                rows = 0;
            }
            can_go_on |= advance.needs.is_none() && !split.cursors[place].is_done;
            needs.extend(advance.needs.map(|file| (lane.heads.held_rows(), std::cmp::Reverse(file))));
        }
        flush(split, ready)?;
        let Some(&(_, std::cmp::Reverse(file))) = needs.iter().max().filter(|_| !can_go_on) else { return Ok(()) };
        if self.holds_too_much()? {
            return Err(Error::data(format!(
                "{} and the files around it are too far out of order to merge within the limit of {} GiB",
                self.loader.files.name(file),
                MOST_HELD_BYTES >> 30
            ))
            .with_help("sort the rows by offset, or read them with type = \"files\", which does not keep order"));
        }
        self.read(file, split)
    }

    /// Even after a spill.
    fn holds_too_much(&mut self) -> Result<bool> {
        if self.unweighed < WEIGH_EVERY {
            return Ok(false);
        }
        self.unweighed = 0;
        let sorters: Vec<_> = self.lanes.iter_mut().flat_map(|lane| lane.heads.sorters()).collect();
        if sorters.iter().map(|sorter| sorter.spillable_bytes()).sum::<usize>() > SPILL_BYTES {
            sorters.into_iter().try_for_each(|sorter| sorter.spill(&mut self.spill, &self.loader.files.schema))?;
        }
        Ok(self.lanes.iter().flat_map(|lane| lane.heads.iter()).map(Head::held_bytes).sum::<usize>() > MOST_HELD_BYTES)
    }

    /// Closes the files that no lane wants any more, such as those past a cut.
    fn sweep(&mut self) {
        let is_wanted =
            |file: FileId, places: &[usize]| places.iter().any(|&place| self.lanes[place].heads.get(file).is_some());
        for (abandoned, _) in self.open.extract_if(|file, places| !is_wanted(*file, places)) {
            self.loader.close(abandoned);
        }
        self.loader.files.digests.retain(|file| self.open.contains_key(&file));
        self.next_sweep = self.open.len() + self.open.len() / 8;
    }

    pub(super) fn files(&self) -> &Files {
        &self.loader.files
    }

    pub(super) fn checks(&self) -> impl Iterator<Item = &Checks> {
        self.lanes.iter().map(|lane| &lane.checks)
    }

    fn read(&mut self, file: FileId, split: &mut ArchiveSplit) -> Result<()> {
        if let Some(readers) = self.unopened.remove(&file) {
            if self.open.len() >= self.next_sweep {
                self.sweep();
            }
            let places = self.open.entry(file).or_default();
            for (place, lowest, segment) in readers.into_iter().filter(|(place, ..)| !split.cursors[*place].is_done) {
                self.lanes[place].heads.insert(Head::new(segment, lowest));
                self.lanes[place].opened_early.insert(file);
                places.push(place);
            }
        }
        let open = self.loader.file(file)?;
        let piece = open.next()?;
        let has_ended = piece.is_none() || (open.is_whole() && open.ready.is_empty());
        if let Some(piece) = piece {
            self.unweighed += piece.records.memory_size();
            self.deal(file, &piece, split)?;
        }
        if has_ended {
            for &place in self.open.get(&file).into_iter().flatten() {
                self.lanes[place].heads.change(file, |head| head.end(&self.loader.files)).transpose()?;
            }
            self.loader.close(file);
            split.bytes = split.bytes.saturating_sub(self.loader.files.size(file));
        }
        Ok(())
    }

    fn deal(&mut self, file: FileId, Piece { records, faults }: &Piece, split: &ArchiveSplit) -> Result<()> {
        let files = &self.loader.files;
        // A scan has already named these.
        for row in records.unplaced_rows().filter(|_| files.catalog.scans.is_none()) {
            match faults.iter().find(|placed| placed.fault.row == row) {
                Some(placed) => placed.skip_or_fail(&files.schema)?,
                None => {
                    return Err(Error::data(format!(
                        "{} has rows with no offset, where other files have one",
                        files.name(file)
                    ))
                    .with_help("set columns.offset = \"\" to go by the files' names alone"));
                }
            }
        }
        for (partition, rows) in records.by_partition() {
            let place = match &files.owner {
                Some(owner) if owner.partition() != partition.partition() => {
                    return Err(Error::data(format!(
                        "{} is named for {owner}, but has rows of {partition}",
                        files.name(file)
                    )));
                }
                Some(_) => Some(0),
                None => self.places.get(&partition).copied(),
            };
            let Some(place) = place else { continue };
            let give = |head: &mut Head| {
                let is_own = |row: usize| rows.as_ref().is_none_or(|rows| rows.binary_search(&(row as u32)).is_ok());
                for placed in faults.iter().filter(|placed| is_own(placed.fault.row)) {
                    head.faults.insert(records.offsets().value(placed.fault.row), placed.clone());
                }
                let own = rows.map_or_else(|| Ok(records.clone()), |rows| records.take(rows))?;
                head.push(own, split.cursors[place].cut.offset, files)
            };
            self.lanes[place].heads.change(file, give).transpose()?;
        }
        Ok(())
    }
}
