//! A topic to another cluster, beside MirrorMaker 2. One observer of the target's commits times both.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::commands::{AS_HYBRID, peak_of_children};
use crate::contest::contest;
use crate::orders::{PARTITIONS, TOPIC};
use crate::peers::{maven_jars, output_of};
use crate::suite::{Input, Suite};
use crate::task::{Report, Side, Task, Work, peak_kilobytes};
use crate::threads::threads;
use crate::topics::Orders;

const LOOK_EVERY: Duration = Duration::from_millis(20);
/// Markers take offsets too, so the last records may come after the count is reached.
const QUIET: Duration = Duration::from_millis(2500);
const PATIENCE: Duration = Duration::from_secs(180);

impl Suite {
    pub(crate) fn migration(&mut self) -> Result<()> {
        let mut topic = Orders::new(PARTITIONS);
        let input = Input::of_topic(&mut topic, self.count(24.0, PARTITIONS), None)?;
        let contenders = [
            input.read_by("hybrid run", Side::Ours, Work::Migrate),
            input.read_by("MirrorMaker 2", Side::MirrorMaker, Work::Migrate),
            input.read_by("hybrid verify", Side::Ours, Work::Verify),
        ];
        let [ours, mirror, verify] = contest("Topic to topic", self.rounds, contenders)?;
        self.ratio("Topic to topic, against MirrorMaker 2", ours.rate_against(&mirror));
        self.ratio("Topic to topic, memory against MirrorMaker 2", ours.megabytes() / mirror.megabytes());
        self.ratio("hybrid verify, whole process against our steady copy", verify.rate_against(&ours));
        Ok(())
    }
}

/// It is killed when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) fn run(task: &Task) -> Result<Report> {
    let (brokers, topic) = task.target.as_ref().context("the task has no target")?;
    // MirrorMaker puts its name for the source cluster in front of a topic's.
    let (folder, old) = (&task.output, topic.trim_end_matches(TOPIC).trim_end_matches('.'));
    let job = format!(
        "[[source]]\ntype = 'kafka'\nbrokers = '{}'\ntopics = ['{TOPIC}']\nstop = 'latest'\n\
         [sink]\ntype = 'kafka'\nbrokers = '{brokers}'\ntopic = '{old}.{{topic}}'\n\
         [checkpoint]\nurl = 'state'\ninterval = '1s'\n",
        task.brokers
    );
    std::fs::write(folder.join("job.toml"), job)?;
    if task.work == Work::Verify {
        output_of(&mut hybrid(folder, "run")?)?;
        let (started, mut report) = (Instant::now(), Report::default());
        let mut verifying = hybrid(folder, "verify")?.stdout(Stdio::null()).spawn()?;
        while let Some(peak) = peak_kilobytes(&verifying.id().to_string()) {
            report.peak_kilobytes = peak;
            std::thread::sleep(LOOK_EVERY);
        }
        ensure!(verifying.wait()?.success(), "hybrid verify failed");
        return Ok(Report { steady_rate: task.records as f64 / started.elapsed().as_secs_f64(), ..report });
    }
    let mut command =
        if task.side == Side::MirrorMaker { mirror_maker(task, brokers, old)? } else { hybrid(folder, "run")? };
    let running = Running(command.stdout(Stdio::null()).spawn()?);
    let report = observe(brokers, topic, task.records)?;
    drop(running);
    Ok(Report { peak_kilobytes: peak_of_children(), ..report })
}

fn hybrid(folder: &Path, verb: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(AS_HYBRID, "1").args([verb, "job.toml"]).current_dir(folder);
    Ok(command)
}

fn mirror_maker(task: &Task, brokers: &str, old: &str) -> Result<Command> {
    let properties = format!(
        "clusters = OLD, new\nOLD.bootstrap.servers = {}\nnew.bootstrap.servers = {brokers}\n\
         OLD->new.topics = {TOPIC}\ntasks.max = {}\n{}",
        task.brokers,
        threads(),
        include_str!("../mirror/mirror.properties")
    );
    std::fs::write(task.output.join("mirror.properties"), properties.replace("OLD", old))?;
    let (mut command, jars) = (Command::new("java"), maven_jars("mirror-peer", include_str!("../mirror/pom.xml"))?);
    command.args(["-Xmx2g", "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true", "-cp"]).arg(jars.join("*"));
    command.args(["org.apache.kafka.connect.mirror.MirrorMaker", "mirror.properties", "--clusters", "new"]);
    command.current_dir(&task.output);
    Ok(command)
}

/// The rate is that from the first commit past a quarter of the records to the last commit.
fn observe(brokers: &str, topic: &str, records: i64) -> Result<Report> {
    let consumer: BaseConsumer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
    let committed = || -> Result<i64> {
        let mut ends = TopicPartitionList::new();
        (0..PARTITIONS).try_for_each(|partition| ends.add_partition_offset(topic, partition as i32, Offset::End))?;
        let ends = consumer.offsets_for_times(ends, PATIENCE)?;
        Ok(ends.elements().iter().filter_map(|end| end.offset().to_raw()).sum())
    };
    let started = Instant::now();
    let (mut first, mut warm, mut last) = (None, None, (started, 0));
    while last.1 < records || last.0.elapsed() < QUIET {
        ensure!(last.0.elapsed() < PATIENCE, "nothing has been committed for {PATIENCE:?}");
        std::thread::sleep(LOOK_EVERY);
        let count = committed()?;
        if count > last.1 {
            last = (Instant::now(), count);
            first.get_or_insert(started.elapsed().as_secs_f64());
        } else if warm.is_none() && (records / 4..records).contains(&count) {
            // A commit shows one partition at a time, and this one has shown in all.
            warm = Some(last);
        }
    }
    let (since, before) = warm.unwrap_or((started, 0));
    let steady_rate = (records - before) as f64 / (last.0 - since).as_secs_f64();
    Ok(Report { steady_rate, first_seconds: first, ..Report::default() })
}
