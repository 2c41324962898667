use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use crate::{Batch, Error, Result};

/// A record with an event time. A `Vec` of them is a [`TimedBatch`].
pub trait Timed {
    /// Milliseconds since 1970.
    fn event_time(&self) -> i64;
}

/// A batch whose records have event times.
pub trait TimedBatch: Batch {
    /// Milliseconds since 1970, in the records' order. A record that needs no time may be left out.
    fn event_times(&self) -> Cow<'_, [i64]>;

    /// Tells the sources, through their schema, that a record without a time is bad input.
    fn require_times(_schema: &mut Self::Schema) {}
}

impl<T: Timed + Send + Sync + 'static> TimedBatch for Vec<T> {
    fn event_times(&self) -> Cow<'_, [i64]> {
        self.iter().map(Timed::event_time).collect()
    }
}

pub(super) type Generator<B> = Box<dyn FnMut(&B) -> Option<i64> + Send>;

/// How a stream makes its [watermark](crate::Event::Watermark): one for each split, and the least
/// of them for the stream, held back by history that is still unread.
///
/// ```
/// use std::time::Duration;
/// use hybrid_source::{Result, Source, SourceStream, TimedBatch, Watermarks};
///
/// async fn in_step<S: Source<Batch: TimedBatch>>(source: S) -> Result<SourceStream<S>> {
///     let watermarks = Watermarks::bounded_delay(Duration::from_secs(5))
///         .max_drift(Duration::from_secs(30))
///         .idle_after(Duration::from_secs(60));
///     source.stream().watermarks(watermarks).start().await
/// }
/// ```
#[must_use]
pub struct Watermarks<B: Batch> {
    pub(super) times: fn(&B) -> Cow<'_, [i64]>,
    pub(crate) require_times: fn(&mut B::Schema),
    pub(super) generator: Option<Arc<dyn Fn() -> Generator<B> + Send + Sync>>,
    pub(super) delay: i64,
    pub(super) max_drift: Option<i64>,
    pub(super) max_jump: Option<i64>,
    pub(crate) idle_after: Option<Duration>,
}

fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

impl<B: TimedBatch> Watermarks<B> {
    /// For splits in which no record is more than `delay` older than one before it.
    pub fn bounded_delay(delay: Duration) -> Self {
        Self {
            times: B::event_times,
            require_times: B::require_times,
            generator: None,
            delay: millis(delay),
            max_drift: None,
            max_jump: None,
            idle_after: None,
        }
    }

    /// `make` is called for each split in each run. Its result sees the split's batches, and gives
    /// the split's watermark when it knows one. `delay` is how far a record may be out of order at
    /// most, and applies only to history that has not been read.
    pub fn custom<G>(delay: Duration, make: impl Fn() -> G + Send + Sync + 'static) -> Self
    where
        G: FnMut(&B) -> Option<i64> + Send + 'static,
    {
        Self { generator: Some(Arc::new(move || Box::new(make()))), ..Self::bounded_delay(delay) }
    }
}

impl<B: Batch> Watermarks<B> {
    /// Pauses a split whose watermark is more than this ahead of the slowest. The default is never.
    pub fn max_drift(self, drift: Duration) -> Self {
        Self { max_drift: Some(millis(drift)), ..self }
    }

    /// Goes on without a split that has had nothing to give for this long. The default is to wait.
    pub fn idle_after(self, timeout: Duration) -> Self {
        Self { idle_after: Some(timeout), ..self }
    }

    /// A time more than this past its split's newest moves the watermark only if the next record
    /// is that far ahead too. The default is to believe every time.
    pub fn max_jump(self, jump: Duration) -> Self {
        Self { max_jump: Some(millis(jump)), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.idle_after.is_some_and(|timeout| timeout < Duration::from_millis(10)) {
            return Err(Error::config("`idle_after` must be at least 10ms"));
        }
        if self.max_jump.is_some() && self.generator.is_some() {
            return Err(Error::config("`max_jump` does not apply to custom watermarks"));
        }
        Ok(())
    }

    /// The watermark that a record of this time gives.
    pub(super) fn behind(&self, time: i64) -> i64 {
        // `i64::MAX` is kept for the stream's end.
        time.saturating_sub(self.delay).min(i64::MAX - 1)
    }
}

impl<B: Batch> Clone for Watermarks<B> {
    fn clone(&self) -> Self {
        Self { generator: self.generator.clone(), ..*self }
    }
}
