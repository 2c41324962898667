//! One listing of an archive, as each partition's files in offset order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::Origin;
use hybrid_source_records::{RecordSchema, TopicPartition};
use serde::{Deserialize, Serialize};

use super::scan::{self, Scans};
use super::skipping::{Scanned, scan_wanted};
use super::table::{Scope, TableFiles};
use super::{Archive, Layout};
use crate::format::{FileReader, Request, Role};
use crate::index::{Checksums, Covered, Index, Share};
use crate::store::Entry;

pub(super) type FileId = u32;

#[derive(Default)]
pub(super) struct Catalog {
    pub(super) files: Vec<Entry>,
    pub(super) sides: HashMap<FileId, Sides>,
    pub(super) logs: BTreeMap<TopicPartition, Log>,
    /// Whether rows say their offsets. Otherwise only the names do.
    pub(super) has_offsets: bool,
    /// What each file holds, where names do not say. The next listing scans only new files.
    pub(super) scans: Option<Scans>,
    /// What the folder's index says, until that is part of `logs`.
    pub(super) index: Index,
    /// Of the files that it has.
    pub(super) checksums: HashMap<FileId, Checksums>,
    /// The index has every file, and every file of the index is there.
    pub(super) is_indexed: bool,
    /// For each partition, the offsets after its last row that the index shows to have had no record.
    pub(super) empty_ends: BTreeMap<TopicPartition, Range<i64>>,
    pub(super) origins: BTreeMap<String, Origin>,
    /// The topics of which some partition has a file that begins at offset 0.
    pub(super) begun_at_zero: BTreeSet<String>,
    pub(super) table: Option<TableFiles>,
    /// Topics of the job that a table's statistics spared some files of, so that `logs` may lack them.
    pub(super) spared_topics: BTreeSet<String>,
    /// Only a slice has any.
    pub(super) assumed_ends: BTreeMap<TopicPartition, AssumedEnd>,
}

/// Where the newest files end a partition that neither a stop nor Kafka bounds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct AssumedEnd {
    pub(super) offset: i64,
    /// The files named for a lower offset than this were not looked at.
    pub(super) oldest_seen: i64,
}

/// Confluent's files of keys and headers, which align with a value file row by row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sides {
    pub(super) keys: Option<Entry>,
    pub(super) headers: Option<Entry>,
    /// There is no value file: the keys are those of tombstones.
    pub(super) are_tombstones: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Log {
    pub(super) segments: Vec<Segment>,
    /// Whether each file holds all that was archived between its first and last offsets.
    pub(super) unbroken: bool,
    /// The offsets whose records the index shows to be all in these files.
    pub(super) covered: Covered,
    /// Where the index says that the archiver began.
    pub(super) beginning: Option<i64>,
    /// It is a slice's part of a longer one, or a table's from a start time on.
    pub(super) has_earlier_files: bool,
}

/// A file's share of one partition.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) file: FileId,
    pub(super) first: Option<i64>,
    pub(super) last: Option<i64>,
    pub(super) newest_time: Option<i64>,
    pub(super) ascending: bool,
    /// The index lists the file, and it is gone.
    pub(super) is_missing: bool,
}

impl Segment {
    pub(super) fn of(file: FileId, share: &Share, archive: &Archive, schema: &RecordSchema) -> Self {
        // Neither a scan nor the index has looked at a time that the job takes from elsewhere.
        let has_own_time =
            schema.timestamp_field().is_some() || archive.read.columns.iter().any(|(role, _)| role == "timestamp");
        let newest_time = if has_own_time { None } else { share.times.map(|(_, newest)| newest) };
        let (first, last) = (Some(share.first), Some(share.last));
        Self { file, first, last, newest_time, ascending: share.ascending, is_missing: false }
    }

    /// What files are sorted by.
    pub(super) fn key(&self) -> i64 {
        self.first.or(self.last).unwrap_or(0)
    }
}

/// How many files back a restart may have begun an overlap.
pub(super) const RESTARTS: usize = 3;
/// How many files after the first are searched for one that a rewound archiver began earlier.
pub(super) const REWOUND: usize = 16;

