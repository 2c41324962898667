//! The tokens of one JSON text. Strings may hold any bytes, as kcat writes them.

use std::borrow::Cow;

use crate::limits::MOST_NESTING;

pub(crate) type Scanned<T> = Result<T, String>;

pub(crate) struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes: bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes), at: 0, depth: 0 }
    }

    /// The first byte of the next token, or 0 at the end.
    #[inline]
    pub(crate) fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                Some(&byte) => return byte,
                None => return 0,
            }
        }
    }

    #[inline]
    pub(super) fn eat(&mut self, text: &[u8]) -> bool {
        let found = self.bytes[self.at..].starts_with(text);
        self.at += if found { text.len() } else { 0 };
        found
    }

    #[inline]
    pub(super) fn expect(&mut self, byte: u8, what: &str) -> Scanned<()> {
        if self.peek() != byte {
            return Err(self.expected(what));
        }
        self.at += 1;
        Ok(())
    }

    pub(crate) fn end(&mut self) -> Scanned<()> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(self.expected("nothing more")) }
    }

    #[cold]
    pub(super) fn expected(&self, what: &str) -> String {
        match self.bytes.get(self.at) {
            _ if self.bytes.is_empty() => "not valid JSON: it is empty".into(),
            None => format!("not valid JSON: it ends where {what} should follow"),
            Some(byte) => {
                format!("not valid JSON: expected {what} at byte {}, found `{}`", self.at + 1, byte.escape_ascii())
            }
        }
    }

    /// Calls `item` for each element of the array or member of the object that comes next.
    #[inline]
    pub(crate) fn each(&mut self, mut item: impl FnMut(&mut Self) -> Scanned<()>) -> Scanned<()> {
        let (close, what) = if self.peek() == b'[' { (b']', "`,` or `]`") } else { (b'}', "`,` or `}`") };
        self.at += 1;
        self.depth += 1;
        if self.depth > MOST_NESTING {
            return Err(format!("it is nested deeper than the limit of {MOST_NESTING} levels"));
        }
        if self.peek() != close {
            item(self)?;
            while self.peek() == b',' {
                self.at += 1;
                item(self)?;
            }
        }
        self.depth -= 1;
        self.expect(close, what)
    }

    /// A member's name and its colon.
    pub(crate) fn name(&mut self) -> Scanned<Cow<'a, [u8]>> {
        let name = self.string()?;
        self.expect(b':', "`:`").map(|()| name)
    }

    #[inline]
    pub(crate) fn string(&mut self) -> Scanned<Cow<'a, [u8]>> {
        self.expect(b'"', "a string")?;
        let start = self.at;
        self.seek_quote_or_escape();
        if self.bytes.get(self.at) == Some(&b'"') {
            self.at += 1;
            return Ok(Cow::Borrowed(&self.bytes[start..self.at - 1]));
        }
        self.unescape(self.bytes[start..self.at].to_vec()).map(Cow::Owned)
    }

    /// Eight bytes at a time: most strings are too short for a call to `memchr` to pay.
    #[inline]
    fn seek_quote_or_escape(&mut self) {
        const ONES: u64 = u64::MAX / 255;
        let holds = |word: u64, byte: u8| {
            let differences = word ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        while let Some(chunk) = self.bytes[self.at..].first_chunk() {
            let word = u64::from_le_bytes(*chunk);
            let found = holds(word, b'"') | holds(word, b'\\');
            if found != 0 {
                self.at += found.trailing_zeros() as usize / 8;
                return;
            }
            self.at += 8;
        }
        self.at += self.bytes[self.at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count();
    }

    fn unescape(&mut self, mut text: Vec<u8>) -> Scanned<Vec<u8>> {
        while self.eat(b"\\") {
            if self.eat(b"u") {
                text.extend(self.code_point()?.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                let known =
                    self.bytes.get(self.at).and_then(|byte| b"\"\\/bfnrt".iter().position(|known| known == byte));
                text.push(b"\"\\/\x08\x0c\n\r\t"[known.ok_or_else(|| self.expected("an escape"))?]);
                self.at += 1;
            }
            let start = self.at;
            self.seek_quote_or_escape();
            text.extend(&self.bytes[start..self.at]);
        }
        self.expect(b'"', "the string's closing quote").map(|()| text)
    }

    fn code_point(&mut self) -> Scanned<char> {
        let first = self.hex()?;
        let second = if (0xd800..0xdc00).contains(&first) && self.eat(b"\\u") { self.hex()? } else { 0 };
        let decoded = char::decode_utf16([first, second]).next().and_then(Result::ok);
        decoded.ok_or_else(|| format!("not valid JSON: `\\u{first:x}` is half of a character"))
    }

    fn hex(&mut self) -> Scanned<u16> {
        let digits = self.bytes[self.at..].first_chunk::<4>();
        let add = |unit: u16, digit: &u8| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16);
        let unit =
            digits.and_then(|digits| digits.iter().try_fold(0, add)).ok_or_else(|| self.expected("four hex digits"))?;
        self.at += 4;
        Ok(unit)
    }

    /// A whole number of up to 18 digits, if that is what comes next.
    #[inline]
    pub(super) fn small_integer(&mut self) -> Option<i64> {
        let (mantissa, digits, end) = self.digits(self.at + usize::from(self.bytes.get(self.at) == Some(&b'-')), 0);
        let padded = digits > 1 && self.bytes[end - digits] == b'0';
        if !(1..=18).contains(&digits) || padded || matches!(self.bytes.get(end), Some(b'.' | b'e' | b'E')) {
            return None;
        }
        let negative = self.bytes[self.at] == b'-';
        self.at = end;
        Some(if negative { -(mantissa as i64) } else { mantissa as i64 })
    }

    /// A number of up to 15 digits with no exponent, for which one division is exact.
    #[inline]
    pub(super) fn small_float(&mut self) -> Option<f64> {
        let negative = self.bytes.get(self.at) == Some(&b'-');
        let (whole, digits, end) = self.digits(self.at + usize::from(negative), 0);
        let has_point = self.bytes.get(end) == Some(&b'.');
        let padded = digits > 1 && self.bytes[end - digits] == b'0';
        let (mantissa, decimals, end) = if has_point { self.digits(end + 1, whole) } else { (whole, 0, end) };
        let exponent = matches!(self.bytes.get(end), Some(b'e' | b'E'));
        if digits == 0 || padded || (has_point && decimals == 0) || digits + decimals > 15 || exponent {
            return None;
        }
        self.at = end;
        let value = mantissa as f64 / 10_u64.pow(decimals as u32) as f64;
        Some(if negative { -value } else { value })
    }

    #[inline]
    fn digits(&self, start: usize, mut value: u64) -> (u64, usize, usize) {
        let mut end = start;
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(end) {
            value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            end += 1;
        }
        (value, end - start, end)
    }

    fn number(&mut self) -> Scanned<()> {
        let digits = |this: &mut Self| {
            let (_, count, end) = this.digits(this.at, 0);
            this.at = end;
            if count == 0 { Err(this.expected("a digit")) } else { Ok(()) }
        };
        self.eat(b"-");
        if !self.eat(b"0") {
            digits(self)?;
        }
        if self.eat(b".") {
            digits(self)?;
        }
        if self.eat(b"e") || self.eat(b"E") {
            let _sign = self.eat(b"+") || self.eat(b"-");
            digits(self)?;
        }
        Ok(())
    }

    /// Checks the next value, and gives its text.
    pub(crate) fn raw(&mut self) -> Scanned<&'a [u8]> {
        let first = self.peek();
        let start = self.at;
        match first {
            b'"' => self.string().map(drop)?,
            b'[' => self.each(|this| this.raw().map(drop))?,
            b'{' => self.each(|this| this.name().and_then(|_| this.raw()).map(drop))?,
            // Python writes the last three.
            _ if [&b"null"[..], b"true", b"false", b"NaN", b"Infinity", b"-Infinity"]
                .iter()
                .any(|word| word[0] == first && self.eat(word)) => {}
            b'-' | b'0'..=b'9' => self.number()?,
            _ => return Err(self.expected("a value")),
        }
        Ok(&self.bytes[start..self.at])
    }

    #[inline]
    pub(crate) fn null(&mut self) -> bool {
        self.peek() == b'n' && self.eat(b"null")
    }
}

/// The start of some input, for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    let start: String =
        String::from_utf8_lossy(&text[..text.len().min(40)]).chars().filter(|c| !c.is_control()).collect();
    if text.len() > 40 { start + "..." } else { start }
}
