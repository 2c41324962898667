//! Rebuilds the index of a files sink's folder.

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_connectors::FileSink;
use hybrid_source_connectors::job::{Connectors, Job, JobSink};
use hybrid_source_shell::exit::Exit;
use indicatif::HumanCount;

pub(crate) async fn run(url: &str, connectors: Connectors) -> Result<Exit> {
    let sink = if url.ends_with(".toml") {
        let Some(JobSink::Files(sink)) = Job::load_with(url, connectors)?.sink() else {
            return Err(Error::config(format!("{url} has no sink of type \"files\"")).into());
        };
        sink
    } else {
        FileSink::builder(url).build()?
    };
    let files = tokio::task::spawn_blocking(move || sink.rebuild_index()).await??;
    tracing::info!("indexed {} files", HumanCount(files as u64));
    Ok(Exit::Done)
}
