//! Tables with Flink's options, with keys, and with hints.

use hybrid_source_sql::Session;
use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::json;

use crate::support::*;

fn kafka(broker: &Broker, connector: &str, formats: &str) -> String {
    format!(
        "'connector' = '{connector}', 'topic' = 't', 'properties.bootstrap.servers' = '{}', {formats},
         'scan.bounded.mode' = 'latest-offset'",
        broker.address()
    )
}

#[tokio::test]
async fn a_row_replaces_the_one_with_its_key_and_a_tombstone_deletes_it() {
    let broker = Broker::embedded();
    let key = |id: i32| json!({"id": id}).to_string();
    let row = |id, n: i32| Record::new(0, json!({"id": id, "n": n}).to_string()).key(key(id));
    let gone = |id| Record::tombstone(0).key(key(id));
    broker.topic_named("t", 1).produce([
        row(1, 1),
        row(2, 2),
        gone(3),
        row(1, 5),
        gone(2),
        row(3, 3),
        gone(3),
        row(3, 7),
    ]);
    let options = kafka(&broker, "upsert-kafka", "'key.format' = 'json', 'value.format' = 'json'");
    for mode in ["automatic", "batch"] {
        let table = format!(
            "SET 'execution.runtime-mode' = '{mode}'; CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, n INT) WITH ({options});"
        );
        assert_eq!(
            result_of(Session::new(), &format!("{table} SELECT * FROM t")).await.unwrap(),
            json!([[1, 5], [3, 7]])
        );
        assert_eq!(
            result_of(Session::new(), &format!("{table} SELECT SUM(n), COUNT(*) FROM t")).await.unwrap(),
            json!([[12, 2]])
        );
    }
}

#[tokio::test]
async fn debeziums_changes_build_the_table_with_or_without_its_key() {
    let broker = Broker::embedded();
    let changes = [
        json!({"op": "r", "before": null, "after": {"id": 1, "n": 1}}),
        json!({"op": "c", "before": null, "after": {"id": 2, "n": 2}}),
        json!({"op": "u", "before": {"id": 1, "n": 1}, "after": {"id": 1, "n": 5}}),
        json!({"op": "d", "before": {"id": 2, "n": 2}, "after": null}),
    ];
    let records = changes.map(|change| Record::new(0, change.to_string()));
    broker.topic_named("t", 1).produce(records.into_iter().chain([Record::tombstone(0).key(r#"{"id":2}"#)]));
    let options = kafka(&broker, "kafka", "'format' = 'debezium-json', 'scan.startup.mode' = 'earliest-offset'");
    for key in ["", "PRIMARY KEY NOT ENFORCED"] {
        let script = format!("CREATE TABLE t (id INT {key}, n INT) WITH ({options}); SELECT n FROM t");
        assert_eq!(result_of(Session::new(), &script).await.unwrap(), json!([[5]]));
    }
    let late = format!("CREATE TABLE t (id INT, n INT) WITH ({options}); SELECT * FROM t /*+ OPTIONS('scan.startup.mode' = 'specific-offsets',
        'scan.startup.specific-offsets' = 'partition:0,offset:2') */");
    assert_says(&result_of(Session::new(), &late).await.unwrap_err(), &["a row that it has not had", "PRIMARY KEY"]);
}

#[test]
fn history_that_cannot_have_tombstones_is_refused_before_it_runs() {
    let script = |more: &str| {
        format!(
            "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, n INT) WITH ('sources' = 'history, live', {more}
               'history.type' = 'archive', 'history.url' = 'lake', 'history.layout' = 'confluent',
               'live.type' = 'kafka', 'live.brokers' = '127.0.0.1:1', 'live.topics' = 't'); SELECT * FROM t"
        )
    };
    assert_says(&Session::new().query(&script("")).err().unwrap(), &["tombstones", "'none'"]);
    assert_eq!(Session::new().query(&script("'tombstones' = 'none',")).unwrap().key(), Some(vec![0]));
}

#[tokio::test]
async fn a_hint_is_obeyed_and_a_name_that_comes_twice_is_numbered() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "a/rows.csv", "id\n1\n");
    write(folder.path(), "b/rows.csv", "id\n2\n");
    let script = "CREATE TABLE t (id INT) WITH ('type' = 'files', 'url' = 'a'); SELECT * FROM t, t /*+ OPTIONS('url' = 'b') */ AS other";
    let query = Session::new().base(folder.path()).query(script).unwrap();
    assert_eq!(changes_of(&query).await.unwrap()[0]["row"], json!({"id": 1, "id0": 2}));
}

#[tokio::test]
async fn a_row_whose_expression_fails_is_skipped_and_counted_if_its_table_allows() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "in/rows.csv", "x,y\n8,2\n1,0\n9,3\n");
    let table = "CREATE TABLE t (x INT, y INT) WITH ('type' = 'files', 'url' = 'in', 'value.on_error' = 'skip');";
    for (text, skipped) in [("SELECT SUM(x / y) FROM t", 1), ("SELECT SUM(x / y) FROM t WHERE y <> 0 AND x / y > 0", 0)]
    {
        let query = Session::new().base(folder.path()).query(&format!("{table} {text}")).unwrap();
        assert_eq!(briefs(&changes_of(&query).await.unwrap()), ["+I 7"]);
        assert_eq!(query.progress().skipped(), skipped);
    }
}

