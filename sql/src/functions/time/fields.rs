//! `EXTRACT`, `FLOOR` and `CEIL` of a time, and the sums and differences that name a unit. The unit comes first, as text.

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{Datelike, Months, NaiveDate};
use hybrid_source::{Error, Result};

use super::{DAY, NANOS_IN_MILLI, add_millis, add_months, count_of, date, millis, nanos};
use crate::columns::MILLIS;
use crate::functions::decimal;
use crate::functions::rows::Takes::*;
use crate::functions::rows::{Flink, Row, flink_errs, wrong_argument};
use crate::functions::scalar::Given;
use crate::functions::value::{Value, overflow};

pub(super) fn all() -> Vec<Flink> {
    vec![
        Flink::new("extract", &[Text, Any], extracted_type, extract),
        Flink::new("floor_to", &[Text, Any], rounded_type, |row| round(row, false)),
        Flink::new("ceil_to", &[Text, Any], rounded_type, |row| round(row, true)).checked_by(check_ceiling),
        Flink::new("timestampadd", &[Text, Whole, Any], sum_type, add),
        Flink::new("timestampdiff", &[Text, Any, Any], difference_type, difference),
        Flink::new("last_day", &[Any], |given| time_at(given, 0).map(|_| DataType::Date32), last_day),
    ]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Millis(i64),
    Week,
    Months(i64),
}

fn unit(name: &str) -> Result<Unit> {
    Ok(match name {
        "MILLISECOND" => Unit::Millis(1),
        "SECOND" => Unit::Millis(1000),
        "MINUTE" => Unit::Millis(60_000),
        "HOUR" => Unit::Millis(3_600_000),
        "DAY" => Unit::Millis(DAY),
        "WEEK" => Unit::Week,
        "MONTH" => Unit::Months(1),
        "QUARTER" => Unit::Months(3),
        "YEAR" => Unit::Months(12),
        _ => return Err(Error::config(format!("`{name}` must be a unit from MILLISECOND to YEAR"))),
    })
}

fn unit_of(given: &Given<'_>) -> Result<Unit> {
    unit(given.text(0).unwrap_or_default())
}

fn time_at(given: &Given<'_>, place: usize) -> Result<DataType> {
    match &given.types[place] {
        kind @ (DataType::Timestamp(..) | DataType::Date32 | DataType::Time64(_)) => Ok(kind.clone()),
        other => Err(wrong_argument(place, other, "a TIMESTAMP, a DATE or a TIME")),
    }
}

fn of_date(field: &str, date: NaiveDate) -> Option<i64> {
    let year = i64::from(date.year());
    Some(match field {
        "YEAR" => year,
        "QUARTER" => date.quarter().into(),
        "MONTH" => date.month().into(),
        "WEEK" => date.iso_week().week().into(),
        "DAY" => date.day().into(),
        "DOY" => date.ordinal().into(),
        "DOW" => date.weekday().number_from_sunday().into(),
        "ISODOW" => date.weekday().number_from_monday().into(),
        "ISOYEAR" => date.iso_week().year().into(),
        "DECADE" => year / 10,
        "CENTURY" => (year + 99) / 100,
        "MILLENNIUM" => (year + 999) / 1000,
        _ => return None,
    })
}

/// The nanoseconds in the field's unit, and in the next larger.
fn of_clock(field: &str) -> Option<(i64, i64)> {
    const SECOND: i64 = 1_000_000_000;
    Some(match field {
        "HOUR" => (3600 * SECOND, 86_400 * SECOND),
        "MINUTE" => (60 * SECOND, 3600 * SECOND),
        "SECOND" => (SECOND, 60 * SECOND),
        "MILLISECOND" => (1_000_000, SECOND),
        "MICROSECOND" => (1000, SECOND),
        "NANOSECOND" => (1, SECOND),
        _ => return None,
    })
}

