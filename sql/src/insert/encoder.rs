//! A query's changes as the records that a sink writes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampMillisecondType};
use arrow::util::display::FormatOptions;
use hybrid_source::{Batch, Result};
use hybrid_source_connectors::{Message, RecordSchema, Records, ValueOptions};

use crate::changes::write_change;
use crate::columns::{MILLIS, batch, cast, fields_like, json_objects, records_builder};
use crate::error::in_rows;
use crate::run::Output;
use crate::{Changelog, Changes, Op};

/// Its numbers are places in `schema`, but for `origins`.
pub(crate) struct Encoder {
    /// The table's columns that are written.
    pub(super) schema: SchemaRef,
    /// The query's column for each.
    pub(super) origins: Vec<Option<usize>>,
    pub(super) key: Option<Vec<usize>>,
    pub(super) changelog: Changelog,
    pub(super) destination: Destination,
}

pub(super) enum Destination {
    Topic(Topic),
    Folder { time: Option<String> },
    Nowhere,
}

pub(super) struct Topic {
    /// The columns of a message's value, and whether that is its one column as it stands.
    pub(super) fields: Vec<usize>,
    pub(super) is_raw: bool,
    /// The same for its key, and what the names there lack.
    pub(super) key_fields: Vec<usize>,
    pub(super) is_key_raw: bool,
    pub(super) key_prefix: String,
    /// The metadata.
    pub(super) key: Option<usize>,
    pub(super) time: Option<usize>,
    /// For one of Flink's connectors: what follows a time's date, and whether each column ends in `Z`.
    pub(super) flinks_times: Option<(char, Vec<bool>)>,
}

impl Topic {
    /// Each row of some columns, as a JSON object or as it stands.
    fn spelled(&self, rows: &RecordBatch, places: &[usize], is_raw: bool, prefix: &str) -> Result<BinaryArray> {
        if is_raw {
            return Ok(cast(rows.column(places[0]), &DataType::Binary)?.as_binary::<i32>().clone());
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for &place in places {
            let (name, column) = (rows.schema_ref().field(place).name(), rows.column(place));
            let column = match (&self.flinks_times, column.data_type()) {
                (Some((separator, zones)), DataType::Timestamp(..)) => {
                    let format = format!("%Y-%m-%d{separator}%H:%M:%S%.f{}", if zones[place] { "Z" } else { "" });
                    let format_options = FormatOptions::new().with_timestamp_format(Some(&format));
                    cast_with_options(column, &DataType::Utf8, &CastOptions { safe: false, format_options })
                        .map_err(in_rows)?
                }
                _ => column.clone(),
            };
            fields.push(Field::new(name.strip_prefix(prefix).unwrap_or(name), column.data_type().clone(), true));
            columns.push(column);
        }
        json_objects(&batch(&Arc::new(Schema::new(fields)), &columns, rows.num_rows())?)
    }
}

impl Encoder {
    fn file_schema(&self) -> SchemaRef {
        let op = (self.changelog != Changelog::Append).then(|| Arc::new(Field::new("op", DataType::Utf8, true)));
        Arc::new(Schema::new(op.into_iter().chain(self.schema.fields().iter().cloned()).collect::<Vec<_>>()))
    }

    fn value_options(&self) -> ValueOptions {
        match &self.destination {
            Destination::Topic(_) | Destination::Nowhere => ValueOptions::bytes(),
            Destination::Folder { time } => {
                time.iter().fold(fields_like(&self.file_schema()), ValueOptions::timestamp_field)
            }
        }
    }

    fn file_rows(&self, changes: &Changes) -> Result<Records> {
        let ops = || Arc::new(StringArray::from_iter_values(changes.ops().iter().map(|op| op.as_str()))) as ArrayRef;
        let op = (self.changelog != Changelog::Append).then(ops);
        let columns: Vec<_> = op.into_iter().chain(changes.rows.columns().iter().cloned()).collect();
        records_builder(&self.value_options())?.of_columns(&batch(&self.file_schema(), &columns, changes.len())?)
    }

    fn messages(&self, changes: &Changes, topic: &Topic) -> Result<Records> {
        let rows = &changes.rows;
        let values = topic.spelled(rows, &topic.fields, topic.is_raw, "")?;
        let keys = match &topic.key_fields[..] {
            [] if self.key.is_none() && self.changelog != Changelog::Retract => {
                topic.key.map(|key| topic.spelled(rows, &[key], true, "")).transpose()?
            }
            // So that a row and its retraction share a partition.
            [] if self.key.is_none() => Some(values.clone()),
            fields => Some(topic.spelled(rows, fields, topic.is_key_raw, &topic.key_prefix)?),
        };
        let times = topic.time.map(|column| cast(rows.column(column), &MILLIS)).transpose()?;
        let times = times.as_ref().map(|times| times.as_primitive::<TimestampMillisecondType>());
        let (mut builder, mut change) = (records_builder(&self.value_options())?, Vec::new());
        for ((row, op), value) in changes.ops().iter().enumerate().zip(&values) {
            let mut message = Message::default();
            message.key = keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row));
            message.timestamp = times.filter(|times| times.is_valid(row)).map(|times| times.value(row));
            message.value = match self.changelog {
                Changelog::Retract => {
                    change.clear();
                    write_change(*op, value.unwrap_or_default(), &mut change);
                    Some(&change)
                }
                _ => value.filter(|_| *op != Op::Delete),
            };
            builder.push(&message);
        }
        builder.finish()
    }

    fn fitted(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |(origin, field): (&Option<usize>, &Arc<Field>)| {
            origin.map_or_else(
                || new_null_array(field.data_type(), rows.num_rows()),
                |origin| rows.column(origin).clone(),
            )
        };
        batch(
            &self.schema,
            &self.origins.iter().zip(self.schema.fields()).map(column).collect::<Vec<_>>(),
            rows.num_rows(),
        )
    }
}

impl Output<Records> for Encoder {
    fn identity(&self) -> String {
        let spell = |((place, field), origin): ((usize, &Arc<Field>), &Option<usize>)| {
            let key = if self.key.iter().flatten().any(|key| *key == place) { " key" } else { "" };
            format!(
                "{} {}{key} = {}",
                field.name(),
                ValueOptions::type_name(field.data_type()),
                origin.map_or(0, |origin| origin + 1)
            )
        };
        let columns: Vec<_> = self.schema.fields().iter().enumerate().zip(&self.origins).map(spell).collect();
        format!("; as {} into ({})", self.changelog, columns.join(", "))
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        schema.declare(&self.value_options())
    }

    fn gives_upserts(&self) -> bool {
        self.changelog == Changelog::Upsert
    }

    fn encode(&self, changes: Changes) -> Result<Records> {
        let mut changes = Changes { rows: self.fitted(&changes.rows)?, ..changes };
        if let (Changelog::Upsert, Some(key)) = (self.changelog, &self.key) {
            changes = changes.into_upserts(key)?;
        }
        match &self.destination {
            Destination::Nowhere => records_builder(&self.value_options())?.finish(),
            Destination::Topic(topic) => self.messages(&changes, topic),
            Destination::Folder { .. } => self.file_rows(&changes),
        }
    }
}
