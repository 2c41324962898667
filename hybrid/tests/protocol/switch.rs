use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{pending, ready};
use hybrid_source::{Checkpoint, Error, ErrorKind, HybridSource, Source};
use hybrid_source_testkit::doubles::{MemoryLog, Positions, Tier};

use crate::job::{Chain, HOUR, Job, backfill, carry_on, heal, log, on_read};

type Seen = Vec<(usize, i64)>;

/// A backfill that keeps the partitions and positions that each call of its switch function saw.
fn watched(log: &MemoryLog) -> (Chain, Arc<Mutex<Vec<Seen>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let chain = HybridSource::builder(log.archive()).then(log.live().bounded(), move |switch| {
        seen.lock().unwrap().push(switch.previous_splits().iter().map(|at| (at.partition, at.next)).collect());
        carry_on(switch)
    });
    (chain.build(), calls)
}

#[test]
fn a_checkpoint_before_any_read_keeps_the_restored_positions() {
    let log = log(3, 10, 10);
    for records in [8, 40] {
        let mut first = Job::start(backfill(&log), 2);
        first.read_until(|job| job.records.len() >= records);
        let second = Job::restore(backfill(&log), 3, &first.snapshot());
        Job::restore(backfill(&log), 1, &second.snapshot()).finish(&log);
    }
}

#[test]
fn splits_finished_before_a_crash_give_the_cut_at_any_parallelism() {
    let log = log(3, 9, 5);
    on_read(&log, Tier::Archive, |partition, offset| Ok(HOUR * u32::from(partition == 0 && offset > 0)));
    let mut first = Job::start(backfill(&log), 2);
    first.read_until_quiet();
    assert_eq!((first.records.len(), first.switches.len()), (4 + 9 + 9, 0));
    heal(&log);
    for readers in [1, 2, 5] {
        let (chain, calls) = watched(&log);
        Job::restore(chain, readers, &first.snapshot()).finish(&log);
        assert_eq!(*calls.lock().unwrap(), [[(0, 9), (1, 9), (2, 9)]]);
    }
}

#[test]
fn more_finished_splits_than_fit_in_a_chunk_all_reach_the_switch() {
    let log = log(1_100, 1, 0);
    let mut first = Job::start(backfill(&log), 1);
    first.read_until(|job| job.records.len() == 1_050);
    let (chain, calls) = watched(&log);
    Job::restore(chain, 3, &first.snapshot()).finish(&log);
    assert_eq!(calls.lock().unwrap()[0].len(), 1_100);
}

#[test]
fn a_restore_after_the_switch_needs_neither_the_history_nor_the_switch_function() {
    let log = log(2, 6, 6);
    let mut first = Job::start(backfill(&log), 2);
    first.read_until(|job| !job.switches.is_empty());
    let deleted = MemoryLog::new(0);
    deleted.intercept(|_| Err(Error::failed("the archive is gone")));
    let chain =
        HybridSource::builder(deleted.archive()).then(log.live().bounded(), |_| ready(Err(Error::failed("ran"))));
    Job::restore(chain.build(), 3, &first.snapshot()).finish(&log);
}

#[test]
fn a_start_that_was_worked_out_and_not_yet_assigned_is_kept_as_numbers() {
    let log = log(1, 3, 2);
    let chain = || {
        let now = log.clone();
        let latest = move |_| ready(Ok(Positions::from([(0, now.bounds(0).end)])));
        HybridSource::builder(log.archive()).then(log.live().bounded(), latest).build()
    };
    let mut first = Job::start(chain(), 1);
    first.read_until(|job| !job.switches.is_empty());
    let checkpoint = first.snapshot();
    log.append(0, 2);
    let mut second = Job::restore(chain(), 1, &checkpoint);
    second.read_until(|job| job.records.len() == 5);
    assert_eq!(second.records[3..], [(0, 5), (0, 6)]);
}

#[test]
fn a_checkpoint_during_the_switch_function_runs_it_again() {
    let log = log(2, 6, 6);
    let mut first =
        Job::start(HybridSource::builder(log.archive()).then(log.live().bounded(), |_| pending()).build(), 2);
    first.read_until_quiet();
    assert_eq!(first.records.len(), 12);
    let (chain, calls) = watched(&log);
    Job::restore(chain, 1, &first.snapshot()).finish(&log);
    assert_eq!(*calls.lock().unwrap(), [[(0, 6), (1, 6)]]);
}

#[test]
fn the_third_source_waits_for_a_slow_reader_of_the_second() {
    let (first, second, third) = (log(1, 1, 0), log(2, 2, 0), log(3, 1, 0));
    on_read(&second, Tier::Archive, |partition, _| Ok(HOUR * partition as u32));
    let chain = HybridSource::builder(first.archive()).followed_by(second.archive()).followed_by(third.archive());
    let mut job = Job::start(chain.build(), 3);
    job.read_until_quiet();
    assert_eq!((job.records.len(), job.switches.as_slice()), (3, [(0, 1)].as_slice()));
    job.read_until(|job| job.switches.len() == 2);
    assert_eq!(job.records[3..], [(1, 0), (1, 1)]);
    job.read_until(|job| job.records.len() == 8);
    assert!(job.next().is_none());
}

