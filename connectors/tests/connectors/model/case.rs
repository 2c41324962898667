//! One seed's job, run through crashes or in slices.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::TryStreamExt;
use hybrid_source::{Checkpoint, Event, Result};
use hybrid_source_connectors::job::slices::{Planner, Position, SlicedJob};
use hybrid_source_connectors::job::toml::Table;
use hybrid_source_connectors::job::{Connectors, Job, JobSource, JobSpec, Keys};
use hybrid_source_connectors::{ArchiveSource, ArchiveStart, ArchiveStop, FileSource, Records, TopicPartition};
use tokio::task::block_in_place;

use super::archiver::Archiver;
use super::live::{Live, value_options};
use super::topic::name;
use super::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    Archive,
    Files,
    FilesThenArchive,
    TwoArchives,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub(super) offset: Option<i64>,
    pub(super) value: i64,
}

pub(super) struct Case {
    world: Arc<Mutex<World>>,
    random: fastrand::Rng,
    pub(super) history: History,
    pub(super) has_live: bool,
    /// It sets `sparse` on a topic with transactions, and `unordered`.
    pub(super) accepts_risks: bool,
    pub(super) starts: Option<Vec<i64>>,
    pub(super) stops: Option<Vec<i64>>,
    /// The place among the world's moments at which the job began.
    pub(super) first_moment: usize,
    pub(super) delivered: Vec<Vec<Row>>,
    /// Where the live source has finished.
    pub(super) ends: Arc<Mutex<BTreeMap<TopicPartition, i64>>>,
    pub(super) has_handed_back: bool,
}

#[derive(serde::Deserialize)]
struct Value {
    p: usize,
    v: i64,
}

fn by_name(offsets: &[i64]) -> BTreeMap<TopicPartition, i64> {
    offsets.iter().enumerate().map(|(number, offset)| (name(number), *offset)).collect()
}

