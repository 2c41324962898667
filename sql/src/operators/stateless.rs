//! The operators that keep no rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExprRef;
use hybrid_source::{Batch, ErrorKind, Result};
use rayon::prelude::*;

use super::{Emit, Operator, Setup, Side, evaluate};
use crate::columns::{batch, cast};
use crate::error::in_rows;
use crate::state::Store;
use crate::{Changes, Op};

const UNNESTED_ROWS: usize = 16 << 10;
const UNNESTED_BATCHES: usize = 8;

/// A step that deals with each batch by itself.
pub(crate) trait Map: Send + Sync + 'static {
    fn map(&self, changes: Changes) -> Result<Changes>;
}

pub(crate) struct Mapping<M>(pub(crate) Arc<M>);

impl<M: Map> Operator for Mapping<M> {
    fn start(&self, _: &Setup, _: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self(self.0.clone())))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        emit(map_all(&*self.0, batches)?)
    }
}

fn map_all(step: &impl Map, batches: Vec<Changes>) -> Result<Vec<Changes>> {
    let map = |changes: Changes| {
        let place = changes.place.clone();
        match step.map(changes) {
            Ok(changes) => Ok(Changes { place, ..changes }),
            Err(error) => Err(place.explain(error)),
        }
    };
    // The first error is the one to show.
    batches.into_par_iter().map(map).collect::<Vec<_>>().into_iter().collect()
}

fn holds(condition: &PhysicalExprRef, rows: &RecordBatch) -> Result<BooleanArray> {
    Ok(cast(&evaluate(condition, rows)?, &DataType::Boolean)?.as_boolean().clone())
}

pub(crate) struct Filter(pub(crate) PhysicalExprRef);

impl Map for Filter {
    fn map(&self, changes: Changes) -> Result<Changes> {
        changes.filter(&holds(&self.0, &changes.rows)?)
    }
}

/// A filter over the versions of a table: a version that does not pass deletes the one before it.
pub(crate) struct Withdraw(pub(crate) PhysicalExprRef);

impl Map for Withdraw {
    fn map(&self, changes: Changes) -> Result<Changes> {
        let passes = holds(&self.0, &changes.rows)?;
        let op = |(row, passes)| if passes == Some(true) && changes.adds(row) { Op::Insert } else { Op::Delete };
        Ok(Changes::new(changes.rows.clone(), passes.iter().enumerate().map(op).collect()))
    }
}

pub(crate) struct Project(pub(crate) Vec<PhysicalExprRef>, pub(crate) SchemaRef);

impl Map for Project {
    fn map(&self, changes: Changes) -> Result<Changes> {
        let columns: Vec<_> = self.0.iter().map(|own| evaluate(own, &changes.rows)).collect::<Result<_>>()?;
        Ok(Changes { rows: batch(&self.1, &columns, changes.len())?, ..changes })
    }
}

/// Passes these columns on, as a scan and a union do. That is too little work to share.
#[derive(Clone)]
pub(crate) struct Pick(pub(crate) Vec<usize>, pub(crate) SchemaRef);

impl Pick {
    pub(crate) fn all(schema: SchemaRef) -> Self {
        Self((0..schema.fields().len()).collect(), schema)
    }
}

impl Operator for Pick {
    fn start(&self, _: &Setup, _: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        let pick = |changes: Changes| {
            let columns: Vec<_> = self.0.iter().map(|&column| changes.rows.column(column).clone()).collect();
            Ok(Changes { rows: batch(&self.1, &columns, changes.len())?, ..changes })
        };
        emit(batches.into_iter().map(pick).collect::<Result<_>>()?)
    }
}

/// Leaves out the rows on which the next step's expressions fail.
pub(crate) struct Guard {
    expressions: Vec<PhysicalExprRef>,
    skipped: AtomicU64,
}

impl Guard {
    pub(crate) fn new(expressions: Vec<PhysicalExprRef>) -> Self {
        Self { expressions, skipped: AtomicU64::new(0) }
    }

    /// Halves the rows until each one that fails is alone, and adds to `keep` whether each passes.
    fn sift(&self, changes: &Changes, rows: std::ops::Range<usize>, keep: &mut Vec<bool>) -> Result<()> {
        let part = changes.rows.slice(rows.start, rows.len());
        match self.expressions.iter().try_for_each(|own| evaluate(own, &part).map(drop)) {
            Ok(()) => keep.resize(rows.end, true),
            Err(error) if error.kind() != ErrorKind::Data => return Err(error),
            Err(_) if rows.len() > 1 => {
                let middle = rows.start.midpoint(rows.end);
                self.sift(changes, rows.start..middle, keep)?;
                self.sift(changes, middle..rows.end, keep)?;
            }
            Err(error) => {
                keep.push(false);
                // Its retraction fails too, and is not another bad row.
                let count = self.skipped.fetch_add(changes.adds(rows.start).into(), Ordering::Relaxed) + 1;
                if changes.adds(rows.start) && (count <= 10 || 10_u64.pow(count.ilog10()) == count) {
                    tracing::warn!("skipped a row ({count} so far): {}", changes.place.explain(error).message());
                }
            }
        }
        Ok(())
    }
}

