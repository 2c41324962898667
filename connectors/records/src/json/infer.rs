use super::exact::{fits_float64, is_non_finite};
use super::scan::{Scanned, Scanner};
use crate::types::{Field, FieldType, merge_fields};

/// The narrowest type of one JSON text. Strings stay strings, whatever they look like.
pub fn infer(json: &[u8]) -> Scanned<FieldType> {
    let mut scanner = Scanner::new(json);
    let kind = type_of(&mut scanner)?;
    scanner.end().map(|()| kind)
}

fn type_of(json: &mut Scanner<'_>) -> Scanned<FieldType> {
    Ok(match json.peek() {
        b'{' => {
            let mut members = Vec::new();
            json.each(|json| {
                members.push(Field::new(String::from_utf8_lossy(&json.name()?), type_of(json)?));
                Ok(())
            })?;
            let mut distinct = Vec::new();
            merge_fields(&mut distinct, members);
            FieldType::Struct(distinct)
        }
        b'[' => {
            let mut item = FieldType::Unknown;
            json.each(|json| {
                item = std::mem::replace(&mut item, FieldType::Unknown).merge(type_of(json)?);
                json.count_item(if let FieldType::Struct(fields) = &item { fields.len() + 1 } else { 1 })
            })?;
            FieldType::List(Box::new(item))
        }
        _ => match json.raw()? {
            b"null" => FieldType::Unknown,
            b"true" | b"false" => FieldType::Bool,
            [b'"', ..] => FieldType::String,
            number => type_of_number(number),
        },
    })
}

fn type_of_number(number: &[u8]) -> FieldType {
    if !number.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) || number == b"-0" {
        return if is_non_finite(number) || fits_float64(number) { FieldType::Float64 } else { FieldType::Json };
    }
    match String::from_utf8_lossy(number).parse::<i64>() {
        Ok(whole) if whole.unsigned_abs() < 1 << 53 => FieldType::Int64,
        Ok(_) => FieldType::LongInt,
        Err(_) if number.len() <= 38 => FieldType::Decimal(38, 0),
        Err(_) => FieldType::Json,
    }
}

/// The type of a CSV cell. A number with a leading zero or too many digits is a code, so it stays a string.
pub fn infer_cell(text: &[u8]) -> FieldType {
    let text = text.trim_ascii();
    if text.is_empty() {
        return FieldType::Unknown;
    }
    if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") {
        return FieldType::Bool;
    }
    match super::scan::is_number(text).then(|| type_of_number(text)) {
        Some(kind @ (FieldType::Int64 | FieldType::LongInt | FieldType::Float64)) => kind,
        _ => FieldType::String,
    }
}
