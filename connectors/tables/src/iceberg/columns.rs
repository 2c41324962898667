//! An Iceberg schema as columns.

use std::collections::{BTreeSet, HashMap};

use hybrid_source::{Error, Result};
use hybrid_source_records::types::{FieldType, Unit};
use serde::Deserialize;
use serde_json::Value;

use super::metadata::{Field, Metadata, Schema, Type};
use crate::columns::{Column, Kind, Literal, unsupported_type};
use crate::storage::damaged;

const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MappedField {
    field_id: Option<i32>,
    names: Vec<String>,
    fields: Option<Vec<MappedField>>,
}

/// The other names of each field id.
#[derive(Default)]
struct Names {
    /// In files that have no ids.
    stored: HashMap<i32, Vec<String>>,
    /// In any of the table's schemas.
    former: HashMap<i32, BTreeSet<String>>,
}

pub(super) fn of(metadata: &Metadata, schema: &Schema) -> Result<Vec<Column>> {
    let mut names = Names::default();
    if let Some(mapping) = metadata.properties.get(NAME_MAPPING).and_then(Value::as_str) {
        names.add_mapped(serde_json::from_str(mapping).map_err(|error| damaged(NAME_MAPPING, error))?);
    }
    metadata.schemas.iter().for_each(|own| names.add_former(&own.fields));
    names.members(&schema.fields)
}

impl Names {
    fn add_mapped(&mut self, fields: Vec<MappedField>) {
        for MappedField { field_id, names, fields } in fields {
            self.stored.extend(field_id.map(|id| (id, names)));
            self.add_mapped(fields.unwrap_or_default());
        }
    }

    fn add_former(&mut self, fields: &[Field]) {
        for field in fields {
            self.former.entry(field.id).or_default().insert(field.name.clone());
            let mut inner = &field.kind;
            while let Type::List { element: item } | Type::Map { value: item, .. } = inner {
                inner = item;
            }
            if let Type::Struct { fields } = inner {
                self.add_former(fields);
            }
        }
    }

    fn members(&self, fields: &[Field]) -> Result<Vec<Column>> {
        let is_free = |name: &&String| fields.iter().all(|field| field.name != **name);
        let column = |field: &Field| {
            let kind = self.kind(&field.name, &field.kind)?;
            Ok(Column {
                name: field.name.clone(),
                former_names: self.former.get(&field.id).into_iter().flatten().filter(is_free).cloned().collect(),
                default: default(field, &kind)?,
                kind,
                id: field.id,
                is_found_by_id: true,
                stored_names: self.stored.get(&field.id).cloned().unwrap_or_default(),
            })
        };
        fields.iter().map(column).collect()
    }

    fn kind(&self, column: &str, own: &Type) -> Result<Kind> {
        let inner = |own: &Type| self.kind(column, own).map(Box::new);
        match own {
            Type::Struct { fields } => self.members(fields).map(Kind::Struct),
            Type::List { element } => inner(element).map(Kind::List),
            Type::Map { key, value } => Ok(Kind::Map(inner(key)?, inner(value)?)),
            Type::Named(name) if name == "uuid" => Ok(Kind::Uuid),
            Type::Named(name) => plain_type(name).map(Kind::Plain).ok_or_else(|| unsupported_type(column, name)),
        }
    }
}

fn plain_type(name: &str) -> Option<FieldType> {
    Some(match name {
        "unknown" => FieldType::Unknown,
        "boolean" => FieldType::Bool,
        "int" => FieldType::Int32,
        "long" => FieldType::Int64,
        "float" => FieldType::Float32,
        "double" => FieldType::Float64,
        "date" => FieldType::Date,
        "time" => FieldType::Time,
        "timestamp" | "timestamptz" => FieldType::Timestamp(None),
        "timestamp_ns" | "timestamptz_ns" => FieldType::Timestamp(Some(Unit::Nanos)),
        "string" => FieldType::String,
        _ if name == "binary" || name.starts_with("fixed[") => FieldType::Bytes,
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let precision = precision.trim().parse().ok().filter(|digits| (1..=38).contains(digits))?;
            FieldType::Decimal(precision, scale.trim().parse().ok().filter(|digits| (0..=38).contains(digits))?)
        }
    })
}

fn default(field: &Field, kind: &Kind) -> Result<Literal> {
    let from_hex = |text: &str| {
        let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        (0..text.len()).step_by(2).map(byte).collect::<Option<_>>().map(Literal::Bytes)
    };
    let literal = match (&field.initial_default, kind) {
        (Value::Null, _) => Some(Literal::Null),
        (Value::Bool(truth), _) => Some(Literal::Bool(*truth)),
        (Value::String(text), Kind::Plain(FieldType::Bytes)) => from_hex(text),
        (Value::String(text), _) => Some(Literal::Text(text.as_str().into())),
        (Value::Number(number), _) => Some(Literal::Text(number.to_string().into())),
        (Value::Array(_) | Value::Object(_), _) => None,
    };
    literal.ok_or_else(|| {
        Error::config(format!("its column `{}` has a default that is not supported", field.name))
            .with_help("only plain values are; add the column again without it")
    })
}
