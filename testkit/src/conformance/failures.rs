//! A bounded source whose readers fail.

use super::Fixture;
use super::session::{check, uneven};
use crate::lock;

/// A reader fails before its first batch, in the middle, or near the end, when others may have ended.
pub fn survives_a_failed_reader<F: Fixture>() {
    check::<F>("a failed reader's splits are read on from their positions", &[&uneven::<F>()], async |session| {
        for (readers, batches) in [(1, 0), (1, 2), (3, 0), (3, 3), (3, 5), (3, 7)] {
            lock(&session.controls).failures = [batches].into();
            session.finish(&mut session.bounded(readers, None).await).await;
            // Four splits have records, so there are at least four batches.
            assert!(batches > 3 || lock(&session.controls).failures.is_empty(), "the suite could not fail a reader");
        }
    });
}

/// A reader fails after every batch, and at times its replacement fails before it has read anything.
pub fn survives_readers_that_keep_failing<F: Fixture>() {
    check::<F>("a second failure loses no more than the first", &[&uneven::<F>()], async |session| {
        lock(&session.controls).failures = [1, 0, 1, 1, 0, 0, 1, 1, 1, 1].into();
        let mut run = session.bounded(2, None).await;
        session.read(&mut run, session.written() / 2).await;
        let saved = session.save(&run).await;
        session.finish(&mut run).await;
        lock(&session.controls).failures = [0, 1].into();
        session.finish(&mut session.bounded(2, Some(&saved)).await).await;
    });
}

/// Each finished split is handed to a reader again, and must give nothing. A switch function starts the
/// next source from these splits, so one that is behind would repeat records.
pub fn finishes_splits_at_their_end<F: Fixture>() {
    check::<F>("a finished split is positioned at its end", &[&uneven::<F>()], async |session| {
        lock(&session.controls).undo_finishes = true;
        session.finish(&mut session.bounded(2, None).await).await;
    });
}
