//! Our readers against `kafka-protocol`'s writers, in each version that we ask in.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::messages::*;
use uuid::Uuid;

use super::answers::{Entry, TopicKey};
use super::*;
use crate::batch::Aborted;

/// Also checks that no part of the answer is taken for the whole.
fn through_the_wire<Q: Question>(response: &Q::Response, version: i16, trailing: usize) -> Q::Answer {
    let mut bytes = Vec::new();
    ResponseHeader::default().with_correlation_id(7).encode(&mut bytes, Q::Response::header_version(version)).unwrap();
    response.encode(&mut bytes, version).unwrap();
    let bytes = Bytes::from(bytes);
    for length in 0..bytes.len() - trailing {
        assert!(read_answer::<Q>(bytes.slice(..length), version, 7).is_err(), "{length} bytes of version {version}");
    }
    assert!(read_answer::<Q>(bytes.clone(), version, 8).is_err());
    read_answer::<Q>(bytes, version, 7).unwrap()
}

fn orders() -> TopicName {
    TopicName("orders".into())
}

#[test]
fn metadata() {
    use metadata_response::*;
    let partition = |number| {
        MetadataResponsePartition::default()
            .with_partition_index(number)
            .with_leader_id(2.into())
            .with_leader_epoch(5)
            .with_replica_nodes(vec![1.into(), 2.into()])
    };
    let topic = MetadataResponseTopic::default()
        .with_name(Some(orders()))
        .with_topic_id(Uuid::from_u128(9))
        .with_partitions(vec![partition(0), partition(1)]);
    let broker = MetadataResponseBroker::default().with_node_id(2.into()).with_host("b".into()).with_port(1);
    let response = MetadataResponse::default()
        .with_brokers(vec![broker])
        .with_cluster_id(Some("c".into()))
        .with_topics(vec![topic.clone(), topic]);
    for version in MetadataRequest::default().versions() {
        let read = through_the_wire::<MetadataRequest>(&response, version, 5);
        let (topic, last) = (&read.topics[1], &read.topics[1].partitions[1]);
        assert_eq!((read.brokers[&2].to_string(), &*read.cluster_id, &*topic.name), ("b:1".into(), "c", "orders"));
        let (id, epoch) = (if version >= 10 { 9 } else { 0 }, if version >= 7 { 5 } else { -1 });
        assert_eq!((topic.id, last.number, last.leader, last.epoch), (id, 1, 2, epoch));
    }
}

#[test]
fn fetch() {
    use fetch_response::*;
    let partition = PartitionData::default()
        .with_partition_index(3)
        .with_high_watermark(20)
        .with_last_stable_offset(10)
        .with_aborted_transactions(Some(vec![
            AbortedTransaction::default().with_producer_id(4.into()).with_first_offset(6),
        ]))
        .with_records(Some("batches".into()))
        .with_unknown_tagged_fields(BTreeMap::from([(99, "new".into())]));
    let topic = FetchableTopicResponse::default()
        .with_topic(orders())
        .with_topic_id(Uuid::from_u128(9))
        .with_partitions(vec![partition.clone().with_error_code(1).with_records(None), partition]);
    let response = FetchResponse::default().with_throttle_time_ms(8).with_responses(vec![topic]);
    for version in FetchRequest::default().versions() {
        let read = through_the_wire::<FetchRequest>(&response, version, 1);
        let (key, entries) = &read.topics[0];
        let Entry { number, error, content } = &entries[1];
        assert_eq!(*key, if version >= 13 { TopicKey::Id(9) } else { TopicKey::Name("orders".into()) });
        assert_eq!((read.throttle.as_millis(), entries[0].error, *number, *error), (8, 1, 3, 0));
        assert_eq!((content.high_watermark, content.stable_end, &content.batches[..]), (20, 10, &b"batches"[..]));
        assert_eq!(content.aborted, [Aborted { producer: 4, first_offset: 6 }]);
    }
}

#[test]
fn offsets_and_epochs() {
    use list_offsets_response::*;
    use offset_for_leader_epoch_response::*;
    let last = |read: answers::ByTopic<i64>| {
        (read[0].0.clone(), read[0].1[1].number, read[0].1[1].error, read[0].1[1].content)
    };

    let partition = ListOffsetsPartitionResponse::default().with_partition_index(3).with_error_code(6).with_offset(40);
    let topic = ListOffsetsTopicResponse::default().with_name(orders()).with_partitions(vec![partition; 2]);
    let response = ListOffsetsResponse::default().with_topics(vec![topic]);
    for version in ListOffsetsRequest::default().versions() {
        assert_eq!(last(through_the_wire::<ListOffsetsRequest>(&response, version, 0)), ("orders".into(), 3, 6, 40));
    }

    let partition = EpochEndOffset::default().with_partition(3).with_error_code(6).with_end_offset(40);
    let topic = OffsetForLeaderTopicResult::default().with_topic(orders()).with_partitions(vec![partition; 2]);
    let response = OffsetForLeaderEpochResponse::default().with_topics(vec![topic]);
    for version in OffsetForLeaderEpochRequest::default().versions() {
        let read = through_the_wire::<OffsetForLeaderEpochRequest>(&response, version, 0);
        assert_eq!(last(read), ("orders".into(), 3, 6, 40));
    }
}

#[test]
fn settings() {
    use describe_configs_response::*;
    let setting = |name: &'static str| {
        DescribeConfigsResourceResult::default()
            .with_name(name.into())
            .with_value(Some("1".into()))
            .with_synonyms(vec![DescribeConfigsSynonym::default()])
    };
    let result = DescribeConfigsResult::default().with_configs(vec![setting("a"), setting("b")]);
    let response = DescribeConfigsResponse::default().with_results(vec![result]);
    for version in DescribeConfigsRequest::default().versions() {
        let expected = HashMap::from([("a".into(), "1".into()), ("b".into(), "1".into())]);
        assert_eq!(through_the_wire::<DescribeConfigsRequest>(&response, version, 0), [(0, expected)]);
    }
}

#[test]
fn a_count_that_no_answer_could_hold_reserves_nothing() {
    for (count, reason) in [(i32::MAX, "limit of 2 million"), (1_000_000, "cut short"), (-2, "negative")] {
        let answer = [0, 0, count].map(i32::to_be_bytes).concat();
        assert!(read_answer::<MetadataRequest>(answer.into(), 4, 0).err().unwrap().contains(reason));
    }
}
