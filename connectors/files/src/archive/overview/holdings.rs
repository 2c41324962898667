//! Each partition's offsets and times.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};

use hybrid_source::Result;
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::super::catalog::{Catalog, Log, Segment};
use super::super::{Archive, scan};
use super::Overview;
use crate::format::{FileReader, Request, Want};
use crate::index::{IndexedFile, Share, Shares};
use crate::store::Entry;

/// To open a file costs about as much as to read so many bytes.
const OPENING: u64 = 64 << 10;
/// Of Parquet, only a few columns are read.
const PARQUET_SAVING: u64 = 16;
/// A larger file is not counted to see whether it is an archive's.
const MOST_COUNTED_BYTES: u64 = 64 << 20;

/// What an archive has of one partition. Whatever is `None` is in no name, and in no file that was read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Holding {
    /// How many files have some of it.
    pub files: usize,
    /// The lowest offset.
    pub first: Option<i64>,
    /// The highest offset, or one that it has at least reached.
    pub last: Option<i64>,
    /// Whether `last` is stated by a name or a row, and not counted or only a lower bound.
    pub is_last_exact: bool,
    /// The oldest timestamp in its first file, in milliseconds since 1970.
    pub first_time: Option<i64>,
    /// The newest in its last.
    pub last_time: Option<i64>,
    /// What was read has fewer rows than offsets.
    pub has_holes: bool,
}

struct Contents {
    rows: i64,
    share: Option<Share>,
}

fn cost(entry: &Entry) -> u64 {
    let is_parquet = entry.table.is_some() || entry.path.ends_with(".parquet");
    OPENING + if is_parquet { entry.size / PARQUET_SAVING } else { entry.size }
}

/// Takes the file's cost out of `left`, unless that is too little.
fn afford(left: &mut u64, entry: &Entry) -> bool {
    left.checked_sub(cost(entry)).map(|rest| *left = rest).is_some()
}

fn read(archive: &Archive, entry: &Entry, owner: &TopicPartition, schema: &RecordSchema) -> Result<Contents> {
    let request = Request { want: Want::Positions, owner: Some(owner), ..Request::whole(&archive.read, schema) };
    let (mut file, mut assembler) = (FileReader::open(&archive.store, entry, &request)?, Assembler::new(schema)?);
    let (mut rows, mut shares) = (0, Shares::default());
    while let Some(chunk) = file.next(&mut assembler)? {
        rows += chunk.records.len() as i64;
        shares.add(&chunk.records);
    }
    Ok(Contents { rows, share: shares.by_partition.remove(owner).filter(|_| !shares.has_unplaced_rows) })
}

/// Whether some partition's first file has as many rows as lie between its name and the next.
pub(super) fn first_rows_add_up(archive: &Archive, catalog: &Catalog, schema: &RecordSchema) -> Result<bool> {
    let Some((owner, log)) = catalog.logs.iter().find(|(_, log)| log.segments.len() > 1) else { return Ok(false) };
    let (first, second) = (&log.segments[0], &log.segments[1]);
    let entry = &catalog.files[if first.first.is_some() { first.file } else { second.file } as usize];
    // Files that are numbered 1, 2, 3 show nothing by having one row each.
    let distance = second.key() - first.key();
    Ok(distance > 1 && entry.size <= MOST_COUNTED_BYTES && read(archive, entry, owner, schema)?.rows == distance)
}

/// Reads each partition's newest file and its oldest, as far as `most_bytes` go.
pub(super) fn by_names(
    archive: &Archive,
    catalog: &Catalog,
    schema: &RecordSchema,
    mut most_bytes: u64,
) -> Result<BTreeMap<TopicPartition, Holding>> {
    let (mut wanted, mut chosen) = (Vec::new(), HashSet::new());
    let newest = catalog.logs.iter().filter_map(|(owner, log)| Some((owner, log.reach()?)));
    let oldest = catalog.logs.iter().filter_map(|(owner, log)| Some((owner, log.segments.first()?)));
    for (owner, segment) in newest.chain(oldest) {
        let is_tombstones = catalog.sides.get(&segment.file).is_some_and(|sides| sides.are_tombstones);
        let entry = &catalog.files[segment.file as usize];
        if !is_tombstones && chosen.insert(segment.file) && afford(&mut most_bytes, entry) {
            wanted.push((owner, segment.file, entry));
        }
    }
    let found = Mutex::new(BTreeMap::new());
    archive.store.in_parallel(wanted.into_iter(), || {
        Ok(|(owner, file, entry)| {
            let contents = read(archive, entry, owner, schema)?;
            found.lock().unwrap_or_else(PoisonError::into_inner).insert(file, contents);
            Ok(())
        })
    })?;
    let found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
    let holding = |(owner, log): (&TopicPartition, &Log)| (owner.clone(), of_log(log, |own| found.get(&own.file)));
    Ok(catalog.logs.iter().map(holding).collect())
}