#[test]
fn a_second_source_with_the_same_split_ids_is_read_whole() {
    let log = log(2, 5, 0);
    let mut job = Job::start(HybridSource::builder(log.archive()).followed_by(log.archive()).build(), 2);
    job.read_until(|job| !job.switches.is_empty());
    job.assert_has_read(&log);
    job.records.clear();
    job.finish(&log);
}

#[test]
fn readers_without_a_split_neither_hold_up_the_switch_nor_the_end() {
    for partitions in [0, 1] {
        let log = log(partitions, 5, 5);
        let mut job = Job::start(backfill(&log), 8);
        job.finish(&log);
        assert_eq!(job.switches, [(0, 1)]);
    }
}

#[test]
fn a_last_split_that_cannot_be_read_is_an_error_and_no_switch() {
    for error in [Error::data("row 5 is malformed"), Error::unavailable("the bucket is down")] {
        let (log, fault) = (log(2, 6, 3), error.clone());
        on_read(&log, Tier::Archive, move |partition, offset| match (partition, offset) {
            (1, 4) => Err(fault.clone()),
            _ => Ok(Duration::ZERO),
        });
        let (chain, calls) = watched(&log);
        let mut job = Job::start(chain, 2);
        assert_eq!(job.read_to_error().message(), error.message());
        assert!(job.next().is_none() && job.switches.is_empty() && calls.lock().unwrap().is_empty());
        heal(&log);
        Job::restore(backfill(&log), 2, &job.snapshot()).finish(&log);
    }
}

#[test]
fn splits_that_a_reader_finished_before_it_failed_count_once() {
    let (log, failures) = (log(3, 9, 1), AtomicUsize::new(0));
    on_read(&log, Tier::Archive, move |partition, offset| {
        match (partition, offset) == (2, 4) && failures.fetch_add(1, Ordering::SeqCst) < 3 {
            true => Err(Error::unavailable("a hiccup")),
            false => Ok(Duration::ZERO),
        }
    });
    let (chain, calls) = watched(&log);
    Job::start(chain, 1).finish(&log);
    assert_eq!(*calls.lock().unwrap(), [[(0, 9), (1, 9), (2, 9)]]);
}

#[test]
fn records_archived_while_the_job_is_down_come_once() {
    for records in [0, 4] {
        let log = log(2, 8, 8);
        let mut first = Job::start(backfill(&log), 1);
        first.read_until(|job| job.records.len() >= records);
        log.archive_before(0, 14);
        Job::restore(backfill(&log), 1, &first.snapshot()).finish(&log);
    }
}

#[test]
fn the_checkpoint_of_an_edited_chain_is_refused() {
    let log = log(1, 2, 2);
    let checkpoint = Job::start(backfill(&log), 1).snapshot();
    let start = || HybridSource::builder(log.archive());
    for edited in [
        start().build(),
        start().followed_by(MemoryLog::named("other", 1).live()).build(),
        start().followed_by(log.archive()).followed_by(log.live()).build(),
    ] {
        let error = Job::try_from(edited.stream().restore(checkpoint.clone())).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Checkpoint);
        assert!(error.message().contains("it was made by: the archive of log, then log\n"), "{error}");
    }
}

#[test]
fn nothing_may_follow_an_unbounded_source() {
    let log = log(1, 0, 0);
    let error =
        Job::try_from(HybridSource::builder(log.live()).followed_by(log.live()).build().stream()).err().unwrap();
    assert_eq!(error.message(), "source 1 (log) never ends, so nothing can follow it");
}

#[test]
fn a_switch_function_that_fails_or_panics_stops_the_stream_at_a_usable_checkpoint() {
    for (panics, kind) in [(false, ErrorKind::Handoff), (true, ErrorKind::Bug)] {
        let log = log(2, 3, 3);
        let chain = HybridSource::builder(log.archive()).then(log.live().bounded(), move |_| async move {
            assert!(!panics, "a gap");
            Err(Error::handoff("a gap"))
        });
        let mut job = Job::start(chain.build(), 2);
        let error = job.read_to_error();
        assert!(error.kind() == kind && error.message().ends_with("a gap"), "{error:?}");
        Job::restore(backfill(&log), 2, &job.snapshot()).finish(&log);
    }
}

/// The golden files hold the driver's sections, the chain's state, and splits both finished and not.
#[test]
fn checkpoints_of_version_1_restore_on_both_sides_of_the_switch() {
    let before: &[u8] = include_bytes!("../golden/before-the-switch-v1.checkpoint");
    let after: &[u8] = include_bytes!("../golden/after-the-switch-v1.checkpoint");
    for (golden, records, switches) in [(before, 13, 1), (after, 31, 0)] {
        let log = log(3, 9, 9);
        let mut job = Job::restore(backfill(&log), 2, &Checkpoint::from_bytes(golden).unwrap());
        assert_eq!(job.records.len(), records);
        job.finish(&log);
        assert_eq!(job.switches.len(), switches);
    }
}
