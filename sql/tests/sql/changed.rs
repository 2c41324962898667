//! A query that is changed between two runs.

use hybrid_source::{ErrorKind, Result};
use hybrid_source_sql::{Changelog, Session};
use serde_json::{Value, json};

use crate::log::Log;
use crate::support::*;

const COLUMNS: &str = "u STRING, x INT, y INT";
const SUMS: &str = "SELECT u, SUM(x / y) AS s FROM t GROUP BY u";

/// The first query reads two rows, and the second one more. The result is all their changes.
async fn changed(first: &str, columns: &str, second: &str, last: Value) -> Result<Vec<Value>> {
    let rows = json!([{"u": "a", "x": 10, "y": 2}, {"u": "b", "x": 9, "y": 9}]);
    let mut stream = Log::rows(rows.clone()).endless().session(COLUMNS).query(first)?.stream().start().await?;
    let mut lines = Vec::new();
    while !briefs(&lines).iter().any(|line| line.contains(" b")) {
        lines.extend(next_lines(&mut stream).await?.unwrap());
    }
    let log = Log::rows(rows);
    log.append(last);
    let mut resumed = log.session(columns).query(second)?.stream().restore(stream.snapshot()?).start().await?;
    Ok([lines, rest_of(&mut resumed).await?].concat())
}

#[tokio::test]
async fn a_mended_expression_an_alias_and_an_unused_column_keep_the_state() {
    let poison = json!({"u": "a", "x": 1, "y": 0});
    assert_says(&changed(SUMS, COLUMNS, SUMS, poison.clone()).await.unwrap_err(), &["offset 2", "zero"]);
    let mended = [
        "SELECT u, SUM(x / NULLIF(y, 0)) AS s FROM t GROUP BY u",
        "SELECT own.u AS who, SUM(CASE WHEN y <> 0 THEN x / y END) AS total FROM t AS own GROUP BY u",
        "SELECT u, SUM(IF(y = 0, NULL, CAST(x AS BIGINT) / y)) AS s FROM t GROUP BY u",
        "SET 'table.exec.state.accept-changes' = 'true'; SELECT u, SUM(x / y) AS s FROM t WHERE y > 0 GROUP BY u",
    ];
    for text in mended {
        let lines = changed(SUMS, "other DOUBLE, u STRING, x INT, y INT", text, poison.clone()).await.expect(text);
        assert_eq!(briefs(&lines), ["+I a 5", "+I b 1"], "{text}");
    }
}

#[tokio::test]
async fn a_change_of_meaning_is_refused() {
    let others = [
        "SELECT u, SUM(IF(y = 0, 100, x / y)) AS s FROM t GROUP BY u",
        "SELECT u, SUM(y / x) AS s FROM t GROUP BY u",
        "SELECT u, SUM(x / NULLIF(y, 2)) AS s FROM t GROUP BY u",
        "SELECT u, SUM(CASE WHEN y <> 0 THEN x / y ELSE 7 END) AS s FROM t GROUP BY u",
        "SELECT u, SUM(x / y) AS s FROM t WHERE x > 9 GROUP BY u",
        "SELECT UPPER(u), SUM(x / y) AS s FROM t GROUP BY UPPER(u)",
        "SELECT u, CAST(SUM(x / y) AS STRING) AS s FROM t GROUP BY u",
        "SELECT u, MAX(x / y) AS s FROM t GROUP BY u",
    ];
    for text in others {
        let error = changed(SUMS, COLUMNS, text, json!({})).await.expect_err(text);
        assert_eq!(error.kind(), ErrorKind::Checkpoint, "{text}: {error}");
    }
}

#[tokio::test]
async fn another_having_first_gives_the_changes_to_its_result() {
    let last = json!({"u": "c", "x": 8, "y": 2});
    let lines = changed(&format!("{SUMS} HAVING s < 5"), COLUMNS, &format!("{SUMS} HAVING s > 1"), last).await.unwrap();
    assert_eq!(applied(&lines, Changelog::Retract, Some(&[0])), [json!({"u": "a", "s": 5}), json!({"u": "c", "s": 4})]);
}

#[tokio::test]
async fn a_guard_is_no_mend_for_a_division_that_never_failed() {
    let [first, second] =
        ["y", "NULLIF(y, 0)"].map(|divisor| format!("SELECT u, COUNT(1e0 / {divisor}) FROM t GROUP BY u"));
    assert_says(&changed(&first, COLUMNS, &second, json!({})).await.unwrap_err(), &["would mean something else"]);
}

#[tokio::test]
async fn another_table_another_time_and_a_mend_of_skipped_changes_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let table = |name: &str, more: &str| {
        write(folder.path(), &format!("{name}/rows.csv"), "k,n,ts\n1,0,1000\n");
        format!(
            "CREATE TABLE {name} (k INT {more}, n INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
             WITH ('type' = 'files', 'url' = '{name}', 'value.on_error' = 'skip');"
        )
    };
    let tables = format!(
        "SET 'execution.runtime-mode' = 'streaming'; {}{}{}",
        table("x", ""),
        table("y", ""),
        table("u", "PRIMARY KEY")
    );
    let windows = "TABLE(TUMBLE(TABLE x, DESCRIPTOR(ts), INTERVAL '1' DAY))";
    let cases = [
        ("SELECT c.n FROM x a JOIN y b ON a.k = b.k JOIN x c ON a.k = c.k".into(), "x c", "y c"),
        ("SELECT COUNT(*), SUM(k / n) FROM u".into(), "/ n", "/ NULLIF(n, 0)"),
        (
            format!(
                "SELECT window_start, window_end FROM {windows} w JOIN u FOR SYSTEM_TIME AS OF w.window_start ON w.k = u.k"
            ),
            "w.window_start",
            "w.window_end",
        ),
    ];
    for (text, old, new) in cases {
        let plan = |text: &str| Session::new().base(folder.path()).query(&format!("{tables} {text}")).unwrap();
        let mut stream = plan(&text).stream().start().await.unwrap();
        rest_of(&mut stream).await.unwrap();
        let resumed = plan(&text.replace(old, new)).stream().restore(stream.snapshot().unwrap()).start().await;
        assert_says(&resumed.err().expect(&text), &["would mean something else"]);
    }
}
