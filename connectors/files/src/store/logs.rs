//! Folders whose own log says which files count.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufRead, BufReader};

use hybrid_source::{Error, Result};
use hybrid_source_tables::is_iceberg_metadata;

use super::{Entry, Store};

const SPARK_LOG: &str = "_spark_metadata";
const TABLE_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta"), (".hoodie", "Hudi")];

pub(super) fn is_marker(name: &str) -> bool {
    name == SPARK_LOG || TABLE_LOGS.iter().any(|(log, _)| *log == name)
}

/// The folder that holds `name`, with its last slash, and what follows `name`.
pub(super) fn around<'a>(path: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    let parts = path.match_indices(name).map(|(at, _)| (&path[..at], &path[at + name.len()..]));
    let is_whole = |(folder, rest): &(&str, &str)| {
        (folder.is_empty() || folder.ends_with('/')) && (rest.is_empty() || rest.starts_with('/'))
    };
    parts.into_iter().find(is_whole)
}

/// A table is read only by its own url. This refuses one that any wanted file is part of, even if the root is one of the table's own folders.
pub(super) fn refuse_tables(store: &Store, entries: &[Entry], is_wanted: impl Fn(&Entry) -> bool) -> Result<()> {
    let mut tables = BTreeMap::new();
    for Entry { path, .. } in entries {
        let iceberg = is_iceberg_metadata(path).then_some(("metadata", "Iceberg"));
        let logs = TABLE_LOGS.into_iter().chain(iceberg).filter(|(log, _)| path.contains(log));
        tables.extend(logs.filter_map(|(log, kind)| Some((around(path, log)?.0, kind))));
    }
    tables.retain(|folder, _| entries.iter().any(|entry| entry.path.starts_with(*folder) && is_wanted(entry)));
    let root = store.name("");
    let inner = root.trim_end_matches('/').rsplit('/').take_while(|name| name.contains('=') || *name == "data");
    for levels in 1..=inner.count() {
        let logs = TABLE_LOGS.into_iter().filter(|(log, _)| store.peek_above(levels, log).is_some());
        let metadata = store.peek_above(levels, "metadata").unwrap_or_default();
        let iceberg = metadata.iter().any(|name| is_iceberg_metadata(name)).then_some("Iceberg");
        tables.extend(logs.map(|(_, kind)| kind).chain(iceberg).map(|kind| ("", kind)));
        if store.peek_above(levels, SPARK_LOG).is_some() {
            return Err(Error::config(format!("{root} is inside a folder whose {SPARK_LOG} says which files count"))
                .with_help("name that folder, and select the part with a pattern such as `out/{day=1}`"));
        }
    }
    let Some((folder, kind)) = tables.pop_first() else { return Ok(()) };
    let message =
        format!("{} is part of a table in the {kind} format, whose dead files would repeat rows", store.name(folder));
    let help = match kind {
        "Hudi" => "export the table to plain Parquet, and read that",
        _ => "give the table's own folder as the url, with no wildcard and no `watch`",
    };
    Err(Error::config(message).with_help(help))
}

/// Gives the paths of the selected files that are gone, but for the oldest ones, which may have expired.
pub(super) fn keep_committed(store: &Store, entries: &mut Vec<Entry>) -> Result<Vec<String>> {
    let mut logs: BTreeMap<String, Vec<(u64, bool, Entry)>> = BTreeMap::new();
    for entry in entries.iter().filter(|entry| entry.path.contains(SPARK_LOG)) {
        let Some((folder, name)) = around(&entry.path, SPARK_LOG) else { continue };
        let batch = name.trim_start_matches('/').trim_end_matches(".compact").parse().ok();
        let log = logs.entry(folder.to_owned()).or_default();
        log.extend(batch.map(|batch| (batch, name.ends_with(".compact"), entry.clone())));
    }
    let mut lost = Vec::new();
    for (folder, log) in logs {
        let paths = committed_paths(store, log)?;
        // By file name, because the log's paths are absolute and the folder may have moved.
        let mut by_name = HashMap::<&str, Vec<usize>>::new();
        paths.iter().enumerate().for_each(|(place, path)| by_name.entry(file_name(path)).or_default().push(place));
        let (mut is_there, mut roots) = (vec![false; paths.len()], BTreeSet::new());
        entries.retain(|entry| {
            let Some(path) = entry.path.strip_prefix(&folder) else { return true };
            let mut is_committed = false;
            for &place in by_name.get(file_name(path)).into_iter().flatten() {
                if let Some(root) =
                    paths[place].strip_suffix(path).filter(|root| root.is_empty() || root.ends_with('/'))
                {
                    (is_there[place], is_committed) = (true, true);
                    roots.insert(root);
                }
            }
            is_committed
        });
        let missing = is_there.iter().filter(|is_there| !**is_there).count();
        if missing > 0 {
            tracing::warn!("{} lists {missing} files that are not there", store.name(&format!("{folder}{SPARK_LOG}")));
        }
        let unexpired = paths.iter().zip(is_there).skip_while(|(_, is_there)| !is_there);
        for (path, _) in unexpired.filter(|(_, is_there)| !is_there) {
            let below = roots.iter().rev().find_map(|root| path.strip_prefix(root)).unwrap_or(file_name(path));
            lost.extend(Some(format!("{folder}{below}")).filter(|path| store.is_selected(path)));
        }
    }
    Ok(lost)
}

impl Store {
    /// A file that is there by now was committed while the folder was listed.
    pub(crate) fn refuse_lost(&self, paths: Vec<String>) -> Result<()> {
        for path in paths {
            if self.current(&Entry::unlisted(path.as_str().into(), 0))?.is_none() {
                let message =
                    format!("{} is gone, although {SPARK_LOG} lists it and older files are there", self.name(&path));
                let help = "restore it; or, to go on without its rows, put an empty file in its place or leave it out with a wildcard in the url";
                return Err(Error::data(message).with_help(help));
            }
        }
        Ok(())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// In the order of their commits.
fn committed_paths(store: &Store, mut log: Vec<(u64, bool, Entry)>) -> Result<Vec<String>> {
    log.sort_by_key(|(batch, ..)| *batch);
    let newest_summary = log.iter().rposition(|(_, is_compact, _)| *is_compact).unwrap_or(0);
    let (mut places, mut added) = (HashMap::new(), 0_usize);
    let mut expected = 0;
    for (batch, is_compact, entry) in &log[newest_summary..] {
        let object = store.object(entry)?;
        if *batch > expected && !is_compact {
            return Err(Error::data(format!("{}: batch {expected} is missing from this log", object.name()))
                .with_help("restore it; without it, that batch's files cannot be told from uncommitted ones"));
        }
        expected = batch.saturating_add(1);
        for line in BufReader::new(object.reader(0)).lines().skip(1) {
            let line = line.map_err(|error| object.io_error(error))?;
            let action: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
            let Some(path) = action["path"].as_str() else {
                return Err(Error::data(format!("{}: it is not a log of Spark's file sink", object.name())));
            };
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            if action["action"] == "delete" {
                places.remove(&*path);
            } else {
                places.insert(path.into_owned(), added);
                added += 1;
            }
        }
    }
    let in_order: BTreeMap<_, _> = places.into_iter().map(|(path, place)| (place, path)).collect();
    Ok(in_order.into_values().collect())
}
