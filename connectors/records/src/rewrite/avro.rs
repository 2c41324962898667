//! Writes values in an Avro schema. A value that would change, or a field that would be lost, is an error.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::i256;
use serde_json::{Value, json};

use super::datum::{Datum, Fit, SECOND, bytes_of, count_of, in_field};
use crate::avro::{full_name, with_references};
use crate::registry::Schema;
use crate::types::{Field, FieldType, Unit};

/// The namespace of a schema that was made from columns.
pub(super) const DERIVED: &str = "hybrid_source";

enum Kind {
    Null,
    Bool,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Date,
    /// In units of so many nanoseconds.
    Time(i128),
    Timestamp(i128),
    Decimal {
        digits: u32,
        scale: i32,
        size: Option<usize>,
    },
    Fixed(usize),
    Enum(Vec<String>),
    Array(Box<Kind>),
    Map(Box<Kind>),
    /// Each with its name.
    Union(Vec<(String, Kind)>),
    Record(Vec<Member>),
    /// One of the writer's named types.
    Named(String),
}

struct Member {
    name: String,
    kind: Kind,
    default: Option<Value>,
}

pub(super) struct Writer {
    root: Kind,
    named: HashMap<String, Kind>,
    /// The names of the fields that the job itself fills with a default, where a file or a message lacks them.
    filled: HashSet<String>,
}

impl Writer {
    pub(super) fn new(schema: &Schema) -> Fit<Self> {
        let mut named = HashMap::new();
        let root = with_references(schema).and_then(|json| parse(&json, "", &mut named));
        Ok(Self {
            root: root.map_err(|reason| format!("not a usable Avro schema: {reason}"))?,
            named,
            filled: HashSet::new(),
        })
    }

    /// Takes note of which of the job's fields have a default.
    pub(super) fn note_defaults(&mut self, fields: &[Field]) {
        for field in fields {
            if field.default.is_some() && !self.filled.contains(&field.name) {
                self.filled.insert(field.name.clone());
            }
            let mut kind = &field.kind;
            while let FieldType::List(item) | FieldType::Map(_, item) = kind {
                kind = item;
            }
            if let FieldType::Struct(members) = kind {
                self.note_defaults(members);
            }
        }
    }

    pub(super) fn write(&self, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        if matches!(self.resolve(&self.root), Kind::Record(_)) {
            return self.write_as(&self.root, value, out);
        }
        // That is how such a schema's messages are decoded.
        let bare = value.members_for(&["value"], "a schema that is no record")?;
        self.write_as(&self.root, bare[0].unwrap_or(&Datum::Null), out)
    }

    fn resolve<'k>(&'k self, kind: &'k Kind) -> &'k Kind {
        if let Kind::Named(name) = kind { &self.named[name] } else { kind }
    }

    fn write_as(&self, kind: &Kind, value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        match (self.resolve(kind), value) {
            (Kind::Union(branches), _) => self.write_union(branches, value, out),
            (Kind::Record(members), _) => {
                let name = if let Kind::Named(name) = kind { name } else { "the record" };
                self.write_record(name, members, value, out)
            }
            (Kind::Array(item), Datum::List(items)) => {
                write_block(items, out, |value, out| self.write_as(item, value, out))
            }
            (Kind::Map(item), _) if let Some(entries) = value.as_entries() => {
                write_block(&entries, out, |(key, value), out| {
                    write_bytes(key.as_text().ok_or_else(|| key.unlike("a map's key"))?.as_bytes(), out);
                    self.write_as(item, value, out)
                })
            }
            (kind, _) => write_scalar(kind, value, out).ok_or_else(|| value.unlike(&describe(kind))),
        }
    }

    fn write_record(&self, name: &str, members: &[Member], value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        let names = Vec::from_iter(members.iter().map(|member| member.name.as_str()));
        for (member, own) in members.iter().zip(value.members_for(&names, name)?) {
            let written = match (&member.default, own) {
                (Some(default), None) => self.write_default(&member.kind, default, out),
                (Some(default), Some(Datum::Null)) if !default.is_null() && !self.filled.contains(&member.name) => {
                    Err("it is null or its file lacks it, and only in the second case would it get its default; \
                         with the Avro schema as value.schema, the job tells them apart"
                        .into())
                }
                _ => self.write_as(&member.kind, own.unwrap_or(&Datum::Null), out),
            };
            written.map_err(in_field(&member.name))?;
        }
        Ok(())
    }

