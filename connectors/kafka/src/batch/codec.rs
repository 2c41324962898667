//! Unpacks a batch's records, up to a limit.

use std::io::{self, BufRead, Read};

use bytes::Bytes;

use super::Unreadable;

/// Java's producer frames snappy's blocks, after this and two versions. librdkafka writes one bare block.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEAD: usize = XERIAL.len() + 8;
/// Records are expected to be so many times their packed size.
const USUAL_RATIO: usize = 4;

pub(super) fn unpack(codec: i16, packed: Bytes, most_bytes: usize) -> Result<Bytes, Unreadable> {
    // A batch that compaction has emptied may keep its codec.
    if codec == 0 || packed.is_empty() {
        return Ok(packed);
    }
    let mut bytes = Vec::with_capacity(most_bytes.min(packed.len() * USUAL_RATIO));
    let (name, outcome) = match codec {
        1 => ("gzip", stream(flate2::bufread::MultiGzDecoder::new(&packed[..]), &mut bytes, most_bytes)),
        2 => ("snappy", snappy(&packed, &mut bytes, most_bytes)),
        3 => ("LZ4", lz4(&packed, &mut bytes, most_bytes)),
        4 => ("zstd", zstd::Decoder::with_buffer(&packed[..]).and_then(|zstd| stream(zstd, &mut bytes, most_bytes))),
        other => return Err(Unreadable::Malformed(format!("its codec is the unknown number {other}"))),
    };
    match outcome {
        Ok(()) => Ok(bytes.into()),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(Unreadable::TooLarge(most_bytes)),
        Err(error) => Err(Unreadable::Malformed(format!("it is not valid {name}: {error}"))),
    }
}

fn require_room(bytes: usize, most_bytes: usize) -> io::Result<()> {
    if bytes > most_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

fn stream(decoder: impl Read, bytes: &mut Vec<u8>, most_bytes: usize) -> io::Result<()> {
    decoder.take(most_bytes as u64 + 1).read_to_end(bytes)?;
    require_room(bytes.len(), most_bytes)
}

fn lz4(packed: &[u8], bytes: &mut Vec<u8>, most_bytes: usize) -> io::Result<()> {
    let mut frames = lz4_flex::frame::FrameDecoder::new(packed);
    while !frames.get_ref().is_empty() {
        let block = frames.fill_buf()?;
        let length = block.len();
        require_room(bytes.len() + length, most_bytes)?;
        bytes.extend_from_slice(block);
        frames.consume(length);
    }
    Ok(())
}

fn snappy(packed: &[u8], bytes: &mut Vec<u8>, most_bytes: usize) -> io::Result<()> {
    let mut add = |block: &[u8]| {
        let (start, length) = (bytes.len(), snap::raw::decompress_len(block)?);
        require_room(start + length, most_bytes)?;
        bytes.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut bytes[start..])?;
        Ok(())
    };
    if !packed.starts_with(XERIAL) {
        return add(packed);
    }
    let mut rest = packed;
    while !rest.is_empty() {
        if rest.starts_with(XERIAL) {
            rest = rest.get(XERIAL_HEAD..).ok_or(io::ErrorKind::UnexpectedEof)?;
            continue;
        }
        let (length, after) = rest.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, after) = after.split_at_checked(length).ok_or(io::ErrorKind::UnexpectedEof)?;
        add(block)?;
        rest = after;
    }
    Ok(())
}
