use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use hybrid_source::{
    BoxSink, Checkpoint, CheckpointStore, ErrorKind, Executor, PipelineEvent, Result, Runtime, Source,
};
use hybrid_source_connectors::handoff::{DenseLog, DenseSource};
use hybrid_source_connectors::object_store::ObjectStore;
use hybrid_source_connectors::object_store::memory::InMemory;
use hybrid_source_connectors::{
    ArchiveSource, FileFormat, FileSink, FileSinkBuilder, FileSource, Layout, Message, TimeFolders, ValueOptions,
};
use hybrid_source_testkit::doubles::{Fault, FaultyStore, Operation};
use serde_json::{Value, json};

use crate::support::*;

const FORMATS: [FileFormat; 2] = [FileFormat::PARQUET, FileFormat::JSON_LINES];

/// Three files of ten records, with all that a record can have, over `days` days.
fn lake(folder: &Path, days: i64, value: ValueOptions) -> FileSource {
    let line = |offset: i64| {
        let row = json!({
            "topic": "../../escape", "partition": 0, "offset": offset,
            "timestamp": (offset != 7).then_some(1_767_607_200_000 + offset % days * 86_400_000),
            "key_base64": (offset % 3 > 0).then_some("/y4uLw=="),
            "value": (offset % 5 != 4).then(|| format!(r#"{{"id":{offset},"tags":["a","é"]}}"#)),
            "headers": [{"key": "trace", "value": "a"}, {"key": "trace", "value": null}],
        });
        format!("{row}\n")
    };
    (0..3).for_each(|file| {
        drop(write(folder, &format!("lake/{file}.jsonl"), (file * 10..file * 10 + 10).map(line).collect::<String>()))
    });
    FileSource::builder(url(folder.join("lake"))).value(value).build().unwrap()
}

async fn copy(source: &FileSource, sink: FileSinkBuilder, state: impl Into<CheckpointStore>) -> Result<()> {
    source.clone().stream().parallelism(1).checkpoints(state).sink(sink.build()?).run().await
}

async fn archived(folder: &Path) -> Vec<Value> {
    read_all(ArchiveSource::builder(url(folder), Layout::columns()).build().unwrap()).await.unwrap()
}

fn files_in(folder: &Path) -> Vec<String> {
    let files = walkdir::WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(|found| found.file_type().is_file());
    files.map(|found| url(found.path().strip_prefix(folder).unwrap())).collect()
}

#[tokio::test]
async fn the_output_is_an_archive_that_reads_back_unchanged() {
    for format in FORMATS {
        for (value, folders) in [
            (ValueOptions::bytes(), None),
            (ValueOptions::bytes(), Some(TimeFolders::Hour)),
            (ValueOptions::json(), Some(TimeFolders::Date)),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let (source, out) = (lake(folder.path(), 30, value), folder.path().join("deep/out"));
            let sink = || {
                folders
                    .into_iter()
                    .fold(FileSink::builder(url(&out)).format(format.clone()), FileSinkBuilder::partition_by)
            };
            for _ in 0..2 {
                copy(&source, sink(), folder.path().join("state")).await.unwrap();
            }
            assert_eq!(archived(&out).await, read_all(source).await.unwrap());
            let is_in_its_place =
                |file: &String| ["lake/", "state/", "deep/out/"].iter().any(|own| file.starts_with(own));
            assert!(
                files_in(folder.path())
                    .iter()
                    .all(|file| is_in_its_place(file) && !file.contains("escape") && !file.contains("inprogress"))
            );
        }
    }
}

#[tokio::test]
async fn scattered_rows_keep_their_order_in_each_folder_and_gain_no_fields_from_it() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    for file in 0..4 {
        let line = |offset: i64| {
            let time = 1_767_607_200_000 + if file == 2 { 0 } else { random.i64(0..40 * 3_600_000) };
            format!("{}\n", json!({"partition": 0, "offset": offset, "timestamp": time, "value": {"id": offset % 7}}))
        };
        write(
            folder.path(),
            &format!("lake/{file}.jsonl"),
            String::from_iter((file * 500..file * 500 + 500).map(line)),
        );
    }
    let source = FileSource::builder(url(folder.path().join("lake"))).build().unwrap();
    for (number, format) in FORMATS.into_iter().enumerate() {
        let out = folder.path().join(number.to_string());
        let sink = FileSink::builder(url(&out)).format(format).flatten(true).partition_by(TimeFolders::Hour);
        copy(&source, sink, out.with_extension("state")).await.unwrap();
        assert_eq!(archived(&out).await, read_all(source.clone()).await.unwrap());
        let first_hour = FileSource::builder(url(out.join("date=2026-01-05/hour=10"))).build().unwrap();
        let rows = read_all(first_hour).await.unwrap();
        assert!(rows.len() > 500 && rows.is_sorted_by_key(|row| row["offset"].as_i64()));
        assert!(rows.iter().all(|row| row["timestamp"].as_str().unwrap().starts_with("2026-01-05T10")));
    }
}

#[tokio::test]
async fn a_field_keeps_its_null_under_a_folder_of_its_name_and_is_not_written_under_one() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "lake/hour=3/a.jsonl", "{\"id\":1,\"Hour\":null}\n{\"id\":2,\"Hour\":4}");
    let source = FileSource::builder(url(folder.path().join("lake"))).build().unwrap();
    let rows = read_all(source.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["value"]["Hour"].as_i64())), [None, Some(4)]);

    let sink = || FileSink::builder(url(folder.path().join("out"))).partition_by(TimeFolders::Hour);
    for sink in [sink().flatten(true), sink().values_only(true)] {
        assert_says(&copy(&source, sink, folder.path().join("state")).await.unwrap_err(), &["`Hour`", "partition_by"]);
    }
}

