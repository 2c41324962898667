//! A table's records as changes to its rows.
//!
//! | The table | A record | A tombstone |
//! |---|---|---|
//! | Is plain | Adds a row | Is nothing |
//! | Has a `PRIMARY KEY` | Replaces the row with its key | Deletes the row that its key names |
//! | Is Debezium's | Does what its `op` says | Is nothing, as it follows a deletion |
//!
//! The last two have three more columns, which put the versions of a row in order: the partition, the offset and the time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, MapArray, StructArray, UInt32Array};
use arrow::compute::{interleave, is_not_null, nullif, take_arrays};
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::util::display::array_value_to_string;
use hybrid_source::{Error, Result};
use hybrid_source_connectors::Records;
use twox_hash::XxHash64;

use super::fields::{debezium, field_of, first_present};
use super::keys::{KeyReader, UNRELATED};
use crate::columns::{batch, cast, comparators};
use crate::error::in_rows;
use crate::syntax::{Column, Metadata, Origin};
use crate::{Changes, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meaning {
    Appends,
    Upserts,
    Debezium,
}

pub(super) struct Decoder {
    pub(super) meaning: Meaning,
    pub(super) columns: Vec<Column>,
    pub(super) schema: SchemaRef,
    /// The places of the `PRIMARY KEY`.
    pub(super) primary_key: Vec<usize>,
    /// The columns that the records' keys have, each with its place among the reader's.
    pub(super) keys: Option<(KeyReader, Vec<(usize, usize)>)>,
    /// Whether the values lack those.
    pub(super) are_keys_apart: bool,
    /// The one field is the whole value.
    pub(super) is_raw: bool,
    /// A tombstone has no fields and no time, and so is no row of a plain table that needs either.
    pub(super) skips_tombstones: bool,
    /// A history without keys cannot have had tombstones.
    pub(super) needs_keys: bool,
}

impl Decoder {
    pub(super) fn changes(&self, records: &Records) -> Result<Changes> {
        if self.skips_tombstones && records.values().null_count() > 0 {
            return self.changes(&records.filter(&is_not_null(records.values()).map_err(in_rows)?)?);
        }
        if self.meaning == Meaning::Debezium {
            return self.of_debezium(records);
        }
        let mut columns = self.plain_columns(records)?;
        if self.meaning == Meaning::Appends {
            return Ok(Changes::inserts(batch(&self.schema, &columns, records.len())?));
        }
        if self.needs_keys && records.keys().null_count() > 0 {
            return Err(lacks_tombstones("its records have no keys"));
        }
        let op = |row| if records.values().is_valid(row) { Op::Insert } else { Op::Delete };
        columns.extend(positions(records)?);
        self.checked(columns, (0..records.len()).map(op).collect())
    }

    fn plain_columns(&self, records: &Records) -> Result<Vec<ArrayRef>> {
        let from_keys =
            self.keys.as_ref().map(|(reader, _)| reader.columns(records.keys())).transpose()?.unwrap_or_default();
        let column = |(place, column): (usize, &Column)| {
            let mut in_key = self.keys.iter().flat_map(|(_, places)| places).filter(|(own, _)| *own == place);
            let in_key = in_key.next().map(|(_, own)| &from_keys[*own]);
            let own = match (&column.origin, in_key) {
                (Origin::Metadata { part, kind, .. }, _) => return metadata(records, *part, kind),
                (_, Some(in_key)) if self.are_keys_apart => return Ok(in_key.clone()),
                _ if self.is_raw => records.values().clone(),
                _ => field_of(&decoded(records), &column.name)?,
            };
            in_key.map_or(Ok(own.clone()), |in_key| agreed(&column.name, &cast(&own, in_key.data_type())?, in_key))
        };
        self.columns.iter().enumerate().map(column).collect()
    }

    fn of_debezium(&self, records: &Records) -> Result<Changes> {
        let values = decoded(records);
        let side = |row: &str| {
            let column = |column: &Column| match (debezium::column(&values, row, column)?, &column.origin) {
                (Some(own), _) => Ok(own),
                (None, Origin::Metadata { part, kind, .. }) => metadata(records, *part, kind),
                (None, _) => Err(crate::error::bug("a computed column was read")),
            };
            self.columns.iter().map(column).collect::<Result<Vec<_>>>()
        };
        let (before, after) = (side("before")?, side("after")?);
        let key = |side: &[ArrayRef]| self.primary_key.iter().map(|&place| side[place].clone()).collect::<Vec<_>>();
        let compare = comparators(&key(&before), &key(&after))?;
        let [ops, has_before, has_after] =
            [field_of(&values, "op")?, field_of(&values, "before")?, field_of(&values, "after")?];

        let (mut places, mut changes) = (Vec::new(), Vec::new());
        for (row, op) in ops.as_string::<i32>().iter().enumerate() {
            let has_moved = || has_before.is_valid(row) && compare.iter().any(|compare| compare(row, row).is_ne());
            let (deletes, inserts) = match op {
                Some("c" | "r") => (false, true),
                Some("u") => (self.primary_key.is_empty() || has_moved(), true),
                Some("d") => (true, false),
                Some("m") => continue,
                other => return Err(unknown_op(other)),
            };
            if (deletes && has_before.is_null(row)) || (inserts && has_after.is_null(row)) {
                return Err(Error::data(format!("a change with the op `{}` lacks its row", op.unwrap_or_default()))
                    .with_help("declare the table's PRIMARY KEY, or in PostgreSQL set its REPLICA IDENTITY to FULL"));
            }
            for (side, op) in
                [(0, Op::Delete), (1, Op::Insert)].into_iter().filter(|(side, _)| [deletes, inserts][*side])
            {
                places.push((side, row));
                changes.push(op);
            }
        }
        let merge = |(before, after): (&ArrayRef, &ArrayRef)| interleave(&[before, after], &places).map_err(in_rows);
        let mut columns: Vec<_> = before.iter().zip(&after).map(merge).collect::<Result<_>>()?;
        let rows = UInt32Array::from_iter_values(places.iter().map(|(_, row)| *row as u32));
        columns.extend(take_arrays(&positions(records)?, &rows, None).map_err(in_rows)?);
        self.checked(columns, changes)
    }

    fn checked(&self, columns: Vec<ArrayRef>, ops: Vec<Op>) -> Result<Changes> {
        for &place in &self.primary_key {
            let Some(row) =
                columns[place].logical_nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid))
            else {
                continue;
            };
            let name = &self.columns[place].name;
            return Err(if ops[row] == Op::Delete && self.meaning == Meaning::Upserts {
                Error::data(format!("a tombstone's key has no `{name}`, so the row that it deletes is not known"))
                    .with_help("the keys must hold the PRIMARY KEY, as a JSON object or as the text of its one column")
            } else {
                Error::data(format!("`{name}` is null, and is part of the PRIMARY KEY"))
            });
        }
        Ok(Changes::new(batch(&self.schema, &columns, ops.len())?, ops))
    }
}

