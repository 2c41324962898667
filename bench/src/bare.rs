//! The fastest plain use of each library: no positions, no checks and no checkpoints.
#![allow(unsafe_code)]

use std::fs::File;
use std::hint::black_box;

use anyhow::{Result, ensure};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rdkafka::bindings::{
    rd_kafka_consume_batch_queue, rd_kafka_message_destroy, rd_kafka_queue_destroy, rd_kafka_queue_get_consumer,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::types::RDKafkaRespErr::{RD_KAFKA_RESP_ERR__PARTITION_EOF, RD_KAFKA_RESP_ERR_NO_ERROR};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::data::{PARTITIONS, TOPIC};
use crate::measure::{in_parallel, threads};

const BATCH: usize = 8192;

pub(crate) fn parquet(folder: &str) -> Result<i64> {
    let files: Vec<_> = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    in_parallel(files.len() as i64, |index| {
        let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(&files[index as usize])?)?
            .with_batch_size(BATCH)
            .build()?;
        batches.map(|batch| Ok(black_box(batch?).num_rows() as i64)).sum()
    })
}

/// A consumer for each thread, drained in batches. It looks at each message and copies nothing.
pub(crate) fn kafka(brokers: &str) -> Result<i64> {
    let consumers = threads().min(PARTITIONS as usize);
    in_parallel(consumers as i64, |index| {
        let settings = [
            ("bootstrap.servers", brokers),
            ("group.id", "bench"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.queue.backoff.ms", "1"),
            ("fetch.wait.max.ms", "100"),
        ];
        let consumer: BaseConsumer = settings
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect::<ClientConfig>()
            .create()?;
        let mut own = TopicPartitionList::new();
        (index..PARTITIONS)
            .step_by(consumers)
            .try_for_each(|partition| own.add_partition_offset(TOPIC, partition as i32, Offset::Offset(0)))?;
        consumer.assign(&own)?;
        let (mut open, mut records, mut messages) = (own.count(), 0, vec![std::ptr::null_mut(); BATCH]);
        // SAFETY: the queue and each message are used only while the consumer lives, and freed once.
        unsafe {
            let queue = rd_kafka_queue_get_consumer(consumer.client().native_ptr());
            while open > 0 {
                let count = rd_kafka_consume_batch_queue(queue, 10, messages.as_mut_ptr(), BATCH);
                for &message in &messages[..count.max(0) as usize] {
                    let error = black_box(&*message).err;
                    ensure!(
                        matches!(error, RD_KAFKA_RESP_ERR_NO_ERROR | RD_KAFKA_RESP_ERR__PARTITION_EOF),
                        "{error:?}"
                    );
                    if error == RD_KAFKA_RESP_ERR_NO_ERROR {
                        records += 1
                    } else {
                        open -= 1
                    }
                    rd_kafka_message_destroy(message);
                }
            }
            rd_kafka_queue_destroy(queue);
        }
        // Closing takes a tenth of a second, which is no part of reading.
        std::mem::forget(consumer);
        Ok(records)
    })
}
