//! `+`, `-`, `*`, `/` and `%`, in Flink's types. Where Flink would wrap around or give a null, they fail.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Datum, Scalar as Constant};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float64Type, IntervalUnit, TimeUnit};
use arrow::error::ArrowError;
use hybrid_source::{Error, Result};

use super::cast::convert;
use super::decimal::{self, LEAST_SCALE, adjusted};
use super::rows::{Row, each_row};
use super::scalar::{Given, Scalar};
use super::time::{add_millis, add_months};
use super::types::{sql_name, wider};
use super::value::{Value, overflow, plain};
use crate::error::in_rows;

pub(super) const LENGTH: DataType = DataType::Duration(TimeUnit::Millisecond);
pub(super) const MONTHS: DataType = DataType::Interval(IntervalUnit::YearMonth);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Operation::*;

pub(super) fn all() -> Vec<Scalar> {
    let operations =
        [("$add", Add), ("$subtract", Subtract), ("$multiply", Multiply), ("$divide", Divide), ("$mod", Remainder)];
    let binary = |(name, operation): (_, Operation)| {
        Scalar::of_constants(name, move |columns, rows, result| operation.apply(columns, rows, result))
            .typed_by(move |given| operation.result(&given.types[0], &given.types[1]))
    };
    let interval = |name, kind: DataType| {
        let evaluate = |columns: &[ArrayRef], rows, result: &DataType| {
            each_row(columns, rows, result, false, |row| Ok(row.value(0)))
        };
        Scalar::of_constants(name, evaluate).giving(kind)
    };
    let negate =
        |columns: &[ArrayRef], _| numeric::neg(&convert(&columns[0], &plain(columns[0].data_type()))?).map_err(in_rows);
    let others = [
        Scalar::new("$negate", negate).typed_by(negated),
        Scalar::new("$compare", compare_floats).giving(DataType::Boolean),
        interval("$millis", LENGTH),
        interval("$months", MONTHS),
    ];
    operations.into_iter().map(binary).chain(others).collect()
}

fn negated(given: &Given<'_>) -> Result<DataType> {
    let kind = given.types[0].clone();
    if kind.is_numeric() || is_interval(&kind) {
        return Ok(kind);
    }
    Err(Error::config(format!("{} has no negative", sql_name(&kind))))
}

fn is_interval(kind: &DataType) -> bool {
    matches!(kind, DataType::Duration(_) | DataType::Interval(_))
}

fn is_time(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(..) | DataType::Date32 | DataType::Time64(_))
}

impl Operation {
    fn result(self, left: &DataType, right: &DataType) -> Result<DataType> {
        let is_sum = matches!(self, Add | Subtract);
        match (left, right) {
            (DataType::Null, other) | (other, DataType::Null) => return Ok(other.clone()),
            _ if left.is_numeric() && right.is_numeric() => return self.number(left, right),
            _ if is_sum && is_time(left) && is_interval(right) => return Ok(left.clone()),
            _ if self == Add && is_interval(left) && is_time(right) => return Ok(right.clone()),
            _ if is_sum && is_interval(left) && left == right => return Ok(left.clone()),
            (&LENGTH | &MONTHS, count) if matches!(self, Multiply | Divide) && count.is_integer() => {
                return Ok(left.clone());
            }
            (count, &LENGTH | &MONTHS) if self == Multiply && count.is_integer() => return Ok(right.clone()),
            // Flink has neither of these.
            (DataType::Timestamp(a, _), DataType::Timestamp(b, _)) if self == Subtract => {
                return Ok(DataType::Duration(*a.max(b)));
            }
            (DataType::Date32, DataType::Date32) if self == Subtract => return Ok(DataType::Int64),
            (DataType::Date32, days) if is_sum && days.is_integer() => return Ok(DataType::Date32),
            _ => {}
        }
        let (sign, left, right) = (["+", "-", "*", "/", "%"][self as usize], sql_name(left), sql_name(right));
        Err(Error::config(format!("there is no {left} {sign} {right}")).with_help("add a CAST"))
    }

    fn number(self, left: &DataType, right: &DataType) -> Result<DataType> {
        let Some(((p1, s1), (p2, s2))) = decimal::shape(left).zip(decimal::shape(right)) else {
            if (left, right) == (&DataType::Float32, &DataType::Float64) {
                return Err(Error::config("Flink gives only a FLOAT for a FLOAT and then a DOUBLE")
                    .with_help("cast the first to DOUBLE"));
            }
            let is_single = |kind: &DataType| kind.is_integer() || *kind == DataType::Float32;
            return Ok(if is_single(left) && is_single(right) { DataType::Float32 } else { DataType::Float64 });
        };
        let scale = s1.max(s2);
        Ok(match self {
            Remainder if p1 > 18 && scale == 0 && !left.is_integer() && right.is_integer() => {
                let reason = format!("Flink gives a wrong remainder of {} by a whole number", sql_name(left));
                return Err(Error::config(reason).with_help("cast the divisor to a DECIMAL"));
            }
            Remainder if scale == 0 => right.clone(),
            _ if left.is_integer() && right.is_integer() => wider(left, right),
            Add | Subtract => adjusted((p1 - s1).max(p2 - s2) + scale + 1, scale),
            Multiply => adjusted(p1 + p2 + 1, s1 + s2),
            Divide => {
                let scale = (s1 + p2 + 1).max(LEAST_SCALE);
                adjusted(p1 - s1 + s2 + scale, scale)
            }
            Remainder => adjusted((p1 - s1).min(p2 - s2) + scale, scale),
        })
    }

