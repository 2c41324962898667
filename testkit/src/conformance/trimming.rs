//! A log whose oldest records are removed.

use std::future::ready;
use std::marker::PhantomData;

use hybrid_source::{Boundedness, Error, HybridSource, Source};

use super::Fixture;
use super::nothing::Nothing;
use super::session::{BatchOf, Run, Saved, Session, check};
use crate::lock;

const RULE: &str = "a position that has been trimmed away is `Error::position_lost`, and is never skipped";

fn length<F: Fixture>() -> i64 {
    3 * F::BATCH_SIZE + 1
}

impl<F: Fixture> Session<F> {
    /// A checkpoint after the only split's first batch, and the position in it.
    async fn stop_after_a_batch(&self) -> (Saved, i64) {
        let mut run = self.bounded(1, None).await;
        self.read(&mut run, 1).await;
        let position = run.delivered.len() as i64;
        assert!(position < length::<F>(), "the split came in one batch: raise the fixture's BATCH_SIZE");
        (self.save(&run).await, position)
    }

    async fn expect_a_lost_position<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>) {
        match self.finish_or_fail(run).await {
            Some(error) if error.is_position_lost() => {}
            Some(error) => self.broken(format_args!("{}, it stopped with another error: {error:?}", run.story)),
            None => self.broken("it gave every record, so the fixture's `trim` has removed none"),
        }
    }
}

/// While the job is down, the log loses the one record at its position, or all of them.
pub fn refuses_a_position_trimmed_while_down<F: Fixture>() {
    for loses_all in [false, true] {
        check::<F>(RULE, &[&[length::<F>()]], async |session| {
            let (saved, position) = session.stop_after_a_batch().await;
            session.fixture().trim(0, if loses_all { length::<F>() } else { position + 1 });
            session.expect_a_lost_position(&mut session.bounded(1, Some(&saved)).await).await;
        });
    }
}

/// The log loses a record after the split is made and before it is read; and then, in the middle of a long split.
pub fn refuses_a_position_trimmed_while_running<F: Fixture>() {
    check::<F>(RULE, &[&[length::<F>()]], async |session| {
        let mut run = session.start_withheld(session.source(0, Boundedness::Bounded), 1).await;
        session.fixture().trim(0, 1);
        lock(&session.controls).release();
        session.expect_a_lost_position(&mut run).await;
    });
    check::<F>(RULE, &[&[F::LONG_SPLIT]], async |session| {
        let mut run = session.bounded(1, None).await;
        session.read(&mut run, 1).await;
        session.fixture().trim(0, F::LONG_SPLIT - 1);
        // A client with buffers of its own may have all the records by now.
        if let Some(error) = session.finish_or_fail(&mut run).await.filter(|error| !error.is_position_lost()) {
            session.broken(format_args!("it stopped with another error: {error:?}"));
        }
    });
}

/// A source that never ends has read all, and what is written next expires while it is down.
pub fn refuses_a_live_position_that_is_trimmed<F: Fixture>() {
    for trimmed_to in [3, 5] {
        check::<F>(RULE, &[&[2]], async |session| {
            let saved = session.stop_when_caught_up().await;
            session.append(0, 0, 3);
            session.fixture().trim(0, trimmed_to);
            session.expect_a_lost_position(&mut session.unbounded(1, Some(&saved)).await).await;
        });
    }
}

/// A split appears and loses its first record, all while the job is down.
pub fn refuses_a_new_split_that_is_trimmed<F: Fixture>() {
    let rule = "a new split's position is its first record, and if that is gone it is `Error::position_lost`";
    check::<F>(rule, &[&[2]], async |session| {
        let saved = session.stop_when_caught_up().await;
        session.add_split(3);
        session.fixture().trim(1, 1);
        session.expect_a_lost_position(&mut session.unbounded(1, Some(&saved)).await).await;
    });
}

/// The log loses exactly the records that have been read, also where that is all of them.
pub fn reads_on_where_only_read_records_are_trimmed<F: Fixture>() {
    check::<F>("a position at the log's first record is not lost", &[&[length::<F>()]], async |session| {
        let (saved, position) = session.stop_after_a_batch().await;
        session.fixture().trim(0, position);
        let mut run = session.bounded(1, Some(&saved)).await;
        session.read(&mut run, session.written()).await;
        let saved = session.save(&run).await;
        session.finish(&mut run).await;
        session.fixture().trim(0, length::<F>());
        session.finish(&mut session.bounded(1, Some(&saved)).await).await;
    });
}

/// A switch starts it at a record that is gone. Only a reader's error can make a chain hand back.
pub fn hands_back_a_trimmed_start<F: Fixture>() {
    const HANDED_BACK: &str = "the chain has handed back";
    check::<F>(
        "a start that has been trimmed away is the reader's `Error::position_lost`",
        &[&[length::<F>()]],
        async |session| {
            session.parts[0].firsts = Some(vec![1]);
            session.fixture().trim(0, 2);
            let chain =
                HybridSource::builder(Nothing(PhantomData)).followed_by(session.source(0, Boundedness::Bounded));
            let chain = chain.or_back(|_| ready(Err(Error::handoff(HANDED_BACK)))).build();
            match session.finish_or_fail(&mut session.start(chain, 1, None).await).await {
                Some(error) if error.message() == HANDED_BACK => {}
                other => session.broken(format_args!("the chain did not hand back, and ended with {other:?}")),
            }
        },
    );
}
