use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal256Array, Float64Array, Int32Array, Int64Array, ListArray, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::i256;

use super::object::Strictness;
use super::scalar::{self, mismatch};
use super::scan::{Scanned, Scanner};
use super::text::{Ends, Spelling, Texts, recycle, standard};
use super::validity::Validity;
use super::{Headers, Object, exact, infer_cell};
use crate::conform::{built, cast, map_of};
use crate::schema::headers_type;
use crate::types::{FieldType, Unit};

/// A growing column of one type. A failed push leaves it as it was.
pub struct Column {
    pub(super) kind: FieldType,
    pub(super) valid: Validity,
    pub(super) values: Values,
    pub(super) rules: Rules,
    /// That of `kind`.
    width: usize,
}

/// What a column takes beside the plain spelling of its type. The default is for a declared type.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    /// The type is only a guess, so a value that it would change or cut short is refused.
    pub(crate) is_inferred: bool,
    pub(crate) base64_decimals: bool,
}

pub(super) enum Values {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i256>, u8, i8),
    Strings(Texts),
    Json(Texts),
    /// A string is spelled bytes, and any other JSON stands for its own text.
    Bytes(Texts, Spelling),
    List(Ends, Box<Column>),
    Map(Ends, Box<[Column; 2]>),
    Struct(Object),
    Headers(Headers, Spelling),
}

impl Column {
    /// A column of a declared type.
    pub fn new(kind: &FieldType) -> Self {
        Self::with(kind, Rules::default(), Strictness::default())
    }

    /// A column that is read by these rules.
    pub fn of(kind: &FieldType, rules: Rules) -> Self {
        Self::with(kind, rules, Strictness::default())
    }

    pub(super) fn with(kind: &FieldType, rules: Rules, strictness: Strictness) -> Self {
        let inner = |kind: &FieldType| Self::with(kind, rules, strictness);
        let values = match kind {
            FieldType::Float32 | FieldType::Float64 => Values::Floats(Vec::new()),
            FieldType::Decimal(digits, scale) => Values::Decimals(Vec::new(), *digits, *scale),
            FieldType::String => Values::Strings(Texts::default()),
            FieldType::Json | FieldType::Unknown => Values::Json(Texts::default()),
            FieldType::Bytes => Values::Bytes(Texts::default(), Spelling::Base64),
            FieldType::List(item) => Values::List(Ends::default(), Box::new(inner(item))),
            FieldType::Map(key, value) => Values::Map(Ends::default(), Box::new([Self::new(key), inner(value)])),
            FieldType::Struct(fields) => Values::Struct(Object::of(fields, rules, strictness)),
            _ => Values::Integers(Vec::new()),
        };
        Self { rules, ..Self::holding(kind.clone(), values) }
    }

    /// A column of objects.
    pub fn object(object: Object) -> Self {
        Self::holding(FieldType::Struct(object.fields()), Values::Struct(object))
    }

    /// A column of bytes, which the text spells this way.
    pub fn bytes(spelling: Spelling) -> Self {
        Self::holding(FieldType::Bytes, Values::Bytes(Texts::default(), spelling))
    }

    /// A column of headers, whose values the text spells this way.
    pub fn headers(spelling: Spelling) -> Self {
        Self::holding(headers_type(), Values::Headers(Headers::default(), spelling))
    }

    fn holding(kind: FieldType, values: Values) -> Self {
        Self { width: kind.width(), kind, valid: Validity::default(), values, rules: Rules::default() }
    }

    /// Its type.
    pub fn kind(&self) -> &FieldType {
        &self.kind
    }

    /// The number of rows so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds one whole JSON text.
    pub fn push_json(&mut self, json: &[u8]) -> Scanned<()> {
        let (rows, mut scanner) = (self.len(), Scanner::new(json));
        self.read(&mut scanner).and_then(|()| scanner.end()).map_err(|reason| {
            self.truncate(rows);
            // Broken syntax is the cause, whichever field it showed in.
            let mut syntax = Scanner::new(json);
            syntax.raw().and_then(|_| syntax.end()).err().unwrap_or(reason)
        })
    }

