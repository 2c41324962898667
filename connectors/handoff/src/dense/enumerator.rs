use hybrid_source::{EnumeratorContext, Executor, OwnerEnumerator, ReaderId, Result, Split, SplitEnumerator, SplitId};
use hybrid_source_records::TopicPartition;

use super::{DenseLog, DenseSource, DenseSplit, DenseState, Stop};
use crate::LiveLog;

/// Deals a [`DenseSource`]'s partitions to the readers, and looks for new ones if it has no stop.
pub struct DenseEnumerator<L> {
    source: DenseSource<L>,
    executor: Executor,
    state: DenseState,
    owners: OwnerEnumerator<DenseSplit>,
}

impl<L: DenseLog> DenseEnumerator<L> {
    pub(super) fn new(source: DenseSource<L>, executor: Executor, state: DenseState) -> Self {
        Self { source, executor, state, owners: OwnerEnumerator::restore() }
    }

    /// A new partition starts at 0, so that it is a gap if its first records have expired unseen.
    fn discover(&mut self, partitions: Vec<TopicPartition>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        for partition in partitions {
            if !self.state.known.contains(&partition) {
                self.state.add(DenseSplit::new(partition, 0, None));
            }
        }
        self.owners.deal(std::mem::take(&mut self.state.waiting), context);
        Ok(())
    }
}

impl<L: DenseLog> SplitEnumerator for DenseEnumerator<L> {
    type Split = DenseSplit;
    type State = DenseState;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.owners.deal(std::mem::take(&mut self.state.waiting), context);
        if self.source.stop == Stop::Never {
            let (log, executor) = (self.source.log.clone(), self.executor.clone());
            let list = move || {
                let log = log.clone();
                executor.spawn_blocking(move || log.partitions())
            };
            context.call_async(list.clone(), Self::discover);
            context.call_periodically(self.source.discover, list, Self::discover);
        }
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.source.stop != Stop::Never {
            context.signal_no_more_splits(reader);
        }
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<DenseSplit>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.owners.deal(splits, context);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: DenseSplit, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.state.finished.retain(|earlier| earlier.partition != split.partition);
        self.state.finished.push(split);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.state.waiting.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<DenseState> {
        Ok(self.state.clone())
    }
}
