//! The Nexmark queries, from an archive into the live topic, against DuckDB.

mod events;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use hybrid_source_sql::{Changelog, Session};
use hybrid_source_testkit::kafka::{Broker, Record, Topic};
use serde_json::Value;

use crate::support::*;

const PARTITIONS: i32 = 2;
const ROWS: i64 = 16_000;
const ARCHIVED: i64 = 10_000;
/// The last query's result grows with the square of a person's events.
const FEW_ROWS: i64 = 600;

const DUCKDB: &str = r#"
import duckdb, json, sys
duckdb.sql("CREATE TABLE events AS FROM read_json('all.json', sample_size = -1)")
for view in ["person", "auction", "bid"]:
    duckdb.sql(f"CREATE VIEW {view} AS SELECT * REPLACE (dateTime::TIMESTAMP AS dateTime) FROM (SELECT unnest({view}) FROM events e WHERE e.{view} IS NOT NULL)")
duckdb.sql("CREATE MACRO date_format(t, p) AS strftime(t, CASE p WHEN 'HH:mm' THEN '%H:%M' ELSE '%Y-%m-%d' END)")
duckdb.sql("CREATE MACRO split_index(s, d, n) AS split_part(s, d, n + 1)")
plain = lambda cell: cell.isoformat(timespec="milliseconds") + "Z" if hasattr(cell, "isoformat") else str(cell)
for row in duckdb.sql(sys.argv[1]).fetchall(): print(json.dumps([plain(cell) for cell in row]))
"#;

/// The topic has lost the first half of what the archive holds.
fn history(folder: &Path, rows: i64) -> Topic {
    let (topic, archived, mut all) = (Broker::real().topic("events", PARTITIONS), rows * ARCHIVED / ROWS, Vec::new());
    for partition in 0..PARTITIONS {
        let own: Vec<_> =
            (0..rows).map(|offset| events::event(offset * i64::from(PARTITIONS) + i64::from(partition))).collect();
        let name = format!("lake/partition={partition}/{}+{partition}+0000000000.json", topic.name());
        write(folder, &name, own[..archived as usize].join("\n"));
        topic.produce(own.iter().map(|event| Record::new(partition, event.as_str())));
        topic.delete_records_before(partition, archived / 2);
        all.extend(own);
    }
    write(folder, "all.json", all.join("\n"));
    write(
        folder,
        "side/rows.csv",
        (0..2000).fold("key,value\n".to_owned(), |text, key| text + &format!("{key},row {key}\n")),
    );
    topic
}

fn duckdb(folder: &Path, query: &str) -> Vec<Vec<String>> {
    let python = std::env::var("HYBRID_TEST_PYTHON").unwrap_or("python3".into());
    let output =
        Command::new(python).args(["-c", DUCKDB, &query.replace('`', "\"")]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    parse_lines(&output.stdout).into_iter().map(|row| serde_json::from_value(row).unwrap()).collect()
}

fn tables(topic: &Topic, stop: &str) -> String {
    format!(
        "CREATE TABLE events ({}) WITH ('sources' = 'history, live', 'history.type' = 'archive', 'history.url' = 'lake',
           'history.layout' = 'confluent', 'live.type' = 'kafka', 'live.brokers' = '{}', 'live.topics' = '{}' {stop});
         CREATE TABLE side_input (`key` BIGINT, `value` STRING) WITH ('type' = 'files', 'url' = 'side');
         {};",
        events::COLUMNS,
        topic.broker().address(),
        topic.name(),
        events::views().join("; ")
    )
}

/// Windows of processing time differ from run to run, and their sum does not.
fn summed(rows: &[Vec<String>]) -> Vec<Vec<String>> {
    let mut sums = BTreeMap::new();
    rows.iter().for_each(|row| *sums.entry(&row[0]).or_insert(0) += row[1].parse::<i64>().unwrap());
    sums.into_iter().map(|(key, sum)| vec![key.clone(), sum.to_string()]).collect()
}

#[tokio::test]
#[ignore = "needs Kafka, and DuckDB in $HYBRID_TEST_PYTHON"]
async fn each_query_runs_from_the_archive_into_the_topic_and_gives_duckdbs_answer() {
    let worlds = [ROWS, FEW_ROWS].map(|rows| {
        let folder = tempfile::tempdir().unwrap();
        (history(folder.path(), rows), folder)
    });
    assert_eq!(events::queries().len(), 22);
    for (name, ours, duckdbs) in events::queries() {
        let (topic, folder) = &worlds[usize::from(name == "q23")];
        let plan = |script: String| Session::new().base(folder.path()).query(&script).expect(name);
        assert!(plan(tables(topic, "") + ours).explain().contains("runs continuously"), "{name}");
        let query = plan(format!(
            "SET 'execution.runtime-mode' = 'streaming'; {} {ours}",
            tables(topic, ", 'live.stop' = 'latest'")
        ));
        let rows = applied(&changes_of(&query).await.expect(name), Changelog::Retract, query.key().as_deref());
        let text = |cell: &Value| cell.as_str().map_or(cell.to_string(), str::to_owned);
        let mut rows: Vec<Vec<_>> =
            rows.iter().map(|row| row.as_object().unwrap().values().map(text).collect()).collect();
        if name == "q12" {
            rows = summed(&rows);
        }
        let mut expected = duckdb(folder.path(), duckdbs);
        if name == "q1" {
            // JSON's parser has dropped a decimal's last zeros.
            rows.iter_mut()
                .chain(&mut expected)
                .for_each(|row| row[2] = format!("{:.3}", row[2].parse::<f64>().unwrap()));
        }
        rows.sort();
        expected.sort();
        let difference = rows.iter().zip(&expected).find(|(ours, duckdbs)| ours != duckdbs);
        assert!(
            rows == expected && rows.len() > 1,
            "{name}: {} rows and not {}: {difference:?}",
            rows.len(),
            expected.len()
        );
    }
}
