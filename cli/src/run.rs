//! Runs a job into its sink, or else to standard output.

use anyhow::Result;
use futures::FutureExt;
use hybrid_source::{Boundedness, Checkpoint, Source};
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::job::run::Runner;
use hybrid_source_shell::exit::Exit;
use hybrid_source_shell::signals::stop_requested;
use hybrid_source_shell::{listen, progress};
use indicatif::{HumanCount, ProgressBar};

use crate::cat::key::KeyFilter;
use crate::output::Lines;

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) from_checkpoint: Option<u64>,
    /// Where an earlier stream of a job with no checkpoints has ended.
    pub(crate) from: Option<Checkpoint>,
    pub(crate) limit: Option<u64>,
    pub(crate) key: Option<KeyFilter>,
    pub(crate) listen: Option<String>,
    pub(crate) is_supervised: bool,
}

pub(crate) async fn run(job: &Job, options: Options, bar: &ProgressBar) -> Result<Exit> {
    let tells_a_stop = options.is_supervised || job.source().boundedness() == Boundedness::Bounded;
    let stop =
        stop_requested()?.map(move |signal| if tells_a_stop { signal.unwrap_or(Exit::Failed) } else { Exit::Done });
    let runner = match options.from {
        Some(end) => Runner::new(job.stream().restore(end), job.source().sources(), job.span()),
        None => job.runner().from_checkpoint(options.from_checkpoint),
    };
    let status = runner.status();
    if let Some(address) = &options.listen {
        listen::serve(address, status.clone()).await?;
    }
    let shown = tokio::spawn(progress::show(status.clone(), bar.clone()));
    let outcome = match job.sink() {
        Some(sink) => runner.write(sink.boxed(), stop).await,
        None => runner.print(|| Lines::open(job.keeps_its_place(), options.limit, options.key), stop).await,
    };
    shown.abort();

    let progress = status.progress();
    if progress.skipped > 0 {
        tracing::warn!("skipped {} bad records, as value.on_error allows", HumanCount(progress.skipped));
    }
    if progress.late > 0 {
        let late = HumanCount(progress.late);
        tracing::warn!("{late} records were older than the watermark, and were written all the same");
    }
    let (exit, records) = (outcome?.unwrap_or(Exit::Done), HumanCount(progress.committed));
    if job.sink().is_some() {
        tracing::info!("{records} records written, and the output is committed");
    } else if job.checkpoints().is_some() {
        tracing::info!("{records} records written, and the checkpoint is saved");
    }
    Ok(exit)
}
