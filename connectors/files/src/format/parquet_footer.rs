//! A Parquet file's footer, checked and corrected before the decoder trusts it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use hybrid_source_records::limits::{BATCH_ROWS, MOST_NESTING};
use hybrid_source_records::types::{Field as OurField, FieldType};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescriptor;

use super::leaves::{Correction, OldCalendar};
use super::parquet_sizes::pages;
use super::parquet_windows::Windows;

/// The Julian days that nanoseconds since 1970 can count: 1678 to 2261.
const DAYS_OF_NANOSECONDS: std::ops::Range<u32> = 2_333_938..2_547_238;

pub(super) fn refusal(reason: impl Into<String>) -> ParquetError {
    ParquetError::General(reason.into())
}

fn too_deep() -> ParquetError {
    refusal(format!("its columns are nested deeper than the limit of {MOST_NESTING} levels"))
}

/// A table goes by the Parquet schema and its field ids, and not by what an Arrow writer has noted beside it.
pub(super) fn load(source: &Windows, is_in_table: bool) -> Result<ArrowReaderMetadata> {
    let tail = source.get_bytes(source.len().saturating_sub(8), 8)?;
    let length = u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]);
    let start = source.len().checked_sub(u64::from(length) + 8).filter(|_| tail.ends_with(b"PAR1"));
    let footer = source.get_bytes(
        start.ok_or_else(|| refusal("it has no footer; if it is compressed as a whole, unpack it"))?,
        length as usize,
    )?;
    // The decoder recurses on the schema. A list or a map takes two of its levels.
    if Thrift(&footer).schema_depth().ok_or_else(|| refusal("its footer is damaged"))? > 2 * MOST_NESTING + 1 {
        return Err(too_deep());
    }
    let metadata = with_total(ParquetMetaDataReader::decode_metadata(&footer)?)?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(is_in_table);
    let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options)?;
    if metadata.schema().fields().iter().any(|field| depth(&OurField::of_arrow(field).kind) > MOST_NESTING) {
        return Err(too_deep());
    }
    Ok(metadata)
}

fn depth(kind: &FieldType) -> usize {
    match kind {
        FieldType::Struct(fields) => 1 + fields.iter().map(|field| depth(&field.kind)).max().unwrap_or(0),
        FieldType::List(item) | FieldType::Map(_, item) => 1 + depth(item),
        _ => 0,
    }
}

/// Some writers leave the total of rows at 0, and the decoder would then read none.
fn with_total(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let total = groups.iter().fold(0_i64, |total, group| total.saturating_add(group.num_rows()));
    if total < file.num_rows() || groups.iter().any(|group| group.num_rows() < 0) {
        return Err(refusal("its footer is damaged: the row groups lack some of the rows"));
    }
    if total == file.num_rows() {
        return Ok(metadata);
    }
    let file = FileMetaData::new(
        file.version(),
        total,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups.to_vec()))
}

fn key<'a>(metadata: &'a ArrowReaderMetadata, wanted: &str) -> Option<&'a str> {
    let pairs = metadata.metadata().file_metadata().key_value_metadata()?;
    pairs.iter().find(|pair| pair.key == wanted).map(|pair| pair.value.as_deref().unwrap_or_default())
}

pub(super) fn correction(metadata: &ArrowReaderMetadata, leaf: &ColumnDescriptor) -> Correction {
    let is_int96 = leaf.physical_type() == Type::INT96;
    let is_dated = match leaf.logical_type_ref() {
        // Spark has never changed the calendar of a time that has no zone.
        Some(LogicalType::Timestamp(time)) => time.is_adjusted_to_u_t_c,
        _ => [ConvertedType::DATE, ConvertedType::TIMESTAMP_MILLIS, ConvertedType::TIMESTAMP_MICROS]
            .contains(&leaf.converted_type()),
    };
    match leaf.logical_type_ref() {
        _ if is_int96 || is_dated => {
            OldCalendar::of(|name| key(metadata, name), is_int96).map_or(Correction::None, Correction::OldCalendar)
        }
        Some(LogicalType::Uuid) => Correction::Uuid,
        Some(LogicalType::Enum) => Correction::Symbol,
        _ if leaf.converted_type() == ConvertedType::ENUM => Correction::Symbol,
        _ => Correction::None,
    }
}

