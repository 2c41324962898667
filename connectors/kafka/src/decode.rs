//! Turns a partition's messages into records.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, TimestampMillisecondArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use hybrid_source::{Error, Result};
use hybrid_source_records::assemble::{Assembler, Parts};
use hybrid_source_records::fault::{Fault, Screened, screen};
use hybrid_source_records::json::Headers;
use hybrid_source_records::notes::Origin;
use hybrid_source_records::types::{BatchSize, UTC};
use hybrid_source_records::{RecordSchema, Records, arrow_bug};

use crate::KafkaSplit;
use crate::cluster::Cluster;
use crate::fetch::Record;
use crate::sampling::{MIXES_FORMATS, encodes_columns, is_not_plain_json};

/// So many stay in a core's cache while they are copied.
const MOST_MESSAGES: usize = 2048;
const STEP_OVER: &str = "stop a job at that offset, and start another after it";

pub(crate) struct Decoder {
    cluster: Arc<Cluster>,
    schema: RecordSchema,
    assembler: Assembler,
    headers: Headers,
    appetite: usize,
    /// The topic has been searched for good messages.
    has_sampled: bool,
}

impl Decoder {
    pub(crate) fn new(cluster: Arc<Cluster>, schema: &RecordSchema) -> Result<Self> {
        let (assembler, headers) = (Assembler::new(schema)?, Headers::default());
        Ok(Self { cluster, schema: schema.clone(), assembler, headers, appetite: 256, has_sampled: false })
    }

    /// How many messages make about a batch, going by the last ones.
    pub(crate) fn appetite(&self) -> usize {
        self.appetite
    }

    pub(crate) fn decode(&mut self, messages: &[Record<'_>], split: &KafkaSplit) -> Result<Screened> {
        let mut parts = self.columns(messages, split.partition.partition())?;
        parts.faults.extend(self.unlike_history(messages));
        let (name, one_topic) = (split.partition.to_string(), Some(split.partition.topic()));
        let (records, mut faults) = self.assembler.assemble(Parts { one_topic, ..parts }, &name)?;
        self.judge_faults(&records, &mut faults)?;
        let place = |row: usize| format!("{name} offset {}", messages[row].offset);
        let mut screened = screen(&self.schema, records, &faults, place)?;
        if let Some(at) = split.not_before {
            let is_ours: BooleanArray =
                screened.records.timestamps().iter().map(|time| Some(time.is_none_or(|time| time >= at))).collect();
            screened.records = screened.records.filter(&is_ours)?;
        }
        Ok(screened)
    }

    /// Each is filled in a loop of its own, which is quicker than a row at a time.
    fn columns(&mut self, messages: &[Record<'_>], partition: i32) -> Result<Parts<'static>> {
        let (keys, values) = (bytes(messages, |message| message.key)?, bytes(messages, |message| message.value)?);
        if !messages.is_empty() {
            let (size, value_bytes) = (BatchSize::of(&self.schema.value_fields()), values.value_data().len());
            self.appetite =
                (2 * size.bytes * messages.len() / value_bytes.max(1)).clamp(1, MOST_MESSAGES.min(size.rows));
        }
        let times = messages.iter().map(|message| message.timestamp.unwrap_or(0)).collect();
        let times = TimestampMillisecondArray::new(times, nulls(messages, |message| message.timestamp.is_some()));
        let (headers, faults) = self.headers(messages)?;
        Ok(Parts {
            rows: messages.len(),
            partition: Some(Arc::new(Int32Array::from_value(partition, messages.len()))),
            offset: Some(Arc::new(Int64Array::from_iter_values(messages.iter().map(|message| message.offset)))),
            timestamp: Some(Arc::new(times.with_timezone(UTC))),
            key: Some(Arc::new(keys)),
            value: Some(Arc::new(values)),
            headers: Some(headers),
            faults,
            ..Parts::default()
        })
    }

    fn headers(&mut self, messages: &[Record<'_>]) -> Result<(ArrayRef, Vec<Fault>)> {
        let (mut own, mut faults) = (Vec::new(), Vec::new());
        for (row, message) in messages.iter().enumerate() {
            own.clear();
            if let Err(reason) = message.read_headers(&mut own) {
                faults.push(Fault::unskippable(row, reason, STEP_OVER));
            }
            own.iter().for_each(|(name, value)| self.headers.push(name, *value));
            self.headers.end_row();
        }
        Ok((self.headers.finish().map_err(Error::data)?, faults))
    }

    /// The messages that would put a second format beside history's JSON.
    fn unlike_history(&self, messages: &[Record<'_>]) -> Vec<Fault> {
        if !encodes_columns(&self.schema) {
            return Vec::new();
        }
        let is_unlike = |row: &usize| messages[*row].value.is_some_and(|value| is_not_plain_json(value, &self.schema));
        let fault =
            |row| Fault::new(row, "it is not plain JSON, as history's records are").suggesting(Some(MIXES_FORMATS));
        (0..messages.len()).filter(is_unlike).map(fault).collect()
    }

    /// A run may begin at a bad message, so the topic's others are asked before the settings are blamed.
    fn judge_faults(&mut self, records: &Records, faults: &mut [Fault]) -> Result<()> {
        let tally = || self.schema.notes().tally(Origin::Messages);
        let has_none_good = !faults.is_empty() && faults.len() + records.values().null_count() >= records.len();
        if has_none_good && !self.has_sampled && !tally().has_seen_good() {
            let good = self.cluster.count_good(&self.schema)?;
            tally().credit(good);
            self.has_sampled = true;
        }
        self.schema.judge_faults(Origin::Messages, records, faults);
        Ok(())
    }
}

fn bytes<'a>(messages: &[Record<'a>], part: impl Fn(&Record<'a>) -> Option<&'a [u8]>) -> Result<BinaryArray> {
    let parts = || messages.iter().map(|message| part(message).unwrap_or_default());
    let mut data = Vec::with_capacity(parts().map(<[u8]>::len).sum());
    if i32::try_from(data.capacity()).is_err() {
        return Err(Error::data("one fetch unpacks to more than 2 GiB").with_help("lower receive.message.max.bytes"));
    }
    parts().for_each(|part| data.extend_from_slice(part));
    let ends = OffsetBuffer::from_lengths(parts().map(<[u8]>::len));
    BinaryArray::try_new(ends, data.into(), nulls(messages, |message| part(message).is_some())).map_err(arrow_bug)
}

fn nulls<'a>(messages: &[Record<'a>], is_valid: impl Fn(&Record<'a>) -> bool) -> Option<NullBuffer> {
    let valid = || BooleanBuffer::collect_bool(messages.len(), |row| is_valid(&messages[row])).into();
    (!messages.iter().all(&is_valid)).then(valid)
}
