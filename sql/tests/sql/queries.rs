//! What each kind of query gives.

use hybrid_source_sql::Changelog;
use serde_json::json;

use crate::log::Log;
use crate::support::*;

const CLICKS: &str =
    "`user` STRING, url STRING, cTime TIMESTAMP(3), WATERMARK FOR cTime AS cTime - INTERVAL '5' SECOND";

fn clicks(rows: &[(&str, i64)]) -> Log {
    Log::rows(rows.iter().map(|(user, second)| json!({"user": user, "url": "/", "cTime": second * 1000})).collect())
}

#[tokio::test]
async fn a_count_is_spelled_in_each_encoding() {
    let mut session = clicks(&[("a", 0), ("b", 0), ("a", 0), ("a", 0)]).session(CLICKS);
    let query = session.query("SELECT user, COUNT(url) FROM t GROUP BY user HAVING COUNT(url) < 3").unwrap();
    assert_eq!((query.key(), query.schema().field(1).name().as_str()), (Some(vec![0]), "COUNT(url)"));
    assert_eq!(briefs(&changes_of(&query).await.unwrap()), ["+I a 1", "+I b 1", "-U a 1", "+U a 2", "-D a 2"]);
    let upserts = query.clone().changelog(Changelog::Upsert).unwrap();
    assert_eq!(briefs(&changes_of(&upserts).await.unwrap()), ["+I a 1", "+I b 1", "+U a 2", "-D a 2"]);
    assert_says(&query.changelog(Changelog::Append).err().unwrap(), &["rows change"]);
    let keyless = session.query("SELECT COUNT(url) FROM t GROUP BY user").unwrap();
    assert_says(&keyless.changelog(Changelog::Upsert).err().unwrap(), &["no key"]);
}

#[tokio::test]
async fn a_window_closes_with_the_watermark_and_a_late_row_is_counted() {
    let log = clicks(&[("a", 1), ("a", 14), ("a", 9), ("a", 15), ("a", 8)]).endless();
    let text = "SELECT window_end, COUNT(*) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(cTime), INTERVAL '10' SECONDS)) GROUP BY window_end";
    let query = log.session(CLICKS).query(text).unwrap();
    let mut stream = query.stream().start().await.unwrap();
    assert_eq!(briefs(&next_lines(&mut stream).await.unwrap().unwrap()), ["+I 1970-01-01T00:00:10.000Z 2"]);
    log.append(json!({"cTime": 25_000}));
    assert_eq!(briefs(&next_lines(&mut stream).await.unwrap().unwrap()), ["+I 1970-01-01T00:00:20.000Z 2"]);
    assert_eq!(query.progress().late_rows(), 1);
}

#[tokio::test]
async fn a_row_that_could_belong_to_a_closed_session_is_late() {
    let text = "SELECT user, COUNT(*) FROM t GROUP BY user, SESSION(cTime, INTERVAL '2' SECOND)";
    let query = clicks(&[("a", 0), ("a", 4), ("a", 2), ("b", 12), ("a", 6)]).session(CLICKS).query(text).unwrap();
    assert_eq!(briefs(&changes_of(&query).await.unwrap()), ["+I a 3", "+I b 1"]);
    assert_eq!(query.progress().late_rows(), 1);
}

#[tokio::test]
async fn windows_in_processing_time_close_with_no_further_input() {
    let length = "INTERVAL '0.2' SECOND";
    for (window, each) in [
        (format!("TUMBLE(pt, {length})"), 1),
        (format!("HOP(pt, INTERVAL '0.1' SECOND, {length})"), 2),
        (format!("SESSION(pt, {length})"), 1),
    ] {
        let mut session = clicks(&[("a", 0); 3]).endless().session("`user` STRING, pt AS PROCTIME()");
        let query = session.query(&format!("SELECT COUNT(*) AS n FROM t GROUP BY {window}")).unwrap();
        assert!(
            query.allows(Changelog::Append) && query.explain().contains("in processing time"),
            "{}",
            query.explain()
        );
        let (mut stream, mut counted) = (query.stream().start().await.unwrap(), 0);
        while counted < 3 * each {
            counted += next_lines(&mut stream)
                .await
                .unwrap()
                .unwrap()
                .iter()
                .map(|line| line["row"]["n"].as_i64().unwrap())
                .sum::<i64>();
        }
        assert_eq!((counted, query.progress().late_rows()), (3 * each, 0));
    }
}

