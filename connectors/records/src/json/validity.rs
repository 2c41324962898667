//! Which rows of a growing column are null. A row that is not costs one addition.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::NullBuffer;

#[derive(Default)]
pub(super) struct Validity {
    len: usize,
    nulls: Vec<u32>,
}

impl Validity {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn append_non_null(&mut self) {
        self.len += 1;
    }

    pub(super) fn append_non_nulls(&mut self, rows: usize) {
        self.len += rows;
    }

    pub(super) fn append_null(&mut self) {
        self.nulls.push(self.len as u32);
        self.len += 1;
    }

    pub(super) fn truncate(&mut self, rows: usize) {
        self.len = self.len.min(rows);
        while self.nulls.pop_if(|row| *row as usize >= rows).is_some() {}
    }

    pub(super) fn finish(&mut self) -> Option<NullBuffer> {
        let len = std::mem::take(&mut self.len);
        (!self.nulls.is_empty()).then(|| {
            let mut bits = BooleanBufferBuilder::new(len);
            bits.append_n(len, true);
            self.nulls.drain(..).for_each(|row| bits.set_bit(row as usize, false));
            bits.finish().into()
        })
    }
}
