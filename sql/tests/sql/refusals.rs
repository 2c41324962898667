//! What a wrong script says.

use hybrid_source::ErrorKind;
use hybrid_source_sql::{Changelog, Session, Statement};

use crate::support::assert_says;

const KAFKA: &str = "'type' = 'kafka', 'brokers' = '127.0.0.1:1', 'topics' = 't', 'options.sasl.password' = 'hunter2'";
const TIME: &str = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts";

#[test]
fn a_wrong_script_names_the_place_and_no_secret() {
    let table = |columns: &str, options: &str| format!("CREATE TABLE t ({columns}) WITH ({options});\n");
    let over = |query: &str| table(&format!("k STRING, n BIGINT, {TIME}"), KAFKA) + query;
    let with = |options: &str| table("k STRING", options) + "SELECT * FROM t";
    let into = |columns: &str, options: &str, query: &str| {
        over(&format!("CREATE TABLE o ({columns}) WITH ({options}); INSERT INTO o {query}"))
    };
    let (files, counts) = ("'type' = 'files', 'url' = 'o'", "SELECT k, COUNT(*) FROM t GROUP BY k");
    let doubled: String = (0..20)
        .map(|n| format!("CREATE VIEW v{} AS SELECT * FROM v{n} UNION ALL SELECT * FROM v{n};", n + 1))
        .collect();
    let cases: Vec<(String, &[&str])> = vec![
        (over("SELECT k,\n  FROM t"), &["line 3, column"]),
        (over("SELECT (n FROM t"), &["line 2, column 11", "expected )"]),
        (over("SELECT k FROM t WHERE"), &["line 2, column 22"]),
        (over("SELECT 'open FROM t"), &["line 2, column 8"]),
        (over("DROP TABLE t"), &["line 2, column 1", "CREATE TABLE"]),
        (over("SELECT K FROM t"), &["line 2", "t.k"]),
        (over("SELECT `$tumble`(ts, 0, 0) FROM t"), &["cannot begin with `$`"]),
        (over("SELECT k FROM t TABLESAMPLE (0 PERCENT)"), &["TABLESAMPLE"]),
        (over("SELECT * FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts)))"), &["not a window"]),
        (into("a ARRAY<INT>", files, "SELECT ARRAY[1.9] FROM t"), &["CAST"]),
        (into("x FLOAT", files, "SELECT 1e300 FROM t"), &["CAST"]),
        (over("SELECT k FROM T"), &["no table or view `T`", "there are t"]),
        (over("SELECT k,\n RANK() OVER (ORDER BY n) FROM t"), &["near line 3, column 24", "OVER"]),
        (over("SELECT k FROM t /*+ BROADCAST(t) */"), &["line 2, column 17", "hint"]),
        (over("SELECT k FROM t EXCEPT ALL SELECT k FROM t"), &["EXCEPT ALL"]),
        (over("SELECT * FROM t NATURAL JOIN t AS u"), &["write the joins with ON"]),
        (
            table("k INT PRIMARY KEY, ts TIMESTAMP(6), WATERMARK FOR ts AS ts", KAFKA)
                + "SELECT 1 FROM t JOIN t FOR SYSTEM_TIME AS OF t.ts AS u ON t.k = u.k",
            &["TIMESTAMP(3)"],
        ),
        (over("SELECT k INTO u FROM t"), &["INSERT INTO"]),
        (over("SELECT * FROM '/etc/passwd'"), &["no table or view"]),
        (over("CREATE VIEW v AS SELECT * FROM v"), &["no table or view `v`"]),
        (over("CREATE VIEW t AS SELECT 1"), &["already"]),
        (over("SELECT COUNT(*) FROM t GROUP BY TUMBLE(n, INTERVAL '1' DAY)"), &["TIMESTAMP"]),
        (over("SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' MONTH)"), &["milliseconds to weeks"]),
        (over("SELECT COUNT(*) FROM t GROUP BY TUMBLE(ts, INTERVAL '0' DAY)"), &["above 0"]),
        (over("SELECT COUNT(*) FROM t GROUP BY HOP(ts, INTERVAL '1' SECOND, INTERVAL '1' DAY)"), &["1000 windows"]),
        (
            over("SELECT TUMBLE_END(ts, INTERVAL '2' DAY) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' DAY)"),
            &["arguments of the window"],
        ),
        (
            over("SELECT * FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY))"),
            &["HOP takes TIMECOL, SLIDE, SIZE"],
        ),
        (
            over(
                "SELECT MAX(window_end) FROM TABLE(SESSION(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)) GROUP BY window_start",
            ),
            &["bounds of a SESSION"],
        ),
        (over("SELECT k, COUNT(*) FROM t GROUP BY ROLLUP (k)"), &["ROLLUP"]),
        (over(&format!("SELECT {}1{} FROM t", "(".repeat(999), ")".repeat(999))), &["nested"]),
        (over(&format!("SELECT 1{} FROM t", "+n".repeat(9900))), &["128 levels"]),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(6000)), &["64 SELECTs"]),
        (over(&format!("SELECT 1{} FROM t", "+n".repeat(99_999))), &["20000 tokens"]),
        (over(&format!("CREATE VIEW v0 AS SELECT k FROM t; {doubled}")), &["256 times"]),
        (" ".repeat(5 << 20), &["4 MiB"]),
        ("SET 'table.exec.state.ttl' = 'soon'".into(), &["a duration"]),
        ("SET 'ttl' = '1h'".into(), &["table.exec.state.ttl"]),
        (table("k WORD", KAFKA), &["line 1, column 19", "STRING"]),
        (table(&format!("k {}INT", "ARRAY<".repeat(99)), KAFKA), &["32 levels"]),
        (table("k INT, k INT", KAFKA), &["column 24", "already"]),
        (table("k INT METADATA", KAFKA), &["no metadata `k`"]),
        (table("k INT, WATERMARK FOR ts AS ts", KAFKA), &["no column `ts`"]),
        (table("ts TIMESTAMP, WATERMARK FOR ts AS ts + INTERVAL '1' DAY", KAFKA), &["less a delay"]),
        (with("'options.sasl.password' 'hunter2'"), &["expected `=`"]),
        (with("'type' = 'kafka' 'options.sasl.password' = 'hunter2'"), &["expected `,` or `)`"]),
        (with("'options.sasl.password' = hunter2"), &["single quotes"]),
        (with("'connector' = 'kafka'"), &["table `t`", "bootstrap.servers"]),
        (with(&format!("{KAFKA}, 'strat' = 'latest'")), &["table `t`: strat is not a known key", "`start`"]),
        (with("'sources' = 'a', 'a.type' = 'files'"), &["table `t`: a: url is missing"]),
        (with("'sources' = 'a', 'type' = 'files'"), &["'a.type'"]),
        (into("k STRING", files, counts), &["takes 1 columns (k), and the query gives 2"]),
        (into("k INT, n INT", files, counts), &["column `k` is int32", "CAST"]),
        (into("k STRING, n INT", files, counts), &["rows change", "'retract'"]),
        (into("k STRING, n INT PRIMARY KEY", KAFKA, counts), &["does not hold the query's key"]),
        (into("k STRING, n INT", &format!("{KAFKA}, 'changelog' = 'append'"), counts), &["rows change"]),
        (into("k STRING", &format!("{files}, 'partition_by' = 'date'"), "SELECT k FROM t"), &["needs a time"]),
    ];
    for (script, parts) in cases {
        let planned = Session::new().plan(&script).and_then(|mut statements| match statements.pop() {
            Some(Statement::Run(query)) => {
                futures::executor::block_on(query.insert()).and(query.changelog(Changelog::Retract).map(drop))
            }
            _ => Ok(()),
        });
        let error = planned.err().unwrap_or_else(|| panic!("accepted: {script}"));
        assert_says(&error, parts);
        assert!(error.kind() == ErrorKind::Config && !error.to_string().contains("hunter2"), "{error:?}");
    }
}