#[tokio::test]
async fn files_roll_by_size_and_go_into_folders_by_date() {
    let folder = tempfile::tempdir().unwrap();
    let source = lake(folder.path(), 2, ValueOptions::bytes());
    for (name, sink, expected) in [
        ("whole", (|sink| sink) as fn(FileSinkBuilder) -> FileSinkBuilder, &[""][..]),
        ("rolled", |sink| sink.roll(100), &["", "", ""]),
        (
            "dated",
            |sink| sink.partition_by(TimeFolders::Date),
            &["date=2026-01-05/", "date=2026-01-06/", "date=__HIVE_DEFAULT_PARTITION__/"],
        ),
    ] {
        let out = folder.path().join(name);
        copy(&source, sink(FileSink::builder(url(&out))), folder.path().join(format!("{name}-state"))).await.unwrap();
        let files = files_in(&out);
        assert_eq!(
            files.iter().filter_map(|file| Some(file.split_once("part-000000000001-")?.0)).collect::<Vec<_>>(),
            expected
        );
    }
}

#[tokio::test]
async fn a_folder_with_files_of_anothers_is_refused_before_anything_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let (source, path) = (lake(folder.path(), 1, ValueOptions::bytes()), |name| folder.path().join(name));
    copy(&source, FileSink::builder(url(path("out"))), path("first")).await.unwrap();
    let before = files_in(folder.path());
    for (out, reason) in
        [("out", "belongs to another job"), ("lake", "already holds files"), ("lake/0.jsonl", "as a folder")]
    {
        assert_says(
            &copy(&source, FileSink::builder(url(path(out))), path("second")).await.unwrap_err(),
            &[out, reason],
        );
    }
    assert_eq!(files_in(folder.path()), before);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_shows_nothing_and_the_job_resumes_once_there_is_room() {
    let folder = tempfile::tempdir().unwrap();
    let (source, out, state) =
        (lake(folder.path(), 1, ValueOptions::bytes()), folder.path().join("out"), folder.path().join("state"));
    let trap = out.join(".part-000000000001-000000001.parquet.inprogress");
    let fill = move |batch| {
        let _ = std::os::unix::fs::symlink("/dev/full", &trap);
        Ok(batch)
    };
    let pipeline = source
        .clone()
        .stream()
        .parallelism(1)
        .checkpoints(&state)
        .sink(FileSink::builder(url(&out)).roll(100).build().unwrap());
    assert_says(
        &pipeline.transform(fill).run().await.unwrap_err(),
        &["cannot write", "No space left", "free some space"],
    );
    assert_eq!(files_in(&out), ["_hybrid_job"]);
    copy(&source, FileSink::builder(url(&out)), &state).await.unwrap();
    assert_eq!(archived(&out).await, read_all(source).await.unwrap());
}

