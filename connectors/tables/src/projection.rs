//! From the columns that one file has to those of its table.
//!
//! Say that a file was written with `id: int` and `note`. Since then `id` has become `order_id: long`, `note` was
//! dropped, and another `note` was added. The file then gives its `id`, widened, as `order_id`, and nulls as `note`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field as ArrowField, FieldRef, Fields};
use hybrid_source_records::conform::{built, conform};
use hybrid_source_records::types::{Field, FieldType};

use crate::DataFile;
use crate::columns::{Column, Kind};

const FIELD_ID: &str = "PARQUET:field_id";

/// Where each of a table's columns comes from, in one file. Errors are reasons, with no place.
pub struct Projection(Vec<Member>);

struct Member {
    field: Field,
    source: Source,
}

enum Source {
    Stored(String, Conversion),
    /// An array of one row: a partition's value, a default or a null.
    Constant(ArrayRef),
}

enum Conversion {
    Plain(FieldType),
    Uuid,
    List(Box<Conversion>),
    Map(Box<Conversion>, Box<Conversion>),
    Struct(Projection),
}

struct Matcher<'a> {
    file: &'a DataFile,
    has_ids: bool,
}

fn id_of(field: &ArrowField) -> Option<i32> {
    field.metadata().get(FIELD_ID)?.parse().ok()
}

impl Matcher<'_> {
    fn stored<'f>(&self, column: &Column, fields: &'f Fields) -> Option<&'f FieldRef> {
        if self.has_ids && column.is_found_by_id {
            return fields.iter().find(|field| id_of(field) == Some(column.id));
        }
        let exact = fields.iter().find(|field| column.stored_names.contains(field.name()));
        // Delta's names are the same in any letter case.
        let is_alike = |field: &&FieldRef| {
            !column.is_found_by_id && column.stored_names.iter().any(|name| name.eq_ignore_ascii_case(field.name()))
        };
        exact.or_else(|| fields.iter().find(is_alike))
    }

    fn members(&self, columns: &[Column], fields: &Fields) -> Result<Projection, String> {
        let source = |column: &Column| match self.stored(column, fields) {
            Some(own) => Ok(Source::Stored(own.name().clone(), self.conversion(&column.kind, own.data_type())?)),
            None => self.file.constant(column).unwrap_or(&column.default).to_array(&column.kind).map(Source::Constant),
        };
        let member = |column: &Column| {
            let field = column.field();
            let source = source(column).map_err(|reason| format!("column `{}`: {reason}", column.name))?;
            Ok(Member { field, source })
        };
        columns.iter().map(member).collect::<Result<_, String>>().map(Projection)
    }

    fn conversion(&self, kind: &Kind, stored: &DataType) -> Result<Conversion, String> {
        let inner = |kind: &Kind, field: &ArrowField| self.conversion(kind, field.data_type()).map(Box::new);
        match (kind, stored) {
            (Kind::Plain(_), _) | (_, DataType::Null) => Ok(Conversion::Plain(kind.field_type())),
            (Kind::Uuid, _) => Ok(Conversion::Uuid),
            (Kind::Struct(columns), DataType::Struct(fields)) => self.members(columns, fields).map(Conversion::Struct),
            (Kind::List(item), DataType::List(own)) => inner(item, own).map(Conversion::List),
            (Kind::Map(key, value), DataType::Map(entry, _))
                if let DataType::Struct(pair) = entry.data_type()
                    && let [own_key, own_value] = &pair[..] =>
            {
                Ok(Conversion::Map(inner(key, own_key)?, inner(value, own_value)?))
            }
            _ => Err(format!("it holds {}, where the table has {}", FieldType::of_arrow(stored), kind.field_type())),
        }
    }
}

impl Projection {
    /// `stored` are all the columns of `file`, in the types that its Parquet schema alone implies.
    pub fn new(columns: &[Column], file: &DataFile, stored: &Fields) -> Result<Self, String> {
        let has_ids = stored.iter().any(|field| id_of(field).is_some());
        if !has_ids && columns.iter().all(|column| column.stored_names.is_empty()) {
            return Err("its columns have no field ids, and the table has no name mapping".into());
        }
        Matcher { file, has_ids }.members(columns, stored)
    }

    /// A stored column's path in the table's names, as far as it leads through structs. Empty if it was dropped.
    pub fn path_in_table(&self, stored: &[String]) -> Vec<String> {
        let Some((outer, inner)) = stored.split_first() else { return Vec::new() };
        for Member { field, source } in &self.0 {
            match source {
                Source::Stored(name, Conversion::Struct(members)) if name == outer => {
                    return [vec![field.name.clone()], members.path_in_table(inner)].concat();
                }
                Source::Stored(name, _) if name == outer => return vec![field.name.clone()],
                _ => {}
            }
        }
        Vec::new()
    }

    /// Stored columns that were not decoded are left out.
    pub fn apply(&self, decoded: &StructArray) -> Result<StructArray, String> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for Member { field, source } in &self.0 {
            let column = match source {
                Source::Stored(name, conversion) => {
                    let Some(stored) = decoded.column_by_name(name) else { continue };
                    conversion.apply(stored)
                }
                Source::Constant(one) => {
                    take(one, &UInt32Array::from_value(0, decoded.len()), None).map_err(|error| error.to_string())
                }
            };
            let column = column.map_err(|reason| format!("column `{}`: {reason}", field.name))?;
            fields.push(ArrowField::new(&field.name, column.data_type().clone(), true));
            columns.push(column);
        }
        StructArray::try_new_with_length(fields.into(), columns, decoded.nulls().cloned(), decoded.len())
            .map_err(|error| error.to_string())
    }
}

impl Conversion {
    fn apply(&self, stored: &ArrayRef) -> Result<ArrayRef, String> {
        let field = |name: &str, column: &ArrayRef| ArrowField::new(name, column.data_type().clone(), true);
        match self {
            Self::Plain(kind) => conform(stored, kind),
            Self::Uuid => conform(&uuids_as_text(stored), &FieldType::String),
            Self::Struct(members) => Ok(Arc::new(members.apply(stored.as_struct())?)),
            Self::List(item) => {
                let (_, ends, items, nulls) = stored.as_list::<i32>().clone().into_parts();
                let items = item.apply(&items)?;
                built(ListArray::try_new(field("item", &items).into(), ends, items, nulls))
            }
            Self::Map(key, value) => {
                let map = stored.as_map();
                let (keys, values) = (key.apply(map.keys())?, value.apply(map.values())?);
                let pair = Fields::from(vec![field("key", &keys).with_nullable(false), field("value", &values)]);
                let entry = ArrowField::new_struct("entries", pair.clone(), false).into();
                built(StructArray::try_new(pair, vec![keys, values], None).and_then(|entries| {
                    MapArray::try_new(entry, map.offsets().clone(), entries, map.nulls().cloned(), false)
                }))
            }
        }
    }
}

/// Spells out a column of sixteen bytes. Any other is given back as it is.
pub fn uuids_as_text(column: &ArrayRef) -> ArrayRef {
    let Some(bytes) = column.as_fixed_size_binary_opt().filter(|bytes| bytes.value_length() == 16) else {
        return column.clone();
    };
    let text = |bytes: &[u8]| uuid_text(bytes.iter().fold(0, |high, low| high << 8 | u128::from(*low)));
    Arc::new(bytes.iter().map(|bytes| bytes.map(text)).collect::<StringArray>())
}

pub(crate) fn uuid_text(uuid: u128) -> String {
    let digits = format!("{uuid:032x}");
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}
