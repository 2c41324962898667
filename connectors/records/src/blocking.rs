//! Bridges between blocking and async code, for work that is outside a run's executor.

use std::sync::LazyLock;

use hybrid_source::{Error, ErrorKind, Result};

/// Runs I/O on a runtime of our own, so that reading works under any executor.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().thread_name("hybrid-io").enable_all().build());
    let runtime = RUNTIME.as_ref().map_err(|error| Error::failed(format!("cannot start I/O threads: {error}")))?;
    Ok(runtime.block_on(work))
}

/// Runs blocking work on a new thread, before there is an executor to run it on.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, outcome) = futures::channel::oneshot::channel();
    let span = tracing::Span::current();
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(span.in_scope(work))));
    thread.map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
    outcome.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Bug, "preparing a source panicked")))
}
