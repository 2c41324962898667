//! Real threads and real time, with counts of what a source does with them.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use hybrid_source::Runtime;
use tokio::runtime::Handle;

#[derive(Clone)]
pub(super) struct Meter {
    handle: Handle,
    started: Instant,
    polls: Arc<AtomicU64>,
    /// Each piece of background work holds a weak reference to it.
    working: Arc<()>,
}

impl Meter {
    pub(super) fn new() -> Self {
        Self { handle: Handle::current(), started: Instant::now(), polls: Arc::default(), working: Arc::default() }
    }

    pub(super) fn count_poll(&self) {
        self.polls.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn polls(&self) -> u64 {
        self.polls.load(Ordering::Relaxed)
    }

    /// Tasks and blocking calls that have not ended.
    pub(super) fn unfinished_work(&self) -> usize {
        Arc::weak_count(&self.working)
    }
}

impl Runtime for Meter {
    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let (meter, token) = (self.clone(), Arc::downgrade(&self.working));
        self.handle.spawn(async move {
            let counted = poll_fn(move |cx| {
                meter.count_poll();
                task.poll_unpin(cx)
            });
            counted.await;
            drop(token);
        });
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.count_poll();
        let token = Arc::downgrade(&self.working);
        self.handle.spawn_blocking(move || {
            work();
            drop(token);
        });
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let _inside = self.handle.enter();
        tokio::time::sleep(duration).boxed()
    }
}
