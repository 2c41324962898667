//! Bridges between blocking and async code, for work that is outside a run's executor.

use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex, PoisonError};

use hybrid_source::{Error, ErrorKind, Result};

/// A runtime of our own for I/O, so that reading works under any executor.
pub fn runtime() -> Result<&'static tokio::runtime::Runtime> {
    static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().thread_name("hybrid-io").enable_all().build());
    RUNTIME.as_ref().map_err(|error| Error::failed(format!("cannot start I/O threads: {error}")))
}

/// Runs I/O on that runtime.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    Ok(runtime()?.block_on(work))
}

/// Runs blocking work on a new thread, before there is an executor to run it on.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, outcome) = futures::channel::oneshot::channel();
    let span = tracing::Span::current();
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(span.in_scope(work))));
    thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
    outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Bug, "preparing a source panicked")))
}

/// How many threads can run at once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Shares `items` out among up to so many threads. `worker` gives each thread its work.
pub fn in_parallel<T, W: FnMut(T) -> Result<()>>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    worker: impl Fn() -> Result<W> + Sync,
) -> Result<()> {
    let threads = threads.min(items.len());
    let items = Mutex::new(Some(items));
    let rest = || items.lock().unwrap_or_else(PoisonError::into_inner);
    let span = tracing::Span::current();
    let work = || {
        let _inside = span.enter();
        std::iter::from_fn(|| rest().as_mut()?.next()).try_for_each(worker()?).inspect_err(|_| *rest() = None)
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
