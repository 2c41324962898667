//! CSV files, whose cells are read straight into the schema's types.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StructArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::conform::conform_struct;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::fields::Fields;
use hybrid_source_records::json::{Column, Spelling, infer_cell, widen_for_cell};
use hybrid_source_records::limits::BATCH_BYTES;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::time::parse_time;
use hybrid_source_records::types::{BatchSize, Field, FieldType, MOST_FIELDS};
use hybrid_source_records::{RecordSchema, arrow_bug};

use super::csv_dialect::Dialect;
use super::csv_rows::{Row, Rows};
use super::input::{Input, is_text};
use super::json::role_column;
use super::shape::{Role, Shape};
use super::{Kind, Mark, ReadOptions, Request, Table, Tables, Want, Wrapping, envelope};
use crate::store::Object;

/// As Hive, MySQL and PostgreSQL write a null.
const USUAL_NULL: &str = "\\N";
/// Snowflake's, and those that people choose.
const OTHER_NULLS: [&str; 7] = ["\\\\N", "NULL", "null", "NA", "N/A", "#N/A", "None"];

struct CsvFile {
    name: String,
    rows: Rows,
    shape: Shape,
    names: Vec<String>,
    options: ReadOptions,
    want: Want,
    /// How it spells bytes, unless the settings say.
    spelling: Spelling,
    decimal_comma: bool,
    is_padded: bool,
    /// The rows of the last batch, whose buffers the next one uses again.
    batch: Vec<Row>,
    failure: Option<Error>,
}

/// What one of the file's columns is read into.
struct Cells {
    /// Its place in a row.
    index: usize,
    /// The name of its field, or for a role its own.
    name: String,
    role: Option<Role>,
    column: Column,
}

/// `usual` is the delimiter that the format's name promises.
pub(super) fn open(input: Input, request: &Request<'_>, usual: Option<u8>) -> Result<Box<dyn Tables>> {
    let (object, wrapping) = (&input.object.clone(), request.options.wrapping);
    let is_aiven = wrapping == Wrapping::Aiven;
    let header = request.options.header.clone().or(is_aiven.then(|| vec!["value".into()]));
    if is_aiven && header.as_deref().is_some_and(|names| names == ["value"]) {
        return Ok(Box::new(super::text::open(input, &Kind::Csv, request)?));
    }
    if wrapping == Wrapping::Lenses && header.is_none() {
        return Err(Error::config(format!("{} may have no header: Lenses writes one only if asked", object.name()))
            .with_help(
                "name the columns, as in header = [\"id\", \"name\"]; a first row that has these names is passed over",
            ));
    }
    let mut input = input.into_text()?;
    let head = input.peek(256 << 10)?;
    if super::console::is_labelled(head) {
        return Err(Error::config(format!("{} has the labels of kafka-console-consumer", object.name()))
            .with_help("set format = \"console\""));
    }
    let mut dialect = Dialect::of(head, request.options.delimiter.or(is_aiven.then_some(b',')), usual);
    match header {
        Some(names) => dialect.name_columns(names, !is_aiven),
        None => check_header(&dialect, object, request.schema)?,
    }
    let line_break = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
    let Dialect { mut names, delimiter, body, is_padded, .. } = dialect;
    let start = match request.from.mark {
        Mark { byte: 0, .. } => {
            Mark { byte: body as u64, line: memchr::memchr_iter(line_break, &head[..body]).count() as u64 }
        }
        mark => mark,
    };
    while names.last().is_some_and(String::is_empty) {
        names.pop();
    }
    check_names(&mut names).map_err(|reason| Error::data(format!("{}: {reason}", object.name())))?;
    let columns: Vec<_> = names.iter().map(|name| Field::new(name, FieldType::Unknown)).collect();
    let keeps_blank_rows = is_aiven || wrapping == Wrapping::Lenses;
    Ok(Box::new(CsvFile {
        name: object.name().into(),
        shape: request.shape(object, &columns, false)?,
        rows: Rows::new(object, input.content_from(start.byte)?, start, delimiter, line_break)
            .keep_blank_rows(keeps_blank_rows),
        names,
        options: request.options.clone(),
        want: request.want,
        spelling: if is_aiven { Spelling::Base64 } else { Spelling::Text },
        decimal_comma: delimiter == b';',
        is_padded,
        batch: Vec::new(),
        failure: None,
    }))
}

