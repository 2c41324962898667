//! Flink's functions of arrays, maps and rows.

use arrow::datatypes::{DataType, Field};
use hybrid_source::{Error, Result};

use super::cast::convert_value;
use super::rows::Takes::*;
use super::rows::{Flink, Row, flag, int, text, wrong_argument};
use super::scalar::Given;
use super::types::{common_of, map_of, parts_of};
use super::value::Value;

pub(super) fn all() -> Vec<Flink> {
    vec![
        Flink::new("array", &[Any], |given| Ok(list_of(common_of(&given.types)?)), array)
            .optional(1)
            .repeated()
            .seeing_nulls(),
        Flink::new("map_of", &[Any, Any], map_type, map_of_arguments).repeated().seeing_nulls(),
        Flink::new("row", &[Any], row_type, |row| Ok(Value::List((0..row.len()).map(|own| row.value(own)).collect())))
            .repeated()
            .seeing_nulls(),
        Flink::new("item", &[Any, Any], item_type, item),
        Flink::new("element", &[Any], first_item, only_item),
        Flink::new("cardinality", &[Any], int, |row| Ok(row.items(0).len().into())).checked_by(|given| {
            if let DataType::Map(..) = given.types[0] { Ok(()) } else { item_of(given, 0).map(drop) }
        }),
        Flink::new("array_contains", &[Any, Any], flag, contains)
            .seeing_nulls()
            .checked_by(|own| with_item(own).map(drop)),
        Flink::new("array_position", &[Any, Any], int, |row| Ok(position(row)?.map_or(0, |place| place + 1).into()))
            .checked_by(|given| with_item(given).map(drop)),
        Flink::new("array_append", &[Any, Any], with_item, |row| add(row, usize::MAX)).seeing_nulls(),
        Flink::new("array_prepend", &[Any, Any], with_item, |row| add(row, 0)).seeing_nulls(),
        Flink::new("array_remove", &[Any, Any], with_item, remove).seeing_nulls(),
        Flink::new("array_distinct", &[Same], arrays, |row| Ok(distinct(row.items(0)))),
        Flink::new("array_reverse", &[Same], arrays, |row| Ok(Value::List(row.items(0).into_iter().rev().collect()))),
        Flink::new("array_concat", &[Any], arrays, |row| concatenate(row).map(Value::List)).repeated(),
        Flink::new("array_union", &[Any, Any], arrays, |row| concatenate(row).map(distinct)),
        Flink::new("array_except", &[Same, Same], arrays, |row| Ok(among(row, false))),
        Flink::new("array_intersect", &[Same, Same], arrays, |row| Ok(among(row, true))),
        Flink::new("array_sort", &[Any, Flag, Flag], first_array, sort).optional(2),
        Flink::new("array_slice", &[Any, Whole, Whole], first_array, slice).optional(1),
        Flink::new("array_max", &[Any], first_item, |row| Ok(present(row).max_by(Value::compare).into())),
        Flink::new("array_min", &[Any], first_item, |row| Ok(present(row).min_by(Value::compare).into())),
        Flink::new("array_join", &[Any, Text, Text], text, join)
            .optional(1)
            .checked_by(|own| item_of(own, 0).map(drop)),
        Flink::new("map_keys", &[Any], |given| Ok(list_of(entry_of(given)?[0].clone())), |row| Ok(halves(row, 0))),
        Flink::new("map_values", &[Any], |given| Ok(list_of(entry_of(given)?[1].clone())), |row| Ok(halves(row, 1))),
        Flink::new("map_entries", &[Any], entries_type, |row| Ok(row.value(0))),
        Flink::new("map_from_arrays", &[Any, Any], |own| Ok(map_of(item_of(own, 0)?, item_of(own, 1)?)), zipped),
        Flink::new("map_union", &[Same], |given| entry_of(given).and_then(|_| common_of(&given.types)), united)
            .repeated(),
    ]
}

fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

fn item_of(given: &Given<'_>, place: usize) -> Result<DataType> {
    match &given.types[place] {
        DataType::List(item) => Ok(item.data_type().clone()),
        other => Err(wrong_argument(place, other, "an ARRAY")),
    }
}

fn entry_of(given: &Given<'_>) -> Result<Vec<DataType>> {
    let kind = &given.types[0];
    if let DataType::Map(..) = kind { Ok(parts_of(kind)) } else { Err(wrong_argument(0, kind, "a MAP")) }
}

