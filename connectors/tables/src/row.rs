//! One row of a table's metadata, which both formats give as Arrow columns.

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};

/// Each getter gives `None` for a null, a missing column or one of another type.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) rows: &'a StructArray,
    pub(crate) index: usize,
}

impl<'a> Row<'a> {
    pub(crate) fn all(rows: &'a StructArray) -> impl Iterator<Item = Self> {
        (0..rows.len()).map(move |index| Self { rows, index })
    }

    pub(crate) fn column(&self, name: &str) -> Option<&'a ArrayRef> {
        self.rows.column_by_name(name).filter(|column| column.is_valid(self.index))
    }

    pub(crate) fn inner(&self, name: &str) -> Option<Self> {
        Some(Self { rows: self.column(name)?.as_struct_opt()?, ..*self })
    }

    /// The structs of a list, or the pairs of a map.
    pub(crate) fn items(&self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        let parts = |column: &'a ArrayRef| match column.as_list_opt::<i32>() {
            Some(list) => Some((list.values().as_struct_opt()?, list.value_offsets())),
            None => column.as_map_opt().map(|map| (map.entries(), map.value_offsets())),
        };
        let index = self.index;
        self.column(name).and_then(parts).into_iter().flat_map(move |(rows, ends)| {
            (ends[index] as usize..ends[index + 1] as usize).map(move |index| Self { rows, index })
        })
    }

    pub(crate) fn text(&self, name: &str) -> Option<&'a str> {
        Some(self.column(name)?.as_string_opt::<i32>()?.value(self.index))
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        Some(self.column(name)?.as_binary_opt::<i32>()?.value(self.index))
    }

    pub(crate) fn number(&self, name: &str) -> Option<i64> {
        let column = self.column(name)?;
        match column.as_primitive_opt::<Int32Type>() {
            Some(ints) => Some(ints.value(self.index).into()),
            None => Some(column.as_primitive_opt::<Int64Type>()?.value(self.index)),
        }
    }
}