    /// A default spells bytes as one character each.
    fn write_default(&self, kind: &Kind, default: &Value, out: &mut Vec<u8>) -> Fit<()> {
        let bytes = || default.as_str()?.chars().map(|byte| u8::try_from(byte).ok()).collect::<Option<Vec<_>>>();
        match (self.resolve(kind), bytes()) {
            (Kind::Bytes | Kind::Decimal { size: None, .. }, Some(bytes)) => write_bytes(&bytes, out),
            (Kind::Fixed(size) | Kind::Decimal { size: Some(size), .. }, Some(bytes)) if bytes.len() == *size => {
                out.extend(bytes);
            }
            (Kind::Union(branches), _) if !default.is_null() && !branches.is_empty() => {
                let place = branches.iter().position(|(_, kind)| !matches!(kind, Kind::Null)).unwrap_or(0);
                write_long(place as i64, out);
                self.write_default(&branches[place].1, default, out)?;
            }
            (Kind::Record(members), _) if default.is_object() => {
                for member in members {
                    let own = default.get(&member.name);
                    // The member's own default must hold no object, or it could lead back here without end.
                    let own =
                        own.or(member.default.as_ref().filter(|own| is_flat(own))).ok_or("its default is not whole")?;
                    self.write_default(&member.kind, own, out)?;
                }
            }
            (Kind::Array(item), _) if let Some(items) = default.as_array() => {
                write_block(items, out, |own, out| self.write_default(item, own, out))?;
            }
            (Kind::Map(item), _) if let Some(entries) = default.as_object() => {
                write_block(&Vec::from_iter(entries), out, |(key, own), out| {
                    write_bytes(key.as_bytes(), out);
                    self.write_default(item, own, out)
                })?;
            }
            _ => self.write_as(kind, &Datum::of_json(default.to_string().as_bytes())?, out)?,
        }
        Ok(())
    }

    /// Takes the branch that the value names, or else the first of its own kind that holds it, or else any.
    fn write_union(&self, branches: &[(String, Kind)], value: &Datum<'_>, out: &mut Vec<u8>) -> Fit<()> {
        let mut attempts = Vec::from_iter((0..branches.len()).map(|place| (place, value)));
        attempts.sort_by_key(|(place, _)| !is_natural(self.resolve(&branches[*place].1), value));
        if branches.iter().filter(|(_, kind)| !matches!(kind, Kind::Null)).count() > 1 {
            let label = Self::labelled(branches, value);
            self.refuse_if_ambiguous(branches, value, label)?;
            attempts.splice(0..0, label);
        }
        let (start, mut reason) = (out.len(), None);
        for (place, value) in attempts {
            write_long(place as i64, out);
            match self.write_as(&branches[place].1, value, out) {
                Ok(()) => return Ok(()),
                Err(own) if !matches!(branches[place].1, Kind::Null) => _ = reason.get_or_insert(own),
                Err(_) => {}
            }
            out.truncate(start);
        }
        Err(reason.unwrap_or_else(|| value.unlike("null")))
    }

    /// A union's column is JSON, in which the values of two branches can look the same.
    fn refuse_if_ambiguous(&self, branches: &[(String, Kind)], value: &Datum<'_>, label: Label<'_, '_>) -> Fit<()> {
        let kinds = || branches.iter().map(|(_, kind)| self.resolve(kind));
        let fits = |kind: &Kind, value: &Datum<'_>| self.write_as(kind, value, &mut Vec::new()).is_ok();
        let has = |wanted: fn(&Kind) -> bool| kinds().any(|kind| wanted(kind) && fits(kind, value));
        let is_ambiguous = match (value, label) {
            // Two such branches are always labelled.
            (_, Some((place, inner))) if kinds().filter(|kind| is_object(kind)).count() == 1 => {
                has(is_object) && fits(&branches[place].1, inner)
            }
            (Datum::Number(_) | Datum::Int(_), _) => {
                let are_both = has(|kind| matches!(kind, Kind::Float)) && has(|kind| matches!(kind, Kind::Double));
                are_both && value.as_f32().map(f64::from) != value.as_f64()
            }
            (Datum::JsonText(_), _) => {
                has(|kind| matches!(kind, Kind::Float | Kind::Double)) && has(|kind| matches!(kind, Kind::String))
            }
            _ => false,
        };
        if is_ambiguous { Err("two branches of its union would hold it, as different values".into()) } else { Ok(()) }
    }

