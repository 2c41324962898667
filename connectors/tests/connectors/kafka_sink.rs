use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use hybrid_source::{Checkpoint, CheckpointStore, Encoded, ErrorKind, PipelineEvent, Result, Source, Versioned};
use hybrid_source_connectors::{
    ArchiveSource, FileSource, KafkaSink, KafkaSinkBuilder, KafkaSinkState, Layout, Partitioning, Records, ValueOptions,
};
use hybrid_source_testkit::doubles::{Fault, FaultyStore, Operation};
use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record, Topic};
use serde_json::json;

use crate::orders::*;
use crate::support::*;

fn to(topic: &Topic) -> KafkaSinkBuilder {
    KafkaSink::builder(topic.broker().address(), topic.name())
}

fn state() -> CheckpointStore {
    CheckpointStore::new(Arc::new(FaultyStore::in_memory()), "state")
}

async fn copy(source: impl Source<Batch = Records>, sink: KafkaSinkBuilder, state: &CheckpointStore) -> Result<()> {
    source.stream().parallelism(1).checkpoints(state.clone()).sink(sink.build()?).run().await
}

fn whole(topic: &Topic) -> impl Source<Batch = Records> {
    to_latest(topic).build().unwrap()
}

fn records(topic: &Topic) -> Vec<Record> {
    topic.read_all().into_iter().map(|stored| stored.record).collect()
}

/// Another producer's transaction may hide them for a moment.
#[track_caller]
fn committed(topic: &Topic, count: usize) -> Vec<Record> {
    (0..50).map(|_| records(topic)).find(|found| found.len() >= count).unwrap_or_else(|| records(topic))
}

#[tokio::test]
async fn records_keep_all_that_they_have_and_the_group_is_committed() {
    let broker = Broker::embedded();
    let (from, target, state) = (broker.topic("from", 3), broker.topic("to", 3), state());
    from.produce([
        Record::new(0, [0xff, 0]).key([0xfe]).header("a", "1").null_header("a").header("", "").timestamp(1_000),
        Record::new(0, "").key(""),
        Record::tombstone(2).key("gone"),
    ]);
    for _ in 0..2 {
        copy(to_latest(&from).commit_group("app").build().unwrap(), to(&target), &state).await.unwrap();
    }
    assert_eq!(records(&target), records(&from));
    assert_eq!([0, 1, 2].map(|partition| from.committed("app", partition)), [Some(2), Some(0), Some(1)]);
}

