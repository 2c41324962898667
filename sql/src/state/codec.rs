//! Numbers and byte strings as the state's files spell them. Numbers are LEB128, and signed ones zigzag first.

use hybrid_source::{Error, ErrorKind, Result};

#[inline]
pub(crate) fn put_count(out: &mut Vec<u8>, count: usize) {
    let mut rest = count;
    while rest > 0x7f {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(crate) fn put_number(out: &mut Vec<u8>, number: impl Into<i128>) {
    let number = number.into();
    let mut rest = ((number << 1) ^ (number >> 127)).cast_unsigned();
    while rest > 0x7f {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Bytes that sort as the times do.
pub(crate) fn sortable_time(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The time that a key begins with, and the rest of it.
pub(crate) fn split_time(key: &[u8]) -> Result<(i64, &[u8])> {
    let (time, rest) = key.split_first_chunk().ok_or_else(damaged)?;
    Ok((i64::from_be_bytes(*time) ^ i64::MIN, rest))
}

pub(crate) fn damaged() -> Error {
    Error::new(ErrorKind::Checkpoint, "a value in the query's state is not as the query would have written it")
}

/// What is left to read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(damaged)
    }

    #[inline]
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(damaged)
    }

    #[inline]
    pub(crate) fn word(&mut self) -> Result<[u8; 8]> {
        self.take(8)?.try_into().map_err(|_| damaged())
    }

    #[inline]
    pub(crate) fn count(&mut self) -> Result<usize> {
        let mut count = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            count |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(count);
            }
        }
        Err(damaged())
    }

    pub(crate) fn wide_number(&mut self) -> Result<i128> {
        let mut zigzag = 0_u128;
        for shift in (0..u128::BITS).step_by(7) {
            let byte = self.byte()?;
            zigzag |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(damaged())
    }

    pub(crate) fn number(&mut self) -> Result<i64> {
        self.wide_number()?.try_into().map_err(|_| damaged())
    }

    #[inline]
    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.count()?;
        self.take(length)
    }
}
