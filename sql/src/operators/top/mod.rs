//! The first rows of each partition, as `ROW_NUMBER() OVER (…) <= n` asks for. With one row it drops duplicates.

mod order;
mod rankings;

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, TimestampMillisecondArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{SchemaRef, TimestampMillisecondType};
use hashbrown::HashMap;
use hybrid_source::{Batch, Result};
use order::SortColumn;
pub(crate) use order::is_sortable;
use rankings::{Few, Many, Partition, Ranking};

use super::keyed::Keyed;
use super::sharded::{Logic, Rows, Turn};
use super::{Operator, Sharded, Side, Typed, Written, evaluate_all};
use crate::columns::{MILLIS, cast};
use crate::error::bug;
use crate::state::Key;
use crate::state::cells::{Cells, Packed, write_row};
use crate::state::codec::{Reader, put_bytes};
use crate::{Changes, Op};

/// So many rows are quicker to keep end to end than in a tree.
const FEW: usize = 64;

pub(crate) struct Top {
    pub(crate) partition: Vec<Typed>,
    pub(crate) order: Vec<Typed>,
    pub(crate) options: Vec<SortOptions>,
    pub(crate) rows: usize,
    /// Whether a row goes ahead of an earlier one that ties with it.
    pub(crate) wins_ties: bool,
    pub(crate) retracts: bool,
    /// Whether each row's number is true. Otherwise it is 1, so that a row which only moves does not change.
    pub(crate) is_numbered: bool,
    pub(crate) delivery: Delivery,
    /// The input's columns, and then the number.
    pub(crate) schema: SchemaRef,
}

/// When rows are given. A column and a length say that the clock must be so far past that column.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    /// At each flush, as changes. A partition is forgotten when it has had no row for so many milliseconds.
    AsTheyChange(Option<i64>),
    /// Once, when the partition's window has closed.
    WithWindow(usize, i64),
    /// The one earliest row, when none can come that is earlier.
    WhenEarliest(usize, i64),
}

impl Top {
    /// Whether it keeps its rows in the layout for any number of them.
    pub(crate) fn has_many(&self) -> bool {
        self.retracts || (self.rows > FEW && !self.order.is_empty())
    }

    pub(crate) fn into_operator(self) -> Box<dyn Operator> {
        if self.has_many() {
            Box::new(Sharded::new(Ranker::<Many>(self, PhantomData)))
        } else {
            Box::new(Sharded::new(Ranker::<Few>(self, PhantomData)))
        }
    }
}

struct Ranker<R>(Top, PhantomData<R>);

struct Input {
    changes: Changes,
    cells: Vec<Cells>,
    order: Vec<SortColumn>,
    /// When each row is due, if the clock decides.
    due: Option<TimestampMillisecondArray>,
}

/// Changes, each with its row's number.
#[derive(Default)]
struct Numbered {
    written: Written,
    numbers: Vec<i64>,
}

impl Numbered {
    fn replace(&mut self, old: Option<&[u8]>, new: Option<&[u8]>, number: usize) {
        let changes = self.written.replace(old, new);
        self.numbers.extend(std::iter::repeat_n(number as i64, changes));
    }

    /// Takes each number from its old row to its new one.
    fn by_number(&mut self, old: &[&[u8]], new: &[&[u8]]) {
        for rank in 0..old.len().max(new.len()) {
            self.replace(old.get(rank).copied(), new.get(rank).copied(), rank + 1);
        }
    }

    /// Deletes the rows that have left, and inserts those that have come.
    fn by_membership(&mut self, old: &[&[u8]], new: &[&[u8]]) {
        let mut surplus: HashMap<&[u8], isize> = HashMap::with_capacity(old.len() + new.len());
        for (rows, sign) in [(old, -1), (new, 1)] {
            rows.iter().for_each(|row| *surplus.entry(row).or_default() += sign);
        }
        for (rows, sign, op) in [(old, -1, Op::Delete), (new, 1, Op::Insert)] {
            for row in rows {
                if let Some(count) = surplus.get_mut(row).filter(|count| count.signum() == sign) {
                    *count -= sign;
                    self.written.push(op, row);
                    self.numbers.push(1);
                }
            }
        }
    }

    fn finish(self, schema: &SchemaRef) -> Result<Changes> {
        self.written.finish(schema, Some(Arc::new(Int64Array::from(self.numbers)) as ArrayRef))
    }
}

impl<R: Ranking> Logic for Ranker<R> {
    type Input = Input;
    type Shard = Keyed<Partition<R>>;

    fn shard(&self) -> Result<Self::Shard> {
        Ok(Keyed::default())
    }

