//! The contests, their sizes, and the figures that each one yields.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use hybrid_source_testkit::s3;
use tempfile::TempDir;

use crate::contest::{Contender, contest};
use crate::data::{Kind, Shape};
use crate::orders::{PARTITIONS, Sums};
use crate::task::{Side, Task, Work};
use crate::topics::Orders;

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
    /// The same with nested objects, escapes, optional fields and keys in any order
    VariedJson,
    /// JSON lines to Parquet, by the command
    Convert,
    /// A Parquet archive, also with watermarks
    Parquet,
    /// Catching up on a topic, with values as bytes, also over TLS
    Kafka,
    /// The same, with JSON decoded
    KafkaJson,
    /// Half in an archive and half in Kafka
    Hybrid,
    /// The same in 2,000 partitions
    ManyPartitions,
    /// A topic as JSON lines, by the command
    Cat,
    /// An archive to Parquet files
    ToParquet,
    /// The same by hour, with rows scattered over a year
    ByHour,
    /// An archive to a topic
    ToKafka,
    /// A topic to another cluster beside MirrorMaker 2, and `hybrid verify`
    Migration,
    /// Files of 1 MB on S3, with and without a delay
    S3,
    /// Delivery from a live topic, and the cost of a quiet one
    Live,
    /// Many files, and many partitions
    ManyFiles,
    /// `hybrid inspect` of many files
    Inspect,
    /// Going on from a checkpoint in a large archive, our own and another's
    Restart,
    /// Delta and Iceberg tables, against their files alone and against deltalake and pyiceberg
    Tables,
    /// Iterating from Python, against Rust
    Python,
    /// Our Spark source and Spark's Parquet reader, on one executor and on two
    Spark,
    /// The Nexmark queries
    #[cfg(feature = "sql")]
    Sql,
    /// A query's pause for a checkpoint, what one writes, and a state that is larger than memory
    #[cfg(feature = "sql")]
    SqlState,
}

pub(crate) struct Suite {
    scale: f64,
    pub(crate) rounds: usize,
    topic: Option<Orders>,
    /// What was measured, and the result.
    pub(crate) results: Vec<(&'static str, String)>,
}

/// Some data, and a task that reads it.
pub(crate) struct Input {
    task: Task,
    sums: Sums,
    pub(crate) folder: TempDir,
}

impl Input {
    pub(crate) fn of_topic(topic: &mut Orders, records: i64, history: Option<Self>) -> Result<Self> {
        let (task, folder) = match history {
            Some(Self { task, folder, .. }) => (task, folder),
            None => (Task::default(), tempfile::tempdir()?),
        };
        Ok(Self { sums: topic.fill(records)?, task: topic.read_by(task, records), folder })
    }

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

    pub(crate) fn files(&self, millions: f64, partitions: i64, rows: i64, kind: Kind) -> Result<Input> {
        // Flink passes over a folder whose name begins with a dot.
        let (folder, records) = (TempDir::with_prefix("orders")?, self.count(millions, partitions));
        let sums = Shape { records, partitions, rows, kind }.write(folder.path())?;
        let (url, is_varied) = (folder.path().to_string_lossy().into(), kind == Kind::VariedJson);
        Ok(Input { task: Task { url, records, is_varied, ..Task::default() }, sums, folder })
    }

    /// The topic's first records, after any that `history` has.
    pub(crate) fn kafka(&mut self, millions: f64, history: Option<Input>) -> Result<Input> {
        let records = self.count(millions, PARTITIONS);
        let stages = [DECODED_MILLIONS, TOPIC_MILLIONS].map(|millions| self.count(millions, PARTITIONS));
        let topic = self.topic.get_or_insert_with(|| Orders::new(PARTITIONS));
        for stage in stages.into_iter().filter(|&stage| stage < records) {
            topic.fill(stage)?;
        }
        Input::of_topic(topic, records, history)
    }

    pub(crate) fn ratio(&mut self, what: &'static str, ratio: f64) {
        self.results.push((what, format!("{ratio:.2}×")));
    }

    pub(crate) fn millis(&mut self, what: &'static str, millis: f64) {
        self.results.push((what, format!("{millis:.1} ms")));
    }

