//! Times as text, and back.

use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, StringBuilder};
use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use arrow::datatypes::DataType;
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use hybrid_source::{Error, Result};

use super::patterns::{Parser, Pattern, carried_date, clamped_date};
use super::{count_of, digits_of, moment, nanos, nanos_of};
use crate::columns::MILLIS;
use crate::functions::rows::Takes::*;
use crate::functions::rows::{Flink, Row, flink_errs, text, wrong_argument};
use crate::functions::scalar::{Given, Scalar};
use crate::functions::value::{Column, Value, overflow};

const USUAL: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn all() -> Vec<Flink> {
    let reads = |given: &Given<'_>| given.text(1).map_or(Ok(()), |own| Pattern::for_reading(own).map(drop));
    vec![
        Flink::new("to_timestamp", &[Any, Text], |_| Ok(MILLIS), to_timestamp).optional(1).checked_by(reads),
        Flink::new("to_timestamp_ltz", &[Any, Any], local_type, to_local_timestamp).optional(1).checked_by(reads),
        Flink::new("to_date", &[Any, Text], |_| Ok(DataType::Date32), to_date).optional(1).checked_by(reads),
        Flink::new("unix_timestamp", &[Text, Text], |_| Ok(DataType::Int64), to_seconds).optional(1).checked_by(reads),
        Flink::new("from_unixtime", &[Whole, Text], text, from_seconds).optional(1).checked_by(writes),
        Flink::new("convert_tz", &[Text, Text, Text], text, convert_zone),
    ]
}

fn writes(given: &Given<'_>) -> Result<()> {
    given.text(1).map_or(Ok(()), |pattern| Pattern::for_writing(pattern).map(drop))
}

/// As `CAST(… AS STRING)` has it. A fraction has at least `digits` digits, which by default are those of a timestamp's type.
pub(crate) fn spell(count: i64, kind: &DataType, digits: Option<u8>) -> Result<String> {
    let time = moment(nanos(count, kind))?;
    let (whole, least) = match kind {
        DataType::Date32 => return Ok(time.date().to_string()),
        DataType::Time64(_) => (time.format("%H:%M:%S"), digits.unwrap_or(0)),
        _ => (time.format("%Y-%m-%d %H:%M:%S"), digits.unwrap_or(digits_of(kind))),
    };
    let fraction = format!("{:09}", time.and_utc().timestamp_subsec_nanos());
    let fraction = &fraction[..fraction.trim_end_matches('0').len().max(least.into())];
    Ok(if fraction.is_empty() { whole.to_string() } else { format!("{whole}.{fraction}") })
}

/// Numbers of at most so many digits each, between separators. Those at the end may be missing.
fn numbers<const N: usize>(text: &str, separator: char, most: [usize; N]) -> Option<[Option<i64>; N]> {
    let (mut parts, mut numbers) = (text.split(separator), [None; N]);
    for ((number, most), part) in numbers.iter_mut().zip(most).zip(parts.by_ref()) {
        let is_number = part.len() <= most && part.bytes().all(|byte| byte.is_ascii_digit());
        *number = Some(part.parse().ok().filter(|_| is_number)?);
    }
    parts.next().is_none().then_some(numbers)
}

/// The hours, minutes and seconds that are there, and the nanoseconds.
fn clock(text: &str) -> Option<([Option<i64>; 3], i64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let [Some(nanos)] = numbers(&format!("{fraction:0<9}"), '.', [9])? else { return None };
    Some((numbers(whole, ':', [2; 3])?, nanos))
}

fn time_of_day(text: &str) -> Option<NaiveTime> {
    let (parts, nanos) = clock(text)?;
    let [hours, minutes, seconds] = parts.map(|part| part.unwrap_or(0) as u32);
    NaiveTime::from_hms_nano_opt(hours, minutes, seconds, nanos as u32)
        .filter(|_| parts[2].is_some() || !text.contains('.'))
}

