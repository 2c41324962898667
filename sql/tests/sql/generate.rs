//! Random rows, and random queries in our dialect and in plain DataFusion's.

use fastrand::Rng;
use serde_json::{Value, json};

pub(crate) const COLUMNS: &str = "k STRING, g INT, v BIGINT, f DOUBLE, d DECIMAL(10, 2), b BOOLEAN, tags ARRAY<BIGINT>, \
                                  ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND";

/// Batches of rows that are up to 5 s out of order. Times are whole seconds, so many meet a window's bound.
pub(crate) fn partition(random: &mut Rng) -> Vec<Vec<Value>> {
    let mut newest = random.i64(-20..20);
    let mut row = |random: &mut Rng| {
        newest += random.choice([0, 0, 1, 1, 2, 7]).unwrap();
        let mut row = json!({
            "k": random.choice(["a", "b", "", "é", &"long".repeat(40)]),
            "g": random.i32(-1..3),
            "v": random.i64(-5..20),
            "f": f64::from(random.i32(-40..40)) / 4.0,
            "d": format!("{:.2}", f64::from(random.i32(-300..900)) / 100.0),
            "b": random.bool(),
            "tags": (0..random.u8(..4)).map(|_| Some(random.i64(0..4)).filter(|tag| *tag > 0)).collect::<Vec<_>>(),
        });
        row.as_object_mut().unwrap().retain(|name, _| name == "b" || random.u8(..7) > 0);
        row["ts"] = json!((newest - random.i64(0..=5)) * 1000);
        row
    };
    (0..random.u8(..14)).map(|_| (0..random.u8(1..8)).map(|_| row(random)).collect()).collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Whole,
    Float,
    Decimal,
    Flag,
    /// An average, whose last digit depends on the order of a sum.
    Inexact,
    List,
    Time,
    /// A time that closes windows.
    Clock,
}

use Kind::*;

#[derive(Clone)]
pub(crate) struct Relation {
    pub(crate) ours: String,
    pub(crate) theirs: String,
    columns: Vec<(String, Kind)>,
}

pub(crate) fn relation(random: &mut Rng) -> Relation {
    let columns = [
        ("k", Text),
        ("g", Whole),
        ("v", Whole),
        ("f", Float),
        ("d", Decimal),
        ("b", Flag),
        ("tags", List),
        ("ts", Clock),
    ];
    let all = "SELECT * FROM t".to_owned();
    let mut relation =
        Relation { ours: all.clone(), theirs: all, columns: columns.map(|(name, kind)| (name.into(), kind)).into() };
    for depth in 0..random.u8(1..5) {
        relation = match random.u8(..15) {
            0 => relation.filtered(random),
            1 => relation.projected(random, depth),
            2 => relation.united(random),
            3 => relation.unnested(random, depth),
            4..8 => relation.grouped(random, depth),
            8..11 => relation.grouped_oddly(random, depth),
            _ => relation.windowed(random, depth),
        };
    }
    relation
}