#[tokio::test]
async fn a_window_over_a_time_with_no_watermark_updates() {
    let text = "SELECT TUMBLE_END(cTime, INTERVAL '1' DAY), COUNT(*) FROM t GROUP BY TUMBLE(cTime, INTERVAL '1' DAY)";
    let query = clicks(&[("a", 9), ("a", 1)])
        .session("cTime TIMESTAMP(3)")
        .query(text)
        .unwrap()
        .changelog(Changelog::Upsert)
        .unwrap();
    assert_eq!(
        briefs(&changes_of(&query).await.unwrap()),
        ["+I 1970-01-02T00:00:00.000Z 1", "+U 1970-01-02T00:00:00.000Z 2"]
    );
}

#[tokio::test]
async fn a_watermark_may_be_on_metadata_or_on_a_converted_field() {
    let log = Log::rows(json!([{"ms": 1_767_225_600_000_i64, "text": "2026-01-01 00:00:07"}, null]));
    let times = [
        ("ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'", "1970-01-01T00:00:00.000Z"),
        ("ts AS TO_TIMESTAMP_LTZ(ms, 3)", "2026-01-01T00:00:00.000Z"),
        ("ts AS TO_TIMESTAMP(text)", "2026-01-01T00:00:05.000Z"),
    ];
    let text = "SELECT window_start, COUNT(*) FROM TUMBLE(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '5 seconds') \
                GROUP BY window_start";
    for (column, start) in times {
        let query =
            log.session(&format!("ms BIGINT, text STRING, {column}, WATERMARK FOR ts AS ts")).query(text).unwrap();
        assert!(query.allows(Changelog::Append), "{column}");
        assert_eq!(briefs(&changes_of(&query).await.unwrap()), [format!("+I {start} 1")]);
    }
}

#[tokio::test]
async fn columns_come_from_fields_from_metadata_and_from_each_other() {
    let columns = "n SMALLINT NOT NULL COMMENT 'x', m MAP<STRING, ARRAY<INT>>, r ROW<a DATE, b ROW(c TIME)>, twice AS n * 2, \
                   topic STRING METADATA VIRTUAL, o BIGINT METADATA FROM 'offset', `key` STRING METADATA, headers MAP<STRING, STRING> METADATA";
    let log = Log::rows(json!([null, {"n": 4, "m": {"x": [1]}, "r": {"a": "2026-01-05", "b": {"c": "10:00"}}}]));
    let result = result_of(log.session(columns), "SELECT * EXCEPT (r), r.a, r.b.c, m['x'][1] FROM t").await.unwrap();
    assert_eq!(result, json!([[4, {"x": [1]}, 8, "log", 1, "k", {"h": "v"}, "2026-01-05", "10:00:00", 1]]));
}

#[tokio::test]
async fn a_field_that_the_query_does_not_use_is_not_decoded() {
    let session = || Log::rows(json!([{"a": 1, "b": "no number"}, {"b": 2}])).session("a INT, b INT");
    assert_eq!(result_of(session(), "SELECT SUM(a), COUNT(*) FROM t").await.unwrap(), json!([[1, 2]]));
    assert_says(&result_of(session(), "SELECT b FROM t").await.unwrap_err(), &["table `t`", "offset 0", "field `b`"]);
    assert!(session().query("SELECT a FROM t").unwrap().explain().ends_with("Scan t: a"));
}

#[tokio::test]
async fn unnest_keeps_a_row_with_no_items_only_in_a_left_join() {
    let session = || {
        Log::rows(json!([{"id": 1, "items": [{"a": 5, "b": "x"}, null]}, {"id": 2, "items": []}]))
            .session("id INT, items ARRAY<ROW<a INT, b STRING>>")
    };
    let inner = result_of(session(), "SELECT t.id, i.n, s FROM t, UNNEST(t.items) AS i (n, s)").await.unwrap();
    assert_eq!(inner, json!([[1, 5, "x"], [1, null, null]]));
    let outer = result_of(session(), "SELECT id, n FROM t LEFT JOIN UNNEST(items) AS i (n, s) ON TRUE WHERE id = 2")
        .await
        .unwrap();
    assert_eq!(outer, json!([[2, null]]));
}

#[tokio::test]
async fn a_limit_ends_a_query_over_a_table_that_does_not_end() {
    let session = clicks(&[("a", 0), ("b", 0), ("c", 0), ("d", 0)]).endless().session(CLICKS);
    assert_eq!(result_of(session, "SELECT user FROM t LIMIT 2 OFFSET 1").await.unwrap(), json!([["b"], ["c"]]));
}

#[tokio::test]
async fn a_float_that_is_retracted_leaves_no_trace() {
    let log = Log::rows(json!([{"k": 1, "x": 1.0}, {"k": 2, "x": 1e300}, {"k": 3, "x": "NaN"}, {"k": 2}, {"k": 3}]));
    let text = "SELECT SUM(x), MAX(x) FROM (SELECT MAX(x) AS x FROM t GROUP BY k HAVING COUNT(*) = 1)";
    assert_eq!(result_of(log.session("k INT, x DOUBLE"), text).await.unwrap(), json!([[1.0, 1.0]]));
}

