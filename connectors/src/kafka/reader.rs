//! One consumer for each reader, drained in batches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::BooleanArray;
use hybrid_source::{BlockingSplitReader, Error, ErrorKind, FetchContext, Result, SourceContext, Split};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;

use super::cluster::{Topics, truncated};
use super::probe::list_of;
use super::raw::{Queue, RawMessage};
use super::sampling::{MIXES_FORMATS, encodes_columns, is_not_plain_json};
use super::split::End;
use super::{KafkaSource, KafkaSplit};
use crate::handoff::{Gap, LiveLog};
use crate::record::assemble::Parts;
use crate::record::fault::{Fault, screen};
use crate::record::notes::Origin;
use crate::record::types::BatchSize;
use crate::{Message, RecordSchema, Records, RecordsBuilder, TopicPartition};

/// librdkafka keeps some 350 bytes beside each message. So many stay in a core's cache while they are copied.
const MOST_MESSAGES: usize = 1024;
const WAIT: Duration = Duration::from_millis(500);
/// Records are handed on only while the topic's id was confirmed this recently.
const ID_TRUSTED_FOR: Duration = Duration::from_millis(250);
/// How long after a stop time a quiet partition still waits for messages stamped before it.
pub(super) const STOP_GRACE_MILLIS: i64 = 2000;

type Context = FetchContext<KafkaSplit, Records>;

pub(super) struct KafkaSplitReader {
    source: KafkaSource,
    schema: RecordSchema,
    has_watermarks: bool,
    builder: RecordsBuilder,
    queue: Option<Arc<Queue>>,
    unassigned: Vec<KafkaSplit>,
    reading: BTreeMap<TopicPartition, Reading>,
    confirmed: HashMap<Arc<str>, Instant>,
    topics_checked: Option<Instant>,
    /// How many messages make about a batch, going by the last ones.
    appetite: usize,
    /// The topic has been searched for good messages.
    has_sampled: bool,
}

struct Reading {
    split: KafkaSplit,
    at_end: bool,
}

impl KafkaSplitReader {
    pub(super) fn new(source: KafkaSource, run: &SourceContext<Records>) -> Result<Self> {
        let schema = run.schema();
        Ok(Self {
            source,
            has_watermarks: run.has_watermarks(),
            schema: schema.clone(),
            builder: RecordsBuilder::unprimed(schema)?,
            queue: None,
            unassigned: Vec::new(),
            reading: BTreeMap::new(),
            confirmed: HashMap::new(),
            topics_checked: None,
            appetite: 256,
            has_sampled: false,
        })
    }

    fn failed(&self, error: &KafkaError) -> Error {
        self.source.settings.cluster.connection.error("assign partitions", error)
    }

    fn queue(&mut self, context: &Context) -> Result<Arc<Queue>> {
        if let Some(queue) = &self.queue {
            return Ok(queue.clone());
        }
        let queue = Queue::of(self.source.settings.cluster.connection.consumer(&[])?);
        let queue = queue.ok_or_else(|| Error::config("the Kafka option `group.id` must not be empty"))?;
        let waiting = Arc::downgrade(&queue);
        context.on_wake(move || waiting.upgrade().iter().for_each(|queue| queue.interrupt()));
        Ok(self.queue.insert(queue).clone())
    }

    fn assign(&mut self, context: &Context) -> Result<()> {
        let (done, open): (Vec<_>, Vec<_>) = self.unassigned.drain(..).partition(KafkaSplit::is_done);
        done.into_iter().for_each(|split| context.finish(split));
        let (open, unwanted): (Vec<_>, _) = open.into_iter().partition(|split| context.wants(&split.id()));
        self.unassigned = unwanted;
        if !open.is_empty() {
            let queue = self.queue(context)?;
            let list = list_of(open.iter().map(|split| (&split.partition, split.next)));
            list.and_then(|list| queue.client.incremental_assign(&list)).map_err(|error| self.failed(&error))?;
            self.reading
                .extend(open.into_iter().map(|split| (split.partition.clone(), Reading { split, at_end: false })));
        }
        Ok(())
    }

    fn release(&self, queue: &Queue, split: &KafkaSplit) -> Result<()> {
        let list = list_of([(&split.partition, split.next)]);
        list.and_then(|list| queue.client.incremental_unassign(&list)).map_err(|error| self.failed(&error))
    }

