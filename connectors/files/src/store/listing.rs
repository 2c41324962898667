use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::block_on;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt};

use super::object::{join, local_version, remote_version};
use super::{Backend, Entry, OWNER, Store, logs, manifests};
use crate::index;
use hybrid_source_stores::{UNREADABLE, store_error};

const UNFINISHED: [&str; 6] = [".tmp", ".crc", ".inprogress", ".partial", "._COPYING_", "_$folder$"];

#[derive(Clone, Copy)]
struct Limit<'a> {
    most: usize,
    is_wanted: &'a (dyn Fn(&Entry) -> bool + Sync),
}

const ALL: Limit<'static> = Limit { most: usize::MAX, is_wanted: &|_| true };

/// All that one listing shows.
pub(crate) struct Found {
    /// The data files in order of path, with digits compared as numbers.
    pub(crate) entries: Vec<Entry>,
    /// The folders that have a sink's index. Each is empty, or ends in `/`.
    pub(crate) indexed: BTreeSet<String>,
    /// The paths of files that Spark's log has, and that are gone although an older one is still there.
    pub(crate) lost: Vec<String>,
}

impl Store {
    /// The data files in order of path, with digits compared as numbers.
    pub(crate) fn list(&self) -> Result<Vec<Entry>> {
        self.find().map(|found| found.entries)
    }

    /// At most so many data files, in no order, and whatever logs or manifests say of them.
    pub(crate) fn list_some(&self, most: usize) -> Result<Vec<Entry>> {
        let is_wanted = |entry: &Entry| self.only.is_some() || (is_data(&entry.path) && self.is_selected(&entry.path));
        let limit = Limit { most, is_wanted: &is_wanted };
        match &self.backend {
            Backend::Local(root) => self.list_local(root, limit, &mut false),
            Backend::Objects(store, prefix) => block_on(list_objects(store, prefix, limit))?,
        }
        .map_err(|error| error.context(format!("cannot list {}", self.name(""))))
    }

    pub(crate) fn find(&self) -> Result<Found> {
        let mut has_links = false;
        let mut entries = match &self.backend {
            Backend::Local(root) => self.list_local(root, ALL, &mut has_links),
            Backend::Objects(store, prefix) => block_on(list_objects(store, prefix, ALL))?,
        }
        .map_err(|error| error.context(format!("cannot list {}", self.name(""))))?;
        let indexed = entries.iter().filter_map(|entry| Some(logs::around(&entry.path, index::FOLDER)?.0));
        let indexed = indexed.filter(|folder| is_data(folder)).map(str::to_owned).collect();
        let mut lost = Vec::new();
        if self.only.is_none() {
            let is_wanted = |entry: &Entry| is_data(&entry.path) && self.is_selected(&entry.path);
            logs::refuse_tables(self, &entries, is_wanted)?;
            self.refuse_own_output(&entries, is_wanted)?;
            lost = logs::keep_committed(self, &mut entries)?;
            entries.retain(is_wanted);
            self.refuse_unreadable(&entries)?;
            manifests::leave_out(self, &mut entries)?;
        }
        entries.sort_unstable_by(|a, b| natural_order(&a.path, &b.path));
        if let (Backend::Local(root), true) = (&self.backend, has_links) {
            keep_each_file_once(&Path::new(".").join(root), &mut entries);
        }
        Ok(Found { entries, indexed, lost })
    }

    /// The objects of the index in `folder`, if it has one.
    pub(crate) fn list_index(&self, folder: &str) -> Result<Vec<Entry>> {
        let folder = format!("{folder}{}", index::FOLDER);
        let entries = match &self.backend {
            _ if self.only.is_some() => Ok(Vec::new()),
            Backend::Local(root) if !root.join(&folder).is_dir() => Ok(Vec::new()),
            Backend::Local(root) => self.list_local(&root.join(&folder), ALL, &mut false),
            Backend::Objects(store, prefix) => block_on(list_objects(store, &join(prefix, &folder)?, ALL))?,
        };
        let entries = entries.map_err(|error| error.context(format!("cannot list {}", self.name(&folder))))?;
        Ok(entries
            .into_iter()
            .map(|entry| Entry { path: format!("{folder}/{}", entry.path).into(), ..entry })
            .collect())
    }

    fn refuse_unreadable(&self, entries: &[Entry]) -> Result<()> {
        let is_unreadable = |entry: &&Entry| entry.path.split('/').any(|part| part == UNREADABLE);
        let Some(entry) = entries.iter().filter(|_| self.is_remote()).find(is_unreadable) else { return Ok(()) };
        let name = self.name(&entry.path.replace(UNREADABLE, ""));
        Err(Error::failed(format!("{name} cannot be read: a part of its key is empty, or is `.` or `..`"))
            .with_help("copy it to a plain key and remove it, or leave it out with a wildcard in the url"))
    }

