//! Reads each partition's last record again, with all its fields, for the comparison at the switch.

use std::collections::HashMap;

use hybrid_source_handoff::{Cut, LastRecords, Recall, pick_wanted};
use hybrid_source_records::assemble::Assembler;

use super::{FileSource, FileSplit};
use crate::format::{FileReader, Request};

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
}
