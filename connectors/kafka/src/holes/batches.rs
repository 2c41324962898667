//! The heads of the batches in a fetch's answer.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use kafka_protocol::messages::fetch_response::PartitionData;

/// The first offset and the length, which the length does not count.
const PREFIX: usize = 12;
const HEAD: usize = 61;
const IS_TRANSACTIONAL: i16 = 1 << 4;
const IS_CONTROL: i16 = 1 << 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// A committed record at each offset.
    Records,
    /// Compaction has removed some or all of them.
    Compacted,
    Aborted,
    Marker,
    /// It counts more records than offsets.
    Damaged,
}

#[derive(Debug, Clone)]
pub(super) struct Head {
    pub(super) offsets: Range<i64>,
    pub(super) content: Content,
    pub(super) bytes: i32,
}

/// One answer.
pub(super) struct Page {
    /// In the order in which they are stored.
    pub(super) heads: Vec<Head>,
    /// How far the log can be read.
    pub(super) end: i64,
}

impl Page {
    pub(super) fn of(data: PartitionData) -> Self {
        let mut coming = data.aborted_transactions.unwrap_or_default();
        coming.sort_by_key(|transaction| Reverse(transaction.first_offset));
        // The producers whose current transaction is one of those.
        let mut aborting = HashSet::new();
        let (mut heads, mut rest) = (Vec::new(), data.records.as_deref().unwrap_or_default());
        while let Some((mut head, producer)) = read_head(rest) {
            while let Some(begun) = coming.pop_if(|transaction| transaction.first_offset < head.offsets.end) {
                aborting.insert(begun.producer_id.0);
            }
            match producer {
                Some(producer) if head.content == Content::Marker => _ = aborting.remove(&producer),
                Some(producer) if aborting.contains(&producer) => head.content = Content::Aborted,
                _ => {}
            }
            rest = rest.get(head.bytes as usize..).unwrap_or_default();
            heads.push(head);
        }
        Self { heads, end: data.high_watermark }
    }
}

/// With the batch's producer, if it is part of a transaction. The last batch of an answer may be cut short.
fn read_head(bytes: &[u8]) -> Option<(Head, Option<i64>)> {
    fn at<const N: usize>(bytes: &[u8], place: usize) -> Option<[u8; N]> {
        bytes.get(place..)?.first_chunk().copied()
    }
    let first = i64::from_be_bytes(at(bytes, 0)?);
    let length = i32::from_be_bytes(at(bytes, 8)?);
    let size = length.checked_add(PREFIX as i32).filter(|_| length > 0)?;
    // Before format 2 there were no transactions, and a batch gave only its last offset.
    if at(bytes, 16)? < [2] {
        return Some((
            Head { offsets: first..first.saturating_add(1), content: Content::Compacted, bytes: size },
            None,
        ));
    }
    let attributes = i16::from_be_bytes(at(bytes, 21)?);
    let width = i64::from(i32::from_be_bytes(at(bytes, 23)?)) + 1;
    let producer = i64::from_be_bytes(at(bytes, 43)?);
    let count = i64::from(i32::from_be_bytes(at(bytes, HEAD - 4)?));
    let content = if count > width || width < 1 {
        Content::Damaged
    } else if attributes & IS_CONTROL != 0 {
        Content::Marker
    } else if count < width {
        Content::Compacted
    } else {
        Content::Records
    };
    let head = Head { offsets: first..first.saturating_add(width), content, bytes: size };
    Some((head, (attributes & IS_TRANSACTIONAL != 0).then_some(producer)))
}
