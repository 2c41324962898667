//! `reconcile` against clusters that are only data, with seeded faults.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::*;
use crate::definition::{Autoscale, Definition, Desired, Kind};
use crate::job::Jobs;
use crate::progress::Partition;

const TICK: Millis = 1000;
const LIMITS: Limits = Limits { stall_after: 60_000, fail_over_after: 20_000 };

struct Process {
    seen: Seen,
    text: String,
    readers: u32,
    age: u32,
    is_stopping: bool,
    is_frozen: bool,
    progress: Progress,
}

#[derive(Default)]
struct Cluster {
    is_down: bool,
    refuses: bool,
    processes: BTreeMap<String, Process>,
    view: View,
    orders: Orders,
}

/// A topic that jobs with the text `load` read.
#[derive(Default)]
struct Load {
    input: f64,
    lag: f64,
    /// Records a second, for each reader and for all together.
    each: f64,
    most: f64,
    /// The share of a reader's work that shows as busy time.
    shown: f64,
    history: f64,
}

struct Simulation {
    rng: fastrand::Rng,
    now: Millis,
    since: Millis,
    revision: u64,
    jobs: Jobs,
    watches: HashMap<String, Watch>,
    progress: HashMap<String, Arc<Progress>>,
    clusters: BTreeMap<String, Cluster>,
    load: Load,
    /// The text and the time of every start.
    starts: Vec<(String, Millis)>,
    discards: u32,
}

fn definition(text: &str) -> Definition {
    let (desired, clusters) = (Desired::Running, Vec::new());
    Definition { kind: Kind::Job, text: text.into(), desired, clusters, resources: None, autoscale: None }
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let clusters = ["east", "west"].map(|name| (name.to_owned(), Cluster::default())).into();
        let (now, since, revision, jobs, watches, progress, load, starts, discards) = Default::default();
        let rng = fastrand::Rng::with_seed(seed);
        Self { rng, now, since, revision, jobs, watches, progress, clusters, load, starts, discards }
    }

    fn put(&mut self, name: &str, definition: Definition, afresh: bool) {
        let mut job = match self.jobs.get(name) {
            Some(old) if old.is_deleted => Job::succeed(old, definition.clone(), self.now),
            Some(old) => Job::clone(old),
            None => Job::new(name, definition.clone()),
        };
        job.redefine(definition, afresh, self.now);
        self.revision += 1;
        job.revision = self.revision;
        self.jobs.insert(name.into(), job.into());
    }

    fn live(&self, job: &str) -> Vec<(&String, &Process)> {
        let all = self.clusters.values().flat_map(|cluster| &cluster.processes);
        all.filter(|(_, own)| own.seen.job == job && own.seen.is_alive()).collect()
    }

    fn cluster(&mut self, name: &str) -> &mut Cluster {
        self.clusters.get_mut(name).unwrap()
    }

    fn run(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.load.lag += self.load.input;
        for cluster in self.clusters.values_mut() {
            for (id, process) in &mut cluster.processes {
                process.advance(&mut self.load, &mut self.rng, self.now);
                if process.seen.phase == Phase::Running && !process.is_frozen && !cluster.is_down {
                    self.progress.insert(id.clone(), Progress { time: self.now, ..process.progress.clone() }.into());
                }
            }
            // A cluster is sometimes slow, so that orders and views are stale.
            if self.rng.u8(..4) > 0 {
                cluster.answer(self.now, &mut self.starts);
            }
        }
        let clusters = self.clusters.iter().map(|(name, own)| (name.clone(), Arc::new(own.view.clone()))).collect();
        let world =
            World { now: self.now, since: self.since, limits: LIMITS, clusters, progress: self.progress.clone() };
        for (name, saved) in self.jobs.clone().into_iter().filter(|(_, job)| !job.is_at_rest()) {
            let mut job = Cow::Borrowed(&*saved);
            match reconcile(&mut job, self.watches.entry(name.clone()).or_default(), &world) {
                Step::Forget => {
                    self.jobs.remove(&name);
                    continue;
                }
                Step::DiscardCheckpoint => {
                    assert!(self.live(&name).is_empty(), "{name} lost its checkpoint while it ran");
                    job.to_mut().discards_checkpoint = false;
                    self.discards += 1;
                }
                Step::Fence => job.to_mut().stray = Some(Stray::Fenced),
                Step::None => {}
            }
            if let Cow::Owned(job) = job {
                self.jobs.insert(name, job.into());
            }
        }
        for (name, cluster) in &mut self.clusters {
            cluster.orders = orders(&self.jobs, name, &cluster.view);
        }
    }

    fn disturb(&mut self) {
        let (name, cluster) = (format!("job{}", self.rng.u8(..6)), ["east", "west"][self.rng.usize(..2)]);
        let (place, coin) = (self.rng.usize(..4), self.rng.bool());
        let process = self.clusters.get_mut(cluster).unwrap().processes.iter_mut().nth(place);
        match (self.rng.u8(..40), process) {
            (0..4, _) => {
                let text = ["a", "b", "c", "ends", "wrong", "crashes"][self.rng.usize(..6)];
                let desired = if self.rng.u8(..5) == 0 { Desired::Stopped } else { Desired::Running };
                let clusters = Vec::from_iter(coin.then(|| cluster.to_owned()));
                self.put(&name, Definition { desired, clusters, ..definition(text) }, place == 0);
            }
            (4, _) => self.jobs.get_mut(&name).into_iter().for_each(|job| Arc::make_mut(job).delete(coin)),
            (5, _) => self.cluster(cluster).is_down = place == 0,
            (6, _) => self.cluster(cluster).refuses = place == 0,
            (7, _) if coin => {
                (self.since, self.watches, self.progress) = (self.now, HashMap::new(), HashMap::new());
                self.clusters.values_mut().for_each(|own| (own.view, own.orders) = Default::default());
            }
            (8 | 9, Some((_, process))) if process.seen.is_alive() => {
                process.end([None, Some(143), Some(4), Some(1)][place])
            }
            (10, Some((id, process))) => {
                process.is_frozen = self
                    .jobs
                    .values()
                    .any(|job| job.instance.as_ref().is_some_and(|own| own.id == *id && own.has_answered))
            }
            (11, Some((id, _))) => {
                let id = id.clone();
                self.cluster(cluster).processes.remove(&id);
            }
            _ => {}
        }
    }
}