/// The forms of JDBC, with `date` to make a day of their numbers.
fn timestamp(text: &str, date: fn(i64, i64, i64) -> Option<NaiveDate>) -> Option<NaiveDateTime> {
    let (day, time) = text.split_once(' ').unwrap_or((text, "0:0:0"));
    let [Some(year), Some(month @ 1..=12), Some(day @ 1..=31)] = numbers(day, '-', [4, 2, 2])? else { return None };
    let is_whole = text.find('-') == Some(4) && clock(time)?.0[2].is_some();
    Some(date(year, month, day)?.and_time(time_of_day(time)?)).filter(|_| is_whole)
}

/// Reads as `CAST` does. Where that fails in Flink, it may also read ISO 8601.
pub(crate) fn parse(text: &str, kind: &DataType, takes_iso: bool) -> Option<i64> {
    let own = match kind {
        DataType::Date32 => {
            let day = text.split_once(' ').filter(|(day, _)| !day.is_empty()).map_or(text, |(day, _)| day);
            let parts = numbers(day, '-', [4, 9, 9]).map(|parts| parts.map(|part| part.unwrap_or(1)));
            parts
                .and_then(|[year, month, day]| NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32))
                .map(Into::into)
        }
        DataType::Time64(_) => time_of_day(text.trim()).map(|time| NaiveDate::default().and_time(time)),
        _ => timestamp(text, clamped_date),
    };
    let iso = || string_to_timestamp_nanos(text).ok().filter(|_| takes_iso).map(i128::from);
    count_of(own.map(nanos_of).or_else(iso)?, kind)
}

fn to_timestamp<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = match row.value(0) {
        Value::Text(_) => row.text(0),
        // Flink has none of these.
        Value::Whole(count) if row.kind(0).is_temporal() => {
            return super::convert(count, row.kind(0), &MILLIS).map(Into::into);
        }
        Value::Whole(seconds) => return seconds.checked_mul(1000).map(Into::into).ok_or_else(|| overflow(&MILLIS)),
        Value::Float(seconds) => return Ok(((seconds * 1000.0).round() as i64).into()),
        _ => return Err(wrong_argument(0, row.kind(0), "a STRING")),
    };
    let time = if row.len() == 1 {
        timestamp(text, clamped_date)
    } else {
        let exact = Pattern::for_reading(row.text(1))?.read(text, Parser::Exact);
        exact.or_else(|| timestamp(text.trim(), carried_date))
    };
    if time.is_none() && string_to_timestamp_nanos(text).is_ok() {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!("TO_TIMESTAMP gives a null for '{text}', as in Flink; CAST it to TIMESTAMP instead")
        });
    }
    Ok(time.and_then(|time| count_of(nanos_of(time), &MILLIS)).into())
}

fn local_type(given: &Given<'_>) -> Result<DataType> {
    if given.types[0] == DataType::Utf8 { Ok(MILLIS) } else { super::fields::epoch_type(given) }
}

fn to_local_timestamp<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    if *row.kind(0) == DataType::Utf8 { to_timestamp(row) } else { super::fields::from_epoch(row) }
}

/// Before 1583 this parser has another calendar.
fn leniently(text: &str, pattern: &str) -> Result<Option<NaiveDateTime>> {
    match Pattern::for_reading(pattern)?.read(text, Parser::Lenient) {
        Some(time) if time.year() < 1583 => Err(flink_errs(format!("'{text}', which is before 1583"))),
        time => Ok(time),
    }
}

fn to_date<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    match row.kind(0) {
        DataType::Utf8 if row.len() == 1 => Ok(parse(row.text(0), &DataType::Date32, false).into()),
        DataType::Utf8 => match leniently(row.text(0), row.text(1))? {
            Some(time) => Ok(time.date().to_epoch_days().into()),
            None => Err(flink_errs(format!("'{}', which does not fit the pattern", row.text(0)))),
        },
        kind if kind.is_temporal() => super::convert(row.whole(0), kind, &DataType::Date32).map(Into::into),
        other => Err(wrong_argument(0, other, "a STRING")),
    }
}

