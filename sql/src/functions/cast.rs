//! `CAST` and `TRY_CAST`, and the casts that no query spells out.

use std::borrow::Cow;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType::{self, *};
use hybrid_source::{Error, Result};

use super::rows::{each_row, flink_errs};
use super::scalar::{Given, Scalar};
use super::spelling::{self, spell};
use super::types::{parts_of, sql_name};
use super::value::{Value, overflow, plain};
use super::{decimal, time};
use crate::syntax::{Declared, declared_type};

/// The first two take a value, its new type as text, and perhaps the digits that a time is declared with. `$as` takes
/// a value and a null of the new type.
pub(super) fn all() -> Vec<Scalar> {
    let named = |name, is_try| {
        let evaluate = move |columns: &[ArrayRef], rows, _: &DataType| {
            let to = declared_type(columns[1].as_string::<i32>().iter().flatten().next().unwrap_or("INT"))?;
            let digits =
                columns.get(2).and_then(|own| own.as_primitive::<arrow::datatypes::UInt8Type>().iter().next()?);
            Cast { to: &to, digits, is_try }.column(&columns[0], rows)
        };
        Scalar::of_constants(name, evaluate).typed_by(result)
    };
    let implicit = Scalar::of_constants("$as", |columns, _, result| convert(&columns[0], result));
    vec![
        named("$cast", false),
        named("$try_cast", true),
        implicit.typed_by(|given| Ok(given.exact[1].data_type().clone())),
    ]
}

fn result(given: &Given<'_>) -> Result<DataType> {
    let (from, to) = (&given.types[0], declared_type(given.text(1).unwrap_or_default())?.kind);
    if can_cast(from, &to) {
        return Ok(to);
    }
    Err(Error::config(format!("{} cannot be cast to {}", sql_name(from), sql_name(&to))))
}

fn can_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (_, Utf8) => true,
        (List(_), List(_)) | (Map(..), Map(..)) | (Struct(_), Struct(_)) => {
            let (from, to) = (parts_of(from), parts_of(to));
            from.len() == to.len() && from.iter().zip(&to).all(|(from, to)| can_cast(from, to))
        }
        _ => !from.is_nested() && !to.is_nested() && (is_flinks(from, to) || arrow::compute::can_cast_types(from, to)),
    }
}

/// Whether Flink has this cast between plain types. Any other is Arrow's.
fn is_flinks(from: &DataType, to: &DataType) -> bool {
    let is_number = |kind: &DataType| *kind == Boolean || kind.is_floating() || decimal::shape(kind).is_some();
    match (from, to) {
        (Duration(_) | Interval(_) | Decimal256(..), _) | (_, Decimal256(..)) => false,
        (Utf8, _) | (_, Utf8) | (Binary, Binary) | (Date32 | Time64(_), Timestamp(..)) | (Time64(_), Time64(_)) => true,
        (Timestamp(..), Timestamp(..) | Date32 | Time64(_)) => true,
        _ => is_number(from) && is_number(to),
    }
}

pub(super) fn convert(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column.clone());
    }
    Cast { to: &Declared::of(to.clone()), digits: None, is_try: false }.column(column, column.len())
}

pub(super) fn convert_value<'a>(value: Value<'a>, from: &DataType, to: &DataType) -> Result<Value<'a>> {
    Cast { to: &Declared::of(to.clone()), digits: None, is_try: false }.value(value, from, to)
}

struct Cast<'a> {
    to: &'a Declared,
    /// Those of the time that is cast.
    digits: Option<u8>,
    is_try: bool,
}

