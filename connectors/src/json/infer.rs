use super::scan::{Scanned, Scanner};
use crate::record::types::{Field, FieldType, merge_fields};

/// The narrowest type of one JSON text. Strings stay strings, whatever they look like.
pub(crate) fn infer(json: &[u8]) -> Scanned<FieldType> {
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
                Ok(())
            })?;
            FieldType::List(Box::new(item))
        }
        _ => match json.raw()? {
            b"null" => FieldType::Unknown,
            b"true" | b"false" => FieldType::Bool,
            [b'"', ..] => FieldType::String,
            number if !number.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => FieldType::Float64,
            number if String::from_utf8_lossy(number).parse::<i64>().is_ok() => FieldType::Int64,
            number if number.len() <= 38 => FieldType::Decimal(38, 0),
            _ => FieldType::Json,
        },
    })
}