#[tokio::test]
async fn overflow_is_an_error_in_both_modes() {
    let session = || {
        Log::of(vec![vec![vec![json!({"n": i64::MAX, "m": i64::MIN}), json!({"n": 1})]]]).session("n BIGINT, m BIGINT")
    };
    let wrapping = [
        "n + 1",
        "m - 1",
        "n * 2",
        "-m",
        "ABS(m)",
        "m / -1",
        "SUM(n)",
        "SUM(DISTINCT n)",
        "CAST(n AS INT)",
        "9223372036854775807 + 1",
        "CAST(n AS DECIMAL(38, 0)) * CAST(12000000000000000000 AS DECIMAL(38, 0))",
    ];
    for mode in ["streaming", "batch"] {
        for expression in wrapping {
            let outcome =
                result_of(session(), &format!("SET 'execution.runtime-mode' = '{mode}'; SELECT {expression} FROM t"))
                    .await;
            let error = outcome.expect_err(expression).to_string().to_lowercase();
            assert!(error.contains("overflow") || error.contains("can't cast"), "{expression}: {error}");
        }
    }
    assert_says(
        &result_of(session(), "SELECT n + 1 FROM t").await.unwrap_err(),
        &["from log/0 offset 0 to log/0 offset 1"],
    );
    let guarded = "SELECT SUM(n + 1) FILTER (WHERE n < 5) FROM t";
    assert_eq!(result_of(session(), guarded).await.unwrap(), json!([[2]]));
}

#[tokio::test]
async fn what_cannot_run_continuously_runs_in_batch_on_tables_that_end() {
    let counts = "(SELECT user, COUNT(*) AS n FROM t GROUP BY user)";
    let cases = [
        (
            format!("SELECT user, RANK() OVER (ORDER BY n) AS r FROM {counts} ORDER BY r"),
            "ORDER BY",
            vec!["+I b 1", "+I a 2"],
        ),
        (format!("SELECT RANK() OVER (ORDER BY n) FROM {counts}"), "OVER", vec!["+I 1", "+I 2"]),
        ("SELECT user FROM t WHERE user = (SELECT MAX(user) FROM t)".into(), "subquery", vec!["+I b"]),
        (format!("SELECT MEDIAN(n + 0e0) FROM {counts}"), "no running form", vec!["+I 1.5"]),
        (format!("SELECT n > RANDOM() FROM {counts}"), "retracted", vec!["+I true", "+I true"]),
        (
            "SELECT COUNT(*) FROM TABLE(SESSION(TABLE t, DESCRIPTOR(cTime), INTERVAL '1' DAY))".into(),
            "SESSION",
            vec!["+I 3"],
        ),
    ];
    for (text, reason, expected) in cases {
        let log = clicks(&[("a", 0), ("b", 0), ("a", 0)]);
        assert_eq!(briefs(&changes_of(&log.session(CLICKS).query(&text).unwrap()).await.unwrap()), expected, "{text}");
        assert_says(
            &log.endless().session(CLICKS).query(&text).err().unwrap(),
            &["cannot run continuously", reason, "for `t`, give its source a stop"],
        );
    }
}

