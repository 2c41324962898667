//! The contests, their sizes, and the figures that each one yields.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use hybrid_source_testkit::kafka::{Broker, Topic};
use hybrid_source_testkit::s3;
use tempfile::TempDir;

use crate::contest::{Contender, contest};
use crate::data::{Shape, produce};
use crate::orders::{PARTITIONS, Sums, TOPIC};
use crate::task::{Side, Task, Work};

const DRIFT: Duration = Duration::from_secs(30);
pub(crate) const JSON_ROWS: i64 = 50_000;
pub(crate) const PARQUET_ROWS: i64 = 500_000;
/// Millions of records in the topic, and of those that are read where JSON is decoded.
const TOPIC_MILLIONS: f64 = 32.0;
pub(crate) const DECODED_MILLIONS: f64 = 16.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Contest {
    /// A JSON-lines archive to typed columns, also on one core and with a tenth of the data
    Json,
    /// A Parquet archive, also with watermarks
    Parquet,
    /// Catching up on a topic, with values as bytes
    Kafka,
    /// The same, with JSON decoded
    KafkaJson,
    /// Half in an archive and half in Kafka
    Hybrid,
    /// An archive to Parquet files
    ToParquet,
    /// An archive to a topic
    ToKafka,
    /// Files of 1 MB on S3, with and without a delay
    S3,
    /// Delivery from a live topic, and the cost of a quiet one
    Live,
    /// Many files, and many partitions
    ManyFiles,
    /// Going on from a checkpoint in a large archive, our own and another's
    Restart,
    /// Iterating from Python, against Rust
    Python,
    /// Our Spark source and Spark's Parquet reader, on one executor and on two
    Spark,
    /// Three plain queries and eight of Nexmark, and the pause for a checkpoint
    #[cfg(feature = "sql")]
    Sql,
}

pub(crate) struct Suite {
    scale: f64,
    pub(crate) rounds: usize,
    /// With the sums of its first so many records.
    topic: Option<(Topic, BTreeMap<i64, Sums>)>,
    /// What was measured, the target, and the result.
    pub(crate) results: Vec<(&'static str, &'static str, String)>,
}

/// Some data, and a task that reads it.
pub(crate) struct Input {
    task: Task,
    sums: Sums,
    pub(crate) folder: TempDir,
}

impl Input {
    pub(crate) fn read_by(&self, name: &'static str, side: Side, work: Work) -> Contender {
        Contender { name, task: Task { side, work, ..self.task.clone() }, sums: self.sums }
    }
}

impl Contender {
    pub(crate) fn with(mut self, change: impl FnOnce(&mut Task)) -> Self {
        change(&mut self.task);
        self
    }

    fn aligned(self) -> Self {
        self.with(|task| (task.has_watermarks, task.max_drift) = (true, Some(DRIFT)))
    }
}

impl Suite {
    pub(crate) fn new(scale: f64, rounds: usize) -> Self {
        Self { scale, rounds, topic: None, results: Vec::new() }
    }

    pub(crate) fn count(&self, millions: f64, partitions: i64) -> i64 {
        ((millions * 1e6 * self.scale) as i64 / partitions).max(1) * partitions
    }

    pub(crate) fn files(&self, millions: f64, partitions: i64, rows: i64, is_json: bool) -> Result<Input> {
        // Flink passes over a folder whose name begins with a dot.
        let (folder, records) = (TempDir::with_prefix("orders")?, self.count(millions, partitions));
        let shape = Shape { records, partitions, rows };
        let sums = if is_json { shape.write_json(folder.path()) } else { shape.write_parquet(folder.path()) }?;
        Ok(Input {
            task: Task { url: folder.path().to_string_lossy().into(), records, ..Task::default() },
            sums,
            folder,
        })
    }