/// Output and checkpoints in one store, which refuses every request after the first `requests`, as if the process had died.
async fn copy_until(source: &FileSource, objects: &Arc<InMemory>, requests: usize) -> Result<()> {
    let (store, count) = (FaultyStore::new(objects.clone()), AtomicUsize::new(0));
    store.intercept(move |_, _| (count.fetch_add(1, Ordering::SeqCst) >= requests).then_some(Fault::Fail));
    let sink =
        FileSink::builder("out").store(Arc::new(store.clone())).format(FileFormat::JSON_LINES).roll(100).build()?;
    let settings = source.clone().stream().parallelism(1).retry_for(Duration::ZERO);
    settings.checkpoints(CheckpointStore::new(Arc::new(store), "state")).sink(sink).run().await
}

async fn stored(objects: &Arc<InMemory>) -> Vec<Value> {
    read_all(FileSource::builder("out").store(objects.clone()).build().unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_crash_at_any_request_and_another_in_recovery_leave_each_record_once() {
    let folder = tempfile::tempdir().unwrap();
    let source = lake(folder.path(), 1, ValueOptions::bytes());
    let expected = read_all(source.clone()).await.unwrap();
    for first in 0.. {
        for second in (first % 3..20).step_by(3) {
            let objects = Arc::new(InMemory::new());
            if copy_until(&source, &objects, first).await.is_ok() {
                return assert!(first > 15, "the job made only {first} requests");
            }
            assert!(expected.starts_with(&stored(&objects).await), "after {first} requests");
            let _ = copy_until(&source, &objects, second).await;
            copy_until(&source, &objects, usize::MAX).await.unwrap();
            assert_eq!(stored(&objects).await, expected, "after {first} and {second} requests");
            let left: Vec<_> = objects.list(Some(&"out".into())).try_collect().await.unwrap();
            let (index, others): (Vec<_>, Vec<_>) =
                left.iter().partition(|own| own.location.extension() == Some("index"));
            assert!(others.len() == 5 && !index.is_empty(), "{left:?}");
        }
    }
}

#[tokio::test]
async fn a_store_that_fails_for_a_while_is_waited_for() {
    let folder = tempfile::tempdir().unwrap();
    let (source, objects) = (lake(folder.path(), 1, ValueOptions::bytes()), Arc::new(InMemory::new()));
    let store = FaultyStore::new(objects.clone());
    store.inject(Operation::Put, Fault::LoseReply);
    [Fault::Fail, Fault::LoseReply].into_iter().for_each(|fault| store.inject(Operation::Copy, fault));
    copy(&source, FileSink::builder("out").store(Arc::new(store)).roll(100), folder.path().join("state"))
        .await
        .unwrap();
    assert_eq!(stored(&objects).await, read_all(source).await.unwrap());
}

#[tokio::test]
async fn a_stored_checkpoint_still_commits_its_files_and_misses_a_deleted_one() {
    resume_prepared("prepared-v1.checkpoint").await;
    resume_prepared("prepared-v2.checkpoint").await;
}

/// The golden checkpoint was saved by a run that died before it could rename its one file.
async fn resume_prepared(name: &str) {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/files_sink").join(name);
    let (input, file) = (Arc::new(InMemory::new()), "out/part-000000000001-000000000.jsonl");
    let put = async |store: &InMemory, name: &str, text: &'static str| {
        store.put_opts(&name.into(), text.into(), Default::default()).await.unwrap();
    };
    put(&input, "lake/a.jsonl", "{\"partition\":0,\"offset\":0,\"value\":\"a\"}\n").await;
    let source = FileSource::builder("lake").store(input).build().unwrap();
    if !golden.exists() && std::env::var_os("HYBRID_TESTKIT_BLESS").is_some() {
        let (out, state) = (FaultyStore::in_memory(), CheckpointStore::new(Arc::new(InMemory::new()), ""));
        out.intercept(|operation, _| (operation == Operation::Copy).then_some(Fault::Fail));
        let sink = FileSink::builder("out").store(Arc::new(out)).format(FileFormat::JSON_LINES).build().unwrap();
        source
            .clone()
            .stream()
            .retry_for(Duration::ZERO)
            .checkpoints(state.clone())
            .sink(sink)
            .run()
            .await
            .unwrap_err();
        write(golden.parent().unwrap(), name, state.latest().await.unwrap().unwrap().1.to_bytes());
    }
    let (objects, state) = (Arc::new(InMemory::new()), CheckpointStore::new(Arc::new(InMemory::new()), ""));
    let (mut writer, _) = state.claim(None, |_| Result::<()>::Ok(())).await.unwrap();
    writer.save(&Checkpoint::from_bytes(&std::fs::read(golden).unwrap()).unwrap()).await.unwrap();
    let sink = || FileSink::builder("out").store(objects.clone());

    let of_no_folder = copy(&source, sink(), state.clone()).await.unwrap_err();
    let owner = of_no_folder.help().unwrap().split('`').nth(1).unwrap().to_owned();
    objects.put_opts(&"out/_hybrid_job".into(), owner.into(), Default::default()).await.unwrap();

    let error = copy(&source, sink(), state.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert_says(&error, &[file, "is gone", "--from-checkpoint"]);
    put(
        &objects,
        "out/.part-000000000001-000000000.jsonl.inprogress",
        "{\"partition\":0,\"offset\":0,\"value\":\"staged\"}\n",
    )
    .await;
    copy(&source, sink(), state).await.unwrap();
    assert_eq!(stored(&objects).await.iter().map(|row| &row["value"]).collect::<Vec<_>>(), ["staged"]);
}

/// A day passes in five seconds.
struct FastClock(std::time::Instant);

const SPEED: u32 = 17_280;

impl Runtime for FastClock {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn now(&self) -> Duration {
        self.0.elapsed() * SPEED
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration / SPEED))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_default_settings_a_quiet_topic_makes_at_most_300_files_a_day() {
    /// It has a new record each minute of that clock.
    struct Ticks(Executor);

    impl DenseLog for Ticks {
        fn identity(&self) -> String {
            "ticks".into()
        }

        fn topic(&self) -> &str {
            "ticks"
        }

        fn partitions(&self) -> Result<Vec<i32>> {
            Ok(vec![0])
        }

        fn bounds(&self, _: i32) -> Result<Option<Range<i64>>> {
            Ok(Some(0..self.0.now().as_secs() as i64 / 60))
        }

        fn read(&self, _: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
            for offset in offsets {
                let mut message = Message::default();
                (message.offset, message.value) = (Some(offset), Some("tick".as_bytes()));
                visit(message);
            }
            Ok(())
        }
    }

    let (clock, store) = (Executor::new(FastClock(std::time::Instant::now())), Arc::new(InMemory::new()));
    let sink = FileSink::builder("out").store(store.clone()).format(FileFormat::JSON_LINES).build().unwrap();
    let stream = DenseSource::new(Ticks(clock.clone())).stream().executor(clock.clone());
    let pipeline = stream.checkpoints(CheckpointStore::new(store.clone(), "state")).sink(BoxSink::new(sink));
    let commits = Arc::new(AtomicUsize::new(0));
    let counted = commits.clone();
    let pipeline = pipeline.observe(move |event| {
        counted.fetch_add(usize::from(matches!(event, PipelineEvent::Committed { .. })), Ordering::Relaxed);
    });
    pipeline.run_until(clock.sleep(Duration::from_secs(86_400))).await.unwrap();

    let names: Vec<_> = store.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap();
    let files = names.iter().filter(|name| name.starts_with("out/part-")).count();
    // A slow machine has fewer files than commits, since its reader does not keep up with this clock.
    let commits = commits.load(Ordering::Relaxed);
    assert!((1..=commits).contains(&files) && commits <= 300, "{files} files in {commits} commits");
    let rows = read_all(ArchiveSource::builder("out", Layout::columns()).store(store).build().unwrap()).await.unwrap();
    assert!(rows.iter().map(|row| row["offset"].as_u64()).eq((0..rows.len() as u64).map(Some)));
}
