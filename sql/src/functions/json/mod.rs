//! Flink's JSON functions. Their clauses, such as `NULL ON ERROR`, come as further arguments.

mod path;

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use base64::Engine;
use hybrid_source::{Error, Result};
use path::{Found, Path, document, items, members};
use serde_json::value::RawValue;

use super::cast::convert_value;
use super::rows::Takes::*;
use super::rows::{Flink, Row, flag, flink_errs, text};
use super::scalar::Given;
use super::types::{parts_of, sql_name};
use super::value::Value;
use super::{decimal, spelling, time};
use crate::syntax::declared_type;

const DEEPEST: usize = 128;

pub(super) fn all() -> Vec<Flink> {
    vec![
        // The text, the path, the type, and for an empty result and then an error: what to do, and the default.
        Flink::new("json_value", &[Text, Text, Text, Text, Any, Text, Any], value_type, value).seeing_nulls(),
        // The text, the path, the wrapper, and what to do for an empty result and for an error.
        Flink::new("json_query", &[Text, Text, Text, Text, Text], text, query).checked_by(check_path),
        Flink::new("json_exists", &[Text, Text, Text], flag, exists).checked_by(check_path),
        // What to do with nulls, for each value whether it is JSON already, and the values or the keys and values.
        Flink::new("json_array", &[Text, Text, Any], text, array).optional(1).repeated().seeing_nulls(),
        Flink::new("json_object", &[Text, Text, Any], text, object).optional(1).repeated().seeing_nulls(),
        Flink::new("json_string", &[Any], text, |row| Ok(written(&row.value(0), row.kind(0))?.into())),
        Flink::new("json_quote", &[Text], text, quote),
        Flink::new("json_unquote", &[Text], text, unquote),
        Flink::new("is_json", &[Text, Text], flag, is_json).seeing_nulls(),
    ]
}

fn check_path(given: &Given<'_>) -> Result<()> {
    Path::parse(given.text(1).ok_or_else(|| Error::config("the path must be a literal"))?).map(drop)
}

fn value_type(given: &Given<'_>) -> Result<DataType> {
    check_path(given)?;
    match declared_type(given.text(2).unwrap_or_default())?.kind {
        kind @ (DataType::Utf8 | DataType::Boolean | DataType::Int32 | DataType::Float64) => Ok(kind),
        _ => Err(Error::config("it returns STRING, BOOLEAN, INT or DOUBLE")),
    }
}

fn failed(path: &str) -> Error {
    Error::data(format!("the text is not JSON, or has no such value at '{path}'"))
}

fn is_scalar(value: &RawValue) -> bool {
    !value.get().starts_with(['[', '{'])
}

fn value<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    if row.is_null(0) {
        return Ok(Value::Null);
    }
    let path = Path::parse(row.text(1))?;
    let found = match path.find(row.text(0)) {
        Found::One(found) if is_scalar(found) => found.get(),
        _ => {
            let clause = if path.is_lax { 3 } else { 5 };
            return match row.text(clause) {
                "ERROR" => Err(failed(row.text(1))),
                _ => convert_value(row.value(clause + 1), row.kind(clause + 1), row.result),
            };
        }
    };
    let value: Option<Value<'_>> = match row.result {
        DataType::Utf8 if found.starts_with('"') => serde_json::from_str::<String>(found).ok().map(Into::into),
        DataType::Utf8 => Some(plain_scalar(found).into()),
        DataType::Boolean => found.parse::<bool>().ok().map(Into::into),
        DataType::Int32 => found.parse::<i32>().ok().map(Into::into),
        _ => found.parse::<f64>().ok().map(Into::into),
    };
    value.ok_or_else(|| Error::data(format!("{found} at '{}' is no {}", row.text(1), sql_name(row.result))))
}

/// A number as Java's `BigDecimal` writes it.
fn plain_scalar(text: &str) -> String {
    spelling::decimal(text).map_or_else(|| text.to_owned(), |number| spelling::spell_big(&number))
}

/// Jackson has capitals in the codes of control characters.
fn quoted(text: &str) -> String {
    if text.contains(|letter| letter < ' ') {
        return format!("\"{}\"", text.chars().map(escaped).collect::<String>());
    }
    serde_json::Value::from(text).to_string()
}

fn escaped(letter: char) -> String {
    let json = serde_json::Value::from(letter.to_string()).to_string();
    if json.starts_with("\"\\u") { format!("\\u{:04X}", u32::from(letter)) } else { json[1..json.len() - 1].to_owned() }
}

fn list(items: impl Iterator<Item = Result<String>>) -> Result<String> {
    Ok(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(",")))
}

/// The members are in the order of their names.
fn sorted_object(members: impl Iterator<Item = Result<(String, String)>>) -> Result<String> {
    let members: BTreeMap<_, _> = members.collect::<Result<_>>()?;
    let members: Vec<_> = members.iter().map(|(name, value)| format!("{}:{value}", quoted(name))).collect();
    Ok(format!("{{{}}}", members.join(",")))
}

fn rewritten(value: &RawValue, depth: usize) -> Result<String> {
    if depth > DEEPEST {
        return Err(Error::data(format!("the JSON is nested deeper than the limit of {DEEPEST} levels")));
    }
    if let Some(items) = items(value) {
        list(items.into_iter().map(|item| rewritten(item, depth + 1)))
    } else if let Some(members) = members(value) {
        sorted_object(members.into_iter().map(|(name, member)| Ok((name, rewritten(member, depth + 1)?))))
    } else {
        Ok(serde_json::from_str::<String>(value.get()).map_or_else(|_| plain_scalar(value.get()), |text| quoted(&text)))
    }
}

