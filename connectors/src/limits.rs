//! The sizes past which input is refused.

/// One line, row or array element of a text file, after decompression.
pub(crate) const MOST_RECORD_BYTES: usize = 64 << 20;
/// Levels of lists and objects inside a value.
pub(crate) const MOST_NESTING: usize = 64;
/// What a batch aims at.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
pub(crate) const BATCH_ROWS: usize = 8192;

pub(crate) fn too_long() -> String {
    format!("the record is longer than the limit of {} MiB", MOST_RECORD_BYTES >> 20)
}
