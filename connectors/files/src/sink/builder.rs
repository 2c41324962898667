use std::sync::Arc;

use hybrid_source::{Error, Result};
use object_store::ObjectStore;

use super::columns::Columns;
use super::encode::Format;
use super::folder::Place;
use super::{FileSink, Settings, TimeFolders};
use crate::FileFormat;
use crate::format::Kind;
use crate::store::Location;

/// S3 copies no object above 5 GB in one request, and a file may run over by a row group.
const LARGEST_ROLL: u64 = 4 << 30;

/// The settings of a [`FileSink`].
#[must_use = "call `build` to get the sink"]
pub struct FileSinkBuilder {
    pub(crate) location: Location,
    format: FileFormat,
    roll: u64,
    folders: Option<TimeFolders>,
    is_flat: bool,
    is_values_only: bool,
}

impl FileSinkBuilder {
    pub(super) fn new(url: String) -> Self {
        Self {
            location: Location { url, ..Location::default() },
            format: FileFormat::PARQUET,
            roll: 128 << 20,
            folders: None,
            is_flat: false,
            is_values_only: false,
        }
    }

    /// [`FileFormat::PARQUET`], which is the default, or [`FileFormat::JSON_LINES`].
    pub fn format(mut self, format: FileFormat) -> Self {
        self.format = format;
        self
    }

    /// Ends a file once it has this many bytes, at most 4 GiB. The default is 128 MiB. Each checkpoint ends one too.
    pub fn roll(mut self, bytes: u64) -> Self {
        self.roll = bytes;
        self
    }

    /// Puts records in folders by their timestamps.
    pub fn partition_by(mut self, folders: TimeFolders) -> Self {
        self.folders = Some(folders);
        self
    }

    /// Writes a decoded value's fields as columns of their own. The column `_tombstone` marks rows with no value.
    pub fn flatten(mut self, flatten: bool) -> Self {
        self.is_flat = flatten;
        self
    }

    /// Writes only a decoded value's fields, as a plain table. The folder is then no archive.
    pub fn values_only(mut self, values_only: bool) -> Self {
        self.is_values_only = values_only;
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

    /// Writes to this store. The URL is then a path in it.
    pub fn store(mut self, store: Arc<dyn ObjectStore>) -> Self {
        self.location.objects = Some(store);
        self
    }

    /// Checks the settings. Nothing is written yet.
    pub fn build(self) -> Result<FileSink> {
        let Self { location, format, roll, folders, is_flat, is_values_only } = self;
        let format = match format.0 {
            Kind::Parquet => Format::Parquet,
            Kind::JsonLines => Format::JsonLines,
            _ => return Err(Error::config("a files sink writes the format \"parquet\" or \"jsonl\"")),
        };
        if !(1..=LARGEST_ROLL).contains(&roll) {
            return Err(Error::config("`roll` must be from 1 byte to 4 GiB"));
        }
        let columns = match (is_values_only, is_flat) {
            (true, _) => Columns::Fields,
            (_, true) => Columns::Flat,
            _ => Columns::Nested,
        };
        let settings = Settings { place: Place::of(&location)?, format, roll, folders, columns };
        Ok(FileSink { settings: Arc::new(settings), run: None })
    }
}
