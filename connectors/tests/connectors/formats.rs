//! Each format and codec, and which columns are which.

use std::io::Read;
use std::sync::Arc;

use hybrid_source_connectors::arrow::array::*;
use hybrid_source_connectors::arrow::error::ArrowError;
use hybrid_source_connectors::{CustomFormat, FileFormat, ReadOptions};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::encodings::*;
use crate::files::{all, read_restoring};
use crate::support::*;

async fn ids_in(name: &str, content: impl AsRef<[u8]>) -> Vec<i64> {
    ids(&read_file(name, content, |source| source).await.unwrap_or_else(|error| panic!("{name}: {error}")))
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}

#[tokio::test]
async fn every_text_format_reads_in_every_codec() {
    for (index, format) in TEXT_FORMATS.into_iter().enumerate() {
        // Once is enough for several blocks.
        let count = if index == 0 { 4000 } else { 20 };
        for extension in CODECS.map(|codec| format!("{format}.{codec}")) {
            assert!(ids_in(&file_name(&extension), encode(&extension, 0..count)).await == all(0..count), "{extension}");
        }
    }
}

#[tokio::test]
async fn avro_and_parquet_read_in_every_inner_codec() {
    for codec in AVRO_CODECS {
        assert_eq!(ids_in("a.avro", avro_rows(codec, 0..20)).await, all(0..20), "{codec}");
    }
    let names = Arc::new(StringArray::from(vec!["né 7"])) as ArrayRef;
    let batch =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![7])) as _), ("name", names)]).unwrap();
    for codec in ["snappy", "gzip(1)", "zstd(1)", "lz4", "lz4_raw", "brotli(1)"] {
        let properties = WriterProperties::builder().set_compression(codec.parse().unwrap()).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        assert_eq!(ids_in("a.gz.parquet", writer.into_inner().unwrap()).await, [7], "{codec}");
    }
}

#[tokio::test]
async fn the_content_and_not_the_name_tells_the_codec() {
    let cases = [
        ("A.JSONL.GZ", "jsonl.gz"),
        ("packed.jsonl", "jsonl.zst"),
        ("unpacked.csv.gz", "csv"),
        ("a.parquet.snappy", "parquet"),
        ("a.avro.gz", "avro.gz"),
        ("A.JSONL.SNAPPY", "jsonl.hadoop.snappy"),
        ("array.jsonl", "json"),
        ("lines.json", "jsonl"),
    ];
    for (name, extension) in cases {
        assert_eq!(ids_in(name, encode(extension, 0..9)).await, all(0..9), "{name}");
    }
    let as_csv =
        |source: hybrid_source_connectors::FileSourceBuilder| source.read(ReadOptions::new().format(FileFormat::CSV));
    assert_eq!(ids(&read_file("000000_0", encode("csv.gz", 0..2), as_csv).await.unwrap()), [0, 1]);
}

#[tokio::test]
async fn text_reads_the_same_however_it_was_saved() {
    for format in TEXT_FORMATS {
        let text = String::from_utf8(encode(format, 0..3)).unwrap();
        let mut saved: Vec<Vec<u8>> = vec![
            format!("\u{feff}{text}").into(),
            text.replace('\n', "\r\n").into(),
            format!("\n{}", text.replace('\n', "\n\n \n")).into(),
            text.trim_end().into(),
            utf16(&text, u16::to_le_bytes),
            compress("gz", &utf16(&text.replace('\n', "\r\n"), u16::to_be_bytes)),
        ];
        saved.extend((format != "txt").then(|| text.replace('\n', "\r").into()));
        for content in saved {
            assert_eq!(ids_in(&file_name(format), &content).await, [0, 1, 2], "{}", content.escape_ascii());
        }
    }
}

#[tokio::test]
async fn json_rows_may_be_laid_out_in_any_way() {
    let rows = [row(0), row(1)];
    let pretty = rows.each_ref().map(|row| format!("{row:#}"));
    let layouts = [
        json!(rows).to_string(),
        format!("{:#}", json!(rows)),
        pretty.join("\n"),
        pretty.join("\n").replace("{\n", "{"),
        format!("{}{}", rows[0], rows[1]),
        format!("{},\n{},\n", rows[0], rows[1]),
        format!("[{}]\n[{}]\n", rows[0], rows[1]),
    ];
    for layout in layouts {
        assert_eq!(ids_in("a.json", &layout).await, [0, 1], "{layout}");
    }
    let awkward = json!([{"a": "]},\"\\"}, {"a": "[{"}]);
    assert_eq!(file_values("a.json", awkward.to_string()).await.unwrap(), awkward);
}

#[tokio::test]
async fn a_part_may_begin_at_any_byte() {
    let lines = String::from_utf8(encode("jsonl", 0..4)).unwrap();
    let contents = [
        ("a.jsonl", lines.clone().into_bytes()),
        ("a.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n\n").trim_end()).into()),
        ("a.txt", lines.clone().into()),
        ("a.json", encode("json", 0..4)),
        ("a.jsonl", utf16(&lines, u16::to_le_bytes)),
        ("a.jsonl", encode("jsonl.gz", 0..4)),
        ("a.parquet", encode("parquet", 0..4)),
    ];
    for (name, content) in contents {
        for size in [1, 2, 7, 23, 24, 25, 50, 300].into_iter().filter(|size| content.len() as u64 / size < 300) {
            let rows = read_file(name, &content, |source| source.split_size(size)).await.unwrap();
            assert_eq!(ids(&rows), all(0..4), "parts of {size} in {}", content.escape_ascii());
        }
    }
}

