//! A consumer that keeps what it has read in its checkpoints, so that a restore also rolls that back.

use std::time::Duration;

use futures::StreamExt;
use futures::future::{Ready, ready};
use hybrid_source::{
    Checkpoint, Error, Event, HybridSource, Result, Source, SourceStream, SourceStreamBuilder, SourceSwitchContext,
    Versioned,
};
use hybrid_source_testkit::Checker;
use hybrid_source_testkit::doubles::{LogRecord, LogRequest, LogSource, MemoryLog, Positions, Tier, VirtualRuntime};
use serde::{Deserialize, Serialize};

pub(crate) type Records = Vec<LogRecord>;
pub(crate) type Chain = HybridSource<Records>;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// A log whose partitions each have `archived` records in the archive, and `more` after them.
pub(crate) fn log(partitions: usize, archived: i64, more: i64) -> MemoryLog {
    let log = MemoryLog::new(partitions);
    for partition in 0..partitions {
        log.append(partition, archived + more);
        log.archive_before(partition, archived);
    }
    log
}

pub(crate) fn carry_on(switch: SourceSwitchContext<LogSource>) -> Ready<Result<Positions>> {
    ready(LogSource::positions(&switch))
}

/// The archive, and then the log up to its end.
pub(crate) fn backfill(log: &MemoryLog) -> Chain {
    HybridSource::builder(log.archive()).then(log.live().bounded(), carry_on).build()
}

/// Decides the fate of every read of one tier, by its partition and offset.
pub(crate) fn on_read(
    log: &MemoryLog,
    tier: Tier,
    fate: impl Fn(usize, i64) -> Result<Duration> + Send + Sync + 'static,
) {
    log.intercept(move |request| match request {
        LogRequest::Read(read, from) if read == tier => fate(from.partition, from.offset),
        _ => Ok(Duration::ZERO),
    });
}

pub(crate) fn heal(log: &MemoryLog) {
    log.intercept(|_| Ok(Duration::ZERO));
}

#[derive(Default, Serialize, Deserialize)]
struct Output(Vec<(usize, i64)>);

impl Versioned for Output {
    const KIND: &'static str = "output";
}

pub(crate) struct Job<S: Source> {
    pub(crate) stream: SourceStream<S>,
    pub(crate) runtime: VirtualRuntime,
    pub(crate) records: Vec<(usize, i64)>,
    /// From which source to which, in this run.
    pub(crate) switches: Vec<(usize, usize)>,
}

impl<S: Source<Batch = Records>> Job<S> {
    pub(crate) fn try_from(builder: SourceStreamBuilder<S>) -> Result<Self> {
        let runtime = VirtualRuntime::new(0);
        let stream = runtime.block_on(builder.executor(runtime.executor()).start())?;
        let Output(records) = stream.attached("output")?.unwrap_or_default();
        Ok(Self { stream, runtime, records, switches: Vec::new() })
    }

    pub(crate) fn start(source: S, readers: usize) -> Self {
        Self::try_from(source.stream().parallelism(readers)).unwrap()
    }

    pub(crate) fn restore(source: S, readers: usize, checkpoint: &Checkpoint) -> Self {
        Self::try_from(source.stream().parallelism(readers).restore(checkpoint.clone())).unwrap()
    }

    /// The next event, or `None` at the end. The outer `None` says that `limit` passed first.
    pub(crate) fn next_within(&mut self, limit: Duration) -> Option<Option<Result<Event<Records>>>> {
        let event = self.runtime.within(limit, self.stream.next())?;
        match &event {
            Some(Ok(Event::Batch(batch))) => self.records.extend(batch.iter().map(|at| (at.partition, at.offset))),
            Some(Ok(Event::Switched(switch))) => self.switches.push((switch.from(), switch.to())),
            _ => {}
        }
        self.stream.attach("output", &Output(self.records.clone())).unwrap();
        Some(event)
    }

    pub(crate) fn next(&mut self) -> Option<Result<Event<Records>>> {
        self.next_within(24 * HOUR).expect("the stream hangs")
    }

    pub(crate) fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            self.next().expect("the stream ended early").unwrap();
        }
    }

    /// Reads until nothing has come for a second.
    pub(crate) fn read_until_quiet(&mut self) {
        while let Some(event) = self.next_within(SECOND) {
            event.expect("the stream ended early").unwrap();
        }
    }

    pub(crate) fn read_to_error(&mut self) -> Error {
        std::iter::from_fn(|| self.next()).find_map(Result::err).expect("the stream ended without an error")
    }

    /// Reads to the end, and expects each record of `log` once and in order.
    #[track_caller]
    pub(crate) fn finish(&mut self, log: &MemoryLog) {
        while let Some(event) = self.next() {
            event.unwrap();
        }
        self.assert_has_read(log);
    }

    #[track_caller]
    pub(crate) fn assert_has_read(&self, log: &MemoryLog) {
        let mut checker = Checker::new();
        (0..log.partitions()).for_each(|partition| checker.expect(partition, log.offsets(partition)));
        self.records.iter().for_each(|&(partition, offset)| checker.observe(partition, [offset]));
        checker.assert_exactly_once();
    }

    pub(crate) fn snapshot(&self) -> Checkpoint {
        Checkpoint::from_bytes(&self.stream.snapshot().unwrap().to_bytes()).unwrap()
    }

    pub(crate) fn save(&mut self) -> Result<u64> {
        self.runtime.block_on(self.stream.checkpoint())
    }
}
