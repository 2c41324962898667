use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{
    Backlog, Encoded, EnumeratorContext, Outlook, ReaderId, Result, Split, SplitEnumerator, SplitId, Unread, Versioned,
};

/// Gives each reader that asks the next split of a fixed list. It suits splits that end, such as files.
#[derive(Debug)]
pub struct QueueEnumerator<S> {
    queue: VecDeque<S>,
}

/// The splits that a [`QueueEnumerator`] has not yet assigned.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct QueueState(Vec<Encoded>);

impl Versioned for QueueState {
    const KIND: &'static str = "split-queue";
}

impl<S: Split> QueueEnumerator<S> {
    /// Assigns `splits` in this order.
    pub fn new(splits: impl IntoIterator<Item = S>) -> Self {
        Self { queue: splits.into_iter().collect() }
    }

    /// Goes on from a checkpoint.
    pub fn restore(state: QueueState) -> Result<Self> {
        Ok(Self { queue: state.0.iter().map(Encoded::decode).collect::<Result<_, _>>()? })
    }

    /// The splits that wait, next first.
    pub fn splits(&self) -> impl Iterator<Item = &S> {
        self.queue.iter()
    }

    /// Adds splits at the end.
    pub fn extend(&mut self, splits: impl IntoIterator<Item = S>) {
        self.queue.extend(splits);
    }

    /// Adds splits at the front, keeping their order.
    pub fn put_back(&mut self, splits: Vec<S>) {
        splits.into_iter().rev().for_each(|split| self.queue.push_front(split));
    }

    /// Takes the next split.
    pub fn pop(&mut self) -> Option<S> {
        self.queue.pop_front()
    }

    /// Answers a request with the next split, or says that there are no more.
    pub fn serve<E: SplitEnumerator<Split = S>>(&mut self, reader: ReaderId, context: &mut EnumeratorContext<E>) {
        match self.queue.pop_front() {
            Some(split) => context.assign(reader, [split]),
            None => context.signal_no_more_splits(reader),
        }
    }
}

impl<S: Split> SplitEnumerator for QueueEnumerator<S> {
    type Split = S;
    type State = QueueState;

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.serve(reader, context);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<S>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.put_back(splits);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.queue.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<QueueState> {
        Ok(QueueState(self.queue.iter().map(Encoded::new).collect::<Result<_, _>>()?))
    }

    fn backlog(&self) -> Backlog {
        self.queue.iter().map(Split::backlog).sum()
    }

    fn outlook(&self) -> Outlook {
        Outlook::new(if self.queue.is_empty() { Unread::Nothing } else { Unread::Unknown }, Unread::Nothing)
    }
}
