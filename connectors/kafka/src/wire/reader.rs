//! The fields of an answer, one after another.
//!
//! `kafka-protocol` writes the requests. Its decoders reserve room for whatever count an answer
//! claims, so four bad bytes would abort the process. Here a list grows only as its items are read.

use bytes::{Buf, Bytes};

/// The reason why an answer cannot be read.
pub(crate) type Parsed<T> = Result<T, &'static str>;

const CUT_SHORT: &str = "it is cut short";
/// In all the lists of one answer.
const MOST_ITEMS: usize = 2_000_000;

pub(crate) struct Reader {
    rest: Bytes,
    pub(crate) version: i16,
    /// Lengths are varints, and each struct ends with tagged fields.
    is_flexible: bool,
    items: usize,
}

impl Reader {
    pub(crate) fn new(answer: Bytes, version: i16, is_flexible: bool) -> Self {
        Self { rest: answer, version, is_flexible, items: 0 }
    }

    pub(crate) fn i16(&mut self) -> Parsed<i16> {
        self.rest.try_get_i16().map_err(|_| CUT_SHORT)
    }

    pub(crate) fn i32(&mut self) -> Parsed<i32> {
        self.rest.try_get_i32().map_err(|_| CUT_SHORT)
    }

    pub(crate) fn i64(&mut self) -> Parsed<i64> {
        self.rest.try_get_i64().map_err(|_| CUT_SHORT)
    }

    pub(crate) fn uuid(&mut self) -> Parsed<u128> {
        self.rest.try_get_u128().map_err(|_| CUT_SHORT)
    }

    pub(crate) fn skip(&mut self, bytes: usize) -> Parsed<()> {
        self.take(bytes).map(drop)
    }

    fn take(&mut self, bytes: usize) -> Parsed<Bytes> {
        if bytes > self.rest.len() { Err(CUT_SHORT) } else { Ok(self.rest.split_to(bytes)) }
    }

    fn varint(&mut self) -> Parsed<usize> {
        let mut number = 0_u32;
        for shift in (0..32).step_by(7) {
            let byte = self.rest.try_get_u8().map_err(|_| CUT_SHORT)?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number as usize);
            }
        }
        Err("a length in it has no end")
    }

    /// A null has the length 0.
    fn length(&mut self, fixed: fn(&mut Self) -> Parsed<i32>) -> Parsed<usize> {
        if self.is_flexible {
            return Ok(self.varint()?.saturating_sub(1));
        }
        match fixed(self)? {
            -1 => Ok(0),
            length => usize::try_from(length).map_err(|_| "a length in it is negative"),
        }
    }

    pub(crate) fn bytes(&mut self) -> Parsed<Bytes> {
        let length = self.length(Self::i32)?;
        self.take(length)
    }

    pub(crate) fn string(&mut self) -> Parsed<String> {
        let length = self.length(|reader| reader.i16().map(i32::from))?;
        String::from_utf8(self.take(length)?.into()).map_err(|_| "a name in it is not UTF-8")
    }

    /// A list of structs.
    pub(crate) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let count = self.length(Self::i32)?;
        self.items += count;
        if self.items > MOST_ITEMS {
            return Err("its lists have more than the limit of 2 million items");
        }
        let mut items = Vec::new();
        for _ in 0..count {
            items.push(item(self)?);
            self.skip_tags()?;
        }
        Ok(items)
    }

    pub(crate) fn skip_list_of_i32(&mut self) -> Parsed<()> {
        let count = self.length(Self::i32)?;
        self.skip(count.saturating_mul(4))
    }

    pub(crate) fn skip_tags(&mut self) -> Parsed<()> {
        let count = if self.is_flexible { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.skip(size)?;
        }
        Ok(())
    }
}
