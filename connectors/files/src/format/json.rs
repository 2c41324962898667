//! JSON lines and arrays. One pass decodes a row's position and its value.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::fault::Fault;
use hybrid_source_records::json::{self, Column, Layout, Object, RowDecoder, Scanner, Spelling, infer, member};
use hybrid_source_records::limits::MOST_RECORD_BYTES;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::{BatchSize, Field, FieldType, arrow_fields, merge_fields};
use hybrid_source_records::widen::OtherCase;
use hybrid_source_records::{RecordSchema, ValueFormat, arrow_bug};

use super::envelope::folders;
use super::frames::{BOM, Frames, Framing};
use super::input::{Input, is_text};
use super::shape::{BYSTANDERS, Role, Shape, is_envelope};
use super::{Position, ReadOptions, Request, Table, Tables, Want, Wrapping};

const SAMPLED_BATCHES: usize = 4;

pub(super) struct JsonFile {
    name: String,
    frames: Frames,
    part: Range<u64>,
    is_empty: bool,
    rows: RowDecoder<Rows>,
}

/// How a file's rows are read.
struct Rows {
    shape: Shape,
    options: ReadOptions,
    want: Want,
    /// Each row is just the value.
    is_bare: bool,
    /// Values are read into the schema's fields here. Otherwise they stay bytes, and may be decoded as messages.
    decodes: bool,
    /// They are Kafka Connect's envelopes, which only the decoder of messages opens.
    has_envelopes: bool,
}

/// What the first rows show.
#[derive(Default)]
struct Head {
    /// The members, with the types that those rows gave them.
    fields: Vec<Field>,
    rows: usize,
    has_objects: bool,
    /// A tombstone does not show whether values are objects.
    has_value: bool,
}

pub(super) fn open(input: Input, request: &Request<'_>, is_lines: bool) -> Result<JsonFile> {
    let (file, options, schema) = (input.object.clone(), request.options, request.schema);
    let mut input = input.into_text()?;
    // An archiver writes a value that is an array as one row.
    let rows_are_lines = options.wrapping.holds_values() || matches!(options.wrapping, Wrapping::Side(_));
    let (framing, head) = look(&mut input, is_lines, rows_are_lines)?;
    if head.rows == 0 && !is_text(input.peek(0)?) {
        return Err(file.io_error("it is not text").with_help("save it as JSON in UTF-8"));
    }
    if head.fields.iter().any(|field| field.name == "timestampType") && options.spelling(Role::Value).is_none() {
        return Err(Error::config(format!(
            "{} was written by Spark, which does not record how it spelled keys and values",
            file.name()
        ))
        .with_help("set bytes = \"base64\", or set bytes = \"text\" if they were cast to strings"));
    }
    // In JSON, Confluent wraps headers and never a key, which may itself be an object with the member `key`.
    let has_columns = head.has_objects && options.wrapping != Wrapping::Side(Role::Key);
    let mut shape = if has_columns { request.shape(&file, &head.fields, true)? } else { Shape::default() };
    let is_bare = shape.roles.is_empty();
    let members = match shape.column(Role::Value) {
        None => head.has_objects.then_some(&head.fields),
        Some(name) => head.members_of(name),
    };
    let has_envelopes = schema.decoding() == ValueFormat::ConnectJson && members.is_some_and(|own| is_connect(own));
    // An object is JSON already, unless folders add to its fields or a declaration leaves some out.
    let has_folders = is_bare && request.owner.is_none() && !folders(file.name()).is_empty();
    let stays_json = schema.encodes() && schema.infers() && !has_folders && (is_bare || shape.has_value);
    let decodes = request.want == Want::Records
        && schema.is_decoded()
        && members.is_some()
        && (shape.column(Role::Value).is_some() || !shape.has_value)
        && !(has_envelopes || stays_json);
    if is_bare {
        shape = Shape::bare(&head.fields);
    }
    let rows = Rows { shape, options: options.clone(), want: request.want, is_bare, decodes, has_envelopes };
    Ok(JsonFile {
        name: file.name().into(),
        frames: Frames::open(input, framing, &request.part, request.from)?,
        part: request.part.clone(),
        is_empty: head.rows == 0,
        rows: RowDecoder::new(rows, schema),
    })
}

