//! Tells whether a live message is the one that an archived record was made from.
//!
//! All that the archive has is compared. An archiver may leave fields out, add its own, cut a time's
//! last digits and spell a value in another way, so none of that is a difference.

use serde_json::Value;

use crate::Records;
use crate::cell::View;
use crate::time::parse_time;

/// How an archived record compares with Kafka's.
#[derive(Debug, PartialEq, Eq)]
pub enum Likeness {
    /// They agree in all that both have.
    Same,
    /// They differ in this field.
    Different(String),
    /// They have nothing that can be compared.
    Unknown,
}

/// Each is one record, decoded with only the fields that it has.
pub fn compare(archived: &Records, live: &Records) -> Likeness {
    let value = |record: &Records| {
        let mut json = Vec::new();
        View::of(record.values()).write_json(0, &mut json);
        serde_json::from_slice(&json).unwrap_or_default()
    };
    compare_values(&value(archived), &value(live), "value")
}

fn compare_values(archived: &Value, live: &Value, path: &str) -> Likeness {
    let verdict = |is_same: bool| if is_same { Likeness::Same } else { Likeness::Different(path.into()) };
    match (archived, live) {
        (Value::Null, _) => Likeness::Unknown,
        (_, Value::Null) => verdict(false),
        (Value::Object(archived), Value::Object(live)) => all(archived.iter().filter_map(|(name, own)| {
            let in_other_case = || Some(live.iter().find(|(other, _)| is_respelled(name, other, archived))?.1);
            Some(compare_values(own, live.get(name).or_else(in_other_case)?, &format!("{path}.{name}")))
        })),
        (Value::Array(archived), Value::Array(live)) if archived.len() == live.len() => {
            all(archived.iter().zip(live).map(|(archived, live)| compare_values(archived, live, path)))
        }
        (Value::Array(_), Value::Array(_)) => verdict(false),
        (Value::Bool(archived), Value::Bool(live)) => verdict(archived == live),
        (Value::String(archived), Value::String(live)) => verdict(archived == live || is_same_time(archived, live)),
        (Value::Number(_), Value::Number(_)) => verdict(is_same_number(archived, live)),
        // One side quotes numbers. If they differ, the string may be a decimal in base64.
        (Value::String(text), number) | (number, Value::String(text))
            if serde_json::from_str(text).is_ok_and(|quoted| is_same_number(&quoted, number)) =>
        {
            Likeness::Same
        }
        _ => Likeness::Unknown,
    }
}

fn is_respelled(name: &str, other: &str, archived: &serde_json::Map<String, Value>) -> bool {
    name.eq_ignore_ascii_case(other) && !archived.contains_key(other)
}

fn all(parts: impl Iterator<Item = Likeness>) -> Likeness {
    let mut whole = Likeness::Unknown;
    for part in parts {
        match part {
            Likeness::Different(_) => return part,
            Likeness::Same => whole = part,
            Likeness::Unknown => {}
        }
    }
    whole
}

/// A fraction may have been kept as a 32-bit float.
fn is_same_number(a: &Value, b: &Value) -> bool {
    let (Value::Number(a), Value::Number(b)) = (a, b) else { return false };
    match (a.as_i128().zip(b.as_i128()), a.as_f64().zip(b.as_f64())) {
        (Some((a, b)), _) => a == b,
        (None, floats) => floats.is_some_and(|(a, b)| a == b || (a.fract() != 0.0 && a as f32 == b as f32)),
    }
}

fn is_same_time(archived: &str, live: &str) -> bool {
    let (Ok(archived), Ok(live)) = (parse_time(archived), parse_time(live)) else { return false };
    let (kept, whole) = (archived.timestamp_subsec_nanos(), live.timestamp_subsec_nanos());
    archived.timestamp() == live.timestamp()
        && [1, 1_000, 1_000_000, 1_000_000_000].into_iter().any(|unit| kept == whole - whole % unit)
}
