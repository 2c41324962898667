//! Flink's functions of numbers, and those that compare values.

use arrow::datatypes::DataType;
use bigdecimal::RoundingMode;
use hybrid_source::{Error, Result};

use super::cast::convert_value;
use super::decimal;
use super::rows::Takes::*;
use super::rows::{Flink, Row, double, text, wrong_argument};
use super::scalar::Given;
use super::types::{common_of, compared_as};
use super::value::{Value, overflow};

macro_rules! of_double {
    ($($name:literal => $function:expr),* $(,)?) => {
        [$(Flink::new($name, &[Double], double, |row| Ok($function(row.double(0)).into()))),*]
    };
}

pub(super) fn all() -> Vec<Flink> {
    let of_doubles = of_double![
        "sqrt" => |number: f64| (number + 0.0).sqrt(), "ln" => f64::ln, "log10" => f64::log10, "exp" => f64::exp,
        "log2" => |x: f64| x.ln() / std::f64::consts::LN_2,
        "sin" => f64::sin, "cos" => f64::cos, "tan" => f64::tan, "cot" => |x: f64| 1.0 / x.tan(),
        "asin" => f64::asin, "acos" => f64::acos, "atan" => f64::atan,
        "sinh" => f64::sinh, "cosh" => f64::cosh, "tanh" => f64::tanh,
        "degrees" => f64::to_degrees, "radians" => f64::to_radians,
    ];
    let others = [
        Flink::new("pi", &[], double, |_| Ok(std::f64::consts::PI.into())),
        Flink::new("e", &[], double, |_| Ok(std::f64::consts::E.into())),
        Flink::new("power", &[Double, Double], double, power),
        Flink::new("atan2", &[Double, Double], double, |row| Ok(row.double(0).atan2(row.double(1)).into())),
        Flink::new("log", &[Double, Double], double, logarithm).optional(1),
        Flink::new("abs", &[Any], number, absolute),
        Flink::new("sign", &[Any], number, sign),
        Flink::new("floor", &[Any], whole_number, |row| to_whole(row, f64::floor, i128::div_euclid)),
        Flink::new("ceil", &[Any], whole_number, |row| to_whole(row, f64::ceil, |a, b| -(-a).div_euclid(b))),
        Flink::new("round", &[Any, Whole], rounded, |row| round(row, RoundingMode::HalfUp)).optional(1),
        Flink::new("truncate", &[Any, Whole], rounded, |row| round(row, RoundingMode::Down)).optional(1),
        Flink::new("bin", &[Whole], text, |row| Ok(format!("{:b}", row.whole(0)).into())),
        Flink::new("greatest", &[Same], common, |row| Ok(values(row).max_by(Value::compare).into())).repeated(),
        Flink::new("least", &[Same], common, |row| Ok(values(row).min_by(Value::compare).into())).repeated(),
        Flink::new("nullif", &[Any, Any], first_of_two, null_if).seeing_nulls(),
    ];
    of_doubles.into_iter().chain(others).collect()
}

fn number(given: &Given<'_>) -> Result<DataType> {
    let kind = &given.types[0];
    if kind.is_numeric() || kind.is_null() { Ok(kind.clone()) } else { Err(wrong_argument(0, kind, "a number")) }
}

fn whole_number(given: &Given<'_>) -> Result<DataType> {
    Ok(match number(given)? {
        DataType::Decimal128(digits, _) => DataType::Decimal128(digits, 0),
        other => other,
    })
}

fn rounded(given: &Given<'_>) -> Result<DataType> {
    let kind = number(given)?;
    let DataType::Decimal128(digits, scale) = kind else { return Ok(kind) };
    let places = if given.types.len() == 1 { Some(0) } else { given.whole(1) };
    let places =
        places.ok_or_else(|| Error::config("the digits of a DECIMAL must be a literal, as they decide its type"))?;
    if places >= scale.into() {
        return Ok(kind);
    }
    let kept = places.max(0) as i32;
    Ok(decimal::adjusted((1 + i32::from(digits) - i32::from(scale) + kept).min(decimal::MOST_DIGITS), kept))
}

fn common(given: &Given<'_>) -> Result<DataType> {
    common_of(&given.types)
}