    /// JSON and Parquet put a union's value under its branch's name, or under `member` and its number.
    fn labelled<'d, 'a>(branches: &[(String, Kind)], value: &'d Datum<'a>) -> Label<'d, 'a> {
        let Datum::Struct(members) = value else { return None };
        let mut present = members.iter().filter(|(_, value)| !value.is_null());
        let ((label, inner), None) = (present.next()?, present.next()) else { return None };
        let places = (0..branches.len()).filter(|place| !matches!(branches[*place].1, Kind::Null));
        let is_it = |(number, place): &(usize, usize)| {
            let (name, kind) = &branches[*place];
            // The decoder calls a branch after its logical type, as in `timestamp_millis_utc`.
            let is_logical = matches!(kind, Kind::Date | Kind::Time(_) | Kind::Timestamp(_))
                && label.replace('_', "-").contains(describe(kind).trim_start_matches("a "));
            is_logical || name == label || name.rsplit('.').next() == Some(label) || *label == format!("member{number}")
        };
        places.enumerate().find(is_it).map(|(_, place)| (place, inner))
    }
}

/// The place of a branch, and the value under its name.
type Label<'d, 'a> = Option<(usize, &'d Datum<'a>)>;

fn is_object(kind: &Kind) -> bool {
    matches!(kind, Kind::Record(_) | Kind::Map(_))
}

fn is_flat(json: &Value) -> bool {
    json.as_array().map_or(!json.is_object(), |items| items.iter().all(is_flat))
}

fn is_natural(kind: &Kind, value: &Datum<'_>) -> bool {
    matches!(
        (kind, value),
        (Kind::Int | Kind::Long, Datum::Int(_))
            | (Kind::Float | Kind::Double, Datum::Float(_))
            | (Kind::Decimal { .. } | Kind::Float | Kind::Double, Datum::Number(_))
            | (Kind::String, Datum::Text(_) | Datum::JsonText(_))
            | (Kind::Date, Datum::Date(_))
            | (Kind::Time(_), Datum::Time(_))
            | (Kind::Timestamp(_), Datum::Timestamp(_))
            | (Kind::Record(_), Datum::Struct(_))
    )
}

fn write_scalar(kind: &Kind, value: &Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    // A plain number is already the count that Avro stores.
    let count = |nanos: Option<i128>, unit| nanos.map_or_else(|| value.as_int(), |nanos| count_of(nanos, unit));
    match kind {
        Kind::Null if value.is_null() => {}
        Kind::Bool => out.push(value.as_bool()?.into()),
        Kind::Int => write_long(value.as_int::<i32>()?.into(), out),
        Kind::Long => write_long(value.as_int()?, out),
        Kind::Float => out.extend(value.as_f32()?.to_le_bytes()),
        Kind::Double => out.extend(value.as_f64()?.to_le_bytes()),
        Kind::Bytes => write_bytes(&value.as_bytes()?, out),
        Kind::String => write_bytes(value.as_string()?.as_bytes(), out),
        Kind::Date => write_long(i32::try_from(value.as_days().or(value.as_int())?).ok()?.into(), out),
        Kind::Time(unit) => write_long(count(value.as_time_of_day(), *unit)?, out),
        Kind::Timestamp(unit) => write_long(count(value.as_timestamp(), *unit)?, out),
        Kind::Fixed(size) => out.extend(&*value.as_bytes().filter(|bytes| bytes.len() == *size)?),
        Kind::Enum(symbols) => {
            write_long(symbols.iter().position(|symbol| Some(&**symbol) == value.as_text())? as i64, out);
        }
        Kind::Decimal { digits, scale, size } => {
            let (number, limit) = (value.as_unscaled(*scale)?, i256::from(10).checked_pow(*digits));
            if limit.is_some_and(|limit| number.wrapping_abs() >= limit) {
                return None;
            }
            let bytes = bytes_of(number);
            match size {
                None => write_long(bytes.len() as i64, out),
                Some(size) => {
                    let padding = if number.is_negative() { 0xff } else { 0 };
                    out.extend(std::iter::repeat_n(padding, size.checked_sub(bytes.len())?));
                }
            }
            out.extend(bytes);
        }
        _ => return None,
    }
    Some(())
}