    /// Stops fetching the partitions that are far ahead in event time.
    fn set_aside(&mut self, context: &Context) -> Result<()> {
        let Some(queue) = self.queue.clone().filter(|_| self.has_watermarks) else { return Ok(()) };
        let is_ahead = |_: &_, reading: &mut Reading| !reading.at_end && !context.wants(&reading.split.id());
        for (_, Reading { split, .. }) in self.reading.extract_if(.., is_ahead).collect::<Vec<_>>() {
            self.release(&queue, &split)?;
            self.unassigned.push(split);
        }
        Ok(())
    }

    /// A pattern just stops matching a deleted topic, so nothing else would notice.
    fn check_for_deleted_topics(&mut self, context: &Context) -> Result<()> {
        let settings = self.source.settings.clone();
        let is_due = self.topics_checked.is_none_or(|when| when.elapsed() >= settings.discover);
        if !is_due || !matches!(settings.cluster.topics, Topics::Matching(_)) {
            return Ok(());
        }
        let held = self.reading.values().map(|reading| &reading.split).chain(&self.unassigned);
        let mut deleted = settings.cluster.deleted_among(held.clone().map(|split| split.partition.topic()))?;
        let ids = BTreeMap::from_iter(held.map(|split| (split.partition.topic(), split.topic_id)));
        for (topic, id) in ids.into_iter().filter(|_| settings.drops_deleted_topics) {
            match (!deleted.contains(topic)).then(|| settings.cluster.check_id(topic, id)) {
                Some(Err(error)) if error.kind() == ErrorKind::Handoff => _ = deleted.insert(topic.into()),
                checked => _ = checked.transpose()?,
            }
        }
        self.topics_checked = Some(Instant::now());
        let is_deleted = |split: &KafkaSplit| deleted.contains(split.partition.topic());
        let mut splits: Vec<_> = self.unassigned.extract_if(.., |split| is_deleted(split)).collect();
        for (_, Reading { split, .. }) in
            self.reading.extract_if(.., |_, reading| is_deleted(&reading.split)).collect::<Vec<_>>()
        {
            self.queue.iter().try_for_each(|queue| self.release(queue, &split))?;
            splits.push(split);
        }
        for split in splits {
            let (partition, next) = (&split.partition, split.next);
            let news = format!(
                "the topic `{}` was deleted, with whatever {partition} held from offset {next} on",
                partition.topic()
            );
            if !settings.drops_deleted_topics {
                return Err(Error::handoff(news).with_help("to go on without it, set drop_deleted_topics = true"));
            }
            // Without an id, a new topic of the same name could not be told from this one.
            if split.topic_id == 0 {
                return Err(Error::handoff(news).with_help("going on without it needs Kafka 2.8 or later"));
            }
            tracing::warn!("{news}");
            context.finish(KafkaSplit { is_deleted: true, ..split });
        }
        Ok(())
    }

    /// Where a replaced topic may be dropped, the reader that takes over from this one does that.
    fn check_id(&self, split: &KafkaSplit) -> Result<()> {
        let settings = &self.source.settings;
        settings.cluster.check_id(split.partition.topic(), split.topic_id).map_err(|error| match error.kind() {
            ErrorKind::Handoff if settings.drops_deleted_topics => Error::unavailable(error.message()),
            _ => error,
        })
    }

    fn confirm_topic(&mut self, split: &KafkaSplit) -> Result<()> {
        if self.confirmed.get(&split.partition.topic).is_none_or(|when| when.elapsed() > ID_TRUSTED_FOR) {
            self.check_id(split)?;
            self.confirmed.insert(split.partition.topic.clone(), Instant::now());
        }
        Ok(())
    }

