//! The sizes past which input is refused.

/// One line, row or array element of a text file, after decompression.
pub const MOST_RECORD_BYTES: usize = 64 << 20;
/// Levels of lists and objects inside a value.
pub const MOST_NESTING: usize = 64;
/// What a batch aims at.
pub const BATCH_BYTES: usize = 1 << 20;
/// The most rows of a batch.
pub const BATCH_ROWS: usize = 8192;
/// The cells that the lists of one value may unpack to. A field that an object lacks takes a cell too.
pub const MOST_CELLS: usize = 16_000_000;
/// What a batch of wide rows aims at.
pub(crate) const BATCH_CELLS: usize = 2_000_000;

/// The reason for a record past [`MOST_RECORD_BYTES`].
pub fn too_long() -> String {
    format!("the record is longer than the limit of {} MiB", MOST_RECORD_BYTES >> 20)
}

/// The reason for a value whose lists are past their limit.
pub fn too_many_cells() -> String {
    format!("its lists unpack to more than the limit of {} million cells", MOST_CELLS / 1_000_000)
}