    pub(crate) fn run(&mut self, contest: Contest) -> Result<()> {
        match contest {
            Contest::Json => self.json(),
            Contest::VariedJson => self.varied_json(),
            Contest::Convert => self.convert(),
            Contest::ManyPartitions => self.many_partitions(),
            Contest::Cat => self.cat(),
            Contest::ByHour => self.by_hour(),
            Contest::Parquet => self.parquet(),
            Contest::Kafka => self.kafka_bytes(),
            Contest::KafkaJson => self.kafka_json(),
            Contest::Hybrid => self.hybrid(),
            Contest::ToParquet => self.copy("Archive to Parquet files", Work::ToParquet, 40.0),
            Contest::ToKafka => self.copy("Archive to a topic", Work::ToKafka, 16.0),
            Contest::Migration => self.migration(),
            Contest::S3 => self.s3(),
            Contest::Live => self.live(),
            Contest::ManyFiles => self.many_files(),
            Contest::Inspect => self.inspect(),
            Contest::Restart => self.restart(),
            Contest::Tables => self.tables(),
            Contest::Python => self.python(),
            Contest::Spark => self.spark(),
            #[cfg(feature = "sql")]
            Contest::Sql => self.sql(),
            #[cfg(feature = "sql")]
            Contest::SqlState => self.sql_state(),
        }
    }

    fn json(&mut self) -> Result<()> {
        let (all, tenth) =
            (self.files(24.0, PARTITIONS, JSON_ROWS, Kind::Json)?, self.files(2.4, PARTITIONS, JSON_ROWS, Kind::Json)?);
        let by = |name, side| all.read_by(name, side, Work::JsonArchive);
        let contenders = [
            by("Ours", Side::Ours),
            by("Flink", Side::Flink),
            by("DuckDB", Side::DuckDb),
            by("Ours, one core", Side::Ours).with(|task| task.is_on_one_core = true),
            tenth.read_by("Ours, a tenth", Side::Ours, Work::JsonArchive),
            by("Ours, nothing declared", Side::Ours).with(|task| task.infers_fields = true),
        ];
        let [ours, flink, duckdb, one_core, tenth, inferred] = contest("JSON archive", self.rounds, contenders)?;
        self.ratio("JSON archive, against Flink", ours.rate_against(&flink));
        self.ratio("JSON archive, against DuckDB", ours.rate_against(&duckdb));
        self.ratio("JSON archive with nothing declared, against declared", inferred.rate_against(&ours));
        self.ratio("JSON archive, all cores against one", ours.rate_against(&one_core));
        self.ratio("JSON archive, memory against Flink", ours.megabytes() / flink.megabytes());
        self.ratio("JSON archive, memory at ten times the data", ours.megabytes() / tenth.megabytes());
        Ok(())
    }

    fn varied_json(&mut self) -> Result<()> {
        let input = self.files(12.0, PARTITIONS, JSON_ROWS, Kind::VariedJson)?;
        let by = |name, side| input.read_by(name, side, Work::JsonArchive);
        let [ours, duckdb] = contest("Varied JSON", self.rounds, [by("Ours", Side::Ours), by("DuckDB", Side::DuckDb)])?;
        self.ratio("Varied JSON, against DuckDB", ours.rate_against(&duckdb));
        Ok(())
    }

    fn convert(&mut self) -> Result<()> {
        let input = self.files(12.0, PARTITIONS, JSON_ROWS, Kind::Json)?;
        let by = |name, side| input.read_by(name, side, Work::Convert);
        let contenders = [by("hybrid run", Side::Ours), by("DuckDB", Side::DuckDb)];
        let [ours, duckdb] = contest("JSON lines to Parquet", self.rounds, contenders)?;
        self.ratio("JSON lines to Parquet, whole process against DuckDB's query", ours.rate_against(&duckdb));
        self.ratio("The size of its files, against DuckDB's", ours.written_megabytes() / duckdb.written_megabytes());
        Ok(())
    }

    fn many_partitions(&mut self) -> Result<()> {
        let partitions = ((2000.0 * self.scale) as i64 / PARTITIONS).max(1) * PARTITIONS;
        // Each has 100 records in its file, and as many more in Kafka.
        let history = self.files(partitions as f64 * 100.5 / 1e6 / self.scale, partitions, 100, Kind::Json)?;
        let (mut topic, records) = (Orders::new(partitions), 2 * history.task.records);
        let input = Input::of_topic(&mut topic, records, Some(history))?;
        let by = |name, work| input.read_by(name, Side::Ours, work);
        let contenders = [by("Archive, then Kafka", Work::Hybrid), by("Kafka alone", Work::KafkaJson)];
        let [both, alone] = contest("2,000 partitions", self.rounds, contenders)?;
        self.ratio("The handoff of 2,000 partitions, its time against Kafka alone", both.seconds() / alone.seconds());
        Ok(())
    }