fn first_of_two(given: &Given<'_>) -> Result<DataType> {
    compared_as(&given.types[0], &given.types[1]).map_or_else(|| common(given), |_| Ok(given.types[0].clone()))
}

fn values<'a>(row: &Row<'a>) -> impl Iterator<Item = Value<'a>> {
    (0..row.len()).map(|place| row.value(place))
}

fn null_if<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let is_exact = |place: usize| decimal::shape(row.kind(place)).is_some();
    let is_equal = if row.is_null(0) || row.is_null(1) {
        false
    } else if row.kind(0) == row.kind(1) {
        row.value(0) == row.value(1)
    } else if is_exact(0) && is_exact(1) {
        let ((a, s1), (b, s2)) = (row.scaled(0), row.scaled(1));
        decimal::rescale(a, s1, s1.max(s2)) == decimal::rescale(b, s2, s1.max(s2))
    } else {
        let kind = compared_as(row.kind(0), row.kind(1)).unwrap_or(DataType::Utf8);
        convert_value(row.value(0), row.kind(0), &kind)? == convert_value(row.value(1), row.kind(1), &kind)?
    };
    Ok(if is_equal { Value::Null } else { row.value(0) })
}

/// Java has no power of 1 to a NaN or to infinity.
fn power(row: &Row<'_>) -> Result<Value<'static>> {
    let (base, exponent) = (row.double(0), row.double(1));
    Ok(if base.abs() == 1.0 && !exponent.is_finite() { f64::NAN } else { base.powf(exponent) }.into())
}

fn logarithm(row: &Row<'_>) -> Result<Value<'static>> {
    Ok(if row.len() == 1 { row.double(0).ln() } else { row.double(1).ln() / row.double(0).ln() }.into())
}

fn absolute(row: &Row<'_>) -> Result<Value<'static>> {
    match row.value(0) {
        Value::Float(number) => Ok(number.abs().into()),
        Value::Decimal(number) => Ok(Value::Decimal(number.abs())),
        _ => row.whole(0).checked_abs().map(Value::Whole).ok_or_else(|| overflow(row.result)),
    }
}

fn sign(row: &Row<'_>) -> Result<Value<'static>> {
    match row.value(0) {
        Value::Float(number) => Ok(if number == 0.0 { number } else { number.signum() }.into()),
        Value::Decimal(number) => {
            let sign = decimal::rescale(number.signum(), 0, decimal::scale_of(row.result));
            sign.map(Value::Decimal).ok_or_else(|| overflow(row.result))
        }
        _ => Ok(row.whole(0).signum().into()),
    }
}

fn to_whole<'a>(row: &Row<'a>, of_float: fn(f64) -> f64, divide: fn(i128, i128) -> i128) -> Result<Value<'a>> {
    Ok(match row.value(0) {
        Value::Float(number) => of_float(number).into(),
        Value::Decimal(number) => Value::Decimal(divide(number, decimal::power(row.scaled(0).1).unwrap_or(1))),
        whole => whole,
    })
}

fn round<'a>(row: &Row<'a>, mode: RoundingMode) -> Result<Value<'a>> {
    // No double has digits further out than this.
    let places = row.whole_or(1, 0).clamp(-400, 400);
    if let Value::Float(number) = row.value(0) {
        let rounded = decimal::big_of_double(number).map(|exact| exact.with_scale_round(places, mode).to_string());
        return Ok(rounded.and_then(|digits| digits.parse().ok()).unwrap_or(number).into());
    }
    let ((number, scale), places) = (row.scaled(0), places as i32);
    if places >= scale {
        return Ok(row.value(0));
    }
    let shorten = if mode == RoundingMode::Down { decimal::cut } else { decimal::rescale };
    let rounded = match shorten(number, scale, places) {
        Some(0) => Some(0),
        other => other.and_then(|short| decimal::rescale(short, places, decimal::scale_of(row.result))),
    };
    let whole = |number| i64::try_from(number).ok().map(Value::Whole);
    let value = if row.result.is_integer() { rounded.and_then(whole) } else { rounded.map(Value::Decimal) };
    value.ok_or_else(|| overflow(row.result))
}
