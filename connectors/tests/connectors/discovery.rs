//! Sources that keep finding files, topics and partitions.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hybrid_source::{Checkpoint, Error, Source, SourceStream};
use hybrid_source_connectors::object_store::ObjectStore;
use hybrid_source_connectors::object_store::memory::InMemory;
use hybrid_source_connectors::{
    ArchiveSource, FileSource, FileSourceBuilder, KafkaSource, KafkaStop, Layout, Records, TopicPartition,
};
use hybrid_source_testkit::kafka::Broker;
use serde_json::Value;
use tempfile::TempDir;

use crate::orders::*;
use crate::support::*;
use crate::warnings::Warnings;

const PERIOD: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3600);

struct Job<S: Source> {
    stream: SourceStream<S>,
    rows: Vec<Value>,
}

impl<S: Source<Batch = Records>> Job<S> {
    async fn start(source: S) -> Self {
        Self { stream: source.stream().parallelism(2).start().await.unwrap(), rows: Vec::new() }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::from_bytes(&self.stream.snapshot().unwrap().to_bytes()).unwrap()
    }

    async fn restart(&mut self, source: S) {
        self.stream = source.stream().parallelism(3).restore(self.checkpoint()).start().await.unwrap();
    }

    /// Reads until there are so many rows, and then for long enough to see any that come twice.
    async fn expect(&mut self, count: usize) {
        read_until(&mut self.stream, &mut self.rows, count).await.unwrap();
        let more = tokio::time::timeout(10 * PERIOD, read_until(&mut self.stream, &mut self.rows, count + 1)).await;
        assert!(more.is_err() && self.rows.len() == count, "{more:?} with {} rows", self.rows.len());
    }

    async fn error(&mut self) -> Error {
        read_until(&mut self.stream, &mut self.rows, usize::MAX).await.unwrap_err()
    }
}

fn watching(folder: &TempDir) -> FileSourceBuilder {
    FileSource::builder(url(folder))
        .value(hybrid_source_connectors::ValueOptions::json().field("p", "int64").field("o", "int64"))
        .watch(PERIOD)
}

/// The file appears whole, as last modified so long ago.
fn put(folder: &Path, name: &str, offsets: std::ops::Range<i64>, age: Duration) {
    let unfinished = write(folder, ".new", values(0, offsets));
    std::fs::File::open(&unfinished).unwrap().set_modified(SystemTime::now() - age).unwrap();
    std::fs::rename(unfinished, folder.join(name)).unwrap();
}

#[tokio::test]
async fn new_files_are_read_once_wherever_they_sort_and_in_all_their_parts() {
    let folder = TempDir::new().unwrap();
    let source = || watching(&folder).split_size(400).build().unwrap();
    let mut job = Job::start(source()).await;
    job.expect(0).await;
    put(folder.path(), "m.jsonl", 0..100, Duration::ZERO);
    job.expect(100).await;
    put(folder.path(), "a.jsonl", 100..200, 900 * HOUR);
    read_until(&mut job.stream, &mut job.rows, 101).await.unwrap();
    put(folder.path(), "b.jsonl", 200..300, Duration::ZERO);
    job.restart(source()).await;
    job.expect(300).await;
    job.restart(source()).await;
    job.expect(300).await;
    assert_once(&job.rows, 1, 0..300);
}

#[tokio::test]
async fn a_file_that_changes_after_it_was_read_stops_the_job_and_a_removed_name_can_be_used_again() {
    let folder = TempDir::new().unwrap();
    put(folder.path(), "a.jsonl", 0..10, HOUR);
    let mut job = Job::start(watching(&folder).build().unwrap()).await;
    job.expect(10).await;
    write(folder.path(), "a.jsonl", "");
    job.expect(10).await;
    put(folder.path(), "a.jsonl", 0..20, Duration::ZERO);
    assert_says(&job.error().await, &["a.jsonl has changed since it was read", "in a new file"]);
    std::fs::remove_file(folder.path().join("a.jsonl")).unwrap();
    job.restart(watching(&folder).build().unwrap()).await;
    job.expect(10).await;
    put(folder.path(), "a.jsonl", 10..20, Duration::ZERO);
    job.expect(20).await;
    assert_once(&job.rows, 1, 0..20);
}