#[tokio::test]
async fn keys_go_where_java_puts_them_when_the_counts_differ() {
    // The hashes of these keys are those of the Java client's murmur2.
    let keys = [
        ("21", -973_932_308_i32),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let (broker, folder) = (Broker::embedded(), tempfile::tempdir().unwrap());
    let (from, live_target, replay_target) = (broker.topic("from", 9), broker.topic("to", 7), broker.topic("to", 7));
    from.produce(keys.map(|(key, _)| Record::new(1, key).key(key)).into_iter().chain([Record::new(8, "no key")]));
    copy(whole(&from), to(&live_target).offset_header("origin").keep_timestamps(false), &state()).await.unwrap();
    let lines: Vec<_> = read_all(whole(&from)).await.unwrap().iter().map(ToString::to_string).collect();
    write(folder.path(), "a.jsonl", lines.join("\n"));
    let archive = || ArchiveSource::builder(url(&folder), Layout::columns()).build().unwrap();
    copy(archive(), to(&replay_target), &state()).await.unwrap();

    for target in [&live_target, &replay_target] {
        let place = |value: &str| {
            records(target).into_iter().find(|record| record.value == Some(value.into())).unwrap().partition
        };
        assert_eq!(keys.map(|(key, _)| place(key)), keys.map(|(_, hash)| (hash & i32::MAX) % 7));
        assert_eq!(place("no key"), 1);
    }
    let origin = ("origin".to_owned(), Some(format!("{from}/8:0").into_bytes()));
    assert!(records(&live_target).iter().any(|record| record.headers == [origin.clone()]));
    let error = copy(archive(), to(&replay_target).partitioning(Partitioning::Keep), &state()).await.unwrap_err();
    assert_says(&error, &["/8:0", "has no partition 8"]);
}

#[tokio::test]
async fn settings_that_cannot_be_exact_are_refused() {
    let topic = Broker::embedded().topic("orders", 1);
    fill(&topic, 1);
    assert_says(&to(&topic).option("acks", "1").build().map(drop).unwrap_err(), &["`acks` cannot be set"]);
    let decoded = to_latest(&topic).value(ValueOptions::json()).build().unwrap();
    assert_says(&copy(decoded, to(&topic), &state()).await.unwrap_err(), &["decodes its values"]);
    let hasty = to(&topic).option("transaction.timeout.ms", "12000");
    assert_says(&copy(whole(&topic), hasty, &state()).await.unwrap_err(), &["checkpoint.interval"]);
}

#[test]
fn a_stored_state_still_decodes() {
    let first = json!({
        "transactional_id": "orders-copy", "base": 1, "pending": u64::MAX, "targets": [], "first_partitioning": "Key",
        "ledger": {"sources": [], "committed": [], "pending": [], "starts": {}, "is_partial": true, "has_transform": false, "has_registry": false},
    });
    let second = json!({
        "transactional_id": "orders-copy", "base": 1, "pending": u64::MAX, "first_partitioning": null,
        "targets": [{"name": "eu.orders", "source": "orders", "id": 7, "partitioning": "Keep", "written": "Pending"}],
        "ledger": {"sources": ["orders"], "committed": [2, 3], "pending": [4], "starts": {}, "is_partial": false, "has_transform": true, "has_registry": true},
    });
    for (name, fields) in [("state-v1.checkpoint", first), ("state-v2.checkpoint", second)] {
        let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/kafka_sink").join(name);
        let today: KafkaSinkState = serde_json::from_value(fields).unwrap();
        if !golden.exists() && std::env::var_os("HYBRID_TESTKIT_BLESS").is_some() {
            let mut checkpoint = Checkpoint::default();
            checkpoint.set(KafkaSinkState::KIND, &today).unwrap();
            write(golden.parent().unwrap(), name, checkpoint.to_bytes());
        }
        let stored: KafkaSinkState =
            Checkpoint::from_bytes(&std::fs::read(golden).unwrap()).unwrap().get("kafka-sink").unwrap().unwrap();
        assert_eq!(Encoded::new(&stored).unwrap(), Encoded::new(&today).unwrap());
    }
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_missing_topic_or_too_large_a_record_is_named_and_the_job_resumes_once_mended() {
    let (broker, state) = (Broker::real(), state());
    let (from, target) = (broker.topic("from", 1), broker.topic_with("small", 1, &[("max.message.bytes", "2000")]));
    fill(&from, 500);
    from.produce([Record::new(0, std::iter::repeat_with(|| fastrand::u8(..)).take(5000).collect::<Vec<_>>())]);
    let error = copy(whole(&from), to(&target), &state).await.unwrap_err();
    assert_says(&error, &[&format!("{from}/0:500"), "5000 bytes", "max.message.bytes"]);
    assert_eq!((error.kind(), records(&target)), (ErrorKind::Failed, Vec::new()));

    target.delete();
    assert_says(&copy(whole(&from), to(&target), &state).await.unwrap_err(), &["no topic", "create the topic"]);
    let target = broker.topic_named(target.name(), 1);
    copy(whole(&from), to(&target), &state).await.unwrap();
    assert_eq!(committed(&target, 501), records(&from));
}

/// Dies just before or just after its `save`th checkpoint is stored, with no chance to abort.
async fn crash_at(save: usize, lands: bool, source: FileSource, sink: KafkaSinkBuilder, store: &FaultyStore) {
    let (count, (died, death)) = (AtomicUsize::new(0), oneshot::channel::<()>());
    let died = std::sync::Mutex::new(Some(died));
    store.intercept(move |operation, _| {
        let died = died
            .lock()
            .unwrap()
            .take_if(|_| operation == Operation::Put && count.fetch_add(1, Ordering::SeqCst) + 1 == save)?;
        let never = async { drop(died) }.then(|()| std::future::pending()).boxed();
        Some(if lands { Fault::StallReply(never) } else { Fault::Stall(never) })
    });
    let state = CheckpointStore::new(Arc::new(store.clone()), "state");
    tokio::select! {
        biased;
        _ = death => store.intercept(|_, _| None),
        ended = copy(source, sink, &state) => panic!("it ended before save {save}: {ended:?}"),
    }
}

/// The receiver hears when the `save`th checkpoint is about to be stored, which it is once the sender is dropped.
fn pause_at(save: usize, store: &FaultyStore) -> (oneshot::Receiver<()>, oneshot::Sender<()>) {
    let ((reach, reached), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
    let (count, ends) = (AtomicUsize::new(0), std::sync::Mutex::new(Some((reach, released))));
    store.intercept(move |operation, _| {
        let is_due = operation == Operation::Put && count.fetch_add(1, Ordering::SeqCst) + 1 == save;
        let (reach, released) = ends.lock().unwrap().take_if(|_| is_due)?;
        reach.send(()).unwrap();
        Some(Fault::Stall(released.map(drop).boxed()))
    });
    (reached, release)
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_crash_at_each_save_and_another_in_recovery_leave_each_record_once() {
    let folder = tempfile::tempdir().unwrap();
    dump(folder.path(), 0, 0..20);
    let source = FileSource::builder(url(&folder)).value(ValueOptions::bytes()).build().unwrap();
    // The saves are the claim, the settled start, the records, and the settled end.
    for (save, lands) in (2..=4).flat_map(|save| [(save, false), (save, true)]) {
        let (target, store) = (Broker::real().topic("to", 1), FaultyStore::in_memory());
        crash_at(save, lands, source.clone(), to(&target), &store).await;
        crash_at(2, !lands, source.clone(), to(&target), &store).await;
        copy(source.clone(), to(&target), &CheckpointStore::new(Arc::new(store), "state")).await.unwrap();
        let values: Vec<_> = committed(&target, 20).into_iter().map(|record| record.value).collect();
        assert_eq!(
            values,
            orders(0, 0..20).into_iter().map(|record| record.value).collect::<Vec<_>>(),
            "{save}, {lands}"
        );
    }
}

/// Kafka 4.4 skips the marker of a partition that has no leader.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the real broker"]
async fn a_transaction_that_ends_while_a_partition_has_no_leader_leaves_each_record_once() {
    let ([controller, node], folder) = (Broker::real_cluster(BrokerOptions::new()), tempfile::tempdir().unwrap());
    dump(folder.path(), 0, 0..20);
    let source = FileSource::builder(url(&folder)).value(ValueOptions::bytes()).build().unwrap();
    let [of_commit, of_abort, shared] = [(); 3].map(|()| controller.topic_on(&[&node], "to", 1, &[]));
    // Its open transaction hides ours from a look at the log's stable end.
    let mut other = shared.transaction();
    other.produce([Record::new(0, "another's")]);

    let crashed = FaultyStore::in_memory();
    crash_at(3, false, source.clone(), to(&of_abort), &crashed).await;
    let start = |target: &Topic, store: FaultyStore| {
        let (source, sink) = (source.clone(), to(target));
        tokio::spawn(async move { copy(source, sink, &CheckpointStore::new(Arc::new(store), "state")).await })
    };
    let (mut runs, mut releases) = (Vec::new(), Vec::new());
    for target in [&of_commit, &shared] {
        let store = FaultyStore::in_memory();
        let (is_prepared, release) = pause_at(3, &store);
        runs.push(start(target, store));
        is_prepared.await.unwrap();
        releases.push(release);
    }

    node.stop();
    drop(releases);
    runs.push(start(&of_abort, crashed));
    tokio::time::sleep(Duration::from_secs(2)).await;
    node.start();
    for run in runs {
        run.await.unwrap().unwrap();
    }
    other.abort();
    let values = |records: Vec<Record>| Vec::from_iter(records.into_iter().map(|record| record.value));
    for target in [&of_commit, &of_abort, &shared] {
        assert_eq!(values(committed(target, 20)), values(orders(0, 0..20)), "{target}");
    }
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_mark_that_another_job_overwrote_stops_the_job() {
    let (folder, target, store) =
        (tempfile::tempdir().unwrap(), Broker::real().topic("to", 1), FaultyStore::in_memory());
    dump(folder.path(), 0, 0..5);
    let source = FileSource::builder(url(&folder)).value(ValueOptions::bytes()).build().unwrap();
    let sink = || to(&target).transactional_id(format!("{target}-shared"));
    crash_at(3, true, source.clone(), sink(), &store).await;
    copy(source.clone(), sink(), &state()).await.unwrap();
    let error = copy(source, sink(), &CheckpointStore::new(Arc::new(store), "state")).await.unwrap_err();
    assert_says(&error, &["ahead of the checkpoint", "same transactional_id", "--from-checkpoint"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the real broker"]
async fn a_stall_that_outlasts_the_transaction_recovers_by_itself() {
    let (from, target, store) =
        (Broker::real().topic("from", 1), Broker::real().topic("to", 1), FaultyStore::in_memory());
    fill(&from, 50);
    let (stalling, has_stalled, starts) = (store.clone(), AtomicBool::new(false), Arc::new(AtomicUsize::new(0)));
    let counted = starts.clone();
    let observe = move |event: PipelineEvent<'_, Records>| match event {
        // The broker looks for overdue transactions every ten seconds.
        PipelineEvent::Written { .. } if !has_stalled.swap(true, Ordering::SeqCst) => {
            stalling.inject(Operation::Put, Fault::Stall(tokio::time::sleep(Duration::from_secs(16)).boxed()));
        }
        PipelineEvent::Started { .. } => _ = counted.fetch_add(1, Ordering::SeqCst),
        _ => {}
    };
    let settings = whole(&from).stream().checkpoints(CheckpointStore::new(Arc::new(store), "state"));
    let sink = to(&target).option("transaction.timeout.ms", "3000").build().unwrap();
    settings.checkpoint_interval(Duration::from_secs(1)).sink(sink).observe(observe).run().await.unwrap();
    assert!(starts.load(Ordering::SeqCst) > 1, "the transaction did not time out");
    assert_eq!(committed(&target, 50), records(&from));
}
