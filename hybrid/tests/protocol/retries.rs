use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hybrid_source::{Error, ErrorKind, HybridSource, Result, Source};
use hybrid_source_testkit::doubles::{LogRequest, LogSource, Tier};

use crate::job::{HOUR, Job, SECOND, log, on_read};

/// Counts its attempts, and fails those that `fails` picks.
#[derive(Clone)]
struct Flaky {
    attempts: Arc<AtomicU32>,
    fails: fn(u32) -> bool,
}

impl Flaky {
    fn new(fails: fn(u32) -> bool) -> Self {
        Self { attempts: Arc::default(), fails }
    }

    fn attempt(&self) -> Result<Duration> {
        match (self.fails)(self.attempts.fetch_add(1, Ordering::SeqCst)) {
            true => Err(Error::unavailable("the server is down")),
            false => Ok(Duration::ZERO),
        }
    }

    fn attempts(&self) -> u32 {
        self.attempts.load(Ordering::SeqCst)
    }
}

#[test]
fn retries_back_off_and_end_with_the_patience() {
    let (log, flaky) = (log(1, 0, 4), Flaky::new(|_| true));
    let server = flaky.clone();
    on_read(&log, Tier::Live, move |_, _| server.attempt());
    let mut job = Job::try_from(log.live().stream().parallelism(1).retry_for(60 * SECOND)).unwrap();
    let error = job.read_to_error();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Unavailable, "the server is down"));
    // Seven pauses that double from 50 ms, and eleven of five seconds.
    assert_eq!((flaky.attempts(), job.runtime.now().as_secs()), (19, 61));
}

#[test]
fn progress_between_failures_renews_the_patience() {
    let (log, flaky) = (log(1, 0, 400), Flaky::new(|attempt| attempt % 4 != 0));
    on_read(&log, Tier::Live, move |_, _| flaky.attempt());
    let mut job = Job::try_from(log.live().bounded().stream().parallelism(1).retry_for(SECOND)).unwrap();
    job.finish(&log);
    assert!(job.runtime.now() > 30 * SECOND);
}

#[test]
fn rare_failures_on_a_quiet_source_do_not_add_up() {
    // An idle reader asks ten times a second, so this is one failure in 200 seconds.
    let (log, flaky) = (log(1, 0, 0), Flaky::new(|attempt| attempt % 2_000 == 0));
    let server = flaky.clone();
    on_read(&log, Tier::Live, move |_, _| server.attempt());
    assert!(Job::start(log.live(), 1).next_within(HOUR / 4).is_none());
    assert!(flaky.attempts() > 8_000);
}

#[test]
fn a_reader_that_keeps_failing_does_not_disturb_another() {
    let (log, healthy) = (log(2, 0, 40), Flaky::new(|_| false));
    let server = healthy.clone();
    on_read(&log, Tier::Live, move |partition, _| match partition {
        0 => Err(Error::unavailable("no leader")),
        _ => server.attempt().map(|_| SECOND / 10),
    });
    let mut job = Job::start(log.live().bounded(), 2);
    job.read_until_quiet();
    // Ten batches and the end, with no read made twice.
    assert_eq!((job.records.len(), healthy.attempts()), (40, 11));
}

#[test]
fn bad_data_is_not_retried() {
    let (log, counter) = (log(1, 0, 4), Flaky::new(|_| false));
    let server = counter.clone();
    on_read(&log, Tier::Live, move |_, _| server.attempt().and(Err(Error::data("malformed"))));
    assert_eq!((Job::start(log.live(), 1).read_to_error().kind(), counter.attempts()), (ErrorKind::Data, 1));
}

#[test]
fn listings_and_switch_functions_are_retried() {
    let (log, listing, switching) =
        (log(2, 3, 3), Flaky::new(|attempt| attempt < 3), Flaky::new(|attempt| attempt < 3));
    let (lister, switcher) = (listing.clone(), switching.clone());
    log.intercept(move |request| match request {
        LogRequest::List(Tier::Archive) => lister.attempt(),
        _ => Ok(Duration::ZERO),
    });
    let chain = HybridSource::builder(log.archive()).then(log.live().bounded(), move |switch| {
        std::future::ready(switcher.attempt().and(LogSource::positions(&switch)))
    });
    Job::start(chain.build(), 2).finish(&log);
    assert_eq!((listing.attempts(), switching.attempts()), (4, 4));
}

#[test]
fn a_reader_that_panics_is_an_error_and_not_an_end() {
    let log = log(1, 0, 8);
    on_read(&log, Tier::Live, |_, offset| if offset == 0 { Ok(Duration::ZERO) } else { panic!("out of bounds") });
    for source in [log.live().bounded(), log.live().bounded().blocking()] {
        let mut job = Job::start(source, 1);
        assert_eq!(job.read_to_error().message(), "background work panicked: out of bounds");
        assert_eq!(job.records.len(), 4);
    }
}
