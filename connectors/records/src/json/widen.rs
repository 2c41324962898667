//! Widens inferred fields until they hold a JSON value or a CSV cell exactly.

use std::collections::HashSet;

use super::exact::exact_number;
use super::scan::{Scanned, Scanner};
use super::{Column, Rules, infer, infer_cell};
use crate::RecordSchema;
use crate::types::{Field, FieldType, MOST_FIELDS, Unit};
use crate::widen::OtherCase;

/// Leaves `fields` as they are if `object` is bad. `is_field` says which of its members belong to the value.
pub(super) fn widen_for_object(
    fields: &mut Vec<Field>,
    object: &[u8],
    is_field: &dyn Fn(&str) -> bool,
    widener: &Widener<'_>,
) {
    if matches!(infer(object), Ok(FieldType::Struct(_) | FieldType::Json))
        && object.trim_ascii_start().starts_with(b"{")
    {
        // Inference has checked the syntax and the size, so only the limit on cells can stop this half-way.
        _ = widener.fields(fields, &mut Scanner::new(object), Some(is_field));
    }
}

/// A column of cells falls back on `string`, which keeps any cell as it was written.
pub fn widen_for_cell(kind: &mut FieldType, cell: &[u8], schema: &RecordSchema) {
    let rules = inferred(schema);
    let holds = |kind: &FieldType| *kind != FieldType::Unknown && Column::of(kind, rules).push_cell(cell).is_ok();
    if holds(kind) || str::from_utf8(cell).is_err() {
        return;
    }
    let wider = wider_types(kind, infer_cell(cell), cell.trim_ascii(), schema).into_iter();
    *kind = wider.filter(|wider| *wider != FieldType::Json).find(holds).unwrap_or(FieldType::String);
}

fn inferred(schema: &RecordSchema) -> Rules {
    Rules { is_inferred: true, base64_decimals: schema.has_base64_decimals() }
}

/// The types to try for a scalar that `kind` cannot hold, narrowest first. `own` is the scalar's type.
fn wider_types(kind: &FieldType, own: FieldType, text: &[u8], schema: &RecordSchema) -> Vec<FieldType> {
    let mut types = match (kind, exact_number(text)) {
        (FieldType::Timestamp(_), _) => [None, Some(Unit::Nanos)].map(FieldType::Timestamp).into(),
        (FieldType::Decimal(..), Some(number)) => {
            let (scale, whole) = ((-number.exponent).max(0), (number.digits.len() as i64 + number.exponent).max(1));
            Vec::from_iter((whole + scale <= 76).then(|| FieldType::Decimal((whole + scale) as u8, scale as i8)))
        }
        _ => vec![own],
    };
    types.iter_mut().for_each(|other| *other = kind.clone().merge(other.clone()));
    types.retain(|wider| schema.keeps_scale(kind, wider));
    types
}

pub(super) struct Widener<'a> {
    pub(super) schema: &'a RecordSchema,
    pub(super) case: OtherCase,
    /// The fields that the data has been seen to spell exactly, and which no other letter case may fill.
    pub(super) spelled: HashSet<String>,
}

impl Widener<'_> {
    /// `is_field` is given for the outermost object.
    fn fields(
        &self,
        fields: &mut Vec<Field>,
        json: &mut Scanner<'_>,
        is_field: Option<&dyn Fn(&str) -> bool>,
    ) -> Scanned<()> {
        let is_top = is_field.is_some();
        let is_declared = |field: &Field| is_top && self.schema.is_declared(&field.name);
        json.each(|json| {
            let name = json.name()?;
            let Some(name) = str::from_utf8(&name).ok().filter(|name| is_field.is_none_or(|is_field| is_field(name)))
            else {
                return json.raw().map(drop);
            };
            let in_other_case = |field: &Field| {
                field.name.eq_ignore_ascii_case(name)
                    && (is_declared(field) || self.case.may_fill(&field.name))
                    && !self.spelled.contains(&field.name)
            };
            let exact = fields.iter().position(|field| field.name == name);
            match exact.or_else(|| fields.iter().position(in_other_case)) {
                Some(place) if !is_declared(&fields[place]) => self.kind(&mut fields[place].kind, json),
                // A nested object past the limit settles as `json`.
                None if fields.len() < MOST_FIELDS + usize::from(!is_top) => {
                    self.kind(&mut fields.push_mut(Field::new(name, FieldType::Unknown)).kind, json)
                }
                _ => json.raw().map(drop),
            }
        })
    }

    fn kind(&self, kind: &mut FieldType, json: &mut Scanner<'_>) -> Scanned<()> {
        if json.null() {
            return Ok(());
        }
        match (&mut *kind, json.peek()) {
            (FieldType::Json, _) => json.raw().map(drop),
            (FieldType::Struct(fields), b'{') => {
                self.fields(fields, json, None)?;
                if fields.len() > MOST_FIELDS {
                    *kind = FieldType::Json;
                }
                Ok(())
            }
            (FieldType::List(item), b'[') => json.each(|json| self.item(item, json)),
            (FieldType::Map(key, item), b'{') if **key == FieldType::String => {
                json.each(|json| json.name().and_then(|_| self.item(item, json)))
            }
            (FieldType::Unknown, _) => infer(json.raw()?).map(|own| *kind = own),
            _ => {
                let (text, rules) = (json.raw()?, inferred(self.schema));
                let holds = |kind: &FieldType| Column::of(kind, rules).push_json(text).is_ok();
                if !holds(kind) && holds(&FieldType::Json) {
                    let wider = wider_types(kind, infer(text)?, text, self.schema);
                    *kind = wider.into_iter().find(holds).unwrap_or(FieldType::Json);
                }
                Ok(())
            }
        }
    }

    fn item(&self, kind: &mut FieldType, json: &mut Scanner<'_>) -> Scanned<()> {
        json.count_item(if let FieldType::Struct(fields) = kind { fields.len() + 1 } else { 1 })?;
        self.kind(kind, json)
    }
}
