//! Checkpoints, the limit on state, and its time to live.

use std::time::Duration;

use hybrid_source::{Checkpoint, ErrorKind};
use hybrid_source_sql::{Changelog, Session};
use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::json;

use crate::functions::with_functions;
use crate::generate::{COLUMNS, partition};
use crate::log::Log;
use crate::relational;
use crate::support::*;

const COUNTS: &str = "SELECT k, COUNT(*) FROM t GROUP BY k";

fn keys(keys: impl IntoIterator<Item = i64>) -> Log {
    Log::rows(keys.into_iter().map(|key| json!({"k": key})).collect())
}

#[tokio::test]
async fn a_checkpoint_is_refused_by_another_query_and_not_by_another_spelling() {
    let mut stream = keys([1, 1]).session("k INT").query(COUNTS).unwrap().stream().start().await.unwrap();
    next_lines(&mut stream).await.unwrap();
    let resume = async |columns, text: &str| {
        let query = keys([1, 1]).session(columns).query(text).unwrap();
        rest_of(&mut query.stream().restore(stream.snapshot().unwrap()).start().await?).await
    };
    let respelled = "SET 'table.exec.state.limit' = '1MB'; select `k`,count(*) -- all\nfrom t group by k;";
    assert_eq!(briefs(&resume("k INT", respelled).await.unwrap()), ["-U 1 1", "+U 1 2"]);
    for (columns, text) in [("k BIGINT", COUNTS), ("k INT", "SELECT k, COUNT(*) FROM t WHERE k > 0 GROUP BY k")] {
        let error = resume(columns, text).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Checkpoint);
        assert_says(&error, &["another job", "GROUP BY k"]);
    }
}

#[tokio::test]
async fn state_past_its_limit_stops_the_query_and_cannot_be_saved() {
    let query =
        keys(0..100).session("k INT").query(&format!("SET 'table.exec.state.limit' = '1kB'; {COUNTS}")).unwrap();
    let mut stream = query.stream().start().await.unwrap();
    assert_says(&rest_of(&mut stream).await.unwrap_err(), &["its limit is 1000", "table.exec.state.ttl"]);
    assert!(stream.snapshot().is_err());
    let sorted = "SET 'table.exec.state.limit' = '100'; SELECT k FROM t ORDER BY k";
    assert_says(&result_of(keys(0..100).session("k INT"), sorted).await.unwrap_err(), &["table.exec.state.limit"]);
}

#[tokio::test]
async fn state_does_not_grow_with_groups_and_windows_that_are_over() {
    let log = Log::rows((0..1500).map(|second| json!({"k": second, "ts": second * 1000})).collect());
    let queries = [
        "SELECT n, COUNT(DISTINCT n), MAX(n) FROM (SELECT COUNT(*) AS n FROM t) GROUP BY n",
        "SELECT COUNT(DISTINCT n) FROM (SELECT COUNT(*) AS n FROM t)",
        "SELECT k, COUNT(DISTINCT k) FROM t GROUP BY k, TUMBLE(ts, INTERVAL '2' SECOND)",
        "SELECT k, COUNT(DISTINCT k) FROM t GROUP BY k, SESSION(ts, INTERVAL '2' SECOND)",
    ];
    for text in queries {
        let session = log.session("k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts");
        result_of(session, &format!("SET 'table.exec.state.limit' = '5kB'; {text}")).await.expect(text);
    }
}

#[tokio::test]
async fn a_group_that_has_expired_keeps_its_result_and_starts_again() {
    let log = keys([1]).endless();
    let query = log.session("k INT").query(&format!("SET 'table.exec.state.ttl' = '50ms'; {COUNTS}")).unwrap();
    let mut stream = query.stream().start().await.unwrap();
    assert_eq!(briefs(&next_lines(&mut stream).await.unwrap().unwrap()), ["+I 1 1"]);
    assert!(query.progress().state_bytes() > 0);
    for _ in 0..600 {
        assert!(tokio::time::timeout(Duration::from_millis(50), next_lines(&mut stream)).await.is_err());
        if query.progress().state_bytes() == 0 {
            break;
        }
    }
    log.append(json!({"k": 1}));
    assert_eq!(briefs(&next_lines(&mut stream).await.unwrap().unwrap()), ["+I 1 1"]);
}

#[tokio::test]
async fn a_query_resumes_at_a_bad_record_with_all_that_came_before() {
    let query = Log::rows(json!([{"k": 1}, {"k": "bad"}])).session("k INT").query(COUNTS).unwrap();
    let mut stream = query.stream().start().await.unwrap();
    assert_eq!(rest_of(&mut stream).await.unwrap_err().kind(), ErrorKind::Data);
    let mended = keys([1, 1]).session("k INT").query(COUNTS).unwrap();
    let mut stream = mended.stream().restore(stream.snapshot().unwrap()).start().await.unwrap();
    assert_eq!(briefs(&rest_of(&mut stream).await.unwrap()), ["-U 1 1", "+U 1 2"]);
}