#[tokio::test]
async fn parts_resume_in_their_middle_and_count_lines_from_the_files_start() {
    for extension in ["jsonl", "parquet"] {
        let (folder, content) = (tempdir().unwrap(), encode(extension, 0..20_000));
        let half = content.len() as u64 / 2 + 1;
        write(folder.path(), &file_name(extension), content);
        let (rows, batches) = read_restoring(|| files(&folder).split_size(half)).await;
        assert!(crate::files::sorted(ids(&rows)) == all(0..20_000) && batches > 2, "{extension}");
    }
    let content = String::from_utf8(encode("jsonl", 0..9)).unwrap().replace("\"id\":6", "6");
    for size in [1, 24, 25, 100] {
        let error = read_file("a.jsonl", &content, |source| source.split_size(size)).await.unwrap_err();
        assert_says(&error, &["a.jsonl, line 7:"]);
    }
}

/// Each byte is a row, and 255 is damage.
struct Octets;

impl CustomFormat for Octets {
    fn open(&self, mut content: Box<dyn Read + Send>) -> Result<Box<dyn RecordBatchReader + Send>, ArrowError> {
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        let batch = |bytes: &[u8]| match bytes.contains(&255) {
            true => Err(ArrowError::ParseError("255 is reserved".into())),
            false => RecordBatch::try_from_iter([("octet", Arc::new(UInt8Array::from(bytes.to_vec())) as _)]),
        };
        let batches: Vec<_> = bytes.chunks(2).map(batch).collect();
        Ok(Box::new(RecordBatchIterator::new(batches, batch(&[])?.schema())))
    }
}

#[tokio::test]
async fn a_users_format_is_unpacked_resumed_and_named_in_errors() {
    let folder = tempdir().unwrap();
    let source = || files(&folder).read(ReadOptions::new().format(FileFormat::custom(Octets)));
    write(folder.path(), "day=1/a.octets.gz", compress("gz", &[5, 6, 7, 8, 9]));
    let (rows, batches) = read_restoring(source).await;
    assert_eq!((values_of(rows), batches), ((5..10).map(|octet| json!({"octet": octet, "day": 1})).collect(), 3));
    write(folder.path(), "day=2/b.octets", [1, 2, 255]);
    assert_says(&read_values(source()).await.unwrap_err(), &["b.octets", "255 is reserved"]);
}

fn record(key: Value, value: Value) -> Value {
    json!({
        "topic": "t", "partition": 2, "offset": 41, "timestamp": "2026-01-05T10:00:00.120Z", "key": key, "value": value,
        "headers": [],
    })
}

#[tokio::test]
async fn columns_with_kafkas_names_make_a_record_in_every_format() {
    let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let time = TimestampMicrosecondArray::from(vec![1_767_607_200_120_000]).with_timezone("Asia/Tokyo");
    let columns = vec![
        ("topic", text("t")),
        ("partition", Arc::new(Int64Array::from(vec![2])) as _),
        ("offset", text("41")),
        ("timestamp", Arc::new(time)),
        ("key", Arc::new(Int32Array::from(vec![7]))),
        ("value", text("v")),
    ];
    let contents: [(_, Vec<u8>); 5] = [
        ("a.parquet", parquet(columns, 9)),
        ("a.csv", "Topic,PARTITION,Offset,Timestamp,Key,Value\nt,2,41,2026-01-05 10:00:00.12,7,v".into()),
        (
            "a.jsonl",
            r#"{"topic":"t","partition":"2","offset":"41","timestamp":1767607200120,"key":7,"value":"v"}"#.into(),
        ),
        ("kcat.json", r#"{"topic":"t","partition":2,"offset":41,"ts":1767607200120,"key":"7","payload":"v"}"#.into()),
        ("topic=t/partition=2/a.tsv", "offset\ttimestamp\tkey\tvalue\n41\t1767607200120\t7\tv".into()),
    ];
    for (name, content) in contents {
        assert_eq!(
            read_file(name, content, |source| source).await.unwrap(),
            [record(json!("7"), json!("v"))],
            "{name}"
        );
    }
}

#[tokio::test]
async fn columns_may_have_other_names_be_nested_or_have_no_role() {
    let read = async |line: Value, options| read_file("a.jsonl", line.to_string(), |source| source.read(options)).await;
    let line =
        json!({"kafka": {"p": 2, "o": 41}, "topic": "t", "at": 1_767_607_200_120_i64, "key": "aGk=", "value": 5});
    let options =
        ReadOptions::new().column("partition", "kafka.p").column("offset", "kafka.o").column("timestamp", "at");
    let rows = read(line.clone(), options.clone().column("value", "").base64(true)).await.unwrap();
    assert_eq!(rows, [record(json!("hi"), json!({"value": 5}))]);
    assert_says(&read(line, options.column("offset", "o")).await.unwrap_err(), &["a.jsonl", "no column `o`"]);

    let table = json!([{"key": "C#", "value": 3, "timestamp": "noon", "offset": 2}]);
    assert_eq!(file_values("a.json", table.to_string()).await.unwrap(), table);
}

#[tokio::test]
async fn a_first_row_that_is_a_tombstone_does_not_hide_the_values_fields() {
    let lines = r#"{"partition":0,"offset":0,"value":null}
        {"partition":0,"offset":1,"value":{"id":1}}"#;
    assert_eq!(file_values("a.jsonl", lines).await.unwrap(), json!([null, {"id": 1}]));
}
