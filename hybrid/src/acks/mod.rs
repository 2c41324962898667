//! At-least-once delivery, for work that completes out of order.

mod delivery;
mod pending;

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub use delivery::Delivery;
use delivery::{Reply, Ticket};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};
use pending::Pending;

use crate::driver::Save;
use crate::{Error, Event, Result, Source, SourceStream};

type Handler<B> = Box<dyn FnMut(Delivery<B>) + Send>;

/// A [`Stream`] of [`Delivery`]s. At each checkpoint interval it notes the position, and it saves
/// that once every record before it is acknowledged. After a crash, later records come again.
///
/// It does all its work while it is polled. It ends when the source has ended, every record is
/// acknowledged and the position is saved, or after its first error. `next()` is cancel-safe.
///
/// ```
/// use futures::TryStreamExt;
/// use hybrid_source::{Result, Source};
///
/// async fn send_all(source: impl Source<Batch = Vec<String>>) -> Result<()> {
///     let mut deliveries = source.stream().checkpoints("state").start().await?.with_acks().max_pending(100);
///     while let Some(delivery) = deliveries.try_next().await? {
///         for record in delivery.into_records() {
///             tokio::spawn(async move {
///                 println!("{}", record.batch()[record.rows().start]);
///                 record.ack();
///             });
///         }
///     }
///     Ok(())
/// }
/// ```
#[must_use = "a stream reads nothing until it is polled"]
pub struct AckStream<S: Source> {
    stream: SourceStream<S>,
    max_pending: usize,
    timeout: Duration,
    retries: u32,
    delays: (Duration, Duration),
    give_up: Option<Handler<S::Batch>>,

    pending: Pending<S::Batch>,
    /// What the limit holds back of the newest batch.
    unoffered: Option<Ticket>,
    deadlines: VecDeque<(Duration, Ticket)>,
    /// By when they are due, and then in order of their records.
    waiting: BTreeMap<(Duration, u64, usize), (Ticket, Arc<str>)>,
    replies: (UnboundedSender<Reply>, UnboundedReceiver<Reply>),
    alarm: Option<(Duration, BoxFuture<'static, ()>)>,
    save: Option<Save>,
    is_reading: bool,
    /// An error in the input waits until the records before it are done.
    input_error: Option<Error>,
    is_over: bool,
}

impl<S: Source> AckStream<S> {
    pub(crate) fn new(stream: SourceStream<S>) -> Self {
        Self {
            stream,
            max_pending: 10_000,
            timeout: Duration::from_secs(30),
            retries: 5,
            delays: (Duration::from_millis(100), Duration::from_secs(10)),
            give_up: None,
            pending: Pending::new(),
            unoffered: None,
            deadlines: VecDeque::new(),
            waiting: BTreeMap::new(),
            replies: unbounded(),
            alarm: None,
            save: None,
            is_reading: true,
            input_error: None,
            is_over: false,
        }
    }

    /// How many records may be offered and not yet acknowledged: at least 1, and 10,000 by default.
    /// Retries are never held back.
    pub fn max_pending(mut self, records: usize) -> Self {
        self.max_pending = records.max(1);
        self
    }

    /// How long a delivery may go unanswered before it has failed. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How often a failed record is offered again. The default is 5.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// The wait before a retry doubles from `first` up to `longest`. The defaults are 100 ms and 10 seconds.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.delays = (first, longest);
        self
    }

    /// Takes the records that have failed their last retry, such as to keep them elsewhere. The job
    /// goes on if the handler acknowledges them within the timeout. Otherwise, and with no handler,
    /// the stream ends with an error, and the next run offers them again.
    pub fn on_give_up(mut self, handler: impl FnMut(Delivery<S::Batch>) + Send + 'static) -> Self {
        self.give_up = Some(Box::new(handler));
        self
    }

