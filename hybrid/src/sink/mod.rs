//! Output that commits in two phases, together with the source's positions.

mod boxed;
mod journal;
mod pipeline;
mod session;
mod transform;

use std::sync::Arc;
use std::time::Duration;

pub use boxed::BoxSink;
use futures::future::BoxFuture;
pub use journal::SinkCheckpoint;
pub use pipeline::{Pipeline, PipelineEvent};
pub use transform::apply_transform;

use crate::{Batch, Coverage, Encoded, Error, Executor, Result, SourceContext, StateFile, Versioned};

/// Output that stays hidden until it is committed. A [`Pipeline`] makes the calls, one at a time.
///
/// | When | Calls, in order |
/// |---|---|
/// | A run starts | `check`, `is_ahead`, `open`, `is_ahead` again, `recover` if a commit is in doubt, and then a checkpoint with no records |
/// | Records come | `write` |
/// | A checkpoint | `cover`; `prepare`; the state is saved with the source's positions; `commit` |
/// | Any call fails | `abort`; then, if it was [`Unavailable`](crate::ErrorKind::Unavailable), all from `open` again |
///
/// The process may die at any point, and an earlier run may still be alive. That run can save
/// nothing more, but it may yet try to commit what it has saved.
///
/// ```
/// use std::collections::BTreeMap;
///
/// use hybrid_source::{Result, Sink, SinkContext, Versioned};
///
/// /// A commit that is repeated writes the same page again.
/// #[derive(Default)]
/// struct Book {
///     pages: BTreeMap<u64, Vec<String>>,
///     open: Page,
/// }
///
/// #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
/// struct Page {
///     number: u64,
///     lines: Vec<String>,
/// }
///
/// impl Versioned for Page {
///     const KIND: &'static str = "page";
/// }
///
/// impl Sink for Book {
///     type Batch = Vec<String>;
///     type State = Page;
///
///     fn identity(&self) -> String {
///         "book".into()
///     }
///
///     async fn open(&mut self, last: Option<&Page>, _: &SinkContext<Vec<String>>) -> Result<()> {
///         self.open = Page { number: last.map_or(0, |page| page.number + 1), lines: Vec::new() };
///         Ok(())
///     }
///
///     async fn write(&mut self, lines: Vec<String>) -> Result<()> {
///         self.open.lines.extend(lines);
///         Ok(())
///     }
///
///     async fn prepare(&mut self) -> Result<Page> {
///         let next = Page { number: self.open.number + 1, lines: Vec::new() };
///         Ok(std::mem::replace(&mut self.open, next))
///     }
///
///     async fn commit(&mut self, page: &Page) -> Result<()> {
///         self.pages.insert(page.number, page.lines.clone());
///         Ok(())
///     }
/// }
/// ```
pub trait Sink: Send + 'static {
    /// What it writes.
    type Batch: Batch;
    /// What a later run needs to commit the prepared output, or to learn whether it was committed.
    type State: Versioned;

    /// Names the output, such as `files out/orders`. A checkpoint made under another identity is
    /// refused, so leave out whatever may change between runs, and all secrets.
    fn identity(&self) -> String;

    /// The time between checkpoints that suits it, for a run that sets none. `None` stands for 10 seconds.
    fn default_interval(&self) -> Option<Duration> {
        None
    }

    /// Fails early if the output cannot be used. An earlier run is not fenced yet, so change nothing.
    fn check(&mut self, _context: &SinkContext<Self::Batch>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Where it writes, for [`Source::avoid`](crate::Source::avoid). It is asked after `check`.
    fn address(&self) -> Option<Address> {
        None
    }

    /// Why the output is past `last`, the state in the checkpoint, if it is. That happens where a
    /// checkpoint was lost or restored from a backup, and going on would repeat records. Change nothing.
    fn is_ahead(
        &mut self,
        _last: Option<&Self::State>,
        _context: &SinkContext<Self::Batch>,
    ) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// Ends if the sink finds between its calls that it cannot go on, as when its broker has died. The error is
    /// treated as that of a call. It is asked for once after each `open`.
    fn failure(&mut self) -> BoxFuture<'static, Error> {
        Box::pin(std::future::pending())
    }

    /// Forgets anything unprepared, and gets ready to write. `last` is the state in the checkpoint.
    fn open(
        &mut self,
        last: Option<&Self::State>,
        context: &SinkContext<Self::Batch>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Settles a state that was saved and may not have been committed. The default commits it, which
    /// suits a sink whose commit is safe to repeat.
    fn recover(&mut self, prepared: &Self::State) -> impl Future<Output = Result<Recovery>> + Send {
        async { self.commit(prepared).await.map(|()| Recovery::Committed) }
    }

    /// Takes records, in order. It may work on them in the background until the next `prepare`.
    fn write(&mut self, batch: Self::Batch) -> impl Future<Output = Result<()>> + Send;

    /// Tells it which offsets the output will be complete for, once the next `prepare` is committed. A transform
    /// may drop records, so with one there is no such call.
    fn cover(&mut self, _coverage: Vec<Coverage>) {}

    /// Makes all that was written since the last call durable, and still hidden.
    fn prepare(&mut self) -> impl Future<Output = Result<Self::State>> + Send;

    /// The files that the state from the last `prepare` names. They are saved with it, each once, and come back in
    /// [`SinkContext::files`].
    fn files(&self) -> Vec<StateFile> {
        Vec::new()
    }

    /// Shows what was prepared. Its state is saved by now.
    fn commit(&mut self, prepared: &Self::State) -> impl Future<Output = Result<()>> + Send;

    /// Tidies up after a failure, if it can. Whatever was prepared may have been saved, so keep
    /// that, unless [`recover`](Self::recover) will say that it was rolled back.
    fn abort(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Only a sink that wraps another has a use for these two.
    #[doc(hidden)]
    fn store_state(state: &Self::State) -> Result<Encoded> {
        Ok(Encoded::new(state)?)
    }

    #[doc(hidden)]
    fn load_state(stored: &Encoded) -> Result<Self::State> {
        Ok(stored.decode()?)
    }
}

/// Where a sink writes, in words that a source of the same kind knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// The cluster, bucket or disk.
    pub system: String,
    /// The topic, or the path of a file such as it writes.
    pub path: String,
}

