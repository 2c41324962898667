//! Our own fetcher against librdkafka's, and both against what the writers sent.

mod bad_brokers;
mod writers;

use std::time::Duration;

use hybrid_source::{Event, Source, SourceStream};
use hybrid_source_connectors::{KafkaSource, KafkaSourceBuilder, KafkaStop};
use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record, Topic};
use writers::{java, lines_of, write_with_java, write_with_librdkafka};

use crate::orders::{live, to_latest};
use crate::support::*;

/// An option that changes nothing, and that only librdkafka knows.
fn by_librdkafka(builder: KafkaSourceBuilder) -> KafkaSourceBuilder {
    builder.option("statistics.interval.ms", "0")
}

fn place(line: &str) -> (&str, i64, i64) {
    let mut words = line.split(' ');
    (words.next().unwrap(), words.next().unwrap().parse().unwrap(), words.next().unwrap().parse().unwrap())
}

/// Each partition stays in the order in which it came.
fn by_partition(mut lines: Vec<String>) -> Vec<String> {
    lines.sort_by_cached_key(|line| place(line).1);
    lines
}

#[track_caller]
fn assert_same(given: &[String], expected: &[String], reader: &str) {
    let first_difference = given.iter().zip(expected).find(|(given, expected)| given != expected);
    assert_eq!((first_difference, given.len()), (None, expected.len()), "{reader}");
}

async fn read_lines(stream: &mut SourceStream<KafkaSource>, lines: &mut Vec<String>, count: usize) {
    while lines.len() < count {
        match next_event(stream).await.unwrap() {
            Some(Event::Batch(batch)) => lines.extend(lines_of(&batch)),
            Some(_) => {}
            None => break,
        }
    }
}

async fn all_lines(builder: KafkaSourceBuilder) -> Vec<String> {
    let (mut stream, mut lines) = (builder.build().unwrap().stream().start().await.unwrap(), Vec::new());
    read_lines(&mut stream, &mut lines, usize::MAX).await;
    by_partition(lines)
}

/// A job that follows a topic. At each restart it goes on with the next of its sources.
struct Follower {
    name: &'static str,
    sources: Vec<KafkaSource>,
    stream: SourceStream<KafkaSource>,
    lines: Vec<String>,
}

impl Follower {
    async fn start(name: &'static str, builders: impl IntoIterator<Item = KafkaSourceBuilder>) -> Self {
        let sources = Vec::from_iter(builders.into_iter().map(|builder| builder.build().unwrap()));
        Self { name, stream: sources[0].clone().stream().start().await.unwrap(), sources, lines: Vec::new() }
    }

    async fn catch_up(&mut self, count: usize, rng: &mut fastrand::Rng) {
        while self.sources.len() > 1 && self.lines.len() < count {
            let goal = count.min(self.lines.len() + rng.usize(1..300));
            read_lines(&mut self.stream, &mut self.lines, goal).await;
            self.sources.rotate_left(1);
            let restored = self.sources[0].clone().stream().restore(self.stream.snapshot().unwrap());
            self.stream = restored.parallelism(rng.usize(1..4)).start().await.unwrap();
        }
        read_lines(&mut self.stream, &mut self.lines, count).await;
    }
}

