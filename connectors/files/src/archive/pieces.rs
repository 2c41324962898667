//! An archived file as batches, joined with its side files.

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use hybrid_source::{Error, Result};
use hybrid_source_records::assemble::{Assembler, first_present};
use hybrid_source_records::fault::Fault;
use hybrid_source_records::notes::Origin;
use hybrid_source_records::{RecordSchema, Records, ValueOptions, arrow_bug};

use super::catalog::FileId;
use super::indexed::check_content;
use super::loader::Files;
use crate::format::{FileReader, Request, Role, Want};
use crate::store::Entry;

#[derive(Clone)]
pub(super) struct Piece {
    pub(super) records: Records,
    pub(super) faults: Vec<PlacedFault>,
}

#[derive(Clone)]
pub(super) struct PlacedFault {
    pub(super) fault: Fault,
    pub(super) place: String,
}

impl PlacedFault {
    pub(super) fn skip_or_fail(&self, schema: &RecordSchema) -> Result<()> {
        self.fault.skip_or_fail(schema, &self.place)
    }
}

pub(super) struct Pieces {
    values: Values,
    keys: Option<Side>,
    headers: Option<Side>,
}

enum Values {
    File(Box<(FileReader, Assembler)>, Want),
    Tombstones(Box<(Side, Assembler, Files)>),
}

/// A file of keys or of headers.
struct Side {
    file: FileReader,
    assembler: Assembler,
    role: Role,
    held: Option<ArrayRef>,
}

impl Pieces {
    pub(super) fn open(files: &Files, file: FileId, want: Want) -> Result<Self> {
        let (entry, sides) = (&files.catalog.files[file as usize], files.catalog.sides.get(&file));
        if want == Want::Records {
            check_content(&files.archive, &files.catalog, file)?;
        }
        let assembler = Assembler::new(&files.schema)?;
        let values = match sides.is_some_and(|sides| sides.are_tombstones) {
            true => Values::Tombstones(Box::new((Side::open(files, entry, Role::Key)?, assembler, files.clone()))),
            false => {
                let request =
                    Request { want, owner: files.owner.as_ref(), ..Request::whole(&files.archive.read, &files.schema) };
                Values::File(Box::new((FileReader::open(&files.archive.store, entry, &request)?, assembler)), want)
            }
        };
        let side = |entry: Option<&Entry>, role| {
            entry.filter(|_| want == Want::Records).map(|entry| Side::open(files, entry, role)).transpose()
        };
        Ok(Self {
            values,
            keys: side(sides.and_then(|sides| sides.keys.as_ref()), Role::Key)?,
            headers: side(sides.and_then(|sides| sides.headers.as_ref()), Role::Headers)?,
        })
    }

    /// The rows that begin in the file's last so many bytes, which are none if it cannot be read in parts.
    /// `None` if it has side files, whose rows are joined by counting from the start.
    pub(super) fn tail(files: &Files, file: FileId, bytes: u64) -> Result<Option<Self>> {
        if files.catalog.sides.contains_key(&file) {
            return Ok(None);
        }
        let entry = &files.catalog.files[file as usize];
        let (part, owner) = (entry.size.saturating_sub(bytes)..u64::MAX, files.owner.as_ref());
        let request = Request { part, owner, ..Request::whole(&files.archive.read, &files.schema) };
        let open = (FileReader::open(&files.archive.store, entry, &request)?, Assembler::new(&files.schema)?);
        Ok(Some(Self { values: Values::File(Box::new(open), Want::Records), keys: None, headers: None }))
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
            piece.records = piece.records.with_column(6, side.take(piece.records.len())?)?;
        }
        Ok(Some(piece))
    }
}

impl Values {
    fn next(&mut self) -> Result<Option<Piece>> {
        match self {
            Self::File(open, want) => {
                let (file, assembler) = &mut **open;
                let Some(mut chunk) = file.next(assembler)? else { return Ok(None) };
                let mut faults = std::mem::take(&mut chunk.faults);
                if *want == Want::Records {
                    assembler.schema().judge_faults(Origin::Files, &chunk.records, &mut faults);
                }
                let place = |fault: Fault| PlacedFault { place: file.place(&chunk, fault.row), fault };
                let faults = faults.into_iter().map(place).collect();
                Ok(Some(Piece { records: chunk.records, faults }))
            }
            Self::Tombstones(open) => {
                let (side, assembler, files) = &mut **open;
                let Some(keys) = side.any()? else { return Ok(None) };
                let (rows, owner) = (keys.len(), files.owner.as_ref());
                let partition = owner.map(|owner| {
                    std::sync::Arc::new(arrow::array::Int32Array::from_value(owner.partition(), rows)) as ArrayRef
                });
                let one_topic = owner.map(|owner| owner.topic());
                let parts = hybrid_source_records::assemble::Parts {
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
    fn open(files: &Files, entry: &Entry, role: Role) -> Result<Self> {
        let mut schema = RecordSchema::default();
        schema.declare(&ValueOptions::bytes())?;
        let options = files.archive.read.for_side(role);
        let request = Request { owner: files.owner.as_ref(), ..Request::whole(&options, &schema) };
        let file = FileReader::open(&files.archive.store, entry, &request)?;
        Ok(Self { file, assembler: Assembler::new(&schema)?, role, held: None })
    }

    /// The next rows, however many.
    fn any(&mut self) -> Result<Option<ArrayRef>> {
        if let Some(held) = self.held.take().filter(|held| !held.is_empty()) {
            return Ok(Some(held));
        }
        let Some(chunk) = self.file.next(&mut self.assembler)? else { return Ok(None) };
        match chunk.faults.first() {
            Some(fault) => Err(Error::data(format!("{}: {}", self.file.place(&chunk, fault.row), fault.reason))),
            None => Ok(Some(chunk.records.as_arrow().column(self.role as usize).clone())),
        }
    }

    fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut all = self.any()?.ok_or_else(|| self.misaligned())?;
        while all.len() < rows {
            let more = self.any()?.ok_or_else(|| self.misaligned())?;
            all = concat(&[&all, &more]).map_err(arrow_bug)?;
        }
        self.held = Some(all.slice(rows, all.len() - rows));
        Ok(all.slice(0, rows))
    }

    fn misaligned(&self) -> Error {
        Error::data(format!(
            "{} does not have as many rows as its value file, so they cannot be joined",
            self.file.name()
        ))
        .with_help("restore both files from one flush")
    }
}
