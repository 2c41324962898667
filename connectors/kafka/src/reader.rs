//! One consumer for each reader, drained in batches. What its answers mean is up to each partition's cursor.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hybrid_source::{BlockingSplitReader, Error, ErrorKind, FetchContext, Result, SourceContext, Split};
use hybrid_source_handoff::{Handoff, LiveLog};
use hybrid_source_records::{Records, TopicPartition};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;

use crate::client::{FETCH_WAITS, list_of};
use crate::cluster::Topics;
use crate::cursor::{Cursor, Fetched, Hole, Step, Surroundings, Taken};
use crate::decode::Decoder;
use crate::raw::{Queue, RawMessage};
use crate::refusals::stalled;
use crate::{KafkaSource, KafkaSplit};

const WAIT: Duration = Duration::from_millis(500);
/// Records are handed on only while the topic's id was confirmed this recently.
const ID_TRUSTED_FOR: Duration = Duration::from_millis(250);
/// A partition that has something to give, and gives nothing for so long, gets a new consumer.
const STALLED_AFTER: Duration = Duration::from_secs(5);

type Context = FetchContext<KafkaSplit, Records>;

pub(crate) struct KafkaSplitReader {
    source: KafkaSource,
    has_watermarks: bool,
    decoder: Decoder,
    queue: Option<Arc<Queue>>,
    /// The place in `FETCH_WAITS`.
    patience: usize,
    unassigned: Vec<Cursor>,
    reading: BTreeMap<TopicPartition, Reading>,
    confirmed: HashMap<Arc<str>, Instant>,
    topics_checked: Option<Instant>,
}

struct Reading {
    cursor: Cursor,
    has_answered: bool,
    /// How long the consumer has had nothing to give since this partition's last answer.
    silence: Duration,
    /// The offset and the epoch for the leader to confirm. Until it is asked, what was fetched does not count.
    to_validate: Option<(i64, i32)>,
}

struct Around<'a>(&'a KafkaSource, &'a TopicPartition);

impl Surroundings for Around<'_> {
    fn log(&self) -> Result<Range<i64>> {
        Ok(self.0.settings.cluster.bounds(self.1)?.unwrap_or(0..0))
    }

    fn may_be_compacted(&self) -> Result<bool> {
        self.0.settings.cluster.may_be_compacted(self.1.topic())
    }

    fn end_of_damage(&self, start: i64) -> Result<i64> {
        self.0.settings.cluster.end_of_damage(self.1, start)
    }

    fn look_into(&self, hole: Range<i64>) -> Result<Hole> {
        self.0.settings.cluster.look_into(self.1, hole)
    }

    fn policy(&self) -> &Handoff {
        &self.0.settings.handoff
    }

    fn has_archive(&self) -> bool {
        self.0.has_archive
    }

    fn archive_tried_to(&self) -> i64 {
        self.0.settings.archive_tried_to().get(self.1).copied().unwrap_or(0)
    }
}

impl KafkaSplitReader {
    pub(crate) fn new(source: KafkaSource, run: &SourceContext<Records>) -> Result<Self> {
        Ok(Self {
            decoder: Decoder::new(source.settings.cluster.clone(), run.schema())?,
            source,
            has_watermarks: run.has_watermarks(),
            queue: None,
            patience: 1,
            unassigned: Vec::new(),
            reading: BTreeMap::new(),
            confirmed: HashMap::new(),
            topics_checked: None,
        })
    }

    fn failed(&self, error: &KafkaError) -> Error {
        self.source.settings.cluster.connection.error("assign partitions", error)
    }

    fn queue(&mut self, context: &Context) -> Result<Arc<Queue>> {
        if let Some(queue) = &self.queue {
            return Ok(queue.clone());
        }
        let queue = Queue::of(self.source.settings.cluster.connection.waiting(self.patience).consumer(&[])?)?;
        let waiting = Arc::downgrade(&queue);
        context.on_wake(move || waiting.upgrade().iter().for_each(|queue| queue.interrupt()));
        Ok(self.queue.insert(queue).clone())
    }

    fn finish_done(&mut self, context: &Context) {
        let done = self.unassigned.extract_if(.., |cursor| cursor.split.is_done());
        done.for_each(|cursor| finish(cursor.split, context));
    }

    fn assign(&mut self, context: &Context) -> Result<()> {
        self.finish_done(context);
        let mut open: Vec<_> = self.unassigned.extract_if(.., |cursor| context.wants(&cursor.split.id())).collect();
        if !open.is_empty() {
            let (queue, offsets) = (self.queue(context)?, Vec::from_iter(open.iter_mut().map(Cursor::begin)));
            let list = list_of(open.iter().map(|cursor| &cursor.split.partition).zip(offsets));
            list.and_then(|list| queue.client.incremental_assign(&list)).map_err(|error| self.failed(&error))?;
        }
        for cursor in open {
            self.source.settings.cluster.forget_holes(&cursor.split.partition);
            let reading = Reading { cursor, has_answered: false, silence: Duration::ZERO, to_validate: None };
            self.reading.insert(reading.cursor.split.partition.clone(), reading);
        }
        Ok(())
    }

