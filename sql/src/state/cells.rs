//! Rows as bytes, and back. Equal values have equal bytes.
//!
//! Checkpoints keep these bytes, so Arrow's row format, which may change, will not do.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, ListArray, MapArray, NullBufferBuilder, StructArray, make_array,
    new_null_array,
};
use arrow::buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use hybrid_source::{Error, Result};

use super::codec::put_count;
use crate::columns::cast;
use crate::error::in_rows;

pub(crate) fn is_text(kind: &DataType) -> bool {
    use DataType::*;
    matches!(kind, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

pub(crate) fn is_supported(kind: &DataType) -> bool {
    match kind {
        DataType::List(item) | DataType::Map(item, _) => is_supported(item.data_type()),
        DataType::Struct(fields) => fields.iter().all(|field| is_supported(field.data_type())),
        _ => is_text(kind) || width_of(kind).is_some(),
    }
}

pub(crate) fn stored_type(kind: &DataType) -> DataType {
    match kind {
        DataType::Boolean | DataType::Null => DataType::UInt8,
        kind if is_text(kind) || kind.is_nested() => DataType::Binary,
        other => other.clone(),
    }
}

pub(crate) fn width_of(kind: &DataType) -> Option<usize> {
    stored_type(kind).primitive_width()
}

/// Byte strings that lie end to end.
#[derive(Default)]
pub(crate) struct Packed {
    /// What is past the last end is the next string, as far as it is written.
    pub(crate) bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    /// Each row of the columns, after a prefix that `begin` writes.
    pub(crate) fn of_rows(columns: &[Cells], rows: usize, mut begin: impl FnMut(usize, &mut Vec<u8>)) -> Self {
        let mut packed = Self { bytes: Vec::with_capacity(rows * 9 * columns.len()), ends: Vec::with_capacity(rows) };
        for row in 0..rows {
            begin(row, &mut packed.bytes);
            write_row(columns, row, &mut packed.bytes);
            packed.end();
        }
        packed
    }

    #[inline]
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.end();
    }

    #[inline]
    pub(crate) fn end(&mut self) {
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub(crate) fn get(&self, number: usize) -> &[u8] {
        &self.bytes[number.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[number]]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|number| self.get(number))
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }
}

/// A column, ready to give each value as bytes.
pub(crate) struct Cells {
    nulls: Option<NullBuffer>,
    bytes: Buffer,
    layout: Layout,
}

enum Layout {
    Fixed(usize),
    Varying(OffsetBuffer<i32>),
}

impl Cells {
    /// For keys and comparisons, in which there is one zero and one NaN.
    pub(crate) fn of(column: &ArrayRef) -> Result<Self> {
        // Adding zero turns -0 into 0.
        let plain: ArrayRef = match column.data_type() {
            DataType::Float32 => {
                let floats = column.as_primitive::<Float32Type>();
                Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }))
            }
            DataType::Float64 => {
                let floats = column.as_primitive::<Float64Type>();
                Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
            }
            _ => column.clone(),
        };
        Self::exact(&plain)
    }

    /// For rows that are given back as they came.
    pub(crate) fn exact(column: &ArrayRef) -> Result<Self> {
        let plain = if column.data_type().is_nested() { flattened(column)? } else { column.clone() };
        let plain = cast(&plain, &stored_type(plain.data_type()))?;
        let (bytes, layout) = match (plain.data_type().primitive_width(), plain.to_data()) {
            (Some(width), data) => (data.buffers()[0].slice(data.offset() * width), Layout::Fixed(width)),
            (None, _) => {
                (plain.as_binary::<i32>().values().clone(), Layout::Varying(plain.as_binary().offsets().clone()))
            }
        };
        Ok(Self { nulls: plain.logical_nulls().filter(|nulls| nulls.null_count() > 0), bytes, layout })
    }

    pub(crate) fn of_all(columns: &[ArrayRef]) -> Result<Vec<Self>> {
        columns.iter().map(Self::of).collect()
    }

    pub(crate) fn exact_all(columns: &[ArrayRef]) -> Result<Vec<Self>> {
        columns.iter().map(Self::exact).collect()
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub(crate) fn value(&self, row: usize) -> &[u8] {
        match &self.layout {
            Layout::Fixed(width) => &self.bytes[row * width..][..*width],
            Layout::Varying(ends) => &self.bytes[ends[row] as usize..ends[row + 1] as usize],
        }
    }

    /// Appends 0 for a null. Else 1 and the value, or if its width varies its length plus 1 in LEB128 and the value.
    #[inline]
    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.push(0);
        }
        let value = self.value(row);
        put_count(out, if let Layout::Fixed(_) = self.layout { 1 } else { value.len() + 1 });
        match <[u8; 8]>::try_from(value) {
            // The commonest width needs no call to `memcpy`.
            Ok(word) => out.extend(word),
            Err(_) => out.extend_from_slice(value),
        }
    }
}

#[inline]
pub(crate) fn write_row(columns: &[Cells], row: usize, out: &mut Vec<u8>) {
    columns.iter().for_each(|column| column.write(row, out));
}

