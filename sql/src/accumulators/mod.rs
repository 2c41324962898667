//! The running results of aggregates, a column of groups for each.
//!
//! DataFusion's own retract only in the order of arrival, and cannot be stored with their multiplicities.

mod custom;
mod distinct;
mod extreme;
mod first_last;
mod sum;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use custom::Custom;
pub(crate) use custom::{read_state, write_state};
use distinct::Distinct;
pub(crate) use distinct::write_set;
use extreme::Extreme;
pub(crate) use extreme::{Order, Ranked, is_number, write_values};
use first_last::FirstOrLast;
use hybrid_source::{Error, Result};
use sum::Sum;
pub(crate) use sum::{ExactFloat, Total};

use crate::error::needs_batch;
use crate::functions::AnyAggregate;
use crate::state::codec::{Reader, put_number};
use crate::state::{Renumbering, cells};

/// One aggregate of a query.
#[derive(Clone)]
pub(crate) struct Call {
    /// As `EXPLAIN` and errors show it.
    pub(crate) text: String,
    pub(crate) kind: Kind,
    pub(crate) arguments: Vec<DataType>,
    pub(crate) result: DataType,
    pub(crate) is_distinct: bool,
    /// Whether rows may be retracted, in any order.
    pub(crate) retracts: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    Custom(Arc<dyn AnyAggregate>),
}

/// A row that is added to a group, or with a weight of -1 is taken out of it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Hit {
    row: u32,
    group: u32,
    pub(crate) weight: i32,
}

impl Hit {
    pub(crate) fn new(row: usize, group: u32, weight: i32) -> Self {
        Self { row: row as u32, group, weight }
    }

    pub(crate) fn row(self) -> usize {
        self.row as usize
    }

    pub(crate) fn group(self) -> usize {
        self.group as usize
    }
}

pub(crate) trait Accumulate: Send + Sync {
    /// It only grows.
    fn resize(&mut self, groups: usize);
    /// No argument is null in the rows that are hit.
    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()>;
    /// Only where nothing is retracted. `from` is not used again.
    fn merge(&mut self, call: &Call, from: usize, into: usize) -> Result<()>;
    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef>;
    fn retain(&mut self, kept: &Renumbering);
    fn size(&self) -> usize;
    /// Appends a group's state, or unless `is_whole` perhaps only its changes. The result is whether that was all of it.
    fn write(&self, group: usize, is_whole: bool, out: &mut Vec<u8>) -> Result<bool>;
    /// Applies what one call of `write` gave.
    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()>;
    fn saved(&mut self, _group: usize) {}
}

pub(crate) type Accumulator = Box<dyn Accumulate>;

impl Call {
    /// One with no groups, or else why the call cannot run continuously.
    pub(crate) fn accumulator(&self) -> Result<Accumulator> {
        let unsupported = || needs_batch(format!("{} is not supported over that type", self.text));
        let is_storable = self.arguments.iter().all(cells::is_supported);
        if self.is_distinct && is_storable {
            let inner = Self { is_distinct: false, ..self.clone() }.accumulator()?;
            return Ok(if distinct::fits_word(&self.arguments) {
                Box::new(Distinct::<u64>::new(inner))
            } else {
                Box::new(Distinct::<Box<[u8]>>::new(inner))
            });
        }
        Ok(match (&self.kind, &self.arguments[..]) {
            _ if self.is_distinct => return Err(unsupported()),
            (Kind::Count, _) => Box::new(Count::default()),
            (Kind::Sum | Kind::Avg, [DataType::Int64 | DataType::Decimal128(..)]) => Box::new(Sum::<i128>::default()),
            (Kind::Sum | Kind::Avg, [DataType::Float64]) if self.retracts => Box::new(Sum::<ExactFloat>::default()),
            (Kind::Sum | Kind::Avg, [DataType::Float64]) => Box::new(Sum::<f64>::default()),
            (Kind::Min | Kind::Max, [kind]) if extreme::is_number(kind) => Box::new(Extreme::<i128>::new(self)),
            (Kind::Min | Kind::Max, [kind]) if cells::is_text(kind) => Box::new(Extreme::<Box<[u8]>>::new(self)),
            (Kind::First | Kind::Last, [_]) if is_storable => Box::new(FirstOrLast::default()),
            (Kind::Custom(aggregate), _) if self.retracts && !aggregate.retracts() => {
                return Err(needs_batch(format!("{} cannot retract, and the rows that it reads change", self.text)));
            }
            (Kind::Custom(aggregate), _) => Box::new(Custom(aggregate.clone().states())),
            _ => return Err(unsupported()),
        })
    }

    /// Leaves out the rows in which an argument is null.
    pub(crate) fn update(&self, accumulator: &mut Accumulator, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        let nulls: Vec<_> = arguments.iter().filter_map(Array::logical_nulls).collect();
        if nulls.iter().all(|nulls| nulls.null_count() == 0) {
            return accumulator.update(self, arguments, hits);
        }
        let is_present = |hit: &Hit| nulls.iter().all(|nulls| nulls.is_valid(hit.row()));
        accumulator.update(self, arguments, &hits.iter().copied().filter(is_present).collect::<Vec<_>>())
    }
}

pub(crate) fn overflow(what: &str) -> Error {
    Error::data(format!("{what} overflows its type")).with_help("cast its argument to DECIMAL(38, 0) or DOUBLE")
}

#[derive(Default)]
struct Count(Vec<i64>);

impl Accumulate for Count {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn update(&mut self, _: &Call, _: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        hits.iter().for_each(|hit| self.0[hit.group()] += i64::from(hit.weight));
        Ok(())
    }

    fn merge(&mut self, _: &Call, from: usize, into: usize) -> Result<()> {
        self.0[into] += self.0[from];
        Ok(())
    }

    fn evaluate(&self, _: &Call, groups: &[u32]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(groups.iter().map(|&group| self.0[group as usize]))))
    }

    fn retain(&mut self, kept: &Renumbering) {
        kept.apply(&mut self.0);
    }

    fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn write(&self, group: usize, _: bool, out: &mut Vec<u8>) -> Result<bool> {
        put_number(out, self.0[group]);
        Ok(true)
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        self.0[group] = reader.number()?;
        Ok(())
    }
}
