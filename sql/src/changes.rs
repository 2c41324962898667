//! A result as the changes that build it, and their three encodings.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use hybrid_source::{Batch, Error, Result};

use crate::columns::{comparators, json_objects};
use crate::error::in_rows;

/// What a row of [`Changes`] does to the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// `+I` adds it.
    Insert,
    /// `-U` takes it away. Its replacement comes next.
    UpdateBefore,
    /// `+U` adds it in place of the row before, or of the row with its key.
    UpdateAfter,
    /// `-D` takes it away.
    Delete,
}

impl Op {
    /// Whether the row is in the result afterwards.
    pub fn adds(self) -> bool {
        matches!(self, Self::Insert | Self::UpdateAfter)
    }

    /// `+I`, `-U`, `+U` or `-D`.
    pub fn as_str(self) -> &'static str {
        ["+I", "-U", "+U", "-D"][self as usize]
    }

    /// The same effect, for a row that has lost the other half of its update.
    pub(crate) fn alone(self) -> Self {
        if self.adds() { Self::Insert } else { Self::Delete }
    }
}

/// How the changes to a result are spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Changelog {
    /// Only `+I`, for a result whose rows never change.
    Append,
    /// An update is `-U` and then `+U`. Every query allows it.
    Retract,
    /// An update is only `+U`, for a result that has a [key](crate::Query::key).
    Upsert,
}

impl Changelog {
    pub(crate) const ALL: [Self; 3] = [Self::Append, Self::Retract, Self::Upsert];
}

impl fmt::Display for Changelog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Changelog {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::config(format!("the changelog is `{name}`, and must be append, retract or upsert")))
    }
}

/// Rows to apply to a result, in order.
#[derive(Debug, Clone)]
pub struct Changes {
    /// `None` if all are inserts. Between operators, each `-U` has its `+U` just after it.
    pub(crate) ops: Option<Vec<Op>>,
    pub(crate) rows: RecordBatch,
    pub(crate) place: Place,
}

/// Which records some rows come from, as long as that is known.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place(pub(crate) Option<Arc<str>>);

impl Place {
    pub(crate) fn explain(&self, error: Error) -> Error {
        if let Some(place) = &self.0 { error.context(place) } else { error }
    }
}

impl Batch for Changes {
    type Schema = ();

    fn len(&self) -> usize {
        self.rows.num_rows()
    }

    fn memory_size(&self) -> usize {
        self.rows.get_array_memory_size()
    }
}

impl Changes {
    /// The rows, in the query's [schema](crate::Query::schema).
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// What each row does.
    pub fn ops(&self) -> Cow<'_, [Op]> {
        self.ops.as_deref().map_or_else(|| vec![Op::Insert; self.len()].into(), Cow::Borrowed)
    }

    /// Appends a line such as `{"op":"+I","row":{"cnt":1}}` for each row.
    pub fn write_json_lines(&self, out: &mut Vec<u8>) -> Result<()> {
        for (op, row) in self.ops().iter().zip(json_objects(&self.rows)?.iter().flatten()) {
            write_change(*op, row, out);
            out.push(b'\n');
        }
        Ok(())
    }

    pub(crate) fn inserts(rows: RecordBatch) -> Self {
        Self { ops: None, rows, place: Place::default() }
    }

    pub(crate) fn new(rows: RecordBatch, ops: Vec<Op>) -> Self {
        Self { ops: ops.iter().any(|op| *op != Op::Insert).then_some(ops), ..Self::inserts(rows) }
    }

    #[inline]
    pub(crate) fn adds(&self, row: usize) -> bool {
        self.ops.as_ref().is_none_or(|ops| ops[row].adds())
    }

    pub(crate) fn concat(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() < 2 {
            return Ok(parts.pop());
        }
        let has_ops = parts.iter().any(|part| part.ops.is_some());
        let ops = has_ops.then(|| parts.iter().flat_map(|part| part.ops().into_owned()).collect());
        let rows = concat_batches(parts[0].rows.schema_ref(), parts.iter().map(|part| &part.rows));
        Ok(Some(Self { ops, ..Self::inserts(rows.map_err(in_rows)?) }))
    }

    pub(crate) fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let is_kept = |row| arrow::array::Array::is_valid(keep, row) && keep.value(row);
        let relabel = |(row, op): (usize, &Op)| match op {
            _ if !is_kept(row) => None,
            Op::UpdateBefore if !is_kept(row + 1) => Some(Op::Delete),
            Op::UpdateAfter if !is_kept(row - 1) => Some(Op::Insert),
            op => Some(*op),
        };
        let ops = self.ops.as_ref().map(|ops| ops.iter().enumerate().filter_map(relabel).collect());
        Ok(Self { ops, rows: filter_record_batch(&self.rows, keep).map_err(in_rows)?, place: self.place.clone() })
    }

    /// `key` includes the query's own key. Where an update changes the rest of it, the old row is deleted.
    pub(crate) fn into_upserts(self, key: &[usize]) -> Result<Self> {
        let Some(mut ops) = self.ops else { return Ok(self) };
        let columns: Vec<_> = key.iter().map(|&column| self.rows.column(column).clone()).collect();
        let compare = comparators(&columns, &columns)?;
        for row in 0..ops.len() {
            if ops[row] == Op::UpdateBefore && compare.iter().any(|compare| compare(row, row + 1).is_ne()) {
                (ops[row], ops[row + 1]) = (Op::Delete, Op::Insert);
            }
        }
        let keep = BooleanArray::new(ops.iter().map(|op| *op != Op::UpdateBefore).collect(), None);
        ops.retain(|op| *op != Op::UpdateBefore);
        Ok(Self::new(filter_record_batch(&self.rows, &keep).map_err(in_rows)?, ops))
    }
}

pub(crate) fn write_change(op: Op, row: &[u8], out: &mut Vec<u8>) {
    for part in [b"{\"op\":\"", op.as_str().as_bytes(), b"\",\"row\":", row, b"}"] {
        out.extend_from_slice(part);
    }
}
