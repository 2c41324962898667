//! A growing column of strings or bytes that can be cut back.

use arrow::array::{ArrayRef, BinaryArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use super::scan::{Scanned, excerpt};
use crate::record::conform::built;

/// How a text format spells bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    Text,
    Base64,
}

impl Spelling {
    pub(crate) fn decode(self, text: &[u8]) -> Scanned<std::borrow::Cow<'_, [u8]>> {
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
        if !bytes.is_ascii() && str::from_utf8(bytes).is_err() {
            return Err(format!("`{}` is not UTF-8; save the data as UTF-8", excerpt(bytes)));
        }
        self.push(bytes);
        Ok(())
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