    fn validate(&mut self, queue: &Queue) -> Result<()> {
        for (partition, reading) in &mut self.reading {
            let Some((offset, epoch)) = reading.to_validate.take() else { continue };
            let failed = |error| self.source.settings.cluster.connection.error(&format!("read {partition}"), &error);
            queue.seek_in_epoch(partition, offset, epoch).map_err(failed)?;
        }
        Ok(())
    }

    /// Stops fetching a partition, which is assigned again unless it is done.
    fn release(&mut self, cursor: Cursor) -> Result<()> {
        if let Some(queue) = &self.queue {
            let list = list_of([(&cursor.split.partition, cursor.split.next)]);
            list.and_then(|list| queue.client.incremental_unassign(&list)).map_err(|error| self.failed(&error))?;
        }
        self.unassigned.push(cursor);
        Ok(())
    }

    fn release_all(&mut self, is_it: impl Fn(&Reading) -> bool) -> Result<()> {
        let released: Vec<_> = self.reading.extract_if(.., |_, reading| is_it(reading)).collect();
        released.into_iter().try_for_each(|(_, reading)| self.release(reading.cursor))
    }

    /// A pattern just stops matching a deleted topic, so nothing else would notice.
    fn check_for_deleted_topics(&mut self, context: &Context) -> Result<()> {
        let settings = self.source.settings.clone();
        let is_due = self.topics_checked.is_none_or(|when| when.elapsed() >= settings.discover);
        if !is_due || !matches!(settings.cluster.topics, Topics::Matching(_)) {
            return Ok(());
        }
        let held = self.reading.values().map(|reading| &reading.cursor).chain(&self.unassigned);
        let ids = BTreeMap::from_iter(held.map(|Cursor { split, .. }| (split.partition.topic(), split.topic_id)));
        let mut deleted = settings.cluster.deleted_among(ids.keys().copied())?;
        for (topic, id) in ids.into_iter().filter(|_| settings.drops_deleted_topics) {
            match (!deleted.contains(topic)).then(|| settings.cluster.check_id(topic, id)) {
                Some(Err(error)) if error.kind() == ErrorKind::Handoff => _ = deleted.insert(topic.into()),
                checked => _ = checked.transpose()?,
            }
        }
        self.topics_checked = Some(Instant::now());
        let is_deleted = |cursor: &Cursor| deleted.contains(cursor.split.partition.topic());
        self.release_all(|reading| is_deleted(&reading.cursor))?;
        for Cursor { split, .. } in self.unassigned.extract_if(.., |cursor| is_deleted(cursor)) {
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
            finish(KafkaSplit { is_deleted: true, ..split }, context);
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
        if self.confirmed.get(split.partition.topic()).is_none_or(|when| when.elapsed() > ID_TRUSTED_FOR) {
            self.check_id(split)?;
            self.confirmed.insert(split.partition.topic().into(), Instant::now());
        }
        Ok(())
    }

    /// `run` is records of one partition, or one event.
    fn handle(&mut self, run: &[RawMessage<'_>], queue: &Queue, context: &Context) -> Result<()> {
        let (first, connection) = (&run[0], &self.source.settings.cluster.connection);
        let partition = TopicPartition::new(first.topic(), first.partition());
        match first.error() {
            None | Some(Code::PartitionEOF | Code::BadMessage) => {}
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {}
            // The group is never joined.
            Some(Code::GroupAuthorizationFailed) => return Ok(()),
            Some(code) => return Err(connection.code_error(&format!("read {partition}"), code, &first.error_text())),
        }
        if self.reading.get(&partition).is_none_or(|reading| reading.to_validate.is_some()) {
            return Ok(());
        }
        let Some(Reading { mut cursor, .. }) = self.reading.remove(&partition) else { return Ok(()) };
        self.confirm_topic(&cursor.split)?;
        let around = Around(&self.source, &partition);
        let step = match first.error() {
            None => deliver(run, &mut cursor, &mut self.decoder, &around, queue, context),
            Some(Code::PartitionEOF) => cursor.reach_end(first.offset(), &around),
            Some(Code::BadMessage) => cursor.damaged(first.offset(), &around),
            Some(_) => self.check_id(&cursor.split).and_then(|()| cursor.out_of_range(&around)),
        };
        if first.error().is_some() || step.is_err() {
            context.advance(cursor.split.clone());
        }
        // A topic that was made again looks like a log that has lost records.
        let step = step.or_else(|error| match error.kind() {
            ErrorKind::Handoff => self.check_id(&cursor.split).and(Err(error)),
            _ => Err(error),
        })?;
        let to_validate = match step {
            _ if cursor.split.is_done() => return self.release(cursor),
            Step::Refetch => return self.release(cursor),
            Step::Validate { offset, epoch } => Some((offset, epoch)),
            Step::GoOn => None,
        };
        self.reading.insert(partition, Reading { cursor, has_answered: true, silence: Duration::ZERO, to_validate });
        Ok(())
    }

    /// For when the consumer has had nothing more to give for `waited`.
    fn look_at_quiet_partitions(&mut self, waited: Duration) -> Result<()> {
        let now = chrono::Utc::now().timestamp_millis();
        let overdue: Vec<_> = self.reading.extract_if(.., |_, reading| reading.cursor.is_overdue(now)).collect();
        for (partition, Reading { mut cursor, .. }) in overdue {
            cursor.end_if_read(&Around(&self.source, &partition))?;
            self.release(cursor)?;
        }

        let (limit, mut is_stalled) = (STALLED_AFTER + 2 * FETCH_WAITS[self.patience], false);
        for (partition, Reading { cursor, has_answered, silence, .. }) in &mut self.reading {
            let has_moved = cursor.split.watched_end().is_some_and(|end| end != cursor.split.next);
            *silence = if has_moved || !*has_answered { *silence + waited } else { Duration::ZERO };
            if *silence > limit {
                cursor.check_reach(&Around(&self.source, partition))?;
                is_stalled = true;
                // Behind an open transaction there is nothing to give.
                let Some(end) = cursor.split.watched_end().filter(|&end| end > cursor.split.next) else { continue };
                let error = stalled(partition, cursor.split.next, end);
                if self.patience + 1 == FETCH_WAITS.len() {
                    return Err(error);
                }
                tracing::warn!("{}; trying again", error.message());
            }
        }
        // A client ignores a leader whose epoch has gone back, and tiered storage may need a longer wait.
        if is_stalled {
            (self.queue, self.patience) = (None, (self.patience + 1).min(FETCH_WAITS.len() - 1));
            self.release_all(|_| true)?;
        }
        Ok(())
    }
}

fn finish(split: KafkaSplit, context: &Context) {
    context.finish(KafkaSplit { watched_end: None, ..split });
}

fn deliver(
    mut run: &[RawMessage<'_>],
    cursor: &mut Cursor,
    decoder: &mut Decoder,
    around: &Around<'_>,
    queue: &Queue,
    context: &Context,
) -> Result<Step> {
    let known_end = queue.known_end(around.1);
    cursor.split.log_end = known_end.or(cursor.split.log_end);
    while !run.is_empty() && !cursor.split.is_done() {
        let Taken { rows, stop, used, then } = cursor.take(run, known_end, around);
        let new = &run[rows];
        let decoded = decoder.decode(new, &cursor.split)?;
        match &decoded.stop {
            Some((row, _)) => cursor.pass(&new[..*row], None),
            None => cursor.pass(new, stop),
        }
        context.emit(cursor.split.clone(), decoded.records);
        decoded.stop.map_or(Ok(()), |(_, error)| Err(error))?;
        match then? {
            Step::GoOn => run = &run[used..],
            step => return Ok(step),
        }
    }
    Ok(Step::GoOn)
}

impl BlockingSplitReader for KafkaSplitReader {
    type Split = KafkaSplit;
    type Batch = Records;

    fn add_splits(&mut self, splits: Vec<KafkaSplit>) -> Result<()> {
        for split in splits {
            let watched_end = Some(self.source.settings.cluster.watch(&split.partition));
            self.unassigned.push(Cursor::new(KafkaSplit { watched_end, ..split }));
        }
        self.topics_checked = None;
        Ok(())
    }

    fn fetch(&mut self, context: &Context) -> Result<()> {
        self.check_for_deleted_topics(context)?;
        // Those that are far ahead in event time are set aside.
        if self.has_watermarks {
            self.release_all(|Reading { cursor, .. }| !cursor.is_at_end() && !context.wants(&cursor.split.id()))?;
        }
        self.assign(context)?;
        let Some(queue) = self.queue.clone().filter(|_| !self.reading.is_empty()) else { return Ok(()) };
        self.validate(&queue)?;
        let (began, appetite) = (Instant::now(), self.decoder.appetite());
        let messages = queue.consume(if context.is_woken() { Duration::ZERO } else { WAIT }, appetite);
        let waited = began.elapsed();
        // A broker that was away may have come back with another log, so each landmark is looked at again.
        if queue.has_lost_a_broker() && self.reading.values().any(|reading| reading.has_answered) {
            return self.release_all(|_| true);
        }
        for run in messages.chunk_by(|before, message| message.continues(before)) {
            self.handle(run, &queue, context)?;
        }
        if messages.len() < appetite {
            self.look_at_quiet_partitions(waited)?;
        }
        self.finish_done(context);
        Ok(())
    }
}
