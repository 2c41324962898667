//! A table's columns, and how each is found in a file.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray, new_null_array,
};
use arrow::datatypes::DataType;
use hybrid_source::Error;
use hybrid_source_records::conform::{cast, conform};
use hybrid_source_records::types::{Field, FieldType};
use serde::{Deserialize, Serialize};

use crate::projection::uuid_text;

/// A column, or a member of a struct.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Column {
    /// What the table calls it now.
    pub name: String,
    /// What it was called before, as far as the table's history tells. No other column has these names now.
    pub former_names: Vec<String>,
    pub(crate) kind: Kind,
    /// A file's constants name the column by this.
    pub(crate) id: i32,
    /// Whether files that have field ids have it under `id`.
    pub(crate) is_found_by_id: bool,
    /// What other files may call it.
    pub(crate) stored_names: Vec<String>,
    /// Its value in the files that were written before it was added.
    pub(crate) default: Literal,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    Plain(FieldType),
    /// Sixteen bytes, which are given as text.
    Uuid,
    List(Box<Kind>),
    Map(Box<Kind>, Box<Kind>),
    Struct(Vec<Column>),
}

/// One value of a column.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    /// A whole number, or the count of a date's or a time's units.
    Count(i64),
    /// The bits of a float of 64.
    Float(u64),
    /// A decimal's digits.
    Unscaled(i128),
    /// Text, or how any plain value is spelled.
    Text(Arc<str>),
    Bytes(Vec<u8>),
}

impl Column {
    /// Its name and type.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.field_type())
    }

    /// Goes back to a former name if `known` has that and not its present one. So do its members.
    pub fn rename_for(&mut self, known: &[Field]) {
        let named = |name: &String| known.iter().find(|field| field.name.eq_ignore_ascii_case(name));
        if let Some(former) = self.former_names.iter().find(|name| named(&self.name).is_none() && named(name).is_some())
        {
            self.name = former.clone();
        }
        if let Some(field) = named(&self.name) {
            self.rename_members_for(&field.kind);
        }
    }

    /// The same for only what is inside it, which is known as `known`.
    pub fn rename_members_for(&mut self, known: &FieldType) {
        self.kind.rename_for(known);
    }

    /// The columns from the outermost to the one that a name such as `kafka.offset` means.
    pub(crate) fn along<'a>(columns: &'a [Self], path: &str) -> Option<Vec<&'a Self>> {
        let named = |name: &str| columns.iter().find(|column| column.name == name);
        if let Some(column) = named(path) {
            return Some(vec![column]);
        }
        let (outer, inner) = path.split_once('.')?;
        let outer = named(outer)?;
        let Kind::Struct(members) = &outer.kind else { return None };
        Some([vec![outer], Self::along(members, inner)?].concat())
    }

    /// The column that a name such as `kafka.offset` means.
    pub fn find<'a>(columns: &'a [Self], path: &str) -> Option<&'a Self> {
        Self::along(columns, path)?.pop()
    }
}

impl Kind {
    fn rename_for(&mut self, known: &FieldType) {
        match (self, known) {
            (Self::Struct(members), FieldType::Struct(fields)) => {
                members.iter_mut().for_each(|own| own.rename_for(fields))
            }
            (Self::List(item) | Self::Map(_, item), FieldType::List(known) | FieldType::Map(_, known)) => {
                item.rename_for(known)
            }
            _ => {}
        }
    }

    pub(crate) fn field_type(&self) -> FieldType {
        match self {
            Self::Plain(kind) => kind.clone(),
            Self::Uuid => FieldType::String,
            Self::List(item) => FieldType::List(item.field_type().into()),
            Self::Map(key, value) => FieldType::Map(key.field_type().into(), value.field_type().into()),
            Self::Struct(members) => FieldType::Struct(members.iter().map(Column::field).collect()),
        }
    }
}

impl Literal {
    /// An array of one row.
    pub(crate) fn to_array(&self, of: &Kind) -> Result<ArrayRef, String> {
        let kind = &of.field_type();
        let own: ArrayRef = match self {
            Self::Bytes(bytes) if let (Kind::Uuid, Ok(uuid)) = (of, bytes[..].try_into()) => {
                Arc::new(StringArray::from(vec![uuid_text(u128::from_be_bytes(uuid))]))
            }
            Self::Null => return Ok(new_null_array(&kind.arrow(), 1)),
            Self::Count(count) => {
                let counts: ArrayRef = Arc::new(Int64Array::from(vec![*count]));
                let counts = if *kind == FieldType::Date { cast(&counts, &DataType::Int32)? } else { counts };
                return cast(&counts, &kind.arrow());
            }
            Self::Unscaled(digits) => {
                let &FieldType::Decimal(precision, scale) = kind else { return Err(format!("a decimal is no {kind}")) };
                let decimals = Decimal128Array::from(vec![*digits]).with_precision_and_scale(precision, scale);
                Arc::new(decimals.map_err(|error| error.to_string())?)
            }
            Self::Bool(truth) => Arc::new(BooleanArray::from(vec![*truth])),
            Self::Float(bits) => Arc::new(Float64Array::from(vec![f64::from_bits(*bits)])),
            Self::Text(text) => Arc::new(StringArray::from(vec![&**text])),
            Self::Bytes(bytes) => Arc::new(BinaryArray::from(vec![&bytes[..]])),
        };
        conform(&own, kind)
    }
}

pub(crate) fn unsupported_type(column: &str, kind: impl std::fmt::Display) -> Error {
    Error::config(format!("its column `{column}` has the type {kind}, which is not supported"))
        .with_help("copy the table with that column cast to text, or without it")
}