/// The lowest offset that the file at `index` is the first to hold.
pub(super) fn lowest(segments: &[Segment], index: usize) -> i64 {
    segments[index].first.or(index.checked_sub(1).map(|before| segments[before].key() + 1)).unwrap_or(0)
}

impl Log {
    /// As far as it is known where files begin and end.
    pub(super) fn has_a_hole_between_files(&self) -> bool {
        self.segments.windows(2).any(|pair| pair[0].last.zip(pair[1].first).is_some_and(|(last, next)| last + 1 < next))
    }

    pub(super) fn is_wholly_covered(&self) -> bool {
        let (first, last) =
            (self.segments.first().and_then(|oldest| oldest.first), self.reach().and_then(|own| own.last));
        first.zip(last).is_some_and(|(first, last)| self.covered.contains(&(first..last + 1)))
    }

    /// The covered offsets after its last row.
    fn empty_end(&self) -> Option<Range<i64>> {
        let from = match self.reach() {
            Some(newest) => newest.last? + 1,
            None => self.beginning?,
        };
        let end = self.covered.around(from).map_or(from, |covered| covered.end);
        (from < end || self.segments.is_empty()).then_some(from..end)
    }

    /// The highest offset that it is known to hold.
    pub(super) fn reach(&self) -> Option<&Segment> {
        self.segments.iter().max_by_key(|segment| segment.last.or(segment.first))
    }
}

impl Catalog {
    /// Sorts the files by their names alone. Blocks.
    pub(super) fn list(archive: &Archive, schema: &RecordSchema, scope: &Scope) -> Result<Self> {
        if let Some(catalog) = archive.list_table(schema, scope)? {
            return Ok(catalog);
        }
        let (files, index) = archive.list_with_index()?;
        Self::of_files(archive, schema, files, index)
    }

    pub(super) fn of_files(archive: &Archive, schema: &RecordSchema, files: Vec<Entry>, index: Index) -> Result<Self> {
        let mut catalog = Self { files, index, ..Self::default() };
        if archive.layout.has_side_files() {
            catalog.attach_sides();
        }
        if !archive.layout.has_names() {
            return Ok(catalog);
        }
        let mut topics: HashMap<String, Option<Arc<str>>> = HashMap::new();
        for (file, entry) in (0..).zip(&catalog.files) {
            let path = archive.store.name(&entry.path);
            let name = match archive.layout.parse(&path, &entry.path) {
                Some(name) => name,
                None if entry.size == 0 => continue,
                None => return Err(archive.layout.misfit(&path)),
            };
            let topic =
                name.topic.filter(|_| !archive.read.disowns("topic")).or(schema.default_topic()).unwrap_or_default();
            if !topics.contains_key(topic) {
                topics.insert(topic.to_owned(), archive.selects(topic).then(|| topic.into()));
            }
            let Some(topic) = topics[topic].clone() else { continue };
            let log = catalog
                .logs
                .entry(TopicPartition::new(topic, name.partition))
                .or_insert(Log { unbroken: true, ..Log::default() });
            log.unbroken &= name.is_unbroken;
            log.segments.push(Segment {
                file,
                first: name.first,
                last: name.last,
                newest_time: name.newest_time,
                ascending: true,
                is_missing: false,
            });
        }
        archive.require_a_topic(catalog.logs.is_empty(), topics.keys().map(String::as_str))?;
        catalog.sort(archive);
        Ok(catalog)
    }

