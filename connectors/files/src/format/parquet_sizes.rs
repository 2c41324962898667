//! How many rows of a Parquet row group make a batch, going by what they unpack to.
//!
//! The footer's sizes are those of encoded pages. A dictionary can make each row of a tiny page as long
//! as its longest entry, and a run length can make any number of values from a few bytes.

use std::sync::Arc;

use hybrid_source_records::limits::{BATCH_BYTES, BATCH_ROWS, MOST_CELLS, too_many_cells};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::parquet_footer::refusal;
use super::parquet_windows::Windows;

const USUAL_BYTES: u64 = 2 * BATCH_BYTES as u64;
/// What a batch may take if all its rows have the longest entries.
const MOST_BYTES: u64 = 32 << 20;
/// What a row may take on average.
const MOST_ROW_BYTES: u64 = 256 << 20;
/// Real lists do not pack this many values into a byte.
const MOST_VALUES_PER_BYTE: u64 = 1000;

/// What some columns of a row group unpack to, in bytes.
#[derive(Default)]
struct Size {
    likely: u64,
    most: u64,
}

pub(super) fn pages(source: &Windows, group: &RowGroupMetaData, leaf: usize) -> Result<SerializedPageReader<Windows>> {
    SerializedPageReader::new(Arc::new(source.clone()), group.column(leaf), group.num_rows() as usize, None)
}

pub(super) fn rows_in_a_batch(source: &Windows, group: &RowGroupMetaData, leaves: &[usize]) -> Result<usize> {
    let (rows, mut total) = (group.num_rows().max(1) as u64, Size::default());
    for &leaf in leaves {
        let size = size_of_column(source, group, leaf)?;
        total = Size { likely: total.likely.saturating_add(size.likely), most: total.most.saturating_add(size.most) };
    }
    if total.likely / rows > MOST_ROW_BYTES {
        return Err(refusal(format!("a row unpacks to more than the limit of {} MiB", MOST_ROW_BYTES >> 20)));
    }
    let fitting = |room: u64, size: u64| room / size.div_ceil(rows).max(1);
    Ok((fitting(USUAL_BYTES, total.likely).min(fitting(MOST_BYTES, total.most)) as usize).clamp(1, BATCH_ROWS))
}

fn size_of_column(source: &Windows, group: &RowGroupMetaData, leaf: usize) -> Result<Size> {
    let chunk = group.column(leaf);
    let (values, encoded) = (chunk.num_values().max(0) as u64, chunk.uncompressed_size().max(0) as u64);
    let in_lists = values.saturating_sub(group.num_rows() as u64);
    let may_be_in_one_row = values / group.num_rows().max(1) as u64 > MOST_CELLS as u64
        || in_lists > (MOST_CELLS as u64).max(encoded.saturating_mul(MOST_VALUES_PER_BYTE));
    if may_be_in_one_row {
        return Err(refusal(too_many_cells()));
    }
    let each = |bytes: u64| values.saturating_mul(bytes).max(encoded);
    let exactly = |bytes: u64| Ok(Size { likely: bytes, most: bytes });
    match chunk.column_type() {
        Type::BYTE_ARRAY => {}
        Type::FIXED_LEN_BYTE_ARRAY => return exactly(each(chunk.column_descr().type_length().max(0) as u64)),
        _ => return exactly(each(8)),
    }
    let stated = chunk.unencoded_byte_array_data_bytes().map(|bytes| (bytes.max(0) as u64).max(each(4)));
    if let Some(bytes) = stated.filter(|bytes| *bytes <= MOST_BYTES) {
        return exactly(bytes);
    }
    let has = |wanted: &[Encoding]| chunk.encodings().any(|encoding| wanted.contains(&encoding));
    let mut size = Size { likely: each(4), most: each(4) };
    if has(&[Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY])
        && let Some(Page::DictionaryPage { buf, num_values, .. }) = pages(source, group, leaf)?.get_next_page()?
    {
        size = Size { likely: each(buf.len() as u64 / u64::from(num_values.max(1))), most: each(longest_entry(&buf)) };
    }
    // Each value may repeat all of the one before it, and nothing but the pages says how long that is.
    if has(&[Encoding::DELTA_BYTE_ARRAY]) && stated.is_none() {
        size.most = size.most.max(each(encoded.min(64 << 10)));
    }
    Ok(Size { likely: stated.unwrap_or(size.likely), most: size.most })
}

/// Each entry follows its length.
fn longest_entry(mut dictionary: &[u8]) -> u64 {
    let mut longest = 0;
    while let Some((length, rest)) = dictionary.split_first_chunk() {
        let length = (u32::from_le_bytes(*length) as usize).min(rest.len());
        (longest, dictionary) = (longest.max(length), &rest[length..]);
    }
    longest as u64
}
