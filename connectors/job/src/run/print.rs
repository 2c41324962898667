//! A run to output that is flushed before each checkpoint.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hybrid_source::{Batch, Error, ErrorKind, Event, Result, Source, SourceStream, SourceStreamBuilder};

use super::Status;

const REFRESH: Duration = Duration::from_millis(200);

/// Where records go at least once, such as standard output.
pub trait Output<B: Batch> {
    /// Whether it takes more while a checkpoint is being saved. That suits a large state, and repeats more after a crash.
    const GOES_ON_WHILE_SAVING: bool = false;

    /// Takes a batch. It may work on it in the background until the next flush.
    fn write(&mut self, batch: B) -> impl Future<Output = Result<()>>;

    /// Completes once all that was written is safely out.
    fn flush(&mut self) -> impl Future<Output = Result<()>>;

    /// Whether it wants no more, which ends the run.
    fn is_full(&self) -> bool {
        false
    }

    /// Completes if work in the background has failed. It must be safe to drop.
    fn failed(&mut self) -> impl Future<Output = Error> {
        std::future::pending()
    }

    /// It is called a few times a second.
    fn refresh(&mut self) -> Result<()> {
        Ok(())
    }

    /// It is called after the last flush.
    fn close(self) -> Result<()>
    where
        Self: Sized,
    {
        Ok(())
    }
}

struct Printer<S: Source, O> {
    stream: SourceStream<S>,
    output: O,
    status: Status,
    has_checkpoints: bool,
    saves: FuturesOrdered<BoxFuture<'static, Result<()>>>,
}

pub(super) async fn run<S: Source, T, O: Output<S::Batch>>(
    builder: SourceStreamBuilder<S>,
    status: Status,
    open: impl FnOnce() -> Result<O>,
    stop: impl Future<Output = T>,
) -> Result<Option<T>> {
    let (has_checkpoints, mut stop) = (builder.has_checkpoints(), pin!(stop));
    let stream = tokio::select! {
        stream = builder.start() => stream?,
        stopped = &mut stop => return Ok(Some(stopped)),
    };
    if has_checkpoints {
        status.lock().started(&stream.light_snapshot()?, stream.schema());
    } else {
        status.lock().started(&Default::default(), stream.schema());
    }
    let mut printer = Printer { stream, output: open()?, status, has_checkpoints, saves: FuturesOrdered::new() };
    let mut refresh = tokio::time::interval(REFRESH);
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    // After a failure of the output, no checkpoint may count what it was given.
    let outcome = loop {
        if printer.output.is_full() {
            break Ok(None);
        }
        tokio::select! {
            biased;
            stopped = &mut stop => break Ok(Some(stopped)),
            error = printer.output.failed() => return Err(error),
            Some(saved) = printer.saves.next() => saved?,
            _ = refresh.tick() => printer.refresh()?,
            event = printer.stream.try_next() => match event {
                Ok(Some(event)) => printer.handle(event).await?,
                Ok(None) => break Ok(None),
                Err(error) => break Err(error),
            },
        }
    };
    printer.finish(outcome).await
}

impl<S: Source, O: Output<S::Batch>> Printer<S, O> {
    fn refresh(&mut self) -> Result<()> {
        self.status.lock().report(self.stream.backlog());
        self.status.lock().split_backlogs = self.stream.split_backlogs();
        self.output.refresh()
    }

    async fn handle(&mut self, event: Event<S::Batch>) -> Result<()> {
        match event {
            Event::Batch(batch) => {
                self.status.lock().written(batch.len(), batch.data_size());
                self.status.lock().late = self.stream.late_records();
                self.output.write(batch).await?;
            }
            Event::CheckpointDue if O::GOES_ON_WHILE_SAVING => self.begin_checkpoint().await?,
            Event::CheckpointDue => self.checkpoint().await?,
            Event::Switched(switch) => self.status.lock().switched(&switch),
            Event::Watermark(time) => self.status.lock().watermark = Some(time),
            _ => {}
        }
        Ok(())
    }

    async fn begin_checkpoint(&mut self) -> Result<()> {
        let began = Instant::now();
        self.output.flush().await?;
        if self.has_checkpoints {
            let (save, status) = (self.stream.checkpoint(), self.status.clone());
            let noted = async move {
                let number = save.await?;
                status.lock().checkpointed(began.elapsed());
                tracing::debug!("saved checkpoint {number}");
                Ok(())
            };
            self.saves.push_back(noted.boxed());
        }
        Ok(())
    }

    async fn checkpoint(&mut self) -> Result<()> {
        self.begin_checkpoint().await?;
        while self.saves.try_next().await?.is_some() {}
        Ok(())
    }

    /// What was delivered before an error in the input is checkpointed too, so that it does not come again.
    async fn finish<T>(mut self, outcome: Result<T>) -> Result<T> {
        let kind = outcome.as_ref().err().map(Error::kind);
        self.has_checkpoints &= !matches!(kind, Some(ErrorKind::Fenced | ErrorKind::Checkpoint | ErrorKind::Bug));
        match (self.checkpoint().await, kind) {
            (Err(error), Some(_)) => tracing::warn!("no last checkpoint was saved: {}", error.message()),
            (saved, _) => saved?,
        }
        self.output.close()?;
        let stopped = outcome?;
        // A checkpoint only warns if the group is not committed, and whoever takes over depends on this one.
        self.stream.notify_committed(self.stream.light_snapshot()?).await?;
        Ok(stopped)
    }
}
