//! Ways to read from a run. Each gives up after the fixture's patience.

use std::future::poll_fn;
use std::time::Duration;

use futures::StreamExt;
use hybrid_source::{Boundedness, Event, Source};
use tokio::time::{Instant, timeout_at};

use super::Fixture;
use super::session::{BatchOf, Run, Session};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Batch,
    Switch,
    End,
}

impl<F: Fixture> Session<F> {
    /// The next step, unless `deadline` comes first.
    pub(super) async fn step_before<S: Source<Batch = BatchOf<F>>>(
        &self,
        run: &mut Run<S>,
        deadline: Instant,
    ) -> Option<Step> {
        loop {
            let next = poll_fn(|cx| {
                self.meter.count_poll();
                run.stream.poll_next_unpin(cx)
            });
            let event = timeout_at(deadline, next).await.ok()?.transpose();
            return Some(match self.must(format_args!("{}, it stopped", run.story), event) {
                Some(Event::Batch(batch)) => {
                    self.check_punctual(run, &batch);
                    run.delivered.extend(self.records(&batch));
                    if run.delivered.len() > 2 * self.written() {
                        self.verify(run);
                    }
                    Step::Batch
                }
                Some(Event::Switched(_)) => Step::Switch,
                Some(Event::Watermark(watermark)) => {
                    self.advance(run, watermark);
                    continue;
                }
                Some(_) => continue,
                None if run.stream.source().boundedness() == Boundedness::Unbounded => {
                    self.broken(format_args!("{}, an unbounded source ended", run.story))
                }
                None => Step::End,
            });
        }
    }

    pub(super) async fn step<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) -> Step {
        self.step_before(run, Instant::now() + F::PATIENCE).await.unwrap_or_else(|| {
            let report = self.report(&run.delivered);
            let state = if report.is_exact() { "every record had come".into() } else { report.to_string() };
            self.broken(format_args!("{}, it gave no record and did not end for {:?}\n{state}", run.story, F::PATIENCE))
        })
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

    /// Reads an unbounded source until as much has come as was written, and checks what came.
    pub(super) async fn catch_up<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) {
        self.read(run, self.written()).await;
        self.idle(run, Duration::from_millis(100)).await;
        self.verify(run);
    }

    /// Goes on reading for a while.
    pub(super) async fn idle<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>, duration: Duration) {
        let deadline = Instant::now() + duration;
        while self.step_before(run, deadline).await.is_some_and(|step| step != Step::End) {}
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
