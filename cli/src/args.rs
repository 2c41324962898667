use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use hybrid_source_shell::exit::EXIT_CODES;
use hybrid_source_shell::messages::Messages;
use hybrid_source_shell::supervision::Supervision;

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
    Demo,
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
    /// Print records as JSON lines, with no job file
    Cat(Cat),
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
}

#[derive(Args)]
pub(crate) struct Cat {
    /// A path or URL of files or of a Delta or Iceberg table, kafka://HOST:PORT/TOPIC, or the one and then the other
    #[arg(required = true, value_name = "SOURCE")]
    pub(crate) sources: Vec<String>,
    /// Read the files as an archive: columns, confluent, aiven, lenses, secor, kcat or console
    #[arg(long)]
    pub(crate) layout: Option<String>,
    /// parquet, jsonl, json, csv, tsv, avro, text, bytes, sequence or console [default: from the files]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) file_format: Option<String>,
    /// bytes, json, connect-json, avro or protobuf [default: json where the files hold decoded columns]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) value_format: Option<String>,
    /// How text files spell keys and values: text or base64
    #[arg(long, value_name = "SPELLING")]
    pub(crate) bytes: Option<String>,
    /// Offsets have holes, from transactions, compaction or a filter
    #[arg(long)]
    pub(crate) sparse: bool,
    /// earliest, latest, committed, a time, or offsets such as 0:1200,1:900
    #[arg(long, value_name = "POSITION")]
    pub(crate) start: Option<String>,
    /// never, latest, a time, or offsets such as 0:1200,1:900
    #[arg(long, value_name = "POSITION")]
    pub(crate) stop: Option<String>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) count: Option<u64>,
    /// A Kafka option, such as security.protocol=SSL
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    pub(crate) kafka_options: Vec<String>,
    /// Any other key of a job file, such as 'value.on_error = "skip"' or 'header = ["id", "name"]'
    #[arg(long = "set", value_name = "KEY = VALUE")]
    pub(crate) settings: Vec<String>,
}
