//! Where a CSV file's table begins, and what separates its cells.

use csv::{ByteRecord, ReaderBuilder};

use super::frames::BOM;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const ROWS_LOOKED_AT: usize = 50;

#[derive(Default)]
pub(super) struct Dialect {
    pub(super) delimiter: u8,
    pub(super) names: Vec<String>,
    /// The first byte after the header.
    pub(super) body: usize,
    /// Where the first row begins.
    start: usize,
    /// Rows above the header.
    pub(super) titles: usize,
    /// A space follows each delimiter.
    pub(super) is_padded: bool,
    /// The first row, if it could be either a title or the header of the only column.
    pub(super) may_be_one_column: Option<String>,
    /// How many of the first rows are as wide as the header.
    agreeing: usize,
}

pub(super) fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    builder
}

pub(super) fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().trim_ascii().is_empty()
}

impl Dialect {
    pub(super) fn of(head: &[u8], delimiter: Option<u8>, usual: Option<u8>) -> Self {
        let mut start = if head.starts_with(BOM) { BOM.len() } else { 0 };
        let mut delimiter = delimiter;
        // Excel's own hint.
        if let [b's', b'e', b'p', b'=', hinted, b'\r' | b'\n', ..] = head[start..] {
            (start, delimiter) = (start + 5, delimiter.or(Some(hinted)));
        }
        let with = |delimiter| Self::with(head, start, delimiter);
        if let Some(delimiter) = delimiter {
            return with(delimiter);
        }
        let dialects = DELIMITERS.into_iter().rev().map(with);
        let best = dialects.max_by_key(|dialect| (dialect.names.len() > 1, dialect.agreeing, dialect.names.len()));
        let (best, plain) = (best.unwrap_or_default(), with(usual.unwrap_or(b',')));
        // Only a header that holds none of the usual delimiter speaks against it.
        if usual.is_some() && (plain.names.len() > 1 || best.names.len() == 1) {
            return plain;
        }
        // A title is padded with delimiters, set off by a blank line, or a comment.
        let lines: Vec<_> = head[start..best.body.max(start)].trim_ascii().splitn(3, |&byte| byte == b'\n').collect();
        let is_bare = lines.len() == 2 && !lines[0].contains(&best.delimiter) && !lines[0].starts_with(b"#");
        match &plain.names[..] {
            [first] if best.titles == 1 && is_bare && best.delimiter != plain.delimiter => {
                Self { may_be_one_column: Some(first.clone()), ..best }
            }
            _ => best,
        }
    }

    /// The file's own header is passed over only if it has the same names.
    pub(super) fn name_columns(&mut self, names: Vec<String>, may_have_header: bool) {
        let agree = |(own, given): (&String, &String)| own.eq_ignore_ascii_case(given);
        let is_repeated = self.names.len() == names.len() && self.names.iter().zip(&names).all(agree);
        if !(may_have_header && is_repeated && self.titles == 0) {
            (self.body, self.is_padded) = (self.start, false);
        }
        self.names = names;
    }

    /// The header is the first row that fills most of the table's width. A title has a cell or two.
    fn with(head: &[u8], start: usize, delimiter: u8) -> Self {
        let mut reader = builder(delimiter).from_reader(&head[start..]);
        let (mut rows, mut row) = (Vec::new(), ByteRecord::new());
        while rows.len() < ROWS_LOOKED_AT && reader.read_byte_record(&mut row).unwrap_or(false) {
            if !is_blank(&row) {
                rows.push((row.clone(), start + reader.position().byte() as usize));
            }
        }
        let filled = |row: &ByteRecord| row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
        let count = |width: usize| rows.iter().filter(|(row, _)| row.len() == width).count();
        let width = rows.iter().map(|(row, _)| row.len()).max_by_key(|&width| (count(width), width)).unwrap_or(0);
        let fullest = rows.iter().filter(|(row, _)| row.len() == width).map(|(row, _)| filled(row)).max().unwrap_or(0);
        let is_comment = |row: &ByteRecord| row.as_slice().starts_with(b"#") && row.len() != width;
        // pandas leaves the name of its index empty.
        let names_all_but_first =
            |row: &ByteRecord| row.len() == width && row[0].is_empty() && filled(row) + 1 == width;
        let is_header = |row: &ByteRecord| (filled(row) * 2 > fullest || names_all_but_first(row)) && !is_comment(row);
        let titles = rows.iter().position(|(row, _)| is_header(row)).unwrap_or(0);
        let Some((header, body)) = rows.get(titles) else {
            return Self { delimiter, start, body: head.len(), ..Self::default() };
        };
        let names = header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
        let agreeing = if header.len() == width { count(width) } else { 0 };
        let is_padded = header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(b" "));
        Self { delimiter, names, start, body: *body, titles, is_padded, may_be_one_column: None, agreeing }
    }
}