fn is_connect(members: &[Field]) -> bool {
    members.len() == 2 && members.iter().all(|member| member.name == "schema" || member.name == "payload")
}

impl Rows {
    fn value_column(&self, schema: &RecordSchema, fields: &[Field]) -> Column {
        match self.options.wrapping {
            _ if self.decodes => Column::object(Object::of_value(schema, fields, Self::CASE)),
            Wrapping::Side(role) => role_column(role, &self.shape, &self.options, Spelling::Text),
            _ => role_column(Role::Value, &self.shape, &self.options, Spelling::Text),
        }
    }

    /// The text of a row's value. Where its fields stand among the other columns, that is the row.
    fn value_in<'a>(&self, row: &'a [u8]) -> Option<&'a [u8]> {
        if self.is_bare || !self.shape.has_value { Some(row) } else { member(row, self.shape.column(Role::Value)?) }
    }
}

impl Layout for Rows {
    const CASE: OtherCase = OtherCase::None;

    fn column(&self, schema: &RecordSchema, fields: &[Field]) -> Column {
        if self.is_bare {
            return self.value_column(schema, fields);
        }
        let (shape, mut row) = (&self.shape, Object::default());
        if self.decodes && !shape.has_value {
            row = Object::of_value(schema, fields, Self::CASE);
            let bystanders = BYSTANDERS.into_iter().filter(|name| !shape.is_payload(name));
            bystanders.for_each(|name| row.add(name, Column::new(&FieldType::Json), false));
        }
        let mut nested: BTreeMap<&str, Object> = BTreeMap::new();
        for (role, name) in shape.roles.iter().filter(|(role, _)| role.locates() || self.want == Want::Records) {
            let column = match role {
                Role::Value => self.value_column(schema, fields),
                _ => role_column(*role, shape, &self.options, Spelling::Text),
            };
            match name.split_once('.') {
                Some((outer, inner)) => nested.entry(outer).or_default().add(inner, column, role.locates()),
                None => row.add(name, column, role.locates()),
            }
        }
        nested.into_iter().for_each(|(name, object)| row.add(name, Column::object(object), true));
        Column::object(row)
    }

    fn push(&self, column: &mut Column, row: &[u8]) -> Result<(), String> {
        if !self.is_bare && row.trim_ascii() == b"null" {
            return Err("`null` is not a JSON object".into());
        }
        column.push_json(row)
    }

    fn salvage(&self, column: &mut Column, row: &[u8]) {
        if self.is_bare { column.push_null() } else { column.push_salvaged(row) }
    }

    fn value<'a>(&self, row: &'a [u8], _: &RecordSchema) -> Option<&'a [u8]> {
        if self.decodes { self.value_in(row) } else { None }
    }

    fn is_field(&self, name: &str) -> bool {
        self.shape.has_value || self.shape.is_payload(name)
    }

    fn fault(&self, index: usize, row: &[u8], reason: String, _: &RecordSchema) -> Fault {
        let advice = self.value_in(row).filter(|value| json::connect::is_envelope(value)).and_then(json::advice_for);
        Fault::new(index, if self.is_bare { reason } else { self.shape.blame(reason) }).suggesting(advice)
    }
}

