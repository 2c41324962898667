//! Reads the source, and then the sink. Every call blocks.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Array, BooleanArray};
use futures::TryStreamExt;
use hybrid_source::{Error, Event, Result, Source, SourceStreamBuilder, apply_transform};
use hybrid_source_files::FileSink;
use hybrid_source_kafka::{KafkaSource, Rehearsal};
use hybrid_source_records::blocking::block_on;
use hybrid_source_records::rewrite::Purpose;
use hybrid_source_records::{RecordSchema, Records, TopicPartition, ValueFormat, ValueOptions, arrow_bug};

use super::entry::{Entry, HEADERS, Hasher, KEY, Kept, NO_OFFSET, NULL, Side};
use super::plan::Plan;
use super::tally::Tally;
use super::topics::Topics;
use crate::JobSink;

type Change = dyn Fn(Records) -> Result<Records> + Send + Sync;

pub(super) struct Reading<'a> {
    pub(super) sink: &'a JobSink,
    pub(super) transform: Option<&'a Change>,
    pub(super) is_abandoned: &'a AtomicBool,
}

impl Reading<'_> {
    pub(super) fn both_sides(&self, plan: &Plan, tally: &mut Tally) -> Result<()> {
        let kept = match self.sink {
            JobSink::Files(sink) if sink.writes_values_only() => Kept::Fields,
            JobSink::Kafka(_) if plan.committed.copy.iter().any(|copy| !copy.keeps_timestamps()) => Kept::AllButTimes,
            JobSink::Other(_) => return Err(Error::config("only a files sink or a Kafka sink can be verified")),
            _ => Kept::All,
        };
        tally.sink_adds_times = kept == Kept::All && plan.origins.is_some();
        let mut rehearsal = None;
        let last = self.source(plan, kept, tally, &mut rehearsal).map_err(|error| error.context("the source"))?;
        let outcome = match self.sink {
            JobSink::Files(sink) => self.folder(sink, last, plan, kept, tally),
            _ => self.topics(plan, kept, tally, rehearsal),
        };
        outcome.map_err(|error| error.context("the sink"))
    }

    fn each_event<S: Source<Batch = Records>>(
        &self,
        builder: SourceStreamBuilder<S>,
        mut visit: impl FnMut(Event<Records>, &RecordSchema) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut stream = block_on(builder.start())??;
        while let Some(event) = block_on(stream.try_next())?? {
            if self.is_abandoned.load(Ordering::Relaxed) {
                return Err(Error::failed("the comparison was stopped"));
            }
            if visit(event, stream.schema())?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Gives the last batch with a value, which shows what the sink was given.
    fn source(
        &self,
        plan: &Plan,
        kept: Kept,
        tally: &mut Tally,
        rehearsal: &mut Option<Rehearsal>,
    ) -> Result<Option<Records>> {
        let (mut left, mut last) = (plan.counts.clone(), None);
        let is_done = |left: &Option<BTreeMap<_, u64>>| {
            !plan.ends_in_history && left.as_ref().is_some_and(|left| left.values().all(|count| *count == 0))
        };
        if is_done(&left) {
            return Ok(None);
        }
        let mut is_history = plan.starts.is_none();
        self.each_event(plan.sources.reading(), |event, schema| {
            let batch = match event {
                Event::Batch(batch) => batch,
                Event::Switched(_) if left.is_some() => return Ok(ControlFlow::Break(())),
                Event::Switched(switch) => {
                    is_history = plan.sources.sources[switch.to()].get::<KafkaSource>().is_none();
                    return Ok(ControlFlow::Continue(()));
                }
                _ => return Ok(ControlFlow::Continue(())),
            };
            for (mut records, is_later) in divide(batch, plan, &mut left)? {
                if let Some(change) = self.transform {
                    records = apply_transform(change, records)?;
                }
                let batches = match self.sink {
                    JobSink::Kafka(sink) => {
                        rehearsal.get_or_insert_with(|| sink.rehearsal(schema, Purpose::Compare)).as_written(records)?
                    }
                    _ => vec![records],
                };
                for records in batches {
                    add_rows(&records, Whence::Source { is_history, is_later }, plan, kept, tally)?;
                    last = if records.values().null_count() < records.len() { Some(records) } else { last.take() };
                }
            }
            Ok(if is_done(&left) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(last)
    }

    fn folder(&self, sink: &FileSink, last: Option<Records>, plan: &Plan, kept: Kept, tally: &mut Tally) -> Result<()> {
        let value = match last.as_ref().map(|records| records.values().data_type()) {
            None => ValueOptions::new(),
            Some(arrow::datatypes::DataType::Struct(_)) => ValueOptions::of_format(ValueFormat::Json),
            Some(_) => ValueOptions::bytes(),
        };
        let Some(files) = sink.committed_files(value)? else { return Ok(()) };
        self.each_event(files.stream(), |event, _| {
            if let Event::Batch(mut records) = event {
                // A reader makes fields of the names of folders.
                for name in sink
                    .folder_keys()
                    .iter()
                    .filter(|name| last.as_ref().is_some_and(|last| last.field(name).is_none()))
                {
                    if records.field(name).is_some() {
                        records = records.without_field(name)?;
                    }
                }
                add_rows(&records, Whence::Folder, plan, kept, tally)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn topics(&self, plan: &Plan, kept: Kept, tally: &mut Tally, mut rehearsal: Option<Rehearsal>) -> Result<()> {
        let (Some(copy), Some(origins)) = (&plan.committed.copy, &plan.origins) else { return Ok(()) };
        let Some(source) = copy.source(&plan.topics, origins)? else { return Ok(()) };
        let mut topics = Topics::new(plan, origins, tally);
        self.each_event(source.stream(), |event, _| {
            match (event, &mut rehearsal) {
                (Event::Batch(batch), Some(rehearsal)) => {
                    rehearsal.read_back(batch)?.iter().try_for_each(|records| topics.add(records, kept))?;
                }
                (Event::Batch(records), None) => topics.add(&records, kept)?,
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}

/// What is known of a batch.
#[derive(Clone, Copy)]
enum Whence {
    Source { is_history: bool, is_later: bool },
    Folder,
}

/// For records that have the places which they had in the source.
fn add_rows(records: &Records, whence: Whence, plan: &Plan, kept: Kept, tally: &mut Tally) -> Result<()> {
    let (hasher, nowhere) = (Hasher::of(records, kept), TopicPartition::new("", -1));
    for (partition, rows) in stretches(records) {
        let has_place = kept != Kept::Fields && partition.partition() >= 0;
        let lane = tally.lane(plan.lane_of(if kept == Kept::Fields { &nowhere } else { &partition })?);
        let (home, start, end) = (tally.home(&partition), plan.start_of(&partition), plan.position_of(&partition));
        let first_from_kafka = plan.first_from_kafka(&partition);
        for row in rows {
            let (offset, parts) = (records.offset(row).unwrap_or(NO_OFFSET), hasher.parts(row));
            let position = if has_place { offset } else { NO_OFFSET };
            let entry = Entry {
                lane,
                position,
                side: Side::Sink,
                is_later: position >= end,
                is_bare: false,
                parts,
                home,
                offset,
            };
            if let Whence::Source { is_history, is_later } = whence {
                let is_bare =
                    is_history && position >= first_from_kafka && parts[KEY] == NULL && parts[HEADERS] == NULL;
                tally.add(Entry { side: Side::Source, is_later, is_bare, ..entry })?;
                continue;
            }
            if entry.is_later {
                tally.later.entry(home).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
            }
            tally.has_sink_records_without_offsets |= position == NO_OFFSET;
            tally.add_to_sink(entry, start)?;
        }
    }
    Ok(())
}

/// The records up to the commit, and those after it. `left` counts down what each partition has yet to give.
fn divide(
    batch: Records,
    plan: &Plan,
    left: &mut Option<BTreeMap<TopicPartition, u64>>,
) -> Result<Vec<(Records, bool)>> {
    let mut is_later = Vec::with_capacity(batch.len());
    for (partition, rows) in stretches(&batch) {
        let next = plan.position_of(&partition);
        let mut left = left.as_mut().and_then(|left| left.get_mut(&partition));
        for row in rows {
            let own = match (batch.offset(row).filter(|_| partition.partition() >= 0), &left) {
                (Some(offset), _) => offset >= next,
                (None, left) => left.as_deref() == Some(&0),
            };
            left.iter_mut().for_each(|left| **left = left.saturating_sub(u64::from(!own)));
            is_later.push(own);
        }
    }
    if !is_later.contains(&true) {
        return Ok(vec![(batch, false)]);
    }
    let is_later = BooleanArray::from(is_later);
    let earlier = batch.filter(&arrow::compute::not(&is_later).map_err(arrow_bug)?)?;
    let parts = [(earlier, false), (batch.filter(&is_later)?, true)];
    Ok(parts.into_iter().filter(|(records, _)| !records.is_empty()).collect())
}

/// Consecutive rows of one partition, whose number is -1 where they have none.
pub(super) fn stretches(records: &Records) -> impl Iterator<Item = (TopicPartition, Range<usize>)> {
    let (partitions, has_one_topic, mut start) =
        (records.partitions(), !records.is_empty() && records.has_one_topic(), 0);
    let number = move |row| if partitions.is_valid(row) { partitions.value(row) } else { -1 };
    std::iter::from_fn(move || {
        let first = Some(start).filter(|first| *first < records.len())?;
        let is_other = |row: &usize| {
            number(*row) != number(first) || (!has_one_topic && records.topic(*row) != records.topic(first))
        };
        start = (first..records.len()).find(is_other).unwrap_or(records.len());
        Some((TopicPartition::new(records.topic(first), number(first)), first..start))
    })
}
