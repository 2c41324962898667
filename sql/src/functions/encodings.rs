//! Hashes, hexadecimal, Base64 and URLs.

use std::fmt::Write;
use std::sync::LazyLock;

use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hybrid_source::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;
use sha2::Digest;

use super::rows::Takes::*;
use super::rows::{Flink, Row, text, wrong_argument};
use super::scalar::Given;
use super::value::Value;

pub(super) fn all() -> Vec<Flink> {
    let hash = |name, apply| Flink::new(name, &[Any], text, apply).checked_by(takes_text);
    vec![
        hash("md5", digest::<md5::Md5>),
        hash("sha1", digest::<sha1::Sha1>),
        hash("sha224", digest::<sha2::Sha224>),
        hash("sha256", digest::<sha2::Sha256>),
        hash("sha384", digest::<sha2::Sha384>),
        hash("sha512", digest::<sha2::Sha512>),
        Flink::new("sha2", &[Any, Whole], text, sha2_of_length).checked_by(takes_text),
        Flink::new("to_base64", &[Any], text, |row| Ok(STANDARD.encode(bytes(row)).into())).checked_by(takes_text),
        Flink::new("from_base64", &[Text], text, from_base64),
        Flink::new("hex", &[Any], text, hexadecimal)
            .checked_by(|given| if given.types[0].is_integer() { Ok(()) } else { takes_text(given) }),
        Flink::new("unhex", &[Text], binary, from_hexadecimal),
        Flink::new("encode", &[Text, Text], binary, |row| Ok(bytes(row).into())).checked_by(is_utf8),
        Flink::new("decode", &[Any, Text], text, |row| Ok(lossy(bytes(row)))).checked_by(is_utf8),
        Flink::new("url_encode", &[Text], text, url_encode),
        Flink::new("url_decode", &[Text], text, url_decode),
        Flink::new("parse_url", &[Text, Text, Text], text, |row| Ok(parse_url(row).into())).optional(1),
    ]
}

fn binary(_: &Given<'_>) -> Result<DataType> {
    Ok(DataType::Binary)
}

pub(super) fn takes_text(given: &Given<'_>) -> Result<()> {
    match &given.types[0] {
        DataType::Utf8 | DataType::Binary | DataType::Null => Ok(()),
        other => Err(wrong_argument(0, other, "a STRING")),
    }
}

fn is_utf8(given: &Given<'_>) -> Result<()> {
    match given.text(1) {
        Some(name) if name.eq_ignore_ascii_case("utf-8") || name.eq_ignore_ascii_case("utf8") => takes_text(given),
        _ => Err(Error::config("the character set must be 'UTF-8'")),
    }
}

fn bytes(row: &Row<'_>) -> Vec<u8> {
    if let Value::Bytes(bytes) = row.value(0) { bytes.into_owned() } else { row.text(0).into() }
}

fn lossy(bytes: Vec<u8>) -> Value<'static> {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

fn hex_of(bytes: &[u8]) -> String {
    let mut digits = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| _ = write!(digits, "{byte:02x}"));
    digits
}

fn digest<'a, D: Digest>(row: &Row<'a>) -> Result<Value<'a>> {
    Ok(hex_of(&D::digest(bytes(row))).into())
}

fn sha2_of_length<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    match row.whole(1) {
        224 => digest::<sha2::Sha224>(row),
        256 => digest::<sha2::Sha256>(row),
        384 => digest::<sha2::Sha384>(row),
        512 => digest::<sha2::Sha512>(row),
        other => Err(Error::data(format!("the length is {other}, and must be 224, 256, 384 or 512"))),
    }
}

fn from_base64<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let decoded = STANDARD_NO_PAD.decode(row.text(0).trim_end_matches('='));
    decoded.map(lossy).map_err(|error| Error::data(format!("the text is not Base64: {error}")))
}

fn hexadecimal<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    Ok(if row.kind(0).is_integer() { format!("{:X}", row.whole(0)) } else { hex_of(&bytes(row)).to_uppercase() }.into())
}

/// As in Flink, a first digit that has no other to pair with counts as 0.
fn from_hexadecimal<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let digits: Option<Vec<_>> = row.text(0).chars().map(|digit| digit.to_digit(16)).collect();
    let byte = |pair: &[u32]| if let [high, low] = pair { (high * 16 + low) as u8 } else { 0 };
    Ok(digits.map(|digits| digits.rchunks(2).rev().map(byte).collect::<Vec<_>>()).into())
}

fn url_encode<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_').remove(b' ');
    Ok(utf8_percent_encode(row.text(0), ESCAPED).to_string().replace(' ', "+").into())
}

fn url_decode<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let is_escape = |rest: &str| rest.as_bytes().get(..2).is_some_and(|pair| pair.iter().all(u8::is_ascii_hexdigit));
    let text = row.text(0).replace('+', " ");
    let is_valid = text.split('%').skip(1).all(is_escape);
    Ok(is_valid.then(|| percent_decode_str(&text).decode_utf8_lossy().into_owned()).into())
}

/// The parts are as they are written, which a library for URLs would not leave them. Java knows only these schemes.
fn parse_url<'a>(row: &Row<'a>) -> Option<Value<'a>> {
    static URL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let authority = r"(?<authority>(?:(?<userinfo>[^/?#@]*)@)?(?<host>\[[^\]/]*\]|[^/?#:]*)(?::\d*)?)";
        let file = r"(?<file>(?<path>/[^?#]*|)(?:\?(?<query>[^#]*))?)";
        Regex::new(&format!(r"(?s)^(?<protocol>(?i:https?|ftp|file))://{authority}{file}(?:#(?<ref>.*))?$")).ok()
    });
    let (parts, name) = (URL.as_ref()?.captures(row.text(0).trim_matches(|letter| letter <= ' '))?, row.text(1));
    let part = parts.name(&name.to_lowercase()).filter(|_| name == name.to_uppercase())?.as_str();
    match name {
        "QUERY" if row.len() == 3 => {
            part.split('&').find_map(|pair| pair.strip_prefix(row.text(2))?.strip_prefix('=')).map(Into::into)
        }
        _ if row.len() == 3 => None,
        "PROTOCOL" => Some(part.to_lowercase().into()),
        _ => Some(part.into()),
    }
}
