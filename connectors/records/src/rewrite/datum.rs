//! One decoded value as a tree, and its exact conversions. An encoder takes from it what its schema asks for.

use std::borrow::Cow;

use arrow::datatypes::i256;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, NaiveDate, NaiveTime, Timelike, Utc};

use crate::cell::{Cell, View};
use crate::json::Scanner;
use crate::limits::MOST_NESTING;
use crate::time::{parse_time, show_time};

/// Why a value does not fit.
pub(super) type Fit<T> = Result<T, String>;

pub(super) const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

#[derive(Debug, Clone)]
pub(super) enum Datum<'a> {
    /// A column's null, which also stands for a column that the record's file lacks.
    Null,
    /// One that a `json` column spells out.
    JsonNull,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// The digits of a decimal, or of a number in JSON.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    /// A string in a `json` column, which also spells bytes, in base64.
    JsonText(String),
    Bytes(&'a [u8]),
    /// Days since 1970.
    Date(i64),
    /// Nanoseconds since midnight.
    Time(i128),
    /// Nanoseconds since 1970.
    Timestamp(i128),
    List(Vec<Datum<'a>>),
    Map(Vec<(Datum<'a>, Datum<'a>)>),
    Struct(Vec<(Cow<'a, str>, Datum<'a>)>),
}

impl<'a> Datum<'a> {
    pub(super) fn of(view: &View<'a>, row: usize) -> Fit<Self> {
        Ok(match view.cell(row) {
            Cell::Null => Self::Null,
            Cell::Bool(value) => Self::Bool(value),
            Cell::Int(value) => Self::Int(value.into()),
            Cell::UInt(value) => Self::Int(value.into()),
            Cell::Float32(value) => Self::Float(value.into()),
            Cell::Float64(value) => Self::Float(value),
            Cell::Decimal(digits) => Self::Number(digits.into()),
            Cell::String(text) => Self::Text(text.into()),
            Cell::Json(text) => Self::of_json(text.as_bytes())?,
            Cell::Bytes(bytes) => Self::Bytes(bytes),
            Cell::Moment(count, _) => match view.moment() {
                Moment::Date => Self::Date(count),
                Moment::Time => Self::Time(i128::from(count) * 1000),
                Moment::Timestamp(nanos) => Self::Timestamp(i128::from(count) * nanos),
            },
            Cell::List(items, rows) => Self::List(rows.map(|row| Self::of(items, row)).collect::<Fit<_>>()?),
            Cell::Map([keys, values], rows) => {
                Self::Map(rows.map(|row| Ok((Self::of(keys, row)?, Self::of(values, row)?))).collect::<Fit<_>>()?)
            }
            Cell::Struct(members) => {
                let member = |member: &crate::cell::Member<'a>| Ok((member.name.into(), Self::of(&member.view, row)?));
                Self::Struct(members.iter().map(member).collect::<Fit<_>>()?)
            }
        })
    }

    pub(super) fn of_json(text: &[u8]) -> Fit<Self> {
        Self::scanned(&mut Scanner::new(text), 0)
    }

    fn scanned(json: &mut Scanner<'_>, depth: usize) -> Fit<Self> {
        let utf8 = |bytes: &[u8]| String::from_utf8(bytes.into()).map_err(|error| error.to_string());
        if depth > 2 * MOST_NESTING {
            return Err("it is nested too deeply".into());
        }
        Ok(match json.peek() {
            b'{' => {
                let mut members = Vec::new();
                json.each(|json| {
                    members.push((utf8(&json.name()?)?.into(), Self::scanned(json, depth + 1)?));
                    Ok(())
                })?;
                Self::Struct(members)
            }
            b'[' => {
                let mut items = Vec::new();
                json.each(|json| Self::scanned(json, depth + 1).map(|item| items.push(item)))?;
                Self::List(items)
            }
            b'"' => Self::JsonText(utf8(&json.string()?)?),
            _ => match &*utf8(json.raw()?)? {
                "null" => Self::JsonNull,
                "true" => Self::Bool(true),
                "false" => Self::Bool(false),
                digits => digits.parse().map_or_else(|_| Self::Number(digits.to_owned().into()), Self::Int),
            },
        })
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::JsonNull)
    }

    /// The reason why it is not `wanted`.
    pub(super) fn unlike(&self, wanted: &str) -> String {
        let own = match self {
            Self::Null | Self::JsonNull => "null".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Number(digits) => digits.chars().take(80).collect(),
            Self::Text(_) | Self::JsonText(_) => "text".into(),
            Self::Bytes(_) => "bytes".into(),
            Self::Date(_) => "a date".into(),
            Self::Time(_) => "a time of day".into(),
            Self::Timestamp(_) => "a timestamp".into(),
            Self::List(_) => "a list".into(),
            Self::Map(_) | Self::Struct(_) => "an object".into(),
        };
        format!("it holds {own}, which does not fit {wanted} exactly")
    }

    pub(super) fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::JsonText(text) => Some(text),
            _ => None,
        }
    }

    /// Text, or a date or a time as JSON lines spell it.
    pub(super) fn as_string(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Date(days) => Some(NaiveDate::from_epoch_days((*days).try_into().ok()?)?.to_string().into()),
            Self::Time(nanos) => Some(moment(*nanos).filter(|_| (0..DAY).contains(nanos))?.time().to_string().into()),
            Self::Timestamp(nanos) => Some(show_time(moment(*nanos)?).into()),
            _ => self.as_text().map(Cow::Borrowed),
        }
    }

    /// A string column could hold the bytes or their base64, so it gives none.
    pub(super) fn as_bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Some(Cow::Borrowed(bytes)),
            Self::JsonText(text) => BASE64.decode(text).ok().map(Cow::Owned),
            _ => None,
        }
    }

    pub(super) fn as_int<T: TryFrom<i128>>(&self) -> Option<T> {
        match self {
            Self::Int(value) => (*value).try_into().ok(),
            _ => self.as_unscaled(0)?.to_i128()?.try_into().ok(),
        }
    }

    pub(super) fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Int(value) => Some(*value as f64).filter(|float| *float as i128 == *value),
            Self::Number(digits) => digits.parse().ok().filter(|float: &f64| has_digits(&format!("{float:e}"), digits)),
            Self::JsonText(word) if ["NaN", "Infinity", "-Infinity"].contains(&word.as_str()) => word.parse().ok(),
            _ => None,
        }
    }

    /// Text spells a 32-bit float with the fewest digits that tell it from the next, so those fit too.
    pub(super) fn as_f32(&self) -> Option<f32> {
        let wide = self.as_f64()?;
        let narrow = wide as f32;
        (wide.is_nan() || f64::from(narrow) == wide || format!("{narrow:e}") == format!("{wide:e}")).then_some(narrow)
    }

    /// Its digits, and how many of them follow the point.
    pub(super) fn as_decimal(&self) -> Option<(i256, i32)> {
        match self {
            Self::Int(value) => Some((i256::from_i128(*value), 0)),
            Self::Float(value) => decimal_of(&format!("{value:e}")),
            Self::Number(digits) => decimal_of(digits),
            _ => None,
        }
    }

    pub(super) fn as_unscaled(&self, scale: i32) -> Option<i256> {
        let (digits, own) = self.as_decimal()?;
        let factor = i256::from(10).checked_pow(scale.abs_diff(own))?;
        if scale >= own {
            return digits.checked_mul(factor);
        }
        (digits % factor == i256::ZERO).then(|| digits / factor)
    }

    pub(super) fn as_days(&self) -> Option<i64> {
        match self {
            Self::Date(days) => Some(*days),
            _ => Some(self.as_text()?.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
        }
    }

    pub(super) fn as_time_of_day(&self) -> Option<i128> {
        let Some(text) = self.as_text() else { return if let Self::Time(nanos) = self { Some(*nanos) } else { None } };
        let time: NaiveTime = text.parse().ok()?;
        Some(i128::from(time.num_seconds_from_midnight()) * SECOND + i128::from(time.nanosecond()))
    }

    pub(super) fn as_timestamp(&self) -> Option<i128> {
        if let Self::Timestamp(nanos) = self {
            return Some(*nanos);
        }
        // Digits alone do not say their unit.
        let time = parse_time(self.as_text().filter(|text| text.contains(':'))?).ok()?;
        Some(i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos()))
    }

    /// A map's entries. A struct column's null members are other rows' keys. In JSON text they are the row's own.
    pub(super) fn as_entries(&self) -> Option<Vec<(Self, &Self)>> {
        match self {
            Self::Map(entries) => Some(entries.iter().map(|(key, value)| (key.clone(), value)).collect()),
            Self::Struct(members) => {
                let kept = members.iter().filter(|(_, value)| !matches!(value, Self::Null));
                Some(kept.map(|(name, value)| (Self::JsonText(name.to_string()), value)).collect())
            }
            _ => None,
        }
    }

    /// Its members in the places of `names`, each `None` if it has no such column. One that has no place must be null.
    pub(super) fn members_for(&self, names: &[&str], whole: &str) -> Fit<Vec<Option<&Self>>> {
        let Self::Struct(members) = self else { return Err(self.unlike(&format!("`{whole}`"))) };
        let mut placed = vec![None::<&Self>; names.len()];
        for (hint, (name, value)) in members.iter().enumerate() {
            let exact = [hint].into_iter().chain(0..names.len()).find(|place| names.get(*place) == Some(&&**name));
            match exact.or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name))) {
                Some(place) if placed[place].is_none_or(Self::is_null) => placed[place] = Some(value),
                _ if value.is_null() => {}
                _ => return Err(format!("it has a field `{}`, which `{whole}` lacks", name.escape_debug())),
            }
        }
        Ok(placed)
    }
}