fn listed(columns: &[(String, Kind)]) -> String {
    columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

impl Relation {
    fn within(&self, columns: Vec<(String, Kind)>, spell: impl Fn(&str) -> String) -> Self {
        Self {
            ours: spell(&format!("({}) AS r", self.ours)),
            theirs: spell(&format!("({}) AS r", self.theirs)),
            columns,
        }
    }

    fn pick(&self, random: &mut Rng, kinds: &[Kind]) -> Option<(String, Kind)> {
        random.choice(self.columns.iter().filter(|(_, kind)| kinds.contains(kind)).cloned().collect::<Vec<_>>())
    }

    fn condition(&self, random: &mut Rng) -> String {
        match self.pick(random, &[Text, Whole, Float, Flag]) {
            Some((name, Text)) => format!("{name} <> 'a'"),
            Some((name, Flag)) => name,
            Some((name, Whole)) if random.bool() => format!("{name} % 2 = {}", random.u8(..2)),
            Some((name, _)) => format!("{name} {} {}", random.choice(["<", ">", "<>"]).unwrap(), random.u8(..6)),
            None => "1 = 1".into(),
        }
    }

    fn filtered(&self, random: &mut Rng) -> Self {
        let condition = self.condition(random);
        self.within(self.columns.clone(), |input| format!("SELECT * FROM {input} WHERE {condition}"))
    }

    fn projected(&self, random: &mut Rng, depth: u8) -> Self {
        let mut columns: Vec<_> = self.columns.iter().filter(|_| random.u8(..4) > 0).cloned().collect();
        let number = self.pick(random, &[Whole]).map_or("1".into(), |(name, _)| name);
        let own = format!(
            "CASE WHEN {} THEN {number} * 2 - 1 ELSE COALESCE(-{number} % 3, 7) END AS p{depth}",
            self.condition(random)
        );
        let items = columns.iter().map(|(name, _)| format!("{name}, ")).collect::<String>() + &own;
        columns.push((format!("p{depth}"), Whole));
        self.within(columns, |input| format!("SELECT {items} FROM {input}"))
    }

    fn united(&self, random: &mut Rng) -> Self {
        let condition = self.condition(random);
        self.within(self.columns.clone(), |input| {
            format!("SELECT * FROM {input} UNION ALL SELECT * FROM {input} WHERE {condition}")
        })
    }

    fn unnested(&self, random: &mut Rng, depth: u8) -> Self {
        let list = match self.pick(random, &[List, Whole]) {
            Some((name, Whole)) => format!("MAKE_ARRAY({name}, 1)"),
            Some((name, _)) => name,
            None => return self.clone(),
        };
        let (names, item) = (listed(&self.columns), format!("u{depth}"));
        Self {
            ours: format!("SELECT {names}, x.{item} FROM ({}) AS r CROSS JOIN UNNEST({list}) AS x ({item})", self.ours),
            theirs: format!("SELECT {names}, UNNEST({list}) AS {item} FROM ({}) AS r", self.theirs),
            columns: [self.columns.clone(), vec![(item, Whole)]].concat(),
        }
    }

    fn keys(&self, random: &mut Rng) -> Vec<(String, Kind)> {
        let mut keys: Vec<_> =
            (0..random.u8(..3)).filter_map(|_| self.pick(random, &[Text, Whole, Float, Decimal, Flag, Time])).collect();
        keys.dedup();
        keys
    }

    /// Keys that repeat or are constant, under aliases, of which some are not selected.
    fn grouped_oddly(&self, random: &mut Rng, depth: u8) -> Self {
        let (calls, aggregates) = self.aggregates(random, depth);
        let mut choices = self.keys(random);
        choices.extend([("0".into(), Whole), ("'c'".into(), Text)]);
        let (mut items, mut by, mut columns) = (String::new(), Vec::new(), Vec::new());
        for number in 0..random.u8(1..5) {
            let (key, kind) = choices[random.usize(..choices.len())].clone();
            // A bare number in GROUP BY is a place in the list.
            if key == "0" || random.u8(..4) > 0 {
                let alias = format!("k{depth}{number}");
                items += &format!("{key} AS {alias}, ");
                columns.push((alias.clone(), kind));
                let spellings = [columns.len().to_string(), alias, key.clone()];
                by.push(spellings[random.usize(..if key == "0" { 2 } else { 3 })].clone());
            } else {
                by.push(key);
            }
        }
        let by = by.join(", ");
        let mut grouped = self.within([columns, aggregates].concat(), |input| {
            format!("SELECT {items}{calls} FROM {input} GROUP BY {by}")
        });
        // The oracle takes the alias of a bare number for a place too.
        grouped.theirs = grouped.theirs.replace(" 0 AS k", " CAST(0 AS BIGINT) AS k");
        grouped
    }

    /// Their text, and their columns.
    fn aggregates(&self, random: &mut Rng, depth: u8) -> (String, Vec<(String, Kind)>) {
        let aggregate = |number| {
            let function = random.choice(["COUNT", "SUM", "AVG", "MIN", "MAX"]).unwrap();
            let argument = match function {
                "SUM" | "AVG" => self.pick(random, &[Whole, Float, Decimal, Inexact]),
                _ => self.pick(random, &[Whole, Float, Decimal, Text, Flag, Time, Clock]),
            };
            let filter =
                if random.u8(..4) == 0 { format!(" FILTER (WHERE {})", self.condition(random)) } else { String::new() };
            let (call, kind) = match argument.filter(|_| random.u8(..8) > 0) {
                None => ("COUNT(*)".into(), Whole),
                Some((name, own)) => {
                    let distinct = if own != Inexact && random.u8(..3) == 0 { "DISTINCT " } else { "" };
                    let kind = match (function, own) {
                        ("COUNT", _) => Whole,
                        ("AVG", _) => Inexact,
                        (_, Clock) => Time,
                        _ => own,
                    };
                    // DataFusion's average of whole numbers or decimals is not Flink's.
                    let name = if function == "AVG" { format!("CAST({name} AS DOUBLE)") } else { name.to_string() };
                    (format!("{function}({distinct}{name})"), kind)
                }
            };
            (format!("{call}{filter} AS a{depth}{number}"), (format!("a{depth}{number}"), kind))
        };
        let (texts, columns): (Vec<_>, _) = (0..3).map(aggregate).unzip();
        (texts.join(", "), columns)
    }

    fn grouped(&self, random: &mut Rng, depth: u8) -> Self {
        let (keys, (calls, columns)) = (self.keys(random), self.aggregates(random, depth));
        let (names, having) = (listed(&keys), random.choice(["", "", " HAVING COUNT(*) % 3 <> 1"]).unwrap());
        match (keys.is_empty(), random.u8(..6)) {
            (true, _) => self.within(columns, |input| format!("SELECT {calls} FROM {input}{having}")),
            (_, 0) => self.within(keys, |input| format!("SELECT DISTINCT {names} FROM {input}")),
            _ => self.within([keys, columns].concat(), |input| {
                format!("SELECT {names}, {calls} FROM {input} GROUP BY {names}{having}")
            }),
        }
    }

    fn windowed(&self, random: &mut Rng, depth: u8) -> Self {
        let Some((time, _)) = self.pick(random, &[Clock]) else { return self.grouped(random, depth) };
        let (keys, (calls, columns)) = (self.keys(random), self.aggregates(random, depth));
        let (by, millis) =
            (keys.iter().map(|(name, _)| format!("{name}, ")).collect::<String>(), format!("CAST({time} AS BIGINT)"));
        let (slide, size, offset) = (random.i64(1..6), random.i64(1..10), random.i64(-2..3));
        let grouping = by.repeat(random.usize(1..3));
        let seconds = |count: i64| format!("INTERVAL '{count}' SECOND");
        let sliding = |slide: i64| {
            format!(
                "SELECT r.*, s.value AS w0, s.value + {size}000 AS w1 FROM ({}) AS r \
                 JOIN (SELECT UNNEST(RANGE({}, 900000, {slide}000)) AS value) AS s ON {millis} >= s.value AND {millis} < s.value + {size}000",
                self.theirs,
                (offset - 100 * slide) * 1000
            )
        };
        let (function, lengths, windows) = match random.u8(..3) {
            0 => ("TUMBLE", format!("{}, {}", seconds(size), seconds(offset)), sliding(size)),
            1 => ("HOP", format!("{}, {}, {}", seconds(slide), seconds(size), seconds(offset)), sliding(slide)),
            _ => {
                let (own, session) =
                    (format!("OVER (PARTITION BY {by}0 ORDER BY {millis})"), format!("OVER (PARTITION BY {by}n)"));
                let windows = format!(
                    "SELECT *, MIN({millis}) {session} AS w0, MAX({millis}) {session} + {slide}000 AS w1 FROM (SELECT *, SUM(jump) {own} AS n \
                     FROM (SELECT *, CASE WHEN {millis} - LAG({millis}) {own} <= {slide}000 THEN 0 ELSE 1 END AS jump FROM ({}) AS r))",
                    self.theirs
                );
                ("SESSION", seconds(slide), windows)
            }
        };
        let [start, end, last] = ["s", "e", "l"].map(|name| format!("{name}{depth}"));
        let ours = if random.bool() {
            let partition = if function == "SESSION" && !keys.is_empty() {
                format!(" PARTITION BY ({})", listed(&keys))
            } else {
                String::new()
            };
            format!(
                "SELECT {by}window_start AS {start}, window_end AS {end}, window_time AS {last}, {calls} \
                 FROM TABLE({function}(({}){partition}, DESCRIPTOR({time}), {lengths})) GROUP BY {grouping}window_start, window_end, window_time",
                self.ours
            )
        } else {
            let own = format!("({time}, {lengths})");
            format!(
                "SELECT {by}{function}_START{own} AS {start}, {function}_END{own} AS {end}, {function}_ROWTIME{own} AS {last}, {calls} \
                 FROM ({}) AS r GROUP BY {grouping}{function}{own}",
                self.ours
            )
        };
        let theirs = format!(
            "SELECT {by}TO_TIMESTAMP_MILLIS(w0) AS {start}, TO_TIMESTAMP_MILLIS(w1) AS {end}, TO_TIMESTAMP_MILLIS(w1 - 1) AS {last}, {calls} \
             FROM ({windows}) GROUP BY {by}w0, w1"
        );
        Self { ours, theirs, columns: [keys, vec![(start, Time), (end, Time), (last, Clock)], columns].concat() }
    }
}
