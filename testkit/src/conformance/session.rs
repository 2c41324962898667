//! What every check is made of: data with a known content, and runs over it.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hybrid_source::{Boundedness, Checkpoint, Executor, Result, Source, SourceStream};
use tokio::time::{Instant, sleep, timeout};

use super::Fixture;
use super::event_time::Timing;
use super::meter::Meter;
use super::probe::{Probe, Shared};
use crate::{Checker, Report, SplitReport, lock};

pub(super) type BatchOf<F> = <<F as Fixture>::Source as Source>::Batch;

/// Splits of several batches, of one record, of none, and of exactly two batches.
pub(super) fn uneven<F: Fixture>() -> Vec<i64> {
    vec![3 * F::BATCH_SIZE + 1, 1, 0, 2 * F::BATCH_SIZE, F::BATCH_SIZE + 1]
}

/// Runs a check of `rule` over one data set for each part of a chain, each given as the lengths of its splits.
pub(super) fn check<F: Fixture>(rule: &'static str, parts: &[&[i64]], body: impl AsyncFnOnce(&mut Session<F>)) {
    crate::run_check(F::PATIENCE, async {
        let (controls, meter, failures) = (Shared::default(), Meter::new(), Arc::default());
        let mut session =
            Session { rule, parts: Vec::new(), controls, meter, timing: None, has_foreign_records: false, failures };
        for (part, lengths) in parts.iter().enumerate() {
            let fixture = F::create(lengths.len());
            session.parts.push(Part { fixture, lengths: vec![0; lengths.len()], firsts: None, ends: None });
            lengths.iter().enumerate().for_each(|(split, &length)| session.append(part, split, length));
        }
        body(&mut session).await;
    });
}

pub(super) struct Session<F: Fixture> {
    rule: &'static str,
    pub(super) parts: Vec<Part<F>>,
    pub(super) controls: Shared,
    pub(super) meter: Meter,
    pub(super) timing: Option<Timing<BatchOf<F>>>,
    /// The records are not those that the fixture wrote, so it is not asked about them.
    pub(super) has_foreign_records: bool,
    /// How many the driver has heard of.
    pub(super) failures: Arc<AtomicUsize>,
}

pub(super) struct Part<F> {
    pub(super) fixture: F,
    pub(super) lengths: Vec<i64>,
    /// Where each split must begin and end, if that is not with its records.
    pub(super) firsts: Option<Vec<i64>>,
    pub(super) ends: Option<Vec<i64>>,
}

impl<F> Part<F> {
    fn expected(&self) -> impl Iterator<Item = Range<i64>> {
        let first = |split: usize| self.firsts.as_ref().and_then(|firsts| firsts.get(split).copied()).unwrap_or(0);
        self.ends.as_ref().unwrap_or(&self.lengths).iter().enumerate().map(move |(split, end)| first(split)..*end)
    }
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
    /// How many records its checkpoint covered, if it was restored.
    restored_after: Option<usize>,
    pub(super) switches: usize,
    pub(super) has_ended: bool,
}

impl<F: Fixture> Session<F> {
    pub(super) fn broken(&self, detail: impl Display) -> ! {
        crate::broken(self.rule, detail)
    }

