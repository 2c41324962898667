use std::time::Duration;

use futures::TryStreamExt;
use hybrid_source::{Event, Source};
use hybrid_source_testkit::doubles::MemoryLog;

#[test]
fn a_runtime_with_no_timers_runs_a_job_that_waits() {
    let log = MemoryLog::new(1);
    log.append(0, 10);
    log.intercept(|_| Ok(Duration::from_millis(5)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let events: Vec<_> = runtime.block_on(async {
        let stream = log.live().bounded().stream().checkpoint_interval(Duration::from_millis(1));
        stream.start().await.unwrap().try_collect().await.unwrap()
    });
    let batches =
        events.into_iter().filter_map(|event| if let Event::Batch(batch) = event { Some(batch) } else { None });
    assert!(batches.flatten().map(|record| record.offset).eq(0..10));
}
