//! The `hybrid-sql` command.

mod screen;
mod select;
mod supervised;

use std::convert::Infallible;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use futures::FutureExt;
use hybrid_source::Error;
use hybrid_source_connectors::job::checkpoints_at;
use hybrid_source_connectors::job::run::{self, Status};
use hybrid_source_shell::exit::{self, EXIT_CODES, Exit};
use hybrid_source_shell::listen;
use hybrid_source_shell::messages::{self, Messages};
use hybrid_source_shell::progress::{self, ProgressBar};
use hybrid_source_shell::signals::stop_requested;
use hybrid_source_shell::supervision::Supervision;
use select::Shown;
use tracing::Instrument;

use crate::{Changelog, Query, Session, Statement};

/// Runs SQL over history and the live stream as one table.
#[derive(Parser)]
#[command(name = "hybrid-sql", version, after_help = EXIT_CODES)]
struct Arguments {
    /// A file of statements, or - for standard input. Relative paths in it start from its folder
    script: PathBuf,
    /// append, retract or upsert. The default is append if the query allows it
    #[arg(long)]
    changelog: Option<Changelog>,
    /// A folder or a cloud URL in which the query keeps its state, and from which it resumes
    #[arg(long, value_name = "URL")]
    checkpoint: Option<String>,
    /// Resume from this checkpoint and not the newest, which repeats the output since then
    #[arg(long, value_name = "N", requires = "checkpoint")]
    from_checkpoint: Option<u64>,
    /// Serve /metrics, /healthz and /readyz at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Show the plan of an INSERT INTO, and try its sink, its tables and its checkpoint, without running it
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    supervision: Supervision,
    #[command(flatten)]
    messages: Messages,
}

/// Runs the `hybrid-sql` command with this process's arguments, and exits. Its scripts may use the session's
/// connectors, functions and catalogs.
pub fn main(session: Session) -> ! {
    exit::run_to_the_end(start(session))
}

async fn start(session: Session) -> Infallible {
    let mut arguments = Arguments::parse();
    arguments.checkpoint = arguments.supervision.supervised_at.clone().or(arguments.checkpoint);
    let bar = messages::install(arguments.messages);
    let span = run::span(&arguments.script.display().to_string());
    let outcome = execute(session, &arguments, &bar).instrument(span.clone()).await;
    span.in_scope(|| exit::leave(outcome))
}

async fn execute(session: Session, arguments: &Arguments, bar: &ProgressBar) -> Result<Exit> {
    let statements = plan(session, arguments).map_err(|error| {
        if arguments.script == Path::new("-") { error } else { error.context(arguments.script.display()) }
    })?;
    let mut stop = stop_requested()?;
    for statement in statements {
        let exit = match statement {
            Statement::Run(query) if arguments.check => {
                query.check().await?;
                writeln!(std::io::stdout(), "{}", query.explain()).map(|()| None)?
            }
            Statement::Run(query) => {
                let tells_a_stop = query.is_bounded() || arguments.supervision.supervised_at.is_some();
                let stop =
                    (&mut stop).map(|signal| if tells_a_stop { signal.unwrap_or(Exit::Failed) } else { Exit::Done });
                run(&query, arguments, bar, stop).await?
            }
            Statement::Explain(query) => writeln!(std::io::stdout(), "{}", query.explain()).map(|()| None)?,
        };
        if let Some(exit) = exit {
            return Ok(exit);
        }
    }
    Ok(Exit::Done)
}

/// Every statement is planned before the first runs.
fn plan(session: Session, arguments: &Arguments) -> hybrid_source::Result<Vec<Statement>> {
    let script = hybrid_source_records::text::read_argument(&arguments.script)
        .map_err(|error| Error::config(format!("cannot read the script: {error}")))?;
    let mut session = session.base(arguments.script.parent().unwrap_or(Path::new("")));
    if let Some(threads) = arguments.supervision.parallelism {
        session.plan(&format!("SET 'parallelism.default' = '{threads}'"))?;
    }
    let mut statements = session.plan(&script)?;
    supervised::require_fit(&statements, &arguments.supervision)?;
    if statements.is_empty() {
        return Err(Error::config("the script has no SELECT, INSERT INTO or EXPLAIN"));
    }
    let runs = statements.iter_mut().filter_map(|own| if let Statement::Run(query) = own { Some(query) } else { None });
    let queries: Vec<_> = runs.collect();
    if queries.len() > 1
        && (arguments.checkpoint.is_some()
            || arguments.listen.is_some()
            || !queries[..queries.len() - 1].iter().all(|query| query.is_bounded()))
    {
        return Err(Error::config(
            "the script has several queries, so it can have no checkpoint and no --listen, and all but the last must end",
        )
        .with_help("give each query a script of its own"));
    }
    for query in queries {
        if let Some(changelog) = arguments.changelog {
            *query = query.clone().changelog(changelog)?;
        }
        if let Some(url) = &arguments.checkpoint {
            *query = query.clone().checkpoints(checkpoints_at(url)?);
        }
        if let Some(number) = arguments.from_checkpoint {
            *query = query.clone().from_checkpoint(number);
        }
    }
    Ok(statements)
}

/// Gives the exit code if it was stopped.
async fn run(
    query: &Query,
    arguments: &Arguments,
    bar: &ProgressBar,
    stop: impl Future<Output = Exit> + Send + Unpin,
) -> Result<Option<Exit>> {
    let has_checkpoints = arguments.checkpoint.is_some();
    let is_written = query.is_insert() && !arguments.supervision.preview;
    if is_written && !has_checkpoints && !query.is_bounded() {
        tracing::warn!("there is no --checkpoint, so the query cannot resume if it stops");
    }
    let mut shown = None;
    let mut serve = async |status: Status| {
        shown = Some(tokio::spawn(progress::show(status.clone(), bar.clone())));
        match &arguments.listen {
            Some(address) => listen::serve(address, status).await,
            None => Ok(()),
        }
    };
    let outcome = if is_written {
        let (runner, sink) = query.insert_runner()?;
        serve(runner.status()).await?;
        runner.write(sink, stop).await
    } else {
        let runner = query.runner();
        serve(runner.status()).await?;
        runner.print(|| Shown::open(query, has_checkpoints), stop).await
    };
    shown.inspect(tokio::task::JoinHandle::abort);
    let progress = query.progress();
    if progress.skipped() > 0 {
        tracing::warn!("skipped {} bad records or rows, as value.on_error allows", progress.skipped());
    }
    if progress.late_rows() > 0 {
        tracing::warn!("late rows that were left out of their windows: {}", progress.late_rows());
    }
    if is_written && outcome.is_ok() {
        tracing::info!("the output is committed");
    }
    Ok(outcome?)
}