fn first_item(given: &Given<'_>) -> Result<DataType> {
    item_of(given, 0)
}

fn first_array(given: &Given<'_>) -> Result<DataType> {
    item_of(given, 0).map(list_of)
}

fn arrays(given: &Given<'_>) -> Result<DataType> {
    item_of(given, 0).and_then(|_| common_of(&given.types))
}

/// An array that holds the second argument too.
fn with_item(given: &Given<'_>) -> Result<DataType> {
    common_of([&item_of(given, 0)?, &given.types[1]]).map(list_of)
}

fn map_type(given: &Given<'_>) -> Result<DataType> {
    if given.types.len() % 2 == 1 {
        return Err(Error::config("a MAP takes keys and values in turn"));
    }
    Ok(map_of(common_of(given.types.iter().step_by(2))?, common_of(given.types[1..].iter().step_by(2))?))
}

fn row_type(given: &Given<'_>) -> Result<DataType> {
    let field = |(place, kind): (usize, &DataType)| Field::new(format!("EXPR${place}"), kind.clone(), true);
    Ok(DataType::Struct(given.types.iter().enumerate().map(field).collect()))
}

fn entries_type(given: &Given<'_>) -> Result<DataType> {
    let fields = ["key", "value"].into_iter().zip(entry_of(given)?).map(|(name, kind)| Field::new(name, kind, true));
    Ok(list_of(DataType::Struct(fields.collect())))
}

fn item_type(given: &Given<'_>) -> Result<DataType> {
    match (&given.types[0], &given.types[1]) {
        (DataType::Map(..), key) => {
            common_of([&entry_of(given)?[0], key]).and_then(|_| Ok(entry_of(given)?[1].clone()))
        }
        (DataType::Struct(fields), _) if let Some((_, field)) = given.text(1).and_then(|name| fields.find(name)) => {
            Ok(super::value::plain(field.data_type()))
        }
        (DataType::List(_), place) if !place.is_integer() => Err(wrong_argument(1, place, "a whole number")),
        _ => item_of(given, 0),
    }
}

fn converted<'a>(row: &Row<'a>, place: usize, to: &DataType) -> Result<Value<'a>> {
    convert_value(row.value(place), row.kind(place), to)
}

fn items_of(value: Value<'_>) -> Vec<Value<'_>> {
    if let Value::List(items) = value { items } else { Vec::new() }
}

fn array<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let item = &parts_of(row.result)[0];
    (0..row.len()).map(|place| converted(row, place, item)).collect::<Result<_>>().map(Value::List)
}

/// Of entries with one key, the last counts.
pub(super) fn map<'a>(mut entries: Vec<(Value<'a>, Value<'a>)>) -> Result<Value<'a>> {
    if entries.iter().any(|(key, _)| key.is_null()) {
        return Err(Error::data("a key of a MAP is null"));
    }
    entries.reverse();
    let is_first = firsts(&entries.iter().map(|(key, _)| key).collect::<Vec<_>>());
    let kept = entries.into_iter().zip(is_first).filter(|(_, is_first)| *is_first).rev();
    Ok(Value::List(kept.map(|((key, value), _)| Value::List(vec![key, value])).collect()))
}

fn map_of_arguments<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let types = parts_of(row.result);
    let entry = |place| Ok((converted(row, place, &types[0])?, converted(row, place + 1, &types[1])?));
    map((0..row.len()).step_by(2).map(entry).collect::<Result<_>>()?)
}

fn zipped<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (keys, values) = (row.items(0), row.items(1));
    if keys.len() != values.len() {
        return Err(Error::data(format!("there are {} keys and {} values", keys.len(), values.len())));
    }
    map(keys.into_iter().zip(values).collect())
}

fn entries<'a>(row: &Row<'a>, place: usize) -> impl DoubleEndedIterator<Item = (Value<'a>, Value<'a>)> + use<'a> {
    row.items(place).into_iter().filter_map(|entry| <[_; 2]>::try_from(items_of(entry)).ok()).map(Into::into)
}

fn united<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    map((0..row.len()).flat_map(|place| entries(row, place)).collect())
}

fn halves<'a>(row: &Row<'a>, half: usize) -> Value<'a> {
    Value::List(entries(row, 0).map(|(key, value)| if half == 0 { key } else { value }).collect())
}

