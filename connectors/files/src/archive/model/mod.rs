//! Runs the real source against seeded models of the archivers. `HYBRID_MODEL_CASES` sets how many.

mod archiver;
mod sliced;
mod topic;
mod world;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use hybrid_source::{ErrorKind, Event, HybridSource, Result, Source};
use hybrid_source_handoff::{Cut, Handoff, Handover, check_switch};
use hybrid_source_records::{RecordSchema, TopicPartition};
use object_store::memory::InMemory;
use world::World;

use crate::{ArchiveSource, ArchiveStart, FileSource, FileStart};

#[derive(serde::Deserialize)]
struct Row {
    p: usize,
    o: i64,
}

/// A job on one world. Kafka's side is played here, by the rules of its source.
struct Job {
    world: World,
    delivered: Vec<Vec<i64>>,
    /// The lowest offset that either side held when the job began.
    oldest: Vec<Option<i64>>,
    rounds: usize,
    /// Whether the job has said that `sparse` let something pass.
    has_warned: bool,
}

impl Job {
    async fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        for _ in 0..world.random.usize(1..4) {
            world.pass_time().await;
        }
        let oldest = |(partition, log): (usize, &topic::Partition)| {
            world.in_archive(partition).first().copied().into_iter().chain(log.retained(0).next()).min()
        };
        let oldest: Vec<_> = world.topic.lock().iter().enumerate().map(oldest).collect();
        Self { delivered: vec![Vec::new(); oldest.len()], oldest, world, rounds: 0, has_warned: false }
    }

    fn archive(&self) -> ArchiveSource {
        let builder = ArchiveSource::builder("", self.world.archiver.layout()).store(self.world.store.clone());
        let builder = builder
            .sparse(self.world.is_transactional)
            .unordered(true)
            .value(hybrid_source_records::ValueOptions::json().field("p", "int64").field("o", "int64"));
        builder.build().unwrap().followed_by(self.world.topic.clone(), &Handoff::new())
    }

    fn logs(&self) -> BTreeMap<TopicPartition, std::ops::Range<i64>> {
        let log =
            |(number, log): (usize, &topic::Partition)| (TopicPartition::new("t", number as i32), log.start..log.end());
        self.world.topic.lock().iter().enumerate().map(log).collect()
    }

    async fn run(&mut self) -> Result<()> {
        let (mut start, mut changes) = (ArchiveStart::earliest(), self.world.random.usize(0..4));
        loop {
            self.rounds += 1;
            assert!(self.rounds < 20, "handing back does not end");
            let archive = self.archive();
            let (mut handover, schema) = self.read_archive(|| started(&archive, &start)).await?;
            (handover.sparse, handover.can_go_back) = (self.world.is_transactional, true);
            if changes > 0 && self.world.random.bool() {
                changes -= 1;
                self.world.pass_time().await;
            }
            let mut cuts =
                check_switch(&handover, &self.logs(), &(self.world.topic.clone() as _), &Handoff::new(), &schema)?;
            self.has_warned |= cuts.iter().any(Cut::has_accepted_risk);
            while self.read_kafka(&mut cuts, changes == 0) {
                if changes == 0 {
                    return Ok(());
                }
                changes -= 1;
                self.world.pass_time().await;
            }
            cuts.iter_mut().for_each(|cut| cut.returned_from = None);
            start = ArchiveStart::returning(Handover { cuts, ..Handover::default() });
        }
    }

    /// Crashes and restores at random batches.
    async fn read_archive(&mut self, source: impl Fn() -> ArchiveSource) -> Result<(Handover, RecordSchema)> {
        let (ending, mut checkpoint) = (Arc::new(Mutex::new(None)), Default::default());
        'restore: loop {
            let archive = source();
            let (nothing, seen) = (FileSource::builder("").store(Arc::new(InMemory::new())).build()?, ending.clone());
            let chain = HybridSource::builder(archive).then(nothing, move |switch| {
                *seen.lock().unwrap() =
                    Some((switch.previous_state().handover(switch.previous_splits()), switch.schema().clone()));
                async { Ok(FileStart::default()) }
            });
            let mut stream =
                chain.build().stream().parallelism(self.world.random.usize(1..3)).restore(checkpoint).start().await?;
            while let Some(Event::Batch(batch)) = stream.try_next().await? {
                for row in batch.records::<Row>()?.into_iter().filter_map(|record| record.value) {
                    self.delivered[row.p].push(row.o);
                }
                if self.world.random.u8(..8) == 0 {
                    checkpoint = stream.snapshot()?;
                    continue 'restore;
                }
            }
            return Ok(ending.lock().unwrap().take().expect("the switch has run"));
        }
    }

    /// False if a position has expired.
    fn read_kafka(&mut self, cuts: &mut [Cut], to_the_end: bool) -> bool {
        let logs = self.world.topic.lock();
        if cuts.iter().zip(logs.iter()).any(|(cut, log)| cut.offset < log.start) {
            return false;
        }
        for ((cut, log), delivered) in cuts.iter_mut().zip(logs.iter()).zip(&mut self.delivered) {
            let next = if to_the_end { log.end() } else { self.world.random.i64(cut.offset..=log.end()) };
            delivered.extend(log.retained(cut.offset).take_while(|&offset| offset < next));
            if next > cut.offset {
                *cut = Cut::new(cut.partition.clone(), next);
            }
        }
        true
    }

    /// What was delivered before a refusal may be incomplete, but never repeats.
    fn flaw(&self, has_ended: bool) -> Option<String> {
        let logs = self.world.topic.lock();
        self.delivered.iter().zip(logs.iter()).zip(&self.oldest).find_map(|((delivered, log), oldest)| {
            let mut delivered = delivered.clone();
            if !self.world.archiver.is_unbroken() && !self.world.has_offsets {
                delivered.sort_unstable();
            }
            let from = delivered.first().copied().into_iter().chain(*oldest).min().unwrap_or(i64::MAX);
            // Above the cut, a compacted topic gives what it has.
            let is_owed = |offset: &i64| {
                *offset >= from && (delivered.contains(offset) || log.slots[*offset as usize] != topic::Slot::Compacted)
            };
            let expected: Vec<_> = log.committed().into_iter().filter(is_owed).collect();
            let is_right = if has_ended { delivered == expected } else { expected.starts_with(&delivered) };
            (!is_right).then(|| format!("delivered {delivered:?}\nof {expected:?}"))
        })
    }

    /// The limits that the manual states.
    fn is_within_assumptions(&self) -> bool {
        let world = &self.world;
        !(world.is_transactional && world.had_missing_files) && (world.has_offsets || world.archiver.is_unbroken())
    }

    /// Value-only files with holes can be cut only at their starts, which Kafka must still have.
    fn is_healthy(&self) -> bool {
        let world = &self.world;
        let has_countable_rows = world.has_offsets || !world.is_transactional;
        let needs_no_count =
            self.rounds == 1 && !world.had_restarts && !world.topic.is_compacted && self.kafka_has_the_newest_files();
        world.archiver.is_unbroken() && !world.had_missing_files && (has_countable_rows || needs_no_count)
    }

    fn kafka_has_the_newest_files(&self) -> bool {
        let newest = |partition| {
            self.world
                .visible
                .values()
                .map(|rows| rows[0])
                .filter(|(own, _)| *own == partition)
                .map(|(_, first)| first)
                .max()
        };
        self.world
            .topic
            .lock()
            .iter()
            .enumerate()
            .all(|(partition, log)| newest(partition).is_none_or(|first| first >= log.start))
    }

    fn describe(&self, seed: u64) -> String {
        let world = &self.world;
        format!(
            "seed {seed}: {:?}, offsets {}, compacted {}, round {}\n{:?}\n{:?}",
            world.archiver,
            world.has_offsets,
            world.topic.is_compacted,
            self.rounds,
            world.visible,
            world.topic.lock()
        )
    }
}

