//! What a run has done so far, for the progress bar, the metrics and the health checks.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hybrid_source::{Backlog, Checkpoint, Error, SplitId, Switch};
use hybrid_source_records::RecordSchema;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use super::positions::Positions;
use crate::JobState;

/// A run reports several times a second, unless its output holds it up.
const STUCK_AFTER: Duration = Duration::from_secs(300);
/// After so long a silence its lag is not known.
const STALE_AFTER: Duration = Duration::from_secs(8);
/// A try that has lasted so long without failing has worked.
const TRY_LASTS: Duration = Duration::from_secs(6);

/// What a run has done so far. Clones share it.
#[derive(Clone)]
pub struct Status(Arc<Mutex<State>>);

/// The counts of a run at one moment.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress {
    /// Records given to the output. After a failure of a sink, some are given again. Of a query, those it has read.
    pub records: u64,
    /// Those that a checkpoint covers, each once.
    pub committed: u64,
    /// Records in the last second.
    pub rate: u64,
    /// Bad records that were left out.
    pub skipped: u64,
    /// Records that were older than the watermark.
    pub late: u64,
    /// The current source's place in the chain, from 0.
    pub source: usize,
    /// What it has left.
    pub backlog: Backlog,
}

/// What a source such as a query has taken in.
#[derive(Debug, Clone, Copy, Default)]
pub struct Intake {
    /// Records that it has read.
    pub records: u64,
    /// Those that it has left out as bad.
    pub skipped: u64,
    /// Rows that came too late.
    pub late: u64,
    /// How far event time has come.
    pub watermark: Option<i64>,
    /// The size of its state.
    pub state_bytes: u64,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) intake: Option<Box<dyn Fn() -> Intake + Send>>,
    sources: Vec<String>,
    pub(super) source: usize,
    pub(super) records: u64,
    pub(super) bytes: u64,
    committed: u64,
    uncommitted: u64,
    /// When the rate was last worked out, and the count of records then.
    sample: Option<(Instant, u64)>,
    rate: u64,
    pub(super) backlog: Backlog,
    pub(super) split_backlogs: Vec<(SplitId, Backlog)>,
    pub(super) positions: Positions,
    schema: Option<RecordSchema>,
    pub(super) errors: u64,
    pub(super) retries: u64,
    pub(super) hand_backs: u64,
    /// The last failure, and when the try after it will have failed too.
    trouble: Option<(String, Instant)>,
    pub(super) watermark: Option<i64>,
    pub(super) late: u64,
    pub(super) checkpoints: u64,
    pub(super) checkpoint_time: Duration,
    pub(super) last_checkpoint: Option<SystemTime>,
    last_report: Option<Instant>,
}

