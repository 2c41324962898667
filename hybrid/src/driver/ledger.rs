//! Proves that every unfinished split has exactly one owner, so that a faulty connector stops
//! the stream instead of losing or repeating records.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Error, ReaderId, Result, Split, SplitId};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    owners: BTreeMap<SplitId, ReaderId>,
}

pub(super) fn unfinished_ids<S: Split>(splits: &[S]) -> impl Iterator<Item = SplitId> {
    splits.iter().filter(|split| !split.is_finished()).map(Split::id)
}

fn broken(what: String) -> Error {
    Error::bug(format!("every unfinished split must have exactly one owner, but {what}"))
}

impl Ledger {
    pub(super) fn assign<S: Split>(&mut self, reader: ReaderId, splits: &[S]) -> Result<()> {
        unfinished_ids(splits).try_for_each(|id| match self.owners.insert(id.clone(), reader) {
            Some(owner) => Err(broken(format!("`{id}` was assigned to {reader} while {owner} held it"))),
            None => Ok(()),
        })
    }

    pub(super) fn owner(&self, id: &SplitId) -> Option<ReaderId> {
        self.owners.get(id).copied()
    }

    pub(super) fn owners(&self) -> &BTreeMap<SplitId, ReaderId> {
        &self.owners
    }

    pub(super) fn check_holds(&self, reader: ReaderId, id: &SplitId) -> Result<()> {
        match self.owners.get(id) == Some(&reader) {
            true => Ok(()),
            false => Err(broken(format!("{reader} reported on `{id}`, which it does not hold"))),
        }
    }

    pub(super) fn release(&mut self, reader: ReaderId, id: &SplitId) -> Result<()> {
        self.check_holds(reader, id)?;
        self.owners.remove(id);
        Ok(())
    }

    /// A reader's snapshot has each split that it holds, once, and no other.
    pub(super) fn check_snapshot<S: Split>(&self, reader: ReaderId, splits: &[S]) -> Result<()> {
        let mut seen = BTreeSet::new();
        for id in unfinished_ids(splits) {
            self.check_holds(reader, &id)?;
            if let Some(id) = seen.replace(id) {
                return Err(broken(format!("the snapshot of {reader} has `{id}` twice")));
            }
        }
        match self.owners.iter().find(|(id, owner)| **owner == reader && !seen.contains(id)) {
            Some((id, _)) => Err(broken(format!("the snapshot of {reader} lacks `{id}`"))),
            None => Ok(()),
        }
    }

    pub(super) fn check_not_assigned(&self, pending: &[SplitId]) -> Result<()> {
        match pending.iter().find_map(|id| self.owners.get_key_value(id)) {
            Some((id, owner)) => Err(broken(format!("both the enumerator and {owner} hold `{id}`"))),
            None => Ok(()),
        }
    }

    pub(super) fn check_taken_back(&self, returned: &[SplitId], pending: Vec<SplitId>) -> Result<()> {
        let pending = BTreeSet::from_iter(pending);
        match returned.iter().find(|id| !self.owners.contains_key(id) && !pending.contains(id)) {
            Some(id) => Err(broken(format!("the enumerator dropped `{id}`, which was handed back to it"))),
            None => Ok(()),
        }
    }

    pub(super) fn check_may_end(&self, reader: ReaderId) -> Result<()> {
        match self.owners.iter().find(|(_, owner)| **owner == reader) {
            Some((id, _)) => Err(broken(format!("{reader} ended before it finished `{id}`"))),
            None => Ok(()),
        }
    }

    /// Handing back abandons the splits: their positions went into the previous source's start.
    pub(super) fn switch(&mut self, handed_back: bool) -> Result<()> {
        match std::mem::take(&mut self.owners).pop_first() {
            Some((id, owner)) if !handed_back => {
                Err(broken(format!("the source was switched before {owner} finished `{id}`")))
            }
            _ => Ok(()),
        }
    }
}
