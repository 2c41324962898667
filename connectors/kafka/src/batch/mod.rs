//! Kafka's record batches, as a fetch gives them. It does no I/O, and trusts no length and no count.

mod codec;
mod records;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;
pub(crate) use records::{Unpacked, read_headers, varint};

/// The first offset and the length, which the length does not count.
const PREFIX: usize = 12;
const FORMAT: usize = 16;
/// The checksum covers the batch from here on.
const CHECKED: usize = 21;
const HEAD: usize = 61;
const CODEC: i16 = 0b111;
const HAS_APPEND_TIME: i16 = 1 << 3;
const IS_TRANSACTIONAL: i16 = 1 << 4;
const IS_CONTROL: i16 = 1 << 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// A committed record at each offset.
    Records,
    /// Compaction has removed some or all of them.
    Compacted,
    Aborted,
    Marker,
    /// Its format is unknown, or it counts more records than offsets.
    Damaged,
}

#[derive(Debug, Clone)]
pub(crate) struct Head {
    pub(crate) offsets: Range<i64>,
    pub(crate) content: Content,
    pub(crate) bytes: i32,
}

/// A transaction that an answer says was aborted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer: i64,
    pub(crate) first_offset: i64,
}

/// A whole batch, not yet checked.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) head: Head,
    stored: Bytes,
}

/// Why a batch gives no records.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Unreadable {
    /// It fails its checksum.
    Damaged,
    /// It is in format 0 or 1, from before Kafka 0.11.
    OldFormat,
    /// It unpacks to more than this many bytes.
    TooLarge(usize),
    /// Its checksum holds, so it was written that way.
    Malformed(String),
}

/// What one answer has of one partition.
#[derive(Clone, Default)]
pub(crate) struct Page {
    /// In the order in which they are stored.
    pub(crate) batches: Vec<Batch>,
    /// An answer may end in the middle of a batch.
    pub(crate) cut_short: Option<Head>,
}

impl Page {
    pub(crate) fn of(mut rest: Bytes, mut coming: Vec<Aborted>) -> Self {
        coming.sort_by_key(|transaction| Reverse(transaction.first_offset));
        // The producers whose current transaction is one of those.
        let mut aborting = HashSet::new();
        let mut page = Self::default();
        while let Some((mut head, producer)) = read_head(&rest) {
            while let Some(begun) = coming.pop_if(|transaction| transaction.first_offset < head.offsets.end) {
                aborting.insert(begun.producer);
            }
            match producer {
                Some(producer) if head.content == Content::Marker => _ = aborting.remove(&producer),
                Some(producer) if aborting.contains(&producer) => head.content = Content::Aborted,
                _ => {}
            }
            if head.bytes as usize > rest.len() {
                page.cut_short = Some(head);
                break;
            }
            page.batches.push(Batch { stored: rest.split_to(head.bytes as usize), head });
        }
        page
    }

    pub(crate) fn heads(&self) -> impl Iterator<Item = &Head> {
        self.batches.iter().map(|batch| &batch.head).chain(&self.cut_short)
    }
}

impl Batch {
    /// Until this has passed, damage may have made records look like a marker.
    pub(crate) fn check(&self) -> Result<(), Unreadable> {
        match self.stored[FORMAT] {
            0 | 1 => return Err(Unreadable::OldFormat),
            2 if self.stored.len() >= HEAD => {}
            _ => return Err(Unreadable::Damaged),
        }
        if at(&self.stored, CHECKED - 4) != Some(crc_fast::crc32_iscsi(&self.stored[CHECKED..]).to_be_bytes()) {
            return Err(Unreadable::Damaged);
        }
        if self.head.content == Content::Damaged {
            return Err(Unreadable::Malformed("its count of records does not fit its offsets".into()));
        }
        Ok(())
    }

    /// For a batch that has passed [`check`](Self::check).
    pub(crate) fn unpack(&self, most_bytes: usize) -> Result<Unpacked, Unreadable> {
        let fields = Fields::read(&self.stored).ok_or(Unreadable::Damaged)?;
        let bytes = codec::unpack(fields.attributes & CODEC, self.stored.slice(HEAD..), most_bytes)?;
        Ok(Unpacked::new(bytes, fields, self.head.offsets.clone()))
    }
}

/// The head of a batch in format 2.
#[derive(Clone, Copy)]
struct Fields {
    epoch: i32,
    attributes: i16,
    last_offset_delta: i32,
    first_time: i64,
    latest_time: i64,
    producer: i64,
    count: i32,
}

impl Fields {
    fn read(bytes: &[u8]) -> Option<Self> {
        Some(Self {
            epoch: i32::from_be_bytes(at(bytes, PREFIX)?),
            attributes: i16::from_be_bytes(at(bytes, CHECKED)?),
            last_offset_delta: i32::from_be_bytes(at(bytes, 23)?),
            first_time: i64::from_be_bytes(at(bytes, 27)?),
            latest_time: i64::from_be_bytes(at(bytes, 35)?),
            producer: i64::from_be_bytes(at(bytes, 43)?),
            count: i32::from_be_bytes(at(bytes, HEAD - 4)?),
        })
    }
}

fn at<const N: usize>(bytes: &[u8], place: usize) -> Option<[u8; N]> {
    bytes.get(place..)?.first_chunk().copied()
}

/// With the batch's producer, if it is part of a transaction. `None` where no next batch can be found.
fn read_head(bytes: &[u8]) -> Option<(Head, Option<i64>)> {
    let first = i64::from_be_bytes(at(bytes, 0)?);
    let length = i32::from_be_bytes(at(bytes, 8)?);
    let size = length.checked_add(PREFIX as i32).filter(|size| *size > FORMAT as i32)?;
    let head = |width: i64, content| Head { offsets: first..first.saturating_add(width), content, bytes: size };
    match at(bytes, FORMAT)? {
        // Before format 2 there were no transactions, and a batch gave only its last offset.
        [0 | 1] => return Some((head(1, Content::Compacted), None)),
        [2] if size >= HEAD as i32 => {}
        _ => return Some((head(1, Content::Damaged), None)),
    }
    let fields = Fields::read(bytes)?;
    let (width, count) = (i64::from(fields.last_offset_delta) + 1, i64::from(fields.count));
    let content = if width < 1 || !(0..=width).contains(&count) {
        Content::Damaged
    } else if fields.attributes & IS_CONTROL != 0 {
        Content::Marker
    } else if count < width {
        Content::Compacted
    } else {
        Content::Records
    };
    Some((head(width, content), (fields.attributes & IS_TRANSACTIONAL != 0).then_some(fields.producer)))
}