#[tokio::test]
async fn flinks_functions_keep_their_meaning_and_literals_their_text() {
    let text = r"SELECT DATE_FORMAT(cTime, 'yyyy-MM-dd''T''HH:mm:ss.SSS %d'), MOD(7, 2 + 2), IF(user = 'a', 'it''''s \', '$0') FROM t";
    let result = result_of(clicks(&[("a", -1)]).session(CLICKS), text).await.unwrap();
    assert_eq!(result, json!([["1969-12-31T23:59:59.000 %31", 3, r"it''s \"]]));
}

#[tokio::test]
async fn expressions_mean_what_they_do_in_flink() {
    let cases = [
        ("FROM_UNIXTIME(86400, 'yyyy-MM-dd')", json!("1970-01-02")),
        ("TO_DATE('05/01/2026', 'dd/MM/yyyy')", json!("2026-01-05")),
        ("TIMESTAMPDIFF(MINUTE, cTime, TIMESTAMPADD(HOUR, 2, cTime))", json!(120)),
        ("cTime - TIMESTAMP '1970-01-01 01:00:00'", json!("PT61S")),
        ("cTime < TIMESTAMP '9999-12-31 00:00:00'", json!(true)),
        ("HOUR(cTime) + DAYOFWEEK(cTime) * 10", json!(51)),
        ("FLOOR(CAST(cTime AS TIMESTAMP_LTZ(2)) TO HOUR)", json!("1970-01-01T01:00:00.000Z")),
        ("FLOOR(2.5) + LOG(1)", json!(2.0)),
        ("CAST(CAST(12345678901234567.89 AS DECIMAL(20, 2)) AS STRING)", json!("12345678901234567.89")),
        ("REGEXP_REPLACE('a-b-c', '-', '') || CONCAT(user, 1)", json!("abca1")),
        ("CONCAT(user, NULL)", json!(null)),
        ("100 * COUNT(url) / COUNT(*)", json!(100)),
    ];
    for (expression, expected) in cases {
        let result = result_of(clicks(&[("a", 3661)]).session(CLICKS), &format!("SELECT {expression} FROM t")).await;
        assert_eq!(result.unwrap_or_else(|error| panic!("{expression}: {error}")), json!([[expected]]), "{expression}");
    }
}

#[tokio::test]
async fn sessions_of_two_keys_stay_apart_in_both_modes_and_in_a_later_key() {
    let session = || clicks(&[("a", 0), ("b", 0), ("b", 8), ("b", 16), ("a", 20)]).session(CLICKS);
    let bounds = "SESSION_START(cTime, INTERVAL '10' SECOND) AS s, SESSION_END(cTime, INTERVAL '10' SECOND) AS e";
    let sessions =
        format!("SELECT user, COUNT(*) AS n, {bounds} FROM t GROUP BY 1, SESSION(cTime, INTERVAL '10' SECOND)");
    for mode in ["streaming", "batch"] {
        let script = format!("SET 'execution.runtime-mode' = '{mode}'; SELECT user, n FROM ({sessions})");
        assert_eq!(result_of(session(), &script).await.unwrap(), json!([["a", 1], ["a", 1], ["b", 3]]));
    }
    let regrouped = session().query(&format!("SELECT s, e, SUM(n) FROM ({sessions}) GROUP BY s, e")).unwrap();
    assert_eq!(regrouped.key(), Some(vec![0, 1]));
}

#[tokio::test]
async fn a_branch_that_has_reached_its_limit_holds_no_window_open() {
    let text = "SELECT COUNT(*) FROM (SELECT cTime FROM t UNION ALL (SELECT cTime FROM t LIMIT 1)) GROUP BY TUMBLE(cTime, INTERVAL '1' SECOND)";
    let query = clicks(&[("a", 0), ("a", 9)]).endless().session(CLICKS).query(text).unwrap();
    assert_eq!(briefs(&next_lines(&mut query.stream().start().await.unwrap()).await.unwrap().unwrap()), ["+I 2"]);
}

#[tokio::test]
async fn the_column_of_using_comes_first_and_is_that_of_either_side() {
    let rows = Log::rows(json!([{"k": 1, "n": 10}, {"k": 2, "n": 20}, {"k": 3, "n": 30}]));
    let views =
        "CREATE VIEW z AS SELECT n, k FROM t WHERE k < 3; CREATE VIEW a AS SELECT -n AS v, k FROM t WHERE k > 1;";
    let cases = [
        ("SELECT * FROM z JOIN a USING (k)", json!([[2, 20, -20]])),
        ("SELECT * FROM z LEFT JOIN a USING (k)", json!([[1, 10, null], [2, 20, -20]])),
        ("SELECT k, COUNT(*) FROM z RIGHT JOIN a USING (k) WHERE k > 2 GROUP BY k", json!([[3, 1]])),
        ("SELECT k, t.n FROM z FULL JOIN a USING (k) FULL JOIN t USING (k)", json!([[1, 10], [2, 20], [3, 30]])),
        ("SELECT k FROM z LEFT JOIN a USING (k)", json!([[1], [2]])),
    ];
    for (mode, (text, expected)) in
        ["batch", "streaming"].into_iter().flat_map(|mode| cases.iter().map(move |case| (mode, case)))
    {
        let script = format!("SET 'execution.runtime-mode' = '{mode}'; {views} {text}");
        assert_eq!(&result_of(rows.session("k INT, n INT"), &script).await.unwrap(), expected, "{script}");
    }
}

#[tokio::test]
async fn the_last_row_in_processing_time_is_the_last_to_come() {
    let rows = Log::of(vec![vec![(0..5).map(|v| json!({"v": v})).collect()]]);
    let text = "SELECT v FROM (SELECT *, ROW_NUMBER() OVER (ORDER BY p DESC) AS n FROM t) WHERE n = 1";
    assert_eq!(result_of(rows.session("v INT, p AS PROCTIME()"), text).await.unwrap(), json!([[4]]));
}