    fn cat(&mut self) -> Result<()> {
        let mut topic = Orders::new(PARTITIONS);
        let input = Input::of_topic(&mut topic, self.count(6.0, PARTITIONS), None)?;
        let by = |name, side| input.read_by(name, side, Work::Cat);
        let [ours, kcat] =
            contest("A topic as JSON lines", self.rounds, [by("hybrid cat", Side::Ours), by("kcat", Side::Kcat)])?;
        self.ratio("hybrid cat, whole process against kcat -J", ours.rate_against(&kcat));
        Ok(())
    }

    fn by_hour(&mut self) -> Result<()> {
        let input = self.files(1.0, PARTITIONS, PARQUET_ROWS, Kind::ScatteredParquet)?;
        let [ours] = contest("By hour", self.rounds, [input.read_by("Ours", Side::Ours, Work::ToParquetByHour)])?;
        self.results
            .push(("Scattered rows to Parquet files by hour, peak memory", format!("{:.0} MB", ours.megabytes())));
        Ok(())
    }

    fn parquet(&mut self) -> Result<()> {
        let input = self.files(100.0, PARTITIONS, PARQUET_ROWS, Kind::Parquet)?;
        let archive = |name| input.read_by(name, Side::Ours, Work::ParquetArchive);
        let contenders = [
            input.read_by("Bare loop", Side::Bare, Work::ParquetArchive),
            input.read_by("Ours, as files", Side::Ours, Work::ParquetFiles),
            archive("Ours, as an archive"),
            archive("The same, aligned").aligned(),
            archive("With watermarks alone").with(|task| task.has_watermarks = true),
        ];
        let [bare, files, archive, aligned, timed] = contest("Parquet", self.rounds, contenders)?;
        self.ratio("Parquet as files, against the bare loop", files.rate_against(&bare));
        self.ratio("Parquet as an archive, against the bare loop", archive.rate_against(&bare));
        self.ratio("The same with alignment, against watermarks alone", aligned.rate_against(&timed));
        self.ratio("The same with watermarks and alignment, against neither", aligned.rate_against(&archive));
        Ok(())
    }

    fn kafka_bytes(&mut self) -> Result<()> {
        let input = self.kafka(TOPIC_MILLIONS, None)?;
        let by = |name, side| input.read_by(name, side, Work::Kafka);
        let over_tls = |task: &mut Task| self.topic.iter().for_each(|topic| topic.over_tls(task));
        let contenders = [
            by("Ours", Side::Ours),
            by("Bare loop", Side::Bare),
            by("Flink", Side::Flink),
            by("Ours, aligned", Side::Ours).aligned(),
            by("Ours, over TLS", Side::Ours).with(over_tls),
            by("Flink, over TLS", Side::Flink).with(over_tls),
            by("Ours, with librdkafka", Side::Ours)
                .with(|task| _ = task.kafka_options.insert("statistics.interval.ms".into(), "0".into())),
        ];
        let [ours, bare, flink, aligned, secure, secure_flink, librdkafka] =
            contest("Kafka, bytes", self.rounds, contenders)?;
        self.ratio("Kafka bytes, against the bare loop", ours.rate_against(&bare));
        self.ratio("Kafka bytes, against Flink", ours.rate_against(&flink));
        self.ratio("Kafka bytes over TLS, against Flink over TLS", secure.rate_against(&secure_flink));
        self.ratio("Kafka bytes, against ours with librdkafka", ours.rate_against(&librdkafka));
        self.ratio("Kafka bytes with watermarks and alignment, against neither", aligned.rate_against(&ours));
        Ok(())
    }

    fn kafka_json(&mut self) -> Result<()> {
        let input = self.kafka(DECODED_MILLIONS, None)?;
        let by = |name, side| input.read_by(name, side, Work::KafkaJson);
        let [ours, flink] = contest("Kafka, JSON", self.rounds, [by("Ours", Side::Ours), by("Flink", Side::Flink)])?;
        self.ratio("Kafka JSON, against Flink", ours.rate_against(&flink));
        self.ratio("Kafka JSON, against Flink per CPU second", flink.cpu_seconds() / ours.cpu_seconds());
        Ok(())
    }

