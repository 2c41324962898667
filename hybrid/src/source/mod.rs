//! The traits that a connector implements.

mod batch;
mod coverage;
mod enumerator;
mod event;
mod reader;
mod split;

use std::sync::Arc;

pub use batch::Batch;
pub use coverage::Coverage;
pub use enumerator::{BackgroundCall, Callback, EnumeratorAction, EnumeratorContext, SplitEnumerator};
pub use event::SourceEvent;
pub use reader::{ReaderAction, ReaderContext, ReaderId, ReaderOutput, SourceReader};
pub use split::{Backlog, Split, SplitId};

use crate::{Address, CheckpointStore, Executor, Result, SourceStreamBuilder, StateFile, StoredSource, Watermarks};

/// Whether a source comes to an end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Boundedness {
    /// It ends, so another source may follow it.
    Bounded,
    /// It waits for more records for ever.
    Unbounded,
}

/// What a source's enumerator keeps in a checkpoint.
pub type StateOf<S> = <<S as Source>::Enumerator as SplitEnumerator>::State;

/// A kind of input: it makes one enumerator, which finds the work, and the readers that do it.
///
/// The async methods may do I/O, and must be safe to repeat. The types' [`Versioned`](crate::Versioned)
/// implementations are their serializers.
///
/// ```
/// use futures::TryStreamExt;
/// use hybrid_source::{Batch, Event, Result, Source};
///
/// async fn count(source: impl Source) -> Result<usize> {
///     let (mut stream, mut records) = (source.stream().start().await?, 0);
///     while let Some(event) = stream.try_next().await? {
///         if let Event::Batch(batch) = event {
///             records += batch.len();
///         }
///     }
///     Ok(records)
/// }
/// ```
pub trait Source: Sized + Send + Sync + 'static {
    /// What the readers emit.
    type Batch: Batch;
    /// A unit of work, with its position.
    type Split: Split;
    /// Where a switch function tells it to begin. Use `()` if there is no choice.
    type Start: Send + 'static;
    /// Finds splits and assigns them.
    type Enumerator: SplitEnumerator<Split = Self::Split>;
    /// Reads splits. Usually a [`SourceReaderBase`](crate::SourceReaderBase).
    type Reader: SourceReader<Split = Self::Split, Batch = Self::Batch>;

    /// Names the data, such as `kafka topic orders`. A checkpoint made under another identity is
    /// refused, so leave out whatever may change between runs, and all secrets.
    fn identity(&self) -> String;

    /// Whether it can go on from this state. An error says why not. By default, the identities must be equal.
    fn can_resume(&self, stored: &StoredSource) -> Result<bool> {
        Ok(stored.identity() == self.identity())
    }

    /// Whether it ends.
    fn boundedness(&self) -> Boundedness;

    /// Adds what the settings say to the schema that the whole chain shares. The schema comes from
    /// the checkpoint, if there is one. Every source declares before any prepares.
    fn declare(&self, _schema: &mut <Self::Batch as Batch>::Schema) -> Result<()> {
        Ok(())
    }

    /// Completes the schema from the data, and fails early if the source cannot be used. It runs at
    /// every start, for every source of a chain in order, even one that was read long ago.
    fn prepare(&self, _schema: &mut <Self::Batch as Batch>::Schema) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The identity, and what tells this data from data of the same name elsewhere, such as a cluster's id.
    /// It is asked after [`prepare`](Self::prepare), and no checkpoint holds it.
    fn origin(&self) -> String {
        self.identity()
    }

    /// Tells it where the sink of [this job](crate::SinkContext::job) writes, after [`prepare`](Self::prepare).
    /// If it would read there, it fails with [`Address::refusal`], now or as soon as it finds out.
    fn avoid(&self, _output: &Address, _job: u128) -> Result<()> {
        Ok(())
    }

    /// Makes the enumerator for a first read, from `start`, or else from the source's own settings.
    /// Resolve words such as "latest" to numbers here: the result is checkpointed before any read.
    fn create_enumerator(
        &self,
        start: Option<Self::Start>,
        context: &SourceContext<Self::Batch>,
    ) -> impl Future<Output = Result<Self::Enumerator>> + Send;

    /// Makes the enumerator from a checkpoint. The splits that readers held arrive afterwards,
    /// through [`SplitEnumerator::add_splits_back`].
    fn restore_enumerator(
        &self,
        state: StateOf<Self>,
        context: &SourceContext<Self::Batch>,
    ) -> impl Future<Output = Result<Self::Enumerator>> + Send;

    /// Makes a reader, without I/O.
    fn create_reader(&self, context: &SourceContext<Self::Batch>) -> Result<Self::Reader>;

    /// All records before these positions are safely out, so it may say so to others, as Kafka does
    /// to a consumer group. A call may be left out or repeated, so nothing exact may depend on it.
    fn notify_committed(&self, _positions: &StoredSource) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// What it has handed on without a gap, up to these positions. A sink may [record](crate::Sink::cover) that.
    fn coverage(&self, _positions: &StoredSource) -> Result<Vec<Coverage>> {
        Ok(Vec::new())
    }

    /// Begins to configure a run of this source.
    fn stream(self) -> SourceStreamBuilder<Self> {
        SourceStreamBuilder::new(self)
    }
}