impl Map for Guard {
    fn map(&self, changes: Changes) -> Result<Changes> {
        let mut keep = Vec::with_capacity(changes.len());
        self.sift(&changes, 0..changes.len(), &mut keep)?;
        changes.filter(&keep.into())
    }
}

impl Operator for Guard {
    fn start(&self, _: &Setup, _: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self::new(self.expressions.clone())))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        emit(map_all(self, batches)?)
    }

    fn skipped(&self) -> u64 {
        self.skipped.load(Ordering::Relaxed)
    }
}

/// Puts each item of one column's lists in that column's place.
#[derive(Clone)]
pub(crate) struct Unnest {
    pub(crate) column: usize,
    /// Whether a row with no items gives a null, and not nothing.
    pub(crate) is_outer: bool,
    pub(crate) schema: SchemaRef,
}

/// A batch, and the row and the item for each row of the result.
type Part<'a> = (&'a Changes, Vec<u32>, Vec<Option<u32>>);

impl Unnest {
    fn repeated(&self, changes: &Changes, rows: Vec<u32>, items: Vec<Option<u32>>) -> Result<Changes> {
        let ops = changes.ops.as_ref().map(|ops| rows.iter().map(|&row| ops[row as usize].alone()).collect());
        let (rows, items) = (UInt32Array::from(rows), UInt32Array::from(items));
        let mut columns = Vec::new();
        for (place, column) in changes.rows.columns().iter().enumerate() {
            let (values, indices) =
                if place == self.column { (column.as_list::<i32>().values(), &items) } else { (column, &rows) };
            columns.push(take(values, indices, None).map_err(in_rows)?);
        }
        Ok(Changes { ops, rows: batch(&self.schema, &columns, rows.len())?, place: changes.place.clone() })
    }
}

impl Operator for Unnest {
    fn start(&self, _: &Setup, _: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(self.clone()))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        let mut parts = Vec::new();
        let mut hand_on = |parts: Vec<Part<'_>>| {
            let repeated = parts.into_par_iter().map(|(changes, rows, items)| self.repeated(changes, rows, items));
            emit(repeated.collect::<Result<_>>()?)
        };
        for changes in &batches {
            let lists = changes.rows.column(self.column).as_list::<i32>();
            let (mut rows, mut items) = (Vec::new(), Vec::new());
            for row in 0..lists.len() {
                let ends = &lists.value_offsets()[row..];
                items.extend((ends[0] as u32..ends[usize::from(lists.is_valid(row))] as u32).map(Some));
                if self.is_outer && items.len() == rows.len() {
                    items.push(None);
                }
                rows.resize(items.len(), row as u32);
                if rows.len() >= UNNESTED_ROWS || row + 1 == lists.len() {
                    parts.push((changes, std::mem::take(&mut rows), std::mem::take(&mut items)));
                }
                if parts.len() == UNNESTED_BATCHES {
                    hand_on(std::mem::take(&mut parts))?;
                }
            }
        }
        hand_on(parts)
    }
}

/// The rows with these numbers, of a table whose rows never change. Its store has how many it has seen.
pub(crate) struct Limit {
    pub(crate) wanted: std::ops::Range<u64>,
    pub(crate) store: Store,
}

impl Operator for Limit {
    fn start(&self, _: &Setup, store: Store) -> Result<Box<dyn Operator>> {
        Ok(Box::new(Self { wanted: self.wanted.clone(), store }))
    }

    fn push(&mut self, _: Side, batches: Vec<Changes>, emit: Emit<'_>) -> Result<()> {
        let mut wanted = Vec::new();
        for changes in batches {
            let place = |row: u64| row.saturating_sub(self.store.count).min(changes.len() as u64) as usize;
            let (start, end) = (place(self.wanted.start), place(self.wanted.end));
            self.store.count += changes.len() as u64;
            wanted.push(Changes::inserts(changes.rows.slice(start, end - start)));
        }
        emit(wanted)
    }

    fn is_satisfied(&self) -> bool {
        self.store.count >= self.wanted.end
    }

    fn store(&self) -> Option<&Store> {
        Some(&self.store)
    }
}
