//! The values of `ORDER BY` as bytes that sort as the rows are to.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use hybrid_source::Result;

use crate::accumulators::{Order, Ranked, is_number};
use crate::state::cells::{Cells, is_text};

pub(crate) fn is_sortable(kind: &DataType) -> bool {
    is_number(kind) || is_text(kind)
}

pub(super) struct SortColumn {
    cells: Cells,
    /// `None` for text.
    number: Option<Order>,
    options: SortOptions,
}

impl SortColumn {
    pub(super) fn new(column: &ArrayRef, options: SortOptions) -> Result<Self> {
        let number = is_number(column.data_type()).then(|| Order::of(column.data_type()));
        Ok(Self { cells: Cells::of(column)?, number, options })
    }

    /// No value's bytes begin with another's, so those of the next column may follow.
    #[inline]
    pub(super) fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.cells.is_null(row) {
            return out.push(if self.options.nulls_first { 0 } else { 2 });
        }
        out.push(1);
        let (start, cell) = (out.len(), self.cells.value(row));
        if let Some(order) = self.number {
            // One more byte has room for the sign of a number that has none.
            let width = (cell.len() + usize::from(order == Order::Unsigned)).min(16);
            out.extend_from_slice(&i128::of(cell, order).to_be_bytes()[16 - width..]);
            out[start] ^= 0x80;
        } else {
            for &byte in cell {
                out.push(byte);
                if byte == 0 {
                    out.push(0xff);
                }
            }
            out.extend([0, 0]);
        }
        if self.options.descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}
