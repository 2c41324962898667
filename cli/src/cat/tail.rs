//! `--tail`: the last records of each partition.
//!
//! The last 10 records of a log that ends at 500 begin at 490 only if it has no markers, no compaction and no
//! `--key`. So a round reads from 490, and if that gives too few, the next reads from 420, and so on to the start.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use futures::TryStreamExt;
use hybrid_source::{Checkpoint, Error, ErrorKind, Event, Result};
use hybrid_source_connectors::arrow::array::Array;
use hybrid_source_connectors::job::run::Output;
use hybrid_source_connectors::job::{Job, JobSpec};
use hybrid_source_connectors::{KafkaSource, Records, TopicPartition};
use hybrid_source_files::Overview;
use hybrid_source_records::blocking::unblock;
use hybrid_source_shell::exit::Exit;
use indicatif::{HumanCount, ProgressBar};
use toml::Value;

use super::key::KeyFilter;
use crate::ad_hoc::{self, is_kafka};
use crate::output::Lines;
use crate::run;

const GROWTH: i64 = 8;
/// Stands for the partition of rows that have none.
const NO_PARTITION: i32 = -1;

type Extents = BTreeMap<TopicPartition, Range<i64>>;

#[derive(Default)]
struct Kept {
    batches: VecDeque<Records>,
    rows: usize,
}

struct Round {
    kept: BTreeMap<TopicPartition, Kept>,
    key: Option<KeyFilter>,
    skipped: u64,
    end: Checkpoint,
}

pub(super) async fn run(
    mut spec: JobSpec,
    overview: Option<Overview>,
    count: u32,
    options: run::Options,
    bar: &ProgressBar,
) -> anyhow::Result<Exit> {
    if spec.sources.iter().any(|source| source.contains_key("unordered")) {
        return Err(Error::config("--tail needs records in their order, which --unordered gives up").into());
    }
    let last = spec.sources.len() - 1;
    let stop = spec.sources[last].get("stop").cloned();
    let is_word = |word: &str| stop.as_ref().and_then(Value::as_str).is_some_and(|own| own.eq_ignore_ascii_case(word));
    let (follows, is_to_the_end) = (is_word("never"), stop.is_none() || is_word("never") || is_word("latest"));
    if is_kafka(&spec.sources[last]) && is_to_the_end {
        spec.sources[last].insert("stop".into(), "latest".into());
    }
    if spec.sources.iter().any(|source| ad_hoc::strings(source, "type") == ["files"]) {
        spec.settings.insert("parallelism".into(), 1.into());
    }
    // A start in the middle of a file must not be what a setting lets pass.
    let may_seek = is_to_the_end && !spec.settings.contains_key("handoff");
    let extents = if may_seek { extents(&spec, overview).await? } else { Extents::new() };

    let mut distances: BTreeMap<_, _> = extents.keys().map(|partition| (partition, i64::from(count))).collect();
    let round = loop {
        distances.retain(|partition, distance| extents[*partition].end - *distance > extents[*partition].start);
        let starts =
            distances.iter().map(|(&partition, distance)| (partition.clone(), extents[partition].end - distance));
        spec.sources[0].remove("start");
        if !distances.is_empty() {
            spec.sources[0].insert("start".into(), ad_hoc::offsets_table(starts).into());
        }
        let round = match read(&Job::builder(spec.clone()).build()?, count as usize, options.key.clone()).await {
            // No count shows where an offset is in a file with holes.
            Err(error) if error.kind() == ErrorKind::Handoff && !distances.is_empty() => {
                distances.clear();
                continue;
            }
            outcome => outcome?,
        };
        let is_short =
            |partition: &TopicPartition| round.kept.get(partition).is_none_or(|kept| kept.rows < count as usize);
        if !distances.keys().any(|partition| is_short(partition)) {
            break round;
        }
        for (_, distance) in distances.iter_mut().filter(|(partition, _)| is_short(partition)) {
            *distance = distance.saturating_mul(GROWTH);
        }
    };

    let mut lines = Lines::open(false, None, None)?;
    for batch in round.kept.into_values().flat_map(|kept| kept.batches) {
        lines.write(batch).await?;
    }
    lines.flush().await?;
    if round.skipped > 0 {
        tracing::warn!("skipped {} bad records, as --on-error allows", HumanCount(round.skipped));
    }
    if !follows {
        round.key.into_iter().for_each(KeyFilter::finish);
        return Ok(Exit::Done);
    }
    spec.sources[last].insert("stop".into(), "never".into());
    run::run(&Job::builder(spec).build()?, run::Options { from: Some(round.end), key: round.key, ..options }, bar).await
}

/// Where each partition begins and ends, as far as a start can lead there. Any other is read whole.
async fn extents(spec: &JobSpec, overview: Option<Overview>) -> Result<Extents> {
    let job = Job::builder(spec.clone()).build()?;
    let (history, live) = match &spec.sources[..] {
        [only] if is_kafka(only) => (None, job.sources()[0].get::<KafkaSource>()),
        [first, ..] if ad_hoc::strings(first, "type") != ["archive"] => return Ok(Extents::new()),
        [_] => (overview, None),
        [_, second] if is_kafka(second) => (overview, job.sources()[1].get::<KafkaSource>()),
        _ => return Ok(Extents::new()),
    };
    let holdings = history.as_ref().map(|history| &history.partitions).into_iter().flatten();
    let archived =
        holdings.filter_map(|(partition, own)| Some((partition.clone(), own.first.unwrap_or(0)..own.last? + 1)));
    let archived: Extents = archived.collect();
    let Some(live) = live.cloned() else { return Ok(archived) };
    let mut logs = unblock(move || live.logs()).await?;
    if history.is_some() {
        for (partition, log) in &mut logs {
            log.start = archived.get(partition).map_or(log.start, |own| own.start);
        }
    }
    Ok(logs)
}

async fn read(job: &Job, count: usize, mut key: Option<KeyFilter>) -> Result<Round> {
    let (mut stream, mut kept) = (job.stream().start().await?, BTreeMap::<_, Kept>::new());
    while let Some(event) = stream.try_next().await? {
        let Event::Batch(mut batch) = event else { continue };
        if let Some(key) = &mut key {
            batch = key.apply(&batch)?;
        }
        let mut rows: BTreeMap<(&str, i32), Vec<u32>> = BTreeMap::new();
        for row in 0..batch.len() {
            let partition = if batch.partitions().is_valid(row) { batch.partitions().value(row) } else { NO_PARTITION };
            rows.entry((batch.topic(row), partition)).or_default().push(row as u32);
        }
        for ((topic, partition), rows) in rows {
            let last = batch.take(rows[rows.len().saturating_sub(count)..].to_vec())?;
            kept.entry(TopicPartition::new(topic, partition)).or_default().push(last, count);
        }
    }
    Ok(Round { kept, key, skipped: stream.schema().skipped(), end: stream.snapshot()? })
}

impl Kept {
    fn push(&mut self, records: Records, most: usize) {
        self.rows += records.len();
        self.batches.push_back(records);
        while self.rows > most
            && let Some(oldest) = self.batches.pop_front()
        {
            let extra = (self.rows - most).min(oldest.len());
            self.rows -= extra;
            if extra < oldest.len() {
                self.batches.push_front(oldest.slice(extra, oldest.len() - extra));
            }
        }
    }
}
