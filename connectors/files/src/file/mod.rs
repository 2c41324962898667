//! Any files, each row once.

mod builder;
mod enumerator;
mod handoff;
mod listing;
mod reader;
mod recall;
mod sampling;
mod split;
mod watch;

use std::sync::{Arc, Mutex, PoisonError};

pub use builder::FileSourceBuilder;
pub use enumerator::{FileEnumerator, FileStart, FileState};
use hybrid_source::{Address, Boundedness, Error, ErrorKind, Result, Source, SourceContext, SourceReaderBase};
use hybrid_source_handoff::{LiveLog, NO_OFFSETS, as_time};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::time::show_millis;
use hybrid_source_records::{RecordSchema, Records, ValueOptions};
pub(crate) use sampling::sample_files;
pub use split::{FileSplit, OffsetRange};

use crate::ReadOptions;
use crate::format::{FileReader, Kind, Request, Role, is_compressed, kind_of, sample_columns};
use crate::store::{Entry, Location, Store};

pub(crate) const NO_PARTITION: &str = "name its column in the source's `columns`; or, if it is in the files' paths, \
    set type = \"archive\" and a pattern such as layout = { pattern = '/(?P<partition>[0-9]+)/' }";

/// Reads the files under a folder, a prefix or a pattern, or a Delta or Iceberg table. Each row comes once, in order within its split.
///
/// ```no_run
/// use hybrid_source_connectors::FileSource;
///
/// let history = FileSource::builder("lake/orders/**/*.parquet").build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
pub struct FileSource {
    files: Arc<Files>,
    ending: Ending,
    /// Both sides of a handoff by time must be cut by the same field, in every run.
    time_field: Option<String>,
    /// That of a handoff by time.
    lookback: Option<std::time::Duration>,
    live: Option<Arc<dyn LiveLog>>,
    /// The file sources before it in its chain, whose files the switch may have to read again.
    earlier: Vec<Arc<Files>>,
}

struct Files {
    identity: String,
    location: Location,
    store: Store,
    read: ReadOptions,
    value: Option<ValueOptions>,
    split_size: u64,
    sparse: bool,
    time_ordered: bool,
    watch: Option<watch::Watch>,
    /// What `prepare` listed, so that a first run lists once.
    listed: Mutex<Option<listing::Listing>>,
}

/// What the next source needs of the rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Open,
    Offsets,
    /// Rows from this time on are Kafka's.
    Before(i64),
    Newest,
}

impl FileSource {
    /// `url` is a path, or an `s3://`, `gs://` or `az://` URL. It may hold the wildcards `*`, `**`, `?` and `{a,b}`.
    pub fn builder(url: impl Into<String>) -> FileSourceBuilder {
        FileSourceBuilder::new(url.into())
    }

    /// Whether it was told that the topic has holes.
    pub fn is_sparse(&self) -> bool {
        self.files.sparse
    }

    /// The same files, read in the order of their offset columns.
    pub fn to_archive(&self) -> crate::ArchiveSourceBuilder {
        let Files { location, read, value, sparse, .. } = &*self.files;
        let mut archive =
            crate::ArchiveSource::builder("", crate::Layout::columns()).read(read.clone()).sparse(*sparse);
        archive.location = location.clone();
        value.iter().cloned().fold(archive, crate::ArchiveSourceBuilder::value)
    }

