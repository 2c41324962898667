//! Flink's functions of text. Places and lengths count characters, from 1.

use std::borrow::Cow;

use arrow::datatypes::DataType::{self, Binary, List, Utf8};
use hybrid_source::{Error, Result};

use super::rows::Takes::*;
use super::rows::{Flink, Row, flag, flink_errs, int, text, texts};
use super::scalar::Given;
use super::spelling;
use super::value::Value;

/// No function makes a longer text than this out of a short one.
const LONGEST: usize = 64 << 20;

pub(super) fn all() -> Vec<Flink> {
    vec![
        Flink::new("char_length", &[Text], int, |row| Ok(row.text(0).chars().count().into())),
        Flink::new("upper", &[Text], text, |row| Ok(row.text(0).to_uppercase().into())),
        Flink::new("lower", &[Text], text, |row| Ok(row.text(0).to_lowercase().into())),
        Flink::new("initcap", &[Text], text, capitalize),
        Flink::new("concat", &[Any], joined_type, concatenate).repeated(),
        Flink::new("concat_ws", &[Text, Text], text, with_separator).repeated().seeing_nulls(),
        Flink::new("btrim", &[Text, Text], text, |row| Ok(row.text(0).trim_matches(trimmed(row)).into())).optional(1),
        Flink::new("ltrim", &[Text, Text], text, |row| Ok(row.text(0).trim_start_matches(trimmed(row)).into()))
            .optional(1),
        Flink::new("rtrim", &[Text, Text], text, |row| Ok(row.text(0).trim_end_matches(trimmed(row)).into()))
            .optional(1),
        Flink::new("substring", &[Text, Whole, Whole], text, substring).optional(1),
        Flink::new("left", &[Text, Whole], text, |row| Ok(first(row.text(0), row.whole(1)).into())),
        Flink::new("right", &[Text, Whole], text, right),
        Flink::new("lpad", &[Text, Whole, Text], text, |row| pad(row, |text, padding| padding + text)),
        Flink::new("rpad", &[Text, Whole, Text], text, |row| pad(row, |text, padding| text.to_owned() + &padding)),
        Flink::new("repeat", &[Text, Whole], text, repeat),
        Flink::new("replace", &[Text, Text, Text], text, replace),
        Flink::new("reverse", &[Text], text, |row| Ok(row.text(0).chars().rev().collect::<String>().into())),
        Flink::new("overlay", &[Text, Text, Whole, Whole], text, overlay).optional(1),
        Flink::new("translate", &[Text, Text, Text], text, translate).seeing_nulls(),
        Flink::new("locate", &[Text, Text, Whole], int, |row| {
            Ok(find(row.text(1), row.text(0), row.whole_or(2, 1)).into())
        })
        .optional(1),
        Flink::new("instr", &[Text, Text], int, |row| Ok(find(row.text(0), row.text(1), 1).into())),
        Flink::new("ascii", &[Text], int, |row| {
            Ok(i32::from(row.text(0).bytes().next().unwrap_or(0).cast_signed()).into())
        }),
        Flink::new("chr", &[Whole], text, character),
        Flink::new("split_index", &[Text, Any, Whole], text, split_index),
        Flink::new("split", &[Text, Text], texts, split),
        Flink::new("elt", &[Whole, Text], text, element).repeated().seeing_nulls(),
        Flink::new("startswith", &[Text, Text], flag, |row| Ok(row.text(0).starts_with(row.text(1)).into())),
        Flink::new("endswith", &[Text, Text], flag, |row| Ok(row.text(0).ends_with(row.text(1)).into())),
        Flink::new("is_decimal", &[Text], flag, |row| holds(row, |text| spelling::float::<f64>(text).is_some()))
            .seeing_nulls(),
        Flink::new("is_digit", &[Text], flag, |row| holds(row, |text| text.chars().all(char::is_numeric)))
            .seeing_nulls(),
        Flink::new("is_alpha", &[Text], flag, |row| holds(row, |text| text.chars().all(char::is_alphabetic)))
            .seeing_nulls(),
        Flink::new("hash_code", &[Text], int, hash_code).checked_by(super::encodings::takes_text),
    ]
}

fn holds(row: &Row<'_>, test: fn(&str) -> bool) -> Result<Value<'static>> {
    Ok((!row.is_null(0) && !row.text(0).is_empty() && test(row.text(0))).into())
}

fn trimmed<'a>(row: &Row<'a>) -> impl Fn(char) -> bool + 'a {
    let letters = row.text_or(1, " ");
    move |letter| letters.contains(letter)
}

/// Where the character after so many begins.
fn offset(text: &str, count: i64) -> usize {
    text.char_indices().nth(count.max(0) as usize).map_or(text.len(), |(start, _)| start)
}

fn first(text: &str, count: i64) -> &str {
    &text[..offset(text, count)]
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes <= LONGEST { Ok(()) } else { Err(Error::data("its result would be longer than the limit of 64 MiB")) }
}

fn joined_type(given: &Given<'_>) -> Result<DataType> {
    match &given.types[0] {
        List(_) => super::types::common_of(&given.types),
        _ => Ok(if given.types.iter().all(|kind| *kind == Binary) { Binary } else { Utf8 }),
    }
}

fn concatenate<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    if row.result.is_nested() {
        return super::collections::concatenate(row).map(Value::List);
    }
    let (mut text, mut bytes) = (String::new(), Vec::new());
    for place in 0..row.len() {
        match row.value(place) {
            Value::Bytes(own) if *row.result == Binary => bytes.extend_from_slice(&own),
            value => spelling::spell(&value, row.kind(place), None, &mut text)?,
        }
    }
    Ok(if *row.result == Binary { bytes.into() } else { text.into() })
}

