//! The `hybrid` command as a function, for a program that adds connectors to it.

mod args;
mod cat;
mod cat_advice;
mod check;
mod demo;
mod groups;
mod load;
mod output;
mod reindex;
mod run;
mod state;
mod verify;

use std::convert::Infallible;

use args::{Arguments, Command};
use clap::Parser;
use hybrid_source_connectors::GroupRequest;
use hybrid_source_connectors::job::{self, Connectors, Job};
use hybrid_source_shell::exit::{self, Exit};
use hybrid_source_shell::messages;
use tracing::Instrument;

/// Runs the command with this process's arguments, and exits. Its jobs may name any of `connectors`.
///
/// ```no_run
/// use hybrid_source_connectors::job::Connectors;
///
/// hybrid_source_cli::main(Connectors::default());
/// ```
pub fn main(connectors: Connectors) -> ! {
    exit::run_to_the_end(start(connectors))
}

async fn start(connectors: Connectors) -> Infallible {
    let arguments = Arguments::parse();
    let bar = messages::install(arguments.messages);
    let span = match &arguments.command {
        Command::Run { job, .. }
        | Command::Check { job, .. }
        | Command::Verify { job, .. }
        | Command::Groups { job, .. } => job::run::span(&job.display().to_string()),
        Command::Cat(_) => job::run::span("cat"),
        _ => tracing::Span::none(),
    };
    let outcome = execute(arguments.command, connectors, &bar).instrument(span.clone()).await;
    bar.finish_and_clear();
    span.in_scope(|| exit::leave(outcome))
}

async fn execute(command: Command, connectors: Connectors, bar: &indicatif::ProgressBar) -> anyhow::Result<Exit> {
    match command {
        Command::Demo => demo::run().await,
        Command::Run { job, from_checkpoint, listen, supervision } => {
            let is_supervised = supervision.supervised_at.is_some();
            let options = run::Options { from_checkpoint, listen, limit: None, is_supervised };
            run::run(&load::job(&job, connectors, &supervision)?, options, bar).await
        }
        Command::Cat(cat) => {
            let options = run::Options { limit: cat.count, ..Default::default() };
            let outcome =
                async { run::run(&tokio::task::spawn_blocking(|| cat::job(cat)).await??, options, bar).await };
            outcome.await.map_err(cat_advice::with_flags)
        }
        Command::Check { job, json, supervision } => {
            check::run(&load::job(&job, connectors, &supervision)?, json).await
        }
        Command::Verify { job, json } => verify::run(&Job::load_with(job, connectors)?, json).await,
        Command::Groups { job, groups, apply, inexact, json } => {
            let mut request = GroupRequest::default();
            (request.groups, request.applies, request.allows_inexact) = (groups, apply, inexact);
            groups::run(&Job::load_with(job, connectors)?, request, json).await
        }
        Command::Reindex { url } => reindex::run(&url, connectors).await,
        Command::State { url, json } => state::run(&url, connectors, json).await,
    }
}