    fn attach_sides(&mut self) {
        fn split(path: &str) -> (&str, &str) {
            let last_number = path.rfind('+').unwrap_or(0);
            path.split_at(path[last_number..].find('.').map_or(path.len(), |dot| last_number + dot))
        }
        let is_side =
            |entry: &mut Entry| [".keys.", ".headers."].iter().any(|kind| split(&entry.path).1.starts_with(kind));
        let mut by_stem: BTreeMap<String, Sides> = BTreeMap::new();
        for entry in self.files.extract_if(.., is_side) {
            let sides = by_stem.entry(split(&entry.path).0.to_owned()).or_default();
            let slot = if split(&entry.path).1.starts_with(".keys.") { &mut sides.keys } else { &mut sides.headers };
            *slot = Some(entry);
        }
        for (file, entry) in (0..).zip(&self.files) {
            self.sides.extend(by_stem.remove(split(&entry.path).0).map(|sides| (file, sides)));
        }
        // Anywhere else, keys with no value file are a flush that is still appearing.
        for (_, mut sides) in
            by_stem.into_iter().filter(|(stem, _)| stem.split('/').any(|folder| folder == "tombstone"))
        {
            let Some(keys) = sides.keys.take() else { continue };
            self.sides.insert(self.files.len() as FileId, Sides { are_tombstones: true, ..sides });
            self.files.push(keys);
        }
    }

    fn sort(&mut self, archive: &Archive) {
        self.logs.retain(|partition, _| !archive.leaves_out(partition));
        for log in self.logs.values_mut() {
            log.segments.sort_by_key(|segment| (segment.key(), segment.last, segment.file));
            log.segments.shrink_to_fit();
            let shares_a_start =
                log.segments.windows(2).any(|pair| pair[0].last.is_none() && pair[0].first == pair[1].first);
            let folder =
                |segment: &Segment| self.files[segment.file as usize].path.rsplit_once('/').map(|(folder, _)| folder);
            let is_in_one_folder = || log.segments.windows(2).all(|pair| folder(&pair[0]) == folder(&pair[1]));
            let looks_unbroken = log.unbroken && !shares_a_start && is_in_one_folder();
            log.unbroken = archive.interleaved.map_or(looks_unbroken, |interleaved| !interleaved);
        }
        let begun_at_zero =
            self.logs.iter().filter(|(_, log)| log.segments.first().is_some_and(|oldest| oldest.first == Some(0)));
        self.begun_at_zero = begun_at_zero.map(|(partition, _)| partition.topic().to_owned()).collect();
    }

    /// The files with values, oldest first, as far as names can tell.
    pub(super) fn oldest_to_newest(&self, layout: &Layout) -> Vec<&Entry> {
        if !layout.has_names() {
            return self.files.iter().collect();
        }
        let has_values = |segment: &&Segment| !self.sides.get(&segment.file).is_some_and(|sides| sides.are_tombstones);
        self.logs
            .values()
            .flat_map(|log| &log.segments)
            .filter(has_values)
            .map(|segment| &self.files[segment.file as usize])
            .collect()
    }

    /// Looks inside files for what their names do not say. Blocks.
    pub(super) fn complete(
        &mut self,
        archive: &Archive,
        schema: &RecordSchema,
        earlier: Option<&Scans>,
        needs_ends: bool,
    ) -> Result<()> {
        let placed = self.oldest_to_newest(&archive.layout);
        let mut filled = placed.iter().filter(|entry| entry.size > 0);
        let mut answers = Vec::new();
        for entry in [filled.next(), filled.next_back()].into_iter().flatten().filter(|_| archive.layout.has_names()) {
            let request = Request { owner: self.logs.keys().next(), ..Request::whole(&archive.read, schema) };
            answers.extend(FileReader::open(&archive.store, entry, &request)?.has(Role::Offset));
        }
        self.has_offsets = !archive.layout.names_offsets() || (!answers.is_empty() && !answers.contains(&false));
        let lacks_starts = self
            .logs
            .iter()
            .find(|(_, log)| !log.unbroken && log.segments.iter().any(|segment| segment.first.is_none()));
        let lacks_ends = |(partition, log): (&TopicPartition, &Log)| {
            let needs_them =
                (needs_ends && !log.unbroken) || archive.must_look_before_its_start(partition, &log.segments);
            needs_them && log.segments.iter().any(|segment| segment.last.is_none())
        };
        let wants_ends = self.has_offsets && self.logs.iter().any(lacks_ends);
        match lacks_starts {
            Some((partition, _)) if !self.has_offsets => {
                return Err(Error::handoff(format!("{partition} cannot be cut: its files may interleave, and say only their last offset"))
                    .with_help("archive the records in an envelope with their offsets, or set `interleaved = false` if each file is an unbroken run").with_payload(partition.clone()));
            }
            None if archive.layout.names_offsets() && !wants_ends => return Ok(()),
            _ => {}
        }
        self.look_inside(archive, schema, earlier)
    }

