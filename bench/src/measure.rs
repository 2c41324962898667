//! Runs readers in child processes, so that each has a peak memory of its own.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::{bare, ours};

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Reader {
    BareParquet,
    Files,
    ColumnsArchive,
    ArchiveWithWatermarks,
    AlignedArchive,
    ConfluentArchive,
    BareKafka,
    Kafka,
    AlignedKafka,
    KafkaJson,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub(crate) records: i64,
    /// The part of `seconds` before the first read: listing, scanning and the first checkpoint.
    pub(crate) start_seconds: f64,
    pub(crate) checkpoint_bytes: u64,
    pub(crate) seconds: f64,
    pub(crate) peak_megabytes: f64,
}

pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The child's side.
pub(crate) fn read(reader: Reader, input: &str) -> Result<()> {
    let started = Instant::now();
    let mut measured = match reader {
        Reader::BareParquet => Measured { records: bare::parquet(input)?, ..Measured::default() },
        Reader::BareKafka => Measured { records: bare::kafka(input)?, ..Measured::default() },
        _ => ours::read(reader, input)?,
    };
    measured.seconds = started.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    measured.peak_megabytes = peak.context("this system does not report peak memory")? * 1024.0 / 1e6;
    println!("{}", serde_json::to_string(&measured)?);
    Ok(())
}

/// Ratios are to the first reader.
pub(crate) fn compare(readers: &[Reader], input: &str, records: i64, rounds: usize) -> Result<()> {
    let mut runs: Vec<Vec<Measured>> = readers.iter().map(|_| Vec::new()).collect();
    for (reader, index) in readers.iter().zip(0..).cycle().take(readers.len() * rounds.max(1)) {
        let name = reader.to_possible_value().context("a reader has no name")?;
        let child = Command::new(std::env::current_exe()?).args(["read", name.get_name(), input]).output()?;
        ensure!(child.status.success(), "{reader:?} failed: {}", String::from_utf8_lossy(&child.stderr));
        let measured: Measured = serde_json::from_slice(&child.stdout)?;
        ensure!(measured.records == records, "{reader:?} read {} of {records} records", measured.records);
        runs[index].push(measured);
    }
    runs.iter_mut().for_each(|runs| runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds)));
    println!("{records} records, {} threads, median of {rounds}", threads());
    println!(
        "| Reader | Seconds (range) | Of which start | M records/s | Ratio | Peak MB | Largest checkpoint, kB |\n|---|---|---|---|---|---|---|"
    );
    let baseline = runs[0][runs[0].len() / 2].seconds;
    for (reader, runs) in readers.iter().zip(&runs) {
        let Measured { seconds, start_seconds, checkpoint_bytes, .. } = runs[runs.len() / 2];
        println!(
            "| {reader:?} | {seconds:.2} ({:.2}-{:.2}) | {start_seconds:.2} | {:.2} | {:.2} | {:.0} | {:.1} |",
            runs[0].seconds,
            runs[runs.len() - 1].seconds,
            records as f64 / seconds / 1e6,
            baseline / seconds,
            runs.iter().map(|run| run.peak_megabytes).fold(0.0, f64::max),
            checkpoint_bytes as f64 / 1e3
        );
    }
    Ok(())
}

/// Runs `work` for each of `0..items`, on all cores, and adds up what it gives.
pub(crate) fn in_parallel(items: i64, work: impl Fn(i64) -> Result<i64> + Sync) -> Result<i64> {
    let next = std::sync::atomic::AtomicI64::new(0);
    let take = || Some(next.fetch_add(1, std::sync::atomic::Ordering::Relaxed)).filter(|&item| item < items);
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads()).map(|_| scope.spawn(|| std::iter::from_fn(take).map(&work).sum::<Result<i64>>())).collect();
        workers.into_iter().map(|worker| worker.join().expect("a worker panicked")).sum()
    })
}
