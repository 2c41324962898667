//! From a file's own columns to those of a record.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, ListArray, StructArray, UInt32Array};
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use hybrid_source::{Error, Result};
use hybrid_source_records::assemble::{Parts, first_present};
use hybrid_source_records::conform::{built, conform, conform_struct, to_bytes};
use hybrid_source_records::fault::Fault;
use hybrid_source_records::fields::Fields;
use hybrid_source_records::json::{Column, Headers, Spelling, widen_for_cell};
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{Field, FieldType};
use hybrid_source_records::widen::{OtherCase, make_room};
use hybrid_source_records::{KAFKA_TIME, RecordSchema, arrow_bug, headers_type};

use super::Table;
use super::shape::{Role, Shape};

/// What a file's path says of all its rows.
#[derive(Debug, Default)]
pub(super) struct Constants {
    pub(super) topic: Option<String>,
    pub(super) partition: Option<i32>,
    /// Its `key=value` folders. `None` is Hive's null.
    pub(super) folders: Vec<(String, Option<String>)>,
}

pub(super) fn folders(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    let mut pairs: Vec<_> = pairs
        .map(|(key, value)| (decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))))
        .collect();
    pairs.reverse();
    pairs
}

/// Gives an inferred schema a field for each folder, that holds its value.
pub(super) fn widen_for_folders(schema: &RecordSchema, folders: &[(String, Option<String>)]) -> Result<(), Fault> {
    if folders.is_empty() || !schema.is_decoded() || !schema.infers() {
        return Ok(());
    }
    let widen = |fields: &mut Vec<Field>| {
        for (name, text) in folders.iter().filter_map(|(name, text)| Some((name, text.as_ref()?))) {
            let place = fields.iter().position(|field| field.name.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
                fields.push(Field::new(name, FieldType::Unknown));
                fields.len() - 1
            });
            if !schema.is_declared(&fields[place].name) {
                widen_for_cell(&mut fields[place].kind, text.as_bytes(), schema);
            }
        }
    };
    let (fields, mut needed) = (schema.value_fields(), schema.value_fields().to_vec());
    widen(&mut needed);
    if *needed == *fields {
        return Ok(());
    }
    let wider = schema.widen(widen);
    if schema.is_fixed() { Err(Fault::outgrown(0, &fields, &wider)) } else { Ok(()) }
}

impl Shape {
    pub(super) fn times(&self, column: &ArrayRef) -> Result<ArrayRef, String> {
        let own = match column.data_type() {
            DataType::Timestamp(..) => KAFKA_TIME,
            _ => self.time_type(),
        };
        conform(&conform(column, &own)?, &KAFKA_TIME)
    }
}

pub(super) struct Unwrapper<'a> {
    pub(super) shape: &'a Shape,
    pub(super) constants: &'a Constants,
    pub(super) schema: &'a RecordSchema,
    /// The file has only keys, or only headers.
    pub(super) side: Option<Role>,
    pub(super) file: &'a str,
}

