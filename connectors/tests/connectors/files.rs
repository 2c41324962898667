//! Which files are read, and what happens when they change.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Checkpoint, ErrorKind, Event, Result, Source};
use hybrid_source_connectors::FileSourceBuilder;
use hybrid_source_connectors::arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::encodings::*;
use crate::support::*;

pub(crate) const ODD_NAMES: [&str; 6] =
    ["a+b=c/d:e.jsonl", "100% #1/%41.jsonl", "~(x)[0].jsonl", "café/naïve ü.jsonl", "k=a%2Fb&c.jsonl", "it's #2.jsonl"];

pub(crate) fn all(ids: Range<i64>) -> Vec<i64> {
    ids.collect()
}

pub(crate) fn sorted(mut ids: Vec<i64>) -> Vec<i64> {
    ids.sort_unstable();
    ids
}

/// Reads at least `count` rows in all, or to the end or an error, and leaves `checkpoint` there.
pub(crate) async fn resume(
    source: FileSourceBuilder,
    checkpoint: &mut Checkpoint,
    rows: &mut Vec<Value>,
    count: usize,
) -> Result<()> {
    let mut stream = source.build()?.stream().parallelism(1).restore(checkpoint.clone()).start().await?;
    let outcome = read_until(&mut stream, rows, count).await;
    *checkpoint = Checkpoint::from_bytes(&stream.snapshot()?.to_bytes())?;
    outcome
}

/// Starts afresh after each batch. Also gives the number of batches.
pub(crate) async fn read_restoring(source: impl Fn() -> FileSourceBuilder) -> (Vec<Value>, usize) {
    let (mut checkpoint, mut rows, mut batches) = (Checkpoint::default(), Vec::new(), 0);
    loop {
        let before = rows.len();
        resume(source(), &mut checkpoint, &mut rows, before + 1).await.unwrap();
        if rows.len() == before {
            return (rows, batches);
        }
        batches += 1;
    }
}

#[tokio::test]
async fn empty_files_and_thousands_of_tiny_ones_finish_in_order_of_their_numbers() {
    let folder = tempdir().unwrap();
    for name in ["0.parquet", "0.avro", "0.csv", "0.jsonl.gz", "no-format"] {
        write(folder.path(), name, "");
    }
    assert!(read_values(files(&folder)).await.unwrap().is_empty());
    for (name, content) in [("a.jsonl", "\n \r\n"), ("a.json", "[ ]"), ("a.csv", "id,name\n"), ("b.csv", "\u{feff}")] {
        write(folder.path(), name, content);
    }
    write(folder.path(), "a.csv.gz", compress("gz", b""));
    (0..2000).for_each(|id| drop(write(folder.path(), &format!("part-{id}.jsonl"), encode("jsonl", id..id + 1))));
    assert_eq!(ids(&read_all(files(&folder).build().unwrap()).await.unwrap()), all(0..2000));
}

#[tokio::test]
async fn every_member_of_a_compressed_file_is_read() {
    for codec in CODECS {
        let (folder, extension) = (tempdir().unwrap(), format!("jsonl.{codec}"));
        let members = [encode(&extension, 0..3), compress(codec, b""), encode(&extension, 3..5)];
        write(folder.path(), &file_name(&extension), members.concat());
        assert_eq!(ids(&read_all(files(&folder).build().unwrap()).await.unwrap()), all(0..5), "{codec}");
    }
}

#[tokio::test]
async fn a_restore_in_the_middle_of_a_file_gives_the_next_row() {
    for extension in ["parquet", "avro", "jsonl.gz", "csv.gz", "json.zst", "jsonl", "json", "csv", "txt"] {
        let folder = tempdir().unwrap();
        write(folder.path(), &file_name(extension), encode(extension, 0..17_000));
        let (rows, batches) = read_restoring(|| files(&folder)).await;
        assert!(ids(&rows) == all(0..17_000) && batches > 2, "{extension}: {} rows, {batches} batches", rows.len());
    }
}

#[tokio::test]
async fn a_finished_file_may_go_but_an_unread_one_may_not_change() {
    let folder = tempdir().unwrap();
    let [first, _, last] =
        [0, 1, 2].map(|id| write(folder.path(), &format!("{id}.jsonl"), encode("jsonl", id..id + 1)));
    let (mut checkpoint, mut rows) = (Checkpoint::default(), Vec::new());
    resume(files(&folder), &mut checkpoint, &mut rows, 2).await.unwrap();
    std::fs::remove_file(first).unwrap();
    let read_on = async || {
        let mut rows = rows.clone();
        resume(files(&folder), &mut checkpoint.clone(), &mut rows, usize::MAX).await.map(|()| ids(&rows))
    };
    assert_eq!(read_on().await.unwrap(), [0, 1, 2]);

    std::fs::write(&last, encode("jsonl", 7..8)).unwrap();
    std::fs::File::open(&last).unwrap().set_modified(std::time::SystemTime::now() + Duration::from_secs(5)).unwrap();
    assert_says(&read_on().await.unwrap_err(), &["2.jsonl", "has changed"]);
    std::fs::remove_file(last).unwrap();
    assert_says(&read_on().await.unwrap_err(), &["2.jsonl", "deleted"]);
}

