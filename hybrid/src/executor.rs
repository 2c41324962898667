use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{AbortHandle, BoxFuture, abortable};
use tracing::{Instrument, Span};

use crate::{Error, Result};

/// The spawner and the clock. All concurrency and all time come from here, so that a simulator
/// can run the real protocol under one seed.
pub trait Runtime: Send + Sync + 'static {
    /// Runs a future in the background.
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// Runs work that blocks or computes for long.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
    /// Time since a fixed moment. It never goes back.
    fn now(&self) -> Duration;
    /// Completes once `duration` has passed, counted from this call.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
    /// Whether all work shares one thread, so that no time passes while any of it blocks.
    fn is_simulated(&self) -> bool {
        false
    }
}

/// A shared [`Runtime`], with tasks that return results. Each logs in the span that it was spawned in.
#[derive(Clone)]
pub struct Executor {
    runtime: Arc<dyn Runtime>,
    /// How long blocking work may keep its thread while it waits for more. A simulator has only one thread.
    pub(crate) linger: Duration,
}

impl Executor {
    /// Uses `runtime`.
    pub fn new(runtime: impl Runtime) -> Self {
        Self { runtime: Arc::new(runtime), linger: Duration::ZERO }
    }

    /// Spawns on the Tokio runtime that the caller is in. Its timers are its own, since that runtime may have none.
    pub fn tokio() -> Result<Self> {
        let handle = tokio::runtime::Handle::try_current().map_err(|_| {
            Error::config("no Tokio runtime is running")
                .with_help("start the stream inside one, or give it an executor")
        })?;
        let timers = Timers::start().map_err(|error| Error::failed(format!("cannot start a thread: {error}")))?;
        let runtime = Tokio { handle, timers: Arc::new(timers), started: Instant::now() };
        Ok(Self { linger: Duration::from_millis(100), ..Self::new(runtime) })
    }

    /// Runs a future in the background. A panic becomes an error.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        let (sender, result) = oneshot::channel();
        let (task, abort) = abortable(async move {
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            let _ = sender.send(outcome.unwrap_or_else(|panic| Err(panicked(&*panic))));
        });
        self.runtime.spawn(task.map(drop).in_current_span().boxed());
        Task { result, abort: Some(abort) }
    }

    /// Runs blocking work in the background. Once begun, it runs to its end.
    pub fn spawn_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        let (sender, result) = oneshot::channel();
        let span = Span::current();
        self.runtime.spawn_blocking(Box::new(move || {
            let _inside = span.enter();
            if !sender.is_canceled() {
                let outcome = catch_unwind(AssertUnwindSafe(work));
                let _ = sender.send(outcome.unwrap_or_else(|panic| Err(panicked(&*panic))));
            }
        }));
        Task { result, abort: None }
    }

    /// See [`Runtime::now`].
    pub fn now(&self) -> Duration {
        self.runtime.now()
    }

    /// See [`Runtime::sleep`].
    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.runtime.sleep(duration)
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.runtime.is_simulated()
    }
}

impl std::fmt::Debug for Executor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Executor").finish_non_exhaustive()
    }
}

/// The result of background work. Dropping it cancels the work.
#[derive(Debug)]
#[must_use = "dropping a task cancels it"]
pub struct Task<T> {
    result: oneshot::Receiver<Result<T>>,
    abort: Option<AbortHandle>,
}

impl<T> Task<T> {
    /// Lets a spawned future run on after this handle is dropped.
    pub(crate) fn uncancellable(mut self) -> Self {
        self.abort = None;
        self
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let stopped = |_| Err(Error::failed("the runtime stopped before background work ended"));
        self.result.poll_unpin(cx).map(|result| result.unwrap_or_else(stopped))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(abort) = &self.abort {
            abort.abort();
        }
    }
}

pub(crate) fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message")
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> Error {
    Error::bug(format!("background work panicked: {}", panic_text(panic)))
}

struct Tokio {
    handle: tokio::runtime::Handle,
    timers: Arc<Timers>,
    started: Instant,
}

/// A thread that drives timers, until this is dropped.
struct Timers {
    handle: tokio::runtime::Handle,
    _running: oneshot::Sender<()>,
}

impl Timers {
    fn start() -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let (handle, (running, dropped)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::Builder::new().name("hybrid-timers".into()).spawn(move || runtime.block_on(dropped))?;
        Ok(Self { handle, _running: running })
    }
}

impl Runtime for Tokio {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.handle.spawn(task);
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.handle.spawn_blocking(work);
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let (timers, _inside) = (self.timers.clone(), self.timers.handle.enter());
        tokio::time::sleep(duration).map(move |()| drop(timers)).boxed()
    }
}