    /// Adds a row with only the members that say where the record is from, or else a null.
    pub fn push_salvaged(&mut self, json: &[u8]) {
        let rows = self.len();
        if let Values::Struct(object) = &mut self.values {
            object.salvaging = true;
        }
        if self.push_json(json).is_err() && self.len() == rows {
            self.push_null();
        }
        if let Values::Struct(object) = &mut self.values {
            object.salvaging = false;
        }
    }

    /// Adds a CSV cell or a folder's value. For an inferred type, what it looks like says what it is.
    pub fn push_cell(&mut self, cell: &[u8]) -> Scanned<()> {
        use FieldType::*;
        if !self.rules.is_inferred || matches!(self.kind, String | List(_) | Map(..) | Struct(_)) {
            return self.push_text(cell);
        }
        let trimmed = cell.trim_ascii();
        match (infer_cell(cell), &self.kind) {
            (Bool, Bool | Json) => self.push_json(&trimmed.to_ascii_lowercase()),
            (Int64 | LongInt | Float64, kind) if *kind != Bytes => self.push_json(trimmed),
            (_, Decimal(..)) if super::scan::is_number(trimmed) => self.push_json(trimmed),
            _ => {
                let text = str::from_utf8(cell).map_err(|_| mismatch(cell, &self.kind))?;
                self.push_json(serde_json::Value::from(text).to_string().as_bytes())
            }
        }
    }

    /// Adds a value that has no quotes, as a declared type reads it.
    pub fn push_text(&mut self, text: &[u8]) -> Scanned<()> {
        match &mut self.values {
            Values::Integers(values) => values.push(scalar::integer(text, &self.kind)?),
            Values::Floats(values) => values.push(scalar::float(text, &self.kind)?),
            Values::Decimals(values, digits, scale) => values.push(scalar::quoted_decimal(text, *digits, *scale)?),
            Values::Strings(texts) => texts.push_utf8(text)?,
            Values::Bytes(texts, spelling) => texts.push(&spelling.decode(text)?),
            Values::Headers(headers, spelling) if !matches!(text.first(), Some(b'[' | b'{')) => {
                headers.read_pairs(text, *spelling)?
            }
            Values::Json(_) => {
                let quoted = || serde_json::Value::from(String::from_utf8_lossy(text)).to_string();
                return self.push_json(text).or_else(|_| self.push_json(quoted().as_bytes()));
            }
            Values::List(..) | Values::Map(..) | Values::Struct(_) | Values::Headers(..) => {
                return self.push_json(text);
            }
        }
        self.valid.append_non_null();
        Ok(())
    }

    /// The commonest kinds and spellings are read here, and any surprise goes to `read_other`.
    #[inline(always)]
    pub(super) fn read(&mut self, json: &mut Scanner<'_>) -> Scanned<()> {
        json.peek();
        let is_read = match (&mut self.values, &self.kind) {
            (Values::Strings(texts), _) => texts.take_plain_string(json),
            (Values::Integers(values), FieldType::Int64) => {
                json.small_integer().map(|value| values.push(value)).is_some()
            }
            (Values::Integers(values), FieldType::Bool) => {
                json.boolean().map(|value| values.push(value.into())).is_some()
            }
            (Values::Floats(values), kind) if matches!(kind, FieldType::Float64) || !self.rules.is_inferred => {
                json.small_float().map(|value| values.push(value)).is_some()
            }
            _ => false,
        };
        if !is_read {
            return self.read_other(json);
        }
        self.valid.append_non_null();
        Ok(())
    }