#[tokio::test]
async fn a_query_whose_windows_were_closed_by_the_end_refuses_more_rows() {
    let broker = Broker::embedded();
    let topic = broker.topic_named("t", 1);
    topic.produce([1, 2].map(|time| Record::new(0, json!({"ts": time}).to_string())));
    let until = |stop: i64| {
        let options =
            format!("'type' = 'kafka', 'brokers' = '{}', 'topics' = 't', 'stop.t.0' = '{stop}'", broker.address());
        let script = format!(
            "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ({options});
             SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' DAY)"
        );
        Session::new().query(&script).unwrap()
    };
    let mut stream = until(1).stream().start().await.unwrap();
    assert_eq!(briefs(&next_lines(&mut stream).await.unwrap().unwrap()), ["+I 1"]);
    let mut resumed = until(2).stream().restore(stream.snapshot().unwrap()).start().await.unwrap();
    assert_says(&rest_of(&mut resumed).await.unwrap_err(), &["closed all its windows"]);
}

/// It has every operator and every accumulator. With `HYBRID_TESTKIT_BLESS=1`, a missing file is written.
#[tokio::test]
async fn the_stored_checkpoint_of_format_version_1_gives_the_same_result() {
    let calls = "COUNT(DISTINCT v) + SUM(v) + MIN(v) AS v, SUM(f) + AVG(f) AS f, SUM(d) AS d, MAX(k) || listed(v) AS k";
    let text = format!(
        "WITH g AS (SELECT {calls} FROM t GROUP BY g, k, b) \
         SELECT * FROM g UNION ALL SELECT {calls} FROM g \
         UNION ALL SELECT {calls} FROM t GROUP BY k, TUMBLE(ts, INTERVAL '20' SECOND) \
         UNION ALL SELECT {calls} FROM t GROUP BY k, SESSION(ts, INTERVAL '3' SECOND) \
         UNION ALL (SELECT v, f, d, k FROM t LIMIT 30)"
    );
    let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/query-v1");
    let is_new = !golden.exists() && std::env::var_os("HYBRID_TESTKIT_BLESS").is_some();
    if is_new {
        let rows: Vec<_> =
            (1..).map(|seed| partition(&mut fastrand::Rng::with_seed(seed))).find(|rows| rows.len() > 10).unwrap();
        write(&golden, "rows.json", json!([rows]).to_string());
    }
    let read = |name| std::fs::read(golden.join(name)).unwrap();
    let query = with_functions(Log::of(serde_json::from_slice(&read("rows.json")).unwrap()).session(COLUMNS))
        .query(&text)
        .unwrap();
    if is_new {
        let (mut stream, mut lines) = (query.stream().start().await.unwrap(), Vec::new());
        while query.progress().records() < 110 {
            lines.extend(next_lines(&mut stream).await.unwrap().unwrap());
        }
        write(&golden, "checkpoint", stream.snapshot().unwrap().to_bytes());
        write(&golden, "given.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    }
    let stored = Checkpoint::from_bytes(&read("checkpoint")).unwrap();
    let accepted = |text: &str| {
        let session = Log::of(serde_json::from_slice(&read("rows.json")).unwrap()).session(COLUMNS);
        let query =
            with_functions(session).query(&format!("SET 'table.exec.state.accept-changes' = 'true'; {text}")).unwrap();
        query.stream().restore(stored.clone()).start()
    };
    assert!(accepted(&text.replace("AVG(f)", "AVG(CAST(f AS DOUBLE))")).await.is_ok());
    assert_says(&accepted(&text.replace("AVG(f)", "AVG(v)")).await.err().unwrap(), &["could not retract"]);
    let rest = rest_of(&mut query.stream().restore(stored).start().await.unwrap()).await.unwrap();
    assert!(rest.len() > 10);
    let whole = applied(&changes_of(&query).await.unwrap(), Changelog::Retract, None);
    assert_eq!(applied(&[parse_lines(&read("given.jsonl")), rest].concat(), Changelog::Retract, None), whole);
}

/// It has every step that version 1 did not. With `HYBRID_TESTKIT_BLESS=1`, a missing folder is written.
#[tokio::test]
async fn the_stored_checkpoints_of_format_version_2_give_the_same_result() {
    let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/query-v2");
    let is_new = !golden.exists() && std::env::var_os("HYBRID_TESTKIT_BLESS").is_some();
    if is_new {
        let mut random = fastrand::Rng::with_seed(2);
        let keyed =
            std::iter::repeat_with(|| relational::keyed_partitions(&mut random)).find(|own| own[0].len() > 8).unwrap();
        write(&golden, "keyed.json", json!(keyed).to_string());
    }
    let read = |name| std::fs::read(golden.join(name)).unwrap();
    let log = |name| Log::of(serde_json::from_slice(&read(name)).unwrap());
    let numbered = |over: &str, from: &str| {
        format!("SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER ({over}) AS n FROM {from}) WHERE n <= 2")
    };
    let parts = [
        "SELECT t.k, u.v FROM t FULL JOIN u ON t.g = u.id".into(),
        "SELECT a.k, b.v FROM t a LEFT JOIN t b ON a.g = b.g AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '3' SECOND"
            .into(),
        "SELECT t.k, u.v FROM t JOIN u FOR SYSTEM_TIME AS OF t.ts ON t.g = u.id".into(),
        numbered("PARTITION BY k ORDER BY v DESC", "t"),
        numbered("PARTITION BY k ORDER BY v", "u"),
        "SELECT LAST_VALUE(k), COUNT(DISTINCT v) + MAX(v) + AVG(v) FROM t GROUP BY g".into(),
        "SELECT listed(v), SUM(v) FROM t GROUP BY k, SESSION(ts, INTERVAL '3' SECOND)".into(),
        // So that some state is in a file of its own.
        "SELECT LEFT(MAX(REPEAT('x' || k, 4000)), 2), COUNT(*) FROM t GROUP BY g, TUMBLE(ts, INTERVAL '1' DAY)".into(),
    ];
    let session = log("keyed.json").beside(log("../query-v1/rows.json").session(COLUMNS), "u", relational::KEYED);
    let query = with_functions(session).query(&parts.join(" UNION ALL ")).unwrap();
    if is_new {
        let (mut stream, mut lines) =
            (query.clone().checkpoints(golden.join("state").as_path()).stream().start().await.unwrap(), Vec::new());
        while query.progress().records() < 45 {
            lines.extend(next_lines(&mut stream).await.unwrap().unwrap());
        }
        stream.checkpoint().await.unwrap();
        write(&golden, "given.jsonl", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    }
    let copy = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(golden.join("state")).unwrap().flatten().filter(|file| file.path().is_file()) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let rest = changes_of(&query.clone().checkpoints(copy.path())).await.unwrap();
    assert!(rest.len() > 10);
    let whole = applied(&changes_of(&query).await.unwrap(), Changelog::Retract, None);
    assert_eq!(applied(&[parse_lines(&read("given.jsonl")), rest].concat(), Changelog::Retract, None), whole);
}

#[test]
fn a_full_disk_under_the_state_stops_the_query_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let rows = (0..60_000).map(|row| format!("{},{row}\n", row % 20_000));
    write(folder.path(), "in/rows.csv", format!("k,v\n{}", String::from_iter(rows)));
    let script =
        "SET 'table.exec.state.memory' = '100kB'; CREATE TABLE t (k INT, v INT) WITH ('type' = 'files', 'url' = 'in');
        SELECT COUNT(*), SUM(total) FROM (SELECT MAX(v) AS total FROM t GROUP BY k)";
    write(folder.path(), "q.sql", script);
    // No file can grow past this, as on a disk with no room.
    let limited = "trap '' XFSZ; ulimit -f 100; exec \"$0\" q.sql --checkpoint state --changelog upsert";
    let mut shell = std::process::Command::new("sh");
    let stopped = shell.args(["-c", limited, env!("CARGO_BIN_EXE_hybrid-sql")]).current_dir(&folder).output().unwrap();
    let said = String::from_utf8_lossy(&stopped.stderr);
    assert!(stopped.status.code() == Some(1) && said.contains("cannot write the query's state in"), "{said}");
    let lines = parse_lines(&run(folder.path(), "q.sql --checkpoint state --changelog upsert", 0, &[]));
    assert!(briefs(&lines).last().unwrap().ends_with(" 20000 999990000"));
}

/// Its literals were a `BIGINT` or a `DOUBLE`, and it averaged whole numbers as doubles.
#[tokio::test]
async fn state_of_format_version_1_is_converted_to_todays_types() {
    let calls = "AVG(v) AS a, AVG(DISTINCT g) AS b, SUM(d * 1.5) AS c, MAX(g + 1) AS e, MIN(v * 0.25) AS f, COUNT(DISTINCT g % 2) AS h";
    let text = format!(
        "SELECT g * 2 AS k, {calls} FROM t GROUP BY g * 2, TUMBLE(ts, INTERVAL '1' DAY) \
         UNION ALL SELECT g * 2 AS k, {calls} FROM t GROUP BY g * 2, SESSION(ts, INTERVAL '1' DAY)"
    );
    let log = Log::of(serde_json::from_slice(include_bytes!("../golden/query-v1/rows.json")).unwrap());
    let query = log.session(COLUMNS).query(&text).unwrap();
    let stored = Checkpoint::from_bytes(include_bytes!("../golden/query-v1/checkpoint-of-old-types")).unwrap();
    let resumed = rest_of(&mut query.stream().restore(stored).start().await.unwrap()).await.unwrap();
    let read = query.progress().records();
    let whole = changes_of(&query).await.unwrap();
    assert!(read + 30 < query.progress().records() - read && whole.len() > 8);
    assert_eq!(applied(&resumed, Changelog::Append, None), applied(&whole, Changelog::Append, None));
}
