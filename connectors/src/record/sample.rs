//! What a look at some data says of the value's fields.

use hybrid_source::Result;

use super::types::{Field, FieldType, merge_fields};
use super::{RecordSchema, ValueFormat};
use crate::{avro, json};

#[derive(Debug, Default)]
pub(crate) struct Sample {
    fields: Vec<Field>,
    saw_bytes: bool,
}

impl Sample {
    pub(crate) fn add_fields(&mut self, fields: Vec<Field>) {
        merge_fields(&mut self.fields, fields);
    }

    /// Folders add columns only to a table, and only those that it lacks.
    pub(crate) fn add_folders(&mut self, mut folders: Vec<Field>) {
        folders.retain(|folder| !self.fields.iter().any(|field| field.name.eq_ignore_ascii_case(&folder.name)));
        if !self.fields.is_empty() {
            self.fields.extend(folders);
        }
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.saw_bytes |= other.saw_bytes;
        self.add_fields(other.fields);
    }

    /// Bad messages are passed over here, and named when they are read.
    pub(crate) fn add_message(&mut self, message: &[u8], schema: &RecordSchema) -> Result<()> {
        self.saw_bytes = true;
        match schema.format() {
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
    pub(crate) fn settle(self, schema: &mut RecordSchema) -> Result<()> {
        match self.fields.is_empty() {
            true if self.saw_bytes => schema.adopt(None),
            true => Ok(()),
            false => schema.adopt(Some(self.fields)),
        }
    }
}