fn extracted_type(given: &Given<'_>) -> Result<DataType> {
    let (field, kind) = (given.text(0).unwrap_or_default(), time_at(given, 1)?);
    let has_it = match kind {
        DataType::Date32 => of_date(field, NaiveDate::MIN).is_some() || ["EPOCH", "HOUR", "MINUTE"].contains(&field),
        DataType::Time64(_) => of_clock(field).is_some(),
        _ => of_date(field, NaiveDate::MIN).is_some() || of_clock(field).is_some() || field == "EPOCH",
    };
    if has_it {
        return Ok(DataType::Int64);
    }
    Err(Error::config(format!("a {} has no {field}", crate::functions::types::sql_name(&kind))))
}

/// Flink rounds a time before 1970 towards 1970. `compute` is told whether to do that, and both must agree.
fn either_way(time: i64, compute: impl Fn(bool) -> Option<i64>) -> Result<i64> {
    let right = compute(false).ok_or_else(|| Error::data("a time is too far away to have a date"))?;
    if time >= 0 || compute(true) == Some(right) { Ok(right) } else { Err(flink_errs("this time before 1970")) }
}

fn quotient(dividend: i64, divisor: i64, towards_zero: bool) -> i64 {
    if towards_zero { dividend / divisor } else { dividend.div_euclid(divisor) }
}

