//! Tells what encoded values hold, so that they can be compared.
//!
//! One record can have other bytes in another run, which knew more columns or a later version of its schema.

use arrow::array::{Array, ArrayRef, BinaryArray};
use hybrid_source::Result;

use crate::cell::View;
use crate::digest::{digest_of_cell, digest_of_json};
use crate::json::Scanner;
use crate::messages::MessageDecoder;
use crate::{RecordSchema, ValueOptions};

/// Of one topic. Every call blocks.
pub(super) enum ReadBack {
    Json,
    ConnectJson,
    Typed(Box<MessageDecoder>),
}

impl ReadBack {
    pub(super) fn typed(options: &ValueOptions) -> Result<Self> {
        let mut schema = RecordSchema::default();
        schema.declare(options)?;
        Ok(Self::Typed(Box::new(MessageDecoder::new(&schema))))
    }

    /// A digest of each value. One that cannot be read stays as it is, and so differs from any.
    pub(super) fn digests(&mut self, values: &BinaryArray, topic: &str) -> Result<BinaryArray> {
        let Self::Typed(decoder) = self else {
            let digest = |value: &[u8]| {
                let text = if matches!(self, Self::ConnectJson) { payload_of(value) } else { Some(value) };
                text.and_then(digest_of_json).map_or_else(|| value.to_vec(), |digest| digest.to_le_bytes().into())
            };
            return Ok(values.iter().map(|value| value.map(digest)).collect());
        };
        let (columns, _) = decoder.decode(values, &|_| Some(topic), &mut Vec::new())?;
        Ok(digests_of_columns(&columns).iter().zip(values).map(|(digest, value)| digest.or(value)).collect())
    }
}

pub(super) fn digests_of_columns(values: &ArrayRef) -> BinaryArray {
    let view = View::of(values);
    (0..values.len()).map(|row| values.is_valid(row).then(|| digest_of_cell(&view, row).to_le_bytes())).collect()
}

fn payload_of(envelope: &[u8]) -> Option<&[u8]> {
    let (mut scanner, mut payload) = (Scanner::new(envelope), None);
    if scanner.peek() != b'{' || digest_of_json(envelope).is_none() {
        return None;
    }
    let members = scanner.each(|json| {
        let (is_payload, text) = (&*json.name()? == b"payload", json.raw()?);
        payload = if is_payload { Some(text) } else { payload };
        Ok(())
    });
    members.ok().and(payload)
}