/// As a new process would have it.
fn started(archive: &ArchiveSource, start: &ArchiveStart) -> ArchiveSource {
    super::ArchiveSource(Arc::new(super::Archive {
        start: (!matches!(start.0, super::position::Start::Earliest)).then(|| start.clone()),
        listed: Arc::default(),
        ..(*archive.0).clone()
    }))
}

#[tokio::test]
async fn every_modelled_archive_gives_each_record_once_or_a_refusal() {
    judge_cases(Job::run).await;
}

/// Shapes that the default number of cases does not reach, such as a slice whose first file overlaps earlier ones.
const RARE_SEEDS: [u64; 5] = [3924, 4461, 4779, 5665, 5845];

async fn judge_cases(run: impl AsyncFn(&mut Job) -> Result<()>) {
    let cases = std::env::var("HYBRID_MODEL_CASES").map_or(1000, |cases| cases.parse().unwrap());
    let (mut counts, mut failures) = (BTreeMap::<&str, u64>::new(), Vec::new());
    for seed in (0..cases).chain(RARE_SEEDS.into_iter().filter(|seed| *seed >= cases)) {
        let mut job = Job::new(seed).await;
        let refusal = run(&mut job).await.err();
        let outcome = match (job.flaw(refusal.is_none()), &refusal) {
            (_, Some(error)) if error.kind() != ErrorKind::Handoff => Err(format!("{error:?}")),
            (Some(flaw), _) if job.is_within_assumptions() => Err(format!("{flaw}\n{refusal:?}")),
            (Some(_), Some(_)) if job.world.is_transactional || !job.world.has_offsets => {
                Ok("outside the assumptions: wrong, then refused")
            }
            (Some(_), None) if job.has_warned => Ok("outside the assumptions: wrong, with a warning from `sparse`"),
            (Some(flaw), _) if job.world.has_offsets => {
                Err(format!("silently wrong, though rows have offsets: {flaw}"))
            }
            (Some(_), _) => Ok("outside the assumptions: silently wrong, with value-only files"),
            (None, Some(error)) if job.is_healthy() => Err(format!("a healthy archive was refused: {error}")),
            (None, Some(_)) => Ok("refused"),
            (None, None) if job.rounds > 1 => Ok("exact, after handing back"),
            (None, None) => Ok("exact"),
        };
        match outcome {
            Ok(outcome) => *counts.entry(outcome).or_default() += 1,
            Err(failure) => failures.push(format!("{}\n{failure}", job.describe(seed))),
        }
        *counts.entry("of all, healthy").or_default() += u64::from(job.is_healthy());
        *counts.entry("of all, within the assumptions").or_default() += u64::from(job.is_within_assumptions());
    }
    println!("{counts:#?}");
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} cases failed, such as:\n\n{}",
        failures.len(),
        failures[..failures.len().min(5)].join("\n\n")
    );
    assert!(
        ["exact", "exact, after handing back", "refused"].iter().all(|outcome| counts[outcome] > cases / 20),
        "{counts:?}"
    );
}
