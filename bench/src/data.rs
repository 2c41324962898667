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
}

impl Shape {
    fn each_file(self, write: impl Fn(i64, Range<i64>, &[Order]) -> Result<()> + Sync) -> Result<Sums> {
        let length = self.records / self.partitions;
        in_parallel((length + self.rows - 1) / self.rows * self.partitions, |file| {
            let (partition, first) = (file % self.partitions, file / self.partitions * self.rows);
            let offsets = first..length.min(first + self.rows);
            let orders: Vec<_> =
                offsets.clone().map(|offset| Order::new(offset * self.partitions + partition)).collect();
            write(partition, offsets, &orders)?;
            Ok(orders.iter().map(|order| order.sums).sum())
        })
    }

    /// As Spark would dump the topic, with snappy.
    pub(crate) fn write_parquet(self, folder: &Path) -> Result<Sums> {
        self.each_file(|partition, offsets, orders| {
            let times = offsets.clone().map(|offset| START_MILLIS + offset * self.partitions + partition);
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
    pub(crate) fn write_json(self, folder: &Path) -> Result<Sums> {
        let folder_of = |partition| folder.join(format!("{TOPIC}/partition={partition}"));
        (0..self.partitions).try_for_each(|partition| std::fs::create_dir_all(folder_of(partition)))?;
        self.each_file(|partition, offsets, orders| {
            let lines: Vec<&[u8]> = orders.iter().flat_map(|order| [&order.value[..], b"\n"]).collect();
            let name = format!("{TOPIC}+{partition}+{:010}.json", offsets.start);
            Ok(std::fs::write(folder_of(partition).join(name), lines.concat())?)
        })
    }
}

/// Both ends are multiples of the number of partitions.
pub(crate) fn produce(brokers: &str, ids: Range<i64>) -> Result<Sums> {
    in_parallel(PARTITIONS, |partition| {
        let (producer, mut sums) = (producer(brokers)?, Sums::default());
        for id in ids.clone().skip(partition as usize).step_by(PARTITIONS as usize) {
            let order = Order::new(id);
            let record = BaseRecord::to(TOPIC).partition(partition as i32).timestamp(START_MILLIS + id);
            crate::bare::send(&producer, record.key(&order.key[..]).payload(&order.value[..]))?;
            sums = [sums, order.sums].into_iter().sum();
        }
        producer.flush(Duration::from_secs(120))?;
        Ok(sums)
    })
}
