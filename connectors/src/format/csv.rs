use std::borrow::Cow;
use std::io::{self, Read};

use arrow::array::StructArray;
use csv::ByteRecord;
use hybrid_source::{Error, Result};

use super::csv_dialect::{Dialect, builder, is_blank};
use super::input::{Content, Input};
use super::json::role_column;
use super::shape::{Role, Shape, Wrapping};
use super::{Mark, Request, Table, Tables, Want, envelope};
use crate::RecordSchema;
use crate::json::{Column, Spelling};
use crate::limits::{BATCH_BYTES, BATCH_ROWS, MOST_RECORD_BYTES, too_long};
use crate::record::assemble::Fault;
use crate::record::batch::arrow_bug;
use crate::record::sample::Sample;
use crate::record::types::{Field, FieldType, MOST_FIELDS};
use crate::store::Object;

struct CsvFile {
    object: Object,
    reader: csv::Reader<Metered>,
    start: Mark,
    shape: Shape,
    names: Vec<String>,
    /// One for each name, if it is wanted.
    columns: Vec<Option<Cells>>,
    decimal_comma: bool,
    keeps_blank_rows: bool,
    ends_lines_with_lf: bool,
    failure: Option<Error>,
}

struct Cells {
    column: Column,
    is_number: bool,
    locates: bool,
}

/// Stops a row that never ends.
struct Metered {
    content: Content,
    since_row: usize,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_row > MOST_RECORD_BYTES {
            return Err(io::Error::other(too_long()));
        }
        self.content.read(buffer).inspect(|length| self.since_row += length)
    }
}

/// Follows the content. If a quote is left open, it ends up in that cell instead of in a row of its own.
const SENTINEL: &[u8] = b"\n\0end\0";

pub(super) fn open(object: &Object, request: &Request<'_>, delimiter: Option<u8>) -> Result<Box<dyn Tables>> {
    let is_aiven = request.options.wrapping == Wrapping::Aiven;
    let spelling = request.options.spelling.unwrap_or(if is_aiven { Spelling::Base64 } else { Spelling::Text });
    let header = request.options.header.clone().or(is_aiven.then(|| vec!["value".into()]));
    if is_aiven && header.as_deref().is_some_and(|names| names == ["value"]) {
        return Ok(Box::new(super::text::open(object, request, spelling)?));
    }
    let mut input = Input::open(object)?.into_text()?;
    let head = input.peek(256 << 10)?;
    let mut dialect = Dialect::of(head, delimiter.or(is_aiven.then_some(b',')));
    match header {
        Some(names) => (dialect.names, dialect.body) = (names, 0),
        None if dialect.titles > 0 && request.schema.notes().is_new("csv titles") => {
            tracing::warn!(
                "{}: took the {} rows above `{}` for a title",
                object.name(),
                dialect.titles,
                dialect.names.join(", ")
            );
        }
        None => {}
    }
    let ends_lines_with_lf = !head.contains(&b'\r');
    let Dialect { mut names, delimiter, body, .. } = dialect;
    let start = match request.from.mark {
        Mark { byte: 0, .. } => {
            Mark { byte: body as u64, line: memchr::memchr_iter(b'\n', &head[..body]).count() as u64 }
        }
        mark => mark,
    };
    while names.last().is_some_and(String::is_empty) {
        names.pop();
    }
    check_names(&mut names).map_err(|reason| Error::data(format!("{}: {reason}", object.name())))?;
    let shape = request.shape(object, &names, false)?;
    let cells = |name: &String| {
        let fields = request.schema.value_fields();
        let field = fields
            .iter()
            .find(|field| field.name == *name)
            .or(fields.iter().find(|field| field.name.eq_ignore_ascii_case(name)));
        let role = shape.roles.iter().find(|(_, column)| column == name).map(|(role, _)| *role);
        let locates = role.is_some_and(Role::locates);
        let column = match (role, field) {
            _ if request.want == Want::Positions && !locates => return None,
            (Some(role), _) => role_column(role, spelling),
            (None, Some(field)) => Column::new(&field.kind),
            (None, None) => Column::bytes(Spelling::Text),
        };
        Some(Cells { column, is_number: role.is_none() && field.is_some_and(|field| field.kind.is_number()), locates })
    };
    let columns = names.iter().map(cells).collect();
    let content = Metered { content: Box::new(input.content_from(start.byte)?.chain(SENTINEL)), since_row: 0 };
    let reader = builder(delimiter).from_reader(content);
    let (object, decimal_comma) = (object.clone(), delimiter == b';');
    Ok(Box::new(CsvFile {
        object,
        reader,
        start,
        shape,
        names,
        columns,
        decimal_comma,
        keeps_blank_rows: is_aiven,
        ends_lines_with_lf,
        failure: None,
    }))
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
    fn mark(&self) -> Mark {
        let position = self.reader.position();
        Mark { byte: self.start.byte + position.byte(), line: self.start.line + position.line() - 1 }
    }

    /// Gives where the row begins.
    fn row(&mut self, row: &mut ByteRecord) -> Result<Option<Mark>> {
        loop {
            let before = self.mark();
            let failed = |object: &Object, reason: &dyn std::fmt::Display| {
                object.io_error(format!("from line {} on: {reason}", before.line + 1))
            };
            if !self.reader.read_byte_record(row).map_err(|error| failed(&self.object, &error))?
                || row.as_slice() == &SENTINEL[1..]
            {
                return Ok(None);
            }
            if row.as_slice().ends_with(SENTINEL) {
                return Err(failed(&self.object, &"a quote is never closed"));
            }
            if self.keeps_blank_rows || !is_blank(row) {
                self.reader.get_mut().since_row = 0;
                return Ok(Some(before));
            }
        }
    }

    fn push(&mut self, row: &ByteRecord, salvaging: bool) -> Result<(), String> {
        let width = self.names.len();
        if row.len() < width || row.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.len()));
        }
        for ((cells, name), text) in self.columns.iter_mut().zip(&self.names).zip(row) {
            let Some(Cells { column, is_number, locates }) = cells else { continue };
            match text.is_empty() || (*is_number && text.trim_ascii().is_empty()) || (salvaging && !*locates) {
                true => column.push_null(),
                false => {
                    let text = if *is_number && self.decimal_comma { with_point(text) } else { text.into() };
                    column.push_text(&text).map_err(|reason| format!("field `{name}`: {reason}"))?;
                }
            }
        }
        Ok(())
    }

    fn wanted(&mut self) -> impl Iterator<Item = &mut Column> {
        self.columns.iter_mut().flatten().map(|cells| &mut cells.column)
    }
}

