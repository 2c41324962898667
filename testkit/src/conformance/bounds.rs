//! Where a source begins and ends.

use std::marker::PhantomData;
use std::time::Duration;

use hybrid_source::{Boundedness, HybridSource};

use super::Fixture;
use super::nothing::Nothing;
use super::probe::Probe;
use super::session::{BatchOf, Run, Session, check, uneven};
use super::stepping::Step;
use crate::lock;

/// For the splits of [`uneven`]: inside a batch, at the end, in an empty one, between batches, and at 0.
fn places<F: Fixture>() -> Vec<i64> {
    vec![F::BATCH_SIZE + 1, 1, 0, F::BATCH_SIZE, 0]
}

impl<F: Fixture> Session<F> {
    /// The only part, as a switch starts it.
    fn switched_to(&self, boundedness: Boundedness) -> HybridSource<BatchOf<F>> {
        HybridSource::builder(Nothing(PhantomData)).followed_by(self.source(0, boundedness)).build()
    }

    /// A run that has given a record of its last source. A chain finds its end only when that source begins.
    async fn begin_the_last_source(&mut self) -> Run<Probe<F::Source>> {
        let mut trial = self.bounded(1, None).await;
        self.finish(&mut trial).await;
        lock(&self.controls).withhold = trial.switches == 0;
        let mut run = self.bounded(1, None).await;
        while run.switches < trial.switches && self.step(&mut run).await != Step::End {}
        let before = run.delivered.len();
        self.read(&mut run, before + 1).await;
        self.parts[0].ends = Some(self.parts[0].lengths.clone());
        run
    }
}

/// Records are written before the readers have come to the ends of their splits.
pub fn ends_where_its_data_ended<F: Fixture>() {
    let rule = "a bounded source ends where its data ended when it began";
    check::<F>(rule, &[&[F::LONG_SPLIT, 2, 2]], async |session| {
        let mut run = session.begin_the_last_source().await;
        session.append_to_all(2);
        lock(&session.controls).release();
        session.finish(&mut run).await;
    });
}

/// Records are written while it is down, with every split unfinished.
pub fn keeps_its_end_through_a_restore<F: Fixture>() {
    let rule = "a bounded split's end is in the checkpoint, and a restore does not look it up again";
    check::<F>(rule, &[&[3 * F::BATCH_SIZE + 1; 3]], async |session| {
        let run = session.begin_the_last_source().await;
        let saved = session.save(&run).await;
        drop(run);
        lock(&session.controls).release();
        session.append_to_all(2);
        if F::RESTORE_MOVES_THE_END {
            session.parts[0].ends = None;
        }
        session.finish(&mut session.bounded(2, Some(&saved)).await).await;
    });
}

/// A split appears while it runs, and is there at a restore.
pub fn ends_without_later_splits<F: Fixture>() {
    check::<F>("a bounded source has the splits that it began with", &[&[3 * F::BATCH_SIZE + 1; 2]], async |session| {
        let mut run = session.begin_the_last_source().await;
        let saved = session.save(&run).await;
        session.add_split(2);
        session.parts[0].ends.iter_mut().for_each(|ends| ends.push(0));
        session.idle(&mut run, Duration::from_millis(500)).await;
        lock(&session.controls).release();
        session.finish(&mut run).await;
        if F::RESTORE_MOVES_THE_END {
            session.parts[0].ends = None;
        }
        session.finish(&mut session.bounded(2, Some(&saved)).await).await;
    });
}

/// It is given ends before those of its data, and is read once whole and once through crashes.
pub fn stops_at_a_given_end<F: Fixture>() {
    check::<F>("a bounded source stops at the end that it was given", &[&uneven::<F>()], async |session| {
        let ends = places::<F>();
        session.parts[0].ends = Some(ends.clone());
        let source = || Probe {
            source: session.parts[0].fixture.source_ending(&ends),
            ..session.source(0, Boundedness::Bounded)
        };
        session.finish(&mut session.start(source(), 2, None).await).await;
        session.finish_crashing(source).await;
    });
}

/// It is read once whole, and once through crashes, the first of them before it has read anything.
pub fn begins_at_a_switchs_start<F: Fixture>() {
    check::<F>("a source begins at the start that a switch gives it", &[&uneven::<F>()], async |session| {
        session.parts[0].firsts = Some(places::<F>());
        session.finish(&mut session.start(session.switched_to(Boundedness::Bounded), 2, None).await).await;
        session.finish_crashing(|| session.switched_to(Boundedness::Bounded)).await;
    });
}

/// A start at a split's end holds when records are written there, while it runs and while it is down.
pub fn stays_live_from_a_switchs_start<F: Fixture>() {
    check::<F>("a start at a split's end is followed by what is written later", &[&uneven::<F>()], async |session| {
        session.parts[0].firsts = Some(places::<F>());
        let mut run = session.start(session.switched_to(Boundedness::Unbounded), 2, None).await;
        session.catch_up(&mut run).await;
        let saved = session.save(&run).await;
        session.append_to_all(2);
        session.catch_up(&mut run).await;
        drop(run);
        let mut restored = session.start(session.switched_to(Boundedness::Unbounded), 1, Some(&saved)).await;
        session.catch_up(&mut restored).await;
    });
}

/// History is ahead of the log, which then catches up. The source may wait for that, or stop with an error.
pub fn never_lowers_a_switchs_start<F: Fixture>() {
    check::<F>("a start past a split's end is waited for or refused, and never lowered", &[&[3]], async |session| {
        session.parts[0].firsts = Some(vec![6]);
        let mut run = session.start(session.switched_to(Boundedness::Unbounded), 1, None).await;
        if session.idle_or_fail(&mut run, Duration::from_millis(500)).await.is_none() {
            session.append(0, 0, 5);
            while run.delivered.len() < session.written() && session.try_step(&mut run).await.is_ok() {}
        }
        if !run.delivered.is_empty() {
            session.verify(&run);
        }
    });
}
