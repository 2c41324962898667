//! What a look at some data says of the value's fields. It is only a first guess: reading widens them.

use std::collections::{HashMap, HashSet};

use hybrid_source::Result;

use crate::registry::framing::without_id;
use crate::types::{Field, FieldType, MOST_FIELDS, merge_fields};
use crate::{RecordSchema, ValueFormat, json, messages};

/// The fields that a look at the data has shown.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    /// From Parquet, Avro and other data that states its types.
    typed: Vec<Field>,
    /// From JSON.
    guessed: Vec<Field>,
    /// From CSV cells and folder names, which are strings wherever they are not all of one type.
    cells: Vec<Field>,
    saw_bytes: bool,
}

/// Past the limit the answer is a refusal, whatever else comes.
fn add_within_limit(fields: &mut Vec<Field>, more: Vec<Field>) {
    if fields.len() <= MOST_FIELDS {
        merge_fields(fields, more);
    }
}

impl Sample {
    /// Adds fields whose types the data states.
    pub fn add_typed(&mut self, fields: Vec<Field>) {
        add_within_limit(&mut self.typed, fields);
    }

    /// Adds fields whose types were guessed from values.
    pub fn add_guessed(&mut self, fields: Vec<Field>) {
        add_within_limit(&mut self.guessed, fields);
    }

    /// People type headers, so two files may spell one column's name in different letter cases.
    pub fn add_cells(&mut self, mut cells: Vec<Field>) {
        respell(&mut cells, &self.cells, |_| true);
        merge_fields(&mut self.cells, cells);
        self.cells
            .iter_mut()
            .filter(|cell| cell.kind == FieldType::Json)
            .for_each(|cell| cell.kind = FieldType::String);
    }

    /// Folders add columns only to a table, and only those that it lacks.
    pub fn add_folders(&mut self, mut folders: Vec<Field>) {
        if self.all().next().is_some() {
            folders.retain(|folder| !self.all().any(|field| field.name.eq_ignore_ascii_case(&folder.name)));
            self.add_cells(folders);
        }
    }

    fn all(&self) -> impl Iterator<Item = &Field> {
        self.typed.iter().chain(&self.guessed).chain(&self.cells)
    }

    /// Adds another file's sample.
    pub fn extend(&mut self, other: Self) {
        self.saw_bytes |= other.saw_bytes;
        self.add_typed(other.typed);
        self.add_guessed(other.guessed);
        self.add_cells(other.cells);
    }

    /// Adds the sample of the topic that follows these files, unless it shares no field with them.
    pub fn extend_with_topic(&mut self, mut topic: Self) {
        let known: Vec<_> = self.all().cloned().collect();
        for fields in [&mut topic.typed, &mut topic.guessed] {
            respell(fields, &known, |name| crate::widen::OtherCase::Capitals.may_fill(name));
        }
        if known.is_empty() || topic.all().any(|field| known.iter().any(|known| known.name == field.name)) {
            self.extend(topic);
        }
    }

    /// Bad messages are passed over here, and named when they are read.
    pub fn add_message(&mut self, message: &[u8], topic: Option<&str>, schema: &RecordSchema) -> Result<()> {
        self.saw_bytes = true;
        match schema.decoding() {
            ValueFormat::Bytes => {}
            ValueFormat::Json => {
                let message = if schema.has_registry() { without_id(message) } else { message };
                if let Ok(FieldType::Struct(fields)) = json::infer(message) {
                    self.add_guessed(fields);
                }
            }
            ValueFormat::ConnectJson => self.add_typed(json::connect::fields_of(message)),
            ValueFormat::Avro | ValueFormat::Protobuf => {
                self.add_typed(messages::fields_of_message(message, topic, schema)?)
            }
        }
        Ok(())
    }

