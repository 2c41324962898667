//! Avro containers. arrow-avro's own reader takes a file that is cut short for a whole one, and
//! sets no limit on a block, so the blocks are read here.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use arrow::array::StructArray;
use hybrid_source::Result;
use hybrid_source_records::RecordSchema;
use hybrid_source_records::avro::Datums;
use hybrid_source_records::limits::MOST_RECORD_BYTES;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::types::BatchSize;
use hybrid_source_records::types::FieldType;

use super::input::{Content, Input, damaged, unpack_block, unsnap, within_limit};
use super::leaves::{self, Correction, OldCalendar};
use super::shape::Shape;
use super::{Request, Role, Table, Tables, Wrapping, envelope};
use crate::store::Object;

pub(super) struct AvroFile {
    object: Object,
    container: Container,
    datums: Datums,
    shape: Shape,
    block: Vec<u8>,
    at: usize,
    left_in_block: u64,
    /// Rows passed so far, and how many of them were read before.
    row: u64,
    skip: u64,
}

struct Container {
    content: BufReader<Content>,
    codec: Vec<u8>,
    calendar: Option<OldCalendar>,
    sync: [u8; 16],
}

pub(super) fn open(mut input: Input, request: &Request<'_>) -> Result<AvroFile> {
    let object = &input.object.clone();
    if !input.peek(4)?.starts_with(b"Obj\x01") {
        return Err(object.io_error("it is not an Avro container"));
    }
    let mut container =
        Container { content: BufReader::new(input.content_from(4)?), codec: Vec::new(), calendar: None, sync: [0; 16] };
    let schema = container.header().map_err(|error| damaged(object, &error))?;
    let datums = Datums::new(&schema).map_err(|reason| object.io_error(reason))?;
    let shape = match request.options.wrapping {
        _ if datums.is_bare => Shape::value_only("value"),
        // In Avro, Confluent never wraps a key, which may itself be a record with the field `key`.
        Wrapping::Side(Role::Key) => Shape::default(),
        _ => request.shape(object, &datums.fields(), false)?,
    };
    Ok(AvroFile {
        object: object.clone(),
        container,
        datums,
        shape,
        block: Vec::new(),
        at: 0,
        left_in_block: 0,
        row: 0,
        skip: request.from.rows,
    })
}

impl Container {
    fn long(&mut self) -> io::Result<i64> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.content.read_exact(&mut byte)?;
            zigzag |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(io::Error::other("a number is too long"))
    }

    fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; within_limit(self.long()?.try_into().map_err(io::Error::other)?)?];
        self.content.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Gives the writer's schema.
    fn header(&mut self) -> io::Result<String> {
        let mut metadata = HashMap::new();
        while let count @ (..=-1 | 1..) = self.long()? {
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                metadata.insert(self.bytes()?, self.bytes()?);
            }
        }
        self.content.read_exact(&mut self.sync)?;
        self.calendar = OldCalendar::of(|key| str::from_utf8(metadata.get(key.as_bytes())?).ok(), false);
        self.codec = metadata.remove(&b"avro.codec"[..]).unwrap_or_default();
        String::from_utf8(metadata.remove(&b"avro.schema"[..]).unwrap_or_default()).map_err(io::Error::other)
    }

    /// A block's number of rows, and its bytes as stored.
    fn block(&mut self) -> io::Result<Option<(u64, Vec<u8>)>> {
        if self.content.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (rows, packed, mut sync) = (self.long()?, self.bytes()?, [0; 16]);
        self.content.read_exact(&mut sync)?;
        match sync == self.sync && (0..=MOST_RECORD_BYTES as i64).contains(&rows) {
            true => Ok(Some((rows as u64, packed))),
            false => Err(io::Error::other("a block does not end with the file's marker")),
        }
    }

    fn unpack(&self, packed: Vec<u8>) -> io::Result<Vec<u8>> {
        let unpacked: Box<dyn Read> = match &self.codec[..] {
            b"" | b"null" => return Ok(packed),
            b"snappy" => {
                let (body, checksum) = packed.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                let block = Some(unsnap(body)?).filter(|block| crc32fast::hash(block).to_be_bytes() == *checksum);
                return block.ok_or_else(|| io::Error::other("a block's checksum does not match"));
            }
            b"deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&packed[..])),
            b"zstandard" => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
            b"bzip2" => Box::new(bzip2::bufread::BzDecoder::new(&packed[..])),
            b"xz" => Box::new(liblzma::bufread::XzDecoder::new(&packed[..])),
            other => return Err(io::Error::other(format!("its codec `{}` is unknown", other.escape_ascii()))),
        };
        unpack_block(unpacked)
    }
}

impl AvroFile {
    /// False at the end of the file.
    fn fill(&mut self) -> io::Result<bool> {
        while self.left_in_block == 0 {
            if self.at < self.block.len() {
                return Err(io::Error::other("a block is longer than its rows"));
            }
            match self.container.block()? {
                None => return Ok(false),
                Some((rows, _)) if self.row + rows <= self.skip => self.row += rows,
                Some((rows, packed)) => {
                    (self.block, self.at, self.left_in_block) = (self.container.unpack(packed)?, 0, rows)
                }
            }
        }
        Ok(true)
    }

    fn finish(&mut self) -> Result<StructArray> {
        let table = self.datums.finish().and_then(|table| match self.container.calendar {
            Some(calendar) => leaves::correct(&table, &mut std::iter::repeat(Correction::OldCalendar(calendar))),
            None => Ok(table),
        });
        table.map_err(|reason| self.object.io_error(format!("row {} or one before it: {reason}", self.row)))
    }
}

impl Tables for AvroFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        let (mut rows, size) = (0, BatchSize::of(&schema.value_fields()));
        while rows < size.rows
            && !self.datums.is_full()
            && self.fill().map_err(|error| damaged(&self.object, &error))?
        {
            self.row += 1;
            let pushed = self.datums.push(&self.block[self.at..]);
            let length = pushed.map_err(|reason| self.object.io_error(format!("row {}: {reason}", self.row)))?;
            (self.at, self.left_in_block) = (self.at + length, self.left_in_block - 1);
            if self.row > self.skip {
                rows += 1;
            } else if self.row == self.skip || self.datums.is_full() {
                self.finish()?;
            }
        }
        (rows > 0).then(|| self.finish().map(Table::from)).transpose()
    }

    fn sample(&mut self, sample: &mut Sample, schema: &RecordSchema) -> Result<()> {
        if self.shape.has_value {
            // The schema has the fields' defaults, which its columns lack.
            let value =
                self.datums.fields().into_iter().find(|field| self.shape.column(Role::Value) == Some(&field.name));
            if let Some(FieldType::Struct(members)) = value.map(|field| field.kind) {
                sample.add_typed(members);
                return Ok(());
            }
            return self
                .next(schema)?
                .map_or(Ok(()), |table| envelope::sample_table(&table.columns, &self.shape, sample, schema));
        }
        sample.add_typed(self.datums.fields().into_iter().filter(|field| self.shape.is_payload(&field.name)).collect());
        Ok(())
    }
}
