//! Hadoop's SequenceFiles, as Secor writes them: each entry's value is a message, and its key is the
//! offset, or a MessagePack map of the offset, the message's key and its time.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, Int64Builder, StructArray};
use hybrid_source::{Error, Result};
use hybrid_source_records::types::BatchSize;
use hybrid_source_records::{RecordSchema, arrow_bug};

use super::input::{Blocks, Content, Framing, Input, damaged, unpack_block, within_limit};
use super::shape::{Role, Shape};
use super::{Request, Table, Tables};
use crate::store::Object;

const LONG: &str = "org.apache.hadoop.io.LongWritable";
const BYTES: &str = "org.apache.hadoop.io.BytesWritable";
/// Stands in place of an entry's length before the file's marker.
const SYNC: i32 = -1;

pub(super) struct SequenceFile {
    object: Object,
    entries: Entries,
    shape: Shape,
    skip: u64,
}

struct Entries {
    content: BufReader<Content>,
    key_class: String,
    value_class: String,
    /// The last part of its class's name.
    codec: Option<String>,
    has_blocks: bool,
    sync: [u8; 16],
    block: Block,
}

/// Some entries that were compressed together, less those that have been read.
#[derive(Default)]
struct Block {
    left: u64,
    /// The keys' lengths, the keys, the values' lengths and the values.
    parts: [VecDeque<u8>; 4],
}

#[derive(Default)]
struct Key {
    offset: Option<i64>,
    key: Option<Vec<u8>>,
    timestamp: Option<i64>,
}

