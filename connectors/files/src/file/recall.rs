//! Reads files again for the switch: each partition's last record with all its fields, and the holes inside a file.

use std::collections::HashMap;
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_handoff::{Cut, FileHoles, LastRecords, Recall, pick_wanted};
use hybrid_source_records::RecordSchema;
use hybrid_source_records::assemble::Assembler;

use super::enumerator::OF_AN_EARLIER_SOURCE;
use super::{FileSource, FileSplit, Files};
use crate::format::{FileReader, Request, Want};
use crate::store::Entry;

impl FileSource {
    pub(crate) fn recall(&self, finished: &[FileSplit], cuts: &[Cut]) -> Recall {
        let ends: HashMap<_, _> = cuts.iter().map(|cut| (&cut.partition, cut.offset)).collect();
        let has_a_last = |split: &&FileSplit| {
            split.summary.spans.iter().any(|span| ends.get(&span.partition) == Some(&span.offsets.end))
        };
        let (files, splits): (_, Vec<_>) = (self.files.clone(), finished.iter().filter(has_a_last).cloned().collect());
        Recall::new(move |wanted, schema| {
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
        })
    }

    /// `all` are the splits of this source and of the earlier ones.
    pub(super) fn with_holes(&self, recall: Recall, all: &[FileSplit]) -> Recall {
        let mut entries: HashMap<Arc<str>, Option<Entry>> = HashMap::new();
        for FileSplit { entry, .. } in all {
            let path = entry.path.rsplit_once(OF_AN_EARLIER_SOURCE).map_or(&*entry.path, |(path, _)| path);
            let own = Entry { path: path.into(), ..entry.clone() };
            // Two earlier sources may each have a file of one name, which then tells neither.
            entries.entry(entry.path.clone()).or_insert(Some(own.clone())).take_if(|known| *known != own);
        }
        let sources = [&self.earlier[..], std::slice::from_ref(&self.files)].concat();
        recall.with_holes(move |path, schema| {
            let mut found = Err(Error::failed("no source has that file"));
            // The entry pins the file, so it opens only in its own source.
            for files in &sources {
                if let (Err(error), Some(Some(entry))) = (&found, entries.get(path))
                    && error.kind() != ErrorKind::Unavailable
                {
                    found = files.holes_of(entry, schema);
                }
            }
            found
        })
    }
}

impl Files {
    /// For partitions whose rows are in order.
    fn holes_of(&self, entry: &Entry, schema: &RecordSchema) -> Result<FileHoles> {
        let schema = schema.undeclared();
        let request = Request { want: Want::Positions, ..Request::whole(&self.read, &schema) };
        let mut file = FileReader::open(&self.store, entry, &request)?;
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
