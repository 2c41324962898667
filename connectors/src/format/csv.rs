use std::borrow::Cow;

use arrow::array::StructArray;
use hybrid_source::{Error, Result};

use super::csv_dialect::Dialect;
use super::csv_rows::{Row, Rows};
use super::input::{Input, is_text};
use super::json::role_column;
use super::shape::{Role, Shape, Wrapping};
use super::{Mark, Request, Table, Tables, Want, envelope};
use crate::RecordSchema;
use crate::json::{Column, Spelling};
use crate::limits::{BATCH_BYTES, BATCH_ROWS};
use crate::record::assemble::Fault;
use crate::record::batch::arrow_bug;
use crate::record::sample::Sample;
use crate::record::time::parse_time;
use crate::record::types::{Field, FieldType, MOST_FIELDS};
use crate::store::Object;

struct CsvFile {
    rows: Rows,
    shape: Shape,
    names: Vec<String>,
    /// One for each name, if it is wanted.
    columns: Vec<Option<Cells>>,
    decimal_comma: bool,
    is_padded: bool,
    failure: Option<Error>,
}

struct Cells {
    column: Column,
    role: Option<Role>,
}

/// `usual` is the delimiter that the format's name promises.
pub(super) fn open(object: &Object, request: &Request<'_>, usual: Option<u8>) -> Result<Box<dyn Tables>> {
    let is_aiven = request.options.wrapping == Wrapping::Aiven;
    let spelling = request.options.spelling.unwrap_or(if is_aiven { Spelling::Base64 } else { Spelling::Text });
    let header = request.options.header.clone().or(is_aiven.then(|| vec!["value".into()]));
    if is_aiven && header.as_deref().is_some_and(|names| names == ["value"]) {
        return Ok(Box::new(super::text::open(object, request, spelling)?));
    }
    let mut input = Input::open(object)?.into_text()?;
    let head = input.peek(256 << 10)?;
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
            (Some(role), _) => role_column(role, &shape, spelling),
            (None, Some(field)) => Column::new(&field.kind),
            (None, None) => Column::bytes(Spelling::Text),
        };
        Some(Cells { column, role })
    };
    let columns = names.iter().map(cells).collect();
    let rows =
        Rows::new(object, input.content_from(start.byte)?, start, delimiter, line_break).keep_blank_rows(is_aiven);
    Ok(Box::new(CsvFile { rows, shape, names, columns, decimal_comma: delimiter == b';', is_padded, failure: None }))
}

/// Says so wherever a row of data could be taken for a title or a header.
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
    let is_data = |name: &String| infer_cell(name.as_bytes(), true).is_number() || parse_time(name).is_ok();
    if dialect.names.iter().take(MOST_FIELDS).any(is_data) && schema.notes().is_new("csv header") {
        tracing::warn!("{file} may have no header, but `{names}` is taken for one; if it is data, set `header`");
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
    fn push(&mut self, row: &Row, salvaging: bool) -> Result<(), String> {
        let width = self.names.len();
        if row.is_misquoted {
            return Err("text follows a closing quote; put the whole cell in quotes, and double those inside it".into());
        }
        if row.cells.len() < width || row.cells.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {} cells, and the header has {width}", row.cells.len()));
        }
        for (index, ((cells, name), text)) in self.columns.iter_mut().zip(&self.names).zip(&row.cells).enumerate() {
            let Some(Cells { column, role }) = cells else { continue };
            let text = text.strip_prefix(b" ").filter(|_| self.is_padded && index > 0).unwrap_or(text);
            let is_null = match column.kind() {
                _ if salvaging && !role.is_some_and(Role::locates) => true,
                FieldType::String | FieldType::Bytes => text.is_empty() && row.quoted.get(index) != Some(&true),
                _ => text.trim_ascii().is_empty(),
            };
            if is_null {
                column.push_null();
                continue;
            }
            let has_comma = self.decimal_comma && role.is_none() && column.kind().is_number();
            let text = if has_comma { with_point(text) } else { text.into() };
            column.push_text(&text).map_err(|reason| self.shape.blame(format!("field `{name}`: {reason}")))?;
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
        let (mut marks, mut faults, mut row) = (Vec::new(), Vec::new(), Row::default());
        let (first, mut end) = (self.rows.mark, self.rows.mark);
        while marks.len() < BATCH_ROWS && end.byte - first.byte < BATCH_BYTES as u64 {
            if let stopped @ (Ok(false) | Err(_)) = self.rows.read(&mut row) {
                self.failure = stopped.err();
                break;
            }
            let index = marks.len();
            if let Err(reason) = self.push(&row, false) {
                faults.push(Fault { row: index, reason });
                self.wanted().for_each(|column| column.truncate(index));
                if self.push(&row, true).is_err() {
                    self.wanted().for_each(|column| column.truncate(index));
                    self.wanted().for_each(Column::push_null);
                }
            }
            marks.push(row.begins);
            end = self.rows.mark;
        }
        if marks.is_empty() {
            return self.failure.take().map_or(Ok(None), Err);
        }
        let named =
            self.names.iter().zip(&mut self.columns).filter_map(|(name, cells)| Some((name.as_str(), cells.as_mut()?)));
        let (fields, columns): (Vec<_>, Vec<_>) = named
            .map(|(name, cells)| Ok((cells.column.kind().arrow_field(name), cells.column.finish()?)))
            .collect::<Result<_, String>>()
            .map_err(Error::data)?;
        let columns = StructArray::try_new_with_length(fields.into(), columns, None, marks.len()).map_err(arrow_bug)?;
        marks.push(end);
        Ok(Some(Table { columns, faults, marks }))
    }

    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        if self.shape.has_value {
            return self
                .next()?
                .map_or(Ok(()), |table| envelope::sample_table(&table.columns, &self.shape, sample, schema));
        }
        let (mut kinds, mut row) = (vec![FieldType::Unknown; self.names.len()], Row::default());
        while self.rows.mark.byte < 4 * BATCH_BYTES as u64 && self.rows.read(&mut row)? {
            for (kind, cell) in kinds.iter_mut().zip(&row.cells).filter(|_| row.cells.len() >= self.names.len()) {
                *kind = kind.clone().merge(infer_cell(cell, self.decimal_comma));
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
