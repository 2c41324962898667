use std::ops::Range;
use std::time::Duration;

use hybrid_source::{Boundedness, Source};

use super::session::BatchOf;
use super::{Fixture, Requests};

/// The same fixture, for a source that never ends. A check reads it until all that was written has come.
pub struct OnlyLive<F>(pub(super) F);

impl<F: Fixture> Fixture for OnlyLive<F> {
    type Source = F::Source;
    const BATCH_SIZE: i64 = F::BATCH_SIZE;
    const LONG_SPLIT: i64 = F::LONG_SPLIT;
    const PATIENCE: Duration = F::PATIENCE;
    const IS_ONLY_LIVE: bool = true;

    fn create(splits: usize) -> Self {
        Self(F::create(splits))
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        self.0.append(split, ids);
    }

    fn source(&self, _: Boundedness) -> F::Source {
        self.0.source(Boundedness::Unbounded)
    }

    fn records(&self, batch: &BatchOf<F>) -> Vec<(usize, i64)> {
        self.0.records(batch)
    }

    fn add_split(&mut self, split: usize) {
        self.0.add_split(split);
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.0.trim(split, id);
    }

    fn fail(&mut self) {
        self.0.fail();
    }

    fn recover(&mut self) {
        self.0.recover();
    }

    fn intercept(&mut self, requests: Requests) {
        self.0.intercept(requests);
    }

    fn append_large(&mut self, split: usize, id: i64) {
        self.0.append_large(split, id);
    }

    fn seal(&mut self, split: usize) {
        self.0.seal(split);
    }

    fn append_markers(&mut self, split: usize, count: i64) {
        self.0.append_markers(split, count);
    }

    fn begin_transaction(&mut self, split: usize, id: i64) {
        self.0.begin_transaction(split, id);
    }

    fn commit_transaction(&mut self, split: usize, id: i64) {
        self.0.commit_transaction(split, id);
    }

    fn begin_record(&mut self, split: usize, id: i64) {
        self.0.begin_record(split, id);
    }

    fn start(&self, firsts: &[i64]) -> <F::Source as Source>::Start {
        self.0.start(firsts)
    }

    fn source_ending(&self, ends: &[i64]) -> F::Source {
        self.0.source_ending(ends)
    }
}
