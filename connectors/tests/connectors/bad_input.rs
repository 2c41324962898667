//! Bad rows, damaged files and the limits.

use hybrid_source::{ErrorKind, Source};
use hybrid_source_connectors::{OnError, ValueOptions};
use hybrid_source_testkit::kafka::Broker;
use serde_json::json;
use tempfile::tempdir;

use crate::encodings::*;
use crate::files::all;
use crate::orders::{fill, lines_with_offsets, offsets, to_latest};
use crate::support::*;
use crate::warnings::Warnings;

fn skipping() -> ValueOptions {
    fields(&[("id", "int64"), ("name", "string")]).on_error(OnError::Skip)
}

#[tokio::test]
async fn skipped_rows_are_counted_and_named() {
    let folder = tempdir().unwrap();
    let warnings = Warnings::about(url(&folder));
    write(folder.path(), "a.jsonl", format!("{{\"id\":\n{}\n\n{{\"name\":\"x\",\"id\":1.5}}\n[]\n{}", row(0), row(1)));
    write(folder.path(), "b.csv.gz", compress("gz", "id,name\nx,y\n2,né 2\n9\n3,né 3\n".as_bytes()));
    write(folder.path(), "c.json", format!("[{},\n{{\"other\":1}},\n{}]", row(4), row(5)));
    let source = files(&folder).value(skipping()).build().unwrap();
    let (mut stream, mut rows) = (source.stream().parallelism(1).start().await.unwrap(), Vec::new());
    read_until(&mut stream, &mut rows, usize::MAX).await.unwrap();
    assert_eq!((ids(&rows), stream.schema().skipped()), (all(0..6), 6));
    warnings.assert_are(&[
        "a.jsonl, line 1: not valid JSON",
        "a.jsonl, line 4: field `id`: `1.5`",
        "a.jsonl, line 5: `[]` is not a JSON object",
        "b.csv.gz, line 2: field `id`: `x`",
        "b.csv.gz, line 4: it has 1 cells",
        "c.json, line 2: it has none of the schema's fields",
    ]);
}

#[tokio::test]
async fn a_skipped_row_leaves_no_gap_at_the_handoff() {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempdir().unwrap());
    fill(&topic, 5);
    write(folder.path(), "a.jsonl", lines_with_offsets(0, 0..3).replace("\"o\":1", "\"o\":true"));
    let history = files(&folder).value(fields(&[("p", "int64"), ("o", "int64")]).on_error(OnError::Skip));
    let rows = read_all(history.build().unwrap().then_kafka(to_latest(&topic).build().unwrap())).await.unwrap();
    assert_eq!(offsets(&rows), [0, 2, 3, 4]);
}

#[tokio::test]
async fn a_file_of_another_format_is_named_and_never_skipped() {
    let cases = [
        ("a.parquet", "csv", "not a whole Parquet file"),
        ("a.avro", "jsonl", "not an Avro container"),
        ("a.json.gz", "jsonl.hadoop.snappy", "damaged or misnamed"),
    ];
    for (name, extension, reason) in cases {
        let error = read_file(name, encode(extension, 0..3), |source| source.value(skipping())).await.unwrap_err();
        assert_says(&error, &[name, reason]);
    }
}

#[tokio::test]
async fn a_small_gzip_that_expands_without_end_is_refused() {
    let cases = [
        ("a.jsonl.gz", "{\"id\":\"", b'x', "limit of 64 MiB"),
        ("a.json.gz", "[{\"id\":1},", b'[', "limit of 64 MiB"),
        ("a.csv.gz", "id,name\n1,\"", b'x', "limit of 64 MiB"),
        ("a.csv.gz", "id,name\n1,x\n2", b',', "limit of"),
        ("a.txt.gz", "", b'x', "limit of 64 MiB"),
    ];
    for (name, start, filler, reason) in cases {
        // Were all 2 GiB read, the bytes after them would be the error.
        let bomb = [compress("gz", start.as_bytes()), compress("gz", &vec![filler; 1 << 20]).repeat(2048), vec![7; 99]];
        let error = read_file(name, bomb.concat(), |source| source.value(skipping())).await.unwrap_err();
        assert_says(&error, &[name, reason]);
    }
}