/// A row of data must not be taken for the header.
fn check_header(dialect: &Dialect, object: &Object, schema: &RecordSchema) -> Result<()> {
    let (file, names) = (object.name(), dialect.names.join(", "));
    if !is_text(names.as_bytes()) {
        return Err(object.io_error("it is not text").with_help("save it as CSV in UTF-8"));
    }
    if names.contains(char::REPLACEMENT_CHARACTER) {
        return Err(object.io_error("its header is not UTF-8").with_help("save it as CSV in UTF-8"));
    }
    if let Some(first) = &dialect.may_be_one_column {
        let doubt = format!("`{first}` could be the header of one column, or a title above `{names}`");
        return Err(object.io_error(doubt).with_help("set the source's `delimiter`"));
    }
    if dialect.titles > 0 && schema.notes().is_new("csv titles") {
        tracing::warn!("{file}: took the {} rows above `{names}` for a title", dialect.titles);
    }
    let is_data = |name: &String| infer_cell(&with_point(name.as_bytes())).is_number() || parse_time(name).is_ok();
    if dialect.names.iter().take(MOST_FIELDS).any(|name| is_data(name) && !schema.declares(name)) {
        return Err(object
            .io_error(format!("it may have no header: its first row, `{names}`, looks like data"))
            .with_help("name the columns in the source's `header`; a first row that has those names is passed over"));
    }
    Ok(())
}

fn check_names(names: &mut [String]) -> Result<(), String> {
    if names.len() > MOST_FIELDS {
        return Err(format!("it has more than the limit of {MOST_FIELDS} columns"));
    }
    let mut seen = std::collections::HashSet::new();
    for (index, name) in names.iter_mut().enumerate() {
        if name.is_empty() {
            *name = format!("column_{}", index + 1);
        }
        if !seen.insert(name.clone()) {
            return Err(format!(
                "its header names `{name}` twice; if it has no header, name the columns in the source's `header`"
            ));
        }
    }
    Ok(())
}

impl CsvFile {
    fn has_fields(&self, schema: &RecordSchema) -> bool {
        self.want == Want::Records && !self.shape.has_value && schema.is_decoded()
    }

    /// The place among `fields` of the one that a column fills. People type headers, so any letter case will do.
    fn field_of(&self, name: &str, fields: &[Field]) -> Option<usize> {
        let is_alike = |field: &Field| field.name.eq_ignore_ascii_case(name) && !self.names.contains(&field.name);
        fields.iter().position(|field| field.name == name).or_else(|| fields.iter().position(is_alike))
    }

