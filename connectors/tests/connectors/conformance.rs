//! Files, an archive, Kafka, and files followed by Kafka pass the conformance suite.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use hybrid_source::{Boundedness, HybridSource};
use hybrid_source_connectors::{
    ArchiveSource, FileSource, KafkaSource, KafkaStart, KafkaStop, Layout, Records, TopicPartition, ValueOptions,
};
use hybrid_source_testkit::conformance::Fixture;
use hybrid_source_testkit::conformance::handoff::HandoffFixture;
use hybrid_source_testkit::kafka::{Broker, Record, Topic};
use hybrid_source_testkit::{conformance, history_conformance, live_conformance};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;

/// Batches are bounded by their bytes, so large values make a few hundred records several batches.
const VALUE_BYTES: usize = 8 << 10;
const BATCH_SIZE: i64 = 100;
/// The embedded broker keeps 5 MiB of a partition.
const LONG_SPLIT: i64 = 500;

const PARQUET: bool = true;
const JSON_LINES: bool = false;
const REAL: bool = true;
const EMBEDDED: bool = false;

fn value(offset: i64) -> String {
    offset.to_string() + &"x".repeat(VALUE_BYTES)
}

fn time(offset: i64) -> i64 {
    1_767_225_600_000 + offset * 1000
}

/// Also checks that each value is still with its offset.
fn places(batch: &Records) -> Vec<(usize, i64)> {
    let values: &BinaryArray = batch.values().as_any().downcast_ref().unwrap();
    let place = |row| {
        let offset = batch.offsets().value(row);
        assert!(values.value(row) == value(offset).as_bytes(), "offset {offset} has another record's value");
        (batch.partitions().value(row) as usize, offset)
    };
    (0..batch.len()).map(place).collect()
}

