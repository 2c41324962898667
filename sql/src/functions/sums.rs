//! The types of `SUM` and `AVG`, and their values in batch.
//!
//! DataFusion's sum would wrap around, and its average is a `DOUBLE`. So in batch `AVG(x)` becomes
//! `$average(SUM($widen(x)), MIN(x), COUNT(x))`, in which `MIN` only shows the type.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::error::Result as Fused;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use hybrid_source::{Error, Result};

use super::decimal::{self, LEAST_SCALE, MOST_DIGITS};
use super::rows::{Row, each_row};
use super::scalar::Scalar;
use super::types::sql_name;
use super::value::{Value, plain};
use crate::accumulators::overflow;
use crate::columns::cast;
use crate::error::wrapped;

/// The type in which values are added up.
pub(crate) fn summed_as(kind: &DataType) -> DataType {
    match plain(kind) {
        kind if kind.is_floating() => DataType::Float64,
        kind if kind.is_integer() || kind.is_null() => DataType::Int64,
        other => other,
    }
}

/// Flink's sum of an `INT` is an `INT`, and wraps around. Ours has room.
fn result(kind: &DataType, is_average: bool) -> Result<DataType> {
    match plain(kind) {
        DataType::Decimal128(_, scale) => {
            Ok(DataType::Decimal128(MOST_DIGITS as u8, if is_average { scale.max(LEAST_SCALE as i8) } else { scale }))
        }
        kind if kind.is_floating() || (kind.is_integer() && is_average) => Ok(kind),
        kind if kind.is_integer() || kind.is_null() => Ok(DataType::Int64),
        other => {
            Err(Error::config(format!("SUM and AVG take numbers, and not {}", sql_name(&other)))
                .with_help("add a CAST"))
        }
    }
}

pub(super) fn scalars() -> Vec<Scalar> {
    let widened = |kind: &DataType| match summed_as(kind) {
        DataType::Int64 => DataType::Decimal256(20, 0),
        DataType::Decimal128(29.., scale) => DataType::Decimal256(60, scale),
        other => other,
    };
    vec![
        Scalar::new("$widen", |columns, _| Ok(columns[0].clone()))
            .typed_by(move |given| result(&given.types[0], false).map(|_| widened(&given.types[0]))),
        Scalar::of_constants("$total", |columns, _, result| cast(&columns[0], result).map_err(|_| overflow("a SUM")))
            .typed_by(|given| result(&given.types[1], false)),
        Scalar::of_constants("$average", average).typed_by(|given| result(&given.types[1], true)),
    ]
}

fn average(columns: &[ArrayRef], rows: usize, result: &DataType) -> Result<ArrayRef> {
    let own = summed_as(columns[1].data_type());
    let total =
        if own.is_floating() { own } else { DataType::Decimal128(MOST_DIGITS as u8, decimal::scale_of(&own) as i8) };
    let total = cast(&columns[0], &total).map_err(|_| overflow("an AVG"))?;
    each_row(&[total, columns[2].clone()], rows, result, false, divided)
}

fn divided<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let ((total, scale), count) = (row.scaled(0), row.whole(1));
    match row.result {
        _ if count == 0 => Ok(Value::Null),
        DataType::Decimal128(_, own) => {
            decimal::average(total, scale as i8, count, *own).map(Value::Decimal).ok_or_else(|| overflow("an AVG"))
        }
        kind if kind.is_floating() => Ok((row.double(0) / count as f64).into()),
        _ => Ok(((total / i128::from(count)) as i64).into()),
    }
}

/// For a continuous query, in which DataFusion needs only their types.
pub(super) fn aggregates() -> [AggregateUDF; 2] {
    ["sum", "avg"].map(|name| Typed { name, signature: Signature::any(1, Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Typed {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for Typed {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Fused<DataType> {
        result(&types[0], self.name == "avg").map_err(wrapped)
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Fused<Box<dyn Accumulator>> {
        internal_err!("`{}` runs only continuously", self.name)
    }
}
