//! The contests of the Python package and its Spark source.

use anyhow::Result;

use crate::contest::contest;
use crate::data::Kind;
use crate::orders::PARTITIONS;
use crate::suite::{DECODED_MILLIONS, Input, JSON_ROWS, PARQUET_ROWS, Suite};
use crate::task::{Side, Work};

const SPARK_MILLIONS: f64 = 32.0;

impl Suite {
    pub(crate) fn python(&mut self) -> Result<()> {
        let input = self.files(24.0, PARTITIONS, JSON_ROWS, Kind::Json)?;
        self.iterate("Python over a JSON archive", input, Work::JsonArchive)?;
        let input = self.files(32.0, PARTITIONS, PARQUET_ROWS, Kind::Parquet)?;
        self.iterate("Python over a Parquet archive", input, Work::ParquetArchive)?;
        let input = self.kafka(DECODED_MILLIONS, None)?;
        self.iterate("Python over Kafka, JSON", input, Work::KafkaJson)
    }

    fn iterate(&mut self, title: &'static str, input: Input, work: Work) -> Result<()> {
        contest(title, 1, [input.read_by("Python, with the checksum", Side::Python, work)])?;
        let by = |name, side| input.read_by(name, side, work).with(|task| task.only_counts = true);
        let [rust, python] = contest(title, self.rounds, [by("Rust", Side::Ours), by("Python", Side::Python)])?;
        self.ratio(title, python.rate_against(&rust));
        Ok(())
    }

    pub(crate) fn spark(&mut self) -> Result<()> {
        let input = self.files(SPARK_MILLIONS, PARTITIONS, PARQUET_ROWS, Kind::Parquet)?;
        let by =
            |name, side, count| input.read_by(name, side, Work::ParquetArchive).with(|task| task.executors = count);
        let contenders = [
            by("Ours, one executor", Side::SparkHybrid, 1),
            by("Ours, two executors", Side::SparkHybrid, 2),
            by("Spark's reader, one executor", Side::SparkParquet, 1),
            by("Spark's reader, two executors", Side::SparkParquet, 2),
            by("Ours, without Spark", Side::Ours, 0),
        ];
        let [one, two, spark_one, spark_two, alone] = contest("Parquet in Spark", self.rounds, contenders)?;
        self.ratio("Spark on one executor, against its Parquet reader", one.rate_against(&spark_one));
        self.ratio("Spark on two executors, against its Parquet reader", two.rate_against(&spark_two));
        self.ratio("Spark on two executors, against one", two.rate_against(&one));
        self.ratio("Its Parquet reader on two executors, against one", spark_two.rate_against(&spark_one));
        self.millis("Planning in Spark", two.first_millis());
        self.millis("Scanning the same archive for its offsets", alone.first_millis());
        let sizes = std::fs::read_dir(&input.folder)?.map(|file| Ok(file?.metadata()?.len()));
        let stored = sizes.sum::<Result<u64>>()? as f64 / self.count(SPARK_MILLIONS, PARTITIONS) as f64;
        self.results.push(("Stored bytes a record", format!("{stored:.0}")));
        Ok(())
    }
}
