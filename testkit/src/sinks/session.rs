//! One output, its checkpoints, and the runs that write to it.

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hybrid_source::{CheckpointStore, Result, Source};
use object_store::memory::InMemory;
use tokio::time::{Instant, sleep, timeout};

use super::SinkFixture;
use super::counter::Counter;
use super::tripwire::{Point, SharedWire, Trip, Tripwire};
use crate::{Checker, lock};

/// Enough for three runs to commit twice each.
pub(super) const RECORDS: i64 = 72;

pub(super) struct Session<F> {
    rule: &'static str,
    /// What has happened so far, for messages.
    story: Vec<String>,
    pub(super) fixture: F,
    pub(super) checkpoints: Arc<InMemory>,
    pub(super) records: i64,
    pub(super) idles: bool,
}

/// It does nothing while it is not polled, and dropping it is a crash.
pub(super) struct Run {
    running: LocalBoxFuture<'static, Result<()>>,
    pub(super) wire: SharedWire,
}

pub(super) fn check<F: SinkFixture>(rule: &'static str, body: impl AsyncFnOnce(&mut Session<F>)) {
    crate::run_check(F::PATIENCE, async {
        let (fixture, checkpoints) = (F::create(), Arc::default());
        body(&mut Session { rule, story: Vec::new(), fixture, checkpoints, records: RECORDS, idles: false }).await;
    });
}

impl<F: SinkFixture> Session<F> {
    pub(super) fn broken(&self, detail: impl Display) -> ! {
        let story =
            if self.story.is_empty() { "with nothing going wrong".into() } else { self.story.join(", and then ") };
        crate::broken(self.rule, format_args!("{story}:\n{detail}"))
    }

    pub(super) fn tell(&mut self, event: impl Display) {
        self.story.push(event.to_string());
    }

    pub(super) fn start(&self, trip: Option<Trip>) -> Run {
        let wire = SharedWire::default();
        let mut own = lock(&wire);
        (own.trip, own.idles) = (trip, self.idles);
        drop(own);
        let source = Counter { batch: F::batch, end: self.records, wire: wire.clone() };
        let stream = source.stream().parallelism(1).retry_for(F::PATIENCE / 2);
        let stream = stream.checkpoints(CheckpointStore::new(self.checkpoints.clone(), "state"));
        let sink = Tripwire { sink: self.fixture.sink(), wire: wire.clone() };
        Run { running: stream.checkpoint_interval(Duration::from_millis(10)).sink(sink).run().boxed_local(), wire }
    }

    /// Lets it go on. `None` if it halts at its trip.
    pub(super) async fn drive(&self, run: &mut Run) -> Option<Result<()>> {
        lock(&run.wire).is_halted = false;
        let step = poll_fn(|cx| match run.running.poll_unpin(cx) {
            Poll::Pending if lock(&run.wire).is_halted => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let hang = |_| self.broken(format_args!("a run had not ended after {:?}", F::PATIENCE));
        timeout(F::PATIENCE, step).await.unwrap_or_else(hang)
    }

    /// A new run, halted at `point` once it has committed so often.
    pub(super) async fn run_to(&self, point: Point, after_commits: usize) -> Run {
        let mut run = self.start(Some(Trip { point, after_commits, fails: false }));
        match self.drive(&mut run).await {
            None => run,
            Some(Err(error)) => self.broken(format_args!("a run failed: {error:?}")),
            Some(Ok(())) => self.broken(format_args!("a run ended, and never came to the point {point}")),
        }
    }

    pub(super) async fn crash_at(&mut self, point: Point, after_commits: usize) {
        drop(self.run_to(point, after_commits).await);
        self.tell(format_args!("a run crashed {point}"));
    }

    /// A new run must come to its end, and the output must then have each record once.
    pub(super) async fn finish(&self, trip: Option<Trip>) {
        if let Some(Err(error)) = self.drive(&mut self.start(trip)).await {
            self.broken(format_args!("a run failed: {error:?}"));
        }
        self.expect_shown(self.records).await;
    }

    /// A commit may take a moment to show, so only records that are missing at the end are waited for.
    pub(super) async fn expect_shown(&self, count: i64) {
        let deadline = Instant::now() + F::PATIENCE;
        loop {
            let shown = self.fixture.committed();
            let is_on_its_way = (shown.len() as i64) < count && shown.iter().copied().eq(0..shown.len() as i64);
            if !is_on_its_way || Instant::now() > deadline {
                let mut checker = Checker::new();
                checker.expect("the output", 0..count);
                checker.observe("the output", shown);
                let report = checker.report();
                if !report.is_exact() {
                    self.broken(report);
                }
                return;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}
