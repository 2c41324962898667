//! Numbers and other values as Java and Flink write them, and read them.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use arrow::datatypes::DataType;
use bigdecimal::BigDecimal;
use hybrid_source::Result;

use super::types::parts_of;
use super::value::Value;
use super::{decimal, time};

/// As `CAST(… AS STRING)` has it. `digits` are those that a time is declared with.
pub(super) fn spell(value: &Value<'_>, kind: &DataType, digits: Option<u8>, out: &mut String) -> Result<()> {
    match value {
        Value::Null => out.push_str("NULL"),
        Value::Flag(flag) => out.push_str(if *flag { "TRUE" } else { "FALSE" }),
        Value::Whole(count) if kind.is_temporal() => out.push_str(&time::spell(*count, kind, digits)?),
        Value::Whole(number) => _ = write!(out, "{number}"),
        Value::Float(number) => out.push_str(&spell_float(*number, kind)),
        Value::Decimal(number) => out.push_str(&decimal::spell(*number, decimal::scale_of(kind))),
        Value::Text(text) => out.push_str(text),
        Value::Bytes(bytes) => out.push_str(&String::from_utf8_lossy(bytes)),
        Value::List(items) => {
            let (types, [open, close]) = match kind {
                DataType::Map(..) => (parts_of(kind), ['{', '}']),
                DataType::List(_) => (parts_of(kind), ['[', ']']),
                _ => (parts_of(kind), ['(', ')']),
            };
            out.push(open);
            for (place, item) in items.iter().enumerate() {
                out.push_str(if place > 0 { ", " } else { "" });
                if let (DataType::Map(..), Value::List(entry)) = (kind, item) {
                    spell(&entry[0], &types[0], None, out)?;
                    out.push('=');
                    spell(&entry[1], &types[1], None, out)?;
                } else {
                    spell(item, &types[place % types.len()], None, out)?;
                }
            }
            out.push(close);
        }
    }
    Ok(())
}

/// Java's form, which has an exponent below a thousandth and from ten million on.
pub(super) fn spell_float(number: f64, kind: &DataType) -> String {
    fn shortest(number: impl LowerExp + std::fmt::Display, is_plain: bool) -> String {
        let text = if is_plain { number.to_string() } else { format!("{number:e}") };
        let (digits, exponent) = text.split_once('e').map_or((&text[..], String::new()), |(a, b)| (a, format!("E{b}")));
        format!("{digits}{}{exponent}", if digits.contains('.') { "" } else { ".0" })
    }
    let is_plain = number == 0.0 || (1e-3..1e7).contains(&number.abs());
    if number.is_nan() {
        "NaN".into()
    } else if number.is_infinite() {
        if number > 0.0 { "Infinity" } else { "-Infinity" }.into()
    } else if *kind == DataType::Float32 {
        shortest(number as f32, is_plain)
    } else {
        shortest(number, is_plain)
    }
}

/// As Java's `BigDecimal.toString`.
pub(super) fn spell_big(number: &BigDecimal) -> String {
    let (unscaled, scale) = number.as_bigint_and_scale();
    let (digits, sign) = (unscaled.magnitude().to_string(), if *number < 0 { "-" } else { "" });
    let exponent = digits.len() as i64 - 1 - scale;
    if scale >= 0 && exponent >= -6 {
        let digits = format!("{digits:0>width$}", width = scale as usize + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
        return format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" });
    }
    let (first, rest) = digits.split_at(1);
    format!("{sign}{first}{}{rest}E{exponent:+}", if rest.is_empty() { "" } else { "." })
}

pub(super) fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn are_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A fraction is cut off.
pub(super) fn whole(text: &str) -> Option<i64> {
    let text = text.trim_matches(' ');
    match text.split_once('.') {
        Some((_, fraction)) if !are_digits(fraction) => None,
        Some(("" | "+" | "-", _)) => Some(0),
        Some((whole, _)) => whole.parse().ok(),
        None => text.parse().ok(),
    }
}

/// Digits, with a point and an exponent if it likes.
fn is_number(text: &str) -> bool {
    let unsigned = |text: &'_ str| text.strip_prefix(['+', '-']).unwrap_or(text).to_owned();
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (digits, exponent) = (unsigned(digits).replacen('.', "", 1), unsigned(exponent));
    [digits, exponent].iter().all(|part| !part.is_empty() && are_digits(part))
}

/// As Java's `parseDouble`, but for its hexadecimal form.
pub(super) fn float<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_matches(|letter| letter <= ' ');
    let is_word = matches!(text.strip_prefix(['+', '-']).unwrap_or(text), "NaN" | "Infinity");
    let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    if is_word { text.parse().ok() } else { is_number(digits).then(|| digits.parse().ok())? }
}

pub(super) fn decimal(text: &str) -> Option<BigDecimal> {
    let text = text.trim_matches([' ', '\n', '\t']);
    // Any more digits would only cost time.
    (text.len() < 1000 && is_number(text)).then(|| text.parse().ok())?
}

/// Flink does not look at the last character of a short decimal.
pub(super) fn is_nearly_decimal(text: &str) -> bool {
    let mut letters = text.trim_matches([' ', '\n', '\t']).chars();
    letters.next_back().is_some_and(|last| last.is_ascii())
        && (letters.as_str().is_empty() || is_number(letters.as_str()))
}
