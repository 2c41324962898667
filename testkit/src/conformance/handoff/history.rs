//! A history, before a reference live source.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use hybrid_source::{Boundedness, ErrorKind, HybridSource};
use hybrid_source_handoff::{DenseSource, History, join};
use hybrid_source_records::Records;

use super::HandoffFixture;
use super::memory::Memory;
use crate::conformance::session::{Session, check, uneven};
use crate::lock;

/// The length of the log in the checks that have one partition.
const LENGTH: i64 = 12;

impl<F: HandoffFixture<Source: History>> Session<F> {
    /// A log with these bounds. From now on, the chain must give all up to their ends.
    fn memory(&mut self, logs: impl IntoIterator<Item = Range<i64>>) -> Memory {
        let logs = Vec::from_iter(logs);
        self.parts[0].ends = Some(logs.iter().map(|log| log.end).collect());
        Memory { topic: self.fixture().topic(), logs: Arc::new(Mutex::new(logs)), value: F::value, shift: 0 }
    }

    fn before(&self, memory: &Memory) -> HybridSource<Records> {
        let live = DenseSource::new(memory.clone()).stop_at_latest().batch_size(F::BATCH_SIZE as u32);
        join(self.source(0, Boundedness::Bounded).source, live)
    }

    /// History lacks records that the log has. Either the log gives them, or the chain refuses.
    async fn expect_all_or_a_refusal(&mut self) {
        let memory = self.memory(Some(0..LENGTH));
        let mut run = self.start(self.before(&memory), 1, None).await;
        match self.drain(&mut run).await {
            Ok(()) => self.verify(&run),
            Err(error) if error.kind() == ErrorKind::Handoff => {}
            Err(error) => self.broken(format_args!("it stopped with another kind of error: {error:?}")),
        }
    }
}

/// The log has all of history, or only what follows it. It is read once whole, and once through crashes.
pub fn tells_where_it_ends<F: HandoffFixture<Source: History>>() {
    check::<F>(
        "history tells the offset after its last record, in every partition",
        &[&uneven::<F>()],
        async |session| {
            for has_expired in [false, true] {
                let log = |length: i64| if has_expired { length } else { 0 }..length + 2;
                let memory = session.memory(uneven::<F>().into_iter().map(log));
                session.finish(&mut session.start(session.before(&memory), 2, None).await).await;
                session.finish_crashing(|| session.before(&memory)).await;
            }
        },
    );
}

/// History gains records after it has begun. Whether or not it gives them, it must tell where it really ended.
pub fn leaves_later_records_to_the_log<F: HandoffFixture<Source: History>>() {
    check::<F>("history's end is that of what it gave, and not of what it has now", &[&[4, 4]], async |session| {
        let memory = session.memory([0..LENGTH, 0..LENGTH]);
        let mut run = session.start(session.before(&memory), 1, None).await;
        session.read(&mut run, 8).await;
        session.append_to_all(3);
        session.finish(&mut run).await;
    });
}

/// History lacks offset 4.
pub fn never_passes_a_hole_that_the_log_has<F: HandoffFixture<Source: History>>() {
    check::<F>("history brings every hole before the judge", &[&[4]], async |session| {
        session.fixture().append(0, 5..8);
        session.expect_all_or_a_refusal().await;
    });
}

/// History begins at 2, and the log at 0.
pub fn never_begins_after_the_log_does<F: HandoffFixture<Source: History>>() {
    check::<F>("history tells the judge where it begins", &[&[0]], async |session| {
        session.fixture().append(0, 2..8);
        session.expect_all_or_a_refusal().await;
    });
}

/// Offset 4 is in neither.
pub fn refuses_a_hole_that_has_expired<F: HandoffFixture<Source: History>>() {
    check::<F>("a hole that the log cannot explain is a gap", &[&[4]], async |session| {
        session.fixture().append(0, 5..8);
        let memory = session.memory(Some(6..LENGTH));
        session.expect_gap(&mut session.start(session.before(&memory), 1, None).await, 4).await;
    });
}

/// History ends at 3, and the log starts at 5.
pub fn refuses_to_end_before_the_log_starts<F: HandoffFixture<Source: History>>() {
    check::<F>("records that are neither in history nor in the log are a gap", &[&[4]], async |session| {
        let memory = session.memory(Some(5..LENGTH));
        session.expect_gap(&mut session.start(session.before(&memory), 1, None).await, 4).await;
    });
}

/// The offsets fit, and the records at them differ.
pub fn refuses_another_log<F: HandoffFixture<Source: History>>() {
    check::<F>("history tells its last record, to compare with the log's", &[&[4]], async |session| {
        let memory = Memory { shift: 1, ..session.memory(Some(0..LENGTH)) };
        session.has_foreign_records = true;
        session.expect_refusal(&mut session.start(session.before(&memory), 1, None).await, "they differ").await;
    });
}

/// While the job is down after the switch, history grows, and one partition of the log expires up to its new end.
pub fn gives_what_the_log_hands_back<F: HandoffFixture<Source: History>>() {
    check::<F>(
        "history goes on from the live source's positions, and passes on the others",
        &[&[2, 2]],
        async |session| {
            let length = 3 * F::BATCH_SIZE + 4;
            let memory = session.memory([0..length, 0..length]);
            let mut run = session.start(session.before(&memory), 1, None).await;
            session.read(&mut run, 5).await;
            let saved = session.save(&run).await;
            drop(run);
            session.append(0, 0, length - 3);
            *lock(&memory.logs) = vec![length - 1..length + 2, 0..length + 2];
            session.finish(&mut session.start(session.before(&memory), 2, Some(&saved)).await).await;
        },
    );
}