/// Reads INT96 times as microseconds, which hold any date, unless some in `groups` need nanoseconds.
pub(super) fn with_int96_units(
    metadata: ArrowReaderMetadata,
    source: &Windows,
    groups: &[&RowGroupMetaData],
) -> Result<ArrowReaderMetadata> {
    let is_spark = key(&metadata, "org.apache.spark.version").is_some();
    let mut in_micros = Vec::new();
    for (leaf, column) in metadata.parquet_schema().columns().iter().enumerate() {
        let is_int96 = column.physical_type() == Type::INT96;
        in_micros.push(is_int96 && (is_spark || !needs_nanoseconds(source, groups, leaf)?));
    }
    if !in_micros.contains(&true) {
        return Ok(metadata);
    }
    let mut leaves = in_micros.into_iter();
    let fields: Vec<_> = metadata.schema().fields().iter().map(|field| in_microseconds(field, &mut leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}

fn needs_nanoseconds(source: &Windows, groups: &[&RowGroupMetaData], leaf: usize) -> Result<bool> {
    let (mut has_nanoseconds, mut has_far_dates) = (false, false);
    for group in groups {
        let pages = Box::new(pages(source, group, leaf)?);
        let mut column = ColumnReaderImpl::<Int96Type>::new(group.column(leaf).column_descr_ptr(), pages);
        loop {
            let (mut defined, mut repeated, mut times) = (Vec::new(), Vec::new(), Vec::new());
            if column.read_records(BATCH_ROWS, Some(&mut defined), Some(&mut repeated), &mut times)?.0 == 0 {
                break;
            }
            for time in &times {
                let words = time.data();
                has_nanoseconds |= (u64::from(words[1]) << 32 | u64::from(words[0])) % 1000 != 0;
                has_far_dates |= !DAYS_OF_NANOSECONDS.contains(&words[2]);
            }
        }
    }
    if has_nanoseconds && has_far_dates {
        return Err(refusal("a column has both nanoseconds and dates outside 1678 to 2261, and no type holds both"));
    }
    Ok(has_nanoseconds)
}

fn in_microseconds(field: &Field, wanted: &mut dyn Iterator<Item = bool>) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| in_microseconds(member, wanted)).collect())
        }
        DataType::List(item) => DataType::List(in_microseconds(item, wanted).into()),
        DataType::LargeList(item) => DataType::LargeList(in_microseconds(item, wanted).into()),
        DataType::Map(entry, sorted) => DataType::Map(in_microseconds(entry, wanted).into(), *sorted),
        leaf => match (wanted.next(), leaf) {
            (Some(true), DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
            _ => leaf.clone(),
        },
    })
}

/// Just enough of Thrift's compact protocol to count the levels of the schema. `None` is damage.
struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    const SCHEMA: i64 = 2;
    const CHILDREN: i64 = 5;

    /// The schema is a list of elements, each followed by its children.
    fn schema_depth(&mut self) -> Option<usize> {
        let mut id = 0;
        loop {
            let kind = self.field(&mut id)??;
            if id == Self::SCHEMA {
                break;
            }
            self.skip(kind, 0)?;
        }
        let (mut children_left, mut deepest) = (Vec::new(), 0);
        for _ in 0..self.list()?.0 {
            let (mut id, mut children) = (0, 0);
            while let Some(kind) = self.field(&mut id)? {
                if id == Self::CHILDREN { children = self.signed()? } else { self.skip(kind, 0)? }
            }
            if let Some(left) = children_left.last_mut() {
                *left -= 1;
            }
            children_left.push(children);
            deepest = deepest.max(children_left.len() - 1);
            while children_left.pop_if(|left| *left <= 0).is_some() {}
        }
        Some(deepest)
    }

    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// The next field's type, or `None` inside at the struct's end.
    fn field(&mut self, id: &mut i64) -> Option<Option<u8>> {
        let header = self.byte()?;
        if header != 0 {
            *id = if header >> 4 == 0 { self.signed()? } else { id.saturating_add((header >> 4).into()) };
        }
        Some((header != 0).then_some(header & 15))
    }

    /// Its length, and its items' type.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        Some((if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() }, header & 15))
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MOST_NESTING => None,
            1 | 2 => Some(()),
            3 => self.byte().map(drop),
            4..=6 => self.unsigned().map(drop),
            7 => self.0.split_off(..8).map(drop),
            8 => {
                let length = self.unsigned()?.try_into().ok()?;
                self.0.split_off(..length).map(drop)
            }
            9 | 10 => {
                let (length, item) = self.list()?;
                // In a list, a boolean takes a byte.
                (0..length).try_for_each(|_| self.skip(item.max(3), depth + 1))
            }
            12 => {
                while let Some(kind) = self.field(&mut 0)? {
                    self.skip(kind, depth + 1)?;
                }
                Some(())
            }
            _ => None,
        }
    }
}
