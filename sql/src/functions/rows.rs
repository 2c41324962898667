//! Declares a function of Flink's that works a row at a time.

use std::ops::RangeInclusive;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hybrid_source::{Error, Result};

use super::cast::convert;
use super::scalar::{Given, Scalar};
use super::types::sql_name;
use super::value::{Column, Value, collect, plain};

/// What a function takes in one place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    /// A number or a time is cast to it.
    Text,
    Whole,
    /// Any number, as a `DOUBLE`.
    Double,
    Flag,
    /// A value of the result's type, to which it is cast.
    Same,
    Any,
}

/// The arguments of one row.
pub(super) struct Row<'a> {
    columns: &'a [Column],
    row: usize,
    pub(super) result: &'a DataType,
}

impl<'a> Row<'a> {
    pub(super) fn len(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn kind(&self, place: usize) -> &'a DataType {
        &self.columns[place].kind
    }

    pub(super) fn is_null(&self, place: usize) -> bool {
        self.columns[place].is_null(self.row)
    }

    #[inline]
    pub(super) fn value(&self, place: usize) -> Value<'a> {
        self.columns[place].value(self.row)
    }

    /// Of an array, a map or a row.
    pub(super) fn items(&self, place: usize) -> Vec<Value<'a>> {
        if let Value::List(items) = self.value(place) { items } else { Vec::new() }
    }

    #[inline]
    pub(super) fn text(&self, place: usize) -> &'a str {
        self.columns[place].text(self.row)
    }

    pub(super) fn text_or(&self, place: usize, default: &'a str) -> &'a str {
        if place < self.len() { self.text(place) } else { default }
    }

    #[inline]
    pub(super) fn whole(&self, place: usize) -> i64 {
        self.columns[place].whole(self.row)
    }

    pub(super) fn whole_or(&self, place: usize, default: i64) -> i64 {
        if place < self.len() { self.whole(place) } else { default }
    }

    pub(super) fn double(&self, place: usize) -> f64 {
        self.columns[place].double(self.row)
    }

    pub(super) fn flag_or(&self, place: usize, default: bool) -> bool {
        if place < self.len() { self.value(place) == Value::Flag(true) } else { default }
    }

    /// A decimal or a whole number, with its scale.
    #[inline]
    pub(super) fn scaled(&self, place: usize) -> super::decimal::Scaled {
        (self.columns[place].unscaled(self.row), super::decimal::scale_of(self.kind(place)))
    }
}

pub(super) type Apply = for<'a> fn(&Row<'a>) -> Result<Value<'a>>;
type Typing = fn(&Given<'_>) -> Result<DataType>;

/// Applies a function to each row. Unless it `sees_nulls`, a null argument gives a null.
pub(super) fn each_row(
    columns: &[ArrayRef],
    rows: usize,
    result: &DataType,
    sees_nulls: bool,
    apply: impl for<'a> Fn(&Row<'a>) -> Result<Value<'a>>,
) -> Result<ArrayRef> {
    let columns: Vec<_> = columns.iter().map(Column::of).collect::<Result<_>>()?;
    let nullable: Vec<_> = columns.iter().filter(|column| column.has_nulls() && !sees_nulls).collect();
    let value = |row| {
        if nullable.iter().any(|column| column.is_null(row)) {
            return Ok(Value::Null);
        }
        apply(&Row { columns: &columns, row, result })
    };
    collect(result, (0..rows).map(value))
}

pub(super) struct Flink {
    pub(super) name: &'static str,
    pub(super) counts: RangeInclusive<usize>,
    /// The last is repeated.
    takes: &'static [Takes],
    typing: Typing,
    check: fn(&Given<'_>) -> Result<()>,
    sees_nulls: bool,
    apply: Apply,
}

impl Flink {
    pub(super) fn new(name: &'static str, takes: &'static [Takes], typing: Typing, apply: Apply) -> Self {
        Self { name, counts: takes.len()..=takes.len(), takes, typing, check: |_| Ok(()), sees_nulls: false, apply }
    }

    /// So many of the last arguments may be left out.
    pub(super) fn optional(self, count: usize) -> Self {
        Self { counts: self.takes.len() - count..=*self.counts.end(), ..self }
    }

    pub(super) fn repeated(self) -> Self {
        Self { counts: *self.counts.start()..=usize::MAX, ..self }
    }

    pub(super) fn seeing_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    /// Looks at its literals when the query is planned.
    pub(super) fn checked_by(self, check: fn(&Given<'_>) -> Result<()>) -> Self {
        Self { check, ..self }
    }

    /// Its name there begins with `$`.
    pub(super) fn into_scalar(self) -> Scalar {
        let Self { name, takes, typing, check, sees_nulls, apply, .. } = self;
        let taken = move |place: usize| takes[place.min(takes.len() - 1)];
        let evaluate = move |columns: &[ArrayRef], rows, result: &DataType| {
            let fitted = |(place, column): (usize, &ArrayRef)| match taken(place) {
                Takes::Text => convert(column, &DataType::Utf8),
                Takes::Double => convert(column, &DataType::Float64),
                Takes::Same => convert(column, result),
                _ => Ok(column.clone()),
            };
            each_row(
                &columns.iter().enumerate().map(fitted).collect::<Result<Vec<_>>>()?,
                rows,
                result,
                sees_nulls,
                apply,
            )
        };
        let typing = move |given: &Given<'_>| {
            given.types.iter().enumerate().try_for_each(|(place, kind)| check_argument(place, taken(place), kind))?;
            check(given).and_then(|()| typing(given))
        };
        Scalar::of_constants(&format!("${name}"), evaluate).typed_by(typing).labelled(name.to_uppercase())
    }
}

fn check_argument(place: usize, takes: Takes, kind: &DataType) -> Result<()> {
    let kind = plain(kind);
    let (fits, expected) = match takes {
        Takes::Text => (!kind.is_nested() && kind != DataType::Binary, "a STRING"),
        Takes::Whole => (kind.is_integer(), "a whole number"),
        Takes::Double => (kind.is_numeric(), "a number"),
        Takes::Flag => (kind == DataType::Boolean, "a BOOLEAN"),
        Takes::Same | Takes::Any => return Ok(()),
    };
    if fits || kind.is_null() { Ok(()) } else { Err(wrong_argument(place, &kind, expected)) }
}

pub(super) fn wrong_argument(place: usize, kind: &DataType, expected: &str) -> Error {
    Error::config(format!("argument {} is {}, and must be {expected}", place + 1, sql_name(kind)))
        .with_help("add a CAST")
}

/// For an input on which Flink has a fault. To give its value would be wrong, and to give the right one would differ.
pub(super) fn flink_errs(what: impl std::fmt::Display) -> Error {
    Error::data(format!("Flink gives a wrong value for {what}, so there is none to agree with"))
        .with_help("leave such rows out with CASE or WHERE, or skip them with 'value.on_error' = 'skip'")
}

pub(super) fn text(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::Utf8)
}

pub(super) fn int(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::Int32)
}

pub(super) fn double(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::Float64)
}

pub(super) fn flag(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::Boolean)
}

pub(super) fn texts(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::new_list(DataType::Utf8, true))
}
