use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use hybrid_source_shell::exit::EXIT_CODES;
use hybrid_source_shell::messages::Messages;
use hybrid_source_shell::supervision::Supervision;

use crate::ad_hoc::flags::KeyFlags;

/// Reads history from files, then carries on from live Kafka, with no gap and no duplicate.
#[derive(Parser)]
#[command(name = "hybrid", version, after_help = EXIT_CODES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) messages: Messages,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show a backfill, a crash and the handoff, with nothing to set up
    Demo {
        /// In place of that, write an archive here and keep its topic running, to try the other commands on
        folder: Option<PathBuf>,
    },
    /// Say what a folder, a table or a topic holds, or print a job that reads it
    Inspect(Inspect),
    /// Print records as JSON lines, with no job file
    Cat(Cat),
    /// Run a job, or resume it
    Run {
        /// The job file, or - for standard input
        job: PathBuf,
        /// Resume from this checkpoint instead of the newest, which repeats the output since then
        #[arg(long, value_name = "N")]
        from_checkpoint: Option<u64>,
        /// Serve /metrics, /healthz and /readyz at this address, such as 127.0.0.1:9464
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
        #[command(flatten)]
        supervision: Supervision,
    },
    /// Read a job's history without writing anything, and show the handoff; exits as `run` would
    Check {
        /// The job file, or - for standard input
        job: PathBuf,
        #[command(flatten)]
        supervision: Supervision,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Compare a job's sink with history and the log, record by record, up to its last commit
    Verify {
        /// The job file
        job: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show where each consumer group would go on in a job's Kafka sink, or put it there
    Groups {
        /// The job file
        job: PathBuf,
        /// [default: all that have commits in the job's topics]
        #[arg(value_name = "GROUP")]
        groups: Vec<String>,
        /// Commit the offsets in the sink's cluster
        #[arg(long)]
        apply: bool,
        /// Where no offset is exact, take one that misses nothing that was copied, and may repeat records
        #[arg(long)]
        inexact: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Rebuild the index of a files sink's folder from the files that it has now
    Reindex {
        /// The folder or URL, or the job file whose sink writes it
        url: String,
    },
    /// Show the newest checkpoint
    State {
        /// The checkpoint folder or URL, or a job file
        url: String,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Run hybrid-sql: a query over history and the live stream as one table
    #[command(disable_help_flag = true)]
    Sql(Passed),
    /// Run hybrid-service, which keeps jobs and queries running
    #[command(disable_help_flag = true)]
    Serve(Passed),
    /// Print the JSON Schema of job files, for an editor
    Schema,
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Passed {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Inspect {
    /// A path or URL of files or of a table, kafka://HOST:PORT/TOPIC, or the one and then the other
    #[arg(required_unless_present = "connector", value_name = "SOURCE", value_hint = ValueHint::AnyPath)]
    pub(crate) sources: Vec<String>,
    /// Print a job file that reads them
    #[arg(long, conflicts_with = "json")]
    pub(crate) job: bool,
    /// The JSON configuration of the Kafka Connect sink that wrote the files, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub(crate) connector: Option<PathBuf>,
    /// Read as many files as it takes to find each partition's offsets
    #[arg(long)]
    pub(crate) all: bool,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

#[derive(Args)]
pub(crate) struct Cat {
    /// A path or URL of files or of a table, kafka://HOST:PORT/TOPIC, or the one and then the other
    #[arg(required = true, value_name = "SOURCE", value_hint = ValueHint::AnyPath)]
    pub(crate) sources: Vec<String>,
    /// Print only the records with this key
    #[arg(long, allow_hyphen_values = true)]
    pub(crate) key: Option<String>,
    /// The same for a key that is not text
    #[arg(long, value_name = "KEY", conflicts_with = "key")]
    pub(crate) key_base64: Option<String>,
    /// Print the last N records of each partition, and end; with `--stop never`, go on
    #[arg(long, value_name = "N", conflicts_with_all = ["start", "count"], value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) tail: Option<u32>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) count: Option<u64>,
    #[command(flatten)]
    pub(crate) reading: Reading,
}

/// What a job file would say.
#[derive(Args)]
pub(crate) struct Reading {
    /// earliest, latest, committed, a time such as "2d ago", or offsets such as 0:1200,1:900
    #[arg(long, value_name = "POSITION")]
    pub(crate) start: Option<String>,
    /// never, latest, a time, or offsets
    #[arg(long, value_name = "POSITION")]
    pub(crate) stop: Option<String>,
    /// A Kafka option, such as security.protocol=SSL
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    pub(crate) kafka_options: Vec<String>,
    /// A file of such options, as kcat takes it. If it has the brokers, kafka:///TOPIC will do
    #[arg(short = 'F', value_name = "FILE")]
    pub(crate) kafka_file: Option<PathBuf>,
    /// Any other key of a job file, such as 'rate = "1MB/s"'
    #[arg(long = "set", value_name = "KEY = VALUE")]
    pub(crate) settings: Vec<String>,
    #[command(flatten)]
    pub(crate) keys: KeyFlags,
}

impl Reading {
    /// The stop, if it is a time or offsets.
    pub(crate) fn limit(&self) -> Option<&str> {
        self.stop.as_deref().filter(|stop| !["never", "latest"].iter().any(|word| word.eq_ignore_ascii_case(stop)))
    }
}