    /// The topic's first records, after any that `history` has.
    pub(crate) fn kafka(&mut self, millions: f64, history: Option<Input>) -> Result<Input> {
        let records = self.count(millions, PARTITIONS);
        let stages = [DECODED_MILLIONS, TOPIC_MILLIONS].map(|millions| self.count(millions, PARTITIONS));
        let (topic, sums) = self.topic.get_or_insert_with(|| {
            (Broker::real().topic_named(TOPIC, PARTITIONS as i32), BTreeMap::from([(0, Sums::default())]))
        });
        let brokers = topic.broker().address().to_owned();
        for end in stages.into_iter().filter(|&end| end <= records) {
            if let Some((&start, &before)) = sums.last_key_value().filter(|(start, _)| **start < end) {
                sums.insert(end, [before, produce(&brokers, start..end)?].into_iter().sum());
            }
        }
        let (task, folder) = match history {
            Some(Input { task, folder, .. }) => (task, folder),
            None => (Task::default(), tempfile::tempdir()?),
        };
        Ok(Input {
            task: Task { brokers, topic: TOPIC.into(), archived: task.records, records, ..task },
            sums: sums[&records],
            folder,
        })
    }

    pub(crate) fn ratio(&mut self, what: &'static str, target: &'static str, ratio: f64) {
        self.results.push((what, target, format!("{ratio:.2}×")));
    }

    pub(crate) fn millis(&mut self, what: &'static str, target: &'static str, millis: f64) {
        self.results.push((what, target, format!("{millis:.1} ms")));
    }

    pub(crate) fn run(&mut self, contest: Contest) -> Result<()> {
        match contest {
            Contest::Json => self.json(),
            Contest::Parquet => self.parquet(),
            Contest::Kafka => self.kafka_bytes(),
            Contest::KafkaJson => self.kafka_json(),
            Contest::Hybrid => self.hybrid(),
            Contest::ToParquet => self.copy("Archive to Parquet files", Work::ToParquet, 40.0),
            Contest::ToKafka => self.copy("Archive to a topic", Work::ToKafka, 16.0),
            Contest::S3 => self.s3(),
            Contest::Live => self.live(),
            Contest::ManyFiles => self.many_files(),
            Contest::Restart => self.restart(),
            Contest::Python => self.python(),
            Contest::Spark => self.spark(),
            #[cfg(feature = "sql")]
            Contest::Sql => self.sql(),
        }
    }

    fn json(&mut self) -> Result<()> {
        let (all, tenth) =
            (self.files(24.0, PARTITIONS, JSON_ROWS, true)?, self.files(2.4, PARTITIONS, JSON_ROWS, true)?);
        let by = |name, side| all.read_by(name, side, Work::JsonArchive);
        let contenders = [
            by("Ours", Side::Ours),
            by("Flink", Side::Flink),
            by("DuckDB", Side::DuckDb),
            by("Ours, one core", Side::Ours).with(|task| task.is_on_one_core = true),
            tenth.read_by("Ours, a tenth", Side::Ours, Work::JsonArchive),
        ];
        let [ours, flink, duckdb, one_core, tenth] = contest("JSON archive", self.rounds, contenders)?;
        self.ratio("JSON archive, against Flink", "5×", ours.rate_against(&flink));
        self.ratio("JSON archive, against DuckDB", "2×", ours.rate_against(&duckdb));
        self.ratio("JSON archive, all cores against one", "1.8× for two", ours.rate_against(&one_core));
        self.ratio("JSON archive, memory against Flink", "0.25×", ours.megabytes() / flink.megabytes());
        self.ratio("JSON archive, memory at ten times the data", "1×", ours.megabytes() / tenth.megabytes());
        Ok(())
    }

