//! A growing column of strings or bytes that can be cut back.

use std::borrow::Cow;

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use super::scan::{Scanned, Scanner, excerpt};
use crate::conform::built;

/// How a text format spells bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// As they are.
    Text,
    /// In base64.
    Base64,
}

impl Spelling {
    /// The bytes that `text` stands for.
    pub fn decode(self, text: &[u8]) -> Scanned<Cow<'_, [u8]>> {
        match self {
            Self::Text => Ok(text.into()),
            Self::Base64 => {
                BASE64.decode(text).map(Into::into).map_err(|_| format!("`{}` is not base64", excerpt(text)))
            }
        }
    }
}

/// Where each row's items end.
pub(super) struct Ends(Vec<i32>);

impl Default for Ends {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Ends {
    #[inline]
    pub(super) fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    /// Returns the number of items that are left.
    pub(super) fn truncate(&mut self, rows: usize) -> usize {
        self.0.truncate(rows + 1);
        self.0[self.0.len() - 1] as usize
    }

    pub(super) fn finish(&mut self) -> OffsetBuffer<i32> {
        let ends = recycle(&mut self.0);
        self.0.push(0);
        OffsetBuffer::new(ends.into())
    }
}

/// Takes the values, and leaves room for as many again.
pub(super) fn recycle<T>(values: &mut Vec<T>) -> Vec<T> {
    let room = values.len() + values.len() / 8;
    std::mem::replace(values, Vec::with_capacity(room))
}

#[derive(Default)]
pub(super) struct Texts {
    ends: Ends,
    data: Vec<u8>,
}

impl Texts {
    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
        self.ends.push(self.data.len());
    }

    #[inline]
    pub(super) fn push_utf8(&mut self, bytes: &[u8]) -> Scanned<()> {
        require_utf8(bytes).map(|()| self.push(bytes))
    }

    pub(super) fn take_string(&mut self, json: &mut Scanner<'_>) -> Scanned<()> {
        let before = self.data.len();
        let outcome = json.append_string(&mut self.data).and_then(|()| require_utf8(&self.data[before..]));
        match outcome {
            Ok(()) => self.ends.push(self.data.len()),
            Err(_) => self.data.truncate(before),
        }
        outcome
    }

    #[inline(always)]
    pub(super) fn take_plain_string(&mut self, json: &mut Scanner<'_>) -> bool {
        let before = self.data.len();
        let length = json.plain_string(|block| self.data.extend_from_slice(block));
        self.data.truncate(before + length.unwrap_or(0));
        length.map(|length| self.ends.push(before + length)).is_some()
    }

    pub(super) fn len(&self) -> usize {
        self.ends.0.len() - 1
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.data.truncate(self.ends.truncate(rows));
    }

    pub(super) fn finish_bytes(&mut self, nulls: Option<NullBuffer>) -> Scanned<ArrayRef> {
        built(BinaryArray::try_new(self.ends.finish(), recycle(&mut self.data).into(), nulls))
    }

    pub(super) fn finish_strings(&mut self, nulls: Option<NullBuffer>) -> Scanned<ArrayRef> {
        built(StringArray::try_new(self.ends.finish(), recycle(&mut self.data).into(), nulls))
    }
}

#[inline]
fn require_utf8(bytes: &[u8]) -> Scanned<()> {
    if !bytes.is_ascii() && str::from_utf8(bytes).is_err() {
        return Err(format!("`{}` is not UTF-8; save the data as UTF-8", excerpt(bytes)));
    }
    Ok(())
}

/// Checked JSON, without what only our scanner allows: control characters in strings, and a bare `NaN` or `Infinity`.
pub(super) fn standard(json: &[u8]) -> Cow<'_, [u8]> {
    if !json.iter().any(|byte| matches!(byte, ..b' ' | b'N' | b'I')) {
        return json.into();
    }
    let (mut rest, mut out, mut in_string) = (json, Vec::with_capacity(json.len()), false);
    while let [first, ..] = rest {
        let word =
            [&b"NaN"[..], b"Infinity", b"-Infinity"].into_iter().find(|word| !in_string && rest.starts_with(word));
        let taken;
        (taken, rest) = rest.split_at(word.map_or(if *first == b'\\' { 2 } else { 1 }, <[u8]>::len));
        in_string ^= *first == b'"';
        match first {
            _ if word.is_some() => out.extend([b"\"", taken, b"\""].concat()),
            ..b' ' if in_string => out.extend(format!("\\u{first:04x}").bytes()),
            _ => out.extend(taken),
        }
    }
    out.into()
}