    /// `run` is records of one partition, or one event.
    fn handle(&mut self, run: &[RawMessage<'_>], queue: &Queue, context: &Context) -> Result<()> {
        let (first, connection) = (&run[0], &self.source.settings.cluster.connection);
        let partition = TopicPartition::new(first.topic(), first.partition());
        match first.error() {
            None | Some(Code::PartitionEOF | Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {}
            // The group is never joined.
            Some(Code::GroupAuthorizationFailed) => return Ok(()),
            Some(code) => return Err(connection.code_error(&format!("read {partition}"), code, &first.error_text())),
        }
        let Some(Reading { mut split, .. }) = self.reading.remove(&partition) else { return Ok(()) };
        self.confirm_topic(&split)?;
        match first.error() {
            None => self.deliver(run, &mut split, queue, context)?,
            // This passes transaction markers and aborted records at the end of the log.
            Some(Code::PartitionEOF) => {
                split.next = split.next.max(first.offset().min(split.stop().unwrap_or(i64::MAX)));
                split.log_end = Some(split.next);
                context.advance(split.clone());
            }
            Some(_) => {
                self.release(queue, &split)?;
                self.pass_expired(&mut split, &first.error_text())?;
                context.advance(split.clone());
                self.unassigned.push(split);
                return Ok(());
            }
        }
        if split.is_done() {
            self.release(queue, &split)?;
            context.finish(split);
        } else {
            self.reading.insert(partition, Reading { split, at_end: first.error().is_some() });
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        run: &[RawMessage<'_>],
        split: &mut KafkaSplit,
        queue: &Queue,
        context: &Context,
    ) -> Result<()> {
        // After a change of leader, librdkafka may fetch again what it has already given.
        let mut floor = split.next;
        let mut fresh: Vec<_> = run
            .iter()
            .filter(|message| (message.offset() >= floor).then(|| floor = message.offset() + 1).is_some())
            .collect();
        let is_past = |message: &&RawMessage<'_>| match split.end {
            End::Never => false,
            End::Offset(stop) => message.offset() >= stop,
            End::Time(stop) => message.timestamp().is_some_and(|time| time >= stop),
        };
        let stop =
            fresh.iter().position(is_past).map(|count| fresh.drain(count..).next().map_or(0, RawMessage::offset));
        let bytes = |part: fn(&RawMessage<'_>) -> usize| fresh.iter().map(|message| part(message)).sum::<usize>();
        let value_bytes = bytes(|message| message.value().map_or(0, <[u8]>::len));
        self.builder.reserve(fresh.len(), bytes(|message| message.key().map_or(0, <[u8]>::len)), value_bytes);
        let size = BatchSize::of(&self.schema.value_fields());
        self.appetite = (2 * size.bytes * run.len() / value_bytes.max(1)).clamp(1, MOST_MESSAGES.min(size.rows));

        let mut headers = Vec::new();
        for message in &fresh {
            headers.clear();
            message.headers(&mut headers).ok_or_else(|| {
                let place = format!("{} offset {}", split.partition, message.offset());
                Error::data(format!("{place} has damaged headers, or more than 100,000"))
                    .with_help("stop a job at that offset, and start another after it")
            })?;
            self.builder.push_without_topic(&Message {
                topic: None,
                partition: Some(split.partition.partition),
                offset: Some(message.offset()),
                timestamp: message.timestamp(),
                key: message.key(),
                value: message.value(),
                headers: &headers,
            });
        }
        let name = split.partition.to_string();
        let (topic, faults) = (split.partition.topic(), self.unlike_history(&fresh));
        let (records, mut faults) =
            self.builder.decode(Parts { one_topic: Some(topic), faults, ..Parts::default() }, &name)?;
        self.judge_faults(&records, &mut faults)?;
        let mut screened =
            screen(&self.schema, records, &faults, |row| format!("{name} offset {}", fresh[row].offset()))?;
        if let Some(at) = split.not_before {
            let is_ours: BooleanArray =
                screened.records.timestamps().iter().map(|time| Some(time.is_none_or(|time| time >= at))).collect();
            screened.records = screened.records.filter(&is_ours)?;
        }
        match (&screened.stop, stop) {
            (Some((row, _)), _) => split.next = fresh[*row].offset(),
            (None, Some(offset)) => {
                split.next = split.next.max(split.stop().unwrap_or(offset));
                split.end = End::Offset(split.stop().unwrap_or(offset));
            }
            (None, None) => split.next = floor,
        }
        split.log_end = queue.known_end(split.partition.topic(), split.partition.partition).or(split.log_end);
        context.emit(split.clone(), screened.records);
        screened.stop.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// The messages that would put a second format beside history's JSON.
    fn unlike_history(&self, messages: &[&RawMessage<'_>]) -> Vec<Fault> {
        if !encodes_columns(&self.schema) {
            return Vec::new();
        }
        let is_unlike =
            |row: &usize| messages[*row].value().is_some_and(|value| is_not_plain_json(value, &self.schema));
        let fault =
            |row| Fault::new(row, "it is not plain JSON, as history's records are").suggesting(Some(MIXES_FORMATS));
        (0..messages.len()).filter(is_unlike).map(fault).collect()
    }

    /// A run may begin at a bad message, so the topic's others are asked before the settings are blamed.
    fn judge_faults(&mut self, records: &Records, faults: &mut [Fault]) -> Result<()> {
        let tally = || self.schema.notes().tally(Origin::Messages);
        let has_none_good = !faults.is_empty() && faults.len() + records.values().null_count() >= records.len();
        if has_none_good && !self.has_sampled && !tally().has_seen_good() {
            let good = self.source.settings.cluster.count_good(&self.schema)?;
            tally().credit(good);
            self.has_sampled = true;
        }
        self.schema.judge_faults(Origin::Messages, records, faults);
        Ok(())
    }

    /// Moves to the log's start if the settings accept that loss, and no archive might prevent it.
    fn pass_expired(&self, split: &mut KafkaSplit, detail: &str) -> Result<()> {
        let (settings, partition, next) = (&self.source.settings, &split.partition, split.next);
        self.check_id(split)?;
        let log = settings.cluster.bounds(partition)?.unwrap_or(0..0);
        if next > log.end || (next >= log.start && detail.contains("truncation")) {
            return Err(truncated(partition, next, log.end));
        }
        if next >= log.start {
            return Err(Error::unavailable(format!("cannot read {partition} at offset {next}: {detail}")));
        }
        let missing = next..log.start.min(split.stop().unwrap_or(i64::MAX));
        let reason = format!("the job is at offset {next}, and Kafka's log now starts at {}", log.start);
        let gap = Gap::new(
            partition,
            missing.clone(),
            reason,
            "if an archive has them, start a job that reads it with type = \"archive\"",
        );
        if self.source.has_archive || !settings.handoff.accepts(partition, &missing) {
            return Err(gap.into_error(Error::position_lost));
        }
        split.next = missing.end;
        settings.handoff.pass(vec![gap])
    }

    /// A partition that has been at its end since its stop time has nothing more to give.
    fn finish_overdue(&mut self, queue: &Queue, context: &Context) -> Result<()> {
        let now = chrono::Utc::now().timestamp_millis();
        let is_overdue = |_: &_, reading: &mut Reading| {
            reading.at_end
                && matches!(reading.split.end, End::Time(stop) if now.saturating_sub(stop) > STOP_GRACE_MILLIS)
        };
        let overdue: Vec<_> = self.reading.extract_if(.., is_overdue).map(|(_, reading)| reading.split).collect();
        for mut split in overdue {
            // Silence proves nothing if the broker is down, so the stop becomes the log's real end.
            let log = self.source.settings.cluster.bounds(&split.partition)?.unwrap_or(0..0);
            self.release(queue, &split)?;
            match log.end <= split.next {
                true => context.finish(KafkaSplit { end: End::Offset(split.next), ..split }),
                false => {
                    split.log_end = Some(log.end);
                    self.unassigned.push(split);
                }
            }
        }
        Ok(())
    }
}

impl BlockingSplitReader for KafkaSplitReader {
    type Split = KafkaSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<KafkaSplit>) -> Result<()> {
        self.unassigned.extend(splits);
        self.topics_checked = None;
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        self.check_for_deleted_topics(context)?;
        self.set_aside(context)?;
        self.assign(context)?;
        let Some(queue) = self.queue.clone().filter(|_| !self.reading.is_empty()) else { return Ok(()) };
        let messages = queue.consume(if context.is_woken() { Duration::ZERO } else { WAIT }, self.appetite);
        for run in messages.chunk_by(|before, message| message.continues(before)) {
            self.handle(run, &queue, context)?;
        }
        if messages.len() < self.appetite { self.finish_overdue(&queue, context) } else { Ok(()) }
    }
}
