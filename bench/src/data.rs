//! Writes the orders as archives and into a topic.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rdkafka::producer::{BaseRecord, Producer};

use crate::bare::producer;
use crate::orders::{Order, PARTITIONS, START_MILLIS, Sums, TOPIC};
use crate::threads::in_parallel;

/// The first so many orders, in files of so many rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) records: i64,
    pub(crate) partitions: i64,
    pub(crate) rows: i64,
    pub(crate) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Parquet,
    /// The same, with times that are scattered over a year.
    ScatteredParquet,
    Json,
    VariedJson,
}

const YEAR_MILLIS: i64 = 365 * 24 * 3_600_000;

impl Shape {
    pub(crate) fn write(self, folder: &Path) -> Result<Sums> {
        match self.kind {
            Kind::Parquet | Kind::ScatteredParquet => self.write_parquet(folder),
            Kind::Json | Kind::VariedJson => self.write_json(folder),
        }
    }

    /// How much later than usual its record's time is.
    fn delay(self, id: i64) -> i64 {
        if self.kind == Kind::ScatteredParquet {
            fastrand::Rng::with_seed(id.cast_unsigned()).i64(0..YEAR_MILLIS)
        } else {
            0
        }
    }

    fn order(self, id: i64) -> Order {
        let mut order = if self.kind == Kind::VariedJson { Order::varied(id) } else { Order::new(id) };
        order.sums.of_messages += self.delay(id);
        order
    }

    fn each_file(self, write: impl Fn(i64, Range<i64>, &[Order]) -> Result<()> + Sync) -> Result<Sums> {
        let length = self.records / self.partitions;
        in_parallel((length + self.rows - 1) / self.rows * self.partitions, |file| {
            let (partition, first) = (file % self.partitions, file / self.partitions * self.rows);
            let offsets = first..length.min(first + self.rows);
            let orders: Vec<_> =
                offsets.clone().map(|offset| self.order(offset * self.partitions + partition)).collect();
            write(partition, offsets, &orders)?;
            Ok(orders.iter().map(|order| order.sums).sum())
        })
    }

    /// As Spark would dump the topic, with snappy.
    fn write_parquet(self, folder: &Path) -> Result<Sums> {
        self.each_file(|partition, offsets, orders| {
            let times = offsets
                .clone()
                .map(|offset| offset * self.partitions + partition)
                .map(|id| START_MILLIS + id + self.delay(id));
            let file = File::create(folder.join(format!("part-{:010}-{partition}.parquet", offsets.start)))?;
            let batch = RecordBatch::try_from_iter::<_, &str>([
                ("key", Arc::new(BinaryArray::from_iter_values(orders.iter().map(|order| &order.key))) as ArrayRef),
                ("value", Arc::new(BinaryArray::from_iter_values(orders.iter().map(|order| &order.value)))),
                ("topic", Arc::new(StringArray::from_iter_values(orders.iter().map(|_| TOPIC)))),
                ("partition", Arc::new(Int32Array::from_value(partition as i32, orders.len()))),
                ("offset", Arc::new(Int64Array::from_iter_values(offsets))),
                ("timestamp", Arc::new(TimestampMillisecondArray::from_iter_values(times))),
            ])?;
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties))?;
            writer.write(&batch)?;
            Ok(writer.close().map(drop)?)
        })
    }

    /// Values alone, as Confluent's sink writes them.
    fn write_json(self, folder: &Path) -> Result<Sums> {
        let folder_of = |partition| folder.join(format!("{TOPIC}/partition={partition}"));
        (0..self.partitions).try_for_each(|partition| std::fs::create_dir_all(folder_of(partition)))?;
        self.each_file(|partition, offsets, orders| {
            let lines: Vec<&[u8]> = orders.iter().flat_map(|order| [&order.value[..], b"\n"]).collect();
            let name = format!("{TOPIC}+{partition}+{:010}.json", offsets.start);
            Ok(std::fs::write(folder_of(partition).join(name), lines.concat())?)
        })
    }
}

/// Both ends are multiples of the number of partitions, which is a multiple of `PARTITIONS`.
pub(crate) fn produce(brokers: &str, topic: &str, partitions: i64, ids: Range<i64>) -> Result<Sums> {
    in_parallel(PARTITIONS, |share| {
        let (producer, mut sums) = (producer(brokers)?, Sums::default());
        for id in ids.clone().skip(share as usize).step_by(PARTITIONS as usize) {
            let order = Order::new(id);
            let record = BaseRecord::to(topic).partition((id % partitions) as i32).timestamp(START_MILLIS + id);
            crate::bare::send(&producer, record.key(&order.key[..]).payload(&order.value[..]))?;
            sums = [sums, order.sums].into_iter().sum();
        }
        producer.flush(Duration::from_secs(120))?;
        Ok(sums)
    })
}
