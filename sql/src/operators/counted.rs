//! Keeps a table as how often it has each row.

use arrow::datatypes::SchemaRef;
use hybrid_source::{Batch, Error, Result};

use super::keyed::{Keyed, Value};
use super::sharded::{Logic, Rows, Turn};
use super::{Side, Written};
use crate::state::cells::{Cells, Packed};
use crate::state::codec::{Reader, put_count};
use crate::state::{Cache, Fragment, Key};
use crate::{Changes, Op};

pub(crate) struct Counted {
    pub(crate) schema: SchemaRef,
    /// If so, it gives its rows once, at the end of the input. Otherwise it passes changes on, once it has seen that
    /// each row which a changelog takes away is there.
    pub(crate) holds_back: bool,
}

#[derive(Default)]
pub(crate) struct Copies {
    count: usize,
    is_held: bool,
}

impl Value for Copies {
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        Ok(Self { count: reader.count()?, is_held: reader.byte()? == 1 })
    }

    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        put_count(out, self.count);
        out.push(self.is_held.into());
        Fragment::Whole
    }

    fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn heap_size(&self) -> usize {
        0
    }

    fn due(&self) -> Option<i64> {
        (self.is_held && self.count > 0).then_some(i64::MAX)
    }
}

impl Logic for Counted {
    type Input = Changes;
    type Shard = Keyed<Copies>;

    fn shard(&self) -> Result<Self::Shard> {
        Ok(Keyed::default())
    }

    fn prepare(&self, _: Side, changes: Changes) -> Result<(Packed, Changes)> {
        let cells = Cells::exact_all(&changes.rows.columns()[..self.schema.fields().len()])?;
        Ok((Packed::of_rows(&cells, changes.len(), |_, _| {}), changes))
    }

    fn push(&self, shard: &mut Self::Shard, changes: &Changes, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let mut written = Written::default();
        for (row, key) in rows {
            let (slot, adds) = (shard.slot(key, turn.cold)?, changes.adds(row));
            let count = shard.get(slot).count.checked_add_signed(if adds { 1 } else { -1 }).ok_or_else(|| {
                Error::data("the changelog updates or deletes a row that it has not had, or not with these values")
                    .with_help("read it from its snapshot on; or declare the table's PRIMARY KEY, and then no old row is needed")
            })?;
            shard.change(slot, |copies| *copies = Copies { count, is_held: self.holds_back });
            if !self.holds_back {
                written.push(if adds { Op::Insert } else { Op::Delete }, key.bytes);
            }
        }
        turn.output.push(written.finish(&self.schema, None)?);
        Ok(())
    }

    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.find(key, turn.cold).map(drop)
    }

    fn advance(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        let mut written = Written::default();
        while let Some(slot) = shard.next_due(turn.time) {
            let copies = shard.change(slot, std::mem::take);
            (0..copies.count).for_each(|_| written.push(Op::Insert, shard.slots().key(slot)));
        }
        turn.output.push(written.finish(&self.schema, None)?);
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
        self.holds_back
    }
}
