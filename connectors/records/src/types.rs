//! The types that a decoded value's fields can have, and their Arrow forms.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::limits::{BATCH_BYTES, BATCH_CELLS, BATCH_ROWS};

/// The zone of every timestamp column.
pub const UTC: &str = "UTC";
const EXTENSION_KEY: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";
/// An object with more keys than this is data keyed by name, not a record.
pub const MOST_FIELDS: usize = 4096;
/// A duration. Its count alone would lose the unit, which may differ from file to file.
pub(crate) const SECONDS: FieldType = FieldType::Decimal(28, 9);

/// Stored in checkpoints by position: add variants only at the end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FieldType {
    /// Only nulls were seen. It settles as `Json`, which can hold whatever comes later.
    Unknown,
    /// Any JSON value, kept as its text.
    Json,
    /// True or false.
    Bool,
    /// A signed number of 32 bits.
    Int32,
    /// A signed number of 64 bits.
    Int64,
    /// An unsigned number of 64 bits.
    UInt64,
    /// A float of 32 bits.
    Float32,
    /// A float of 64 bits.
    Float64,
    /// A decimal of this precision and scale.
    Decimal(u8, i8),
    /// UTF-8 text.
    String,
    /// Any bytes.
    Bytes,
    /// A day.
    Date,
    /// A time of day.
    Time,
    /// The unit is that of plain numbers in text. Without one they must look like milliseconds.
    Timestamp(Option<Unit>),
    /// A list of this type.
    List(Box<FieldType>),
    /// A map with these keys and values.
    Map(Box<FieldType>, Box<FieldType>),
    /// An object with these fields.
    Struct(Vec<Field>),
    /// Whole numbers were seen that a float would round. It settles as `Int64`.
    LongInt,
}

/// What a number counts, where it stands for a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Seconds.
    Seconds,
    /// Milliseconds.
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

/// One field of a value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: FieldType,
    /// An Avro default as JSON, for files and messages that lack the field.
    pub(crate) default: Option<String>,
}

impl Field {
    /// A field with no default.
    pub fn new(name: impl Into<String>, kind: FieldType) -> Self {
        Self { name: name.into(), kind, default: None }
    }

    /// The field that holds an Arrow field's values.
    pub fn of_arrow(field: &ArrowField) -> Self {
        Self::new(field.name(), if is_json(field) { FieldType::Json } else { FieldType::of_arrow(field.data_type()) })
    }
}

/// The size of a batch of text, so that its cells stay few however many of them the text leaves out.
#[derive(Debug, Clone, Copy)]
pub struct BatchSize {
    /// The most rows.
    pub rows: usize,
    /// The most bytes of text.
    pub bytes: usize,
}

impl BatchSize {
    /// That for rows of these fields.
    pub fn of(fields: &[Field]) -> Self {
        let width = fields.iter().map(|field| field.kind.width()).sum::<usize>().max(1);
        let item_width = fields.iter().map(|field| field.kind.item_width()).max().unwrap_or(0).max(1);
        // The shortest item is `{},`.
        let bytes = (3 * BATCH_CELLS / item_width).clamp(1, BATCH_BYTES);
        Self { rows: (BATCH_CELLS / width).clamp(1, BATCH_ROWS), bytes }
    }
}

pub(crate) fn is_json(field: &ArrowField) -> bool {
    field.extension_type_name() == Some(JSON_EXTENSION)
}

/// The fields as Arrow has them.
pub fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(|field| field.kind.arrow_field(&field.name)).collect()
}

/// Adds `other`'s fields to `fields`, widening those of the same name.
pub fn merge_fields(fields: &mut Vec<Field>, other: Vec<Field>) {
    let same_names = fields.len() == other.len() && fields.iter().zip(&other).all(|(a, b)| a.name == b.name);
    // A few fields are found sooner by a search than a map of all is built.
    let mut places: Option<HashMap<String, usize>> = (!same_names && other.len() > 32)
        .then(|| fields.iter().enumerate().map(|(place, field)| (field.name.clone(), place)).collect());
    for (index, field) in other.into_iter().enumerate() {
        let place = match &places {
            _ if same_names => Some(index),
            Some(places) => places.get(&field.name).copied(),
            None => fields.iter().position(|known| known.name == field.name),
        };
        match place {
            Some(place) => {
                let known = &mut fields[place];
                known.kind = std::mem::replace(&mut known.kind, FieldType::Unknown).merge(field.kind);
                known.default = field.default.or(known.default.take());
            }
            None => {
                places.as_mut().and_then(|places| places.insert(field.name.clone(), fields.len()));
                fields.push(field);
            }
        }
    }
}

