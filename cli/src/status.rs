//! What a run has done so far, for the progress bar, the metrics and the health checks.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hybrid_source::{Backlog, Checkpoint};
use hybrid_source_connectors::job::JobState;
use indicatif::ProgressBar;

use crate::progress::Progress;

/// A run reports several times a second, unless its output holds it up.
const STUCK_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(crate) struct SharedStatus(Arc<Mutex<Status>>);

pub(crate) struct Status {
    pub(crate) progress: Progress,
    sources: Vec<String>,
    source: usize,
    bytes: u64,
    backlog: Backlog,
    pub(crate) watermark: Option<i64>,
    pub(crate) late_records: u64,
    checkpoints: u64,
    checkpoint_time: Duration,
    last_checkpoint: Option<SystemTime>,
    last_report: Option<Instant>,
}

impl SharedStatus {
    pub(crate) fn new(sources: Vec<String>, bar: &ProgressBar) -> Self {
        Self(Arc::new(Mutex::new(Status {
            progress: Progress::new(bar),
            sources,
            source: 0,
            bytes: 0,
            backlog: Backlog::default(),
            watermark: None,
            late_records: 0,
            checkpoints: 0,
            checkpoint_time: Duration::ZERO,
            last_checkpoint: None,
            last_report: None,
        })))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Status> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Status {
    pub(crate) fn started(&mut self, from: &Checkpoint) {
        self.source = JobState::of(from).ok().flatten().map_or(0, |state| state.source_index);
    }

    pub(crate) fn written(&mut self, records: usize, bytes: usize) {
        self.progress.records += records as u64;
        self.bytes += bytes as u64;
    }

    pub(crate) fn checkpointed(&mut self, took: Duration) {
        self.checkpoints += 1;
        self.checkpoint_time += took;
        self.last_checkpoint = Some(SystemTime::now());
    }

    pub(crate) fn switched(&mut self, to: usize) {
        (self.source, self.backlog) = (to, Backlog::default());
        self.progress.switched();
        tracing::info!("now reading {}", self.sources[to]);
    }

    pub(crate) fn report(&mut self, backlog: Backlog) {
        (self.backlog, self.last_report) = (backlog, Some(Instant::now()));
        self.progress.show(backlog);
    }

    pub(crate) fn health(&self) -> Result<(), String> {
        match self.last_report.map(|reported| reported.elapsed()) {
            Some(silence) if silence > STUCK_AFTER => {
                Err(format!("the output has been stuck for {} seconds", silence.as_secs()))
            }
            _ => Ok(()),
        }
    }

    /// A busy topic's lag is seldom 0, so it may be as much as a second's reading.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        self.health()?;
        match self.backlog.records {
            Some(lag) if self.source + 1 == self.sources.len() && lag <= self.progress.rate() => Ok(()),
            Some(lag) => Err(format!("{lag} records behind in {}", self.sources[self.source])),
            None => Err(format!("reading {}", self.sources[self.source])),
        }
    }

    /// In Prometheus's text format. What is not known is left out.
    pub(crate) fn metrics(&self) -> String {
        let since_1970 = |time: SystemTime| Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs_f64());
        let count = |count: u64| count as f64;
        let metrics = [
            ("records_total", "Records given to the sink.", Some(count(self.progress.records))),
            ("bytes_total", "Bytes of their keys, values and headers.", Some(count(self.bytes))),
            ("source", "The current source's place in the job, from 1.", Some(count(self.source as u64 + 1))),
            ("lag_records", "Offsets that Kafka has beyond the job's position.", self.backlog.records.map(count)),
            ("backlog_bytes", "Stored bytes of the files that are left.", self.backlog.bytes.map(count)),
            ("watermark_timestamp_seconds", "How far event time has come.", self.watermark.map(|ms| ms as f64 / 1e3)),
            (
                "late_records_total",
                "Records older than the watermark.",
                self.watermark.map(|_| count(self.late_records)),
            ),
            ("checkpoints_total", "Checkpoints saved and committed.", Some(count(self.checkpoints))),
            ("checkpoint_seconds_total", "Time spent on them.", Some(self.checkpoint_time.as_secs_f64())),
            (
                "last_checkpoint_timestamp_seconds",
                "When the last one ended.",
                self.last_checkpoint.and_then(since_1970),
            ),
        ];
        let mut text = String::new();
        for (name, help, value) in metrics {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            if let Some(value) = value {
                let _ =
                    writeln!(text, "# HELP hybrid_{name} {help}\n# TYPE hybrid_{name} {kind}\nhybrid_{name} {value}");
            }
        }
        text
    }
}
