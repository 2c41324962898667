//! An archive, then Kafka: the cut, and handing back.

use std::path::Path;
use std::time::Duration;

use hybrid_source::{ErrorKind, Event, HybridSource, Source};
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::{
    ArchiveSource, ArchiveStart, ArchiveStop, Gap, Handoff, KafkaSourceBuilder, KafkaStart, KafkaStop, Layout, Records,
    TopicPartition,
};
use hybrid_source_testkit::kafka::{Broker, Record};
use tempfile::tempdir;

use crate::orders::*;
use crate::support::*;

fn chain(folder: impl AsRef<Path>, layout: Layout, live: KafkaSourceBuilder) -> HybridSource<Records> {
    ArchiveSource::builder(url(folder), layout).build().unwrap().then_kafka(live.build().unwrap())
}

#[tokio::test]
async fn archives_that_trap_simpler_rules_give_each_record_once() {
    let topic = Broker::embedded().topic("t", 1);
    fill(&topic, 5);
    let name = topic.name();
    type File<'a> = (&'a str, &'a str, &'a [i64]);
    let cases: [(&[File], bool); 7] = [
        (&[("a", "0", &[0, 2]), ("b", "1", &[1])], false),
        (&[("a", "0", &[0, 2])], true),
        (&[("b", "1", &[1])], true),
        (&[("b", "1", &[1])], false),
        (&[("partition=0", "0+0", &[0]), ("partition=0", "2+2", &[2])], false),
        (&[("a", "0", &[0, 1, 3]), ("b", "1", &[1])], true),
        (&[("a", "0", &[0, 1, 3]), ("b", "1", &[1])], false),
    ];
    for (files, has_offsets) in cases {
        let folder = tempdir().unwrap();
        for (place, number, offsets) in files {
            let content =
                if has_offsets { lines_with_offsets(0, offsets.to_vec()) } else { values(0, offsets.to_vec()) };
            write(folder.path(), &format!("{place}/{name}+0+{number}.json"), content);
        }
        let rows = read_all(chain(&folder, Layout::confluent(), to_latest(&topic).compacted(false))).await.unwrap();
        assert_eq!(offsets(&rows), [0, 1, 2, 3, 4], "{files:?}");
    }
}

