//! What only some systems have: large, half-written and uncommitted records, markers, and splits that close.

use std::time::Duration;

use hybrid_source::Boundedness;

use super::Fixture;
use super::session::check;

const WHILE: Duration = Duration::from_millis(500);
const MARKERS: &str = "a reader moves past what is no record, with `FetchContext::advance`, and reads on";

/// A large record lies between small ones, and is read once whole and once through crashes.
pub fn reads_a_large_record<F: Fixture>() {
    check::<F>("a record that is larger than a buffer or a batch is given whole", &[&[1]], async |session| {
        session.fixture().append_large(0, 1);
        session.parts[0].lengths[0] += 1;
        session.append(0, 0, 2);
        session.finish(&mut session.bounded(1, None).await).await;
        session.finish_crashing(|| session.source(0, Boundedness::Bounded)).await;
    });
}

/// It comes to half a record, while it runs and again at a restore.
pub fn waits_for_the_rest_of_a_record<F: Fixture>() {
    check::<F>("a record that is half written is neither given nor passed", &[&[2]], async |session| {
        let mut run = session.unbounded(1, None).await;
        session.catch_up(&mut run).await;
        session.fixture().begin_record(0, 2);
        session.idle(&mut run, WHILE).await;
        let mut restored = session.unbounded(1, Some(&session.save(&run).await)).await;
        session.idle(&mut restored, WHILE).await;
        session.verify(&run);
        session.verify(&restored);
        session.append(0, 0, 2);
        session.catch_up(&mut run).await;
        session.catch_up(&mut restored).await;
    });
}

/// Later records are committed before it, while the source runs and across a restore.
pub fn waits_for_an_uncommitted_record<F: Fixture>() {
    check::<F>("a position never passes a record that may yet be committed", &[&[1]], async |session| {
        let mut run = session.unbounded(1, None).await;
        session.catch_up(&mut run).await;
        session.fixture().begin_transaction(0, 1);
        session.parts[0].lengths[0] += 1;
        session.append(0, 0, 2);
        session.idle(&mut run, WHILE).await;
        let saved = session.save(&run).await;
        session.fixture().commit_transaction(0, 1);
        session.catch_up(&mut run).await;
        session.catch_up(&mut session.unbounded(1, Some(&saved)).await).await;
    });
}

/// Several batches of markers lie before, between and after the records. Another split has nothing else.
pub fn reads_past_what_is_no_record<F: Fixture>() {
    check::<F>(MARKERS, &[&[0, 0]], async |session| {
        for records in [1, 2, 0] {
            session.fixture().append_markers(0, 5 * F::BATCH_SIZE + 1);
            session.append(0, 0, records);
        }
        session.fixture().append_markers(1, 1);
        session.finish(&mut session.bounded(1, None).await).await;
        session.finish_crashing(|| session.source(0, Boundedness::Bounded)).await;
    });
}

/// It waits among markers, where a checkpoint is taken too.
pub fn stays_live_past_what_is_no_record<F: Fixture>() {
    check::<F>(MARKERS, &[&[1]], async |session| {
        let mut run = session.unbounded(1, None).await;
        session.catch_up(&mut run).await;
        session.fixture().append_markers(0, 5 * F::BATCH_SIZE + 1);
        session.idle(&mut run, WHILE).await;
        let saved = session.save(&run).await;
        session.append(0, 0, 2);
        session.catch_up(&mut run).await;
        session.catch_up(&mut session.unbounded(1, Some(&saved)).await).await;
    });
}

/// One is sealed when it has been read, and one with records unread. A third goes on, also after a restore.
pub fn reads_a_sealed_split_once<F: Fixture>() {
    check::<F>("a split that closes is read to its end, and stays known", &[&[2, 2, 2]], async |session| {
        let mut run = session.unbounded(2, None).await;
        session.catch_up(&mut run).await;
        session.append(0, 1, 3 * F::BATCH_SIZE + 1);
        (0..2).for_each(|split| session.fixture().seal(split));
        for readers in [1, 3] {
            session.idle(&mut run, WHILE).await;
            session.append(0, 2, 1);
            session.catch_up(&mut run).await;
            run = session.unbounded(readers, Some(&session.save(&run).await)).await;
        }
    });
}

/// It appears, is written and closes, all while the job is down.
pub fn finds_a_split_that_is_already_sealed<F: Fixture>() {
    check::<F>("a split that has closed before it is found is read all the same", &[&[1]], async |session| {
        let saved = session.stop_when_caught_up().await;
        session.add_split(2);
        session.fixture().seal(1);
        session.catch_up(&mut session.unbounded(1, Some(&saved)).await).await;
    });
}

/// A bounded source may end before the record, or wait for it. A run that is restored after the commit ends at the same place.
pub fn ends_soundly_at_an_uncommitted_record<F: Fixture>() {
    let rule = "a bounded split's end lies before an open transaction, or else the reader waits for it";
    check::<F>(rule, &[&[3 * F::BATCH_SIZE + 1]], async |session| {
        let uncommitted = session.parts[0].lengths[0];
        session.fixture().begin_transaction(0, uncommitted);
        session.parts[0].lengths[0] += 1;
        session.append(0, 0, 2);
        let mut run = session.bounded(1, None).await;
        session.read(&mut run, 1).await;
        let saved = session.save(&run).await;
        session.idle(&mut run, WHILE).await;
        session.fixture().commit_transaction(0, uncommitted);
        session.read(&mut run, usize::MAX).await;
        if run.delivered.len() as i64 == uncommitted {
            session.parts[0].ends = Some(vec![uncommitted]);
        }
        session.verify(&run);
        if !F::RESTORE_MOVES_THE_END {
            let mut restored = session.bounded(1, Some(&saved)).await;
            session.read(&mut restored, usize::MAX).await;
            if restored.delivered != run.delivered {
                let (first, second) = (run.delivered.len(), restored.delivered.len());
                session.broken(format_args!(
                    "it ended after {first} records, but restored after the commit, after {second}"
                ));
            }
        }
    });
}
