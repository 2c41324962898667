//! The tokens of one JSON text. Strings may hold any bytes, as kcat writes them.

use std::borrow::Cow;

use wide::u8x16;

use crate::limits::{MOST_CELLS, MOST_NESTING, too_many_cells};

pub(crate) type Scanned<T> = Result<T, String>;

const ONES: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = ONES << 7;
const POWERS_OF_TEN: [u64; 16] = {
    let (mut powers, mut index) = ([1; 16], 1);
    while index < 16 {
        (powers[index], index) = (powers[index - 1] * 10, index + 1);
    }
    powers
};

/// Its lowest set bit is in the first byte of `word` that equals `byte`.
#[inline(always)]
fn holds(word: u64, byte: u8) -> u64 {
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & HIGH_BITS
}

/// How many of these bytes come before the first quote or backslash.
#[inline(always)]
fn before_quote_or_escape(chunk: &[u8; 8]) -> usize {
    let word = u64::from_le_bytes(*chunk);
    (holds(word, b'"') | holds(word, b'\\')).trailing_zeros() as usize / 8
}

/// Some expected text, such as `"name":`, ready to be compared in one step if it is short.
pub(super) struct Label {
    text: Vec<u8>,
    word: u128,
    mask: Option<u128>,
}

impl Label {
    pub(super) const NONE: Self = Self { text: Vec::new(), word: 0, mask: Some(0) };

    pub(super) fn of(name: &str) -> Self {
        Self::exactly(format!("{}:", serde_json::Value::from(name)).into_bytes())
    }

    /// `text` is not empty.
    pub(super) fn exactly(text: Vec<u8>) -> Self {
        let word = text.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
        Self { word, mask: (text.len() <= 16).then(|| u128::MAX >> (128 - 8 * text.len())), text }
    }
}

/// A place in a JSON text, which moves on as values are read.
pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
    /// What the items of its lists have unpacked to so far.
    cells: usize,
}

