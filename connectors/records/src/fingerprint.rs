//! A few bytes that tell whether an archived record and a live one are the same record.

use arrow::array::Array;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crc32fast::hash;
use serde::{Deserialize, Serialize};

use crate::Records;
use crate::cell::{Cell, View};

/// Each part is compared only where both sides have it, since archivers drop keys, fields and precision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    key: Option<u32>,
    value: Value,
    timestamp: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Value {
    Missing,
    Bytes(u32),
    /// The hash of each field by its place in the schema, where fields are only ever added. 0 is null.
    Fields(Vec<u32>),
}

impl Fingerprint {
    /// That of one row.
    pub fn of(records: &Records, row: usize) -> Self {
        Self::with(records, &View::of(records.values()), row)
    }

    /// The same, with a view of the values that serves many rows.
    pub fn with(records: &Records, values: &View<'_>, row: usize) -> Self {
        let value = match values.cell(row) {
            Cell::Bytes(bytes) => Value::Bytes(hash_text(bytes)),
            Cell::Struct(members) => Value::Fields(members.iter().map(|member| hash_cell(&member.view, row)).collect()),
            _ => Value::Missing,
        };
        let key = records.keys().is_valid(row).then(|| hash_text(records.keys().value(row)));
        Self { key, value, timestamp: records.timestamp(row) }
    }

    /// Whether they match, and neither has a value or a field that is null in the other.
    pub fn matches_in_full(&self, other: &Self) -> bool {
        let (Value::Fields(a), Value::Fields(b)) = (&self.value, &other.value) else {
            return self.value == other.value && self.matches(other);
        };
        let at = |hashes: &[u32], place: usize| hashes.get(place).copied().unwrap_or(0);
        self.matches(other) && (0..a.len().max(b.len())).all(|place| at(a, place) == at(b, place))
    }

    /// Whether its key is that of the first of `records`, spelled in base64.
    pub fn has_key_in_base64(&self, records: &Records) -> bool {
        let key = records.keys().iter().next().flatten().filter(|key| !key.is_empty());
        key.is_some_and(|key| self.key == Some(hash_text(STANDARD.encode(key).as_bytes())))
    }

    /// Whether the two may be one record, going by what both hold.
    pub fn matches(&self, other: &Self) -> bool {
        let values = match (&self.value, &other.value) {
            (Value::Bytes(a), Value::Bytes(b)) => Some(a == b),
            (Value::Fields(a), Value::Fields(b)) => {
                a.iter().zip(b).filter(|(a, b)| **a != 0 && **b != 0).map(|(a, b)| a == b).reduce(|x, y| x && y)
            }
            _ => None,
        };
        let keys = self.key.zip(other.key).map(|(a, b)| a == b);
        let times = self.timestamp.zip(other.timestamp).map(|(a, b)| a / 1000 == b / 1000);
        // Archivers re-encode keys and set their own times, so these decide only when values cannot.
        values.or(keys).or(times).unwrap_or((self.value == Value::Missing) == (other.value == Value::Missing))
    }
}

/// JSON is hashed in one spelling, because archivers parse it and write it again.
fn hash_text(bytes: &[u8]) -> u32 {
    let json = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[' | b'"'));
    match json.then(|| serde_json::from_slice(bytes).ok()).flatten() {
        Some(value) => hash_json(&value),
        None => hash(bytes),
    }
}

fn hash_json(value: &serde_json::Value) -> u32 {
    use serde_json::Value as Json;
    let pair =
        |a: u32, b: u32| hash(&(u64::from(a) << 32 | u64::from(b)).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    match value {
        Json::Null => 0,
        Json::Bool(value) => hash(value.to_string().as_bytes()),
        Json::Number(number) => hash_number(number.as_f64().unwrap_or_default()),
        Json::String(text) => hash(text.as_bytes()),
        Json::Array(items) => items.iter().map(hash_json).fold(1, pair),
        Json::Object(members) => (members.iter().filter(|(_, value)| !value.is_null()))
            .map(|(name, value)| pair(hash(name.as_bytes()), hash_json(value)))
            .fold(2, u32::wrapping_add),
    }
}

fn hash_number(number: f64) -> u32 {
    hash(&(number + 0.0).to_le_bytes())
}

fn hash_cell(view: &View<'_>, row: usize) -> u32 {
    let hash = match view.cell(row) {
        Cell::Null => return 0,
        Cell::Int(number) => hash_number(number as f64),
        Cell::Float64(number) => hash_number(number),
        Cell::String(text) => hash(text.as_bytes()),
        _ => {
            let mut json = Vec::new();
            view.write_json(row, &mut json);
            serde_json::from_slice(&json).map_or(1, |value| hash_json(&value))
        }
    };
    hash.max(1)
}
