use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, BinaryBuilder, Int32Builder, Int64Builder, RecordBatch, StringBuilder, StructArray,
    TimestampMillisecondBuilder,
};
use hybrid_source::{Error, ErrorKind, Result};

use crate::assemble::{Assembler, Parts};
use crate::conform::conform_struct;
use crate::fault::{Fault, screen};
use crate::json::Headers;
use crate::notes::Origin;
use crate::types::UTC;
use crate::widen::{OtherCase, make_room};
use crate::{RecordSchema, Records};

/// One record as its producer wrote it. Start from `Message::default()` and set what is known.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Its topic.
    pub topic: Option<&'a str>,
    /// Its partition.
    pub partition: Option<i32>,
    /// Its offset.
    pub offset: Option<i64>,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its encoded value, or `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    /// Its headers.
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

/// Makes [`Records`] in a chain's schema, for connectors.
///
/// ```
/// use hybrid_source_connectors::{Message, RecordSchema, RecordsBuilder};
///
/// let mut builder = RecordsBuilder::new(&RecordSchema::default())?;
/// let mut message = Message::default();
/// message.value = Some(b"hello");
/// builder.push(&message);
/// assert_eq!(builder.finish()?.len(), 1);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
pub struct RecordsBuilder {
    assembler: Assembler,
    topics: StringBuilder,
    partitions: Int32Builder,
    offsets: Int64Builder,
    timestamps: TimestampMillisecondBuilder,
    keys: BinaryBuilder,
    values: BinaryBuilder,
    headers: Headers,
}

impl RecordsBuilder {
    /// A builder that decodes values as `schema` says.
    pub fn new(schema: &RecordSchema) -> Result<Self> {
        // A builder cannot look ahead for good records, so a few bad ones at its start may be skipped.
        let mut tally = schema.notes().tally(Origin::Messages);
        if !tally.has_seen_good() {
            tally.credit(1);
        }
        drop(tally);
        Self::unprimed(schema)
    }

    /// For a source that finds out for itself whether there are good records.
    pub fn unprimed(schema: &RecordSchema) -> Result<Self> {
        Ok(Self {
            assembler: Assembler::new(schema)?,
            topics: StringBuilder::new(),
            partitions: Int32Builder::new(),
            offsets: Int64Builder::new(),
            timestamps: TimestampMillisecondBuilder::new().with_timezone(UTC),
            keys: BinaryBuilder::new(),
            values: BinaryBuilder::new(),
            headers: Headers::default(),
        })
    }

    /// Adds a record. A batch holds under 2 GiB of values.
    pub fn push(&mut self, message: &Message<'_>) {
        self.topics.append_option(message.topic);
        self.partitions.append_option(message.partition);
        self.offsets.append_option(message.offset);
        self.timestamps.append_option(message.timestamp);
        self.keys.append_option(message.key);
        self.values.append_option(message.value);
        message.headers.iter().for_each(|(name, value)| self.headers.push(name, *value));
        self.headers.end_row();
    }

    /// Decodes what was pushed, and leaves the builder empty. A value that cannot be decoded is
    /// skipped or an error, as the schema's [`OnError`](crate::OnError) says.
    pub fn finish(&mut self) -> Result<Records> {
        let (records, faults) = self.decode("a record")?;
        self.screened(records, faults)
    }

    /// Like [`finish`](Self::finish), and leaves the bad records to the caller. `place` names them all.
    pub fn decode(&mut self, place: &str) -> Result<(Records, Vec<Fault>)> {
        let parts = self.take_parts()?;
        self.assembler.assemble(parts, place)
    }

    /// Makes records whose values are these rows, apart from anything that was pushed. The columns are
    /// matched to the schema's fields by name, as a file's are.
    pub fn of_columns(&mut self, rows: &RecordBatch) -> Result<Records> {
        self.with_columns(Parts::default(), rows)
    }

    /// Like [`finish`](Self::finish), where the values of the messages that were pushed are these rows, one for each.
    /// So records with typed columns have their offsets, times and keys too.
    pub fn finish_with_columns(&mut self, rows: &RecordBatch) -> Result<Records> {
        let parts = self.take_parts()?;
        if parts.rows != rows.num_rows() {
            let message = format!("{} messages were pushed for {} rows", parts.rows, rows.num_rows());
            return Err(Error::new(ErrorKind::Bug, message));
        }
        self.with_columns(parts, rows)
    }

    fn with_columns(&mut self, parts: Parts<'_>, rows: &RecordBatch) -> Result<Records> {
        let schema = self.assembler.schema();
        if !schema.is_decoded() {
            return Err(Error::config("a source gives columns, and the job's values are bytes")
                .with_help("set value.format to \"json\", or have the source infer its columns in `prepare`"));
        }
        let table = StructArray::from(rows.clone());
        let fields = make_room(schema, std::slice::from_ref(&table), OtherCase::None)
            .map_err(|fault| fault.error("a record"))?;
        let value = Some(conform_struct(&table, &fields).map_err(Error::data)?);
        let parts = Parts { rows: rows.num_rows(), value, fields: Some(fields), ..parts };
        let (records, faults) = self.assembler.assemble(parts, "a record")?;
        self.screened(records, faults)
    }

    fn screened(&self, records: Records, mut faults: Vec<Fault>) -> Result<Records> {
        self.assembler.schema().judge_faults(Origin::Messages, &records, &mut faults);
        let place = |row| match (records.partition_of(row), records.offset(row)) {
            (Some(partition), Some(offset)) => format!("{partition} at offset {offset}"),
            (None, Some(offset)) => format!("the record at offset {offset}"),
            (_, None) => format!("record {} of the batch", row + 1),
        };
        let screened = screen(self.assembler.schema(), records.clone(), &faults, place)?;
        screened.stop.map_or(Ok(screened.records), |(_, error)| Err(error))
    }

    fn take_parts(&mut self) -> Result<Parts<'static>> {
        Ok(Parts {
            rows: self.values.len(),
            topic: Some(Arc::new(self.topics.finish())),
            partition: Some(Arc::new(self.partitions.finish())),
            offset: Some(Arc::new(self.offsets.finish())),
            timestamp: Some(Arc::new(self.timestamps.finish())),
            key: Some(Arc::new(self.keys.finish())),
            value: Some(Arc::new(self.values.finish())),
            headers: Some(self.headers.finish().map_err(Error::data)?),
            ..Parts::default()
        })
    }
}
