//! What a table says of one of its files.

use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hybrid_source_records::types::{FieldType, Unit};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::columns::{Column, Kind, Literal};

/// A Parquet file of a snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DataFile {
    /// Below the table's folder, or else a URL or an absolute path.
    pub path: Arc<str>,
    /// In bytes.
    pub size: u64,
    /// The values of its partition, by the ids of their columns.
    pub(crate) constants: Vec<(i32, Literal)>,
    pub(crate) deletes: Option<Box<Deletes>>,
}

/// Where to find which rows are deleted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Deletes {
    /// Delta's description of a deletion vector.
    Delta { storage: String, place: String, offset: Option<i32>, size: i32, rows: i64 },
    /// Iceberg's deletion vector: some bytes of a Puffin file.
    Puffin { path: Arc<str>, offset: u64, size: u64, rows: u64 },
    /// Iceberg's files of paths and positions: the file's own, and those that its partition shares.
    Positions { named: String, sequence: i64, own: Vec<PositionFile>, shared: Arc<[PositionFile]> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PositionFile {
    pub(crate) path: Arc<str>,
    /// It applies to data files of this sequence number and lower ones.
    pub(crate) sequence: i64,
}

impl DataFile {
    pub(crate) fn constant(&self, column: &Column) -> Option<&Literal> {
        self.constants.iter().find(|(id, _)| *id == column.id).map(|(_, value)| value)
    }

    /// Differs between two snapshots in which the file has other rows deleted. Checkpoints keep it.
    pub fn version(&self) -> u64 {
        let mut hasher = XxHash64::with_seed(0);
        let mut add = |place: &str, offset: u64| {
            hasher.write(place.as_bytes());
            hasher.write(&offset.to_le_bytes());
        };
        match self.deletes.as_deref() {
            None => {}
            Some(Deletes::Delta { place, offset, .. }) => add(place, offset.unwrap_or(0).unsigned_abs().into()),
            Some(Deletes::Puffin { path, offset, .. }) => add(path, *offset),
            Some(Deletes::Positions { sequence, own, shared, .. }) => {
                own.iter()
                    .chain(&**shared)
                    .filter(|file| file.sequence >= *sequence)
                    .for_each(|file| add(&file.path, 0));
            }
        }
        hasher.finish()
    }
}

/// The columns whose [`Bounds`] are wanted. A nested one has dots in its name.
#[derive(Debug, Default)]
pub struct Located {
    /// A column of text.
    pub topic: Option<String>,
    /// A column of whole numbers.
    pub partition: Option<String>,
    /// A column of whole numbers.
    pub offset: Option<String>,
    /// A column of times, or of milliseconds.
    pub time: Option<String>,
}

/// What every row of a file lies within. Each is `None` if the table does not say, or if a row may have a null.
#[derive(Debug, Clone, Default)]
pub struct Bounds {
    /// Its ends are the same only where all rows have that topic.
    pub topic: Option<RangeInclusive<Arc<str>>>,
    /// The partitions.
    pub partition: Option<RangeInclusive<i64>>,
    /// The offsets, of all its partitions together.
    pub offset: Option<RangeInclusive<i64>>,
    /// In milliseconds.
    pub time: Option<RangeInclusive<i64>>,
}

/// Each of [`Located`], as the columns from the outermost to its own.
pub(crate) struct BoundedColumns<'a>([Option<Vec<&'a Column>>; 4]);

impl<'a> BoundedColumns<'a> {
    pub(crate) fn new(columns: &'a [Column], located: &Located) -> Self {
        let Located { topic, partition, offset, time } = located;
        Self([topic, partition, offset, time].map(|name| Column::along(columns, name.as_ref()?)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// `statistics` gives the least and the greatest value of a column that has no nulls.
    pub(crate) fn bounds(
        &self,
        file: &DataFile,
        statistics: impl Fn(&[&Column]) -> Option<(Literal, Literal)>,
    ) -> Bounds {
        let [topic, partition, offset, time] = self.0.each_ref().map(|path| {
            let column = *path.as_ref()?.last()?;
            let Kind::Plain(kind) = &column.kind else { return None };
            let constant = file.constant(column).map(|value| (value.clone(), value.clone()));
            Some((kind, constant.or_else(|| statistics(path.as_ref()?))?))
        });
        let texts = |found| match found {
            (_, (Literal::Text(least), Literal::Text(greatest))) if least <= greatest => Some(least..=greatest),
            _ => None,
        };
        let numbers = |found| match found {
            (&FieldType::Int32 | &FieldType::Int64, (Literal::Count(least), Literal::Count(greatest)))
                if least <= greatest =>
            {
                Some(least..=greatest)
            }
            _ => None,
        };
        let millis = |found| match found {
            (&FieldType::Timestamp(unit), (Literal::Count(least), Literal::Count(greatest))) if least <= greatest => {
                let per_milli = if unit == Some(Unit::Nanos) { 1_000_000 } else { 1000 };
                // Writers cut their statistics to milliseconds.
                Some(least / per_milli - 1..=greatest / per_milli + 1)
            }
            other => numbers(other),
        };
        Bounds {
            topic: topic.and_then(texts),
            partition: partition.and_then(numbers),
            offset: offset.and_then(numbers),
            time: time.and_then(millis),
        }
    }
}
