//! Runs a job to standard output. That is flushed before each checkpoint, so a crash can only repeat.

use std::time::Instant;

use anyhow::Result;
use futures::TryStreamExt;
use hybrid_source::{Batch, ErrorKind, Event, HybridSource, SourceStream};
use hybrid_source_connectors::Records;
use indicatif::HumanCount;

use crate::output::Output;
use crate::progress::REFRESH;
use crate::status::SharedStatus;
use hybrid_source_cli::exit::Exit;

pub(crate) struct Printer {
    pub(crate) stream: SourceStream<HybridSource<Records>>,
    pub(crate) output: Output,
    pub(crate) status: SharedStatus,
    pub(crate) has_checkpoints: bool,
    /// How many more records to print.
    pub(crate) left: u64,
}

impl Printer {
    pub(crate) async fn run(mut self, mut stop: impl Future<Output = Exit> + Unpin) -> Result<Exit> {
        self.status.lock().started(&self.stream.snapshot()?, self.stream.schema());
        let mut refresh = tokio::time::interval(REFRESH);
        refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let outcome = loop {
            if self.left == 0 {
                break Ok(Exit::Done);
            }
            let event = tokio::select! {
                biased;
                exit = &mut stop => break Ok(exit),
                error = self.output.failed() => return Err(error.into()),
                _ = refresh.tick() => {
                    self.status.lock().report(self.stream.backlog());
                    self.status.lock().split_backlogs = self.stream.split_backlogs();
                    continue;
                }
                event = self.stream.try_next() => event,
            };
            match event {
                Ok(Some(event)) => self.handle(event).await?,
                Ok(None) => break Ok(Exit::Done),
                Err(error) => break Err(error),
            }
        };
        self.finish(outcome).await
    }

    async fn handle(&mut self, event: Event<Records>) -> Result<()> {
        match event {
            Event::Batch(batch) => {
                let batch = if self.left < batch.len() as u64 { batch.slice(0, self.left as usize) } else { batch };
                self.left -= batch.len() as u64;
                self.status.lock().written(batch.len(), batch.data_size());
                self.status.lock().late_records = self.stream.late_records();
                self.output.write(batch).await?;
            }
            Event::CheckpointDue => self.checkpoint().await?,
            Event::Switched(switch) => self.status.lock().switched(switch),
            Event::Watermark(time) => self.status.lock().watermark = Some(time),
            _ => {}
        }
        Ok(())
    }

    async fn checkpoint(&mut self) -> Result<()> {
        let began = Instant::now();
        self.output.flush().await?;
        if self.has_checkpoints {
            let number = self.stream.checkpoint().await?;
            self.status.lock().checkpointed(began.elapsed());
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
        crate::run::report_skipped(self.stream.schema().skipped());
        crate::run::report_late(self.stream.late_records());
        let exit = outcome?;
        // A checkpoint only warns if the group is not committed, and whoever takes over depends on this one.
        self.stream.notify_committed(self.stream.snapshot()?).await?;
        if self.has_checkpoints {
            tracing::info!(
                "{} records written, and the checkpoint is saved",
                HumanCount(self.status.lock().progress.records)
            );
        }
        Ok(exit)
    }
}
