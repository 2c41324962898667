//! Makes records again of columns that a transform has changed.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::compute::min;
use arrow::datatypes::DataType;
use hybrid_source::{Error, Result};

use crate::batch::arrow_bug;
use crate::conform::{cast, conform, unpacked};
use crate::types::{Field, FieldType};
use crate::widen::holds;
use crate::{RecordSchema, Records};

const COLUMNS: [&str; 7] = ["topic", "partition", "offset", "timestamp", "key", "value", "headers"];
const VALUE: usize = 5;

impl Records {
    /// The same records with other values: bytes, strings, or a struct of any fields. A null is a tombstone.
    pub fn with_values(&self, values: ArrayRef) -> Result<Self> {
        if values.len() != self.len() {
            return Err(Error::data(format!("there are {} values for {} records", values.len(), self.len())));
        }
        let mut columns = self.0.columns().to_vec();
        columns[VALUE] = value_column(&values)?;
        Self::of_final_columns(columns)
    }

    /// The same records, with this field in place of any of that name. Tombstones stay tombstones.
    pub fn with_field(&self, name: &str, column: ArrayRef) -> Result<Self> {
        let (fields, mut columns, nulls) = self.decoded_values()?.clone().into_parts();
        let (mut fields, field) =
            (fields.to_vec(), Arc::new(arrow::datatypes::Field::new(name, column.data_type().clone(), true)));
        match fields.iter().position(|own| own.name() == name) {
            Some(place) => (fields[place], columns[place]) = (field, column),
            None => {
                fields.push(field);
                columns.push(column);
            }
        }
        let misfit = |error| Error::data(format!("the field `{name}` does not fit the records: {error}"));
        self.with_values(Arc::new(StructArray::try_new(fields.into(), columns, nulls).map_err(misfit)?))
    }

    /// The same records without this field.
    pub fn without_field(&self, name: &str) -> Result<Self> {
        let (fields, mut columns, nulls) = self.decoded_values()?.clone().into_parts();
        let Some((place, _)) = fields.find(name) else { return Ok(self.clone()) };
        let mut fields = fields.to_vec();
        fields.remove(place);
        columns.remove(place);
        let values = StructArray::try_new_with_length(fields.into(), columns, nulls, self.len()).map_err(arrow_bug)?;
        self.with_values(Arc::new(values))
    }

    /// One field of the values, if they are decoded and have it.
    pub fn field(&self, name: &str) -> Option<&ArrayRef> {
        self.values().as_struct_opt()?.column_by_name(name)
    }

    /// Records of a batch that has their seven columns, in any order, and in any types that convert exactly.
    pub fn from_arrow(batch: &RecordBatch) -> Result<Self> {
        let schema = batch.schema_ref();
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        let wrong_columns = |what: String| {
            Error::data(what)
                .with_help(format!("give the columns {}, and put any other inside `value`", COLUMNS.join(", ")))
        };
        if let Some(other) = names.iter().find(|name| !COLUMNS.contains(name)) {
            return Err(wrong_columns(format!("a record has no column `{other}`")));
        }
        if names.len() > COLUMNS.len() {
            return Err(wrong_columns("the batch has two columns of one name".into()));
        }
        let (plain, mut columns) = (RecordSchema::arrow_with(DataType::Binary), Vec::new());
        for (name, field) in COLUMNS.into_iter().zip(plain.fields()) {
            let column =
                batch.column_by_name(name).ok_or_else(|| wrong_columns(format!("the column `{name}` is missing")))?;
            columns.push(if name == "value" {
                value_column(column)?
            } else {
                exactly(name, column, field.data_type())?
            });
        }
        let records = Self::of_final_columns(columns)?;
        records.check_places_and_headers().map(|()| records)
    }

