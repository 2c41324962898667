//! The demo's world: an embedded broker, a topic of orders, and an archive of its older part.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

pub(super) const TOPIC: &str = "orders";
pub(super) const PARTITIONS: i64 = 4;
const ROWS_IN_A_FILE: usize = 500;

/// Order `id` goes to partition `id % 4`, at offset `id / 4`.
pub(super) struct Shop {
    /// It owns the embedded broker.
    producer: BaseProducer,
    pub(super) brokers: String,
}

fn order(id: i64) -> String {
    format!(r#"{{"id":{id},"user":"u{}","cents":{}}}"#, id % 97, 100 + id * 37 % 9900)
}

impl Shop {
    pub(super) fn open() -> Result<Self> {
        let producer: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("enable.idempotence", "true").create()?;
        let broker =
            producer.client().mock_cluster().ok_or_else(|| anyhow::anyhow!("the embedded broker did not start"))?;
        broker.create_topic(TOPIC, PARTITIONS as i32, 1)?;
        let brokers = broker.bootstrap_servers();
        drop(broker);
        Ok(Self { producer, brokers })
    }

    pub(super) fn sell(&self, ids: Range<i64>) -> Result<()> {
        for id in ids {
            let value = order(id);
            self.producer
                .send(BaseRecord::<(), _>::to(TOPIC).partition((id % PARTITIONS) as i32).payload(&value))
                .map_err(|(error, _)| error)?;
        }
        Ok(self.producer.flush(Duration::from_secs(30))?)
    }
}

pub(super) fn archive(folder: &Path, orders: i64) -> Result<usize> {
    std::fs::create_dir_all(folder)?;
    let offsets: Vec<_> = (0..orders / PARTITIONS).collect();
    let files: Vec<_> = (0..PARTITIONS)
        .flat_map(|partition| offsets.chunks(ROWS_IN_A_FILE).map(move |chunk| (partition, chunk)))
        .collect();
    for (partition, offsets) in &files {
        let mut lines = String::new();
        for offset in *offsets {
            writeln!(
                lines,
                r#"{{"partition":{partition},"offset":{offset},"value":{}}}"#,
                order(offset * PARTITIONS + partition)
            )?;
        }
        std::fs::write(folder.join(format!("{partition}-{:06}.jsonl", offsets[0])), lines)?;
    }
    Ok(files.len())
}