fn describe(kind: &Kind) -> String {
    let unit = |nanos: &i128| ["nanos", "micros", "millis"][nanos.ilog10() as usize / 3];
    match kind {
        Kind::Null => "null".into(),
        Kind::Bool => "a boolean".into(),
        Kind::Int => "an int".into(),
        Kind::Long => "a long".into(),
        Kind::Float => "a float".into(),
        Kind::Double => "a double".into(),
        Kind::Bytes => "bytes".into(),
        Kind::String => "a string".into(),
        Kind::Date => "a date".into(),
        Kind::Time(nanos) => format!("time-{}", unit(nanos)),
        Kind::Timestamp(nanos) => format!("timestamp-{}", unit(nanos)),
        Kind::Decimal { digits, scale, .. } => format!("decimal({digits},{scale})"),
        Kind::Fixed(size) => format!("{size} fixed bytes"),
        Kind::Enum(symbols) => format!("an enum of {}", symbols[..symbols.len().min(10)].join(", ")),
        Kind::Array(_) => "an array".into(),
        _ => "a map".into(),
    }
}

fn write_long(number: i64, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(((number << 1) ^ (number >> 63)).cast_unsigned(), out);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend(bytes);
}

fn write_block<T>(items: &[T], out: &mut Vec<u8>, write: impl Fn(&T, &mut Vec<u8>) -> Fit<()>) -> Fit<()> {
    if !items.is_empty() {
        write_long(items.len() as i64, out);
        items.iter().try_for_each(|item| write(item, out))?;
    }
    out.push(0);
    Ok(())
}

fn parse(schema: &Value, namespace: &str, named: &mut HashMap<String, Kind>) -> Fit<Kind> {
    if let Value::Array(members) = schema {
        let mut branches = Vec::new();
        for member in members {
            let kind = parse(member, namespace, named)?;
            let plain = member.as_str().or(member["type"].as_str()).unwrap_or_default();
            branches.push((if let Kind::Named(name) = &kind { name.clone() } else { plain.into() }, kind));
        }
        return Ok(Kind::Union(branches));
    }
    let Some(word) = schema.as_str().or(schema["type"].as_str()) else {
        return parse(schema.get("type").ok_or("a type is missing")?, namespace, named);
    };
    let unit = |name: &str| {
        if name.ends_with("millis") {
            SECOND / 1000
        } else if name.ends_with("micros") {
            1000
        } else {
            1
        }
    };
    Ok(match (word, schema["logicalType"].as_str().unwrap_or_default()) {
        ("int", "date") => Kind::Date,
        ("int", name @ "time-millis") | ("long", name @ "time-micros") => Kind::Time(unit(name)),
        ("long", name) if name.contains("timestamp-") => Kind::Timestamp(unit(name)),
        ("bytes", "decimal") => decimal(schema, None)?,
        ("null", _) => Kind::Null,
        ("boolean", _) => Kind::Bool,
        ("int", _) => Kind::Int,
        ("long", _) => Kind::Long,
        ("float", _) => Kind::Float,
        ("double", _) => Kind::Double,
        ("bytes", _) => Kind::Bytes,
        ("string", _) => Kind::String,
        ("array", _) => Kind::Array(Box::new(parse(&schema["items"], namespace, named)?)),
        ("map", _) => Kind::Map(Box::new(parse(&schema["values"], namespace, named)?)),
        ("record" | "error" | "enum" | "fixed", _) => define(schema, namespace, named)?,
        _ if named.contains_key(word) => Kind::Named(word.into()),
        _ => return Err(format!("it uses the type `{}`, and does not define it", word.escape_debug())),
    })
}