#[cfg(feature = "tls")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the real broker and openssl"]
async fn both_fetchers_give_what_was_committed_through_leader_moves_and_restarts() {
    use hybrid_source_testkit::kafka::Certificate;

    let (certificate, mut rng) = (Certificate::new(), fastrand::Rng::with_seed(19));
    let login = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let options = BrokerOptions::new()
        .certificate(&certificate)
        .listener("SECURE", "SSL")
        .listener("LOGIN", "SASL_SSL")
        .property("sasl.enabled.mechanisms", "SCRAM-SHA-256")
        .property("listener.name.login.scram-sha-256.sasl.jaas.config", login)
        .property("listener.name.login.connections.max.reauth.ms", "3000")
        .scram_user("SCRAM-SHA-256", "ann", "hunter2");
    let [controller, first, second] = Broker::real_cluster(options);
    let compaction = [("cleanup.policy", "compact"), ("segment.ms", "200"), ("min.cleanable.dirty.ratio", "0.01")];
    let [plain, compacted] =
        [&[][..], &compaction].map(|own| controller.topic_on(&[&first, &second], "orders", 3, own));
    let topics = [&plain, &compacted];
    let secure = |listener, protocol| {
        let builder = KafkaSource::builder(controller.listener_address(listener)).topic(plain.name());
        builder.option("security.protocol", protocol).option("ssl.ca.location", url(certificate.path()))
    };
    let logged_in = secure("LOGIN", "sasl_ssl")
        .option("sasl.mechanism", "SCRAM-SHA-256")
        .option("sasl.username", "ann")
        .option("sasl.password", "hunter2");
    // Most batches are then cut short, or larger than a fetch.
    let small = || live(&plain).option("max.partition.fetch.bytes", "1500").option("fetch.max.bytes", "1000000");
    let mut followers = [
        Follower::start("ours", [live(&plain)]).await,
        Follower::start("ours, over TLS", [secure("SECURE", "ssl")]).await,
        Follower::start("ours, with logins that expire", [logged_in]).await,
        Follower::start("ours, in small fetches", [small()]).await,
        Follower::start("librdkafka", [by_librdkafka(live(&plain))]).await,
        Follower::start("each in turn", [small(), by_librdkafka(live(&plain)), live(&plain)]).await,
    ];

    let mut committed = Vec::new();
    for (seed, leader, other) in [(0, &first, &second), (1, &second, &first), (2, &first, &second)] {
        committed.extend(write_with_java(&topics, seed));
        committed.extend(write_with_librdkafka(&topics, seed));
        let count = committed.iter().filter(|line| place(line).0 == plain.name()).count();
        for follower in &mut followers {
            follower.catch_up(count - 200, &mut rng).await;
        }
        if seed < 2 {
            if seed == 0 {
                leader.stop()
            } else {
                leader.kill()
            }
            leader.start();
            topics.iter().for_each(|topic| topic.await_leader(other, 2));
        }
    }
    committed.sort_by(|a, b| place(a).cmp(&place(b)));
    let (expected, written): (Vec<_>, Vec<_>) = committed.into_iter().partition(|line| place(line).0 == plain.name());
    for mut follower in followers {
        follower.catch_up(expected.len(), &mut rng).await;
        assert_same(&by_partition(follower.lines), &expected, follower.name);
    }
    compare_compacted(&compacted, &written).await;
}

