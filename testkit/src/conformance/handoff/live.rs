//! A live source, after a reference history.

use std::sync::{Arc, Mutex};

use hybrid_source::{Boundedness, HybridSource};
use hybrid_source_handoff::{DenseSource, Isolation, LiveLog, LiveSource, Next, join};
use hybrid_source_records::{RecordSchema, Records, TopicPartition};
use tokio::task::block_in_place;

use super::HandoffFixture;
use super::memory::Memory;
use super::tape::Tape;
use crate::conformance::session::{Session, check, uneven};
use crate::lock;

/// The length of the log in the checks that have one partition.
const LENGTH: i64 = 12;

impl<F: HandoffFixture<Source: LiveSource>> Session<F> {
    /// A history that has each partition up to its place in `ends`.
    fn tape(&self, ends: &[i64], is_resumable: bool) -> Tape {
        let logs = Arc::new(Mutex::new(ends.iter().map(|end| 0..*end).collect()));
        let memory = Memory { topic: self.parts[0].fixture.topic(), logs, value: F::value, shift: 0 };
        Tape { memory, is_resumable, batch_size: F::BATCH_SIZE }
    }

    fn after(&self, tape: &Tape) -> HybridSource<Records> {
        join(tape.clone(), self.source(0, Boundedness::Bounded).source)
    }

    fn partition(&self, number: usize) -> TopicPartition {
        TopicPartition::new(self.parts[0].fixture.topic(), number as i32)
    }

    /// With the schema of a run, which has prepared the source as one would.
    async fn log(&self) -> (Arc<dyn LiveLog>, RecordSchema) {
        let run = self.bounded(1, None).await;
        (run.stream.source().source.log(), run.stream.schema().clone())
    }

    fn ask_for_next(&self, log: &dyn LiveLog, schema: &RecordSchema, number: usize, offset: i64) {
        let next = |log: &dyn LiveLog| {
            Ok(match log.next(&self.partition(number), offset, Isolation::Committed, schema)? {
                Next::Record(offset, record) => (offset, record.map(|record| record.value_bytes())),
                Next::NoneBelow(end) => (end, None),
            })
        };
        let reference = DenseSource::new(self.tape(&self.parts[0].lengths, false).memory).log();
        let right = self.must("the suite's own log failed", next(&*reference));
        self.ask(&format!("`next` of partition {number} at {offset}"), right, || next(log));
    }

    fn ask<T: PartialEq + std::fmt::Debug>(
        &self,
        question: &str,
        right: T,
        ask: impl FnOnce() -> hybrid_source::Result<T>,
    ) {
        let answer = self.must(question, block_in_place(ask));
        if answer != right {
            self.broken(format_args!("{question} gave {answer:?}, and not {right:?}"));
        }
    }
}

/// Also after more records are written.
pub fn its_log_tells_its_partitions_and_bounds<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a log tells what it holds at the time of asking", &[&[3, 0]], async |session| {
        let ((log, _), topic) = (session.log().await, session.fixture().topic());
        let sorted = || log.partitions().map(std::collections::BTreeSet::from_iter);
        session.ask("`partitions`", [session.partition(0), session.partition(1)].into(), sorted);
        session.ask("`reads` of its own topic and another", (true, false), || Ok((log.reads(&topic), log.reads("?"))));
        for (number, right) in [(0, Some(0..3)), (1, Some(0..0)), (2, None)] {
            session.ask(&format!("`bounds` of partition {number}"), right, || log.bounds(&session.partition(number)));
        }
        session.append(0, 0, 2);
        session.ask("`bounds` after two more records", Some(0..5), || log.bounds(&session.partition(0)));
    });
}

/// The questions come in no order.
pub fn its_log_gives_the_record_at_an_offset<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("`next` gives the first record at or after an offset", &[&[LENGTH, 2]], async |session| {
        let (log, schema) = session.log().await;
        for (number, offset) in [(0, 5), (0, 0), (1, 1), (0, LENGTH - 1), (0, LENGTH), (1, 2), (0, 6)] {
            session.ask_for_next(&*log, &schema, number, offset);
        }
    });
}

