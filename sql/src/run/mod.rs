//! Runs a plan as a source, so that streams, checkpoints and sinks work as they do for any other.

mod batch;
mod continuous;
mod inputs;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use hybrid_source::{Backlog, CheckpointStore, Executor, Result, Versioned};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
pub(crate) use source::Output;
pub use source::QuerySource;

use crate::plan::{Plan, Work};
use crate::{Changes, operators};

/// Counts of a running query. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    records: AtomicU64,
    late_rows: AtomicU64,
    skipped: AtomicU64,
    state_bytes: AtomicU64,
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

    /// How many bad records `value.on_error` has let a continuous query skip in this run.
    pub fn skipped(&self) -> u64 {
        self.0.skipped.load(Ordering::Relaxed)
    }

    /// Roughly how large the state is.
    pub fn state_bytes(&self) -> u64 {
        self.0.state_bytes.load(Ordering::Relaxed)
    }
}

/// What a checkpoint keeps of a query.
#[derive(Default, Serialize, Deserialize)]
pub struct QueryState {
    /// A checkpoint of each scan.
    positions: Vec<ByteBuf>,
    /// The layout and the state of each operator that has one.
    operators: Vec<(String, operators::State)>,
    /// A query in batch has given its result.
    is_delivered: bool,
}

impl Versioned for QueryState {
    const KIND: &'static str = "sql-query";
}

/// Its state covers exactly the changes that it has given.
trait Engine: Send {
    fn poll_changes(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Changes>>>;
    fn snapshot(&self) -> Result<QueryState>;
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }
}

/// What the stream that runs a query lends to the streams of its tables.
struct Host {
    executor: Executor,
    cache: Option<CheckpointStore>,
}

async fn open(plan: Arc<Plan>, state: Option<QueryState>, host: Host, progress: Progress) -> Result<Box<dyn Engine>> {
    Ok(match plan.work {
        Work::Continuous { .. } => Box::new(continuous::Continuous::open(plan, state, host, progress).await?),
        Work::Batch(..) => Box::new(batch::InBatch::open(plan, state, &host.executor)),
    })
}
