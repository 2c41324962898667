//! The `hybrid` command.

mod args;
mod cat;
mod cat_advice;
mod check;
mod demo;
mod output;
mod progress;
mod reindex;
mod run;
mod state;

use args::{Arguments, Command};
use clap::Parser;
use hybrid_source_connectors::job::{self, Job};
use hybrid_source_shell::exit::{self, Exit};
use hybrid_source_shell::messages;
use tracing::Instrument;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let arguments = Arguments::parse();
    let bar = messages::install(arguments.messages);
    let span = match &arguments.command {
        Command::Run { job, .. } | Command::Check { job, .. } => job::run::span(&job.display().to_string()),
        Command::Cat(_) => job::run::span("cat"),
        _ => tracing::Span::none(),
    };
    let outcome = execute(arguments.command, &bar).instrument(span.clone()).await;
    bar.finish_and_clear();
    span.in_scope(|| exit::leave(outcome))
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
        Command::Reindex { url } => reindex::run(&url).await,
        Command::State { url, json } => state::run(&url, json).await,
    }
}
