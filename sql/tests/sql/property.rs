//! Random queries over random rows, restored at random points, against plain DataFusion.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionConfig, SessionContext};
use fastrand::Rng;
use hybrid_source::Checkpoint;
use hybrid_source_connectors::{RecordSchema, RecordsBuilder, ValueOptions};
use hybrid_source_sql::{Changelog, Query, Session};
use serde_json::Value;

use crate::generate::{COLUMNS, partition, relation};
use crate::log::Log;
use crate::relational;
use crate::support::*;

async fn oracle(tables: &[(&str, Vec<&Value>)], query: &str) -> Vec<Value> {
    let types = [
        ("id", DataType::Int32),
        ("until", DataType::Timestamp(TimeUnit::Millisecond, None)),
        ("k", DataType::Utf8),
        ("g", DataType::Int32),
        ("v", DataType::Int64),
        ("f", DataType::Float64),
        ("d", DataType::Decimal128(10, 2)),
        ("b", DataType::Boolean),
        ("tags", DataType::new_list(DataType::Int64, true)),
        ("ts", DataType::Timestamp(TimeUnit::Millisecond, None)),
    ];
    // This shortcut of DataFusion's fails on some aggregates of aggregates.
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| rule.name() != "aggregate_statistics");
    let state = SessionStateBuilder::new().with_config(SessionConfig::new().with_target_partitions(1));
    let context =
        SessionContext::new_with_state(state.with_default_features().with_physical_optimizer_rules(rules).build());
    for (name, rows) in tables {
        let fields = types.clone().map(|(name, kind)| Field::new(name, kind, true));
        let schema = Arc::new(Schema::new(fields[if *name == "t" { 2 } else { 0 }..].to_vec()));
        let text: String = rows.iter().map(ToString::to_string).collect();
        let batches = datafusion::arrow::json::ReaderBuilder::new(schema.clone()).build(text.as_bytes()).unwrap();
        let table = MemTable::try_new(schema, vec![batches.map(Result::unwrap).collect()]).unwrap();
        context.register_table(*name, Arc::new(table)).unwrap();
    }
    let result = async { context.sql(query).await?.collect().await }.await;
    result.unwrap_or_else(|error| panic!("{query}\n{error}")).iter().flat_map(objects).collect()
}

fn objects(rows: &RecordBatch) -> Vec<Value> {
    let (fields, mut schema) = (rows.schema_ref().fields().iter(), RecordSchema::default());
    let value = fields.fold(ValueOptions::json(), |value, field| {
        value.field(field.name(), ValueOptions::type_name(field.data_type()))
    });
    schema.declare(&value).unwrap();
    parse_lines(RecordsBuilder::new(&schema).unwrap().of_columns(rows).unwrap().value_bytes().value_data())
}

/// With a float's last digits left out.
fn comparable(rows: Vec<Value>) -> Vec<String> {
    let cell = |cell: &Value| {
        cell.as_f64().filter(|_| cell.is_f64()).map_or(cell.to_string(), |number| format!("{:.6}", number + 1e-9))
    };
    let mut rows: Vec<_> =
        rows.iter().map(|row| row.as_object().unwrap().values().map(cell).collect::<Vec<_>>().join(" ")).collect();
    rows.sort();
    rows
}

/// Other threads, and at times so little memory that all state is read from files.
fn settings(random: &mut Rng) -> String {
    let memory = random.choice(["1", "2kB", "100MB"]).unwrap();
    format!("SET 'parallelism.default' = '{}'; SET 'table.exec.state.memory' = '{memory}';", random.u8(1..5))
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("HYBRID_SQL_SEEDS").unwrap_or("0..120".into());
    seeds.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap()).unwrap()
}

fn any_changelog(query: &Query, random: &mut Rng) -> Changelog {
    let allowed =
        [Changelog::Append, Changelog::Retract, Changelog::Upsert].into_iter().filter(|own| query.allows(*own));
    random.choice(allowed.collect::<Vec<_>>()).unwrap()
}

/// A crash loses the changes since the last checkpoint, as a sink's rollback would.
async fn changes_through_crashes(
    session: &Session,
    text: &str,
    changelog: Changelog,
    random: &mut Rng,
    restores: &mut u32,
) -> Vec<Value> {
    let plan =
        |random: &mut Rng| session.clone().query(&(settings(random) + text)).unwrap().changelog(changelog).unwrap();
    let mut query = plan(random);
    let (mut stream, mut lines) = (query.stream().start().await.unwrap(), Vec::new());
    let (mut saved, mut crashes) = ((stream.snapshot().unwrap().to_bytes(), 0), 0);
    loop {
        let more = next_lines(&mut stream).await.unwrap();
        let has_ended = more.map(|more| lines.extend(more)).is_none();
        if random.bool() {
            saved = (stream.snapshot().unwrap().to_bytes(), lines.len());
        }
        if crashes < 6 && random.u8(..3) == 0 {
            query = plan(random);
            stream = query.stream().restore(Checkpoint::from_bytes(&saved.0).unwrap()).start().await.unwrap();
            lines.truncate(saved.1);
            (crashes, *restores) = (crashes + 1, *restores + 1);
        } else if has_ended {
            assert_eq!(query.progress().late_rows(), 0);
            return lines;
        }
    }
}

