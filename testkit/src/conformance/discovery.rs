//! Splits that appear after an unbounded source has begun.
//!
//! The run is not polled while splits are added and filled. So at most one listing can fall in between, and of two
//! new splits one has its records by the time that it is found.

use hybrid_source::{Boundedness, Source};

use super::Fixture;
use super::chains::earlier;
use super::session::{BatchOf, Run, Session, check};
use crate::lock;

impl<F: Fixture> Session<F> {
    async fn grow<S: Source<Batch = BatchOf<F>>>(&mut self, run: &mut Run<S>) {
        self.catch_up(run).await;
        self.add_split(F::BATCH_SIZE + 1);
        self.add_split(2);
        self.catch_up(run).await;
        self.append_to_all(1);
        self.catch_up(run).await;
    }
}

/// It begins with no split, and finds new ones twice.
pub fn finds_new_splits<F: Fixture>() {
    check::<F>("a split that appears while the source runs is read from its first record", &[&[]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.grow(&mut run).await;
        session.grow(&mut run).await;
    });
}

/// The new splits' numbers are the first with two digits, and readers fail while they are read.
pub fn finds_new_splits_among_many<F: Fixture>() {
    check::<F>("a new split is found however its name sorts, and is found once", &[&[1; 10]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        lock(&session.controls).failures = [1, 2].into();
        session.grow(&mut run).await;
    });
}

/// Split 2 appears before split 1, and split 4 before a restore that split 3 comes after.
pub fn finds_new_splits_in_any_order<F: Fixture>() {
    check::<F>("a new split is found though a higher one is known", &[&[1]], async |session| {
        let mut run = session.unbounded(1, None).await;
        session.parts[0].lengths.extend([0; 4]);
        for split in [2, 1, 4, 3] {
            if split == 3 {
                run = session.unbounded(2, Some(&session.save(&run).await)).await;
            }
            session.fixture().add_split(split);
            session.append(0, split, 2);
            session.catch_up(&mut run).await;
        }
    });
}

/// One has records by the restore, and one gets them after a second restore.
pub fn finds_splits_added_while_down<F: Fixture>() {
    check::<F>("a split that appears while the job is down is read from its first record", &[&[2]], async |session| {
        let saved = session.stop_when_caught_up().await;
        session.add_split(0);
        session.add_split(F::BATCH_SIZE + 1);
        let mut run = session.unbounded(2, Some(&saved)).await;
        session.catch_up(&mut run).await;
        let saved = session.save(&run).await;
        drop(run);
        session.append_to_all(2);
        session.catch_up(&mut session.unbounded(3, Some(&saved)).await).await;
    });
}

/// After a restore it finds new splits, and does not take those that it had found for new ones.
pub fn finds_new_splits_after_a_restore<F: Fixture>() {
    check::<F>("a restored source goes on looking for splits, and finds each once", &[&[2]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        for readers in [1, 3] {
            let saved = session.save(&run).await;
            drop(run);
            run = session.unbounded(readers, Some(&saved)).await;
            // This shows that the listing at its start is over.
            session.append_to_all(1);
            session.grow(&mut run).await;
        }
    });
}

/// The same after a switch.
pub fn finds_new_splits_last_in_a_hybrid<F: Fixture>() {
    check::<F>(
        "a source that was started by a switch looks for splits",
        &[earlier::<F>(&[1]), &[2]],
        async |session| {
            let mut run = session.start(session.chain(2, Boundedness::Unbounded), 2, None).await;
            session.grow(&mut run).await;
        },
    );
}
