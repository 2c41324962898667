//! A source's requests, one of which is failed, or held while the data changes.

use std::sync::{Arc, Condvar, Mutex};
use std::thread::ThreadId;
use std::time::Duration;

use hybrid_source::{Boundedness, Error, ErrorKind, Result, Source};
use tokio::time::Instant;

use super::Fixture;
use super::session::{BatchOf, Run, Session, check};
use crate::lock;

/// The request may hold a lock that the fixture needs.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// A source that waits inside one request makes no other.
const LONGEST_SILENCE: Duration = Duration::from_millis(300);

const SLOW: Duration = Duration::from_millis(80);

/// Lets the suite fail or hold any one request of a source. See [`Fixture::intercept`].
#[derive(Clone, Default)]
pub struct Requests(Arc<(Mutex<Plan>, Condvar)>);

#[derive(Default)]
enum Plan {
    #[default]
    Pass,
    Fail {
        after: usize,
    },
    Hold {
        after: usize,
        /// Its requests are never held, since it has to let them go.
        suite: ThreadId,
    },
    Holding,
    Slow,
}

impl Requests {
    /// Call it before each request, and fail that request with its error. It may block.
    pub fn admit(&self) -> Result<()> {
        let (plan, released) = &*self.0;
        let mut plan = lock(plan);
        match &mut *plan {
            Plan::Fail { after: 0 } => {
                *plan = Plan::Pass;
                return Err(Error::unavailable("the conformance suite failed this request"));
            }
            Plan::Hold { suite, .. } if *suite == std::thread::current().id() => {}
            Plan::Hold { after: 0, .. } => {
                *plan = Plan::Holding;
                drop(released.wait_timeout_while(plan, LONGEST_HOLD, |plan| matches!(plan, Plan::Holding)));
            }
            Plan::Fail { after } | Plan::Hold { after, .. } => *after -= 1,
            Plan::Slow => {
                drop(plan);
                std::thread::sleep(SLOW);
            }
            Plan::Pass | Plan::Holding => {}
        }
        Ok(())
    }

    fn set(&self, plan: Plan) {
        *lock(&self.0.0) = plan;
        self.0.1.notify_all();
    }

    fn is_holding(&self) -> bool {
        matches!(*lock(&self.0.0), Plan::Holding)
    }
}

impl<F: Fixture> Session<F> {
    fn intercept(&mut self) -> Requests {
        let requests = Requests::default();
        self.fixture().intercept(requests.clone());
        requests
    }

    /// Reads on until the request after so many is held, if there is one.
    async fn hold<S: Source<Batch = BatchOf<F>>>(&self, run: &mut Run<S>, requests: &Requests, after: usize) {
        requests.set(Plan::Hold { after, suite: std::thread::current().id() });
        lock(&self.controls).release();
        self.idle_until(run, LONGEST_SILENCE * (after as u32 + 1), || requests.is_holding()).await;
    }
}

/// Each of a run's first requests fails in turn, and then each of a restored run's.
pub fn survives_the_failure_of_any_request<F: Fixture>() {
    let rule = "one failed request loses and repeats nothing, whether the source or the driver tries again";
    check::<F>(rule, &[&[2 * F::BATCH_SIZE + 1, 2]], async |session| {
        let requests = session.intercept();
        let mut run = session.bounded(1, None).await;
        session.read(&mut run, 1).await;
        let saved = session.save(&run).await;
        session.close(run).await;
        for (from, count) in [(None, 30), (Some(&saved), 15)] {
            for after in 0..count {
                requests.set(Plan::Fail { after });
                let mut run = match session.starting(session.source(0, Boundedness::Bounded), 1, from).await {
                    Err(error) if error.kind() == ErrorKind::Unavailable => session.bounded(1, from).await,
                    started => session.must("its start failed", started),
                };
                run.story += &format!(", where request {} failed", after + 1);
                session.finish(&mut run).await;
                session.close(run).await;
            }
        }
    });
}

/// It has read all that there is, and records are written just before one of its next requests.
pub fn survives_a_write_between_any_two_requests<F: Fixture>() {
    check::<F>("what is written between two requests of a fetch is not passed over", &[&[1]], async |session| {
        let requests = session.intercept();
        let mut run = session.unbounded(1, None).await;
        session.catch_up(&mut run).await;
        for after in (0..6).cycle().take(18) {
            session.hold(&mut run, &requests, after).await;
            session.append(0, 0, 3 * F::BATCH_SIZE + 1);
            requests.set(Plan::Pass);
            session.catch_up(&mut run).await;
        }
    });
}

/// It has read all that there is, and the split gets its last records and closes just before one of its next requests.
pub fn survives_a_seal_between_any_two_requests<F: Fixture>() {
    let rule = "a split is finished only if it was known to be sealed before the read that found nothing";
    for after in (0..6).cycle().take(12) {
        check::<F>(rule, &[&[1]], async |session| {
            let requests = session.intercept();
            let mut run = session.unbounded(1, None).await;
            session.catch_up(&mut run).await;
            session.hold(&mut run, &requests, after).await;
            session.append(0, 0, 2);
            session.fixture().seal(0);
            requests.set(Plan::Pass);
            session.catch_up(&mut run).await;
        });
    }
}

/// A split is added, and requests are slowed so that a checkpoint is taken during each, until its records have come.
pub fn restores_between_any_two_requests<F: Fixture>() {
    let rule = "a split counts as known only once it is made, since no checkpoint holds a request that is under way";
    check::<F>(rule, &[&[]], async |session| {
        let requests = session.intercept();
        session.add_split(1);
        for _ in 0..3 {
            let mut run = session.unbounded(1, None).await;
            session.catch_up(&mut run).await;
            requests.set(Plan::Slow);
            session.add_split(2);
            let (mut checkpoints, deadline) = (Vec::new(), Instant::now() + F::PATIENCE);
            while Instant::now() < deadline && run.delivered.len() < session.written() {
                session.idle(&mut run, SLOW / 4).await;
                checkpoints.push(session.save(&run).await);
            }
            requests.set(Plan::Pass);
            drop(run);
            checkpoints.dedup_by(|a, b| a.checkpoint == b.checkpoint);
            for saved in &checkpoints {
                session.catch_up(&mut session.unbounded(1, Some(saved)).await).await;
            }
        }
    });
}

/// All but the last record go, just before one of the reader's requests.
pub fn refuses_a_trim_between_any_two_requests<F: Fixture>() {
    let rule = "what is trimmed between two requests of a fetch is `Error::position_lost`, and is not passed over";
    for after in 0..6 {
        check::<F>(rule, &[&[3 * F::BATCH_SIZE + 1]], async |session| {
            let requests = session.intercept();
            let mut run = session.start_withheld(session.source(0, Boundedness::Bounded), 1).await;
            session.hold(&mut run, &requests, after).await;
            session.fixture().trim(0, 3 * F::BATCH_SIZE);
            requests.set(Plan::Pass);
            if let Some(error) = session.finish_or_fail(&mut run).await.filter(|error| !error.is_position_lost()) {
                session.broken(format_args!("it stopped with another error: {error:?}"));
            }
        });
    }
}
