//! What a look at some data says of the value's fields.

use std::collections::{HashMap, HashSet};

use hybrid_source::Result;

use super::types::{Field, FieldType, MOST_FIELDS, merge_fields};
use super::{RecordSchema, ValueFormat};
use crate::{avro, json};

#[derive(Debug, Default)]
pub(crate) struct Sample {
    fields: Vec<Field>,
    /// From CSV cells and folder names, which are strings wherever they are not all of one type.
    cells: Vec<Field>,
    saw_bytes: bool,
}

impl Sample {
    pub(crate) fn add_fields(&mut self, fields: Vec<Field>) {
        // Past the limit the answer is a refusal, whatever else comes.
        if self.fields.len() <= MOST_FIELDS {
            merge_fields(&mut self.fields, fields);
        }
    }

    pub(crate) fn add_cells(&mut self, cells: Vec<Field>) {
        merge_in_any_case(&mut self.cells, cells);
        self.cells
            .iter_mut()
            .filter(|cell| cell.kind == FieldType::Json)
            .for_each(|cell| cell.kind = FieldType::String);
    }

    /// Folders add columns only to a table, and only those that it lacks.
    pub(crate) fn add_folders(&mut self, mut folders: Vec<Field>) {
        let own = || self.fields.iter().chain(&self.cells);
        if own().next().is_some() {
            folders.retain(|folder| !own().any(|field| field.name.eq_ignore_ascii_case(&folder.name)));
            self.add_cells(folders);
        }
    }

    /// Adds another file's sample.
    pub(crate) fn extend(&mut self, other: Self) {
        self.saw_bytes |= other.saw_bytes;
        merge_in_any_case(&mut self.fields, other.fields);
        self.add_cells(other.cells);
    }

    /// Bad messages are passed over here, and named when they are read.
    pub(crate) fn add_message(&mut self, message: &[u8], schema: &RecordSchema) -> Result<()> {
        self.saw_bytes = true;
        match schema.decoding() {
            ValueFormat::Bytes => {}
            ValueFormat::Json => {
                if let Ok(FieldType::Struct(fields)) = json::infer(message) {
                    self.add_fields(fields);
                }
            }
            ValueFormat::Avro => self.add_fields(avro::fields_of_message(message, schema)?),
        }
        Ok(())
    }

    /// Settles `schema`, unless the sample showed nothing.
    pub(crate) fn settle(mut self, schema: &mut RecordSchema) -> Result<()> {
        let typed = self.fields.len();
        merge_in_any_case(&mut self.fields, self.cells);
        let blank = self.fields[typed..].iter_mut().filter(|cell| cell.kind == FieldType::Unknown);
        blank.for_each(|cell| cell.kind = FieldType::String);
        match self.fields.is_empty() {
            true if self.saw_bytes => schema.adopt(None),
            true => Ok(()),
            false => schema.adopt(Some(self.fields)),
        }
    }
}

/// Two files may spell one column's name in different letter cases.
fn merge_in_any_case(fields: &mut Vec<Field>, mut other: Vec<Field>) {
    let mut taken: HashSet<_> = other.iter().map(|field| field.name.clone()).collect();
    let known: HashSet<_> = fields.iter().map(|field| &field.name).collect();
    let spellings: HashMap<_, _> = fields.iter().map(|field| (field.name.to_ascii_lowercase(), &field.name)).collect();
    for field in other.iter_mut().filter(|field| !known.contains(&field.name)) {
        if let Some(&name) = spellings.get(&field.name.to_ascii_lowercase())
            && taken.insert(name.clone())
        {
            field.name.clone_from(name);
        }
    }
    merge_fields(fields, other);
}
