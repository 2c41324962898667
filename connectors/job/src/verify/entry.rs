//! A record as it is compared.

use arrow::array::{Array, AsArray, BinaryArray};
use hybrid_source_records::Records;
use hybrid_source_records::digest::Digests;
use twox_hash::XxHash3_64;

use super::sorter::Words;

/// The hash of a null, and the offset of a record that has none.
pub(super) const NULL: u64 = 0;
pub(super) const NO_OFFSET: i64 = -1;

pub(super) const PARTS: [&str; 4] = ["key", "value", "headers", "timestamp"];
pub(super) const KEY: usize = 0;
pub(super) const VALUE: usize = 1;
pub(super) const HEADERS: usize = 2;
pub(super) const TIME: usize = 3;

/// A place in a [`Tally`](super::tally::Tally)'s list of partitions.
pub(super) type LaneId = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Source,
    Sink,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    /// The partition in which it is compared, and its place there.
    pub(super) lane: LaneId,
    pub(super) position: i64,
    pub(super) side: Side,
    /// It came after the job's last commit.
    pub(super) is_later: bool,
    /// History has no key and no headers for it, though Kafka had when the job read it.
    pub(super) is_bare: bool,
    /// The hashes of [`PARTS`].
    pub(super) parts: [u64; 4],
    /// Where it is on its own side.
    pub(super) home: LaneId,
    pub(super) offset: i64,
}

impl Entry {
    /// For a record with no place. Such positions are below all offsets.
    pub(super) fn position_by_content(parts: [u64; 4]) -> i64 {
        hash_of([parts[KEY], parts[VALUE]]).cast_signed() | i64::MIN
    }

    /// What it adds to its partition's sums: all but its time, and its time.
    pub(super) fn sums(&self) -> (u64, u64) {
        let [key, value, headers, time] = self.parts;
        let content = hash_of([self.position.cast_unsigned(), key, value, headers]);
        (content, hash_of([content, time]))
    }

    /// The parts in which the sink's record differs from this one of the source. What history lacks is not compared.
    pub(super) fn differs_in(&self, sink: &Self, keeps_no_times: bool) -> impl Iterator<Item = &'static str> {
        let is_unknown = move |part: usize| {
            self.parts[part] == NULL && ((part == TIME && keeps_no_times) || (self.is_bare && part != VALUE))
        };
        (0..PARTS.len())
            .filter(move |&part| self.parts[part] != sink.parts[part] && !is_unknown(part))
            .map(|part| PARTS[part])
    }

    /// They sort by lane and position.
    pub(super) fn to_words(self) -> Words {
        let flags = u64::from(self.side == Side::Sink) | u64::from(self.is_later) << 1 | u64::from(self.is_bare) << 2;
        let ([key, value, headers, time], position) = (self.parts, (self.position ^ i64::MIN).cast_unsigned());
        [
            self.lane.into(),
            position,
            key,
            value,
            headers,
            time,
            u64::from(self.home) << 8 | flags,
            self.offset.cast_unsigned(),
            0,
        ]
    }

    pub(super) fn of_words([lane, position, key, value, headers, time, flags, offset, _]: Words) -> Self {
        Self {
            lane: lane as LaneId,
            position: position.cast_signed() ^ i64::MIN,
            side: if flags & 1 == 0 { Side::Source } else { Side::Sink },
            is_later: flags & 2 != 0,
            is_bare: flags & 4 != 0,
            parts: [key, value, headers, time],
            home: (flags >> 8) as LaneId,
            offset: offset.cast_signed(),
        }
    }
}

fn hash_of<const N: usize>(words: [u64; N]) -> u64 {
    XxHash3_64::oneshot(words.map(u64::to_le_bytes).as_flattened())
}

fn hash_bytes(bytes: Option<&[u8]>) -> u64 {
    bytes.map_or(NULL, |bytes| XxHash3_64::oneshot(bytes).max(1))
}

/// Which parts of a record a sink keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kept {
    All,
    AllButTimes,
    /// A tombstone is then a row of nulls.
    Fields,
}

/// Hashes the parts of a batch's records.
pub(super) struct Hasher<'a> {
    records: &'a Records,
    /// Decoded values are compared by what they hold, whatever their types.
    values: Result<&'a BinaryArray, Digests<'a>>,
    kept: Kept,
}

impl<'a> Hasher<'a> {
    pub(super) fn of(records: &'a Records, kept: Kept) -> Self {
        Self { records, values: records.values().as_binary_opt().ok_or_else(|| Digests::of(records)), kept }
    }

    pub(super) fn parts(&self, row: usize) -> [u64; 4] {
        let bytes = |column: &'a BinaryArray| hash_bytes(column.is_valid(row).then(|| column.value(row)));
        let value = match &self.values {
            Ok(values) => bytes(values),
            Err(digests) if self.records.values().is_valid(row) => digests.value(row).max(1),
            Err(_) => NULL,
        };
        if self.kept == Kept::Fields {
            return [NULL, if value == NULL { Digests::of_no_fields() } else { value }, NULL, NULL];
        }
        let header =
            |before, (name, value): (&str, _)| hash_of([before, hash_bytes(Some(name.as_bytes())), hash_bytes(value)]);
        let time = self.records.timestamp(row).filter(|_| self.kept == Kept::All);
        let time = time.map_or(NULL, |millis| (millis ^ i64::MIN).cast_unsigned());
        [bytes(self.records.keys()), value, self.records.headers_of(row).fold(NULL, header), time]
    }
}