    fn apply(self, columns: &[ArrayRef], rows: usize, result: &DataType) -> Result<ArrayRef> {
        let [left, right] = [0, 1].map(|place| plain(columns[place].data_type()));
        let is_odd = |kind: &DataType| is_interval(kind) && ![LENGTH, MONTHS].contains(kind);
        if left.is_null() || right.is_null() {
            Ok(arrow::array::new_null_array(result, rows))
        } else if result.is_floating() {
            self.in_arrow(columns, rows, [result, result])
        } else if left.is_integer() && right.is_integer() {
            let wide = wider(&left, &right);
            self.in_arrow(columns, rows, [&wide, &wide])
        } else if left.is_numeric() && right.is_numeric() {
            each_row(columns, rows, result, false, |row| self.of_decimals(row))
        } else if is_odd(&left) || is_odd(&right) {
            self.in_arrow(columns, rows, [&left, &right])
        } else if matches!((&left, &right), (DataType::Timestamp(..), DataType::Timestamp(..))) {
            let finer = super::types::common_of([&left, &right])?;
            self.in_arrow(columns, rows, [&finer, &finer])
        } else {
            each_row(columns, rows, result, false, |row| self.of_times(row))
        }
    }

    fn in_arrow(self, columns: &[ArrayRef], rows: usize, types: [&DataType; 2]) -> Result<ArrayRef> {
        let operand = |place: usize| -> Result<Box<dyn Datum>> {
            let column = convert(&columns[place], types[place])?;
            Ok(if column.len() == rows { Box::new(column) } else { Box::new(Constant::new(column)) })
        };
        let kernel = [numeric::add, numeric::sub, numeric::mul, numeric::div, numeric::rem][self as usize];
        kernel(&*operand(0)?, &*operand(1)?).map_err(|error| match error {
            ArrowError::DivideByZero => by_zero(),
            other => in_rows(other),
        })
    }

    #[inline]
    fn of_decimals(self, row: &Row<'_>) -> Result<Value<'static>> {
        let (left, right, scale) = (row.scaled(0), row.scaled(1), decimal::scale_of(row.result));
        let value = match self {
            Divide | Remainder if right.0 == 0 => return Err(by_zero()),
            Add => decimal::add(left, right, scale),
            Subtract => decimal::add(left, (-right.0, right.1), scale),
            Multiply => decimal::multiply(left, right, scale),
            Divide => decimal::divide(left, right, scale),
            Remainder => decimal::remainder(left, right, scale),
        };
        let value = if row.result.is_integer() {
            value.and_then(|value| i64::try_from(value).ok()).map(Value::Whole)
        } else {
            value.map(Value::Decimal)
        };
        value.ok_or_else(|| overflow(row.result))
    }

    fn of_times(self, row: &Row<'_>) -> Result<Value<'static>> {
        let (time, other) = if is_time(row.kind(1)) && self == Add { (1, 0) } else { (0, 1) };
        let (a, b) = (row.whole(time), row.whole(other));
        let signed = if self == Subtract { b.checked_neg() } else { Some(b) };
        let value = match (self, row.kind(other)) {
            (Multiply, _) => a.checked_mul(b),
            (Divide, _) if b == 0 => return Err(by_zero()),
            (Divide, _) => a.checked_div(b),
            (_, &LENGTH) if is_time(row.result) => signed.and_then(|millis| add_millis(a, row.result, millis)),
            (_, &MONTHS) if is_time(row.result) => signed.and_then(|months| add_months(a, row.result, months)),
            _ => signed.and_then(|b| a.checked_add(b)),
        };
        value.map(Value::Whole).ok_or_else(|| overflow(row.result))
    }
}

fn by_zero() -> Error {
    Error::data("division by zero").with_help("write the divisor as NULLIF(divisor, 0), which keeps the query's state")
}

/// As Java compares: nothing is equal to a NaN, less than it or greater. The third argument is the operator.
fn compare_floats(columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let (left, right) = (convert(&columns[0], &DataType::Float64)?, convert(&columns[1], &DataType::Float64)?);
    let (left, right) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
    Ok(Arc::new(match if rows == 0 { "" } else { columns[2].as_string::<i32>().value(0) } {
        "=" => BooleanArray::from_binary(left, right, |a, b| a == b),
        "<" => BooleanArray::from_binary(left, right, |a, b| a < b),
        "<=" => BooleanArray::from_binary(left, right, |a, b| a <= b),
        ">" => BooleanArray::from_binary(left, right, |a, b| a > b),
        ">=" => BooleanArray::from_binary(left, right, |a, b| a >= b),
        _ => BooleanArray::from_binary(left, right, |a, b| a != b),
    }))
}
