//! A file's content, whatever it was compressed with.

use std::io::{self, BufRead, Cursor, Read};

use hybrid_source::Result;
use hybrid_source_records::limits::MOST_RECORD_BYTES;
use lz4_flex::frame::FrameDecoder;

use super::is_compressed;
use crate::store::{Object, ObjectReader};

const XERIAL: &[u8] = b"\x82SNAPPY\0";

const CHECKED_IN_MEMORY: usize = 2 << 20;

pub(super) type Content = Box<dyn Read + Send>;

pub(super) struct Input {
    pub(super) object: Object,
    content: Content,
    /// What `peek` has read.
    head: Vec<u8>,
    /// Whether the content is the file's own bytes, so that a read can begin anywhere.
    pub(super) is_plain: bool,
}

impl Input {
    pub(super) fn open(object: &Object) -> Result<Self> {
        let (content, is_plain) =
            decompress(object.reader(0), object.name()).map_err(|error| object.io_error(error))?;
        Ok(Self { object: object.clone(), content, head: Vec::new(), is_plain })
    }

    /// For values that are any bytes: only the name says whether the file is compressed.
    pub(super) fn open_by_name(object: &Object) -> Result<Self> {
        if is_compressed(object.name()) {
            return Self::open(object);
        }
        Ok(Self { object: object.clone(), content: Box::new(object.reader(0)), head: Vec::new(), is_plain: true })
    }

    /// Whether a checksum at the file's end has yet to vouch for its content. A short file is checked here.
    pub(super) fn is_unchecked(&mut self) -> Result<bool> {
        Ok(!self.is_plain && self.peek(CHECKED_IN_MEMORY)?.len() >= CHECKED_IN_MEMORY)
    }

    /// Turns UTF-16 into UTF-8, if it says that it is.
    pub(super) fn into_text(mut self) -> Result<Self> {
        if matches!(self.peek(2)?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            let raw = Cursor::new(std::mem::take(&mut self.head)).chain(self.content);
            (self.content, self.is_plain) = (Box::new(encoding_rs_io::DecodeReaderBytes::new(raw)), false);
        }
        Ok(self)
    }

    /// At least the first `length` bytes, if there are that many.
    pub(super) fn peek(&mut self, length: usize) -> Result<&[u8]> {
        let wanted = length.saturating_sub(self.head.len()) as u64;
        (&mut self.content).take(wanted).read_to_end(&mut self.head).map_err(|error| damaged(&self.object, &error))?;
        Ok(&self.head)
    }

    pub(super) fn content_from(self, byte: u64) -> Result<Content> {
        if self.is_plain && byte > self.head.len() as u64 {
            return Ok(Box::new(self.object.reader(byte)));
        }
        let mut content = Cursor::new(self.head).chain(self.content);
        io::copy(&mut (&mut content).take(byte), &mut io::sink()).map_err(|error| damaged(&self.object, &error))?;
        Ok(Box::new(content))
    }
}

pub(super) fn damaged(object: &Object, error: &dyn std::fmt::Display) -> hybrid_source::Error {
    object.io_error(format!("it is damaged or cut short ({error})"))
}

/// Unpacks all of a file, so that no row goes out that its checksum would have put in doubt.
pub(super) fn check_to_the_end(object: &Object) -> Result<()> {
    let mut content = io::BufReader::with_capacity(256 << 10, Input::open(object)?.content);
    io::copy(&mut content, &mut io::sink()).map(drop).map_err(|error| damaged(object, &error))
}

/// A checksum of a text file's first `length` bytes.
pub(crate) fn prefix_checksum(object: &Object, length: u64) -> Result<u32> {
    if length == 0 {
        return Ok(0);
    }
    let mut content = flate2::CrcReader::new(Input::open(object)?.into_text()?.content_from(0)?.take(length));
    io::copy(&mut content, &mut io::sink()).map_err(|error| damaged(object, &error))?;
    Ok(content.crc().sum())
}

