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
    Catalog(Box<TableCatalog>, String, BTreeMap<String, String>),
}

/// Whether this is the name of one of Iceberg's metadata files.
pub fn is_iceberg_metadata(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

impl Table {
    /// The table whose folder or metadata file is at `place`, if any. `url` is how the user wrote that.
    pub fn at(place: Place, url: &str, options: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let name = url.trim_end_matches('/').to_owned();
        let format = match name.rsplit('/').next().unwrap_or_default() {
            file if is_iceberg_metadata(file) => around_metadata_file(place, url, options).and_then(iceberg).map(Some),
            DELTA_LOG => in_folder(above(place, &name, 1, options)?, &[DELTA_LOG]),
            ICEBERG_FOLDER if has_iceberg_metadata(&Storage::new(place.clone(), url, options.clone()), "")? => {
                in_folder(above(place, &name, 1, options)?, &[ICEBERG_FOLDER])
            }
            _ => in_folder(Storage::new(place, url, options.clone()), &[DELTA_LOG, ICEBERG_FOLDER]),
        };
        Ok(format?.map(|format| Self { name, format }))
    }

    /// The Iceberg table that a REST catalog has under a name such as `db.orders`. Nothing is asked yet.
    pub fn in_catalog(catalog: TableCatalog, name: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        catalog.check(name)?;
        Ok(Self {
            name: name.to_owned(),
            format: iceberg(Pointer::Catalog(catalog.into(), name.to_owned(), options.clone()))?,
        })
    }

    /// `Delta` or `Iceberg`.
    pub fn format(&self) -> &'static str {
        self.format.name()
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
fn names_in(storage: &Storage, folder: &str, most: usize) -> Result<Vec<String>> {
    match storage.names_in(folder, most) {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(Vec::new()),
        names => names,
    }
}

fn has_iceberg_metadata(storage: &Storage, folder: &str) -> Result<bool> {
    Ok(names_in(storage, folder, usize::MAX)?.iter().any(|name| !name.contains('/') && is_iceberg_metadata(name)))
}

/// `logs` are the folders to look for.
fn in_folder(storage: Storage, logs: &[&str]) -> Result<Option<Box<dyn Format>>> {
    let is_delta = logs.contains(&DELTA_LOG) && !names_in(&storage, DELTA_LOG, 1)?.is_empty();
    let is_iceberg = logs.contains(&ICEBERG_FOLDER) && has_iceberg_metadata(&storage, ICEBERG_FOLDER)?;
    match (is_delta, is_iceberg) {
        (true, true) => {
            let (log, metadata) = (storage.name(DELTA_LOG), storage.name(ICEBERG_FOLDER));
            Err(Error::config(format!(
                "{} is both a Delta and an Iceberg table, and either may be behind",
                storage.shown
            ))
            .with_help(format!("give the one that is written as the url: {log} or {metadata}")))
        }
        (true, false) => delta(storage).map(Some),
        (false, true) => iceberg(Pointer::Hint(storage.into())).map(Some),
        (false, false) => Ok(None),
    }
}

/// The folder so many levels above `place`.
fn above(place: Place, url: &str, levels: usize, options: &BTreeMap<String, String>) -> Result<Storage> {
    let above = |path: &str| path.rsplitn(levels + 1, '/').nth(levels).unwrap_or_default().to_owned();
    let root = match place {
        Place::Local(path) => {
            let path = std::path::absolute(path).map_err(Error::failed)?;
            Place::Local(path.ancestors().nth(levels).unwrap_or(&path).into())
        }
        Place::Objects(store, key) => Place::Objects(store, parse_path(&above(key.as_ref()))?),
    };
    Ok(Storage::new(root, &above(url), options.clone()))
}

/// The root is the table's folder if the file is in its `metadata`, and else the file's own folder.
fn around_metadata_file(file: Place, url: &str, options: &BTreeMap<String, String>) -> Result<Pointer> {
    let url = match &file {
        Place::Local(file) => std::path::absolute(file).map_err(Error::failed)?.to_string_lossy().into_owned(),
        Place::Objects(..) => url.to_owned(),
    };
    let levels = if url.rsplit('/').nth(1) == Some(ICEBERG_FOLDER) { 2 } else { 1 };
    let storage = above(file, &url, levels, options)?;
    let path = url[storage.shown.len()..].trim_start_matches('/').to_owned();
    Ok(Pointer::File(storage.into(), path))
}

fn delta(storage: Storage) -> Result<Box<dyn Format>> {
    #[cfg(feature = "delta")]
    return Ok(Box::new(crate::delta::Delta::new(storage)?));
    #[cfg(not(feature = "delta"))]
    Err(Error::config(format!("{} is a Delta table, which this build cannot read", storage.shown))
        .with_help("build with the `delta` feature"))
}

fn iceberg(pointer: Pointer) -> Result<Box<dyn Format>> {
    #[cfg(feature = "iceberg")]
    return Ok(Box::new(crate::iceberg::Iceberg::new(pointer)));
    #[cfg(not(feature = "iceberg"))]
    Err(Error::config("this build cannot read Iceberg tables").with_help("build with the `iceberg` feature"))
}
