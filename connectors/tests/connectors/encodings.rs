//! Numbered rows in every format and codec.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hybrid_source::{Event, Result, Source};
use hybrid_source_connectors::arrow::array::{Int64Array, StringArray};
use hybrid_source_connectors::{FileSource, FileSourceBuilder, Records, ValueOptions};
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const TEXT_FORMATS: [&str; 5] = ["jsonl", "json", "csv", "tsv", "txt"];
pub(crate) const CODECS: [&str; 9] =
    ["gz", "zst", "bz2", "xz", "lz4", "snappy", "xerial.snappy", "hadoop.snappy", "hadoop.lz4"];
pub(crate) const AVRO_CODECS: [&str; 6] = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"];
const ROW_SCHEMA: &str =
    r#"{"type":"record","name":"Row","fields":[{"name":"id","type":"long"},{"name":"name","type":"string"}]}"#;

pub(crate) fn files(path: impl AsRef<Path>) -> FileSourceBuilder {
    FileSource::builder(url(path))
}

pub(crate) fn values_of(rows: Vec<Value>) -> Vec<Value> {
    rows.into_iter().map(|mut row| row["value"].take()).collect()
}

pub(crate) async fn read_values(source: FileSourceBuilder) -> Result<Vec<Value>> {
    read_all(source.build()?).await.map(values_of)
}

pub(crate) fn row(id: i64) -> Value {
    json!({"id": id, "name": format!("né {id}")})
}

/// Each row's number, once the rest of it is checked.
#[track_caller]
pub(crate) fn ids(rows: &[Value]) -> Vec<i64> {
    let id = |record: &Value| {
        let value = &record["value"];
        let value = value.as_str().map_or_else(|| value.clone(), |line| serde_json::from_str(line).unwrap());
        let id = value["id"].as_i64().unwrap_or_else(|| panic!("{record}"));
        assert_eq!(value, row(id));
        id
    };
    rows.iter().map(id).collect()
}

/// A file with this extension.
pub(crate) fn encode(extension: &str, ids: Range<i64>) -> Vec<u8> {
    let joined = |between: &str| ids.clone().map(|id| row(id).to_string()).collect::<Vec<_>>().join(between);
    let table = |between: char| {
        ids.clone().fold(format!("id{between}name\n"), |table, id| table + &format!("{id}{between}né {id}\n"))
    };
    match extension {
        "jsonl" | "txt" => (joined("\n") + "\n").into(),
        "json" => format!("[\n{}\n]", joined(",\n")).into(),
        "csv" => table(',').into(),
        "tsv" => table('\t').into(),
        "avro" => avro_rows("deflate", ids),
        "parquet" => {
            let names = StringArray::from_iter_values(ids.clone().map(|id| format!("né {id}")));
            let quarter = ids.clone().count().div_ceil(4).max(1);
            parquet(vec![("id", Arc::new(Int64Array::from_iter_values(ids))), ("name", Arc::new(names))], quarter)
        }
        _ => {
            let (format, codec) = extension.split_once('.').unwrap();
            compress(codec, &encode(format, ids))
        }
    }
}

/// Both framings of a codec have one extension.
pub(crate) fn file_name(extension: &str) -> String {
    format!("rows.{}", extension.replace("xerial.", "").replace("hadoop.", ""))
}

