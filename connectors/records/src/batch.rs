use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMillisecondArray, UInt32Array,
};
use arrow::compute::{concat_batches, filter_record_batch, interleave_record_batch, take_record_batch};
use arrow::datatypes::{DataType, FieldRef};
use hybrid_source::{Batch, Error, ErrorKind, Result, TimedBatch};

use crate::conform::conform_struct;
use crate::time::show_millis;
use crate::types::{Field, FieldType};
use crate::widen::{OtherCase, holds, make_room};
use crate::{RecordSchema, TopicPartition};

/// Records of one split, as Arrow columns.
///
/// | Column | Type | |
/// |---|---|---|
/// | `topic`, `partition`, `offset` | string, int32, int64 | Null where the files do not say |
/// | `timestamp` | timestamp (ms, UTC) | |
/// | `key` | binary | |
/// | `value` | binary, or a struct when decoded | Null is a tombstone |
/// | `headers` | list of (key, value) | In their order, with repeats |
///
/// ```
/// use hybrid_source_connectors::{Message, RecordSchema, RecordsBuilder};
///
/// let (mut builder, mut message) = (RecordsBuilder::new(&RecordSchema::default())?, Message::default());
/// message.key = Some(b"u7");
/// message.value = Some(br#"{"id":41}"#);
/// builder.push(&message);
///
/// let records = builder.finish()?;
/// assert_eq!(records.keys().value(0), b"u7");
/// assert_eq!(records.records::<serde_json::Value>()?[0].value, Some(serde_json::json!({"id": 41})));
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Records(pub(crate) RecordBatch);

impl Batch for Records {
    type Schema = RecordSchema;

    fn len(&self) -> usize {
        self.0.num_rows()
    }

    fn memory_size(&self) -> usize {
        // The other columns are small, or slices of one shared array.
        let own = self.0.columns()[4..].iter().filter(|column| column.null_count() < column.len());
        self.len() * 32 + own.map(|column| column.get_buffer_memory_size()).sum::<usize>()
    }

    /// Keys, values and headers, without the rest of any buffer that they are a slice of.
    fn data_size(&self) -> usize {
        self.0.columns()[4..].iter().map(|column| used_bytes(column)).sum()
    }

    fn part(&self, rows: Range<usize>) -> Option<Self> {
        Some(self.slice(rows.start, rows.len()))
    }

    fn place(&self) -> Option<String> {
        let last = self.len().checked_sub(1)?;
        let Some(partition) = self.partition_of(0) else {
            let time = self.timestamp(0).map(|time| format!(" of {}", show_millis(time))).unwrap_or_default();
            return Some(format!("a record{time} that has no offset"));
        };
        Some(match self.offset(0) {
            Some(first) if last == 0 => format!("{partition} at offset {first}"),
            Some(first) => format!("the {} records from {partition} at offset {first} on", self.len()),
            None => format!("a record of {partition} that has no offset"),
        })
    }
}

/// Tombstones are left out: they have no field to take a time from.
impl TimedBatch for Records {
    fn event_times(&self) -> Cow<'_, [i64]> {
        match self.timestamps().null_count() + self.values().null_count() {
            0 => Cow::Borrowed(self.timestamps().values()),
            _ => (0..self.len()).filter_map(|row| self.event_time(row)).collect(),
        }
    }

    fn require_times(schema: &mut RecordSchema) {
        schema.require_times();
    }
}

impl Records {
    fn event_time(&self, row: usize) -> Option<i64> {
        self.timestamp(row).filter(|_| self.values().is_valid(row))
    }

    /// The time of the last record that has one.
    pub fn last_event_time(&self) -> Option<i64> {
        let has_times = self.timestamps().null_count() < self.len();
        (0..if has_times { self.len() } else { 0 }).rev().find_map(|row| self.event_time(row))
    }
}