impl Cast<'_> {
    fn column(&self, column: &ArrayRef, rows: usize) -> Result<ArrayRef> {
        let (from, to) = (plain(column.data_type()), &self.to.kind);
        let is_whole = self.to.length.is_none() && self.to.digits.is_none_or(|digits| digits == time::digits_of(to));
        let is_exact = match (&from, to) {
            (Null, _) => true,
            (Timestamp(a, _), Timestamp(b, _)) => a <= b,
            _ if from.is_integer() && to.is_integer() => from.primitive_width() <= to.primitive_width(),
            _ => from == *to || (to.is_floating() && (from.is_integer() || from.is_floating())),
        };
        if (is_exact && is_whole) || !(from.is_nested() || from.is_null() || is_flinks(&from, to)) {
            return crate::columns::cast(column, to);
        }
        let rows = if column.len() == 1 { 1 } else { rows };
        each_row(std::slice::from_ref(column), rows, to, false, |row| {
            self.value(row.value(0), row.kind(0), to).and_then(|value| self.fitted(value))
        })
    }

    /// To the length or the digits of the type.
    fn fitted<'v>(&self, value: Value<'v>) -> Result<Value<'v>> {
        Ok(match (value, self.to.length, self.to.digits) {
            (Value::Text(text), Some((length, is_fixed)), _) => {
                let padding = std::iter::repeat_n(' ', if is_fixed { length } else { 0 });
                text.chars().chain(padding).take(length).collect::<String>().into()
            }
            (Value::Bytes(bytes), Some((length, is_fixed)), _) => {
                let padding = std::iter::repeat_n(0, if is_fixed { length } else { 0 });
                bytes.iter().copied().chain(padding).take(length).collect::<Vec<_>>().into()
            }
            (Value::Whole(count), _, Some(digits)) => {
                let step = 10_i64.pow(time::digits_of(&self.to.kind).saturating_sub(digits).into());
                if count % step < 0 {
                    return Err(rounds_up());
                }
                (count - count % step).into()
            }
            (value, ..) => value,
        })
    }

    fn value<'v>(&self, value: Value<'v>, from: &DataType, to: &DataType) -> Result<Value<'v>> {
        Ok(match (value, to) {
            (Value::Null, _) => Value::Null,
            (value, _) if from == to => value,
            (Value::Text(text), _) => return self.parsed(text, to),
            (value, Utf8) => {
                let mut text = String::new();
                spell(&value, from, self.digits, &mut text)?;
                text.into()
            }
            (Value::List(items), _) => self.nested(items, from, to)?,
            (Value::Whole(count), Date32 | Time64(_))
                if matches!(from, Timestamp(..)) && count % (86_400 * 10_i64.pow(time::digits_of(from).into())) < 0 =>
            {
                return Err(rounds_up());
            }
            (Value::Whole(count), _) if from.is_temporal() || to.is_temporal() => {
                time::convert(count, from, to)?.into()
            }
            (value, _) => number(value, from, to).ok_or_else(|| overflow(to))?,
        })
    }

    fn nested<'v>(&self, items: Vec<Value<'v>>, from: &DataType, to: &DataType) -> Result<Value<'v>> {
        let types: Vec<_> = match (from, to) {
            (Map(from, _), Map(to, _)) => vec![(from.data_type().clone(), to.data_type().clone())],
            _ => parts_of(from).into_iter().zip(parts_of(to)).collect(),
        };
        // One item that cannot be read makes all of the result null.
        let strict = Cast { to: self.to, digits: None, is_try: false };
        let items = items.into_iter().zip(types.iter().cycle()).map(|(item, (from, to))| strict.value(item, from, to));
        match items.collect::<Result<Vec<_>>>() {
            Err(error) if self.is_try && error.payload::<Unreadable>().is_some() => Ok(Value::Null),
            items => items.map(Value::List),
        }
    }

    fn parsed<'v>(&self, text: Cow<'v, str>, to: &DataType) -> Result<Value<'v>> {
        let value = match to {
            Binary => Some(text.as_bytes().to_vec().into()),
            Boolean => spelling::flag(&text).map(Value::Flag),
            Float32 => spelling::float::<f32>(&text).map(|number| f64::from(number).into()),
            Float64 => spelling::float::<f64>(&text).map(Value::Float),
            &Decimal128(digits, scale) => match spelling::decimal(&text) {
                Some(number) => {
                    let number = decimal::of_big(&number, scale.into()).filter(|own| decimal::fits(*own, digits));
                    Some(
                        number
                            .map(Value::Decimal)
                            .or(self.is_try.then_some(Value::Null))
                            .ok_or_else(|| overflow(to))?,
                    )
                }
                None if self.is_try && spelling::is_nearly_decimal(&text) => {
                    return Err(flink_errs(format!("'{text}' as a DECIMAL")));
                }
                None => None,
            },
            Date32 | Time64(_) | Timestamp(..) => time::parse(&text, to, !self.is_try).map(Value::Whole),
            _ => spelling::whole(&text).and_then(|number| fit(number.into(), to)),
        };
        value.or(self.is_try.then_some(Value::Null)).ok_or_else(|| {
            let shown: String = text.chars().take(60).collect();
            Error::data(format!("'{shown}' cannot be cast to {}", sql_name(to)))
                .with_help("TRY_CAST gives a null for it, and keeps the query's state")
                .with_payload(Unreadable)
        })
    }
}

struct Unreadable;

fn rounds_up() -> Error {
    flink_errs("a cast that cuts this time before 1970")
}

fn fit(number: i128, to: &DataType) -> Option<Value<'static>> {
    let limit = 1_i128 << (8 * to.primitive_width()? - 1);
    (-limit..limit).contains(&number).then_some(Value::Whole(number as i64))
}

/// `None` is an overflow.
fn number(value: Value<'_>, from: &DataType, to: &DataType) -> Option<Value<'static>> {
    let (unscaled, scale) = match value {
        Value::Flag(flag) => (flag.into(), 0),
        Value::Whole(number) => (number.into(), 0),
        Value::Decimal(number) => (number, decimal::scale_of(from)),
        Value::Float(number) => {
            return match *to {
                Boolean => Some((number != 0.0).into()),
                Float32 => Some(f64::from(number as f32).into()),
                Float64 => Some(number.into()),
                Decimal128(_, scale) => {
                    decimal::of_big(&decimal::big_of_double(number)?, scale.into()).map(Value::Decimal)
                }
                // A NaN is 0, as in Java.
                _ => fit(number as i128, to),
            };
        }
        _ => return None,
    };
    let double = || {
        if let Decimal128(..) = from {
            decimal::to_double(unscaled, decimal::shape(from)?).into()
        } else {
            Some(unscaled as f64)
        }
    };
    match *to {
        Boolean => Some((unscaled != 0).into()),
        Float32 => double().map(|number| f64::from(number as f32).into()),
        Float64 => double().map(Value::Float),
        Decimal128(_, own) => decimal::rescale(unscaled, scale, own.into()).map(Value::Decimal),
        _ => fit(decimal::cut(unscaled, scale, 0)?, to),
    }
}
