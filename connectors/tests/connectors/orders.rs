//! A topic of numbered orders, and archives of it.

use std::path::Path;

use hybrid_source_connectors::{KafkaSource, KafkaSourceBuilder, KafkaStop};
use hybrid_source_testkit::Checker;
use hybrid_source_testkit::kafka::{Record, Topic};
use serde_json::Value;

use crate::support::write;

/// The value names its own place, so that a record is known even where files have no offsets.
pub(crate) fn order(partition: i32, offset: i64) -> String {
    format!(r#"{{"p":{partition},"o":{offset}}}"#)
}

pub(crate) fn orders(partition: i32, offsets: impl IntoIterator<Item = i64>) -> Vec<Record> {
    offsets.into_iter().map(|offset| Record::new(partition, order(partition, offset))).collect()
}

/// Writes each partition up to `end`.
pub(crate) fn fill(topic: &Topic, end: i64) {
    topic.produce((0..topic.partitions()).flat_map(|partition| orders(partition, topic.bounds(partition).end..end)));
}

/// Commits or aborts these offsets in one transaction, whose marker takes the next.
pub(crate) fn transact(topic: &Topic, partition: i32, offsets: std::ops::Range<i64>, commits: bool) {
    let mut transaction = topic.transaction();
    assert_eq!(transaction.produce(orders(partition, offsets.clone())), offsets.clone().collect::<Vec<_>>());
    if commits {
        transaction.commit()
    } else {
        transaction.abort()
    }
    while topic.bounds(partition).end <= offsets.end {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

pub(crate) fn live(topic: &Topic) -> KafkaSourceBuilder {
    KafkaSource::builder(topic.broker().address()).topic(topic.name())
}

pub(crate) fn to_latest(topic: &Topic) -> KafkaSourceBuilder {
    live(topic).stop(KafkaStop::latest())
}

pub(crate) fn lines_with_offsets(partition: i32, offsets: impl IntoIterator<Item = i64>) -> String {
    let line =
        |offset| format!("{{\"partition\":{partition},\"offset\":{offset},\"value\":{}}}\n", order(partition, offset));
    offsets.into_iter().map(line).collect()
}

/// A file with offset columns.
pub(crate) fn dump(folder: &Path, partition: i32, offsets: impl IntoIterator<Item = i64> + Clone) {
    let first = offsets.clone().into_iter().next().unwrap();
    write(folder, &format!("{partition}-{first}.jsonl"), lines_with_offsets(partition, offsets));
}

pub(crate) fn values(partition: i32, offsets: impl IntoIterator<Item = i64>) -> String {
    offsets.into_iter().map(|offset| order(partition, offset) + "\n").collect()
}

pub(crate) fn confluent_name(topic: &str, partition: i32, first: i64) -> String {
    format!("{topic}/partition={partition}/{topic}+{partition}+{first:010}.json")
}

/// A value-only file, as Confluent's default partitioner names it.
pub(crate) fn confluent(folder: &Path, topic: &str, partition: i32, offsets: impl IntoIterator<Item = i64> + Clone) {
    let first = offsets.clone().into_iter().next().unwrap();
    write(folder, &confluent_name(topic, partition, first), values(partition, offsets));
}

/// Each row's partition and offset, as its value says.
pub(crate) fn places(rows: &[Value]) -> Vec<(i64, i64)> {
    let place = |row: &Value| {
        let value =
            row["value"].as_str().map_or_else(|| row["value"].clone(), |text| serde_json::from_str(text).unwrap());
        assert!(row["offset"].is_null() || row["offset"] == value["o"], "{row}");
        (value["p"].as_i64().unwrap(), value["o"].as_i64().unwrap())
    };
    rows.iter().map(place).collect()
}

pub(crate) fn offsets(rows: &[Value]) -> Vec<i64> {
    places(rows).into_iter().map(|(_, offset)| offset).collect()
}

/// Every partition gave these offsets once, in order.
#[track_caller]
pub(crate) fn assert_exact(rows: &[Value], partitions: i64, expected: impl IntoIterator<Item = i64> + Clone) {
    let mut checker = Checker::new();
    (0..partitions).for_each(|partition| checker.expect(partition, expected.clone()));
    places(rows).into_iter().for_each(|(partition, offset)| checker.observe(partition, [offset]));
    checker.assert_exactly_once();
}

/// The same, in any order, as files give them.
#[track_caller]
pub(crate) fn assert_once(rows: &[Value], partitions: i64, expected: impl IntoIterator<Item = i64> + Clone) {
    let mut rows = rows.to_vec();
    rows.sort_by_cached_key(|row| places(std::slice::from_ref(row)));
    assert_exact(&rows, partitions, expected);
}