fn item<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let place = match row.kind(0) {
        DataType::Map(..) => {
            let wanted = converted(row, 1, &parts_of(row.kind(0))[0])?;
            return Ok(entries(row, 0).rfind(|(key, _)| *key == wanted).map(|(_, value)| value).into());
        }
        DataType::Struct(fields) => fields.find(row.text(1)).map(|(place, _)| place),
        _ => usize::try_from(row.whole(1)).ok().and_then(|place| place.checked_sub(1)),
    };
    Ok(place.and_then(|place| row.items(0).into_iter().nth(place)).into())
}

fn only_item<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let mut items = row.items(0);
    if items.len() > 1 { Err(Error::data("the array has more than one item")) } else { Ok(items.pop().into()) }
}

/// The first argument's items and the second argument, in one type.
fn with_value<'a>(row: &Row<'a>) -> Result<(Vec<Value<'a>>, Value<'a>)> {
    let item = common_of([&parts_of(row.kind(0))[0], row.kind(1)])?;
    Ok((items_of(converted(row, 0, &list_of(item.clone()))?), converted(row, 1, &item)?))
}

fn position(row: &Row<'_>) -> Result<Option<usize>> {
    with_value(row).map(|(items, value)| items.iter().position(|item| *item == value))
}

fn contains<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    Ok(if row.is_null(0) { Value::Null } else { position(row)?.is_some().into() })
}

fn add<'a>(row: &Row<'a>, place: usize) -> Result<Value<'a>> {
    let (mut items, value) = with_value(row)?;
    items.insert(place.min(items.len()), value);
    Ok((!row.is_null(0)).then_some(items).into())
}

fn remove<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (mut items, value) = with_value(row)?;
    items.retain(|item| *item != value);
    Ok((!row.is_null(0)).then_some(items).into())
}

pub(super) fn concatenate<'a>(row: &Row<'a>) -> Result<Vec<Value<'a>>> {
    let arrays: Vec<_> = (0..row.len()).map(|place| converted(row, place, row.result)).collect::<Result<_>>()?;
    Ok(arrays.into_iter().flat_map(items_of).collect())
}

/// Whether each is the first with its value.
fn firsts(values: &[&Value<'_>]) -> Vec<bool> {
    let (mut places, mut is_first) = (Vec::from_iter(0..values.len()), vec![false; values.len()]);
    places.sort_by(|&a, &b| values[a].compare(values[b]));
    places.chunk_by(|&a, &b| values[a].compare(values[b]).is_eq()).for_each(|equal| is_first[equal[0]] = true);
    is_first
}

fn distinct(items: Vec<Value<'_>>) -> Value<'_> {
    let is_first = firsts(&items.iter().collect::<Vec<_>>());
    Value::List(items.into_iter().zip(is_first).filter(|(_, is_first)| *is_first).map(|(item, _)| item).collect())
}

fn among<'a>(row: &Row<'a>, is_among: bool) -> Value<'a> {
    let (mut items, mut others) = (row.items(0), row.items(1));
    others.sort_by(Value::compare);
    items.retain(|item| others.binary_search_by(|other| other.compare(item)).is_ok() == is_among);
    distinct(items)
}

fn present<'a>(row: &Row<'a>) -> impl Iterator<Item = Value<'a>> + use<'a> {
    row.items(0).into_iter().filter(|item| !item.is_null())
}

fn sort<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (mut items, rises) = (present(row).collect::<Vec<_>>(), row.flag_or(1, true));
    items.sort_by(|a, b| if rises { a.compare(b) } else { b.compare(a) });
    let nulls = vec![Value::Null; row.items(0).len() - items.len()];
    Ok(if row.flag_or(2, rises) { [nulls, items] } else { [items, nulls] }.concat().into())
}

/// Both ends are included. One below 0 counts from the end, and 0 stands for 1.
fn slice<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let items = row.items(0);
    let place = |given: i64| if given < 0 { given + items.len() as i64 + 1 } else { given };
    let (start, end) = (place(row.whole(1)).max(1), place(row.whole_or(2, i64::MAX)));
    let end = if end == 0 { 1 } else { end.max(0) };
    Ok(Value::List(items.iter().take(end as usize).skip(start as usize - 1).cloned().collect()))
}

fn join<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let texts = items_of(converted(row, 0, &list_of(DataType::Utf8))?);
    let parts = texts.iter().filter_map(|item| match item {
        Value::Text(text) => Some(&**text),
        _ => (row.len() == 3).then(|| row.text(2)),
    });
    Ok(parts.collect::<Vec<_>>().join(row.text(1)).into())
}
