//! Benchmarks. Each reader runs in a process of its own, in turn with its peers, on the same data.

mod bare;
mod data;
mod measure;
mod ours;

use std::path::Path;

use anyhow::Result;
use clap::{Parser, Subcommand};
use hybrid_source_testkit::kafka::Broker;
use measure::{Reader, compare};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    workload: Workload,
    /// How often each reader runs. The median is shown.
    #[arg(long, global = true, default_value_t = 3)]
    rounds: usize,
}

#[derive(Subcommand)]
enum Workload {
    /// A Parquet archive of 500,000 records a file
    Parquet {
        /// Gigabytes of keys and values, before compression
        #[arg(default_value_t = 10.0)]
        gigabytes: f64,
    },
    /// The same archive, read with watermarks, and with 30 s of allowed drift
    EventTime {
        /// Gigabytes of keys and values, before compression
        #[arg(default_value_t = 10.0)]
        gigabytes: f64,
    },
    /// Parquet files of 20 records each
    SmallFiles {
        #[arg(default_value_t = 100_000)]
        files: i64,
    },
    /// A topic of 8 partitions on a real broker
    Kafka {
        #[arg(default_value_t = 16_000_000)]
        records: i64,
    },
    /// An archive of value-only JSON files, in Confluent's layout
    Archive {
        #[arg(long, default_value_t = 1_000_000)]
        files: i64,
        #[arg(long, default_value_t = 64)]
        partitions: i64,
        /// Records in each file
        #[arg(long, default_value_t = 2)]
        rows: i64,
    },
    #[command(hide = true)]
    Read { reader: Reader, input: String },
}

fn main() -> Result<()> {
    let Arguments { workload, rounds } = Arguments::parse();
    let on_disk = |write: &dyn Fn(&Path) -> Result<i64>, readers: &[Reader]| {
        let folder = tempfile::tempdir()?;
        let records = write(folder.path())?;
        compare(readers, &folder.path().to_string_lossy(), records, rounds)
    };
    let large_files = |folder: &Path, gigabytes: f64| {
        data::parquet(folder, (gigabytes * 1e9 / data::record_bytes() / 500_000.0).ceil() as i64, 500_000)
    };
    let parquet_readers = [Reader::BareParquet, Reader::Files, Reader::ColumnsArchive];
    match workload {
        Workload::Parquet { gigabytes } => on_disk(&|folder| large_files(folder, gigabytes), &parquet_readers),
        Workload::EventTime { gigabytes } => {
            let readers = [Reader::ColumnsArchive, Reader::ArchiveWithWatermarks, Reader::AlignedArchive];
            on_disk(&|folder| large_files(folder, gigabytes), &readers)
        }
        Workload::SmallFiles { files } => on_disk(&|folder| data::parquet(folder, files, 20), &parquet_readers),
        Workload::Archive { files, partitions, rows } => {
            on_disk(&|folder| data::confluent(folder, files, partitions, rows), &[Reader::ConfluentArchive])
        }
        Workload::Kafka { records } => {
            let topic = Broker::real().topic_named(data::TOPIC, data::PARTITIONS as i32);
            data::produce(topic.broker().address(), records)?;
            let readers = [Reader::BareKafka, Reader::Kafka, Reader::AlignedKafka, Reader::KafkaJson];
            compare(&readers, topic.broker().address(), records, rounds)
        }
        Workload::Read { reader, input } => measure::read(reader, &input),
    }
}
