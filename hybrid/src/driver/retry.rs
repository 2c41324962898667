use std::sync::Arc;
use std::time::Duration;

use hybrid_source_state::CheckpointWriter;

use crate::host::{BackgroundCall, Callback};
use crate::{Checkpoint, Error, ErrorKind, Executor, Result, SplitEnumerator, StateError};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A failure this long after the previous one begins a new streak, even on a quiet source.
const RECOVERED_AFTER: Duration = Duration::from_secs(120);

pub(crate) type FailureObserver = Arc<dyn Fn(&Error, Option<Duration>) + Send + Sync>;

/// Spaces out retries, and gives up on a streak of failures that lasts too long.
#[derive(Clone)]
pub(crate) struct Backoff {
    patience: Duration,
    observer: Option<FailureObserver>,
    streak: Option<Streak>,
}

#[derive(Debug, Clone, Copy)]
struct Streak {
    began: Duration,
    last: Duration,
    delay: Duration,
}

impl Backoff {
    pub(crate) fn new(patience: Duration, observer: Option<FailureObserver>) -> Self {
        Self { patience, observer, streak: None }
    }

    pub(crate) fn reset(&mut self) {
        self.streak = None;
    }

    /// How long to wait before the next try, or the error if there is to be none.
    pub(crate) fn after(&mut self, error: Error, now: Duration) -> Result<Duration> {
        let streak = match self.streak {
            Some(streak) if now - streak.last < RECOVERED_AFTER => {
                Streak { last: now, delay: LONGEST_DELAY.min(streak.delay * 2), ..streak }
            }
            _ => Streak { began: now, last: now, delay: FIRST_DELAY },
        };
        let is_retried = error.kind() == ErrorKind::Unavailable && now - streak.began < self.patience;
        if let Some(observer) = &self.observer {
            observer(&error, is_retried.then_some(streak.delay));
        }
        if !is_retried {
            return Err(error);
        }
        tracing::warn!("{}; trying again in {:?}", error.message(), streak.delay);
        self.streak = Some(streak);
        Ok(streak.delay)
    }
}

pub(super) async fn until_done<E: SplitEnumerator>(
    call: BackgroundCall<E>,
    executor: Executor,
    mut backoff: Backoff,
) -> Result<Callback<E>> {
    let mut delay = call.delay();
    loop {
        if !delay.is_zero() {
            executor.sleep(delay).await;
        }
        match call.attempt().await {
            Ok(callback) => return Ok(callback),
            Err(error) => delay = backoff.after(error, executor.now())?,
        }
    }
}

/// A save that failed tries the same number again, so repeating it is safe.
pub(crate) async fn save_patiently(
    writer: &mut CheckpointWriter,
    checkpoint: &Checkpoint,
    executor: &Executor,
    mut backoff: Backoff,
) -> Result<u64> {
    loop {
        match writer.save(checkpoint).await {
            Err(error @ StateError::Store { may_pass: true, .. }) => {
                let delay = backoff.after(Error::unavailable(&error), executor.now()).map_err(|_| error)?;
                executor.sleep(delay).await;
            }
            saved => return Ok(saved?),
        }
    }
}
