//! The demos' world: an embedded broker, a topic of orders, and an archive of its older part.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

pub const TOPIC: &str = "orders";
pub const PARTITIONS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Shop {
    /// It owns the embedded broker.
    producer: BaseProducer,
    pub brokers: String,
    ends: [i64; PARTITIONS],
}

/// Its key and its value. Order `id` is in partition `id % 4`, at offset `id / 4`, and a user keeps to one partition.
fn order(partition: usize, offset: i64) -> (String, String) {
    let id = offset * PARTITIONS as i64 + partition as i64;
    let user = format!("u{}", id % 100);
    let value = format!(r#"{{"id":{id},"user":"{user}","cents":{}}}"#, 100 + id * 37 % 9900);
    (user, value)
}

impl Shop {
    pub fn open() -> Result<Self> {
        let producer: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("enable.idempotence", "true").create()?;
        let broker = producer.client().mock_cluster().context("the embedded broker did not start")?;
        broker.create_topic(TOPIC, PARTITIONS as i32, 1)?;
        let brokers = broker.bootstrap_servers();
        drop(broker);
        Ok(Self { producer, brokers, ends: [0; PARTITIONS] })
    }

    /// Adds so many orders to each partition. Blocks.
    pub fn sell(&mut self, counts: [i64; PARTITIONS]) -> Result<()> {
        for (partition, count) in counts.into_iter().enumerate() {
            for offset in self.ends[partition]..self.ends[partition] + count {
                let (key, value) = order(partition, offset);
                let record = BaseRecord::to(TOPIC).partition(partition as i32).key(&key).payload(&value);
                self.producer.send(record).map_err(|(error, _)| error)?;
                // The producer's queue has a limit.
                if offset % 10_000 == 9_999 {
                    self.producer.flush(PATIENCE)?;
                }
            }
            self.ends[partition] += count;
        }
        Ok(self.producer.flush(PATIENCE)?)
    }
}

/// Writes each partition's orders below its end, and gives the number of files.
pub fn write_archive(folder: &Path, ends: [i64; PARTITIONS], rows_in_a_file: i64) -> Result<usize> {
    std::fs::create_dir_all(folder)?;
    let mut files = 0;
    for (partition, end) in ends.into_iter().enumerate() {
        for first in (0..end).step_by(rows_in_a_file as usize) {
            let mut lines = String::new();
            for offset in first..end.min(first + rows_in_a_file) {
                let (key, value) = order(partition, offset);
                let place = format!(r#""topic":"{TOPIC}","partition":{partition},"offset":{offset}"#);
                writeln!(lines, r#"{{{place},"key":"{key}","value":{value}}}"#)?;
            }
            std::fs::write(folder.join(format!("{partition}-{first:06}.jsonl")), lines)?;
            files += 1;
        }
    }
    Ok(files)
}
