use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::ValueOptions;
use object_store::ObjectStore;

use super::watch::Watch;
use super::{Ending, FileSource, Files};
use crate::store::{Location, Store};
use crate::{ReadOptions, TableCatalog, TableVersion};

/// The settings of a [`FileSource`].
#[must_use = "call `build` to get the source"]
pub struct FileSourceBuilder {
    pub(crate) location: Location,
    read: ReadOptions,
    value: Option<ValueOptions>,
    split_size: u64,
    sparse: bool,
    time_ordered: bool,
    watch: Option<Duration>,
    forget_after: Option<Duration>,
}

impl FileSourceBuilder {
    pub(super) fn new(url: String) -> Self {
        Self {
            location: Location { url, ..Location::default() },
            read: ReadOptions::new(),
            value: None,
            split_size: 64 << 20,
            sparse: false,
            time_ordered: false,
            watch: None,
            forget_after: None,
        }
    }

    /// The files' format and columns.
    pub fn read(mut self, options: ReadOptions) -> Self {
        self.read = options;
        self
    }

    /// How values are decoded, in the whole chain.
    pub fn value(mut self, options: ValueOptions) -> Self {
        self.value = Some(options);
        self
    }

    /// The folder that a relative path starts from, in place of the working one. A checkpoint does not hold it.
    pub fn base(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.location.base = folder.into();
        self
    }

    /// A setting of the cloud store, such as `endpoint` or `region`. It overrides the environment.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.location.options.insert(key.into(), value.into());
        self
    }

    /// Reads from this store. The URL is then a path in it.
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.location.objects = Some(store);
        self
    }

    /// Reads an Iceberg table of this catalog. The URL is then the table's name, such as `db.orders`.
    pub fn catalog(mut self, catalog: TableCatalog) -> Self {
        self.location.table.catalog = Some(catalog);
        self
    }

    /// Which snapshot of a Delta or Iceberg table to read. The default is the newest when the job begins.
    pub fn version(mut self, version: TableVersion) -> Self {
        self.location.table.version = version;
        self
    }

    /// Takes a table's rows as they are, though its history shows that some were updated in place.
    pub fn accept_updates(mut self, accept: bool) -> Self {
        self.location.table.accepts_updates = accept;
        self
    }

    /// Parquet and plain lines are read in parts of about this many bytes. The default is 64 MiB.
    pub fn split_size(mut self, bytes: u64) -> Self {
        self.split_size = bytes;
        self
    }

    /// Says that offsets have holes, from transactions, compaction or a filter. A hole that Kafka
    /// has expired is then taken for one of them, though it could be a lost file.
    pub fn sparse(mut self, sparse: bool) -> Self {
        self.sparse = sparse;
        self
    }

    /// Says that each file's rows are in time order, and that no file begins earlier than one whose
    /// name sorts before it, both within the watermarks' delay. The watermark then moves as they are read.
    pub fn time_ordered(mut self, time_ordered: bool) -> Self {
        self.time_ordered = time_ordered;
        self
    }

    /// Never ends, and looks for new files this often. A file must not change once it has been read.
    pub fn watch(mut self, interval: Duration) -> Self {
        self.watch = Some(interval);
        self
    }

    /// Lets a watching source forget the files that are this much older than the newest. The default is never.
    pub fn forget_after(mut self, age: Duration) -> Self {
        self.forget_after = Some(age);
        self
    }

    /// Checks the settings. No file is read yet.
    pub fn build(self) -> Result<FileSource> {
        let Self { location, read, value, split_size, sparse, time_ordered, watch, forget_after } = self;
        read.validate()?;
        if split_size == 0 {
            return Err(Error::config("split_size must be above 0"));
        }
        match (watch, forget_after) {
            (Some(interval), _) if interval < Duration::from_millis(10) => {
                return Err(Error::config("`watch` must be at least 10ms"));
            }
            (_, Some(age)) if watch.is_none_or(|interval| age < interval) => {
                return Err(Error::config("`forget_after` needs `watch`, and must not be shorter than it"));
            }
            _ => {}
        }
        let watch = watch.map(|interval| Watch { interval, forget_after });
        let (store, identity) = (Store::open(&location)?, location.identity());
        let files = Files {
            identity,
            location,
            store,
            read,
            value,
            split_size,
            sparse,
            time_ordered,
            watch,
            listed: Mutex::default(),
        };
        Ok(FileSource {
            files: Arc::new(files),
            ending: Ending::Open,
            time_field: None,
            lookback: None,
            live: None,
            earlier: Vec::new(),
        })
    }
}
