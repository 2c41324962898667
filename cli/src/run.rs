//! Runs a job into its sink, or else to standard output.

use anyhow::Result;
use futures::FutureExt;
use hybrid_source::{Boundedness, HybridSource, Pipeline, PipelineEvent, Sink, Source};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::{Job, JobSink, internal};
use indicatif::{HumanCount, ProgressBar};

use crate::output::Output;
use crate::print::Printer;
use crate::status::SharedStatus;
use hybrid_source_cli::exit::Exit;
use hybrid_source_cli::signals::stop_requested;

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) from_checkpoint: Option<u64>,
    pub(crate) limit: Option<u64>,
    pub(crate) listen: Option<String>,
}

pub(crate) async fn run(job: &Job, options: Options, bar: &ProgressBar) -> Result<Exit> {
    let is_bounded = job.source().boundedness() == Boundedness::Bounded;
    let mut stop =
        stop_requested()?.map(move |signal| if is_bounded { signal.unwrap_or(Exit::Failed) } else { Exit::Done });
    let status = SharedStatus::new(job.source().sources(), bar);
    if let Some(address) = &options.listen {
        crate::listen::serve(address, status.clone()).await?;
    }
    let observed = status.clone();
    let builder = job.stream().on_failure(move |error, retry_in| observed.lock().failed(error, retry_in));
    let builder = options.from_checkpoint.into_iter().fold(builder, |builder, number| builder.from_checkpoint(number));
    let has_checkpoints = job.checkpoints().is_some();
    if job.sink().is_some() && !has_checkpoints {
        tracing::warn!("the job has no [checkpoint], so it cannot resume if it stops");
    }
    match job.sink() {
        Some(JobSink::Files(sink)) => write(builder.sink(sink), status, stop).await,
        Some(JobSink::Kafka(sink)) => write(builder.sink(sink), status, stop).await,
        Some(_) => anyhow::bail!("this command cannot run the job's sink"),
        None => {
            let stream = tokio::select! {
                stream = builder.start() => stream?,
                exit = &mut stop => return Ok(exit),
            };
            let left = options.limit.unwrap_or(u64::MAX);
            let output = Output::new(internal::keeps_its_place(job))?;
            Printer { stream, output, status, has_checkpoints, left }.run(stop).await
        }
    }
}

async fn write(
    pipeline: Pipeline<HybridSource<Records>, impl Sink<Batch = Records>>,
    status: SharedStatus,
    stop: impl Future<Output = Exit> + Send,
) -> Result<Exit> {
    let observed = status.clone();
    let pipeline = pipeline.observe(move |event| match event {
        PipelineEvent::Started { from, schema, .. } => observed.lock().started(from, schema),
        PipelineEvent::Written { records, bytes, .. } => observed.lock().written(records, bytes),
        PipelineEvent::Committed { took, .. } => observed.lock().checkpointed(took),
        PipelineEvent::Switched(switch) => observed.lock().switched(switch),
        PipelineEvent::Watermark(time) => observed.lock().watermark = Some(time),
        PipelineEvent::Late(records) => observed.lock().late_records += records,
        PipelineEvent::Backlog(backlog) => observed.lock().report(backlog),
        PipelineEvent::SplitBacklogs(backlogs) => observed.lock().split_backlogs = backlogs,
        _ => {}
    });
    let outcome = pipeline.run_until(stop).await;
    report_skipped(status.lock().skipped());
    report_late(status.lock().late_records);
    let exit = outcome?.unwrap_or(Exit::Done);
    tracing::info!("{} records written, and the output is committed", HumanCount(status.lock().progress.records));
    Ok(exit)
}

pub(crate) fn report_skipped(count: u64) {
    if count > 0 {
        tracing::warn!("skipped {} bad records, as value.on_error allows", HumanCount(count));
    }
}

pub(crate) fn report_late(count: u64) {
    if count > 0 {
        tracing::warn!("{} records were older than the watermark, and were written all the same", HumanCount(count));
    }
}