fn query<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let path = Path::parse(row.text(1))?;
    let json = match path.find(row.text(0)) {
        Found::Nothing => None,
        Found::One(found) => Some(rewritten(found, 0)?),
        Found::Several(found) => Some(list(found.into_iter().map(|item| rewritten(item, 0)))?),
    };
    let json = json.map(|json| match row.text(2) {
        "CONDITIONAL" if json.starts_with('[') => json,
        "WITHOUT" => json,
        _ => format!("[{json}]"),
    });
    Ok(match (json.filter(|json| json.starts_with(['[', '{'])), row.text(if path.is_lax { 3 } else { 4 })) {
        (Some(json), _) => json.into(),
        (None, "ARRAY") => "[]".into(),
        (None, "OBJECT") => "{}".into(),
        (None, "ERROR") => return Err(failed(row.text(1))),
        (None, _) => Value::Null,
    })
}

fn exists<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let path = Path::parse(row.text(1))?;
    match (path.find(row.text(0)), row.text(2)) {
        (Found::One(_) | Found::Several(_), _) => Ok(true.into()),
        _ if path.is_lax => Ok(false.into()),
        (_, "ERROR") => Err(failed(row.text(1))),
        (_, otherwise) => Ok((otherwise != "UNKNOWN").then_some(otherwise == "TRUE").into()),
    }
}

fn written(value: &Value<'_>, kind: &DataType) -> Result<String> {
    Ok(match (value, kind) {
        (Value::Null, _) => "null".into(),
        (Value::Flag(flag), _) => flag.to_string(),
        (Value::Whole(count), _) if kind.is_temporal() => {
            quoted(&time::spell(*count, kind, Some(0))?.replace(' ', "T"))
        }
        (Value::Whole(number), _) => number.to_string(),
        (Value::Float(number), _) if !number.is_finite() => quoted(&spelling::spell_float(*number, kind)),
        // Flink has only one zero here.
        (Value::Float(number), _) => spelling::spell_float(number + 0.0, kind),
        (Value::Decimal(number), _) => spelling::spell_big(&decimal::big(*number, decimal::scale_of(kind))),
        (Value::Text(text), _) => quoted(text),
        (Value::Bytes(bytes), _) => quoted(&base64::engine::general_purpose::STANDARD.encode(bytes)),
        (Value::List(values), DataType::Struct(fields)) => {
            let members = fields.iter().zip(parts_of(kind)).zip(values);
            sorted_object(members.map(|((field, kind), value)| Ok((field.name().clone(), written(value, &kind)?))))?
        }
        (Value::List(entries), DataType::Map(..)) => {
            let member = |entry: &Value<'_>| match entry {
                Value::List(entry) if let [Value::Text(key), value] = &entry[..] => {
                    Ok((key.to_string(), written(value, &parts_of(kind)[1])?))
                }
                _ => Err(Error::data("the keys of a MAP must be STRING")),
            };
            sorted_object(entries.iter().map(member))?
        }
        (Value::List(items), _) => list(items.iter().map(|item| written(item, &parts_of(kind)[0])))?,
    })
}

/// An argument of `JSON_ARRAY` or `JSON_OBJECT`. `None` if it is left out.
fn part(row: &Row<'_>, place: usize) -> Option<Result<String>> {
    if row.is_null(place) && row.text(0) == "ABSENT" {
        return None;
    }
    let is_json = row.text(1).as_bytes()[place - 2] == b'j' && !row.is_null(place);
    let json = if is_json { Ok(row.text(place).to_owned()) } else { written(&row.value(place), row.kind(place)) };
    Some(json.and_then(|json| rewritten(document(&json).ok_or_else(|| failed("$"))?, 0)))
}

fn array<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    list((2..row.len()).filter_map(|place| part(row, place))).map(Into::into)
}

fn object<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let member = |place: usize| match row.value(place) {
        Value::Text(name) => part(row, place + 1).map(|json| Ok((name.into_owned(), json?))),
        _ => Some(Err(Error::data("a key must be a STRING that is not null"))),
    };
    sorted_object((2..row.len()).step_by(2).filter_map(member)).map(Into::into)
}

fn quote<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let spell = |letter: char| match letter {
        _ if letter.len_utf16() > 1 => Err(flink_errs(format!("text with {letter}"))),
        '/' => Ok(r"\/".into()),
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => Ok(escaped(letter)),
        _ if letter.is_ascii() => Ok(letter.into()),
        _ => Ok(format!("\\u{:04x}", u32::from(letter))),
    };
    Ok(format!("\"{}\"", row.text(0).chars().map(spell).collect::<Result<String>>()?).into())
}

fn unquote<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let is_quoted = text.starts_with('"') && text.ends_with('"');
    Ok(serde_json::from_str::<String>(text).ok().filter(|_| is_quoted).map_or(text.into(), Into::into))
}

fn is_json<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let Some(value) = document(row.text(0)).filter(|_| !row.is_null(0)) else { return Ok(false.into()) };
    Ok(match row.text(1) {
        "OBJECT" => value.get().starts_with('{'),
        "ARRAY" => value.get().starts_with('['),
        "SCALAR" => is_scalar(value),
        _ => true,
    }
    .into())
}
