use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use hybrid_source::{Error, ReaderOutput, Source, SourceContext, SplitEnumerator};
use hybrid_source_testkit::doubles::{
    EnumeratorHarness, Fault, FaultyStore, LogSplit, MemoryLog, Operation, ReaderHarness, VirtualRuntime,
};
use object_store::{ObjectStore, ObjectStoreExt};

fn order_of_tasks(seed: u64) -> Vec<u8> {
    let (runtime, order) = (VirtualRuntime::new(seed), Arc::new(Mutex::new(Vec::new())));
    let task = |number| {
        let order = order.clone();
        runtime.executor().spawn_blocking(move || {
            order.lock().unwrap().push(number);
            Ok(())
        })
    };
    runtime.block_on(futures::future::try_join_all((0..8).map(task))).unwrap();
    order.lock().unwrap().clone()
}

#[test]
fn the_seed_decides_the_order_of_tasks() {
    assert_eq!(order_of_tasks(1), order_of_tasks(1));
    assert_ne!(order_of_tasks(1), order_of_tasks(2));
}

#[test]
fn a_crash_drops_tasks_and_their_timers() {
    let runtime = VirtualRuntime::new(0);
    let task = runtime.executor().spawn(runtime.executor().sleep(Duration::from_secs(60)).map(Ok));
    runtime.advance(Duration::from_secs(1));
    runtime.crash();
    assert!(!runtime.step());
    assert!(runtime.block_on(task).is_err());
    assert_eq!(runtime.now().as_secs(), 1);
}

#[test]
#[should_panic(expected = "deadlock")]
fn waiting_for_nothing_is_a_deadlock() {
    VirtualRuntime::new(0).block_on(std::future::pending::<()>());
}

#[test]
fn an_enumerator_is_stepped_through_a_failed_listing_and_a_failed_reader() {
    let (log, runtime) = (MemoryLog::new(1), VirtualRuntime::new(0));
    log.append(0, 5);
    let (source, context) = (log.live().queued(), SourceContext::new((), runtime.executor(), 2));
    let enumerator = runtime.block_on(source.create_enumerator(None, &context)).unwrap();
    let mut harness = EnumeratorHarness::start(enumerator, 2).unwrap();
    harness.request_split(1).unwrap();

    log.intercept(|_| Err(Error::unavailable("down")));
    assert!(runtime.block_on(harness.run_background_call(0)).is_err());
    assert_eq!((harness.background_calls(), harness.held(1)), (vec![Duration::ZERO], &[][..]));
    log.intercept(|_| Ok(Duration::ZERO));
    runtime.block_on(harness.run_background_call(0)).unwrap();
    assert_eq!(harness.held(1), [LogSplit::new(0, 0, Some(5))]);

    harness.fail_reader(1).unwrap();
    assert_eq!((harness.held(1), harness.enumerator().pending_splits()), (&[][..], vec!["0".into()]));
    harness.request_split(0).unwrap();
    harness.finish_split(LogSplit::new(0, 5, Some(5))).unwrap();
    harness.request_split(0).unwrap();
    assert!(harness.held(0).is_empty() && harness.was_told_no_more(0) && !harness.was_told_no_more(1));
}

#[test]
fn a_reader_is_stepped_over_holes_and_into_retention() {
    let (log, runtime) = (MemoryLog::new(2), VirtualRuntime::new(0));
    log.append(0, 1);
    log.skip(0, 4);
    log.append(1, 3);
    log.expire_before(1, 2);
    let reader = log.live().create_reader(&SourceContext::new((), runtime.executor(), 1)).unwrap();
    let mut harness = ReaderHarness::start(reader, runtime.executor()).unwrap();
    assert_eq!(harness.split_requests(), 1);

    harness.add_splits([LogSplit::new(0, 0, Some(5))]).unwrap();
    assert!(matches!(runtime.block_on(harness.next_output()), Ok(ReaderOutput::Batch(_, batch)) if batch.len() == 1));
    assert!(matches!(runtime.block_on(harness.next_output()), Ok(ReaderOutput::SplitFinished(at)) if at.next == 5));
    assert!(runtime.within(Duration::from_secs(1), harness.next_output()).is_none());

    harness.add_splits([LogSplit::new(1, 1, None)]).unwrap();
    assert!(runtime.block_on(harness.next_output()).unwrap_err().is_position_lost());
    assert_eq!(harness.snapshot().unwrap(), [LogSplit::new(1, 1, None)]);
}

#[tokio::test]
async fn a_store_fails_and_tears_one_request_at_a_time() {
    let (store, path) = (FaultyStore::in_memory(), "a".into());
    store.inject(Operation::Put, Fault::Fail);
    store.inject(Operation::Put, Fault::Tear);
    assert!(store.put(&path, "12345678".into()).await.is_err() && store.head(&path).await.is_err());
    assert!(store.put(&path, "12345678".into()).await.is_err());
    assert_eq!(store.get(&path).await.unwrap().bytes().await.unwrap(), "1234");

    store.inject(Operation::Get, Fault::Tear);
    let mut body = store.get(&path).await.unwrap().into_stream();
    assert_eq!(body.next().await.unwrap().unwrap(), "12");
    assert!(body.next().await.unwrap().is_err());

    store.inject(Operation::List, Fault::Fail);
    assert!(store.list(None).try_collect::<Vec<_>>().await.is_err());
    assert_eq!(store.list(None).count().await, 1);
}

#[test]
fn a_held_request_takes_effect_only_once_it_is_released() {
    let (store, runtime, path) = (FaultyStore::in_memory(), VirtualRuntime::new(0), "a".into());
    let hold = store.hold(Operation::Put);
    let mut put = store.put(&path, "late".into()).boxed();
    assert!(!hold.is_reached());
    assert!(runtime.within(Duration::from_secs(60), &mut put).is_none());
    assert!(hold.is_reached() && runtime.block_on(store.head(&path)).is_err());
    hold.release();
    assert!(runtime.block_on(put).is_ok() && runtime.block_on(store.head(&path)).is_ok());
}
