use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{Error, Executor, Result};

use super::Trace;
use crate::lock;

/// Few enough that no streak of them outlasts the driver's patience.
const MOST_FAULTS: u64 = 12;

/// A simulation's dice and its trace. Clones share them.
#[derive(Clone)]
pub struct Chaos {
    state: Arc<Mutex<State>>,
    executor: Executor,
    /// Seeds differ in kind as well as in luck: some have no faults, or no delays.
    fault_odds: u64,
    slowness: u64,
}

struct State {
    rng: fastrand::Rng,
    faults_left: u64,
    trace: Trace,
}

impl Chaos {
    pub(super) fn new(mut rng: fastrand::Rng, executor: Executor) -> Self {
        let (fault_odds, slowness) = ([3, 10, 40, u64::MAX][rng.usize(..4)], [0, 8, 14, 18][rng.usize(..4)]);
        let state = State { faults_left: rng.u64(1..=MOST_FAULTS), rng, trace: Trace::default() };
        Self { state: Arc::new(Mutex::new(state)), executor, fault_odds, slowness }
    }

    /// A number from a range that is not empty.
    pub fn pick(&self, range: Range<u64>) -> u64 {
        lock(&self.state).rng.u64(range)
    }

    /// True once in so many times.
    pub fn one_in(&self, odds: u64) -> bool {
        self.pick(0..odds) == 0
    }

    /// A number below `2^bits`, as likely to be of one order of magnitude as of another.
    pub(super) fn magnitude(&self, bits: u64) -> u64 {
        self.pick(0..1 << self.pick(0..bits + 1))
    }

    /// How long a request takes: often next to nothing, and at times a quarter of a second.
    pub fn latency(&self) -> Duration {
        Duration::from_micros(self.magnitude(self.slowness))
    }

    /// How long a request takes, or at times an [`Unavailable`](hybrid_source::ErrorKind::Unavailable) error.
    /// The faults of a seed are limited, so a job that retries gets through.
    pub fn request(&self, what: impl Display) -> Result<Duration> {
        if self.strikes() {
            self.note("request failed", &what);
            return Err(Error::unavailable(format!("{what} failed, as the simulator chose")));
        }
        Ok(self.latency())
    }

    /// The simulation's spawner and clock.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Adds a line to the trace, and counts it under `kind`.
    pub fn note(&self, kind: &'static str, detail: impl Display) {
        let line = format!("{:>9}us {kind}: {detail}", self.executor.now().as_micros());
        let trace = &mut lock(&self.state).trace;
        trace.lines.push(line);
        *trace.counts.entry(kind).or_default() += 1;
    }

    pub(super) fn strikes(&self) -> bool {
        let mut state = lock(&self.state);
        let strikes = state.faults_left > 0 && state.rng.u64(..self.fault_odds) == 0;
        state.faults_left -= u64::from(strikes);
        strikes
    }

    /// Gives a new run some faults of its own to meet.
    pub(super) fn refill(&self) {
        let faults = self.pick(0..MOST_FAULTS / 2);
        let left = &mut lock(&self.state).faults_left;
        *left = faults.max(*left);
    }

    pub(super) fn take_trace(&self) -> Trace {
        std::mem::take(&mut lock(&self.state).trace)
    }
}