fn decompress(mut file: ObjectReader, name: &str) -> io::Result<(Content, bool)> {
    let name = &name.to_ascii_lowercase();
    let content: Content = match file.fill_buf()? {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(file)?)
        }
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', _, 0x17, 0x72, 0x45, ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(file))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file)),
        [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(Lz4Frames(FrameDecoder::new(Unfinished(file)), false)),
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', ..] => Box::new(snap::read::FrameDecoder::new(file)),
        head if head.starts_with(XERIAL) => Box::new(Blocks::new(file, Framing::Xerial)),
        [0, ..] if name.ends_with(".snappy") => Box::new(Blocks::new(file, Framing::HadoopSnappy)),
        [0, ..] if name.ends_with(".lz4") => Box::new(Blocks::new(file, Framing::HadoopLz4)),
        head if is_compressed(name) && !is_unpacked(head) => {
            return Err(io::Error::other("it does not begin as a compressed file does, so it is damaged or misnamed"));
        }
        _ => return Ok((Box::new(file), true)),
    };
    Ok((content, false))
}

/// A download may unpack a file and keep its name, and some writers name a container after its inner codec.
fn is_unpacked(head: &[u8]) -> bool {
    let known: [&[u8]; 5] = [b"PAR1", b"Obj\x01", b"SEQ\x06", b"\xff\xfe", b"\xfe\xff"];
    let start = &head[..head.len().min(64)];
    known.iter().any(|magic| head.starts_with(magic)) || (is_text(start) && (start.len() > 8 || start.ends_with(b"\n")))
}

pub(super) fn is_text(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte >= b' ' || byte.is_ascii_whitespace())
}

/// The decoder reports an end after each frame. The flag says that the last has ended.
struct Lz4Frames(FrameDecoder<Unfinished>, bool);

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.1 && !buffer.is_empty() {
            match self.0.read(buffer)? {
                0 => self.1 = self.0.get_mut().0.fill_buf()?.is_empty(),
                length => return Ok(length),
            }
        }
        Ok(0)
    }
}

/// Fails at its end, which the LZ4 decoder would take for the end of the frame.
struct Unfinished(ObjectReader);

impl Read for Unfinished {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it ends inside a frame")),
            length => Ok(length),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Xerial,
    HadoopSnappy,
    HadoopLz4,
}

/// The containers of Java's libraries: compressed blocks, each after its big-endian length.
pub(super) struct Blocks<R> {
    file: R,
    framing: Framing,
    block: Cursor<Vec<u8>>,
    /// Hadoop groups its blocks, after the length of their content.
    left_in_group: usize,
}

impl<R: BufRead> Blocks<R> {
    pub(super) fn new(file: R, framing: Framing) -> Self {
        Self { file, framing, block: Cursor::default(), left_in_group: 0 }
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut word = [0; 4];
        self.file.read_exact(&mut word)?;
        if self.framing == Framing::Xerial && word == XERIAL[..4] {
            return self.file.read_exact(&mut [0; 12]).map(|()| 0);
        }
        within_limit(u32::from_be_bytes(word) as usize)
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        if self.framing != Framing::Xerial && self.left_in_group == 0 {
            self.left_in_group = self.length()?;
            return Ok(Vec::new());
        }
        let mut packed = vec![0; self.length()?];
        self.file.read_exact(&mut packed)?;
        let block = match self.framing {
            _ if packed.is_empty() => packed,
            Framing::HadoopLz4 => lz4_flex::decompress(&packed, self.left_in_group).map_err(io::Error::other)?,
            _ => unsnap(&packed)?,
        };
        if self.framing != Framing::Xerial {
            let left = self.left_in_group.checked_sub(block.len());
            self.left_in_group = left.ok_or_else(|| io::Error::other("a block is longer than it says"))?;
        }
        Ok(block)
    }
}

impl<R: BufRead> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && (self.left_in_group > 0 || !self.file.fill_buf()?.is_empty()) {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(buffer)
    }
}

pub(super) fn unsnap(packed: &[u8]) -> io::Result<Vec<u8>> {
    within_limit(snap::raw::decompress_len(packed)?)?;
    Ok(snap::raw::Decoder::new().decompress_vec(packed)?)
}

/// All of a compressed block, unless it is past the limit.
pub(super) fn unpack_block(unpacked: impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    within_limit(unpacked.take(MOST_RECORD_BYTES as u64 + 1).read_to_end(&mut block)?)?;
    Ok(block)
}

pub(super) fn within_limit(block: usize) -> io::Result<usize> {
    match block {
        ..=MOST_RECORD_BYTES => Ok(block),
        _ => Err(io::Error::other(format!("a block is longer than the limit of {} MiB", MOST_RECORD_BYTES >> 20))),
    }
}