    fn columns(&self, fields: &[Field], schema: &RecordSchema) -> Vec<Cells> {
        let mut columns = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            let role = self.shape.roles.iter().find(|(_, column)| column == name).map(|(role, _)| *role);
            if let Some(role) = role.filter(|role| role.locates() || self.want == Want::Records) {
                let column = role_column(role, &self.shape, &self.options, self.spelling);
                columns.push(Cells { index, name: name.clone(), role: Some(role), column });
            }
            let is_field = self.has_fields(schema) && (self.shape.is_payload(name) || schema.is_declared(name));
            if let Some(field) = self.field_of(name, fields).filter(|_| is_field).map(|place| &fields[place]) {
                let column = Column::of(&field.kind, schema.rules(&field.name));
                columns.push(Cells { index, name: field.name.clone(), role: None, column });
            }
        }
        columns
    }

    fn check_cells(&self, row: &Row) -> Result<(), String> {
        let width = self.names.len();
        if row.is_misquoted {
            return Err("text follows a closing quote; put the whole cell in quotes, and double those inside it".into());
        }
        if row.cells.len() < width || row.cells.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.cells.len()));
        }
        Ok(())
    }

    /// A cell as a column of type `kind` takes it. `None` is null.
    fn cell<'a>(&self, row: &'a Row, index: usize, kind: &FieldType) -> Option<Cow<'a, [u8]>> {
        let text = &row.cells[index];
        let text = text.strip_prefix(b" ").filter(|_| self.is_padded && index > 0).unwrap_or(text);
        let is_bare = row.quoted.get(index) != Some(&true);
        if is_bare && (text.is_empty() || text == self.options.null.as_deref().unwrap_or(USUAL_NULL).as_bytes()) {
            return None;
        }
        match kind {
            FieldType::String | FieldType::Bytes => Some(text.into()),
            _ if text.trim_ascii().is_empty() => None,
            kind if self.decimal_comma && (kind.is_number() || *kind == FieldType::Unknown) => Some(with_point(text)),
            _ => Some(text.into()),
        }
    }

    /// With `salvaging`, only the cells that say where the record is from.
    fn push(&self, row: &Row, columns: &mut [Cells], salvaging: bool) -> Result<(), String> {
        self.check_cells(row)?;
        for Cells { index, role, column, .. } in columns {
            let is_wanted = !salvaging || role.is_some_and(Role::locates);
            match self.cell(row, *index, column.kind()).filter(|_| is_wanted) {
                Some(cell) => column
                    .push_cell(&cell)
                    .map_err(|reason| self.shape.blame(format!("field `{}`: {reason}", self.names[*index])))?,
                None => column.push_null(),
            }
        }
        Ok(())
    }

    /// A refused row may have a marker for null in a column of another type than text.
    fn advice_for_null(&self, row: &Row, columns: &[Cells]) -> Option<String> {
        let typed = columns.iter().filter(|cells| !matches!(cells.column.kind(), FieldType::String | FieldType::Bytes));
        let mut cells = typed.filter_map(|cells| row.cells.get(cells.index));
        let marker = cells.find_map(|cell| OTHER_NULLS.into_iter().find(|marker| marker.as_bytes() == cell))?;
        self.options.null.is_none().then(|| format!("if `{marker}` stands for null, set null = {marker:?}"))
    }

    fn decode(&self, rows: &[Row], columns: &mut [Cells]) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let Err(reason) = self.push(row, columns, false) else { continue };
            faults.push(Fault::new(index, reason).mended_by(self.advice_for_null(row, columns)));
            columns.iter_mut().for_each(|cells| cells.column.truncate(index));
            if self.push(row, columns, true).is_err() {
                for Cells { column, .. } in &mut *columns {
                    column.truncate(index);
                    column.push_null();
                }
            }
        }
        faults
    }

    /// Adds a field for each column that has none, and widens the others to hold the rows that were refused.
    fn widen(&self, fields: &mut Vec<Field>, rows: &[Row], faults: &[Fault], schema: &RecordSchema) {
        for (index, name) in self.names.iter().enumerate().filter(|(_, name)| self.shape.is_payload(name)) {
            let (field, telling): (_, Vec<_>) = match self.field_of(name, fields) {
                Some(place) if schema.is_declared(&fields[place].name) => continue,
                Some(place) => (&mut fields[place], faults.iter().map(|fault| &rows[fault.row]).collect()),
                None => (fields.push_mut(Field::new(name, FieldType::Unknown)), rows.iter().collect()),
            };
            for row in telling.into_iter().filter(|row| self.check_cells(row).is_ok()) {
                if let Some(cell) = self.cell(row, index, &field.kind) {
                    widen_for_cell(&mut field.kind, &cell, schema);
                }
            }
            if field.kind == FieldType::Unknown {
                field.kind = FieldType::String;
            }
        }
    }

    /// Reads the rows into the narrowest fields that hold them.
    fn decode_growing(&self, rows: &[Row], schema: &RecordSchema) -> Result<(Vec<Cells>, Vec<Fault>, Fields)> {
        let mut fields = schema.value_fields();
        loop {
            let mut columns = self.columns(&fields, schema);
            let faults = self.decode(rows, &mut columns);
            let lacks_a_field = |name: &String| self.shape.is_payload(name) && self.field_of(name, &fields).is_none();
            let may_grow = self.has_fields(schema) && schema.infers();
            if !may_grow || (faults.is_empty() && !self.names.iter().any(lacks_a_field)) {
                return Ok((columns, faults, fields));
            }
            let wider = schema.widen(|fields| self.widen(fields, rows, &faults, schema));
            if Arc::ptr_eq(&wider, &fields) {
                return Ok((columns, faults, fields));
            }
            if schema.is_fixed() {
                return Err(Fault::outgrown(0, &fields, &wider).error(&self.name));
            }
            fields = wider;
        }
    }

    /// Fills the front of `batch`. Gives where each row begins, and then where the last ends.
    fn read_rows(&mut self, size: BatchSize) -> Vec<Mark> {
        let (mut marks, first, mut end) = (Vec::new(), self.rows.mark, self.rows.mark);
        while marks.len() < size.rows && end.byte - first.byte < size.bytes as u64 {
            self.batch.resize_with(self.batch.len().max(marks.len() + 1), Row::default);
            let row = &mut self.batch[marks.len()];
            if let stopped @ (Ok(false) | Err(_)) = self.rows.read(row) {
                self.failure = stopped.err();
                break;
            }
            marks.push(row.begins);
            end = self.rows.mark;
        }
        marks.push(end);
        marks
    }
}