/// What a source may know of the run that it is part of.
pub struct SourceContext<B: Batch> {
    schema: Arc<B::Schema>,
    executor: Executor,
    parallelism: usize,
    followed: bool,
    can_hand_back: bool,
    has_watermarks: bool,
    has_idleness: bool,
    cache: Option<CheckpointStore>,
    files: Vec<StateFile>,
}

impl<B: Batch> SourceContext<B> {
    /// The context of a source on its own.
    pub fn new(schema: B::Schema, executor: Executor, parallelism: usize) -> Self {
        Self {
            schema: Arc::new(schema),
            executor,
            parallelism,
            followed: false,
            can_hand_back: false,
            has_watermarks: false,
            has_idleness: false,
            cache: None,
            files: Vec::new(),
        }
    }

    /// The schema that all sources of the chain agreed on.
    pub fn schema(&self) -> &B::Schema {
        &self.schema
    }

    /// The run's spawner and clock.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The number of readers.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// Whether another source takes over when this one ends.
    pub fn is_followed(&self) -> bool {
        self.followed
    }

    /// Whether a reader's [lost position](crate::Error::position_lost) returns to the source before. If so, leave a
    /// start that has expired for the reader to report.
    pub fn can_hand_back(&self) -> bool {
        self.can_hand_back
    }

    /// Whether the run has [`Watermarks`], so that splits should advance together in time.
    pub fn has_watermarks(&self) -> bool {
        self.has_watermarks
    }

    /// Whether the watermark [goes on](Watermarks::idle_after) without a split that is silent.
    pub fn has_idleness(&self) -> bool {
        self.has_idleness
    }

    /// Where it may [keep](CheckpointStore::write_cache) what saves a later run some work.
    pub fn cache(&self) -> Option<&CheckpointStore> {
        self.cache.as_ref()
    }

    /// In a restore, the [files](SplitEnumerator::files) of the checkpoint.
    pub fn files(&self) -> &[StateFile] {
        &self.files
    }

    pub(crate) fn with_files(&self, files: Vec<StateFile>) -> Self {
        Self { files, ..self.clone() }
    }

    pub(crate) fn caching_in(self, cache: Option<CheckpointStore>) -> Self {
        Self { cache, ..self }
    }

    pub(crate) fn timed_by(self, watermarks: Option<&Watermarks<B>>) -> Self {
        let has_idleness = watermarks.is_some_and(|watermarks| watermarks.idle_after.is_some());
        Self { has_watermarks: watermarks.is_some(), has_idleness, ..self }
    }

    pub(crate) fn in_chain(&self, followed: bool, can_hand_back: bool) -> Self {
        Self { followed: self.followed || followed, can_hand_back: self.can_hand_back || can_hand_back, ..self.clone() }
    }
}

impl<B: Batch> Clone for SourceContext<B> {
    fn clone(&self) -> Self {
        Self {
            schema: self.schema.clone(),
            executor: self.executor.clone(),
            cache: self.cache.clone(),
            files: self.files.clone(),
            ..*self
        }
    }
}
