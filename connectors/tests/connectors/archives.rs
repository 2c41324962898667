//! Archives on their own: layouts, order and positions.

use std::path::Path;

use hybrid_source::{ErrorKind, Source};
use hybrid_source_connectors::{
    ArchiveSource, ArchiveSourceBuilder, ArchiveStart, ArchiveStop, Handoff, Layout, OnError, OnGap, OnOverlap,
    ReadOptions, TopicPartition, ValueOptions,
};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::orders::*;
use crate::support::*;

fn archive(folder: impl AsRef<Path>, layout: Layout) -> ArchiveSourceBuilder {
    ArchiveSource::builder(url(folder), layout)
}

async fn read(builder: ArchiveSourceBuilder) -> hybrid_source::Result<Vec<Value>> {
    read_all(builder.build()?).await
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::GzEncoder::new(text.as_bytes(), Default::default()), &mut packed)
        .unwrap();
    packed
}

#[tokio::test]
async fn names_are_parsed_from_the_right_and_sorted_as_numbers() {
    use base64::Engine;
    let base64 = |offsets: std::ops::Range<i64>| {
        offsets.map(|o| base64::prelude::BASE64_STANDARD.encode(order(3, o))).collect::<Vec<_>>().join("\n")
    };
    let custom = Layout::custom(r"(?P<topic>[^/]+)/p(?P<partition>\d+)/from-(?P<first>\d+)").unwrap();
    type Naming<'a> = &'a dyn Fn(i64, i64) -> String;
    let cases: [(Layout, Naming); 6] = [
        (Layout::confluent(), &|first, _| format!("a.b-1_c/partition=3/a.b-1_c+3+{first:010}.json.gz")),
        (Layout::confluent(), &|first, last| format!("a.b-1_c/partition=3/a.b-1_c+3+{first:010}+{last:010}.json")),
        (Layout::aiven(), &|first, _| format!("a.b-1_c-3-{first}.gz")),
        (Layout::lenses(), &|_, last| format!("a.b-1_c/3/{last}.json")),
        (Layout::secor(), &|first, _| format!("a.b-1_c/dt=2026-01-05/1_3_{first:020}")),
        (custom, &|first, _| format!("a.b-1_c/p3/from-{first}.jsonl")),
    ];
    for (layout, name) in cases {
        let folder = tempdir().unwrap();
        for offsets in [0..9, 9..100, 100..102] {
            let name = name(offsets.start, offsets.end - 1);
            let text = if layout.to_string() == "aiven" { base64(offsets) } else { values(3, offsets) };
            write(folder.path(), &name, if name.ends_with(".gz") { gzip(&text) } else { text.into() });
        }
        write(folder.path(), "+tmp/x+0+5.json", "unfinished");
        let rows = read(archive(&folder, layout.clone())).await.unwrap();
        assert_eq!(offsets(&rows), (0..102).collect::<Vec<_>>(), "{layout}");
        assert!(
            rows.iter().all(|row| row["topic"] == "a.b-1_c" && row["partition"] == 3 && row["offset"].is_null()),
            "{layout}"
        );
    }
}

#[tokio::test]
async fn envelopes_give_keys_times_and_headers() {
    let expected = [
        json!({"topic": "t", "partition": 2, "offset": 7, "timestamp": "2026-01-01T00:00:00.000Z", "key": "k", "value": "v",
                           "headers": [{"key": "h", "value": "1"}]}),
    ];
    let csv = ReadOptions::new().header(["key", "offset", "timestamp", "value", "headers"]);
    let cases = [
        (
            Layout::aiven(),
            "t-2-7",
            r#"[{"key":"k","value":"v","offset":7,"timestamp":"2026-01-01T00:00:00Z","headers":[{"key":"h","value":"1"}]}]"#,
            ReadOptions::new(),
        ),
        (Layout::aiven(), "t-2-7", "aw==,7,1767225600000,dg==,aA==:MQ==;\n", csv),
        (
            Layout::lenses(),
            "t/2/000000000007_1_2.json",
            r#"{"key":"k","value":"v","headers":{"h":"1"},"metadata":{"topic":"t","partition":2,"offset":7,"timestamp":1767225600000}}"#,
            ReadOptions::new(),
        ),
        (
            Layout::kcat(),
            "dump.json",
            r#"{"topic":"t","partition":2,"offset":7,"tstype":"create","ts":1767225600000,"broker":1,"headers":["h","1"],"key":"k","payload":"v"}"#,
            ReadOptions::new(),
        ),
    ];
    for (layout, name, content, options) in cases {
        let folder = tempdir().unwrap();
        write(folder.path(), name, content);
        assert_eq!(read(archive(&folder, layout).read(options)).await.unwrap(), expected, "{content}");
    }
}

