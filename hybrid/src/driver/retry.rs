use std::time::Duration;

use crate::host::{BackgroundCall, Callback};
use crate::{Error, ErrorKind, Executor, Result, SplitEnumerator};

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A failure this long after the previous one begins a new streak, even on a quiet source.
const RECOVERED_AFTER: Duration = Duration::from_secs(120);

/// Spaces out retries, and gives up on a streak of failures that lasts too long.
#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    patience: Duration,
    streak: Option<Streak>,
}

#[derive(Debug, Clone, Copy)]
struct Streak {
    began: Duration,
    last: Duration,
    delay: Duration,
}

impl Backoff {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, streak: None }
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
        if error.kind() != ErrorKind::Unavailable || now - streak.began >= self.patience {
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
