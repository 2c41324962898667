//! `JOIN … FOR SYSTEM_TIME AS OF`: each left row with the right one that its key had at that row's time.
//!
//! A left row waits until no version that is as old can come. A version stays until no row can come that needs it.

use std::collections::VecDeque;

use arrow::array::Array;
use arrow::compute::{not, nullif};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use hybrid_source::{Error, Result};

use super::{Input, Operand, passes};
use crate::Changes;
use crate::columns::batch;
use crate::error::in_rows;
use crate::operators::Side;
use crate::operators::keyed::{Keyed, Value, allocated};
use crate::operators::sharded::{Logic, Rows, Turn};
use crate::state::cells::{self, Packed, write_row};
use crate::state::codec::{Reader, put_bytes, put_count, put_number};
use crate::state::{Fragment, Key};

/// Each right row that is added is a version of its key, and each that is taken away ends the version before it.
pub(crate) struct Temporal {
    pub(crate) sides: [Operand; 2],
    pub(crate) condition: Option<PhysicalExprRef>,
    pub(crate) schema: SchemaRef,
}

#[derive(Default)]
pub(crate) struct History {
    /// The left rows that wait, and the right ones, each by time. A deletion is an empty row.
    sides: [VecDeque<(i64, Box<[u8]>)>; 2],
    bytes: usize,
    due: Option<i64>,
}

impl History {
    /// It goes after those of the same time.
    fn add(&mut self, side: Side, time: i64, row: &[u8]) {
        let rows = &mut self.sides[side as usize];
        rows.insert(rows.partition_point(|(own, _)| *own <= time), (time, row.into()));
        self.bytes += allocated(row.len());
    }

    fn take_first(&mut self, side: Side) -> Option<(i64, Box<[u8]>)> {
        self.sides[side as usize].pop_front().inspect(|(_, row)| self.bytes -= allocated(row.len()))
    }

    fn version_at(&self, time: i64) -> &[u8] {
        let versions = &self.sides[Side::Right as usize];
        versions.partition_point(|(own, _)| *own <= time).checked_sub(1).map_or(&[], |place| &versions[place].1)
    }

    /// The time from which the oldest version is no longer needed.
    fn oldest_ends(&self) -> Option<i64> {
        let versions = &self.sides[Side::Right as usize];
        let (time, row) = versions.front()?;
        if row.is_empty() { Some(*time) } else { versions.get(1).map(|(next, _)| *next) }
    }
}

impl Value for History {
    fn read(bytes: &[u8]) -> Result<Self> {
        let (mut reader, mut history) = (Reader(bytes), Self::default());
        for side in [Side::Left, Side::Right] {
            for _ in 0..reader.count()? {
                history.add(side, reader.number()?, reader.bytes()?);
            }
        }
        history.due = if reader.is_empty() { None } else { Some(reader.number()?) };
        Ok(history)
    }

    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        for rows in &self.sides {
            put_count(out, rows.len());
            for (time, row) in rows {
                put_number(out, *time);
                put_bytes(out, row);
            }
        }
        self.due.into_iter().for_each(|due| put_number(out, due));
        Fragment::Whole
    }

    fn is_empty(&self) -> bool {
        self.sides.iter().all(VecDeque::is_empty)
    }

    fn heap_size(&self) -> usize {
        self.bytes + self.sides.iter().map(|rows| 24 * rows.capacity()).sum::<usize>()
    }

    fn due(&self) -> Option<i64> {
        self.due
    }
}

impl Temporal {
    fn after(&self, side: Side) -> i64 {
        self.sides[side as usize].time.map_or(0, |(_, after)| after)
    }

    /// How long after its time a left row is given, and a version that it replaces is dropped.
    pub(crate) fn delay(&self) -> i64 {
        self.after(Side::Left).max(self.after(Side::Right))
    }

    fn due_of(&self, history: &History) -> Option<i64> {
        let waiting = history.sides[Side::Left as usize].front().map(|(time, _)| *time);
        waiting.into_iter().chain(history.oldest_ends()).min().map(|time| time.saturating_add(self.delay()))
    }

    fn joined(&self, [left, right]: [Packed; 2]) -> Result<Changes> {
        let mut columns = cells::read(&self.sides[0].types, left.iter())?;
        columns.extend(cells::read(&self.sides[1].types, right.iter())?);
        let rows = batch(&self.schema, &columns, left.len())?;
        let Some(condition) = &self.condition else { return Ok(Changes::inserts(rows)) };
        let passed = passes(condition, &rows)?;
        if !self.sides[0].is_outer {
            return Changes::inserts(rows).filter(&passed);
        }
        let failed = not(&passed).map_err(in_rows)?;
        for column in &mut columns[self.sides[0].types.len()..] {
            *column = nullif(column, &failed).map_err(in_rows)?;
        }
        Ok(Changes::inserts(batch(&self.schema, &columns, left.len())?))
    }
}

impl Logic for Temporal {
    type Input = Input;
    type Shard = Keyed<History>;

    fn shard(&self) -> Result<Self::Shard> {
        Ok(Keyed::default())
    }

    fn prepare(&self, side: Side, changes: Changes) -> Result<(Packed, Input)> {
        self.sides[side as usize].prepare(side, changes)
    }

    fn push(&self, shard: &mut Self::Shard, input: &Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let (mut bytes, Some(times)) = (Vec::new(), &input.times) else { return Ok(()) };
        for (row, key) in rows {
            if times.is_null(row) {
                return Err(Error::data("a row or a deletion has no time, which FOR SYSTEM_TIME AS OF needs")
                    .with_help("a tombstone's time is its record's timestamp, so keep those in the history"));
            }
            // A left row with a null in its key then finds no version.
            if input.side == Side::Right && !input.can_match(row) {
                continue;
            }
            let (time, slot) = (times.value(row), shard.slot(key, turn.cold)?);
            if time.saturating_add(self.after(input.side)) <= turn.time {
                // A late left row is right all the same if its version is still there.
                let versions = &shard.get(slot).sides[Side::Right as usize];
                let is_harmless = input.side == Side::Left && versions.front().is_some_and(|(first, _)| *first <= time);
                turn.late_rows += u64::from(!is_harmless);
            }
            bytes.clear();
            if input.changes.adds(row) {
                write_row(&input.cells, row, &mut bytes);
            }
            shard.change(slot, |history| {
                history.add(input.side, time, &bytes);
                history.due = self.due_of(history);
            });
        }
        Ok(())
    }

    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.find(key, turn.cold).map(drop)
    }

    fn advance(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        let [mut left, mut right] = <[Packed; 2]>::default();
        let is_over = |time: i64| time.saturating_add(self.delay()) <= turn.time;
        while let Some(slot) = shard.next_due(turn.time) {
            shard.change(slot, |history| {
                while history.sides[Side::Left as usize].front().is_some_and(|(time, _)| is_over(*time))
                    && let Some((time, row)) = history.take_first(Side::Left)
                {
                    let version = history.version_at(time);
                    if !version.is_empty() || self.sides[0].is_outer {
                        left.push(&row);
                        right.push(version);
                    }
                }
                while history.oldest_ends().is_some_and(is_over) {
                    history.take_first(Side::Right);
                }
                history.due = self.due_of(history);
            });
        }
        turn.output.push(self.joined([left, right])?);
        Ok(())
    }

    fn flush(&self, shard: &mut Self::Shard, _: &mut Turn<'_>) -> Result<()> {
        shard.sweep();
        Ok(())
    }

    fn due(&self, shard: &Self::Shard) -> Option<i64> {
        shard.due()
    }

    fn closes(&self) -> bool {
        true
    }
}
