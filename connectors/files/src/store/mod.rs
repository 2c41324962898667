//! Where files are: a local folder or an object store. Every call here blocks.

mod listing;
mod logs;
mod manifests;
mod object;
mod own_output;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use globset::{GlobBuilder, GlobMatcher};
use hybrid_source::{Address, Error, Result};
use hybrid_source_records::blocking::in_parallel;
pub use hybrid_source_stores::open_cloud;
pub(crate) use hybrid_source_stores::{Gone, parse_path, store_error};
use hybrid_source_tables::{Table, TableVersion};
pub(crate) use listing::Found;
pub(crate) use object::{Object, ObjectReader, changed};
use object_store::ObjectStore;
use object_store::path::Path as ObjectPath;
pub(crate) use own_output::{OWNER, owner_text};
use serde::{Deserialize, Serialize};
pub(crate) use table::{KEEP_SNAPSHOTS, TableFile, TableListing, TableSettings};

const REMOTE_THREADS: usize = 16;

/// A listed file, pinned to the content that it had then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Below the store's root, with `/` between folders.
    pub(crate) path: Arc<str>,
    pub(crate) size: u64,
    /// The local modification time, or a hash of the ETag. For a table's file, it tells which rows are deleted.
    pub(crate) version: u64,
    /// In milliseconds, as a listing gave it. It is no part of the pin.
    #[serde(skip)]
    pub(crate) modified: i64,
    /// What its table says of it.
    #[serde(skip)]
    pub(crate) table: Option<Arc<TableFile>>,
}

impl Entry {
    const ANY_VERSION: u64 = u64::MAX;

    /// A file that an index lists. Only its size pins it, since a copy of the folder has other versions.
    pub(crate) fn unlisted(path: Arc<str>, size: u64) -> Self {
        Self { path, size, version: Self::ANY_VERSION, modified: 0, table: None }
    }

    fn is_still(&self, size: u64, version: u64) -> bool {
        size == self.size && [version, Self::ANY_VERSION].contains(&self.version)
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.size, self.version) == (&other.path, other.size, other.version)
    }
}

impl Eq for Entry {}

impl std::hash::Hash for Entry {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

/// The settings that name some files.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub(crate) url: String,
    /// What a relative path starts from. It is not part of a source's identity.
    pub(crate) base: PathBuf,
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) objects: Option<Arc<dyn ObjectStore>>,
    pub(crate) table: TableSettings,
}

pub(crate) struct Store {
    backend: Backend,
    location: Location,
    /// The root as the user wrote it.
    shown: String,
    pattern: Option<GlobMatcher>,
    /// The location names this one local file.
    only: Option<String>,
    /// The job that reads it, if that has a sink.
    job: Mutex<Option<u128>>,
    /// Set once the location is found to be one.
    table: OnceLock<Arc<Table>>,
    /// A table's files by their paths, where they are read as splits.
    table_files: Mutex<Option<HashMap<Arc<str>, Entry>>>,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Local(PathBuf),
    Objects(Arc<dyn ObjectStore>, ObjectPath),
}

impl Backend {
    /// The root's, which is the same however `location` spells it. Its path is empty or ends in `/`.
    pub(crate) fn address(&self, location: &Location) -> Address {
        let (system, mut path) = match self {
            _ if let Some(catalog) = &location.table.catalog => (catalog.url().to_owned(), location.url.clone()),
            Self::Local(root) => ("this machine".into(), resolved(root).to_string_lossy().into_owned()),
            Self::Objects(store, prefix) if location.objects.is_some() => {
                (format!("{:p}", Arc::as_ptr(store).cast::<()>()), prefix.to_string())
            }
            Self::Objects(store, prefix) => {
                let endpoint = location.options.iter().find(|(key, _)| key.to_lowercase().contains("endpoint"));
                let endpoint = endpoint.map_or("", |(_, url)| url.trim_end_matches('/'));
                (format!("{store} {endpoint}"), prefix.to_string())
            }
        };
        path.extend((!path.is_empty() && !path.ends_with('/')).then_some('/'));
        Address { system, path }
    }
}

/// Absolute and without links, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).unwrap_or(path.clone())
}