    pub(super) fn must<T>(&self, what: impl Display, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.broken(format_args!("{what}: {error}")))
    }

    pub(super) fn append(&mut self, part: usize, split: usize, count: i64) {
        let Part { fixture, lengths, .. } = &mut self.parts[part];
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

    /// Adds a split with so many records to the last part.
    pub(super) fn add_split(&mut self, count: i64) {
        let part = self.parts.len() - 1;
        let Part { fixture, lengths, .. } = &mut self.parts[part];
        let split = lengths.len();
        fixture.add_split(split);
        lengths.push(0);
        self.append(part, split, count);
    }

    /// That of the first part.
    pub(super) fn fixture(&mut self) -> &mut F {
        &mut self.parts[0].fixture
    }

    pub(super) fn source(&self, part: usize, boundedness: Boundedness) -> Probe<F::Source> {
        const COPIES: usize = 16;
        let Part { fixture, firsts, .. } = &self.parts[part];
        let boundedness = if F::IS_ONLY_LIVE { Boundedness::Unbounded } else { boundedness };
        let source = fixture.source(boundedness);
        if source.boundedness() != boundedness {
            self.broken(format_args!("asked for a source that is {boundedness:?}, the fixture gave one that is not"));
        }
        let starts = firsts.iter().flat_map(|firsts| std::iter::repeat_with(|| fixture.start(firsts)).take(COPIES));
        Probe { source, part, controls: self.controls.clone(), starts: Vec::from_iter(starts).into() }
    }

    /// Runs the only part as a bounded source, if it can be one.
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
        let story = story(readers, from);
        match timeout(F::PATIENCE, self.starting(source, readers, from)).await {
            Ok(started) => self.must(format_args!("{story}, it did not start"), started),
            Err(_) => self.broken(format_args!("{story}, it had not started after {:?}", F::PATIENCE)),
        }
    }

    pub(super) fn starting<S: Source<Batch = BatchOf<F>>>(
        &self,
        source: S,
        readers: usize,
        from: Option<&Saved>,
    ) -> impl Future<Output = Result<Run<S>>> + use<S, F> {
        let (mut story, restored_after) = (story(readers, from), from.map(|saved| saved.delivered.len()));
        if !lock(&self.controls).failures.is_empty() {
            story += ", and readers that the suite fails and replaces";
        }
        let (Saved { checkpoint, delivered, watermark }, failures) =
            (from.cloned().unwrap_or_default(), self.failures.clone());
        let mut builder = source.stream().executor(Executor::new(self.meter.clone())).parallelism(readers);
        builder = builder.on_failure(move |_, _| _ = failures.fetch_add(1, Ordering::Relaxed));
        if let Some(timing) = &self.timing {
            builder = builder.watermarks(timing.watermarks.clone());
        }
        async move {
            let stream = builder.retry_for(F::PATIENCE / 2).restore(checkpoint).start().await?;
            Ok(Run { stream, delivered, watermark, story, restored_after, switches: 0, has_ended: false })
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
        let records = if self.has_foreign_records { Vec::new() } else { self.parts[part].fixture.records(batch) };
        records.into_iter().map(move |(split, id)| (part, split, id))
    }

    pub(super) fn written(&self) -> usize {
        self.parts.iter().flat_map(Part::expected).map(Iterator::count).sum()
    }

    pub(super) fn report(&self, delivered: &[Delivered]) -> Report {
        let name = |part: usize, split: usize| match self.parts.len() {
            1 => format!("split {split}"),
            _ => format!("source {}, split {split}", part + 1),
        };
        let mut checker = Checker::new();
        for (number, part) in self.parts.iter().enumerate() {
            part.expected().enumerate().for_each(|(split, ids)| checker.expect(name(number, split), ids));
        }
        delivered.iter().for_each(|&(part, split, id)| checker.observe(name(part, split), [id]));
        checker.report()
    }

    pub(super) fn verify<S: Source>(&self, run: &Run<S>) {
        let report = self.report(&run.delivered);
        if !report.is_exact() {
            self.broken(format_args!("{}:\n{report}\nhelp: {}", run.story, likely_cause(&report, run)));
        }
    }
}

fn story(readers: usize, from: Option<&Saved>) -> String {
    match from {
        Some(saved) => format!("with parallelism {readers}, restored after {} records", saved.delivered.len()),
        None => format!("with parallelism {readers}"),
    }
}

fn likely_cause<S: Source>(report: &Report, run: &Run<S>) -> &'static str {
    let has = |fault: fn(&SplitReport) -> &Vec<i64>| report.splits.iter().any(|split| !fault(split).is_empty());
    let is_restored = run.restored_after.is_some();
    if has(|split| &split.unexpected) {
        "it gave records from outside its range: fix each split's start and end when it is made, and until then keep the start in the enumerator's snapshot"
    } else if has(|split| &split.repeated) && is_restored {
        "a position was behind its records, or was not used: emit the split as it is just past the batch"
    } else if has(|split| &split.repeated) {
        "a split was read twice, or from before its position: `emit` and `finish` take the split as it is past its records"
    } else if has(|split| &split.out_of_order) {
        "a split's records must come in order"
    } else if is_restored {
        "a position was ahead of its records, or the restore dropped one: move a position only in the `emit` of its batch"
    } else if run.has_ended {
        "it ended with records unread: make every split, and `finish` one only at its end, never after a failure or an empty answer"
    } else {
        "it passed over records: begin at the split's position, and move that only past what is emitted"
    }
}
