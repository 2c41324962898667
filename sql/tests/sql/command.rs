//! The `hybrid-sql` command, on files and on the embedded broker.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use hybrid_source_sql::{Changelog, Session, Statement};
use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::support::*;

const TABLE: &str = "CREATE TABLE t (k STRING, n INT) WITH ('type' = 'files', 'url' = 'in');\n";

fn project(script: &str) -> TempDir {
    let folder = tempdir().unwrap();
    write(folder.path(), "in/a.csv", "k,n\na,1\nb\u{1b}[2J,2\na,3\n");
    write(folder.path(), "q.sql", format!("{TABLE}{script}"));
    folder
}

#[test]
fn a_pipe_gets_a_line_for_each_change_and_a_finished_query_adds_nothing() {
    let folder = project("SELECT k, SUM(n) AS total FROM t WHERE k = 'a' GROUP BY k");
    let lines = run(folder.path(), "q.sql --checkpoint state --changelog upsert", 0, &[]);
    assert_eq!(String::from_utf8(lines).unwrap(), "{\"op\":\"+I\",\"row\":{\"k\":\"a\",\"total\":4}}\n");
    assert_eq!(run(folder.path(), "q.sql --checkpoint state", 0, &[]), b"");
    run(folder.path(), "q.sql --changelog append", 2, &["q.sql", "rows change"]);
    write(folder.path(), "q.sql", format!("{TABLE}SELECT k FROM t"));
    run(folder.path(), "q.sql --checkpoint state", 1, &["another job"]);
    run(folder.path(), "none.sql", 2, &["none.sql"]);

    let sorted = format!("{TABLE}SELECT k FROM t ORDER BY k");
    write(folder.path(), "q.sql", &sorted);
    assert_eq!(parse_lines(&run(folder.path(), "q.sql --checkpoint batch", 0, &[])).len(), 3);
    assert_eq!(run(folder.path(), "q.sql --checkpoint batch", 0, &["has had the query's result"]), b"");
    write(folder.path(), "q.sql", sorted.replace("'in'", "'in/a.csv'"));
    run(folder.path(), "q.sql --checkpoint batch", 1, &["another job"]);
}

#[test]
fn a_script_may_have_a_bom_crlf_or_utf16_and_its_paths_start_from_its_folder() {
    let (folder, script) = (
        project(""),
        format!("\u{feff}{TABLE}/* all */ select count(*) as n from t where n > 0 group by true;;")
            .replace('\n', "\r\n"),
    );
    for bytes in [script.clone().into_bytes(), script.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        write(folder.path(), "q.sql", bytes);
        assert_eq!(briefs(&parse_lines(&run(&folder.path().join("in"), "../q.sql", 0, &[]))), ["+I 3"]);
    }
}

#[test]
fn a_terminal_gets_a_table_in_which_text_cannot_move_the_cursor() {
    let folder = project("SELECT k, SUM(n) AS total FROM t GROUP BY k");
    let mut terminal = Command::new("script");
    terminal.args(["-qec", "\"$PROGRAM\" q.sql", "/dev/null"]).env("PROGRAM", env!("CARGO_BIN_EXE_hybrid-sql"));
    let shown = String::from_utf8(terminal.current_dir(&folder).output().unwrap().stdout).unwrap();
    let table = "k          | total\r\n-----------+------\r\na          | 4\r\nb\\u{1b}[2J | 2\r\n";
    assert!(shown.ends_with(table), "{shown:?}");
}

#[test]
fn files_take_appends_as_a_plain_table_and_changes_with_their_op() {
    for format in ["parquet", "jsonl"] {
        let options = format!("'type' = 'files', 'format' = '{format}', 'url'");
        let folder = project(&format!(
            "CREATE TABLE copy (n BIGINT, k STRING, missing DATE) WITH ({options} = 'copy');
             CREATE TABLE sums (k STRING, n INT) WITH ({options} = 'sums', 'changelog' = 'retract');
             CREATE TABLE changes (op STRING, k STRING, n INT) WITH ({options} = 'sums');
             INSERT INTO copy (k, n) SELECT * FROM t WHERE k = 'a';
             INSERT INTO sums SELECT k, SUM(n) FROM copy GROUP BY k;
             SELECT * FROM copy; SELECT * FROM changes"
        ));
        assert_eq!(
            briefs(&parse_lines(&run(folder.path(), "q.sql", 0, &[]))),
            ["+I 1 a null", "+I 3 a null", "+I +I a 4"]
        );
        run(folder.path(), "q.sql --checkpoint state", 2, &["several queries"]);
    }
}

