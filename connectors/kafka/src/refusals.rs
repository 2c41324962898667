//! Why the log that a job would go on in is not the log that it left.

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;

const CUT_BACK: &str = "the log was cut back, as an unclean election or a restored broker does; bring back the replica \
    that has them, or start with a new checkpoint and a `start` at the first offset that was written anew";

pub(crate) fn same_topic(topic: &str, known: u128, now: u128) -> Result<()> {
    if known == now || known == 0 || now == 0 {
        return Ok(());
    }
    Err(Error::handoff(format!(
        "the topic `{topic}` is not the one that this job was reading: it was deleted and made again, \
         or this is another cluster"
    ))
    .with_help(
        "check `brokers`; to read the new topic, set `drop_deleted_topics` for a pattern, \
         or else start with a new checkpoint",
    ))
}

pub(crate) fn truncated(partition: &TopicPartition, next: i64, end: i64) -> Error {
    diverged(partition, &format!("the job is at offset {next}, and the log ends before {end}"))
}

pub(crate) fn diverged(partition: &TopicPartition, sign: &str) -> Error {
    Error::handoff(format!("{partition} has lost records that this job has read\n{sign}"))
        .with_help(CUT_BACK)
        .with_payload(partition.clone())
}

pub(crate) fn landmark_gone(partition: &TopicPartition, offset: i64) -> Error {
    diverged(partition, &format!("it no longer has the record that was at offset {offset}"))
        .with_help(format!("if the topic was compacted until lately, set `compacted = true`; if not, {CUT_BACK}"))
}

/// The log goes on, and yet a fetch gives nothing.
pub(crate) fn stalled(partition: &TopicPartition, next: i64, end: i64) -> Error {
    Error::unavailable(format!(
        "Kafka gives nothing of {partition} from offset {next}, although its log goes on to {end}"
    ))
    .with_help(
        "unless a quota holds this client back, a broker's copy of the log may be damaged; \
         make a sound replica the leader, or restore the segment",
    )
}

pub(crate) fn out_of_order(partition: &TopicPartition, sign: &str) -> Error {
    Error::handoff(format!("{partition} has offsets out of order, so a broker's copy of it is damaged\n{sign}"))
        .with_help("make a sound replica the leader, or restore the segment, and run again")
        .with_payload(partition.clone())
}

pub(crate) fn damaged(partition: &TopicPartition, offset: i64) -> Error {
    Error::failed(format!("cannot read {partition}: the batch at offset {offset} fails its checksum"))
        .with_help("a broker's copy of the log is damaged; make a sound replica the leader, or restore the segment")
}
