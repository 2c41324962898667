//! The last step for every source: decodes values, fills in what is missing, and makes the batch.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, StringArray, StructArray, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, is_not_null, is_null, nullif};
use arrow::datatypes::{DataType, SchemaRef};
use hybrid_source::{Error, Result};

use crate::batch::arrow_bug;
use crate::conform::{conform, to_bytes};
use crate::fault::Fault;
use crate::fields::Fields;
use crate::options::TimeFunction;
use crate::registry::framing::{with_ids_in_front, without_ids};
use crate::schema::KAFKA_TIME;
use crate::types::FieldType;
use crate::{RecordSchema, Records, ValueFormat, json, messages, path};

/// Columns in their final types, except that the value may still be bytes.
#[derive(Default)]
pub struct Parts<'a> {
    /// The number of rows.
    pub rows: usize,
    /// Each row's topic.
    pub topic: Option<ArrayRef>,
    /// The topic of every row, if there is no column.
    pub one_topic: Option<&'a str>,
    /// Each row's partition.
    pub partition: Option<ArrayRef>,
    /// Each row's offset.
    pub offset: Option<ArrayRef>,
    /// Each row's timestamp.
    pub timestamp: Option<ArrayRef>,
    /// Each row's key.
    pub key: Option<ArrayRef>,
    /// Each row's value, as bytes or decoded.
    pub value: Option<ArrayRef>,
    /// Those of a value that is decoded already.
    pub fields: Option<Fields>,
    /// Each row's headers.
    pub headers: Option<ArrayRef>,
    /// The rows that are known to be bad.
    pub faults: Vec<Fault>,
}

/// Makes [`Records`] of [`Parts`]: decodes the values, and applies `timestamp_field` and `key_field`.
pub struct Assembler {
    schema: RecordSchema,
    /// That of the last batch.
    arrow: SchemaRef,
    decoder: Decoder,
    /// Batches share slices of these, so that an empty or constant column costs nothing.
    blanks: [Option<ArrayRef>; 7],
    topics: Option<ArrayRef>,
}

enum Decoder {
    Bytes,
    Json(Box<json::MessageDecoder>),
    Typed(Box<messages::MessageDecoder>),
}

impl Assembler {
    /// An assembler of batches in `schema`.
    pub fn new(schema: &RecordSchema) -> Result<Self> {
        let decoder = match schema.decoding() {
            ValueFormat::Bytes => Decoder::Bytes,
            ValueFormat::Json | ValueFormat::ConnectJson => Decoder::Json(Box::new(json::MessageDecoder::new(schema))),
            ValueFormat::Avro | ValueFormat::Protobuf => {
                Decoder::Typed(Box::new(messages::MessageDecoder::new(schema)))
            }
        };
        if !schema.is_open() {
            schema.check_decimals()?;
        }
        Ok(Self { arrow: schema.to_arrow(), decoder, schema: schema.clone(), blanks: Default::default(), topics: None })
    }

    /// The schema of its batches.
    pub fn schema(&self) -> &RecordSchema {
        &self.schema
    }

    /// `place` names the file or partition, for messages about all of it.
    pub fn assemble(&mut self, mut parts: Parts<'_>, place: &str) -> Result<(Records, Vec<Fault>)> {
        let in_place = |reason| Error::data(format!("{place}: {reason}"));
        let messages = parts.value.clone().filter(|value| value.data_type() == &DataType::Binary);
        // JSON that is to stay JSON is encoded again only where a declaration leaves fields out.
        let keeps_messages = self.schema.encodes() && self.schema.infers();
        let names_fields = self.schema.timestamp_field().or(self.schema.key_field()).is_some();
        if let Some(messages) = messages.as_ref().filter(|_| names_fields || !keeps_messages) {
            self.decode(messages.as_binary(), &mut parts, place)?;
        }
        self.fill_from_fields(&mut parts, place)?;
        let Parts { rows, timestamp, key, mut value, mut faults, .. } = parts;
        self.require_times(timestamp.as_ref(), value.as_ref(), &mut faults);
        if self.schema.encodes() {
            let kept = messages.filter(|_| keeps_messages);
            value = kept.map(Ok).or_else(|| value.as_ref().map(to_bytes)).transpose().map_err(in_place)?;
        }
        if let Some(value) = value.as_ref().filter(|value| value.data_type() != self.arrow.field(5).data_type()) {
            (self.arrow, self.blanks[5]) = (RecordSchema::arrow_with(value.data_type().clone()), None);
        }
        let topic = parts.topic.or_else(|| Some(self.repeated(parts.one_topic?, rows)));
        let given = [topic, parts.partition, parts.offset, timestamp, key, value, parts.headers];
        let columns =
            given.into_iter().enumerate().map(|(index, column)| column.unwrap_or_else(|| self.blank(index, rows)));
        let columns = columns.collect();
        faults.sort_by_key(|fault| fault.row);
        faults.dedup_by_key(|fault| fault.row);
        Ok((Records(RecordBatch::try_new(self.arrow.clone(), columns).map_err(arrow_bug)?), faults))
    }

    fn decode(&mut self, messages: &BinaryArray, parts: &mut Parts<'_>, place: &str) -> Result<()> {
        let (value, fields) = match &mut self.decoder {
            Decoder::Bytes => return Ok(()),
            Decoder::Typed(decoder) => {
                let headers = parts.headers.as_ref().filter(|_| self.schema.has_registry());
                let framed = headers.and_then(|headers| with_ids_in_front(messages, headers.as_list()));
                let messages = framed.as_ref().unwrap_or(messages);
                let topics = parts.topic.as_ref().map(|topics| topics.as_string::<i32>());
                let own = |row| topics.filter(|topics| topics.is_valid(row)).map(|topics| topics.value(row));
                decoder.decode(messages, &|row| own(row).or(parts.one_topic), &mut parts.faults)?
            }
            Decoder::Json(decoder) => {
                let plain = self.schema.has_registry().then(|| without_ids(messages));
                decoder.decode(plain.as_ref().unwrap_or(messages), &mut parts.faults).map_err(|e| e.context(place))?
            }
        };
        (parts.value, parts.fields) = (Some(value), Some(fields));
        Ok(())
    }