/// Text that is no time gives the least `BIGINT`, as Flink's manual says.
fn to_seconds<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let time = leniently(row.text(0), row.text_or(1, USUAL))?;
    Ok(time.map_or(i64::MIN, |time| time.and_utc().timestamp_millis() / 1000).into())
}

fn from_seconds<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let time = moment(i128::from(row.whole(0)) * 1_000_000_000)?;
    if time.year() < 1583 {
        return Err(flink_errs("a time before 1583"));
    }
    Ok(Pattern::for_writing(row.text_or(1, USUAL))?.write(time).into())
}

enum Zone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl Zone {
    /// Flink would take a name that it does not know for UTC.
    fn named(name: &str) -> Result<Self> {
        let fixed = name.strip_prefix("GMT").and_then(|offset| offset.parse().ok()).map(Self::Fixed);
        fixed.or_else(|| name.parse().ok().map(Self::Named)).ok_or_else(|| {
            Error::data(format!("'{name}' is no time zone"))
                .with_help("zones are like 'Europe/Oslo', 'UTC' and 'GMT+02:00'")
        })
    }

    fn offset_at(&self, utc: NaiveDateTime) -> TimeDelta {
        let offset = match self {
            Self::Named(zone) => zone.offset_from_utc_datetime(&utc).fix(),
            Self::Fixed(offset) => *offset,
        };
        TimeDelta::seconds(offset.local_minus_utc().into())
    }

    /// A time that comes twice is the later, and one that is skipped has the offset from before.
    fn to_utc(&self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        let known = if let Self::Named(zone) = self { zone.from_local_datetime(&local).latest() } else { None };
        let before = || local.checked_sub_signed(self.offset_at(local.checked_sub_signed(TimeDelta::days(1))?));
        known.map(|time| time.naive_utc()).or_else(before)
    }
}

fn convert_zone<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (from, to, pattern) = (Zone::named(row.text(1))?, Zone::named(row.text(2))?, Pattern::for_writing(USUAL)?);
    let utc = leniently(row.text(0), USUAL)?.and_then(|local| from.to_utc(local));
    Ok(utc.and_then(|utc| utc.checked_add_signed(to.offset_at(utc))).map(|local| pattern.write(local)).into())
}

pub(super) fn date_format() -> Scalar {
    let typing = |given: &Given<'_>| match &given.types[..] {
        [DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8 | DataType::Null, DataType::Utf8] => {
            writes(given).map(|()| DataType::Utf8)
        }
        _ => Err(Error::config("it takes a TIMESTAMP and a pattern")),
    };
    Scalar::of_constants("date_format", |columns, rows, _| format_all(columns, rows))
        .typed_by(typing)
        .labelled("DATE_FORMAT".into())
}

/// Times come in runs, so the last text is kept for as long as it holds.
fn format_all(columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let (times, patterns) = (Column::of(&columns[0])?, Column::of(&columns[1])?);
    let (mut texts, mut known) = (StringBuilder::with_capacity(rows, rows * 10), None::<(&str, Pattern)>);
    let (mut last, mut holds_for, unit) = (String::new(), 0..0, nanos(1, &times.kind));
    for row in 0..rows {
        let time = match times.kind {
            _ if times.is_null(row) || patterns.is_null(row) => None,
            DataType::Utf8 => leniently(times.text(row), USUAL)?.map(nanos_of),
            _ => Some(i128::from(times.whole(row)) * unit),
        };
        let Some(time) = time else {
            texts.append_null();
            continue;
        };
        let (_, pattern) = match &mut known {
            Some(own) if own.0 == patterns.text(row) => own,
            other => {
                holds_for = 0..0;
                other.insert((patterns.text(row), Pattern::for_writing(patterns.text(row))?))
            }
        };
        if !holds_for.contains(&time) {
            let step = i128::from(pattern.step());
            let start = time - time.rem_euclid(step);
            (last, holds_for) = (pattern.write(moment(time)?), start..start + step);
        }
        texts.append_value(&last);
    }
    Ok(Arc::new(texts.finish()))
}