    fn parquet(&mut self) -> Result<()> {
        let input = self.files(100.0, PARTITIONS, PARQUET_ROWS, false)?;
        let archive = |name| input.read_by(name, Side::Ours, Work::ParquetArchive);
        let contenders = [
            input.read_by("Bare loop", Side::Bare, Work::ParquetArchive),
            input.read_by("Ours, as files", Side::Ours, Work::ParquetFiles),
            archive("Ours, as an archive"),
            archive("The same, aligned").aligned(),
            archive("With watermarks alone").with(|task| task.has_watermarks = true),
        ];
        let [bare, files, archive, aligned, timed] = contest("Parquet", self.rounds, contenders)?;
        self.ratio("Parquet as files, against the bare loop", "0.9×", files.rate_against(&bare));
        self.ratio("Parquet as an archive, against the bare loop", "0.9×", archive.rate_against(&bare));
        self.ratio("The same with alignment, against watermarks alone", "0.9×", aligned.rate_against(&timed));
        self.ratio("The same with watermarks and alignment, against neither", "0.9×", aligned.rate_against(&archive));
        Ok(())
    }

    fn kafka_bytes(&mut self) -> Result<()> {
        let input = self.kafka(TOPIC_MILLIONS, None)?;
        let by = |name, side| input.read_by(name, side, Work::Kafka);
        let contenders = [
            by("Ours", Side::Ours),
            by("Bare loop", Side::Bare),
            by("Flink", Side::Flink),
            by("Ours, aligned", Side::Ours).aligned(),
        ];
        let [ours, bare, flink, aligned] = contest("Kafka, bytes", self.rounds, contenders)?;
        self.ratio("Kafka bytes, against the bare loop", "0.9×", ours.rate_against(&bare));
        self.ratio("Kafka bytes, against Flink", "1.4×", ours.rate_against(&flink));
        self.ratio("Kafka bytes with watermarks and alignment, against neither", "0.9×", aligned.rate_against(&ours));
        Ok(())
    }

    fn kafka_json(&mut self) -> Result<()> {
        let input = self.kafka(DECODED_MILLIONS, None)?;
        let by = |name, side| input.read_by(name, side, Work::KafkaJson);
        let [ours, flink] = contest("Kafka, JSON", self.rounds, [by("Ours", Side::Ours), by("Flink", Side::Flink)])?;
        self.ratio("Kafka JSON, against Flink per CPU second", "3×", flink.cpu_seconds() / ours.cpu_seconds());
        Ok(())
    }

    fn hybrid(&mut self) -> Result<()> {
        let history = self.files(DECODED_MILLIONS / 2.0, PARTITIONS, JSON_ROWS, true)?;
        let input = self.kafka(DECODED_MILLIONS, Some(history))?;
        let by = |name, side| input.read_by(name, side, Work::Hybrid);
        let [ours, flink] =
            contest("Archive, then Kafka", self.rounds, [by("Ours", Side::Ours), by("Flink", Side::Flink)])?;
        self.ratio("Archive then Kafka, whole process against Flink", "4×", flink.seconds() / ours.seconds());
        self.ratio("Archive then Kafka, memory against Flink", "0.25×", ours.megabytes() / flink.megabytes());
        self.millis("Start to first record", "100 ms", ours.first_millis());
        self.millis("Last archived to first live record", "100 ms", ours.noted_millis());
        Ok(())
    }

    fn copy(&mut self, title: &'static str, work: Work, millions: f64) -> Result<()> {
        let input = self.files(millions, PARTITIONS, PARQUET_ROWS, false)?;
        let contenders = [input.read_by("Ours", Side::Ours, work), input.read_by("Bare loop", Side::Bare, work)];
        let [ours, bare] = contest(title, self.rounds, contenders)?;
        self.ratio(title, "0.8× the bare loop", ours.rate_against(&bare));
        Ok(())
    }

    fn s3(&mut self) -> Result<()> {
        let (mut input, bucket) = (self.files(12.0, PARTITIONS, 5200, true)?, s3::Folder::new());
        for file in walkdir::WalkDir::new(&input.folder) {
            let file = file?;
            if file.file_type().is_file() {
                bucket.put(&file.path().strip_prefix(&input.folder)?.to_string_lossy(), std::fs::read(file.path())?);
            }
        }
        (input.task.url, input.task.store_options) = (bucket.url(), bucket.options());
        let by = |name| input.read_by(name, Side::Ours, Work::JsonArchive);
        let contenders =
            [by("No delay"), by("30 ms a request").with(|task| task.request_delay = Duration::from_millis(30))];
        let [quick, slow] = contest("JSON archive on S3", self.rounds, contenders)?;
        self.ratio("S3 with 30 ms a request, against none", "0.8×", slow.rate_against(&quick));
        Ok(())
    }

