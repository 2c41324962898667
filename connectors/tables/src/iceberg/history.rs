//! Whether the snapshots that a table still has show that rows were changed.
//!
//! Iceberg calls both a delete and an update `overwrite`, so their counts must tell them apart:
//!
//! | A snapshot that adds rows, and also | Is |
//! |---|---|
//! | Deletes rows by their positions | An update |
//! | Removes files with no more rows than it adds, or replaces partitions | An update |
//! | Removes files with more rows than it adds | A delete, which has written the other rows again |
//! | Removes none, but follows a delete in one commit | An update |

use hybrid_source::Result;
use iceberg::spec::{Operation, SnapshotRef, TableMetadata};

use crate::snapshot::updated_in_place;

pub(super) fn refuse_updates(metadata: &TableMetadata, snapshot: &SnapshotRef) -> Result<()> {
    let parent = |own: &SnapshotRef| metadata.snapshot_by_id(own.parent_snapshot_id()?);
    let line: Vec<_> =
        std::iter::successors(Some(snapshot), |own| parent(own)).take(metadata.snapshots().len()).collect();
    for own in line.into_iter().rev() {
        let first = match parent(own) {
            _ if is_update(own) => own,
            Some(before) if only_adds_rows(own) && removes_rows(before) && is_one_commit(metadata, before, own) => {
                before
            }
            _ => continue,
        };
        let by = format!("snapshot {} ({})", first.snapshot_id(), first.summary().operation.as_str());
        return Err(updated_in_place(by, parent(first).map(|before| before.snapshot_id())));
    }
    Ok(())
}

fn count(snapshot: &SnapshotRef, key: &str) -> u64 {
    snapshot.summary().additional_properties.get(key).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn is_compaction(snapshot: &SnapshotRef) -> bool {
    snapshot.summary().operation == Operation::Replace
}

fn adds_rows(snapshot: &SnapshotRef) -> bool {
    !is_compaction(snapshot) && count(snapshot, "added-records") > 0
}

fn only_adds_rows(snapshot: &SnapshotRef) -> bool {
    adds_rows(snapshot) && !removes_rows(snapshot)
}

fn removes_rows(snapshot: &SnapshotRef) -> bool {
    !is_compaction(snapshot) && count(snapshot, "deleted-records").max(count(snapshot, "added-position-deletes")) > 0
}

fn is_update(snapshot: &SnapshotRef) -> bool {
    let count = |key| count(snapshot, key);
    let removed = count("deleted-records").saturating_sub(count("removed-position-deletes"));
    let replaces_partitions = snapshot.summary().additional_properties.contains_key("replace-partitions");
    let replaces_rows = removed > 0 && (count("added-records") >= removed || replaces_partitions);
    adds_rows(snapshot) && (replaces_rows || count("added-position-deletes") > 0 || count("added-equality-deletes") > 0)
}

/// Whether the table was never at `first`, because the commit that made it also made `second`.
fn is_one_commit(metadata: &TableMetadata, first: &SnapshotRef, second: &SnapshotRef) -> bool {
    // Java's library signs its snapshots, and leaves such a one out of their log.
    if first.summary().additional_properties.contains_key("iceberg-version") {
        let log = metadata.history();
        let reaches_back = log.first().is_some_and(|oldest| oldest.timestamp_ms < first.timestamp_ms());
        let has = |own: &SnapshotRef| log.iter().any(|entry| entry.snapshot_id == own.snapshot_id());
        return reaches_back && has(second) && !has(first);
    }
    let log = metadata.metadata_log();
    let reaches_back = log.first().is_some_and(|oldest| oldest.timestamp_ms < first.timestamp_ms());
    let between = first.timestamp_ms()..second.timestamp_ms().max(first.timestamp_ms().saturating_add(1));
    reaches_back && !log.iter().any(|file| between.contains(&file.timestamp_ms))
}
