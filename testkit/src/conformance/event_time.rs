//! The source under watermarks. The fixture's times must rise with the ids of each split.

use std::borrow::Cow;
use std::time::Duration;

use hybrid_source::{Batch, Source, TimedBatch, Watermarks};

use super::Fixture;
use super::session::{BatchOf, Run, Session, check, uneven};
use crate::lock;

pub(super) struct Timing<B: Batch> {
    pub(super) watermarks: Watermarks<B>,
    times: fn(&B) -> Cow<'_, [i64]>,
}

impl<F: Fixture> Session<F> {
    pub(super) fn check_punctual<S: Source>(&self, run: &Run<S>, batch: &BatchOf<F>) {
        let oldest = self.timing.as_ref().and_then(|timing| (timing.times)(batch).iter().copied().min());
        if let Some((time, watermark)) = oldest.zip(run.watermark).filter(|(time, watermark)| time < watermark) {
            self.broken(format_args!("{}, a record of time {time} came after the watermark {watermark}", run.story));
        }
    }

    pub(super) fn advance<S: Source>(&self, run: &mut Run<S>, watermark: i64) {
        if let Some(before) = run.watermark.replace(watermark).filter(|&before| before > watermark) {
            self.broken(format_args!("{}, the watermark fell from {before} to {watermark}", run.story));
        }
    }
}

/// Reads the source once with failing readers, and once with a crash after every batch.
fn read_in_time<F: Fixture<Source: Source<Batch: TimedBatch>>>(rule: &'static str, drift: Option<Duration>) {
    check::<F>(rule, &[&uneven::<F>()], async |session| {
        let watermarks = drift.into_iter().fold(Watermarks::bounded_delay(Duration::ZERO), Watermarks::max_drift);
        session.timing = Some(Timing { watermarks, times: TimedBatch::event_times });
        for readers in [1, 2] {
            lock(&session.controls).failures = [2, 3].into();
            let mut run = session.bounded(readers, None).await;
            session.finish(&mut run).await;
            if run.has_ended && run.watermark != Some(i64::MAX) {
                session.broken(format_args!("{}, it ended without a last watermark", run.story));
            }
        }
        *lock(&session.controls) = Default::default();
        session.finish_crashing(|| session.source(0, hybrid_source::Boundedness::Bounded)).await;
    });
}

/// No record is late, and the watermark never falls, through failures and crashes.
pub fn has_no_late_records<F: Fixture<Source: Source<Batch: TimedBatch>>>() {
    read_in_time::<F>("the watermark never passes a record that is unread", None);
}

/// With no drift allowed, so that splits are paused after every batch, all is read all the same.
pub fn ends_when_aligned<F: Fixture<Source: Source<Batch: TimedBatch>>>() {
    read_in_time::<F>(
        "paused splits lose nothing, and never hold up the split that they wait for",
        Some(Duration::ZERO),
    );
}

/// One split is paused for longer than it takes to read ahead, until the other has been silent for a second.
pub fn reads_on_after_a_long_pause<F: Fixture<Source: Source<Batch: TimedBatch>>>() {
    let rule = "a split that `FetchContext::wants` turns down stays with its reader, for a later fetch";
    check::<F>(rule, &[&[1, F::LONG_SPLIT]], async |session| {
        let aligned = Watermarks::bounded_delay(Duration::ZERO).max_drift(Duration::ZERO);
        // A split that has been idle may give late records.
        let no_times = |_: &_| Cow::Borrowed(&[][..]);
        session.timing = Some(Timing { watermarks: aligned.idle_after(Duration::from_secs(1)), times: no_times });
        session.catch_up(&mut session.unbounded(1, None).await).await;
    });
}
