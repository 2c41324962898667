//! Flink's functions of regular expressions, `LIKE` and `SIMILAR TO`.

mod java;

use arrow::datatypes::DataType;
use hybrid_source::{Error, Result};
use java::Pattern;

use super::rows::Takes::*;
use super::rows::{Flink, Row, flag, int, text, texts};
use super::scalar::Given;
use super::types::map_of;
use super::value::Value;

pub(super) fn all() -> Vec<Flink> {
    let functions = [
        Flink::new("regexp", &[Text, Text], flag, |row| Ok((!row.text(1).is_empty() && first(row)?.is_some()).into())),
        Flink::new("regexp_replace", &[Text, Text, Text], text, replace),
        Flink::new("regexp_extract", &[Text, Text, Whole], text, extract).optional(1),
        Flink::new("regexp_extract_all", &[Text, Text, Whole], texts, extract_all).optional(1),
        Flink::new("regexp_substr", &[Text, Text], text, |row| Ok(first(row)?.map(|found| &row.text(0)[found]).into())),
        Flink::new("regexp_count", &[Text, Text], int, |row| {
            Ok(Pattern::of(row.text(1))?.find_all(row.text(0))?.len().into())
        }),
        Flink::new("regexp_instr", &[Text, Text], int, |row| {
            Ok(first(row)?.map_or(0, |found| row.text(0)[..found.start].encode_utf16().count() + 1).into())
        }),
        Flink::new("str_to_map", &[Text, Text, Text], |_| Ok(map_of(DataType::Utf8, DataType::Utf8)), to_map)
            .optional(2),
    ];
    let like = Flink::new("like", &[Text, Text, Text], flag, |row| matches(row, false));
    let similar = Flink::new("similar", &[Text, Text, Text], flag, |row| matches(row, true));
    functions.into_iter().map(|own| own.checked_by(check)).chain([like.optional(1), similar.optional(1)]).collect()
}

fn check(given: &Given<'_>) -> Result<()> {
    given
        .text(1)
        .map_or(Ok(()), |pattern| Pattern::of(pattern).map(drop).map_err(|error| Error::config(error.message())))
}

fn first(row: &Row<'_>) -> Result<Option<std::ops::Range<usize>>> {
    Pattern::of(row.text(1))?.find(row.text(0), 0)
}

fn matches(row: &Row<'_>, is_similar: bool) -> Result<Value<'static>> {
    let java = java::of_sql(row.text(1), row.text_or(2, "").chars().next(), is_similar)?;
    Ok(Pattern::of(&java)?.find(row.text(0), 0)?.is_some().into())
}

/// The replacement is taken as it stands: `$1` is no group.
fn replace<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, mut out, mut end) = (row.text(0), String::new(), 0);
    for found in Pattern::of(row.text(1))?.find_all(text)? {
        out.extend([&text[end..found.start], row.text(2)]);
        end = found.end;
    }
    Ok((out + &text[end..]).into())
}

fn group_of(row: &Row<'_>, pattern: &Pattern, default: i64) -> Option<usize> {
    usize::try_from(row.whole_or(2, default)).ok().filter(|group| *group <= pattern.groups())
}

fn extract<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let pattern = Pattern::of(row.text(1))?;
    let Some(group) = group_of(row, &pattern, 0) else { return Ok(Value::Null) };
    Ok(pattern.group(row.text(0), 0, group)?.into())
}

fn extract_all<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (text, pattern) = (row.text(0), Pattern::of(row.text(1))?);
    let Some(group) = group_of(row, &pattern, 1) else { return Ok(Value::Null) };
    let found = pattern.find_all(text)?.into_iter().map(|found| Ok(pattern.group(text, found.start, group)?.into()));
    found.collect::<Result<_>>().map(Value::List)
}

/// As Java's `split`, but for the empty parts at the end.
fn split<'a>(text: &'a str, separator: &str, most: usize) -> Result<Vec<&'a str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in Pattern::of(separator)?.find_all(text)?.into_iter().filter(|found| found.end > 0).take(most - 1) {
        parts.push(&text[std::mem::replace(&mut start, found.end)..found.start]);
    }
    parts.push(&text[start..]);
    Ok(parts)
}

fn to_map<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let mut pairs = split(row.text(0), row.text_or(1, ","), usize::MAX)?;
    while pairs.pop_if(|last| last.is_empty()).is_some() {}
    let entry = |pair| {
        let parts = split(pair, row.text_or(2, "="), 2)?;
        Ok((parts[0].into(), parts.get(1).copied().into()))
    };
    super::collections::map(pairs.into_iter().map(entry).collect::<Result<Vec<_>>>()?)
}
