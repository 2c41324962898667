//! Finds the record on which a transform fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::executor::panic_text;
use crate::{Batch, Error, ErrorKind, Result};

/// Calls `change` as a [`Pipeline`](crate::Pipeline) does. If it fails, it is called on smaller and smaller
/// [parts](Batch::part) of the batch, so that the error can name the first record that it fails on.
pub fn apply_transform<B: Batch>(change: impl Fn(B) -> Result<B>, batch: B) -> Result<B> {
    let attempt = |batch| {
        let panicked = |panic: Box<_>| Err(Error::bug(format!("it panicked: {}", panic_text(&*panic))));
        catch_unwind(AssertUnwindSafe(|| change(batch))).unwrap_or_else(panicked)
    };
    let copy = batch.part(0..batch.len());
    let (mut culprit, mut error) = match (attempt(batch), copy) {
        (Err(error), Some(copy)) => (copy, error),
        (outcome, _) => return outcome,
    };
    // Trouble that may pass is no record's fault.
    while culprit.len() > 1 && error.kind() != ErrorKind::Unavailable {
        let (middle, end) = (culprit.len() / 2, culprit.len());
        let failure = |rows: std::ops::Range<usize>| culprit.part(rows.clone()).zip(attempt(culprit.part(rows)?).err());
        let Some(smaller) = failure(0..middle).or_else(|| failure(middle..end)) else { break };
        (culprit, error) = smaller;
    }
    Err(match culprit.place() {
        Some(place) => error.context(format!("the transform failed on {place}")),
        None => error.context("the transform failed"),
    })
}
