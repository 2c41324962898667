//! Delta tables. The kernel replays the log, and reads deletion vectors.

mod columns;
mod files;
mod history;

use std::sync::{Arc, Mutex, PoisonError};

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, KernelError, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use history::History;
use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_records::blocking::runtime;
use hybrid_source_records::explain::without_panics;
use hybrid_source_stores::{Gone, store_error};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use roaring::RoaringTreemap;
use url::Url;

use crate::file::Deletes;
use crate::snapshot::Request;
use crate::storage::{Storage, missing};
use crate::table::Format;
use crate::{Choice, Pin, Place, Snapshot, TableVersion};

/// The kind of deletion vector that is named by a URL.
const ABSOLUTE: &str = "p";

pub(crate) struct Delta {
    storage: Arc<Storage>,
    engine: Box<dyn Engine>,
    history: Mutex<History>,
}

/// Where each engine sees its folder. The kernel would decode a `%` in a real path twice. Only under this scheme
/// does it sort listings, which not every store gives in order.
const ROOT: &str = "file:///";

fn engine_in(folder: &Place) -> Result<Box<dyn Engine>> {
    let store: Arc<dyn ObjectStore> = match folder {
        Place::Local(folder) => {
            Arc::new(LocalFileSystem::new_with_prefix(folder).map_err(|error| store_error(&error))?)
        }
        Place::Objects(store, prefix) => Arc::new(PrefixStore::new(store.clone(), prefix.clone())),
    };
    let executor = Arc::new(TokioMultiThreadExecutor::new(runtime()?.handle().clone()));
    Ok(Box::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build()))
}

impl Delta {
    pub(crate) fn new(storage: Storage) -> Result<Self> {
        Ok(Self { engine: engine_in(&storage.root)?, storage: storage.into(), history: Mutex::default() })
    }

    fn choose(&self, choice: &Choice) -> Result<SnapshotRef> {
        let builder = || delta_kernel::Snapshot::builder_for(ROOT);
        let newest = builder().build(&*self.engine).map_err(kernel_error)?;
        choice.check_table(newest.table_configuration().metadata().id())?;
        let version = match *choice {
            Choice::Version(TableVersion::Newest) | Choice::After(_) | Choice::Pinned(Pin { version: None, .. }) => {
                return Ok(newest);
            }
            Choice::Version(TableVersion::Number(number)) | Choice::Pinned(Pin { version: Some(number), .. }) => number,
            Choice::Version(time @ TableVersion::Time(millis)) => {
                let found = latest_version_as_of(&newest, &*self.engine, millis, HistoryCommitType::Recreatable);
                found.map_err(|error| not_there(time, &newest, error))?.version.cast_signed()
            }
        };
        if version.cast_unsigned() == newest.version() {
            return Ok(newest);
        }
        if version.cast_unsigned() > newest.version() {
            return Err(not_there(TableVersion::Number(version), &newest, KernelError::generic("it is out of range")));
        }
        let found = builder().at_version(version.cast_unsigned()).build(&*self.engine);
        found.map_err(|error| not_there(TableVersion::Number(version), &newest, error))
    }

    fn load(&self, request: &Request<'_>) -> Result<Snapshot> {
        let snapshot = self.choose(request.choice)?;
        let (configuration, version) = (snapshot.table_configuration(), snapshot.version());
        let may_rename = configuration.column_mapping_mode() != ColumnMappingMode::None;
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        if request.refuses_updates || may_rename {
            history.read_up_to(version, configuration.metadata().id(), &self.storage)?;
        }
        if request.refuses_updates {
            history.refuse_updates(version)?;
        }
        let columns = columns::of(&snapshot, &history)?;
        drop(history);
        let files = files::of(self, &snapshot, &columns, &(request.locate)(&columns)?)?;
        let table = configuration.metadata().id().to_owned();
        Ok(Snapshot { pin: Pin { table, version: Some(version.cast_signed()), schema: None }, columns, files })
    }
}

impl Format for Delta {
    fn name(&self) -> &'static str {
        "Delta"
    }

    fn storage(&self) -> Result<Arc<Storage>> {
        Ok(self.storage.clone())
    }

    fn folder(&self) -> Option<&Storage> {
        Some(&self.storage)
    }

    fn snapshot(&self, request: &Request<'_>) -> Result<Snapshot> {
        without_panics("its log", || self.load(request))
    }

    fn deleted_rows(&self, deletes: &Deletes) -> Result<RoaringTreemap> {
        let Deletes::Delta { storage, place, offset, size, rows } = deletes else {
            return Err(Error::failed("a file of a Delta table has Iceberg's deletes"));
        };
        // A clone's vector is in the folder of the table that it was cloned from.
        let (mut place, mut elsewhere) = (place.clone(), None);
        if let Some((folder, name)) = place.rsplit_once('/').filter(|_| storage == ABSOLUTE) {
            elsewhere = Some(engine_in(&self.storage.place(&files::decoded(folder)?)?)?);
            place = format!("{ROOT}{name}");
        }
        let read = || {
            let vector = DeletionVectorDescriptor::try_new(storage.parse()?, place, *offset, *size, *rows)?;
            vector.read(elsewhere.as_ref().unwrap_or(&self.engine).storage_handler(), &Url::parse(ROOT)?)
        };
        let deleted = without_panics("its deletion vector", || read().map_err(kernel_error))?;
        if deleted.len() != rows.cast_unsigned() {
            let message = format!("its deletion vector has {} rows, and the log says {rows}", deleted.len());
            return Err(Error::data(message).with_help("restore the table from a backup"));
        }
        Ok(deleted)
    }
}

fn not_there(version: TableVersion, newest: &SnapshotRef, error: KernelError) -> Error {
    let error = kernel_error(error);
    if error.kind() == ErrorKind::Unavailable {
        return error;
    }
    Error::failed(format!("its log does not have {version} ({})", error.message()))
        .with_help(format!(
            "choose a version that it still has, or a time since then; the newest is version {}",
            newest.version()
        ))
        .with_payload(Gone(version.to_string()))
}

fn kernel_error(error: KernelError) -> Error {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    if let Some(cause) = causes.find_map(|cause| cause.downcast_ref()) {
        return match cause {
            object_store::Error::NotFound { path, .. } => missing(path),
            other => store_error(other),
        };
    }
    match error {
        KernelError::Backtraced { source, .. } => kernel_error(*source),
        KernelError::ObjectStore(cause) => store_error(&cause),
        KernelError::FileNotFound(path) => missing(&path),
        KernelError::MaxCatalogVersion(_) => Error::config(
            "it has the feature `catalogManaged`, which is not supported: only its catalog knows its commits",
        )
        .with_help("read it through that catalog's Iceberg interface, if it has one"),
        KernelError::Unsupported(reason) => Error::config(format!("it has a feature that is not supported: {reason}"))
            .with_help("drop the feature from the table, or read a copy that lacks it"),
        other => Error::data(format!("its log cannot be read: {other}")).with_help("restore the log from a backup"),
    }
}
