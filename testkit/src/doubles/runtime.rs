//! One thread, a seeded choice of what runs next, and a clock that skips the waiting.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Either, select};
use hybrid_source::{Executor, Runtime};

use crate::lock;

/// The id under which `block_on` queues its own future.
const CALLER: u64 = 0;
const MOST_STEPS: usize = 1_000_000;

/// Runs tasks one poll at a time, in an order that its seed decides, on virtual time.
///
/// Blocking work runs whole, in one step, so it must not wait for another task or for the clock.
///
/// ```
/// use std::time::Duration;
/// use hybrid_source_testkit::doubles::VirtualRuntime;
///
/// let runtime = VirtualRuntime::new(7);
/// runtime.block_on(runtime.executor().sleep(Duration::from_secs(3600)));
/// assert_eq!(runtime.now().as_secs(), 3600);
/// ```
pub struct VirtualRuntime(Arc<Mutex<State>>);

struct State {
    rng: fastrand::Rng,
    now: Duration,
    last_id: u64,
    steps: u64,
    tasks: BTreeMap<u64, (BoxFuture<'static, ()>, Waker)>,
    ready: Vec<u64>,
    timers: BTreeMap<(Duration, u64), Waker>,
    closed: bool,
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl VirtualRuntime {
    /// A runtime at time zero, with no tasks.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            last_id: CALLER,
            steps: 0,
            tasks: BTreeMap::new(),
            ready: Vec::new(),
            timers: BTreeMap::new(),
            closed: false,
        })))
    }

    /// Its spawner and clock, for [`SourceStreamBuilder::executor`](hybrid_source::SourceStreamBuilder::executor).
    pub fn executor(&self) -> Executor {
        Executor::new(Handle(self.0.clone()))
    }

    /// The virtual time.
    pub fn now(&self) -> Duration {
        lock(&self.0).now
    }

    /// How many polls it has made. A count that grows while nothing happens shows a busy loop.
    pub fn steps(&self) -> u64 {
        lock(&self.0).steps
    }

    /// How many tasks have not ended.
    pub fn tasks(&self) -> usize {
        lock(&self.0).tasks.len()
    }

    /// Polls one task, after moving the clock on if none is ready. False if none can ever be.
    pub fn step(&self) -> bool {
        self.choose().map(|id| self.poll_task(id)).is_some()
    }

    /// Runs `future`, and the tasks beside it, until it completes. Panics if it cannot.
    #[track_caller]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, waker) = (pin!(future), waker(&self.0, CALLER));
        waker.wake_by_ref();
        for _ in 0..MOST_STEPS {
            match self.choose().expect("deadlock: the future waits, and no task or timer is left to wake it") {
                CALLER => match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(output) => return output,
                    Poll::Pending => {}
                },
                id => self.poll_task(id),
            }
        }
        panic!("the future did not complete in {MOST_STEPS} steps");
    }

    /// Like [`block_on`](Self::block_on), but drops the future once `limit` has passed.
    #[track_caller]
    pub fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        match self.block_on(select(pin!(future), self.executor().sleep(limit))) {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Runs the tasks for so long.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        self.block_on(self.executor().sleep(duration));
    }

    /// Drops every task where it stands, as the death of a process does.
    pub fn crash(&self) {
        // Dropping a task may spawn another, and takes the lock.
        while self.tasks() > 0 {
            let tasks = std::mem::take(&mut lock(&self.0).tasks);
            drop(tasks);
        }
        lock(&self.0).ready.clear();
    }

    fn choose(&self) -> Option<u64> {
        loop {
            let mut state = lock(&self.0);
            let due = state.timers.first_key_value().map(|((due, _), _)| *due);
            if due.is_some_and(|due| due <= state.now || state.ready.is_empty()) {
                let ((due, _), waker) = state.timers.pop_first()?;
                state.now = state.now.max(due);
                drop(state);
                waker.wake();
                continue;
            }
            let State { rng, ready, now, steps, .. } = &mut *state;
            let chosen = rng.choice(0..ready.len())?;
            // Work takes time, so timers also fire in the midst of it.
            *now += Duration::from_micros(rng.u64(..200));
            *steps += 1;
            return Some(ready.swap_remove(chosen));
        }
    }

    fn poll_task(&self, id: u64) {
        let Some((mut task, waker)) = lock(&self.0).tasks.remove(&id) else { return };
        if task.poll_unpin(&mut Context::from_waker(&waker)).is_pending() {
            lock(&self.0).tasks.insert(id, (task, waker));
        }
    }
}

/// Tasks hold executors, which hold the tasks, so nothing else would free them.
impl Drop for VirtualRuntime {
    fn drop(&mut self) {
        lock(&self.0).closed = true;
        self.crash();
    }
}

fn waker(state: &Arc<Mutex<State>>, id: u64) -> Waker {
    struct Enqueue(Weak<Mutex<State>>, u64);

    impl Wake for Enqueue {
        fn wake(self: Arc<Self>) {
            let Some(state) = self.0.upgrade() else { return };
            let ready = &mut lock(&state).ready;
            if !ready.contains(&self.1) {
                ready.push(self.1);
            }
        }
    }

    Arc::new(Enqueue(Arc::downgrade(state), id)).into()
}

struct Handle(Arc<Mutex<State>>);

impl Runtime for Handle {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let mut state = lock(&self.0);
        if !state.closed {
            let id = state.next_id();
            state.tasks.insert(id, (task, waker(&self.0, id)));
            state.ready.push(id);
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.spawn(async move { work() }.boxed());
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn now(&self) -> Duration {
        lock(&self.0).now
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        let mut state = lock(&self.0);
        Sleep { state: self.0.clone(), key: (state.now.saturating_add(duration), state.next_id()) }.boxed()
    }
}

struct Sleep {
    state: Arc<Mutex<State>>,
    key: (Duration, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.now >= self.key.0 {
            return Poll::Ready(());
        }
        let replaced = state.timers.insert(self.key, cx.waker().clone());
        drop((state, replaced));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        // A waker may own a future that owns a sleep, so it is dropped outside the lock.
        let waker = lock(&self.state).timers.remove(&self.key);
        drop(waker);
    }
}
