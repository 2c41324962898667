//! Watermarks over logs in which a record's time is its offset, in seconds.

use std::time::Duration;

use futures::StreamExt;
use futures::future::ready;
use hybrid_source::{Checkpoint, Event, HybridSource, Source, Timed, Watermarks};
use hybrid_source_testkit::doubles::{MemoryLog, Tier};

use crate::job::*;

const MINUTE: Duration = Duration::from_secs(60);

fn in_order() -> Watermarks<Records> {
    Watermarks::bounded_delay(Duration::ZERO)
}

fn uneven(lengths: &[i64]) -> MemoryLog {
    let log = MemoryLog::new(lengths.len());
    lengths.iter().enumerate().for_each(|(partition, &length)| _ = log.append(partition, length));
    log
}

struct Watched<S: Source> {
    job: Job<S>,
    watermarks: Vec<i64>,
    /// The furthest that a record was ahead of the watermark, once there was one.
    lead: i64,
}

impl<S: Source<Batch = Records>> Watched<S> {
    fn restore(source: S, readers: usize, watermarks: Watermarks<Records>, from: Checkpoint) -> Self {
        let job = Job::try_from(source.stream().parallelism(readers).watermarks(watermarks).restore(from)).unwrap();
        Self { job, watermarks: Vec::new(), lead: 0 }
    }

    fn start(source: S, readers: usize, watermarks: Watermarks<Records>) -> Self {
        Self::restore(source, readers, watermarks, Checkpoint::default())
    }

    /// False at the end, or if nothing comes for `limit`.
    fn step(&mut self, limit: Duration) -> bool {
        let Some(Some(event)) = self.job.next_within(limit) else { return false };
        match (event.unwrap(), self.watermarks.last()) {
            (Event::Watermark(watermark), last) => {
                assert!(Some(&watermark) > last);
                self.watermarks.push(watermark);
            }
            (Event::Batch(batch), Some(watermark)) => {
                self.lead = self.lead.max(batch.last().unwrap().event_time() - watermark)
            }
            _ => {}
        }
        true
    }

    /// The watermark in seconds, once nothing has come for `limit`.
    fn after_quiet(&mut self, limit: Duration) -> Option<i64> {
        while self.step(limit) {}
        self.watermarks.last().map(|watermark| watermark / 1000)
    }

    fn away_for(&self, duration: Duration) {
        self.job.runtime.block_on(self.job.runtime.executor().sleep(duration));
    }

    #[track_caller]
    fn assert_exact_and_punctual(&self, log: &MemoryLog) {
        self.job.assert_has_read(log);
        assert_eq!(self.job.stream.late_records(), 0);
    }
}

#[test]
fn the_watermark_waits_for_a_silent_older_split_and_trails_by_the_delay() {
    let log = uneven(&[100, 11]);
    let mut run = Watched::start(log.live(), 1, Watermarks::bounded_delay(5 * SECOND));
    assert_eq!(run.after_quiet(5 * MINUTE), Some(5));
    log.append(1, 10);
    assert_eq!(run.after_quiet(SECOND), Some(15));
    run.assert_exact_and_punctual(&log);
}

#[test]
fn an_idle_split_is_passed_and_counts_again_when_it_speaks() {
    let log = uneven(&[100, 11]);
    let mut run = Watched::start(log.live(), 2, in_order().idle_after(MINUTE));
    assert_eq!(run.after_quiet(MINUTE * 9 / 10), Some(10));
    assert_eq!(run.after_quiet(5 * MINUTE), Some(99), "with all idle, it stays at the newest");
    log.append(1, 100);
    assert_eq!((run.after_quiet(SECOND), run.job.stream.late_records()), (Some(110), 88));
    log.append(0, 100);
    assert_eq!(run.after_quiet(SECOND), Some(110));
}

#[test]
fn the_watermark_passes_the_switch_with_more_readers_than_partitions() {
    let log = log(2, 20, 30);
    let chain = HybridSource::builder(log.archive()).then(log.live(), carry_on).build();
    let mut run = Watched::start(chain, 4, in_order());
    assert_eq!(run.after_quiet(5 * MINUTE), Some(49));
    assert!(run.watermarks[0] < 19_000, "it moves during the backfill");
    run.assert_exact_and_punctual(&log);
}

#[test]
fn a_partition_whose_history_ends_early_holds_the_watermark_until_the_switch() {
    let log = uneven(&[100, 100]);
    log.archive_before(0, 10);
    log.archive_before(1, 90);
    let mut run = Watched::start(backfill(&log), 2, in_order().max_drift(SECOND));
    run.after_quiet(HOUR);
    run.assert_exact_and_punctual(&log);
    assert_eq!(run.watermarks.last(), Some(&i64::MAX));
}

