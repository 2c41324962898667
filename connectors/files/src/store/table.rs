//! A store whose files are those of a Delta or Iceberg table's snapshot.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use hybrid_source::{Error, Result};
use hybrid_source_tables::{Bounds, Choice, Column, DataFile, Located, Pin, Place, Table, TableCatalog, TableVersion};

use super::{Backend, Entry, Store};

/// What the user says of a table.
#[derive(Clone, Default)]
pub(crate) struct TableSettings {
    /// With one, the url is the table's name in it.
    pub(crate) catalog: Option<TableCatalog>,
    pub(crate) version: TableVersion,
    pub(crate) accepts_updates: bool,
}

/// What it takes to read a file as part of its table.
#[derive(Debug)]
pub(crate) struct TableFile {
    pub(crate) columns: Arc<[Column]>,
    pub(crate) file: DataFile,
}

/// The files of one snapshot.
pub(crate) struct TableListing {
    pub(crate) pin: Pin,
    pub(crate) columns: Arc<[Column]>,
    pub(crate) entries: Vec<Entry>,
    /// One for each entry.
    pub(crate) bounds: Vec<Bounds>,
}

impl Entry {
    pub(crate) fn in_table(columns: &Arc<[Column]>, file: DataFile) -> Self {
        let (path, size, version) = (file.path.clone(), file.size, file.version());
        Self { path, size, version, modified: 0, table: Some(Arc::new(TableFile { columns: columns.clone(), file })) }
    }
}

impl Store {
    /// The table that the url names. A folder that is none is asked again each time, as it may become one.
    pub(crate) fn table(&self) -> Result<Option<&Arc<Table>>> {
        if self.table.get().is_none() && self.pattern.is_none() {
            let place = match (&self.backend, &self.only) {
                (Backend::Local(root), only) => Place::Local(root.join(only.as_deref().unwrap_or_default())),
                (Backend::Objects(store, prefix), _) => Place::Objects(store.clone(), prefix.clone()),
            };
            let url = self.name(self.only.as_deref().unwrap_or_default());
            if let Some(table) = Table::at(place, &url, &self.location.options)? {
                self.table.get_or_init(|| table.into());
            }
        }
        Ok(self.table.get())
    }

    /// For a file or a checkpoint that is known to be a table's.
    pub(crate) fn required_table(&self) -> Result<&Arc<Table>> {
        self.table()?.ok_or_else(|| {
            Error::failed(format!("{} is no longer a Delta or Iceberg table", self.name("")))
                .with_help("check the url and the store's credentials, or put the table back")
        })
    }

    pub(crate) fn table_settings(&self) -> &TableSettings {
        &self.location.table
    }

    /// The snapshot that a job begins with.
    pub(crate) fn first_snapshot(&self) -> Choice {
        Choice::Version(self.location.table.version)
    }

    /// `None` if this is no table. `locate` says which of its columns need bounds.
    pub(crate) fn list_table(
        &self,
        choice: &Choice,
        locate: impl Fn(&[Column]) -> Result<Located>,
    ) -> Result<Option<TableListing>> {
        let table = match choice {
            Choice::Pinned(_) | Choice::After(_) => self.required_table()?,
            Choice::Version(_) if let Some(table) = self.table()? => table,
            Choice::Version(TableVersion::Newest) => return Ok(None),
            Choice::Version(_) => {
                let message = format!("{} is not a Delta or Iceberg table, so it has no `version`", self.name(""));
                return Err(
                    Error::config(message).with_help("give the table's own folder as the url, or remove `version`")
                );
            }
        };
        let snapshot = table.snapshot(choice, self.location.table.accepts_updates, locate)?;
        let columns = snapshot.columns.into();
        let own = |(file, bounds)| (Entry::in_table(&columns, file), bounds);
        let (entries, bounds) = snapshot.files.into_iter().map(own).unzip();
        if let Some(version) = snapshot.pin.version {
            tracing::debug!("{} is read at version {version}", self.name(""));
        }
        Ok(Some(TableListing { pin: snapshot.pin, columns, entries, bounds }))
    }

    /// An entry that has been encoded has lost what its table said of it, and is looked up among these.
    pub(crate) fn keep_table_files(&self, entries: Vec<Entry>) {
        let by_path: HashMap<_, _> = entries.into_iter().map(|entry| (entry.path.clone(), entry)).collect();
        *self.table_files.lock().unwrap_or_else(PoisonError::into_inner) = Some(by_path);
    }

    /// `None` for a file that is no table's.
    pub(crate) fn table_file(&self, entry: &Entry) -> Result<Option<Arc<TableFile>>> {
        if entry.table.is_some() {
            return Ok(entry.table.clone());
        }
        let table_files = self.table_files.lock().unwrap_or_else(PoisonError::into_inner);
        match table_files.as_ref().map(|by_path| by_path.get(&entry.path)) {
            None => Ok(None),
            Some(Some(now)) if now == entry => Ok(now.table.clone()),
            Some(_) => Err(Error::failed(format!(
                "the job's snapshot has expired, and the newest one does not have {} as it was",
                self.name(&entry.path)
            ))
            .with_help(KEEP_SNAPSHOTS)),
        }
    }
}

pub(crate) const KEEP_SNAPSHOTS: &str = "restore it; or start over with a new checkpoint, and keep old snapshots for \
    as long as the job reads. If its rows have offsets, type = \"archive\" can go on from a newer snapshot";
