//! Which format a file has: by its first bytes where they are certain, and else by the settings or its name.

use hybrid_source::{Error, Result};

use super::frames::BOM;
use super::input::Input;
use super::{Kind, ReadOptions, Wrapping, console};
use crate::store::Object;

/// Also gives the file's content, if that had to be opened.
pub(super) fn detect(object: &Object, options: &ReadOptions) -> Result<(Kind, Option<Input>)> {
    let (declared, named) = (options.format.clone().map(|format| format.0), Kind::of_name(object.name()));
    let is_declared = declared.is_some();
    let expected = match (declared, named) {
        // The user vouches that no value has a newline. The values are still bytes.
        (Some(Kind::Text), Some(Kind::Binary)) => Some(Kind::Binary),
        (declared, named) => declared.or(named),
    };
    match expected {
        Some(kind @ (Kind::Parquet | Kind::Custom(_))) => return Ok((kind, None)),
        // A value may begin with any bytes.
        Some(kind @ (Kind::Binary | Kind::Bytes)) => return Ok((kind, Some(Input::open_by_name(object)?))),
        _ => {}
    }
    let mut input = Input::open(object)?;
    let head = input.peek(256)?;
    let text = head.strip_prefix(BOM).unwrap_or(head);
    let may_be_labelled = !is_declared && options.wrapping == Wrapping::None;
    let kind = match (by_magic(head), expected, options.wrapping) {
        (Some(kind), ..) => kind,
        (_, None | Some(Kind::Text), _) if may_be_labelled && console::is_labelled(text) => Kind::Console,
        (_, Some(kind), _) => kind,
        (_, _, Wrapping::Secor) => Kind::Text,
        // Lenses names gzipped JSON `.gz`.
        (_, _, Wrapping::Lenses) => Kind::JsonLines,
        _ if matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) => Kind::Json,
        (_, _, Wrapping::Aiven) => Kind::Csv,
        _ => return Err(unknown_format(object.name(), head)),
    };
    Ok((kind, Some(input)))
}

/// Each has a byte that no text has there.
pub(super) fn by_magic(head: &[u8]) -> Option<Kind> {
    match head {
        [b'P', b'A', b'R', b'1', 0x15, ..] => Some(Kind::Parquet),
        [b'O', b'b', b'j', 1, ..] => Some(Kind::Avro),
        [b'S', b'E', b'Q', 1..=6, ..] => Some(Kind::Sequence),
        _ => None,
    }
}

fn unknown_format(file: &str, head: &[u8]) -> Error {
    if head.starts_with(b"ORC") && !super::input::is_text(head) {
        return Error::config(format!("{file} is ORC, which is not supported")).with_help("export it as Parquet");
    }
    Error::config(format!("neither the name of {file} nor its first bytes say what format it has")).with_help(
        "set format = \"csv\" or another, or select the data files with a pattern such as `folder/**/*.parquet`",
    )
}
