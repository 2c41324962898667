//! Measures hybrid-source beside Flink, DuckDB and bare loops. `docs/benchmarks.md` has the method.

mod bare;
mod checksum;
mod commands;
mod contest;
mod data;
mod live;
mod migration;
mod orders;
mod ours;
mod peers;
mod python;
#[cfg(feature = "sql")]
mod sql;
mod suite;
mod tables;
mod task;
mod threads;
mod topics;

use std::sync::Arc;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use suite::{Contest, Suite};
use task::{Side, Tally, Task, Work};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// The default is all of them
    contests: Vec<Contest>,
    /// How often each contender runs. Medians are shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Multiplies the number of records
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Runs one contender in this process
    #[arg(long, hide = true)]
    task: Option<String>,
}

fn main() -> Result<()> {
    if std::env::var_os(commands::AS_HYBRID).is_some() {
        hybrid_source_cli::main(Default::default());
    }
    let Arguments { contests, rounds, scale, task } = Arguments::parse();
    if let Some(task) = task {
        return contend(&serde_json::from_str(&task)?);
    }
    let mut suite = Suite::new(scale, rounds.into());
    println!("{} threads, median of {rounds}\n\n{}", threads::threads(), contest::HEADER);
    for &contest in if contests.is_empty() { Contest::value_variants() } else { &contests } {
        suite.run(contest)?;
    }
    println!("\n| Figure | Measured |\n|---|---|");
    suite.results.iter().for_each(|(figure, measured)| println!("| {figure} | {measured} |"));
    Ok(())
}

fn contend(task: &Task) -> Result<()> {
    if task.is_a_command() {
        println!("{}", serde_json::to_string(&commands::run(task)?)?);
        return Ok(());
    }
    let (tally, runtime) = (Arc::new(Tally::new(task.records)), tokio::runtime::Runtime::new()?);
    match (task.work, task.side) {
        (Work::Latency | Work::Idle, _) => runtime.block_on(live::run(task, &tally)),
        #[cfg(feature = "sql")]
        (Work::Sql | Work::SqlPause | Work::SqlInsertPause, _) => runtime.block_on(sql::ours::run(task, &tally)),
        (_, Side::Bare) => bare::run(task, &tally),
        _ => runtime.block_on(ours::run(task, &tally)),
    }?;
    println!("{}", serde_json::to_string(&tally.finish()?)?);
    runtime.shutdown_background();
    Ok(())
}