#[tokio::test]
async fn confluents_side_files_give_keys_headers_and_tombstones() {
    let folder = tempdir().unwrap();
    let file = |name: &str, content: &str| write(folder.path(), &format!("t/{name}"), content);
    file("partition=0/t+0+0000000000.json", "\"one\"\n\"two\"\n");
    file("partition=0/t+0+0000000000.keys.json", "\"a\"\n{\"id\":2}\n");
    file("partition=0/t+0+0000000000.headers.json", "[{\"key\":\"h\",\"value\":\"1\"}]\n[]\n");
    file("tombstone/t+0+0000000002.keys.json", "\"a\"\n");
    let rows = read(archive(&folder, Layout::confluent())).await.unwrap();
    let parts: Vec<_> = rows.iter().map(|row| json!([row["key"], row["value"], row["headers"]])).collect();
    assert_eq!(
        parts,
        [json!(["a", "one", [{"key": "h", "value": "1"}]]), json!(["{\"id\":2}", "two", []]), json!(["a", null, []])]
    );
    file("partition=0/t+0+0000000000.keys.json", "\"a\"\n");
    assert_says(
        &read(archive(&folder, Layout::confluent())).await.unwrap_err(),
        &["keys.json does not have as many rows"],
    );
}

#[tokio::test]
async fn a_name_that_does_not_fit_is_refused_with_the_layout_that_does() {
    let folder = tempdir().unwrap();
    confluent(folder.path(), "t", 0, 0..2);
    for layout in [Layout::aiven(), Layout::columns()] {
        let error = read(archive(&folder, layout)).await.unwrap_err();
        assert_says(&error, &["t+0+0000000000.json", "layout = \"confluent\""]);
        assert_eq!(error.kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn topics_are_selected_and_a_selection_of_none_is_refused() {
    let folder = tempdir().unwrap();
    ["a", "b", "c"].into_iter().for_each(|topic| confluent(folder.path(), topic, 0, 0..1));
    let rows = read(archive(&folder, Layout::confluent()).topic("c").topic("a")).await.unwrap();
    assert_eq!(rows.iter().map(|row| row["topic"].clone()).collect::<Vec<_>>(), ["a", "c"]);
    assert_says(
        &read(archive(&folder, Layout::confluent()).topic("d")).await.unwrap_err(),
        &["none that the job reads"],
    );
}

#[tokio::test]
async fn large_files_of_mixed_partitions_merge_in_order_through_a_restore() {
    let folder = tempdir().unwrap();
    for (name, parity) in [("even.jsonl", 0), ("odd.jsonl", 1)] {
        let rows = (0..12_000)
            .filter(|offset| offset / 3 % 2 == parity)
            .flat_map(|offset| (0..3).map(move |p| lines_with_offsets(p, [offset])));
        write(folder.path(), name, rows.collect::<String>());
    }
    write(folder.path(), "again.jsonl", lines_with_offsets(1, (5000..7000).rev()));
    let (mut rows, mut checkpoint) = (Vec::new(), Default::default());
    for count in [10_000, 20_000, usize::MAX] {
        let mut stream =
            archive(&folder, Layout::columns()).build().unwrap().stream().restore(checkpoint).start().await.unwrap();
        read_until(&mut stream, &mut rows, count).await.unwrap();
        checkpoint = stream.snapshot().unwrap();
    }
    assert_exact(&rows, 3, 0..12_000);
}

#[tokio::test]
async fn a_restore_inside_a_value_only_file_goes_on_unless_the_file_has_changed() {
    let folder = tempdir().unwrap();
    [0..20_000, 19_990..20_010, 20_010..20_020]
        .into_iter()
        .for_each(|offsets| confluent(folder.path(), "t", 0, offsets));
    let source = || archive(&folder, Layout::confluent()).build().unwrap().stream();
    let (mut stream, mut rows) = (source().start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, 1).await.unwrap();
    let checkpoint = stream.snapshot().unwrap();
    read_until(&mut source().restore(checkpoint.clone()).start().await.unwrap(), &mut rows, usize::MAX).await.unwrap();
    assert_exact(&rows, 1, 0..20_020);
    confluent(folder.path(), "t", 0, 0..20_001);
    let error =
        read_until(&mut source().restore(checkpoint).start().await.unwrap(), &mut rows, usize::MAX).await.unwrap_err();
    assert_says(&error, &["t+0+0000000000.json has changed"]);
}

#[tokio::test]
async fn a_start_and_a_stop_may_lie_inside_files_and_earlier_files_are_not_read() {
    let (folder, at) = (tempdir().unwrap(), |offset| [(TopicPartition::new("t", 0), offset)]);
    (0..10).for_each(|file| confluent(folder.path(), "t", 0, file * 10..file * 10 + 10));
    write(folder.path(), &confluent_name("t", 0, 10), [0x1f, 0x8b, 8, 0xff]);
    let by_offset =
        archive(&folder, Layout::confluent()).start(ArchiveStart::offsets(at(73))).stop(ArchiveStop::offsets(at(86)));
    assert_exact(&read(by_offset).await.unwrap(), 1, 73..86);
    assert_says(
        &read(archive(&folder, Layout::confluent()).start(ArchiveStart::time(5))).await.unwrap_err(),
        &["needs timestamps"],
    );

    let folder = tempdir().unwrap();
    let row = |offset| {
        format!(
            "{{\"value\":{},\"metadata\":{{\"partition\":0,\"offset\":{offset},\"timestamp\":{}}}}}\n",
            order(0, offset),
            offset * 10
        )
    };
    for (first, last) in [(0, 9), (10, 19), (20, 29), (30, 39)] {
        let content: String = if first == 10 { "damaged".into() } else { (first..=last).map(row).collect() };
        write(folder.path(), &format!("t/0/{last:012}_{}_{}.json", first * 10, last * 10), content);
    }
    let by_time = archive(&folder, Layout::lenses()).start(ArchiveStart::time(225)).stop(ArchiveStop::time(350));
    assert_exact(&read(by_time).await.unwrap(), 1, 23..35);
}

#[tokio::test]
async fn with_no_kafka_a_doubt_is_a_stop_that_names_the_setting_which_accepts_it() {
    let (lost, mixed) = (tempdir().unwrap(), tempdir().unwrap());
    [0..3, 6..9].into_iter().for_each(|offsets| confluent(lost.path(), "t", 0, offsets));
    assert_says(
        &read(archive(&lost, Layout::confluent())).await.unwrap_err(),
        &["t/0 would lose", "3 rows for the offsets 0..=5", "sparse", "\"t/0:0-5\""],
    );
    for builder in [
        archive(&lost, Layout::confluent()).sparse(true),
        archive(&lost, Layout::confluent()).handoff(Handoff::new().on_gap(OnGap::Skip)),
    ] {
        assert_eq!(offsets(&read(builder).await.unwrap()), [0, 1, 2, 6, 7, 8]);
    }
    [vec![0, 2], vec![1]].into_iter().for_each(|offsets| confluent(mixed.path(), "t", 0, offsets));
    assert_says(&read(archive(&mixed, Layout::confluent())).await.unwrap_err(), &["on_overlap"]);
    assert_eq!(
        offsets(
            &read(archive(&mixed, Layout::confluent()).handoff(Handoff::new().on_overlap(OnOverlap::Repeat)))
                .await
                .unwrap()
        ),
        [0, 2, 1]
    );
}

#[tokio::test]
async fn two_different_records_at_one_offset_are_never_taken_for_a_repeat() {
    let other = format!("{{\"partition\":0,\"offset\":1,\"value\":{}}}\n", order(9, 1));
    for files in [vec![lines_with_offsets(0, 0..3), other.clone()], vec![lines_with_offsets(0, 0..2) + &other]] {
        let folder = tempdir().unwrap();
        files
            .iter()
            .zip(0..)
            .for_each(|(content, number)| drop(write(folder.path(), &format!("{number}.jsonl"), content)));
        assert_says(&read(archive(&folder, Layout::columns())).await.unwrap_err(), &["different", "offset 1"]);
    }
}

#[tokio::test]
async fn a_bad_row_is_named_or_skipped_and_still_counts_as_an_offset() {
    let bad = r#"{"p":0,"o":"one"}"#;
    let with_offsets = lines_with_offsets(0, 0..1)
        + &format!("{{\"partition\":0,\"offset\":1,\"value\":{bad}}}\n")
        + &lines_with_offsets(0, 2..3);
    for (content, rest) in [
        (values(0, 0..1) + bad + "\n" + &values(0, 2..3), values(0, 3..4)),
        (with_offsets, lines_with_offsets(0, 3..4)),
    ] {
        let folder = tempdir().unwrap();
        write(folder.path(), &confluent_name("t", 0, 0), content);
        write(folder.path(), &confluent_name("t", 0, 3), rest);
        let source = |policy| {
            archive(&folder, Layout::confluent())
                .value(ValueOptions::json().field("p", "int64").field("o", "int64").on_error(policy))
        };
        assert_says(&read(source(OnError::Fail)).await.unwrap_err(), &["t+0+0000000000.json, line 2", "field `o`"]);
        assert_eq!(offsets(&read(source(OnError::Skip)).await.unwrap()), [0, 2, 3]);
    }
}

#[tokio::test]
async fn an_unread_file_that_is_deleted_is_an_error_and_the_checkpoint_does_not_grow_with_files() {
    let folder = tempdir().unwrap();
    let source = || archive(&folder, Layout::confluent()).build().unwrap().stream();
    confluent(folder.path(), "t", 0, 0..1);
    let small = source().start().await.unwrap().snapshot().unwrap();
    (1..2000).for_each(|offset| confluent(folder.path(), "t", 0, offset..offset + 1));
    let large = source().start().await.unwrap().snapshot().unwrap();
    assert!(large.to_bytes().len() < small.to_bytes().len() + 16);
    std::fs::remove_file(folder.path().join(confluent_name("t", 0, 1999))).unwrap();
    let error =
        read_until(&mut source().restore(large).start().await.unwrap(), &mut Vec::new(), usize::MAX).await.unwrap_err();
    assert_says(&error, &["t/0 offset 1999 was deleted"]);
}

#[tokio::test]
async fn the_oldest_file_of_a_partition_that_still_waits_may_not_vanish() {
    for has_offsets in [false, true] {
        let folder = tempdir().unwrap();
        for first in [0, 5] {
            let content =
                if has_offsets { lines_with_offsets(0, first..first + 5) } else { values(0, first..first + 5) };
            write(folder.path(), &confluent_name("t", 0, first), content);
        }
        let source = || archive(&folder, Layout::confluent()).build().unwrap().stream();
        let checkpoint = source().start().await.unwrap().snapshot().unwrap();
        std::fs::remove_file(folder.path().join(confluent_name("t", 0, 0))).unwrap();
        let mut stream = source().restore(checkpoint).start().await.unwrap();
        let error = read_until(&mut stream, &mut Vec::new(), usize::MAX).await.unwrap_err();
        assert_says(&error, &["t/0 would lose offsets 0..=4", "deleted after the job began"]);
    }
}

#[tokio::test]
async fn a_partition_that_alone_begins_above_zero_needs_a_start() {
    let folder = tempfile::tempdir().unwrap();
    confluent(folder.path(), "t", 0, 0..5);
    confluent(folder.path(), "t", 1, 3..5);
    let archive = || ArchiveSource::builder(url(&folder), Layout::confluent());
    let error = read_all(archive().build().unwrap()).await.unwrap_err();
    assert_says(&error, &["t/1 would lose offsets 0..=2", "start = \"earliest\""]);
    assert_eq!(read_all(archive().start(ArchiveStart::earliest()).build().unwrap()).await.unwrap().len(), 7);
}
