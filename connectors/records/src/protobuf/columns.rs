//! Protobuf messages as columns.
//!
//! | A field | Its column |
//! |---|---|
//! | Is not set | Null if the schema can tell that, and else its default |
//! | Is an enum | The name, or the digits of a number that has none |
//! | Is a `Timestamp`, or Confluent's `Decimal` | A timestamp or a decimal |
//! | Is a message inside itself, or a `Struct` | Protobuf's own JSON |

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field as ArrowField, i256};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, SerializeOptions, Value,
};

use crate::conform::{built, cast, map_of};
use crate::limits::MOST_NESTING;
use crate::types::{Field, FieldType, UTC};

pub(crate) const TIMESTAMP: &str = "google.protobuf.Timestamp";
pub(crate) const DECIMAL: &str = "confluent.type.Decimal";
pub(crate) const ANY_VALUE: &str = "google.protobuf.Value";
const FREE_FORM: [&str; 3] = ["google.protobuf.Struct", ANY_VALUE, "google.protobuf.ListValue"];
/// With each use of a message written out.
const MOST_FIELDS: usize = 16_384;

type Cells<'a> = [Option<Cow<'a, Value>>];
type Outcome = Result<ArrayRef, String>;

/// Decodes the messages of one type.
pub(crate) struct Decoder {
    descriptor: MessageDescriptor,
    fields: Vec<Field>,
    /// A field that the schema lacks would be lost, unless the user wants only the declared ones.
    allows_unknown_fields: bool,
    /// The cells that a message takes, and those that an item of its lists may.
    widths: (usize, usize),
    pushed: Vec<Value>,
}

impl Decoder {
    pub(crate) fn new(descriptor: MessageDescriptor, allows_unknown_fields: bool) -> Result<Self, String> {
        let whole = FieldType::Struct(fields_of(&descriptor, &mut Vec::new(), &mut 0)?);
        let widths = (whole.width(), whole.item_width());
        let FieldType::Struct(fields) = whole else { unreachable!("it was made a struct") };
        Ok(Self { descriptor, fields, allows_unknown_fields, widths, pushed: Vec::new() })
    }

    pub(crate) fn name(&self) -> &str {
        self.descriptor.full_name()
    }

    pub(crate) fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    /// Gives about how many bytes its columns will take.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Result<u64, String> {
        let message = DynamicMessage::decode(self.descriptor.clone(), bytes)
            .map_err(|error| format!("not a valid `{}`: {error}", self.descriptor.full_name()))?;
        let message = Value::Message(message);
        let cells = self.widths.0 + self.check(&message)? * self.widths.1;
        self.pushed.push(message);
        Ok(8 * cells as u64 + bytes.len() as u64)
    }

    /// Refuses what the columns would lose, and counts the messages in its lists and maps.
    fn check(&self, value: &Value) -> Result<usize, String> {
        let among = |item: &Value| Ok(usize::from(item.as_message().is_some()) + self.check(item)?);
        match value {
            Value::List(items) => items.iter().map(among).sum(),
            Value::Map(entries) => entries.values().map(among).sum(),
            Value::Message(message) => {
                let unknown = message.unknown_fields().map(|field| field.number());
                let number = unknown.chain(message.extensions().map(|(field, _)| field.number())).next();
                if let Some(number) = number.filter(|_| !self.allows_unknown_fields) {
                    let name = message.descriptor();
                    return Err(format!("it has a field number {number}, which `{}` lacks", name.full_name()));
                }
                let lacks = |field: &FieldDescriptor| field.is_required() && !message.has_field(field);
                if let Some(field) = message.descriptor().fields().find(lacks) {
                    return Err(format!("it lacks the required field `{}`", field.full_name()));
                }
                if message.descriptor().full_name() == ANY_VALUE && message.fields().next().is_none() {
                    return Err(format!("it has a `{ANY_VALUE}` of no kind, which is not valid"));
                }
                message.fields().map(|(_, value)| self.check(value)).sum()
            }
            _ => Ok(0),
        }
    }

    pub(crate) fn forget(&mut self) {
        self.pushed.clear();
    }

    /// Takes the messages that were pushed.
    pub(crate) fn finish(&mut self) -> Result<StructArray, String> {
        let pushed = std::mem::take(&mut self.pushed);
        let cells = Vec::from_iter(pushed.iter().map(|message| Some(Cow::Borrowed(message))));
        Ok(messages(&cells, &self.descriptor, &self.fields)?.as_struct().clone())
    }
}

