//! Single values from their text, for JSON and CSV alike.

use arrow::compute::kernels::cast_utils::{parse_decimal, string_to_time_nanoseconds};
use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use chrono::NaiveTime;

use super::Spelling;
use super::scan::{Scanned, excerpt};
use crate::time::{parse_time, parse_timestamp};
use crate::types::FieldType;

pub(super) fn mismatch(text: &[u8], kind: &FieldType) -> String {
    format!("`{}` does not fit the type {kind}", excerpt(text))
}

/// Any type that is stored as a whole number. A `UInt64` keeps its bits.
pub(super) fn integer(bytes: &[u8], kind: &FieldType) -> Scanned<i64> {
    let text = str::from_utf8(bytes).map_err(|_| mismatch(bytes, kind))?.trim();
    let whole = || {
        // Past this size, a number with a point or an exponent has been through a float and lost digits.
        let exact = || decimal(bytes, 16, 0).ok()?.to_i128().filter(|number| number.abs() < 1 << 53);
        text.parse::<i128>().ok().or_else(exact)
    };
    let value = match kind {
        FieldType::Bool => {
            ["false", "true", "0", "1"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|at| at as i64 % 2)
        }
        FieldType::Int32 => whole().and_then(|number| i32::try_from(number).ok()).map(i64::from),
        FieldType::UInt64 => whole().and_then(|number| u64::try_from(number).ok()).map(u64::cast_signed),
        FieldType::Timestamp(unit) if text.len() < 100 => Some(parse_timestamp(text, *unit)?),
        FieldType::Date if text.len() < 100 => match text.parse::<i32>() {
            // Days since 1970, as Kafka Connect writes a date. Eight digits are more likely YYYYMMDD.
            Ok(days) => (days.unsigned_abs() < 10_000_000).then_some(days.into()),
            Err(_) => Some(parse_time(text)?)
                .filter(|time| time.time() == NaiveTime::MIN)
                .map(|time| time.timestamp() / 86_400),
        },
        FieldType::Time => string_to_time_nanoseconds(text).ok().map(|nanos| nanos / 1000),
        _ => whole().and_then(|number| number.try_into().ok()),
    };
    value.ok_or_else(|| mismatch(bytes, kind))
}

pub(super) fn float(bytes: &[u8], kind: &FieldType) -> Scanned<f64> {
    let number = str::from_utf8(bytes).ok().and_then(|text| text.trim().parse::<f64>().ok());
    let stored = |number: f64| if *kind == FieldType::Float32 { f64::from(number as f32) } else { number };
    let overflowed = |number: &f64| stored(*number).is_infinite() && bytes.iter().any(u8::is_ascii_digit);
    number.filter(|number| !overflowed(number)).ok_or_else(|| mismatch(bytes, kind))
}

pub(super) fn decimal(bytes: &[u8], digits: u8, scale: i8) -> Scanned<i256> {
    let parse = || {
        let text = str::from_utf8(bytes).ok().filter(|text| text.len() < 200)?.trim();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse::<i8>().ok()?;
        let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let zeros = whole.chars().chain(decimals.chars()).rev().take_while(|&digit| digit == '0').count();
        let needed = decimals.len() as i32 - zeros as i32 - i32::from(exponent);
        let is_zero = !mantissa.contains(|digit| matches!(digit, '1'..='9'));
        (is_zero || needed <= i32::from(scale)).then(|| parse_decimal::<Decimal256Type>(text, digits, scale).ok())?
    };
    parse().ok_or_else(|| mismatch(bytes, &FieldType::Decimal(digits, scale)))
}

/// As [`decimal`], for a JSON string, which may be in Kafka Connect's spelling.
pub(super) fn quoted_decimal(bytes: &[u8], digits: u8, scale: i8) -> Scanned<i256> {
    decimal(bytes, digits, scale).map_err(|reason| {
        // These are valid base64 too.
        let is_word = ["null", "none", "true"].iter().any(|word| bytes.eq_ignore_ascii_case(word.as_bytes()));
        if !is_word && bytes.len().is_multiple_of(4) && base64_decimal(bytes, digits, scale).is_ok() {
            return format!("{reason}; if Kafka Connect wrote it, set value.decimals = \"base64\"");
        }
        reason
    })
}

/// Kafka Connect's spelling of a decimal: the unscaled number in two's complement, high byte first, in base64.
pub(super) fn unscaled(base64: &[u8]) -> Option<i256> {
    let bytes = Spelling::Base64.decode(base64).ok()?;
    let mut word = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 32];
    word[32_usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
    Some(i256::from_be_bytes(word))
}

pub(super) fn base64_decimal(base64: &[u8], digits: u8, scale: i8) -> Scanned<i256> {
    let number = unscaled(base64).filter(|number| Decimal256Type::is_valid_decimal_precision(*number, digits));
    number.ok_or_else(|| mismatch(base64, &FieldType::Decimal(digits, scale)))
}