    fn hybrid(&mut self) -> Result<()> {
        let history = self.files(DECODED_MILLIONS / 2.0, PARTITIONS, JSON_ROWS, Kind::Json)?;
        let input = self.kafka(DECODED_MILLIONS, Some(history))?;
        let by = |name, side| input.read_by(name, side, Work::Hybrid);
        let [ours, flink] =
            contest("Archive, then Kafka", self.rounds, [by("Ours", Side::Ours), by("Flink", Side::Flink)])?;
        self.ratio("Archive then Kafka, whole process against Flink", flink.seconds() / ours.seconds());
        self.ratio("Archive then Kafka, memory against Flink", ours.megabytes() / flink.megabytes());
        self.millis("Start to first record", ours.first_millis());
        self.millis("Last archived to first live record", ours.noted_millis());
        Ok(())
    }

    fn copy(&mut self, title: &'static str, work: Work, millions: f64) -> Result<()> {
        let input = self.files(millions, PARTITIONS, PARQUET_ROWS, Kind::Parquet)?;
        let contenders = [input.read_by("Ours", Side::Ours, work), input.read_by("Bare loop", Side::Bare, work)];
        let [ours, bare] = contest(title, self.rounds, contenders)?;
        self.ratio(title, ours.rate_against(&bare));
        Ok(())
    }

    fn s3(&mut self) -> Result<()> {
        let (mut input, bucket) = (self.files(12.0, PARTITIONS, 5200, Kind::Json)?, s3::Folder::new());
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
        self.ratio("S3 with 30 ms a request, against none", slow.rate_against(&quick));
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
        self.results.push(("Produce to delivery, 99th percentile", format!("{ours:.1} ms; bare {bare:.1} ms")));
        self.results.push(("Idle on a quiet topic", format!("{:.1}%", idle.noted_millis() / 10.0)));
        Ok(())
    }

    fn many_files(&mut self) -> Result<()> {
        let small = self.files(2.0, PARTITIONS, 20, Kind::Parquet)?;
        let contenders = [
            small.read_by("Bare loop", Side::Bare, Work::ParquetArchive),
            small.read_by("Ours, as files", Side::Ours, Work::ParquetFiles),
        ];
        let [bare, files] = contest("100,000 Parquet files", self.rounds, contenders)?;
        self.ratio("100,000 Parquet files, whole process against the bare loop", bare.seconds() / files.seconds());
        drop(small);

        let inputs = [
            self.files(0.2, 64, 2, Kind::Json)?,
            self.files(2.0, 64, 2, Kind::Json)?,
            self.files(8.0, 1000, 2000, Kind::Json)?,
        ];
        let by = |index: usize, name| inputs[index].read_by(name, Side::Ours, Work::JsonArchive);
        let contenders = [by(0, "100,000 files"), by(1, "1,000,000 files"), by(2, "1,000 partitions")];
        let [tenth, million, _] = contest("Large archives", self.rounds, contenders)?;
        self.ratio("Planning 1,000,000 files, against 100,000", million.first_millis() / tenth.first_millis());
        self.results.push(("Their largest checkpoint", format!("{:.0} kB", million.checkpoint_kilobytes())));
        Ok(())
    }

    fn inspect(&mut self) -> Result<()> {
        let input = self.files(0.2, 64, 2, Kind::Json)?;
        let rounds = (0..self.rounds).map(|_| crate::commands::inspect(&input.task));
        let slowest = rounds.collect::<Result<Vec<_>>>()?.into_iter().max().unwrap_or_default();
        self.millis("`hybrid inspect` of 100,000 files, the slowest round", slowest.as_secs_f64() * 1000.0);
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        let (small, large) = (
            self.files(2.0, PARTITIONS, 20, Kind::Parquet)?,
            self.files(32.0, PARTITIONS, PARQUET_ROWS, Kind::Parquet)?,
        );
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
        self.results.push(("Restart on our own archive, to the first record", measured));
        self.ratio("On another of as many files, against its first start", small.noted_against_first());
        self.ratio("The same in large files", large.noted_against_first());
        Ok(())
    }
}
