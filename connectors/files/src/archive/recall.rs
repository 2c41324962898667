//! Reads each partition's last record again, with all its fields, for the comparison at the switch.

use std::collections::BTreeMap;

use hybrid_source::Result;
use hybrid_source_handoff::{LastRecords, Recall, Wanted, pick_wanted};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::ArchiveSource;
use super::catalog::{FileId, Segment};
use super::loader::Files;
use super::pieces::Pieces;
use crate::format::Want;

impl ArchiveSource {
    /// None for a slice, whose planner has compared the records.
    pub(super) fn recall(&self) -> Option<Recall> {
        let source = self.clone();
        self.0.window.is_none().then(|| Recall::new(move |wanted, schema| source.last_records(wanted, schema)))
    }

    fn last_records(&self, wanted: &[Wanted], schema: &RecordSchema) -> Result<LastRecords> {
        let (archive, mut found) = (&self.0, LastRecords::new());
        let Some(catalog) = archive.listed().current.clone() else { return Ok(found) };
        let mut by_file: BTreeMap<FileId, (&TopicPartition, Segment, &Wanted)> = BTreeMap::new();
        for own in wanted {
            let is_named =
                |segment: &&Segment| archive.store.name(&catalog.files[segment.file as usize].path) == own.file;
            let segment = catalog.logs.get(&own.partition).and_then(|log| log.segments.iter().rfind(is_named));
            by_file.extend(segment.map(|segment| (segment.file, (&own.partition, *segment, own))));
        }
        for (file, (partition, segment, own)) in by_file {
            let owner = archive.layout.has_names().then(|| partition.clone());
            let files = Files::new(archive.clone(), catalog.clone(), schema.undeclared(), owner);
            let (mut pieces, mut passed) = (Pieces::open(&files, file, Want::Records)?, 0);
            while let Some(piece) = pieces.next()? {
                let records = piece.records;
                if catalog.has_offsets {
                    pick_wanted(&records, wanted, &mut found)?;
                    continue;
                }
                // A last record with no offset is known only in a file that has no holes.
                let row = match segment.first {
                    Some(first) => usize::try_from(own.offset - first - passed).ok(),
                    None => records.len().checked_sub(1).filter(|_| segment.last == Some(own.offset)),
                };
                if let Some(row) = row.filter(|row| *row < records.len()) {
                    found.insert(partition.clone(), records.take(vec![row as u32])?);
                }
                passed += records.len() as i64;
            }
        }
        Ok(found)
    }
}
