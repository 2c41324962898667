//! One fetcher for each reader. What its answers mean is up to each partition's cursor.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hybrid_source::{BlockingSplitReader, Error, ErrorKind, FetchContext, Result, SourceContext, Split};
use hybrid_source_handoff::{Handoff, LiveLog};
use hybrid_source_records::{Records, TopicPartition};

use crate::client::FETCH_WAITS;
use crate::cluster::Topics;
use crate::cursor::{Cursor, Hole, Step, Surroundings, Taken};
use crate::decode::Decoder;
use crate::fetch::{Delivery, Event, Fetcher, Polled, Position, Record};
use crate::holes::Survey;
use crate::refusals::stalled;
use crate::{KafkaSource, KafkaSplit};

const WAIT: Duration = Duration::from_millis(500);
/// Records are handed on only while the topic's id was confirmed this recently.
const ID_TRUSTED_FOR: Duration = Duration::from_millis(250);
/// A partition that has something to give, and gives nothing for so long, gets a new fetcher.
const STALLED_AFTER: Duration = Duration::from_secs(5);

type Context = FetchContext<KafkaSplit, Records>;

pub(crate) struct KafkaSplitReader {
    source: KafkaSource,
    has_watermarks: bool,
    decoder: Decoder,
    fetcher: Option<Box<dyn Fetcher>>,
    /// The place in `FETCH_WAITS`.
    patience: usize,
    unassigned: Vec<Cursor>,
    reading: BTreeMap<TopicPartition, Reading>,
    /// Partitions that have left `reading`, of which the fetcher has yet to be told.
    released: Vec<TopicPartition>,
    /// Positions for the leader to confirm, each with its epoch.
    to_validate: Vec<(Position, i32)>,
    confirmed: HashMap<Arc<str>, Instant>,
    topics_checked: Option<Instant>,
}

struct Reading {
    cursor: Cursor,
    has_answered: bool,
    /// How long the fetcher has had nothing to give since this partition's last answer.
    silence: Duration,
    /// Until the leader is asked to confirm its position, what was fetched does not count.
    awaits_validation: bool,
}

struct Around<'a> {
    source: &'a KafkaSource,
    partition: &'a TopicPartition,
    /// What the fetcher has seen of the log.
    survey: Option<&'a Survey>,
}

impl Surroundings for Around<'_> {
    fn log(&self) -> Result<Range<i64>> {
        Ok(self.source.settings.cluster.bounds(self.partition)?.unwrap_or(0..0))
    }

    fn may_be_compacted(&self) -> Result<bool> {
        self.source.settings.cluster.may_be_compacted(self.partition.topic())
    }

    fn end_of_damage(&self, start: i64) -> Result<i64> {
        self.source.settings.cluster.end_of_damage(self.partition, start)
    }

    fn look_into(&self, hole: Range<i64>) -> Result<Hole> {
        match self.survey.and_then(|survey| survey.vouch_for(&hole)) {
            Some(found) => Ok(found),
            None => self.source.settings.cluster.look_into(self.partition, hole),
        }
    }

    fn policy(&self) -> &Handoff {
        &self.source.settings.handoff
    }

    fn has_archive(&self) -> bool {
        self.source.has_archive
    }

    fn archive_tried_to(&self) -> i64 {
        self.source.settings.archive_tried_to().get(self.partition).copied().unwrap_or(0)
    }
}

impl KafkaSplitReader {
    pub(crate) fn new(source: KafkaSource, run: &SourceContext<Records>) -> Result<Self> {
        Ok(Self {
            decoder: Decoder::new(source.settings.cluster.clone(), run.schema())?,
            source,
            has_watermarks: run.has_watermarks(),
            fetcher: None,
            patience: 1,
            unassigned: Vec::new(),
            reading: BTreeMap::new(),
            released: Vec::new(),
            to_validate: Vec::new(),
            confirmed: HashMap::new(),
            topics_checked: None,
        })
    }

    fn finish_done(&mut self, context: &Context) {
        let done = self.unassigned.extract_if(.., |cursor| cursor.split.is_done());
        done.for_each(|cursor| finish(cursor.split, context));
    }

    /// Tells the fetcher what has changed, and gives it unless there is nothing to read.
    fn prepare_fetcher(&mut self, context: &Context) -> Result<Option<Box<dyn Fetcher>>> {
        self.finish_done(context);
        let (cluster, released) = (&self.source.settings.cluster, std::mem::take(&mut self.released));
        if let Some(fetcher) = self.fetcher.as_mut().filter(|_| !released.is_empty()) {
            fetcher.unassign(&released)?;
        }
        let mut to_validate = std::mem::take(&mut self.to_validate);
        to_validate.retain(|(position, _)| {
            self.reading.get_mut(&position.partition).is_some_and(|own| std::mem::take(&mut own.awaits_validation))
        });

        let mut positions = Vec::new();
        for mut cursor in self.unassigned.extract_if(.., |cursor| context.wants(&cursor.split.id())) {
            let partition = cursor.split.partition.clone();
            cluster.forget_holes(&partition);
            positions.push(Position {
                partition: partition.clone(),
                offset: cursor.begin(),
                topic_id: cursor.split.topic_id,
            });
            let reading = Reading { cursor, has_answered: false, silence: Duration::ZERO, awaits_validation: false };
            self.reading.insert(partition, reading);
        }
        if self.reading.is_empty() {
            return Ok(None);
        }
        let mut fetcher = match self.fetcher.take() {
            Some(fetcher) => fetcher,
            None => cluster.fetcher(self.patience).inspect(|fetcher| context.on_wake(fetcher.waker()))?,
        };
        if !positions.is_empty() {
            fetcher.assign(positions)?;
        }
        if !to_validate.is_empty() {
            fetcher.validate(to_validate)?;
        }
        Ok(Some(fetcher))
    }