    /// Takes each file's offsets from the index, or else from a scan.
    fn look_inside(&mut self, archive: &Archive, schema: &RecordSchema, earlier: Option<&Scans>) -> Result<()> {
        let listed = self.files.len() as FileId;
        let places = self.place_indexed_files(archive)?;
        let mut is_indexed = vec![false; self.files.len()];
        places.iter().flatten().for_each(|&file| is_indexed[file as usize] = true);
        self.is_indexed = !places.is_empty() && self.files.len() == listed as usize && !is_indexed.contains(&false);

        let owners: HashMap<FileId, &TopicPartition> =
            self.logs.iter().flat_map(|(owner, log)| log.segments.iter().map(move |own| (own.file, owner))).collect();
        let is_wanted =
            |file: &FileId| !is_indexed[*file as usize] && (!archive.layout.has_names() || owners.contains_key(file));
        let wanted: Vec<FileId> = (0..listed).filter(is_wanted).collect();
        let with_owner = |file: &FileId| (&self.files[*file as usize], owners.get(file).copied());
        let Scanned { files: wanted, scans, begun_late, spared_topics } = match &mut self.table {
            Some(table) => scan_wanted(archive, schema, (&self.files, table), earlier)?,
            None => {
                let scans = scan::scan_all(archive, schema, wanted.iter().map(with_owner).collect(), earlier)?;
                Scanned { files: wanted, scans, begun_late: BTreeSet::new(), spared_topics: BTreeSet::new() }
            }
        };

        let mut logs: BTreeMap<TopicPartition, Log> = BTreeMap::new();
        for file in wanted {
            for (partition, share) in scans.of(&self.files[file as usize]) {
                let log = logs.entry(partition.clone()).or_default();
                log.unbroken = self.logs.get(partition).is_some_and(|named| named.unbroken);
                log.has_earlier_files = begun_late.contains(partition);
                log.segments.push(Segment::of(file, share, archive, schema));
            }
        }
        self.add_index(archive, schema, &mut logs, (&places, listed));

        let others: BTreeMap<_, _> = logs.extract_if(.., |partition, _| !archive.selects(partition.topic())).collect();
        archive
            .require_a_topic(logs.is_empty() && spared_topics.is_empty(), others.keys().map(TopicPartition::topic))?;
        let empty_end = |(partition, log): (&TopicPartition, &Log)| Some((partition.clone(), log.empty_end()?));
        self.empty_ends = logs.iter().filter_map(empty_end).collect();
        logs.retain(|_, log| !log.segments.is_empty());
        (self.logs, self.scans, self.spared_topics) = (logs, Some(scans), spared_topics);
        self.sort(archive);
        Ok(())
    }

    /// Partitions that share files are read together, so that each file is read once.
    pub(super) fn groups<'a>(&self, partitions: impl Iterator<Item = &'a TopicPartition>) -> Vec<usize> {
        fn root(parents: &mut [usize], mut index: usize) -> usize {
            while parents[index] != index {
                parents[index] = parents[parents[index]];
                index = parents[index];
            }
            index
        }
        let (mut parents, mut first_reader) = (Vec::new(), HashMap::new());
        for (index, partition) in partitions.enumerate() {
            parents.push(index);
            for segment in
                self.logs.get(partition).filter(|_| self.scans.is_some()).into_iter().flat_map(|log| &log.segments)
            {
                let (a, b) =
                    (root(&mut parents, index), root(&mut parents, *first_reader.entry(segment.file).or_insert(index)));
                parents[a.max(b)] = a.min(b);
            }
        }
        (0..parents.len()).map(|index| root(&mut parents, index)).collect()
    }
}
