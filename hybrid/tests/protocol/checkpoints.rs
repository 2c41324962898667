use std::sync::Arc;

use futures::TryStreamExt;
use hybrid_source::{CheckpointStore, ErrorKind, Event, Source, SourceStreamBuilder};
use hybrid_source_testkit::doubles::{Fault, FaultyStore, MemoryLog, Operation};

use crate::job::{Chain, HOUR, Job, backfill, log};

fn stored(log: &MemoryLog, objects: &FaultyStore) -> SourceStreamBuilder<Chain> {
    let store = CheckpointStore::new(Arc::new(objects.clone()), "state");
    backfill(log).stream().parallelism(2).checkpoints(store).checkpoint_interval(24 * HOUR)
}

fn started(records: usize) -> (MemoryLog, FaultyStore, Job<Chain>) {
    let (log, objects) = (log(2, 12, 12), FaultyStore::in_memory());
    let mut job = Job::try_from(stored(&log, &objects)).unwrap();
    job.read_until(|job| job.records.len() >= records);
    (log, objects, job)
}

#[test]
fn a_checkpoint_is_due_after_the_switch_and_before_the_end() {
    let (_, _, mut job) = started(0);
    let mut events: Vec<_> = std::iter::from_fn(|| job.next())
        .map(|event| match event.unwrap() {
            Event::Batch(_) => "batches",
            Event::Switched(_) => "switched",
            _ => "due",
        })
        .collect();
    events.dedup_by(|one, other| one == other && *one == "batches");
    assert_eq!(events, ["batches", "switched", "due", "batches", "due"]);
}

#[test]
fn a_save_holds_the_state_of_its_call_and_outlives_its_future_and_the_stream() {
    let (log, objects, mut job) = started(8);
    let hold = objects.hold(Operation::Put);
    drop(job.stream.checkpoint());
    job.read_until(|job| job.records.len() >= 30);
    drop(job.stream);
    hold.release();
    job.runtime.advance(HOUR);
    let mut second = Job::try_from(stored(&log, &objects)).unwrap();
    assert_eq!(second.records.len(), 8);
    second.finish(&log);
}

#[test]
fn saves_land_in_the_order_they_were_taken() {
    let (log, objects, mut job) = started(4);
    let hold = objects.hold(Operation::Put);
    let first = job.stream.checkpoint();
    job.read_until(|job| job.records.len() >= 12);
    let mut second = Box::pin(job.stream.checkpoint());
    assert!(job.runtime.within(HOUR, &mut second).is_none());
    hold.release();
    assert_eq!((job.runtime.block_on(second).unwrap(), job.runtime.block_on(first).unwrap()), (4, 3));
    assert_eq!(Job::try_from(stored(&log, &objects)).unwrap().records.len(), 12);
}

#[test]
fn the_end_waits_for_the_last_save_and_reports_its_failure() {
    let (_, objects, mut job) = started(48);
    assert!(matches!(job.next(), Some(Ok(Event::CheckpointDue))));
    let hold = objects.hold(Operation::Put);
    objects.inject(Operation::List, Fault::Refuse);
    drop(job.stream.checkpoint());
    assert!(job.next_within(HOUR).is_none());
    hold.release();
    assert_eq!(job.read_to_error().kind(), ErrorKind::Checkpoint);
}

#[test]
fn closing_reports_a_failed_save_that_nobody_awaited() {
    let (_, objects, mut job) = started(4);
    objects.inject(Operation::Put, Fault::Refuse);
    drop(job.stream.checkpoint());
    assert_eq!(job.runtime.block_on(job.stream.close()).unwrap_err().kind(), ErrorKind::Checkpoint);
}

#[test]
fn a_refused_save_can_be_tried_again() {
    let (log, objects, mut job) = started(4);
    objects.inject(Operation::Put, Fault::Refuse);
    assert_eq!(job.save().unwrap_err().kind(), ErrorKind::Checkpoint);
    assert_eq!(job.save().unwrap(), 3);
    job.finish(&log);
}

#[test]
fn a_save_that_may_pass_is_tried_again_for_as_long_as_the_job_is_patient() {
    let (_, objects, mut job) = started(4);
    [Fault::Fail, Fault::LoseReply].into_iter().for_each(|fault| objects.inject(Operation::Put, fault));
    assert_eq!(job.save().unwrap(), 3);
    objects.intercept(|operation, _| (operation == Operation::Put).then_some(Fault::Fail));
    assert_eq!(job.save().unwrap_err().kind(), ErrorKind::Checkpoint);
}

#[test]
fn a_second_run_fences_the_first() {
    let (log, objects, mut first) = started(8);
    first.save().unwrap();
    let mut second = Job::try_from(stored(&log, &objects)).unwrap();
    assert_eq!(first.save().unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(first.read_to_error().kind(), ErrorKind::Fenced);
    second.finish(&log);
}

#[test]
fn another_job_is_refused_and_fences_nobody() {
    let (_, objects, mut first) = started(4);
    let error = Job::try_from(stored(&MemoryLog::named("other", 1), &objects)).err().unwrap();
    assert!(error.message().starts_with("the checkpoint belongs to another job"), "{error}");
    assert_eq!(first.save().unwrap(), 3);
}

#[test]
fn a_damaged_checkpoint_names_the_older_one_to_ask_for() {
    let (log, objects, mut job) = started(8);
    job.save().unwrap();
    objects.inject(Operation::Put, Fault::Tear);
    job.save().unwrap_err();
    let error = Job::try_from(stored(&log, &objects)).err().unwrap();
    assert!(error.message().contains("000000000004.checkpoint is damaged"), "{error}");
    assert!(error.help().unwrap().contains("--from-checkpoint 3"), "{error}");
    Job::try_from(stored(&log, &objects).from_checkpoint(3)).unwrap().finish(&log);
}

#[test]
fn a_stream_without_a_store_cannot_save() {
    assert_eq!(Job::start(backfill(&log(1, 1, 1)), 1).save().unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_job_resumes_from_a_local_folder_on_tokio() {
    let (log, folder, mut offsets) = (log(1, 10, 10), tempfile::tempdir().unwrap(), Vec::new());
    'runs: loop {
        let mut stream = backfill(&log).stream().checkpoints(folder.path()).start().await.unwrap();
        loop {
            match stream.try_next().await.unwrap() {
                Some(Event::Batch(batch)) => break offsets.extend(batch.iter().map(|record| record.offset)),
                Some(_) => {}
                None => break 'runs,
            }
        }
        stream.checkpoint().await.unwrap();
    }
    assert_eq!(offsets, log.offsets(0));
}
