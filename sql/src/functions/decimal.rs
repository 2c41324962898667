//! Decimals as Flink has them: the types of results, and rounding half away from zero. `None` is an overflow.

use arrow::datatypes::DataType;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

pub(super) const MOST_DIGITS: i32 = 38;
/// A type that has to be cut down keeps so many digits after the point.
pub(super) const LEAST_SCALE: i32 = 6;

/// The precision and the scale of a decimal, or of the one that holds a whole number.
pub(super) fn shape(kind: &DataType) -> Option<(i32, i32)> {
    Some(match kind {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(digits, scale) => ((*digits).into(), (*scale).into()),
        _ => return None,
    })
}

pub(crate) fn scale_of(kind: &DataType) -> i32 {
    shape(kind).map_or(0, |(_, scale)| scale)
}

/// Past 38 digits, those before the point count for more than those after it.
pub(super) fn adjusted(digits: i32, scale: i32) -> DataType {
    if digits <= MOST_DIGITS {
        return DataType::Decimal128(digits as u8, scale as i8);
    }
    DataType::Decimal128(MOST_DIGITS as u8, (MOST_DIGITS - (digits - scale)).max(scale.min(LEAST_SCALE)) as i8)
}

pub(crate) fn fits(value: i128, digits: u8) -> bool {
    value.unsigned_abs() < 10_u128.pow(digits.into())
}

#[inline]
pub(super) fn power(exponent: i32) -> Option<i128> {
    const POWERS: [i128; 39] = {
        let (mut powers, mut exponent) = ([1; 39], 1);
        while exponent < powers.len() {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };
    POWERS.get(usize::try_from(exponent).ok()?).copied()
}

fn rounded_quotient(dividend: i128, divisor: i128) -> i128 {
    let (quotient, rest) = (dividend / divisor, (dividend % divisor).unsigned_abs());
    if rest >= divisor.unsigned_abs() - rest { quotient + dividend.signum() * divisor.signum() } else { quotient }
}

#[inline]
pub(super) fn rescale(value: i128, from: i32, to: i32) -> Option<i128> {
    if to == from {
        Some(value)
    } else if to > from {
        value.checked_mul(power(to - from)?)
    } else {
        Some(power(from - to).map_or(0, |divisor| rounded_quotient(value, divisor)))
    }
}

/// The same, but towards zero.
pub(super) fn cut(value: i128, from: i32, to: i32) -> Option<i128> {
    if to >= from { rescale(value, from, to) } else { Some(power(from - to).map_or(0, |divisor| value / divisor)) }
}

pub(super) fn big(value: i128, scale: i32) -> BigDecimal {
    BigDecimal::new(value.into(), scale.into())
}

pub(super) fn of_big(value: &BigDecimal, scale: i32) -> Option<i128> {
    // An exponent from text may be huge, and so would be the work.
    match value.digits() as i64 - value.fractional_digit_count() {
        _ if *value == 0 => Some(0),
        40.. => None,
        ..-40 => Some(0),
        _ => value.with_scale_round(scale.into(), RoundingMode::HalfUp).into_bigint_and_scale().0.to_i128(),
    }
}

/// The decimal that Java makes of a double, which has its shortest digits.
pub(super) fn big_of_double(value: f64) -> Option<BigDecimal> {
    value.is_finite().then(|| format!("{value:e}").parse().ok())?
}

/// A number and its scale.
pub(super) type Scaled = (i128, i32);

pub(super) fn add((a, s1): Scaled, (b, s2): Scaled, scale: i32) -> Option<i128> {
    let own = s1.max(s2);
    match rescale(a, s1, own).zip(rescale(b, s2, own)).and_then(|(a, b)| a.checked_add(b)) {
        Some(sum) => rescale(sum, own, scale),
        None => of_big(&(big(a, s1) + big(b, s2)), scale),
    }
}

#[inline]
pub(super) fn multiply((a, s1): Scaled, (b, s2): Scaled, scale: i32) -> Option<i128> {
    let small = i64::try_from(a).ok().zip(i64::try_from(b).ok()).map(|(a, b)| i128::from(a) * i128::from(b));
    match small.or_else(|| a.checked_mul(b)) {
        Some(product) => rescale(product, s1 + s2, scale),
        None => of_big(&(big(a, s1) * big(b, s2)), scale),
    }
}

/// The divisor must not be 0. Flink rounds to 38 digits first, which only very long numbers show.
pub(super) fn divide((a, s1): Scaled, (b, s2): Scaled, scale: i32) -> Option<i128> {
    match power(scale + s2 - s1).and_then(|factor| a.checked_mul(factor)) {
        Some(dividend) if fits(dividend, 36) => Some(rounded_quotient(dividend, b)),
        _ => {
            let digits = std::num::NonZero::new(MOST_DIGITS as u64)?;
            of_big(&(big(a, s1) / big(b, s2)).with_precision_round(digits, RoundingMode::HalfUp), scale)
        }
    }
}

/// The divisor must not be 0.
pub(super) fn remainder((a, s1): Scaled, (b, s2): Scaled, scale: i32) -> Option<i128> {
    match rescale(a, s1, scale).zip(rescale(b, s2, scale)) {
        Some((a, b)) => Some(a % b),
        None => of_big(&(big(a, s1) % big(b, s2)), scale),
    }
}

pub(crate) fn average(total: i128, own_scale: i8, count: i64, scale: i8) -> Option<i128> {
    divide((total, own_scale.into()), (count.into(), 0), scale.into())
}

/// Flink keeps up to 18 digits in a long, and divides that.
pub(super) fn to_double(value: i128, (digits, scale): (i32, i32)) -> f64 {
    match power(scale) {
        Some(divisor) if digits <= 18 => value as f64 / divisor as f64,
        _ => format!("{value}e-{scale}").parse().unwrap_or(f64::NAN),
    }
}

/// With all the digits of its scale, and no exponent.
pub(super) fn spell(value: i128, scale: i32) -> String {
    let (scale, sign) = (scale.max(0) as usize, if value < 0 { "-" } else { "" });
    let digits = format!("{:0>width$}", value.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    if scale == 0 { format!("{sign}{whole}") } else { format!("{sign}{whole}.{fraction}") }
}
