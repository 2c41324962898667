//! Kills `hybrid run` at random moments, and counts its output. `HYBRID_SOAK_KILLS` sets how often.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hybrid_source_testkit::Checker;
use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record, Topic};
use serde_json::Value;

use crate::command::*;

const PARTITIONS: i32 = 3;
const ARCHIVED: i64 = 600;
const END: i64 = 1_200;
const KILLS_BETWEEN_OUTAGES: usize = 50;
const COMMITTED: &str = "committed checkpoint";
const SWITCHED: &str = "now reading kafka";

#[derive(Clone, Copy)]
enum Output {
    Files,
    Kafka,
}

struct Soak {
    broker: Broker,
    rng: fastrand::Rng,
    /// By what the run was doing.
    kills: BTreeMap<&'static str, usize>,
    outages: usize,
    /// How long the last run took from its claim to its first commit.
    recovery: Duration,
}

/// One job, from its first run to its end.
struct Round {
    project: Project,
    source: Topic,
    target: Option<Topic>,
    written: i64,
}

impl Round {
    fn new(broker: &Broker, output: Output, number: usize) -> Self {
        let (project, source) = (Project::new(), broker.topic("orders", PARTITIONS));
        fill(&source, ARCHIVED);
        for partition in 0..PARTITIONS {
            (0..ARCHIVED).step_by(20).for_each(|first| _ = project.dump(partition, first..first + 20));
            source.delete_records_before(partition, ARCHIVED - 10);
        }
        let target = matches!(output, Output::Kafka).then(|| broker.topic("copy", PARTITIONS));
        let sink = target.as_ref().map_or(files_sink("out", ["parquet", "jsonl"][number % 2]), kafka_sink);
        let live = kafka(&source, "never")
            .replace("'never'", &format!("{{ {source} = {{ 0 = {END}, 1 = {END}, 2 = {END} }} }}"));
        let job = [&FILES.replace("files", "archive"), &live, BYTES, &sink, CHECKPOINT, "interval = '40ms'"].concat();
        for readers in 1..=4 {
            project.write(&format!("{readers}.toml"), format!("parallelism = {readers}\nrate = '2000/s'\n{job}"));
        }
        Self { project, source, target, written: ARCHIVED }
    }

    fn produce(&mut self) {
        let next = END.min(self.written + 50);
        let order = |offset| (0..PARTITIONS).map(move |partition| Record::new(partition, order(partition, offset)));
        self.source.produce((std::mem::replace(&mut self.written, next)..next).flat_map(order));
    }

    fn check(&self) {
        let mut checker = Checker::new();
        let values: Vec<Value> = match &self.target {
            Some(target) => {
                let records = committed(target, PARTITIONS as usize * END as usize).into_iter();
                records.map(|record| serde_json::from_slice(&record.value.unwrap()).unwrap()).collect()
            }
            None => {
                assert!(self.project.files("out").iter().all(|file| !file.ends_with(".inprogress")));
                // A files source shows every row as it is stored, where an archive would merge repeats.
                self.project.write("read.toml", format!("parallelism = 1\n{}", FILES.replace("lake", "out")));
                let rows = self.project.run("run read.toml").expect(0, &[]).rows();
                rows.iter().map(|row| serde_json::from_str(row["value"].as_str().unwrap()).unwrap()).collect()
            }
        };
        (0..PARTITIONS).for_each(|partition| checker.expect(i64::from(partition), 0..END));
        values.iter().for_each(|value| checker.observe(value["p"].as_i64().unwrap(), value["o"].as_i64()));
        checker.assert_exactly_once();
    }
}

impl Soak {
    fn total(&self) -> usize {
        self.kills.values().sum()
    }

    fn pause(&mut self, most: Duration) {
        std::thread::sleep(most.mul_f64(self.rng.f64()));
    }

    /// False once the job has reached its end.
    fn run_and_kill(&mut self, round: &mut Round, is_live: &mut bool) -> bool {
        let claims = round.project.files("state");
        let mut running = round.project.start(&format!("run {}.toml -v", self.rng.u8(1..=4)));
        running.wait_until(|_| round.project.files("state") != claims);
        let claimed = Instant::now();
        if self.total() % 3 == 1 {
            self.pause(self.recovery);
        } else {
            running.wait_until(|log| log.contains(COMMITTED));
            self.recovery = claimed.elapsed();
            if *is_live && round.written < END {
                round.produce();
                if self.outages * KILLS_BETWEEN_OUTAGES <= self.total() {
                    self.outage(round, &mut running);
                }
                round.produce();
            }
            let deadline = Instant::now() + Duration::from_millis(self.rng.u64(..400));
            running.wait_until(|log| log.contains(SWITCHED) || Instant::now() > deadline);
            self.pause(Duration::from_millis(8));
        }
        let outcome = running.kill();
        if outcome.code.is_some() {
            outcome.expect(0, &[]);
            return false;
        }
        let moment = match (outcome.stderr.contains(COMMITTED), outcome.stderr.contains(SWITCHED), *is_live) {
            (false, ..) => "in recovery",
            (_, true, _) => "at the switch",
            (.., false) => "in history",
            (.., true) => "in Kafka",
        };
        *self.kills.entry(moment).or_default() += 1;
        *is_live = round.project.run("state state --json").rows().first().is_some_and(|state| state["source"] == 2);
        true
    }

    /// The run must outlive it, and commit again.
    fn outage(&mut self, round: &Round, running: &mut Running) {
        self.outages += 1;
        if self.outages.is_multiple_of(2) {
            self.broker.kill()
        } else {
            self.broker.stop()
        }
        self.broker.start();
        (0..PARTITIONS).for_each(|partition| _ = round.source.bounds(partition));
        let before = running.stderr().len();
        assert!(running.wait_until(|log| log[before..].contains(COMMITTED)), "{}", running.stderr());
    }
}

fn soak(output: Output) {
    let goal = std::env::var("HYBRID_SOAK_KILLS").map_or(15, |kills| kills.parse().expect("a number of kills"));
    let (broker, rng) = (Broker::real_private(BrokerOptions::new()), fastrand::Rng::with_seed(goal as u64));
    let mut soak = Soak { broker, rng, kills: BTreeMap::new(), outages: 0, recovery: Duration::ZERO };
    let mut rounds = 0;
    while soak.total() < goal || soak.kills.len() < 4 {
        let (mut round, mut is_live) = (Round::new(&soak.broker, output, rounds), false);
        while soak.run_and_kill(&mut round, &mut is_live) {}
        round.check();
        rounds += 1;
        assert!(rounds <= goal, "the kills miss a moment: {:?}", soak.kills);
    }
    println!("{rounds} jobs, {} kills {:?}, {} broker restarts", soak.total(), soak.kills, soak.outages);
    assert!(soak.outages > 0);
}

#[test]
#[ignore = "needs the real broker"]
fn files_hold_each_record_once_through_kills() {
    soak(Output::Files);
}

#[test]
#[ignore = "needs the real broker"]
fn a_topic_holds_each_record_once_through_kills() {
    soak(Output::Kafka);
}