#[test]
fn an_archive_tells_records_apart_by_fields_that_the_query_does_not_use() {
    let folder = tempdir().unwrap();
    let file = |first: i64, ids: [i64; 3]| {
        let rows = ids.map(|id| json!({"k": "a", "id": id}).to_string()).join("\n");
        write(folder.path(), &format!("lake/partition=0/t+0+{first:010}.json"), rows);
    };
    let table = "CREATE TABLE t (k STRING, id INT) WITH ('type' = 'archive', 'url' = 'lake', 'layout' = 'confluent')";
    write(folder.path(), "q.sql", format!("{table}; SELECT COUNT(k) FROM t"));
    file(0, [0, 1, 2]);
    file(2, [2, 3, 4]);
    assert_eq!(parse_lines(&run(folder.path(), "q.sql", 0, &[])).pop().unwrap()["row"], json!({"COUNT(k)": 5}));
    file(2, [7, 3, 4]);
    run(folder.path(), "q.sql", 3, &["t/0"]);
    write(folder.path(), "q.sql", format!("{}; SELECT COUNT(k) FROM t", table.replace("id INT", "id BOOLEAN")));
    run(folder.path(), "q.sql", 3, &["t/0"]);
    write(folder.path(), "q.sql", format!("{}; SELECT COUNT(k) FROM t", table.replace(", id INT", "")));
    run(folder.path(), "q.sql", 3, &["t/0"]);
}

#[test]
fn a_gap_exits_3_and_a_signal_takes_a_last_checkpoint() {
    let (topic, folder) = (Broker::embedded().topic("t", 1), tempdir().unwrap());
    topic.produce([Record::new(0, r#"{"k":"a"}"#)]);
    let script = |start: &str| {
        let options = format!(
            "'type' = 'kafka', 'brokers' = '{}', 'topics' = '{}'{start}",
            topic.broker().address(),
            topic.name()
        );
        write(
            folder.path(),
            "q.sql",
            format!("CREATE TABLE t (k STRING) WITH ({options}); SELECT k, COUNT(*) FROM t GROUP BY k"),
        );
    };
    script("");
    for expected in ["+I a 1", "+U a 2"] {
        let mut running = command(folder.path(), "q.sql --checkpoint state --changelog upsert").spawn().unwrap();
        let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
        assert_eq!(brief(&lines.next().unwrap().unwrap().parse().unwrap()), expected);
        assert!(Command::new("sh").args(["-c", &format!("kill {}", running.id())]).status().unwrap().success());
        assert_eq!(running.wait().unwrap().code(), Some(0));
        topic.produce([Record::new(0, r#"{"k":"a"}"#)]);
    }
    // The embedded broker keeps only the last 5 MiB.
    topic.produce((0..20).map(|_| {
        Record::new(
            0,
            json!({"k": String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(500_000))}).to_string(),
        )
    }));
    run(folder.path(), "q.sql --checkpoint state", 3, &["would lose offsets 2"]);
}

#[test]
fn a_query_serves_the_same_metrics_as_a_job() {
    let folder = project("");
    let watched = TABLE.replace("'url'", "'watch' = '1s', 'url'");
    write(folder.path(), "q.sql", format!("{watched}SELECT n FROM t"));
    let mut running = command(folder.path(), "q.sql --listen 127.0.0.1:0").spawn().unwrap();
    let mut log = BufReader::new(running.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = log.find_map(|line| Some(line.split_once("http://")?.1.split('/').next()?.to_owned())).unwrap();
    let mut printed = BufReader::new(running.stdout.take().unwrap()).lines();
    printed.next().unwrap().unwrap();

    let (mut connection, mut metrics) = (TcpStream::connect(&address).unwrap(), String::new());
    write!(connection, "GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    connection.read_to_string(&mut metrics).unwrap();
    running.kill().unwrap();
    running.wait().unwrap();
    assert!(metrics.contains("\nhybrid_records_total 3\n"), "{metrics}");
}

#[tokio::test]
async fn every_statement_in_the_manual_runs() {
    let (broker, folder) = (Broker::embedded(), tempdir().unwrap());
    let click = |id: i64| json!({"user": "u7", "url": "/a/b", "cTime": 1_767_225_600_000 + id * 1000}).to_string();
    broker.topic_named("clicks", 1).produce((0..9).map(|id| Record::new(0, click(id))));
    let counts = broker.topic_named("counts", 1);
    for first in [0, 3] {
        let name = format!("lake/clicks/partition=0/clicks+0+{first:010}.json");
        write(folder.path(), &name, (first..first + 3).map(|id| click(id) + "\n").collect::<String>());
    }
    let manual =
        include_str!("../../../docs/sql.md").split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next());
    broker
        .topic_named("accounts", 1)
        .produce([Record::new(0, r#"{"user":"u7","plan":"free"}"#).key(r#"{"user":"u7"}"#).timestamp(1)]);
    let script = format!("SET 'execution.runtime-mode' = 'streaming'; {}", String::from_iter(manual))
        .replace("127.0.0.1:9092", broker.address())
        .replace("'live.type'", "'live.stop' = 'latest', 'live.type'");
    let statements = Session::new().base(folder.path()).plan(&script).unwrap();
    assert_eq!(statements.len(), 13);
    for statement in statements {
        let Statement::Run(query) = statement else { continue };
        assert!(query.explain().contains("runs continuously"), "{}", query.explain());
        match query.is_insert() {
            true => query.insert().await.unwrap(),
            false => assert!(!applied(&changes_of(&query).await.unwrap(), Changelog::Retract, None).is_empty()),
        }
        assert!(query.progress().records() > 0);
    }
    let last = counts.read_all().pop().unwrap().record;
    assert_eq!(
        (last.key.unwrap(), last.value.unwrap()),
        (br#"{"user":"u7"}"#.into(), br#"{"user":"u7","cnt":9}"#.into())
    );
    assert!(folder.path().join("pages/date=2026-01-01").is_dir());
}