pub(super) fn open(input: Input, request: &Request<'_>) -> Result<SequenceFile> {
    let object = input.object.clone();
    if request.owner.is_none() {
        return Err(Error::config(format!("{} is a SequenceFile, whose partition is only in its name", object.name()))
            .with_help("read it with type = \"archive\" and layout = \"secor\""));
    }
    let entries = Entries::open(BufReader::new(input.content_from(0)?)).map_err(|error| damaged(&object, &error))?;
    if ![LONG, BYTES].contains(&entries.key_class.as_str()) || entries.value_class != BYTES {
        let (key, value) = (&entries.key_class, &entries.value_class);
        return Err(object.io_error(format!("it holds {key} and {value}, and so is not one of Secor's SequenceFiles")));
    }
    let shape = Shape::of_roles([Role::Offset, Role::Timestamp, Role::Key, Role::Value]);
    Ok(SequenceFile { object, entries, shape, skip: request.from.rows })
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn take(from: &mut impl Read, length: i64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; within_limit(length.try_into().map_err(io::Error::other)?)?];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn unsigned(from: &mut impl Read, length: i64) -> io::Result<i64> {
    Ok(take(from, length)?.into_iter().fold(0, |high, low| high << 8 | i64::from(low)))
}

/// Hadoop's variable-length number. None that is read here may be negative.
fn count(from: &mut impl Read) -> io::Result<i64> {
    match i8::from_be_bytes(array(from)?) {
        small @ 0.. => Ok(small.into()),
        first @ -116..=-113 => unsigned(from, -112 - i64::from(first)),
        _ => Err(io::Error::other("a length is out of range")),
    }
}

fn counted(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = count(from)?;
    take(from, length)
}

fn text(from: &mut impl Read) -> io::Result<String> {
    String::from_utf8(counted(from)?).map_err(io::Error::other)
}

/// A `BytesWritable`'s content.
fn without_length(writable: &[u8]) -> io::Result<&[u8]> {
    match writable.split_first_chunk() {
        Some((length, bytes)) if u32::from_be_bytes(*length) as usize == bytes.len() => Ok(bytes),
        _ => Err(io::Error::other("an entry is not as long as it says")),
    }
}

impl Entries {
    fn open(mut content: BufReader<Content>) -> io::Result<Self> {
        if array(&mut content)? != *b"SEQ\x06" {
            return Err(io::Error::other("it is not a SequenceFile of version 6"));
        }
        let (key_class, value_class) = (text(&mut content)?, text(&mut content)?);
        let [is_compressed, has_blocks] = array(&mut content)?.map(|flag| flag != 0);
        let codec = is_compressed.then(|| text(&mut content)).transpose()?;
        let codec = codec.map(|class| class.rsplit('.').next().unwrap_or_default().to_owned());
        for _ in 0..2 * u64::from(u32::from_be_bytes(array(&mut content)?)) {
            counted(&mut content)?;
        }
        let sync = array(&mut content)?;
        Ok(Self { content, key_class, value_class, codec, has_blocks, sync, block: Block::default() })
    }

    fn unpack(&self, packed: Vec<u8>) -> io::Result<Vec<u8>> {
        let Some(codec) = &self.codec else { return Ok(packed) };
        let packed = &packed[..];
        match codec.as_str() {
            "DefaultCodec" | "DeflateCodec" => unpack_block(flate2::bufread::ZlibDecoder::new(packed)),
            "GzipCodec" => unpack_block(flate2::bufread::MultiGzDecoder::new(packed)),
            "BZip2Codec" => unpack_block(bzip2::bufread::MultiBzDecoder::new(packed)),
            "ZStandardCodec" => unpack_block(zstd::Decoder::with_buffer(packed)?),
            "SnappyCodec" => unpack_block(Blocks::new(packed, Framing::HadoopSnappy)),
            "Lz4Codec" => unpack_block(Blocks::new(packed, Framing::HadoopLz4)),
            other => Err(io::Error::other(format!("its codec `{other}` is unknown"))),
        }
    }

    /// The next entry's key and value, as they were serialized.
    fn next(&mut self) -> io::Result<Option<(Vec<u8>, Vec<u8>)>> {
        while self.block.left == 0 {
            if self.content.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let length = i32::from_be_bytes(array(&mut self.content)?);
            if length != SYNC && !self.has_blocks {
                let key_length = i64::from(i32::from_be_bytes(array(&mut self.content)?));
                let key = take(&mut self.content, key_length)?;
                let value = take(&mut self.content, i64::from(length) - key_length)?;
                return Ok(Some((key, self.unpack(value)?)));
            }
            if length != SYNC || array(&mut self.content)? != self.sync {
                return Err(io::Error::other("the file's marker is not where it should be"));
            }
            if self.has_blocks {
                self.read_block()?;
            }
        }
        let [key_lengths, keys, value_lengths, values] = &mut self.block.parts;
        let entry = (take(keys, count(key_lengths)?)?, take(values, count(value_lengths)?)?);
        self.block.left -= 1;
        if self.block.left == 0 && self.block.parts.iter().any(|part| !part.is_empty()) {
            return Err(io::Error::other("a block is longer than its entries"));
        }
        Ok(Some(entry))
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.block.left = count(&mut self.content)?.unsigned_abs();
        for place in 0..self.block.parts.len() {
            let packed = counted(&mut self.content)?;
            self.block.parts[place] = self.unpack(packed)?.into();
        }
        Ok(())
    }

    fn key(&self, serialized: &[u8]) -> io::Result<Key> {
        if self.key_class == LONG {
            return Ok(Key { offset: Some(i64::from_be_bytes(array(&mut &*serialized)?)), ..Key::default() });
        }
        let unknown = || io::Error::other("an entry's key is not Secor's MessagePack map");
        let (mut map, mut key) = (without_length(serialized)?, Key::default());
        let [size @ 0x81..=0x83] = array(&mut map)? else { return Err(unknown()) };
        for _ in 0x80..size {
            match array(&mut map)? {
                [2, kind @ 0xc4..=0xc6] => {
                    let length = unsigned(&mut map, 1 << (kind - 0xc4))?;
                    key.key = Some(take(&mut map, length)?);
                }
                [name @ (1 | 3), kind] => {
                    let number = match kind {
                        ..0x80 => Some(kind.into()),
                        0xcc..=0xcf => Some(unsigned(&mut map, 1 << (kind - 0xcc))?),
                        // -1, which stands for none.
                        0xff => None,
                        _ => return Err(unknown()),
                    };
                    *(if name == 1 { &mut key.offset } else { &mut key.timestamp }) = number;
                }
                _ => return Err(unknown()),
            }
        }
        Ok(key)
    }
}

impl SequenceFile {
    fn read(&mut self, size: BatchSize) -> io::Result<Vec<(&'static str, ArrayRef)>> {
        let (mut offsets, mut times) = (Int64Builder::new(), Int64Builder::new());
        let (mut keys, mut values) = (BinaryBuilder::new(), BinaryBuilder::new());
        let (mut rows, mut bytes) = (0, 0);
        while rows < size.rows && bytes < size.bytes {
            let Some((key, value)) = self.entries.next()? else { break };
            if self.skip > 0 {
                self.skip -= 1;
                continue;
            }
            (rows, bytes) = (rows + 1, bytes + key.len() + value.len());
            let key = self.entries.key(&key)?;
            offsets.append_option(key.offset);
            times.append_option(key.timestamp);
            keys.append_option(key.key);
            values.append_value(without_length(&value)?);
        }
        Ok(vec![
            ("offset", Arc::new(offsets.finish())),
            ("timestamp", Arc::new(times.finish())),
            ("key", Arc::new(keys.finish())),
            ("value", Arc::new(values.finish())),
        ])
    }
}

impl Tables for SequenceFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, schema: &RecordSchema) -> Result<Option<Table>> {
        let columns =
            self.read(BatchSize::of(&schema.value_fields())).map_err(|error| damaged(&self.object, &error))?;
        let has_rows = !columns[0].1.is_empty();
        has_rows.then(|| StructArray::try_from(columns).map(Table::from).map_err(arrow_bug)).transpose()
    }
}