fn with_separator<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let parts: Vec<_> = (1..row.len()).filter(|&place| !row.is_null(place)).map(|place| row.text(place)).collect();
    Ok((!row.is_null(0)).then(|| parts.join(row.text(0))).into())
}

/// Only ASCII's letters and digits make words.
fn capitalize<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let mut is_in_word = false;
    let cased = |letter: char| {
        let follows = std::mem::replace(&mut is_in_word, letter.is_ascii_alphanumeric());
        if follows { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() }
    };
    Ok(row.text(0).chars().map(cased).collect::<String>().into())
}

/// A start below 0 counts from the end.
fn substring<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, start, count) = (row.text(0), row.whole(1), row.whole_or(2, i64::MAX));
    let skipped = if start < 0 { length(text) + start } else { start - 1 };
    Ok(match count {
        ..0 => Value::Null,
        _ if start < 0 && skipped < 0 => "".into(),
        _ => first(&text[offset(text, skipped)..], count).into(),
    })
}

fn right<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    Ok(text[offset(text, length(text) - row.whole(1).max(0))..].into())
}

/// Flink counts a character outside Unicode's first plane twice here, and may cut it in two.
fn check_first_plane(texts: &[&str]) -> Result<()> {
    match texts.iter().flat_map(|text| text.chars()).find(|letter| letter.len_utf16() > 1) {
        Some(letter) => Err(flink_errs(format!("text with {letter}"))),
        None => Ok(()),
    }
}

fn pad<'a>(row: &Row<'a>, join: fn(&str, String) -> String) -> Result<Value<'a>> {
    let (wanted, filler) = (row.whole(1), row.text(2));
    if wanted < 0 || filler.is_empty() {
        return Ok(Value::Null);
    }
    check_length(wanted as usize)?;
    let text = first(row.text(0), wanted);
    let padding: String = filler.chars().cycle().take((wanted - length(text)) as usize).collect();
    check_first_plane(&[text, &padding])?;
    Ok(join(text, padding).into())
}

fn repeat<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let count = row.whole(1).max(0) as usize;
    check_length(row.text(0).len().saturating_mul(count))?;
    Ok(row.text(0).repeat(count).into())
}

fn replace<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, old, new) = (row.text(0), row.text(1), row.text(2));
    if old.is_empty() && !new.is_empty() {
        check_first_plane(&[text])?;
    }
    if new.len() > old.len() && text.len().saturating_mul(new.len()) > LONGEST {
        check_length(text.matches(old).count().saturating_mul(new.len() - old.len()))?;
    }
    Ok(text.replace(old, new).into())
}

/// Flink drops the text after the part if that is one character, or if the part has none.
fn overlay<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, part, start) = (row.text(0), row.text(1), row.whole(2));
    if start <= 0 || start > text.encode_utf16().count() as i64 {
        return Ok(text.into());
    }
    check_first_plane(&[text, part])?;
    let count = row.whole_or(3, length(part));
    let has_rest = count > 0 && start.saturating_add(count) <= length(text);
    let rest = if has_rest { &text[offset(text, start - 1 + count)..] } else { "" };
    Ok([first(text, start - 1), part, rest].concat().into())
}

fn translate<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    if row.is_null(0) || row.is_null(1) {
        return Ok(row.value(0));
    }
    let (from, to) = (row.text(1), if row.is_null(2) { "" } else { row.text(2) });
    let replaced =
        |letter| from.chars().position(|own| own == letter).map_or(Some(letter), |place| to.chars().nth(place));
    Ok(row.text(0).chars().filter_map(replaced).collect::<String>().into())
}

/// 0 if it is not there.
fn find(text: &str, part: &str, from: i64) -> i64 {
    if part.is_empty() {
        return 1;
    }
    let start = offset(text, from.saturating_sub(1));
    text[start..].find(part).map_or(0, |place| length(&text[..start + place]) + 1)
}

fn character(row: &Row<'_>) -> Result<Value<'static>> {
    Ok(if row.whole(0) < 0 { String::new() } else { char::from(row.whole(0) as u8).to_string() }.into())
}

/// The separator may be a character's code. An empty one stands for any white space.
fn split_index<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, Ok(index)) = (row.text(0), usize::try_from(row.whole(2))) else { return Ok(Value::Null) };
    let part = match row.value(1) {
        _ if text.is_empty() => None,
        Value::Whole(code @ 1..=255) => text.split(char::from(code as u8)).nth(index),
        Value::Text(separator) => match separator.as_bytes() {
            [] => text.split(char::is_whitespace).nth(index),
            [only] => text.split(char::from(*only)).nth(index),
            _ => text.split(&*separator).nth(index),
        },
        _ => None,
    };
    Ok(part.into())
}

fn split<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, separator) = (row.text(0), row.text(1));
    if separator.is_empty() {
        check_first_plane(&[text])?;
    }
    let parts = text.split(separator).filter(|part| !(text.is_empty() || (separator.is_empty() && part.is_empty())));
    Ok(Value::List(parts.map(|part| Value::Text(Cow::Borrowed(part))).collect()))
}

fn element<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let place = usize::try_from(row.whole(0)).ok().filter(|place| !row.is_null(0) && (1..row.len()).contains(place));
    Ok(place.map(|place| row.value(place)).into())
}

fn hash_code(row: &Row<'_>) -> Result<Value<'static>> {
    let hash = row.text(0).encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    Ok(hash.wrapping_abs().into())
}