    /// Their types allow values that no record has.
    fn check_places_and_headers(&self) -> Result<()> {
        let lowest = [("partition", min(self.partitions()).map(i64::from)), ("offset", min(self.offsets()))];
        if let Some((name, Some(number))) = lowest.into_iter().find(|(_, number)| number.is_some_and(i64::is_negative))
        {
            return Err(Error::data(format!("the column `{name}` has {number}")).with_help("give a null for none"));
        }
        let lacks_a_key = |list: ArrayRef| list.null_count() > 0 || list.as_struct().column(0).null_count() > 0;
        let entries = self.headers().values();
        if lacks_a_key(entries.clone()) && self.headers().iter().flatten().any(lacks_a_key) {
            return Err(Error::data("the column `headers` has a header with no key"));
        }
        Ok(())
    }

    fn of_final_columns(columns: Vec<ArrayRef>) -> Result<Self> {
        let schema = RecordSchema::arrow_with(columns[VALUE].data_type().clone());
        RecordBatch::try_new(schema, columns).map(Self).map_err(arrow_bug)
    }

    fn decoded_values(&self) -> Result<&StructArray> {
        let undecoded = || Error::config("values that are bytes have no fields").with_help("set value.format");
        self.values().as_struct_opt().ok_or_else(undecoded)
    }
}

fn value_column(values: &ArrayRef) -> Result<ArrayRef> {
    let in_value = |reason| Error::data(format!("the column `value`: {reason}"));
    let values = unpacked(values).map_err(in_value)?;
    let FieldType::Struct(mut fields) = FieldType::of_arrow(values.data_type()) else {
        return exactly("value", &values, &DataType::Binary)
            .map_err(|error| error.with_help("give bytes, strings or a struct"));
    };
    if fields.is_empty() {
        return Err(in_value("it is a struct with no fields".into()));
    }
    fields.iter_mut().for_each(|field: &mut Field| field.kind.settle());
    let kind = FieldType::Struct(fields.clone());
    if let Some(name) = repeated_name(values.data_type()) {
        return Err(in_value(format!("it has two fields named `{name}`")));
    }
    if *values.data_type() == kind.arrow() {
        return Ok(values);
    }
    if !holds(&RecordSchema::default(), &fields, values.as_struct()) {
        return Err(in_value("a field has values that no type of a record holds exactly".into()));
    }
    conform(&values, &kind).map_err(in_value)
}

fn repeated_name(kind: &DataType) -> Option<&str> {
    use DataType::*;
    match kind {
        Struct(fields) => {
            let mut names = HashSet::new();
            let repeated = fields.iter().map(|field| field.name().as_str()).find(|name| !names.insert(*name));
            repeated.or_else(|| fields.iter().find_map(|field| repeated_name(field.data_type())))
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => repeated_name(item.data_type()),
        _ => None,
    }
}

/// The column in the type `to`, if each value stays what it is.
fn exactly(name: &str, column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use FieldType::*;
    if column.data_type() == to {
        return Ok(column.clone());
    }
    let misfit = |why: &str| Error::data(format!("the column `{name}` is {}, and {why}", column.data_type()));
    let (own, wanted) = (FieldType::of_arrow(column.data_type()), FieldType::of_arrow(to));
    match (&own, &wanted) {
        (String, Bytes) => return cast(column, to).map_err(|reason| misfit(&reason)),
        (Unknown, _) | (String, String) | (Bytes, Bytes) | (Timestamp(_), Timestamp(_)) => {}
        (List(item), List(_)) if is_a_header(item) => {
            return conform(column, &wanted).map_err(|reason| misfit(&reason));
        }
        (own, wanted) if own.is_integer() && wanted.is_integer() => {}
        _ => return Err(misfit(&format!("must be {wanted}"))),
    }
    let converted = conform(column, &wanted).map_err(|reason| misfit(&reason))?;
    let may_round = matches!(own, Timestamp(_));
    if may_round && conform(&converted, &own).ok() != conform(column, &own).ok() {
        return Err(misfit("has times that are finer than milliseconds"));
    }
    Ok(converted)
}

fn is_a_header(item: &FieldType) -> bool {
    use FieldType::*;
    let is_its_own =
        |field: &Field| matches!((&*field.name, &field.kind), ("key", String) | ("value", Bytes | String | Unknown));
    match item {
        Struct(fields) => fields.len() == 2 && fields.iter().all(is_its_own),
        other => *other == Unknown,
    }
}