    /// Settles `schema`, unless the sample showed nothing.
    pub fn settle(self, schema: &mut RecordSchema) -> Result<()> {
        let Self { typed: mut fields, guessed, mut cells, saw_bytes } = self.clone();
        let has_base64_decimals = schema.has_base64_decimals();
        if schema.decoding() == ValueFormat::ConnectJson {
            // An envelope's decimal has 38 digits. More come of two scales, so base64 could stand for either.
            fields.iter_mut().for_each(|field| field.kind.loosen(|kind| matches!(kind, FieldType::Decimal(39.., _))));
        }
        overlay(&mut fields, guessed, has_base64_decimals);
        respell(&mut cells, &fields, |_| true);
        let known = fields.len();
        overlay(&mut fields, cells, has_base64_decimals);
        let blank = fields[known..].iter_mut().filter(|cell| cell.kind == FieldType::Unknown);
        blank.for_each(|cell| cell.kind = FieldType::String);
        if fields.is_empty() {
            return if saw_bytes { schema.adopt(None) } else { Ok(()) };
        }
        schema.keep_sample(self);
        schema.adopt(Some(fields))
    }
}

impl RecordSchema {
    /// Takes the fields from a table's columns, unless they are settled. A connector calls this from
    /// [`Source::prepare`](hybrid_source::Source::prepare).
    pub fn infer_from_columns(&mut self, columns: &arrow::datatypes::Schema) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        let mut sample = Sample::default();
        sample.add_typed(columns.fields().iter().map(|column| Field::of_arrow(column)).collect());
        sample.settle(self)
    }

    /// The same from the values of some messages, in the job's format. With none given, values are bytes.
    pub fn infer_from_messages(&mut self, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
        if self.is_open() && self.is_decoded() {
            let mut sample = Sample::default();
            values.into_iter().try_for_each(|value| sample.add_message(value.as_ref(), None, self))?;
            sample.settle(self)?;
        }
        self.adopt(None)
    }
}

/// Adds fields that were guessed from text to those whose types are known.
fn overlay(typed: &mut Vec<Field>, guessed: Vec<Field>, has_base64_decimals: bool) {
    let places: HashMap<_, _> = typed.iter().enumerate().map(|(place, field)| (field.name.clone(), place)).collect();
    for field in guessed {
        match places.get(&field.name) {
            Some(&place) => {
                typed[place].kind = prefer_typed(typed[place].kind.clone(), field.kind, has_base64_decimals)
            }
            None => typed.push(field),
        }
    }
}

/// Text spells times, bytes and decimals as strings or numbers, and maps as objects, so the typed side knows better.
fn prefer_typed(typed: FieldType, guessed: FieldType, has_base64_decimals: bool) -> FieldType {
    use FieldType::*;
    match (typed, guessed) {
        (Struct(mut fields), Struct(guessed)) => {
            overlay(&mut fields, guessed, has_base64_decimals);
            Struct(fields)
        }
        (List(item), List(guessed)) => List(Box::new(prefer_typed(*item, *guessed, has_base64_decimals))),
        (typed @ Map(..), Struct(_))
        | (typed @ (Timestamp(_) | Date), String | Int64)
        | (typed @ (Time | Bytes), String)
        | (typed @ Decimal(..), Int64 | Float64) => typed,
        (typed @ Decimal(_, scale), String) if has_base64_decimals || scale > 0 => typed,
        (typed, guessed) => typed.merge(guessed),
    }
}

/// Gives `fields` the spelling of `known` ones that differ only in letter case, where they lack that spelling.
fn respell(fields: &mut [Field], known: &[Field], may_fill: impl Fn(&str) -> bool) {
    let mut taken: HashSet<_> = fields.iter().map(|field| field.name.clone()).collect();
    let exact: HashSet<_> = known.iter().map(|field| &field.name).collect();
    let open = known.iter().filter(|field| may_fill(&field.name));
    let spellings: HashMap<_, _> = open.map(|field| (field.name.to_ascii_lowercase(), &field.name)).collect();
    for field in fields.iter_mut().filter(|field| !exact.contains(&field.name)) {
        if let Some(&name) = spellings.get(&field.name.to_ascii_lowercase())
            && taken.insert(name.clone())
        {
            field.name.clone_from(name);
        }
    }
}