    #[inline(never)]
    fn read_other(&mut self, json: &mut Scanner<'_>) -> Scanned<()> {
        if json.null() {
            self.push_null();
            return Ok(());
        }
        match (&mut self.values, json.peek()) {
            (Values::Strings(texts), b'"') => texts.take_string(json)?,
            (Values::Struct(object), b'{') => object.read(json, self.valid.len())?,
            (Values::List(ends, items), b'[') => {
                json.each(|json| json.count_item(items.width).and_then(|()| items.read(json)))?;
                ends.push(items.len());
            }
            (Values::Map(ends, entries), b'{') => {
                json.each(|json| {
                    json.count_item(entries[1].width)?;
                    let name = json.name()?;
                    if self.rules.is_inferred && !exact::keeps_key(&name, &entries[0].kind) {
                        return Err(mismatch(&name, &entries[0].kind));
                    }
                    entries[0].push_text(&name).and_then(|()| entries[1].read(json))
                })?;
                ends.push(entries[0].len());
            }
            (Values::Headers(headers, spelling), b'[' | b'{') => headers.read(json, *spelling)?,
            (Values::Json(texts), _) => texts.push_utf8(&standard(json.raw()?))?,
            (Values::Bytes(texts, spelling), b'"') if !self.rules.is_inferred => {
                texts.push(&spelling.decode(&json.string()?)?);
            }
            (Values::Bytes(texts, _), _) if !self.rules.is_inferred => texts.push(json.raw()?),
            (Values::Struct(_), _) => {
                return Err(format!("`{}` is not a JSON object", super::scan::excerpt(json.raw()?)));
            }
            (_, b'"') => return self.push_string(json.raw()?),
            (_, b't' | b'f') if self.kind == FieldType::Bool => return self.push_text(json.raw()?),
            (_, b'-' | b'0'..=b'9' | b'N' | b'I') => return self.push_number(json.raw()?),
            _ => return Err(mismatch(json.raw()?, &self.kind)),
        }
        self.valid.append_non_null();
        Ok(())
    }

    /// Adds a JSON string, with its quotes, to a column of another type than `string`.
    fn push_string(&mut self, quoted: &[u8]) -> Scanned<()> {
        use FieldType::*;
        let text = Scanner::new(quoted).string()?;
        let is_taken = match (&mut self.values, &self.kind) {
            (Values::Decimals(values, digits, scale), _) if self.rules.base64_decimals => {
                values.push(scalar::base64_decimal(&text, *digits, *scale)?);
                self.valid.append_non_null();
                return Ok(());
            }
            (_, Float32 | Float64) if exact::is_non_finite(&text) => true,
            (_, kind) if self.rules.is_inferred => exact::keeps_string(&text, kind),
            (_, kind) => kind.is_number() || matches!(kind, Timestamp(_) | Date | Time),
        };
        if is_taken { self.push_text(&text) } else { Err(mismatch(quoted, &self.kind)) }
    }

    fn push_number(&mut self, text: &[u8]) -> Scanned<()> {
        let is_taken = match (&mut self.values, &self.kind) {
            // Whatever unit another file gave the column, a number here counts milliseconds.
            (Values::Integers(values), FieldType::Timestamp(unit)) if self.rules.is_inferred => {
                let per_milli = match unit {
                    Some(Unit::Seconds | Unit::Millis) => 1,
                    Some(Unit::Micros) | None => 1_000,
                    Some(Unit::Nanos) => 1_000_000,
                };
                let count = exact::millis(text).and_then(|millis| millis.checked_mul(per_milli));
                values.push(count.ok_or_else(|| mismatch(text, &self.kind))?);
                self.valid.append_non_null();
                return Ok(());
            }
            (_, kind) if self.rules.is_inferred => exact::keeps_number(text, kind),
            (_, kind) => kind.is_number() || matches!(kind, FieldType::Timestamp(_) | FieldType::Date),
        };
        if is_taken { self.push_text(text) } else { Err(mismatch(text, &self.kind)) }
    }

    /// Adds a null.
    pub fn push_null(&mut self) {
        self.valid.append_null();
        match &mut self.values {
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Decimals(values, ..) => values.push(i256::ZERO),
            Values::Strings(texts) | Values::Json(texts) | Values::Bytes(texts, _) => texts.push(&[]),
            Values::List(ends, items) => ends.push(items.len()),
            Values::Map(ends, entries) => ends.push(entries[0].len()),
            Values::Struct(object) => object.columns().for_each(Self::push_null),
            Values::Headers(headers, _) => headers.end_row(),
        }
    }

