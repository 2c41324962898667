use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{EnumeratorContext, Executor, OwnerEnumerator, ReaderId, Result, Split, SplitEnumerator, SplitId};

use crate::plan::{Ends, restop};
use crate::position::Stop;
use crate::split::End;
use crate::{KafkaSplit, KafkaState, Settings};

/// How often each leader is asked where its logs end.
const WATCH_EVERY: Duration = Duration::from_secs(2);

/// Gives each partition to one reader, and looks for new partitions.
pub struct KafkaEnumerator {
    settings: Arc<Settings>,
    executor: Executor,
    state: KafkaState,
    owners: OwnerEnumerator<KafkaSplit>,
    /// Replaces the stops of restored splits.
    new_ends: Option<Ends>,
}

impl KafkaEnumerator {
    pub(crate) fn new(settings: Arc<Settings>, executor: Executor, state: KafkaState, new_ends: Option<Ends>) -> Self {
        Self { settings, executor, state, owners: OwnerEnumerator::restore(), new_ends }
    }

    fn deal(&mut self, context: &mut EnumeratorContext<Self>) {
        self.owners.deal(std::mem::take(&mut self.state.waiting), context);
    }
}

impl SplitEnumerator for KafkaEnumerator {
    type Split = KafkaSplit;
    type State = KafkaState;

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.new_ends = None;
        self.deal(context);
        // Readers would wait for a dead broker in silence, and learn of no lag while they are held up.
        let (cluster, executor) = (self.settings.cluster.clone(), self.executor.clone());
        let watch = move || {
            let cluster = cluster.clone();
            executor.spawn_blocking(move || cluster.refresh_watched_ends())
        };
        context.call_periodically(WATCH_EVERY, watch, |_, (), _| Ok(()));

        let (cluster, executor) = (self.settings.cluster.clone(), self.executor.clone());
        let describe = move || {
            let cluster = cluster.clone();
            executor.spawn_blocking(move || cluster.describe())
        };
        context.call_periodically(self.settings.discover, describe, |this, mut described, context| {
            this.state.check_ids(&mut described, this.settings.drops_deleted_topics)?;
            if this.settings.stop == Stop::Never {
                this.state.discover(described, |_| End::Never);
                this.deal(context);
            }
            Ok(())
        });
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if self.settings.stop != Stop::Never {
            context.signal_no_more_splits(reader);
        }
        Ok(())
    }

    fn add_splits_back(&mut self, mut splits: Vec<KafkaSplit>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        if let Some(ends) = &self.new_ends {
            splits.iter_mut().for_each(|split| restop(split, ends));
        }
        self.owners.deal(splits, context);
        Ok(())
    }

    fn handle_finished_split(&mut self, split: KafkaSplit, _: &mut EnumeratorContext<Self>) -> Result<()> {
        match split.is_deleted {
            true => self.state.forget(split),
            false => self.state.finished.push(split),
        }
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.state.waiting.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<KafkaState> {
        Ok(self.state.clone())
    }
}