/// A row is its fields in turn, and an array or a map its items.
fn flattened(column: &ArrayRef) -> Result<ArrayRef> {
    let (parts, ends) = match column.data_type() {
        DataType::Struct(_) => (Cells::exact_all(column.as_struct().columns())?, None),
        DataType::Map(..) => {
            let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
            (vec![Cells::exact(&entries)?], Some(column.as_map().value_offsets()))
        }
        _ => (vec![Cells::exact(column.as_list::<i32>().values())?], Some(column.as_list::<i32>().value_offsets())),
    };
    let (mut flat, mut bytes) = (CellsBuilder::new(&DataType::Binary, column.len()), Vec::new());
    for row in 0..column.len() {
        bytes.clear();
        let items = ends.map_or(row..row + 1, |ends| ends[row] as usize..ends[row + 1] as usize);
        items.for_each(|item| write_row(&parts, item, &mut bytes));
        flat.push(column.is_valid(row).then_some(&bytes[..]));
    }
    flat.finish()
}

/// Takes the first cell off a row. A row that has run out gives nulls.
#[inline]
fn next_cell<'a>(row: &mut &'a [u8], width: Option<usize>) -> Option<&'a [u8]> {
    let (mut head, mut shift) = (0, 0);
    while let Some(byte) = row.split_off_first() {
        (head, shift) = (head | usize::from(byte & 0x7f).wrapping_shl(shift), shift + 7);
        if *byte < 0x80 {
            break;
        }
    }
    head.checked_sub(1).and_then(|length| row.split_off(..width.unwrap_or(length)))
}

/// The columns of rows that [`write_row`] made. An empty row is all nulls.
pub(crate) fn read<'a>(types: &[DataType], rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
    let mut columns: Vec<_> = types.iter().map(|kind| CellsBuilder::new(kind, rows.len())).collect();
    for mut row in rows {
        for column in &mut columns {
            column.push(next_cell(&mut row, column.width));
        }
    }
    columns.into_iter().map(CellsBuilder::finish).collect()
}

pub(crate) struct CellsBuilder<'a> {
    kind: &'a DataType,
    pub(crate) width: Option<usize>,
    nulls: NullBufferBuilder,
    bytes: MutableBuffer,
    ends: Vec<i32>,
}

impl<'a> CellsBuilder<'a> {
    pub(crate) fn new(kind: &'a DataType, rows: usize) -> Self {
        let width = width_of(kind);
        let mut ends = Vec::with_capacity(if width.is_none() { rows + 1 } else { 1 });
        ends.push(0);
        let bytes = MutableBuffer::new(rows * width.unwrap_or(16));
        Self { kind, width, nulls: NullBufferBuilder::new(rows), bytes, ends }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: Option<&[u8]>) {
        self.nulls.append(value.is_some());
        match value.map(|value| (<[u8; 8]>::try_from(value), value)) {
            Some((Ok(word), _)) => self.bytes.push(u64::from_ne_bytes(word)),
            Some((_, value)) => self.bytes.extend_from_slice(value),
            None => self.bytes.extend_zeros(self.width.unwrap_or(0)),
        }
        if self.width.is_none() {
            self.ends.push(self.bytes.len() as i32);
        }
    }

    pub(crate) fn finish(mut self) -> Result<ArrayRef> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        if self.kind.is_null() {
            return Ok(new_null_array(self.kind, rows));
        }
        if self.width.is_some() {
            let data = ArrayData::builder(stored_type(self.kind)).len(rows).nulls(nulls).add_buffer(self.bytes.into());
            return cast(&make_array(data.build().map_err(in_rows)?), self.kind);
        }
        if i32::try_from(self.bytes.len()).is_err() {
            return Err(Error::failed("one step of the query changes more than 2 GB of a column at once"));
        }
        let flat = BinaryArray::try_new(OffsetBuffer::new(self.ends.into()), self.bytes.into(), nulls);
        match (flat.map_err(in_rows)?, self.kind) {
            (flat, kind) if kind.is_nested() => nested(&flat, kind),
            (flat, kind) => cast(&(Arc::new(flat) as ArrayRef), kind),
        }
    }
}

/// The reverse of [`flattened`].
fn nested(flat: &BinaryArray, kind: &DataType) -> Result<ArrayRef> {
    let (cells, nulls) = ((0..flat.len()).map(|row| flat.value(row)), flat.nulls().cloned());
    let item = match kind {
        DataType::List(item) | DataType::Map(item, _) => item,
        DataType::Struct(fields) => {
            let types: Vec<_> = fields.iter().map(|field| field.data_type().clone()).collect();
            let rows = StructArray::try_new_with_length(fields.clone(), read(&types, cells)?, nulls, flat.len());
            return Ok(Arc::new(rows.map_err(in_rows)?));
        }
        _ => return Err(crate::error::bug(format!("{kind} cannot be kept in the state"))),
    };
    let (mut items, mut ends) = (CellsBuilder::new(item.data_type(), flat.len()), vec![0]);
    for mut cell in cells {
        while !cell.is_empty() {
            items.push(next_cell(&mut cell, items.width));
        }
        ends.push(items.nulls.len() as i32);
    }
    let (ends, items) = (OffsetBuffer::new(ends.into()), items.finish()?);
    Ok(match kind {
        DataType::Map(_, is_sorted) => {
            let map = MapArray::try_new(item.clone(), ends, items.as_struct().clone(), nulls, *is_sorted);
            Arc::new(map.map_err(in_rows)?)
        }
        _ => Arc::new(ListArray::try_new(item.clone(), ends, items, nulls).map_err(in_rows)?),
    })
}
