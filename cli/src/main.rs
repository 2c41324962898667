//! The `hybrid` command.

mod args;
mod cat;
mod cat_advice;
mod check;
mod demo;
mod listen;
mod output;
mod print;
mod progress;
mod run;
mod state;
mod status;

use args::{Arguments, Command};
use clap::Parser;
use hybrid_source_cli::exit::{self, Exit};
use hybrid_source_cli::messages;
use hybrid_source_connectors::job::Job;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let arguments = Arguments::parse();
    let bar = messages::install(arguments.messages);
    let outcome = execute(arguments.command, &bar).await;
    bar.finish_and_clear();
    exit::leave(outcome)
}

async fn execute(command: Command, bar: &indicatif::ProgressBar) -> anyhow::Result<Exit> {
    match command {
        Command::Demo => demo::run().await,
        Command::Run { job, from_checkpoint, listen } => {
            run::run(&Job::load(job)?, run::Options { from_checkpoint, listen, limit: None }, bar).await
        }
        Command::Cat(cat) => {
            let options = run::Options { limit: cat.count, ..Default::default() };
            let outcome = async { run::run(&cat::job(cat)?, options, bar).await };
            outcome.await.map_err(cat_advice::with_flags)
        }
        Command::Check { job, json } => check::run(&Job::load(job)?, json).await,
        Command::State { url, json } => state::run(&url, json).await,
    }
}
