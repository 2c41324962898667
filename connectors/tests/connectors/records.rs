//! Types, inference, typed rows and the JSON lines that we write.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use hybrid_source::{Result, Source};
use hybrid_source_connectors::arrow::array::*;
use hybrid_source_connectors::{Message, OnError, RecordSchema, Records, RecordsBuilder, ValueOptions};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::encodings::*;
use crate::support::*;

pub(crate) fn decode(options: &ValueOptions, values: &[impl AsRef<[u8]>]) -> Result<Records> {
    let mut schema = RecordSchema::default();
    schema.declare(options)?;
    let mut builder = RecordsBuilder::new(&schema)?;
    for value in values {
        let mut message = Message::default();
        message.value = Some(value.as_ref());
        builder.push(&message);
    }
    builder.finish()
}

/// How a field of this type is written, after it was read from `json`.
fn respelled(kind: &str, json: &str) -> Result<String> {
    let records = decode(&fields(&[("v", kind)]), &[format!("{{\"v\":{json}}}")])?;
    let object = String::from_utf8(records.byte_records()?.remove(0).value.unwrap()).unwrap();
    Ok(object[5..object.len() - 1].to_owned())
}

const SAMPLES: [(&str, &str, &str); 21] = [
    ("bool", "true", "true"),
    ("int32", "-2147483648", "-2147483648"),
    ("int64", "9223372036854775807", "9223372036854775807"),
    ("int64", "1e3", "1000"),
    ("uint64", "18446744073709551615", "18446744073709551615"),
    ("float32", "0.1", "0.1"),
    ("float64", "-Infinity", "\"-Infinity\""),
    ("decimal(12,2)", "\"-1.5\"", "-1.50"),
    ("decimal(50,1)", "1234567890123456789012345678901234567890.5", "1234567890123456789012345678901234567890.5"),
    ("string", r#""\ud83d\ude00\n""#, r#""😀\n""#),
    ("bytes", "\"/wA\"", "\"/wA=\""),
    ("json", "[1, {\"a\": NaN}]", "[1, {\"a\": \"NaN\"}]"),
    ("date", "20458", "\"2026-01-05\""),
    ("time", "\"10:00:00.12\"", "\"10:00:00.120\""),
    ("timestamp", "1767607200120", "\"2026-01-05T10:00:00.120Z\""),
    ("timestamp(s)", "1767607200.5", "\"2026-01-05T10:00:00.500Z\""),
    ("timestamp(us)", "-1", "\"1969-12-31T23:59:59.999999Z\""),
    ("timestamp(ns)", "1767607200000000001", "\"2026-01-05T10:00:00.000000001Z\""),
    ("list<list<int32>>", "[[1,null],[],null]", "[[1,null],[],null]"),
    ("map<int64, bytes>", r#"{"1":"AA==","2":null}"#, r#"{"1":"AA==","2":null}"#),
    ("struct<a: date, b: json>", r#"{"c":1,"a":"5.1.2026"}"#, r#"{"a":"2026-01-05","b":null}"#),
];

#[test]
fn each_type_reads_its_values() {
    for (kind, json, written) in SAMPLES {
        assert_eq!(respelled(kind, json).unwrap(), written, "{kind}");
        assert_eq!(respelled(kind, "null").unwrap(), "null");
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused_and_not_rounded() {
    let cases = [
        ("int32", "2147483648"),
        ("int64", "9223372036854775808"),
        ("int64", "1.5"),
        ("int64", "1.00000000000000000001"),
        ("int64", "1e-400"),
        ("int64", "\"1.5\""),
        ("int64", "\"\""),
        ("uint64", "-1"),
        ("float32", "1e39"),
        ("float64", "1e999"),
        ("decimal(4,2)", "1.005"),
        ("decimal(4,2)", "100"),
        ("decimal(4,2)", "\"\""),
        ("string", "1"),
        ("bool", "1"),
        ("bytes", "\"not base64\""),
        ("date", "20260105"),
        ("date", "\"2026-01-05T10:00:00Z\""),
        ("timestamp", "1767607200"),
        ("timestamp", "20260105"),
        ("timestamp", "\"01/05/2026\""),
        ("timestamp", "\"5.1.26\""),
        ("timestamp", "\"2026-02-30\""),
        ("timestamp(ns)", "\"9999-01-01\""),
        ("timestamp", "46037.4166666667"),
        ("list<int32>", "{}"),
    ];
    for (kind, json) in cases {
        assert_says(&respelled(kind, json).expect_err(&format!("{json} as {kind}")), &["field `v`"]);
    }
    for kind in ["integer", "decimal(77,0)", "list<>", "struct<a: bool, a: bool>", &"list<".repeat(100_000)] {
        assert_says(&respelled(kind, "null").unwrap_err(), &["value.fields.v"]);
    }
}

#[test]
fn a_time_may_be_spelled_in_many_ways() {
    let spellings = [
        "2026-01-25T22:00:00Z",
        "2026-01-25 22:00:00",
        "2026-01-25 22:00:00.000 UTC",
        "2026-01-25T23:00+01:00",
        "2026-01-26 00:00:00 +0200",
        "2026-01-25 22:00:00+00",
        "2026-01-25T23:00:00+01:00[Europe/Oslo]",
        "Sun, 25 Jan 2026 22:00:00 GMT",
        "2026/01/25 22:00",
        "25.1.2026 22:00",
        "25 Jan 2026 22:00:00",
        "January 25, 2026 10:00 PM",
        "1/25/2026 10:00 PM",
        "25/01/2026 22:00",
        "20260125T220000Z",
    ];
    for spelling in spellings {
        assert_eq!(respelled("timestamp", &format!("{spelling:?}")).unwrap(), "\"2026-01-25T22:00:00.000Z\"");
    }
}

#[tokio::test]
async fn inference_takes_a_type_that_holds_every_sampled_value() {
    let folder = tempdir().unwrap();
    let first = r#"{"n":1,"x":1,"big":1,"day":"2026-01-05","mixed":1,"none":null,"in":{"a":[]}}"#;
    write(folder.path(), "a.jsonl", first);
    write(folder.path(), "b.jsonl", r#"{"x":0.5,"big":18446744073709551616,"mixed":"1","in":{"a":[true],"b":""}}"#);
    let inferred = async |value| {
        let stream = files(&folder).value(value).build().unwrap().stream().start().await.unwrap();
        stream.schema().fields().into_iter().map(|(name, kind)| format!("{name} {kind}")).collect::<Vec<_>>().join("; ")
    };
    let expected =
        "n int64; x float64; big decimal(38,0); day string; mixed json; none json; in struct<a: list<bool>, b: string>";
    assert_eq!(inferred(ValueOptions::new()).await, expected);
    assert_eq!(inferred(fields(&[("day", "date")])).await, "day date");
    assert_eq!(inferred(fields(&[("day", "date")]).infer(true)).await, expected.replace("day string", "day date"));
    assert_eq!(inferred(fields(&[("DAY", "date")]).infer(true)).await, expected.replace("day string", "DAY date"));
}

#[tokio::test]
async fn a_typed_files_column_is_converted_only_if_it_fits() {
    let read = async |column: ArrayRef, kind| {
        let rows =
            read_file("a.parquet", parquet(vec![("v", column)], 9), |source| source.value(fields(&[("v", kind)])));
        rows.await.map(|rows| rows[0]["value"]["v"].clone())
    };
    let number = |number: f64| Arc::new(Float64Array::from(vec![number]));
    assert_eq!(read(number(2.0), "int32").await.unwrap(), 2);
    assert_eq!(read(number(2.5), "decimal(3,1)").await.unwrap(), 2.5);
    assert_eq!(read(number(1_767_607_200.0), "timestamp(s)").await.unwrap(), "2026-01-05T10:00:00.000Z");
    assert_eq!(read(Arc::new(StringArray::from(vec!["2026-01-05"])), "date").await.unwrap(), "2026-01-05");
    let before_1970 = Arc::new(TimestampMicrosecondArray::from(vec![-1000]));
    assert_eq!(read(before_1970, "timestamp(ms)").await.unwrap(), "1969-12-31T23:59:59.999Z");
    for (value, kind) in [(2.5, "int64"), (3e9, "int32"), (2.55, "decimal(3,1)"), (1e300, "float32"), (1.0, "string")] {
        assert_says(&read(number(value), kind).await.expect_err(kind), &["a.parquet", "field `v`"]);
    }
}

#[tokio::test]
async fn fields_give_the_timestamp_and_a_missing_key() {
    let lines = r#"{"partition":0,"offset":0,"timestamp":5,"key":"own","value":{"user":7,"at":"2026-01-05"}}
        {"partition":0,"offset":1,"timestamp":5,"value":{"user":"u8"}}
        {"partition":0,"offset":2,"value":null}"#;
    let value = ValueOptions::new().timestamp_field("at").key_field("user");
    let rows = read_file("a.jsonl", lines, |source| source.value(value)).await.unwrap();
    let found: Value = rows.iter().map(|row| json!([row["timestamp"], row["key"]])).collect();
    assert_eq!(found, json!([["2026-01-05T00:00:00.000Z", "own"], ["1970-01-01T00:00:00.005Z", "u8"], [null, null]]));
}

fn any_text(random: &mut Rng) -> String {
    let pick = |random: &mut Rng| match random.u8(..4) {
        0 => random.char(..),
        1 => random.choice(['"', '\\', '/', '\n', '\0', '\u{7f}', 'é', '{', ',']).unwrap(),
        _ => random.alphanumeric(),
    };
    (0..random.usize(..20)).map(|_| pick(random)).collect()
}

fn any_order(random: &mut Rng) -> Value {
    let float = match random.bool() {
        true => f64::from_bits(random.u64(..)),
        false => (random.i64(..) >> random.u8(..64)) as f64 / 10_f64.powi(random.i32(0..16)),
    };
    let tags: Vec<_> = (0..random.u8(..3)).map(|_| random.bool().then(|| any_text(random))).collect();
    let integer = random.i64(..) >> random.u8(..64);
    json!({"n": integer, "x": float, "s": any_text(random), "tags": tags, "in": {"any": {any_text(random): [random.bool()]}}})
}

fn order_fields() -> ValueOptions {
    fields(&[("n", "int64"), ("x", "float64"), ("s", "string"), ("tags", "list<string>"), ("in", "struct<any: json>")])
}

#[test]
fn json_decodes_as_serde_json_reads_it() {
    let mut random = Rng::with_seed(3);
    let orders: Vec<_> = (0..3000).map(|_| any_order(&mut random)).collect();
    let spell = |order: &Value| {
        let mut members: Vec<_> = order.as_object().unwrap().clone().into_iter().collect();
        random.shuffle(&mut members);
        let order: Value = members.into_iter().collect();
        let escape = |letter: char| match letter.is_ascii() {
            true => letter.to_string(),
            false => letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        if random.bool() { format!("{order:#}") } else { order.to_string().chars().map(escape).collect() }
    };
    let records = decode(&order_fields(), &orders.iter().map(spell).collect::<Vec<_>>()).unwrap();
    assert_eq!(records.len(), orders.len());
    values_of(rows_of(&records)).into_iter().zip(orders).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

/// Typed fields have quick paths of their own, which read eight bytes at a time.
#[test]
fn changed_json_gives_typed_fields_what_serde_json_reads_or_is_refused() {
    let options =
        fields(&[("n", "int64"), ("x", "float64"), ("b", "bool"), ("s", "string"), ("a_long_member_name", "int64")]);
    let (mut random, mut counts) = (Rng::with_seed(5), [0, 0]);
    for _ in 0..12_000 {
        let order = any_order(&mut random);
        let letters: String = (0..random.usize(..20)).map(|_| random.alphanumeric()).collect();
        let text = if random.bool() { letters.into() } else { order["s"].clone() };
        let mut members = [
            ("n", order["n"].clone()),
            ("x", order["x"].clone()),
            ("b", random.bool().into()),
            ("s", text),
            ("a_long_member_name", 7.into()),
        ];
        random.shuffle(&mut members);
        let mut text = Value::from_iter(members.into_iter().take(random.usize(1..=5))).to_string().into_bytes();
        let at = random.usize(..text.len());
        text.splice(
            at..at + random.usize(..2),
            random.choice(*b"{}[]\",:\\.-+09/e \x80\xff").filter(|_| random.bool()),
        );

        let (ours, theirs) = (decode(&options, &[&text]), serde_json::from_slice::<Value>(&text));
        let shown = String::from_utf8_lossy(&text);
        counts[usize::from(ours.is_ok())] += 1;
        match (ours.map(|records| values_of(rows_of(&records)).remove(0)), theirs) {
            (Ok(ours), Ok(theirs)) => {
                let same = |name: &str| {
                    ours[name] == theirs[name]
                        || ours[name].as_f64().is_some()
                            && (name == "x" || theirs[name].is_f64())
                            && ours[name].as_f64() == theirs[name].as_f64()
                };
                assert!(["n", "x", "b", "s", "a_long_member_name"].into_iter().all(same), "{shown} gave {ours}");
            }
            (Err(error), Ok(_)) => assert!(!error.message().contains("not valid JSON"), "{shown}: {error}"),
            // A member that no field takes may have any bytes in its name, and a number of any size.
            (Ok(_), Err(error)) => {
                assert!(str::from_utf8(&text).is_err() || error.to_string().contains("out of range"), "{shown}")
            }
            (Err(_), Err(_)) => {}
        }
    }
    assert!(counts.iter().all(|count| *count > 3000), "{counts:?}");
}

/// Gives the values of the rows that are accepted.
#[track_caller]
fn decoded_alike_together_and_alone(options: &ValueOptions, rows: &[Vec<u8>]) -> Vec<Value> {
    let values = |rows: &[Vec<u8>]| values_of(rows_of(&decode(options, rows).unwrap()));
    let alone: Vec<_> = rows.chunks(1).flat_map(values).collect();
    assert_eq!(values(rows), alone);
    alone
}

/// Rows that are spelled alike are read a column at a time, and a lone row never is.
#[tokio::test]
async fn json_rows_among_their_like_decode_as_they_do_alone() {
    let kinds = [("n", "int64"), ("x", "float64"), ("s", "string"), ("b", "bool"), ("i", "int32"), ("at", "timestamp")];
    let options = fields(&kinds).field("in", "struct<t: timestamp(ms), s: string>").on_error(OnError::SkipAll);
    let (mut random, mut counts) = (Rng::with_seed(7), [0, 0]);
    for _ in 0..60 {
        let (mut names, odds) =
            (["n", "X", "s", "b", "i", "at", "in", "other", "a_name_that_is_long"], random.u8(2..60));
        random.shuffle(&mut names);
        let (names, space) = (&names[..random.usize(1..=9)], random.choice(["", " "]).unwrap());
        let row = |_| {
            let member = |name: &&str| {
                let letters: String = (0..random.usize(..40)).map(|_| random.alphanumeric()).collect();
                let value = match *name {
                    _ if random.u8(..odds) == 0 && random.bool() => {
                        any_order(&mut random)[random.choice(["n", "x", "s", "no"]).unwrap()].clone()
                    }
                    "n" | "other" => json!(random.i64(..) >> random.u8(4..64)),
                    "i" => json!(random.i64(..) >> random.u8(31..64)),
                    "X" => json!(f64::from(random.i32(..)) / 100.0),
                    "b" => json!(random.bool()),
                    "at" => json!(random.i64(990_000_000_000..10_100_000_000_000)),
                    "in" => json!({"t": random.i64(1 << 39..1 << 44), "s": letters}),
                    _ => json!(letters),
                };
                format!("\"{name}\":{space}{value}")
            };
            let mut text = format!("{{{}}}", names.iter().map(member).collect::<Vec<_>>().join(",")).into_bytes();
            if random.u8(..odds) == 0 {
                let at = random.choice([0, text.len() - 1, random.clone().usize(..text.len())]).unwrap();
                text.splice(at..at + random.usize(..2), random.choice(*b"{}\",:\\.-0e \xff").filter(|_| random.bool()));
            }
            text
        };
        let rows: Vec<_> = (0..200).map(row).collect();
        let alone = decoded_alike_together_and_alone(&options, &rows);
        (counts[0], counts[1]) = (counts[0] + alone.len(), counts[1] + rows.len() - alone.len());

        let first = br#"{"n":1}"#.to_vec();
        let lines = [&[first][..], &rows].concat().join(&b'\n');
        let read = read_file("a.jsonl", lines, |source| source.value(options.clone())).await.unwrap();
        assert_eq!(values_of(read)[1..], alone);
    }
    assert!(counts[0] > 6000 && counts[1] > 500, "{counts:?}");
}

/// An object of some of these members in any order. One time in `odds`, each oddity has its chance.
fn in_any_order(names: &[&str], odds: u8, space: &str, random: &mut Rng) -> String {
    let mut members = Vec::new();
    for name in names {
        let is_odd = random.u8(..odds) == 0;
        let value = match *name {
            _ if random.u8(..5) == 0 => continue,
            _ if is_odd && random.bool() => random.choice(["null", "\"7\"", "[]", "{}", "1 ", "1,"]).unwrap().into(),
            "in" => in_any_order(&["n", "s"], odds, space, random),
            "l" => json!(Vec::from_iter((0..random.i64(0..3)).map(|item| item.to_string()))).to_string(),
            "s" if is_odd => json!(random.choice(["a,", "}", "[", "a, ", ",\"n\":1", "{\"s\":"]).unwrap()).to_string(),
            "s" => json!("é\n, x".repeat(random.usize(..20))).to_string(),
            _ => (random.i64(..) >> random.u8(4..64)).to_string(),
        };
        let times = if random.u8(..odds) == 0 { 2 } else { 1 };
        members.extend(std::iter::repeat_n(format!("\"{name}\":{space}{value}"), times));
    }
    members.extend((random.u8(..odds) == 0).then(|| "\"other\":1".into()));
    random.shuffle(&mut members);
    format!("{{{}}}", members.join(&format!(",{space}")))
}

#[test]
fn json_rows_in_any_order_decode_as_they_do_alone() {
    let names = ["n", "s", "l", "in", "a_name_that_is_long_1", "a_name_that_is_long_2"];
    let kinds = ["int64", "string", "list<string>", "struct<n: int64, s: string>", "int64", "int64"];
    let options = fields(&Vec::from_iter(names.into_iter().zip(kinds))).on_error(OnError::SkipAll);
    let (mut random, mut counts) = (Rng::with_seed(8), [0, 0]);
    for _ in 0..20 {
        let (odds, space) = (random.u8(30..), random.choice(["", " "]).unwrap());
        let row = |_| {
            let mut text = in_any_order(&names, odds, space, &mut random).into_bytes();
            if random.u8(..odds) == 0 {
                let at = random.usize(..text.len());
                text.splice(at..at + random.usize(..2), random.choice(*b"{}[]\",:\\ ").filter(|_| random.bool()));
            }
            text
        };
        let rows: Vec<_> = (0..600).map(row).collect();
        let alone = decoded_alike_together_and_alone(&options, &rows);
        (counts[0], counts[1]) = (counts[0] + alone.len(), counts[1] + rows.len() - alone.len());
    }
    assert!(counts[0] > 9000 && counts[1] > 100, "{counts:?}");
}

#[tokio::test]
async fn a_value_with_only_ignored_fields_is_null_and_not_refused() {
    let options = fields(&[("a", "int64")]).ignore("b", "int64");
    let records = decode(&options, &[r#"{"B":1}"#; 9]).unwrap();
    assert_eq!(values_of(rows_of(&records)), vec![json!({"a": null}); 9]);
    assert_says(&decode(&options, &[r#"{"c":1}"#]).unwrap_err(), &["none of the schema's fields"]);

    let file = |name| parquet(vec![(name, Arc::new(Int64Array::from(vec![1])))], 1);
    let read = async |name| read_file("a.parquet", file(name), |source| source.value(options.clone())).await;
    assert_eq!(values_of(read("b").await.unwrap()), [json!({"a": null})]);
    assert_says(&read("c").await.unwrap_err(), &["none of its columns (c)"]);
}

#[tokio::test]
async fn parquet_columns_outside_the_declared_fields_are_not_read() {
    let columns = || -> Vec<(&str, ArrayRef)> {
        vec![("b", Arc::new(StringArray::from(vec!["unwanted"]))), ("a", Arc::new(Int64Array::from(vec![7])))]
    };
    let nested: ArrayRef = Arc::new(StructArray::try_from(columns()).unwrap());
    let place = |name| (name, Arc::new(Int32Array::from(vec![0])) as ArrayRef);
    for mut file in [parquet(columns(), 1), parquet(vec![("value", nested), place("partition"), place("offset")], 1)] {
        // The first page follows the four bytes that begin the file.
        file[4..16].fill(0xff);
        let read = async |options| read_file("a.parquet", &file, |source| source.value(options)).await;
        assert_eq!(values_of(read(fields(&[("a", "int64")])).await.unwrap()), [json!({"a": 7})]);
        assert_says(&read(fields(&[("b", "string")])).await.unwrap_err(), &["damaged"]);
    }
}

#[tokio::test]
async fn a_parquet_field_that_is_not_declared_can_still_be_the_key() {
    let fields_of_value: Vec<(&str, ArrayRef)> =
        vec![("user", Arc::new(StringArray::from(vec!["u7"]))), ("a", Arc::new(Int64Array::from(vec![7])))];
    let place = |name| (name, Arc::new(Int32Array::from(vec![0])) as ArrayRef);
    let file = parquet(
        vec![("value", Arc::new(StructArray::try_from(fields_of_value).unwrap())), place("partition"), place("offset")],
        1,
    );
    let read = hybrid_source_connectors::ReadOptions::new().column("key", "value.user");
    let rows = read_file("a.parquet", file, |source| source.read(read).value(fields(&[("a", "int64")]))).await.unwrap();
    assert_eq!((&rows[0]["key"], &rows[0]["value"]), (&json!("u7"), &json!({"a": 7})));
}

#[test]
fn changed_json_is_refused_exactly_where_serde_json_refuses_it() {
    let (mut random, mut counts) = (Rng::with_seed(4), [0, 0]);
    for _ in 0..6000 {
        let mut text: Vec<_> = any_order(&mut random).to_string().chars().collect();
        let at = random.usize(..text.len());
        text.splice(
            at..at + random.usize(..2),
            random.choice(b"{}[]\",:\\.-+0e u").map(|byte| char::from(*byte)).filter(|_| random.u8(..4) > 0),
        );
        let text: String = text.into_iter().collect();
        let (ours, theirs) = (respelled("json", &format!("[{text}]")), format!("[{text}]").parse::<Value>());
        // A `json` field keeps a number of any size.
        if !theirs.as_ref().is_err_and(|error| error.to_string().contains("out of range")) {
            counts[usize::from(ours.is_ok())] += 1;
            assert_eq!(ours.ok().map(|json| json.parse::<Value>().unwrap()), theirs.ok(), "{text}");
        }
    }
    assert!(counts.iter().all(|count| *count > 1000), "{counts:?}");
}

#[test]
fn rows_deserialize_into_the_users_types_from_columns_and_from_bytes() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum State {
        New,
        Sent { by: String },
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Order {
        id: u128,
        at: chrono::DateTime<chrono::Utc>,
        note: Option<String>,
        #[serde(default)]
        counts: BTreeMap<String, u8>,
        state: State,
    }
    let messages = [
        r#"{"id":99999999999999999999,"at":"1970-01-01T00:00:01Z","counts":{"a":1},"state":"New"}"#,
        r#"{"id":2,"at":"1970-01-01T00:00:02Z","note":"é","state":{"Sent":{"by":"air"}}}"#,
    ];
    let columns = [
        ("id", "decimal(38,0)"),
        ("at", "timestamp"),
        ("note", "string"),
        ("counts", "map<string,int64>"),
        ("state", "json"),
    ];
    for options in [fields(&columns), ValueOptions::bytes()] {
        let records = decode(&options, &messages).unwrap();
        let typed: Vec<Order> = records.records().unwrap().into_iter().map(|record| record.value.unwrap()).collect();
        assert_eq!(typed, messages.map(|message| serde_json::from_str(message).unwrap()));
        let error = decode(&options, &[r#"{"id":1}"#]).unwrap().records::<Order>().unwrap_err();
        assert_says(&error, &["row 1", "Order", "missing field `at`"]);
    }
}

async fn assert_reads_back(records: &Records, options: ValueOptions) {
    let (folder, mut lines) = (tempdir().unwrap(), Vec::new());
    records.write_json_lines(&mut lines);
    let read = batches(files(write(folder.path(), "a.jsonl", &lines)).value(options).build().unwrap()).await;
    assert!(
        read == [records.clone()],
        "{}\n{:?}",
        String::from_utf8_lossy(&lines),
        read.iter().map(rows_of).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn bytes_that_we_write_read_back_unchanged() {
    let mut random = Rng::with_seed(5);
    let any_bytes = |random: &mut Rng| match random.u8(..5) {
        0 => None,
        1 => Some(vec![0xff, random.u8(..)]),
        2 => random.choice(["", "null", "{\"a\":1}", "\u{feff}"]).map(Vec::from),
        _ => Some(any_text(random).into()),
    };
    for _ in 0..150 {
        let (mut builder, is_placed) = (RecordsBuilder::new(&RecordSchema::default()).unwrap(), random.bool());
        for offset in 0..random.i64(1..5) {
            let ([key, value, header], name) = ([(); 3].map(|()| any_bytes(&mut random)), any_text(&mut random));
            let headers = [(&*name, header.as_deref()); 2];
            let mut message = Message::default();
            if is_placed {
                (message.topic, message.partition, message.offset) = (Some("t"), Some(random.i32(0..)), Some(offset));
            }
            message.timestamp =
                random.choice([None, Some(0), Some(-1), Some(1 << 40), Some(1 << 50), Some(1 << 60)]).unwrap();
            (message.key, message.value, message.headers) =
                (key.as_deref(), value.as_deref(), &headers[random.usize(..3)..]);
            builder.push(&message);
        }
        assert_reads_back(&builder.finish().unwrap(), ValueOptions::new()).await;
    }
}

#[tokio::test]
async fn decoded_values_that_we_write_read_back_unchanged() {
    for (kind, json, _) in SAMPLES {
        let options = fields(&[("value", kind), ("offset", "string")]);
        assert_reads_back(&decode(&options, &[format!("{{\"value\":{json}}}"), "{}".into()]).unwrap(), options).await;
    }
    let mut random = Rng::with_seed(6);
    let orders: Vec<_> = (0..200).map(|_| any_order(&mut random).to_string()).collect();
    assert_reads_back(&decode(&order_fields(), &orders).unwrap(), order_fields()).await;
}
