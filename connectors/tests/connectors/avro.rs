//! Avro in containers and in live messages.

use hybrid_source::ErrorKind;
use hybrid_source_connectors::{ArchiveSource, Layout, OnError, ValueOptions};
use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::encodings::*;
use crate::orders::to_latest;
use crate::records::decode;
use crate::support::*;

const UUID: &str = "0826cc06-d2e3-4599-b4ad-af5fa6905cdb";

fn schema(more: &[Value]) -> String {
    let fields = [
        json!({"name": "id", "type": "long"}),
        json!({"name": "note", "type": ["null", "string"]}),
        json!({"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "SENT"]}}),
        json!({"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}),
        json!({"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}}),
        json!({"name": "user", "type": {"type": "string", "logicalType": "uuid"}}),
        json!({"name": "counts", "type": {"type": "map", "values": "int"}}),
        json!({"name": "either", "type": ["null", "long", "string"]}),
    ];
    json!({"type": "record", "name": "Order", "namespace": "shop", "fields": ([&fields, more].concat())}).to_string()
}

fn datum(id: i64) -> Vec<u8> {
    let note = if id % 2 == 0 { vec![0] } else { [avro_long(1), avro_bytes("é")].concat() };
    let either = [vec![0], vec![2, 14], [avro_long(2), avro_bytes("x")].concat()][id as usize % 3].clone();
    let counts = [avro_long(1), avro_bytes("a"), avro_long(-3), vec![0]].concat();
    let at = avro_long(1_767_607_200_120);
    [avro_long(id), note, avro_long(1), at, avro_bytes([0xff, 0x6a]), avro_bytes(UUID), counts, either].concat()
}

fn order(id: i64) -> Value {
    json!({
        "id": id, "note": (id % 2 == 1).then_some("é"), "state": "SENT", "at": "2026-01-05T10:00:00.120Z",
        "total": -1.5, "user": UUID, "counts": {"a": -3}, "either": json!([null, 7, "x"])[id as usize % 3],
    })
}

/// Offsets 0 to 2 are in a container of values, and the topic has those, three more and a tombstone.
async fn assert_live_equals_archive(options: ValueOptions, prefix: &[u8]) {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    topic.produce((0..6).map(|id| Record::new(0, [prefix, &datum(id)].concat())).chain([Record::tombstone(0)]));
    let name = format!("partition=0/{}+0+0000000000+0000000002.avro", topic.name());
    write(folder.path(), &name, avro_container(&schema(&[]), "snappy", &[0, 1, 2].map(datum)));

    let archived = batches(files(folder.path().join(name)).build().unwrap()).await.remove(0);
    let live = batches(to_latest(&topic).value(options.clone()).build().unwrap()).await.remove(0);
    assert_eq!(live.values().slice(0, 1).to_data(), archived.values().slice(0, 1).to_data());

    let archive = ArchiveSource::builder(url(&folder), Layout::confluent()).value(options).build().unwrap();
    let rows = read_all(archive.then_kafka(to_latest(&topic).build().unwrap())).await.unwrap();
    assert_eq!(values_of(rows), (0..6).map(order).chain([Value::Null]).collect::<Vec<_>>());
}

#[tokio::test]
async fn plain_messages_give_the_same_columns_as_a_container() {
    assert_live_equals_archive(ValueOptions::avro(schema(&[])), &[]).await;
}

#[tokio::test]
async fn a_field_that_an_older_container_lacks_takes_its_default() {
    let newer = schema(&[
        json!({"name": "city", "type": "string", "default": "Oslo"}),
        json!({"name": "raw", "type": "bytes", "default": "\u{ff}"}),
        json!({"name": "since", "type": {"type": "long", "logicalType": "timestamp-micros"}, "default": 1}),
    ]);
    let content = avro_container(&schema(&[]), "null", &[datum(0)]);
    let rows = read_file("a.avro", content, |source| source.value(ValueOptions::avro(newer))).await.unwrap();
    let mut expected = order(0);
    (expected["city"], expected["raw"]) = (json!("Oslo"), json!("/w=="));
    expected["since"] = json!("1970-01-01T00:00:00.000001Z");
    assert_eq!(values_of(rows), [expected]);
}

#[tokio::test]
async fn a_container_of_bytes_holds_the_messages_themselves() {
    let content = avro_container(r#"["null","bytes"]"#, "null", &[[vec![2], avro_bytes("hi")].concat(), vec![0]]);
    assert_eq!(file_values("a.avro", content).await.unwrap(), json!(["hi", null]));
}

#[test]
fn a_message_that_does_not_fit_the_schema_is_named_or_skipped() {
    let (options, whole) = (ValueOptions::avro(schema(&[])), datum(2));
    let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
    for bad in cut.chain([[&whole[..], &[0]].concat(), [&[0, 0, 0, 0, 1], &whole[..]].concat()]) {
        let messages = [datum(0), bad, datum(1)];
        assert_says(&decode(&options, &messages).unwrap_err(), &["record 2", "Avro"]);
        let kept = decode(&options.clone().on_error(OnError::Skip), &messages).unwrap();
        assert_eq!(values_of(rows_of(&kept)), [order(0), order(1)]);
    }
}

#[test]
fn a_changed_message_gives_one_row_or_a_data_error() {
    let (options, mut random) = (ValueOptions::avro(schema(&[])), fastrand::Rng::with_seed(7));
    for _ in 0..1000 {
        let mut message = datum(random.i64(0..6));
        let at = random.usize(..message.len());
        message.splice(at..=at, avro_long(random.i64(..) >> random.u8(..64)));
        match decode(&options, &[message]) {
            Ok(records) => assert_eq!(rows_of(&records).len(), 1),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Data, "{error}"),
        }
    }
}

#[test]
fn a_schema_that_cannot_be_columns_is_refused() {
    let recursive = r#"{"type":"record","name":"Node","fields":[{"name":"next","type":["null","Node"]}]}"#;
    for schema in [recursive, "{", r#"{"type":"record"}"#, r#""Missing""#] {
        assert_says(&decode(&ValueOptions::avro(schema), &[[0]]).unwrap_err(), &["value.schema", "Avro schema"]);
    }
}

#[cfg(feature = "registry")]
mod registry {
    use std::sync::mpsc::{Receiver, channel};

    use hybrid_source_connectors::Registry;

    use super::*;
    use crate::http::{response, serve};

    /// Also gives the paths that were asked for.
    fn stand_in(mut outages: usize) -> (String, Receiver<String>) {
        let (asked, paths) = channel();
        let url = serve(move |request| {
            let path = request.target().split('?').next().unwrap();
            _ = asked.send(path.to_owned());
            let city = json!({"name": "city", "type": "string", "default": "Oslo"});
            let (status, body) = match path {
                _ if request.header("authorization") != Some("Basic YW5uOmh1bnRlcjI=") => (401, json!({})),
                _ if outages > 0 => (503, json!({})),
                "/schemas/ids/1" => (200, json!({"schema": schema(&[])})),
                "/schemas/ids/2" => (200, json!({"schema": schema(&[city]), "schemaType": "AVRO"})),
                "/schemas/ids/3" => (200, json!({"schema": "syntax = \"proto3\";", "schemaType": "PROTOBUF"})),
                _ => (404, json!({"error_code": 40403})),
            };
            outages = outages.saturating_sub(1);
            response(status, "", body.to_string())
        });
        (url, paths)
    }

    fn options(url: &str) -> ValueOptions {
        ValueOptions::avro_registry(Registry::new(url).login("ann", "hunter2"))
    }

    fn prefixed(schema: u8, datum: Vec<u8>) -> Vec<u8> {
        [vec![0, 0, 0, 0, schema], datum].concat()
    }

    #[tokio::test]
    async fn prefixed_messages_give_the_same_columns_as_a_container() {
        assert_live_equals_archive(options(&stand_in(0).0), &[0, 0, 0, 0, 1]).await;
    }

    #[tokio::test]
    async fn a_topic_may_mix_versions_and_each_is_fetched_once() {
        let (topic, (url, paths)) = (Broker::embedded().topic("orders", 1), stand_in(0));
        let newer = |id| prefixed(2, [datum(id), avro_bytes("Rome")].concat());
        topic.produce(
            [prefixed(1, datum(0)), newer(1), prefixed(1, datum(2)), newer(3)].map(|value| Record::new(0, value)),
        );
        let values = values_of(read_all(to_latest(&topic).value(options(&url)).build().unwrap()).await.unwrap());
        assert_eq!(values.iter().map(|value| &value["city"]).collect::<Vec<_>>(), ["Oslo", "Rome", "Oslo", "Rome"]);
        assert_eq!(paths.try_iter().collect::<Vec<_>>(), ["/schemas/ids/1", "/schemas/ids/2"]);
    }

    #[tokio::test]
    async fn an_outage_is_waited_for_and_skips_nothing() {
        let topic = Broker::embedded().topic("orders", 1);
        topic.produce((0..3).map(|id| Record::new(0, prefixed(1, datum(id)))));
        let value = options(&stand_in(2).0).field("id", "int64").on_error(OnError::Skip);
        let rows = read_all(to_latest(&topic).value(value).build().unwrap()).await.unwrap();
        assert_eq!(json!(values_of(rows)), json!([{"id": 0}, {"id": 1}, {"id": 2}]));
    }

    #[test]
    fn errors_name_the_cause_and_no_password() {
        let (url, _) = stand_in(0);
        let silent = serve(|_| Vec::new());
        let at = |url: &str| ValueOptions::avro_registry(Registry::new(url.replace("//", "//ann:hunter3@")));
        let cases = [
            (options(&url), datum(1), ErrorKind::Data, "prefix"),
            (options(&url), prefixed(9, datum(0)), ErrorKind::Data, "no schema 9"),
            (options(&url), prefixed(3, datum(0)), ErrorKind::Config, "value.format = \"protobuf\""),
            (at(&url), prefixed(1, datum(0)), ErrorKind::Failed, "401"),
            (at(&silent), prefixed(1, datum(0)), ErrorKind::Unavailable, "schema registry"),
            (at(&url.replace("http:", "")), prefixed(1, datum(0)), ErrorKind::Config, "registry.url"),
        ];
        for (options, message, kind, reason) in cases {
            let error = decode(&options.clone().field("id", "int64"), &[message]).unwrap_err();
            assert_says(&error, &[reason]);
            assert!(error.kind() == kind && !format!("{error:?} {options:?}").contains("hunter"), "{error:?}");
        }
    }
}