impl<'a> Unwrapper<'a> {
    /// The columns that say where each record is from.
    pub(super) fn positions(&self, table: &StructArray, mut faults: Vec<Fault>) -> Result<Parts<'a>> {
        let rows = table.len();
        let typed = |role, kind: &FieldType| self.role(table, role, |column| conform(column, kind));
        let partition = typed(Role::Partition, &FieldType::Int32)?;
        let offset = typed(Role::Offset, &FieldType::Int64)?;
        let constant = self.constants.partition.filter(|_| offset.is_some() || self.constants.topic.is_some());
        let partition = match (partition, constant) {
            (Some(column), _) if column.null_count() < rows => Some(column),
            (_, constant) => constant.map(|number| Arc::new(Int32Array::from_value(number, rows)) as ArrayRef),
        };
        let offset = match (&partition, offset) {
            (Some(partitions), Some(offsets)) => Some(without_impossible(partitions, offsets, &mut faults)),
            (_, offset) => offset,
        };
        Ok(Parts {
            rows,
            topic: typed(Role::Topic, &FieldType::String)?.filter(|topics| topics.null_count() < rows),
            one_topic: self.constants.topic.as_deref().or(self.schema.default_topic().filter(|_| offset.is_some())),
            timestamp: self.role(table, Role::Timestamp, |column| self.shape.times(column))?,
            partition,
            offset,
            faults,
            ..Parts::default()
        })
    }

    pub(super) fn records(&self, table: &Table, faults: Vec<Fault>) -> Result<Parts<'a>> {
        let columns = &table.columns;
        if let Some(role) = self.side {
            return self.side_parts(columns, role, faults);
        }
        let mut parts = Parts {
            key: self.bytes(columns, [Role::Key, Role::KeyBase64, Role::KeyIsBase64])?,
            headers: self.role(columns, Role::Headers, to_headers)?,
            ..self.positions(columns, faults)?
        };
        let tombstones = self.role(columns, Role::Tombstone, |marks| conform(marks, &FieldType::Bool))?;
        let typed = self.shape.column(Role::Value).and_then(|name| column(columns, name)?.as_struct_opt());
        let (value, fields) = match (&table.decoded, typed) {
            (Some(decoded), _) => decoded.clone(),
            (None, Some(typed)) if self.schema.is_decoded() => self.fields(typed.clone())?,
            _ if self.shape.has_value => {
                parts.value = self.bytes(columns, [Role::Value, Role::ValueBase64, Role::ValueIsBase64])?;
                return Ok(parts);
            }
            _ if tombstones.as_ref().is_some_and(|marks| marks.as_boolean().true_count() == parts.rows) => {
                return Ok(parts);
            }
            _ if self.schema.is_decoded() => self.fields(self.payload(columns)?)?,
            _ => {
                return Err(self
                    .bad("its rows are decoded columns, but value.format is \"bytes\"")
                    .with_help("set value.format = \"json\", or set encode = \"json\" to turn them into bytes"));
            }
        };
        let mut value = self.with_folders(value, &fields).map_err(|reason| self.bad(reason))?;
        if let Some(marks) = tombstones {
            value = nullif(&value, marks.as_boolean()).map_err(arrow_bug)?;
        }
        Ok(Parts { value: Some(value), fields: Some(fields), ..parts })
    }

    /// The keys or the headers are in the one column that has a role, or else each row is a key.
    fn side_parts(&self, table: &StructArray, role: Role, faults: Vec<Fault>) -> Result<Parts<'a>> {
        let own = self.shape.roles.first().and_then(|(_, name)| column(table, name)).cloned();
        let (own, mut parts) = (own.unwrap_or_else(|| Arc::new(table.clone())), Parts::default());
        match role {
            Role::Headers => parts.headers = Some(to_headers(&own).map_err(|reason| self.bad(reason))?),
            _ => parts.key = Some(to_bytes(&own).map_err(|reason| self.bad(reason))?),
        }
        Ok(Parts { rows: table.len(), faults, ..parts })
    }

    fn bad(&self, reason: impl std::fmt::Display) -> Error {
        Error::data(format!("{}: {reason}", self.file))
    }

    fn role(
        &self,
        table: &StructArray,
        role: Role,
        convert: impl Fn(&ArrayRef) -> Result<ArrayRef, String>,
    ) -> Result<Option<ArrayRef>> {
        let Some(name) = self.shape.column(role) else { return Ok(None) };
        let blame = |reason| self.bad(self.shape.blame(format!("field `{name}`: {reason}")));
        column(table, name).map(convert).transpose().map_err(blame)
    }

    /// Keys or values: as they are, in a column of base64, or marked as base64 row by row.
    fn bytes(&self, table: &StructArray, [plain, base64, mark]: [Role; 3]) -> Result<Option<ArrayRef>> {
        let marks = self.role(table, mark, |marks| conform(marks, &FieldType::Bool))?;
        let plain = self.role(table, plain, |own| decode_marked(&to_bytes(own)?, marks.as_ref()))?;
        match (plain, self.role(table, base64, from_base64)?) {
            (Some(plain), base64) => first_present(plain, base64).map(Some),
            (None, base64) => Ok(base64),
        }
    }

    /// The columns that are the value's. A declared field may be one that has a role too.
    fn payload(&self, table: &StructArray) -> Result<StructArray> {
        let is_field = |name: &str| self.shape.is_payload(name) || self.schema.is_declared(name);
        let own = table.fields().iter().cloned().zip(table.columns().iter().cloned());
        let (fields, columns): (Vec<_>, Vec<_>) = own.filter(|(field, _)| is_field(field.name())).unzip();
        // Avro's decoder says that a field of the type `null` cannot be null.
        let fields: Vec<_> = fields.iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        StructArray::try_new_with_length(fields.into(), columns, None, table.len()).map_err(arrow_bug)
    }

    /// Brings typed columns to the schema's types, which grow if they must.
    fn fields(&self, own: StructArray) -> Result<(ArrayRef, Fields)> {
        let is_stranger = !self.schema.infers() && !self.schema.knows_any(own.column_names());
        if is_stranger && own.null_count() < own.len() {
            let names = own.column_names().join(", ");
            return Err(self.bad(format!("none of its columns ({names}) is a field of the schema")));
        }
        let fields = make_room(self.schema, std::slice::from_ref(&own), OtherCase::None)
            .map_err(|fault| fault.error(self.file))?;
        Ok((conform_struct(&own, &fields).map_err(|reason| self.bad(reason))?, fields))
    }

    fn with_folders(&self, value: ArrayRef, fields: &[Field]) -> Result<ArrayRef, String> {
        if self.constants.folders.is_empty() {
            return Ok(value);
        }
        let (arrow_fields, mut columns, nulls) = value.as_struct().clone().into_parts();
        for (name, text) in &self.constants.folders {
            let place = fields.iter().position(|field| field.name.eq_ignore_ascii_case(name));
            let Some((place, text)) = place.zip(text.as_ref()) else { continue };
            if columns[place].null_count() == 0 {
                continue;
            }
            let mut constant = Column::of(&fields[place].kind, self.schema.rules(&fields[place].name));
            constant.push_cell(text.as_bytes()).map_err(|reason| format!("the folder `{name}={text}`: {reason}"))?;
            let constant = take(&constant.finish()?, &UInt32Array::from_value(0, value.len()), None)
                .map_err(|error| error.to_string())?;
            columns[place] =
                first_present(columns[place].clone(), Some(constant)).map_err(|error| error.to_string())?;
        }
        built(StructArray::try_new_with_length(arrow_fields, columns, nulls, value.len()))
    }
}

