//! Whole commands as users run them: `hybrid`, and kcat. What they write is checked afterwards.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::orders::{TOPIC, message_sum};
use crate::task::{Report, Side, Task, Work};

/// With this variable, the benchmark's own program is the `hybrid` command.
pub(crate) const AS_HYBRID: &str = "HYBRID_BENCH_AS_HYBRID";
pub(crate) const PRINTED: &str = "printed.jsonl";

/// The rate is that of the whole process.
pub(crate) fn run(task: &Task) -> Result<Report> {
    let (mut command, state) = (Command::new(std::env::current_exe()?), tempfile::tempdir()?);
    command.env(AS_HYBRID, "1");
    match (task.work, task.side) {
        (Work::Convert, _) => {
            let text = |path: &Path| serde_json::to_string(path);
            let job = format!(
                "[[source]]\ntype = 'files'\nurl = {}\n[sink]\ntype = 'files'\nurl = {}\nformat = 'parquet'\n\
                 [checkpoint]\nurl = 'state'\ninterval = '1s'\n",
                text(task.url.as_ref())?,
                text(&task.output)?
            );
            std::fs::write(state.path().join("job.toml"), job)?;
            command.args(["run", "job.toml"]).current_dir(&state);
        }
        (Work::Cat, Side::Kcat) => {
            command = Command::new("kcat");
            command.args(["-C", "-J", "-e", "-q", "-b", &task.brokers, "-t", &task.topic]);
            // Its defaults pause for a second whenever its queue is full.
            command.args(["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]);
            command.args(["-X", "fetch.wait.max.ms=100"]).stdout(File::create(task.output.join(PRINTED))?);
        }
        (Work::Cat, _) => {
            command.args(["cat", &format!("kafka://{}/{}", task.brokers, task.topic), "--stop", "latest"]);
            command.stdout(File::create(task.output.join(PRINTED))?);
        }
        (Work::Migrate | Work::Verify, _) => return crate::migration::run(task),
        (other, _) => bail!("{other:?} is no command"),
    }
    let started = Instant::now();
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let steady_rate = task.records as f64 / started.elapsed().as_secs_f64();
    ensure!(status.success(), "{command:?} failed");
    Ok(Report { steady_rate, peak_kilobytes: peak_of_children(), ..Report::default() })
}

/// The time of the whole process, whose offsets must add up to the task's records.
pub(crate) fn inspect(task: &Task) -> Result<Duration> {
    let (mut command, started) = (Command::new(std::env::current_exe()?), Instant::now());
    let output = command.env(AS_HYBRID, "1").args(["inspect", &task.url, "--json"]).output()?;
    let (took, report) = (started.elapsed(), serde_json::from_slice::<serde_json::Value>(&output.stdout)?);
    let lasts = report["partitions"].as_array().into_iter().flatten().filter_map(|own| own["last"].as_i64());
    ensure!(lasts.map(|last| last + 1).sum::<i64>() == task.records, "inspect found other offsets: {report}");
    Ok(took)
}

#[allow(unsafe_code)]
pub(crate) fn peak_of_children() -> u64 {
    // SAFETY: `rusage` is plain numbers, which the call fills in.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage.ru_maxrss as u64
    }
}

/// A line of ours, or of kcat's.
#[derive(Deserialize)]
struct Line {
    topic: String,
    partition: i32,
    timestamp: Option<chrono::DateTime<chrono::Utc>>,
    ts: Option<i64>,
    key: String,
    #[serde(alias = "payload")]
    value: String,
}

/// The count and the checksum of what was printed.
pub(crate) fn sum_of_printed(folder: &Path) -> Result<(i64, i64)> {
    let (mut count, mut sum) = (0, 0);
    for line in BufReader::new(File::open(folder.join(PRINTED))?).lines() {
        let line: Line = serde_json::from_str(&line?)?;
        ensure!(line.topic.starts_with(TOPIC), "a line is of the topic {}", line.topic);
        let time = line.timestamp.map(|time| time.timestamp_millis()).or(line.ts).context("a line has no time")?;
        (count, sum) = (count + 1, sum + message_sum(line.partition, time, line.key.as_bytes(), line.value.as_bytes()));
    }
    Ok((count, sum))
}