#[tokio::test]
async fn names_with_punctuation_and_accents_are_read_also_after_a_restore() {
    let folder = tempdir().unwrap();
    let root = folder.path().join("a [b] {c} 100%");
    (0..).zip(ODD_NAMES).for_each(|(id, name)| drop(write(&root, name, encode("jsonl", id..id + 1))));
    let (rows, _) = read_restoring(|| files(&root)).await;
    assert_eq!(sorted(rows.iter().map(|row| row["value"]["id"].as_i64().unwrap()).collect()), all(0..6));
    for (id, name) in (0..).zip(ODD_NAMES) {
        assert_eq!(ids(&read_all(files(root.join(name)).build().unwrap()).await.unwrap()), [id]);
    }
}

#[tokio::test]
async fn a_malformed_line_is_named_and_the_job_goes_on_once_it_is_corrected() {
    for (extension, line, good, bad) in [("jsonl", 3, "\"id\":2,", "\"id\":2,,"), ("csv", 4, "2,né 2", "2")] {
        let (folder, name) = (tempdir().unwrap(), file_name(extension));
        let content = String::from_utf8(encode(extension, 0..5)).unwrap();
        write(folder.path(), &name, content.replace(good, bad));
        let (mut checkpoint, mut rows) = (Checkpoint::default(), Vec::new());
        for _ in 0..2 {
            let error = resume(files(&folder), &mut checkpoint, &mut rows, usize::MAX).await.unwrap_err();
            assert_says(&error, &[&format!("{name}, line {line}:")]);
            assert_eq!((error.kind(), ids(&rows)), (ErrorKind::Data, vec![0, 1]));
        }
        write(folder.path(), &name, content.replace("né 0", "né 9"));
        let error = resume(files(&folder), &mut checkpoint.clone(), &mut rows, usize::MAX).await.unwrap_err();
        assert_says(&error, &[&name, "has changed"]);
        write(folder.path(), &name, content);
        resume(files(&folder), &mut checkpoint, &mut rows, usize::MAX).await.unwrap();
        assert_eq!(ids(&rows), all(0..5));
    }
}