#[test]
fn a_finished_split_beside_idle_ones_is_no_end() {
    let log = uneven(&[8, 40]);
    on_read(&log, Tier::Live, |partition, offset| {
        Ok(if (partition, offset) == (1, 20) { 9 * HOUR } else { Duration::ZERO })
    });
    let mut run = Watched::start(log.live().bounded(), 2, in_order().idle_after(SECOND));
    assert_eq!(run.after_quiet(5 * MINUTE), Some(19));
}

#[test]
fn a_split_with_a_backlog_is_not_idle_however_slow() {
    let log = uneven(&[40, 40]);
    on_read(&log, Tier::Live, |partition, _| Ok(MINUTE * partition as u32));
    let mut run = Watched::start(log.live().bounded(), 2, in_order().idle_after(SECOND));
    run.after_quiet(HOUR);
    run.assert_exact_and_punctual(&log);
}

#[test]
fn a_split_that_is_held_by_a_slow_consumer_is_not_idle() {
    let log = uneven(&[800, 800]);
    let mut run = Watched::start(log.live(), 1, in_order().idle_after(SECOND));
    while run.job.records.len() < 1600 && run.step(HOUR) {
        run.away_for(3 * SECOND);
    }
    run.assert_exact_and_punctual(&log);
}

#[test]
fn a_paused_split_is_not_idle_and_resumes_when_the_slowest_is() {
    let log = uneven(&[200, 4]);
    let mut run = Watched::start(log.live(), 2, in_order().idle_after(MINUTE).max_drift(10 * SECOND));
    for _ in 0..5 {
        run.after_quiet(MINUTE / 2);
        log.append(1, 1);
    }
    assert_eq!((run.after_quiet(SECOND), run.job.records.len()), (Some(8), 9 + 20));
    assert_eq!(run.after_quiet(5 * MINUTE), Some(199));
    run.assert_exact_and_punctual(&log);
}

#[test]
fn alignment_bounds_the_lead_and_takes_no_time() {
    let log = log(8, 400, 100);
    for readers in [1, 3, 9] {
        let mut run = Watched::start(backfill(&log), readers, in_order().max_drift(3 * SECOND));
        while run.step(HOUR) {}
        run.assert_exact_and_punctual(&log);
        assert!((4000..=3000 + 4000).contains(&run.lead), "{}", run.lead);
        assert!(run.job.runtime.executor().now() < SECOND, "no timer may set the pace");
    }
}

#[test]
fn a_split_reader_that_ignores_pauses_cannot_block_the_slowest_split() {
    let log = MemoryLog::new(2);
    log.skip(0, 100_000);
    (0..2).for_each(|partition| _ = log.append(partition, 2200));
    let Job { stream, runtime, .. } =
        Watched::start(log.live().bounded().batch_size(1), 1, in_order().max_drift(SECOND)).job;
    let batches = stream.filter(|event| ready(matches!(event, Ok(Event::Batch(_))))).count();
    assert_eq!(runtime.within(HOUR, batches), Some(4400));
}

#[test]
fn the_watermark_and_a_silent_splits_share_resume_from_a_checkpoint() {
    let log = uneven(&[100, 11]);
    let mut first = Watched::start(log.live(), 1, in_order());
    first.after_quiet(SECOND);
    let mut second = Watched::restore(log.live(), 2, in_order(), first.job.snapshot());
    assert_eq!(second.after_quiet(SECOND), Some(10));
    log.append(1, 200);
    assert_eq!(second.after_quiet(SECOND), Some(99));
}

#[test]
fn a_jump_needs_a_second_record() {
    let log = uneven(&[10]);
    let mut run = Watched::start(log.live(), 1, in_order().max_jump(MINUTE));
    log.skip(0, 990);
    log.append(0, 1);
    assert_eq!(run.after_quiet(SECOND), Some(9));
    log.append(0, 1);
    assert_eq!(run.after_quiet(SECOND), Some(1001));
}

#[test]
fn a_custom_strategy_is_made_for_each_split() {
    let every_third_batch = || {
        let mut batches = 0;
        move |batch: &Records| {
            batches += 1;
            (batches % 3 == 0).then(|| batch[0].event_time())
        }
    };
    let mut run = Watched::start(uneven(&[28, 28]).live(), 1, Watermarks::custom(Duration::ZERO, every_third_batch));
    run.after_quiet(SECOND);
    assert_eq!(run.watermarks, [8000, 20_000]);
}

#[test]
fn watermarks_of_version_1_restore() {
    let log = uneven(&[100, 11]);
    let golden = Checkpoint::from_bytes(include_bytes!("../golden/watermarks-v1.checkpoint")).unwrap();
    let mut run = Watched::restore(log.live(), 2, in_order(), golden);
    assert_eq!(run.after_quiet(SECOND), Some(10));
    log.append(1, 200);
    assert_eq!(run.after_quiet(SECOND), Some(99));
    run.assert_exact_and_punctual(&log);
}
