//! Folders whose own log says which files count.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader};

use hybrid_source::{Error, Result};

use super::{Entry, Store};

const SPARK_LOG: &str = "_spark_metadata";
const TABLE_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta"), (".hoodie", "Hudi")];

pub(super) fn is_marker(name: &str) -> bool {
    name == SPARK_LOG || TABLE_LOGS.iter().any(|(log, _)| *log == name)
}

pub(super) fn keep_committed(store: &Store, entries: &mut Vec<Entry>) -> Result<()> {
    let mut logs: BTreeMap<String, Vec<(u64, bool, Entry)>> = BTreeMap::new();
    for entry in entries.iter() {
        let delta =
            TABLE_LOGS.iter().find(|(log, _)| entry.path.split('/').any(|name| name == *log)).map(|(_, kind)| *kind);
        let iceberg = entry.path.ends_with(".metadata.json") && entry.path.split('/').any(|name| name == "metadata");
        if let Some(kind) = delta.or(iceberg.then_some("Iceberg")) {
            return Err(Error::config(format!(
                "{} holds a table in the {kind} format, whose dead files would repeat rows",
                store.name("")
            ))
            .with_help("export the table to plain Parquet, and read that"));
        }
        if let Some((folder, name)) = entry.path.split_once(SPARK_LOG)
            && let Ok(batch) = name.trim_start_matches('/').trim_end_matches(".compact").parse()
        {
            logs.entry(folder.to_owned()).or_default().push((batch, name.ends_with(".compact"), entry.clone()));
        }
    }
    for (folder, log) in logs {
        let committed = committed_paths(store, log)?;
        let is_committed = |path: &str| {
            let mut same_name = committed.get(path.rsplit('/').next().unwrap_or(path)).into_iter().flatten();
            same_name.any(|listed| listed.strip_suffix(path).is_some_and(|root| root.is_empty() || root.ends_with('/')))
        };
        let missing =
            committed.values().map(Vec::len).sum::<usize>().saturating_sub(
                entries.iter().filter(|e| e.path.strip_prefix(&folder).is_some_and(is_committed)).count(),
            );
        if missing > 0 {
            tracing::warn!("{} lists {missing} files that are not there", store.name(&format!("{folder}{SPARK_LOG}")));
        }
        entries.retain(|entry| entry.path.strip_prefix(&folder).is_none_or(is_committed));
    }
    Ok(())
}

/// By file name, because the log's paths are absolute and the folder may have moved.
fn committed_paths(store: &Store, mut log: Vec<(u64, bool, Entry)>) -> Result<HashMap<String, Vec<String>>> {
    log.sort_by_key(|(batch, ..)| *batch);
    let newest_summary = log.iter().rposition(|(_, is_compact, _)| *is_compact).unwrap_or(0);
    let mut names = HashMap::<String, Vec<String>>::new();
    for (.., entry) in &log[newest_summary..] {
        let object = store.object(entry)?;
        for line in BufReader::new(object.reader(0)).lines().skip(1) {
            let line = line.map_err(|error| object.io_error(error))?;
            let action: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
            let Some(path) = action["path"].as_str() else {
                return Err(Error::data(format!("{}: it is not a log of Spark's file sink", object.name())));
            };
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            let same_name = names.entry(path.rsplit('/').next().unwrap_or_default().to_owned()).or_default();
            same_name.retain(|listed| *listed != path);
            if action["action"] != "delete" {
                same_name.push(path.into_owned());
            }
        }
    }
    Ok(names)
}