impl Cluster {
    fn answer(&mut self, now: Millis, starts: &mut Vec<(String, Millis)>) {
        self.view.error = self.is_down.then(|| "down".into());
        if self.is_down {
            return;
        }
        for job in &self.orders.start {
            let (instance, text) = (job.instance.as_ref().unwrap(), job.definition.text.clone());
            self.processes.entry(instance.id.clone()).or_insert_with(|| {
                starts.push((text.clone(), now));
                let phase =
                    if self.refuses { Phase::Refused("quota".into()) } else { Phase::Waiting("pulling".into()) };
                let (readers, seen) = (instance.parallelism.unwrap_or(1), Seen::new(&job.name, phase));
                Process {
                    seen,
                    text,
                    readers,
                    age: 0,
                    is_stopping: false,
                    is_frozen: false,
                    progress: Progress::default(),
                }
            });
        }
        self.processes.retain(|id, _| !self.orders.remove.contains(id));
        self.processes.iter_mut().for_each(|(id, own)| own.is_stopping |= self.orders.stop.contains(id));
        self.view.instances = self.processes.iter().map(|(id, own)| (id.clone(), own.seen.clone())).collect();
        self.view.answered_at = Some(now);
    }
}

impl Process {
    fn end(&mut self, code: Option<i32>) {
        self.seen.phase = Phase::Ended { code, message: None };
    }

