//! Files, then Kafka.

use std::path::Path;
use std::time::Duration;

use hybrid_source::{ErrorKind, Event, HybridSource, Source};
use hybrid_source_connectors::{
    ArchiveSource, FileSource, Handoff, KafkaSource, KafkaSourceBuilder, KafkaStart, Layout, OnOverlap, Records,
    TopicPartition, ValueOptions,
};
use hybrid_source_testkit::kafka::{Broker, Record};
use tempfile::tempdir;

use crate::orders::*;
use crate::support::*;
use crate::warnings::Warnings;

fn chain(folder: impl AsRef<Path>, live: KafkaSourceBuilder) -> HybridSource<Records> {
    FileSource::builder(url(folder)).build().unwrap().then_kafka(live.build().unwrap())
}

#[test]
fn a_start_that_turns_the_handoff_off_is_warned_of() {
    let (warnings, folder) = (Warnings::about("kafka with-own-start"), tempdir().unwrap());
    let live = || KafkaSource::builder("PLAINTEXT://127.0.0.1:1").topic("with-own-start");
    let archive = || ArchiveSource::builder(url(&folder), Layout::columns()).build().unwrap();
    drop((chain(&folder, live()), archive().then_kafka(live().build().unwrap())));
    warnings.assert_are(&[]);
    let live = || live().start(KafkaStart::latest());
    drop((chain(&folder, live()), archive().then_kafka(live().build().unwrap())));
    warnings.assert_are(&["has a `start`, so its handoff is not checked"; 2]);
}

#[tokio::test]
async fn a_restore_after_any_event_with_other_parallelism_gives_each_record_once() {
    let (topic, folder) = (Broker::embedded().topic("orders", 3), tempdir().unwrap());
    fill(&topic, 12);
    (0..3).for_each(|partition| [0..4, 4..8].into_iter().for_each(|offsets| dump(folder.path(), partition, offsets)));
    let (mut rows, mut checkpoint, mut switches) = (Vec::new(), Default::default(), 0);
    for readers in [2, 7, 1, 3].into_iter().cycle() {
        let mut stream =
            chain(&folder, to_latest(&topic)).stream().parallelism(readers).restore(checkpoint).start().await.unwrap();
        match next_event(&mut stream).await.unwrap() {
            Some(Event::Batch(batch)) => rows.extend(rows_of(&batch)),
            Some(_) => switches += 1,
            None => break,
        }
        checkpoint = stream.snapshot().unwrap();
    }
    assert_once(&rows, 3, 0..12);
    assert_eq!(switches, 1);
    assert!(rows.iter().all(|row| row["topic"] == topic.name()));
}

#[tokio::test]
async fn after_the_switch_the_offsets_are_fixed_and_the_files_may_go() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 6);
    dump(folder.path(), 0, 0..4);
    let (path, mut rows) = (folder.path().to_owned(), Vec::new());
    let mut stream = chain(&path, to_latest(&topic)).stream().start().await.unwrap();
    while let Some(Event::Batch(batch)) = next_event(&mut stream).await.unwrap() {
        rows.extend(rows_of(&batch));
    }
    drop(folder);
    fill(&topic, 9);
    let mut stream =
        chain(&path, to_latest(&topic)).stream().restore(stream.snapshot().unwrap()).start().await.unwrap();
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_exact(&rows, 1, 0..6);
}

#[tokio::test]
async fn a_file_archived_while_the_job_is_down_loses_nothing() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 9);
    dump(folder.path(), 0, 0..3);
    let checkpoint = chain(&folder, to_latest(&topic)).stream().start().await.unwrap().snapshot().unwrap();
    dump(folder.path(), 0, 3..6);
    let (mut stream, mut rows) =
        (chain(&folder, to_latest(&topic)).stream().restore(checkpoint).start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_once(&rows, 1, 0..9);
}