fn used_bytes(array: &dyn Array) -> usize {
    let span = |ends: &[i32]| ends[0] as usize..ends[ends.len() - 1] as usize;
    let part = |values: &dyn Array, ends| used_bytes(&values.slice(span(ends).start, span(ends).len()));
    match array.data_type() {
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| used_bytes(column)).sum(),
        DataType::List(_) => part(array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets()),
        DataType::Map(..) => part(array.as_map().entries(), array.as_map().value_offsets()),
        other => array.len() * other.primitive_width().unwrap_or(1),
    }
}

impl Records {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.0.num_rows()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All the columns.
    pub fn as_arrow(&self) -> &RecordBatch {
        &self.0
    }

    /// All the columns, without a copy.
    pub fn into_arrow(self) -> RecordBatch {
        self.0
    }

    /// The `topic` column.
    pub fn topics(&self) -> &StringArray {
        self.0.column(0).as_string()
    }

    /// The `partition` column.
    pub fn partitions(&self) -> &Int32Array {
        self.0.column(1).as_primitive()
    }

    /// The `offset` column.
    pub fn offsets(&self) -> &Int64Array {
        self.0.column(2).as_primitive()
    }

    /// The `timestamp` column.
    pub fn timestamps(&self) -> &TimestampMillisecondArray {
        self.0.column(3).as_primitive()
    }

    /// The `key` column.
    pub fn keys(&self) -> &BinaryArray {
        self.0.column(4).as_binary()
    }

    /// The `value` column: binary, or a struct when values are decoded.
    pub fn values(&self) -> &ArrayRef {
        self.0.column(5)
    }

    /// The `headers` column.
    pub fn headers(&self) -> &ListArray {
        self.0.column(6).as_list()
    }

    /// The row's headers, in their order.
    pub fn headers_of(&self, row: usize) -> impl DoubleEndedIterator<Item = (&str, Option<&[u8]>)> {
        headers_in(self.headers(), row)
    }

    /// `length` records from row `start`, without a copy.
    ///
    /// # Panics
    /// If they are not all in the batch.
    #[must_use]
    pub fn slice(&self, start: usize, length: usize) -> Self {
        Self(self.0.slice(start, length))
    }