    fn advance(&mut self, load: &mut Load, rng: &mut fastrand::Rng, now: Millis) {
        self.age += 1;
        match (&self.seen.phase, &*self.text) {
            (Phase::Ended { .. } | Phase::Refused(_), _) => {}
            _ if self.is_stopping && rng.u8(..if self.is_frozen { 20 } else { 2 }) == 0 => self.end(Some(143)),
            (Phase::Waiting(_), _) if self.age > 2 => self.seen.phase = Phase::Running,
            (Phase::Waiting(_), _) => {}
            _ if self.is_frozen => {}
            (_, "ends") if self.age > 10 => self.end(Some(0)),
            (_, "wrong") => self.end(Some(3)),
            (_, "crashes") => self.end(Some(1)),
            (_, "load") => {
                let most = (load.each * f64::from(self.readers)).min(load.most) * (0.9 + 0.2 * rng.f64());
                let left = if load.history > 0.0 { &mut load.history } else { &mut load.lag };
                let read = most.min(*left);
                *left -= read;
                self.progress = Progress {
                    time: now,
                    records: self.progress.records + read as u64,
                    lag: (load.history <= 0.0).then_some(load.lag as u64),
                    backlog_bytes: (load.history > 0.0).then_some(load.history as u64),
                    busy_seconds: self.progress.busy_seconds + load.shown * read / load.each,
                    partitions: vec![Partition::default(); 24],
                    ..Progress::default()
                };
            }
            _ => {
                let records = self.progress.records + 10;
                self.progress =
                    Progress { time: now, records, committed: records, lag: Some(5), ..Progress::default() };
            }
        }
    }
}

#[test]
fn after_any_faults_each_job_that_should_run_has_one_instance_and_no_other_has_any() {
    let (mut states, mut discards) = (Vec::new(), 0);
    for seed in 0..150 {
        let mut simulation = Simulation::new(seed);
        for _ in 0..400 {
            simulation.disturb();
            simulation.tick();
        }
        for cluster in simulation.clusters.values_mut() {
            (cluster.is_down, cluster.refuses) = (false, false);
        }
        simulation.run(600);
        let settled = simulation.jobs.clone();
        simulation.run(100);
        assert_eq!(simulation.jobs, settled, "{seed}");

        let processes = simulation.clusters.values().map(|cluster| cluster.processes.len()).sum::<usize>();
        assert_eq!(processes, settled.values().filter(|job| job.should_run()).count(), "{seed}");
        for job in settled.values() {
            let expected = match (job.definition.desired, &*job.definition.text) {
                (Desired::Stopped, _) => State::Stopped,
                (_, "wrong" | "crashes") => State::Failed,
                _ if job.failures >= MOST_FAILURES => State::Failed,
                (_, "ends") => State::Finished,
                _ => State::Running,
            };
            assert_eq!(
                (job.state, job.is_deleted, job.discards_checkpoint),
                (expected, false, false),
                "{seed}: {job:#?}"
            );
            if let Some(instance) = &job.instance {
                let [(id, process)] = simulation.live(&job.name)[..] else { panic!("{seed}: {job:#?}") };
                assert_eq!(
                    (id, &process.text, process.is_frozen),
                    (&instance.id, &job.definition.text, false),
                    "{seed}"
                );
                assert!(job.definition.clusters.iter().all(|cluster| *cluster == instance.cluster), "{seed}");
            }
            states.push(job.state);
        }
        discards += simulation.discards;
    }
    for state in [State::Running, State::Stopped, State::Finished, State::Failed] {
        assert!(states.iter().filter(|own| **own == state).count() > 50, "{state:?}");
    }
    assert!(discards > 300);
}

