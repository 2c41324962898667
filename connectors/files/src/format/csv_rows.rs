//! A CSV file's rows, with what the parser does not tell: where each begins, and how it was quoted.

use std::io::{self, Read};

use csv::ByteRecord;
use hybrid_source::Result;
use hybrid_source_records::limits::{MOST_RECORD_BYTES, too_long};
use hybrid_source_records::types::MOST_FIELDS;

use super::Mark;
use super::csv_dialect::{builder, is_blank};
use super::input::Content;
use crate::store::Object;

/// Follows the content. If a quote is left open, it ends up in that cell instead of in a row of its own.
const SENTINEL: &[u8] = b"\n\0end\0";

/// Precedes the content, or the parser would drop a byte-order mark from whichever row it begins at.
const LEAD: &[u8] = b"\n";

pub(super) struct Rows {
    object: Object,
    reader: csv::Reader<io::Chain<&'static [u8], Recorded>>,
    delimiter: u8,
    line_break: u8,
    keeps_blank_rows: bool,
    /// Where the parser began.
    start: u64,
    /// Where the last row ended.
    pub(super) mark: Mark,
}

#[derive(Default)]
pub(super) struct Row {
    pub(super) cells: ByteRecord,
    pub(super) begins: Mark,
    /// Whether each cell was in quotes. It is empty if none was.
    pub(super) quoted: Vec<bool>,
    /// A stray quote, which may have swallowed the rows after it.
    pub(super) is_misquoted: bool,
}

/// Keeps the bytes of the row that is being parsed, and stops one that never ends.
struct Recorded {
    content: Content,
    bytes: Vec<u8>,
    spent: usize,
    since_row: usize,
    delimiter: u8,
}

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.since_row > MOST_RECORD_BYTES {
            return Err(io::Error::other(too_long()));
        }
        let length = self.content.read(buffer)?;
        self.bytes.drain(..std::mem::take(&mut self.spent));
        self.bytes.extend_from_slice(&buffer[..length]);
        self.since_row += length;
        // The parser spends eight bytes on each cell, so a long row's are counted whenever it has doubled.
        if self.since_row >> 20 > 0 && self.since_row.leading_zeros() < (self.since_row - length).leading_zeros() {
            let unquoted = memchr::memchr_iter(b'"', &self.bytes)
                .chain([self.bytes.len()])
                .scan(0, |start, quote| Some(&self.bytes[std::mem::replace(start, quote + 1)..quote]));
            let cells: usize = unquoted.step_by(2).map(|text| memchr::memchr_iter(self.delimiter, text).count()).sum();
            if cells > 1 << 19 {
                return Err(io::Error::other(format!("it has more than the limit of {MOST_FIELDS} columns")));
            }
        }
        Ok(length)
    }
}

impl Rows {
    /// `content` begins at `mark`.
    pub(super) fn new(object: &Object, content: Content, mark: Mark, delimiter: u8, line_break: u8) -> Self {
        let content = Recorded {
            content: Box::new(content.chain(SENTINEL)),
            bytes: Vec::new(),
            spent: 0,
            since_row: 0,
            delimiter,
        };
        let reader = builder(delimiter).from_reader(LEAD.chain(content));
        Self { object: object.clone(), reader, delimiter, line_break, keeps_blank_rows: false, start: mark.byte, mark }
    }

    pub(super) fn keep_blank_rows(self, keeps_blank_rows: bool) -> Self {
        Self { keeps_blank_rows, ..self }
    }

    /// False at the end.
    pub(super) fn read(&mut self, row: &mut Row) -> Result<bool> {
        loop {
            let found = self.reader.read_byte_record(&mut row.cells);
            let length = (self.start + self.reader.position().byte() - self.mark.byte) as usize - LEAD.len();
            let recorded = self.reader.get_mut().get_mut().1;
            let raw = &recorded.bytes[recorded.spent..][..length];
            // The parser passes over empty lines, and leaves CRLF half read.
            let (gap, text) = raw.split_at(raw.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
            let after = |mark: Mark, bytes: &[u8]| Mark {
                byte: mark.byte + bytes.len() as u64,
                line: mark.line + memchr::memchr_iter(self.line_break, bytes).count() as u64,
            };
            row.begins = after(self.mark, gap);
            let failed = |reason: &dyn std::fmt::Display| {
                self.object.io_error(format!("from line {} on: {reason}", row.begins.line + 1))
            };
            if !found.map_err(|error| failed(&error))? || text == &SENTINEL[1..] {
                self.mark = after(row.begins, text);
                recorded.spent += length;
                return Ok(false);
            }
            if text.ends_with(SENTINEL) {
                return Err(failed(&"a quote is never closed"));
            }
            row.quoted.clear();
            row.is_misquoted = text.contains(&b'"') && find_quoted(text, self.delimiter, &mut row.quoted).is_none();
            self.mark = after(row.begins, text);
            recorded.spent += length;
            // `""` is how writers keep the empty cell of a single column.
            let has_quoted_space = row.quoted.iter().zip(&row.cells).any(|(quoted, cell)| *quoted && !cell.is_empty());
            if self.keeps_blank_rows || row.quoted == [true] || has_quoted_space || !is_blank(&row.cells) {
                recorded.since_row = 0;
                return Ok(true);
            }
        }
    }
}

/// `None` if text follows a closing quote.
fn find_quoted(mut text: &[u8], delimiter: u8, quoted: &mut Vec<bool>) -> Option<()> {
    loop {
        let is_quoted = text.starts_with(b"\"");
        quoted.push(is_quoted);
        // A doubled quote looks like one stretch closing and the next opening.
        while let [b'"', inside @ ..] = text {
            text = &inside[memchr::memchr(b'"', inside)? + 1..];
        }
        let end = memchr::memchr(delimiter, text);
        if is_quoted && !text[..end.unwrap_or(text.len())].trim_ascii().is_empty() {
            return None;
        }
        let Some(end) = end else { return Some(()) };
        text = &text[end + 1..];
    }
}
