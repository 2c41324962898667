use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use hybrid_source::{Checkpoint, ErrorKind, Event, HybridSource, Source};
use hybrid_source_testkit::doubles::Tier;

use crate::job::{HOUR, Job, SECOND, backfill, carry_on, log, on_read};

#[test]
fn a_next_that_is_dropped_after_every_poll_loses_nothing() {
    let log = log(3, 10, 10);
    let mut job = Job::start(backfill(&log), 2);
    let mut dropped = 0;
    loop {
        match job.stream.next().now_or_never() {
            Some(Some(Ok(Event::Batch(batch)))) => job.records.extend(batch.iter().map(|at| (at.partition, at.offset))),
            Some(Some(event)) => drop(event.unwrap()),
            Some(None) => break,
            None => {
                dropped += 1;
                assert!(job.runtime.step(), "the stream hangs");
            }
        }
    }
    assert!(dropped > 10);
    job.assert_has_read(&log);
}

#[test]
fn read_ahead_is_bounded_and_moves_no_position_and_a_full_queue_does_not_delay_the_close() {
    for blocking in [false, true] {
        let (log, fetched) = (log(1, 0, 1_000), Arc::new(AtomicI64::new(0)));
        let seen = fetched.clone();
        on_read(&log, Tier::Live, move |_, offset| {
            seen.store(offset, Ordering::SeqCst);
            Ok(Duration::ZERO)
        });
        let source = log.live().bounded().batch_size(1);
        let mut job = Job::start(if blocking { source.clone().blocking() } else { source.clone() }, 1);
        job.read_until(|job| job.records.len() == 1);
        job.runtime.advance(HOUR);
        assert_eq!(fetched.load(Ordering::SeqCst), 256);

        let (checkpoint, Job { stream, runtime, .. }) = (job.snapshot(), job);
        runtime.block_on(stream.close()).unwrap();
        runtime.advance(SECOND / 100);
        assert_eq!((runtime.tasks(), fetched.load(Ordering::SeqCst)), (0, 256));
        Job::restore(source, 1, &checkpoint).finish(&log);
    }
}

#[test]
fn dropping_the_stream_ends_fetches_and_listings_that_are_under_way() {
    let log = log(2, 0, 8);
    let mut job = Job::start(log.live(), 2);
    job.read_until_quiet();
    log.intercept(|_| Ok(HOUR));
    job.read_until_quiet();
    assert_eq!(job.runtime.tasks(), 3);
    drop(job.stream);
    job.runtime.advance(SECOND / 100);
    assert_eq!(job.runtime.tasks(), 0);
}

#[test]
fn a_hot_reader_does_not_starve_the_others() {
    let log = log(3, 0, 8);
    log.append(0, 1_000);
    let mut job = Job::start(log.live(), 3);
    job.read_until(|job| !job.records.is_empty());
    job.next_within(Duration::ZERO);
    job.runtime.advance(SECOND);
    job.read_until(|job| job.records.len() >= 40);
    assert_eq!(job.records.iter().filter(|record| record.0 != 0).count(), 16);
}

#[test]
fn a_quiet_source_after_the_switch_is_checkpointed_and_does_not_spin() {
    let log = log(2, 4, 4);
    let chain = HybridSource::builder(log.archive()).then(log.live(), carry_on).build();
    let mut job = Job::try_from(chain.stream().parallelism(2).checkpoint_interval(10 * SECOND)).unwrap();
    job.read_until(|job| job.records.len() == 16);
    let (steps, since) = (job.runtime.steps(), job.runtime.now());
    for _ in 0..6 {
        assert!(matches!(job.next(), Some(Ok(Event::CheckpointDue))));
    }
    assert_eq!((job.runtime.now() - since).as_secs_f64().round(), 60.0);
    // Two readers look ten times a second and the enumerator twice, at two or three polls each.
    assert!(job.runtime.steps() - steps < 60 * 60);
}

#[test]
fn the_backlog_counts_assigned_and_waiting_splits_and_falls_to_nothing() {
    let log = log(3, 12, 0);
    let mut job = Job::start(log.archive(), 1);
    job.read_until(|job| job.records.len() == 4);
    assert_eq!(job.stream.backlog().bytes, Some(32 * (512 << 10)));
    job.finish(&log);
    assert_eq!(job.stream.backlog().bytes, None);
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let stream = || log(1, 0, 0).live().stream();
    for (builder, cause) in [
        (stream().parallelism(0), "parallelism is 0"),
        (stream().parallelism(1025), "parallelism is 1025"),
        (stream().from_checkpoint(3), "without a checkpoint store"),
        (stream().checkpoints("unused").restore(Checkpoint::default()), "not from both"),
    ] {
        let error = Job::try_from(builder).err().unwrap();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(cause), "{error}");
    }
    let error = futures::executor::block_on(stream().start()).err().unwrap();
    assert_eq!(error.message(), "no Tokio runtime is running");
}