fn decode_marked(bytes: &ArrayRef, marks: Option<&ArrayRef>) -> Result<ArrayRef, String> {
    let Some(marks) = marks.map(|marks| marks.as_boolean()).filter(|marks| marks.true_count() > 0) else {
        return Ok(bytes.clone());
    };
    let decode = |(text, mark): (Option<&[u8]>, Option<bool>)| {
        let spelling = if mark == Some(true) { Spelling::Base64 } else { Spelling::Text };
        text.map(|text| spelling.decode(text).map(|bytes| bytes.into_owned())).transpose()
    };
    Ok(Arc::new(bytes.as_binary::<i32>().iter().zip(marks).map(decode).collect::<Result<BinaryArray, _>>()?))
}

fn column<'t>(table: &'t StructArray, name: &str) -> Option<&'t ArrayRef> {
    table.column_by_name(name).or_else(|| {
        let (outer, inner) = name.split_once('.')?;
        column(table.column_by_name(outer)?.as_struct_opt()?, inner)
    })
}

/// Negative offsets, and those so high that counting on would overflow, become faults with no offset.
fn without_impossible(partitions: &ArrayRef, offsets: ArrayRef, faults: &mut Vec<Fault>) -> ArrayRef {
    let (partitions, numbers) = (partitions.as_primitive::<Int32Type>(), offsets.as_primitive::<Int64Type>());
    let bits = numbers.values().iter().fold(0, |bits, offset| bits | offset);
    if bits >> 62 == 0 && partitions.values().iter().fold(0, |bits, partition| bits | partition) >= 0 {
        return offsets;
    }
    let check = |(row, pair)| match pair {
        (Some(partition), Some(offset)) if partition < 0 || offset >> 62 != 0_i64 => {
            faults.push(Fault::new(row, format!("partition {partition}, offset {offset} is not a place in Kafka")));
            None
        }
        (_, offset) => offset,
    };
    Arc::new(partitions.iter().zip(numbers).enumerate().map(check).collect::<arrow::array::Int64Array>())
}

