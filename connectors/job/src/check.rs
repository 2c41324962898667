//! A run that writes nothing, and ends once the live source has taken over and given some messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use arrow::array::Array;
use futures::TryStreamExt;
use hybrid_source::{Error, Event, Executor, HybridSource, Result, SourceContext, SourceStream, StoredSource};
use hybrid_source_files::ArchiveSource;
use hybrid_source_handoff::{Cut, LiveLog, Sequel};
use hybrid_source_kafka::KafkaSource;
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::rewrite::Purpose;
use hybrid_source_records::{Records, TopicPartition};
use tracing::Instrument;

use crate::source::Role;
use crate::{Job, JobSink, JobSource, JobState, chain};

/// What [`Job::check`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckReport {
    /// Each partition that history or Kafka has.
    pub partitions: BTreeMap<TopicPartition, PartitionReport>,
    /// How many records history would give.
    pub records: u64,
    /// Which of `offsets`, `keys`, `timestamps`, `headers` and `tombstones` none of them has.
    pub lacks: Vec<&'static str>,
    /// What the result takes on trust.
    pub assumptions: Vec<&'static str>,
    /// Why a run would stop.
    pub error: Option<Error>,
    pub(crate) skips_a_handoff: bool,
}

/// One partition of a [`CheckReport`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PartitionReport {
    /// Where history ends, or how far it was read before the error.
    pub cut: Option<Cut>,
    /// The offsets that Kafka holds.
    pub log: Option<Range<i64>>,
}

const TRAITS: [&str; 5] = ["offsets", "keys", "timestamps", "headers", "tombstones"];
const COUNTED: [&str; 3] = [
    "the files have no offsets, so the topic must have no holes, or the source must set `sparse`",
    "under `sparse`, a missing or unfinished file looks like a hole",
    "files that interleave can pass the counts by chance",
];
const EMPTY_VALUES: &str = "Aiven's CSV writes an empty value as it does a tombstone, and both are read as tombstones";
/// Live messages are decoded until there are so many, or so many seconds have passed.
const ENOUGH_MESSAGES: usize = 1000;
const ENOUGH_SECONDS: usize = 10;
const OWN_START: &str = "a source has a `start`, so nothing checks that it begins where the one before it ends";

impl Job {
    /// Tries the sink, and reads history as a run would, from the job's checkpoint if it has one. It stops
    /// once Kafka has taken over and given some messages. It writes nothing, and fences no run.
    pub async fn check(&self) -> Result<CheckReport> {
        self.report().instrument(self.span()).await
    }

    async fn report(&self) -> Result<CheckReport> {
        if let Some(sink) = self.sink() {
            self.stream().sink(sink.boxed()).check().await?;
        }
        let mut builder = self.reading().checkpoint_interval(Duration::from_secs(1)).retry_for(Duration::from_secs(10));
        if let Some(store) = self.checkpoints() {
            builder = builder.restore(store.latest().await?.unwrap_or_default().1);
        }
        let mut stream = builder.start().await?;
        let mut report = CheckReport { lacks: TRAITS.into(), ..CheckReport::default() };
        report.error = self.follow(&mut stream, &mut report).await.err();
        // The schema may have grown meanwhile.
        if let Some(JobSink::Files(sink)) = self.sink() {
            sink.check_schema(stream.schema())?;
        }
        let state = JobState::of(&stream.snapshot()?)?.unwrap_or_default();
        let of_history = state.archive.into_iter().map(|(cut, _)| cut);
        for cut in of_history.chain(state.handoff).chain(file_cuts(&state.finished_files)) {
            report.partitions.entry(cut.partition.clone()).or_default().cut.replace(cut);
        }
        for (partition, log) in self.logs().await? {
            report.partitions.entry(partition).or_default().log = Some(log);
        }
        if report.records == 0 {
            report.lacks.clear();
        }
        let archive = self.sources.iter().find_map(JobSource::get::<ArchiveSource>);
        match (archive.map(|archive| archive.is_sparse()), report.lacks.contains(&"offsets")) {
            (Some(sparse), true) => report.assumptions.extend([COUNTED[usize::from(sparse)], COUNTED[2]]),
            (Some(true), false) => report.assumptions.push(COUNTED[1]),
            _ => {}
        }
        if archive.is_some_and(|archive| archive.may_be_aiven_csv(!report.lacks.contains(&"offsets"))) {
            report.assumptions.push(EMPTY_VALUES);
        }
        report.skips_a_handoff = chain::unjoined(&self.sources).next().is_some();
        report.assumptions.extend(report.skips_a_handoff.then_some(OWN_START));
        Ok(report)
    }