fn define(schema: &Value, namespace: &str, named: &mut HashMap<String, Kind>) -> Fit<Kind> {
    let name = schema["name"].as_str().ok_or("a type has no name")?;
    let namespace = schema["namespace"].as_str().unwrap_or(namespace);
    let name = full_name(name, namespace);
    // A record may hold itself.
    named.insert(name.clone(), Kind::Null);
    let list = |key: &str| schema[key].as_array().ok_or_else(|| format!("`{name}` has no {key}"));
    let size = schema["size"].as_u64().filter(|size| *size <= 1 << 20).map(|size| size as usize);
    let kind = match (schema["type"].as_str(), size) {
        (Some("enum"), _) => {
            Kind::Enum(list("symbols")?.iter().map(|own| own.as_str().unwrap_or_default().into()).collect())
        }
        (Some("fixed"), None) => return Err(format!("`{name}` has no size of at most 1 MiB")),
        (Some("fixed"), size) if schema["logicalType"] == "decimal" => decimal(schema, size)?,
        (Some("fixed"), Some(size)) => Kind::Fixed(size),
        _ => {
            let member = |field: &Value| {
                let name = field["name"].as_str().ok_or("a field has no name")?.into();
                Ok(Member {
                    name,
                    kind: parse(&field["type"], namespace, named)?,
                    default: field.get("default").cloned(),
                })
            };
            Kind::Record(list("fields")?.iter().map(member).collect::<Fit<_>>()?)
        }
    };
    named.insert(name.clone(), kind);
    Ok(Kind::Named(name))
}

fn decimal(schema: &Value, size: Option<usize>) -> Fit<Kind> {
    let digits = schema["precision"].as_u64().and_then(|digits| digits.try_into().ok());
    let scale = schema["scale"].as_i64().unwrap_or(0).try_into().ok();
    digits
        .zip(scale)
        .map(|(digits, scale)| Kind::Decimal { digits, scale, size })
        .ok_or("a decimal has no precision".into())
}

/// A schema for these columns. Every field may be null, so one with more fields stays compatible with it.
pub(super) fn derived(fields: &[Field]) -> Fit<Value> {
    record_of(fields, DERIVED, "Value")
}

fn record_of(fields: &[Field], namespace: &str, name: &str) -> Fit<Value> {
    let inside = format!("{namespace}.{name}");
    let member = |Field { name, kind, .. }: &Field| {
        let is_legal = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if !is_legal {
            return Err(format!("`{}` cannot be a name in Avro", name.escape_debug()));
        }
        Ok(json!({"name": name, "type": nullable(kind, &inside, name).map_err(in_field(name))?, "default": null}))
    };
    let fields = fields.iter().map(member).collect::<Fit<Vec<_>>>()?;
    Ok(json!({"type": "record", "name": name, "namespace": namespace, "fields": fields}))
}

fn nullable(kind: &FieldType, namespace: &str, name: &str) -> Fit<Value> {
    let logical = |stored, name| json!({"type": stored, "logicalType": name});
    let decimal =
        |digits: u8, scale: i8| json!({"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": scale});
    let own = match kind {
        FieldType::Bool => json!("boolean"),
        FieldType::Int32 => json!("int"),
        FieldType::Int64 | FieldType::LongInt => json!("long"),
        FieldType::UInt64 => decimal(20, 0),
        FieldType::Float32 => json!("float"),
        FieldType::Float64 => json!("double"),
        FieldType::Decimal(digits, scale @ 0..) => decimal(*digits, *scale),
        FieldType::Decimal(digits, scale) => decimal(digits.saturating_add(scale.unsigned_abs()), 0),
        // A column of nulls has no type. Anything else in it is refused.
        FieldType::String | FieldType::Json | FieldType::Unknown => json!("string"),
        FieldType::Bytes => json!("bytes"),
        FieldType::Date => logical("int", "date"),
        FieldType::Time => logical("long", "time-micros"),
        FieldType::Timestamp(Some(Unit::Seconds | Unit::Millis)) => logical("long", "timestamp-millis"),
        FieldType::Timestamp(Some(Unit::Nanos)) => logical("long", "timestamp-nanos"),
        FieldType::Timestamp(_) => logical("long", "timestamp-micros"),
        FieldType::List(item) => json!({"type": "array", "items": nullable(item, namespace, name)?}),
        FieldType::Map(_, item) => json!({"type": "map", "values": nullable(item, namespace, name)?}),
        FieldType::Struct(fields) => record_of(fields, namespace, &format!("{name}_"))?,
    };
    Ok(json!(["null", own]))
}
