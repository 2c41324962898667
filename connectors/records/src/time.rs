//! Times as people and programs spell them. One with no zone is in UTC.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, SecondsFormat, Utc};

use crate::types::{Unit, stored_unit};

const DATES: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
const EITHER_WAY: [&str; 4] = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"];
const ZONED: [&str; 3] = ["%Y-%m-%d %H:%M:%S%.f %#z", "%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M%#z"];
const CLOCKS: [&str; 5] = [" %H:%M:%S%.f", " %H:%M", "T%H:%M", " %I:%M:%S %p", " %I:%M %p"];

/// Reads a date or a time, in the usual spellings. One with no zone is in UTC.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>, String> {
    let text = text.trim();
    if let Ok(time) = string_to_datetime(&Utc, text) {
        return Ok(time);
    }
    // Java adds the zone's name to its offset.
    let unnamed = text.strip_suffix(']').and_then(|text| text.split_once('[')).map_or(text, |(time, _)| time);
    let with_zone =
        |format| DateTime::parse_from_str(unnamed, format).ok().filter(|time| !(0..1000).contains(&time.year()));
    let zoned = DateTime::parse_from_rfc2822(text).ok().or_else(|| ZONED.into_iter().find_map(with_zone));
    if let Some(time) = zoned {
        return Ok(time.to_utc());
    }
    let local = text.trim_end_matches(" UTC").trim_end_matches('Z');
    let with = |date: &&str| {
        let whole =
            CLOCKS.iter().find_map(|clock| NaiveDateTime::parse_from_str(local, &format!("{date}{clock}")).ok());
        // A short year would be taken for one in the first century.
        whole.or(NaiveDate::parse_from_str(local, date).ok().map(Into::into)).filter(|time| time.year() >= 1000)
    };
    let mut readings: Vec<_> = match DATES.iter().find_map(with) {
        Some(time) => vec![time],
        None => EITHER_WAY.iter().filter_map(with).collect(),
    };
    readings.extend(NaiveDateTime::parse_from_str(local, "%Y%m%dT%H%M%S%.f"));
    readings.dedup();
    match readings[..] {
        [time] => Ok(time.and_utc()),
        [] => Err(format!("`{text}` is not a time such as 2026-01-05T10:00:00Z")),
        _ => Err(format!("`{text}` could have the day or the month first; write it as YYYY-MM-DD")),
    }
}

/// A time or a plain number, as a count of the field's stored unit.
pub(crate) fn parse_timestamp(text: &str, unit: Option<Unit>) -> Result<i64, String> {
    let nanos = match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(count), _) => i128::from(count) * nanos_in(number_unit(count, unit)?),
        // 1970 to 2099, as a spreadsheet counts days.
        (_, Ok(days @ 25_569.0..73_051.0)) if unit.is_none() && days.fract() != 0.0 => {
            return Err(format!(
                "the time {text} could be a spreadsheet's days or milliseconds; write it as a date, or declare it, as in `timestamp(ms)`"
            ));
        }
        (_, Ok(count)) if count.is_finite() => {
            let per = nanos_in(number_unit(count as i64, unit)?);
            // Past microseconds, a float's digits are noise.
            i128::from(count as i64) * per + (count.fract() * per as f64 / 1e3).round() as i128 * 1000
        }
        _ => {
            let time = parse_time(text)?;
            i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos())
        }
    };
    let per = match stored_unit(unit) {
        TimeUnit::Nanosecond => 1,
        TimeUnit::Microsecond => 1_000,
        _ => 1_000_000,
    };
    i64::try_from(nanos.div_euclid(per)).map_err(|_| format!("the time `{text}` is out of range"))
}

/// Refuses a number that is a recent time only in another unit than the one assumed.
pub(crate) fn number_unit(count: i64, unit: Option<Unit>) -> Result<Unit, String> {
    let as_date = |digits: i64| {
        NaiveDate::from_ymd_opt((digits / 10_000) as i32, (digits / 100 % 100) as u32, (digits % 100) as u32)
    };
    let is_date = |digits: i64| (1990_0000..2100_0000).contains(&digits) && as_date(digits).is_some();
    if unit.is_none() && (is_date(count) || is_date(count / 1_000_000)) {
        return Err(format!(
            "the time {count} could be a date or milliseconds; write it as YYYY-MM-DD, or declare it, as in `timestamp(ms)`"
        ));
    }
    let looks_like = match (unit, count.checked_ilog10()) {
        (None, Some(9)) => "s",
        (None, Some(15)) => "us",
        (None, Some(18)) => "ns",
        (Some(Unit::Nanos), Some(12)) => "ms",
        _ => return Ok(unit.unwrap_or(Unit::Millis)),
    };
    Err(format!("the unit of the time {count} is in doubt; declare it, as in `timestamp({looks_like})`"))
}

fn nanos_in(unit: Unit) -> i128 {
    match unit {
        Unit::Seconds => 1_000_000_000,
        Unit::Millis => 1_000_000,
        Unit::Micros => 1_000,
        Unit::Nanos => 1,
    }
}

pub(crate) fn to_time(count: i64, unit: TimeUnit) -> Option<DateTime<Utc>> {
    match unit {
        TimeUnit::Second => DateTime::from_timestamp(count, 0),
        TimeUnit::Millisecond => DateTime::from_timestamp_millis(count),
        TimeUnit::Microsecond => DateTime::from_timestamp_micros(count),
        TimeUnit::Nanosecond => Some(DateTime::from_timestamp_nanos(count)),
    }
}

/// RFC 3339, with three decimals or as many more as it needs.
pub(crate) fn show_time(time: DateTime<Utc>) -> String {
    let digits = if time.timestamp_subsec_nanos() == 0 { SecondsFormat::Millis } else { SecondsFormat::AutoSi };
    time.to_rfc3339_opts(digits, true)
}

/// Milliseconds since 1970, in RFC 3339.
pub fn show_millis(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).map_or_else(|| millis.to_string(), show_time)
}