pub(crate) fn compress(codec: &str, content: &[u8]) -> Vec<u8> {
    fn through<W: Write>(mut encoder: W, content: &[u8]) -> W {
        encoder.write_all(content).unwrap();
        encoder
    }
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).unwrap().to_be_bytes().to_vec();
    let sized = |bytes: Vec<u8>| [length(&bytes), bytes].concat();
    let snappy = |block: &[u8]| snap::raw::Encoder::new().compress_vec(block).unwrap();
    let blocks = content.chunks(32 << 10);
    match codec {
        "gz" => through(flate2::write::GzEncoder::new(vec![], flate2::Compression::fast()), content).finish().unwrap(),
        "deflate" => {
            through(flate2::write::DeflateEncoder::new(vec![], flate2::Compression::fast()), content).finish().unwrap()
        }
        "zst" | "zstandard" => {
            let mut encoder = zstd::Encoder::new(vec![], 1).unwrap();
            encoder.include_checksum(true).unwrap();
            through(encoder, content).finish().unwrap()
        }
        "bz2" | "bzip2" => {
            through(bzip2::write::BzEncoder::new(vec![], bzip2::Compression::fast()), content).finish().unwrap()
        }
        "xz" => through(liblzma::write::XzEncoder::new(vec![], 0), content).finish().unwrap(),
        "lz4" => {
            let frame = lz4_flex::frame::FrameInfo::new().content_checksum(true);
            through(lz4_flex::frame::FrameEncoder::with_frame_info(frame, vec![]), content).finish().unwrap()
        }
        "snappy" => through(snap::write::FrameEncoder::new(vec![]), content).into_inner().unwrap(),
        "raw snappy" => snappy(content),
        "xerial.snappy" => {
            b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".iter().copied().chain(blocks.map(snappy).flat_map(sized)).collect()
        }
        "hadoop.snappy" => blocks.flat_map(|block| [length(block), sized(snappy(block))].concat()).collect(),
        "hadoop.lz4" => blocks.flat_map(|block| [length(block), sized(lz4_flex::compress(block))].concat()).collect(),
        other => panic!("{other} is not a codec"),
    }
}

pub(crate) fn avro_long(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = ((number << 1 ^ number >> 63).cast_unsigned(), Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

pub(crate) fn avro_bytes(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&avro_long(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

pub(crate) const AVRO_MARKER: &[u8] = b"sixteen byte end";

/// Three blocks, if there are enough datums.
pub(crate) fn avro_container(schema: &str, codec: &str, datums: &[Vec<u8>]) -> Vec<u8> {
    let metadata = ["avro.schema", schema, "avro.codec", codec].map(avro_bytes).concat();
    let mut file = [b"Obj\x01", &avro_long(2)[..], &metadata, &[0], AVRO_MARKER].concat();
    for block in datums.chunks(datums.len().div_ceil(3).max(1)) {
        let plain = block.concat();
        let packed = match codec {
            "null" => plain,
            "snappy" => [compress("raw snappy", &plain), crc32fast::hash(&plain).to_be_bytes().into()].concat(),
            _ => compress(codec, &plain),
        };
        file.extend([&avro_long(block.len() as i64)[..], &avro_bytes(packed), AVRO_MARKER].concat());
    }
    file
}

pub(crate) fn avro_rows(codec: &str, ids: Range<i64>) -> Vec<u8> {
    let datums: Vec<_> = ids.map(|id| [avro_long(id), avro_bytes(format!("né {id}"))].concat()).collect();
    avro_container(ROW_SCHEMA, codec, &datums)
}

/// The records of one file.
pub(crate) async fn read_file(
    name: &str,
    content: impl AsRef<[u8]>,
    settings: impl FnOnce(FileSourceBuilder) -> FileSourceBuilder,
) -> Result<Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    read_all(settings(files(write(folder.path(), name, content))).build()?).await
}

pub(crate) async fn file_values(name: &str, content: impl AsRef<[u8]>) -> Result<Value> {
    read_file(name, content, |source| source).await.map(|rows| values_of(rows).into())
}

pub(crate) async fn batches<S: Source<Batch = Records>>(source: S) -> Vec<Records> {
    let (mut stream, mut batches) = (source.stream().parallelism(1).start().await.unwrap(), Vec::new());
    while let Some(event) = next_event(&mut stream).await.unwrap() {
        if let Event::Batch(batch) = event {
            batches.push(batch);
        }
    }
    batches
}

pub(crate) fn fields(fields: &[(&str, &str)]) -> ValueOptions {
    fields.iter().fold(ValueOptions::new(), |options, (name, kind)| options.field(*name, *kind))
}