    /// Those of the last source, if that is live.
    async fn logs(&self) -> Result<BTreeMap<TopicPartition, Range<i64>>> {
        let Some(last) = self.sources.last() else { return Ok(BTreeMap::new()) };
        if let Some(kafka) = last.get::<KafkaSource>().cloned() {
            return unblock(move || kafka.logs()).await;
        }
        let Some(Sequel { log, .. }) = last.0.sequel() else { return Ok(BTreeMap::new()) };
        let with_bounds = |log: &dyn LiveLog, partition| Ok(log.bounds(&partition)?.map(|bounds| (partition, bounds)));
        unblock(move || log.partitions()?.into_iter().filter_map(|own| with_bounds(&*log, own).transpose()).collect())
            .await
    }

    /// Where the last source is, which must be live and under way.
    fn live_positions(&self, stream: &SourceStream<HybridSource<Records>>) -> Result<Vec<Cut>> {
        let Some(stored) = StoredSource::of(&stream.snapshot()?)? else { return Ok(Vec::new()) };
        let (index, own) = self.source.current_positions(&stored)?;
        let run = SourceContext::new(stream.schema().clone(), Executor::tokio()?, 1);
        Ok(self.sources[index].0.positions(&own, run)?.cuts)
    }

    async fn follow(&self, stream: &mut SourceStream<HybridSource<Records>>, report: &mut CheckReport) -> Result<()> {
        let mut source_index = JobState::of(&stream.snapshot()?)?.map_or(0, |state| state.source_index);
        let ends_live = self.sources.last().is_some_and(|last| last.0.role() == Role::Live);
        let mut rehearsal = match self.sink() {
            Some(JobSink::Kafka(sink)) => Some(sink.rehearsal(stream.schema(), Purpose::Check)),
            _ => None,
        };
        let (mut messages, mut seconds) = (0, 0);
        while let Some(event) = stream.try_next().await? {
            let is_live = ends_live && source_index + 1 == self.sources.len();
            if let Event::Batch(batch) = &event
                && let Some(mut own) = rehearsal.take()
            {
                let batch = batch.clone();
                rehearsal = Some(unblock(move || own.check(batch).map(|()| own)).await?);
            }
            match event {
                Event::Batch(batch) if is_live => messages += batch.len(),
                Event::Batch(batch) => report.add(&batch),
                Event::Switched(switch) => {
                    source_index = switch.to();
                    if self.sources[source_index].0.role() == Role::Live {
                        for cut in self.live_positions(stream)? {
                            report.partitions.entry(cut.partition.clone()).or_default().cut.replace(cut);
                        }
                    }
                }
                // An expired position is about to be handed back or refused.
                Event::CheckpointDue if is_live => {
                    let (positions, logs) = (self.live_positions(stream)?, self.logs().await?);
                    let is_held = |at: &Cut| {
                        at.bounds.stop.is_some_and(|stop| stop <= at.offset)
                            || logs.get(&at.partition).is_some_and(|log| log.start <= at.offset)
                    };
                    let is_read = |at: &Cut| {
                        let end = logs.get(&at.partition).map_or(0, |log| log.end);
                        at.offset >= at.bounds.stop.map_or(end, |stop| stop.min(end))
                    };
                    seconds += 1;
                    let has_seen_enough =
                        messages >= ENOUGH_MESSAGES || seconds > ENOUGH_SECONDS || positions.iter().all(is_read);
                    if positions.iter().all(is_held) && has_seen_enough {
                        break;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl CheckReport {
    fn add(&mut self, batch: &Records) {
        let (rows, ends) = (batch.len(), batch.headers().value_offsets());
        let has = [
            batch.offsets().null_count() < rows,
            batch.keys().null_count() < rows,
            batch.timestamps().null_count() < rows,
            ends.first() != ends.last(),
            batch.values().null_count() > 0,
        ];
        self.lacks.retain(|name| !TRAITS.iter().zip(has).any(|(known, has)| known == name && has));
        self.records += rows as u64;
    }
}

fn file_cuts(finished: &[hybrid_source_files::FileSplit]) -> Vec<Cut> {
    let mut finished = finished.to_vec();
    finished.sort_by_cached_key(hybrid_source::Split::id);
    hybrid_source_handoff::after_files(&finished).map(|handover| handover.cuts).unwrap_or_default()
}