fn extract(row: &Row<'_>) -> Result<Value<'static>> {
    let (field, time) = (row.text(0), millis(row.whole(1), row.kind(1)));
    let value = either_way(time, |towards_zero| {
        let days = quotient(time, DAY, towards_zero);
        match of_clock(field) {
            Some((unit, larger)) => {
                let in_day = nanos(row.whole(1), row.kind(1)) - i128::from(days) * i128::from(DAY) * NANOS_IN_MILLI;
                Some(in_day as i64 % larger / unit)
            }
            None if field == "EPOCH" => Some(quotient(time, 1000, towards_zero)),
            None => of_date(field, date(days)?),
        }
    });
    value.map(Value::Whole)
}

fn rounded_type(given: &Given<'_>) -> Result<DataType> {
    unit_of(given).and_then(|_| time_at(given, 1))
}

fn check_ceiling(given: &Given<'_>) -> Result<()> {
    if given.types[1] == DataType::Date32 && unit_of(given)? == Unit::Millis(DAY) {
        return Err(
            Error::config("Flink gives the next day for a DATE").with_help("leave it out, or add INTERVAL '1' DAY")
        );
    }
    Ok(())
}

/// A week begins on Sunday. For a week or more, Flink's `CEIL` does not look at the time of day.
fn round(row: &Row<'_>, is_up: bool) -> Result<Value<'static>> {
    let (unit, time) = (unit(row.text(0))?, millis(row.whole(1), row.kind(1)));
    let rounded = either_way(time, |towards_zero| {
        let days = quotient(time, DAY, towards_zero);
        let (day, bounds) = (date(days)?, |first: i64, next: i64| if is_up && first < days { next } else { first });
        match unit {
            Unit::Millis(step) if is_up => Some(time + (-time).rem_euclid(step)),
            Unit::Millis(step) => Some(time - time.rem_euclid(step)),
            Unit::Week => {
                let first = days - i64::from(day.weekday().num_days_from_sunday());
                Some(bounds(first, first + 7) * DAY)
            }
            Unit::Months(months) => {
                let first = day.with_day(1)?.with_month0(day.month0() - day.month0() % months as u32)?;
                let next = first.checked_add_months(Months::new(months as u32))?;
                Some(bounds(first.to_epoch_days().into(), next.to_epoch_days().into()) * DAY)
            }
        }
    })?;
    count_of(i128::from(rounded) * NANOS_IN_MILLI, row.result).map(Value::Whole).ok_or_else(|| overflow(row.result))
}

fn sum_type(given: &Given<'_>) -> Result<DataType> {
    Ok(match (time_at(given, 2)?, unit_of(given)?) {
        (DataType::Date32, Unit::Millis(..DAY)) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (kind, _) => kind,
    })
}

fn add(row: &Row<'_>) -> Result<Value<'static>> {
    let (count, time) = (row.whole(1), super::convert(row.whole(2), row.kind(2), row.result)?);
    let sum = match unit(row.text(0))? {
        Unit::Millis(step) => count.checked_mul(step).and_then(|millis| add_millis(time, row.result, millis)),
        Unit::Week => count.checked_mul(7 * DAY).and_then(|millis| add_millis(time, row.result, millis)),
        Unit::Months(step) => count.checked_mul(step).and_then(|months| add_months(time, row.result, months)),
    };
    sum.map(Value::Whole).ok_or_else(|| overflow(row.result))
}

fn difference_type(given: &Given<'_>) -> Result<DataType> {
    time_at(given, 1).and(time_at(given, 2))?;
    // Flink has no difference in milliseconds, and 25 days of them would overflow an INT.
    Ok(if unit_of(given)? == Unit::Millis(1) { DataType::Int64 } else { DataType::Int32 })
}

fn difference(row: &Row<'_>) -> Result<Value<'static>> {
    let (from, to) = (millis(row.whole(1), row.kind(1)), millis(row.whole(2), row.kind(2)));
    let count = match unit(row.text(0))? {
        Unit::Millis(step) => to.checked_sub(from).map(|length| length / step),
        Unit::Week => to.checked_sub(from).map(|length| length / (7 * DAY)),
        Unit::Months(step) => months_between(from, to).map(|months| months / step),
    };
    count.map(Value::Whole).ok_or_else(|| overflow(row.result))
}

/// Only forwards does the time of day count, as in Flink.
fn months_between(from: i64, to: i64) -> Option<i64> {
    let (first, last) = (from.min(to).div_euclid(DAY), from.max(to).div_euclid(DAY));
    let months = |days: i64| date(days).map(|date| i64::from(date.year()) * 12 + i64::from(date.month()));
    let most = months(last)? - months(first)?;
    let reached = add_months(first, &DataType::Date32, most)?;
    let is_short = reached > last || (reached == last && from < to && to.rem_euclid(DAY) < from.rem_euclid(DAY));
    let whole = most - i64::from(is_short);
    Some(if from <= to { whole } else { -whole })
}

fn last_day(row: &Row<'_>) -> Result<Value<'static>> {
    let day = date(millis(row.whole(0), row.kind(0)).div_euclid(DAY));
    let last = day.and_then(|day| day.with_day(day.num_days_in_month().into()));
    last.map(|last| last.to_epoch_days().into()).ok_or_else(|| overflow(row.result))
}

pub(super) fn epoch_type(given: &Given<'_>) -> Result<DataType> {
    match (&given.types[0], given.whole(1)) {
        (kind, _) if !kind.is_numeric() && !kind.is_null() => Err(wrong_argument(0, kind, "a number")),
        _ if given.types.get(1).is_some_and(|kind| !kind.is_integer()) => {
            Err(wrong_argument(1, &given.types[1], "0 or 3"))
        }
        (_, Some(0 | 3) | None) => Ok(MILLIS),
        _ => Err(Error::config("the precision is 0 for seconds, or 3 for milliseconds")),
    }
}

/// `TO_TIMESTAMP_LTZ` of a number. Outside the years 0 to 9999 it is null.
pub(super) fn from_epoch(row: &Row<'_>) -> Result<Value<'static>> {
    const YEARS: std::ops::RangeInclusive<i128> = -62_167_219_200_000..=253_402_300_799_999;
    let factor = match row.whole_or(1, 3) {
        0 => 1000,
        3 => 1,
        other => return Err(Error::data(format!("the precision is {other}, and must be 0 or 3"))),
    };
    let time = match row.value(0) {
        Value::Whole(count) => i128::from(count) * factor,
        Value::Float(count) => (count * factor as f64) as i128,
        // Flink cuts off a decimal's fraction of a second.
        _ => decimal::cut(row.scaled(0).0, row.scaled(0).1, 0).unwrap_or(i128::MAX).saturating_mul(factor),
    };
    Ok(YEARS.contains(&time).then_some(time as i64).into())
}
