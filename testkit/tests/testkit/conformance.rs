//! Sound sources pass the suite.

use std::ops::Range;
use std::time::Duration;

use futures::future::ready;
use hybrid_source::{Boundedness, Error, HybridSource};
use hybrid_source_testkit::conformance;
use hybrid_source_testkit::conformance::Fixture;
use hybrid_source_testkit::doubles::{LogRecord, LogSource, MemoryLog, Positions};

fn new_log(splits: usize) -> MemoryLog {
    MemoryLog::named(&format!("log-{}", fastrand::u64(..)), splits)
}

fn places(batch: &[LogRecord]) -> Vec<(usize, i64)> {
    batch.iter().map(|record| (record.partition, record.offset)).collect()
}

struct Log<const BLOCKING: bool>(MemoryLog);

impl<const BLOCKING: bool> Fixture for Log<BLOCKING> {
    type Source = LogSource;

    fn create(splits: usize) -> Self {
        Self(new_log(splits))
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0.append(split, ids.end - ids.start);
    }

    fn source(&self, boundedness: Boundedness) -> LogSource {
        match (boundedness, BLOCKING) {
            (Boundedness::Bounded, true) => self.0.live().queued().blocking(),
            (Boundedness::Bounded, false) => self.0.live().bounded(),
            (Boundedness::Unbounded, true) => self.0.live().blocking(),
            (Boundedness::Unbounded, false) => self.0.live(),
        }
    }

    fn records(&self, batch: &Vec<LogRecord>) -> Vec<(usize, i64)> {
        places(batch)
    }

    fn add_split(&mut self, _: usize) {
        self.0.add_partition();
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.0.expire_before(split, id);
    }

    fn fail(&mut self) {
        self.0.intercept(|_| Err(Error::unavailable("the log is down")));
    }

    fn recover(&mut self) {
        self.0.intercept(|_| Ok(Duration::ZERO));
    }

    fn start(&self, firsts: &[i64]) -> Positions {
        firsts.iter().copied().enumerate().collect()
    }
}

/// The first half of each split is archived.
struct Chain(MemoryLog);

impl Fixture for Chain {
    type Source = HybridSource<Vec<LogRecord>>;

    fn create(splits: usize) -> Self {
        Self(new_log(splits))
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0.append(split, ids.end - ids.start);
        if ids.start == 0 {
            self.0.archive_before(split, ids.end / 2);
        }
    }

    fn source(&self, boundedness: Boundedness) -> Self::Source {
        let live = if boundedness == Boundedness::Bounded { self.0.live().bounded() } else { self.0.live() };
        HybridSource::builder(self.0.archive()).then(live, |switch| ready(LogSource::positions(&switch))).build()
    }

    fn records(&self, batch: &Vec<LogRecord>) -> Vec<(usize, i64)> {
        places(batch)
    }
}

conformance!(async_log, Log<false>, unbounded, timed, growing, trimmed, failing, started);
conformance!(blocking_log, Log<true>, unbounded, timed, growing, trimmed, failing, started);
conformance!(chain, Chain, unbounded, timed);