    /// Stops fetching a partition, which is assigned again unless it is done.
    fn release(&mut self, cursor: Cursor) {
        self.released.push(cursor.split.partition.clone());
        self.unassigned.push(cursor);
    }

    fn release_all(&mut self, is_it: impl Fn(&Reading) -> bool) {
        let released: Vec<_> = self.reading.extract_if(.., |_, reading| is_it(reading)).collect();
        released.into_iter().for_each(|(_, reading)| self.release(reading.cursor));
    }

    fn replace_fetcher(&mut self) {
        self.fetcher = None;
        self.release_all(|_| true);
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
        self.release_all(|reading| is_deleted(&reading.cursor));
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

    fn handle(&mut self, delivery: Delivery<'_>, context: &Context) -> Result<()> {
        let Delivery { partition, event, survey, is_by_id } = delivery;
        if self.reading.get(partition).is_none_or(|reading| reading.awaits_validation) {
            return Ok(());
        }
        let Some(Reading { mut cursor, .. }) = self.reading.remove(partition) else { return Ok(()) };
        if !is_by_id && !matches!(event, Event::Interrupted) {
            self.confirm_topic(&cursor.split)?;
        }
        let around = Around { source: &self.source, partition, survey };
        let step = match event {
            Event::Records(run, end) => deliver(run, end, &mut cursor, &mut self.decoder, &around, context),
            Event::End(end) => cursor.reach_end(end, &around),
            Event::Damaged(start) => cursor.damaged(start, &around),
            Event::OutOfRange(_) => self.check_id(&cursor.split).and_then(|()| cursor.out_of_range(&around)),
            Event::Interrupted => Ok(Step::Refetch),
        };
        if !matches!(event, Event::Records(..)) || step.is_err() {
            context.advance(cursor.split.clone());
        }
        // A topic that was made again looks like a log that has lost records.
        let step = step.or_else(|error| match error.kind() {
            ErrorKind::Handoff => self.check_id(&cursor.split).and(Err(error)),
            _ => Err(error),
        })?;
        if cursor.split.is_done() || step == Step::Refetch {
            self.release(cursor);
            return Ok(());
        }
        if let Step::Validate { offset, epoch } = step {
            let position = Position { partition: partition.clone(), offset, topic_id: cursor.split.topic_id };
            self.to_validate.push((position, epoch));
        }
        let awaits_validation = step != Step::GoOn;
        self.reading.insert(
            partition.clone(),
            Reading { cursor, has_answered: true, silence: Duration::ZERO, awaits_validation },
        );
        Ok(())
    }

    fn poll(&mut self, context: &Context) -> Result<()> {
        let Some(mut fetcher) = self.prepare_fetcher(context)? else { return Ok(()) };
        let wait = if context.is_woken() { Duration::ZERO } else { WAIT };
        let polled = fetcher.poll(wait, self.decoder.appetite(), &mut |delivery| self.handle(delivery, context))?;
        self.fetcher = Some(fetcher);
        match polled {
            Polled::Busy => {}
            Polled::Drained(waited) => self.look_at_quiet_partitions(waited)?,
            // Each landmark is looked at again.
            Polled::LostABroker => self.release_all(|_| true),
        }
        self.finish_done(context);
        Ok(())
    }

    /// For when the fetcher has had nothing more to give for `waited`.
    fn look_at_quiet_partitions(&mut self, waited: Duration) -> Result<()> {
        let now = chrono::Utc::now().timestamp_millis();
        let overdue: Vec<_> = self.reading.extract_if(.., |_, reading| reading.cursor.is_overdue(now)).collect();
        for (partition, Reading { mut cursor, .. }) in overdue {
            cursor.end_if_read(&Around { source: &self.source, partition: &partition, survey: None })?;
            self.release(cursor);
        }

        let (limit, mut is_stalled) = (STALLED_AFTER + 2 * FETCH_WAITS[self.patience], false);
        for (partition, Reading { cursor, has_answered, silence, .. }) in &mut self.reading {
            let has_moved = cursor.split.watched_end().is_some_and(|end| end != cursor.split.next);
            *silence = if has_moved || !*has_answered { *silence + waited } else { Duration::ZERO };
            if *silence > limit {
                cursor.check_reach(&Around { source: &self.source, partition, survey: None })?;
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
        // librdkafka ignores a leader whose epoch has gone back, and tiered storage may need a longer wait.
        if is_stalled {
            self.patience = (self.patience + 1).min(FETCH_WAITS.len() - 1);
            self.replace_fetcher();
        }
        Ok(())
    }
}

fn finish(split: KafkaSplit, context: &Context) {
    context.finish(KafkaSplit { watched_end: None, ..split });
}

fn deliver(
    mut run: &[Record<'_>],
    known_end: Option<i64>,
    cursor: &mut Cursor,
    decoder: &mut Decoder,
    around: &Around<'_>,
    context: &Context,
) -> Result<Step> {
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
            self.release_all(|Reading { cursor, .. }| !cursor.is_at_end() && !context.wants(&cursor.split.id()));
        }
        match self.poll(context) {
            Err(error) if self.source.settings.cluster.falls_back(&error) => {
                self.replace_fetcher();
                Ok(())
            }
            outcome => outcome,
        }
    }
}