#[test]
fn a_warning_names_the_partition_that_holds_windows_open() {
    let (broker, folder) = (Broker::embedded(), tempfile::tempdir().unwrap());
    broker.topic_named("t", 2).produce([1000, 99_000].map(|time| Record::new(0, json!({"ts": time}).to_string())));
    let script = format!(
        "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('type' = 'kafka', 'brokers' = '{}', 'topics' = 't');
         SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '5' SECOND)",
        broker.address()
    );
    write(folder.path(), "q.sql", script);
    let mut running = command(folder.path(), "q.sql").spawn().unwrap();
    let (said, (sender, warnings)) =
        (std::io::BufReader::new(running.stderr.take().unwrap()), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        sender
            .send(std::io::BufRead::lines(said).map_while(Result::ok).find(|line| line.contains("holds windows open")))
    });
    let warning = warnings.recv_timeout(std::time::Duration::from_secs(90));
    running.kill().and_then(|()| running.wait()).unwrap();
    assert!(warning.as_ref().is_ok_and(|line| line.as_ref().is_some_and(|line| line.contains("t/1"))), "{warning:?}");
}

#[tokio::test]
async fn a_new_group_may_start_at_the_earliest_offset_and_debeziums_times_may_have_a_unit() {
    let broker = Broker::embedded();
    broker
        .topic_named("t", 1)
        .produce([Record::new(0, json!({"op": "c", "after": {"at": 1_700_000_000_000_001_i64}}).to_string())]);
    let more = "'format' = 'debezium-json', 'value.fields.at' = 'timestamp(us)', 'properties.group.id' = 'new',
        'properties.auto.offset.reset' = 'earliest', 'properties.fetch.max.wait.ms' = '100'";
    let script =
        format!("CREATE TABLE t (`at` TIMESTAMP(6)) WITH ({}); SELECT * FROM t", kafka(&broker, "kafka", more));
    assert_eq!(result_of(Session::new(), &script).await.unwrap(), json!([["2023-11-14T22:13:20.000001Z"]]));
}

#[tokio::test]
async fn a_version_is_never_skipped() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "in/rows.csv", "k,d,ts\n1,1,1000\n1,0,2000\n");
    let columns = "d INT, v AS 10 / d, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('type' = 'files', 'url' = 'in', 'value.on_error' = 'skip');";
    let script = format!(
        "CREATE TABLE t (k INT, {columns} CREATE TABLE u (k INT PRIMARY KEY, {columns}
         SELECT u.v FROM t JOIN u FOR SYSTEM_TIME AS OF t.ts ON t.k = u.k"
    );
    assert_says(&result_of(Session::new().base(folder.path()), &script).await.unwrap_err(), &["zero"]);
}

#[tokio::test]
async fn a_backfill_waits_for_the_slower_one_that_it_is_joined_to() {
    let folder = tempfile::tempdir().unwrap();
    let rows = (0..200_000).map(|row| format!("{row},{}\n", row * 1000));
    write(folder.path(), "in/rows.csv", format!("k,ts\n{}", String::from_iter(rows)));
    let table = "(k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('type' = 'files', 'url' = 'in', 'time_ordered' = 'true'";
    let script = format!(
        "SET 'execution.runtime-mode' = 'streaming'; CREATE TABLE fast {table}); CREATE TABLE slow {table}, 'rate' = '50000 records/s');
         SELECT fast.k FROM fast JOIN slow ON fast.k = slow.k AND fast.ts = slow.ts WHERE fast.k % 100 = 0 AND slow.k % 100 = 0"
    );
    let query = Session::new().base(folder.path()).query(&script).unwrap();
    let (mut stream, mut joined, mut waiting) = (query.stream().start().await.unwrap(), 0, Vec::new());
    while let Some(lines) = next_lines(&mut stream).await.unwrap() {
        joined += 100 * lines.len() as u64;
        waiting.push(query.progress().records().saturating_sub(2 * joined));
    }
    assert!(
        joined == 200_000 && waiting.len() > 5 && waiting.iter().all(|rows| *rows < 70_000),
        "{joined} {waiting:?}"
    );
}