impl Case {
    pub(super) fn new(seed: u64, is_sliced: bool) -> Self {
        let (mut world, mut random) = (World::new(seed), fastrand::Rng::with_seed(!seed));
        let has_columns = world.has_offsets
            && !matches!(world.archiver, Archiver::Aiven | Archiver::Lenses | Archiver::LensesByField);
        let history = match random.u8(..8) {
            _ if is_sliced => History::Archive,
            0 | 1 if has_columns => History::Files,
            2 if has_columns => History::FilesThenArchive,
            3 => History::TwoArchives,
            _ => History::Archive,
        };
        if matches!(history, History::FilesThenArchive | History::TwoArchives) {
            world.folder = "old";
            world.pass_time();
            world.folder = "new";
        }
        (0..random.usize(1..4)).for_each(|_| world.pass_time());

        let ends: Vec<_> = world.topic.lock().iter().map(|log| log.end()).collect();
        let is_bounded = history == History::Archive;
        let starts =
            (is_bounded && random.u8(..4) == 0).then(|| Vec::from_iter(ends.iter().map(|end| random.i64(0..=*end))));
        let from = starts.clone().unwrap_or(vec![0; ends.len()]);
        let stops = (is_bounded && random.u8(..4) == 0)
            .then(|| Vec::from_iter(from.iter().zip(&ends).map(|(start, end)| random.i64(*start..=*end))));
        Self {
            history,
            // With nothing after them, plain files promise only each row once.
            has_live: history == History::Files || random.u8(..5) > 0,
            accepts_risks: seed % 5 == 4,
            starts,
            stops,
            first_moment: world.moments.len() - 1,
            delivered: vec![Vec::new(); ends.len()],
            ends: Arc::default(),
            has_handed_back: false,
            world: Arc::new(Mutex::new(world)),
            random,
        }
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    fn archive(&self, folder: &str) -> ArchiveSource {
        let world = self.world();
        let mut builder = ArchiveSource::builder(folder, world.archiver.layout())
            .store(world.store.clone())
            .value(value_options())
            .sparse(self.accepts_risks && world.is_transactional)
            .unordered(self.accepts_risks);
        if let Some(starts) = &self.starts {
            builder = builder.start(ArchiveStart::offsets(by_name(starts)));
        }
        if let Some(stops) = &self.stops {
            builder = builder.stop(ArchiveStop::offsets(by_name(stops)));
        }
        builder.build().unwrap()
    }

    fn files(&self, folder: &str) -> FileSource {
        let world = self.world();
        let builder = FileSource::builder(folder).store(world.store.clone()).value(value_options());
        builder
            .sparse(self.accepts_risks && world.is_transactional)
            .split_size(150 * world.scale as u64)
            .build()
            .unwrap()
    }

    fn live(&self) -> Live {
        let mut live = Live::new(self.world().topic.clone());
        (live.stops, live.ends) = (self.stops.as_deref().map(by_name), self.ends.clone());
        live
    }

    /// As a new process would have it. Time may pass once between its listing and its switch.
    fn job(&mut self) -> Result<Job> {
        let mut sources = match self.history {
            History::Archive => vec![JobSource::history(self.archive("new"))],
            History::Files => vec![JobSource::history(self.files("new"))],
            History::FilesThenArchive => {
                vec![JobSource::history(self.files("old")), JobSource::history(self.archive("new"))]
            }
            History::TwoArchives => ["old", "new"].map(|folder| JobSource::history(self.archive(folder))).into(),
        };
        if self.has_live {
            let (mut live, world) = (self.live(), Mutex::new((self.random.u8(..3) == 0).then(|| self.world.clone())));
            live.before_the_switch = Arc::new(move || {
                if let Some(world) = world.lock().unwrap().take() {
                    world.lock().unwrap().pass_time();
                }
            });
            sources.push(JobSource::live(live));
        }
        let table = |place: usize| format!("type = 'model'\nplace = {place}").parse::<Table>().unwrap();
        let spec = JobSpec { sources: (0..sources.len()).map(table).collect(), ..JobSpec::default() };
        let connectors =
            Connectors::default().source("model", Keys { all: &["place"], lists: &[] }, move |section, _| {
                Ok(sources[section.count("place")?.unwrap() as usize].clone())
            });
        Job::builder(spec).connectors(connectors).build()
    }

    fn take(&mut self, batch: &Records) -> Result<()> {
        for record in batch.records::<Value>()? {
            let value = record.value.unwrap();
            self.delivered[value.p].push(Row { offset: record.offset, value: value.v });
        }
        Ok(())
    }

    /// It crashes at random events, and time may pass before it is restored.
    pub(super) async fn run(&mut self) -> Result<()> {
        let (mut checkpoint, mut changes, mut switches) = (Checkpoint::default(), self.random.usize(0..4), 0);
        'restore: loop {
            let builder = self.job()?.stream().parallelism(self.random.usize(1..3));
            let mut stream = builder.restore(checkpoint).start().await?;
            while let Some(event) = stream.try_next().await? {
                match event {
                    Event::Batch(batch) => self.take(&batch)?,
                    Event::Switched(switch) => {
                        (self.has_handed_back, switches) = (self.has_handed_back || switch.is_back(), switches + 1);
                        assert!(switches < 200, "handing back does not end");
                    }
                    _ => {}
                }
                if self.random.u8(..6) == 0 {
                    checkpoint = stream.snapshot()?;
                    drop(stream);
                    if changes > 0 && self.random.bool() {
                        changes -= 1;
                        self.world().pass_time();
                    }
                    continue 'restore;
                }
            }
            return Ok(());
        }
    }

    /// Each task is read by itself. The driver may restart, and time may pass, between a step and its tasks.
    pub(super) async fn run_sliced(&mut self) -> Result<()> {
        let scale = self.world().scale as u64;
        let (bytes, offsets) = (self.random.u64(..200) * scale, self.random.u64(1..20) * scale);
        let job = |case: &Self| {
            block_in_place(|| {
                SlicedJob::of_sources(Some(case.archive("new")), case.has_live.then(|| case.live()), None)
            })
        };
        let mut planner = Planner::new(job(self)?, bytes, offsets);
        let (mut position, mut changes) = (Position::default(), self.random.usize(0..3));
        while let Some(next) = block_in_place(|| planner.step(&position, Some(2 * offsets)))? {
            if changes > 0 && self.random.u8(..3) == 0 {
                changes -= 1;
                self.world().pass_time();
                if self.random.bool() {
                    planner = Planner::new(job(self)?, bytes, offsets);
                }
            }
            for task in block_in_place(|| planner.tasks(&position, &next))? {
                let mut stream = job(self)?.stream(&task)?.start().await?;
                while let Some(event) = stream.try_next().await? {
                    match event {
                        Event::Batch(batch) => self.take(&batch)?,
                        Event::Switched(switch) => self.has_handed_back |= switch.is_back(),
                        _ => {}
                    }
                }
            }
            position = Position::from_json(&next.to_json())?;
        }
        let stored: serde_json::Value = serde_json::from_str(&position.to_json()).unwrap();
        for place in stored["partitions"].as_array().unwrap() {
            let (number, next) = (place["partition"].as_u64().unwrap(), place["next"].as_i64().unwrap());
            self.ends.lock().unwrap().insert(name(number as usize), next);
        }
        Ok(())
    }
}
