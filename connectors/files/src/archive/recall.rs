//! Reads each partition's last record again, with all its fields, for the comparison at the switch.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use hybrid_source::Result;
use hybrid_source_handoff::{LastRecords, Recall, Wanted, pick_wanted};
use hybrid_source_records::RecordSchema;

use super::catalog::{Catalog, FileId, Segment};
use super::loader::Files;
use super::pieces::Pieces;
use super::{Archive, ArchiveSource};
use crate::format::Want;

/// A last record is first looked for among the rows that begin so near its file's end.
const TAIL_BYTES: u64 = 64 << 10;

impl ArchiveSource {
    /// None for a slice, whose planner has compared the records.
    pub(super) fn recall(&self) -> Option<Recall> {
        let source = self.clone();
        self.0.window.is_none().then(|| Recall::new(move |wanted, schema| source.last_records(wanted, schema)))
    }

    fn last_records(&self, wanted: &[Wanted], schema: &RecordSchema) -> Result<LastRecords> {
        let (archive, found) = (&self.0, Mutex::new(LastRecords::new()));
        let Some(catalog) = archive.listed().current.clone() else { return Ok(LastRecords::new()) };
        let mut by_file: BTreeMap<FileId, Vec<(Segment, &Wanted)>> = BTreeMap::new();
        for own in wanted {
            let is_named =
                |segment: &&Segment| archive.store.name(&catalog.files[segment.file as usize].path) == own.file;
            if let Some(segment) = catalog.logs.get(&own.partition).and_then(|log| log.segments.iter().rfind(is_named))
            {
                by_file.entry(segment.file).or_default().push((*segment, own));
            }
        }
        let read = |shares: Vec<(Segment, &Wanted)>| {
            let (segment, first) = shares[0];
            let owner = archive.layout.has_names().then(|| first.partition.clone());
            let files = Files::new(archive.clone(), catalog.clone(), schema.undeclared(), owner);
            let mut own = LastRecords::new();
            if catalog.has_offsets {
                pick_by_offset(Pieces::tail(&files, segment.file, TAIL_BYTES)?, wanted, &mut own)?;
                if shares.iter().any(|(_, wanted)| !own.contains_key(&wanted.partition)) {
                    pick_by_offset(Some(Pieces::open(&files, segment.file, Want::Records)?), wanted, &mut own)?;
                }
            } else {
                if archive.ends_its_file(&catalog, first) {
                    pick_last(Pieces::tail(&files, segment.file, TAIL_BYTES)?, first, &mut own)?;
                }
                if own.is_empty() {
                    pick_by_count(&files, &segment, first, &mut own)?;
                }
            }
            found.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
            Ok(())
        };
        archive.store.in_parallel(by_file.into_values(), || Ok(&read))?;
        Ok(found.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Archive {
    /// Whether a reader of this listing has seen that the record is its file's last row.
    fn ends_its_file(&self, catalog: &Catalog, wanted: &Wanted) -> bool {
        let known = self.listed().last_rows.get(&wanted.partition).copied();
        known.is_some_and(|(file, offset)| {
            let name = catalog.files.get(file as usize).map(|entry| self.store.name(&entry.path));
            offset == wanted.offset && name.as_ref() == Some(&wanted.file)
        })
    }
}

fn pick_by_offset(pieces: Option<Pieces>, wanted: &[Wanted], found: &mut LastRecords) -> Result<()> {
    let Some(mut pieces) = pieces else { return Ok(()) };
    while let Some(piece) = pieces.next()? {
        pick_wanted(&piece.records, wanted, found)?;
    }
    Ok(())
}

fn pick_last(pieces: Option<Pieces>, wanted: &Wanted, found: &mut LastRecords) -> Result<()> {
    let Some(mut pieces) = pieces else { return Ok(()) };
    while let Some(piece) = pieces.next()? {
        if let Some(last) = piece.records.len().checked_sub(1) {
            found.insert(wanted.partition.clone(), piece.records.take(vec![last as u32])?);
        }
    }
    Ok(())
}

/// A last record with no offset is known only in a file that has no holes.
fn pick_by_count(files: &Files, segment: &Segment, wanted: &Wanted, found: &mut LastRecords) -> Result<()> {
    let mut pieces = Pieces::open(files, segment.file, Want::Records)?;
    let Some(first) = segment.first else {
        return pick_last(Some(pieces).filter(|_| segment.last == Some(wanted.offset)), wanted, found);
    };
    let mut row = wanted.offset - first;
    while let Some(piece) = pieces.next()? {
        if (0..piece.records.len() as i64).contains(&row) {
            found.insert(wanted.partition.clone(), piece.records.take(vec![row as u32])?);
            break;
        }
        row -= piece.records.len() as i64;
    }
    Ok(())
}
