//! The Kafka source on its own.

use std::time::Duration;

use hybrid_source::{ErrorKind, Event, Source};
use hybrid_source_connectors::{
    Gap, Handoff, KafkaSource, KafkaStart, KafkaStop, OnError, TopicPartition, ValueOptions,
};
use hybrid_source_testkit::kafka::{ApiKey, Broker, BrokerOptions, ErrorCode, Record, Topic};
use serde_json::json;

use crate::orders::*;
use crate::support::*;

#[tokio::test]
async fn keys_headers_tombstones_and_empty_values_come_as_they_were_written() {
    let topic = Broker::embedded().topic("orders", 1);
    let first = Record::new(0, [0xff, 0]).key("k").header("a", "1").header("a", "2").null_header("none");
    topic.produce(
        [first, Record::tombstone(0).key(""), Record::new(0, "")].map(|record| record.timestamp(1_767_225_600_120)),
    );
    let rows = read_all(to_latest(&topic).build().unwrap()).await.unwrap();
    let headers = json!([{"key": "a", "value": "1"}, {"key": "a", "value": "2"}, {"key": "none", "value": null}]);
    let at = "2026-01-01T00:00:00.120Z";
    assert_eq!(
        rows,
        [
            json!({"topic": topic.name(), "partition": 0, "offset": 0, "timestamp": at, "key": "k", "value_base64": "/wA=", "headers": headers}),
            json!({"topic": topic.name(), "partition": 0, "offset": 1, "timestamp": at, "key": "", "value": null, "headers": []}),
            json!({"topic": topic.name(), "partition": 0, "offset": 2, "timestamp": at, "key": null, "value": "", "headers": []}),
        ]
    );
}

#[tokio::test]
async fn headers_that_cannot_be_read_are_an_error_and_not_left_out() {
    let topic = Broker::embedded().topic("orders", 1);
    topic.produce([
        Record::new(0, "plain"),
        (0..100_001).fold(Record::new(0, "many"), |record, _| record.header("", "")),
    ]);
    assert_says(&read_all(to_latest(&topic).build().unwrap()).await.unwrap_err(), &["offset 1", "headers"]);
}

#[tokio::test]
async fn a_headers_name_keeps_its_zero_byte() {
    let topic = Broker::embedded().topic("orders", 1);
    topic.produce([Record::new(0, "").header("a\0b", "1").null_header("a\0c")]);
    let rows = read_all(to_latest(&topic).build().unwrap()).await.unwrap();
    assert_eq!(rows[0]["headers"], json!([{"key": "a\0b", "value": "1"}, {"key": "a\0c", "value": null}]));
}

#[tokio::test]
async fn an_empty_topic_and_a_start_equal_to_the_stop_end() {
    let topic = Broker::embedded().topic("orders", 3);
    assert!(read_all(to_latest(&topic).build().unwrap()).await.unwrap().is_empty());
    fill(&topic, 5);
    assert!(read_all(to_latest(&topic).start(KafkaStart::latest()).build().unwrap()).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_start_is_inclusive_and_a_stop_exclusive() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 10);
    let at = |offset| {
        (0..2).map(move |partition| (partition, offset)).map(|(p, o)| (TopicPartition::new(topic.name(), p), o))
    };
    let source = live(&topic).start(KafkaStart::offsets(at(3))).stop(KafkaStop::offsets(at(7))).build().unwrap();
    assert_exact(&read_all(source).await.unwrap(), 2, 3..7);
}

#[tokio::test]
async fn a_committed_start_follows_the_group_and_refuses_an_unknown_one() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 6);
    topic.commit_group("app", [(0, 4), (1, 4)]);
    assert_exact(
        &read_all(to_latest(&topic).start(KafkaStart::committed("app")).build().unwrap()).await.unwrap(),
        2,
        4..6,
    );
    assert_says(
        &error_of(to_latest(&topic).start(KafkaStart::committed("apq")).build().unwrap()).await,
        &["`apq`", "no offsets"],
    );
}

