//! What a run has done so far, for the progress bar, the metrics and the health checks.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hybrid_source::{Backlog, Checkpoint, Error, SplitId, Switch};
use hybrid_source_connectors::RecordSchema;
use hybrid_source_connectors::job::JobState;
use indicatif::ProgressBar;

use crate::progress::Progress;

/// A run reports several times a second, unless its output holds it up.
const STUCK_AFTER: Duration = Duration::from_secs(300);
/// After so long a silence its lag is not known.
const STALE_AFTER: Duration = Duration::from_secs(8);
/// A try that has lasted so long without failing has worked.
const TRY_LASTS: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub(crate) struct SharedStatus(Arc<Mutex<Status>>);

pub(crate) struct Status {
    pub(crate) progress: Progress,
    sources: Vec<String>,
    source: usize,
    bytes: u64,
    backlog: Backlog,
    pub(crate) split_backlogs: Vec<(SplitId, Backlog)>,
    schema: Option<RecordSchema>,
    errors: u64,
    retries: u64,
    hand_backs: u64,
    /// The last failure, and when the try after it will have failed too.
    trouble: Option<(String, Instant)>,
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
            split_backlogs: Vec::new(),
            schema: None,
            errors: 0,
            retries: 0,
            hand_backs: 0,
            trouble: None,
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
    pub(crate) fn started(&mut self, from: &Checkpoint, schema: &RecordSchema) {
        self.schema = Some(schema.clone());
        self.source = JobState::of(from).ok().flatten().map_or(0, |state| state.source_index);
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.schema.as_ref().map_or(0, RecordSchema::skipped)
    }

    pub(crate) fn failed(&mut self, error: &Error, retry_in: Option<Duration>) {
        self.errors += 1;
        self.retries += u64::from(retry_in.is_some());
        self.trouble = Some((error.message().into(), Instant::now() + retry_in.unwrap_or_default() + TRY_LASTS));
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

    pub(crate) fn switched(&mut self, switch: Switch) {
        (self.source, self.backlog, self.split_backlogs) = (switch.to(), Backlog::default(), Vec::new());
        self.hand_backs += u64::from(switch.is_back());
        self.progress.switched();
        tracing::info!("now reading {}", self.sources[self.source]);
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

    /// While a call to the sink or the store does not return, the source is not watched.
    fn held_up_for(&self) -> Option<Duration> {
        self.last_report.map(|reported| reported.elapsed()).filter(|silence| *silence > STALE_AFTER)
    }

    /// A busy topic's lag is seldom 0, so it may be as much as a second's reading.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        if let Some((failure, _)) = self.trouble.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        if let Some(silence) = self.held_up_for() {
            return Err(format!("the output or the checkpoint has held the job up for {} seconds", silence.as_secs()));
        }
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
        let lag = if self.held_up_for().is_some() { None } else { self.backlog.records };
        let metrics = [
            ("records_total", "Records given to the sink.", Some(count(self.progress.records))),
            ("bytes_total", "Bytes of their keys, values and headers.", Some(count(self.bytes))),
            ("source", "The current source's place in the job, from 1.", Some(count(self.source as u64 + 1))),
            ("ready", "Whether /readyz answers 200.", Some(f64::from(self.readiness().is_ok()))),
            ("lag_records", "Offsets that Kafka has beyond the job's position.", lag.map(count)),
            ("backlog_bytes", "Stored bytes of the files that are left.", self.backlog.bytes.map(count)),
            ("watermark_timestamp_seconds", "How far event time has come.", self.watermark.map(|ms| ms as f64 / 1e3)),
            (
                "late_records_total",
                "Records older than the watermark.",
                self.watermark.map(|_| count(self.late_records)),
            ),
            ("errors_total", "Failures of the source, the sink and the checkpoint store.", Some(count(self.errors))),
            ("retries_total", "Those that were tried again.", Some(count(self.retries))),
            ("skipped_records_total", "Bad records that were left out.", Some(count(self.skipped()))),
            ("hand_backs_total", "Returns from Kafka to the archive.", Some(count(self.hand_backs))),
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
        if lag.is_some() { text + &self.partition_lags() } else { text }
    }

    /// A Kafka split is named `topic/partition`, and a topic's name has nothing that a label must escape.
    fn partition_lags(&self) -> String {
        const NAME: &str = "hybrid_partition_lag_records";
        let line = |(split, backlog): &(SplitId, Backlog)| {
            let (lag, (topic, partition)) = (backlog.records?, split.as_str().rsplit_once('/')?);
            Some(format!("{NAME}{{topic=\"{topic}\",partition=\"{partition}\"}} {lag}\n"))
        };
        match self.split_backlogs.iter().filter_map(line).collect::<String>() {
            lines if lines.is_empty() => lines,
            lines => format!("# HELP {NAME} The lag of each partition.\n# TYPE {NAME} gauge\n{lines}"),
        }
    }
}
