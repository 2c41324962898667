//! Finds a table, and hands each question to its format.

use std::collections::BTreeMap;
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_stores::parse_path;
use roaring::RoaringTreemap;

use crate::file::Deletes;
use crate::snapshot::Request;
use crate::storage::Storage;
use crate::{Choice, Column, DataFile, Located, Place, Snapshot, TableCatalog};

pub(crate) const DELTA_LOG: &str = "_delta_log";
pub(crate) const ICEBERG_FOLDER: &str = "metadata";

/// A Delta or an Iceberg table.
pub struct Table {
    name: String,
    format: Box<dyn Format>,
}

pub(crate) trait Format: Send + Sync {
    fn name(&self) -> &'static str;
    /// It changes when a catalog's credentials do.
    fn storage(&self) -> Result<Arc<Storage>>;
    /// The same, where no catalog has to be asked for it.
    fn folder(&self) -> Option<&Storage>;
    fn snapshot(&self, request: &Request<'_>) -> Result<Snapshot>;
    fn deleted_rows(&self, deletes: &Deletes) -> Result<RoaringTreemap>;
}

/// Where an Iceberg table's current metadata file is named.
pub(crate) enum Pointer {
    /// By the version hint in its folder.
    Hint(Arc<Storage>),
    /// By the user, as a path below the storage's root.
    File(Arc<Storage>, String),
    /// By a catalog, under this name. The options are those of the store.
    Catalog(TableCatalog, String, BTreeMap<String, String>),
}

/// Whether this is the name of one of Iceberg's metadata files.
pub fn is_iceberg_metadata(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

impl Table {
    /// The table whose folder or metadata file is at `place`, if any. `url` is how the user wrote that.
    pub fn at(place: Place, url: &str, options: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let format = match is_iceberg_metadata(url) {
            true => Some(iceberg(around_metadata_file(place, url, options)?)),
            false => in_folder(Storage::new(place, url, options.clone()))?,
        };
        let name = url.trim_end_matches('/').to_owned();
        Ok(format.transpose().map_err(|error| error.context(&name))?.map(|format| Self { name, format }))
    }

    /// The Iceberg table that a REST catalog has under a name such as `db.orders`. Nothing is asked yet.
    pub fn in_catalog(catalog: TableCatalog, name: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        catalog.check(name)?;
        Ok(Self {
            name: name.to_owned(),
            format: iceberg(Pointer::Catalog(catalog, name.to_owned(), options.clone()))?,
        })
    }

    /// `locate` is shown the columns, and says which of them need bounds. Unless it `accepts_updates`, a new
    /// snapshot is refused if the table's history shows that rows were changed.
    pub fn snapshot(
        &self,
        choice: &Choice,
        accepts_updates: bool,
        locate: impl Fn(&[Column]) -> Result<Located>,
    ) -> Result<Snapshot> {
        let refuses_updates = !accepts_updates && !matches!(choice, Choice::Pinned(_));
        let snapshot = self.format.snapshot(&Request { choice, refuses_updates, locate: &locate });
        snapshot.map_err(|error| error.context(format!("the {} table {}", self.format.name(), self.name)))
    }

    /// Where a file is. Its store may serve for only some minutes, so ask again for each read.
    pub fn place(&self, path: &str) -> Result<Place> {
        self.format.storage()?.place(path)
    }

    /// A file's name for messages. An empty path is the table itself.
    pub fn name_of(&self, path: &str) -> String {
        match self.format.folder() {
            Some(storage) if !path.is_empty() => storage.name(path),
            None if !path.is_empty() => format!("{path} of {}", self.name),
            _ => self.name.clone(),
        }
    }

    /// The rows of the file that do not count, by their places from 0.
    pub fn deleted_rows(&self, file: &DataFile) -> Result<RoaringTreemap> {
        file.deletes.as_ref().map_or_else(|| Ok(RoaringTreemap::new()), |deletes| self.format.deleted_rows(deletes))
    }
}

/// A folder that cannot be looked into is left for the listing of its files to report.
fn in_folder(storage: Storage) -> Result<Option<Result<Box<dyn Format>>>> {
    let names_in = |folder, most| match storage.names_in(folder, most) {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(Vec::new()),
        names => names,
    };
    // Where a table has both, Iceberg's metadata is usually made from Delta's log, and may be behind it.
    if !names_in(DELTA_LOG, 1)?.is_empty() {
        return Ok(Some(delta(storage)));
    }
    let is_iceberg = names_in(ICEBERG_FOLDER, usize::MAX)?.iter().any(|name| is_iceberg_metadata(name));
    Ok(is_iceberg.then(|| iceberg(Pointer::Hint(storage.into()))))
}

/// The root is the table's folder if the file is in its `metadata`, and else the file's own folder.
fn around_metadata_file(file: Place, url: &str, options: &BTreeMap<String, String>) -> Result<Pointer> {
    let (url, file) = match file {
        Place::Local(file) => {
            let file = std::path::absolute(file).map_err(Error::failed)?;
            (file.to_string_lossy().into_owned(), Place::Local(file))
        }
        remote => (url.to_owned(), remote),
    };
    let levels = if url.rsplit('/').nth(1) == Some(ICEBERG_FOLDER) { 2 } else { 1 };
    let above = |path: &str| path.rsplitn(levels + 1, '/').nth(levels).unwrap_or_default().to_owned();
    let shown = above(&url);
    let root = match file {
        Place::Local(_) => Place::Local(format!("{shown}/").into()),
        Place::Objects(store, key) => Place::Objects(store, parse_path(&above(key.as_ref()))?),
    };
    let path = url[shown.len()..].trim_start_matches('/').to_owned();
    Ok(Pointer::File(Storage::new(root, &shown, options.clone()).into(), path))
}

fn delta(storage: Storage) -> Result<Box<dyn Format>> {
    #[cfg(feature = "delta")]
    return Ok(Box::new(crate::delta::Delta::new(storage)?));
    #[cfg(not(feature = "delta"))]
    Err(Error::config("this build cannot read Delta tables").with_help("build with the `delta` feature"))
}

fn iceberg(pointer: Pointer) -> Result<Box<dyn Format>> {
    #[cfg(feature = "iceberg")]
    return Ok(Box::new(crate::iceberg::Iceberg::new(pointer)));
    #[cfg(not(feature = "iceberg"))]
    Err(Error::config("this build cannot read Iceberg tables").with_help("build with the `iceberg` feature"))
}
