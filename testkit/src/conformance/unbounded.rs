//! A source that never ends.

use std::time::Duration;

use hybrid_source::Boundedness;
use tokio::time::Instant;

use super::Fixture;
use super::chains::earlier;
use super::session::{check, uneven};
use crate::lock;

/// A source that looks for records every 10 ms stays well below this. A busy loop is far above it.
const MOST_IDLE_POLLS_A_SECOND: f64 = 1_500.0;

/// Records that are written while it runs arrive, also in a split that was empty.
pub fn delivers_records_written_later<F: Fixture>() {
    check::<F>("an unbounded source delivers what is written while it runs", &[&uneven::<F>()], async |session| {
        let mut run = session.unbounded(2, None).await;
        for count in [1, F::BATCH_SIZE + 1] {
            session.catch_up(&mut run).await;
            session.append_to_all(count);
        }
        session.catch_up(&mut run).await;
    });
}

/// More is written than a page or a segment holds. It is read as it comes, and again from near its end.
pub fn delivers_a_long_split_written_later<F: Fixture>() {
    check::<F>("an unbounded source follows a split however far it grows", &[&[1]], async |session| {
        let mut run = session.unbounded(1, None).await;
        session.catch_up(&mut run).await;
        session.append(0, 0, F::LONG_SPLIT - 1);
        session.read(&mut run, session.written() * 9 / 10).await;
        let saved = session.save(&run).await;
        session.catch_up(&mut run).await;
        session.catch_up(&mut session.unbounded(1, Some(&saved)).await).await;
    });
}

/// Records that are written between a checkpoint and its restore arrive, also in a split that had been silent.
pub fn delivers_records_written_while_down<F: Fixture>() {
    check::<F>("a restored source delivers what was written while it was down", &[&uneven::<F>()], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.read(&mut run, session.written() / 2).await;
        for (readers, count) in [(3, 0), (1, 2), (4, F::BATCH_SIZE + 1)] {
            let saved = session.save(&run).await;
            drop(run);
            session.append_to_all(count);
            run = session.unbounded(readers, Some(&saved)).await;
            session.catch_up(&mut run).await;
        }
    });
}

/// With nothing to read it does not end, gives nothing, and is seldom polled.
pub fn stays_quiet_without_spinning<F: Fixture>() {
    check::<F>("a source with nothing to read waits, and does not spin", &[&[1, 0]], async |session| {
        let mut run = session.unbounded(3, None).await;
        session.catch_up(&mut run).await;
        let (before, began) = (session.meter.polls(), Instant::now());
        session.idle(&mut run, Duration::from_secs(1)).await;
        let (polls, elapsed) = (session.meter.polls() - before, began.elapsed());
        session.verify(&run);
        if polls as f64 > MOST_IDLE_POLLS_A_SECOND * elapsed.as_secs_f64() {
            let help = "wait inside `fetch`, with `FetchContext::sleep` or `FetchContext::wait`";
            session.broken(format_args!("it was polled {polls} times in {elapsed:.1?} of silence\nhelp: {help}"));
        }
    });
}

/// A reader that waits on a drained split takes up the splits that it is given meanwhile.
pub fn wakes_up_for_a_new_split<F: Fixture>() {
    check::<F>("a waiting fetch returns when it is woken for a new split", &[&[2, 2, 2]], async |session| {
        lock(&session.controls).withhold = true;
        let mut run = session.unbounded(1, None).await;
        session.read(&mut run, 1).await;
        session.idle(&mut run, Duration::from_millis(300)).await;
        lock(&session.controls).release();
        session.catch_up(&mut run).await;
    });
}

/// One reader has two splits. One is kept further behind than the reader reads ahead, and the other gets a record.
pub fn serves_every_split_in_turn<F: Fixture>() {
    for (busy, quiet) in [(0, 1), (1, 0)] {
        check::<F>("a split that always has records does not keep another waiting", &[&[1, 1]], async |session| {
            let mut run = session.unbounded(1, None).await;
            session.catch_up(&mut run).await;
            session.append(0, busy, F::LONG_SPLIT);
            session.read(&mut run, 3).await;
            session.append(0, quiet, 1);
            let (deadline, mut seen) = (Instant::now() + F::PATIENCE, run.delivered.len());
            while !run.delivered[seen..].contains(&(0, quiet, 1)) {
                seen = run.delivered.len();
                let room = F::LONG_SPLIT - (session.written() - seen) as i64;
                if room >= F::BATCH_SIZE.max(F::LONG_SPLIT / 30) {
                    session.append(0, busy, room);
                }
                if session.step_before(&mut run, deadline).await.is_none() || Instant::now() > deadline {
                    session.broken(format_args!(
                        "split {quiet} waited for {:?}, while split {busy} gave {seen} records\n\
                         help: read one batch of a split, and then go on to the next",
                        F::PATIENCE
                    ));
                }
            }
        });
    }
}

/// Closing ends all background work, though the readers are waiting for records.
pub fn closes_promptly_while_waiting<F: Fixture>() {
    check::<F>("a waiting fetch returns when its reader closes", &[&[1, 1]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        session.close(run).await;
    });
}

/// The replacements of failed readers go on delivering what is written.
pub fn survives_a_failed_reader_while_unbounded<F: Fixture>() {
    check::<F>("a failed reader's splits are assigned again, and stay live", &[&uneven::<F>()], async |session| {
        let mut run = session.unbounded(2, None).await;
        for failures in [[2, 3], [0, 1]] {
            lock(&session.controls).failures = failures.into();
            session.catch_up(&mut run).await;
            session.append_to_all(2);
        }
        session.catch_up(&mut run).await;
    });
}

/// After a switch it delivers new records, and a restore goes on in it.
pub fn stays_live_last_in_a_hybrid<F: Fixture>() {
    check::<F>(
        "a source that was started by a switch stays live",
        &[earlier::<F>(&[2, 1]), &uneven::<F>()],
        async |session| {
            let mut run = session.start(session.chain(2, Boundedness::Unbounded), 2, None).await;
            session.catch_up(&mut run).await;
            session.append_to_all(1);
            session.catch_up(&mut run).await;
            let saved = session.save(&run).await;
            drop(run);
            session.append_to_all(2);
            let mut run = session.start(session.chain(2, Boundedness::Unbounded), 3, Some(&saved)).await;
            session.catch_up(&mut run).await;
            session.verify_sequence(&run.delivered);
        },
    );
}
