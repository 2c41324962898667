use std::sync::Arc;

use hybrid_source::Sink;

use super::SinkFixture;
use super::session::check;
use super::tripwire::Point::{self, *};
use super::tripwire::Trip;
use crate::lock;

/// Over several commits. A second run of the finished job adds nothing.
pub fn writes_each_record_once<F: SinkFixture>() {
    check::<F>("a commit shows each record that was written, once and in order", async |session| {
        session.finish(None).await;
        session.tell("the finished job was run again");
        session.finish(None).await;
    });
}

/// The output is read after a `write`, after `prepare`, and after `commit`.
pub fn shows_records_at_the_commit<F: SinkFixture>() {
    for point in [AfterWrite, AfterPrepare, AfterCommit] {
        check::<F>("records are hidden until `commit`, and show from then on", async |session| {
            let run = session.run_to(point, 1).await;
            session.tell(format_args!("the output was read {point}"));
            let committed = lock(&run.wire).committed;
            session.expect_shown(committed).await;
        });
    }
}

/// A job has no records at all; and in another, every other checkpoint has none, and a run crashes in one.
pub fn commits_nothing<F: SinkFixture>() {
    const RULE: &str = "a checkpoint with no records commits, and changes nothing";
    check::<F>(RULE, async |session| {
        session.records = 0;
        session.finish(None).await;
        session.finish(None).await;
    });
    check::<F>(RULE, async |session| {
        session.idles = true;
        session.crash_at(BeforeEmptyCommit, 1).await;
        session.finish(None).await;
    });
}

/// At the job's first commit with records, and again at a later one.
fn crash<F: SinkFixture>(rule: &'static str, point: Point) {
    check::<F>(rule, async |session| {
        session.crash_at(point, 0).await;
        session.crash_at(point, 1).await;
        session.finish(None).await;
    });
}

/// The records come again, so what the crashed run left must never show.
pub fn survives_a_crash_before_the_save<F: SinkFixture>() {
    for point in [AfterWrite, AfterPrepare] {
        crash::<F>("what no checkpoint holds is never shown", point);
    }
}

/// A new sink has only the saved state to go by.
pub fn survives_a_crash_after_the_save<F: SinkFixture>() {
    crash::<F>("`recover` commits what was prepared, or says that it was rolled back", BeforeCommit);
}

/// The next run does not know that the commit happened.
pub fn survives_a_crash_after_the_commit<F: SinkFixture>() {
    crash::<F>("a commit that is repeated shows nothing twice", AfterCommit);
}

/// After a crash around a commit, the next runs crash before they have saved anything new.
pub fn survives_a_crash_in_recovery<F: SinkFixture>() {
    for point in [BeforeCommit, AfterCommit] {
        check::<F>("`open` and `recover` are safe to repeat", async |session| {
            session.crash_at(point, 1).await;
            for point in [AfterOpen, AfterRecover, BeforeEmptyCommit] {
                session.crash_at(point, 0).await;
            }
            session.finish(None).await;
        });
    }
}

/// The same sink is aborted and opened again.
fn fail<F: SinkFixture>(rule: &'static str, points: &[Point]) {
    for &point in points {
        check::<F>(rule, async |session| {
            session.tell(format_args!("a run was unavailable {point}"));
            session.finish(Some(Trip { point, after_commits: 1, fails: true })).await;
        });
    }
}

/// A `write` or a `prepare` does its work, and then reports a failure.
pub fn survives_a_failure_before_the_save<F: SinkFixture>() {
    fail::<F>("`open` forgets all that no checkpoint holds", &[AfterWrite, AfterPrepare]);
}

/// A commit fails before it has done anything, or its answer is lost.
pub fn survives_a_failure_after_the_save<F: SinkFixture>() {
    fail::<F>("`abort` keeps what was prepared, and a commit is safe to repeat", &[BeforeCommit, AfterCommit]);
}

/// A run stalls at each point, and wakes up at each point of its successor. Either may then fail, but a third run
/// must finish the job.
pub fn survives_a_fenced_run<F: SinkFixture>() {
    for stalled_at in [BeforeOpen, AfterOpen, AfterWrite, AfterPrepare, BeforeCommit] {
        for woken_at in [AfterWrite, BeforeCommit, AfterCommit] {
            check::<F>("a run that has been fenced cannot change its successor's output", async |session| {
                session.crash_at(AfterCommit, 0).await;
                let mut stalled = session.run_to(stalled_at, 0).await;
                session.tell(format_args!("a run stalled {stalled_at}"));
                let mut successor = session.run_to(woken_at, 0).await;
                session.tell(format_args!("it woke up while the next was {woken_at}"));
                session.drive(&mut stalled).await;
                session.drive(&mut successor).await;
                drop((stalled, successor));
                session.finish(None).await;
            });
        }
    }
}

/// A job crashes with its first records saved and hidden, and another job begins on the same output. Either may be
/// refused, but a run that ends well has lost nothing.
pub fn survives_another_job<F: SinkFixture>() {
    check::<F>("a job leaves alone what another job has prepared, or that job notices", async |session| {
        session.crash_at(BeforeCommit, 0).await;
        let own = std::mem::take(&mut session.checkpoints);
        session.drive(&mut session.start(Some(Trip { point: AfterWrite, after_commits: 0, fails: false }))).await;
        session.tell("a job with other checkpoints began on the same output, and the first was run again");
        session.checkpoints = own;
        if let Some(Ok(())) = session.drive(&mut session.start(None)).await {
            session.expect_shown(session.records).await;
        }
    });
}

const AHEAD: &str = "`is_ahead` refuses a run whose checkpoint is behind the output";

/// The checkpoints are put back as they were after the first commit. The run may be refused, or write nothing twice.
pub fn refuses_an_old_checkpoint<F: SinkFixture>() {
    for point in [BeforeCommit, AfterWrite] {
        check::<F>(AHEAD, async |session| {
            session.crash_at(point, 1).await;
            let backup = Arc::new(session.checkpoints.fork());
            session.finish(None).await;
            session.checkpoints = backup;
            session.tell("the job finished, and its checkpoints were restored from a backup");
            session.drive(&mut session.start(None)).await;
            session.expect_shown(session.records).await;
        });
    }
}

/// The same with no checkpoint at all.
pub fn refuses_a_lost_checkpoint<F: SinkFixture>() {
    check::<F>(AHEAD, async |session| {
        session.finish(None).await;
        session.checkpoints = Arc::default();
        session.tell("the job finished, and its checkpoints were lost");
        session.drive(&mut session.start(None)).await;
        session.expect_shown(session.records).await;
    });
}

/// Two outputs have different identities, so that one's checkpoint is never used with the other.
pub fn names_its_output<F: SinkFixture>() {
    check::<F>("a sink's identity names its output", async |session| {
        let other = F::create();
        let identity = session.fixture.sink().identity();
        if identity == other.sink().identity() {
            session.broken(format_args!("two outputs are both `{identity}`"));
        }
    });
}
