//! The lengths of literals such as `INTERVAL '5' SECOND`, `INTERVAL '1 02:30' DAY TO MINUTE` and `INTERVAL '2 days'`.

use datafusion::sql::sqlparser::ast::{Expr, Value};

/// About a century, which leaves sums of times far from overflow.
const LONGEST_WINDOW: i64 = 3_200_000_000_000;
/// Each unit in months, or else in milliseconds. Those of one literal follow each other.
const UNITS: [(&str, bool, f64); 9] = [
    ("quarter", true, 3.0),
    ("year", true, 12.0),
    ("month", true, 1.0),
    ("week", false, 6.048e8),
    ("day", false, 8.64e7),
    ("hour", false, 3.6e6),
    ("minute", false, 6e4),
    ("second", false, 1e3),
    ("millisecond", false, 1e0),
];

pub(crate) enum Length {
    Millis(i64),
    Months(i64),
}

pub(crate) fn interval(expr: &Expr) -> Option<Length> {
    let Expr::Interval(interval) = expr else { return None };
    let Expr::Value(value) = &*interval.value else { return None };
    let (Value::SingleQuotedString(text) | Value::Number(text, _)) = &value.value else { return None };
    let field = interval.leading_field.as_ref().map(ToString::to_string);
    let (counts, unit) = field.as_deref().map(|unit| (text.as_str(), unit)).or(text.trim().split_once(' '))?;
    let place =
        |unit: &str| UNITS.iter().position(|(name, ..)| *name == unit.trim().to_lowercase().trim_end_matches('s'));
    let first = place(unit)?;
    let units =
        UNITS.get(first..=interval.last_field.as_ref().map_or(Some(first), |last| place(&last.to_string()))?)?;

    let (sign, counts) = counts.trim().strip_prefix('-').map_or((1.0, counts.trim()), |rest| (-1.0, rest));
    let counts: Vec<f64> = counts.split([' ', ':', '-']).map(|count| count.parse().ok()).collect::<Option<_>>()?;
    let is_months = units.first()?.1;
    if counts.len() != units.len() || units.iter().any(|unit| unit.1 != is_months) {
        return None;
    }
    let length = sign * counts.iter().zip(units).map(|(count, (.., scale))| count * scale).sum::<f64>();
    let is_whole = (length - length.round()).abs() < 1e-3 && length.abs() < 1e15;
    is_whole
        .then(|| if is_months { Length::Months(length.round() as i64) } else { Length::Millis(length.round() as i64) })
}

/// For a window or a watermark, so not of months.
pub(crate) fn interval_millis(expr: &Expr) -> Result<i64, String> {
    match interval(expr) {
        Some(Length::Millis(millis)) if millis.abs() <= LONGEST_WINDOW => Ok(millis),
        _ => Err(format!("`{expr}` must be an interval from milliseconds to weeks, such as INTERVAL '5' SECOND")),
    }
}