fn from_base64(array: &ArrayRef) -> Result<ArrayRef, String> {
    if array.data_type() == &DataType::Binary {
        return Ok(array.clone());
    }
    respell(array, Column::bytes(Spelling::Base64))
}

fn respell(array: &ArrayRef, mut column: Column) -> Result<ArrayRef, String> {
    for text in to_bytes(array)?.as_binary::<i32>() {
        match text {
            Some(text) => column.push_text(text)?,
            None => column.push_null(),
        }
    }
    column.finish()
}

fn to_headers(array: &ArrayRef) -> Result<ArrayRef, String> {
    let target = headers_type().arrow();
    let (ends, entries, nulls) = match (array.as_list_opt::<i32>(), array.as_map_opt()) {
        _ if array.data_type() == &target => return Ok(array.clone()),
        (Some(list), _) => (list.offsets(), list.values().as_struct_opt(), list.nulls()),
        (_, Some(map)) => (map.offsets(), Some(map.entries()), map.nulls()),
        _ if let Some(members) = array.as_struct_opt() => return headers_of_members(members),
        _ => return respell(array, Column::headers(Spelling::Text)),
    };
    let (Some([names, values]), DataType::List(item)) = (entries.map(StructArray::columns), &target) else {
        return Err("headers must be pairs of a key and a value".into());
    };
    let DataType::Struct(fields) = item.data_type() else { return Err("headers must be pairs".into()) };
    let columns = vec![conform(names, &FieldType::String)?, to_bytes(values)?];
    built(ListArray::try_new(
        item.clone(),
        ends.clone(),
        built(StructArray::try_new(fields.clone(), columns, None))?,
        nulls.cloned(),
    ))
}

/// Lenses gives each header a column. It is null where a record lacks that header.
fn headers_of_members(members: &StructArray) -> Result<ArrayRef, String> {
    let values = members.columns().iter().map(to_bytes).collect::<Result<Vec<_>, _>>()?;
    let mut headers = Headers::default();
    for row in 0..members.len() {
        for (field, values) in members.fields().iter().zip(&values) {
            if members.is_valid(row) && values.is_valid(row) {
                headers.push(field.name(), Some(values.as_binary::<i32>().value(row)));
            }
        }
        headers.end_row();
    }
    headers.finish()
}

pub(super) fn sample_table(
    table: &StructArray,
    shape: &Shape,
    sample: &mut Sample,
    schema: &RecordSchema,
) -> Result<()> {
    if !shape.has_value {
        sample.add_typed(
            table
                .fields()
                .iter()
                .filter(|field| shape.is_payload(field.name()))
                .map(|field| Field::of_arrow(field))
                .collect(),
        );
        return Ok(());
    }
    let Some(value) = shape.column(Role::Value).and_then(|name| column(table, name)) else { return Ok(()) };
    match (FieldType::of_arrow(value.data_type()), to_bytes(value)) {
        (FieldType::Struct(fields), _) => sample.add_typed(fields),
        (_, Ok(messages)) => {
            let topics = shape.column(Role::Topic).and_then(|name| column(table, name)?.as_string_opt::<i32>());
            for (row, message) in messages.as_binary::<i32>().iter().enumerate() {
                let topic = topics.filter(|topics| topics.is_valid(row)).map(|topics| topics.value(row));
                message.map_or(Ok(()), |message| sample.add_message(message, topic, schema))?;
            }
        }
        (_, Err(_)) => {}
    }
    Ok(())
}