/// `usual` is how the format spells bytes, unless the settings say.
pub(super) fn role_column(role: Role, shape: &Shape, options: &ReadOptions, usual: Spelling) -> Column {
    let spelling = options.spelling(role).unwrap_or(usual);
    // Where rows are marked as base64, the marks decide.
    let unless_marked = |mark| if shape.column(mark).is_some() { Spelling::Text } else { spelling };
    match role {
        Role::Topic => Column::new(&FieldType::String),
        Role::Partition => Column::new(&FieldType::Int32),
        Role::Offset => Column::new(&FieldType::Int64),
        Role::Timestamp => Column::new(&shape.time_type()),
        Role::Key => Column::bytes(unless_marked(Role::KeyIsBase64)),
        Role::Value => Column::bytes(unless_marked(Role::ValueIsBase64)),
        Role::KeyBase64 | Role::ValueBase64 => Column::bytes(Spelling::Base64),
        Role::KeyIsBase64 | Role::ValueIsBase64 | Role::Tombstone => Column::new(&FieldType::Bool),
        Role::Headers => Column::headers(spelling),
    }
}

/// Every part of a file looks at the file's start, so that they all agree.
fn look(input: &mut Input, is_lines: bool, rows_are_lines: bool) -> Result<(Framing, Head)> {
    let mut length = 16 << 10;
    loop {
        let bytes = input.peek(length)?;
        let is_all = bytes.len() < length || length >= MOST_RECORD_BYTES;
        let text = bytes.strip_prefix(BOM).unwrap_or(bytes).trim_ascii_start();
        let first_line = text[..memchr::memchr(b'\n', text).unwrap_or(text.len())].trim_ascii_end();
        let holds_objects = text.get(1..).is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
        let framing = match first_line {
            [b'[', ..] if (!is_lines || holds_objects) && !rows_are_lines => Framing::Array,
            b"{" => Framing::Values,
            [b'{', ..] if ignores_lines(text) => Framing::Values,
            _ => Framing::FilledLines,
        };
        let mut head = Head::default();
        let mut scanner = Scanner::new(text);
        match framing {
            Framing::Array => drop(scanner.each(|json| json.raw().map(|row| _ = head.is_decided() || head.add(row)))),
            Framing::Values => while scanner.raw().is_ok_and(|row| !head.add(row)) {},
            _ => {
                let (mut ends, mut start) = (memchr::memchr_iter(b'\n', text).chain([text.len()]), 0);
                ends.any(|end| head.add(&text[std::mem::replace(&mut start, end + 1)..end]));
            }
        }
        if is_all || head.is_decided() || (head.rows > 0 && length >= 1 << 20) {
            return Ok((framing, head));
        }
        length *= 4;
    }
}

