//! Turns a partition's messages into records.

use std::sync::Arc;

use arrow::array::BooleanArray;
use hybrid_source::Result;
use hybrid_source_records::assemble::Parts;
use hybrid_source_records::fault::{Fault, Screened, screen};
use hybrid_source_records::notes::Origin;
use hybrid_source_records::types::BatchSize;
use hybrid_source_records::{Message, RecordSchema, Records, RecordsBuilder};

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
    builder: RecordsBuilder,
    appetite: usize,
    /// The topic has been searched for good messages.
    has_sampled: bool,
}

impl Decoder {
    pub(crate) fn new(cluster: Arc<Cluster>, schema: &RecordSchema) -> Result<Self> {
        let builder = RecordsBuilder::unprimed(schema)?;
        Ok(Self { cluster, schema: schema.clone(), builder, appetite: 256, has_sampled: false })
    }

    /// How many messages make about a batch, going by the last ones.
    pub(crate) fn appetite(&self) -> usize {
        self.appetite
    }

    pub(crate) fn decode(&mut self, messages: &[Record<'_>], split: &KafkaSplit) -> Result<Screened> {
        let mut faults = self.push(messages, split.partition.partition());
        faults.extend(self.unlike_history(messages));
        let (name, one_topic) = (split.partition.to_string(), Some(split.partition.topic()));
        let (records, mut faults) = self.builder.decode(Parts { one_topic, faults, ..Parts::default() }, &name)?;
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

    fn push(&mut self, messages: &[Record<'_>], partition: i32) -> Vec<Fault> {
        let key_bytes = messages.iter().map(|message| message.key.map_or(0, <[u8]>::len)).sum();
        let value_bytes: usize = messages.iter().map(|message| message.value.map_or(0, <[u8]>::len)).sum();
        self.builder.reserve(messages.len(), key_bytes, value_bytes);
        if !messages.is_empty() {
            let size = BatchSize::of(&self.schema.value_fields());
            self.appetite =
                (2 * size.bytes * messages.len() / value_bytes.max(1)).clamp(1, MOST_MESSAGES.min(size.rows));
        }
        let (mut headers, mut faults) = (Vec::new(), Vec::new());
        for (row, message) in messages.iter().enumerate() {
            headers.clear();
            if let Err(reason) = message.read_headers(&mut headers) {
                faults.push(Fault::unskippable(row, reason, STEP_OVER));
            }
            let mut record = Message::default();
            record.partition = Some(partition);
            record.offset = Some(message.offset);
            record.timestamp = message.timestamp;
            record.key = message.key;
            record.value = message.value;
            record.headers = &headers;
            self.builder.push_without_topic(&record);
        }
        faults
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
