//! What `kafka-console-consumer` prints: labelled cells, and then the headers, the key and the value.
//!
//! ```text
//! CreateTime:1767607200000<tab>Partition:0<tab>Offset:41<tab>trace:a1<tab>u7<tab>{"id":41}
//! ```
//!
//! Nothing is escaped, so a whole file is checked for a value with a newline or a tab before a row goes out.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, Int64Builder, StructArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::json::Headers;
use hybrid_source_records::types::BatchSize;
use hybrid_source_records::{RecordSchema, arrow_bug};

use super::frames::{Frames, Framing};
use super::input::Input;
use super::shape::{Role, Shape};
use super::{Position, Request, Table, Tables};
use crate::store::Object;

const LABELS: [(&str, Option<Role>); 7] = [
    ("CreateTime:", Some(Role::Timestamp)),
    ("LogAppendTime:", Some(Role::Timestamp)),
    ("NO_TIMESTAMP", None),
    ("Partition:", Some(Role::Partition)),
    ("Offset:", Some(Role::Offset)),
    ("Delivery:", None),
    ("Epoch:", None),
];
const NUMBERED: [Role; 3] = [Role::Timestamp, Role::Partition, Role::Offset];
const NULL: &[u8] = b"null";
const NO_HEADERS: &[u8] = b"NO_HEADERS";
const NAME_THE_CELLS: &str =
    "name the cells after the labels: set header = [\"headers\", \"key\", \"value\"], less those that were not printed";

pub(super) struct ConsoleFile {
    object: Object,
    frames: Frames,
    shape: Shape,
    /// Those after the labels. The value is the last.
    cells: Vec<Role>,
    /// The user has named them, so any further tab is in the value.
    are_named: bool,
}

#[derive(Default)]
struct Line<'a> {
    /// For each of [`NUMBERED`].
    numbers: [Option<i64>; 3],
    rest: &'a [u8],
}

impl<'a> Line<'a> {
    /// `None` unless it has a partition and an offset.
    fn parse(text: &'a [u8]) -> Option<Self> {
        let mut line = Self { rest: text, ..Self::default() };
        for (label, role) in LABELS {
            let Some(labelled) = line.rest.strip_prefix(label.as_bytes()) else { continue };
            let Some(tab) = memchr::memchr(b'\t', labelled) else { continue };
            if let Some(place) = NUMBERED.iter().position(|numbered| Some(*numbered) == role) {
                line.numbers[place] = Some(str::from_utf8(&labelled[..tab]).ok()?.parse().ok()?);
            }
            line.rest = &labelled[tab + 1..];
        }
        line.numbers[1].and(line.numbers[2]).map(|_| line)
    }

    fn cells(&self, most: usize) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.rest.splitn(most, |&byte| byte == b'\t')
    }
}

pub(super) fn is_labelled(head: &[u8]) -> bool {
    Line::parse(head).is_some()
}

pub(super) fn open(mut input: Input, request: &Request<'_>) -> Result<ConsoleFile> {
    let object = input.object.clone();
    let head = input.peek(1 << 20)?;
    let first = Line::parse(&head[..memchr::memchr(b'\n', head).unwrap_or(head.len())]).ok_or_else(|| {
        object.io_error("its first line has no partition and offset").with_help(
            "print it with --property print.partition=true --property print.offset=true, and the default separators",
        )
    })?;
    let cells = match &request.options.header {
        Some(names) => named_cells(names),
        None => guessed_cells(&first),
    };
    let cells = cells.ok_or_else(|| {
        Error::config(format!("{}: it is not clear which cells follow the labels", object.name()))
            .with_help(NAME_THE_CELLS)
    })?;
    Ok(ConsoleFile {
        object,
        frames: Frames::open(input, Framing::Terminated, &request.part, request.from)?,
        shape: Shape::of_roles(NUMBERED.into_iter().chain(cells.iter().copied())),
        cells,
        are_named: request.options.header.is_some(),
    })
}

fn named_cells(names: &[String]) -> Option<Vec<Role>> {
    let all = [Role::Headers, Role::Key, Role::Value].into_iter();
    let cells: Vec<_> = all.filter(|role| names.iter().any(|name| name == role.name())).collect();
    (cells.len() == names.len() && cells.last() == Some(&Role::Value)).then_some(cells)
}

