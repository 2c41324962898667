//! What only the commits show, and no checkpoint: which of them changed rows, and what columns were called.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hybrid_source::Result;
use hybrid_source_stores::Gone;
use serde::Deserialize;
use serde_json::Value;

use crate::snapshot::updated_in_place;
use crate::storage::{Storage, damaged};
use crate::table::DELTA_LOG;

/// These write rows again as they were.
const REWRITES: [&str; 3] = ["DELETE", "RESTORE", "REORG"];
/// A merge's counts, as Spark and deltalake name them.
const UPDATED: [&str; 2] = ["numTargetRowsUpdated", "num_target_rows_updated"];
const INSERTED: [&str; 2] = ["numTargetRowsInserted", "num_target_rows_inserted"];
const DELETED: [&str; 2] = ["numTargetRowsDeleted", "num_target_rows_deleted"];

#[derive(Default)]
pub(super) struct History {
    /// The table's id, and the last of its versions that has been read.
    read: Option<(String, u64)>,
    /// The operations that changed rows, by version.
    updates: BTreeMap<u64, String>,
    /// By the name in the files.
    names: HashMap<String, BTreeSet<String>>,
}

#[derive(Default)]
struct Commit {
    update: Option<String>,
    /// Each column's name in the files, and in the table.
    names: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<Change>,
    remove: Option<Change>,
    commit_info: Option<Value>,
    meta_data: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    path: String,
    data_change: Option<bool>,
}

impl History {
    /// Reads the commits that the log still has, and that were not read before.
    pub(super) fn read_up_to(&mut self, version: u64, table: &str, storage: &Storage) -> Result<()> {
        if self.read.as_ref().is_some_and(|(known, _)| known != table) {
            *self = Self::default();
        }
        let last_read = self.read.as_ref().map(|(_, version)| *version);
        let number = |name: &String| name.strip_suffix(".json")?.parse().ok();
        let names = storage.names_in(DELTA_LOG, usize::MAX)?;
        let unread: Vec<u64> =
            names.iter().filter_map(number).filter(|&own| Some(own) > last_read && own <= version).collect();
        let commits = storage.for_all(&unread, |&version| Commit::read(storage, version))?;
        for (version, commit) in unread.into_iter().zip(commits) {
            self.updates.extend(commit.update.map(|operation| (version, operation)));
            for (stored, name) in commit.names {
                self.names.entry(stored).or_default().insert(name);
            }
        }
        self.read = Some((table.to_owned(), version.max(last_read.unwrap_or(0))));
        Ok(())
    }

    pub(super) fn refuse_updates(&self, up_to: u64) -> Result<()> {
        let Some((&version, operation)) = self.updates.range(..=up_to).next() else { return Ok(()) };
        Err(updated_in_place(format!("version {version} ({operation})"), version.checked_sub(1).map(u64::cast_signed)))
    }

    pub(super) fn names_of(&self, stored: &str) -> impl Iterator<Item = &String> {
        self.names.get(stored).into_iter().flatten()
    }
}

impl Commit {
    fn read(storage: &Storage, version: u64) -> Result<Self> {
        let path = format!("{DELTA_LOG}/{version:020}.json");
        let bytes = match storage.read(&path, None) {
            // It has expired since the listing.
            Err(error) if error.payload::<Gone>().is_some() => return Ok(Self::default()),
            bytes => bytes?,
        };
        if bytes.trim_ascii().is_empty() {
            return Err(damaged(&storage.name(&path), "it is empty"));
        }
        let (mut commit, mut info) = (Self::default(), Value::Null);
        let (mut added, mut removed) = (BTreeSet::new(), BTreeSet::new());
        for action in serde_json::Deserializer::from_slice(&bytes).into_iter::<Action>() {
            let action = action.map_err(|error| damaged(&storage.name(&path), error))?;
            let changed = |change: Change| (change.data_change != Some(false)).then_some(change.path);
            added.extend(action.add.and_then(changed));
            removed.extend(action.remove.and_then(changed));
            if let Some(schema) = action.meta_data.and_then(|own| own["schemaString"].as_str()?.parse().ok()) {
                add_names(&schema, &mut commit.names);
            }
            info = action.commit_info.unwrap_or(info);
        }
        // A file that is removed and added has only got another deletion vector.
        if !removed.is_empty() && !added.is_subset(&removed) {
            let operation = info["operation"].as_str().unwrap_or("an operation with no name");
            let metrics = &info["operationMetrics"];
            let is_zero = |names: [&str; 2]| names.iter().any(|name| metrics[name] == 0 || metrics[name] == "0");
            let updates_none = operation == "MERGE" && is_zero(UPDATED) && (is_zero(INSERTED) || is_zero(DELETED));
            commit.update = (!REWRITES.contains(&operation) && !updates_none).then(|| operation.to_owned());
        }
        Ok(commit)
    }
}

/// Those of a type's fields, at any depth.
fn add_names(kind: &Value, names: &mut Vec<(String, String)>) {
    for field in kind["fields"].as_array().into_iter().flatten() {
        let Some(name) = field["name"].as_str() else { continue };
        let stored = field["metadata"]["delta.columnMapping.physicalName"].as_str().unwrap_or(name);
        names.push((stored.to_owned(), name.to_owned()));
        add_names(&field["type"], names);
    }
    ["elementType", "valueType"].into_iter().filter_map(|key| kind.get(key)).for_each(|inner| add_names(inner, names));
}
