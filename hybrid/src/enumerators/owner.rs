use std::collections::BTreeMap;

use crate::{EnumeratorContext, ReaderId, Result, Split, SplitEnumerator, SplitId};

/// Deals all splits to the readers at once, and gives each back to the same reader after a
/// failure. It suits splits that may never end, such as partitions.
///
/// Its state is `()`, because the readers hold every split.
#[derive(Debug)]
pub struct OwnerEnumerator<S> {
    undealt: Vec<S>,
    owners: BTreeMap<SplitId, ReaderId>,
}

impl<S: Split> OwnerEnumerator<S> {
    /// Deals `splits` when it starts.
    pub fn new(splits: impl IntoIterator<Item = S>) -> Self {
        Self { undealt: splits.into_iter().collect(), owners: BTreeMap::new() }
    }

    /// Goes on from a checkpoint, whose splits are handed back to it.
    pub fn restore() -> Self {
        Self::new([])
    }

    /// Assigns each split to its owner. New splits go to the readers in turn.
    pub fn deal<E: SplitEnumerator<Split = S>>(&mut self, splits: Vec<S>, context: &mut EnumeratorContext<E>) {
        let mut hands: BTreeMap<ReaderId, Vec<S>> = BTreeMap::new();
        for split in splits {
            let next = ReaderId(self.owners.len() % context.parallelism());
            let owner = *self.owners.entry(split.id()).or_insert(next);
            hands.entry(owner).or_default().push(split);
        }
        hands.into_iter().for_each(|(reader, hand)| context.assign(reader, hand));
    }
}

impl<S: Split> SplitEnumerator for OwnerEnumerator<S> {
    type Split = S;
    type State = ();

    fn start(&mut self, context: &mut EnumeratorContext<Self>) -> Result<()> {
        let splits = std::mem::take(&mut self.undealt);
        self.deal(splits, context);
        Ok(())
    }

    fn add_reader(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        context.signal_no_more_splits(reader);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<S>, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.deal(splits, context);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.undealt.iter().map(Split::id).collect()
    }

    fn snapshot(&self) -> Result<()> {
        Ok(())
    }
}