impl Location {
    pub(crate) fn identity(&self) -> String {
        let url = self.url.strip_prefix("./").unwrap_or(&self.url);
        let url = if url.len() > 1 { url.trim_end_matches('/') } else { url };
        let kind = if self.table.catalog.is_some() { "table " } else { "" };
        match self.table.version {
            TableVersion::Newest => format!("{kind}{url}"),
            version => format!("{kind}{url} at {version}"),
        }
    }
}

impl Store {
    /// Where the root is, whatever a relative path starts from. A store that the program gave has no lasting name.
    pub(crate) fn origin(&self) -> String {
        let Address { system, path } = self.backend.address(&self.location);
        if self.location.objects.is_some() { path } else { format!("{system} {path}") }
    }

    fn new(location: &Location, root: &str, pattern: Option<GlobMatcher>) -> Self {
        Self {
            backend: Backend::Local(location.base.join(root)),
            location: location.clone(),
            shown: root.to_owned(),
            pattern,
            only: None,
            job: Mutex::default(),
            table: OnceLock::new(),
            table_files: Mutex::default(),
        }
    }

    pub(crate) fn open(location: &Location) -> Result<Self> {
        if let Some(catalog) = &location.table.catalog {
            let table = Arc::new(Table::in_catalog(catalog.clone(), &location.url, &location.options)?);
            return Ok(Self { table: table.into(), ..Self::new(location, &location.url, None) });
        }
        let url = location.url.strip_prefix("file://").unwrap_or(&location.url);
        if url.is_empty() && location.objects.is_none() {
            return Err(Error::config("the url is empty"));
        }
        let is_local = location.objects.is_none() && !url.contains("://");
        if !is_local && location.objects.is_none() {
            hybrid_source_stores::refuse_secrets(url)?;
        }
        let is_literal = is_local && location.base.join(url).exists();
        let (root, pattern) = if is_literal { (url, None) } else { split_pattern(url)? };
        let mut store = Self::new(location, root, pattern);
        match &location.objects {
            Some(objects) => store.backend = Backend::Objects(objects.clone(), parse_path(root)?),
            None if !is_local => {
                let (objects, prefix) = open_cloud(root, &location.options)?;
                store.backend = Backend::Objects(objects, prefix);
            }
            None if !location.options.is_empty() => {
                return Err(Error::config(format!("`{url}` is a local path, which takes no options")));
            }
            None if location.base.join(root).is_file() => {
                let (folder, name) = root.split_at(root.rfind(std::path::is_separator).map_or(0, |slash| slash + 1));
                (store.backend, store.only) = (Backend::Local(location.base.join(folder)), Some(name.to_owned()));
                store.shown = folder.to_owned();
            }
            None => {}
        }
        Ok(store)
    }

    /// A file's name for messages. An empty path is the root itself.
    pub(crate) fn name(&self, path: &str) -> String {
        if let Some(table) = self.table.get() {
            return table.name_of(path);
        }
        match self.shown.is_empty() || path.is_empty() || self.shown.ends_with('/') {
            true => format!("{}{path}", self.shown),
            false => format!("{}/{path}", self.shown),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Objects(..)) || self.location.table.catalog.is_some()
    }

    pub(crate) fn is_known_table(&self) -> bool {
        self.table.get().is_some()
    }

    /// Shares `items` out among as many threads as suit the store. `worker` gives each thread its work.
    pub(crate) fn in_parallel<T, W: FnMut(T) -> Result<()>>(
        &self,
        items: impl ExactSizeIterator<Item = T> + Send,
        worker: impl Fn() -> Result<W> + Sync,
    ) -> Result<()> {
        in_parallel(if self.is_remote() { REMOTE_THREADS } else { crate::cores() }, items, worker)
    }
}

/// Splits at the first folder or name that has a wildcard.
fn split_pattern(url: &str) -> Result<(&str, Option<GlobMatcher>)> {
    let Some(wildcard) = url.find(['*', '?', '{']) else { return Ok((url, None)) };
    let (root, pattern) = url.split_at(url[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    Ok((root, Some(glob.map_err(Error::config)?.compile_matcher())))
}
