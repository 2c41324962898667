//! Iceberg tables. The `iceberg` crate parses the metadata and the manifests, and reads no rows.

mod columns;
mod deletes;
mod folder;
mod history;
mod manifests;
mod rest;
mod vended;

use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use hybrid_source::{Error, Result};
use hybrid_source_records::explain::without_panics;
use hybrid_source_stores::Gone;
use iceberg::spec::{SchemaRef, SnapshotRef, TableMetadata};
use roaring::RoaringTreemap;
use serde_json::Value;

use crate::file::Deletes;
use crate::snapshot::Request;
use crate::storage::{Storage, damaged, plain_url};
use crate::table::{Format, ICEBERG_FOLDER, Pointer};
use crate::{Choice, Pin, Snapshot, TableVersion};

const NEWEST_FORMAT: u64 = 3;
const MOST_METADATA_BYTES: u64 = 1 << 30;

pub(crate) struct Iceberg {
    pointer: Pointer,
    /// The store that a catalog has led to, and when to ask it again.
    leased: Mutex<Option<(Arc<Storage>, Option<SystemTime>)>>,
    positions: deletes::PositionCache,
}

/// Turns the absolute paths of a table's metadata into those of a [`Storage`].
struct Paths {
    /// Where the table was written, with a last slash. A copy has what was below that in its own folder.
    location: Option<String>,
}

impl Paths {
    fn own(&self, absolute: &str) -> Arc<str> {
        let path = plain_url(absolute);
        let below = self.location.as_ref().and_then(|location| path.strip_prefix(location));
        below.map_or(path.as_str(), |below| below.trim_start_matches('/')).into()
    }
}

impl Iceberg {
    pub(crate) fn new(pointer: Pointer) -> Self {
        Self { pointer, leased: Mutex::default(), positions: Default::default() }
    }

    /// Also says whether the storage's root is the table's folder.
    fn metadata(&self) -> Result<(TableMetadata, Arc<Storage>, bool)> {
        let (storage, path) = match &self.pointer {
            Pointer::Hint(storage) => (storage, folder::current_metadata(storage)?),
            Pointer::File(storage, path) => (storage, path.clone()),
            Pointer::Catalog(catalog, name, options) => {
                let mut answer = rest::load_table(catalog, name, options)?;
                let (storage, renew_at) = vended::storage(&answer, options)?;
                *self.leased.lock().unwrap_or_else(PoisonError::into_inner) = Some((storage.clone(), renew_at));
                return Ok((parse(answer["metadata"].take(), "the catalog's metadata")?, storage, true));
            }
        };
        let (name, mut bytes) = (storage.name(&path), Vec::from(storage.read(&path, None)?));
        if path.ends_with(".gz") || path.ends_with(".gz.metadata.json") {
            let packed = std::mem::take(&mut bytes);
            let mut unpacked = flate2::read::MultiGzDecoder::new(&packed[..]).take(MOST_METADATA_BYTES);
            unpacked.read_to_end(&mut bytes).map_err(|error| damaged(&name, error))?;
        }
        let json = serde_json::from_slice(&bytes).map_err(|error| damaged(&name, error))?;
        Ok((parse(json, &name)?, storage.clone(), path.starts_with(&format!("{ICEBERG_FOLDER}/"))))
    }

    fn load(&self, request: &Request<'_>) -> Result<Snapshot> {
        let (metadata, storage, is_in_its_folder) = self.metadata()?;
        let table = metadata.uuid().to_string();
        request.choice.check_table(&table)?;
        let (snapshot, schema) = choose(&metadata, request.choice)?;
        let columns = columns::of(&metadata, &schema)?;
        let located = (request.locate)(&columns)?;
        let mut files = Vec::new();
        if let Some(snapshot) = snapshot {
            let location = format!("{}/", plain_url(metadata.location()).trim_end_matches('/'));
            let keeps_all_together = plain_url(snapshot.manifest_list()).starts_with(&location);
            let paths = Paths { location: (is_in_its_folder && keeps_all_together).then_some(location) };
            files = manifests::Reader::new(&storage, &paths, &columns, &located).files_of(&metadata, snapshot)?;
            if request.refuses_updates {
                history::refuse_updates(&metadata, snapshot)?;
            }
        }
        let pin = Pin { table, version: snapshot.map(|own| own.snapshot_id()), schema: Some(schema.schema_id()) };
        Ok(Snapshot { pin, columns, files })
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

/// The crate's own errors would not name what it lacks.
fn parse(json: Value, name: &str) -> Result<TableMetadata> {
    if let Some(version) = json["format-version"].as_u64().filter(|&version| version > NEWEST_FORMAT) {
        return Err(Error::config(format!("it has Iceberg's format version {version}, which is not supported"))
            .with_help(format!("read a copy in version {NEWEST_FORMAT} or lower")));
    }
    columns::refuse_unknown_types(&json["schemas"], "")?;
    serde_json::from_value(json).map_err(|error| damaged(name, error))
}

/// The newest snapshot has the table's current schema, and an older one the schema of its time.
fn choose<'a>(metadata: &'a TableMetadata, choice: &Choice) -> Result<(Option<&'a SnapshotRef>, SchemaRef)> {
    let not_there = |version: TableVersion| {
        let newest = metadata.current_snapshot_id().map(|id| format!("its newest is version {id}"));
        Error::failed(format!("it does not have {version}, which may have expired"))
            .with_help(newest.unwrap_or("it has no snapshot yet".into()))
            .with_payload(Gone(version.to_string()))
    };
    let by_id = |id| metadata.snapshot_by_id(id).ok_or_else(|| not_there(TableVersion::Number(id)));
    let (snapshot, schema) = match choice {
        Choice::Version(TableVersion::Newest) | Choice::After(_) => (metadata.current_snapshot(), None),
        Choice::Pinned(pin) => (pin.version.map(by_id).transpose()?, pin.schema),
        Choice::Version(TableVersion::Number(id)) => by_id(*id).map(|own| (Some(own), own.schema_id()))?,
        Choice::Version(time @ TableVersion::Time(millis)) => {
            let then = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= *millis);
            by_id(then.ok_or_else(|| not_there(*time))?.snapshot_id).map(|own| (Some(own), own.schema_id()))?
        }
    };
    Ok((snapshot, schema.and_then(|id| metadata.schema_by_id(id)).unwrap_or(metadata.current_schema()).clone()))
}
