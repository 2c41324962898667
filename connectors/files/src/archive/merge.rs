//! Reads the files of partitions whose rows have offsets, each file once, and feeds their lanes.

use std::collections::{BTreeMap, HashMap};

use hybrid_source::{Error, Executor, Result};
use hybrid_source_records::{Records, TopicPartition};

use super::catalog::{FileId, Segment};
use super::checks::Checks;
use super::head::Head;
use super::lane::Lane;
use super::loader::{Files, Loader};
use super::pieces::Piece;
use super::split::ArchiveSplit;

/// Rows that wait for their turn, because files are out of order within or among themselves.
const MOST_HELD_BYTES: usize = 1 << 30;

pub(super) struct Merger {
    loader: Loader,
    lanes: Vec<Lane>,
    places: BTreeMap<TopicPartition, usize>,
    /// The lanes of each file that has not been opened.
    unopened: HashMap<FileId, Vec<(usize, i64, Segment)>>,
    open: Vec<FileId>,
}

impl Merger {
    pub(super) fn new(files: Files, executor: Executor, lanes: Vec<Lane>) -> Self {
        let (mut unopened, mut turns) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for (place, lane) in lanes.iter().enumerate() {
            for (turn, (lowest, segment)) in lane.waiting.iter().enumerate() {
                let readers = unopened.entry(segment.file).or_insert_with(|| Vec::with_capacity(1));
                turns.extend((readers.is_empty() && *lowest < lane.until.offset).then_some((turn, segment.file)));
                readers.push((place, *lowest, *segment));
            }
        }
        turns.sort_unstable();
        let places = lanes.iter().enumerate().map(|(place, lane)| (lane.checks.partition.clone(), place)).collect();
        let loader = Loader::new(files, executor, turns.into_iter().map(|(_, file)| file).collect());
        Self { loader, lanes, places, unopened, open: Vec::new() }
    }

    /// Emits what each lane can give, or else reads the piece that holds up the fullest lane.
    pub(super) fn step(
        &mut self,
        split: &mut ArchiveSplit,
        mut emit: impl FnMut(&ArchiveSplit, Records),
    ) -> Result<()> {
        let (mut needs, mut can_go_on) = (Vec::new(), false);
        for (place, lane) in self.lanes.iter_mut().enumerate() {
            if split.cursors[place].is_done {
                continue;
            }
            let advance = lane.advance(&mut split.cursors[place], &self.loader.files)?;
            advance.records.into_iter().for_each(|records| emit(split, records));
            can_go_on |= advance.needs.is_none() && !split.cursors[place].is_done;
            needs.extend(
                advance
                    .needs
                    .map(|file| (lane.heads.iter().map(Head::held_bytes).sum::<usize>(), std::cmp::Reverse(file))),
            );
        }
        let Some(&(_, std::cmp::Reverse(file))) = needs.iter().max().filter(|_| !can_go_on) else { return Ok(()) };
        if needs.iter().map(|(held, _)| held).sum::<usize>() > MOST_HELD_BYTES {
            return Err(Error::data(format!(
                "{} and the files around it are too far out of order to merge within the limit of {} GiB",
                self.loader.files.name(file),
                MOST_HELD_BYTES >> 30
            ))
            .with_help("sort the rows by offset, or read them with type = \"files\", which does not keep order"));
        }
        self.read(file, split)
    }

    pub(super) fn checks(&self) -> impl Iterator<Item = &Checks> {
        self.lanes.iter().map(|lane| &lane.checks)
    }

    fn read(&mut self, file: FileId, split: &mut ArchiveSplit) -> Result<()> {
        if let Some(readers) = self.unopened.remove(&file) {
            for (place, lowest, segment) in readers.into_iter().filter(|(place, ..)| !split.cursors[*place].is_done) {
                self.lanes[place].heads.push(Head::new(segment, lowest));
                self.lanes[place].opened_early.insert(file);
            }
            let is_wanted = |open: &mut FileId| {
                self.lanes.iter().flat_map(|lane| &lane.heads).any(|head| head.segment.file == *open)
            };
            self.open.extract_if(.., |open| !is_wanted(open)).for_each(|abandoned| self.loader.close(abandoned));
            self.open.push(file);
            self.loader.files.digests.retain(|mut read| is_wanted(&mut read));
        }
        let open = self.loader.file(file)?;
        let piece = open.next()?;
        let has_ended = piece.is_none() || (open.is_whole() && open.ready.is_empty());
        piece.map_or(Ok(()), |piece| self.deal(file, &piece))?;
        if has_ended {
            let heads = self.lanes.iter_mut().flat_map(|lane| &mut lane.heads);
            heads.filter(|head| head.segment.file == file).try_for_each(|head| head.end(&self.loader.files))?;
            self.loader.close(file);
            self.open.retain(|open| *open != file);
            split.bytes = split.bytes.saturating_sub(self.loader.files.size(file));
        }
        Ok(())
    }

    fn deal(&mut self, file: FileId, Piece { records, faults }: &Piece) -> Result<()> {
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
            let Some(head) =
                place.and_then(|place| self.lanes[place].heads.iter_mut().find(|head| head.segment.file == file))
            else {
                continue;
            };
            let is_own = |row: usize| rows.as_ref().is_none_or(|rows| rows.binary_search(&(row as u32)).is_ok());
            head.faults.extend(
                faults
                    .iter()
                    .filter(|placed| is_own(placed.fault.row))
                    .map(|placed| (records.offsets().value(placed.fault.row), placed.clone())),
            );
            head.push(rows.map_or_else(|| Ok(records.clone()), |rows| records.take(rows))?, files)?;
        }
        Ok(())
    }
}
