//! The records of an unpacked batch, which borrow its bytes.

use std::ops::Range;

use bytes::Bytes;

use super::{Fields, HAS_APPEND_TIME, Unreadable};
use crate::fetch::{Header, RawHeaders, Record};

/// librdkafka has the same limit, so both fetchers refuse the same records.
const MOST_HEADERS: i64 = 100_000;
const BAD_HEADERS: &str = "it has damaged headers, or more than 100,000";

/// A batch's records, and how many of them have been read.
#[derive(Clone)]
pub(crate) struct Unpacked {
    bytes: Bytes,
    fields: Fields,
    offsets: Range<i64>,
    position: usize,
    left: usize,
}

impl Unpacked {
    pub(super) fn new(bytes: Bytes, fields: Fields, offsets: Range<i64>) -> Self {
        Self { bytes, fields, offsets, position: 0, left: fields.count.max(0) as usize }
    }

    pub(crate) fn first_offset(&self) -> i64 {
        self.offsets.start
    }

    pub(crate) fn records_left(&self) -> usize {
        self.left
    }

    pub(crate) fn bytes_left(&self) -> usize {
        self.bytes.len() - self.position
    }

    pub(crate) fn is_read(&self) -> bool {
        self.left == 0 && self.bytes_left() == 0
    }

    /// Adds the next records that are at or after `from`, until `into` has `most`. An error comes again at the next call.
    pub(crate) fn read<'a>(&'a mut self, from: i64, most: usize, into: &mut Vec<Record<'a>>) -> Result<(), Unreadable> {
        let Self { bytes, fields, offsets, position, left } = self;
        let mut rest = &bytes[*position..];
        while *left > 0 && into.len() < most {
            let Some(record) = read_record(&mut rest, fields, offsets) else {
                return Err(Unreadable::Malformed("a record in it is cut short, or lies outside its offsets".into()));
            };
            if record.offset >= from {
                into.push(record);
            }
            (*position, *left) = (bytes.len() - rest.len(), *left - 1);
        }
        if *left == 0 && !rest.is_empty() {
            return Err(Unreadable::Malformed("it has more records than it counts".into()));
        }
        Ok(())
    }
}

#[inline]
fn read_record<'a>(batch: &mut &'a [u8], fields: &Fields, offsets: &Range<i64>) -> Option<Record<'a>> {
    let (_attributes, mut rest) = nullable_bytes(batch)??.split_first()?;
    let time_delta = varint(&mut rest)?;
    let offset = offsets.start.checked_add(varint(&mut rest)?).filter(|offset| offsets.contains(offset))?;
    let (key, value) = (nullable_bytes(&mut rest)?, nullable_bytes(&mut rest)?);
    let has_append_time = fields.attributes & HAS_APPEND_TIME != 0;
    let time = if has_append_time { fields.latest_time } else { fields.first_time.wrapping_add(time_delta) };
    Some(Record {
        offset,
        timestamp: (time != -1).then_some(time),
        epoch: (fields.epoch >= 0).then_some(fields.epoch),
        key,
        value,
        headers: if rest == [0] { RawHeaders::None } else { RawHeaders::Stored(rest) },
    })
}

/// The error says why they cannot be read.
pub(crate) fn read_headers<'a>(mut stored: &'a [u8], into: &mut Vec<Header<'a>>) -> Result<(), &'static str> {
    let count = varint(&mut stored).filter(|count| (0..=MOST_HEADERS).contains(count)).ok_or(BAD_HEADERS)?;
    for _ in 0..count {
        let name = nullable_bytes(&mut stored).flatten().ok_or(BAD_HEADERS)?;
        let name = str::from_utf8(name).map_err(|_| "the name of one of its headers is not UTF-8")?;
        into.push((name, nullable_bytes(&mut stored).ok_or(BAD_HEADERS)?));
    }
    if stored.is_empty() { Ok(()) } else { Err(BAD_HEADERS) }
}

/// The outer `None` is damage, and the inner one a null.
#[inline]
fn nullable_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Seven bits to a byte, lowest first, with the sign in the lowest bit.
#[inline]
pub(crate) fn varint(rest: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}