#[tokio::test]
async fn a_silent_partition_started_at_latest_gets_what_is_written_while_the_job_is_down() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 5);
    let source = live(&topic).start(KafkaStart::latest()).build().unwrap();
    let checkpoint = source.clone().stream().start().await.unwrap().snapshot().unwrap();
    fill(&topic, 6);
    let (mut stream, mut rows) = (source.stream().restore(checkpoint).start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 2).await.unwrap();
    assert_exact(&rows, 2, 5..6);
}

#[tokio::test]
async fn a_finished_job_adds_nothing_until_its_stop_changes() {
    let (topic, mut rows) = (Broker::embedded().topic("orders", 2), Vec::new());
    let mut checkpoint = Default::default();
    for (written, stop, expected) in
        [(4, KafkaStop::latest(), 4), (8, KafkaStop::latest(), 4), (8, KafkaStop::never(), 8)]
    {
        fill(&topic, written);
        let wanted = if expected == 4 { usize::MAX } else { 16 };
        let mut stream = live(&topic).stop(stop).build().unwrap().stream().restore(checkpoint).start().await.unwrap();
        read_until(&mut stream, &mut rows, wanted).await.unwrap();
        assert_exact(&rows, 2, 0..expected);
        checkpoint = stream.snapshot().unwrap();
    }
}

#[tokio::test]
async fn a_bad_message_is_named_and_the_checkpoint_stays_usable() {
    let topic = Broker::embedded().topic("orders", 1);
    topic.produce([orders(0, 0..2), vec![Record::new(0, "{\"p\":0,")], orders(0, 3..5)].concat());
    let source = |policy| to_latest(&topic).value(ValueOptions::json().on_error(policy)).build().unwrap();
    let (mut stream, mut rows) = (source(OnError::Fail).stream().start().await.unwrap(), Vec::new());
    let error = read_until(&mut stream, &mut rows, usize::MAX).await.unwrap_err();
    assert_says(&error, &[&format!("{}/0 offset 2", topic.name()), "not valid JSON", "on_error"]);
    let mut stream = source(OnError::Skip).stream().restore(stream.snapshot().unwrap()).start().await.unwrap();
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_eq!((offsets(&rows), stream.schema().skipped()), (vec![0, 1, 3, 4], 1));
}

#[tokio::test]
async fn several_topics_are_read_by_name_or_by_pattern() {
    let broker = Broker::embedded();
    let topics = ["shop.eu", "shop.us", "shopping"].map(|name| broker.topic_named(name, 1));
    topics.iter().for_each(|topic| fill(topic, 2));
    let builder = || KafkaSource::builder(broker.address()).stop(KafkaStop::latest());
    for source in [builder().topic("shop.us").topic("shop.eu"), builder().pattern(r"shop\..*")] {
        let mut names: Vec<_> =
            read_all(source.build().unwrap()).await.unwrap().iter().map(|row| row["topic"].to_string()).collect();
        names.sort();
        assert_eq!(names, ["\"shop.eu\"", "\"shop.eu\"", "\"shop.us\"", "\"shop.us\""]);
    }
}

#[tokio::test]
async fn positions_survive_failed_fetches_and_a_topic_that_metadata_briefly_omits() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 5);
    let source = live(&topic).discover(Duration::from_millis(50)).build().unwrap();
    let (mut stream, mut rows) = (source.stream().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 10).await.unwrap();
    let errors = [ErrorCode::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, ErrorCode::RD_KAFKA_RESP_ERR__TRANSPORT];
    topic.broker().fail_requests(ApiKey::Fetch, &errors);
    topic.set_error(Some(ErrorCode::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE));
    assert!(tokio::time::timeout(Duration::from_millis(500), next_event(&mut stream)).await.is_err());
    topic.set_error(None);
    fill(&topic, 9);
    read_until(&mut stream, &mut rows, 18).await.unwrap();
    assert_exact(&rows, 2, 0..9);
}

