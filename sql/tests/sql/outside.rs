//! A connector that a program adds, as a table's `type`.

use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_connectors::Message;
use hybrid_source_connectors::handoff::{DenseLog, DenseSource};
use hybrid_source_connectors::job::{Connectors, JobSource, Keys};
use hybrid_source_sql::Session;
use serde_json::json;

use crate::support::{assert_says, result_of, write};

/// Its records before `start` have expired.
struct Numbers {
    start: i64,
}

impl DenseLog for Numbers {
    fn identity(&self) -> String {
        "numbers".into()
    }

    fn topic(&self) -> &str {
        "numbers"
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        Ok(vec![0])
    }

    fn bounds(&self, _: i32) -> Result<Option<Range<i64>>> {
        Ok(Some(self.start..5))
    }

    fn read(&self, _: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
        for offset in offsets.start.max(self.start)..offsets.end {
            let (value, mut message) = (json!({"n": offset}).to_string(), Message::default());
            (message.offset, message.value) = (Some(offset), Some(value.as_bytes()));
            visit(message);
        }
        Ok(())
    }
}

#[tokio::test]
async fn files_lead_into_an_outside_log_through_the_judge() {
    let folder = tempfile::tempdir().unwrap();
    let line = |offset| format!("{}\n", json!({"partition": 0, "offset": offset, "value": {"n": offset}}));
    write(folder.path(), "old/a.jsonl", [0, 1, 2].map(line).concat());
    let connectors = Connectors::default().source("numbers", Keys { all: &["start"], lists: &[] }, |section, job| {
        let log = Numbers { start: section.count("start")?.unwrap_or(0) as i64 };
        Ok(JobSource::live(DenseSource::new(log).value(job.value.clone()).stop_at_latest()))
    });
    let query = |kind: &str, start: i64| {
        let script = format!(
            "CREATE TABLE t (n INT) WITH ('sources' = 'old, new', 'old.type' = 'files', 'old.url' = 'old',
             'new.type' = '{kind}', 'new.start' = '{start}'); SELECT n FROM t"
        );
        let session = Session::new().base(folder.path()).connectors(connectors.clone());
        async move { result_of(session, &script).await }
    };
    assert_eq!(query("numbers", 2).await.unwrap(), json!([[0], [1], [2], [3], [4]]));
    assert_says(&query("numbers", 4).await.unwrap_err(), &["numbers/0:3"]);
    assert_says(&query("number", 2).await.unwrap_err(), &["\"numbers\""]);
}
