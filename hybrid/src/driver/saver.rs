//! Saves checkpoints in the background, in the order they were taken.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{BoxFuture, Shared};
use futures::lock::Mutex;
use futures::{FutureExt, future};
use hybrid_source_state::CheckpointWriter;

use super::retry::{Backoff, save_patiently};
use crate::{Checkpoint, Error, ErrorKind, Executor, Result, Source, StoredSource};

pub(crate) type Save = Shared<BoxFuture<'static, Result<u64>>>;

pub(super) struct Saver {
    writer: Arc<Mutex<CheckpointWriter>>,
    executor: Executor,
    backoff: Backoff,
    last: Save,
    /// Whether `last` has yet to be seen to end.
    watching: bool,
}

impl Saver {
    pub(super) fn new(writer: CheckpointWriter, executor: Executor, backoff: Backoff) -> Self {
        let last = future::ready(Ok(writer.last_number())).boxed().shared();
        Self { writer: Arc::new(Mutex::new(writer)), executor, backoff, last, watching: false }
    }

    /// Encoding is part of the save, so that a large state does not hold up the stream.
    pub(super) fn save(
        &mut self,
        source: Arc<impl Source>,
        encode: impl FnOnce() -> Result<Checkpoint> + Send + 'static,
    ) -> Save {
        let (previous, writer) = (self.last.clone(), self.writer.clone());
        let (executor, backoff) = (self.executor.clone(), self.backoff.clone());
        let task = self.executor.spawn(async move {
            match previous.await {
                Err(error) if error.kind() == ErrorKind::Fenced => Err(error),
                _ => {
                    let checkpoint = encode()?;
                    let number = save_patiently(&mut *writer.lock().await, &checkpoint, &executor, backoff).await?;
                    notify_or_warn(&*source, &checkpoint).await;
                    Ok(number)
                }
            }
        });
        self.last = task.uncancellable().boxed().shared();
        self.watching = true;
        self.last.clone()
    }

    /// The newest save's failure, in case its caller did not wait for it.
    pub(super) fn poll_failure(&mut self, cx: &mut Context<'_>) -> Poll<Option<Error>> {
        if !self.watching {
            return Poll::Ready(None);
        }
        let result = std::task::ready!(self.last.poll_unpin(cx));
        // A shared future cannot be cloned or polled once it has given its result.
        self.last = future::ready(result.clone()).boxed().shared();
        self.watching = false;
        Poll::Ready(result.err())
    }

    pub(super) fn last(&self) -> Save {
        self.last.clone()
    }
}

/// The job does not depend on it, and the next checkpoint tells the source again.
pub(crate) async fn notify_or_warn(source: &impl Source, checkpoint: &Checkpoint) {
    if let Err(error) = notify(source, checkpoint).await {
        tracing::warn!("{error}");
    }
}

pub(super) async fn notify(source: &impl Source, checkpoint: &Checkpoint) -> Result<()> {
    match StoredSource::of(checkpoint)? {
        Some(stored) => source.notify_committed(&stored).await,
        None => Ok(()),
    }
}
