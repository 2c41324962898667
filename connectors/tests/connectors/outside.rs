//! What a connector of someone else's needs of ours.

use std::future::ready;
use std::sync::Arc;

use hybrid_source::{Error, HybridSource};
use hybrid_source_connectors::arrow::array::{ArrayRef, Float32Array, Int16Array, RecordBatch};
use hybrid_source_connectors::job::{Connectors, Job, JobSpec};
use hybrid_source_connectors::{
    FileSource, KafkaSource, KafkaStart, KafkaStop, Message, RecordSchema, RecordsBuilder, TopicPartition, ValueOptions,
};
use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::json;

use crate::support::{assert_says, error_of, rows_of, url};

#[test]
fn typed_columns_are_inferred_and_emitted_with_their_offsets() {
    let columns: [(_, ArrayRef); 2] = [
        ("id", Arc::new(Int16Array::from(vec![7, 8]))),
        ("price", Arc::new(Float32Array::from(vec![Some(1.5), None]))),
    ];
    let (table, mut schema) = (RecordBatch::try_from_iter(columns).unwrap(), RecordSchema::default());
    schema.declare(&ValueOptions::default().key_field("id").infer(true)).unwrap();
    schema.infer_from_columns(table.schema_ref()).unwrap();
    assert_eq!(schema.fields(), [("id".into(), "int32".into()), ("price".into(), "float32".into())]);

    let mut builder = RecordsBuilder::new(&schema).unwrap();
    for offset in [40, 42] {
        let mut message = Message::default();
        (message.topic, message.partition, message.offset) = (Some("t"), Some(3), Some(offset));
        builder.push(&message);
    }
    let rows = rows_of(&builder.finish_with_columns(&table).unwrap());
    let facts =
        Vec::from_iter(rows.iter().map(|row| json!([row["partition"], row["offset"], row["key"], row["value"]])));
    assert_eq!(facts, [json!([3, 40, "7", {"id": 7, "price": 1.5}]), json!([3, 42, "8", {"id": 8, "price": null}])]);
    assert_says(&builder.finish_with_columns(&table).unwrap_err(), &["0 messages were pushed for 2 rows"]);

    let mut of_bytes = RecordsBuilder::new(&RecordSchema::default()).unwrap();
    assert_says(&of_bytes.of_columns(&table).unwrap_err(), &["the job's values are bytes"]);
}

#[test]
fn a_job_is_the_same_after_a_trip_through_json() {
    let text = "rate = '5 records/s'\n[[source]]\ntype = 'archive'\nurl = 'lake'\nstart = 2026-01-05T10:00:00Z\n\
                [sink]\ntype = 'files'\nurl = 'out'\nroll = 1000";
    let spec = JobSpec::parse(text).unwrap();
    let again: JobSpec = serde_json::from_str(&serde_json::to_string(&spec).unwrap()).unwrap();
    assert!(again == spec && Job::builder(again).build().unwrap().sink().is_some());
}

/// A key that a factory lists and does not take would be refused as unknown, whatever its value.
#[test]
fn every_listed_key_is_taken_by_its_factory() {
    let sources =
        [("files", "url = 'x'"), ("archive", "url = 'x'"), ("kafka", "brokers = '127.0.0.1:1'\ntopics = ['t']")];
    for (kind, required) in sources {
        for key in Connectors::default().source_keys(kind).unwrap().all {
            let mut spec = JobSpec::parse(&format!("[[source]]\ntype = '{kind}'\n{required}")).unwrap();
            spec.sources[0].insert((*key).into(), vec![vec![0.5]].into());
            let error = Job::builder(spec).build().err().unwrap_or_else(|| panic!("{kind} ignores `{key}`"));
            assert!(!error.message().contains("is not a known key"), "{error}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Java and Maven"]
async fn a_switch_functions_expired_start_is_handed_back() {
    let (topic, folder) = (Broker::real().topic("orders", 1), tempfile::tempdir().unwrap());
    topic.produce((0..6).map(|id| Record::new(0, id.to_string())));
    topic.delete_records_before(0, 4);
    let live = KafkaSource::builder(topic.broker().address()).topic(topic.name()).stop(KafkaStop::latest());
    let start = KafkaStart::offsets([(TopicPartition::new(topic.name(), 0), 2)]);
    let chain = HybridSource::builder(FileSource::builder(url(folder.path())).build().unwrap())
        .then(live.build().unwrap(), move |_| ready(Ok(start.clone())))
        .or_back(|switch| ready(Err(Error::handoff(format!("back at {}", switch.previous_splits()[0].offset())))));
    assert_says(&error_of(chain.build()).await, &["back at 2"]);
}
