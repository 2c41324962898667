//! The only place that knows the encoding is bincode.

use serde::{Serialize, de::DeserializeOwned};

pub(crate) fn encode_onto<T: Serialize>(value: &T, out: &mut Vec<u8>) -> Result<(), String> {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .map(drop)
        .map_err(|error| error.to_string())
}

/// Bincode allocates whatever length its input claims, and its limit is a constant. It counts a
/// one-byte integer at its width in memory, so each limit is 16 times the input's size.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match bytes.len() {
        0..=0xFFFF => decode_within::<T, 0x10_0000>(bytes),
        0x1_0000..=0xFF_FFFF => decode_within::<T, 0x1000_0000>(bytes),
        _ => decode_within::<T, { u32::MAX as usize }>(bytes),
    }
}

fn decode_within<T: DeserializeOwned, const LIMIT: usize>(bytes: &[u8]) -> Result<T, String> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(format!("{} bytes are left over", bytes.len() - used)),
        Err(error) => Err(error.to_string()),
    }
}
