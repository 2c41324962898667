//! Cuts text into rows: lines, or whole JSON values.

use std::io::Read;
use std::ops::Range;

use hybrid_source::{Error, Result};
use hybrid_source_records::limits::{MOST_RECORD_BYTES, too_long};
use hybrid_source_records::types::BatchSize;

use super::input::{Content, Input, damaged};
use super::{Mark, Position};
use crate::store::Object;

/// What one read may fill.
static ROOM: [u8; 256 << 10] = [0; _];
pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// Every line is a row, even an empty one.
    Lines,
    FilledLines,
    /// Lines of bytes: a carriage return or a byte-order mark is part of its row.
    Terminated,
    /// The same, but newlines stand only between rows, so an empty row follows the last.
    Separated,
    /// All the content is one row.
    Whole,
    /// The elements of one JSON array.
    Array,
    /// JSON values one after another, which may span lines.
    Values,
}

impl Framing {
    fn is_bytes(self) -> bool {
        matches!(self, Self::Terminated | Self::Separated | Self::Whole)
    }

    fn is_by_lines(self) -> bool {
        matches!(self, Self::Lines | Self::FilledLines | Self::Terminated | Self::Separated)
    }
}

pub(super) struct Frames {
    object: Object,
    content: Content,
    framing: Framing,
    buffer: Vec<u8>,
    /// `buffer[at]` is at `mark`.
    at: usize,
    mark: Mark,
    /// Rows that begin here or later belong to the next part.
    end: u64,
    is_first_part: bool,
    is_plain: bool,
    exhausted: bool,
    /// Where the last row ended.
    row_end: u64,
    open_array: bool,
    /// The row that no newline follows has been given.
    has_given_last: bool,
    /// Waits until the rows before it are handed on.
    failure: Option<Error>,
}

