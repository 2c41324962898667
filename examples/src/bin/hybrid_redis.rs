//! The `hybrid` command, with one more type of source and one more of sink.

use hybrid_source_connectors::job::Connectors;
use hybrid_source_examples::{redis, sqlite};

fn main() {
    let connectors = Connectors::default().source("redis", redis::KEYS, redis::from_job).sink(
        "sqlite",
        sqlite::SINK_KEYS,
        sqlite::sink_from_job,
    );
    hybrid_source_cli::main(connectors)
}