    /// Reads no more. Keep polling: the stream ends once what it has read is acknowledged and saved.
    pub fn stop_reading(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_reading) {
            self.pending.add_snapshot(self.stream.light_snapshot()?);
        }
        Ok(())
    }

    /// The stream that it reads, for its schema and backlog.
    pub fn get_ref(&self) -> &SourceStream<S> {
        &self.stream
    }

    fn fail(&mut self, mut ticket: Ticket, reason: &Arc<str>, now: Duration) -> Result<()> {
        while let Some(run) = self.pending.next_run(&mut ticket) {
            let failures = run.attempt;
            if failures > self.retries.saturating_add(u32::from(self.give_up.is_some())) {
                let message =
                    format!("gave up on {} of the records after {failures} attempts: {reason}", run.rows.len());
                return Err(
                    Error::failed(message).with_help("mend the cause, or acknowledge such records in `on_give_up`")
                );
            }
            let (first, longest) = self.delays;
            let delay = match failures > self.retries {
                true => Duration::ZERO,
                false => first.saturating_mul(2u32.saturating_pow(failures - 1)).min(longest),
            };
            let place = (now.saturating_add(delay), run.batch, run.rows.start);
            self.waiting.insert(place, (self.pending.advance(run), reason.clone()));
        }
        Ok(())
    }

    fn offer(&mut self, ticket: Ticket, last_failure: Option<Arc<str>>, now: Duration) -> Option<Delivery<S::Batch>> {
        let batch = self.pending.batch(&ticket)?.clone();
        self.deadlines.push_back((now.saturating_add(self.timeout), ticket.clone()));
        Some(Delivery { batch, ticket, last_failure, replies: self.replies.0.clone() })
    }

    fn take_answers(&mut self, cx: &mut Context<'_>, now: Duration) -> Result<()> {
        while let Poll::Ready(Some((ticket, outcome))) = self.replies.1.poll_next_unpin(cx) {
            match outcome {
                Ok(()) => self.pending.ack(&ticket),
                Err(reason) => self.fail(ticket, &reason, now)?,
            }
        }
        while let Some((_, ticket)) =
            self.deadlines.pop_front_if(|(due, ticket)| *due <= now || self.pending.batch(ticket).is_none())
        {
            if self.pending.batch(&ticket).is_some() {
                self.fail(ticket, &format!("there was no answer in {:?}", self.timeout).into(), now)?;
            }
        }
        Ok(())
    }

    fn next_retry(&mut self, now: Duration) -> Option<Delivery<S::Batch>> {
        loop {
            let ((due, ..), (mut ticket, reason)) =
                self.waiting.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
            // A late ack may have taken some of them, or all.
            let Some(run) = self.pending.next_run(&mut ticket) else { continue };
            if !ticket.rows.is_empty() {
                self.waiting.insert((due, ticket.batch, ticket.rows.start), (ticket, reason.clone()));
            }
            let delivery = self.offer(run, Some(reason), now)?;
            match &mut self.give_up {
                Some(handler) if delivery.attempt() - 1 > self.retries => handler(delivery),
                _ => return Some(delivery),
            }
        }
    }

    fn room(&self) -> usize {
        let held_back = self.unoffered.as_ref().map_or(0, |ticket| ticket.rows.len());
        self.max_pending.saturating_sub(self.pending.records - held_back)
    }

    fn next_fresh(&mut self, now: Duration) -> Option<Delivery<S::Batch>> {
        let room = self.room();
        let rest = self.unoffered.take_if(|_| room > 0)?;
        let end = rest.rows.start + room.min(rest.rows.len());
        self.unoffered = (end < rest.rows.end).then_some(Ticket { rows: end..rest.rows.end, ..rest });
        self.offer(Ticket { rows: rest.rows.start..end, ..rest }, None, now)
    }

    /// One save at a time, so that a slow store gets only the newest position.
    fn poll_saved(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            if let Some(save) = &mut self.save {
                let saved = ready!(save.poll_unpin(cx));
                self.save = None;
                saved?;
            }
            match self.pending.take_due_snapshot().filter(|_| self.stream.has_store()) {
                Some(snapshot) => self.save = Some(self.stream.save(move || Ok(snapshot))?),
                None => return Poll::Ready(Ok(())),
            }
        }
    }

    fn poll_alarm(&mut self, cx: &mut Context<'_>, now: Duration) {
        let times =
            self.deadlines.front().map(|(due, _)| *due).into_iter().chain(self.waiting.keys().next().map(|key| key.0));
        let Some(due) = times.min() else { return self.alarm = None };
        self.alarm.take_if(|(set_for, _)| *set_for != due);
        let (_, sleep) = self.alarm.get_or_insert_with(|| (due, self.stream.executor().sleep(due.saturating_sub(now))));
        if sleep.poll_unpin(cx).is_ready() {
            self.alarm = None;
            cx.waker().wake_by_ref();
        }
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Delivery<S::Batch>>>> {
        let now = self.stream.executor().now();
        self.take_answers(cx, now)?;
        let saved = self.poll_saved(cx)?;
        if let Some(delivery) = self.next_retry(now).or_else(|| self.next_fresh(now)) {
            return Poll::Ready(Ok(Some(delivery)));
        }
        if !self.is_reading && self.pending.records == 0 {
            return saved.map(|()| self.input_error.take().map_or(Ok(None), Err));
        }
        self.poll_alarm(cx, now);
        if !self.is_reading || self.room() == 0 {
            return Poll::Pending;
        }
        match ready!(self.stream.poll_next_unpin(cx)) {
            Some(Ok(Event::Batch(batch))) => {
                self.unoffered = Some(self.pending.add(batch));
                return Poll::Ready(Ok(self.next_fresh(now)));
            }
            Some(Ok(Event::CheckpointDue)) => self.pending.add_snapshot(self.stream.light_snapshot()?),
            Some(Ok(Event::Switched(_) | Event::Watermark(_))) => {}
            Some(Err(error)) => {
                self.stop_reading().map_err(|_| error.clone())?;
                self.input_error = Some(error);
            }
            None => self.is_reading = false,
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<S: Source> Stream for AckStream<S> {
    type Item = Result<Delivery<S::Batch>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_over {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_delivery(cx)).transpose();
        self.is_over = !matches!(item, Some(Ok(_)));
        Poll::Ready(item)
    }
}
