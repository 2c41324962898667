//! An archived file as batches, joined with its side files.

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use hybrid_source::{Error, Result};

use super::catalog::FileId;
use super::loader::Files;
use crate::format::{FileReader, Request, Want, to_headers};
use crate::record::assemble::{Assembler, first_present};
use crate::record::batch::arrow_bug;
use crate::store::Entry;
use crate::{ReadOptions, RecordSchema, Records, ValueOptions};

#[derive(Clone)]
pub(super) struct Piece {
    pub(super) records: Records,
    pub(super) faults: Vec<PlacedFault>,
}

#[derive(Clone)]
pub(super) struct PlacedFault {
    pub(super) row: usize,
    pub(super) place: String,
    pub(super) reason: String,
}

pub(super) struct Pieces {
    values: Values,
    keys: Option<Side>,
    headers: Option<Side>,
}

enum Values {
    File(Box<(FileReader, Assembler)>),
    Tombstones(Box<(Side, Assembler, Files)>),
}

/// Each row of a side file, as bytes.
struct Side {
    file: FileReader,
    assembler: Assembler,
    held: ArrayRef,
}

impl Pieces {
    pub(super) fn open(files: &Files, file: FileId, want: Want) -> Result<Self> {
        let (entry, sides) = (&files.catalog.files[file as usize], files.catalog.sides.get(&file));
        let assembler = Assembler::new(&files.schema)?;
        let values = match sides.is_some_and(|sides| sides.are_tombstones) {
            true => Values::Tombstones(Box::new((Side::open(files, entry)?, assembler, files.clone()))),
            false => {
                let request =
                    Request { want, owner: files.owner.as_ref(), ..Request::whole(&files.archive.read, &files.schema) };
                Values::File(Box::new((FileReader::open(&files.archive.store, entry, &request)?, assembler)))
            }
        };
        let side = |entry: Option<&Entry>| {
            entry.filter(|_| want == Want::Records).map(|entry| Side::open(files, entry)).transpose()
        };
        Ok(Self {
            values,
            keys: side(sides.and_then(|sides| sides.keys.as_ref()))?,
            headers: side(sides.and_then(|sides| sides.headers.as_ref()))?,
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<Piece>> {
        let Some(mut piece) = self.values.next()? else {
            let mut sides = self.keys.iter_mut().chain(&mut self.headers);
            return sides.try_for_each(|side| side.any()?.map_or(Ok(()), |_| Err(side.misaligned()))).map(|()| None);
        };
        if let Some(keys) = &mut self.keys {
            let keys =
                first_present(keys.take(piece.records.len())?, Some(piece.records.as_arrow().column(4).clone()))?;
            piece.records = piece.records.with_column(4, keys)?;
        }
        if let Some(side) = &mut self.headers {
            let headers = to_headers(&side.take(piece.records.len())?);
            piece.records = piece
                .records
                .with_column(6, headers.map_err(|reason| Error::data(format!("{}: {reason}", side.file.name())))?)?;
        }
        Ok(Some(piece))
    }
}

impl Values {
    fn next(&mut self) -> Result<Option<Piece>> {
        match self {
            Self::File(open) => {
                let (file, assembler) = &mut **open;
                let Some(mut chunk) = file.next(assembler)? else { return Ok(None) };
                let faults = std::mem::take(&mut chunk.faults).into_iter();
                let faults = faults
                    .map(|fault| PlacedFault {
                        row: fault.row,
                        place: file.place(&chunk, fault.row),
                        reason: fault.reason,
                    })
                    .collect();
                Ok(Some(Piece { records: chunk.records, faults }))
            }
            Self::Tombstones(open) => {
                let (side, assembler, files) = &mut **open;
                let Some(keys) = side.any()? else { return Ok(None) };
                let (rows, owner) = (keys.len(), files.owner.as_ref());
                let partition = owner.map(|owner| {
                    std::sync::Arc::new(arrow::array::Int32Array::from_value(owner.partition, rows)) as ArrayRef
                });
                let one_topic = owner.map(|owner| owner.topic());
                let parts = crate::record::assemble::Parts {
                    rows,
                    one_topic,
                    partition,
                    key: Some(keys),
                    ..Default::default()
                };
                Ok(Some(Piece { records: assembler.assemble(parts, side.file.name())?.0, faults: Vec::new() }))
            }
        }
    }
}

impl Side {
    fn open(files: &Files, entry: &Entry) -> Result<Self> {
        let mut schema = RecordSchema::default();
        schema.declare(&ValueOptions::bytes())?;
        let options = ReadOptions { wrapping: crate::format::Wrapping::Side, ..ReadOptions::new() };
        let request = Request { owner: files.owner.as_ref(), ..Request::whole(&options, &schema) };
        let file = FileReader::open(&files.archive.store, entry, &request)?;
        Ok(Self { file, assembler: Assembler::new(&schema)?, held: new_empty_array(&DataType::Binary) })
    }

    /// The next rows, however many.
    fn any(&mut self) -> Result<Option<ArrayRef>> {
        if !self.held.is_empty() {
            return Ok(Some(std::mem::replace(&mut self.held, new_empty_array(&DataType::Binary))));
        }
        let Some(chunk) = self.file.next(&mut self.assembler)? else { return Ok(None) };
        match chunk.faults.first() {
            Some(fault) => Err(Error::data(format!("{}: {}", self.file.place(&chunk, fault.row), fault.reason))),
            None => Ok(Some(chunk.records.values().clone())),
        }
    }

    fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut all = new_empty_array(&DataType::Binary);
        while all.len() < rows {
            let more = self.any()?.ok_or_else(|| self.misaligned())?;
            all = if all.is_empty() { more } else { concat(&[&all, &more]).map_err(arrow_bug)? };
        }
        self.held = all.slice(rows, all.len() - rows);
        Ok(all.slice(0, rows))
    }

    fn misaligned(&self) -> Error {
        Error::data(format!(
            "{} does not have as many rows as its value file, so they cannot be joined",
            self.file.name()
        ))
        .with_help("restore both files from one flush, or remove this one")
    }
}
