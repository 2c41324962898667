//! Whether two rows at one offset are the same record, so that one may be dropped.
//!
//! They must be equal in every field. Where the job's settings leave fields out or round them, the two
//! files are read once more with none of those settings, which only files that overlap ever cost.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hybrid_source::{Error, Result};
use hybrid_source_records::digest::{Digest, Digests};
use hybrid_source_records::{Records, TopicPartition};

use super::catalog::{FileId, REWOUND};
use super::loader::Files;
use super::pieces::Pieces;
use crate::format::Want;

/// Each partition's offsets in order. The digest is `None` where the file's rows differ, or cannot be read.
type FileDigests = HashMap<TopicPartition, Vec<(i64, Option<Digest>)>>;

/// The digests of the files that have been read again.
#[derive(Clone, Default)]
pub(super) struct DigestCache(Arc<Mutex<HashMap<FileId, FileDigests>>>);

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) file: FileId,
    pub(super) records: &'a Records,
    pub(super) row: usize,
}

impl DigestCache {
    fn lock(&self) -> MutexGuard<'_, HashMap<FileId, FileDigests>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn retain(&self, is_wanted: impl Fn(FileId) -> bool) {
        self.lock().retain(|file, _| is_wanted(*file));
    }
}

/// The same for `count` rows from `a` and from `b` on.
pub(super) fn require_same_rows(files: &Files, a: Row<'_>, b: Row<'_>, count: usize) -> Result<()> {
    let are_identical = || a.records.slice(a.row, count).has_identical_messages(&b.records.slice(b.row, count));
    if !files.schema.may_hide_differences() && are_identical() {
        return Ok(());
    }
    (0..count).try_for_each(|step| require_same(files, Row { row: a.row + step, ..a }, Row { row: b.row + step, ..b }))
}

pub(super) fn require_same(files: &Files, a: Row<'_>, b: Row<'_>) -> Result<()> {
    let (own, other) = (digest(files, a)?, digest(files, b)?);
    if own.is_some() && own == other { Ok(()) } else { Err(different(files, a, b.file)) }
}

/// A name that gives only the last offset hides an overlap until the earlier files are closed, so they are read again.
pub(super) fn require_same_as_earlier(files: &Files, file: FileId, records: &Records) -> Result<()> {
    let Some(log) = files.owner.as_ref().and_then(|owner| files.catalog.logs.get(owner)) else { return Ok(()) };
    for row in 0..records.len() {
        let offset = records.offsets().value(row);
        let first_holder = log.segments.get(log.segments.partition_point(|segment| segment.key() < offset));
        let Some(earlier) = first_holder.filter(|segment| segment.file != file) else { break };
        let Some(partition) = records.partition_of(row) else { continue };
        let own = stored_digest(files, file, &partition, offset)?.flatten();
        match stored_digest(files, earlier.file, &partition, offset)? {
            Some(theirs) if own.zip(theirs).is_some_and(|(own, theirs)| own != theirs) => {
                return Err(different(files, Row { file, records, row }, earlier.file));
            }
            None if !log.has_earlier_files || earlier.file != log.segments[0].file => {
                return Err(hidden_by_its_name(&partition, offset, &files.name(file)));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The archive seems to begin at `offset`. A name with only a last offset sorts a long file late, so a reader that
/// stops or cuts early would never meet one that begins before that.
pub(super) fn require_no_earlier_rows(files: &Files, partition: &TopicPartition, offset: i64) -> Result<()> {
    let Some(log) = files.catalog.logs.get(partition).filter(|log| !log.has_earlier_files) else { return Ok(()) };
    for segment in log.segments.iter().skip(1).take(REWOUND).filter(|own| own.first.is_none() && !own.is_missing) {
        let piece = Pieces::open(files, segment.file, Want::Positions)?.next()?;
        let first = piece.and_then(|piece| piece.records.offsets().iter().flatten().min());
        if let Some(first) = first.filter(|&first| first < offset) {
            return Err(hidden_by_its_name(partition, first, &files.name(segment.file)));
        }
    }
    Ok(())
}

fn hidden_by_its_name(partition: &TopicPartition, offset: i64, file: &str) -> Error {
    Error::handoff(format!(
        "{partition} cannot be read in the order of its files' names\n\
         {file} has offset {offset}, which the files named for earlier offsets lack"
    ))
    .with_help("set `interleaved = true`, which looks inside each file first, and begin a new job")
    .with_payload(partition.clone())
}

fn different(files: &Files, a: Row<'_>, other: FileId) -> Error {
    let whose = if a.file == other {
        format!("{} has two different rows", files.name(a.file))
    } else {
        format!("{} and {} have different records", files.name(a.file), files.name(other))
    };
    let (partition, offset) = (a.records.partitions().value(a.row), a.records.offsets().value(a.row));
    Error::handoff(format!("{whose} for partition {partition}, offset {offset}")).with_help(
        "the archive mixes two topics of one name, or a message became several rows; select one topic's files \
         with the url, or get every row with type = \"files\"",
    )
}

fn digest(files: &Files, Row { file, records, row }: Row<'_>) -> Result<Option<Digest>> {
    if !files.schema.may_hide_differences() {
        return Ok(Some(Digests::of(records).record(row)));
    }
    let Some(partition) = records.partition_of(row) else { return Ok(None) };
    Ok(stored_digest(files, file, &partition, records.offsets().value(row))?.flatten())
}

/// `None` if the file has no row of that offset.
fn stored_digest(
    files: &Files,
    file: FileId,
    partition: &TopicPartition,
    offset: i64,
) -> Result<Option<Option<Digest>>> {
    let mut cache = files.digests.lock();
    let digests = match cache.entry(file) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(slot) => slot.insert(read_digests(files, file)?),
    };
    let own = digests.get(partition);
    Ok(own.and_then(|own| Some(own[own.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?].1)))
}

fn read_digests(files: &Files, file: FileId) -> Result<FileDigests> {
    let (mut pieces, mut all) = (Pieces::open(&files.undeclared(), file, Want::Records)?, FileDigests::new());
    while let Some(piece) = pieces.next()? {
        let (records, digests) = (&piece.records, Digests::of(&piece.records));
        let is_sound = |row: usize| piece.faults.binary_search_by_key(&row, |placed| placed.fault.row).is_err();
        let entry = |row: usize| (records.offsets().value(row), is_sound(row).then(|| digests.record(row)));
        for (partition, rows) in records.by_partition() {
            let own = all.entry(partition).or_default();
            match rows {
                Some(rows) => own.extend(rows.into_iter().map(|row| entry(row as usize))),
                None => own.extend((0..records.len()).map(entry)),
            }
        }
    }
    for own in all.values_mut() {
        own.sort_unstable();
        own.dedup_by(|later, kept| {
            if later.0 == kept.0 && later.1 != kept.1 {
                kept.1 = None;
            }
            later.0 == kept.0
        });
    }
    Ok(all)
}