fn decoded(records: &Records) -> StructArray {
    records.values().as_struct_opt().cloned().unwrap_or_else(|| StructArray::new_empty_fields(records.len(), None))
}

/// A value's field, or else the key's. If they differed, a tombstone would delete another row, or none.
fn agreed(name: &str, in_value: &ArrayRef, in_key: &ArrayRef) -> Result<ArrayRef> {
    let compare = comparators(std::slice::from_ref(in_value), std::slice::from_ref(in_key))?;
    let differs = |&row: &usize| in_value.is_valid(row) && in_key.is_valid(row) && compare[0](row, row).is_ne();
    let Some(row) = (0..in_value.len()).find(differs) else { return first_present(in_value, in_key) };
    let [value, key] = [in_value, in_key].map(|column| array_value_to_string(column, row).unwrap_or_default());
    Err(Error::data(format!("`{name}` is {value} in a record's value, and {key} in its key")).with_help(UNRELATED))
}

pub(super) fn lacks_tombstones(reason: &str) -> Error {
    Error::config(format!("it has a PRIMARY KEY, but {reason}, so rows that were deleted would come back")).with_help(
        "archive the topic with its keys and tombstones, or set 'tombstones' = 'none' if no row is ever deleted",
    )
}

fn unknown_op(op: Option<&str>) -> Error {
    match op {
        Some("t") => Error::data("the table was truncated, and the change does not say which rows it had")
            .with_help("start the query again from a snapshot after that"),
        _ => Error::data(format!("a message has the op `{}`, and not c, r, u or d", op.unwrap_or("null")))
            .with_help("if the messages are Kafka Connect's {schema, payload}, set 'value.schema-include' = 'true'"),
    }
}

fn positions(records: &Records) -> Result<Vec<ArrayRef>> {
    let partition = |(topic, partition): (Option<&str>, Option<i32>)| {
        let topic = XxHash64::oneshot(0, topic.unwrap_or_default().as_bytes()) >> 48;
        Some(i64::from(partition?) << 16 | topic.cast_signed())
    };
    let partitions: Int64Array = records.topics().iter().zip(records.partitions()).map(partition).collect();
    let times: ArrayRef = Arc::new(records.timestamps().clone());
    Ok(vec![Arc::new(partitions), Arc::new(records.offsets().clone()), cast(&times, &DataType::Int64)?])
}

fn metadata(records: &Records, part: Metadata, kind: &DataType) -> Result<ArrayRef> {
    match (part, kind) {
        (Metadata::DeletedAt, _) => {
            is_not_null(records.values()).and_then(|is_there| nullif(records.timestamps(), &is_there)).map_err(in_rows)
        }
        (Metadata::Headers, DataType::Map(..)) => headers_as_map(records),
        _ => Ok(records.as_arrow().column(part as usize).clone()),
    }
}

fn headers_as_map(records: &Records) -> Result<ArrayRef> {
    let (_, ends, entries, nulls) = records.headers().clone().into_parts();
    let pair = vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Binary, true)];
    let entries = StructArray::try_new(pair.clone().into(), entries.as_struct().columns().to_vec(), None);
    let map = entries.and_then(|entries| {
        MapArray::try_new(Field::new_struct("entries", pair, false).into(), ends, entries, nulls, false)
    });
    Ok(Arc::new(map.map_err(in_rows)?))
}
