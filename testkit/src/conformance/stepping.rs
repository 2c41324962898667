//! Ways to read from a run. Each gives up after the fixture's patience.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use hybrid_source::{Boundedness, Error, Event, Result, Source};
use tokio::time::{Instant, timeout_at};

use super::Fixture;
use super::session::{BatchOf, Run, Saved, Session};
use crate::lock;

/// How long a source that has given all its records is watched for more.
const LINGER: Duration = Duration::from_millis(100);
const TO_END: &str = "finish every split, also an empty one, and signal \"no more splits\" in each `add_reader`, as a \
                      restored or replaced reader has not heard it";
const STALLED: &str = "a split was never made or assigned, or its reader dropped it, passed over records, or cannot see \
                       past some point";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Batch,
    /// A position has moved with no batch, and the check has asked to stop at that.
    Move,
    Switch,
    End,
}

impl<F: Fixture> Session<F> {
    /// The next step, unless `deadline` comes first.
    async fn try_step_before<S: Source<Batch = BatchOf<F>>>(
        &self,
        run: &mut Run<S>,
        deadline: Instant,
    ) -> Result<Option<Step>> {
        loop {
            let next = poll_fn(|cx| {
                self.meter.count_poll();
                match run.stream.poll_next_unpin(cx) {
                    Poll::Pending if std::mem::take(&mut lock(&self.controls).has_moved) => Poll::Ready(None),
                    polled => polled.map(Some),
                }
            });
            let Ok(next) = timeout_at(deadline, next).await else { return Ok(None) };
            let Some(event) = next else { return Ok(Some(Step::Move)) };
            return Ok(Some(match event.transpose()? {
                Some(Event::Batch(batch)) => {
                    self.check_punctual(run, &batch);
                    run.delivered.extend(self.records(&batch));
                    if run.delivered.len() > 2 * self.written() {
                        self.verify(run);
                    }
                    Step::Batch
                }
                Some(Event::Switched(_)) => {
                    run.switches += 1;
                    Step::Switch
                }
                Some(Event::Watermark(watermark)) => {
                    self.advance(run, watermark);
                    continue;
                }
                Some(_) => continue,
                None if run.stream.source().boundedness() == Boundedness::Unbounded => {
                    self.broken(format_args!("{}, an unbounded source ended", run.story))
                }
                None => {
                    run.has_ended = true;
                    Step::End
                }
            }));
        }
    }

    pub(super) async fn step_before<S: Source<Batch = BatchOf<F>>>(
        &self,
        run: &mut Run<S>,
        deadline: Instant,
    ) -> Option<Step> {
        let step = self.try_step_before(run, deadline).await;
        self.must(format_args!("{}, it stopped", run.story), step)
    }

