//! How a message names its schema.
//!
//! | Bytes | |
//! |---|---|
//! | 0, then 4 | A number |
//! | 1, then 16 | A GUID |
//!
//! Protobuf adds the path to its message among the file's. All that is in front of the payload, or else in a header.

use std::fmt;

use arrow::array::{Array, BinaryArray, BinaryBuilder, ListArray};

use crate::batch::headers_in;

/// The header that may stand in place of a value's prefix.
pub const VALUE_HEADER: &str = "__value_schema_id";
pub(crate) const KEY_HEADER: &str = "__key_schema_id";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid(u128),
}

impl SchemaId {
    /// The id at the start of `message`, and the rest.
    pub(crate) fn split(message: &[u8]) -> Option<(Self, &[u8])> {
        match message.split_first()? {
            (0, rest) => rest.split_first_chunk().map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (1, rest) => rest.split_first_chunk().map(|(id, rest)| (Self::Guid(u128::from_be_bytes(*id)), rest)),
            _ => None,
        }
    }

    pub(crate) fn prefix(self) -> Vec<u8> {
        match self {
            Self::Number(id) => [&[0][..], &id.to_be_bytes()].concat(),
            Self::Guid(id) => [&[1][..], &id.to_be_bytes()].concat(),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(id) => uuid::Uuid::from_u128(*id).fmt(f),
        }
    }
}

/// The values, each with its header's id in front if it has one. `None` if none has.
pub(crate) fn with_ids_in_front(values: &BinaryArray, headers: &ListArray) -> Option<BinaryArray> {
    let id_of = |row| headers_in(headers, row).rfind(|(name, _)| *name == VALUE_HEADER)?.1;
    if headers.values().is_empty() || (0..values.len()).all(|row| id_of(row).is_none()) {
        return None;
    }
    let mut framed = BinaryBuilder::new();
    for (row, value) in values.iter().enumerate() {
        framed.append_option(value.map(|value| [id_of(row).unwrap_or_default(), value].concat()));
    }
    Some(framed.finish())
}

/// The values without their prefixes. JSON begins with neither 0 nor 1, so one that has none stays as it is.
pub fn without_ids(values: &BinaryArray) -> BinaryArray {
    values.iter().map(|value| value.map(without_id)).collect()
}

/// The same for one value.
pub fn without_id(value: &[u8]) -> &[u8] {
    SchemaId::split(value).map_or(value, |(_, rest)| rest)
}

/// Protobuf's path, and the payload. It is a count and that many places, in zigzag varints. A lone 0 is the first message.
pub(crate) fn split_path(mut bytes: &[u8]) -> Option<(Vec<usize>, &[u8])> {
    let mut number = || {
        let zigzag = prost::encoding::decode_varint(&mut bytes).ok().filter(|zigzag| zigzag % 2 == 0)?;
        usize::try_from(zigzag / 2).ok()
    };
    let path = match number()? {
        0 => vec![0],
        count @ ..=crate::limits::MOST_NESTING => (0..count).map(|_| number()).collect::<Option<_>>()?,
        _ => return None,
    };
    Some((path, bytes))
}

pub(crate) fn write_path(path: &[usize], out: &mut Vec<u8>) {
    let path = if path == [0] { &[] } else { path };
    for number in [path.len()].iter().chain(path) {
        prost::encoding::encode_varint(2 * *number as u64, out);
    }
}
