//! Reads columns from the records' keys.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::datatypes::{DataType, Schema};
use hybrid_source::{Error, Result};
use hybrid_source_connectors::{Message, RecordsBuilder, Registry, ValueOptions};

use crate::columns::{cast, field_type_name, records_builder};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyFormat {
    /// JSON or Avro if a key looks so, and otherwise the text of the one column.
    Guessed,
    Json,
    /// Flink's: text as it is, and a number as its bytes.
    Raw,
    Avro,
    /// The keys have nothing to do with the columns.
    None,
}

impl KeyFormat {
    pub(crate) fn of(option: Option<&str>) -> Result<Self> {
        Ok(match option {
            None => Self::Guessed,
            Some("json") => Self::Json,
            Some("raw") => Self::Raw,
            Some("avro-confluent") => Self::Avro,
            Some("none") => Self::None,
            Some(other) => {
                return Err(Error::config(format!(
                    "'key.format' is '{other}', and must be json, raw, avro-confluent or none"
                )));
            }
        })
    }
}

pub(super) struct KeyReader {
    format: KeyFormat,
    /// With the names that the columns have in a key.
    schema: Schema,
    registry: Option<Registry>,
    /// For plain JSON, Kafka Connect's and Avro, once they are needed.
    decoders: Mutex<[Option<RecordsBuilder>; 3]>,
}

impl KeyReader {
    pub(super) fn new(format: KeyFormat, schema: Schema, registry: Option<Registry>) -> Result<Self> {
        let is_plain = |kind: &DataType| kind.is_signed_integer() || matches!(kind, DataType::Utf8 | DataType::Binary);
        if format == KeyFormat::Raw && !matches!(&schema.fields()[..], [only] if is_plain(only.data_type())) {
            return Err(Error::config("'key.format' = 'raw' needs a key of one STRING, BYTES or whole number"));
        }
        if format == KeyFormat::Avro && registry.is_none() {
            return Err(Error::config("'key.format' = 'avro-confluent' needs 'key.avro-confluent.url'"));
        }
        Ok(Self { format, schema, registry, decoders: Mutex::default() })
    }

    /// They are null where a record has no key.
    pub(super) fn columns(&self, keys: &BinaryArray) -> Result<Vec<ArrayRef>> {
        let first = keys.iter().flatten().next().unwrap_or_default().trim_ascii_start();
        let is_json = self.format == KeyFormat::Json || (self.format == KeyFormat::Guessed && first.starts_with(b"{"));
        let is_avro = self.format == KeyFormat::Avro || (self.format == KeyFormat::Guessed && first.starts_with(&[0]));
        let columns = match (&self.schema.fields()[..], &self.registry) {
            (fields, _) if keys.null_count() == keys.len() || self.format == KeyFormat::None => {
                Ok(fields.iter().map(|field| arrow::array::new_null_array(field.data_type(), keys.len())).collect())
            }
            _ if is_json && first.starts_with(br#"{"schema":"#) => self.decoded(keys, 1, ValueOptions::connect_json()),
            _ if is_json => self.decoded(keys, 0, ValueOptions::json()),
            (_, Some(registry)) if is_avro => self.decoded(keys, 2, ValueOptions::avro_registry(registry.clone())),
            ([only], _) => self.plain(keys, only.data_type()).map(|column| vec![column]),
            _ => Err(Error::data("it is not a JSON object with the key's columns")),
        };
        columns.map_err(|error| error.context("a record's key").with_help(UNRELATED))
    }

    fn plain(&self, keys: &BinaryArray, kind: &DataType) -> Result<ArrayRef> {
        let Some(width) = kind.primitive_width().filter(|_| self.format == KeyFormat::Raw) else {
            let keys: ArrayRef = Arc::new(keys.clone());
            return if *kind == DataType::Binary { Ok(keys) } else { cast(&cast(&keys, &DataType::Utf8)?, kind) };
        };
        let number = |key: &[u8]| match key {
            [first, rest @ ..] if key.len() == width => {
                Ok(rest.iter().fold(i64::from(first.cast_signed()), |number, byte| number << 8 | i64::from(*byte)))
            }
            _ => Err(Error::data(format!("it has {} bytes, and its column's type has {width}", key.len()))),
        };
        let numbers: Int64Array = keys.iter().map(|key| key.map(number).transpose()).collect::<Result<_>>()?;
        cast(&(Arc::new(numbers) as ArrayRef), kind)
    }

    fn decoded(&self, keys: &BinaryArray, decoder: usize, format: ValueOptions) -> Result<Vec<ArrayRef>> {
        let mut decoders = self.decoders.lock().unwrap_or_else(PoisonError::into_inner);
        let builder = match &mut decoders[decoder] {
            Some(builder) => builder,
            none => {
                let fields = self.schema.fields().iter();
                let value =
                    fields.fold(format, |value, field| value.field(field.name(), field_type_name(field.data_type())));
                none.insert(records_builder(&value)?)
            }
        };
        for key in keys {
            let mut message = Message::default();
            message.value = key;
            builder.push(&message);
        }
        let records = builder.finish()?;
        let columns = records.values().as_struct().columns().iter().zip(self.schema.fields());
        columns
            .map(|(column, field)| cast(&super::fields::masked(column, records.values())?, field.data_type()))
            .collect()
    }
}

pub(super) const UNRELATED: &str =
    "check the table's 'key.format', or set that to 'none' if they are not the PRIMARY KEY and there are no tombstones";