/// What a column's [`Cell::Moment`] counts.
pub(crate) enum Moment {
    Date,
    Time,
    /// So many nanoseconds each.
    Timestamp(i128),
}

/// A count of `unit` nanoseconds, if it is a whole one.
pub(super) fn count_of(nanos: i128, unit: i128) -> Option<i64> {
    (nanos % unit == 0).then_some(nanos / unit)?.try_into().ok()
}

/// The shortest two's complement, high bytes first.
pub(super) fn bytes_of(number: i256) -> Vec<u8> {
    let bytes = number.to_be_bytes();
    let is_padding = |pair: &&[u8]| matches!(pair, [0, 0..=0x7f] | [0xff, 0x80..=0xff]);
    bytes[bytes.windows(2).take_while(is_padding).count()..].into()
}

pub(super) fn in_field(name: &str) -> impl Fn(String) -> String {
    move |reason| format!("field `{name}`: {reason}")
}

fn moment(nanos: i128) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(nanos.div_euclid(SECOND).try_into().ok()?, nanos.rem_euclid(SECOND) as u32)
}

fn decimal_of(text: &str) -> Option<(i256, i32)> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    Some((i256::from_string(&format!("{whole}{fraction}"))?, scale))
}

fn has_digits(float: &str, digits: &str) -> bool {
    crate::json::exact_number(float.as_bytes()) == crate::json::exact_number(digits.as_bytes())
}