#[tokio::test]
async fn later_files_may_add_drop_widen_or_reorder_columns_or_make_them_nullable() {
    let folder = tempdir().unwrap();
    let text = |text: Option<&str>| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let number = |number: Option<i64>| Arc::new(Int64Array::from(vec![number])) as ArrayRef;
    let tables = [
        vec![("id", Arc::new(Int32Array::from(vec![1])) as ArrayRef), ("name", text(Some("a")))],
        vec![("name", text(Some("b"))), ("id", number(None))],
        vec![("id", number(Some(3)))],
    ];
    tables
        .into_iter()
        .enumerate()
        .for_each(|(n, table)| drop(write(folder.path(), &format!("{n}.pq"), parquet(table, 9))));
    write(folder.path(), "3.csv", "Name,Id\nd,4\n");
    write(folder.path(), "4.jsonl", r#"{"id":5,"name":null}"#);
    write(folder.path(), "5.pq", parquet(vec![("id", number(Some(1 << 40))), ("city", text(Some("Oslo")))], 9));
    let expected = json!([
        {"id": 1, "name": "a", "city": null},
        {"id": null, "name": "b", "city": null},
        {"id": 3, "name": null, "city": null},
        {"id": 4, "name": "d", "city": null},
        {"id": 5, "name": null, "city": null},
        {"id": 1_i64 << 40, "name": null, "city": "Oslo"},
    ]);
    assert_eq!(json!(read_values(files(&folder)).await.unwrap()), expected);
}

#[tokio::test]
async fn unfinished_and_hidden_files_are_skipped() {
    let folder = tempdir().unwrap();
    write(folder.path(), "a.jsonl", encode("jsonl", 0..1));
    let skipped = ["x.tmp", "_SUCCESS", ".part.inprogress", "b.jsonl.inprogress", "a.jsonl.crc", "c.jsonl._COPYING_"];
    for name in skipped.into_iter().chain(["_temporary/0/d.jsonl", ".staging/e.jsonl", "+tmp/f.jsonl"]) {
        write(folder.path(), name, encode("jsonl", 9..10));
    }
    assert_eq!(ids(&read_all(files(&folder).build().unwrap()).await.unwrap()), [0]);
    write(folder.path(), "README.md", "About these files");
    assert_says(&read_values(files(&folder)).await.unwrap_err(), &["README.md", "format"]);
}

#[tokio::test]
async fn closing_does_not_wait_for_a_full_queue_to_be_read() {
    let folder = tempdir().unwrap();
    (0..4).for_each(|part| drop(write(folder.path(), &format!("{part}.txt"), "x\n".repeat(1 << 20))));
    let mut stream = files(&folder).build().unwrap().stream().parallelism(2).start().await.unwrap();
    assert!(matches!(next_event(&mut stream).await.unwrap(), Some(Event::Batch(_))));
    tokio::time::sleep(Duration::from_millis(500)).await;
    tokio::time::timeout(Duration::from_secs(60), stream.close()).await.expect("closing hangs").unwrap();
}

#[tokio::test]
async fn a_pattern_selects_files_and_whole_folders() {
    let folder = tempdir().unwrap();
    for (id, name) in (0..).zip(["a/1.jsonl", "a/deep/2.jsonl", "b/3.json", "c/4.jsonl", "top.jsonl"]) {
        write(folder.path(), name, encode("jsonl", id..id + 1));
    }
    let cases: [(_, &[i64]); 6] = [
        ("*.jsonl", &[4]),
        ("**/*.jsonl", &[0, 1, 3, 4]),
        ("{a,b}", &[0, 1, 2]),
        ("?/*.json", &[2]),
        ("a/*/", &[0, 1]),
        ("*.csv", &[]),
    ];
    for (pattern, expected) in cases {
        let source = files(format!("file://{}/{pattern}", url(&folder))).build().unwrap();
        assert_eq!(ids(&read_all(source).await.unwrap()), expected, "{pattern}");
    }
}

#[tokio::test]
async fn folders_named_key_and_value_are_columns() {
    let folder = tempdir().unwrap();
    let root = folder.path().join("above=1");
    write(&root, "day=2026-01-05/hour=9/city=S%C3%A3o%2FPaulo/a.csv", "id\n1\n");
    write(&root, "day=2026-01-06/hour=10/city=__HIVE_DEFAULT_PARTITION__/a.jsonl", "{\"id\":2}\n{\"id\":3,\"hour\":0}");
    let expected = json!([
        {"id": 1, "day": "2026-01-05", "hour": 9, "city": "São/Paulo"},
        {"id": 2, "day": "2026-01-06", "hour": 10, "city": null},
        {"id": 3, "day": "2026-01-06", "hour": 0, "city": null},
    ]);
    assert_eq!(json!(read_values(files(&root)).await.unwrap()), expected);
}

#[tokio::test]
async fn only_the_files_that_spark_committed_are_read() {
    let folder = tempdir().unwrap();
    (0..3).for_each(|id| drop(write(folder.path(), &format!("part {id}.jsonl"), encode("jsonl", id..id + 1))));
    let log = |batch: i64, id: i64| {
        let action = json!({"path": format!("s3a://old/place/part%20{id}.jsonl"), "action": "add"});
        write(folder.path(), &format!("_spark_metadata/{batch}"), format!("v1\n{action}"))
    };
    let (first, _) = (log(0, 0), log(1, 2));
    assert_eq!(ids(&read_all(files(&folder).build().unwrap()).await.unwrap()), [0, 2]);
    std::fs::remove_file(first).unwrap();
    assert_says(&read_values(files(&folder)).await.unwrap_err(), &["batch 0 is missing"]);
}

#[tokio::test]
async fn a_file_that_spark_committed_may_be_gone_only_if_the_older_ones_are() {
    let folder = tempdir().unwrap();
    let parts = [0, 1, 2, 3].map(|id| {
        let action = json!({"path": format!("s3a://old/place/day{id}/part.jsonl"), "action": "add"});
        write(folder.path(), &format!("_spark_metadata/{id}"), format!("v1\n{action}"));
        write(folder.path(), &format!("day{id}/part.jsonl"), encode("jsonl", id..id + 1))
    });
    let read = async |url| read_all(files(folder.path().join(url)).build().unwrap()).await.map(|read| ids(&read));
    std::fs::remove_file(&parts[0]).unwrap();
    assert_eq!(read("").await.unwrap(), [1, 2, 3]);
    std::fs::remove_file(&parts[2]).unwrap();
    assert_says(&read("").await.unwrap_err(), &["day2/part.jsonl is gone", "an empty file"]);
    assert_eq!(read("day{1,3}").await.unwrap(), [1, 3]);
    std::fs::write(&parts[2], "").unwrap();
    assert_eq!(read("").await.unwrap(), [1, 3]);
    std::fs::remove_file(&parts[3]).unwrap();
    assert_says(&read("").await.unwrap_err(), &["day3/part.jsonl is gone"]);
}

#[tokio::test]
async fn a_table_with_dead_files_is_refused_also_from_inside() {
    let logs = [("_delta_log/0.json", "Delta"), (".hoodie/0.commit", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")];
    for (log, kind) in logs {
        let folder = tempdir().unwrap();
        write(folder.path(), &format!("table/{log}"), "{}");
        write(folder.path(), "table/day=1/a.parquet", encode("parquet", 0..1));
        write(folder.path(), "plain/a.parquet", encode("parquet", 0..1));
        for inside in ["", "table", "table/day=1", "table/**/*.parquet"] {
            assert_says(&read_values(files(folder.path().join(inside))).await.unwrap_err(), &[kind]);
        }
        assert_eq!(read_values(files(folder.path().join("pl*"))).await.unwrap(), [row(0)]);
    }
}
