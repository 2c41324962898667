//! Rows as the user's own types.

use arrow::array::{Array, AsArray};
use hybrid_source::{Error, Result};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use crate::Records;
use crate::cell::{Cell, View};

/// One record, with its value as a `T`.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record<T> {
    /// Its topic, if that is known.
    pub topic: Option<String>,
    /// Its partition, if that is known.
    pub partition: Option<i32>,
    /// Its offset, if that is known.
    pub offset: Option<i64>,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<T>,
    /// Its headers, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Records {
    /// The records, with each value deserialized: from its columns if decoded, or else from its bytes as JSON.
    ///
    /// A timestamp or date field gives text to a `String` or a chrono type, and its count to an integer.
    pub fn records<T: DeserializeOwned>(&self) -> Result<Vec<Record<T>>> {
        let view = View::of(self.values());
        self.rows(|row| match view.cell(row) {
            Cell::Bytes(bytes) => serde_json::from_slice(bytes),
            _ => T::deserialize(At(&view, row)),
        })
    }

    /// The records, with each value as bytes. A decoded value is given as JSON.
    pub fn byte_records(&self) -> Result<Vec<Record<Vec<u8>>>> {
        let view = View::of(self.values());
        self.rows(|row| Ok(view.text(row).unwrap_or_default()))
    }

    fn rows<T>(&self, value: impl Fn(usize) -> serde_json::Result<T>) -> Result<Vec<Record<T>>> {
        let (topics, partitions, keys, headers) = (self.topics(), self.partitions(), self.keys(), self.headers());
        let entries = headers.values().as_struct();
        let (names, values) = (entries.column(0).as_string::<i32>(), entries.column(1).as_binary::<i32>());
        let header = |at: i32| {
            let at = at as usize;
            (names.value(at).to_owned(), values.is_valid(at).then(|| values.value(at).to_vec()))
        };
        let record = |row: usize| {
            let ends = &headers.value_offsets()[row..];
            let mut record = Record {
                topic: topics.is_valid(row).then(|| topics.value(row).to_owned()),
                partition: partitions.is_valid(row).then(|| partitions.value(row)),
                offset: self.offset(row),
                timestamp: self.timestamp(row),
                key: keys.is_valid(row).then(|| keys.value(row).to_vec()),
                value: None,
                headers: (ends[0]..ends[1]).filter(|_| headers.is_valid(row)).map(header).collect(),
            };
            record.value = self.values().is_valid(row).then(|| value(row)).transpose().map_err(|error| {
                let place = match (record.partition, record.offset) {
                    (Some(partition), Some(offset)) => {
                        format!("{}/{partition} offset {offset}", record.topic.as_deref().unwrap_or_default())
                    }
                    _ => format!("row {} of the batch", row + 1),
                };
                Error::data(format!("{place}: the value is not a `{}`: {error}", std::any::type_name::<T>()))
            })?;
            Ok(record)
        };
        (0..self.len()).map(record).collect()
    }
}

#[derive(Clone, Copy)]
struct At<'v, 'a>(&'v View<'a>, usize);

impl<'a> IntoDeserializer<'a, serde_json::Error> for At<'_, 'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! counts {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
            match self.0.cell(self.1) {
                Cell::Moment(count, _) => visitor.visit_i64(count),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

/// These hold whole numbers that JSON's own types would round.
macro_rules! wide {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
            match self.0.cell(self.1) {
                Cell::Decimal(digits) => {
                    let mut json = serde_json::Deserializer::from_reader(digits.as_bytes());
                    json.$method(visitor).and_then(|number| json.end().map(|()| number))
                }
                _ => self.deserialize_i64(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for At<'_, 'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0.cell(self.1) {
            Cell::Null => visitor.visit_unit(),
            Cell::Bool(value) => visitor.visit_bool(value),
            Cell::Int(value) | Cell::Moment(value, None) => visitor.visit_i64(value),
            Cell::UInt(value) => visitor.visit_u64(value),
            Cell::Float32(value) => visitor.visit_f32(value),
            Cell::Float64(value) => visitor.visit_f64(value),
            Cell::Decimal(digits) => serde_json::Deserializer::from_reader(digits.as_bytes()).deserialize_any(visitor),
            Cell::String(text) => visitor.visit_borrowed_str(text),
            Cell::Moment(_, Some(text)) => visitor.visit_string(text),
            Cell::Json(text) => serde_json::Deserializer::from_str(text).deserialize_any(visitor),
            Cell::Bytes(bytes) => visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied())),
            Cell::List(items, rows) => visitor.visit_seq(SeqDeserializer::new(rows.map(|row| At(items, row)))),
            Cell::Map([keys, values], rows) => {
                visitor.visit_map(MapDeserializer::new(rows.map(|row| (At(keys, row), At(values, row)))))
            }
            Cell::Struct(members) => visitor
                .visit_map(MapDeserializer::new(members.iter().map(|member| (member.name, At(&member.view, self.1))))),
        }
    }

    /// Null fields are left out, as in the message, so that serde's defaults apply and its errors name the field.
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        let Cell::Struct(members) = self.0.cell(self.1) else { return self.deserialize_any(visitor) };
        let present = members.iter().filter(|member| !member.view.is_null(self.1));
        visitor.visit_map(MapDeserializer::new(present.map(|member| (member.name, At(&member.view, self.1)))))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if self.0.is_null(self.1) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> serde_json::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        let mut json = Vec::new();
        self.0.write_json(self.1, &mut json);
        let mut value: serde_json::Value = serde_json::from_slice(&json)?;
        // A column for each variant leaves all but one null.
        value.as_object_mut().into_iter().for_each(|variants| variants.retain(|_, content| !content.is_null()));
        value.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0.cell(self.1) {
            Cell::Decimal(digits) => visitor.visit_string(digits),
            Cell::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            _ => self.deserialize_any(visitor),
        }
    }

    counts!(deserialize_i32 deserialize_i64 deserialize_u32 deserialize_u64);
    wide!(deserialize_i128 deserialize_u128);

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 u8 u16 f32 f64 char str bytes byte_buf unit unit_struct seq tuple tuple_struct map
        identifier ignored_any
    }
}