#[test]
fn a_job_that_ends_or_is_wrong_runs_once_and_one_that_crashes_waits_longer_each_time() {
    let mut simulation = Simulation::new(1);
    ["ends", "wrong", "crashes"].into_iter().for_each(|text| simulation.put(text, definition(text), false));
    simulation.run(1000);
    let starts = |text| Vec::from_iter(simulation.starts.iter().filter(|own| own.0 == text).map(|own| own.1));
    assert_eq!((starts("ends").len(), starts("wrong").len(), starts("crashes").len()), (1, 1, 10));
    let pauses = Vec::from_iter(starts("crashes").windows(2).map(|pair| pair[1] - pair[0]));
    assert!(pauses[0] < 10_000 && (16_000..30_000).contains(&pauses[5]) && pauses[8] >= 60_000, "{pauses:?}");
}

#[test]
fn a_silent_cluster_holds_up_no_other_and_its_instance_is_stopped_when_it_is_back() {
    let mut simulation = Simulation::new(2);
    simulation.put("free", definition("a"), false);
    simulation.put("bound", Definition { clusters: vec!["east".into()], ..definition("a") }, false);
    simulation.run(20);
    simulation.cluster("east").is_down = true;
    simulation.run(5);
    simulation.put("new", definition("a"), false);
    simulation.run(10);
    let cluster_of = |simulation: &Simulation, job: &str| simulation.jobs[job].instance.clone().unwrap().cluster;
    assert_eq!([cluster_of(&simulation, "new"), cluster_of(&simulation, "free")], ["west", "east"]);
    simulation.run(100);
    assert_eq!([cluster_of(&simulation, "free"), cluster_of(&simulation, "bound")], ["west", "east"]);
    assert_eq!(simulation.live("free").len(), 2);
    simulation.cluster("east").is_down = false;
    simulation.run(30);
    assert_eq!((simulation.live("free").len(), simulation.jobs["bound"].restarts), (1, 0));
}

/// Gives each size that the job has had.
fn scale_through(seed: u64, load: Load, inputs: &[f64]) -> (Vec<u32>, Vec<f64>) {
    let (mut simulation, mut sizes, mut lags) = (Simulation::new(seed), Vec::new(), Vec::new());
    let autoscale = Some(Autoscale { min: 1, max: 32, backfill: None, catch_up_seconds: 300, calm_seconds: 900 });
    simulation.load = load;
    simulation.put("load", Definition { autoscale, ..definition("load") }, false);
    for input in inputs {
        for _ in 0..3000 {
            simulation.load.input = input * (0.85 + 0.3 * simulation.rng.f64());
            simulation.tick();
            sizes.extend(simulation.jobs["load"].scale.map(|scale| scale.readers));
        }
        lags.push(simulation.load.lag);
    }
    sizes.dedup();
    (sizes, lags)
}

#[test]
fn a_job_follows_a_fourfold_input_up_and_down_in_at_most_four_changes() {
    for seed in 0..12 {
        // Some readers mostly wait for the network, which shows as no busy time.
        let load = Load { each: 1000.0, most: f64::MAX, shown: [1.0, 0.2][seed as usize % 2], ..Load::default() };
        let input = 300.0 + 30.0 * seed as f64;
        let (sizes, lags) = scale_through(seed, load, &[input, 4.0 * input, input]);
        assert!((3..=5).contains(&sizes.len()) && (sizes[0], sizes.last()) == (1, Some(&1)), "{seed}: {sizes:?}");
        assert!(lags.iter().all(|lag| *lag < 4.0 * input), "{seed}: {lags:?}");
    }
}

#[test]
fn a_backfill_has_its_own_size_and_the_job_shrinks_after_the_handoff() {
    let load = Load { each: 1000.0, most: f64::MAX, shown: 1.0, history: 2e7, ..Load::default() };
    assert_eq!(scale_through(0, load, &[1000.0]).0, [1, 32, 2]);
}

#[test]
fn a_job_that_its_sink_limits_does_not_keep_growing() {
    let load = Load { each: 1000.0, most: 1000.0, shown: 1.0, ..Load::default() };
    let (sizes, _) = scale_through(0, load, &[1500.0]);
    assert!(sizes.len() == 2 && sizes[1] <= 4, "{sizes:?}");
}
