//! Tells whether two rows of an archive are equal in every field, so that one may be dropped as a repeat.
//!
//! The same record can come in two types, as when the schema grew between two files. So numbers are
//! hashed by their exact value, members in any order, and a null member as if it were absent.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::Records;
use crate::cell::View;
use crate::json::{Scanner, exact_number};

/// It is never stored, so it may change between releases.
pub type Digest = u64;

/// Hashes the rows of a batch.
pub struct Digests<'a> {
    records: &'a Records,
    /// The timestamp, key, value and headers.
    columns: [View<'a>; 4],
}

impl<'a> Digests<'a> {
    /// A hasher of these records.
    pub fn of(records: &'a Records) -> Self {
        Self { records, columns: [3, 4, 5, 6].map(|column| View::of(records.as_arrow().column(column))) }
    }

    /// The hash of the row's timestamp, key, value and headers.
    pub fn record(&self, row: usize) -> Digest {
        let headers = self.records.headers().value_offsets();
        let has_headers = !self.columns[3].is_null(row) && headers[row] < headers[row + 1];
        hash(&(self.column(0, row), self.message(row), has_headers.then(|| self.column(3, row))))
    }

    /// Of the key and the value alone.
    pub fn message(&self, row: usize) -> Digest {
        hash(&(self.column(1, row), self.column(2, row)))
    }

    /// Of the value alone.
    pub fn value(&self, row: usize) -> Digest {
        self.column(2, row)
    }

    /// That of a value whose fields are all null.
    pub fn of_no_fields() -> Digest {
        hash(&(b'{', Vec::<Digest>::new()))
    }

    fn column(&self, place: usize, row: usize) -> Digest {
        digest_of_cell(&self.columns[place], row)
    }
}

pub(crate) fn digest_of_cell(column: &View<'_>, row: usize) -> Digest {
    let mut json = Vec::new();
    column.write_json(row, &mut json);
    hash_json(&mut Scanner::new(&json)).unwrap_or_else(|_| hash(&json))
}

/// `None` unless the text is one value of JSON.
pub(crate) fn digest_of_json(text: &[u8]) -> Option<Digest> {
    // This also limits its nesting.
    crate::json::infer(text).ok()?;
    hash_json(&mut Scanner::new(text)).ok()
}

fn hash(value: &impl Hash) -> Digest {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn hash_json(json: &mut Scanner<'_>) -> Result<Digest, String> {
    let (first, mut parts) = (json.peek(), Vec::new());
    match first {
        b'{' => {
            json.each(|json| {
                let name = json.name()?;
                if !json.null() {
                    parts.push(hash(&(name, hash_json(json)?)));
                }
                Ok(())
            })?;
            parts.sort_unstable();
        }
        b'[' => json.each(|json| hash_json(json).map(|item| parts.push(item)))?,
        b'"' => parts.push(hash(&json.string()?)),
        _ => {
            let text = json.raw()?;
            return Ok(exact_number(text).map_or_else(|| hash(&text), |number| hash(&number)));
        }
    }
    Ok(hash(&(first, parts)))
}
