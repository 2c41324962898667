//! Brings the columns of a typed file to the chain's types. Only a declared type may round.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, ListArray, MapArray, StringArray, StructArray, UInt32Array,
    UnionArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Float64Type, Int64Type, TimeUnit, UnionFields};
use serde_json::Value;

use crate::cell::View;
use crate::json::Column;
use crate::time::number_unit;
use crate::types::{Field, FieldType, SECONDS, Unit, arrow_fields, is_json};

type Outcome = Result<ArrayRef, String>;

/// Matches `array`'s members to `fields` by name. Those left over are left out.
pub fn conform_struct(array: &StructArray, fields: &[Field]) -> Outcome {
    let mut unused: Vec<_> = array.fields().iter().map(|field| Some(field.name().as_str())).collect();
    let mut claim = |hint: usize, matches: &dyn Fn(&str) -> bool| {
        let fits = |place: &usize| unused.get(*place).copied().flatten().is_some_and(matches);
        std::iter::once(hint).chain(0..unused.len()).find(fits).inspect(|&place| unused[place] = None)
    };
    let exact: Vec<_> =
        fields.iter().enumerate().map(|(hint, field)| claim(hint, &|name| name == field.name)).collect();
    let loose = |(field, exact): (&Field, Option<usize>)| {
        exact.or_else(|| claim(0, &|name| name.eq_ignore_ascii_case(&field.name)))
    };
    let places: Vec<_> = fields.iter().zip(exact).map(loose).collect();

    if let Some(name) = unused.iter().flatten().find(|name| fields.iter().any(|field| field.name == **name)) {
        return Err(format!("it has two columns named `{name}`"));
    }

    let column = |(field, place): (&Field, Option<usize>)| {
        let column = match place {
            Some(place) => conform_member(&array.fields()[place], array.column(place), &field.kind),
            None => missing(field, array.len()),
        };
        column.map_err(|reason| format!("field `{}`: {reason}", field.name))
    };
    let columns = fields.iter().zip(places).map(column).collect::<Result<_, _>>()?;
    built(StructArray::try_new_with_length(arrow_fields(fields), columns, array.nulls().cloned(), array.len()))
}

/// Only an array's field tells JSON text from a string.
fn conform_member(own: &ArrowField, array: &ArrayRef, to: &FieldType) -> Outcome {
    if !is_json(own) || *to == FieldType::String {
        return conform(array, to);
    }
    let parsed = parse_each(array, to, Column::push_json)?;
    if *to != FieldType::Json || parsed.null_count() == array.null_count() {
        return Ok(parsed);
    }
    // The text `null` is a value of its own, as in Protobuf's `Value`.
    let texts = parsed.as_string::<i32>().iter().enumerate();
    Ok(Arc::new(texts.map(|(row, text)| array.is_valid(row).then(|| text.unwrap_or("null"))).collect::<StringArray>()))
}

fn parse_each(texts: &ArrayRef, to: &FieldType, push: fn(&mut Column, &[u8]) -> Result<(), String>) -> Outcome {
    let mut column = Column::new(to);
    for text in cast(texts, &DataType::Utf8)?.as_string::<i32>() {
        match text {
            Some(text) => push(&mut column, text.as_bytes())?,
            None => column.push_null(),
        }
    }
    column.finish()
}

fn missing(field: &Field, rows: usize) -> Outcome {
    let mut column = Column::new(&field.kind);
    match &field.default {
        Some(default) if column.push_json(default.as_bytes()).is_ok() => {
            take(&column.finish()?, &UInt32Array::from(vec![0; rows]), None).map_err(|error| error.to_string())
        }
        _ => Ok(new_null_array(&field.kind.arrow(), rows)),
    }
}