fn write_parquet(path: &Path, topic: &str, partition: usize, offsets: Range<i64>) {
    let columns: [(_, ArrayRef); 5] = [
        ("topic", Arc::new(StringArray::from_iter_values(offsets.clone().map(|_| topic)))),
        ("partition", Arc::new(Int32Array::from_iter_values(offsets.clone().map(|_| partition as i32)))),
        ("offset", Arc::new(Int64Array::from_iter_values(offsets.clone()))),
        ("timestamp", Arc::new(Int64Array::from_iter_values(offsets.clone().map(time)))),
        ("value", Arc::new(BinaryArray::from_iter_values(offsets.map(value)))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    // Row groups end in the middle of batches, and the other way round.
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_max_row_group_row_count(Some(110));
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

fn write_json_lines(path: &Path, topic: &str, partition: usize, offsets: Range<i64>) {
    let mut file = File::create(path).unwrap();
    for offset in offsets {
        let (time, value) = (time(offset), value(offset));
        let line = format!(
            r#"{{"topic":"{topic}","partition":{partition},"offset":{offset},"timestamp":{time},"value":"{value}"}}"#
        );
        file.write_all((line + "\n").as_bytes()).unwrap();
    }
}

struct Files<const IS_PARQUET: bool> {
    folder: TempDir,
    topic: String,
}

impl<const IS_PARQUET: bool> Files<IS_PARQUET> {
    /// Each split begins as a file with no rows, which its first records replace.
    fn of_topic(topic: &str, splits: usize) -> Self {
        let mut files = Self { folder: TempDir::with_prefix("lake").unwrap(), topic: topic.into() };
        (0..splits).for_each(|split| files.append(split, 0..0));
        files
    }
}

impl<const IS_PARQUET: bool> Fixture for Files<IS_PARQUET> {
    type Source = FileSource;
    const BATCH_SIZE: i64 = BATCH_SIZE;
    const LONG_SPLIT: i64 = LONG_SPLIT;

    fn create(splits: usize) -> Self {
        Self::of_topic("orders", splits)
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        let name = format!("{split}-{}.{}", ids.start, if IS_PARQUET { "parquet" } else { "jsonl" });
        let (unfinished, write) =
            (self.folder.path().join(".new"), if IS_PARQUET { write_parquet } else { write_json_lines });
        write(&unfinished, &self.topic, split, ids);
        std::fs::rename(unfinished, self.folder.path().join(name)).unwrap();
    }

    fn source(&self, boundedness: Boundedness) -> FileSource {
        let builder = FileSource::builder(self.folder.path().to_str().unwrap()).value(ValueOptions::bytes());
        if boundedness == Boundedness::Bounded { builder } else { builder.watch(Duration::from_millis(200)) }
            .build()
            .unwrap()
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }

    fn add_split(&mut self, _: usize) {}
}

impl<const IS_PARQUET: bool> HandoffFixture for Files<IS_PARQUET> {
    fn topic(&self) -> String {
        self.topic.clone()
    }

    fn value(_: usize, id: i64) -> Vec<u8> {
        value(id).into()
    }
}

struct Archive(Files<PARQUET>);

impl Fixture for Archive {
    type Source = ArchiveSource;
    const RESTORE_MOVES_THE_END: bool = true;
    const BATCH_SIZE: i64 = BATCH_SIZE;
    const LONG_SPLIT: i64 = LONG_SPLIT;

    fn create(splits: usize) -> Self {
        Self(Files::create(splits))
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0.append(split, ids);
    }

    fn source(&self, _: Boundedness) -> ArchiveSource {
        let builder = ArchiveSource::builder(self.0.folder.path().to_str().unwrap(), Layout::columns());
        builder.value(ValueOptions::bytes()).build().unwrap()
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }
}

impl HandoffFixture for Archive {
    fn topic(&self) -> String {
        self.0.topic()
    }

    fn value(_: usize, id: i64) -> Vec<u8> {
        value(id).into()
    }
}

struct Kafka<const IS_REAL: bool>(Topic);

impl<const IS_REAL: bool> Kafka<IS_REAL> {
    fn by_partition(&self, offsets: &[i64]) -> Vec<(TopicPartition, i64)> {
        (0..).map(|number| TopicPartition::new(self.0.name(), number)).zip(offsets.iter().copied()).collect()
    }

    fn stopping(&self, stop: KafkaStop) -> KafkaSource {
        let builder = KafkaSource::builder(self.0.broker().address()).topic(self.0.name());
        builder.stop(stop).discover(Duration::from_millis(300)).value(ValueOptions::bytes()).build().unwrap()
    }
}

impl<const IS_REAL: bool> HandoffFixture for Kafka<IS_REAL> {
    fn topic(&self) -> String {
        self.0.name().into()
    }

    fn value(_: usize, id: i64) -> Vec<u8> {
        value(id).into()
    }
}

impl<const IS_REAL: bool> Fixture for Kafka<IS_REAL> {
    type Source = KafkaSource;
    const BATCH_SIZE: i64 = BATCH_SIZE;
    const LONG_SPLIT: i64 = LONG_SPLIT;

    /// A topic cannot have no partitions, so "no splits" is one that is empty.
    fn create(splits: usize) -> Self {
        let broker = if IS_REAL { Broker::real() } else { Broker::embedded() };
        Self(broker.topic("conformance", splits.max(1) as i32))
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        let offsets = self.0.produce(ids.clone().map(|id| Record::new(split as i32, value(id)).timestamp(time(id))));
        assert!(offsets.into_iter().eq(ids));
    }

    fn source(&self, boundedness: Boundedness) -> KafkaSource {
        self.stopping(if boundedness == Boundedness::Bounded { KafkaStop::latest() } else { KafkaStop::never() })
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }

    fn add_split(&mut self, split: usize) {
        if split > 0 {
            self.0.add_partitions(1);
        }
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.0.delete_records_before(split as i32, id);
    }

    fn fail(&mut self) {
        self.0.broker().stop();
    }

    fn recover(&mut self) {
        self.0.broker().start();
    }

    fn start(&self, firsts: &[i64]) -> KafkaStart {
        KafkaStart::offsets(self.by_partition(firsts))
    }

    fn source_ending(&self, ends: &[i64]) -> KafkaSource {
        self.stopping(KafkaStop::offsets(self.by_partition(ends)))
    }
}

/// The files hold the first half of what each partition began with. A real broker has expired half of that.
struct FilesThenKafka<const IS_REAL: bool>(Files<PARQUET>, Kafka<IS_REAL>);

impl<const IS_REAL: bool> Fixture for FilesThenKafka<IS_REAL> {
    type Source = HybridSource<Records>;
    const BATCH_SIZE: i64 = BATCH_SIZE;
    const LONG_SPLIT: i64 = LONG_SPLIT;

    fn create(splits: usize) -> Self {
        let kafka = Kafka::create(splits);
        Self(Files::of_topic(kafka.0.name(), 0), kafka)
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.1.append(split, ids.clone());
        if ids.start == 0 && ids.end > BATCH_SIZE {
            self.0.append(split, 0..ids.end / 2);
            if IS_REAL {
                self.1.0.delete_records_before(split as i32, ids.end / 4);
            }
        }
    }

    fn source(&self, boundedness: Boundedness) -> Self::Source {
        self.0.source(Boundedness::Bounded).then_kafka(self.1.source(boundedness))
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        places(batch)
    }
}

conformance!(parquet_files, Files<PARQUET>, timed);
conformance!(json_lines_files, Files<JSON_LINES>, unbounded, timed, growing);
conformance!(archive, Archive, timed);
conformance!(embedded_kafka, Kafka<EMBEDDED>, unbounded, timed, failing, started, stopped);
conformance!(files_then_embedded_kafka, FilesThenKafka<EMBEDDED>, unbounded, timed);
conformance!(
    #[ignore = "needs Java and Maven"]
    real_kafka,
    Kafka<REAL>,
    unbounded,
    timed,
    growing,
    trimmed,
    started,
    stopped
);
conformance!(
    #[ignore = "needs Java and Maven"]
    files_then_real_kafka,
    FilesThenKafka<REAL>,
    unbounded,
    timed
);

history_conformance!(files_as_history, Files<PARQUET>);
history_conformance!(archive_as_history, Archive, resumable);
live_conformance!(
    #[ignore = "needs Java and Maven"]
    kafka_as_live_log,
    Kafka<REAL>,
    trimmed
);
