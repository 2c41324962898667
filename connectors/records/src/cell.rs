//! Row-wise access to decoded columns, and the JSON form of each type.

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{NaiveDate, NaiveTime};

use crate::rewrite::Moment;
use crate::time::{show_time, to_time};
use crate::types::is_json;

/// A column of one of the field types, cast to its concrete form once.
pub struct View<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    UInt64(&'a [u64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal128(&'a Decimal128Array),
    Decimal256(&'a Decimal256Array),
    String(&'a StringArray),
    Json(&'a StringArray),
    Bytes(&'a BinaryArray),
    Date(&'a [i32]),
    Time(&'a [i64]),
    Timestamp(&'a [i64], TimeUnit),
    List(&'a [i32], Box<View<'a>>),
    Map(&'a [i32], Box<[View<'a>; 2]>),
    Struct(Vec<Member<'a>>),
    Absent,
}

pub(crate) struct Member<'a> {
    pub(crate) name: &'a str,
    /// `"name":`, escaped once.
    label: String,
    pub(crate) view: View<'a>,
}

pub(crate) enum Cell<'v, 'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float32(f32),
    Float64(f64),
    Decimal(String),
    String(&'a str),
    Json(&'a str),
    Bytes(&'a [u8]),
    /// A date or time: its count, and its text unless it is out of range.
    Moment(i64, Option<String>),
    List(&'v View<'a>, std::ops::Range<usize>),
    Map(&'v [View<'a>; 2], std::ops::Range<usize>),
    Struct(&'v [Member<'a>]),
}

impl<'a> View<'a> {
    /// Looks at the column's type once, so that reading a cell is quick.
    pub fn of(array: &'a dyn Array) -> Self {
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean()),
            DataType::Int32 => Values::Int32(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Values::Int64(array.as_primitive::<Int64Type>().values()),
            DataType::UInt64 => Values::UInt64(array.as_primitive::<UInt64Type>().values()),
            DataType::Float32 => Values::Float32(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Values::Float64(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(..) => Values::Decimal128(array.as_primitive()),
            DataType::Decimal256(..) => Values::Decimal256(array.as_primitive()),
            DataType::Utf8 => Values::String(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::Date32 => Values::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Time64(TimeUnit::Microsecond) => {
                Values::Time(array.as_primitive::<Time64MicrosecondType>().values())
            }
            DataType::Timestamp(unit, _) => {
                let counts = match unit {
                    TimeUnit::Second => array.as_primitive::<TimestampSecondType>().values(),
                    TimeUnit::Millisecond => array.as_primitive::<TimestampMillisecondType>().values(),
                    TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().values(),
                    TimeUnit::Nanosecond => array.as_primitive::<TimestampNanosecondType>().values(),
                };
                Values::Timestamp(counts, *unit)
            }
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                Values::List(list.value_offsets(), Box::new(Self::of_field(item, list.values())))
            }
            DataType::Map(..) => {
                let (map, entries) = (array.as_map(), array.as_map().entries());
                Values::Map(
                    map.value_offsets(),
                    Box::new([0, 1].map(|i| Self::of_field(&entries.fields()[i], entries.column(i)))),
                )
            }
            DataType::Struct(fields) => {
                let member = |(field, column): (&'a FieldRef, &'a ArrayRef)| Member {
                    name: field.name(),
                    label: format!("{}:", serde_json::Value::from(field.name().as_str())),
                    view: Self::of_field(field, column),
                };
                Values::Struct(fields.iter().zip(array.as_struct().columns()).map(member).collect())
            }
            _ => Values::Absent,
        };
        Self { nulls: array.nulls(), values }
    }

    fn of_field(field: &Field, array: &'a ArrayRef) -> Self {
        match is_json(field) {
            true => Self { nulls: array.nulls(), values: Values::Json(array.as_string()) },
            false => Self::of(array),
        }
    }

    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    pub(crate) fn moment(&self) -> Moment {
        match self.values {
            Values::Date(_) => Moment::Date,
            Values::Timestamp(_, TimeUnit::Second) => Moment::Timestamp(1_000_000_000),
            Values::Timestamp(_, TimeUnit::Millisecond) => Moment::Timestamp(1_000_000),
            Values::Timestamp(_, TimeUnit::Microsecond) => Moment::Timestamp(1_000),
            Values::Timestamp(_, TimeUnit::Nanosecond) => Moment::Timestamp(1),
            _ => Moment::Time,
        }
    }

    pub(crate) fn cell(&self, row: usize) -> Cell<'_, 'a> {
        if self.is_null(row) {
            return Cell::Null;
        }
        let span = |ends: &[i32]| ends[row] as usize..ends[row + 1] as usize;
        match &self.values {
            Values::Absent => Cell::Null,
            Values::Bool(values) => Cell::Bool(values.value(row)),
            Values::Int32(values) => Cell::Int(values[row].into()),
            Values::Int64(values) => Cell::Int(values[row]),
            Values::UInt64(values) => Cell::UInt(values[row]),
            Values::Float32(values) => Cell::Float32(values[row]),
            Values::Float64(values) => Cell::Float64(values[row]),
            Values::Decimal128(values) => Cell::Decimal(values.value_as_string(row)),
            Values::Decimal256(values) => Cell::Decimal(values.value_as_string(row)),
            Values::String(values) => Cell::String(values.value(row)),
            Values::Json(values) => Cell::Json(values.value(row)),
            Values::Bytes(values) => Cell::Bytes(values.value(row)),
            Values::Date(days) => {
                Cell::Moment(days[row].into(), NaiveDate::from_epoch_days(days[row]).map(|day| day.to_string()))
            }
            Values::Time(micros) => {
                let time = NaiveTime::MIN.overflowing_add_signed(chrono::TimeDelta::microseconds(micros[row]));
                Cell::Moment(micros[row], (time.1 == 0).then(|| time.0.to_string()))
            }
            Values::Timestamp(counts, unit) => Cell::Moment(counts[row], to_time(counts[row], *unit).map(show_time)),
            Values::List(ends, items) => Cell::List(items, span(ends)),
            Values::Map(ends, entries) => Cell::Map(entries, span(ends)),
            Values::Struct(members) => Cell::Struct(members),
        }
    }

    /// Adds the row to `out` as JSON.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        match self.cell(row) {
            Cell::Null => out.extend(b"null"),
            Cell::Bool(value) => write_scalar(&value, out),
            Cell::Int(value) | Cell::Moment(value, None) => write_scalar(&value, out),
            Cell::UInt(value) => write_scalar(&value, out),
            Cell::Float32(value) if value.is_finite() => write_scalar(&value, out),
            Cell::Float64(value) if value.is_finite() => write_scalar(&value, out),
            Cell::Float32(value) => write_scalar(non_finite(value.into()), out),
            Cell::Float64(value) => write_scalar(non_finite(value), out),
            Cell::Decimal(digits) => out.extend(digits.as_bytes()),
            Cell::String(text) => write_string(text, out),
            Cell::Moment(_, Some(text)) => write_string(&text, out),
            // Outside strings, a line break in JSON is only space.
            Cell::Json(text) => out.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r'))),
            Cell::Bytes(bytes) => write_scalar(&BASE64.encode(bytes), out),
            Cell::List(items, rows) => write_all(b"[]", rows, out, |row, out| items.write_json(row, out)),
            Cell::Map([keys, values], rows) => write_all(b"{}", rows, out, |row, out| {
                let name = String::from_utf8(keys.text(row).unwrap_or_default());
                write_scalar(&name.unwrap_or_else(|bytes| BASE64.encode(bytes.as_bytes())), out);
                out.push(b':');
                values.write_json(row, out);
            }),
            Cell::Struct(members) => write_all(b"{}", members, out, |member, out| {
                out.extend(member.label.as_bytes());
                member.view.write_json(row, out);
            }),
        }
    }

    /// The value as a key would hold it: text and bytes as they are, anything else as JSON.
    pub(crate) fn text(&self, row: usize) -> Option<Vec<u8>> {
        let mut json = Vec::new();
        match self.cell(row) {
            Cell::Null => return None,
            Cell::String(text) => return Some(text.into()),
            Cell::Bytes(bytes) => return Some(bytes.into()),
            Cell::Moment(_, Some(text)) => return Some(text.into()),
            _ => self.write_json(row, &mut json),
        }
        Some(json)
    }
}

fn non_finite(value: f64) -> &'static str {
    match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}

pub(crate) fn write_scalar<T: serde::Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a scalar always encodes, and a Vec takes every write");
}

/// A value that is itself JSON has a quote every few bytes, and serde_json makes two calls for each.
pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    let has_controls = text.bytes().fold(false, |found, byte| found | (byte < b' '));
    if has_controls {
        return write_scalar(text, out);
    }
    out.push(b'"');
    let mut end = out.len();
    out.resize(end + 2 * text.len(), b'\\');
    let room = out.as_mut_slice();
    for byte in text.bytes() {
        end += usize::from(matches!(byte, b'"' | b'\\'));
        room[end] = byte;
        end += 1;
    }
    out.truncate(end);
    out.push(b'"');
}

pub(crate) fn write_all<T>(
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}
