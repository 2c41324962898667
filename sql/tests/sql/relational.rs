//! Random joins and rankings of a stream and a keyed table, for the property test.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

pub(crate) const KEYED: &str = "id INT PRIMARY KEY NOT ENFORCED, k STRING, g INT, v BIGINT, ts TIMESTAMP(3), \
                                WATERMARK FOR ts AS ts - INTERVAL '5' SECOND";

/// Each key keeps to one partition, and its times rise. `{"gone": 1}` is a tombstone.
pub(crate) fn keyed_partitions(random: &mut Rng) -> Vec<Vec<Vec<Value>>> {
    let partitions = random.i64(1..3);
    let partition = |own: i64| {
        let mut second = 0;
        let mut row = |random: &mut Rng| {
            second += random.i64(1..4);
            let id = random.i64(0..4) * partitions + own - 1;
            if random.u8(..5) == 0 {
                return json!({"gone": id, "ts": second * 1000});
            }
            let g = Some(random.i32(-1..3)).filter(|_| random.u8(..6) > 0);
            json!({"id": id, "k": random.choice(["a", "b", ""]), "g": g, "v": random.i64(0..6), "ts": second * 1000})
        };
        (0..random.u8(1..10)).map(|_| (0..random.u8(1..6)).map(|_| row(random)).collect()).collect()
    };
    (0..partitions).map(partition).collect()
}

pub(crate) fn latest(changes: &[&Value]) -> Vec<Value> {
    let by_key: BTreeMap<_, _> =
        changes.iter().map(|row| (row.get("id").unwrap_or(&row["gone"]).to_string(), *row)).collect();
    by_key.into_values().filter(|row| row.get("id").is_some()).cloned().collect()
}

/// Every version, with `until` as the time at which the next change replaced it.
pub(crate) fn versions(changes: &[&Value]) -> Vec<Value> {
    let version = |(place, row): (usize, &&Value)| {
        let id = row.get("id")?;
        let next = changes[place + 1..].iter().find(|next| next.get("id").unwrap_or(&next["gone"]) == id);
        let mut row = (*row).clone();
        row["until"] = next.map_or(json!(1_000_000_000), |next| next["ts"].clone());
        Some(row)
    };
    changes.iter().enumerate().filter_map(version).collect()
}

/// Ours and plain DataFusion's. Each has the columns `k`, `g` and `v`.
pub(crate) fn query(random: &mut Rng, depth: u8) -> [String; 2] {
    let same = |text: String| [text.clone(), text];
    let kind = random.choice(["", "LEFT", "RIGHT", "FULL"]).unwrap();
    let also = random.choice(["", "", "AND a.v > b.v", "AND a.v <> 2", "AND b.k = 'a'"]).unwrap();
    let filter = random.choice(["", "", "WHERE a.v < 9", "WHERE b.v IS NULL", "WHERE b.g > 0 AND a.k <> b.k"]).unwrap();
    let pair = "SELECT COALESCE(a.k, b.k) AS k, b.g, a.v";
    let (rows, order) =
        (random.choice([1, 1, 2, 3, 70]).unwrap(), random.choice(["ASC NULLS FIRST", "DESC NULLS LAST"]).unwrap());
    let windows = [
        "(SELECT k, g, v, window_start, window_end FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '8' SECOND)))",
        "(SELECT k, g, v, date_bin(INTERVAL '8' SECOND, ts) AS window_start, 0 AS window_end FROM t)",
    ];
    let inner = |random: &mut Rng| query(random, depth - 1);
    match random.u8(..if depth == 0 { 9 } else { 20 }) {
        0..2 => same("SELECT k, g, v FROM t".into()),
        2..4 => same("SELECT k, id AS g, v FROM u".into()),
        4 => {
            let (before, after) = (random.i8(-2..6), random.i8(-1..6));
            let within = format!("b.ts BETWEEN a.ts - INTERVAL '{before}' SECOND AND a.ts + INTERVAL '{after}' SECOND");
            same(format!("{pair} FROM t a {kind} JOIN t b ON a.g = b.g AND {within} {also} {filter}"))
        }
        5 => windows.map(|own| {
            let same_window = "a.window_start = b.window_start AND a.window_end = b.window_end";
            format!("{pair} FROM {own} a {kind} JOIN {own} b ON a.k = b.k AND {same_window} {also} {filter}")
        }),
        6 => {
            let kind = random.choice(["", "LEFT"]).unwrap();
            ["u FOR SYSTEM_TIME AS OF a.ts AS b ON", "versions b ON a.ts >= b.ts AND a.ts < b.until AND"].map(|right| {
                format!("SELECT b.k, a.g, b.v + a.v AS v FROM t a {kind} JOIN {right} a.g = b.id {also} {filter}")
            })
        }
        7 => windows.map(|own| {
            let number = format!("ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v {order})");
            format!("SELECT k, CAST(n AS INT) AS g, v FROM (SELECT *, {number} AS n FROM {own} w) r WHERE n <= {rows}")
        }),
        8 => {
            ["TIMESTAMPDIFF(SECOND, TIMESTAMP '1970-01-01 00:00:00', ts)", "CAST(ts AS BIGINT) / 1000"].map(|second| {
                format!(
                    "SELECT k, CAST({second} AS INT) AS g, CAST(1 AS BIGINT) AS v \
                 FROM (SELECT k, ts, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts {order}) AS n FROM t) r WHERE n = 1"
                )
            })
        }
        9..13 => {
            let (left, right) = (inner(random), query(random, 0));
            [0, 1].map(|own| {
                format!("{pair} FROM ({}) a {kind} JOIN ({}) b ON a.g = b.g {also} {filter}", left[own], right[own])
            })
        }
        13..17 => {
            let (number, test) =
                (random.choice(["g", "CAST(n AS INT) AS g"]).unwrap(), random.choice(["<=", "<=", "=", "<"]).unwrap());
            let over = format!("ROW_NUMBER() OVER (PARTITION BY k ORDER BY v {order}, g {order})");
            inner(random).map(|own| {
                format!("SELECT k, {number}, v FROM (SELECT *, {over} AS n FROM ({own}) i) r WHERE n {test} {rows}")
            })
        }
        17 => {
            let skip = random.u8(..3);
            inner(random).map(|own| {
                format!("SELECT * FROM ({own}) i ORDER BY v {order}, k {order}, g {order} LIMIT {rows} OFFSET {skip}")
            })
        }
        _ => inner(random)
            .map(|own| format!("SELECT MAX(k) AS k, g, SUM(v) + COUNT(DISTINCT v) AS v FROM ({own}) i GROUP BY g")),
    }
}
