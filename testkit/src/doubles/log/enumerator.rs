use std::collections::BTreeSet;
use std::time::Duration;

use hybrid_source::{
    Backlog, EnumeratorContext, Executor, Outlook, OwnerEnumerator, QueueEnumerator, QueueState, ReaderId, Result,
    SplitEnumerator, SplitId, Timed, Unread, Versioned,
};
use serde::{Deserialize, Serialize};

use super::{LogRecord, LogRequest, LogSource, LogSplit, Positions};

const DISCOVERY_PERIOD: Duration = Duration::from_millis(500);

/// The enumerator of a [`LogSource`].
pub struct LogEnumerator {
    source: LogSource,
    executor: Executor,
    start: Positions,
    listed: Option<usize>,
    queue: QueueEnumerator<LogSplit>,
    owners: OwnerEnumerator<LogSplit>,
    /// Readers that asked before the listing came.
    waiting: BTreeSet<ReaderId>,
}

/// What a [`LogEnumerator`] keeps in a checkpoint.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogState {
    pub(super) start: Positions,
    /// How many partitions have been made into splits.
    listed: Option<usize>,
    queue: QueueState,
}

impl Versioned for LogState {
    const KIND: &'static str = "memory-log";
}

impl LogState {
    pub(super) fn unassigned(&self) -> Result<Vec<LogSplit>> {
        Ok(QueueEnumerator::restore(self.queue.clone())?.splits().cloned().collect())
    }
}

type Context = EnumeratorContext<LogEnumerator>;

impl LogEnumerator {
    pub(super) fn new(source: LogSource, executor: Executor, start: Positions) -> Self {
        let (queue, owners) = (QueueEnumerator::new([]), OwnerEnumerator::new([]));
        Self { source, executor, start, listed: None, queue, owners, waiting: BTreeSet::new() }
    }

    pub(super) fn restore(source: LogSource, executor: Executor, state: LogState) -> Result<Self> {
        let queue = QueueEnumerator::restore(state.queue)?;
        Ok(Self { listed: state.listed, queue, ..Self::new(source, executor, state.start) })
    }

    /// Listings may overtake each other, so a later one can be shorter.
    fn take_listing(&mut self, ends: Vec<i64>, context: &mut Context) -> Result<()> {
        let known = self.listed.unwrap_or(0);
        self.listed = Some(known.max(ends.len()));
        let split = |(partition, end)| {
            let next = self.start.get(&partition).copied().unwrap_or(0);
            LogSplit::new(partition, next, self.source.bounded.then_some(next.max(end)))
        };
        let splits = ends.into_iter().enumerate().skip(known).map(split).collect();
        self.add_splits_back(splits, context)?;
        std::mem::take(&mut self.waiting).into_iter().for_each(|reader| self.queue.serve(reader, context));
        context.readers().try_for_each(|reader| self.add_reader(reader, context))
    }
}

impl SplitEnumerator for LogEnumerator {
    type Split = LogSplit;
    type State = LogState;

    fn start(&mut self, context: &mut Context) -> Result<()> {
        let (source, executor) = (self.source.clone(), self.executor.clone());
        let list = move || {
            let (LogSource { log, tier, .. }, executor) = (source.clone(), executor.clone());
            async move {
                let ends = log.ends(tier);
                executor.sleep(log.admit(LogRequest::List(tier))?).await;
                Ok(ends)
            }
        };
        if !self.source.bounded {
            context.call_periodically(DISCOVERY_PERIOD, list.clone(), Self::take_listing);
        }
        if self.listed.is_none() {
            context.call_async(list, Self::take_listing);
        }
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut Context) -> Result<()> {
        self.waiting.remove(&reader);
        if self.source.bounded && !self.source.queued && self.listed.is_some() {
            context.signal_no_more_splits(reader);
        }
        Ok(())
    }

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut Context) -> Result<()> {
        match (self.source.queued, self.listed) {
            (true, Some(_)) => self.queue.serve(reader, context),
            (true, None) => _ = self.waiting.insert(reader),
            (false, _) => {}
        }
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<LogSplit>, context: &mut Context) -> Result<()> {
        match self.source.queued {
            true => self.queue.put_back(splits),
            false => self.owners.deal(splits, context),
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.queue.pending_splits()
    }

    fn snapshot(&self) -> Result<LogState> {
        Ok(LogState { start: self.start.clone(), listed: self.listed, queue: self.queue.snapshot()? })
    }

    fn backlog(&self) -> Backlog {
        self.queue.backlog()
    }

    fn outlook(&self) -> Outlook {
        let time = |split: &LogSplit| LogRecord { partition: split.partition, offset: split.next }.event_time();
        Outlook::new(self.queue.splits().map(time).min().map_or(Unread::Nothing, Unread::From), Unread::Nothing)
    }
}
