//! Files in which each line, or all the content, is one value.

use std::ops::Range;

use arrow::array::StructArray;
use hybrid_source::{Error, Result};
use hybrid_source_records::fault::Fault;
use hybrid_source_records::json::{Column, Scanner, Spelling};
use hybrid_source_records::types::BatchSize;
use hybrid_source_records::{RecordSchema, arrow_bug};

use super::frames::{Frames, Framing};
use super::input::Input;
use super::shape::{Role, Shape};
use super::{Kind, Position, Request, Table, Tables, Wrapping};
use crate::store::Object;

pub(crate) const VOUCH_FOR_LINES: &str = "only if no value has a newline, set format = \"text\"";

pub(super) struct TextFile {
    object: Object,
    frames: Frames,
    part: Range<u64>,
    shape: Shape,
    values: Column,
    size: BatchSize,
    /// Aiven writes a tombstone as an empty line.
    empty_is_tombstone: bool,
    /// The writer does not escape newlines, and the user has not said that there are none.
    may_split_values: bool,
    is_in_an_archive: bool,
}

pub(super) fn open(mut input: Input, kind: &Kind, request: &Request<'_>) -> Result<TextFile> {
    let (options, object) = (request.options, input.object.clone());
    let is_aiven = matches!(kind, Kind::Csv);
    let spelling = options.spelling(Role::Value).unwrap_or(if is_aiven { Spelling::Base64 } else { Spelling::Text });
    let framing = match kind {
        Kind::Bytes => Framing::Whole,
        Kind::Binary => Framing::Terminated,
        _ if is_aiven => Framing::Separated,
        _ if options.wrapping.holds_values() => Framing::Terminated,
        // In an archive an empty line is a record, with an offset of its own.
        _ if options.wrapping != Wrapping::None => Framing::Lines,
        _ => Framing::FilledLines,
    };
    if matches!(framing, Framing::Lines | Framing::FilledLines) {
        input = input.into_text()?;
    }
    if is_aiven && spelling == Spelling::Base64 && input.peek(64 << 10)?.contains(&b',') {
        return Err(Error::config(format!("{} has several columns, and Aiven's CSV has no header", object.name()))
            .with_help(
                "give the sink's format.output.fields, in their order: set header = [\"key\", \"value\", \"offset\", \"timestamp\"] or the like",
            ));
    }
    let is_raw = matches!(framing, Framing::Terminated | Framing::Separated) && spelling == Spelling::Text;
    Ok(TextFile {
        object,
        frames: Frames::open(input, framing, &request.part, request.from)?,
        part: request.part.clone(),
        shape: Shape::value_only("value"),
        values: Column::bytes(spelling),
        size: BatchSize::of(&request.schema.value_fields()),
        empty_is_tombstone: is_aiven,
        may_split_values: is_raw && !options.format.as_ref().is_some_and(|format| matches!(format.0, Kind::Text)),
        is_in_an_archive: request.owner.is_some(),
    })
}

/// No part of a JSON object that spans lines is a whole object itself, but for one nested on a line of its own,
/// and then the lines around it are not.
fn is_json_object(line: &[u8]) -> bool {
    let mut json = Scanner::new(line);
    json.peek() == b'{' && json.raw().is_ok() && json.end().is_ok()
}

impl Tables for TextFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, _: &RecordSchema) -> Result<Option<Table>> {
        let mut faults = Vec::new();
        let push = |line: &[u8]| {
            if line.is_empty() && self.empty_is_tombstone {
                self.values.push_null();
            } else if let Err(reason) = self.values.push_text(line) {
                faults.push(Fault::new(self.values.len(), reason));
                self.values.push_null();
            }
        };
        let Some(marks) = self.frames.batch(self.size, push)? else { return Ok(None) };
        let columns =
            StructArray::try_from(vec![("value", self.values.finish().map_err(Error::data)?)]).map_err(arrow_bug)?;
        Ok(Some(Table { faults, marks, ..columns.into() }))
    }

    fn has_failed(&self) -> bool {
        self.frames.has_failed()
    }

    /// An archive has its files' names to count by, and judges this for itself.
    fn check_whole(&self) -> Result<()> {
        if !self.is_in_an_archive && !self.splits_surely()? {
            let message = "a value may hold a newline, so its lines cannot be taken for records";
            return Err(self.object.io_error(message).with_help(format!(
                "read it with type = \"archive\", whose names count the records; or, {VOUCH_FOR_LINES}"
            )));
        }
        Ok(())
    }

    fn splits_surely(&self) -> Result<bool> {
        if !self.may_split_values {
            return Ok(true);
        }
        let input = Input::open_by_name(&self.object)?;
        let mut frames = Frames::open(input, Framing::Terminated, &(0..u64::MAX), Position::default())?;
        let (mut lines, mut are_objects) = (0, true);
        while are_objects || lines <= 1 {
            let look = |line: &[u8]| (lines, are_objects) = (lines + 1, are_objects && is_json_object(line));
            if frames.batch(self.size, look)?.is_none() {
                break;
            }
        }
        Ok(are_objects || lines <= 1)
    }

    fn progress(&self, position: Position) -> Option<f64> {
        self.frames.progress(&self.part, position)
    }
}
