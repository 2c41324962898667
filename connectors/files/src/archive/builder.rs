use std::sync::{Arc, Mutex};

use hybrid_source::Result;
use hybrid_source_handoff::Handoff;
use hybrid_source_records::ValueOptions;
use object_store::ObjectStore;

use super::{Archive, ArchiveSource, ArchiveStart, ArchiveStop, Layout};
use crate::store::{Location, Store};
use crate::{ReadOptions, TableCatalog, TableVersion};

/// The settings of an [`ArchiveSource`].
#[must_use = "call `build` to get the source"]
pub struct ArchiveSourceBuilder {
    pub(crate) location: Location,
    layout: Layout,
    read: ReadOptions,
    value: Option<ValueOptions>,
    topics: Vec<String>,
    start: Option<ArchiveStart>,
    stop: ArchiveStop,
    sparse: bool,
    unordered: bool,
    interleaved: Option<bool>,
    handoff: Handoff,
}

impl ArchiveSourceBuilder {
    pub(super) fn new(url: String, layout: Layout) -> Self {
        Self {
            location: Location { url, ..Location::default() },
            layout,
            read: ReadOptions::new(),
            value: None,
            topics: Vec::new(),
            start: None,
            stop: ArchiveStop::default(),
            sparse: false,
            unordered: false,
            interleaved: None,
            handoff: Handoff::new(),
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
    ///
    /// ```no_run
    /// use hybrid_source_connectors::{ArchiveSource, Layout, TableCatalog};
    ///
    /// let catalog = TableCatalog::new("http://127.0.0.1:8181").warehouse("lake");
    /// let history = ArchiveSource::builder("db.orders", Layout::columns()).catalog(catalog).build()?;
    /// # Ok::<(), hybrid_source::Error>(())
    /// ```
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

    /// Adds a topic. The default is those of the Kafka source that follows, or else all.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Where to begin, unless a switch function or a checkpoint says.
    pub fn start(mut self, start: ArchiveStart) -> Self {
        self.start = Some(start);
        self
    }

    /// Where to end.
    pub fn stop(mut self, stop: ArchiveStop) -> Self {
        self.stop = stop;
        self
    }

    /// Says that offsets have holes, from transactions, compaction or a filter. A hole that Kafka
    /// cannot explain is then taken for one of them, though it could be a lost file.
    pub fn sparse(mut self, sparse: bool) -> Self {
        self.sparse = sparse;
        self
    }

    /// Whether one partition's files may hold offsets between each other's. The default is that
    /// they may, except under the default partitioners of Confluent, Aiven and Lenses.
    pub fn interleaved(mut self, interleaved: bool) -> Self {
        self.interleaved = Some(interleaved);
        self
    }

    /// Accepts records out of offset order, where files with no offsets spread a partition over several folders.
    pub fn unordered(mut self, unordered: bool) -> Self {
        self.unordered = unordered;
        self
    }

    /// Which gaps and overlaps to accept. The default is none, or the Kafka source's where one follows.
    pub fn handoff(mut self, handoff: Handoff) -> Self {
        self.handoff = handoff;
        self
    }

    /// Checks the settings. No file is read yet.
    pub fn build(self) -> Result<ArchiveSource> {
        let Self {
            location,
            layout,
            mut read,
            value,
            mut topics,
            start,
            stop,
            sparse,
            unordered,
            interleaved,
            handoff,
        } = self;
        read.validate()?;
        (read.wrapping, read.format) = (layout.wrapping(), read.format.or(layout.format()));
        topics.sort();
        topics.dedup();
        let selection = if topics.is_empty() { String::new() } else { format!(" of {}", topics.join(" ")) };
        let identity = format!("archive {} ({layout}){selection}", location.identity());
        let store = Arc::new(Store::open(&location)?);
        let (live, listed, loaders) = (None, Arc::new(Mutex::default()), Arc::default());
        let archive = Archive {
            identity,
            store,
            layout,
            read,
            value,
            topics,
            start,
            stop,
            sparse,
            unordered,
            interleaved,
            handoff,
            live,
            listed,
            window: None,
            loaders,
        };
        Ok(ArchiveSource(Arc::new(archive)))
    }
}