impl Frames {
    /// A part holds the rows that begin in it. Where a file cannot be split, the first part holds all.
    pub(super) fn open(mut input: Input, framing: Framing, part: &Range<u64>, from: Position) -> Result<Self> {
        let splittable = input.is_plain && matches!(framing, Framing::Lines | Framing::FilledLines);
        let end = match (splittable, part.start) {
            (true, _) => part.end,
            (false, 0) => u64::MAX,
            (false, _) => 0,
        };
        let is_fresh = from.mark.byte == 0;
        let byte = match part.start {
            _ if !is_fresh => from.mark.byte,
            _ if end == 0 => 0,
            0 if !framing.is_bytes() && input.peek(BOM.len())?.starts_with(BOM) => BOM.len() as u64,
            start => start.saturating_sub(1),
        };
        // The first line begins at its byte-order mark, so it is the first part's however short that is.
        let end = if is_fresh && part.start == 0 { end.max(byte + 1) } else { end };
        let mut frames = Self {
            object: input.object.clone(),
            is_plain: input.is_plain,
            content: input.content_from(byte)?,
            framing,
            buffer: Vec::new(),
            at: 0,
            mark: Mark { byte, line: from.mark.line },
            end,
            is_first_part: part.start == 0,
            exhausted: false,
            row_end: byte,
            open_array: framing == Framing::Array && !is_fresh,
            has_given_last: !is_fresh && framing == Framing::Whole,
            failure: None,
        };
        if is_fresh && part.start > 0 && splittable {
            frames.line()?;
            // Line numbers count from the part's start, and the break may lie just before it.
            frames.mark.line = u64::from(frames.mark.byte > part.start);
        }
        Ok(frames)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Passes on about a batch of rows, one at a time.
    pub(super) fn batch(&mut self, size: BatchSize, mut take: impl FnMut(&[u8])) -> Result<Option<Vec<Mark>>> {
        self.batch_in_groups(size, |text, rows| {
            rows.iter().for_each(|row| take(&text[row.clone()]));
            true
        })
    }

    /// Passes on some text and the rows in it, up to about a batch. Gives where each begins, and then
    /// where the last ends. `take` may give false for any group but the first, which then begins the next batch.
    pub(super) fn batch_in_groups(
        &mut self,
        size: BatchSize,
        mut take: impl FnMut(&[u8], &[Range<usize>]) -> bool,
    ) -> Result<Option<Vec<Mark>>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut marks, mut rows, mut bytes, mut after) = (Vec::new(), Vec::new(), 0, self.mark);
        while bytes < size.bytes && marks.len() < size.rows {
            match self.row() {
                Ok(Some((mark, row))) => {
                    let (taken, start) = (marks.len(), row.start);
                    marks.push(mark);
                    rows.push(row);
                    let room = BatchSize { rows: size.rows - marks.len(), bytes: size.bytes - bytes };
                    self.lines_in_hand(&mut marks, &mut rows, room);
                    if !take(&self.buffer, &rows) {
                        (self.at, self.mark, self.row_end) = (start, mark, mark.byte);
                        marks.truncate(taken);
                        break;
                    }
                    bytes += rows.drain(..).map(|row| row.len()).sum::<usize>();
                    after = self.mark;
                }
                Ok(None) => break,
                Err(error) if marks.is_empty() => return Err(error),
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        Ok((!marks.is_empty()).then(|| {
            marks.push(after);
            marks
        }))
    }

    /// Adds the lines that need no further read and cannot be blank, as far as there is room.
    fn lines_in_hand(&mut self, marks: &mut Vec<Mark>, rows: &mut Vec<Range<usize>>, room: BatchSize) {
        if !self.framing.is_by_lines() {
            return;
        }
        let (base, mut bytes, is_text) = (self.at, rows[0].len(), !self.framing.is_bytes());
        for end in memchr::memchr_iter(b'\n', &self.buffer[base..]).take(room.rows) {
            let line = self.at..base + end;
            if bytes >= room.bytes || self.mark.byte >= self.end || self.buffer[line.start] <= b' ' {
                break;
            }
            marks.push(self.mark);
            self.mark = Mark { byte: self.mark.byte + line.len() as u64 + 1, line: self.mark.line + 1 };
            self.at = line.end + 1;
            bytes +=
                rows.push_mut(line.start..line.end - usize::from(is_text & (self.buffer[line.end - 1] == b'\r'))).len();
        }
        self.row_end = self.mark.byte;
    }

    fn row(&mut self) -> Result<Option<(Mark, Range<usize>)>> {
        while self.mark.byte < self.end {
            if self.mark.byte - self.row_end > MOST_RECORD_BYTES as u64 {
                return Err(self.refuse(&format!("it has over {} MiB of blank space", MOST_RECORD_BYTES >> 20)));
            }
            let mark = self.mark;
            let found = match self.framing {
                Framing::Array | Framing::Values => self.value()?,
                Framing::Whole => self.rest()?,
                _ => self.line()?,
            };
            let Some(row) = found else { break };
            let keeps_blanks = self.framing == Framing::Lines || self.framing.is_bytes();
            if keeps_blanks || !self.buffer[row.clone()].trim_ascii_start().is_empty() {
                self.row_end = self.mark.byte;
                return Ok(Some((mark, row)));
            }
        }
        Ok(None)
    }

    fn line(&mut self) -> Result<Option<Range<usize>>> {
        let mut searched = 0;
        let (length, consumed) = loop {
            match memchr::memchr(b'\n', &self.buffer[self.at + searched..]) {
                Some(found) => break (searched + found, searched + found + 1),
                None => searched = self.buffer.len() - self.at,
            }
            match (self.fill()?, searched) {
                (true, _) => {}
                (false, 0) if self.framing != Framing::Separated || self.has_given_last => return Ok(None),
                (false, _) => {
                    self.has_given_last = true;
                    break (searched, searched);
                }
            }
        };
        let line = self.advance(consumed, 1).start..self.at - consumed + length;
        let has_return = !self.framing.is_bytes() && self.buffer[line.clone()].ends_with(b"\r");
        Ok(Some(line.start..line.end - usize::from(has_return)))
    }

    fn rest(&mut self) -> Result<Option<Range<usize>>> {
        if std::mem::replace(&mut self.has_given_last, true) {
            return Ok(None);
        }
        while self.fill()? {}
        Ok(Some(self.advance(self.buffer.len() - self.at, 0)))
    }

    /// The next value, or an empty range for the space and punctuation before it.
    fn value(&mut self) -> Result<Option<Range<usize>>> {
        if self.at == self.buffer.len() && !self.fill()? {
            return if self.open_array { Err(self.refuse("it ends before its JSON array does")) } else { Ok(None) };
        }
        match self.buffer[self.at] {
            b'[' if self.framing == Framing::Array && !self.open_array => self.open_array = true,
            b']' if self.open_array => self.open_array = false,
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => {
                let length = self.value_length()?;
                let breaks = memchr::memchr_iter(b'\n', &self.buffer[self.at..self.at + length]).count();
                return Ok(Some(self.advance(length, breaks as u64)));
            }
        }
        self.advance(1, u64::from(self.buffer[self.at] == b'\n'));
        Ok(Some(0..0))
    }

    fn value_length(&mut self) -> Result<usize> {
        let (mut length, mut depth, mut in_string, mut escaped) = (0, 0_usize, false, false);
        while self.at + length < self.buffer.len() || self.fill()? {
            match self.buffer[self.at + length] {
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(length + 1),
                b'}' | b']' if depth > 1 => depth -= 1,
                b',' | b']' | b'\n' if depth == 0 => return Ok(length.max(1)),
                _ => {}
            }
            length += 1;
        }
        match depth > 0 || in_string {
            true => Err(self.refuse("the JSON value that begins here never ends")),
            false => Ok(length),
        }
    }

    fn advance(&mut self, bytes: usize, lines: u64) -> Range<usize> {
        self.mark = Mark { byte: self.mark.byte + bytes as u64, line: self.mark.line + lines };
        self.at += bytes;
        self.at - bytes..self.at
    }

    /// False at the end of the content.
    fn fill(&mut self) -> Result<bool> {
        if self.exhausted {
            return Ok(false);
        }
        self.buffer.drain(..std::mem::take(&mut self.at));
        if self.buffer.len() > MOST_RECORD_BYTES {
            return Err(self.refuse(&too_long()));
        }
        // `read_to_end` would begin with small reads, which go through the file's own buffer.
        let before = self.buffer.len();
        let (mut filled, mut outcome) = (before, Ok(1));
        let most = if self.is_plain { self.object.size().saturating_add(1) } else { u64::MAX };
        self.buffer.extend_from_slice(&ROOM[..most.min(ROOM.len() as u64) as usize]);
        while filled < self.buffer.len() && matches!(outcome, Ok(1..)) {
            outcome = self.content.read(&mut self.buffer[filled..]).inspect(|length| filled += length);
        }
        self.buffer.truncate(filled);
        self.exhausted = outcome.map_err(|error| damaged(&self.object, &error))? == 0;
        Ok(filled > before)
    }

    fn refuse(&self, reason: &str) -> Error {
        match self.is_first_part {
            true => Error::data(format!("{}, line {}: {reason}", self.object.name(), self.mark.line + 1)),
            false => Error::data(format!("{}, byte {}: {reason}", self.object.name(), self.mark.byte)),
        }
    }

    pub(super) fn progress(&self, part: &Range<u64>, position: Position) -> Option<f64> {
        let length = part.end.min(self.object.size()).saturating_sub(part.start);
        self.is_plain.then(|| position.mark.byte.saturating_sub(part.start) as f64 / length.max(1) as f64)
    }
}
