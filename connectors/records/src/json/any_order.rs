//! Rows whose members come in any order, or not at all, read a column at a time.
//!
//! A first pass only guesses where each value ends. The columns then read their values, and a row counts only
//! if each of those ends just there. So a wrong guess costs time, and sends the row to [`Column::read`].

use wide::u8x16;

use super::pattern::{Cursor, FEW, MOST_AT_ONCE, Text, has_wide_items};
use super::scan::{Label, Scanner};
use super::{Column, Object};

/// How many rows are read singly after a poor try.
const REST: usize = 64;

/// Where some rows have their values.
#[derive(Default)]
pub(super) struct Places {
    /// The brace or the comma before each member of one row, and then its closing brace.
    bounds: Vec<usize>,
    /// For each member.
    values: Vec<Values>,
    /// Where each row ends.
    ends: Vec<usize>,
    /// How many rows fitted last time.
    fitting: usize,
    rest: usize,
}

#[derive(Default)]
struct Values {
    rows: Vec<usize>,
    cursors: Vec<Cursor>,
}

impl Places {
    /// How many rows the next try takes on, if it is time for one.
    pub(super) fn stride(&mut self) -> Option<usize> {
        if self.rest > 0 {
            self.rest -= 1;
            return None;
        }
        Some((2 * self.fitting).clamp(FEW, MOST_AT_ONCE))
    }

    /// Moves the cursors of the rows that fit, and gives their number. The columns may hold parts of later ones.
    pub(super) fn read(
        &mut self,
        object: &mut Object,
        text: Text<'_>,
        cursors: &mut [Cursor],
        is_whole: bool,
    ) -> usize {
        if has_wide_items(object) {
            self.rest = usize::MAX;
            return 0;
        }
        self.values.resize_with(object.columns().count(), Values::default);
        self.values.iter_mut().for_each(Values::clear);
        self.ends.clear();
        for (row, cursor) in cursors.iter().enumerate() {
            let end =
                if is_whole { Some(cursor.end) } else { end_of_brackets(&text.bytes[..cursor.end], cursor.start) };
            match end.filter(|&end| self.find_values(object, text.bytes, row, cursor.start..end).is_some()) {
                Some(end) => self.ends.push(end),
                None => break,
            }
        }
        let mut fitting = self.ends.len();
        for (column, values) in object.columns().zip(&mut self.values) {
            fitting = values.read(column, text.inner(), fitting);
        }
        cursors.iter_mut().zip(&self.ends[..fitting]).for_each(|(cursor, end)| cursor.start = *end);
        if fitting < FEW.min(cursors.len()) {
            self.rest = REST;
        }
        self.fitting = fitting;
        fitting
    }

    /// Fails unless the row is an object of members that have come before, each named once.
    #[inline(never)]
    fn find_values(&mut self, object: &Object, bytes: &[u8], row: usize, cursor: Cursor) -> Option<()> {
        let [b'{', .., b'}'] = bytes.get(cursor.clone())? else { return None };
        find_bounds(bytes, cursor, &mut self.bounds)?;
        for &[before, after] in self.bounds.array_windows() {
            let mut json = Scanner::resume(bytes, before + 1, 0);
            json.skip_a_space();
            let values = &mut self.values[object.familiar_member(&mut json)?];
            json.skip_a_space();
            if json.position() >= after || values.rows.last() == Some(&row) {
                return None;
            }
            values.rows.push(row);
            values.cursors.push(json.position()..after);
        }
        Some(())
    }
}

/// Takes each comma outside inner brackets for the end of a member, if a quote or a space and a quote follow it.
fn find_bounds(bytes: &[u8], object: Cursor, bounds: &mut Vec<usize>) -> Option<()> {
    const WINDOW: usize = 64;
    bounds.clear();
    bounds.push(object.start);
    let (mut at, close) = (object.start + 1, object.end - 1);
    while at < close {
        let mut last = [0; WINDOW];
        let window = bytes[at..].first_chunk().unwrap_or_else(|| {
            last[..close - at].copy_from_slice(&bytes[at..close]);
            &last
        });
        let places_of = |byte, ignored_bits| {
            let of_block = |block: &[u8; 16]| {
                (u8x16::from_array(*block) | u8x16::splat(ignored_bits)).simd_eq(u8x16::splat(byte)).to_bitmask()
            };
            window.as_chunks().0.iter().rev().fold(0, |places: u64, block| places << 16 | u64::from(of_block(block)))
        };
        // `[` and `{` differ in one bit.
        let bracket = places_of(b'{', b'[' ^ b'{').trailing_zeros() as usize;
        let (flat, quotes) = (bracket.min(WINDOW - 2).min(close - at), places_of(b'"', 0));
        let names = quotes | (places_of(b' ', 0) & (quotes >> 1));
        let mut commas = places_of(b',', 0) & (names >> 1) & ((1 << flat) - 1);
        while commas != 0 {
            bounds.push(at + commas.trailing_zeros() as usize);
            commas &= commas - 1;
        }
        at += flat;
        if flat == bracket && at < close {
            at = end_of_brackets(&bytes[..close], at)?;
        }
    }
    bounds.push(close);
    Some(())
}

impl Values {
    fn clear(&mut self) {
        self.rows.clear();
        self.cursors.clear();
    }

    /// Adds a value or a null for each of so many rows, up to the first whose value does not fit.
    fn read(&mut self, column: &mut Column, text: Text<'_>, rows: usize) -> usize {
        let (found, mut done, mut next_row) = (self.rows.partition_point(|&row| row < rows), 0, 0);
        for run in self.rows[..found].chunk_by(|row, next| row + 1 == *next) {
            (next_row..run[0]).for_each(|_| column.push_null());
            let cursors = &mut self.cursors[done..done + run.len()];
            let read = column.read_values(text, &Label::NONE, cursors);
            let fitting = cursors[..read].iter().take_while(|rest| rest.start == rest.end).count();
            if fitting < run.len() {
                return run[fitting];
            }
            (done, next_row) = (done + run.len(), run[0] + run.len());
        }
        (next_row..rows).for_each(|_| column.push_null());
        rows
    }
}

/// Just past the bracket that closes the one at `start`, unless a string between them has brackets.
fn end_of_brackets(bytes: &[u8], start: usize) -> Option<usize> {
    let (open, mut depth) = (*bytes.get(start)?, 0);
    let close = if open == b'[' { b']' } else { b'}' };
    let is_last = |place: &usize| {
        depth += if bytes[start + place] == close { -1 } else { 1 };
        depth == 0
    };
    memchr::memchr2_iter(open, close, &bytes[start..]).find(is_last).map(|place| start + place + 1)
}
