//! How users spell field types.

use std::collections::HashSet;
use std::fmt;

use crate::limits::MOST_NESTING;
use crate::types::{Field, FieldType, Unit};

const NAMES: &str = "bool, int32, int64, uint64, float32, float64, decimal(P,S), string, bytes, json, date, time, \
                     timestamp, timestamp(s|ms|us|ns), list<T>, map<K,V> and struct<name: T, ...>";
const UNITS: [(&str, Unit); 4] =
    [("s", Unit::Seconds), ("ms", Unit::Millis), ("us", Unit::Micros), ("ns", Unit::Nanos)];

impl FieldType {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > 1 << 20 {
            return Err("the type is longer than 1 MiB".into());
        }
        parse(text, 0).ok_or_else(|| format!("`{text}` is not a type; the types are {NAMES}"))
    }
}

fn parse(text: &str, depth: usize) -> Option<FieldType> {
    let text = text.trim();
    if depth > MOST_NESTING {
        return None;
    }
    let (name, arguments) = match text.split_once(['<', '(']) {
        Some((name, rest)) => (name.trim(), top_level_parts(rest.strip_suffix(['>', ')'])?)),
        None => (text, Vec::new()),
    };
    let inner = |text: &str| parse(text, depth + 1).map(Box::new);
    Some(match (name.to_ascii_lowercase().as_str(), arguments.as_slice()) {
        ("bool" | "boolean", []) => FieldType::Bool,
        ("int32", []) => FieldType::Int32,
        ("int64", []) => FieldType::Int64,
        ("uint64", []) => FieldType::UInt64,
        ("float32", []) => FieldType::Float32,
        ("float64", []) => FieldType::Float64,
        ("string", []) => FieldType::String,
        ("bytes", []) => FieldType::Bytes,
        ("json", []) => FieldType::Json,
        ("date", []) => FieldType::Date,
        ("time", []) => FieldType::Time,
        ("timestamp", []) => FieldType::Timestamp(None),
        ("timestamp", [unit]) => FieldType::Timestamp(Some(UNITS.iter().find(|(name, _)| name == unit)?.1)),
        ("decimal", [digits, scale]) => {
            let (digits, scale): (u8, u8) = (digits.parse().ok()?, scale.parse().ok()?);
            ((1..=76).contains(&digits) && scale <= digits).then_some(FieldType::Decimal(digits, scale as i8))?
        }
        ("list", [item]) => FieldType::List(inner(item)?),
        ("map", [key, value]) => FieldType::Map(inner(key)?, inner(value)?),
        ("struct", [_, ..]) => {
            let field = |part: &&str| {
                let (name, kind) = part.split_once(':')?;
                Some(Field::new(name.trim(), *inner(kind)?))
            };
            let fields: Vec<_> = arguments.iter().map(field).collect::<Option<_>>()?;
            let names: HashSet<_> = fields.iter().map(|field| field.name.as_str()).collect();
            (names.len() == fields.len()).then_some(FieldType::Struct(fields))?
        }
        _ => return None,
    })
}

fn top_level_parts(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let at_top_comma = |character| {
        depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        character == ',' && depth == 0
    };
    text.split(at_top_comma).map(str::trim).collect()
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown | Self::Json => f.write_str("json"),
            Self::LongInt => f.write_str("int64"),
            Self::Timestamp(unit) => match UNITS.iter().find(|(_, known)| Some(*known) == *unit) {
                Some((name, _)) => write!(f, "timestamp({name})"),
                None => f.write_str("timestamp"),
            },
            Self::Decimal(digits, scale) => write!(f, "decimal({digits},{scale})"),
            Self::List(item) => write!(f, "list<{item}>"),
            Self::Map(key, value) => write!(f, "map<{key}, {value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}: {}", field.name, field.kind)).collect();
                write!(f, "struct<{}>", fields.join(", "))
            }
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}