/// The column in another type, or why a value does not fit.
pub fn conform(array: &ArrayRef, to: &FieldType) -> Outcome {
    use FieldType::*;
    let target = to.arrow();
    if array.data_type() == &target && *to != Json {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&target, array.len()));
    }
    let array = &unpacked(array)?;
    match (&FieldType::of_arrow(array.data_type()), to) {
        (from, Json) => to_json(array, from),
        (_, Decimal(..)) if let DataType::Duration(unit) = array.data_type() => conform(&seconds(array, *unit)?, to),
        (Struct(_), Struct(fields)) => conform_struct(array.as_struct(), fields),
        (List(_), List(item)) => {
            let (own, ends, items, nulls) = plain_list(array)?.into_parts();
            built(ListArray::try_new(
                Arc::new(item.arrow_field("item")),
                ends,
                conform_member(&own, &items, item)?,
                nulls,
            ))
        }
        (Map(..), Map(key, value)) => {
            let map = array.as_map();
            let values = conform_member(&map.entries().fields()[1], map.values(), value)?;
            let columns = vec![conform(map.keys(), key)?, values];
            map_of(&target, map.offsets().clone(), columns, map.nulls().cloned())
        }
        // The count is in UTC whatever the zone, so only the label changes.
        (Timestamp(_), Timestamp(_)) => match array.data_type() {
            DataType::Timestamp(unit, _) => cast(&relabel(array, *unit)?, &target),
            _ => cast(array, &target),
        },
        (Int32 | Int64 | UInt64, Timestamp(unit)) => {
            let counts = cast(array, &DataType::Int64)?;
            counts
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .try_for_each(|count| number_unit(count, *unit).map(drop))?;
            let unit = match unit.unwrap_or(Unit::Millis) {
                Unit::Seconds => TimeUnit::Second,
                Unit::Millis => TimeUnit::Millisecond,
                Unit::Micros => TimeUnit::Microsecond,
                Unit::Nanos => TimeUnit::Nanosecond,
            };
            cast(&relabel(&counts, unit)?, &target)
        }
        (String | Float32 | Float64, Timestamp(_)) | (String, Date | Time) => parse_each(array, to, Column::push_text),
        (String, to) if to.is_number() => parse_each(array, to, Column::push_text),
        (from, Int32 | Int64 | UInt64 | Decimal(..)) if from.is_number() => {
            let converted = cast(array, &target)?;
            let may_round = matches!(from, Float32 | Float64 | Decimal(..));
            match may_round && &cast(&converted, array.data_type())? != array {
                true => Err(format!("it holds {from} values that do not fit {to} without rounding")),
                false => Ok(converted),
            }
        }
        (Float64, Float32) => {
            let overflows = |number: f64| number.is_finite() && (number as f32).is_infinite();
            match array.as_primitive::<Float64Type>().iter().flatten().find(|number| overflows(*number)) {
                Some(number) => Err(format!("it holds {number:e}, which does not fit {to}")),
                None => cast(array, &target),
            }
        }
        // Days, as Debezium has them. A number such as 20260131 is too large to be taken for them.
        (Int32, Date)
            if array
                .as_primitive::<arrow::datatypes::Int32Type>()
                .iter()
                .flatten()
                .all(|days| days.unsigned_abs() < 100_000) =>
        {
            cast(array, &target)
        }
        (Bool, Bool) => Ok(array.clone()),
        (from, Float32 | Float64) if from.is_number() => cast(array, &target),
        (String | Bytes, String | Bytes) | (Date, Date | Timestamp(_)) | (Time, Time) => cast(array, &target),
        (from, _) => Err(format!("it holds {from}, where the schema has {to}")),
    }
}

fn seconds(durations: &ArrayRef, unit: TimeUnit) -> Outcome {
    let nanos = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    let counts = cast(durations, &DataType::Int64)?;
    let seconds: Decimal128Array = counts.as_primitive::<Int64Type>().unary(|count| i128::from(count) * nanos);
    Ok(Arc::new(seconds.with_data_type(SECONDS.arrow())))
}

/// A dictionary's values, one for each row.
pub(crate) fn unpacked(array: &ArrayRef) -> Outcome {
    match array.data_type() {
        DataType::Dictionary(_, values) => cast(array, values),
        DataType::RunEndEncoded(_, values) => cast(array, values.data_type()),
        _ => Ok(array.clone()),
    }
}

pub(crate) fn plain_list(array: &ArrayRef) -> Result<ListArray, String> {
    use DataType::*;
    let plain = match array.data_type() {
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            cast(array, &List(item.clone()))?
        }
        _ => array.clone(),
    };
    plain.as_list_opt().cloned().ok_or_else(|| "the list has an unknown form".into())
}

