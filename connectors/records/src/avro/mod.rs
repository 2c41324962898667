//! Avro records, from containers and from live messages.

mod defaults;
mod references;
mod size;

use std::sync::Arc;

use arrow::array::StructArray;
use arrow_avro::reader::{Decoder, DecoderMode, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, SchemaStore};
pub(crate) use defaults::adopt_defaults;
pub(crate) use references::with_references;
use serde_json::{Value, json};
pub(crate) use size::full_name;

use crate::explain::guarded;
use crate::limits::BATCH_BYTES;
use crate::types::Field;

/// Decodes the datums of one writer schema. After an error it holds part of a row, so make a new one.
pub struct Datums {
    decoder: Decoder,
    schema: Value,
    size: Arc<size::Type>,
    /// About what the datums since the last batch take.
    pub(crate) unpacked: u64,
    /// The schema is not a record, so each datum is the column `value`.
    pub is_bare: bool,
}

impl Datums {
    /// `schema` is the writer's, as JSON.
    pub fn new(schema: &str) -> Result<Self, String> {
        let invalid = |error: &dyn std::fmt::Display| format!("not a usable Avro schema: {error}");
        let mut schema: Value = serde_json::from_str(schema).map_err(|error| invalid(&error))?;
        keep_uuids_as_text(&mut schema);
        let is_bare = schema["type"] != "record";
        if is_bare {
            // A record of one field has the same bytes as that field.
            schema = json!({"type": "record", "name": "bare", "fields": [{"name": "value", "type": schema}]});
        }
        let size = size::Type::of(&schema).map_err(|error| invalid(&error))?;
        let decoder = guarded(|| {
            let mut store = SchemaStore::new();
            store.register(AvroSchema::new(schema.to_string()))?;
            let builder = ReaderBuilder::new().with_writer_schema_store(store).with_batch_size(i32::MAX as usize);
            builder.with_decoder_mode(DecoderMode::UnframedDatum).build_decoder()
        });
        Ok(Self { decoder: decoder.map_err(|error| invalid(&error))?, schema, size, unpacked: 0, is_bare })
    }

    /// Decodes the datum at the start of `bytes`, and returns its length.
    pub fn push(&mut self, bytes: &[u8]) -> Result<usize, String> {
        let unpacked = self.size.unpacked(bytes)?;
        let length = guarded(|| self.decoder.decode(bytes)).map_err(|error| format!("not valid Avro: {error}"))?;
        self.unpacked += unpacked + length as u64;
        Ok(length)
    }

    /// Whether the datums that were pushed make a batch.
    pub fn is_full(&self) -> bool {
        self.unpacked >= 2 * BATCH_BYTES as u64
    }

    /// Takes the rows decoded so far.
    pub fn finish(&mut self) -> Result<StructArray, String> {
        self.unpacked = 0;
        let batch = guarded(|| self.decoder.flush()).map_err(|error| format!("not valid Avro: {error}"))?;
        Ok(batch.unwrap_or_else(|| arrow::array::RecordBatch::new_empty(self.decoder.schema())).into())
    }

    /// The schema's fields, with their defaults.
    pub fn fields(&self) -> Vec<Field> {
        defaults::with_defaults(self.decoder.schema().fields(), &self.schema)
    }
}

/// The decoder would make bytes of them, where every other format has the text.
fn keep_uuids_as_text(schema: &mut Value) {
    match schema {
        Value::Object(members) if members.get("type").is_some_and(|kind| kind == "string") => {
            members.remove("logicalType");
        }
        Value::Object(members) => members.values_mut().for_each(keep_uuids_as_text),
        Value::Array(members) => members.iter_mut().for_each(keep_uuids_as_text),
        _ => {}
    }
}