#[tokio::test]
async fn a_partition_with_no_files_starts_at_0_and_not_at_a_groups_commit() {
    let (topic, folder) = (Broker::embedded().topic("orders", 2), tempdir().unwrap());
    fill(&topic, 5);
    assert_exact(&read_all(chain(&folder, to_latest(&topic))).await.unwrap(), 2, 0..5);
    topic.commit_group("app", [(1, 3)]);
    dump(folder.path(), 0, 0..3);
    assert_exact(&read_all(chain(&folder, to_latest(&topic).option("group.id", "app"))).await.unwrap(), 2, 0..5);
    assert_says(&error_of(chain(folder.path().join("typo"), to_latest(&topic))).await, &["typo", "no such file"]);
}

#[tokio::test]
async fn files_that_interleave_pass_only_if_they_hold_each_offset_once() {
    let topic = Broker::embedded().topic("orders", 1);
    fill(&topic, 6);
    let read = async |files: &[&[i64]], handoff| {
        let folder = tempdir().unwrap();
        files.iter().for_each(|offsets| dump(folder.path(), 0, offsets.iter().copied()));
        read_all(chain(&folder, to_latest(&topic).handoff(handoff))).await
    };
    assert_once(&read(&[&[3, 0], &[1, 2]], Handoff::new()).await.unwrap(), 1, 0..6);
    // The counts add up, yet 1 repeats and 2 is missing.
    let error = read(&[&[0, 1, 3], &[1]], Handoff::new()).await.unwrap_err();
    assert_says(&error, &["0-0.jsonl and 0-1.jsonl overlap", "type = \"archive\"", "on_overlap"]);
    assert_eq!(
        offsets(&read(&[&[0, 1, 2], &[2]], Handoff::new().on_overlap(OnOverlap::Repeat)).await.unwrap()),
        [0, 1, 2, 2, 3, 4, 5]
    );
    for (files, missing) in [(&[&[0, 2][..]][..], "1..=1"), (&[&[1, 2]], "0..=0")] {
        assert_says(
            &read(files, Handoff::new()).await.unwrap_err(),
            &[&format!("would lose offsets {missing}"), "Kafka has offset"],
        );
    }
}

#[tokio::test]
async fn another_log_of_the_same_name_is_refused() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    dump(folder.path(), 0, 0..4);
    topic.produce(orders(7, 0..3).into_iter().map(|record| Record::new(0, record.value.unwrap())));
    assert_says(
        &error_of(chain(&folder, to_latest(&topic))).await,
        &["history reaches offset 3", "ends before offset 3"],
    );
    topic.produce([Record::new(0, order(7, 3))]);
    let error = error_of(chain(&folder, to_latest(&topic))).await;
    assert_says(&error, &["at offset 3, Kafka has another record", "verify"]);
    assert_eq!(
        read_all(chain(&folder, to_latest(&topic).handoff(Handoff::new().verify(false)))).await.unwrap().len(),
        4
    );
    dump(folder.path(), 1, 0..1);
    assert_says(&error_of(chain(&folder, to_latest(&topic))).await, &["no such partition"]);
}

#[tokio::test]
async fn files_of_another_topic_or_with_no_offsets_are_refused() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 2);
    write(folder.path(), "a/x.jsonl", format!(r#"{{"topic":"old","partition":0,"offset":0,"value":{}}}"#, order(0, 0)));
    write(folder.path(), "b/x.jsonl", values(0, 0..2));
    assert_says(&error_of(chain(folder.path().join("a"), to_latest(&topic))).await, &["the topic `old`"]);
    let error = chain(folder.path().join("b"), to_latest(&topic)).stream().start().await.err().unwrap();
    assert_says(&error, &["x.jsonl has no `partition` and `offset`", "handoff.at"]);
    assert_eq!(error.kind(), ErrorKind::Handoff);
}

#[tokio::test]
async fn a_last_file_that_fails_stops_the_job_before_the_switch() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 6);
    dump(folder.path(), 0, 0..3);
    write(folder.path(), "0-3.jsonl", lines_with_offsets(0, 3..4) + "{\"partition\":0,\n");
    let (mut stream, mut rows) =
        (chain(&folder, to_latest(&topic)).stream().parallelism(1).start().await.unwrap(), Vec::new());
    assert_says(&read_until(&mut stream, &mut rows, usize::MAX).await.unwrap_err(), &["0-3.jsonl, line 2"]);
    assert_exact(&rows, 1, 0..4);
}