impl Status {
    pub(super) fn new(sources: Vec<String>) -> Self {
        Self(Arc::new(Mutex::new(State { sources, ..State::default() })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its counts.
    pub fn progress(&self) -> Progress {
        let state = self.lock();
        let State { committed, rate, late, source, backlog, .. } = *state;
        Progress { records: state.read(), committed, rate, skipped: state.skipped(), late, source, backlog }
    }

    /// The error says why the run should be restarted.
    pub fn health(&self) -> Result<(), String> {
        self.lock().health()
    }

    /// The error says why the run has not caught up with its last source.
    pub fn readiness(&self) -> Result<(), String> {
        self.lock().readiness()
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.lock().metrics().expect("the metrics' names are valid, and differ")
    }

    /// What `/status` answers.
    pub fn to_json(&self) -> Value {
        let state = self.lock();
        let mut json = json!({
            "records": state.read(),
            "committed": state.committed,
            "skipped": state.skipped(),
            "rate": state.rate,
            "lag": state.backlog.records,
            "backlog_bytes": state.backlog.bytes,
            "busy_seconds": busy_seconds(),
            "source": state.sources.get(state.source),
            "waiting_for": state.readiness().err(),
        });
        let lags = state.split_backlogs.iter().map(|(split, backlog)| (split.as_str().to_owned(), backlog.records));
        let (lags, positions) = (HashMap::<_, _>::from_iter(lags), state.positions.clone());
        // The run must not wait for the decoding.
        drop(state);
        json["partitions"] = positions.to_json(&lags);
        json
    }
}

/// The processor time of all threads.
pub(super) fn busy_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl State {
    /// A query has another kind of schema, and counts what its tables skip by itself.
    pub(super) fn started(&mut self, from: &Checkpoint, schema: &dyn Any) {
        (self.schema, self.uncommitted) = (schema.downcast_ref().cloned(), 0);
        self.positions = Positions::at(from);
        self.source = JobState::of(from).ok().flatten().map_or(0, |state| state.source_index);
    }

    pub(super) fn skipped(&self) -> u64 {
        self.schema.as_ref().map_or(0, RecordSchema::skipped) + self.intake().map_or(0, |intake| intake.skipped)
    }

    pub(super) fn intake(&self) -> Option<Intake> {
        self.intake.as_ref().map(|intake| intake())
    }

    fn read(&self) -> u64 {
        self.intake().map_or(self.records, |intake| intake.records)
    }

    pub(super) fn failed(&mut self, error: &Error, retry_in: Option<Duration>) {
        self.errors += 1;
        self.retries += u64::from(retry_in.is_some());
        self.trouble = Some((error.message().into(), Instant::now() + retry_in.unwrap_or_default() + TRY_LASTS));
    }

    pub(super) fn written(&mut self, records: usize, bytes: usize) {
        self.records += records as u64;
        self.uncommitted += records as u64;
        self.bytes += bytes as u64;
    }

    pub(super) fn checkpointed(&mut self, took: Duration) {
        self.checkpoints += 1;
        self.committed += std::mem::take(&mut self.uncommitted);
        self.checkpoint_time += took;
        self.last_checkpoint = Some(SystemTime::now());
    }

    pub(super) fn switched(&mut self, switch: &Switch) {
        (self.source, self.backlog, self.split_backlogs) = (switch.to(), Backlog::default(), Vec::new());
        self.hand_backs += u64::from(switch.is_back());
        tracing::info!("now reading {}", self.sources[self.source]);
    }

    pub(super) fn report(&mut self, backlog: Backlog) {
        (self.backlog, self.last_report) = (backlog, Some(Instant::now()));
        if let Some(intake) = self.intake() {
            (self.late, self.watermark) = (intake.late, intake.watermark);
        }
        let read = self.read();
        let (since, before) = *self.sample.get_or_insert((Instant::now(), read));
        if since.elapsed() >= Duration::from_secs(1) {
            self.rate = ((read - before) as f64 / since.elapsed().as_secs_f64()) as u64;
            self.sample = Some((Instant::now(), read));
        }
    }

    pub(super) fn health(&self) -> Result<(), String> {
        match self.last_report.map(|reported| reported.elapsed()) {
            Some(silence) if silence > STUCK_AFTER => {
                Err(format!("the output has been stuck for {} seconds", silence.as_secs()))
            }
            _ => Ok(()),
        }
    }

    /// While a call to the sink or the store does not return, the source is not watched.
    pub(super) fn held_up_for(&self) -> Option<Duration> {
        self.last_report.map(|reported| reported.elapsed()).filter(|silence| *silence > STALE_AFTER)
    }

    /// A busy topic's lag is seldom 0, so it may be as much as a second's reading.
    pub(super) fn readiness(&self) -> Result<(), String> {
        if let Some((failure, _)) = self.trouble.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        if let Some(silence) = self.held_up_for() {
            return Err(format!("the output or the checkpoint has held the job up for {} seconds", silence.as_secs()));
        }
        match self.backlog.records {
            Some(lag) if self.source + 1 == self.sources.len() && lag <= self.rate => Ok(()),
            Some(lag) => Err(format!("{lag} records behind in {}", self.sources[self.source])),
            None => Err(format!("reading {}", self.sources[self.source])),
        }
    }
}
