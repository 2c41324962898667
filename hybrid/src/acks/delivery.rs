use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use futures::channel::mpsc::UnboundedSender;

/// One offer of some records.
#[derive(Debug, Clone)]
pub(super) struct Ticket {
    pub(super) batch: u64,
    pub(super) rows: Range<usize>,
    pub(super) attempt: u32,
}

pub(super) type Reply = (Ticket, Result<(), Arc<str>>);

/// Some records of a batch, which wait for an answer. It may be sent to any thread, and dropping it fails it.
#[derive(Debug)]
#[must_use = "a delivery that is dropped has failed"]
pub struct Delivery<B> {
    pub(super) batch: Arc<B>,
    pub(super) ticket: Ticket,
    pub(super) last_failure: Option<Arc<str>>,
    pub(super) replies: UnboundedSender<Reply>,
}

impl<B> Delivery<B> {
    /// The whole batch. Only its [`rows`](Self::rows) belong to this delivery.
    pub fn batch(&self) -> &B {
        &self.batch
    }

    /// Which of the batch's records to work on.
    pub fn rows(&self) -> Range<usize> {
        self.ticket.rows.clone()
    }

    /// How often these records have been offered in this run, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.ticket.attempt
    }

    /// Why the attempt before this one failed.
    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// One delivery for each record, to be answered apart.
    pub fn into_records(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let row = self.ticket.rows.next()?;
            Some(Self {
                batch: self.batch.clone(),
                ticket: Ticket { rows: row..row + 1, ..self.ticket },
                last_failure: self.last_failure.clone(),
                replies: self.replies.clone(),
            })
        })
    }

    /// The work is done and durable. This counts even after the timeout.
    pub fn ack(mut self) {
        self.reply(Ok(()));
    }

    /// The work failed, so the records are offered again.
    pub fn fail(mut self, reason: impl Display) {
        self.reply(Err(reason.to_string().into()));
    }

    fn reply(&mut self, outcome: Result<(), Arc<str>>) {
        let ticket = Ticket { rows: std::mem::take(&mut self.ticket.rows), ..self.ticket };
        // If the stream is gone, the next run offers them again.
        let _ = self.replies.unbounded_send((ticket, outcome));
    }
}

impl<B> Drop for Delivery<B> {
    fn drop(&mut self) {
        if !self.ticket.rows.is_empty() {
            self.reply(Err("it was dropped without an answer".into()));
        }
    }
}
