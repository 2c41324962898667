use futures::future::{pending, ready};
use hybrid_source::{Error, ErrorKind, HybridSource, HybridSourceBuilder};
use hybrid_source_testkit::doubles::{LogSource, MemoryLog, Tier};

use crate::job::{Chain, HOUR, Job, backfill, carry_on, heal, log, on_read};

fn forward(log: &MemoryLog) -> HybridSourceBuilder<LogSource, LogSource> {
    HybridSource::builder(log.archive()).then(log.live().bounded(), carry_on)
}

/// Once the archive is listed, it grows, and the first partition expires up to its new end.
fn expire_during_the_backfill(job: &mut Job<Chain>, log: &MemoryLog) {
    job.read_until(|job| !job.records.is_empty());
    log.archive_before(0, 12);
    log.expire_before(0, 12);
}

#[test]
fn an_expired_position_is_read_from_the_archive_and_the_others_pass_through() {
    for readers in [1, 2, 4] {
        let log = log(3, 6, 14);
        let mut job = Job::start(forward(&log).or_back(carry_on).build(), readers);
        expire_during_the_backfill(&mut job, &log);
        job.finish(&log);
        assert_eq!(job.switches, [(0, 1), (1, 0), (0, 1)]);
    }
}

#[test]
fn a_position_that_expires_while_the_job_is_down_hands_back() {
    let log = log(2, 4, 16);
    let mut first = Job::start(forward(&log).or_back(carry_on).build(), 2);
    first.read_until(|job| job.records.len() >= 12);
    log.archive_before(1, 18);
    log.expire_before(1, 17);
    let mut second = Job::restore(forward(&log).or_back(carry_on).build(), 3, &first.snapshot());
    second.finish(&log);
    assert_eq!(second.switches, [(1, 0), (0, 1)]);
}

#[test]
fn a_reader_that_had_already_ended_reports_its_splits_too() {
    let log = log(2, 6, 14);
    on_read(&log, Tier::Live, |partition, _| Ok(HOUR * u32::from(partition == 0)));
    let mut job = Job::start(forward(&log).or_back(carry_on).build(), 2);
    expire_during_the_backfill(&mut job, &log);
    job.read_until_quiet();
    assert_eq!(job.records.len(), 6 + 20);
    heal(&log);
    job.finish(&log);
}

#[test]
fn a_checkpoint_while_handing_back_loses_nothing() {
    let log = log(3, 6, 14);
    let mut first = Job::start(forward(&log).or_back(|_| pending()).build(), 2);
    expire_during_the_backfill(&mut first, &log);
    first.read_until_quiet();
    Job::restore(forward(&log).or_back(carry_on).build(), 1, &first.snapshot()).finish(&log);
}

#[test]
fn a_chain_with_no_way_back_stops_and_never_jumps() {
    let log = log(1, 6, 14);
    let mut job = Job::start(backfill(&log), 1);
    expire_during_the_backfill(&mut job, &log);
    let error = job.read_to_error();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Handoff, "log/0 starts at 12, after offset 6"));
    assert_eq!(job.records.len(), 6);
}

#[test]
fn the_way_back_may_refuse() {
    let log = log(1, 6, 14);
    let mut job = Job::start(forward(&log).or_back(|_| ready(Err(Error::handoff("a true gap")))).build(), 2);
    expire_during_the_backfill(&mut job, &log);
    assert_eq!(job.read_to_error().message(), "a true gap");
}

#[test]
fn a_true_gap_stops_after_one_round() {
    let log = log(2, 6, 14);
    let mut job = Job::start(forward(&log).or_back(carry_on).build(), 2);
    log.expire_before(0, 9);
    let error = job.read_to_error();
    assert_eq!(error.kind(), ErrorKind::Handoff);
    assert!(
        error.message().starts_with("log/0 starts at 9, after offset 6\nthe source before it was asked"),
        "{error}"
    );
    assert_eq!(job.switches, [(0, 1), (1, 0), (0, 1)]);
}