/// The cleaner may be at work, so librdkafka's reading counts where ours is the same before and after it.
async fn compare_compacted(topic: &Topic, written: &[String]) {
    for _ in 0..60 {
        let ours = all_lines(to_latest(topic)).await;
        let theirs = all_lines(by_librdkafka(to_latest(topic))).await;
        if ours.len() < written.len() && ours == all_lines(to_latest(topic)).await {
            assert_same(&ours, &theirs, "a compacted topic");
            assert!(ours.len() > 100 && ours.iter().all(|line| written.contains(line)));
            return;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    panic!("the topic is not compacted");
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn both_fetchers_give_the_brokers_own_times_and_uncommitted_records_if_asked() {
    let topic = Broker::real().topic_with("orders", 1, &[("message.timestamp.type", "LogAppendTime")]);
    let mut transaction = topic.transaction();
    transaction.produce([Record::new(0, "aborted").timestamp(5)]);
    transaction.abort();
    topic.produce([Record::new(0, "a").timestamp(5), Record::new(0, "b").timestamp(6)]);
    for (level, count) in [("read_committed", 2), ("read_uncommitted", 3)] {
        let source = || to_latest(&topic).option("isolation.level", level);
        let ours = all_lines(source()).await;
        assert_same(&ours, &all_lines(by_librdkafka(source())).await, level);
        assert_eq!(ours.iter().filter(|line| line.split(' ').nth(3).unwrap().len() == 13).count(), count);
    }
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_batch_that_unpacks_past_the_limit_is_refused_after_the_records_before_it() {
    let topic = Broker::real().topic_with("orders", 1, &[("compression.type", "zstd")]);
    for value in [vec![b'a'], vec![b'b'; 900_000]] {
        topic.produce([Record::new(0, value)]);
    }
    let small = [("message.max.bytes", "1000"), ("fetch.max.bytes", "1000"), ("receive.message.max.bytes", "500000")];
    let source = small.into_iter().fold(to_latest(&topic), |source, (key, value)| source.option(key, value));
    let (mut stream, mut rows) = (source.build().unwrap().stream().start().await.unwrap(), Vec::new());
    let error = read_until(&mut stream, &mut rows, 2).await.unwrap_err();
    if std::env::var_os("HYBRID_KAFKA_FETCHER").is_none() {
        assert_says(&error, &["offset 1", "limit of 500000 bytes", "receive.message.max.bytes"]);
    }
    assert_eq!(rows.len(), 1);
}

/// The quota lets about two batches through at a time, and a login ends before its pause does.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the real broker"]
async fn a_quota_and_logins_that_expire_only_slow_a_job() {
    let login = r#"org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="hunter2";"#;
    let options = BrokerOptions::new()
        .listener("LOGIN", "SASL_PLAINTEXT")
        .property("sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.login.plain.sasl.jaas.config", login)
        .property("listener.name.login.connections.max.reauth.ms", "1500")
        .property("quota.window.num", "3");
    let broker = Broker::real_private(options);
    let topic = broker.topic("orders", 1);
    for letter in b'a'..b'm' {
        topic.produce([Record::new(0, vec![letter; 50_000])]);
    }
    let expected = all_lines(to_latest(&topic)).await;
    java("Quota.java", &[broker.address(), "slow", "60000"]);
    let source = |mechanism| {
        let builder = KafkaSource::builder(broker.listener_address("LOGIN")).topic(topic.name());
        let options = [("security.protocol", "sasl_plaintext"), ("sasl.mechanism", mechanism), ("client.id", "slow")];
        let options = options.into_iter().chain([("sasl.username", "ann"), ("sasl.password", "hunter2")]);
        options.fold(builder.stop(KafkaStop::latest()), |builder, (key, value)| builder.option(key, value))
    };
    assert_same(&all_lines(source("PLAIN")).await, &expected, "under a quota");
    assert_says(&error_of(source("SCRAM-SHA-256").build().unwrap()).await, &["PLAIN"]);
}

/// Kafka 4 writes no batches in format 1, but serves those that it has.
#[tokio::test]
#[ignore = "needs the real broker"]
async fn records_from_before_kafka_0_11_are_left_to_librdkafka() {
    let broker = Broker::real_private(BrokerOptions::new());
    let topic = broker.topic("orders", 1);
    let old_message = |offset: i64| {
        let checked = [&[1, 0][..], &7_i64.to_be_bytes(), &[0xff; 4], &3_i32.to_be_bytes(), b"old"].concat();
        let (length, checksum) = (checked.len() as i32 + 4, crc32fast::hash(&checked));
        [&offset.to_be_bytes()[..], &length.to_be_bytes(), &checksum.to_be_bytes(), &checked].concat()
    };
    broker.kill();
    broker.plant_segment(&topic, 0, &[old_message(0), old_message(1)].concat());
    broker.start();
    topic.await_leader(&broker, 1);
    topic.produce([Record::new(0, "new")]);
    let rows = read_all(live(&topic).stop(KafkaStop::latest()).build().unwrap()).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["value"].as_str().unwrap())), ["old", "old", "new"]);
}