    /// The records whose place in `keep` is true.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        filter_record_batch(&self.0, keep).map(Self).map_err(arrow_bug)
    }

    /// These rows, in this order.
    pub fn take(&self, rows: Vec<u32>) -> Result<Self> {
        take_record_batch(&self.0, &UInt32Array::from(rows)).map(Self).map_err(arrow_bug)
    }

    /// One batch of all these, in the widest of their schemas. There must be at least one.
    pub fn concat(batches: Vec<Self>, schema: &RecordSchema) -> Result<Self> {
        let batches = Self::in_one_schema(batches, schema)?;
        concat_batches(&batches[0].0.schema(), batches.iter().map(|batch| &batch.0)).map(Self).map_err(arrow_bug)
    }

    /// As an Arrow stream, for the same process to read back.
    pub fn to_ipc(&self) -> Result<Vec<u8>> {
        let mut writer =
            arrow::ipc::writer::StreamWriter::try_new(Vec::new(), self.0.schema_ref()).map_err(arrow_bug)?;
        writer.write(&self.0).and_then(|()| writer.into_inner()).map_err(arrow_bug)
    }

    /// Reads what [`to_ipc`](Self::to_ipc) wrote.
    pub fn from_ipc(bytes: &[u8]) -> Result<Self> {
        let batch = arrow::ipc::reader::StreamReader::try_new(bytes, None).map_err(arrow_bug)?.next();
        batch.ok_or_else(|| Error::failed("a stream of records is empty"))?.map(Self).map_err(arrow_bug)
    }

    /// Whether the two have the very same timestamps, keys, values and headers, row by row. It is quick, and
    /// false also where only their types or their spelling differ.
    pub fn has_identical_messages(&self, other: &Self) -> bool {
        const TIMESTAMP: usize = 3;
        self.0.columns()[TIMESTAMP..] == other.0.columns()[TIMESTAMP..]
    }

    /// Each run is some rows of the batch at that place.
    pub fn gather(batches: Vec<Self>, runs: &[(usize, Range<usize>)], schema: &RecordSchema) -> Result<Self> {
        let batches = Self::in_one_schema(batches, schema)?;
        let rows: Vec<_> = runs.iter().flat_map(|(batch, rows)| rows.clone().map(|row| (*batch, row))).collect();
        interleave_record_batch(&batches.iter().map(|batch| &batch.0).collect::<Vec<_>>(), &rows)
            .map(Self)
            .map_err(arrow_bug)
    }

    /// The schema may have grown between one batch and the next.
    fn in_one_schema(batches: Vec<Self>, schema: &RecordSchema) -> Result<Vec<Self>> {
        if batches.windows(2).all(|pair| pair[0].0.schema_ref() == pair[1].0.schema_ref()) {
            return Ok(batches);
        }
        let values: Vec<_> = batches.iter().map(|batch| batch.values().as_struct().clone()).collect();
        let fields = make_room(schema, &values, OtherCase::None).map_err(|fault| fault.error("a record"))?;
        batches.iter().map(|batch| batch.with_fields(&fields)).collect()
    }

    /// The same records with wider fields, if those hold them exactly.
    pub fn widened_to(&self, fields: &[Field], schema: &RecordSchema) -> Result<Option<Self>> {
        let fits = self.values().as_struct_opt().is_some_and(|values| holds(schema, fields, values));
        fits.then(|| self.with_fields(fields)).transpose()
    }

    /// The same records with the fields of `other`, if those are the same ones, and their types hold them exactly.
    pub fn in_types_of(&self, other: &DataType) -> Result<Option<Self>> {
        // Tombstones alone tell no type.
        let has_fields = matches!(other, DataType::Struct(fields) if !fields.is_empty());
        if has_fields && self.values().null_count() == self.len() {
            return self.with_values(arrow::array::new_null_array(other, self.len())).map(Some);
        }
        let (Some(values), FieldType::Struct(fields)) = (self.values().as_struct_opt(), FieldType::of_arrow(other))
        else {
            return Ok(None);
        };
        // `json` holds anything, and may stand only for a batch of nulls.
        let is_alike = |(own, other): (&FieldRef, &Field)| {
            *own.name() == other.name && (other.kind != FieldType::Json || Field::of_arrow(own).kind == FieldType::Json)
        };
        if values.num_columns() == fields.len() && values.fields().iter().zip(&fields).all(is_alike) {
            self.widened_to(&fields, &RecordSchema::default())
        } else {
            Ok(None)
        }
    }

    fn with_fields(&self, fields: &[Field]) -> Result<Self> {
        let values = conform_struct(self.values().as_struct(), fields).map_err(Error::data)?;
        let (schema, mut columns) = (RecordSchema::arrow_with(values.data_type().clone()), self.0.columns().to_vec());
        columns[5] = values;
        RecordBatch::try_new(schema, columns).map(Self).map_err(arrow_bug)
    }

    /// The same records, with another column at this place in the schema.
    pub fn with_column(&self, index: usize, column: ArrayRef) -> Result<Self> {
        let mut columns = self.0.columns().to_vec();
        columns[index] = column;
        RecordBatch::try_new(self.0.schema(), columns).map(Self).map_err(arrow_bug)
    }

    /// Whether the row has both a partition and an offset.
    pub fn is_placed(&self, row: usize) -> bool {
        self.partitions().is_valid(row) && self.offsets().is_valid(row)
    }

    /// The rows that lack a partition or an offset.
    pub fn unplaced_rows(&self) -> impl Iterator<Item = usize> {
        let may_have_any = self.partitions().null_count() + self.offsets().null_count() > 0;
        (0..if may_have_any { self.len() } else { 0 }).filter(|&row| !self.is_placed(row))
    }

    /// The row's offset.
    pub fn offset(&self, row: usize) -> Option<i64> {
        self.offsets().is_valid(row).then(|| self.offsets().value(row))
    }

    /// The row's timestamp, in milliseconds since 1970.
    pub fn timestamp(&self, row: usize) -> Option<i64> {
        self.timestamps().is_valid(row).then(|| self.timestamps().value(row))
    }

    /// The row's topic and partition.
    pub fn partition_of(&self, row: usize) -> Option<TopicPartition> {
        self.partitions().is_valid(row).then(|| TopicPartition::new(self.topic(row), self.partitions().value(row)))
    }

    /// The row's topic, which is empty if it has none.
    pub fn topic(&self, row: usize) -> &str {
        if self.topics().is_valid(row) { self.topics().value(row) } else { "" }
    }

    /// The rows of each partition, in order of first appearance. `None` stands for all rows, and
    /// rows with no partition or no offset are in no group.
    pub fn by_partition(&self) -> Vec<(TopicPartition, Option<Vec<u32>>)> {
        let (partitions, offsets) = (self.partitions(), self.offsets());
        if self.is_empty() || offsets.null_count() == self.len() {
            return Vec::new();
        }
        let one_topic = self.has_one_topic();
        let complete = partitions.null_count() + offsets.null_count() == 0;
        let first = partitions.value(0);
        if one_topic && complete && partitions.values().iter().fold(true, |same, &other| same & (other == first)) {
            return vec![(TopicPartition::new(self.topic(0), first), None)];
        }
        let mut groups: Vec<(TopicPartition, Option<Vec<u32>>)> = Vec::new();
        let mut places = HashMap::new();
        // Saves a hash for each row in the usual case.
        let mut recent = [None::<(i32, usize)>; 256];
        for row in (0..self.len()).filter(|&row| complete || (partitions.is_valid(row) && offsets.is_valid(row))) {
            let partition = partitions.value(row);
            let slot = &mut recent[usize::from(partition as u8)];
            let place = match *slot {
                Some((known, place)) if one_topic && known == partition => place,
                _ => *places.entry((self.topic(row), partition)).or_insert_with(|| {
                    groups.push((TopicPartition::new(self.topic(row), partition), None));
                    groups.len() - 1
                }),
            };
            *slot = Some((partition, place));
            groups[place].1.get_or_insert_default().push(row as u32);
        }
        groups
    }

    /// Whether all rows are of one topic, or all of none. There must be a row.
    pub fn has_one_topic(&self) -> bool {
        let topics = self.topics();
        if topics.null_count() > 0 {
            return topics.null_count() == topics.len();
        }
        let (ends, width) = (topics.value_offsets(), topics.value(0).len());
        let text = &topics.value_data()[ends[0] as usize..ends[topics.len()] as usize];
        // Text that equals itself shifted by one name is that name over and over.
        ends.windows(2).fold(true, |same, pair| same & ((pair[1] - pair[0]) as usize == width))
            && text[width..] == text[..text.len() - width]
    }
}

pub(crate) fn headers_in(lists: &ListArray, row: usize) -> impl DoubleEndedIterator<Item = (&str, Option<&[u8]>)> {
    let ends = &lists.value_offsets()[row..];
    let own = if lists.is_valid(row) { ends[0] as usize..ends[1] as usize } else { 0..0 };
    own.map(|entry| {
        let entries = lists.values().as_struct();
        let (names, values) = (entries.column(0).as_string::<i32>(), entries.column(1).as_binary::<i32>());
        (names.value(entry), values.is_valid(entry).then(|| values.value(entry)))
    })
}

/// The error for a call to Arrow that no input should make fail.
pub fn arrow_bug(error: arrow::error::ArrowError) -> Error {
    Error::new(ErrorKind::Bug, format!("cannot build a batch: {error}"))
}
