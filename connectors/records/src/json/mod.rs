//! JSON straight into Arrow columns. One input gives exactly one row or one error, so rows never
//! drift from their offsets, and no value is changed to fit an inferred type.

mod any_order;
mod column;
pub mod connect;
mod exact;
mod guesses;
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

pub use column::{Column, Rules};
pub(crate) use exact::exact_number;
pub use headers::Headers;
pub use infer::{infer, infer_cell};
pub use messages::{MessageDecoder, advice_for};
pub use object::Object;
pub use rows::{Layout, RowDecoder};
pub use scan::{Scanner, member};
pub use text::Spelling;
pub use widen::widen_for_cell;
