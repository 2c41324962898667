//! A source whose service fails for a while. Each outage lasts until the driver has heard of it, or for a second.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hybrid_source::{Boundedness, ErrorKind, Source};
use tokio::time::timeout;

use super::Fixture;
use super::probe::Probe;
use super::session::{BatchOf, Run, Saved, Session, check, uneven};
use crate::lock;

const RULE: &str = "an outage is `Error::unavailable`, and never an end, an empty answer or a reason to skip";

fn longest_outage<F: Fixture>() -> Duration {
    Duration::from_secs(1).min(F::PATIENCE / 8)
}

impl<F: Fixture> Session<F> {
    async fn outage<S: Source<Batch = BatchOf<F>>>(&mut self, run: &mut Run<S>) {
        self.fixture().fail();
        lock(&self.controls).release();
        let enough = self.failures.load(Ordering::Relaxed) + 3;
        self.idle_until(run, longest_outage::<F>(), || self.failures.load(Ordering::Relaxed) >= enough).await;
        self.fixture().recover();
    }

    /// A start may fail in an outage. It is then made again.
    async fn start_in_an_outage(&mut self, from: Option<&Saved>) -> Run<Probe<F::Source>> {
        self.fixture().fail();
        let mut starting = pin!(self.starting(self.source(0, Boundedness::Bounded), 2, from));
        let mut started = timeout(longest_outage::<F>(), &mut starting).await;
        if let Ok(Ok(run)) = &mut started {
            self.idle(run, longest_outage::<F>() / 4).await;
        }
        self.fixture().recover();
        if started.is_err() {
            started = timeout(F::PATIENCE, starting).await;
        }
        match started {
            Ok(Ok(run)) => run,
            Ok(Err(error)) if error.kind() == ErrorKind::Unavailable => self.bounded(2, from).await,
            Ok(Err(error)) => self.broken(format_args!("its start failed with another kind of error: {error:?}")),
            Err(_) => self.broken(format_args!("it had not started {:?} after the outage", F::PATIENCE)),
        }
    }
}

/// The outage begins before any reader has its splits, and then in the middle of a long split.
pub fn survives_an_outage<F: Fixture>() {
    check::<F>(RULE, &[&uneven::<F>()], async |session| {
        let mut run = session.start_withheld(session.source(0, Boundedness::Bounded), 2).await;
        session.outage(&mut run).await;
        session.finish(&mut run).await;
    });
    check::<F>(RULE, &[&[F::LONG_SPLIT, 2]], async |session| {
        let mut run = session.bounded(1, None).await;
        session.read(&mut run, 1).await;
        session.outage(&mut run).await;
        session.finish(&mut run).await;
    });
}

/// A first run begins in an outage, and then a restored one.
pub fn survives_an_outage_at_its_start<F: Fixture>() {
    check::<F>(RULE, &[&uneven::<F>()], async |session| {
        let mut run = session.start_in_an_outage(None).await;
        session.read(&mut run, 1).await;
        let saved = session.save(&run).await;
        session.finish(&mut run).await;
        let mut run = session.start_in_an_outage(Some(&saved)).await;
        session.finish(&mut run).await;
    });
}

/// The outage comes while it waits for records, which are written as soon as it is over.
pub fn stays_live_through_an_outage<F: Fixture>() {
    check::<F>(RULE, &[&uneven::<F>()], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        session.outage(&mut run).await;
        session.append_to_all(2);
        session.catch_up(&mut run).await;
    });
}

/// The outage lasts long enough for a listing to fail, if the source looks several times a second.
pub fn finds_new_splits_after_an_outage<F: Fixture>() {
    check::<F>("a source goes on looking for splits after a failure", &[&[2]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        session.fixture().fail();
        session.idle(&mut run, longest_outage::<F>()).await;
        session.fixture().recover();
        session.add_split(2);
        session.catch_up(&mut run).await;
    });
}