fn guessed_cells(first: &Line<'_>) -> Option<Vec<Role>> {
    let may_be_headers = |cell: &[u8]| cell == NO_HEADERS || cell.contains(&b':');
    match first.cells(4).collect::<Vec<_>>()[..] {
        [_] => Some(vec![Role::Value]),
        [NO_HEADERS, _] => Some(vec![Role::Headers, Role::Value]),
        [key, _] if !may_be_headers(key) => Some(vec![Role::Key, Role::Value]),
        [headers, _, _] if may_be_headers(headers) => Some(vec![Role::Headers, Role::Key, Role::Value]),
        _ => None,
    }
}

/// `name:value,name:value`. A comma that no name follows is in the value before it.
fn push_headers(cell: &[u8], headers: &mut Headers) -> Result<(), String> {
    let mut pairs: Vec<(&[u8], Vec<u8>)> = Vec::new();
    for part in cell.split(|&byte| byte == b',').filter(|_| cell != NO_HEADERS) {
        match (memchr::memchr(b':', part), pairs.last_mut()) {
            (Some(colon), _) => pairs.push((&part[..colon], part[colon + 1..].to_vec())),
            (None, Some((_, value))) => value.extend([b",", part].concat()),
            (None, None) => pairs.push((part, Vec::new())),
        }
    }
    for (name, value) in &pairs {
        headers.push(Headers::name(name)?, (value != NULL).then_some(value));
    }
    Ok(())
}

impl ConsoleFile {
    fn check_line<'a>(&self, text: &'a [u8], number: u64) -> Result<Line<'a>> {
        let refuse = |reason: &str| Error::data(format!("{}, line {number}: {reason}", self.object.name()));
        let line = Line::parse(text).ok_or_else(|| {
            refuse("it has no labels, so a value has a newline, or other output is mixed in")
                .with_help("dump the topic with `kcat -J`, which escapes newlines")
        })?;
        let cells = line.cells(self.cells.len() + usize::from(!self.are_named)).count();
        if cells != self.cells.len() {
            return Err(refuse("it has another number of tabs than the first line").with_help(NAME_THE_CELLS));
        }
        Ok(line)
    }
}

impl Tables for ConsoleFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        let mut lines = Vec::new();
        let size = BatchSize::of(&schema.value_fields());
        let Some(marks) = self.frames.batch(size, |line| lines.push(line.to_vec()))? else { return Ok(None) };
        let mut numbers = NUMBERED.map(|_| Int64Builder::new());
        let (mut keys, mut values, mut headers) = (BinaryBuilder::new(), BinaryBuilder::new(), Headers::default());
        for (text, mark) in lines.iter().zip(&marks) {
            let line = self.check_line(text, mark.line + 1)?;
            numbers.iter_mut().zip(line.numbers).for_each(|(column, number)| column.append_option(number));
            let mut key = None;
            for (role, cell) in self.cells.iter().zip(line.cells(self.cells.len())) {
                match role {
                    Role::Headers => push_headers(cell, &mut headers).map_err(|reason| {
                        Error::data(format!("{}, line {}: {reason}", self.object.name(), mark.line + 1))
                    })?,
                    Role::Key => key = (cell != NULL).then_some(cell),
                    _ => values.append_option((cell != NULL).then_some(cell)),
                }
            }
            keys.append_option(key);
            headers.end_row();
        }
        let numbers =
            NUMBERED.iter().zip(&mut numbers).map(|(role, own)| (role.name(), Arc::new(own.finish()) as ArrayRef));
        let mut columns: Vec<_> = numbers.collect();
        columns.push(("key", Arc::new(keys.finish())));
        columns.push(("value", Arc::new(values.finish())));
        columns.push(("headers", headers.finish().map_err(Error::data)?));
        Ok(Some(Table { marks, ..StructArray::try_from(columns).map_err(arrow_bug)?.into() }))
    }

    fn check_whole(&self) -> Result<()> {
        let input = Input::open(&self.object)?;
        let mut frames = Frames::open(input, Framing::Terminated, &(0..u64::MAX), Position::default())?;
        let (mut number, mut outcome) = (0, Ok(()));
        loop {
            let check = |text: &[u8]| {
                number += 1;
                if outcome.is_ok() {
                    outcome = self.check_line(text, number).map(drop);
                }
            };
            if frames.batch(BatchSize::of(&[]), check)?.is_none() || outcome.is_err() {
                return outcome;
            }
        }
    }
}