/// Text and bytes as they are, and anything else as JSON.
pub fn to_bytes(array: &ArrayRef) -> Outcome {
    let mut own = FieldType::of_arrow(array.data_type());
    if matches!(own, FieldType::String | FieldType::Bytes | FieldType::Unknown) {
        return conform(array, &FieldType::Bytes);
    }
    own.settle();
    let plain = conform(array, &own)?;
    let view = View::of(&plain);
    Ok(Arc::new((0..plain.len()).map(|row| view.text(row)).collect::<BinaryArray>()))
}

fn to_json(array: &ArrayRef, own: &FieldType) -> Outcome {
    if let (Some(union), DataType::Union(members, _)) = (array.as_union_opt(), array.data_type()) {
        return union_to_json(union, members);
    }
    let plain = match own {
        FieldType::Json => return Err("its type is not supported".into()),
        // Our own type for a time has only microseconds.
        _ if array.data_type() == &DataType::Time64(TimeUnit::Nanosecond) => cast(array, &DataType::Utf8)?,
        FieldType::Time => conform(array, own)?,
        own => {
            let mut exact = own.clone();
            exact.loosen(|kind| *kind == FieldType::Time);
            conform(array, &exact)?
        }
    };
    let view = View::of(&plain);
    let text = |row| {
        let mut json = Vec::new();
        view.write_json(row, &mut json);
        plain.is_valid(row).then_some(json)
    };
    cast(&(Arc::new((0..plain.len()).map(text).collect::<BinaryArray>()) as ArrayRef), &DataType::Utf8)
}

/// Where two members look alike in JSON, a value is put under its member's name, as Avro's own JSON does.
fn union_to_json(union: &UnionArray, members: &UnionFields) -> Outcome {
    let look = |member: &ArrowField| match FieldType::of_arrow(member.data_type()) {
        FieldType::Unknown | FieldType::Bool | FieldType::List(_) => None,
        FieldType::Struct(_) | FieldType::Map(..) => Some('{'),
        kind => (!kind.is_number()).then_some('"'),
    };
    let mut encoded = Vec::new();
    for (id, member) in members.iter() {
        let is_alike = |(other_id, other): (i8, &FieldRef)| other_id != id && look(other) == look(member);
        let label = (look(member).is_some() && members.iter().any(is_alike)).then(|| Value::from(&**member.name()));
        encoded.push((id, label, conform(union.child(id), &FieldType::Json)?));
    }
    let text = |row| {
        let (_, label, texts) = encoded.iter().find(|(id, ..)| *id == union.type_id(row))?;
        let at = union.value_offset(row);
        let text = texts.is_valid(at).then(|| texts.as_string::<i32>().value(at))?;
        Some(label.as_ref().map_or_else(|| text.to_owned(), |label| format!("{{{label}:{text}}}")))
    };
    Ok(Arc::new((0..union.len()).map(text).collect::<StringArray>()))
}

pub(crate) fn map_of(
    target: &DataType,
    ends: arrow::buffer::OffsetBuffer<i32>,
    columns: Vec<ArrayRef>,
    nulls: Option<arrow::buffer::NullBuffer>,
) -> Outcome {
    let DataType::Map(entry, _) = target else { return Err("it is not a map".into()) };
    let DataType::Struct(pair) = entry.data_type() else { return Err("it is not a map".into()) };
    let entries = StructArray::try_new(pair.clone(), columns, None);
    built(entries.and_then(|entries| MapArray::try_new(entry.clone(), ends, entries, nulls, false)))
}

fn relabel(counts: &ArrayRef, unit: TimeUnit) -> Outcome {
    let data = counts.to_data().into_builder().data_type(DataType::Timestamp(unit, Some(crate::types::UTC.into())));
    data.build().map(make_array).map_err(|error| error.to_string())
}

/// Arrow's cast, which fails where it would give a null.
pub fn cast(array: &ArrayRef, to: &DataType) -> Outcome {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|error| error.to_string())
}

/// An array that Arrow has built, or its error as text.
pub fn built(array: Result<impl Array + 'static, arrow::error::ArrowError>) -> Outcome {
    array.map(|array| Arc::new(array) as ArrayRef).map_err(|error| error.to_string())
}
