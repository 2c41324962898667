//! The workload: orders as JSON of ten fields, about 190 bytes each.

use std::fs::File;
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
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::measure::in_parallel;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const PARTITIONS: i64 = 8;
const START_MILLIS: i64 = 1_767_225_600_000;

fn key(id: i64) -> String {
    format!("user-{}", id * 7919 % 100_000)
}

fn order(id: i64) -> String {
    let mut random = fastrand::Rng::with_seed(id.cast_unsigned());
    let (country, status) =
        (["DE", "FR", "US", "JP", "BR"][random.usize(..5)], ["placed", "paid", "shipped"][random.usize(..3)]);
    format!(
        r#"{{"id":{id},"user":"{}","at":{},"sku":"SKU-{:08}","quantity":{},"price":{}.{:02},"country":"{country}","status":"{status}","gift":{},"session":"{:024x}"}}"#,
        key(id),
        START_MILLIS + id,
        random.u32(..1_000_000),
        random.u8(1..10),
        random.u16(1..1000),
        random.u8(..100),
        random.bool(),
        random.u128(..1 << 96)
    )
}

pub(crate) fn record_bytes() -> f64 {
    (1_000_000..1_001_000).map(|id| key(id).len() + order(id).len()).sum::<usize>() as f64 / 1000.0
}

/// As Spark would dump the topic, with snappy. Gives the number of records.
pub(crate) fn parquet(folder: &Path, files: i64, rows: i64) -> Result<i64> {
    in_parallel(files, |file| {
        let (partition, first) = (file % PARTITIONS, file / PARTITIONS * rows);
        let ids = || (first..first + rows).map(|offset| offset * PARTITIONS + partition);
        let batch = RecordBatch::try_from_iter::<_, &str>([
            ("key", Arc::new(BinaryArray::from_iter_values(ids().map(key))) as ArrayRef),
            ("value", Arc::new(BinaryArray::from_iter_values(ids().map(order)))),
            ("topic", Arc::new(StringArray::from_iter_values(ids().map(|_| TOPIC)))),
            ("partition", Arc::new(Int32Array::from_value(partition as i32, rows as usize))),
            ("offset", Arc::new(Int64Array::from_iter_values(first..first + rows))),
            ("timestamp", Arc::new(TimestampMillisecondArray::from_iter_values(ids().map(|id| START_MILLIS + id)))),
        ])?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(
            File::create(folder.join(format!("part-{file:06}.parquet")))?,
            batch.schema(),
            Some(properties),
        )?;
        writer.write(&batch)?;
        writer.close()?;
        Ok(rows)
    })
}

pub(crate) fn confluent(folder: &Path, files: i64, partitions: i64, rows: i64) -> Result<i64> {
    let folder_of = |partition| folder.join(format!("{TOPIC}/partition={partition}"));
    (0..partitions).try_for_each(|partition| std::fs::create_dir_all(folder_of(partition)))?;
    in_parallel(files, |file| {
        let (partition, first) = (file % partitions, file / partitions * rows);
        let lines: String = (first..first + rows).map(|offset| order(offset * partitions + partition) + "\n").collect();
        std::fs::write(folder_of(partition).join(format!("{TOPIC}+{partition}+{first:010}.json")), lines)?;
        Ok(rows)
    })
}

pub(crate) fn produce(brokers: &str, records: i64) -> Result<()> {
    let settings = [
        ("bootstrap.servers", brokers),
        ("compression.type", "lz4"),
        ("linger.ms", "50"),
        ("enable.idempotence", "true"),
    ];
    let producer: BaseProducer =
        settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect::<ClientConfig>().create()?;
    for id in 0..records {
        let (key, value) = (key(id), order(id));
        let record = BaseRecord::to(TOPIC).partition((id % PARTITIONS) as i32).timestamp(START_MILLIS + id);
        producer.send(record.key(&key).payload(&value)).map_err(|(error, _)| error)?;
        if id % 50_000 == 49_999 || id + 1 == records {
            while producer.in_flight_count() > 0 {
                producer.poll(Duration::from_millis(1));
            }
        }
    }
    Ok(())
}
