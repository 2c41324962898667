//! What a contender is told to do, and what it reports. Each runs in a process of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Work {
    #[default]
    JsonArchive,
    ParquetArchive,
    ParquetFiles,
    Kafka,
    KafkaJson,
    Hybrid,
    ToParquet,
    /// The same, into a folder for each hour.
    ToParquetByHour,
    ToKafka,
    /// A topic to another cluster, by a command.
    Migrate,
    /// The comparison after that.
    Verify,
    /// JSON lines to Parquet by a command, with nothing declared.
    Convert,
    /// Parquet files whose columns are the orders' fields.
    ParquetFields,
    /// A topic as JSON lines, by a command.
    Cat,
    /// A Parquet archive, with a restart after its first batch.
    Restart,
    Latency,
    Idle,
    Sql,
    SqlPause,
    SqlInsertPause,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Side {
    #[default]
    Ours,
    Bare,
    Flink,
    DuckDb,
    Kcat,
    MirrorMaker,
    Python,
    SparkHybrid,
    SparkParquet,
    Deltalake,
    /// The same package, with pyarrow's reader in place of DataFusion.
    DeltalakeByPyarrow,
    Pyiceberg,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Task {
    pub(crate) side: Side,
    pub(crate) work: Work,
    pub(crate) url: String,
    pub(crate) store_options: BTreeMap<String, String>,
    pub(crate) request_delay: Duration,
    pub(crate) kafka_options: BTreeMap<String, String>,
    pub(crate) brokers: String,
    pub(crate) topic: String,
    /// The brokers and the topic that a migration writes to.
    pub(crate) target: Option<(String, String)>,
    pub(crate) partitions: i64,
    pub(crate) output: PathBuf,
    pub(crate) records: i64,
    /// How many of them come from files, where Kafka follows.
    pub(crate) archived: i64,
    /// The orders are [varied](crate::orders::Order::varied).
    pub(crate) is_varied: bool,
    pub(crate) infers_fields: bool,
    pub(crate) has_watermarks: bool,
    pub(crate) max_drift: Option<Duration>,
    pub(crate) is_on_one_core: bool,
    /// For comparing languages, in which a checksum costs more or less.
    pub(crate) only_counts: bool,
    pub(crate) executors: u8,
    /// Of the table `events`.
    pub(crate) columns: String,
    pub(crate) query: String,
}

impl Task {
    pub(crate) fn decodes(&self) -> bool {
        matches!(self.work, Work::JsonArchive | Work::KafkaJson | Work::Hybrid | Work::ParquetFields)
    }

    /// It reports no checksum, and what it has written is checked instead.
    pub(crate) fn is_a_command(&self) -> bool {
        matches!(self.work, Work::Convert | Work::Cat | Work::Migrate | Work::Verify)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(crate) records: i64,
    pub(crate) checksum: i64,
    pub(crate) first_seconds: Option<f64>,
    /// Records a second, after the first quarter.
    pub(crate) steady_rate: f64,
    pub(crate) peak_kilobytes: u64,
    pub(crate) checkpoint_bytes: u64,
    /// The pause at the switch or at a restart, the 99th percentile of delivery, or the CPU time in a second of idling.
    pub(crate) noted_seconds: Option<f64>,
}

/// Counts what a contender in this program reads.
pub(crate) struct Tally {
    started: Instant,
    expected: i64,
    /// With the time and the count at the end of the first quarter.
    state: Mutex<(Report, Option<(Instant, i64)>)>,
}

impl Tally {
    pub(crate) fn new(expected: i64) -> Self {
        Self { started: Instant::now(), expected, state: Mutex::default() }
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner).0);
    }

    pub(crate) fn add(&self, records: usize, checksum: i64) {
        let (report, warm) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        (report.records, report.checksum) = (report.records + records as i64, report.checksum + checksum);
        if records > 0 {
            report.first_seconds.get_or_insert_with(|| self.started.elapsed().as_secs_f64());
        }
        if report.records >= self.expected / 4 {
            warm.get_or_insert_with(|| (Instant::now(), report.records));
        }
    }

    pub(crate) fn finish(&self) -> Result<Report> {
        let (mut report, warm) = self.state.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (since, before) = warm.unwrap_or((self.started, 0));
        report.steady_rate = (report.records - before) as f64 / since.elapsed().as_secs_f64();
        report.peak_kilobytes = peak_kilobytes("self").context("this system does not report peak memory")?;
        Ok(report)
    }
}

/// `process` is an id, or `self`. `None` once it has ended.
pub(crate) fn peak_kilobytes(process: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
}

/// The CPU seconds of this process, and of the children that it has waited for.
pub(crate) fn cpu_seconds() -> Result<(f64, f64)> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: Vec<f64> = fields.skip(11).take(4).map(str::parse).collect::<Result<_, _>>()?;
    Ok(((ticks[0] + ticks[1]) / 100.0, (ticks[2] + ticks[3]) / 100.0))
}
