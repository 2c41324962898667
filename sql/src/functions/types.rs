//! Flink's rules for which type two values have in common.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use hybrid_source::{Error, Result};

use super::decimal;
use super::value::plain;

/// As a query would spell it.
pub(crate) fn sql_name(kind: &DataType) -> String {
    use DataType::*;
    match plain(kind) {
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal128(digits, scale) => format!("DECIMAL({digits}, {scale})"),
        Utf8 => "STRING".into(),
        Binary => "BYTES".into(),
        Date32 => "DATE".into(),
        Time64(_) => "TIME".into(),
        Timestamp(..) => "TIMESTAMP".into(),
        Duration(_) | Interval(_) => "INTERVAL".into(),
        List(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        Map(..) => "MAP".into(),
        Struct(_) => "ROW".into(),
        other => other.to_string().to_uppercase(),
    }
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// The types of an array's items, of a map's keys and values, or of a row's fields.
pub(super) fn parts_of(kind: &DataType) -> Vec<DataType> {
    match kind {
        DataType::List(item) => vec![plain(item.data_type())],
        DataType::Map(entry, _) => parts_of(entry.data_type()),
        DataType::Struct(fields) => fields.iter().map(|field| plain(field.data_type())).collect(),
        _ => Vec::new(),
    }
}

/// The type of a `CASE`, a `COALESCE` or a `UNION` of both.
pub(crate) fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let (left, right) = (plain(left), plain(right));
    let parts = || {
        let (left, right) = (parts_of(&left), parts_of(&right));
        let parts = left.iter().zip(&right).map(|(left, right)| common(left, right));
        if left.len() == right.len() { parts.collect::<Option<Vec<_>>>() } else { None }
    };
    Some(match (&left, &right) {
        (Null, other) | (other, Null) => other.clone(),
        _ if left == right => left.clone(),
        _ if left.is_integer() && right.is_integer() => wider(&left, &right),
        (Float64, other) | (other, Float64) if other.is_numeric() => Float64,
        (Float32, Decimal128(..)) | (Decimal128(..), Float32) => Float64,
        (Float32, other) | (other, Float32) if other.is_numeric() => Float32,
        (Timestamp(a, _), Timestamp(b, _)) => Timestamp(*a.max(b), None),
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => time.clone(),
        (List(_), List(_)) => DataType::new_list(parts()?.pop()?, true),
        (Map(..), Map(..)) => <[_; 2]>::try_from(parts()?).ok().map(|[key, value]| map_of(key, value))?,
        (Struct(fields), Struct(_)) => {
            Struct(fields.iter().zip(parts()?).map(|(field, kind)| Field::new(field.name(), kind, true)).collect())
        }
        _ => {
            let ((p1, s1), (p2, s2)) = (decimal::shape(&left)?, decimal::shape(&right)?);
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(decimal::MOST_DIGITS - whole);
            Decimal128((whole + scale) as u8, scale as i8)
        }
    })
}

pub(super) fn wider(left: &DataType, right: &DataType) -> DataType {
    if left.primitive_width() >= right.primitive_width() { left.clone() } else { right.clone() }
}

pub(super) fn common_of<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<DataType> {
    types.into_iter().try_fold(DataType::Null, |all, kind| {
        common(&all, kind).ok_or_else(|| {
            Error::config(format!("{} and {} have no type in common", sql_name(&all), sql_name(kind)))
                .with_help("add a CAST")
        })
    })
}

/// The type in which two values are compared.
pub(crate) fn compared_as(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    match (plain(left), plain(right)) {
        (Utf8, other) | (other, Utf8) if other.is_numeric() || other.is_temporal() => Some(other),
        (left, right) => match (decimal::shape(&left), decimal::shape(&right)) {
            // No digit may be lost.
            (Some((p1, s1)), Some((p2, s2))) if (p1 - s1).max(p2 - s2) + s1.max(s2) > decimal::MOST_DIGITS => {
                Some(Decimal256(76, s1.max(s2) as i8))
            }
            _ => common(&left, &right),
        },
    }
}
