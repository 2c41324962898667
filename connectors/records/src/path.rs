//! Fields that a setting names, such as `at` or `source.ts_ms`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StructArray};
use arrow::compute::{is_null, nullif};
use hybrid_source::{Error, Result};

use crate::batch::arrow_bug;
use crate::json;
use crate::types::{Field, FieldType};

/// A field of the value, which may be a nested one.
pub struct FieldPath<'a> {
    /// From the outermost field inwards, each with its place among its siblings.
    steps: Vec<(usize, &'a Field)>,
    /// The rest of the name, where it goes on inside a `json` field.
    inside_json: Option<&'a str>,
}

/// Finds the field that the user has named in `value.SETTING`.
pub fn resolve<'a>(fields: &'a [Field], name: &'a str, setting: &str) -> Result<FieldPath<'a>> {
    find(fields, name).ok_or_else(|| {
        let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        Error::config(format!("value.{setting} is `{name}`, which is not a field of the value"))
            .with_help(format!("the fields are {}", names.join(", ")))
    })
}

/// A field whose own name has a dot comes before a nested one.
fn find<'a>(fields: &'a [Field], name: &'a str) -> Option<FieldPath<'a>> {
    let named = |name: &str| {
        let places = || fields.iter().enumerate();
        let loose = || places().find(|(_, field)| field.name.eq_ignore_ascii_case(name));
        places().find(|(_, field)| field.name == name).or_else(loose)
    };
    if let Some(step) = named(name) {
        return Some(FieldPath { steps: vec![step], inside_json: None });
    }
    let (outer, inner) = name.split_once('.')?;
    let step = named(outer)?;
    let mut path = match &step.1.kind {
        FieldType::Struct(members) => find(members, inner)?,
        FieldType::Json => FieldPath { steps: Vec::new(), inside_json: Some(inner) },
        _ => return None,
    };
    path.steps.insert(0, step);
    Some(path)
}

impl FieldPath<'_> {
    /// The names that lead to it, from the outermost on.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|(_, field)| field.name.as_str()).chain(self.inside_json)
    }

    /// The type of the innermost field that the schema has.
    pub fn kind(&self) -> &FieldType {
        &self.steps[self.steps.len() - 1].1.kind
    }

    /// The field in each of `values`. A JSON string gives its content, and any other JSON its text.
    pub(crate) fn column(&self, values: &StructArray) -> Result<ArrayRef> {
        let mut column: ArrayRef = Arc::new(values.clone());
        for (place, _) in &self.steps {
            let absent = is_null(&column).map_err(arrow_bug)?;
            column = nullif(column.as_struct().column(*place), &absent).map_err(arrow_bug)?;
        }
        if *self.kind() != FieldType::Json {
            return Ok(column);
        }
        let content = |text: &str| {
            let text = match self.inside_json {
                Some(path) => json::member(text.as_bytes(), path).filter(|found| found != b"null")?,
                None => text.as_bytes(),
            };
            Some(serde_json::from_slice(text).unwrap_or_else(|_| String::from_utf8_lossy(text).into_owned()))
        };
        Ok(Arc::new(column.as_string::<i32>().iter().map(|text| content(text?)).collect::<StringArray>()))
    }
}
