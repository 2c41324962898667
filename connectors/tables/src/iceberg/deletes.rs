//! Reads Iceberg's deletion vectors, and its files of position deletes.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use hybrid_source::{Error, Result};
use hybrid_source_records::explain::guarded;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use roaring::RoaringTreemap;

use crate::file::Deletes;
use crate::storage::{Storage, damaged};

const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];
const MOST_CACHED: usize = 1024;

/// The deleted rows of each file that is named.
type Positions = HashMap<String, RoaringTreemap>;

/// The last files of positions that were read. Each data file of a partition needs all that the partition shares.
#[derive(Default)]
pub(super) struct PositionCache(Mutex<VecDeque<(Arc<str>, Arc<Positions>)>>);

pub(super) fn read(deletes: &Deletes, storage: &Storage, cache: &PositionCache) -> Result<RoaringTreemap> {
    match deletes {
        Deletes::Puffin { path, offset, size, rows } => {
            let blob = storage.read(path, Some(*offset..offset.saturating_add(*size)))?;
            let vector = vector(&blob).filter(|vector| vector.len() == *rows);
            vector.ok_or_else(|| {
                damaged(&storage.name(path), format!("it has no whole deletion vector at byte {offset}"))
            })
        }
        Deletes::Positions { named, sequence, own, shared } => {
            let mut all = RoaringTreemap::new();
            for file in own.iter().chain(&**shared).filter(|file| file.sequence >= *sequence) {
                if let Some(rows) = cache.positions(&file.path, storage)?.get(named) {
                    all |= rows;
                }
            }
            Ok(all)
        }
        Deletes::Delta { .. } => Err(Error::failed("a file of an Iceberg table has Delta's deletes")),
    }
}

/// A length, the magic and the bitmap, and then a checksum of those two.
fn vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (content, checksum) = blob.get(4..)?.split_last_chunk()?;
    if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
        return None;
    }
    RoaringTreemap::deserialize_from(content.strip_prefix(&VECTOR_MAGIC)?).ok()
}

impl PositionCache {
    fn positions(&self, path: &Arc<str>, storage: &Storage) -> Result<Arc<Positions>> {
        let cached = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, positions)) = cached().iter().find(|(known, _)| known == path) {
            return Ok(positions.clone());
        }
        let bytes = storage.read(path, None)?;
        let positions = Arc::new(guarded(|| parse(bytes)).map_err(|reason| damaged(&storage.name(path), reason))?);
        let mut cached = cached();
        cached.truncate(MOST_CACHED - 1);
        cached.push_front((path.clone(), positions.clone()));
        Ok(positions)
    }
}

fn parse(file: Bytes) -> Result<Positions, Box<dyn std::error::Error>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
    let wanted = ProjectionMask::columns(builder.parquet_schema(), ["file_path", "pos"]);
    let mut positions = Positions::new();
    for batch in builder.with_projection(wanted).build()? {
        let batch = batch?;
        let column = |name| batch.column_by_name(name).filter(|column| column.null_count() == 0);
        let paths = column("file_path").and_then(|paths| paths.as_string_opt::<i32>());
        let rows = column("pos").and_then(|rows| rows.as_primitive_opt::<Int64Type>());
        let (paths, rows) = paths.zip(rows).ok_or("it lacks the paths or the positions of its deletes")?;
        for (path, &row) in paths.iter().flatten().zip(rows.values()) {
            let row = u64::try_from(row)?;
            match positions.get_mut(path) {
                Some(known) => _ = known.insert(row),
                None => _ = positions.insert(path.to_owned(), [row].into()),
            }
        }
    }
    Ok(positions)
}
