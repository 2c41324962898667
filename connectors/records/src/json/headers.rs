//! A growing column of Kafka headers, and the ways in which archivers spell them.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use arrow::datatypes::{DataType, Field};

use super::scan::{Scanned, Scanner};
use super::text::{Ends, Spelling, Texts};
use crate::conform::built;

/// Builds the column of headers.
pub struct Headers {
    ends: Ends,
    names: Texts,
    values: Texts,
    valid: NullBufferBuilder,
}

impl Default for Headers {
    fn default() -> Self {
        Self {
            ends: Ends::default(),
            names: Texts::default(),
            values: Texts::default(),
            valid: NullBufferBuilder::new(0),
        }
    }
}

impl Headers {
    /// A header's name as text. Kafka takes any bytes there, and so a dump may have them.
    pub fn name(bytes: &[u8]) -> Scanned<&str> {
        str::from_utf8(bytes).map_err(|_| "the name of one of its headers is not UTF-8".into())
    }

    /// Adds a header to the current row.
    pub fn push(&mut self, name: &str, value: Option<&[u8]>) {
        self.names.push(name.as_bytes());
        self.values.push(value.unwrap_or_default());
        self.valid.append(value.is_some());
    }

    /// Begins the next row.
    #[inline]
    pub fn end_row(&mut self) {
        self.ends.push(self.names.len());
    }

    /// An object, a list of `{key, value}` objects, or a flat list of names and values.
    pub(super) fn read(&mut self, json: &mut Scanner<'_>, spelling: Spelling) -> Scanned<()> {
        let is_object = json.peek() == b'{';
        json.each(|json| {
            let (mut name, mut value) = (None, None);
            if is_object {
                (name, value) = (Some(json.name()?), bytes(json, spelling)?);
            } else if json.peek() == b'{' {
                json.each(|json| {
                    match &*json.name()? {
                        b"key" | b"name" => name = Some(json.string()?),
                        b"value" => value = bytes(json, spelling)?,
                        b"value_base64" => value = bytes(json, Spelling::Base64)?,
                        _ => drop(json.raw()?),
                    }
                    Ok(())
                })?;
            } else {
                name = Some(json.string()?);
                json.expect(b',', "the header's value")?;
                value = bytes(json, spelling)?;
            }
            self.push(Self::name(&name.ok_or("a header has no `key`")?)?, value.as_deref());
            Ok(())
        })?;
        self.end_row();
        Ok(())
    }

    /// `name:value;name:value`, as in Aiven's CSV.
    pub(super) fn read_pairs(&mut self, text: &[u8], spelling: Spelling) -> Scanned<()> {
        let mut pairs = Vec::new();
        for pair in text.split(|&byte| byte == b';').filter(|pair| !pair.is_empty()) {
            let colon = memchr::memchr(b':', pair).ok_or("headers must be JSON, or `name:value;name:value`")?;
            pairs.push((spelling.decode(&pair[..colon])?, spelling.decode(&pair[colon + 1..])?));
        }
        for (name, value) in &pairs {
            self.push(Self::name(name)?, Some(value));
        }
        self.end_row();
        Ok(())
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        let left = self.ends.truncate(rows);
        self.names.truncate(left);
        self.values.truncate(left);
        self.valid.truncate(left);
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Scanned<ArrayRef> {
        let fields = vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)];
        let columns = vec![self.names.finish_strings(None)?, self.values.finish_bytes(self.valid.finish())?];
        let entries = built(StructArray::try_new(fields.into(), columns, None))?;
        let item = Arc::new(Field::new("item", entries.data_type().clone(), true));
        built(ListArray::try_new(item, self.ends.finish(), entries, None))
    }
}

fn bytes(json: &mut Scanner<'_>, spelling: Spelling) -> Scanned<Option<Vec<u8>>> {
    Ok(match json.peek() {
        _ if json.null() => None,
        b'"' => Some(spelling.decode(&json.string()?)?.into_owned()),
        _ => Some(json.raw()?.to_vec()),
    })
}