    /// The first few names in a folder that lies beside the root, or beside one of its parents.
    pub(super) fn peek_above(&self, levels: usize, folder: &str) -> Option<Vec<String>> {
        const FEW: usize = 100;
        match &self.backend {
            Backend::Local(root) => {
                let found = Path::new(".").join(root).join("../".repeat(levels)).join(folder).read_dir().ok()?;
                Some(found.flatten().take(FEW).map(|found| found.file_name().to_string_lossy().into_owned()).collect())
            }
            Backend::Objects(store, prefix) => {
                let above = prefix.parts().take(prefix.parts().count().checked_sub(levels)?);
                let path: ObjectPath = above.chain([folder.into()]).collect();
                let names = store.list(Some(&path)).map_ok(|meta| meta.location.to_string()).take(FEW);
                block_on(names.try_collect::<Vec<_>>()).ok()?.ok().filter(|names| !names.is_empty())
            }
        }
    }

    /// A pattern that matches a folder selects all that is in it.
    pub(crate) fn is_selected(&self, path: &str) -> bool {
        let mut ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        self.pattern.as_ref().is_none_or(|pattern| ends.any(|end| pattern.is_match(&path[..end])))
    }

    /// object_store's own listing would hide names that end in `#` and digits.
    fn list_local(&self, root: &Path, limit: Limit<'_>, has_links: &mut bool) -> Result<Vec<Entry>> {
        let root = Path::new(".").join(root);
        let start = self.only.as_ref().map_or(root.clone(), |name| root.join(name));
        if !start.exists() {
            return Err(Error::failed("there is no such file or folder").with_help("check the source's url"));
        }
        if !start.is_file() && !start.is_dir() {
            return Err(
                Error::config("it is a pipe or a device, which has no positions").with_help("save it as a file")
            );
        }
        let enter = |found: &walkdir::DirEntry| {
            let name = found.file_name().to_string_lossy();
            found.depth() == 0 || !is_hidden(&name) || logs::is_marker(&name) || name == OWNER || name == index::FOLDER
        };
        let mut entries = Vec::new();
        for found in walkdir::WalkDir::new(start).follow_links(true).into_iter().filter_entry(enter) {
            let (metadata, found) = match found.and_then(|found| Ok((found.metadata()?, found))) {
                Ok(found) => found,
                // A writer renamed it meanwhile.
                Err(error) if error.path().is_some_and(|path| path.symlink_metadata().is_err()) => continue,
                Err(error) => return Err(Error::failed(error)),
            };
            *has_links |= found.path_is_symlink();
            // A log counts even while it is empty.
            let is_log = found.depth() > 0 && logs::is_marker(&found.file_name().to_string_lossy());
            if metadata.is_file() || is_log {
                let relative = found.path().strip_prefix(&root).ok().and_then(Path::to_str);
                let path = relative
                    .ok_or_else(|| Error::failed(format!("the name of {} is not UTF-8", found.path().display())))?;
                let path = path.replace(std::path::MAIN_SEPARATOR, "/").into();
                let modified = metadata.modified().map_or(0, |time| DateTime::<Utc>::from(time).timestamp_millis());
                let version = local_version(&metadata);
                let entry = Entry { path, size: metadata.len(), version, modified, table: None };
                entries.extend(Some(entry).filter(limit.is_wanted));
            }
            if entries.len() == limit.most {
                break;
            }
        }
        Ok(entries)
    }
}

/// A link such as `latest` leads to files that are listed already. Their own paths are kept, which do not change.
fn keep_each_file_once(root: &Path, entries: &mut Vec<Entry>) {
    let root = root.canonicalize().unwrap_or_else(|_| root.into());
    let listed: HashSet<_> = entries.iter().map(|entry| root.join(&*entry.path)).collect();
    let mut reached = HashSet::new();
    entries.retain(|entry| {
        let path = root.join(&*entry.path);
        match path.canonicalize() {
            Ok(target) if target != path => !listed.contains(&target) && reached.insert(target),
            _ => true,
        }
    });
}

async fn list_objects(store: &dyn ObjectStore, prefix: &ObjectPath, limit: Limit<'_>) -> Result<Vec<Entry>> {
    let entry = |meta: object_store::ObjectMeta| {
        let path = meta.location.as_ref().strip_prefix(prefix.as_ref()).unwrap_or_default().trim_start_matches('/');
        Entry {
            path: path.into(),
            size: meta.size,
            version: remote_version(&meta),
            modified: meta.last_modified.timestamp_millis(),
            table: None,
        }
    };
    let listed = store
        .list(Some(prefix))
        .map_ok(entry)
        .try_filter(|entry| std::future::ready(!entry.path.is_empty() && (limit.is_wanted)(entry)));
    let mut entries: Vec<_> = listed.take(limit.most).try_collect().await.map_err(|error| store_error(&error))?;
    if entries.is_empty() && !prefix.as_ref().is_empty() {
        match store.head(prefix).await {
            Ok(meta) => entries.extend(Some(entry(meta)).filter(|entry| entry.size > 0)),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(store_error(&error)),
        }
    }
    Ok(entries)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name == "+tmp"
}

pub(super) fn is_data(path: &str) -> bool {
    !path.split('/').any(is_hidden) && !UNFINISHED.iter().any(|suffix| path.ends_with(suffix))
}

fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let start = same - a[..same].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let digits = |text: &[u8]| text[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    match (digits(a), digits(b)) {
        (0, _) | (_, 0) => a[start..].cmp(&b[start..]),
        (x, y) => x.cmp(&y).then_with(|| a[start..].cmp(&b[start..])),
    }
}
