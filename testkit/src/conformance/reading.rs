//! A bounded source, read once with nothing going wrong.

use std::time::Duration;

use super::Fixture;
use super::session::{check, uneven};
use super::stepping::Step;

fn read_whole<F: Fixture>(rule: &'static str, lengths: &[i64], parallelisms: &[usize]) {
    check::<F>(rule, &[lengths], async |session| {
        for &readers in parallelisms {
            session.finish(&mut session.bounded(readers, None).await).await;
        }
    });
}

/// One split gives each of its records once, and the source ends.
pub fn reads_one_split<F: Fixture>() {
    read_whole::<F>("a split gives each of its records once, and then ends", &[3 * F::BATCH_SIZE + 1], &[1]);
}

/// Splits of many lengths give each record once, with one reader and with several.
pub fn reads_many_splits<F: Fixture>() {
    read_whole::<F>("every split is read, and by one reader", &uneven::<F>().repeat(3), &[1, 3]);
}

/// A source with no splits ends.
pub fn ends_with_no_splits<F: Fixture>() {
    read_whole::<F>("a bounded source with no splits ends", &[], &[1, 2]);
}

/// A source whose splits have no records ends.
pub fn ends_with_only_empty_splits<F: Fixture>() {
    read_whole::<F>("a split with no records is finished", &[0, 0, 0], &[1, 2]);
}

/// Readers that get no split end too.
pub fn ends_with_more_readers_than_splits<F: Fixture>() {
    read_whole::<F>("a reader that gets no split is told that none will come", &[F::BATCH_SIZE + 1, 1], &[5]);
}

/// Long splits arrive in order, even if the consumer is slow at first.
pub fn keeps_order_within_a_split<F: Fixture>() {
    check::<F>("the records of a split arrive in order", &[&[F::LONG_SPLIT; 3]], async |session| {
        let mut run = session.bounded(2, None).await;
        session.read(&mut run, 1).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        session.finish(&mut run).await;
    });
}

/// Closing ends all background work, in the middle of a long split.
pub fn closes_promptly_in_mid_read<F: Fixture>() {
    check::<F>("closing a source ends its background work", &[&[F::LONG_SPLIT]], async |session| {
        let mut run = session.bounded(1, None).await;
        while session.step(&mut run).await == Step::Switch {}
        tokio::time::sleep(Duration::from_millis(100)).await;
        session.close(run).await;
    });
}