impl Tables for CsvFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    fn next(&mut self) -> Result<Option<Table>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut marks, mut faults, mut row) = (Vec::new(), Vec::new(), ByteRecord::new());
        let (first, mut end) = (self.mark(), self.mark());
        while marks.len() < BATCH_ROWS && end.byte - first.byte < BATCH_BYTES as u64 {
            let mark = match self.row(&mut row) {
                Ok(Some(mark)) => mark,
                other => {
                    self.failure = other.err();
                    break;
                }
            };
            let (index, mut line) = (marks.len(), None);
            end = self.mark();
            if let Err(reason) = self.push(&row, false) {
                faults.push(Fault { row: index, reason });
                self.wanted().for_each(|column| column.truncate(index));
                if self.push(&row, true).is_err() {
                    self.wanted().for_each(|column| column.truncate(index));
                    self.wanted().for_each(Column::push_null);
                }
                // The parser passes over empty lines and leaves CRLF half read, so count back from the row's end.
                let inside = memchr::memchr_iter(b'\n', row.as_slice()).count() as u64;
                line = Some((end.line - inside).saturating_sub(u64::from(self.ends_lines_with_lf)).max(mark.line));
            }
            marks.push(Mark { line: line.unwrap_or(mark.line), ..mark });
        }
        if marks.is_empty() {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let named =
            self.names.iter().zip(&mut self.columns).filter_map(|(name, cells)| Some((name.as_str(), cells.as_mut()?)));
        let columns: Vec<_> = named
            .map(|(name, cells)| Ok((name, cells.column.finish()?)))
            .collect::<Result<_, String>>()
            .map_err(Error::data)?;
        let columns = match columns.is_empty() {
            true => StructArray::new_empty_fields(marks.len(), None),
            false => StructArray::try_from(columns).map_err(arrow_bug)?,
        };
        marks.push(end);
        Ok(Some(Table { columns, faults, marks }))
    }

    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        if self.shape.has_value {
            return self
                .next()?
                .map_or(Ok(()), |table| envelope::sample_table(&table.columns, &self.shape, sample, schema));
        }
        let (mut kinds, mut row) = (vec![FieldType::Unknown; self.names.len()], ByteRecord::new());
        while self.mark().byte < 4 * BATCH_BYTES as u64 && self.row(&mut row)?.is_some() {
            for (kind, cell) in kinds.iter_mut().zip(&row).filter(|_| row.len() >= self.names.len()) {
                *kind = kind.clone().merge(infer_cell(cell, self.decimal_comma));
            }
        }
        let field =
            |(name, kind)| Field::new(name, if matches!(kind, FieldType::Json) { FieldType::String } else { kind });
        sample.add_fields(
            self.names.iter().zip(kinds).filter(|(name, _)| self.shape.is_payload(name)).map(field).collect(),
        );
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

/// A number with a leading zero or too many digits is a code, so it stays a string.
pub(super) fn infer_cell(text: &[u8], decimal_comma: bool) -> FieldType {
    let text = if decimal_comma { with_point(text.trim_ascii()) } else { text.trim_ascii().into() };
    match text.first() {
        None => FieldType::Unknown,
        _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => FieldType::Bool,
        Some(b'-' | b'0'..=b'9') => match crate::json::infer(&text) {
            Ok(kind @ (FieldType::Int64 | FieldType::Float64)) => kind,
            _ => FieldType::String,
        },
        _ => FieldType::String,
    }
}
