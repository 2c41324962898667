//! Jobs that are killed while their log or their checkpoints lose what they had. Each must end with
//! every record of the log once, or with a refusal. `HYBRID_SOAK_LOSSES` sets the number of rounds.

use std::collections::BTreeMap;
use std::time::Duration;

use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record, Topic};

use crate::command::*;

const END: i64 = 400;
const JOBS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    UncleanElection,
    RestoredBroker,
    OldCheckpoints,
}

struct Job {
    project: Project,
    target: Option<Topic>,
}

struct Soak {
    nodes: [Broker; 3],
    rng: fastrand::Rng,
}

/// Writes up to `end`, with values that no other log has.
fn grow(topic: &Topic, end: i64) {
    let record = |offset| Record::new(0, format!("{offset}-{}", fastrand::u64(..)));
    topic.produce((topic.bounds(0).end..end).map(record));
}

fn values(records: impl IntoIterator<Item = Record>) -> Vec<String> {
    records.into_iter().map(|record| String::from_utf8(record.value.unwrap()).unwrap()).collect()
}

impl Job {
    fn new(source: &Topic, target: Option<Topic>) -> Self {
        let (project, sink) = (Project::new(), target.as_ref().map_or(files_sink("out", "parquet"), kafka_sink));
        let live = kafka(source, "never").replace("'never'", &format!("{{ {source} = {{ 0 = {END} }} }}"));
        project.write("job.toml", [&live, &sink, CHECKPOINT, "interval = '40ms'"].concat());
        Self { project, target }
    }

    fn output(&self, expected: usize) -> Vec<String> {
        if let Some(target) = &self.target {
            return values(committed(target, expected));
        }
        let rows = self.project.run("cat out --set parallelism=1").expect(0, &[]).rows();
        rows.iter().map(|row| row["value"].as_str().unwrap().to_owned()).collect()
    }
}

impl Soak {
    /// Lets some of the jobs read, and kills them at random moments.
    fn run_some(&mut self, jobs: &[Job]) {
        let chosen: Vec<_> = jobs.iter().filter(|_| self.rng.u8(..3) > 0).collect();
        for mut running in Vec::from_iter(chosen.iter().map(|job| job.project.start("run job.toml -v"))) {
            let commits = self.rng.usize(1..6);
            running.wait_until(|log| log.matches("committed checkpoint").count() >= commits);
            std::thread::sleep(Duration::from_millis(self.rng.u64(..40)));
            running.kill();
        }
    }

    fn lose(&mut self, loss: Loss, topic: &Topic, jobs: &[Job]) {
        let [_, first, second] = self.nodes.clone();
        match loss {
            Loss::UncleanElection => {
                second.stop();
                topic.await_leader(&first, 1);
                grow(topic, 200);
                self.run_some(jobs);
                first.stop();
                second.start();
                topic.await_leader(&second, 1);
                grow(topic, END);
                first.start();
            }
            Loss::RestoredBroker => {
                first.stop();
                let backup = first.back_up();
                first.start();
                topic.await_leader(&first, 1);
                grow(topic, 200);
                self.run_some(jobs);
                first.stop();
                first.restore(&backup);
                first.start();
                topic.await_leader(&first, 1);
            }
            Loss::OldCheckpoints => {
                jobs.iter().for_each(|job| job.project.copy("state", "backup"));
                grow(topic, 200);
                self.run_some(jobs);
                jobs.iter().for_each(|job| job.project.copy("backup", "state"));
            }
        }
    }

    /// Gives the number of jobs that were refused.
    fn round(&mut self, loss: Loss) -> usize {
        let [controller, first, second] = self.nodes.clone();
        let replicas = if loss == Loss::UncleanElection { &[&first, &second][..] } else { &[&first] };
        let topic = controller.topic_on(replicas, "orders", 1, &[("unclean.leader.election.enable", "true")]);
        let target = |number| (number % 2 == 1).then(|| controller.topic_on(&[&controller], "copy", 1, &[]));
        let jobs: Vec<_> = (0..JOBS).map(|number| Job::new(&topic, target(number))).collect();
        grow(&topic, 100);
        self.run_some(&jobs);
        self.lose(loss, &topic, &jobs);
        grow(&topic, END);

        let log = values(topic.read_all().into_iter().map(|stored| stored.record));
        let mut refusals = 0;
        for job in &jobs {
            let outcome = job.project.run("run job.toml");
            if outcome.code == Some(0) {
                assert_eq!(job.output(log.len()), log, "{loss:?}");
                continue;
            }
            assert_eq!(outcome.code, Some(3), "{loss:?}: {outcome:?}");
            let offsets: Vec<i64> =
                job.output(0).iter().map(|value| value.split_once('-').unwrap().0.parse().unwrap()).collect();
            assert!(
                offsets.len() <= 200 && offsets.iter().copied().eq(0..offsets.len() as i64),
                "{loss:?}: {offsets:?}"
            );
            refusals += 1;
        }
        refusals
    }
}

#[test]
#[ignore = "needs the real broker"]
fn a_job_whose_log_or_checkpoints_lose_something_gives_each_record_once_or_is_refused() {
    let rounds: usize =
        std::env::var("HYBRID_SOAK_LOSSES").map_or(3, |rounds| rounds.parse().expect("a number of rounds"));
    let mut soak =
        Soak { nodes: Broker::real_cluster(BrokerOptions::new()), rng: fastrand::Rng::with_seed(rounds as u64) };
    let mut refusals = BTreeMap::new();
    for loss in [Loss::UncleanElection, Loss::RestoredBroker, Loss::OldCheckpoints].into_iter().cycle().take(rounds) {
        *refusals.entry(loss).or_insert(0) += soak.round(loss);
    }
    println!("{} jobs, of which these were refused: {refusals:?}", rounds * JOBS);
    assert!(refusals.values().sum::<usize>() > 0, "no loss reached a job");
}