    /// A source that is only live counts as ended once it has given all that was written, and then no more.
    pub(super) async fn try_step<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) -> Result<Step> {
        if F::IS_ONLY_LIVE && run.delivered.len() >= self.written() {
            self.idle(run, LINGER).await;
            return Ok(Step::End);
        }
        Ok(self.try_step_before(run, Instant::now() + F::PATIENCE).await?.unwrap_or_else(|| {
            let report = self.report(&run.delivered);
            let state = match report.is_exact() {
                true => format!("every record had come\nhelp: {TO_END}"),
                false => format!("{report}\nhelp: {STALLED}"),
            };
            self.broken(format_args!("{}, it gave no record and did not end for {:?}\n{state}", run.story, F::PATIENCE))
        }))
    }

    pub(super) async fn step<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) -> Step {
        let step = self.try_step(run).await;
        self.must(format_args!("{}, it stopped", run.story), step)
    }

    /// Reads until at least so many records have come, in all runs together.
    pub(super) async fn read<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>, records: usize) {
        while run.delivered.len() < records && self.step(run).await != Step::End {}
    }

    /// Reads a bounded source to its end, and checks what came.
    pub(super) async fn finish<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) {
        self.read(run, usize::MAX).await;
        self.verify(run);
    }

    /// The same, unless it stops with an error. Until then, it must leave out no record before one that it gives.
    pub(super) async fn finish_or_fail<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) -> Option<Error> {
        loop {
            match self.try_step(run).await {
                Ok(Step::End) => break,
                Ok(Step::Batch) if self.has_jumped(run) => break,
                Ok(_) => {}
                Err(error) => return Some(error),
            }
        }
        self.verify(run);
        None
    }

    /// Any source, to its end or to an error, in whatever order it gives its records.
    #[cfg(feature = "handoff")]
    pub(super) async fn drain<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) -> Result<()> {
        const MOST_SWITCHES: usize = 50;
        while self.try_step(run).await? != Step::End {
            if run.switches > MOST_SWITCHES {
                self.broken(format_args!("{}, it went back and forth {MOST_SWITCHES} times", run.story));
            }
        }
        Ok(())
    }

    fn has_jumped<S: Source>(&self, run: &Run<S>) -> bool {
        let Some(&(_, split, id)) = run.delivered.last() else { return false };
        let first = self.parts[0].firsts.as_ref().map_or(0, |firsts| firsts[split]);
        run.delivered.iter().filter(|record| record.1 == split).count() as i64 <= id - first
    }

    /// Reads an unbounded source until as much has come as was written, and checks what came.
    pub(super) async fn catch_up<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) {
        self.read(run, self.written()).await;
        self.idle(run, LINGER).await;
        self.verify(run);
    }

    /// The checkpoint of an unbounded run that has read all there is.
    pub(super) async fn stop_when_caught_up(&self) -> Saved {
        let mut run = self.unbounded(1, None).await;
        self.catch_up(&mut run).await;
        self.save(&run).await
    }

    /// Goes on reading for a while.
    pub(super) async fn idle<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>, duration: Duration) {
        if let Some(error) = self.idle_or_fail(run, duration).await {
            self.broken(format_args!("{}, it stopped: {error}", run.story));
        }
    }

    /// The same, unless it stops with an error.
    pub(super) async fn idle_or_fail<S: Source<Batch = BatchOf<F>>>(
        &self,
        run: &mut Run<S>,
        duration: Duration,
    ) -> Option<Error> {
        let deadline = Instant::now() + duration;
        while !run.has_ended {
            match self.try_step_before(run, deadline).await {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) => return Some(error),
            }
        }
        None
    }

    /// Goes on reading until `is_so`, or for `most`.
    pub(super) async fn idle_until<S: Source<Batch = BatchOf<F>>>(
        &self,
        run: &mut Run<S>,
        most: Duration,
        is_so: impl Fn() -> bool,
    ) {
        let deadline = Instant::now() + most;
        while !is_so() && !run.has_ended && Instant::now() < deadline {
            self.idle(run, Duration::from_millis(10)).await;
        }
    }

    /// Starts a run whose readers are kept from their splits, once it has made those.
    pub(super) async fn start_withheld<S: Source<Batch = BatchOf<F>>>(&self, source: S, readers: usize) -> Run<S> {
        lock(&self.controls).withhold_all = true;
        let mut run = self.start(source, readers, None).await;
        self.idle_until(&mut run, F::PATIENCE, || !lock(&self.controls).withholding.is_empty()).await;
        run
    }

    /// Reads a bounded source in runs of one batch each, with a checkpoint and a crash after each and after each switch.
    pub(super) async fn finish_crashing<S: Source<Batch = BatchOf<F>>>(&self, source: impl Fn() -> S) -> Run<S> {
        let mut saved = None;
        let mut readers = [2, 1, 3].into_iter().cycle();
        loop {
            let mut run = self.start(source(), readers.next().unwrap_or(1), saved.as_ref()).await;
            if self.step(&mut run).await == Step::End {
                self.verify(&run);
                return run;
            }
            saved = Some(self.save(&run).await);
        }
    }
}