fn table_of<'a>(columns: impl Iterator<Item = &'a mut Cells>, rows: usize) -> Result<StructArray> {
    let finish = |cells: &mut Cells| Ok((cells.column.kind().arrow_field(&cells.name), cells.column.finish()?));
    let (fields, columns): (Vec<_>, Vec<ArrayRef>) =
        columns.map(finish).collect::<Result<_, String>>().map_err(Error::data)?;
    StructArray::try_new_with_length(fields.into(), columns, None, rows).map_err(arrow_bug)
}

impl Tables for CsvFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let marks = self.read_rows(BatchSize::of(&schema.value_fields()));
        let rows = marks.len() - 1;
        if rows == 0 {
            return self.failure.take().map_or(Ok(None), Err);
        }
        // Such a header is more likely a row of data than a new kind of record.
        if self.has_fields(schema) && !schema.knows_any(self.names.iter().map(String::as_str)) {
            let names = self.names.join(", ");
            return Err(Error::data(format!("{}: none of its columns ({names}) is a field of the schema", self.name)));
        }
        let (mut cells, faults, fields) = self.decode_growing(&self.batch[..rows], schema)?;
        let columns = table_of(cells.iter_mut().filter(|cells| cells.role.is_some()), rows)?;
        let mut decoded = None;
        if self.has_fields(schema) {
            let own = table_of(cells.iter_mut().filter(|cells| cells.role.is_none()), rows)?;
            decoded = Some((conform_struct(&own, &fields).map_err(Error::data)?, fields));
        }
        // One long row would otherwise keep its buffer for as long as the file is open.
        self.batch.retain(|row| row.cells.as_slice().len() < 4 << 10);
        Ok(Some(Table { columns, decoded, faults, marks }))
    }

    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        if self.shape.has_value {
            return self
                .next(schema)?
                .map_or(Ok(()), |table| envelope::sample_table(&table.columns, &self.shape, sample, schema));
        }
        let (mut kinds, mut row) = (vec![FieldType::Unknown; self.names.len()], Row::default());
        while self.rows.mark.byte < 4 * BATCH_BYTES as u64 && self.rows.read(&mut row)? {
            for (index, kind) in kinds.iter_mut().enumerate().filter(|_| row.cells.len() >= self.names.len()) {
                if let Some(cell) = self.cell(&row, index, &FieldType::Unknown) {
                    *kind = kind.clone().merge(infer_cell(&cell));
                }
            }
        }
        let fields = self.names.iter().zip(kinds).map(|(name, kind)| Field::new(name, kind));
        sample.add_cells(fields.filter(|field| self.shape.is_payload(&field.name)).collect());
        Ok(())
    }
}

/// Where semicolons separate cells, a comma marks decimals.
fn with_point(text: &[u8]) -> Cow<'_, [u8]> {
    match text.contains(&b',') && !text.contains(&b'.') {
        true => text.iter().map(|&byte| if byte == b',' { b'.' } else { byte }).collect(),
        false => text.into(),
    }
}
