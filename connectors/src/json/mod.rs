//! JSON straight into Arrow columns. One input gives exactly one row or one error, so rows never
//! drift from their offsets, and no value is changed to fit an inferred type.

mod column;
pub(crate) mod connect;
mod exact;
mod headers;
mod infer;
mod messages;
mod object;
mod pattern;
mod rows;
mod scalar;
mod scan;
mod text;
mod validity;
mod widen;

pub(crate) use column::{Column, Rules};
pub(crate) use exact::exact_number;
pub(crate) use headers::Headers;
pub(crate) use infer::{infer, infer_cell};
pub(crate) use messages::{MessageDecoder, advice_for};
pub(crate) use object::Object;
pub(crate) use rows::{Layout, RowDecoder};
pub(crate) use scan::{Scanner, member};
pub(crate) use text::Spelling;
pub(crate) use widen::widen_for_cell;
