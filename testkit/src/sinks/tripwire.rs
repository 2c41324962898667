//! Wraps a sink, to stop or fail its run at one point.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures::future::BoxFuture;
use hybrid_source::{Batch, Coverage, Encoded, Error, Recovery, Result, Sink, SinkContext, StateFile};

use crate::lock;

/// From `AfterWrite` to `AfterCommit`, only a checkpoint that has records counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Point {
    BeforeOpen,
    AfterOpen,
    AfterRecover,
    AfterWrite,
    AfterPrepare,
    BeforeCommit,
    AfterCommit,
    BeforeEmptyCommit,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BeforeOpen => "before `open`",
            Self::AfterOpen => "after `open`",
            Self::AfterRecover => "after `recover`",
            Self::AfterWrite => "after a `write`",
            Self::AfterPrepare => "between `prepare` and the save",
            Self::BeforeCommit => "between the save and `commit`",
            Self::AfterCommit => "after `commit`",
            Self::BeforeEmptyCommit => "before a `commit` with no records",
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Trip {
    pub(super) point: Point,
    /// So many commits with records come first.
    pub(super) after_commits: usize,
    /// The call is unavailable. Otherwise the run halts.
    pub(super) fails: bool,
}

/// What a run's source, its sink and the check share.
#[derive(Default)]
pub(super) struct Wire {
    pub(super) trip: Option<Trip>,
    pub(super) is_halted: bool,
    /// Every other commit has no records.
    pub(super) idles: bool,
    /// The records that this run has committed.
    pub(super) committed: i64,
    uncommitted: i64,
    commits: usize,
    /// The batches that the source may give before the next commit.
    permits: usize,
}

impl Wire {
    pub(super) fn take_permit(&mut self) -> bool {
        let has_one = self.permits > 0;
        self.permits -= usize::from(has_one);
        has_one
    }
}

pub(super) type SharedWire = Arc<Mutex<Wire>>;

pub(super) struct Tripwire<K> {
    pub(super) sink: K,
    pub(super) wire: SharedWire,
}

/// The check polls the run again once it has cleared `is_halted`, so nothing need wake it.
async fn pass(wire: &SharedWire, point: Point) -> Result<()> {
    {
        let wire = &mut *lock(wire);
        let is_due = |trip: &mut Trip| trip.point == point && wire.commits >= trip.after_commits;
        match wire.trip.take_if(is_due) {
            Some(Trip { fails: true, .. }) => return Err(Error::unavailable("the conformance suite failed this call")),
            Some(_) => wire.is_halted = true,
            None => {}
        }
    }
    poll_fn(|_| if lock(wire).is_halted { Poll::Pending } else { Poll::Ready(Ok(())) }).await
}

impl<K: Sink> Sink for Tripwire<K> {
    type Batch = K::Batch;
    type State = K::State;

    fn identity(&self) -> String {
        self.sink.identity()
    }

    async fn check(&mut self, context: &SinkContext<K::Batch>) -> Result<()> {
        self.sink.check(context).await
    }

    async fn is_ahead(&mut self, last: Option<&K::State>, context: &SinkContext<K::Batch>) -> Result<Option<String>> {
        self.sink.is_ahead(last, context).await
    }

    fn failure(&mut self) -> BoxFuture<'static, Error> {
        self.sink.failure()
    }

    async fn open(&mut self, last: Option<&K::State>, context: &SinkContext<K::Batch>) -> Result<()> {
        lock(&self.wire).uncommitted = 0;
        pass(&self.wire, Point::BeforeOpen).await?;
        self.sink.open(last, context).await?;
        pass(&self.wire, Point::AfterOpen).await
    }

    async fn recover(&mut self, prepared: &K::State) -> Result<Recovery> {
        let recovery = self.sink.recover(prepared).await?;
        pass(&self.wire, Point::AfterRecover).await.map(|()| recovery)
    }

    async fn write(&mut self, batch: K::Batch) -> Result<()> {
        lock(&self.wire).uncommitted += batch.len() as i64;
        self.sink.write(batch).await?;
        pass(&self.wire, Point::AfterWrite).await
    }

    fn cover(&mut self, coverage: Vec<Coverage>) {
        self.sink.cover(coverage);
    }

    async fn prepare(&mut self) -> Result<K::State> {
        let prepared = self.sink.prepare().await?;
        if lock(&self.wire).uncommitted > 0 {
            pass(&self.wire, Point::AfterPrepare).await?;
        }
        Ok(prepared)
    }

    fn files(&self) -> Vec<StateFile> {
        self.sink.files()
    }

    async fn commit(&mut self, prepared: &K::State) -> Result<()> {
        let records = std::mem::take(&mut lock(&self.wire).uncommitted);
        pass(&self.wire, if records > 0 { Point::BeforeCommit } else { Point::BeforeEmptyCommit }).await?;
        self.sink.commit(prepared).await?;
        if records > 0 {
            lock(&self.wire).committed += records;
            pass(&self.wire, Point::AfterCommit).await?;
        }
        let mut wire = lock(&self.wire);
        wire.commits += usize::from(records > 0);
        wire.permits = if wire.idles && records > 0 { 0 } else { 2 };
        Ok(())
    }

    async fn abort(&mut self) {
        self.sink.abort().await;
    }

    fn store_state(state: &K::State) -> Result<Encoded> {
        K::store_state(state)
    }

    fn load_state(stored: &Encoded) -> Result<K::State> {
        K::load_state(stored)
    }
}
