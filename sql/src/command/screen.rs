//! A result on a terminal. Rows that never change scroll by; any others are a table that is drawn again.

use std::collections::BTreeMap;

use anyhow::Result;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};

use crate::{Changelog, Changes, Query};

const WIDEST: usize = 60;

type Row = Vec<String>;

pub(crate) struct Screen {
    terminal: Term,
    names: Row,
    widths: Vec<usize>,
    is_append_only: bool,
    key: Option<Vec<usize>>,
    /// By their key, or else by all their cells, with how often each is in the result.
    rows: BTreeMap<Row, (Row, usize)>,
    /// How many lines are on the screen.
    drawn: usize,
    is_stale: bool,
}

/// A control character could move the cursor.
fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

impl Screen {
    pub(crate) fn new(query: &Query) -> Self {
        let names: Row = query.schema().fields().iter().map(|field| printable(field.name())).collect();
        Self {
            terminal: Term::buffered_stdout(),
            widths: names.iter().map(|name| measure_text_width(name)).collect(),
            names,
            is_append_only: query.allows(Changelog::Append),
            key: query.key(),
            rows: BTreeMap::new(),
            drawn: 0,
            is_stale: true,
        }
    }

    pub(crate) fn apply(&mut self, changes: &Changes) -> Result<()> {
        let options = FormatOptions::new().with_null("NULL");
        let columns = changes.rows().columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns: Vec<_> = columns.collect::<Result<_, _>>()?;
        let cells = |row| columns.iter().map(|column| printable(&column.value(row).to_string())).collect();
        let rows: Vec<Row> = (0..changes.rows().num_rows()).map(cells).collect();
        for (width, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
            self.widths[width] = self.widths[width].max(measure_text_width(cell).min(WIDEST));
        }
        if self.is_append_only {
            return Ok(self.append(&rows)?);
        }
        for (op, row) in changes.ops().iter().zip(rows) {
            let key = self
                .key
                .as_ref()
                .map_or_else(|| row.clone(), |key| key.iter().map(|&column| row[column].clone()).collect());
            let count = self.rows.remove(&key).filter(|_| self.key.is_none()).map_or(0, |(_, count)| count);
            match if op.adds() { count + 1 } else { count.saturating_sub(1) } {
                0 => {}
                count => _ = self.rows.insert(key, (row, count)),
            }
        }
        self.is_stale = true;
        Ok(())
    }

    pub(crate) fn refresh(&mut self) -> std::io::Result<()> {
        if self.is_append_only || !std::mem::take(&mut self.is_stale) {
            return Ok(());
        }
        let (height, width) = self.terminal.size();
        self.draw(usize::from(height).saturating_sub(4), usize::from(width))
    }

    /// Leaves the whole result on the screen.
    pub(crate) fn finish(mut self) -> std::io::Result<()> {
        if self.is_append_only { self.append(&[]) } else { self.draw(usize::MAX, usize::MAX) }
    }

    fn append(&mut self, rows: &[Row]) -> std::io::Result<()> {
        let header = std::mem::take(&mut self.is_stale).then(|| self.header());
        header
            .into_iter()
            .flatten()
            .chain(rows.iter().map(|row| self.line(row)))
            .try_for_each(|line| self.terminal.write_line(&line))?;
        self.terminal.flush()
    }

    fn draw(&mut self, most_rows: usize, width: usize) -> std::io::Result<()> {
        let shown = self.rows.values().flat_map(|(row, count)| std::iter::repeat_n(row, *count)).take(most_rows);
        let mut lines: Vec<_> = self.header().into_iter().chain(shown.map(|row| self.line(row))).collect();
        let total: usize = self.rows.values().map(|(_, count)| count).sum();
        lines.extend((total > most_rows).then(|| format!("and {} more", total - most_rows)));
        self.terminal.clear_last_lines(std::mem::replace(&mut self.drawn, lines.len()))?;
        lines.iter().try_for_each(|line| self.terminal.write_line(&truncate_str(line, width, "…")))?;
        self.terminal.flush()
    }

    fn header(&self) -> [String; 2] {
        [self.line(&self.names), self.widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>().join("-+-")]
    }

    fn line(&self, row: &Row) -> String {
        let cells = row.iter().zip(&self.widths).map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join(" | ").trim_end().to_owned()
    }
}