    fn prepare(&self, _: Side, changes: Changes) -> Result<(Packed, Input)> {
        let (top, rows) = (&self.0, &changes.rows);
        let keys = Packed::of_rows(&Cells::of_all(&evaluate_all(&top.partition, rows)?)?, changes.len(), |_, _| {});
        let order = evaluate_all(&top.order, rows)?;
        let order = order.iter().zip(&top.options).map(|(column, options)| SortColumn::new(column, *options));
        let due = match top.delivery {
            Delivery::AsTheyChange(_) => None,
            Delivery::WithWindow(column, after) | Delivery::WhenEarliest(column, after) => {
                let times = cast(rows.column(column), &MILLIS)?;
                Some(times.as_primitive::<TimestampMillisecondType>().unary(|time| time.saturating_add(after)))
            }
        };
        Ok((
            keys,
            Input { cells: Cells::exact_all(rows.columns())?, order: order.collect::<Result<_>>()?, due, changes },
        ))
    }

    fn push(&self, shard: &mut Self::Shard, input: &Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let (top, mut order, mut bytes) = (&self.0, Vec::new(), Vec::new());
        for (row, key) in rows {
            let due = match (top.delivery, &input.due) {
                (Delivery::AsTheyChange(time_to_live), _) => time_to_live.map(|time| turn.now + time),
                (_, due) => due.as_ref().filter(|due| due.is_valid(row)).map(|due| due.value(row)),
            };
            let is_late = match top.delivery {
                Delivery::AsTheyChange(_) => false,
                Delivery::WithWindow(..) => due.is_none_or(|due| due <= turn.time),
                Delivery::WhenEarliest(..) => due.is_none(),
            };
            if is_late {
                turn.late_rows += 1;
                continue;
            }
            order.clear();
            input.order.iter().for_each(|column| column.write(row, &mut order));
            let slot = shard.slot(key, turn.cold)?;
            let partition = shard.get(slot);
            let rank = partition.ranking.rank_of(&order, top.wins_ties, top.rows);
            if partition.is_given {
                turn.late_rows += u64::from(rank == 0);
                continue;
            }
            if rank >= top.rows && !top.retracts {
                if matches!(top.delivery, Delivery::AsTheyChange(Some(_))) {
                    shard.change(slot, |partition| partition.due = due);
                }
                continue;
            }
            if let Delivery::AsTheyChange(_) = top.delivery {
                shard.touch(slot, |own, before| {
                    own.ranking.rows().take(top.rows).for_each(|row| put_bytes(before, row))
                });
            }
            bytes.clear();
            write_row(&input.cells, row, &mut bytes);
            // A row with no columns still needs bytes.
            bytes.push(0);
            shard.change(slot, |partition| {
                partition.due = due;
                if input.changes.adds(row) {
                    partition.ranking.add(&order, &bytes, rank, (!top.retracts).then_some(top.rows));
                } else if !partition.ranking.remove(&order, &bytes) {
                    return Err(bug("a row was retracted from a ranking that never had it"));
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.find(key, turn.cold).map(drop)
    }

    fn advance(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        let (top, mut given) = (&self.0, Numbered::default());
        if let Delivery::AsTheyChange(_) = top.delivery {
            // The last result of a partition that is forgotten stands.
            self.flush(shard, turn)?;
        }
        while let Some(slot) = shard.next_due(turn.time) {
            if let Delivery::AsTheyChange(None) = top.delivery {
                shard.change(slot, |partition| partition.due = None);
                continue;
            }
            if self.closes() {
                for (rank, row) in shard.get(slot).ranking.rows().enumerate() {
                    given.replace(None, Some(row), rank + 1);
                }
            }
            shard.change(slot, |partition| match top.delivery {
                Delivery::WhenEarliest(..) => (partition.due, partition.is_given) = (None, true),
                _ => *partition = Partition::default(),
            });
        }
        turn.output.push(given.finish(&top.schema)?);
        Ok(())
    }

    fn flush(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        let (top, mut changes) = (&self.0, Numbered::default());
        shard.flush(|before, partition| {
            let mut before = Reader(before);
            if top.rows == 1 {
                let old = if before.is_empty() { None } else { Some(before.bytes()?) };
                changes.replace(old, partition.ranking.rows().next(), 1);
                return Ok(());
            }
            let (mut old, new) = (Vec::new(), partition.ranking.rows().take(top.rows).collect::<Vec<_>>());
            while !before.is_empty() {
                old.push(before.bytes()?);
            }
            if top.is_numbered {
                changes.by_number(&old, &new)
            } else {
                changes.by_membership(&old, &new)
            }
            Ok(())
        })?;
        turn.output.push(changes.finish(&top.schema)?);
        Ok(())
    }

    fn due(&self, shard: &Self::Shard) -> Option<i64> {
        shard.due()
    }

    fn closes(&self) -> bool {
        !matches!(self.0.delivery, Delivery::AsTheyChange(_))
    }
}
