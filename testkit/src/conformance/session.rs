//! What every check is made of: data with a known content, and runs over it.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use hybrid_source::{Boundedness, Checkpoint, Executor, Result, Source, SourceStream};
use tokio::time::{Instant, sleep, timeout};

use super::Fixture;
use super::event_time::Timing;
use super::meter::Meter;
use super::probe::{Probe, Shared};
use crate::{Checker, Report, lock};

pub(super) type BatchOf<F> = <<F as Fixture>::Source as Source>::Batch;

/// Splits of several batches, of one record, of none, and of exactly two batches.
pub(super) fn uneven<F: Fixture>() -> Vec<i64> {
    vec![3 * F::BATCH_SIZE + 1, 1, 0, 2 * F::BATCH_SIZE, F::BATCH_SIZE + 1]
}

/// Runs a check of `rule` over one data set for each part of a chain, each given as the lengths of its splits.
pub(super) fn check<F: Fixture>(rule: &'static str, parts: &[&[i64]], body: impl AsyncFnOnce(&mut Session<F>)) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.expect("could not start a Tokio runtime");
    let run = async {
        let mut session =
            Session { rule, parts: Vec::new(), controls: Shared::default(), meter: Meter::new(), timing: None };
        for (part, lengths) in parts.iter().enumerate() {
            session.parts.push(Part { fixture: F::create(lengths.len()), lengths: vec![0; lengths.len()] });
            lengths.iter().enumerate().for_each(|(split, &length)| session.append(part, split, length));
        }
        body(&mut session).await;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(run)));
    // A broken connector's thread may never return.
    runtime.shutdown_timeout(F::PATIENCE.min(Duration::from_secs(2)));
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

pub(super) struct Session<F: Fixture> {
    rule: &'static str,
    parts: Vec<Part<F>>,
    pub(super) controls: Shared,
    pub(super) meter: Meter,
    pub(super) timing: Option<Timing<BatchOf<F>>>,
}

struct Part<F> {
    fixture: F,
    lengths: Vec<i64>,
}

/// A record's part of the chain, split and id.
pub(super) type Delivered = (usize, usize, i64);

/// A checkpoint, and the records that it covers.
#[derive(Clone, Default)]
pub(super) struct Saved {
    pub(super) checkpoint: Checkpoint,
    pub(super) delivered: Vec<Delivered>,
    watermark: Option<i64>,
}

pub(super) struct Run<S: Source> {
    pub(super) stream: SourceStream<S>,
    pub(super) delivered: Vec<Delivered>,
    pub(super) watermark: Option<i64>,
    /// How it began, for messages.
    pub(super) story: String,
}

impl<F: Fixture> Session<F> {
    pub(super) fn broken(&self, detail: impl Display) -> ! {
        panic!("broken rule: {}\n  {}", self.rule, detail.to_string().replace('\n', "\n  "))
    }

    pub(super) fn must<T>(&self, what: impl Display, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.broken(format_args!("{what}: {error}")))
    }

    pub(super) fn append(&mut self, part: usize, split: usize, count: i64) {
        let Part { fixture, lengths } = &mut self.parts[part];
        if count > 0 {
            fixture.append(split, lengths[split]..lengths[split] + count);
            lengths[split] += count;
        }
    }

    /// Adds records to every split of the last part.
    pub(super) fn append_to_all(&mut self, count: i64) {
        let part = self.parts.len() - 1;
        (0..self.parts[part].lengths.len()).for_each(|split| self.append(part, split, count));
    }

    pub(super) fn source(&self, part: usize, boundedness: Boundedness) -> Probe<F::Source> {
        let source = self.parts[part].fixture.source(boundedness);
        if source.boundedness() != boundedness {
            self.broken(format_args!("asked for a source that is {boundedness:?}, the fixture gave one that is not"));
        }
        Probe { source, part, controls: self.controls.clone() }
    }

    /// Runs the only part as a bounded source.
    pub(super) async fn bounded(&self, readers: usize, from: Option<&Saved>) -> Run<Probe<F::Source>> {
        self.start(self.source(0, Boundedness::Bounded), readers, from).await
    }

    /// Runs the only part as an unbounded source.
    pub(super) async fn unbounded(&self, readers: usize, from: Option<&Saved>) -> Run<Probe<F::Source>> {
        self.start(self.source(0, Boundedness::Unbounded), readers, from).await
    }

    pub(super) async fn start<S: Source<Batch = BatchOf<F>>>(
        &self,
        source: S,
        readers: usize,
        from: Option<&Saved>,
    ) -> Run<S> {
        let story = match from {
            Some(saved) => format!("with parallelism {readers}, restored after {} records", saved.delivered.len()),
            None => format!("with parallelism {readers}"),
        };
        let Saved { checkpoint, delivered, watermark } = from.cloned().unwrap_or_default();
        let builder = source.stream().executor(Executor::new(self.meter.clone())).parallelism(readers);
        let builder = self.timing.iter().fold(builder, |builder, timing| builder.watermarks(timing.watermarks.clone()));
        match timeout(F::PATIENCE, builder.retry_for(F::PATIENCE / 2).restore(checkpoint).start()).await {
            Ok(started) => Run {
                stream: self.must(format_args!("{story}, it did not start"), started),
                delivered,
                watermark,
                story,
            },
            Err(_) => self.broken(format_args!("{story}, it had not started after {:?}", F::PATIENCE)),
        }
    }

    /// Waits for all background work to end.
    pub(super) async fn close<S: Source>(&self, run: Run<S>) {
        self.must("it did not close", run.stream.close().await);
        let deadline = Instant::now() + F::PATIENCE;
        while self.meter.unfinished_work() > 0 {
            if Instant::now() > deadline {
                self.broken(format_args!("background work was still running {:?} after the close", F::PATIENCE));
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub(super) async fn save<S: Source>(&self, run: &Run<S>) -> Saved {
        // Fetchers get ahead meanwhile, which must not show in the positions.
        sleep(Duration::from_millis(3)).await;
        let bytes = self.must(format_args!("{}, a checkpoint failed", run.story), run.stream.snapshot()).to_bytes();
        let checkpoint = self.must("the checkpoint is unreadable", Checkpoint::from_bytes(&bytes).map_err(Into::into));
        Saved { checkpoint, delivered: run.delivered.clone(), watermark: run.watermark }
    }

    pub(super) fn records(&self, batch: &BatchOf<F>) -> impl Iterator<Item = Delivered> + use<F> {
        let part = lock(&self.controls).last_part;
        self.parts[part].fixture.records(batch).into_iter().map(move |(split, id)| (part, split, id))
    }

    pub(super) fn written(&self) -> usize {
        self.parts.iter().flat_map(|part| &part.lengths).sum::<i64>() as usize
    }

    pub(super) fn report(&self, delivered: &[Delivered]) -> Report {
        let name = |part: usize, split: usize| match self.parts.len() {
            1 => format!("split {split}"),
            _ => format!("source {}, split {split}", part + 1),
        };
        let mut checker = Checker::new();
        for (part, Part { lengths, .. }) in self.parts.iter().enumerate() {
            lengths.iter().enumerate().for_each(|(split, &length)| checker.expect(name(part, split), 0..length));
        }
        delivered.iter().for_each(|&(part, split, id)| checker.observe(name(part, split), [id]));
        checker.report()
    }

    pub(super) fn verify<S: Source>(&self, run: &Run<S>) {
        let report = self.report(&run.delivered);
        if !report.is_exact() {
            self.broken(format_args!("{}:\n{report}", run.story));
        }
    }
}
