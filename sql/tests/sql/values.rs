//! Expressions against the answers that a real Flink gave, which `tests/flink/record.py` records.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use hybrid_source::{ErrorKind, Event, Result};
use serde_json::{Value, json};

use crate::log::Log;
use crate::support::parse_lines;

const COLUMNS: &str = include_str!("../flink/columns.sql");

/// As the recorder spells it.
fn plain(column: &ArrayRef, row: usize) -> Value {
    let whole = |scale: i128| {
        let own =
            cast(column, &if *column.data_type() == DataType::Date32 { DataType::Int32 } else { DataType::Int64 });
        let own = cast(&own.unwrap(), &DataType::Int64).unwrap();
        json!((i128::from(own.as_primitive::<Int64Type>().value(row)) * scale).to_string())
    };
    let all = |items: &ArrayRef| (0..items.len()).map(|item| plain(items, item)).collect();
    match column.data_type() {
        _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => Value::Null,
        DataType::Boolean => json!(column.as_boolean().value(row)),
        DataType::Float32 | DataType::Float64 => {
            json!({"float": cast(column, &DataType::Float64).unwrap().as_primitive::<Float64Type>().value(row).to_string()})
        }
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => whole(match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        }),
        DataType::Date32 => whole(1),
        DataType::List(_) => all(&column.as_list::<i32>().value(row)),
        DataType::Map(..) => all(&(std::sync::Arc::new(column.as_map().value(row)) as ArrayRef)),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| plain(field, row)).collect(),
        _ => json!(array_value_to_string(column, row).unwrap()),
    }
}

fn agrees(ours: &Value, flinks: &Value) -> bool {
    match (ours, flinks) {
        (Value::Object(ours), Value::String(flinks)) => {
            let (Ok(ours), Ok(flinks)) = (ours["float"].as_str().unwrap().parse::<f64>(), flinks.parse::<f64>()) else {
                return false;
            };
            // Java's and Rust's logarithms and the like may differ in the last bit.
            ours.to_bits().abs_diff(flinks.to_bits()) <= 2 || (ours.is_nan() && flinks.is_nan())
        }
        (Value::Array(ours), Value::Array(flinks)) => {
            ours.len() == flinks.len() && ours.iter().zip(flinks).all(|(a, b)| agrees(a, b))
        }
        _ => ours == flinks,
    }
}

/// A map's entries have no order.
fn in_order(values: &[Value], are_maps: bool) -> Value {
    let mut values = values.to_vec();
    values
        .iter_mut()
        .filter_map(Value::as_array_mut)
        .filter(|_| are_maps)
        .for_each(|entries| entries.sort_by_key(Value::to_string));
    values.into()
}

async fn values(expression: &str, rows: &[Value]) -> Result<Vec<Value>> {
    let query =
        Log::of(vec![vec![rows.to_vec()]]).session(COLUMNS).query(&format!("SELECT {expression} AS x FROM t"))?;
    let (mut stream, mut values) = (query.stream().start().await?, Vec::new());
    while let Some(event) = stream.try_next().await? {
        if let Event::Batch(changes) = event {
            let column = changes.rows().column(0);
            for (row, op) in changes.ops().iter().enumerate() {
                if op.adds() { values.push(plain(column, row)) } else { drop(values.pop()) }
            }
        }
    }
    Ok(values)
}

#[tokio::test]
async fn an_expression_has_flinks_value_or_is_refused_or_stops() {
    let rows = Vec::from_iter(include_str!("../flink/rows.jsonl").lines().map(Value::from));
    let answers = parse_lines(include_bytes!("../flink/answers.jsonl"));
    let (mut agreed, mut refused, mut stopped, mut wrong) = (0, 0, 0, Vec::new());
    for answer in &answers {
        let (expression, Some(flinks)) = (answer["expression"].as_str().unwrap(), answer["values"].as_array()) else {
            continue;
        };
        let mut compare = |ours: &[Value], flinks: &[Value]| {
            let is_map = answer["type"].as_str().unwrap().starts_with("MAP");
            let is_same = agrees(&in_order(ours, is_map), &in_order(flinks, is_map));
            wrong.extend((!is_same).then(|| format!("{expression}: {} and not {}", json!(ours), json!(flinks))));
            usize::from(is_same)
        };
        match values(expression, &rows).await {
            Ok(ours) => agreed += compare(&ours, flinks),
            Err(error) if error.kind() == ErrorKind::Config => {
                println!("refused: {expression}: {}", error.message());
                refused += 1;
            }
            Err(error) => {
                println!("stopped: {expression}: {}", error.message());
                assert_eq!(error.kind(), ErrorKind::Data, "{expression}: {error}");
                stopped += 1;
                for row in (0..rows.len()).filter(|_| flinks.len() == rows.len()) {
                    if let Ok(ours) = values(expression, &rows[row..=row]).await {
                        compare(&ours, &flinks[row..=row]);
                    }
                }
            }
        }
    }
    println!("{agreed} agree, {refused} are refused, and {stopped} stop at a row");
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    assert!(agreed > 2000 && agreed > 9 * (refused + stopped));
}
