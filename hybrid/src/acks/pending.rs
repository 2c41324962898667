//! Which records have yet to be acknowledged, and which snapshots wait for them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::delivery::Ticket;
use crate::{Batch, Checkpoint};

const ACKED: u32 = u32::MAX;

pub(super) struct Pending<B> {
    batches: BTreeMap<u64, Open<B>>,
    next_batch: u64,
    /// Each covers the batches below its number.
    snapshots: VecDeque<(u64, Checkpoint)>,
    /// Records that were read and are not acknowledged.
    pub(super) records: usize,
}

struct Open<B> {
    batch: Arc<B>,
    /// For each record, the one attempt whose failure counts.
    attempts: Vec<u32>,
    left: usize,
}

impl<B: Batch> Pending<B> {
    pub(super) fn new() -> Self {
        Self { batches: BTreeMap::new(), next_batch: 0, snapshots: VecDeque::new(), records: 0 }
    }

    pub(super) fn add(&mut self, batch: B) -> Ticket {
        let (number, length) = (self.next_batch, batch.len());
        self.batches.insert(number, Open { batch: Arc::new(batch), attempts: vec![1; length], left: length });
        self.next_batch += 1;
        self.records += length;
        Ticket { batch: number, rows: 0..length, attempt: 1 }
    }

    pub(super) fn batch(&self, ticket: &Ticket) -> Option<&Arc<B>> {
        self.batches.get(&ticket.batch).map(|open| &open.batch)
    }

    pub(super) fn ack(&mut self, ticket: &Ticket) {
        let Some(open) = self.batches.get_mut(&ticket.batch) else { return };
        let acked = open.attempts[ticket.rows.clone()].iter_mut().map(|attempt| std::mem::replace(attempt, ACKED));
        let newly = acked.filter(|&before| before != ACKED).count();
        open.left -= newly;
        self.records -= newly;
        if open.left == 0 {
            self.batches.remove(&ticket.batch);
        }
    }

    /// Takes from the ticket its first run of records that are still at its attempt.
    pub(super) fn next_run(&self, ticket: &mut Ticket) -> Option<Ticket> {
        let attempts = &self.batches.get(&ticket.batch)?.attempts;
        let is_current = |row: &usize| attempts[*row] == ticket.attempt;
        let start = ticket.rows.clone().find(is_current)?;
        let end = (start..ticket.rows.end).find(|row| !is_current(row)).unwrap_or(ticket.rows.end);
        ticket.rows.start = end;
        Some(Ticket { rows: start..end, ..*ticket })
    }

    /// Moves a run on to its next attempt, so that a second failure of this one means nothing.
    pub(super) fn advance(&mut self, run: Ticket) -> Ticket {
        let attempt = (run.attempt + 1).min(ACKED - 1);
        if let Some(open) = self.batches.get_mut(&run.batch) {
            open.attempts[run.rows.clone()].fill(attempt);
        }
        Ticket { attempt, ..run }
    }

    /// A snapshot that would come due together with the next is dropped, so one stuck record does not pile them up.
    pub(super) fn add_snapshot(&mut self, snapshot: Checkpoint) {
        self.snapshots.push_back((self.next_batch, snapshot));
        let mut following = self.snapshots.iter().skip(1).map(|(end, _)| *end).collect::<Vec<_>>().into_iter();
        let batches = &self.batches;
        self.snapshots
            .retain(|(end, _)| following.next().is_none_or(|next| batches.range(*end..next).next().is_some()));
    }

    /// The newest snapshot before which every record is acknowledged.
    pub(super) fn take_due_snapshot(&mut self) -> Option<Checkpoint> {
        let oldest_open = self.batches.keys().next().copied().unwrap_or(self.next_batch);
        let due = self.snapshots.iter().take_while(|(end, _)| *end <= oldest_open).count();
        self.snapshots.drain(..due).next_back().map(|(_, snapshot)| snapshot)
    }
}