#[tokio::test]
async fn an_edited_chain_refuses_the_checkpoint() {
    let (broker, folder) = (Broker::embedded(), tempdir().unwrap());
    let checkpoint =
        chain(&folder, live(&broker.topic("orders", 1))).stream().start().await.unwrap().snapshot().unwrap();
    let error =
        chain(&folder, live(&broker.topic("other", 1))).stream().restore(checkpoint).start().await.err().unwrap();
    assert_says(&error, &["another job", "kafka orders", "kafka other"]);
}

#[tokio::test]
async fn a_switch_function_sees_paths_times_and_offsets() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 5);
    let row = |offset: i64| {
        format!(
            "{{\"partition\":0,\"offset\":{offset},\"timestamp\":{},\"value\":{}}}\n",
            50 - offset,
            order(0, offset)
        )
    };
    write(folder.path(), "day=1/a.jsonl", row(0) + &row(1));
    let history = FileSource::builder(url(&folder)).build().unwrap();
    let source = HybridSource::builder(history).then(to_latest(&topic).build().unwrap(), |switch| async move {
        let [split] = switch.previous_splits() else { panic!("there is one file") };
        assert_eq!((split.path(), split.rows(), split.times()), ("day=1/a.jsonl", 2, Some(49..=50)));
        Ok(KafkaStart::offsets(split.offsets().map(|range| (range.partition, range.last + 1))))
    });
    assert_exact(&read_all(source.build()).await.unwrap(), 1, 0..5);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_gap_names_its_offsets_and_closes_when_the_files_are_restored() {
    let (topic, folder) = (Broker::real().topic("orders", 2), tempdir().unwrap());
    fill(&topic, 80);
    (0..2).for_each(|partition| topic.delete_records_before(partition, 70));
    [(0, 0..70), (1, 0..60)].into_iter().for_each(|(partition, offsets)| dump(folder.path(), partition, offsets));
    let (mut stream, mut rows) = (chain(&folder, to_latest(&topic)).stream().start().await.unwrap(), Vec::new());
    let error = read_until(&mut stream, &mut rows, usize::MAX).await.unwrap_err();
    let name = topic.name();
    assert_eq!(
        error.to_string(),
        format!(
            "{name}/1 would lose offsets 60..=69 (10 records at most)\n  the archive ends at 59 (1-0.jsonl), and Kafka's log starts at 70\n  \
         help: restore the missing files, or add \"{name}/1:60-69\" to handoff.accept to go on without them"
        )
    );
    let accepting = to_latest(&topic).handoff(Handoff::new().accept(TopicPartition::new(name, 1), 60..=69));
    assert_eq!(read_all(chain(&folder, accepting)).await.unwrap().len(), 150);

    dump(folder.path(), 1, 60..72);
    let mut stream =
        chain(&folder, to_latest(&topic)).stream().restore(stream.snapshot().unwrap()).start().await.unwrap();
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_once(&rows, 2, 0..80);
    assert_says(
        &error_of(chain(tempdir().unwrap().path(), to_latest(&topic))).await,
        &["0..=69", "no file holds this partition"],
    );
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_marker_between_files_passes_while_kafka_can_show_it_and_then_needs_sparse() {
    let (topic, folder) = (Broker::real().topic("orders", 1), tempdir().unwrap());
    [0..2, 3..5, 6..8].into_iter().for_each(|offsets| transact(&topic, 0, offsets, true));
    [0..2, 3..5].into_iter().for_each(|offsets| dump(folder.path(), 0, offsets));
    assert_once(&read_all(chain(&folder, to_latest(&topic))).await.unwrap(), 1, [0, 1, 3, 4, 6, 7]);
    topic.delete_records_before(0, 6);
    assert_says(&error_of(chain(&folder, to_latest(&topic))).await, &["2..=2", "5..=5", "sparse"]);
    let sparse =
        FileSource::builder(url(&folder)).sparse(true).build().unwrap().then_kafka(to_latest(&topic).build().unwrap());
    assert_once(&read_all(sparse).await.unwrap(), 1, [0, 1, 3, 4, 6, 7]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_transaction_that_is_open_at_the_switch_is_waited_for() {
    let (topic, folder) = (Broker::real().topic("orders", 1), tempdir().unwrap());
    let mut transaction = topic.transaction();
    transaction.produce(orders(0, 0..5));
    dump(folder.path(), 0, 0..3);
    let (mut stream, mut rows) = (chain(&folder, to_latest(&topic)).stream().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 3).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_secs(1), next_event(&mut stream)).await.is_err());
    transaction.commit();
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_exact(&rows, 1, 0..5);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn files_with_no_offsets_hand_off_by_time() {
    const NOON: i64 = 1_767_268_800_000;
    let (topic, folder) = (Broker::real().topic("orders", 1), tempdir().unwrap());
    // Event times are out of order, and within three seconds of the broker's.
    let seconds = [0, 1, 2, 3, 4, 7, 5, 6, 9, 8];
    let event = |offset: usize| format!("{{\"p\":0,\"o\":{offset},\"at\":{}}}", NOON + seconds[offset] * 1000);
    topic.produce((0..10).map(|offset| Record::new(0, event(offset)).timestamp(NOON + offset as i64 * 1000)));
    write(folder.path(), "export.jsonl", (0..8).map(|offset| event(offset) + "\n").collect::<String>());
    let read = async |handoff: Handoff| {
        let live = to_latest(&topic)
            .value(ValueOptions::json().timestamp_field("at"))
            .handoff(handoff.lookback(Duration::from_secs(3)));
        read_all(chain(&folder, live)).await
    };
    topic.delete_records_before(0, 2);
    assert_eq!(offsets(&read(Handoff::new().at(NOON + 7000)).await.unwrap()), [0, 1, 2, 3, 4, 6, 7, 5, 8, 9]);
    assert_once(&read(Handoff::new().at_newest()).await.unwrap(), 1, 0..10);
    topic.delete_records_before(0, 5);
    assert_says(
        &read(Handoff::new().at(NOON + 7000)).await.unwrap_err(),
        &["would lose offsets 0..=4", "2026-01-01T12:00:04"],
    );
    write(folder.path(), "odd.jsonl", "{\"p\":0,\"o\":99,\"at\":4102444800000}");
    assert_says(&read(Handoff::new().at_newest()).await.unwrap_err(), &["in the future", "odd.jsonl"]);
}

#[test]
fn a_kafka_source_needs_legal_topics() {
    assert_says(&KafkaSource::builder("127.0.0.1:1").build().err().unwrap(), &["exactly one of `topics`"]);
    assert_says(
        &KafkaSource::builder("127.0.0.1:1").topic("a b").build().err().unwrap(),
        &["`a b` is not a topic name"],
    );
}

#[tokio::test]
async fn a_handoff_by_time_refuses_a_future_time_and_another_field() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    write(folder.path(), "export.jsonl", "{\"made\":1000,\"paid\":2000}\n");
    let source = |field, handoff| {
        chain(&folder, live(&topic).value(ValueOptions::json().timestamp_field(field)).handoff(handoff)).stream()
    };
    let soon = chrono::Utc::now().timestamp_millis() + 3_600_000;
    assert_says(&source("made", Handoff::new().at(soon)).start().await.err().unwrap(), &["in the future", "time zone"]);
    let checkpoint = source("made", Handoff::new().at_newest()).start().await.unwrap().snapshot().unwrap();
    for changed in [source("paid", Handoff::new().at_newest()), source("made", Handoff::new())] {
        assert_says(&changed.restore(checkpoint.clone()).start().await.err().unwrap(), &["another job", "`made`"]);
    }
}