/// Whether the first object spans lines, or shares its line with the next.
fn ignores_lines(text: &[u8]) -> bool {
    Scanner::new(text).raw().is_ok_and(|first| {
        let next = text[first.len()..].iter().find(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
        first.contains(&b'\n') || matches!(next, Some(b'{' | b','))
    })
}

impl Head {
    /// True once more rows would change nothing.
    fn add(&mut self, row: &[u8]) -> bool {
        let mut scanner = Scanner::new(row);
        let mut members = Vec::new();
        let read = match scanner.peek() {
            b'{' => scanner.each(|json| {
                let name = String::from_utf8_lossy(&json.name()?).into_owned();
                members.push(Field::new(name, outline(json.raw()?)));
                Ok(())
            }),
            b'n' | 0 => return false,
            _ => scanner.raw().map(drop),
        };
        if read.and_then(|()| scanner.end()).is_ok() {
            self.rows += 1;
            self.has_objects |= row.trim_ascii_start().starts_with(b"{");
            let is_value = |own: &Field| own.name.eq_ignore_ascii_case("value") && own.kind != FieldType::Unknown;
            self.has_value |= members.iter().any(is_value);
            merge_fields(&mut self.fields, members);
        }
        self.is_decided()
    }

    fn is_decided(&self) -> bool {
        let has_fields = || self.fields.iter().any(|field| !is_envelope(&field.name));
        self.rows > 0 && (!self.has_objects || self.has_value || has_fields())
    }

    fn members_of(&self, name: &str) -> Option<&Vec<Field>> {
        match &self.fields.iter().find(|field| field.name == name)?.kind {
            FieldType::Struct(members) => Some(members),
            _ => None,
        }
    }
}

/// A type that is exact only as far as the shape of a file depends on it: an object has its members' names.
fn outline(text: &[u8]) -> FieldType {
    let (mut json, mut members) = (Scanner::new(text), Vec::new());
    match json.peek() {
        b'{' => {
            _ = json.each(|json| {
                members.push(Field::new(String::from_utf8_lossy(&json.name()?), FieldType::Unknown));
                json.raw().map(drop)
            });
            FieldType::Struct(members)
        }
        b'"' => FieldType::String,
        b'n' => FieldType::Unknown,
        _ => FieldType::Json,
    }
}

impl JsonFile {
    /// The value's fields, out of the decoded rows.
    fn value_of(&self, columns: &StructArray) -> Result<Option<ArrayRef>> {
        let (rows, fields) = (&self.rows.layout, self.rows.fields());
        if !rows.decodes {
            return Ok(None);
        }
        if let Some(name) = rows.shape.column(Role::Value) {
            return Ok(columns.column_by_name(name).cloned());
        }
        let own = columns.columns()[..fields.len()].to_vec();
        let value = StructArray::try_new_with_length(arrow_fields(fields), own, None, columns.len());
        Ok(Some(Arc::new(value.map_err(arrow_bug)?)))
    }
}

impl Tables for JsonFile {
    fn shape(&self) -> &Shape {
        &self.rows.layout.shape
    }

    fn is_empty(&self) -> bool {
        self.is_empty
    }

    fn next(&mut self, _: &RecordSchema) -> Result<Option<Table>> {
        let mut faults = Vec::new();
        self.rows.refresh();
        let size = BatchSize::of(self.rows.fields());
        let push = |text: &[u8], rows: &[Range<usize>]| self.rows.push(text, rows, &mut faults);
        let Some(marks) = self.frames.batch_in_groups(size, push)? else { return Ok(None) };
        let rows = self.rows.finish().map_err(|reason| Error::data(format!("{}: {reason}", self.name)))?;
        let columns = match self.rows.layout.is_bare {
            true => StructArray::try_from(vec![("value", rows)]).map_err(arrow_bug)?,
            false => rows.as_struct().clone(),
        };
        let decoded = self.value_of(&columns)?.map(|value| (value, self.rows.fields().clone()));
        Ok(Some(Table { columns, decoded, faults, marks }))
    }

    fn has_failed(&self) -> bool {
        self.frames.has_failed()
    }

    fn take_unknown(&mut self) -> Vec<String> {
        if self.rows.layout.is_bare { Vec::new() } else { self.rows.take_unknown() }
    }

    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        let (rows, mut outcome) = (&self.rows.layout, Ok(()));
        let mut add = |row: &[u8]| {
            let Some(text) = rows.value_in(row).filter(|_| outcome.is_ok()) else { return };
            match infer(text) {
                Ok(FieldType::Struct(mut fields)) if !rows.has_envelopes => {
                    fields.retain(|field| rows.is_field(&field.name));
                    sample.add_guessed(fields);
                }
                Ok(FieldType::Unknown) | Err(_) => {}
                Ok(_) => {
                    let is_marked = rows.shape.column(Role::ValueIsBase64).and_then(|name| member(row, name));
                    let spelling = match is_marked {
                        Some(b"true") => Spelling::Base64,
                        _ => rows.options.spelling(Role::Value).unwrap_or(Spelling::Text),
                    };
                    let spelled = Scanner::new(text).string().and_then(|text| Ok(spelling.decode(&text)?.into_owned()));
                    outcome = sample.add_message(spelled.as_deref().unwrap_or(text), None, schema);
                }
            }
        };
        for _ in 0..SAMPLED_BATCHES {
            self.frames.batch(BatchSize::of(&[]), &mut add)?;
        }
        outcome
    }

    fn progress(&self, position: Position) -> Option<f64> {
        self.frames.progress(&self.part, position)
    }
}