    fn live(&mut self) -> Result<()> {
        let records = self.count(0.005, 1).max(100);
        let by = |name, side, work| Contender {
            name,
            task: Task { side, work, records, ..Task::default() },
            sums: Sums { records: if work == Work::Idle { 0 } else { records }, ..Sums::default() },
        };
        let contenders = [
            by("Ours", Side::Ours, Work::Latency),
            by("Bare loop", Side::Bare, Work::Latency),
            by("Ours, idle", Side::Ours, Work::Idle),
        ];
        let [ours, bare, idle] = contest("Live", self.rounds, contenders)?;
        let (ours, bare) = (ours.noted_millis(), bare.noted_millis());
        self.results.push((
            "Produce to delivery, 99th percentile",
            "The bare loop's + 5 ms",
            format!("{ours:.1} ms; bare {bare:.1} ms"),
        ));
        self.results.push(("Idle on a quiet topic", "1% of a core", format!("{:.1}%", idle.noted_millis() / 10.0)));
        Ok(())
    }

    fn many_files(&mut self) -> Result<()> {
        let small = self.files(2.0, PARTITIONS, 20, false)?;
        let contenders = [
            small.read_by("Bare loop", Side::Bare, Work::ParquetArchive),
            small.read_by("Ours, as files", Side::Ours, Work::ParquetFiles),
        ];
        let [bare, files] = contest("100,000 Parquet files", self.rounds, contenders)?;
        self.ratio(
            "100,000 Parquet files, whole process against the bare loop",
            "0.8×",
            bare.seconds() / files.seconds(),
        );
        drop(small);

        let inputs = [self.files(0.2, 64, 2, true)?, self.files(2.0, 64, 2, true)?, self.files(8.0, 1000, 2000, true)?];
        let by = |index: usize, name| inputs[index].read_by(name, Side::Ours, Work::JsonArchive);
        let contenders = [by(0, "100,000 files"), by(1, "1,000,000 files"), by(2, "1,000 partitions")];
        let [tenth, million, _] = contest("Large archives", self.rounds, contenders)?;
        self.ratio("Planning 1,000,000 files, against 100,000", "10×", million.first_millis() / tenth.first_millis());
        self.results.push(("Their largest checkpoint", "100 kB", format!("{:.0} kB", million.checkpoint_kilobytes())));
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        let (small, large) =
            (self.files(2.0, PARTITIONS, 20, false)?, self.files(32.0, PARTITIONS, PARQUET_ROWS, false)?);
        let own = tempfile::tempdir()?;
        crate::ours::copy_in_small_files(&small.task, own.path())?;
        let is_data = |file: &walkdir::DirEntry| file.path().extension().is_some_and(|ending| ending == "parquet");
        let files = walkdir::WalkDir::new(&own).into_iter().flatten().filter(is_data).count();
        let contenders = [
            small
                .read_by("Our own", Side::Ours, Work::Restart)
                .with(|task| task.url = own.path().display().to_string()),
            small.read_by("Another, in small files", Side::Ours, Work::Restart),
            large.read_by("Another, in large files", Side::Ours, Work::Restart),
        ];
        let [own, small, large] = contest("Restart", self.rounds, contenders)?;
        let measured = format!("{:.1} ms, with {files} files", own.noted_millis());
        self.results.push(("Restart on our own archive, to the first record", "300 ms", measured));
        self.ratio("On another of as many files, against its first start", "0.2×", small.noted_against_first());
        self.ratio("The same in large files", "0.2×", large.noted_against_first());
        Ok(())
    }
}