    /// Blocks.
    fn splits(&self, entries: Vec<Entry>, run: &SourceContext<Records>) -> Result<Vec<FileSplit>> {
        let (mut splits, mut with_statistics) = (Vec::new(), Vec::new());
        // A later part of one file may begin after the next file does.
        let by_names = run.has_watermarks() && self.files.time_ordered;
        let mut files: Vec<_> =
            entries.into_iter().filter(|entry| entry.size > 0).map(|entry| (entry, Kind::Text)).collect();
        let tell = |(entry, kind): &mut (Entry, Kind)| {
            kind_of(&self.files.store, entry, &self.files.read).map(|own| *kind = own)
        };
        self.files.store.in_parallel(files.iter_mut(), || Ok(tell))?;
        for (entry, kind) in files {
            let name = self.files.store.name(&entry.path);
            let is_splittable = kind.is_splittable() && !is_compressed(&name) && !by_names;
            let parts = if is_splittable { entry.size.div_ceil(self.files.split_size) } else { 1 };
            let start = |part| if part == parts { u64::MAX } else { entry.size / parts * part };
            splits.extend((0..parts).map(|part| FileSplit::new(entry.clone(), start(part)..start(part + 1))));
            with_statistics.resize(splits.len(), matches!(kind, Kind::Parquet));
        }
        splits.iter_mut().for_each(|split| split.is_ordered = by_names);
        if run.has_watermarks() && !by_names {
            let date = |(split, has_statistics): (&mut FileSplit, bool)| {
                let request = Request { part: split.part.clone(), ..Request::whole(&self.files.read, run.schema()) };
                match has_statistics.then(|| FileReader::open(&self.files.store, &split.entry, &request)) {
                    Some(Err(error)) if error.kind() == ErrorKind::Unavailable => return Err(error),
                    // A bad file is its reader's to report.
                    file => split.least_time = file.and_then(|file| file.ok()?.least_time(run.schema())),
                }
                Ok(())
            };
            self.files.store.in_parallel(splits.iter_mut().zip(with_statistics), || Ok(date))?;
            if splits.iter().any(|split| split.least_time.is_none()) && run.schema().notes().is_new("undated files") {
                tracing::warn!(
                    "files that do not give their least time never move the watermark; if their names and rows are in time order, set `time_ordered`"
                );
            }
        }
        Ok(splits)
    }

    fn plan(&self, run: &SourceContext<Records>) -> Result<FileEnumerator> {
        let (mut enumerator, schema) = (FileEnumerator::new(self.clone(), run.clone())?, run.schema());
        if self.live.as_ref().is_some_and(|live| live.only().is_some()) {
            return Err(Error::config(
                "plain files are read whole, so the Kafka source after them cannot have `partitions`",
            )
            .with_help("use type = \"archive\", which then reads only those partitions"));
        }
        if let Some(live) = self.live.as_deref().filter(|_| run.has_watermarks()) {
            let oldest = |partition| (as_time(live.times_from(&partition, None, run)), partition);
            enumerator.live_times =
                live.partitions()?.into_iter().map(oldest).map(|(time, partition)| (partition, time)).collect();
        }
        let Files { store, read, listed, .. } = &*self.files;
        let sampled = listed.lock().unwrap_or_else(PoisonError::into_inner).take();
        let listing::Listing { entries, table, lost } = sampled.map_or_else(|| self.files.list(), Ok)?;
        if let Some((pin, _)) = &table {
            enumerator.keep_to(pin)?;
        }
        if self.files.watch.is_some() {
            if entries.is_empty() && !schema.has_declared_format() && !schema.is_decoded() {
                tracing::warn!(
                    "{} is empty, so values are bytes; to decode them, declare value.fields",
                    store.name("")
                );
            }
            return Ok(enumerator);
        }
        // Where rows have offsets, the judge says what a missing file means.
        if self.ending != Ending::Offsets {
            store.refuse_lost(lost)?;
        }
        if let Ending::Before(at) = self.ending
            && at > chrono::Utc::now().timestamp_millis()
        {
            return Err(Error::handoff(format!(
                "handoff.at is {}, in the future, so Kafka's records until then would be lost",
                show_millis(at)
            ))
            .with_help("set it to the time of the export, and mind the time zone"));
        }
        let splits = self.splits(entries, run)?;
        match splits.first() {
            None => tracing::warn!("there are no files to read in {}", self.files.identity),
            // Better now than after the whole backfill.
            Some(first) if self.ending == Ending::Offsets => {
                let file = FileReader::open(store, &first.entry, &Request::whole(read, schema))?;
                if file.has(Role::Offset) == Some(false) {
                    let message =
                        format!("{} has no `partition` and `offset` columns, so Kafka's start is unknown", file.name());
                    return Err(Error::handoff(message)
                        .with_help(crate::Layout::suggest(file.name()).unwrap_or(NO_OFFSETS.into())));
                }
                if !file.has_partitions() {
                    let message = format!("{} has offsets but no partition, so Kafka's start is unknown", file.name());
                    return Err(Error::handoff(message).with_help(NO_PARTITION));
                }
            }
            Some(_) => {}
        }
        enumerator.extend(splits).map(|()| enumerator)
    }