#[test]
fn a_window_that_is_also_grouped_by_an_earlier_ones_end_keeps_its_time() {
    let script = "CREATE VIEW a AS SELECT window_end AS ended, window_time AS a_time
            FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND)) GROUP BY window_end, window_time;
        CREATE VIEW b AS SELECT ended, window_time AS b_time
            FROM TABLE(TUMBLE(TABLE a, DESCRIPTOR(a_time), INTERVAL '5' SECOND)) GROUP BY ended, window_end, window_time;
        SELECT ended, COUNT(*) FROM b GROUP BY ended, SESSION(b_time, INTERVAL '9' SECOND)";
    let plan = Log::of(vec![partition(&mut Rng::with_seed(0))]).session(COLUMNS).query(script).unwrap().explain();
    assert!(plan.contains("Sessions in event time"), "{plan}");
}

/// `HYBRID_SQL_SEEDS=100..5000` runs others.
#[tokio::test]
async fn any_query_gives_what_batch_datafusion_gives_through_any_restores() {
    let std::ops::Range { start: first, end } = seeds();
    let (mut restores, mut filled, mut retractions) = (0, 0, 0);
    for seed in first..end {
        let mut random = Rng::with_seed(seed);
        let partitions: Vec<_> = (0..random.u8(1..4)).map(|_| partition(&mut random)).collect();
        let relation = relation(&mut random);
        println!("seed {seed}: {}", relation.ours);
        let expected =
            comparable(oracle(&[("t", partitions.iter().flatten().flatten().collect())], &relation.theirs).await);
        let mut session = Log::of(partitions).session(COLUMNS);
        let query = session.query(&relation.ours).unwrap();
        // DataFusion puts one constant row for an aggregate with no keys of which nothing is used.
        if query.explain().contains("rows that come from no table") {
            continue;
        }
        assert!(query.explain().contains("runs continuously"), "{}", query.explain());

        let changelog = any_changelog(&query, &mut random);
        let lines = changes_through_crashes(&session, &relation.ours, changelog, &mut random, &mut restores).await;
        assert_eq!(comparable(applied(&lines, changelog, query.key().as_deref())), expected, "seed {seed}");
        filled += u64::from(!expected.is_empty());
        retractions += lines.iter().filter(|line| line["op"] == "-D").count();

        if seed % 4 == 0 {
            let in_batch = format!("SET 'execution.runtime-mode' = 'batch'; {}", relation.ours);
            let lines =
                changes_through_crashes(&session, &in_batch, Changelog::Append, &mut random, &mut restores).await;
            assert_eq!(comparable(applied(&lines, Changelog::Append, None)), expected, "seed {seed}, in batch");
        }
    }
    assert!(
        filled > (end - first) / 2 && u64::from(restores) > end - first && retractions > 0,
        "{filled} {restores} {retractions}"
    );
}

#[tokio::test]
async fn any_join_or_ranking_of_a_stream_and_a_keyed_table_gives_what_batch_datafusion_gives() {
    let (mut restores, mut steps) = (0, String::new());
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let stream: Vec<_> = (0..random.u8(1..3)).map(|_| partition(&mut random)).collect();
        let keyed = relational::keyed_partitions(&mut random);
        let depth = random.u8(..3);
        let [ours, theirs] = relational::query(&mut random, depth);
        println!("seed {seed}: {ours}");
        let changes: Vec<_> = keyed.iter().flatten().flatten().collect();
        let (latest, versions) = (relational::latest(&changes), relational::versions(&changes));
        let tables = [
            ("t", stream.iter().flatten().flatten().collect()),
            ("u", latest.iter().collect()),
            ("versions", versions.iter().collect()),
        ];
        let expected = comparable(oracle(&tables, &theirs).await);

        let session = Log::of(keyed).beside(Log::of(stream).session(COLUMNS), "u", relational::KEYED);
        let mode = if seed % 8 == 0 && !ours.contains("AS OF") { "batch" } else { "streaming" };
        let text = format!("SET 'execution.runtime-mode' = '{mode}'; {ours}");
        let query = session.clone().query(&text).unwrap();
        assert_eq!(query.explain().contains("runs continuously"), mode == "streaming", "{}", query.explain());
        steps += &query.explain();
        let changelog = any_changelog(&query, &mut random);
        let lines = changes_through_crashes(&session, &text, changelog, &mut random, &mut restores).await;
        assert_eq!(
            comparable(applied(&lines, changelog, query.key().as_deref())),
            expected,
            "seed {seed}\n{}",
            query.explain()
        );
    }
    for step in [
        "Latest row",
        "Join, full outer",
        "Join within",
        "Join with the version",
        "Top:",
        "Top of each window",
        "Earliest",
    ] {
        assert!(steps.contains(step) && restores > 0, "no query had `{step}`");
    }
}