    /// Takes the timestamp and a missing key from the fields that the settings name.
    fn fill_from_fields(&self, parts: &mut Parts<'_>, place: &str) -> Result<()> {
        let Some((value, fields)) = parts.value.as_ref().zip(parts.fields.as_ref()) else { return Ok(()) };
        if fields.is_empty() {
            return Ok(());
        }
        if let Some(name) = self.schema.timestamp_field() {
            let times = match self.schema.time_function() {
                Some(function) => computed_times(function, value.as_struct(), 0, &mut parts.faults)?,
                None => {
                    let field = path::resolve(fields, name, "timestamp_field")?;
                    event_times(&field.column(value.as_struct())?, field.kind(), &mut parts.faults)?
                }
            };
            self.require_times(Some(&times), Some(value), &mut parts.faults);
            parts.timestamp = Some(first_present(times, parts.timestamp.take())?);
        }
        if let Some(name) = self.schema.key_field() {
            let keys = to_bytes(&path::resolve(fields, name, "key_field")?.column(value.as_struct())?)
                .map_err(|reason| Error::data(format!("{place}: key_field: {reason}")))?;
            parts.key = Some(match parts.key.take() {
                Some(own) => first_present(own, Some(keys))?,
                None => keys,
            });
        }
        Ok(())
    }

    fn require_times(&self, times: Option<&ArrayRef>, values: Option<&ArrayRef>, faults: &mut Vec<Fault>) {
        let may_lack = self.schema.requires_times() && times.is_none_or(|times| times.null_count() > 0);
        let Some(values) = values.filter(|_| may_lack) else { return };
        let reason = match self.schema.timestamp_field() {
            Some(name) => format!("its event time `{name}` is null"),
            None => "it has no event time; name the field in value.timestamp_field".to_owned(),
        };
        let lacks = |&row: &usize| values.is_valid(row) && times.is_none_or(|times| times.is_null(row));
        faults.extend((0..values.len()).filter(lacks).map(|row| Fault::new(row, &reason)));
    }

    fn blank(&mut self, index: usize, rows: usize) -> ArrayRef {
        let blank = self.blanks[index].take().filter(|blank| blank.len() >= rows);
        let blank = blank.unwrap_or_else(|| new_null_array(self.arrow.field(index).data_type(), rows));
        self.blanks[index].insert(blank).slice(0, rows)
    }

    fn repeated(&mut self, topic: &str, rows: usize) -> ArrayRef {
        let fits = |known: &ArrayRef| known.len() >= rows.max(1) && known.as_string::<i32>().value(0) == topic;
        let topics = self.topics.take().filter(fits);
        let topics =
            topics.unwrap_or_else(|| Arc::new(StringArray::from_iter_values(std::iter::repeat_n(topic, rows))));
        self.topics.insert(topics).slice(0, rows)
    }
}

/// A field as timestamps. A row that holds no time is added to `faults`.
pub fn event_times(field: &ArrayRef, kind: &FieldType, faults: &mut Vec<Fault>) -> Result<ArrayRef> {
    let convert = |field: &ArrayRef| {
        let times = match kind {
            FieldType::Timestamp(_) => field.clone(),
            _ => conform(field, &FieldType::Timestamp(None))?,
        };
        conform(&times, &KAFKA_TIME)
    };
    convert(field).or_else(|_| {
        let mut is_bad = |row| {
            let reason = convert(&field.slice(row, 1)).err();
            reason.map(|reason| faults.push(Fault::new(row, format!("its timestamp_field: {reason}")))).is_some()
        };
        let bad: BooleanArray = (0..field.len()).map(|row| Some(is_bad(row))).collect();
        convert(&nullif(field, &bad).map_err(arrow_bug)?).map_err(Error::data)
    })
}

/// Halves the values until each one that fails is alone. `first` is the number of their first row.
fn computed_times(
    function: &TimeFunction,
    values: &StructArray,
    first: usize,
    faults: &mut Vec<Fault>,
) -> Result<ArrayRef> {
    match function.0(values) {
        Ok(times) => {
            // A tombstone has no time of its own, whatever the function makes of nulls.
            let times = is_null(values).and_then(|absent| nullif(&times, &absent)).map_err(arrow_bug)?;
            conform(&times, &KAFKA_TIME).map_err(Error::data)
        }
        Err(error) if values.len() <= 1 => {
            if values.len() > values.null_count() {
                faults.push(Fault::new(first, format!("its event time: {}", error.message())));
            }
            Ok(new_null_array(KAFKA_TIME.arrow_field("").data_type(), values.len()))
        }
        Err(_) => {
            let half = values.len() / 2;
            let early = computed_times(function, &values.slice(0, half), first, faults)?;
            let late = computed_times(function, &values.slice(half, values.len() - half), first + half, faults)?;
            concat(&[&early, &late]).map_err(arrow_bug)
        }
    }
}

/// The values of `first`, and those of `second` where it has nulls.
pub fn first_present(first: ArrayRef, second: Option<ArrayRef>) -> Result<ArrayRef> {
    match second {
        Some(second) if first.null_count() == first.len() => Ok(second),
        Some(second) if first.null_count() > 0 && second.null_count() < second.len() => {
            is_not_null(&first).and_then(|present| zip(&present, &first, &second)).map_err(arrow_bug)
        }
        _ => Ok(first),
    }
}
