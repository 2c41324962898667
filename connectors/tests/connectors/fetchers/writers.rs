//! Seeded records from Java's producer and from librdkafka's, each as a line that says all of it.

use std::process::Command;
use std::time::Duration;

use hybrid_source_connectors::Records;
use hybrid_source_connectors::arrow::array::{Array, AsArray};
use hybrid_source_testkit::kafka::{Topic, classpath};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

const PATIENCE: Duration = Duration::from_secs(60);

fn hex(bytes: Option<&[u8]>) -> String {
    bytes.map_or("null".into(), |bytes| bytes.iter().fold("x".to_owned(), |text, byte| text + &format!("{byte:02x}")))
}

/// The topic, partition, offset, time, key, value and headers.
pub(super) fn lines_of(records: &Records) -> Vec<String> {
    let batch = records.as_arrow();
    let bytes = |column: &dyn Array, row| hex(column.is_valid(row).then(|| column.as_binary::<i32>().value(row)));
    let line = |row| {
        let (partition, offset) = (records.partition_of(row).unwrap(), records.offset(row).unwrap());
        let mut line = format!("{} {} {offset}", partition.topic(), partition.partition());
        line += &format!(
            " {} {} {}",
            records.timestamp(row).unwrap(),
            bytes(&batch["key"], row),
            bytes(&batch["value"], row)
        );
        let headers = batch["headers"].as_list::<i32>().value(row);
        for place in 0..headers.len() {
            let name = headers.as_struct().column(0).as_string::<i32>().value(place);
            line += &format!(" {}={}", hex(Some(name.as_bytes())), bytes(headers.as_struct().column(1), place));
        }
        line
    };
    (0..records.len()).map(line).collect()
}

/// Runs a program in this folder, and gives its lines.
pub(super) fn java(program: &str, arguments: &[&str]) -> Vec<String> {
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp"]).arg(classpath());
    java.arg(format!("{}/tests/connectors/fetchers/{program}", env!("CARGO_MANIFEST_DIR")));
    let output = java.args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

/// Gives the committed records.
pub(super) fn write_with_java(topics: &[&Topic], seed: u64) -> Vec<String> {
    let names = Vec::from_iter(topics.iter().map(|topic| topic.name()));
    java("Writer.java", &[&[topics[0].broker().address(), &seed.to_string()], &names[..]].concat())
}

/// A transaction in each codec is open at once, and two of them abort. Gives the committed records.
pub(super) fn write_with_librdkafka(topics: &[&Topic], seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let begin = |codec| {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", topics[0].broker().address()).set("compression.type", codec);
        let producer: FutureProducer = config.set("transactional.id", format!("librdkafka-{codec}")).create().unwrap();
        producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
        (producer, Vec::new())
    };
    let mut open = ["none", "gzip", "snappy", "lz4", "zstd"].map(begin);
    for _ in 0..3 {
        for (producer, lines) in &mut open {
            let sent = Vec::from_iter(
                (0..rng.usize(1..100)).map(|_| send(producer, topics[rng.usize(..topics.len())], &mut rng)),
            );
            lines.extend(futures::executor::block_on(futures::future::join_all(sent)));
        }
    }
    let (mut committed, first_aborted) = (Vec::new(), seed as usize * 2);
    for (place, (producer, lines)) in open.into_iter().enumerate() {
        if [first_aborted % 5, (first_aborted + 1) % 5].contains(&place) {
            producer.abort_transaction(PATIENCE).unwrap();
        } else {
            producer.commit_transaction(PATIENCE).unwrap();
            committed.extend(lines);
        }
    }
    committed
}

fn send(producer: &FutureProducer, topic: &Topic, rng: &mut fastrand::Rng) -> impl Future<Output = String> + use<> {
    let bytes = |rng: &mut fastrand::Rng, most| {
        let text = format!("t{}", rng.u8(..40)).repeat(rng.usize(..most));
        (rng.u8(..8) > 0).then(|| text.into_bytes())
    };
    let (partition, time) = (rng.i32(0..3), rng.i64(1..1_700_000_000_000));
    let most = if rng.u8(..100) == 0 { 40_000 } else { 20 };
    let (key, value) = (format!("k{}", rng.u8(..200)).into_bytes(), bytes(rng, most));
    let (mut rest, mut headers) =
        (format!("{time} {} {}", hex(Some(&key)), hex(value.as_deref())), OwnedHeaders::new());
    for _ in 0..rng.usize(..4) {
        let (name, value) = (["", "a", "a", "é"][rng.usize(..4)], bytes(rng, 2));
        rest += &format!(" {}={}", hex(Some(name.as_bytes())), hex(value.as_deref()));
        headers = headers.insert(Header { key: name, value: value.as_deref() });
    }
    let mut record = FutureRecord::<[u8], [u8]>::to(topic.name()).partition(partition).timestamp(time).headers(headers);
    (record.key, record.payload) = (Some(&key[..]), value.as_deref());
    let (delivery, topic) = (producer.send_result(record).unwrap(), topic.name().to_owned());
    async move { format!("{topic} {partition} {} {rest}", delivery.await.unwrap().unwrap().offset) }
}
