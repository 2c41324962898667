//! One value of a column, for the functions that work a row at a time.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    MapArray, StringArray, StringBuilder, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use hybrid_source::{Error, Result};

use crate::columns::cast;
use crate::error::{bug, in_rows};

/// Its column's type says the rest, such as a decimal's scale or a time's unit.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Flag(bool),
    /// A time too.
    Whole(i64),
    Float(f64),
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// An array's items, a row's fields, or a map's entries, each of which is a row.
    List(Vec<Value<'a>>),
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Flag, i64 => Whole, i32 => Whole, u32 => Whole, f64 => Float, &'a str => Text, String => Text);
value_from!(Cow<'a, str> => Text, Vec<u8> => Bytes, Vec<Value<'a>> => List);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Whole(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value<'_> {
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// As Java's `compareTo` has it, for values of one type. A null is the least.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Flag(a), Self::Flag(b)) => a.cmp(b),
            (Self::Whole(a), Self::Whole(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) if a.is_nan() || b.is_nan() => a.is_nan().cmp(&b.is_nan()),
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => {
                let first_difference = a.iter().zip(b).map(|(a, b)| a.compare(b)).find(|order| order.is_ne());
                first_difference.unwrap_or(a.len().cmp(&b.len()))
            }
            _ => other.is_null().cmp(&self.is_null()),
        }
    }
}

/// The one of our types that stands for each of Arrow's.
pub(crate) fn plain(kind: &DataType) -> DataType {
    use DataType::*;
    match kind {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        UInt8 | UInt16 | UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(arrow::datatypes::TimeUnit::Microsecond),
        Timestamp(unit, _) => Timestamp((*unit).max(arrow::datatypes::TimeUnit::Millisecond), None),
        List(item) | LargeList(item) | FixedSizeList(item, _) => DataType::new_list(plain(item.data_type()), true),
        Dictionary(_, values) => plain(values),
        other => other.clone(),
    }
}

/// A column that gives its values one by one. One with a single row gives that for every row.
pub(super) struct Column {
    pub(super) kind: DataType,
    is_constant: bool,
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Null,
    Flag(BooleanArray),
    Whole(ScalarBuffer<i64>),
    Float(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>),
    Text(StringArray),
    Bytes(BinaryArray),
    Items(OffsetBuffer<i32>, Box<Column>),
    Fields(Vec<Column>),
}

impl Column {
    pub(super) fn of(column: &ArrayRef) -> Result<Self> {
        let kind = plain(column.data_type());
        let column = cast(column, &kind)?;
        let values = match &kind {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Flag(column.as_boolean().clone()),
            DataType::Float32 | DataType::Float64 => {
                Values::Float(cast(&column, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
            }
            DataType::Decimal128(..) => Values::Decimal(column.as_primitive::<Decimal128Type>().values().clone()),
            DataType::Utf8 => Values::Text(column.as_string().clone()),
            DataType::Binary => Values::Bytes(column.as_binary().clone()),
            DataType::List(_) => {
                let lists = column.as_list::<i32>();
                Values::Items(lists.offsets().clone(), Box::new(Self::of(lists.values())?))
            }
            DataType::Map(..) => {
                let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
                Values::Items(column.as_map().offsets().clone(), Box::new(Self::of(&entries)?))
            }
            DataType::Struct(_) => {
                Values::Fields(column.as_struct().columns().iter().map(Self::of).collect::<Result<_>>()?)
            }
            DataType::Interval(arrow::datatypes::IntervalUnit::YearMonth) => Values::Whole(
                column
                    .as_primitive::<arrow::datatypes::IntervalYearMonthType>()
                    .values()
                    .iter()
                    .map(|&months| i64::from(months))
                    .collect(),
            ),
            _ => Values::Whole(cast(&column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone()),
        };
        let nulls = column.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { kind, is_constant: column.len() == 1, nulls, values })
    }

    #[inline]
    fn own(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.own(row)))
    }

    pub(super) fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }

    pub(super) fn value(&self, row: usize) -> Value<'_> {
        if self.is_null(row) {
            return Value::Null;
        }
        let row = self.own(row);
        match &self.values {
            Values::Null => Value::Null,
            Values::Flag(flags) => flags.value(row).into(),
            Values::Whole(numbers) => numbers[row].into(),
            Values::Float(numbers) => numbers[row].into(),
            Values::Decimal(numbers) => Value::Decimal(numbers[row]),
            Values::Text(texts) => texts.value(row).into(),
            Values::Bytes(bytes) => Value::Bytes(bytes.value(row).into()),
            Values::Items(ends, items) => {
                Value::List((ends[row]..ends[row + 1]).map(|item| items.value(item as usize)).collect())
            }
            Values::Fields(fields) => Value::List(fields.iter().map(|field| field.value(row)).collect()),
        }
    }

    #[inline]
    pub(super) fn text(&self, row: usize) -> &str {
        if let Values::Text(texts) = &self.values { texts.value(self.own(row)) } else { "" }
    }

    #[inline]
    pub(super) fn whole(&self, row: usize) -> i64 {
        if let Values::Whole(numbers) = &self.values { numbers[self.own(row)] } else { 0 }
    }

    #[inline]
    pub(super) fn double(&self, row: usize) -> f64 {
        if let Values::Float(numbers) = &self.values { numbers[self.own(row)] } else { 0.0 }
    }

    /// A whole number is a decimal with no scale.
    #[inline]
    pub(super) fn unscaled(&self, row: usize) -> i128 {
        if let Values::Decimal(numbers) = &self.values { numbers[self.own(row)] } else { self.whole(row).into() }
    }
}