#[tokio::test]
async fn a_file_that_is_still_growing_is_left_for_later() {
    let folder = TempDir::new().unwrap();
    put(folder.path(), "whole.jsonl", 0..10, 2 * HOUR);
    write(folder.path(), "growing.jsonl", r#"{"p":0,"#);
    Job::start(watching(&folder).watch(HOUR).build().unwrap()).await.expect(10).await;
}

#[tokio::test]
async fn old_files_are_forgotten_and_one_that_arrives_too_old_is_never_passed_over() {
    let folder = TempDir::new().unwrap();
    (0..200).for_each(|file| put(folder.path(), &format!("{file}.jsonl"), file..file + 1, HOUR * (200 - file as u32)));
    let source = || watching(&folder).forget_after(3 * HOUR).build().unwrap();
    let (mut job, mut remembering) = (Job::start(source()).await, Job::start(watching(&folder).build().unwrap()).await);
    job.expect(200).await;
    remembering.expect(200).await;
    assert!(job.checkpoint().to_bytes().len() * 2 < remembering.checkpoint().to_bytes().len());

    job.restart(source()).await;
    job.expect(200).await;
    put(folder.path(), "stale.jsonl", 200..201, 50 * HOUR);
    assert_says(&job.error().await, &["stale.jsonl has appeared with a time before", "touch it"]);
    job.restart(source()).await;
    assert_says(&job.error().await, &["stale.jsonl has appeared"]);
    put(folder.path(), "stale.jsonl", 200..201, Duration::ZERO);
    job.restart(source()).await;
    job.expect(201).await;
    assert_once(&job.rows, 1, 0..201);
    put(folder.path(), "7.jsonl", 7..9, Duration::ZERO);
    assert_says(&job.error().await, &["7.jsonl has changed since it was read"]);
}

#[tokio::test]
async fn explicit_partitions_limit_kafka_and_the_archive_before_it() {
    let (topic, folder) = (Broker::embedded().topic("orders", 3), TempDir::new().unwrap());
    fill(&topic, 20);
    (0..3).for_each(|partition| dump(folder.path(), partition, 0..10));
    let only = |partitions: [i32; 2]| {
        let builder = KafkaSource::builder(topic.broker().address()).stop(KafkaStop::latest());
        partitions
            .iter()
            .fold(builder, |builder, &p| builder.partition(TopicPartition::new(topic.name(), p)))
            .build()
            .unwrap()
    };
    assert_exact(&read_all(only([0, 1])).await.unwrap(), 2, 0..20);
    let archive = ArchiveSource::builder(url(&folder), Layout::columns()).build().unwrap();
    assert_exact(&read_all(archive.then_kafka(only([0, 1]))).await.unwrap(), 2, 0..20);
    assert_says(&error_of(only([0, 7])).await, &["/7, which does not exist"]);
    let files = FileSource::builder(url(&folder)).build().unwrap();
    assert_says(&error_of(files.then_kafka(only([0, 1]))).await, &["cannot have `partitions`", "archive"]);
}

#[tokio::test]
#[ignore = "needs Java and Maven"]
async fn a_pattern_finds_new_topics_and_stops_at_a_deleted_one_until_it_may_drop_it() {
    let (broker, family) = (Broker::real(), format!("family{}", fastrand::u32(..)));
    let source = |drops| {
        let builder = KafkaSource::builder(broker.address()).pattern(format!("{family}-.*"));
        builder.discover(5 * PERIOD).drop_deleted_topics(drops).build().unwrap()
    };
    let topic = |name: &str| {
        let topic = broker.topic_named(&format!("{family}-{name}"), 2);
        fill(&topic, 5);
        topic
    };
    let (first, warnings) = (topic("a"), Warnings::about(format!("{family}-")));
    let mut job = Job::start(source(false)).await;
    job.expect(10).await;
    let while_running = topic("b");
    job.expect(20).await;
    let while_down = topic("c");
    first.add_partitions(3);
    fill(&first, 5);
    job.restart(source(false)).await;
    job.expect(10 * 2 + 5 * first.partitions() as usize).await;

    let rows = job.rows.len();
    while_running.delete();
    assert_says(&job.error().await, &["-b/", "was deleted", "from offset 5 on", "drop_deleted_topics"]);
    job.restart(source(true)).await;
    fill(&while_down, 6);
    job.expect(rows + 2).await;
    let dropped = || warnings.lines().iter().filter(|line| line.contains("was deleted, with")).count();
    while dropped() < 2 {
        job.expect(rows + 2).await;
    }
    job.expect(rows + 2).await;
    let _again = topic("b");
    job.expect(rows + 12).await;
    job.restart(source(true)).await;
    job.expect(rows + 12).await;

    while_down.recreate(2);
    fill(&while_down, 7);
    job.restart(source(true)).await;
    job.expect(rows + 12 + 14).await;
}

/// The store numbers its ETags, so the same writes give the same files.
#[tokio::test]
async fn a_stored_checkpoint_still_knows_the_files_that_were_watched() {
    resume_watching("tests/golden/watched_files/memory-v1.checkpoint").await;
    resume_watching("tests/golden/watched_files/memory-v2.checkpoint").await;
}

async fn resume_watching(golden: &str) {
    let store = Arc::new(InMemory::new());
    let put = async |name: &str, offsets| {
        store.put_opts(&name.into(), values(0, offsets).into(), Default::default()).await.unwrap();
    };
    put("inbox/a.jsonl", 0..3).await;
    let source = FileSource::builder("inbox").store(store.clone()).watch(PERIOD).build().unwrap();
    if !Path::new(golden).exists() && std::env::var_os("HYBRID_TESTKIT_BLESS").is_some() {
        let mut job = Job { stream: source.clone().stream().start().await.unwrap(), rows: Vec::new() };
        job.expect(3).await;
        std::fs::write(golden, job.stream.snapshot().unwrap().to_bytes()).unwrap();
    }
    put("inbox/b.jsonl", 3..5).await;
    let golden = Checkpoint::from_bytes(&std::fs::read(golden).unwrap());
    let mut job = Job { stream: source.stream().restore(golden.unwrap()).start().await.unwrap(), rows: Vec::new() };
    job.expect(2).await;
    assert_eq!(offsets(&job.rows), [3, 4]);
}
