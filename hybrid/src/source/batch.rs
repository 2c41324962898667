use std::ops::Range;

use crate::Versioned;

/// Records of one split, handed on together. Any `Vec` is a batch.
pub trait Batch: Send + Sync + 'static {
    /// What all sources of a chain must agree on. It is kept in the checkpoint.
    type Schema: Versioned + Default + Clone;

    /// The number of records.
    fn len(&self) -> usize;

    /// Whether there are no records.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Roughly how many bytes it holds, for the read-ahead budget.
    fn memory_size(&self) -> usize;

    /// How many bytes of data its records have, for rate limits and metrics.
    fn data_size(&self) -> usize {
        self.memory_size()
    }

    /// Some of its records, if that costs no copy. A transform's error then names the record that it fails on.
    fn part(&self, _rows: Range<usize>) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// Where its records are from, for messages, such as `orders/2 at offset 60`.
    fn place(&self) -> Option<String> {
        None
    }
}

impl<T: Send + Sync + 'static> Batch for Vec<T> {
    type Schema = ();

    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn memory_size(&self) -> usize {
        size_of_val(self.as_slice())
    }
}