    /// Drops the rows from this one on, such as one that failed halfway.
    pub fn truncate(&mut self, rows: usize) {
        self.valid.truncate(rows);
        match &mut self.values {
            Values::Integers(values) => values.truncate(rows),
            Values::Floats(values) => values.truncate(rows),
            Values::Decimals(values, ..) => values.truncate(rows),
            Values::Strings(texts) | Values::Json(texts) | Values::Bytes(texts, _) => texts.truncate(rows),
            Values::List(ends, items) => items.truncate(ends.truncate(rows)),
            Values::Map(ends, entries) => {
                let left = ends.truncate(rows);
                entries.iter_mut().for_each(|column| column.truncate(left));
            }
            Values::Struct(object) => object.columns().for_each(|column| column.truncate(rows)),
            Values::Headers(headers, _) => headers.truncate(rows),
        }
    }

    /// The names that were newly seen in the outermost object, and have no column.
    pub(crate) fn take_unknown(&mut self) -> Vec<String> {
        if let Values::Struct(object) = &mut self.values { object.take_unknown() } else { Vec::new() }
    }

    /// Notes which members a text spells exactly, so that no name in another letter case fills them.
    pub(super) fn note_spellings(&mut self, json: &mut Scanner<'_>) -> Scanned<()> {
        match (&mut self.values, json.peek()) {
            (Values::Struct(object), b'{') => object.note_spellings(json),
            (Values::List(_, items), b'[') => json.each(|json| items.note_spellings(json)),
            (Values::Map(_, entries), b'{') => {
                json.each(|json| json.name().and_then(|_| entries[1].note_spellings(json)))
            }
            _ => json.raw().map(drop),
        }
    }

    /// Adds the names of the members, at any depth, that the data has spelled exactly.
    pub(super) fn collect_spelled(&self, names: &mut HashSet<String>) {
        match &self.values {
            Values::Struct(object) => object.collect_spelled(names),
            Values::List(_, items) => items.collect_spelled(names),
            Values::Map(_, entries) => entries[1].collect_spelled(names),
            _ => {}
        }
    }

    /// Takes the rows so far.
    pub fn finish(&mut self) -> Scanned<ArrayRef> {
        let (rows, nulls, target) = (self.len(), self.valid.finish(), self.kind.arrow());
        let plain: ArrayRef = match (&mut self.values, &self.kind) {
            (Values::Integers(values), FieldType::Bool) => {
                let flags =
                    Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| values[row] != 0), nulls));
                values.clear();
                flags
            }
            (Values::Integers(values), FieldType::UInt64) => {
                Arc::new(UInt64Array::new(values.drain(..).map(i64::cast_unsigned).collect(), nulls))
            }
            (Values::Integers(values), FieldType::Int32 | FieldType::Date) => {
                Arc::new(Int32Array::new(values.drain(..).map(|value| value as i32).collect(), nulls))
            }
            (Values::Integers(values), _) => Arc::new(Int64Array::new(recycle(values).into(), nulls)),
            (Values::Floats(values), _) => Arc::new(Float64Array::new(recycle(values).into(), nulls)),
            (Values::Decimals(values, digits, scale), _) => {
                built(Decimal256Array::new(recycle(values).into(), nulls).with_precision_and_scale(*digits, *scale))?
            }
            (Values::Strings(texts) | Values::Json(texts), _) => texts.finish_strings(nulls)?,
            (Values::Bytes(texts, _), _) => texts.finish_bytes(nulls)?,
            (Values::List(ends, items), _) => built(ListArray::try_new(
                Arc::new(items.kind.arrow_field("item")),
                ends.finish(),
                items.finish()?,
                nulls,
            ))?,
            (Values::Map(ends, entries), _) => {
                map_of(&target, ends.finish(), vec![entries[0].finish()?, entries[1].finish()?], nulls)?
            }
            (Values::Struct(object), _) => object.finish(rows, nulls)?,
            (Values::Headers(headers, _), _) => headers.finish()?,
        };
        if plain.data_type() == &target { Ok(plain) } else { cast(&plain, &target) }
    }
}
