//! Runs a job to standard output. That is flushed before each checkpoint, so a crash can only repeat.

use anyhow::Result;
use futures::TryStreamExt;
use hybrid_source::{Boundedness, ErrorKind, Event, HybridSource, Source, SourceStream};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::Job;
use indicatif::{HumanCount, ProgressBar};

use crate::exit::Exit;
use crate::output::Output;
use crate::progress::{Progress, REFRESH};
use crate::signals::stop_requested;

pub(crate) struct Options {
    pub(crate) from_checkpoint: Option<u64>,
    pub(crate) limit: Option<u64>,
}

struct Run {
    stream: SourceStream<HybridSource<Records>>,
    output: Output,
    progress: Progress,
    has_checkpoints: bool,
}

pub(crate) async fn run(job: &Job, options: Options, bar: &ProgressBar) -> Result<Exit> {
    let mut stop = stop_requested()?;
    let stopped = |signal| if job.source().boundedness() == Boundedness::Bounded { signal } else { Exit::Done };
    let builder =
        options.from_checkpoint.into_iter().fold(job.stream(), |builder, number| builder.from_checkpoint(number));
    let stream = tokio::select! {
        stream = builder.start() => stream?,
        signal = &mut stop => return Ok(stopped(signal?)),
    };
    let mut run = Run {
        stream,
        output: Output::new()?,
        progress: Progress::new(bar),
        has_checkpoints: job.checkpoints().is_some(),
    };
    let (limit, mut refresh) = (options.limit.unwrap_or(u64::MAX), tokio::time::interval(REFRESH));
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);

    let outcome = loop {
        if run.progress.records >= limit {
            break Ok(Exit::Done);
        }
        let event = tokio::select! {
            biased;
            signal = &mut stop => break Ok(stopped(signal?)),
            error = run.output.failed() => return Err(error.into()),
            _ = refresh.tick(), if run.progress.is_shown() => {
                run.progress.show(run.stream.backlog());
                continue;
            }
            event = run.stream.try_next() => event,
        };
        match event {
            Ok(Some(event)) => run.handle(event, limit).await?,
            Ok(None) => break Ok(Exit::Done),
            Err(error) => break Err(error),
        }
    };
    run.finish(outcome).await
}

impl Run {
    async fn handle(&mut self, event: Event<Records>, limit: u64) -> Result<()> {
        match event {
            Event::Batch(batch) => {
                let rows = (limit - self.progress.records).min(batch.len() as u64);
                self.progress.records += rows;
                self.output
                    .write(if rows < batch.len() as u64 { batch.slice(0, rows as usize) } else { batch })
                    .await?;
            }
            Event::CheckpointDue => self.checkpoint().await?,
            Event::Switched(switch) => {
                self.progress.switched();
                tracing::info!("now reading {}", self.stream.source().sources()[switch.to()]);
            }
            _ => {}
        }
        Ok(())
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.output.flush().await?;
        if self.has_checkpoints {
            let number = self.stream.checkpoint().await?;
            tracing::debug!("saved checkpoint {number}");
        }
        Ok(())
    }

    /// What was delivered before an error in the input is checkpointed too, so that it does not come again.
    async fn finish(mut self, outcome: hybrid_source::Result<Exit>) -> Result<Exit> {
        let kind = outcome.as_ref().err().map(hybrid_source::Error::kind);
        self.has_checkpoints &= !matches!(kind, Some(ErrorKind::Fenced | ErrorKind::Checkpoint | ErrorKind::Bug));
        match (self.checkpoint().await, kind) {
            (Err(error), Some(_)) => tracing::warn!("no last checkpoint was saved: {error:#}"),
            (saved, _) => saved?,
        }
        if let skipped @ 1.. = self.stream.schema().skipped() {
            tracing::warn!("skipped {} bad records, as value.on_error allows", HumanCount(skipped));
        }
        let exit = outcome?;
        if self.has_checkpoints {
            tracing::info!("{} records written, and the checkpoint is saved", HumanCount(self.progress.records));
        }
        Ok(exit)
    }
}
