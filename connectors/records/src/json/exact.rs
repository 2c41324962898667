//! Whether a text keeps its value as a given type. An inferred field takes nothing else.

use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use arrow::datatypes::TimeUnit;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::time::parse_time;
use crate::types::{FieldType, stored_unit};

/// 1973 to 2286, in milliseconds. A number outside is more likely no time at all.
const PLAUSIBLE_MILLIS: std::ops::Range<u64> = 10_u64.pow(11)..10_u64.pow(13);
/// 1833 to 2106, in days.
const PLAUSIBLE_DAYS: std::ops::Range<i32> = -50_000..50_000;
/// The first day of the year 1 and the last of 9999, which stand for "always" and "never".
const LIMITS_OF_DATES: [i32; 2] = [-719_162, 2_932_896];

/// A number's value, however it is spelled: `digits` × 10^`exponent`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExactNumber {
    is_negative: bool,
    /// With no zero at either end.
    pub(super) digits: Vec<u8>,
    pub(super) exponent: i64,
}

/// `None` unless the text is a number as JSON spells them.
pub(crate) fn exact_number(text: &[u8]) -> Option<ExactNumber> {
    let text = str::from_utf8(text).ok().filter(|text| super::scan::is_number(text.as_bytes()))?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    let mut digits: Vec<_> = mantissa.bytes().filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0').collect();
    let zeros = digits.iter().rev().take_while(|digit| **digit == b'0').count();
    digits.truncate(digits.len() - zeros);
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + zeros as i64 - decimals as i64;
    let is_zero = digits.is_empty();
    Some(ExactNumber {
        is_negative: text.starts_with('-') && !is_zero,
        digits,
        exponent: if is_zero { 0 } else { exponent },
    })
}

/// Whether a float gives these digits back: as its shortest spelling, or when it is printed to as many,
/// as some writers print all of theirs. `text` is a JSON number.
pub(super) fn fits_float64(text: &[u8]) -> bool {
    let mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let digits = mantissa.filter(|byte| byte.is_ascii_digit()).skip_while(|digit| **digit == b'0').count();
    let Some(float) = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok()) else { return false };
    if text.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
        return float.abs() < (1_u64 << 53) as f64;
    }
    let is_fraction = float.is_normal() && float.fract() != 0.0;
    if (is_fraction && digits <= 15) || is_spelled_as(float, text) || is_shown_as(float, text) {
        return true;
    }
    is_fraction && digits <= 17 && exact_number(format!("{float:.*e}", digits - 1).as_bytes()) == exact_number(text)
}

/// The usual case, which needs no allocation.
fn is_spelled_as(float: f64, text: &[u8]) -> bool {
    let mut shown = std::io::Cursor::new([0; 32]);
    serde_json::to_writer(&mut shown, &float).is_ok() && shown.get_ref()[..shown.position() as usize] == *text
}

fn is_shown_as(float: impl std::fmt::LowerExp, text: &[u8]) -> bool {
    exact_number(format!("{float:e}").as_bytes()).is_some_and(|shown| Some(shown) == exact_number(text))
}

pub(super) fn is_non_finite(text: &[u8]) -> bool {
    matches!(text, b"NaN" | b"Infinity" | b"-Infinity")
}

/// The milliseconds that a number stands for, if it may well be a time.
pub(super) fn millis(number: &[u8]) -> Option<i64> {
    str::from_utf8(number).ok()?.parse::<i64>().ok().filter(|millis| PLAUSIBLE_MILLIS.contains(&millis.unsigned_abs()))
}

/// Whether a JSON number, `NaN` or infinity keeps its value as `kind`, if it can be read as that at all.
pub(super) fn keeps_number(text: &[u8], kind: &FieldType) -> bool {
    match kind {
        FieldType::Float32 | FieldType::Float64 if is_non_finite(text) => true,
        FieldType::Float64 => fits_float64(text),
        FieldType::Float32 => {
            let float = str::from_utf8(text).ok().and_then(|text| text.parse::<f32>().ok());
            float.is_some_and(|float| float.abs() <= (1 << 24) as f32 && is_shown_as(float, text))
        }
        // An integer has no negative zero.
        kind if kind.is_number() => !text.starts_with(b"-0") || text.iter().any(|byte| matches!(byte, b'1'..=b'9')),
        // Days since 1970, as Kafka Connect writes a date.
        FieldType::Date => {
            let days = str::from_utf8(text).ok().and_then(|text| text.parse::<i32>().ok());
            days.is_some_and(|days| PLAUSIBLE_DAYS.contains(&days) || LIMITS_OF_DATES.contains(&days))
        }
        _ => false,
    }
}

/// Whether a member's name comes back as it is from a map's key of type `kind`.
pub(super) fn keeps_key(name: &[u8], kind: &FieldType) -> bool {
    let number = str::from_utf8(name).ok().and_then(|text| text.parse::<i128>().ok());
    *kind == FieldType::String || (kind.is_integer() && number.is_some_and(|own| own.to_string().as_bytes() == name))
}

/// Whether a string keeps its value as `kind`, if it can be read as that at all.
pub(super) fn keeps_string(bytes: &[u8], kind: &FieldType) -> bool {
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.len() < 200 || *kind == FieldType::Bytes) else {
        return false;
    };
    let decimals = text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    let is_time = || decimals <= 9 && text.trim().parse::<f64>().is_err();
    match kind {
        FieldType::Timestamp(unit) => {
            let step = match stored_unit(*unit) {
                TimeUnit::Nanosecond => 1,
                TimeUnit::Microsecond => 1_000,
                _ => 1_000_000,
            };
            is_time() && parse_time(text).is_ok_and(|time| time.timestamp_subsec_nanos() % step == 0)
        }
        FieldType::Date => is_time(),
        FieldType::Time => is_time() && string_to_time_nanoseconds(text).is_ok_and(|nanos| nanos % 1000 == 0),
        // Writers quote a fraction to keep its digits. A whole number in quotes may be a code.
        FieldType::Decimal(_, scale) => *scale > 0 && super::scan::is_number(bytes),
        FieldType::Bytes => BASE64.decode(text).is_ok(),
        _ => false,
    }
}
