use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use hybrid_source_shell::messages::Messages;

const LISTEN: &str = "127.0.0.1:8640";

/// Keeps jobs and queries running, with a REST API and a web console.
#[derive(Parser)]
#[command(
    name = "hybrid-service",
    version,
    after_help = "The API's token is $HYBRID_SERVICE_TOKEN, or else the one that the first start keeps in HOME/token."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) settings: Settings,
    #[command(flatten)]
    pub(crate) messages: Messages,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Open the console on a running backfill, with nothing to set up
    Demo {
        /// The address of the API and the console
        #[arg(long, value_name = "ADDR", default_value = LISTEN)]
        listen: String,
        /// Only print the console's address
        #[arg(long)]
        no_browser: bool,
    },
    /// Confine and run the command that the environment describes
    #[command(hide = true)]
    Instance,
}

#[derive(Args)]
pub(crate) struct Settings {
    /// A folder or cloud URL for the jobs. A second service with the same one stands by [default: HOME/store]
    #[arg(long, value_name = "URL")]
    pub(crate) store: Option<String>,
    /// Where the jobs keep their checkpoints [default: STORE/checkpoints]
    #[arg(long, value_name = "URL")]
    pub(crate) checkpoints: Option<String>,
    /// The one folder that jobs may read and write, and that their paths start from [default: HOME/files]
    #[arg(long, value_name = "DIR")]
    pub(crate) files: Option<PathBuf>,
    /// The address of the API and the console
    #[arg(long, value_name = "ADDR", default_value = LISTEN)]
    pub(crate) listen: String,
    /// This service's own folder, for its token, local instances and logs [default: a local STORE, or ./hybrid-home]
    #[arg(long, value_name = "DIR")]
    pub(crate) home: Option<PathBuf>,
    /// A folder with a file for each ${NAME} that jobs may use. These are also all of their environment
    #[arg(long, value_name = "DIR")]
    pub(crate) secrets: Option<PathBuf>,
    /// A TOML file that lists the clusters [default: one of local processes]
    #[arg(long, value_name = "FILE")]
    pub(crate) clusters: Option<PathBuf>,
    /// Restart a job that has records to read and has read none for so long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    pub(crate) stall_after: Duration,
    /// Move jobs from a cluster that has not answered for so long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) fail_over_after: Duration,
    /// Let jobs reach all of this user's files, as a system without Linux's Landlock needs
    #[arg(long)]
    pub(crate) unconfined: bool,
}
