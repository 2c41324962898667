//! Runs contenders in turn on the same data, checks what each read, and prints the medians.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hybrid_source_testkit::kafka::Broker;

use crate::commands::sum_of_printed;
use crate::orders::{PARTITIONS, Sums, TOPIC};
use crate::peers::{command, output_of};
use crate::task::{Report, Side, Task, Work, cpu_seconds};

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) task: Task,
    pub(crate) sums: Sums,
}

struct Run {
    report: Report,
    seconds: f64,
    cpu_seconds: f64,
    written_bytes: u64,
}

/// One contender's runs. Each figure is the median of its own.
pub(crate) struct Figures(Vec<Run>);

impl Figures {
    fn sorted(&self, figure: impl Fn(&Run) -> f64) -> Vec<f64> {
        let mut figures: Vec<_> = self.0.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    }

    fn median(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        self.sorted(figure)[self.0.len() / 2]
    }

    /// The median of each round's own ratio, so that a slow spell of the machine hits both sides.
    fn against(&self, other: &Self, figure: impl Fn(&Run) -> f64) -> f64 {
        let mut ratios: Vec<_> = self.0.iter().zip(&other.0).map(|(own, other)| figure(own) / figure(other)).collect();
        ratios.sort_by(f64::total_cmp);
        ratios[ratios.len() / 2]
    }

    pub(crate) fn rate_against(&self, other: &Self) -> f64 {
        self.against(other, |run| run.report.steady_rate)
    }

    pub(crate) fn steady_rate(&self) -> f64 {
        self.median(|run| run.report.steady_rate)
    }

    #[cfg(feature = "sql")]
    pub(crate) fn checksums(&self) -> Vec<i64> {
        self.0.iter().map(|run| run.report.checksum).collect()
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.median(|run| run.seconds)
    }

    pub(crate) fn cpu_seconds(&self) -> f64 {
        self.median(|run| run.cpu_seconds)
    }

    pub(crate) fn megabytes(&self) -> f64 {
        self.median(|run| run.report.peak_kilobytes as f64 * 1024.0 / 1e6)
    }

    pub(crate) fn written_megabytes(&self) -> f64 {
        self.median(|run| run.written_bytes as f64 / 1e6)
    }

    pub(crate) fn first_millis(&self) -> f64 {
        self.median(|run| run.report.first_seconds.unwrap_or(f64::NAN) * 1e3)
    }

    pub(crate) fn noted_millis(&self) -> f64 {
        self.median(|run| run.report.noted_seconds.unwrap_or(f64::NAN) * 1e3)
    }

    pub(crate) fn noted_against_first(&self) -> f64 {
        self.median(|run| run.report.noted_seconds.unwrap_or(f64::NAN) / run.report.first_seconds.unwrap_or(f64::NAN))
    }

    pub(crate) fn checkpoint_kilobytes(&self) -> f64 {
        self.median(|run| run.report.checkpoint_bytes as f64 / 1e3)
    }
}

fn run_checked(task: &Task, sums: Sums) -> Result<Run> {
    let (mut command, cpu_before, started) = (command(task)?, cpu_seconds()?.1, Instant::now());
    let report: Report = serde_json::from_slice(&output_of(&mut command)?)?;
    let run = Run {
        seconds: started.elapsed().as_secs_f64(),
        cpu_seconds: cpu_seconds()?.1 - cpu_before,
        report,
        written_bytes: 0,
    };
    if task.is_a_command() {
        return Ok(run);
    }
    let (read, expected) =
        ((run.report.records, run.report.checksum), if task.decodes() { sums.of_fields } else { sums.of_messages });
    // A query's result is compared with the other side's.
    let expected = if task.query.is_empty() && !task.only_counts { expected } else { read.1 };
    ensure!(
        read == (sums.records, expected),
        "its count and checksum are {read:?}, not {:?}",
        (sums.records, expected)
    );
    Ok(run)
}

/// Each run has an output of its own, which is read back afterwards.
fn run_once(Contender { task, sums, .. }: &Contender) -> Result<Run> {
    let output = tempfile::tempdir()?;
    let needs_topic = matches!(task.work, Work::ToKafka | Work::Latency | Work::Idle);
    let topic = needs_topic.then(|| Broker::real().topic("output", PARTITIONS as i32));
    let mut task = Task { output: output.path().into(), ..task.clone() };
    if let Some(topic) = &topic {
        (task.brokers, task.topic) = (topic.broker().address().into(), topic.name().into());
    }
    let is_a_migration = matches!(task.work, Work::Migrate | Work::Verify);
    let copy = is_a_migration
        .then(|| Broker::real().topic_named(&format!("old{}.{TOPIC}", fastrand::u32(..)), PARTITIONS as i32));
    task.target = copy.as_ref().map(|copy| (copy.broker().address().into(), copy.name().into()));
    let mut run = run_checked(&task, *sums)?;
    if let Some(target) = task.target.take() {
        (task.brokers, task.topic) = target;
    }
    let files = walkdir::WalkDir::new(&output).into_iter().flatten().filter(|file| file.file_type().is_file());
    run.written_bytes = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    if task.work == Work::Cat {
        let (printed, expected) = (sum_of_printed(output.path())?, (sums.records, sums.of_messages));
        ensure!(printed == expected, "its count and checksum are {printed:?}, not {expected:?}");
    }
    let reading = match task.work {
        Work::ToParquet | Work::ToParquetByHour => Some(Work::ParquetFiles),
        Work::Convert => Some(Work::ParquetFields),
        Work::ToKafka | Work::Migrate => Some(Work::Kafka),
        _ => None,
    };
    if let Some(work) = reading {
        let url = output.path().to_string_lossy().into();
        run_checked(&Task { side: Side::Ours, work, url, ..task }, *sums).context("in its output")?;
    }
    topic.iter().chain(&copy).for_each(|topic| topic.delete());
    Ok(run)
}

pub(crate) fn contest<const N: usize>(title: &str, rounds: usize, contenders: [Contender; N]) -> Result<[Figures; N]> {
    let mut all = [(); N].map(|()| Figures(Vec::new()));
    for _ in 0..rounds {
        for (contender, figures) in contenders.iter().zip(&mut all) {
            figures.0.push(run_once(contender).with_context(|| format!("{title}: {}", contender.name))?);
        }
    }
    for (Contender { name, sums, .. }, figures) in contenders.iter().zip(&all) {
        let rates = figures.sorted(|run| run.report.steady_rate / 1e6);
        println!(
            "| {title} | {name} | {:.1} | {:.2} ({:.2}-{:.2}) | {:.1} | {:.1} | {:.0} | {:.0} |",
            sums.records as f64 / 1e6,
            figures.steady_rate() / 1e6,
            rates[0],
            rates[rates.len() - 1],
            figures.seconds(),
            figures.cpu_seconds(),
            figures.first_millis(),
            figures.megabytes(),
        );
    }
    Ok(all)
}

pub(crate) const HEADER: &str = "| Work | Contender | M records | Steady M/s (range) | Seconds | CPU seconds | First record, ms | Peak MB |\n\
                                 |---|---|---|---|---|---|---|---|";
