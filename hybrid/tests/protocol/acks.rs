use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use hybrid_source::{AckStream, CheckpointStore, Delivery, Result, Source, StoredSource};
use hybrid_source_testkit::doubles::{FaultyStore, LogSource, LogSplit, MemoryLog, VirtualRuntime};

use crate::job::{HOUR, Records, SECOND, log};

struct Acked {
    stream: AckStream<LogSource>,
    store: CheckpointStore,
    runtime: VirtualRuntime,
}

impl Acked {
    fn start(source: LogSource, configure: impl FnOnce(AckStream<LogSource>) -> AckStream<LogSource>) -> Self {
        let (runtime, store) =
            (VirtualRuntime::new(0), CheckpointStore::new(Arc::new(FaultyStore::in_memory()), "state"));
        let builder = source.stream().parallelism(1).checkpoints(store.clone()).checkpoint_interval(SECOND);
        let stream = runtime.block_on(builder.executor(runtime.executor()).start()).unwrap();
        Self { stream: configure(stream.with_acks().timeout(HOUR)), store, runtime }
    }

    fn next_within(&mut self, limit: Duration) -> Option<Option<Result<Delivery<Records>>>> {
        self.runtime.within(limit, self.stream.next())
    }

    fn next(&mut self) -> Delivery<Records> {
        self.next_within(2 * HOUR).expect("the stream hangs").expect("the stream ended").unwrap()
    }

    fn idle(&mut self) {
        assert!(self.next_within(3 * SECOND).is_none(), "the stream should have nothing to offer");
    }

    fn saved_position(&mut self) -> i64 {
        self.idle();
        let (_, checkpoint) = self.runtime.block_on(self.store.latest()).unwrap().unwrap();
        // In the first checkpoint, no reader has the split yet.
        let stored = StoredSource::of(&checkpoint).unwrap().unwrap();
        stored.splits().first().map_or(0, |split| split.decode::<LogSplit>().unwrap().next)
    }
}

fn offsets(delivery: &Delivery<Records>) -> Vec<i64> {
    delivery.batch()[delivery.rows()].iter().map(|record| record.offset).collect()
}

#[test]
fn the_position_passes_every_acked_run_of_offsets_with_holes() {
    let log = MemoryLog::new(1);
    let mut job = Acked::start(log.live(), |stream| stream);
    let mut deliveries = Vec::new();
    for _ in 0..3 {
        log.skip(0, 5);
        log.append(0, 2);
        deliveries.extend(job.next().into_records().map(Some));
        job.idle();
    }
    assert_eq!(deliveries.iter().flatten().flat_map(offsets).collect::<Vec<_>>(), [5, 6, 12, 13, 19, 20]);
    for (acked, position) in [(5, 0), (1, 0), (0, 7), (4, 7), (3, 7), (2, 21)] {
        deliveries[acked].take().unwrap().ack();
        assert_eq!(job.saved_position(), position, "after the ack of record {acked}");
    }
}

#[test]
fn retries_flow_when_more_records_fail_than_may_be_pending() {
    let mut job = Acked::start(log(1, 0, 20).live().bounded().batch_size(20), |stream| stream.max_pending(3));
    let mut done = Vec::new();
    while let Some(delivery) = job.next_within(HOUR).expect("the stream hangs").transpose().unwrap() {
        assert!(delivery.rows().len() <= 3);
        if delivery.attempt() < 3 {
            delivery.fail("not yet");
        } else {
            done.extend(offsets(&delivery));
            delivery.ack();
        }
    }
    assert_eq!(done, (0..20).collect::<Vec<_>>());
}

#[test]
fn a_record_past_its_retries_stops_the_stream_after_growing_waits() {
    let mut job = Acked::start(log(1, 0, 1).live(), |stream| stream.retries(3).backoff(SECOND, 3 * SECOND));
    let mut times = Vec::new();
    for _ in 0..4 {
        job.next().fail("the service said no");
        times.push(job.runtime.now().as_secs());
    }
    assert_eq!(times, [0, 1, 3, 6]);
    let error = job.next_within(HOUR).unwrap().unwrap().unwrap_err();
    assert!(error.message().contains("after 4 attempts: the service said no"), "{error}");
}

#[test]
fn the_handler_decides_what_becomes_of_a_record_that_gives_up() {
    let parked = Arc::new(Mutex::new(Vec::new()));
    let park = parked.clone();
    let mut job = Acked::start(log(1, 0, 2).live().batch_size(1), |stream| {
        stream.retries(0).max_pending(1).on_give_up(move |delivery| park.lock().unwrap().push(delivery))
    });
    job.next().fail("poison");
    assert_eq!(job.saved_position(), 0);
    let first = parked.lock().unwrap().pop().unwrap();
    assert_eq!((offsets(&first), first.last_failure()), (vec![0], Some("poison")));
    first.ack();

    job.next().fail("poison");
    job.idle();
    parked.lock().unwrap().clear();
    let error = job.next_within(HOUR).unwrap().unwrap().unwrap_err();
    assert!(error.message().contains("dropped without an answer"), "{error}");
}

#[test]
fn only_the_unanswered_records_of_a_batch_come_again_at_the_timeout() {
    let mut job = Acked::start(log(1, 0, 4).live().batch_size(4), |stream| stream.timeout(60 * SECOND));
    let [a, slow, b, lost] = <[_; 4]>::try_from(job.next().into_records().collect::<Vec<_>>()).unwrap();
    [a, b].into_iter().for_each(Delivery::ack);
    let again = [job.next(), job.next()];
    assert_eq!((again.each_ref().map(offsets), job.runtime.now().as_secs()), ([vec![1], vec![3]], 60));

    slow.ack();
    lost.fail("an answer to an old attempt");
    assert_eq!(job.saved_position(), 0);
    let [_unanswered, second] = again;
    second.ack();
    assert_eq!(job.saved_position(), 4);
}

#[test]
fn a_stream_that_stops_reading_ends_once_its_records_are_acked() {
    let mut job = Acked::start(log(1, 0, 9).live().batch_size(3), |stream| stream);
    let first = job.next();
    job.stream.stop_reading().unwrap();
    job.idle();
    first.ack();
    assert!(job.next_within(HOUR).unwrap().is_none());
    let (_, checkpoint) = job.runtime.block_on(job.store.latest()).unwrap().unwrap();
    assert_eq!(StoredSource::of(&checkpoint).unwrap().unwrap().splits()[0].decode::<LogSplit>().unwrap().next, 3);
}