/// `outer` are the messages that it is inside of.
fn fields_of(
    message: &MessageDescriptor,
    outer: &mut Vec<MessageDescriptor>,
    count: &mut usize,
) -> Result<Vec<Field>, String> {
    *count += message.fields().len();
    if *count > MOST_FIELDS || outer.len() > MOST_NESTING {
        return Err(format!("its schema is past the limit of {MOST_FIELDS} fields in {MOST_NESTING} levels"));
    }
    outer.push(message.clone());
    let mut fields = Vec::new();
    for field in message.fields() {
        let kind = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let key = type_of(&entry.map_entry_key_field().kind(), outer, count)?;
                FieldType::Map(Box::new(key), Box::new(type_of(&entry.map_entry_value_field().kind(), outer, count)?))
            }
            item if field.is_list() => FieldType::List(Box::new(type_of(&item, outer, count)?)),
            kind => type_of(&kind, outer, count)?,
        };
        fields.push(Field::new(field.name(), kind));
    }
    outer.pop();
    Ok(fields)
}

fn type_of(kind: &Kind, outer: &mut Vec<MessageDescriptor>, count: &mut usize) -> Result<FieldType, String> {
    Ok(match kind {
        Kind::Double => FieldType::Float64,
        Kind::Float => FieldType::Float32,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => FieldType::Int32,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => FieldType::Int64,
        Kind::Uint64 | Kind::Fixed64 => FieldType::UInt64,
        Kind::Bool => FieldType::Bool,
        Kind::String | Kind::Enum(_) => FieldType::String,
        Kind::Bytes => FieldType::Bytes,
        Kind::Message(inner) => match inner.full_name() {
            TIMESTAMP => FieldType::Timestamp(None),
            // Each value has a scale of its own, so the column widens as they come.
            DECIMAL => FieldType::Decimal(29, 0),
            name if FREE_FORM.contains(&name) || outer.contains(inner) || inner.fields().len() == 0 => FieldType::Json,
            _ => FieldType::Struct(fields_of(inner, outer, count)?),
        },
    })
}

fn each<'a, T>(cells: &'a Cells<'_>, get: impl Fn(&'a Value) -> Option<T>) -> impl Iterator<Item = Option<T>> {
    cells.iter().map(move |cell| get(cell.as_deref()?))
}

fn nulls(cells: &Cells<'_>) -> Option<NullBuffer> {
    cells.iter().any(Option::is_none).then(|| cells.iter().map(Option::is_some).collect())
}

/// A time or a decimal may need a wider type than the schema shows.
fn arrow_field(name: &str, kind: &FieldType, column: &ArrayRef) -> ArrowField {
    kind.arrow_field(name).with_data_type(column.data_type().clone())
}

fn messages(cells: &Cells<'_>, descriptor: &MessageDescriptor, fields: &[Field]) -> Outcome {
    let (mut own, mut columns) = (Vec::new(), Vec::new());
    for (described, field) in descriptor.fields().zip(fields) {
        let is_optional = described.supports_presence();
        let members = Vec::from_iter(each(cells, |value| {
            let message = value.as_message()?;
            (!is_optional || message.has_field(&described)).then(|| message.get_field(&described))
        }));
        let column = column(&members, &described.kind(), &field.kind)
            .map_err(|reason| format!("its field `{}`: {reason}", field.name))?;
        own.push(arrow_field(&field.name, &field.kind, &column));
        columns.push(column);
    }
    built(StructArray::try_new_with_length(own.into(), columns, nulls(cells), cells.len()))
}

fn column(cells: &Cells<'_>, kind: &Kind, to: &FieldType) -> Outcome {
    Ok(match (to, kind) {
        (FieldType::List(item), _) => {
            let lists = || each(cells, Value::as_list).map(Option::unwrap_or_default);
            let items = Vec::from_iter(lists().flatten().map(|item| Some(Cow::Borrowed(item))));
            let (items, ends) = (column(&items, kind, item)?, OffsetBuffer::from_lengths(lists().map(<[_]>::len)));
            built(ListArray::try_new(arrow_field("item", item, &items).into(), ends, items, nulls(cells)))?
        }
        (FieldType::Map(key, value), Kind::Message(entry)) => maps(cells, entry, key, value)?,
        (FieldType::Struct(fields), Kind::Message(inner)) => messages(cells, inner, fields)?,
        (FieldType::Timestamp(_), _) => timestamps(cells)?,
        (FieldType::Decimal(..), _) => decimals(cells)?,
        (FieldType::Json, _) => {
            let texts = each(cells, Value::as_message).map(|message| message.map(json_of).transpose());
            Arc::new(texts.collect::<Result<StringArray, _>>()?)
        }
        (_, Kind::Enum(names)) => {
            let name = |number| names.get_value(number).map_or_else(|| number.to_string(), |own| own.name().into());
            Arc::new(StringArray::from_iter(each(cells, |value| value.as_enum_number().map(name))))
        }
        (FieldType::Float64, _) => Arc::new(Float64Array::from_iter(each(cells, Value::as_f64))),
        (FieldType::Float32, _) => Arc::new(Float32Array::from_iter(each(cells, Value::as_f32))),
        (FieldType::Int32, _) => Arc::new(Int32Array::from_iter(each(cells, Value::as_i32))),
        (FieldType::Int64, _) => {
            Arc::new(Int64Array::from_iter(each(cells, |value| value.as_i64().or(value.as_u32().map(i64::from)))))
        }
        (FieldType::UInt64, _) => Arc::new(UInt64Array::from_iter(each(cells, Value::as_u64))),
        (FieldType::Bool, _) => Arc::new(BooleanArray::from_iter(each(cells, Value::as_bool))),
        (FieldType::String, _) => Arc::new(StringArray::from_iter(each(cells, Value::as_str))),
        _ => Arc::new(BinaryArray::from_iter(each(cells, Value::as_bytes))),
    })
}

