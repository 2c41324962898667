//! Files in which each line is one value.

use std::ops::Range;

use arrow::array::StructArray;
use hybrid_source::{Error, Result};

use super::frames::{Frames, Framing};
use super::input::Input;
use super::shape::Shape;
use super::{Position, Request, Table, Tables};
use crate::json::{Column, Spelling};
use crate::record::assemble::Fault;
use crate::record::batch::arrow_bug;
use crate::store::Object;

pub(super) struct TextFile {
    frames: Frames,
    part: Range<u64>,
    shape: Shape,
    values: Column,
}

pub(super) fn open(object: &Object, request: &Request<'_>, spelling: Spelling) -> Result<TextFile> {
    // In an archive an empty line is a record, with an offset of its own.
    let framing = if request.owner.is_some() { Framing::Lines } else { Framing::FilledLines };
    Ok(TextFile {
        frames: Frames::open(Input::open(object)?.into_text()?, framing, &request.part, request.from)?,
        part: request.part.clone(),
        shape: Shape::value_only("value"),
        values: Column::bytes(spelling),
    })
}

impl Tables for TextFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self) -> Result<Option<Table>> {
        let mut faults = Vec::new();
        let push = |line: &[u8]| {
            if let Err(reason) = self.values.push_text(line) {
                faults.push(Fault { row: self.values.len(), reason });
                self.values.push_null();
            }
        };
        let Some(marks) = self.frames.batch(push)? else { return Ok(None) };
        let columns =
            StructArray::try_from(vec![("value", self.values.finish().map_err(Error::data)?)]).map_err(arrow_bug)?;
        Ok(Some(Table { columns, faults, marks }))
    }

    fn progress(&self, position: Position) -> Option<f64> {
        self.frames.progress(&self.part, position)
    }
}