pub(super) fn overflow(kind: &DataType) -> Error {
    Error::data(format!("a value overflows {}", super::types::sql_name(kind)))
        .with_help("cast to a wider type, such as BIGINT, DECIMAL(38, 0) or DOUBLE")
}

/// A column of the values, which must be of its type.
pub(super) fn collect<'a>(
    kind: &DataType,
    values: impl ExactSizeIterator<Item = Result<Value<'a>>>,
) -> Result<ArrayRef> {
    macro_rules! primitives {
        ($variant:ident, $array:ty) => {{
            let own = |value| if let Value::$variant(own) = value { Some(own) } else { None };
            values.map(|value| value.map(own)).collect::<Result<$array>>()?
        }};
    }
    Ok(match kind {
        DataType::Null => new_null_array(kind, values.len()),
        DataType::Boolean => Arc::new(primitives!(Flag, BooleanArray)),
        DataType::Float32 | DataType::Float64 => cast(&(Arc::new(primitives!(Float, Float64Array)) as ArrayRef), kind)?,
        DataType::Decimal128(digits, _) => {
            let numbers = primitives!(Decimal, Decimal128Array).with_data_type(kind.clone());
            numbers.validate_decimal_precision(*digits).map_err(|_| overflow(kind))?;
            Arc::new(numbers)
        }
        DataType::Binary => Arc::new(primitives!(Bytes, BinaryArray)),
        DataType::Utf8 => {
            let mut texts = StringBuilder::with_capacity(values.len(), values.len() * 16);
            for value in values {
                match value? {
                    Value::Text(text) if texts.values_slice().len() + text.len() > i32::MAX as usize => {
                        return Err(Error::data("its results have more than 2 GB for one batch"));
                    }
                    Value::Text(text) => texts.append_value(text),
                    _ => texts.append_null(),
                }
            }
            Arc::new(texts.finish())
        }
        kind if kind.is_nested() => nested(kind, values.collect::<Result<_>>()?)?,
        _ => {
            let numbers: ArrayRef = Arc::new(primitives!(Whole, Int64Array));
            // Arrow makes dates and months only of 32 bits.
            let is_narrow = matches!(kind, DataType::Date32 | DataType::Interval(_));
            let numbers = if is_narrow { cast(&numbers, &DataType::Int32) } else { Ok(numbers) };
            numbers.and_then(|numbers| cast(&numbers, kind)).map_err(|_| overflow(kind))?
        }
    })
}

fn nested(kind: &DataType, values: Vec<Value<'_>>) -> Result<ArrayRef> {
    let (rows, nulls) = (values.len(), Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>()));
    let lists = values.into_iter().map(|value| if let Value::List(items) = value { items } else { Vec::new() });
    let lists: Vec<_> = lists.collect();
    let item = match kind {
        DataType::List(item) | DataType::Map(item, _) => item,
        DataType::Struct(fields) => {
            let mut rows_left: Vec<_> = lists.into_iter().map(Vec::into_iter).collect();
            let mut columns = Vec::new();
            for field in fields {
                let own: Vec<_> = rows_left.iter_mut().map(|row| Ok(row.next().unwrap_or(Value::Null))).collect();
                columns.push(collect(field.data_type(), own.into_iter())?);
            }
            return Ok(Arc::new(
                StructArray::try_new_with_length(fields.clone(), columns, nulls, rows).map_err(in_rows)?,
            ));
        }
        _ => return Err(bug(format!("a function gives {kind}"))),
    };
    let ends = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
    let items: Vec<_> = lists.into_iter().flatten().map(Ok).collect();
    let items = collect(item.data_type(), items.into_iter())?;
    Ok(match kind {
        DataType::Map(..) => {
            Arc::new(MapArray::try_new(item.clone(), ends, items.as_struct().clone(), nulls, false).map_err(in_rows)?)
        }
        _ => Arc::new(ListArray::try_new(item.clone(), ends, items, nulls).map_err(in_rows)?),
    })
}
