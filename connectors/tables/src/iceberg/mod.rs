//! Iceberg tables.
//!
//! The `iceberg` crate is not used. Its version 0.11 gives nulls for a partition whose name Avro escapes, refuses
//! some tables that began in format version 1, and brings a second Arrow.

mod columns;
mod deletes;
mod files;
mod folder;
mod history;
mod manifests;
mod metadata;
mod rest;
mod vended;

use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use hybrid_source::Result;
use hybrid_source_records::explain::without_panics;
use manifests::Manifests;
use metadata::Metadata;
use roaring::RoaringTreemap;

use crate::file::{BoundedColumns, Deletes};
use crate::snapshot::Request;
use crate::storage::{Storage, damaged};
use crate::table::{Format, ICEBERG_FOLDER, Pointer};
use crate::{Pin, Snapshot};

const MOST_METADATA_BYTES: u64 = 1 << 30;

pub(crate) struct Iceberg {
    pointer: Pointer,
    /// The store that a catalog has led to, and when to ask it again.
    leased: Mutex<Option<(Arc<Storage>, Option<SystemTime>)>>,
    positions: deletes::PositionCache,
}

impl Iceberg {
    pub(crate) fn new(pointer: Pointer) -> Self {
        Self { pointer, leased: Mutex::default(), positions: Default::default() }
    }

    /// Also says whether the storage's root is the table's folder.
    fn metadata(&self) -> Result<(Metadata, Arc<Storage>, bool)> {
        let (storage, path) = match &self.pointer {
            Pointer::Hint(storage) => (storage, folder::current_metadata(storage)?),
            Pointer::File(storage, path) => (storage, path.clone()),
            Pointer::Catalog(catalog, name, options) => {
                let mut answer = rest::load_table(catalog, name, options)?;
                let (storage, renew_at) = vended::storage(&answer, options)?;
                *self.leased.lock().unwrap_or_else(PoisonError::into_inner) = Some((storage.clone(), renew_at));
                return Ok((Metadata::parse(answer["metadata"].take(), "the catalog's metadata")?, storage, true));
            }
        };
        let (name, mut bytes) = (storage.name(&path), Vec::from(storage.read(&path, None)?));
        if path.ends_with(".gz") || path.ends_with(".gz.metadata.json") {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = flate2::read::MultiGzDecoder::new(&packed[..]).take(MOST_METADATA_BYTES);
            unpacked.read_to_end(&mut bytes).map_err(|error| damaged(&name, error))?;
        }
        let json = serde_json::from_slice(&bytes).map_err(|error| damaged(&name, error))?;
        Ok((Metadata::parse(json, &name)?, storage.clone(), path.starts_with(&format!("{ICEBERG_FOLDER}/"))))
    }

    fn load(&self, request: &Request<'_>) -> Result<Snapshot> {
        let (metadata, storage, is_in_its_folder) = self.metadata()?;
        request.choice.check_table(&metadata.table_uuid)?;
        let (snapshot, schema) = metadata.choose(request.choice)?;
        let columns = columns::of(&metadata, schema)?;
        let (located, mut files) = ((request.locate)(&columns)?, Vec::new());
        if let Some(snapshot) = snapshot {
            let manifests = Manifests::new(&storage, &metadata, is_in_its_folder);
            files = files::of(&manifests, snapshot, &BoundedColumns::new(&columns, &located))?;
            if request.refuses_updates {
                history::refuse_updates(&manifests, snapshot, &columns)?;
            }
        }
        let (version, schema) = (snapshot.map(|own| own.snapshot_id), Some(schema.schema_id));
        Ok(Snapshot { pin: Pin { table: metadata.table_uuid, version, schema }, columns, files })
    }
}

impl Format for Iceberg {
    fn name(&self) -> &'static str {
        "Iceberg"
    }

    fn storage(&self) -> Result<Arc<Storage>> {
        let (catalog, name, options) = match &self.pointer {
            Pointer::Hint(storage) | Pointer::File(storage, _) => return Ok(storage.clone()),
            Pointer::Catalog(catalog, name, options) => (catalog, name, options),
        };
        let mut leased = self.leased.lock().unwrap_or_else(PoisonError::into_inner);
        match &*leased {
            Some((storage, renew_at)) if renew_at.is_none_or(|time| SystemTime::now() < time) => Ok(storage.clone()),
            _ => Ok(leased.insert(vended::storage(&rest::load_table(catalog, name, options)?, options)?).0.clone()),
        }
    }

    fn folder(&self) -> Option<&Storage> {
        match &self.pointer {
            Pointer::Hint(storage) | Pointer::File(storage, _) => Some(storage),
            Pointer::Catalog(..) => None,
        }
    }

    fn snapshot(&self, request: &Request<'_>) -> Result<Snapshot> {
        without_panics("its metadata", || self.load(request))
    }

    fn deleted_rows(&self, deletes: &Deletes) -> Result<RoaringTreemap> {
        deletes::read(deletes, &*self.storage()?, &self.positions)
    }
}