impl<'a> Scanner<'a> {
    /// The start of `bytes`, after any byte-order mark.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes: bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes), at: 0, depth: 0, cells: 0 }
    }

    /// `at` is within `bytes`, inside so many arrays and objects.
    #[inline(always)]
    pub(super) fn resume(bytes: &'a [u8], at: usize, depth: usize) -> Self {
        Self { bytes, at, depth, cells: 0 }
    }

    /// Counts an item of a list. One that is only a number or a string takes no more room than its text.
    #[inline]
    pub(super) fn count_item(&mut self, width: usize) -> Scanned<()> {
        self.cells += width - 1;
        if self.cells > MOST_CELLS { Err(too_many_cells()) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn position(&self) -> usize {
        self.at
    }

    /// The first byte of the next token, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte @ b'!'..) => return byte,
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

    #[inline(always)]
    pub(super) fn eat_label(&mut self, label: &Label) -> bool {
        match self.bytes[self.at..].first_chunk().zip(label.mask) {
            Some((chunk, mask)) => {
                let found = u128::from_le_bytes(*chunk) & mask == label.word;
                self.at += if found { label.text.len() } else { 0 };
                found
            }
            None => self.eat(&label.text),
        }
    }

    #[inline(always)]
    pub(super) fn skip_a_space(&mut self) {
        self.at += usize::from(self.bytes.get(self.at) == Some(&b' '));
    }

    /// A hash of the name that begins here, as it is spelled.
    #[inline(always)]
    pub(super) fn hash_of_name(&self) -> u64 {
        const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        let (mut hash, mut at) = (0, self.at + 1);
        while let Some(block) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) {
            let length = u8x16::from_array(*block).simd_eq(u8x16::splat(b'"')).to_bitmask().trailing_zeros();
            let part = u128::from_le_bytes(*block) & !u128::MAX.unbounded_shl(8 * length);
            hash = (hash ^ part as u64 ^ ((part >> 64) as u64).rotate_left(29)).wrapping_mul(MIXER);
            hash = (hash ^ hash >> 32).wrapping_mul(MIXER);
            if length < 16 {
                break;
            }
            at += 16;
        }
        hash
    }

    /// Passes the string that begins here, if it is ASCII with no escapes, and gives its length. `take`
    /// sees whole blocks, which may run past its end: that spares a call to `memcpy`.
    #[inline(always)]
    pub(super) fn plain_string(&mut self, mut take: impl FnMut(&[u8; 16])) -> Option<usize> {
        if self.bytes.get(self.at) != Some(&b'"') {
            return None;
        }
        let mut at = self.at + 1;
        loop {
            let last;
            let block = match self.bytes[at..].first_chunk() {
                Some(block) => block,
                None => {
                    last = padded(&self.bytes[at..]);
                    &last
                }
            };
            take(block);
            let block = u8x16::from_array(*block);
            let quotes = block.simd_eq(u8x16::splat(b'"'));
            let special = (quotes | block.simd_eq(u8x16::splat(b'\\')) | block).to_bitmask();
            if special != 0 {
                let (start, place) = (self.at + 1, special.trailing_zeros());
                return (quotes.to_bitmask() >> place & 1 == 1).then(|| {
                    self.at = at + place as usize + 1;
                    self.at - 1 - start
                });
            }
            at += 16;
        }
    }

    /// Passes the value that begins here, if it is of the commonest spellings.
    #[inline(always)]
    pub(super) fn skip_plain(&mut self) -> bool {
        self.plain_string(|_| {}).is_some() || self.small_float().is_some() || self.boolean().is_some()
    }

    /// Eight bytes, filled up past the end with 0xff, which stops every search.
    #[inline(always)]
    fn word_at(&self, at: usize) -> u64 {
        let rest = self.bytes.get(at..).unwrap_or_default();
        match (rest.first_chunk(), self.bytes.last_chunk()) {
            (Some(chunk), _) => u64::from_le_bytes(*chunk),
            (None, Some(last)) => !(!u64::from_le_bytes(*last)).unbounded_shr(64 - 8 * rest.len() as u32),
            (None, None) => rest.iter().rev().fold(u64::MAX, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    #[inline(always)]
    pub(super) fn boolean(&mut self) -> Option<bool> {
        let word = self.word_at(self.at);
        let (is_true, is_false) =
            (word as u32 == u32::from_le_bytes(*b"true"), word << 24 == u64::from_le_bytes(*b"\0\0\0false"));
        self.at += 4 * usize::from(is_true) + 5 * usize::from(is_false);
        (is_true | is_false).then_some(is_true)
    }

    #[inline]
    pub(super) fn expect(&mut self, byte: u8, what: &str) -> Scanned<()> {
        if self.peek() != byte {
            return Err(self.expected(what));
        }
        self.at += 1;
        Ok(())
    }

    /// Fails if more than white space is left.
    pub fn end(&mut self) -> Scanned<()> {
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
    #[inline(always)]
    pub fn each(&mut self, mut item: impl FnMut(&mut Self) -> Scanned<()>) -> Scanned<()> {
        let (close, what) = if self.peek() == b'[' { (b']', "`,` or `]`") } else { (b'}', "`,` or `}`") };
        self.at += 1;
        self.depth += 1;
        if self.depth > MOST_NESTING {
            return Err(format!("it is nested deeper than the limit of {MOST_NESTING} levels"));
        }
        // One call site, so that `item` is inlined.
        let mut has_more = self.peek() != close;
        while has_more {
            item(self)?;
            has_more = self.peek() == b',';
            self.at += usize::from(has_more);
        }
        self.depth -= 1;
        self.expect(close, what)
    }

    /// A member's name and its colon.
    pub fn name(&mut self) -> Scanned<Cow<'a, [u8]>> {
        let name = self.string()?;
        self.expect(b':', "`:`").map(|()| name)
    }

    /// Reads a string, and undoes its escapes.
    #[inline]
    pub fn string(&mut self) -> Scanned<Cow<'a, [u8]>> {
        self.expect(b'"', "a string")?;
        let start = self.at;
        self.seek_quote_or_escape();
        if self.bytes.get(self.at) == Some(&b'"') {
            self.at += 1;
            return Ok(Cow::Borrowed(&self.bytes[start..self.at - 1]));
        }
        let mut text = self.bytes[start..self.at].to_vec();
        self.unescape(&mut text).map(|()| Cow::Owned(text))
    }

    /// The same, onto the end of `text`.
    pub(super) fn append_string(&mut self, text: &mut Vec<u8>) -> Scanned<()> {
        self.expect(b'"', "a string")?;
        self.copy_to_quote_or_escape(text);
        self.unescape(text)
    }

    /// It copies whole words, and takes back what is too much: that spares a call to `memcpy`.
    #[inline(always)]
    fn copy_to_quote_or_escape(&mut self, text: &mut Vec<u8>) {
        while let Some(chunk) = self.bytes[self.at..].first_chunk() {
            let plain = before_quote_or_escape(chunk);
            text.extend_from_slice(chunk);
            self.at += plain;
            if plain < 8 {
                return text.truncate(text.len() - 8 + plain);
            }
        }
        let start = self.at;
        self.seek_quote_or_escape();
        text.extend(&self.bytes[start..self.at]);
    }

    /// Eight bytes at a time: most strings are too short for a call to `memchr` to pay.
    #[inline]
    fn seek_quote_or_escape(&mut self) {
        while let Some(chunk) = self.bytes[self.at..].first_chunk() {
            let plain = before_quote_or_escape(chunk);
            if plain < 8 {
                self.at += plain;
                return;
            }
            self.at += 8;
        }
        self.at += self.bytes[self.at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count();
    }

    fn unescape(&mut self, text: &mut Vec<u8>) -> Scanned<()> {
        while self.eat(b"\\") {
            if self.eat(b"u") {
                text.extend(self.code_point()?.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(match self.bytes.get(self.at) {
                    Some(&byte @ (b'"' | b'\\' | b'/')) => byte,
                    Some(b'b') => 0x08,
                    Some(b'f') => 0x0c,
                    Some(b'n') => b'\n',
                    Some(b'r') => b'\r',
                    Some(b't') => b'\t',
                    _ => return Err(self.expected("an escape")),
                });
                self.at += 1;
            }
            self.copy_to_quote_or_escape(text);
        }
        self.expect(b'"', "the string's closing quote")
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
    #[inline(always)]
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
    #[inline(always)]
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
        let value = mantissa as i64 as f64 / POWERS_OF_TEN[decimals] as i64 as f64;
        Some(if negative { -value } else { value })
    }

    /// Adds the digits from `start` on to `value`, eight at a time. Gives it, their count and their end.
    #[inline(always)]
    fn digits(&self, start: usize, mut value: u64) -> (u64, usize, usize) {
        let mut end = start;
        loop {
            let digits = self.word_at(end) ^ (ONES * u64::from(b'0'));
            let count = ((digits | digits.wrapping_add(ONES * 118)) & HIGH_BITS).trailing_zeros() / 8;
            let ones = digits.unbounded_shl(64 - 8 * count);
            let twos = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
            let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
            let eight = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
            value = value.wrapping_mul(POWERS_OF_TEN[count as usize]).wrapping_add(eight);
            end += count as usize;
            if count < 8 {
                return (value, end - start, end);
            }
        }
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
    pub fn raw(&mut self) -> Scanned<&'a [u8]> {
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

pub(super) fn is_number(text: &[u8]) -> bool {
    let mut json = Scanner::resume(text, 0, 0);
    json.number().is_ok() && json.at == text.len()
}

/// The text of an object's member. A nested one is `outer.inner`.
pub fn member<'a>(object: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let (mut scanner, mut found) = (Scanner::new(object), None);
    let (name, inner) = path.split_once('.').map_or((path, None), |(outer, inner)| (outer, Some(inner)));
    let visit = |json: &mut Scanner<'a>| {
        let (matches, text) = (*json.name()? == *name.as_bytes(), json.raw()?);
        found = matches.then_some(text).or(found);
        Ok(())
    };
    (scanner.peek() == b'{').then(|| scanner.each(visit))?.ok()?;
    inner.map_or(found, |inner| member(found?, inner))
}

/// Filled up with 0xff, which stops every search.
#[cold]
fn padded(rest: &[u8]) -> [u8; 16] {
    let mut block = [0xff; 16];
    block[..rest.len()].copy_from_slice(rest);
    block
}

/// The start of some input, for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    let start: String =
        String::from_utf8_lossy(&text[..text.len().min(40)]).chars().filter(|c| !c.is_control()).collect();
    if text.len() > 40 { start + "..." } else { start }
}
