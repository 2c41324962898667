use std::num::NonZeroU64;
use std::str::FromStr;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Batch, Error, Executor, Result};

/// Unused time is kept for this long, so that late timers do not lower the rate.
const SLACK: Duration = Duration::from_millis(100);

/// A limit on a stream's average speed. Batches are handed on whole, and a rest follows each.
///
/// ```
/// use hybrid_source::Rate;
///
/// assert_eq!("20MB/s".parse::<Rate>()?, Rate::bytes_per_second(20_000_000)?);
/// assert_eq!("500 records/s".parse::<Rate>()?, Rate::records_per_second(500)?);
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    per_second: NonZeroU64,
    counts_bytes: bool,
}

impl Rate {
    /// Bytes as [`Batch::data_size`] counts them. Zero is an error.
    pub fn bytes_per_second(bytes: u64) -> Result<Self> {
        Self::new(bytes, true)
    }

    /// Records. Zero is an error.
    pub fn records_per_second(records: u64) -> Result<Self> {
        Self::new(records, false)
    }

    fn new(per_second: u64, counts_bytes: bool) -> Result<Self> {
        let per_second =
            NonZeroU64::new(per_second).ok_or_else(|| Error::config("a rate must be at least 1 a second"))?;
        Ok(Self { per_second, counts_bytes })
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let amount = text.trim().strip_suffix("/s")?.to_lowercase();
            if amount.ends_with('b') {
                return parse_size::parse_size(&amount).ok().map(Self::bytes_per_second);
            }
            let records: f64 = amount.trim_end_matches("records").trim().parse().ok()?;
            (records.is_finite() && records >= 0.0).then(|| Self::records_per_second(records as u64))
        };
        parse().unwrap_or_else(|| {
            Err(Error::config(format!("`{text}` is not a rate such as \"20MB/s\" or \"5000 records/s\"")))
        })
    }
}

pub(super) struct Throttle {
    rate: Option<Rate>,
    /// When all that was handed on will have been paid for.
    paid_until: Option<Duration>,
    rest: Option<BoxFuture<'static, ()>>,
}

impl Throttle {
    pub(super) fn new(rate: Option<Rate>) -> Self {
        Self { rate, paid_until: None, rest: None }
    }

    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.poll_unpin(cx));
            self.rest = None;
        }
        Poll::Ready(())
    }

    pub(super) fn charge(&mut self, batch: &impl Batch, executor: &Executor) {
        let Some(rate) = self.rate else { return };
        let (amount, now) = (if rate.counts_bytes { batch.data_size() } else { batch.len() }, executor.now());
        let from = self.paid_until.map_or(now, |paid| paid.max(now.saturating_sub(SLACK)));
        let until =
            *self.paid_until.insert(from + Duration::from_secs_f64(amount as f64 / rate.per_second.get() as f64));
        self.rest = (until > now).then(|| executor.sleep(until - now));
    }
}
