//! The rules that a simulation is judged by. A broken one is an `Err` with its name.

use std::collections::BTreeSet;

use hybrid_source::{Checkpoint, Source, Split, StoredSource, Versioned};
use serde::{Deserialize, Serialize};

use super::World;
use crate::Checker;

pub(super) type Verdict = Result<(), String>;

/// Every record delivered so far. It is attached to each checkpoint, as a transactional sink's would be.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Output(pub(super) Vec<(usize, i64)>);

impl Versioned for Output {
    const KIND: &'static str = "simulated-output";
}

impl Output {
    fn of(&self, split: usize) -> impl Iterator<Item = i64> {
        self.0.iter().filter(move |record| record.0 == split).map(|record| record.1)
    }

    /// Adds a batch, whose records must be the very next of their splits.
    pub(super) fn accept(&mut self, world: &impl World, records: Vec<(usize, i64)>) -> Verdict {
        let touched: BTreeSet<_> = records.iter().map(|record| record.0).collect();
        self.0.extend(records);
        for split in touched {
            let expected = if split < world.splits() { world.expected(split) } else { Vec::new() };
            let delivered: Vec<_> = self.of(split).collect();
            if !expected.starts_with(&delivered) {
                let reached = delivered.iter().copied().max();
                return self.compare([(split, expected.into_iter().filter(|&offset| Some(offset) <= reached))]);
            }
        }
        Ok(())
    }

    pub(super) fn check_complete(&self, world: &impl World) -> Verdict {
        self.compare((0..world.splits()).map(|split| (split, world.expected(split))))
    }

    fn compare(&self, expected: impl IntoIterator<Item = (usize, impl IntoIterator<Item = i64>)>) -> Verdict {
        let mut checker = Checker::new();
        for (split, offsets) in expected {
            checker.expect(format!("split {split}"), offsets);
            checker.observe(format!("split {split}"), self.of(split));
        }
        match checker.report() {
            report if report.is_exact() => Ok(()),
            report => Err(format!("each record must arrive once and in order\n{report}")),
        }
    }

    /// Takes in the output that a save has just made durable.
    pub(super) fn commit(&mut self, saved: Output) -> Verdict {
        if !self.0.starts_with(&saved.0) {
            saved.check_extends(self, "a save succeeded")?;
            *self = saved;
        }
        Ok(())
    }

    pub(super) fn check_extends(&self, committed: &Output, event: &str) -> Verdict {
        match self.0.starts_with(&committed.0) {
            true => Ok(()),
            false => Err(format!(
                "what a saved checkpoint covered must never be undone\n{event} with {} records that do not continue the {} saved before",
                self.0.len(),
                committed.0.len()
            )),
        }
    }
}

/// The last watermark. It is attached to each checkpoint, as a consumer's closed windows would be.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Reached(pub(super) Option<i64>);

impl Versioned for Reached {
    const KIND: &'static str = "simulated-watermark";
}

impl Reached {
    pub(super) fn advance(&mut self, watermark: i64) -> Verdict {
        match self.0.replace(watermark) {
            Some(before) if before > watermark => {
                Err(format!("the watermark must never fall, but went from {before} to {watermark}"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_punctual(self, world: &impl World, records: &[(usize, i64)]) -> Verdict {
        let is_late = |&&(split, offset): &&(usize, i64)| {
            world.punctual_time(split, offset).is_some_and(|time| Some(time) < self.0)
        };
        match records.iter().find(is_late).zip(self.0) {
            Some(((split, offset), watermark)) => Err(format!(
                "the watermark must not pass an unread record, but was {watermark} before offset {offset} of split {split}"
            )),
            None => Ok(()),
        }
    }
}

/// The driver's ledger checks the enumerator's share. This looks at what was really stored.
pub(super) fn check_owners<S: Source>(checkpoint: &Checkpoint) -> hybrid_source::Result<Verdict> {
    let mut held = BTreeSet::new();
    for split in StoredSource::of(checkpoint)?.iter().flat_map(StoredSource::splits) {
        let split: S::Split = split.decode()?;
        if !split.is_finished() && !held.insert(split.id()) {
            return Ok(Err(format!(
                "every unfinished split must have exactly one owner, but `{}` has two",
                split.id()
            )));
        }
    }
    Ok(Ok(()))
}
