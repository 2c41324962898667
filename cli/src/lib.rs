//! The `hybrid` command as a function, for a program that adds connectors to it.

mod ad_hoc;
mod args;
mod cat;
mod check;
mod companions;
mod demo;
mod groups;
mod inspect;
mod load;
mod output;
mod playground;
mod reindex;
mod report;
mod run;
mod state;
mod verify;

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::Write;

use ad_hoc::advice;
use args::{Arguments, Command};
use clap::{CommandFactory, Parser};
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
    main_with(std::env::args_os().collect(), connectors)
}

/// The same with other arguments, of which the first is the program's name.
pub fn main_with(line: Vec<OsString>, connectors: Connectors) -> ! {
    exit::run_to_the_end(start(line, connectors))
}

async fn start(line: Vec<OsString>, connectors: Connectors) -> Infallible {
    let arguments = Arguments::parse_from(&line);
    let bar = messages::install(match &arguments.command {
        // Each of its rounds would tell of a handoff.
        Command::Cat(cat) if cat.tail.is_some() => arguments.messages.quieter(),
        _ => arguments.messages,
    });
    let span = match &arguments.command {
        Command::Run { job, .. }
        | Command::Check { job, .. }
        | Command::Verify { job, .. }
        | Command::Groups { job, .. } => job::run::span(&job.display().to_string()),
        Command::Cat(_) => job::run::span("cat"),
        _ => tracing::Span::none(),
    };
    let outcome = execute(arguments.command, &line, connectors, &bar).instrument(span.clone()).await;
    bar.finish_and_clear();
    span.in_scope(|| exit::leave(outcome))
}

async fn execute(
    command: Command,
    line: &[OsString],
    connectors: Connectors,
    bar: &indicatif::ProgressBar,
) -> anyhow::Result<Exit> {
    match command {
        Command::Demo { folder: None } => demo::run().await,
        Command::Demo { folder: Some(folder) } => playground::run(&folder).await,
        Command::Run { job, from_checkpoint, listen, supervision } => {
            let is_supervised = supervision.supervised_at.is_some();
            let options = run::Options { from_checkpoint, listen, is_supervised, ..Default::default() };
            run::run(&load::job(&job, connectors, &supervision)?, options, bar).await
        }
        Command::Inspect(inspect) => inspect::run(inspect).await.map_err(advice::with_flags),
        Command::Cat(cat) => cat::run(cat, bar).await.map_err(advice::with_flags),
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
        Command::Sql(_) => Err(companions::SQL.run(line).into()),
        Command::Serve(_) => Err(companions::SERVICE.run(line).into()),
        Command::Schema => print(format!("{:#}\n", connectors.json_schema()).as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "hybrid", &mut script);
            print(&script)
        }
    }
}

fn print(text: &[u8]) -> anyhow::Result<Exit> {
    std::io::stdout().write_all(text)?;
    Ok(Exit::Done)
}
