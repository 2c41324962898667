//! The steps of a continuous query. Each takes changes and gives changes, at once or when it is told to.
//!
//! None holds a row between two flushes, so its [`Store`] and the sources' positions are the whole query.
//! A row is never retracted before it has been given, but rows of different keys may overtake each other.

pub(crate) mod aggregation;
mod consolidate;
mod counted;
mod grouped;
pub(crate) mod join;
mod keyed;
mod latest;
mod sessions;
mod sharded;
pub(crate) mod stateless;
pub(crate) mod top;
mod windowed;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
pub(crate) use consolidate::Consolidate;
pub(crate) use counted::Counted;
use datafusion::physical_expr::PhysicalExprRef;
pub(crate) use grouped::{Grouped, write_group};
use hybrid_source::{Error, ErrorKind, Result};
pub(crate) use latest::Latest;
pub(crate) use sessions::{Bound, Sessions};
pub(crate) use sharded::Sharded;
pub(crate) use windowed::Windowed;

use crate::columns::{batch, cast};
use crate::error::{bug, in_rows};
use crate::state::cells::{self, Packed};
use crate::state::{Scratch, Store};
use crate::{Changes, Op};

/// It takes several batches at once, so that each can have a thread.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(Vec<Changes>) -> Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clock {
    Event,
    Processing,
    /// Processing time too, but the end of the input does not move it.
    Expiry,
}

/// Which input of a join. Any other step has only a left one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

/// What one run of a query gives its operators.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) scratch: Scratch,
    /// How many parts the keys are split into. By default there is one, and one for each core once it has work.
    pub(crate) parallelism: Option<usize>,
}

/// Whether an operator has given all that its clock asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advanced {
    Wholly,
    /// The rest is in files. It takes no rows until it has given that too.
    Partly,
}

pub(crate) trait Operator: Send + Sync {
    /// One like it that runs, and goes on from `store`. The plan's own never run.
    fn start(&self, setup: &Setup, store: Store) -> Result<Box<dyn Operator>>;

    fn push(&mut self, side: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()>;

    /// Its clock has reached `time`, which is `i64::MAX` at the end of the input.
    fn advance(&mut self, _time: i64, _emit: Emit<'_>) -> Result<Advanced> {
        Ok(Advanced::Wholly)
    }

    /// Gives what has changed since the last flush.
    fn flush(&mut self, _emit: Emit<'_>) -> Result<()> {
        Ok(())
    }

    /// Gives its whole result again, if it can. Only before the first row of a run.
    fn replay(&mut self, _emit: Emit<'_>) -> Result<()> {
        Err(bug("a step cannot give its result again"))
    }

    /// The next time on its clock at which it has work without input.
    fn due(&self) -> Option<i64> {
        None
    }

    /// Whether it will never give another row.
    fn is_satisfied(&self) -> bool {
        false
    }

    /// How many rows it has left out in this run, because an expression failed on them.
    fn skipped(&self) -> u64 {
        0
    }

    /// How much of its state is in memory.
    fn size(&self) -> usize {
        0
    }

    fn store(&self) -> Option<&Store> {
        None
    }

    /// Puts all that has changed in its store. Only just after a flush.
    fn save(&mut self) -> Result<()> {
        Ok(())
    }

    /// Saves, and then frees its memory.
    fn evict(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn evaluate(expression: &PhysicalExprRef, rows: &RecordBatch) -> Result<ArrayRef> {
    expression.evaluate(rows).and_then(|value| value.into_array(rows.num_rows())).map_err(in_rows)
}

/// An expression, and the type that its values are to have.
pub(crate) type Typed = (PhysicalExprRef, DataType);

fn evaluate_all(expressions: &[Typed], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    expressions.iter().map(|(own, kind)| cast(&evaluate(own, rows)?, kind)).collect()
}

fn types_of(schema: &SchemaRef) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

/// Windows that were closed by the end of the input cannot take the rows of a later stop.
fn check_not_ended(time: i64) -> Result<()> {
    if time < i64::MAX {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Checkpoint, "the query has ended and closed all its windows, and now has more rows")
        .with_help("undo the change to `stop`, or start with a new checkpoint"))
}

/// Changes whose rows are bytes.
#[derive(Default)]
struct Written {
    ops: Vec<Op>,
    rows: Packed,
}

impl Written {
    fn push(&mut self, op: Op, row: &[u8]) {
        self.ops.push(op);
        self.rows.push(row);
    }

    /// What takes the row of one key from `old` to `new`. The result is how many changes that is.
    fn replace(&mut self, old: Option<&[u8]>, new: Option<&[u8]>) -> usize {
        let before = self.ops.len();
        match (old, new) {
            _ if old == new => {}
            (Some(old), Some(new)) => {
                self.push(Op::UpdateBefore, old);
                self.push(Op::UpdateAfter, new);
            }
            (Some(old), None) => self.push(Op::Delete, old),
            (None, new) => self.push(Op::Insert, new.unwrap_or_default()),
        }
        self.ops.len() - before
    }

    /// The rows have all columns of the schema but `last`, if that is given.
    fn finish(self, schema: &SchemaRef, last: Option<ArrayRef>) -> Result<Changes> {
        let types = types_of(schema);
        let mut columns = cells::read(&types[..types.len() - usize::from(last.is_some())], self.rows.iter())?;
        columns.extend(last);
        Ok(Changes::new(batch(schema, &columns, self.ops.len())?, self.ops))
    }
}
