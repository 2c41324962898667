//! The files sink.

mod audit;
mod builder;
mod columns;
mod encode;
mod folder;
mod gathering;
mod indexing;
mod names;
mod rebuild;
mod staging;
mod state;
mod time_folders;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
pub use audit::DamagedFile;
pub use builder::FileSinkBuilder;
use columns::Columns;
use encode::{Chunk, Format};
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use gathering::Gathering;
use hybrid_source::{Address, Coverage, Error, ErrorKind, Recovery, Result, Sink, SinkContext, Task};
use hybrid_source_records::{Records, ValueOptions};
use names::Number;
pub(crate) use names::is_named_by_the_sink;
use staging::Staging;
pub use state::FileSinkState;
pub use time_folders::TimeFolders;

use crate::index::Shares;
use crate::{FileSource, ReadOptions};

/// Each checkpoint ends a file, so a quiet topic makes at most 288 a day.
const INTERVAL: Duration = Duration::from_secs(300);

/// Writes Parquet or JSON lines, each record once. A file has a hidden name until its checkpoint is
/// saved, by default every five minutes and at a clean stop. The folder is an archive with [`Layout::columns`](crate::Layout::columns), whose index shows
/// that nothing is missing from it.
///
/// ```
/// use hybrid_source_connectors::{FileSink, TimeFolders};
///
/// let sink = FileSink::builder("lake/orders").partition_by(TimeFolders::Date).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct FileSink {
    settings: Arc<Settings>,
    run: Option<Run>,
}

struct Settings {
    place: folder::Place,
    format: Format,
    roll: u64,
    folders: Option<TimeFolders>,
    columns: Columns,
}

struct Run {
    context: SinkContext<Records>,
    settings: Arc<Settings>,
    /// Of the records, and of the files. After a transform, only the first batch shows them.
    schemas: (Option<SchemaRef>, SchemaRef),
    gathered: Gathering,
    encoding: FuturesOrdered<Task<(String, Chunk, Shares)>>,
    coverage: Vec<Coverage>,
    staging: Arc<Mutex<Staging>>,
}

impl FileSink {
    /// `url` is a local folder, or a prefix under `s3://`, `gs://` or `az://`.
    pub fn builder(url: impl Into<String>) -> FileSinkBuilder {
        FileSinkBuilder::new(url.into())
    }

    /// A function that gives a new sink with these settings, for each run.
    pub fn into_maker(self) -> impl Fn() -> Self + Send + Sync {
        let settings = self.settings;
        move || Self { settings: settings.clone(), run: None }
    }

    /// Whether it can write records of this schema.
    pub fn check_schema(&self, schema: &hybrid_source_records::RecordSchema) -> Result<()> {
        columns::schema(schema.to_arrow(), &self.settings).map(drop)
    }

    /// Whether its files have only the fields of values.
    pub fn writes_values_only(&self) -> bool {
        self.settings.columns == Columns::Fields
    }

    /// The names in its folders' `name=value`.
    pub fn folder_keys(&self) -> &'static [&'static str] {
        self.settings.folders.map_or(&[], TimeFolders::keys)
    }

    /// Whether all the files that a checkpoint has prepared are shown by now. Blocks.
    pub fn has_shown(&self, prepared: &FileSinkState) -> Result<bool> {
        let Some(last) = prepared.files.last().and_then(|name| Number::of(name)) else { return Ok(true) };
        let place = &self.settings.place;
        Ok(place.may_exist() && place.open()?.last_commit()? >= Some(folder::Commit { last, is_shown: true }))
    }

    /// A source of the files that it has committed. `None` if there are none. Blocks.
    pub fn committed_files(&self, value: ValueOptions) -> Result<Option<FileSource>> {
        let (place, is_shown) =
            (&self.settings.place, |file: &String| !file.split('/').any(|part| part.starts_with(['.', '_'])));
        if !place.may_exist() || !place.open()?.list()?.iter().any(is_shown) {
            return Ok(None);
        }
        let mut read = ReadOptions::new();
        if self.writes_values_only() {
            // A field may be named as a record's own columns are.
            let roles = ["topic", "partition", "offset", "timestamp", "key", "value", "headers"];
            read = roles.into_iter().fold(read, |read, role| read.column(role, ""));
        }
        let mut builder = FileSource::builder("").read(read).value(value);
        builder.location = place.location.clone();
        builder.build().map(Some)
    }

    fn run(&mut self) -> Result<&mut Run> {
        self.run.as_mut().ok_or_else(|| Error::new(ErrorKind::Bug, "the files sink was used before it was opened"))
    }
}

