//! Whether the snapshots that a table still has show that rows were changed.
//!
//! Iceberg calls both a delete and an update `overwrite`, so their counts or their rows must tell them apart:
//!
//! | A snapshot that adds rows, and also | Is |
//! |---|---|
//! | Deletes rows by their positions | An update |
//! | Removes files with no more rows than it adds, or replaces partitions | An update |
//! | Removes files with more rows than it adds | A delete, if those files had each row that it adds |
//! | Removes none, but follows a delete in one commit | An update |
//! | Has no parent, though it is not the first | A replacement of the whole table |

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, RecordBatchReader};
use hybrid_source::Result;
use hybrid_source_records::cell::View;
use hybrid_source_records::explain::guarded;
use hybrid_source_stores::Gone;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use twox_hash::XxHash64;

use super::manifests::{Content, Manifests, Status};
use super::metadata::{Metadata, Snapshot};
use crate::snapshot::updated_in_place;
use crate::storage::{Storage, damaged};
use crate::{Column, DataFile, Projection};

/// How many removed rows are read again, of the newest snapshots, to tell their deletes from updates.
const MOST_COMPARED_ROWS: u64 = 10_000_000;

pub(super) fn refuse_updates(manifests: &Manifests<'_>, snapshot: &Snapshot, columns: &[Column]) -> Result<()> {
    let metadata = manifests.metadata;
    let by_id: HashMap<_, _> = metadata.snapshots.iter().map(|own| (own.snapshot_id, own)).collect();
    let parent = |own: &Snapshot| by_id.get(&own.parent_snapshot_id?).copied();
    let (mut oldest_update, mut budget) = (None, MOST_COMPARED_ROWS);
    for own in std::iter::successors(Some(snapshot), |own| parent(own)).take(by_id.len()).filter(|own| own.adds_rows())
    {
        match parent(own) {
            before if own.is_an_update() => oldest_update = Some((own, before)),
            None if let Some(before) = replaced_by(metadata, own) => oldest_update = Some((own, Some(before))),
            Some(before) if own.removes_rows() && own.count("deleted-records") <= budget => {
                budget -= own.count("deleted-records");
                if has_new_rows(manifests, own, columns)? {
                    oldest_update = Some((own, Some(before)));
                }
            }
            Some(before) if !own.removes_rows() && before.removes_rows() && is_one_commit(metadata, before, own) => {
                oldest_update = Some((before, parent(before)));
            }
            _ => {}
        }
    }
    let Some((update, before)) = oldest_update else { return Ok(()) };
    let by = format!("snapshot {} ({})", update.snapshot_id, update.operation());
    Err(updated_in_place(by, before.map(|before| before.snapshot_id)))
}

impl Snapshot {
    fn count(&self, key: &str) -> u64 {
        self.summary.get(key).and_then(|text| text.as_str()?.parse().ok()).unwrap_or(0)
    }

    fn operation(&self) -> &str {
        self.summary.get("operation").and_then(|text| text.as_str()).unwrap_or("append")
    }

    /// A compaction, which is a `replace`, neither adds nor removes any.
    fn adds_rows(&self) -> bool {
        self.operation() != "replace" && self.count("added-records") > 0
    }

    fn removes_rows(&self) -> bool {
        self.operation() != "replace" && self.count("deleted-records").max(self.count("added-position-deletes")) > 0
    }

    fn is_an_update(&self) -> bool {
        let removed = self.count("deleted-records");
        let replaces = self.count("added-records") >= removed || self.summary.contains_key("replace-partitions");
        (removed > 0 && replaces) || self.count("added-position-deletes").max(self.count("added-equality-deletes")) > 0
    }
}

/// A snapshot that was only staged has never been the table.
fn replaced_by<'a>(metadata: &'a Metadata, snapshot: &Snapshot) -> Option<&'a Snapshot> {
    let was_before = |own: &&Snapshot| {
        own.timestamp_ms < snapshot.timestamp_ms
            && own.count("total-records") > 0
            && !own.summary.contains_key("wap.id")
    };
    let newest = metadata.snapshots.iter().filter(was_before).max_by_key(|own| own.timestamp_ms);
    if snapshot.parent_snapshot_id.is_none() { newest } else { None }
}

/// Whether no metadata file has `first` as its newest, as with pyiceberg's overwrites. Java's library, which signs
/// its snapshots, makes one snapshot of an overwrite.
fn is_one_commit(metadata: &Metadata, first: &Snapshot, second: &Snapshot) -> bool {
    let log = &metadata.metadata_log;
    let reaches_back = log.first().is_some_and(|oldest| oldest.timestamp_ms < first.timestamp_ms);
    let between = first.timestamp_ms..second.timestamp_ms.max(first.timestamp_ms.saturating_add(1));
    let is_unseen = reaches_back && !log.iter().any(|file| between.contains(&file.timestamp_ms));
    is_unseen && !first.summary.contains_key("iceberg-version")
}

/// Whether the files that it adds have a row that those which it removes had not. False if any has been vacuumed.
fn has_new_rows(manifests: &Manifests<'_>, snapshot: &Snapshot, columns: &[Column]) -> Result<bool> {
    let compare = || {
        let (mut added, mut removed, mut is_parquet) = (Vec::new(), Vec::new(), true);
        for manifest in manifests.of(snapshot)?.iter().filter(|own| own.added_by == Some(snapshot.snapshot_id)) {
            manifests.each_entry(manifest, |entry| {
                if entry.content == Content::Rows && entry.status != Status::Kept {
                    is_parquet &= entry.format == "PARQUET";
                    if entry.status == Status::Added { &mut added } else { &mut removed }.push(entry.file);
                }
                Ok(())
            })?;
        }
        if !is_parquet || removed.is_empty() {
            return Ok(false);
        }
        let mut unseen = HashSet::new();
        added.iter().try_for_each(|file| each_hash(manifests.storage, file, columns, |row| _ = unseen.insert(row)))?;
        removed
            .iter()
            .try_for_each(|file| each_hash(manifests.storage, file, columns, |row| _ = unseen.remove(&row)))?;
        Result::<bool>::Ok(!unseen.is_empty())
    };
    match compare() {
        Err(error) if error.payload::<Gone>().is_some() => Ok(false),
        outcome => outcome,
    }
}

fn each_hash(storage: &Storage, file: &DataFile, columns: &[Column], mut visit: impl FnMut(u64)) -> Result<()> {
    let (bytes, mut json) = (storage.read(&file.path, None)?, Vec::new());
    let read = || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let batches = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options)?.build()?;
        let projection = Projection::new(columns, file, batches.schema().fields())?;
        for batch in batches {
            let rows: arrow::array::ArrayRef = std::sync::Arc::new(projection.apply(&batch?.into())?);
            let view = View::of(&rows);
            for row in 0..rows.len() {
                json.clear();
                view.write_json(row, &mut json);
                visit(XxHash64::oneshot(0, &json));
            }
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    guarded(read).map_err(|reason| damaged(&storage.name(&file.path), reason))
}