fn of_log<'a>(log: &Log, contents: impl Fn(&Segment) -> Option<&'a Contents>) -> Holding {
    let mut holding = Holding { files: log.segments.len(), ..Holding::default() };
    let Some((oldest, newest)) = log.segments.first().zip(log.reach()) else { return holding };
    let (head, tail) = (contents(oldest), contents(newest));
    let (head_share, tail_share) = (head.and_then(|own| own.share), tail.and_then(|own| own.share));

    let counted_first = head.map(|head| (oldest.key() + 1 - head.rows).max(0));
    holding.first = head_share.map(|share| share.first).or(oldest.first).or(counted_first);
    let stated_last = tail_share.map(|share| share.last).or(newest.last);
    let counted_last = newest.key() + tail.map_or(0, |tail| (tail.rows - 1).max(0));
    (holding.last, holding.is_last_exact) = (stated_last.or(Some(counted_last)), stated_last.is_some());
    // An archiver that was rewound leaves a newest file that ends before an older one.
    let head_last =
        head_share.map(|share| share.last).or(head.zip(oldest.first).map(|(head, first)| first + head.rows - 1));
    holding.last = holding.last.max(head_last);
    holding.first_time = head_share.and_then(|share| share.times).map(|(first, _)| first);
    holding.last_time = tail_share.and_then(|share| share.times).map(|(_, last)| last).or(newest.newest_time);

    if log.unbroken {
        let next_first = log.segments.get(1).and_then(|next| next.first);
        let is_short = head.zip(next_first).is_some_and(|(head, next)| oldest.key() + head.rows < next);
        holding.has_holes = is_short || [head_share, tail_share].iter().flatten().any(has_holes);
    }
    holding
}

fn has_holes(share: &Share) -> bool {
    (share.rows as i64) < share.last - share.first + 1
}

impl Overview {
    /// The index costs nothing. Other files are scanned from both ends of the listing, as far as `most_bytes` go.
    pub(super) fn add_holdings_by_rows(
        &mut self,
        archive: &Archive,
        catalog: &Catalog,
        mut most_bytes: u64,
    ) -> Result<()> {
        let mut shares: BTreeMap<TopicPartition, Vec<Share>> = BTreeMap::new();
        let listed: HashSet<_> = catalog.files.iter().map(|entry| &entry.path).collect();
        let is_there = |file: u32| catalog.index.files.get(file as usize).is_some_and(|own| listed.contains(&own.path));
        for (partition, log) in &catalog.index.logs {
            for (_, share) in log.shares.iter().filter(|(file, _)| is_there(*file)) {
                shares.entry(partition.clone()).or_default().push(*share);
            }
        }
        let is_covered = |(partition, own): (&TopicPartition, &Vec<Share>)| {
            own.iter().all(|share| catalog.index.logs[partition].covered.contains(&share.offsets()))
        };
        let is_covered = !shares.is_empty() && shares.iter().all(is_covered);
        let is_gone = |file: &&IndexedFile| !listed.contains(&file.path) && archive.store.is_selected(&file.path);
        self.missing_files = catalog.index.files.iter().filter(is_gone).count();
        let indexed: HashSet<_> = catalog.index.files.iter().map(|file| &file.path).collect();
        let mut others = catalog.files.iter().filter(|entry| !indexed.contains(&entry.path));
        let mut wanted = Vec::new();
        while let ends @ [Some(_), _] = [others.next_back(), others.next()] {
            for entry in ends.into_iter().flatten() {
                if afford(&mut most_bytes, entry) {
                    wanted.push((entry, None));
                } else {
                    self.unread_files += 1;
                }
            }
        }
        self.is_indexed = !indexed.is_empty() && wanted.is_empty() && self.unread_files == 0;
        let has_all_offsets = self.sample.iter().all(|records| records.unplaced_rows().next().is_none());
        self.proves_itself = self.is_indexed && is_covered && has_all_offsets;
        let scans = scan::scan_all(archive, &self.schema, wanted.clone(), None)?;
        for (partition, share) in wanted.iter().flat_map(|(entry, _)| scans.of(entry)) {
            shares.entry(partition.clone()).or_default().push(*share);
        }
        shares.retain(|partition, _| archive.selects(partition.topic()));
        let is_whole = self.unread_files == 0;
        self.partitions = shares.into_iter().map(|(partition, own)| (partition, of_shares(&own, is_whole))).collect();
        Ok(())
    }
}

fn of_shares(shares: &[Share], is_whole: bool) -> Holding {
    let (first, last) = (shares.iter().map(|own| own.first).min(), shares.iter().map(|own| own.last).max());
    let times = || shares.iter().filter_map(|own| own.times);
    let rows: u64 = shares.iter().map(|own| own.rows).sum();
    Holding {
        files: shares.len(),
        first,
        last,
        is_last_exact: is_whole,
        first_time: times().map(|(oldest, _)| oldest).min(),
        last_time: times().map(|(_, newest)| newest).max(),
        has_holes: is_whole && first.zip(last).is_some_and(|(first, last)| (rows as i64) < last - first + 1),
    }
}
