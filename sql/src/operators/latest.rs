//! The latest row of each key, for a table with a `PRIMARY KEY`.

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::{Int64Type, SchemaRef};
use hybrid_source::{Batch, Result};

use super::keyed::{Keyed, Value, allocated};
use super::sharded::{Logic, Rows, Turn};
use super::{Side, Written};
use crate::Changes;
use crate::state::cells::{Cells, Packed, write_row};
use crate::state::codec::{Reader, put_number};
use crate::state::{Fragment, Key};

/// Its input has the columns of `schema`, and then each record's partition, offset and time. A row that is added
/// replaces the one with its key, and one that is taken away deletes that.
pub(crate) struct Latest {
    pub(crate) key: Vec<usize>,
    pub(crate) schema: SchemaRef,
    /// Whether a partition's records may come out of order, so that a deletion must be remembered.
    pub(crate) is_unordered: bool,
}

/// Where a record stands among those of its key. What is not known is [`UNKNOWN`].
#[derive(Clone, Copy)]
struct Position {
    partition: i64,
    offset: i64,
    time: i64,
}

const UNKNOWN: i64 = i64::MIN;

impl Position {
    /// Offsets decide within a partition, and times between two. Otherwise the later arrival is the newer.
    fn is_before(self, other: Self) -> bool {
        let are_known = |a, b| a != UNKNOWN && b != UNKNOWN;
        if !are_known(self.partition, other.partition) {
            false
        } else if self.partition == other.partition {
            are_known(self.offset, other.offset) && self.offset < other.offset
        } else {
            are_known(self.time, other.time) && self.time < other.time
        }
    }
}

#[derive(Default)]
pub(crate) struct Version {
    position: Option<Position>,
    /// It is empty after a deletion. A row never is, as it has its key.
    row: Box<[u8]>,
}

impl Value for Version {
    fn read(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        let position = Position { partition: reader.number()?, offset: reader.number()?, time: reader.number()? };
        Ok(Self { position: Some(position), row: reader.0.into() })
    }

    fn write(&self, _: bool, out: &mut Vec<u8>) -> Fragment {
        if let Some(Position { partition, offset, time }) = self.position {
            [partition, offset, time].into_iter().for_each(|number| put_number(out, number));
        }
        out.extend_from_slice(&self.row);
        Fragment::Whole
    }

    fn is_empty(&self) -> bool {
        self.position.is_none()
    }

    fn heap_size(&self) -> usize {
        allocated(self.row.len())
    }
}

pub(crate) struct Input {
    changes: Changes,
    cells: Vec<Cells>,
    positions: Vec<Int64Array>,
}

impl Logic for Latest {
    type Input = Input;
    type Shard = Keyed<Version>;

    fn shard(&self) -> Result<Self::Shard> {
        Ok(Keyed::default())
    }

    fn prepare(&self, _: Side, changes: Changes) -> Result<(Packed, Input)> {
        let (columns, positions) = changes.rows.columns().split_at(self.schema.fields().len());
        let key: Vec<_> = self.key.iter().map(|&column| Cells::of(&columns[column])).collect::<Result<_>>()?;
        let positions = positions.iter().map(|column| column.as_primitive::<Int64Type>().clone()).collect();
        let (keys, cells) = (Packed::of_rows(&key, changes.len(), |_, _| {}), Cells::exact_all(columns)?);
        Ok((keys, Input { changes, cells, positions }))
    }

    fn push(&self, shard: &mut Self::Shard, input: &Input, rows: Rows<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        for (row, key) in rows {
            let [partition, offset, time] = [0, 1, 2].map(|part| {
                let column = &input.positions[part];
                if column.is_valid(row) { column.value(row) } else { UNKNOWN }
            });
            let (position, slot) = (Position { partition, offset, time }, shard.slot(key, turn.cold)?);
            if shard.get(slot).position.is_some_and(|known| position.is_before(known)) {
                continue;
            }
            bytes.clear();
            if input.changes.adds(row) {
                write_row(&input.cells, row, &mut bytes);
            }
            let position = (input.changes.adds(row) || self.is_unordered).then_some(position);
            shard.touch(slot, |version, before| before.extend_from_slice(&version.row));
            shard.change(slot, |version| *version = Version { position, row: bytes[..].into() });
        }
        Ok(())
    }

    fn wake(&self, shard: &mut Self::Shard, key: Key<'_>, turn: &Turn<'_>) -> Result<()> {
        shard.find(key, turn.cold).map(drop)
    }

    fn flush(&self, shard: &mut Self::Shard, turn: &mut Turn<'_>) -> Result<()> {
        fn present(row: &[u8]) -> Option<&[u8]> {
            if row.is_empty() { None } else { Some(row) }
        }
        let mut written = Written::default();
        shard.flush(|before, version| {
            written.replace(present(before), present(&version.row));
            Ok(())
        })?;
        turn.output.push(written.finish(&self.schema, None)?);
        Ok(())
    }

    fn due(&self, _: &Self::Shard) -> Option<i64> {
        None
    }

    fn closes(&self) -> bool {
        false
    }
}