impl Run {
    fn stage<T: Send + 'static>(&self, work: impl FnOnce(&mut Staging) -> Result<T> + Send + 'static) -> Task<T> {
        let staging = self.staging.clone();
        self.context
            .executor()
            .spawn_blocking(move || work(&mut staging.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Brings a batch to the schema of the open files, or else begins new files with its own.
    async fn admit(&mut self, batch: Records) -> Result<Records> {
        if Some(batch.as_arrow().schema_ref()) == self.schemas.0.as_ref() {
            return Ok(batch);
        }
        let schema = self.context.schema();
        // Readers grow at different moments, so batches from before that still come for a while. And a transform
        // may guess a narrower type for one batch.
        let wider = match &self.schemas.0 {
            _ if !self.context.has_transform() => batch.widened_to(&schema.value_fields(), schema)?,
            Some(known) => batch.in_types_of(known.field(columns::VALUE).data_type())?,
            None if self.settings.columns != Columns::Nested && !batch.values().data_type().is_nested() => {
                batch.in_types_of(schema.to_arrow().field(columns::VALUE).data_type())?
            }
            None => None,
        };
        let batch = wider.unwrap_or(batch);
        let own = batch.as_arrow().schema();
        if Some(&own) != self.schemas.0.as_ref() {
            let files = columns::schema(own.clone(), &self.settings)?;
            self.flush().await?;
            self.schemas = (Some(own), files.clone());
            self.stage(|staging| staging.change_schema(files)).await?;
        }
        Ok(batch)
    }

    async fn flush(&mut self) -> Result<()> {
        self.encode_gathered().await?;
        self.append_down_to(0).await
    }

    async fn encode_gathered(&mut self) -> Result<()> {
        for portion in std::mem::take(&mut self.gathered).into_portions(self.settings.folders) {
            let (format, columns, files) = (self.settings.format, self.settings.columns, self.schemas.1.clone());
            let schema = self.context.schema().clone();
            let encode = move || {
                let (subfolder, batches) = (portion.subfolder.clone(), portion.into_records(&schema)?);
                let mut shares = Shares::default();
                batches.iter().for_each(|batch| shares.add(batch));
                Ok((subfolder, format.encode(&files, columns, batches)?, shares))
            };
            self.encoding.push_back(self.context.executor().spawn_blocking(encode));
            self.append_down_to(self.context.parallelism().min(crate::cores())).await?;
        }
        Ok(())
    }

    async fn append_down_to(&mut self, chunks: usize) -> Result<()> {
        while self.encoding.len() > chunks {
            let Some((subfolder, chunk, shares)) = self.encoding.next().await.transpose()? else { break };
            self.stage(|staging| staging.append(subfolder, chunk, shares)).await?;
        }
        Ok(())
    }
}

impl Sink for FileSink {
    type Batch = Records;
    type State = FileSinkState;

    fn identity(&self) -> String {
        format!("files {}", self.settings.place.name)
    }

    fn default_interval(&self) -> Option<Duration> {
        Some(INTERVAL)
    }

    async fn check(&mut self, context: &SinkContext<Records>) -> Result<()> {
        if !context.has_transform() {
            self.check_schema(context.schema())?;
        }
        let (place, job, is_new) = (self.settings.place.clone(), context.job(), context.is_new());
        let check =
            move || if place.may_exist() { place.open()?.check_owner(job, is_new) } else { place.check_can_be_made() };
        context.executor().spawn_blocking(check).await
    }

    fn address(&self) -> Option<Address> {
        let now = chrono::Utc::now().timestamp_millis();
        let subfolder = self.settings.folders.map(|folders| folders.name(Some(now))).unwrap_or_default();
        let file = format!("{subfolder}{}.{}", Number::default(), self.settings.format.extension());
        Some(self.settings.place.address_of(&file))
    }

    /// A job with no checkpoint has been refused by `check` if the folder has files.
    async fn is_ahead(
        &mut self,
        last: Option<&FileSinkState>,
        context: &SinkContext<Records>,
    ) -> Result<Option<String>> {
        let (Some(state), place) = (last, self.settings.place.clone()) else { return Ok(None) };
        if self.run.is_none() && state.last.is_some_and(|last| last != Number::default()) {
            let (place, job) = (place.clone(), context.job());
            context.executor().spawn_blocking(move || place.require_owner(job)).await?;
        }
        let committed = match &self.run {
            Some(run) => run.stage(|staging| Ok(staging.committed)).await?,
            None if place.may_exist() => context.executor().spawn_blocking(move || place.open()?.last_commit()).await?,
            None => None,
        };
        let is_later = |file: &Number| match state.last {
            Some(last) => *file > last,
            // An earlier run has a lower claim, unless the checkpoints were put back.
            None => self.run.is_some() && file.claim >= context.claim(),
        };
        let name = &self.settings.place.name;
        Ok(committed
            .map(|commit| commit.last)
            .filter(is_later)
            .map(|file| format!("{name} has a commit up to the file {file}, which is later than the checkpoint")))
    }

    async fn open(&mut self, last: Option<&FileSinkState>, context: &SinkContext<Records>) -> Result<()> {
        let records = (!context.has_transform()).then(|| context.schema().to_arrow());
        let schema = match &records {
            Some(records) => columns::schema(records.clone(), &self.settings)?,
            None => Arc::new(Schema::empty()),
        };
        let (settings, files, last, run) = (self.settings.clone(), schema.clone(), last.cloned(), context.clone());
        let open = move || Staging::open(settings, files, last, run.job(), run.claim());
        let staging = context.executor().spawn_blocking(open).await?;
        self.run = Some(Run {
            context: context.clone(),
            settings: self.settings.clone(),
            schemas: (records, schema),
            gathered: Gathering::default(),
            encoding: FuturesOrdered::new(),
            coverage: Vec::new(),
            staging: Arc::new(Mutex::new(staging)),
        });
        Ok(())
    }

    async fn recover(&mut self, prepared: &FileSinkState) -> Result<Recovery> {
        let prepared = prepared.clone();
        self.run()?.stage(move |staging| staging.publish(&prepared)).await
    }

    async fn write(&mut self, batch: Records) -> Result<()> {
        let (folders, limit) = (self.settings.folders, self.settings.format.chunk_size().min(self.settings.roll));
        let run = self.run()?;
        let batch = run.admit(batch).await?;
        if run.settings.columns == Columns::Fields
            && batch.values().null_count() > 0
            && run.context.schema().notes().is_new("flat tombstones")
        {
            tracing::warn!("the sink's `values_only` writes a tombstone as a row whose fields are all null");
        }
        run.gathered.add(batch, folders);
        if run.gathered.fills(limit) {
            run.encode_gathered().await?;
        }
        Ok(())
    }

    fn cover(&mut self, coverage: Vec<Coverage>) {
        if let Some(run) = &mut self.run {
            run.coverage = coverage;
        }
    }

    async fn prepare(&mut self) -> Result<FileSinkState> {
        let run = self.run()?;
        run.flush().await?;
        let coverage = std::mem::take(&mut run.coverage);
        let may_lack_records = run.context.has_transform() || run.context.schema().skipped() > 0;
        run.stage(move |staging| staging.prepare(coverage, may_lack_records)).await
    }

    async fn commit(&mut self, prepared: &FileSinkState) -> Result<()> {
        self.run()?.stage(Staging::tidy_once).await?;
        match self.recover(prepared).await? {
            Recovery::Unknown(error) => Err(error),
            _ => Ok(()),
        }
    }

    async fn abort(&mut self) {
        let Some(run) = self.run.take() else { return };
        if let Err(error) = run.stage(Staging::discard).await {
            tracing::debug!("{}; the next run removes it", error.message());
        }
    }
}
