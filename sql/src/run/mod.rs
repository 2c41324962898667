//! Runs a plan as a source, so that streams, checkpoints and sinks work as they do for any other.

mod batch;
mod continuous;
mod first_version;
mod inputs;
mod last_rows;
mod pipeline;
mod source;
mod stored;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use hybrid_source::{Backlog, CheckpointStore, Executor, Result, StateFile};
use hybrid_source_connectors::job::run::Intake;
pub(crate) use last_rows::last_rows;
pub(crate) use source::Output;
pub use source::QuerySource;
use stored::{QueryState, Saved};

use crate::Changes;
use crate::operators::Setup;
use crate::plan::{Plan, Work};
use crate::settings::Settings;
use crate::state::Scratch;

/// Counts of a running query. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    records: AtomicU64,
    late_rows: AtomicU64,
    skipped: AtomicU64,
    state_bytes: AtomicU64,
    watermark: Mutex<Option<i64>>,
}

impl Progress {
    /// How many records a continuous query has read in this run.
    pub fn records(&self) -> u64 {
        self.0.records.load(Ordering::Relaxed)
    }

    /// How often a row was left out of a window that had closed, in all runs.
    pub fn late_rows(&self) -> u64 {
        self.0.late_rows.load(Ordering::Relaxed)
    }

    /// How many bad records, and rows whose expressions failed, `value.on_error` has let a continuous query skip in this run.
    pub fn skipped(&self) -> u64 {
        self.0.skipped.load(Ordering::Relaxed)
    }

    /// Roughly how large the state is.
    pub fn state_bytes(&self) -> u64 {
        self.0.state_bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn intake(&self) -> Intake {
        let watermark = *self.0.watermark.lock().unwrap_or_else(PoisonError::into_inner);
        Intake {
            records: self.records(),
            skipped: self.skipped(),
            late: self.late_rows(),
            watermark,
            state_bytes: self.state_bytes(),
        }
    }
}

/// Its state covers exactly the changes that it has given.
trait Engine: Send {
    fn poll_changes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Changes>>>;
    /// It adds the files that the result names.
    fn snapshot(&mut self, files: &mut Vec<StateFile>) -> Result<Saved>;
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }
}

/// What the stream that runs a query lends to the streams of its tables.
struct Host {
    executor: Executor,
    cache: Option<CheckpointStore>,
    /// Those of the checkpoint.
    files: Vec<StateFile>,
}

/// On the disk of the checkpoints if it can be, since a temporary folder may be small, or in memory.
fn scratch(settings: &Settings, checkpoints: Option<&CheckpointStore>) -> Scratch {
    let beside = checkpoints.and_then(CheckpointStore::local_folder).map(Into::into);
    Scratch(Arc::new(settings.folder.clone().or(beside).unwrap_or_else(std::env::temp_dir)))
}

async fn open(plan: Arc<Plan>, state: Option<QueryState>, host: Host, progress: Progress) -> Result<Box<dyn Engine>> {
    let is_delivered = state.as_ref().map_or(Ok(false), QueryState::is_delivered)?;
    if is_delivered || matches!(plan.work, Work::Batch(..)) {
        return Ok(Box::new(batch::InBatch::open(plan, is_delivered, &host.executor)));
    }
    let settings = &plan.session.settings;
    let (setup, mut files) =
        (Setup { scratch: scratch(settings, host.cache.as_ref()), parallelism: settings.parallelism }, Vec::new());
    for file in &host.files {
        files.push(file.open(&setup.scratch.0).await?);
    }
    // A batch that has given nothing has no tables.
    let state = state.filter(|state| !state.0.tables.is_empty());
    let resumed = state.map(|state| state.resumed(&plan, &files, &setup.scratch)).transpose()?;
    Ok(Box::new(continuous::Continuous::open(plan, resumed, &setup, host, progress).await?))
}
