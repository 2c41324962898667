//! The sizes past which input is refused.

/// One line, row or array element of a text file, after decompression.
pub(crate) const MOST_RECORD_BYTES: usize = 64 << 20;
/// Levels of lists and objects inside a value.
pub(crate) const MOST_NESTING: usize = 64;
/// What a batch aims at.
pub(crate) const BATCH_BYTES: usize = 1 << 20;
pub(crate) const BATCH_ROWS: usize = 8192;
/// The cells that the lists of one value may unpack to. A field that an object lacks takes a cell too.
pub(crate) const MOST_CELLS: usize = 16_000_000;
/// What a batch of wide rows aims at.
pub(crate) const BATCH_CELLS: usize = 2_000_000;

pub(crate) fn too_long() -> String {
    format!("the record is longer than the limit of {} MiB", MOST_RECORD_BYTES >> 20)
}

pub(crate) fn too_many_cells() -> String {
    format!("its lists unpack to more than the limit of {} million cells", MOST_CELLS / 1_000_000)
}