/// Some records are trimmed, and then all.
pub fn its_log_tells_what_has_expired<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a log tells which offsets have expired", &[&[LENGTH]], async |session| {
        let ((log, schema), partition) = (session.log().await, session.partition(0));
        for start in [5, LENGTH] {
            session.fixture().trim(0, start);
            session.ask(&format!("`bounds` after a trim to {start}"), Some(start..LENGTH), || log.bounds(&partition));
            session.ask_for_next(&*log, &schema, 0, start);
            for (offset, is_lost) in [(start - 1, true), (start, false)] {
                session.ask(&format!("`has_lost` of {offset}"), is_lost, || log.has_lost(&partition, offset, &schema));
            }
        }
    });
}

/// History ends inside a batch, at the log's end, and at 0. It is read once whole, and once through crashes.
pub fn takes_over_at_the_cut<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a live source begins where history ends", &[&uneven::<F>()], async |session| {
        let tape = session.tape(&[F::BATCH_SIZE + 1, 1, 0, 0], false);
        session.finish(&mut session.start(session.after(&tape), 2, None).await).await;
        session.finish_crashing(|| session.after(&tape)).await;
    });
}

/// All that history has is gone from the log.
pub fn takes_over_at_the_logs_first_record<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a cut at the log's first record is no gap", &[&[LENGTH, 2]], async |session| {
        session.fixture().trim(0, 5);
        session.fixture().trim(1, 2);
        session.finish(&mut session.start(session.after(&session.tape(&[5, 2], false)), 2, None).await).await;
    });
}

/// History has one record more than the log.
pub fn refuses_history_that_goes_past_its_end<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a live source passes its start to `check_switch`", &[&[LENGTH, LENGTH]], async |session| {
        let mut run = session.start(session.after(&session.tape(&[LENGTH + 1], false)), 1, None).await;
        session.expect_refusal(&mut run, "history goes past the log's end").await;
    });
}

/// The offsets fit, and the records at them differ.
pub fn refuses_the_history_of_another_log<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("history's last record is compared with the log's", &[&[LENGTH]], async |session| {
        let mut tape = session.tape(&[5], false);
        (tape.memory.shift, session.has_foreign_records) = (1, true);
        session.expect_refusal(&mut session.start(session.after(&tape), 1, None).await, "they differ").await;
    });
}

/// One offset is in neither, whether or not history can be asked again.
pub fn refuses_a_gap_after_history<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("records that are neither in history nor in the log are a gap", &[&[LENGTH]], async |session| {
        session.fixture().trim(0, 6);
        for is_resumable in [false, true] {
            let mut run = session.start(session.after(&session.tape(&[5], is_resumable)), 1, None).await;
            session.expect_gap(&mut run, 5).await;
        }
    });
}

/// While history is read it grows, and the log expires up to its new end.
pub fn hands_back_at_the_switch<F: HandoffFixture<Source: LiveSource>>() {
    check::<F>("a cut that has expired is handed back to history", &[&[LENGTH, LENGTH]], async |session| {
        let tape = session.tape(&[3, 3], true);
        let mut run = session.start(session.after(&tape), 2, None).await;
        lock(&tape.memory.logs)[0] = 0..8;
        session.fixture().trim(0, 8);
        session.finish(&mut run).await;
    });
}

/// The same while the job is down, after the switch. A stop that was resolved must outlive the round.
pub fn hands_back_after_an_outage<F: HandoffFixture<Source: LiveSource>>() {
    let length = 3 * F::BATCH_SIZE + 4;
    check::<F>("a position that has expired is handed back, with all the others", &[&[length; 2]], async |session| {
        let tape = session.tape(&[1, 1], true);
        let mut run = session.start(session.after(&tape), 1, None).await;
        session.read(&mut run, 3).await;
        let saved = session.save(&run).await;
        drop(run);
        if !F::IS_ONLY_LIVE {
            session.parts[0].ends = Some(vec![length; 2]);
        }
        session.append_to_all(2);
        lock(&tape.memory.logs)[0] = 0..length - 1;
        session.fixture().trim(0, length - 1);
        session.finish(&mut session.start(session.after(&tape), 2, Some(&saved)).await).await;
    });
}
