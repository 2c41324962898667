//! Work on all the cores that this process may use.

use std::iter::Sum;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::Result;

pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `work` for each of `0..items`, and adds up what it gives.
pub(crate) fn in_parallel<T: Sum + Send>(items: i64, work: impl Fn(i64) -> Result<T> + Sync) -> Result<T> {
    let next = AtomicI64::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&item| item < items);
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads()).map(|_| scope.spawn(|| std::iter::from_fn(take).map(&work).sum::<Result<T>>())).collect();
        workers.into_iter().map(|worker| worker.join().expect("a worker panicked")).sum()
    })
}
