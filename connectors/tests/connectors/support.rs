//! Running a source, and writing the files that it reads.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use hybrid_source::{Error, Event, Result, Source, SourceStream};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::arrow::array::{ArrayRef, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(90);

/// The records as the command would print them.
pub(crate) fn rows_of(records: &Records) -> Vec<Value> {
    let mut lines = Vec::new();
    records.write_json_lines(&mut lines);
    serde_json::Deserializer::from_slice(&lines).into_iter().map(|row| row.unwrap()).collect()
}

pub(crate) async fn next_event<S: Source<Batch = Records>>(
    stream: &mut SourceStream<S>,
) -> Result<Option<Event<Records>>> {
    tokio::time::timeout(PATIENCE, stream.try_next()).await.expect("the stream hangs")
}

/// Adds rows until there are at least `count`, or the stream ends.
pub(crate) async fn read_until<S: Source<Batch = Records>>(
    stream: &mut SourceStream<S>,
    rows: &mut Vec<Value>,
    count: usize,
) -> Result<()> {
    while rows.len() < count {
        match next_event(stream).await? {
            Some(Event::Batch(batch)) => rows.extend(rows_of(&batch)),
            Some(_) => {}
            None => break,
        }
    }
    Ok(())
}

/// All that a bounded source gives, with one reader.
pub(crate) async fn read_all<S: Source<Batch = Records>>(source: S) -> Result<Vec<Value>> {
    let (mut stream, mut rows) = (source.stream().parallelism(1).start().await?, Vec::new());
    read_until(&mut stream, &mut rows, usize::MAX).await.map(|()| rows)
}

pub(crate) async fn error_of<S: Source<Batch = Records>>(source: S) -> Error {
    read_all(source).await.map(|rows| rows.len()).expect_err("the source was read to its end")
}

#[track_caller]
pub(crate) fn assert_says(error: &Error, parts: &[&str]) {
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error:?}\nshould say {parts:?}");
}

pub(crate) fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, content).unwrap();
    path
}

pub(crate) fn parquet(columns: Vec<(&str, ArrayRef)>, rows_in_a_group: usize) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(rows_in_a_group)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), Arc::clone(batch.schema_ref()), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub(crate) fn url(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().to_owned()
}

/// A path in the folder of public test files, which the project does not ship.
pub(crate) fn test_data(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("HYBRID_TEST_DATA").expect("set HYBRID_TEST_DATA to the folder of test files"))
        .join(name)
}