#[tokio::test]
async fn a_block_that_claims_to_be_huge_is_refused() {
    let mut avro = avro_rows("null", 0..0);
    avro.extend([avro_long(1), avro_long(1 << 40)].concat());
    for (name, content) in [("a.avro", avro), ("a.txt.snappy", vec![0, 0, 0, 9, 0x7f, 0xff, 0xff, 0xff])] {
        assert_says(&file_values(name, content).await.unwrap_err(), &[name, "limit of 64 MiB"]);
    }
}

#[tokio::test]
async fn nesting_and_width_have_limits() {
    let nested = |levels: usize| format!("{}1{}", "{\"a\":".repeat(levels), "}".repeat(levels));
    assert_eq!(file_values("a.jsonl", nested(64)).await.unwrap()[0].to_string(), nested(64));
    for levels in [65, 100_000] {
        let error = file_values("a.jsonl", format!("{{\"a\":null}}\n{}", nested(levels))).await.unwrap_err();
        assert_says(&error, &["a.jsonl, line 2", "limit of 64 levels"]);
    }
    let names: Vec<_> = (0..4097).map(|number| format!("c{number}")).collect();
    let object: serde_json::Value = names.iter().map(|name| (name, json!(1))).collect();
    for (name, content) in [("a.csv", names.join(",")), ("a.jsonl", object.to_string())] {
        assert_says(&file_values(name, content).await.unwrap_err(), &["limit of 4096"]);
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_is_an_error_wherever_its_format_can_tell() {
    let packed = CODECS.map(|codec| format!("jsonl.{codec}"));
    let mut random = fastrand::Rng::with_seed(1);
    for extension in packed.iter().map(String::as_str).chain(["parquet", "avro", "json", "csv.gz"]) {
        let (name, content) = (file_name(extension), encode(extension, 0..30));
        let ends = (1..20).chain(content.len() - 20..content.len());
        for length in ends.chain((0..20).map(|_| random.usize(1..content.len()))) {
            let kept = &content[..length];
            let is_between_blocks = kept.ends_with(AVRO_MARKER)
                || matches!((extension, length), ("jsonl.snappy", 10) | ("jsonl.xerial.snappy", 16));
            match read_file(&name, kept, |source| source.value(skipping())).await {
                Ok(rows) => assert!(is_between_blocks, "{length} bytes of {extension} gave {} rows", rows.len()),
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Data && error.to_string().contains(&name), "{error:?}")
                }
            }
        }
    }
}

#[tokio::test]
async fn a_changed_byte_never_panics_or_loses_a_row_unnoticed() {
    let packed = CODECS.map(|codec| format!("jsonl.{codec}"));
    let by_name = packed.iter().map(String::as_str).chain(["parquet", "json", "jsonl"]);
    let contents = by_name.map(|extension| (file_name(extension), encode(extension, 0..30)));
    let containers = AVRO_CODECS.map(|codec| (format!("{codec}.avro"), avro_rows(codec, 0..30)));
    let (mut random, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for (name, content) in contents.chain(containers) {
        let has_checksum = [".gz", ".zst", ".bz2", ".xz"].iter().any(|codec| name.ends_with(codec));
        for _ in 0..if name.ends_with(".parquet") { 600 } else { 60 } {
            let (mut changed, at) = (content.clone(), random.usize(..content.len()));
            changed[at] ^= if random.bool() { 1 << random.u8(..8) } else { random.u8(1..) };
            let case = format!("{name} with {} at {at}", changed[at]);
            match read_file(&name, changed, |source| source).await {
                Ok(rows) if has_checksum => assert_eq!(ids(&rows), all(0..30), "{case}"),
                Ok(rows) => assert_eq!(rows.len(), 30, "{case}"),
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Data && error.to_string().contains(&name), "{case}: {error:?}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
