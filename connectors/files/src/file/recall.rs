//! Reads files again for the switch: each partition's last record with all its fields, and the holes inside a file.

use std::collections::HashMap;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Cut, FileHoles, LastRecords, Recall, pick_wanted};
use hybrid_source_records::RecordSchema;
use hybrid_source_records::assemble::Assembler;

use super::{FileSource, FileSplit};
use crate::format::{FileReader, Request, Want};

impl FileSource {
    pub(crate) fn recall(&self, finished: &[FileSplit], cuts: &[Cut]) -> Recall {
        let ends: HashMap<_, _> = cuts.iter().map(|cut| (&cut.partition, cut.offset)).collect();
        let has_a_last = |split: &&FileSplit| {
            split.summary.spans.iter().any(|span| ends.get(&span.partition) == Some(&span.offsets.end))
        };
        let (files, splits): (_, Vec<_>) = (self.files.clone(), finished.iter().filter(has_a_last).cloned().collect());
        let (source, all) = (self.clone(), finished.to_vec());
        let recall = Recall::new(move |wanted, schema| {
            let (schema, mut found) = (schema.undeclared(), LastRecords::new());
            let mut assembler = Assembler::new(&schema)?;
            for split in splits.iter().filter(|split| wanted.iter().any(|own| own.file == split.path())) {
                let request = Request { part: split.part.clone(), ..Request::whole(&files.read, &schema) };
                let mut file = FileReader::open(&files.store, &split.entry, &request)?;
                while let Some(chunk) = file.next(&mut assembler)? {
                    pick_wanted(&chunk.records, wanted, &mut found)?;
                }
            }
            Ok(found)
        });
        recall.with_holes(move |path, schema| {
            let split = all.iter().find(|split| split.path() == path);
            source.holes_of(split.ok_or_else(|| Error::failed("another source has read that file"))?, schema)
        })
    }

    /// For partitions whose rows are in order.
    fn holes_of(&self, split: &FileSplit, schema: &RecordSchema) -> Result<FileHoles> {
        let schema = schema.undeclared();
        let request = Request { want: Want::Positions, ..Request::whole(&self.files.read, &schema) };
        let mut file = FileReader::open(&self.files.store, &split.entry, &request)?;
        let (mut assembler, mut holes, mut ends) = (Assembler::new(&schema)?, FileHoles::new(), HashMap::new());
        while let Some(chunk) = file.next(&mut assembler)? {
            for (partition, rows) in chunk.records.by_partition() {
                let (own, end) =
                    (holes.entry(partition.clone()).or_default(), ends.entry(partition).or_insert(i64::MAX));
                for row in rows.unwrap_or_else(|| (0..chunk.records.len() as u32).collect()) {
                    let offset = chunk.records.offsets().value(row as usize);
                    if offset > *end {
                        own.push(*end..offset);
                    }
                    *end = offset + 1;
                }
            }
        }
        Ok(holes)
    }
}
