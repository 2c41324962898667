//! A query as a source with one split. Its enumerator's state is the query's, and one reader polls it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use hybrid_source::{
    Address, Backlog, Batch, Boundedness, Checkpoint, EnumeratorContext, Error, ErrorKind, ReaderContext, ReaderId,
    ReaderOutput, Result, Source, SourceContext, SourceReader, Split, SplitEnumerator, SplitId, StateFile,
    StoredSource, Versioned,
};
use serde::{Deserialize, Serialize};

use super::{Engine, Host, Progress, QueryState, open};
use crate::Changes;
use crate::plan::Plan;
use crate::table::Scan;

const SPLIT: &str = "query";

/// A running [`Query`](crate::Query), as the source of a stream.
pub struct QuerySource<B: Batch = Changes> {
    pub(crate) plan: Arc<Plan>,
    pub(crate) output: Arc<dyn Output<B>>,
    pub(crate) progress: Progress,
}

/// Turns a query's changes into what its consumer takes.
pub(crate) trait Output<B: Batch>: Send + Sync {
    /// What must not change between runs.
    fn identity(&self) -> String;

    /// Whether a row is replaced by its key, and so need not be repeated to be taken away.
    fn gives_upserts(&self) -> bool;

    fn declare(&self, _schema: &mut B::Schema) -> Result<()> {
        Ok(())
    }

    fn encode(&self, changes: Changes) -> Result<B>;
}

/// It is locked only by the driver's own calls.
#[derive(Clone)]
struct Shared(Arc<Mutex<Running>>);

struct Running {
    engine: Box<dyn Engine>,
    /// The engine's state covers changes that could not be encoded, so it must not be saved.
    lost: Option<Error>,
    /// Those that the last snapshot names.
    files: Vec<StateFile>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Running> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B: Batch> QuerySource<B> {
    fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.plan.graph().inputs.iter().map(|input| &input.scan)
    }

    async fn open(&self, state: Option<QueryState>, context: &SourceContext<B>) -> Result<QueryEnumerator> {
        let host = Host {
            executor: context.executor().clone(),
            cache: context.cache().cloned(),
            files: context.files().to_vec(),
        };
        let engine = open(self.plan.clone(), state, host, self.progress.clone()).await?;
        Ok(QueryEnumerator {
            running: Shared(Arc::new(Mutex::new(Running { engine, lost: None, files: Vec::new() }))),
            plan: self.plan.clone(),
            output: self.output.identity(),
            is_assigned: false,
        })
    }
}

impl<B: Batch> Source for QuerySource<B> {
    type Batch = B;
    type Split = QuerySplit;
    type Start = ();
    type Enumerator = QueryEnumerator;
    type Reader = QueryReader<B>;

    fn identity(&self) -> String {
        format!("sql {}{}", self.plan.identity, self.output.identity())
    }

    fn can_resume(&self, stored: &StoredSource) -> Result<bool> {
        let ran_in_batch = stored.identity().starts_with(&format!("sql in batch {}; over ", self.plan.identity));
        if stored.identity() == self.identity()
            || (ran_in_batch && stored.identity().ends_with(&self.output.identity()))
        {
            return Ok(true);
        }
        if stored.enumerator().kind() != QueryState::KIND {
            return Ok(false);
        }
        stored.enumerator().decode::<QueryState>()?.suits(&self.plan, &self.output.identity())
    }

    fn boundedness(&self) -> Boundedness {
        if self.plan.is_bounded { Boundedness::Bounded } else { Boundedness::Unbounded }
    }

    fn origin(&self) -> String {
        let tables: Vec<_> = self.scans().map(|scan| scan.source().origin()).collect();
        format!("{} of {}", self.identity(), tables.join(" and "))
    }

    fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        self.scans().try_for_each(|scan| scan.source().avoid(output, job))
    }

    fn declare(&self, schema: &mut B::Schema) -> Result<()> {
        self.output.declare(schema)
    }

    /// So that a run which cannot reach its tables does not fence one that can.
    async fn prepare(&self, _: &mut B::Schema) -> Result<()> {
        for scan in self.scans().collect::<Vec<_>>() {
            let mut schema = Default::default();
            let prepared =
                async { scan.source().declare(&mut schema).map(|()| scan.source())?.prepare(&mut schema).await };
            prepared.await.map_err(|error| error.context(format!("table `{}`", scan.name)))?;
        }
        Ok(())
    }

    async fn create_enumerator(&self, _: Option<()>, context: &SourceContext<B>) -> Result<QueryEnumerator> {
        self.open(None, context).await
    }

    async fn restore_enumerator(&self, state: QueryState, context: &SourceContext<B>) -> Result<QueryEnumerator> {
        if !self.output.gives_upserts() {
            state.check_retractions(&self.plan)?;
        }
        self.open(Some(state), context).await
    }

    fn create_reader(&self, _: &SourceContext<B>) -> Result<QueryReader<B>> {
        Ok(QueryReader { output: self.output.clone(), split: None, has_all_splits: false })
    }

    async fn notify_committed(&self, stored: &StoredSource) -> Result<()> {
        if !self.scans().any(|scan| scan.may_commit) {
            return Ok(());
        }
        let positions = stored.enumerator().decode::<QueryState>()?.0.tables;
        for (scan, (_, position)) in self.scans().zip(positions).collect::<Vec<_>>() {
            if let Some(own) = StoredSource::of(&Checkpoint::from_bytes(&position)?)? {
                scan.source().notify_committed(&own).await?;
            }
        }
        Ok(())
    }
}

/// Hands the running query to its reader.
#[derive(Clone, Serialize, Deserialize)]
pub struct QuerySplit {
    #[serde(skip)]
    running: Option<Shared>,
}

impl Versioned for QuerySplit {
    const KIND: &'static str = "sql-split";
}

impl Split for QuerySplit {
    fn id(&self) -> SplitId {
        SPLIT.into()
    }
}

pub struct QueryEnumerator {
    running: Shared,
    plan: Arc<Plan>,
    output: String,
    is_assigned: bool,
}

impl SplitEnumerator for QueryEnumerator {
    type Split = QuerySplit;
    type State = QueryState;

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if !std::mem::replace(&mut self.is_assigned, true) {
            context.assign(reader, [QuerySplit { running: Some(self.running.clone()) }]);
        }
        context.signal_no_more_splits(reader);
        Ok(())
    }

    fn add_splits_back(&mut self, _: Vec<QuerySplit>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.is_assigned = false;
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        (!self.is_assigned).then(|| SPLIT.into()).into_iter().collect()
    }

    fn snapshot(&self) -> Result<QueryState> {
        let Running { engine, lost, files } = &mut *self.running.lock();
        lost.clone().map_or(Ok(()), Err)?;
        files.clear();
        QueryState::of(&self.plan, self.output.clone(), engine.snapshot(files)?)
    }

    fn files(&self) -> Vec<StateFile> {
        std::mem::take(&mut self.running.lock().files)
    }

    fn backlog(&self) -> Backlog {
        self.running.lock().engine.backlog()
    }
}

pub struct QueryReader<B: Batch> {
    output: Arc<dyn Output<B>>,
    split: Option<QuerySplit>,
    has_all_splits: bool,
}

impl<B: Batch> SourceReader for QueryReader<B> {
    type Split = QuerySplit;
    type Batch = B;

    fn add_splits(&mut self, mut splits: Vec<QuerySplit>, _: &mut ReaderContext) -> Result<()> {
        self.split = splits.pop();
        Ok(())
    }

    fn notify_no_more_splits(&mut self, _: &mut ReaderContext) -> Result<()> {
        self.has_all_splits = true;
        Ok(())
    }

    fn poll_next(&mut self, cx: &mut Context<'_>, _: &mut ReaderContext) -> Poll<Result<ReaderOutput<QuerySplit, B>>> {
        let Some(split @ QuerySplit { running: Some(shared) }) = &self.split.clone() else {
            return if self.has_all_splits { Poll::Ready(Ok(ReaderOutput::End)) } else { Poll::Pending };
        };
        let mut running = shared.lock();
        Poll::Ready(Ok(match ready!(running.engine.poll_changes(cx)).map_err(final_error)? {
            Some(changes) => {
                let encoded = self.output.encode(changes).inspect_err(|error| running.lost = Some(error.clone()));
                ReaderOutput::Batch(split.id(), encoded.map_err(final_error)?)
            }
            None => ReaderOutput::SplitFinished(self.split.take().unwrap_or_else(|| split.clone())),
        }))
    }

    fn snapshot(&self) -> Result<Vec<QuerySplit>> {
        Ok(self.split.iter().cloned().collect())
    }
}

/// A table's own stream has been patient already, and the query cannot be restarted in place.
fn final_error(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable => error.help().into_iter().fold(Error::failed(error.message()), Error::with_help),
        _ => error,
    }
}
