//! Dates, times and timestamps. Each is a count: of days, of microseconds in a day, or of its unit since 1970.

mod fields;
mod patterns;
mod text;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Months, NaiveDate, NaiveDateTime};
use hybrid_source::{Error, Result};
pub(super) use text::{parse, spell};

use super::rows::Flink;
use super::scalar::Scalar;
use super::value::overflow;

const DAY: i64 = 86_400_000;
const NANOS_IN_MILLI: i128 = 1_000_000;

pub(super) fn all() -> Vec<Flink> {
    fields::all().into_iter().chain(text::all()).collect()
}

pub(super) fn columnar() -> Vec<Scalar> {
    vec![text::date_format()]
}

/// How many digits of a second it can hold.
pub(crate) fn digits_of(kind: &DataType) -> u8 {
    match kind {
        DataType::Timestamp(TimeUnit::Millisecond, _) => 3,
        DataType::Timestamp(TimeUnit::Microsecond, _) | DataType::Time64(_) => 6,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 9,
        _ => 0,
    }
}

fn nanos_in_one(kind: &DataType) -> i128 {
    if *kind == DataType::Date32 {
        i128::from(DAY) * NANOS_IN_MILLI
    } else {
        10_i128.pow(9 - u32::from(digits_of(kind)))
    }
}

fn nanos(count: i64, kind: &DataType) -> i128 {
    i128::from(count) * nanos_in_one(kind)
}

#[inline]
fn millis(count: i64, kind: &DataType) -> i64 {
    match digits_of(kind) {
        0 => count * DAY,
        3 => count,
        6 => count.div_euclid(1000),
        _ => count.div_euclid(1_000_000),
    }
}

/// A time of day wraps around.
fn count_of(nanos: i128, kind: &DataType) -> Option<i64> {
    let own = if let DataType::Time64(_) = kind { nanos.rem_euclid(nanos_in_one(&DataType::Date32)) } else { nanos };
    own.div_euclid(nanos_in_one(kind)).try_into().ok()
}

pub(super) fn convert(count: i64, from: &DataType, to: &DataType) -> Result<i64> {
    count_of(nanos(count, from), to).filter(|_| from.is_temporal() && to.is_temporal()).ok_or_else(|| overflow(to))
}

fn moment(nanos: i128) -> Result<NaiveDateTime> {
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok();
    let moment = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, nanos.rem_euclid(1_000_000_000) as u32));
    moment.map(|moment| moment.naive_utc()).ok_or_else(|| Error::data("a time is too far away to have a date"))
}

fn nanos_of(moment: NaiveDateTime) -> i128 {
    i128::from(moment.and_utc().timestamp()) * 1_000_000_000 + i128::from(moment.and_utc().timestamp_subsec_nanos())
}

fn date(days: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days.try_into().ok()?)
}

/// A date moves only by whole days.
pub(super) fn add_millis(count: i64, kind: &DataType, millis: i64) -> Option<i64> {
    match kind {
        DataType::Date32 => count.checked_add(millis / DAY),
        DataType::Timestamp(TimeUnit::Millisecond, _) => count.checked_add(millis),
        _ => count_of(nanos(count, kind) + i128::from(millis) * NANOS_IN_MILLI, kind),
    }
}

/// A day that the new month lacks becomes its last.
pub(super) fn add_months(count: i64, kind: &DataType, months: i64) -> Option<i64> {
    let (moment, length) = (moment(nanos(count, kind)).ok()?, Months::new(months.unsigned_abs().try_into().ok()?));
    count_of(
        nanos_of(if months < 0 { moment.checked_sub_months(length) } else { moment.checked_add_months(length) }?),
        kind,
    )
}