impl FieldType {
    /// An Arrow field of this type.
    pub fn arrow_field(&self, name: &str) -> ArrowField {
        let field = ArrowField::new(name, self.arrow(), true);
        match self {
            Self::Json | Self::Unknown => {
                field.with_metadata(HashMap::from([(EXTENSION_KEY.to_owned(), JSON_EXTENSION.to_owned())]))
            }
            _ => field,
        }
    }

    /// The Arrow type of its columns.
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Unknown | Self::Json | Self::String => DataType::Utf8,
            Self::Bool => DataType::Boolean,
            Self::Int32 => DataType::Int32,
            Self::Int64 | Self::LongInt => DataType::Int64,
            Self::UInt64 => DataType::UInt64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal(digits @ ..=38, scale) => DataType::Decimal128(*digits, *scale),
            Self::Decimal(digits, scale) => DataType::Decimal256(*digits, *scale),
            Self::Bytes => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp(unit) => DataType::Timestamp(stored_unit(*unit), Some(UTC.into())),
            Self::List(item) => DataType::List(Arc::new(item.arrow_field("item"))),
            Self::Map(key, value) => {
                let entry = vec![key.arrow_field("key").with_nullable(false), value.arrow_field("value")];
                DataType::Map(Arc::new(ArrowField::new_struct("entries", entry, false)), false)
            }
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        }
    }

    /// The narrowest type that holds every value of `data_type`.
    pub fn of_arrow(data_type: &DataType) -> Self {
        use DataType as D;
        let of = |field: &ArrowField| Box::new(Field::of_arrow(field).kind);
        match data_type {
            D::Null => Self::Unknown,
            D::Boolean => Self::Bool,
            D::Int8 | D::Int16 | D::Int32 | D::UInt8 | D::UInt16 => Self::Int32,
            D::Int64 | D::UInt32 => Self::Int64,
            D::Duration(_) => SECONDS,
            D::UInt64 => Self::UInt64,
            D::Float16 | D::Float32 => Self::Float32,
            D::Float64 => Self::Float64,
            D::Decimal32(p, s) | D::Decimal64(p, s) | D::Decimal128(p, s) | D::Decimal256(p, s) => {
                Self::Decimal(*p, *s)
            }
            D::Utf8 | D::LargeUtf8 | D::Utf8View | D::Interval(_) => Self::String,
            D::Binary | D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_) => Self::Bytes,
            D::Date32 | D::Date64 => Self::Date,
            D::Time32(_) | D::Time64(_) => Self::Time,
            D::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _) => Self::Timestamp(Some(Unit::Millis)),
            D::Timestamp(TimeUnit::Microsecond, _) => Self::Timestamp(None),
            D::Timestamp(TimeUnit::Nanosecond, _) => Self::Timestamp(Some(Unit::Nanos)),
            D::List(item) | D::LargeList(item) | D::FixedSizeList(item, _) => Self::List(of(item)),
            D::ListView(item) | D::LargeListView(item) => Self::List(of(item)),
            D::Map(entry, _) => match entry.data_type() {
                D::Struct(pair) if pair.len() == 2 => Self::Map(of(&pair[0]), of(&pair[1])),
                _ => Self::Json,
            },
            D::Struct(fields) => Self::Struct(fields.iter().map(|field| Field::of_arrow(field)).collect()),
            D::Dictionary(_, value) => Self::of_arrow(value),
            D::RunEndEncoded(_, value) => *of(value),
            D::Union(..) => Self::Json,
        }
    }

    /// The narrowest type that may hold the values of both. Whether a float holds an integer depends on the value.
    pub fn merge(self, other: Self) -> Self {
        use FieldType::*;
        match (self, other) {
            (Unknown, kind) | (kind, Unknown) => kind,
            (Struct(mut fields), Struct(other)) => {
                merge_fields(&mut fields, other);
                if fields.len() > MOST_FIELDS { Json } else { Struct(fields) }
            }
            (List(a), List(b)) => List(Box::new(a.merge(*b))),
            (Map(a, x), Map(b, y)) => match a.merge(*b) {
                Json => Json,
                key => Map(Box::new(key), Box::new(x.merge(*y))),
            },
            (a, b) if a == b => a,
            (LongInt, Float32 | Float64) | (Float32 | Float64, LongInt) => Json,
            (LongInt, Int32 | Int64) | (Int32 | Int64, LongInt) => LongInt,
            (LongInt, kind) | (kind, LongInt) => kind.merge(Int64),
            (Int32 | Int64, Int32 | Int64) => Int64,
            (Int32 | Int64 | UInt64, Int32 | Int64 | UInt64) => Decimal(20, 0),
            (Decimal(p, s), Decimal(q, t)) => {
                let whole = (i16::from(p) - i16::from(s)).max(i16::from(q) - i16::from(t));
                match whole + i16::from(s.max(t)) {
                    digits @ ..=76 => Decimal(digits.max(1) as u8, s.max(t)),
                    _ => Json,
                }
            }
            (kind @ Decimal(..), Int32 | Int64 | UInt64) | (Int32 | Int64 | UInt64, kind @ Decimal(..)) => {
                kind.merge(Decimal(20, 0))
            }
            (Decimal(..), _) | (_, Decimal(..)) => Json,
            (a, b) if a.is_number() && b.is_number() => Float64,
            (Timestamp(a), Timestamp(b)) => Timestamp(if stored_unit(a) >= stored_unit(b) { a } else { b }),
            _ => Json,
        }
    }

    /// Whether it is a whole number, a float or a decimal.
    pub fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Self::Float32 | Self::Float64 | Self::Decimal(..))
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(self, Self::Int32 | Self::Int64 | Self::UInt64 | Self::LongInt)
    }

    /// The cells that one value takes even when it is null. The items of a list are not counted.
    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Struct(fields) => 1 + fields.iter().map(|field| field.kind.width()).sum::<usize>(),
            _ => 1,
        }
    }

    /// The greatest width of an item in any of its lists and maps, or 0 if it has none.
    pub(crate) fn item_width(&self) -> usize {
        match self {
            Self::Struct(fields) => fields.iter().map(|field| field.kind.item_width()).max().unwrap_or(0),
            Self::List(item) | Self::Map(_, item) => item.width().max(item.item_width()),
            _ => 0,
        }
    }

    pub(crate) fn has_decimal(&self) -> bool {
        match self {
            Self::Struct(fields) => fields.iter().any(|field| field.kind.has_decimal()),
            Self::List(item) | Self::Map(_, item) => item.has_decimal(),
            kind => matches!(kind, Self::Decimal(..)),
        }
    }

    /// Turns each type that `is_it` picks, at any depth, into `json`.
    pub(crate) fn loosen(&mut self, is_it: fn(&Self) -> bool) {
        match self {
            _ if is_it(self) => *self = Self::Json,
            Self::Struct(fields) => fields.iter_mut().for_each(|field| field.kind.loosen(is_it)),
            Self::List(item) | Self::Map(_, item) => item.loosen(is_it),
            _ => {}
        }
    }

    /// Replaces what inference left open.
    pub(crate) fn settle(&mut self) {
        match self {
            Self::Unknown => *self = Self::Json,
            Self::LongInt => *self = Self::Int64,
            Self::Struct(fields) if fields.is_empty() || fields.len() > MOST_FIELDS => *self = Self::Json,
            Self::Struct(fields) => fields.iter_mut().for_each(|field| field.kind.settle()),
            Self::List(item) | Self::Map(_, item) => item.settle(),
            _ => {}
        }
    }
}

pub(crate) fn stored_unit(unit: Option<Unit>) -> TimeUnit {
    match unit {
        Some(Unit::Seconds | Unit::Millis) => TimeUnit::Millisecond,
        Some(Unit::Micros) | None => TimeUnit::Microsecond,
        Some(Unit::Nanos) => TimeUnit::Nanosecond,
    }
}