#[test]
fn options_that_would_break_exactness_or_are_unknown_are_refused_without_their_values() {
    let refusal = |key, value| KafkaSource::builder("127.0.0.1:1").topic("t").option(key, value).build().err().unwrap();
    assert_says(&refusal("auto.offset.reset", "latest"), &["auto.offset.reset", "exact"]);
    let typo = refusal("sasl.pasword", "hunter2");
    assert_says(&typo, &["sasl.pasword"]);
    assert_eq!((typo.kind(), typo.to_string().contains("hunter2")), (ErrorKind::Config, false));
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_missing_topic_is_named_with_the_nearest_one() {
    let topic = Broker::real().topic_named("invoices", 1);
    let error = error_of(KafkaSource::builder(topic.broker().address()).topic("invoises").build().unwrap()).await;
    assert_says(&error, &["no topic `invoises`", "did you mean `invoices`"]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_stop_after_a_marker_or_an_aborted_tail_ends_and_a_quiet_topic_has_no_lag() {
    let topic = Broker::real().topic("orders", 1);
    transact(&topic, 0, 0..3, true);
    assert_eq!(offsets(&read_all(to_latest(&topic).build().unwrap()).await.unwrap()), [0, 1, 2]);
    transact(&topic, 0, 4..6, false);
    assert_eq!(offsets(&read_all(to_latest(&topic).build().unwrap()).await.unwrap()), [0, 1, 2]);

    let mut stream =
        live(&topic).build().unwrap().stream().checkpoint_interval(Duration::from_millis(20)).start().await.unwrap();
    for _ in 0..3000 {
        if matches!(next_event(&mut stream).await.unwrap(), Some(Event::CheckpointDue))
            && stream.backlog().records == Some(0)
        {
            return;
        }
    }
    panic!("the lag stays at {:?}", stream.backlog());
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_stop_after_a_compacted_tail_ends() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0.01")];
    let topic = Broker::real().topic_with("orders", 1, &settings);
    let version = |offset, key| Record::new(0, order(0, offset)).key(key);
    topic.produce([version(0, "a"), version(1, "b"), version(2, "b")]);
    while topic.read_all().iter().any(|record| record.offset == 2) {
        std::thread::sleep(Duration::from_millis(300));
        topic.produce([version(topic.bounds(0).end, "b")]);
    }
    let stop = KafkaStop::offsets([(TopicPartition::new(topic.name(), 0), 3)]);
    assert_eq!(offsets(&read_all(live(&topic).stop(stop).build().unwrap()).await.unwrap()), [0]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn times_start_and_stop_and_a_start_after_every_record_waits_at_the_end() {
    let topic = Broker::real().topic("orders", 1);
    topic.produce(orders(0, 0..10).into_iter().zip(0..).map(|(record, n)| record.timestamp(1_000_000 + n * 10)));
    let between = live(&topic).start(KafkaStart::time(1_000_025)).stop(KafkaStop::time(1_000_070)).build().unwrap();
    assert_eq!(offsets(&read_all(between).await.unwrap()), [3, 4, 5, 6]);

    let soon = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + 3000;
    let source = live(&topic).start(KafkaStart::time(2_000_000)).stop(KafkaStop::time(soon)).build().unwrap();
    let (mut stream, mut rows) = (source.stream().start().await.unwrap(), Vec::new());
    topic.produce(orders(0, 10..12).into_iter().map(|record| record.timestamp(soon - 1)));
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_eq!(offsets(&rows)[..], [10, 11]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_partition_written_before_it_is_discovered_is_read_from_its_beginning() {
    let topic = Broker::real().topic("orders", 1);
    fill(&topic, 3);
    let source = live(&topic).discover(Duration::from_millis(200)).build().unwrap();
    let (mut stream, mut rows) = (source.stream().start().await.unwrap(), Vec::new());
    topic.add_partitions(1);
    fill(&topic, 3);
    read_until(&mut stream, &mut rows, 6).await.unwrap();
    assert_exact(&rows, 2, 0..3);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn an_expired_position_is_a_gap_until_exactly_those_offsets_are_accepted() {
    let topic = Broker::real().topic("orders", 1);
    fill(&topic, 10);
    let checkpoint = to_latest(&topic).build().unwrap().stream().start().await.unwrap().snapshot().unwrap();
    topic.delete_records_before(0, 6);
    let resume = async |accepted| {
        let source =
            to_latest(&topic).handoff(Handoff::new().accept(TopicPartition::new(topic.name(), 0), accepted)).build()?;
        let (mut stream, mut rows) = (source.stream().restore(checkpoint.clone()).start().await?, Vec::new());
        read_until(&mut stream, &mut rows, usize::MAX).await.map(|()| offsets(&rows))
    };
    let error = resume(0..=4).await.unwrap_err();
    assert_eq!((error.kind(), error.payload::<Vec<Gap>>().unwrap()[0].offsets()), (ErrorKind::Handoff, 0..=5));
    assert_eq!(resume(0..=5).await.unwrap(), [6, 7, 8, 9]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_topic_made_again_is_an_error_whether_the_job_runs_or_is_down() {
    let topic = Broker::real().topic("orders", 1);
    fill(&topic, 5);
    let (mut stream, mut rows) = (live(&topic).build().unwrap().stream().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 5).await.unwrap();
    let checkpoint = stream.snapshot().unwrap();
    topic.recreate(1);
    fill(&topic, 20);
    assert_says(&read_until(&mut stream, &mut rows, 6).await.unwrap_err(), &["deleted and made again"]);
    let error = live(&topic).build().unwrap().stream().restore(checkpoint).start().await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Handoff);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_hot_partition_does_not_starve_quiet_ones() {
    let topic = Broker::real().topic("orders", 3);
    topic.produce(
        (0..100_000).map(|_| Record::new(0, vec![b'x'; 500])).chain([Record::new(1, "quiet"), Record::new(2, "quiet")]),
    );
    let mut stream = live(&topic).build().unwrap().stream().parallelism(1).start().await.unwrap();
    let mut counts = [0; 3];
    while counts[1] + counts[2] < 2 {
        if let Some(Event::Batch(batch)) = next_event(&mut stream).await.unwrap() {
            counts[batch.partitions().value(0) as usize] += batch.len();
        }
    }
    assert!(counts[0] < 100_000, "the quiet partitions waited for all of the hot one");
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn positions_survive_a_restart_and_a_login_is_checked() {
    let login = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="hunter2";"#;
    let options = BrokerOptions::new().listener("LOGIN", "SASL_PLAINTEXT").property("sasl.enabled.mechanisms", "PLAIN");
    let broker = Broker::real_private(options.property("listener.name.login.plain.sasl.jaas.config", login));
    let topic = broker.topic("orders", 2);
    fill(&topic, 5);
    let source = |password| {
        let builder = KafkaSource::builder(broker.listener_address("LOGIN"))
            .topic(topic.name())
            .option("security.protocol", "SASL_PLAINTEXT");
        builder
            .option("sasl.mechanism", "PLAIN")
            .option("sasl.username", "ann")
            .option("sasl.password", password)
            .build()
            .unwrap()
    };
    let refused = error_of(source("hunter3")).await;
    assert_says(&refused, &["uthentication"]);
    assert_eq!((refused.kind(), refused.to_string().contains("hunter")), (ErrorKind::Failed, false));

    let (mut stream, mut rows) = (source("hunter2").stream().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 10).await.unwrap();
    broker.restart();
    fill(&topic, 9);
    read_until(&mut stream, &mut rows, 18).await.unwrap();
    assert_exact(&rows, 2, 0..9);

    end_with_a_hole(&topic);
    let last = topic.produce([Record::new(0, order(0, 0))])[0];
    read_until(&mut stream, &mut rows, 19).await.unwrap();
    assert_eq!(last, 11);
}

/// A hole is looked into on a connection of the job's own, which must log in too.
fn end_with_a_hole(topic: &Topic) {
    let mut transaction = topic.transaction();
    transaction.produce([Record::new(0, order(0, 0))]);
    transaction.abort();
}

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs the real broker and openssl"]
async fn tls_checks_the_brokers_certificate_and_scram_the_password() {
    let certificate = hybrid_source_testkit::kafka::Certificate::new();
    let folder = certificate.path().with_file_name("");
    let locked = "pkey -in key.pem -out locked.pem -aes256 -passout pass:hunter2";
    let bundled = "pkcs12 -export -inkey key.pem -in cert.pem -out both.p12 -passout pass:hunter2";
    for line in [locked, bundled] {
        let made = std::process::Command::new("openssl").args(line.split(' ')).current_dir(&folder).output();
        assert!(made.unwrap().status.success());
    }
    let (file, text) = (|name| url(folder.join(name)), |name| std::fs::read_to_string(folder.join(name)));
    let login = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let options = BrokerOptions::new()
        .listener("SECURE", "SSL")
        .certificate(&certificate)
        .listener("MUTUAL", "SSL")
        .property("listener.name.mutual.ssl.client.auth", "required")
        .listener("LOGIN", "SASL_SSL")
        .property("sasl.enabled.mechanisms", "SCRAM-SHA-512")
        .property("listener.name.login.scram-sha-512.sasl.jaas.config", login)
        .scram_user("SCRAM-SHA-512", "ann", "hunter2");
    let broker = Broker::real_private(options);
    let topic = broker.topic("orders", 1);
    fill(&topic, 3);
    end_with_a_hole(&topic);
    let secure = || {
        KafkaSource::builder(broker.listener_address("SECURE"))
            .topic(topic.name())
            .stop(KafkaStop::latest())
            .option("security.protocol", "SSL")
    };
    assert_says(&error_of(secure().build().unwrap()).await, &["certificate"]);
    let trusting = secure().option("ssl.ca.location", file("cert.pem")).build().unwrap();
    assert_exact(&read_all(trusting).await.unwrap(), 1, 0..3);

    let nameless = KafkaSource::builder(broker.listener_address("MUTUAL")).topic(topic.name());
    let nameless = nameless.option("security.protocol", "ssl").option("ssl.ca.location", file("cert.pem"));
    assert_says(&error_of(nameless.build().unwrap()).await, &["certificate"]);

    let authority = ("ssl.ca.location", file("cert.pem"));
    for options in [
        [authority, ("ssl.certificate.location", file("cert.pem")), ("ssl.key.location", file("locked.pem"))],
        [("ssl.ca.pem", "cert.pem"), ("ssl.certificate.pem", "cert.pem"), ("ssl.key.pem", "key.pem")]
            .map(|(key, name)| (key, text(name).unwrap())),
        [
            ("enable.ssl.certificate.verification", "false".into()),
            ("ssl.keystore.location", file("both.p12")),
            ("ssl.keystore.password", "hunter2".into()),
        ],
    ] {
        let builder = KafkaSource::builder(broker.listener_address("MUTUAL")).topic(topic.name());
        let builder = builder.option("security.protocol", "ssl").option("ssl.key.password", "hunter2");
        let builder = options.into_iter().fold(builder, |builder, (key, value)| builder.option(key, value));
        assert_exact(&read_all(builder.stop(KafkaStop::latest()).build().unwrap()).await.unwrap(), 1, 0..3);
    }

    let as_ann = |password| {
        KafkaSource::builder(broker.listener_address("LOGIN"))
            .topic(topic.name())
            .stop(KafkaStop::latest())
            .option("security.protocol", "SASL_SSL")
            .option("ssl.ca.location", file("cert.pem"))
            .option("sasl.mechanism", "SCRAM-SHA-512")
            .option("sasl.username", "ann")
            .option("sasl.password", password)
            .build()
            .unwrap()
    };
    assert_says(&error_of(as_ann("hunter3")).await, &["uthentication"]);
    assert_exact(&read_all(as_ann("hunter2")).await.unwrap(), 1, 0..3);
}
