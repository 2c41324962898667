//! Transforms that change fields on the way to a files sink.

use std::path::Path;
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Result, Source};
use hybrid_source_connectors::arrow::array::{AsArray, Int64Array, StringArray};
use hybrid_source_connectors::arrow::datatypes::Int64Type;
use hybrid_source_connectors::{FileSink, FileSource, Records, ValueOptions};
use serde_json::{Value, json};

use crate::support::{assert_says, read_all, url, write};

type Change = fn(Records) -> Result<Records>;

async fn copy(folder: &Path, change: Change) -> Result<Vec<Value>> {
    let value = |id| if id == 2 { Value::Null } else { json!({"id": id, "card": "1234"}) };
    let line = |id| format!("{}\n", json!({"topic": "t", "partition": 0, "offset": id, "value": value(id)}));
    if !folder.join("in").exists() {
        write(folder, "in/a.jsonl", String::from_iter((0..5).map(line)));
    }
    let source = FileSource::builder(url(folder.join("in"))).value(ValueOptions::json()).build()?;
    let sink = FileSink::builder(url(folder.join("out"))).build()?;
    source.stream().checkpoints(folder.join("state")).sink(sink).transform(change).run().await?;
    let rows = read_all(FileSource::builder(url(folder.join("out"))).build()?).await?;
    Ok(rows.into_iter().map(|row| row["value"].clone()).collect())
}

fn ids(records: &Records) -> &Int64Array {
    records.field("id").unwrap().as_primitive::<Int64Type>()
}

#[tokio::test]
async fn fields_are_dropped_replaced_and_added_and_tombstones_stay() {
    let change = |records: Records| {
        let names = StringArray::from_iter(ids(&records).iter().map(|id| id.map(|id| format!("n{id}"))));
        let doubles: Int64Array = ids(&records).unary(|id| 2 * id);
        records.without_field("card")?.with_field("id", Arc::new(names))?.with_field("double", Arc::new(doubles))
    };
    let expected = |id: i64| if id == 2 { Value::Null } else { json!({"id": format!("n{id}"), "double": 2 * id}) };
    assert_eq!(copy(tempfile::tempdir().unwrap().path(), change).await.unwrap(), Vec::from_iter((0..5).map(expected)));
}

#[tokio::test]
async fn a_failure_a_panic_or_a_wrong_shape_names_the_record_and_commits_nothing() {
    let cases: [(Change, _, _); 3] = [
        (
            |records| if ids(&records).values().contains(&3) { Err(Error::data("not 3")) } else { Ok(records) },
            ErrorKind::Data,
            "the transform failed on t/0 at offset 3: not 3",
        ),
        (
            |records| if ids(&records).values().contains(&4) { panic!("not 4") } else { Ok(records) },
            ErrorKind::Bug,
            "t/0 at offset 4: it panicked: not 4",
        ),
        (
            |records| records.with_values(Arc::new(ids(&records).clone())),
            ErrorKind::Data,
            "t/0 at offset 0: the column `value` is Int64",
        ),
    ];
    for (change, kind, message) in cases {
        let folder = tempfile::tempdir().unwrap();
        let error = copy(folder.path(), change).await.unwrap_err();
        assert_says(&error, &[message]);
        assert_eq!(error.kind(), kind);
        assert_eq!(copy(folder.path(), Ok).await.unwrap().len(), 5);
    }
}
