//! The main job with nothing to set up. A consumer keeps its count and the job's checkpoint in one
//! commit, crashes during the backfill and again after the switch, and still counts each order once.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use hybrid_source::{Event, Source};
use hybrid_source_connectors::{FileSource, KafkaSource};
use hybrid_source_shell::exit::Exit;
use hybrid_source_shell::shop::{self, PARTITIONS, Shop, TOPIC};
use indicatif::HumanCount;

const ARCHIVED: i64 = 20_000;
const WRITTEN_BEFORE: i64 = 26_000;
const ORDERS: i64 = 30_000;
const COMMIT_EVERY: usize = 3_000;
/// Each run's readers, and how many orders it has seen when it crashes.
const RUNS: [(usize, Option<usize>); 3] = [(2, Some(8_000)), (4, Some(27_000)), (1, None)];

/// How often each order has been seen.
#[derive(serde::Serialize, serde::Deserialize)]
struct Tally(Vec<u8>);

impl hybrid_source::Versioned for Tally {
    const KIND: &'static str = "demo-tally";
}

#[derive(serde::Deserialize)]
struct Order {
    id: usize,
}

impl Tally {
    fn count(&self, times: impl Fn(u8) -> bool) -> usize {
        self.0.iter().filter(|&&seen| times(seen)).count()
    }
}

fn say(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

fn number(count: impl TryInto<u64>) -> HumanCount {
    HumanCount(count.try_into().unwrap_or_default())
}

fn evenly(orders: i64) -> [i64; PARTITIONS] {
    [orders / PARTITIONS as i64; PARTITIONS]
}

pub(crate) async fn run() -> Result<Exit> {
    let (folder, mut shop) = (tempfile::tempdir()?, Shop::open()?);
    shop.sell(evenly(WRITTEN_BEFORE))?;
    let files = shop::write_archive(&folder.path().join("archive"), evenly(ARCHIVED), 500)?;
    say(format!(
        "An embedded Kafka broker holds {} orders. The first {} are also in {files} files.",
        number(WRITTEN_BEFORE),
        number(ARCHIVED)
    ))?;
    say(format!("A producer writes {} more while the job runs.", number(ORDERS - WRITTEN_BEFORE)))?;
    let brokers = shop.brokers.clone();
    // The shop comes back, since the broker ends with it.
    let producer = std::thread::spawn(move || {
        for _ in (WRITTEN_BEFORE..ORDERS).step_by(200) {
            std::thread::sleep(Duration::from_millis(50));
            shop.sell(evenly(200))?;
        }
        anyhow::Ok(shop)
    });

    let mut tally = Tally(Vec::new());
    for (run, (readers, crash_at)) in (1..).zip(RUNS) {
        say(format!("\nRun {run}, with parallelism {readers}"))?;
        tally = tokio::time::timeout(Duration::from_secs(120), consume(&brokers, folder.path(), readers, crash_at))
            .await
            .context("orders stopped arriving")??;
    }
    producer.join().map_err(|_| anyhow::anyhow!("the producer panicked"))??;

    let (once, missing, repeated) =
        (tally.count(|seen| seen == 1), tally.count(|seen| seen == 0), tally.count(|seen| seen > 1));
    say(format!(
        "\n{} of {} orders arrived exactly once: {missing} missing, {repeated} repeated.",
        number(once),
        number(ORDERS)
    ))?;
    ensure!(once == ORDERS as usize, "the handoff was not exact");
    Ok(Exit::Done)
}

async fn consume(brokers: &str, folder: &std::path::Path, readers: usize, crash_at: Option<usize>) -> Result<Tally> {
    let history = FileSource::builder(folder.join("archive").to_string_lossy()).build()?;
    let live = KafkaSource::builder(brokers).topic(TOPIC).compacted(false).build()?;
    let mut stream =
        history.then_kafka(live).stream().parallelism(readers).checkpoints(folder.join("state")).start().await?;
    let mut tally = stream.attached("tally")?.unwrap_or(Tally(vec![0; ORDERS as usize]));
    let mut committed = tally.count(|seen| seen > 0);
    say(format!("starts with {} orders counted", number(committed)))?;

    while let Some(event) = stream.try_next().await? {
        let Event::Batch(batch) = event else { continue };
        for order in batch.records::<Order>()?.into_iter().filter_map(|record| record.value) {
            tally.0[order.id] += 1;
        }
        let seen = tally.count(|seen| seen > 0);
        if crash_at.is_some_and(|limit| seen >= limit) {
            say(format!(
                "crashes at {} orders, and forgets the {} since its last checkpoint",
                number(seen),
                number(seen - committed)
            ))?;
            break;
        }
        if seen >= committed + COMMIT_EVERY {
            stream.attach("tally", &tally)?;
            stream.checkpoint().await?;
            committed = seen;
        }
        if seen == ORDERS as usize {
            break;
        }
    }
    Ok(tally)
}