#[tokio::test]
async fn an_archive_beyond_the_log_is_refused_even_where_a_doubt_would_cut_early() {
    let (topic, folder) = (Broker::embedded().topic("t", 1), tempdir().unwrap());
    fill(&topic, 5);
    [0..2, 50..52].into_iter().for_each(|offsets| confluent(folder.path(), topic.name(), 0, offsets));
    let error = error_of(chain(&folder, Layout::confluent(), to_latest(&topic).compacted(false))).await;
    assert_says(&error, &["history reaches offset 50"]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_hole_in_a_value_only_file_cuts_at_its_start_and_a_restart_is_merged() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    [0..1, 2..4].into_iter().for_each(|offsets| transact(&topic, 0, offsets, true));
    [vec![0, 2], vec![3]].into_iter().for_each(|offsets| confluent(folder.path(), topic.name(), 0, offsets));
    assert_eq!(offsets(&read_all(chain(&folder, Layout::confluent(), to_latest(&topic))).await.unwrap()), [0, 2, 3]);

    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    fill(&topic, 6);
    topic.delete_records_before(0, 4);
    [0..4, 1..2, 4..5].into_iter().for_each(|offsets| confluent(folder.path(), topic.name(), 0, offsets));
    assert_exact(&read_all(chain(&folder, Layout::confluent(), to_latest(&topic))).await.unwrap(), 1, 0..6);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_newest_file_with_holes_that_kafka_cannot_supply_is_refused() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    [0..1, 2..3].into_iter().for_each(|offsets| transact(&topic, 0, offsets, true));
    topic.delete_records_before(0, 1);
    confluent(folder.path(), topic.name(), 0, [0, 2]);
    assert_says(
        &error_of(chain(&folder, Layout::confluent(), to_latest(&topic))).await,
        &["the record that Kafka would give next"],
    );
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn markers_and_aborted_records_are_not_doubts() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    [(0..2, true), (3..5, false), (6..8, true), (9..11, true)]
        .into_iter()
        .for_each(|(offsets, commits)| transact(&topic, 0, offsets, commits));
    dump(folder.path(), 0, [0, 1, 6, 7, 9]);
    let rows = read_all(chain(&folder, Layout::columns(), to_latest(&topic))).await.unwrap();
    assert_eq!(offsets(&rows), [0, 1, 6, 7, 9, 10]);
    assert_eq!(rows.iter().filter(|row| row["timestamp"].is_null()).count(), 5, "the archive was read to its end");
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_compacted_topics_superseded_versions_are_delivered_or_the_job_stops() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0.01")];
    let (topic, folder) = (Broker::real().topic_with("t", 1, &settings), tempdir().unwrap());
    let version = |offset: i64| Record::new(0, order(0, offset)).key(if offset == 2 { "kept" } else { "same" });
    topic.produce((0..6).map(version));
    while topic.read_all().iter().any(|record| record.offset == 5) {
        std::thread::sleep(Duration::from_millis(300));
        topic.produce([version(topic.bounds(0).end)]);
    }
    [0..3, 3..6].into_iter().for_each(|offsets| confluent(folder.path(), topic.name(), 0, offsets));
    assert_eq!(
        offsets(&read_all(chain(&folder, Layout::confluent(), to_latest(&topic))).await.unwrap())[..6],
        [0, 1, 2, 3, 4, 5]
    );
    confluent(folder.path(), topic.name(), 0, 0..2);
    assert_says(&error_of(chain(&folder, Layout::confluent(), to_latest(&topic))).await, &["may be compacted"]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn retention_that_overtakes_the_backfill_makes_the_job_list_again() {
    let (topic, folder) = (Broker::real().topic("t", 2), tempdir().unwrap());
    fill(&topic, 30);
    (0..2).for_each(|partition| dump(folder.path(), partition, 0..10));
    let (mut stream, mut rows) =
        (chain(&folder, Layout::columns(), to_latest(&topic)).stream().start().await.unwrap(), Vec::new());
    dump(folder.path(), 0, 10..25);
    topic.delete_records_before(0, 20);
    let mut switches = Vec::new();
    while let Some(event) = next_event(&mut stream).await.unwrap() {
        match event {
            Event::Batch(batch) => rows.extend(rows_of(&batch)),
            // The stop was fixed at the first switch, and outlives the round.
            Event::Switched(switch) => switches.push((switch.is_back(), fill(&topic, 40)).0),
            _ => {}
        }
    }
    assert_exact(&rows, 2, 0..30);
    assert_eq!(switches, [false, true, false]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_true_gap_beside_a_partition_that_is_still_archived_is_an_error_until_its_file_is_restored() {
    let (topic, folder) = (Broker::real().topic("t", 2), tempdir().unwrap());
    fill(&topic, 30);
    (0..2).for_each(|partition| dump(folder.path(), partition, 0..10));
    let source = || chain(&folder, Layout::columns(), to_latest(&topic)).stream();
    let (mut stream, mut rows) = (source().start().await.unwrap(), Vec::new());
    dump(folder.path(), 0, 10..15);
    (0..2).for_each(|partition| topic.delete_records_before(partition, 20));
    let error = read_until(&mut stream, &mut rows, usize::MAX).await.unwrap_err();
    let gaps: Vec<_> = error.payload::<Vec<Gap>>().unwrap().iter().map(Gap::to_string).collect();
    assert_eq!((error.kind(), gaps), (ErrorKind::Handoff, vec![format!("{}/1:10-19", topic.name())]));

    [(0, 15..20), (1, 10..22)].into_iter().for_each(|(partition, offsets)| dump(folder.path(), partition, offsets));
    read_until(&mut source().restore(stream.snapshot().unwrap()).start().await.unwrap(), &mut rows, usize::MAX)
        .await
        .unwrap();
    assert_exact(&rows, 2, 0..30);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_start_time_after_the_archive_passes_on_to_kafka() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    topic.produce(orders(0, 0..10).into_iter().zip(1..).map(|(record, n)| record.timestamp(n * 1000)));
    let row = |offset| {
        format!(
            "{{\"partition\":0,\"offset\":{offset},\"timestamp\":{},\"value\":{}}}\n",
            offset * 1000 + 1000,
            order(0, offset)
        )
    };
    write(folder.path(), "a.jsonl", (0..5).map(row).collect::<String>());
    for (millis, first) in [(2500, 2), (7500, 7)] {
        let archive =
            ArchiveSource::builder(url(&folder), Layout::columns()).start(ArchiveStart::time(millis)).build().unwrap();
        assert_exact(&read_all(archive.then_kafka(to_latest(&topic).build().unwrap())).await.unwrap(), 1, first..10);
    }
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn what_expired_before_the_start_time_or_after_the_stop_is_no_gap() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    topic.produce(orders(0, 0..10).into_iter().zip(0..).map(|(record, n)| record.timestamp(1000 + n)));
    topic.delete_records_before(0, 5);
    let from = |millis| {
        let archive = ArchiveSource::builder(url(&folder), Layout::columns()).start(ArchiveStart::time(millis));
        archive.build().unwrap().then_kafka(to_latest(&topic).build().unwrap())
    };
    assert_exact(&read_all(from(1007)).await.unwrap(), 1, 7..10);
    assert_says(&error_of(from(1004)).await, &["0..=4"]);

    dump(folder.path(), 0, 0..3);
    let until = |stop| live(&topic).stop(KafkaStop::offsets([(TopicPartition::new(topic.name(), 0), stop)]));
    assert_exact(&read_all(chain(&folder, Layout::columns(), until(3))).await.unwrap(), 1, 0..3);
    assert_says(&error_of(chain(&folder, Layout::columns(), until(4))).await, &["3..=3"]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_return_never_counts_its_way_into_a_newest_file_that_may_have_holes() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    [0..2, 3..4].into_iter().for_each(|offsets| transact(&topic, 0, offsets, true));
    let source = || {
        let archive = ArchiveSource::builder(url(&folder), Layout::confluent()).sparse(true).build().unwrap();
        archive.then_kafka(live(&topic).build().unwrap()).stream()
    };
    let (mut stream, mut rows) = (source().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 3).await.unwrap();
    let checkpoint = stream.snapshot().unwrap();
    transact(&topic, 0, 5..12, true);
    confluent(folder.path(), topic.name(), 0, [0, 1, 3].into_iter().chain(5..12));
    topic.delete_records_before(0, 13);
    let error = read_until(&mut source().restore(checkpoint).start().await.unwrap(), &mut rows, 4).await.unwrap_err();
    assert_says(&error, &["no count shows which row"]);
}

#[tokio::test]
#[ignore = "needs the real broker"]
async fn a_return_ends_at_kafkas_stop_time_and_keeps_its_positions_from_a_new_start() {
    let (topic, folder) = (Broker::real().topic("t", 1), tempdir().unwrap());
    let stop = chrono::Utc::now().timestamp_millis() + 600_000;
    let source =
        |live: KafkaSourceBuilder| chain(&folder, Layout::columns(), live.stop(KafkaStop::time(stop))).stream();
    let mut stream = source(live(&topic)).start().await.unwrap();
    assert!(matches!(next_event(&mut stream).await.unwrap(), Some(Event::Switched(_))));
    let checkpoint = stream.snapshot().unwrap();
    drop(stream);
    fill(&topic, 10);
    topic.delete_records_before(0, 10);
    let row = |offset| {
        format!(
            "{{\"partition\":0,\"offset\":{offset},\"timestamp\":{},\"value\":{}}}\n",
            stop - 4 + offset,
            order(0, offset)
        )
    };
    write(folder.path(), "a.jsonl", (0..10).map(row).collect::<String>());

    let (mut stream, mut rows) = (source(live(&topic)).restore(checkpoint).start().await.unwrap(), Vec::new());
    assert!(matches!(next_event(&mut stream).await.unwrap(), Some(Event::Switched(switch)) if switch.is_back()));
    let restarted = source(live(&topic).start(KafkaStart::latest())).restore(stream.snapshot().unwrap()).start().await;
    assert_says(&restarted.err().unwrap(), &["would throw away"]);
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_exact(&rows, 1, 0..4);
}

#[tokio::test]
async fn a_stop_lowered_while_the_job_is_inside_a_file_repeats_nothing() {
    let (topic, folder) = (Broker::embedded().topic("t", 1), tempdir().unwrap());
    fill(&topic, 20_010);
    [0..20_000, 20_000..20_005].into_iter().for_each(|offsets| confluent(folder.path(), topic.name(), 0, offsets));
    let source = |stop| {
        let stop = ArchiveStop::offsets([(TopicPartition::new(topic.name(), 0), stop)]);
        let archive = ArchiveSource::builder(url(&folder), Layout::confluent()).stop(stop).build().unwrap();
        archive.then_kafka(to_latest(&topic).build().unwrap()).stream()
    };
    let (mut stream, mut rows) = (source(20_000).start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 1).await.unwrap();
    let mut stream = source(0).restore(stream.snapshot().unwrap()).start().await.unwrap();
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_exact(&rows, 1, 0..20_010);
}

#[tokio::test]
async fn a_sparse_newest_file_is_not_cut_by_its_count_unchecked() {
    let (topic, folder) = (Broker::embedded().topic("t", 1), tempdir().unwrap());
    fill(&topic, 5);
    confluent(folder.path(), topic.name(), 0, [0, 2, 4]);
    let archive = ArchiveSource::builder(url(&folder), Layout::confluent()).sparse(true).build().unwrap();
    let live = to_latest(&topic).compacted(true).handoff(Handoff::new().verify(false));
    assert_says(&error_of(archive.then_kafka(live.build().unwrap())).await, &["nothing shows that it has no holes"]);

    let archive =
        format!("[[source]]\ntype = 'archive'\nlayout = 'confluent'\nsparse = true\nurl = '{}'\n", url(&folder));
    let job = Job::parse(&archive.repeat(2), "").unwrap();
    assert_says(&error_of(job.source().clone()).await, &["may have holes, so no count shows where"]);
}