    /// Lets restored or newly archived files close a gap. If a file has gone, a new one may hold its rows.
    /// A table keeps to its snapshot.
    fn add_new_files(&self, enumerator: &mut FileEnumerator, run: &SourceContext<Records>) -> Result<()> {
        if let Some(pin) = enumerator.pin()? {
            return self.files.return_to(pin);
        }
        let Some(mut known) = enumerator.known_paths()? else { return Ok(()) };
        let mut entries = match self.files.store.list() {
            Err(error) if error.kind() != ErrorKind::Unavailable => return Ok(()),
            listed => listed?,
        };
        entries.retain(|entry| !known.remove(&entry.path));
        match known.first() {
            None => enumerator.extend(self.splits(entries, run)?),
            Some(gone) if !entries.is_empty() => {
                tracing::warn!(
                    "leaving out {} new files, because {} has gone and they may hold its rows",
                    entries.len(),
                    self.files.store.name(gone)
                );
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }
}

impl Source for FileSource {
    type Batch = Records;
    type Split = FileSplit;
    type Start = FileStart;
    type Enumerator = FileEnumerator;
    type Reader = SourceReaderBase<FileSplit, Records>;

    fn identity(&self) -> String {
        let (files, field) =
            (self.files.read.qualify(&self.files.identity), self.time_field.as_deref().unwrap_or("timestamp"));
        match self.ending {
            _ if self.files.watch.is_some() => format!("watched files {files}"),
            Ending::Before(at) => format!("files {files} with `{field}` before {}", show_millis(at)),
            Ending::Newest => format!("files {files} up to their newest `{field}`"),
            Ending::Open | Ending::Offsets => format!("files {files}"),
        }
    }

    fn boundedness(&self) -> Boundedness {
        if self.files.watch.is_some() { Boundedness::Unbounded } else { Boundedness::Bounded }
    }

    fn origin(&self) -> String {
        format!("{} in {}", self.identity(), self.files.store.origin())
    }

    fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        self.files.store.avoid(output, job)
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        schema.declare_files(self.files.read.encodes, self.files.value.as_ref())
    }

    async fn prepare(&self, schema: &mut RecordSchema) -> Result<()> {
        if schema.is_open() {
            let (files, mut sampled) = (self.files.clone(), schema.clone());
            *schema = unblock(move || {
                let listing = files.list()?;
                sample_files(&files.store, &Vec::from_iter(&listing.entries), &files.read, &mut sampled, None)?;
                if let Some((_, columns)) = listing.table.as_ref().filter(|_| sampled.is_open()) {
                    sample_columns(columns, &files.read, &mut sampled)?;
                }
                *files.listed.lock().unwrap_or_else(PoisonError::into_inner) = Some(listing);
                Ok(sampled)
            })
            .await?;
        }
        Ok(())
    }

    async fn create_enumerator(
        &self,
        start: Option<FileStart>,
        context: &SourceContext<Records>,
    ) -> Result<FileEnumerator> {
        let (source, run) = (self.clone(), context.clone());
        let mut enumerator = context.executor().spawn_blocking(move || source.plan(&run)).await?;
        enumerator.earlier = start.unwrap_or_default();
        Ok(enumerator)
    }

    async fn restore_enumerator(&self, state: FileState, context: &SourceContext<Records>) -> Result<FileEnumerator> {
        let (source, run) = (self.clone(), context.clone());
        let mut enumerator = FileEnumerator::restore(source.clone(), run.clone(), state)?;
        context
            .executor()
            .spawn_blocking(move || source.add_new_files(&mut enumerator, &run).map(|()| enumerator))
            .await
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(reader::FileSplitReader::new(self.clone(), context)?))
    }
}