/// In the order of their keys, since the messages' own is lost.
fn maps(cells: &Cells<'_>, entry: &MessageDescriptor, key: &FieldType, value: &FieldType) -> Outcome {
    let (mut keys, mut values, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for map in each(cells, Value::as_map) {
        let mut entries = Vec::from_iter(map.into_iter().flatten());
        entries.sort_unstable_by_key(|(key, _)| *key);
        lengths.push(entries.len());
        for (key, value) in entries {
            keys.push(Some(Cow::Owned(key.clone().into())));
            values.push(Some(Cow::Borrowed(value)));
        }
    }
    let keys = column(&keys, &entry.map_entry_key_field().kind(), key)?;
    let values = column(&values, &entry.map_entry_value_field().kind(), value)?;
    let pair = vec![key.arrow_field("key").with_nullable(false), arrow_field("value", value, &values)];
    let whole = DataType::Map(ArrowField::new_struct("entries", pair, false).into(), false);
    map_of(&whole, OffsetBuffer::from_lengths(lengths), vec![keys, values], nulls(cells))
}

fn json_of(message: &DynamicMessage) -> Result<String, String> {
    let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
    let json = message.serialize_with_options(serde_json::value::Serializer, &options);
    let mut json = json.map_err(|error| error.to_string())?;
    json.sort_all_objects();
    Ok(json.to_string())
}

/// In microseconds, unless one has finer digits.
fn timestamps(cells: &Cells<'_>) -> Outcome {
    let nanos = Vec::from_iter(each(cells, |value| {
        let part = |number| value.as_message()?.get_field_by_number(number);
        Some(i128::from(part(1)?.as_i64()?) * 1_000_000_000 + i128::from(part(2)?.as_i32()?))
    }));
    let is_fine = nanos.iter().flatten().any(|nanos| nanos % 1000 != 0);
    let count = |nanos: i128| i64::try_from(if is_fine { nanos } else { nanos / 1000 });
    let counts = nanos.iter().map(|nanos| nanos.map(count).transpose()).collect::<Result<Vec<_>, _>>();
    let counts = counts.map_err(|_| "its time is out of range")?;
    if is_fine {
        return Ok(Arc::new(TimestampNanosecondArray::from(counts).with_timezone(UTC)));
    }
    Ok(Arc::new(TimestampMicrosecondArray::from(counts).with_timezone(UTC)))
}

/// With the greatest of their scales.
fn decimals(cells: &Cells<'_>) -> Outcome {
    const TOO_LONG: &str = "its decimal has more than 76 digits";
    let parts = Vec::from_iter(each(cells, |value| {
        let part = |number| value.as_message()?.get_field_by_number(number);
        Some((part(1)?.as_bytes()?.clone(), part(3)?.as_i32()?))
    }));
    let scale = parts.iter().flatten().map(|(_, scale)| *scale).fold(0, i32::max);
    let rescaled = |(bytes, own): &(prost::bytes::Bytes, i32)| {
        let mut whole = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 }; 32];
        whole[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        i256::from_be_bytes(whole).checked_mul(i256::from(10).checked_pow(scale.abs_diff(*own))?)
    };
    let numbers = parts.iter().map(|part| part.as_ref().map(|part| rescaled(part).ok_or(TOO_LONG)).transpose());
    let numbers = numbers.collect::<Result<Decimal256Array, _>>()?;
    let longest = numbers.iter().flatten().map(|number| number.to_string().trim_start_matches('-').len()).max();
    let digits = u8::try_from(longest.unwrap_or(0).max(scale as usize).max(1)).map_err(|_| TOO_LONG)?;
    let numbers = numbers.with_precision_and_scale(digits, scale as i8).map_err(|_| TOO_LONG)?;
    cast(&(Arc::new(numbers) as ArrayRef), &FieldType::Decimal(digits, scale as i8).arrow())
}