impl Address {
    /// The error of a source that would read the job's own output at `place`.
    pub fn refusal(place: impl std::fmt::Display) -> Error {
        Error::config(format!("the job would read its own output: its sink writes to {place}"))
            .with_help("give the sink a folder or a topic that no source of the job reads")
    }
}

/// What became of output that was prepared.
#[derive(Debug)]
#[non_exhaustive]
pub enum Recovery {
    /// All of it shows now. The job goes on after it.
    Committed,
    /// None of it will ever show. The job reads those records again.
    RolledBack,
    /// The sink cannot tell, for this reason. The job stops, unless the user asked for this
    /// checkpoint [by number](crate::SourceStreamBuilder::from_checkpoint); then it reads them again.
    Unknown(Error),
}

/// What a sink may know of the run that it is part of.
pub struct SinkContext<B: Batch> {
    run: SourceContext<B>,
    source: Arc<str>,
    interval: Duration,
    job: u128,
    is_new: bool,
    has_transform: bool,
    claim: u64,
    files: Arc<[StateFile]>,
}

impl<B: Batch> SinkContext<B> {
    /// The schema that the sources agreed on.
    pub fn schema(&self) -> &B::Schema {
        self.run.schema()
    }

    /// Whether batches pass through a [transform](Pipeline::transform), and so may have another schema.
    pub fn has_transform(&self) -> bool {
        self.has_transform
    }

    /// The run's spawner and clock.
    pub fn executor(&self) -> &Executor {
        self.run.executor()
    }

    /// How many batches to work on at once.
    pub fn parallelism(&self) -> usize {
        self.run.parallelism()
    }

    /// The source's [origin](crate::Source::origin). A job that has lost its checkpoint still has this.
    pub fn source_origin(&self) -> &str {
        &self.source
    }

    /// The time between checkpoints.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// A random number that all runs of the job share, from its first checkpoint on.
    pub fn job(&self) -> u128 {
        self.job
    }

    /// Whether the job has saved no checkpoint yet, and so has no output.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// At `open`, the files of the checkpoint, among which are [the sink's own](Sink::files).
    pub fn files(&self) -> &[StateFile] {
        &self.files
    }

    /// A number that is higher at each `open` of the job, in any process. It is 0 in `check`.
    pub fn claim(&self) -> u64 {
        self.claim
    }
}

impl<B: Batch> Clone for SinkContext<B> {
    fn clone(&self) -> Self {
        Self { run: self.run.clone(), source: self.source.clone(), files: self.files.clone(), ..*self }
    }
}
