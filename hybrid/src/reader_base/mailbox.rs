//! What a reader and its fetcher share: splits go one way, and what was fetched comes back.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::Batch;

/// A fetch begins only while less than this waits, so one batch of any size always passes.
const READ_AHEAD_BYTES: usize = 8 << 20;
const READ_AHEAD_ITEMS: usize = 256;

pub(super) enum Fetched<S, B> {
    Progress(S, Option<B>),
    Finished(S),
}

impl<S, B> Fetched<S, B> {
    pub(super) fn split(&self) -> &S {
        match self {
            Self::Progress(split, _) | Self::Finished(split) => split,
        }
    }
}

pub(super) struct Mailbox<S, B> {
    state: Mutex<State<S, B>>,
    interrupted: Condvar,
}

struct State<S, B> {
    new_splits: Vec<S>,
    /// Splits that the split reader has taken and not finished.
    active: usize,
    fetched: VecDeque<(Fetched<S, B>, usize)>,
    fetched_bytes: usize,
    pushes: u64,
    closed: bool,
    reader: Option<Waker>,
    /// The fetcher, while it waits for work or room.
    resting_fetcher: Option<Waker>,
    /// The fetcher, while it waits inside a fetch.
    waiting_fetch: Option<Waker>,
    on_wake: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl<S, B> State<S, B> {
    fn is_woken(&self) -> bool {
        self.closed || !self.new_splits.is_empty()
    }

    fn has_room(&self) -> bool {
        self.fetched_bytes < READ_AHEAD_BYTES && self.fetched.len() < READ_AHEAD_ITEMS
    }
}

impl<S, B> Mailbox<S, B> {
    pub(super) fn new() -> Self {
        let state = State {
            new_splits: Vec::new(),
            active: 0,
            fetched: VecDeque::new(),
            fetched_bytes: 0,
            pushes: 0,
            closed: false,
            reader: None,
            resting_fetcher: None,
            waiting_fetch: None,
            on_wake: None,
        };
        Self { state: Mutex::new(state), interrupted: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State<S, B>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn interrupt(&self, mut state: MutexGuard<'_, State<S, B>>) {
        let wakers = [state.resting_fetcher.take(), state.waiting_fetch.take()];
        let on_wake = state.on_wake.clone();
        drop(state);
        self.interrupted.notify_all();
        wakers.into_iter().flatten().for_each(Waker::wake);
        if let Some(on_wake) = on_wake {
            on_wake();
        }
    }

    pub(super) fn add_splits(&self, splits: Vec<S>) {
        let mut state = self.lock();
        state.new_splits.extend(splits);
        self.interrupt(state);
    }

    pub(super) fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        self.interrupt(state);
    }

    pub(super) fn take_fetched(&self, cx: &Context<'_>) -> Option<Fetched<S, B>> {
        let mut state = self.lock();
        let Some((fetched, bytes)) = state.fetched.pop_front() else {
            state.reader = Some(cx.waker().clone());
            return None;
        };
        state.fetched_bytes -= bytes;
        let fetcher = if state.has_room() { state.resting_fetcher.take() } else { None };
        drop(state);
        fetcher.into_iter().for_each(Waker::wake);
        Some(fetched)
    }

    /// Ready with true when a fetch may begin, and with false when the reader is gone.
    pub(super) fn poll_turn(&self, cx: &Context<'_>) -> Poll<bool> {
        let mut state = self.lock();
        if state.closed || (state.has_room() && state.active + state.new_splits.len() > 0) {
            return Poll::Ready(!state.closed);
        }
        state.resting_fetcher = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn may_fetch(&self) -> bool {
        let state = self.lock();
        !state.closed && state.has_room() && state.active + state.new_splits.len() > 0
    }

    pub(super) fn take_new_splits(&self) -> Vec<S> {
        let mut state = self.lock();
        state.active += state.new_splits.len();
        std::mem::take(&mut state.new_splits)
    }

    pub(super) fn pushes(&self) -> u64 {
        self.lock().pushes
    }

    pub(super) fn is_woken(&self) -> bool {
        self.lock().is_woken()
    }

    pub(super) fn poll_woken(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.is_woken() {
            return Poll::Ready(());
        }
        state.waiting_fetch = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn wait_woken(&self, timeout: Duration) {
        drop(self.interrupted.wait_timeout_while(self.lock(), timeout, |state| !state.is_woken()));
    }

    pub(super) fn set_on_wake(&self, on_wake: Arc<dyn Fn() + Send + Sync>) {
        self.lock().on_wake = Some(on_wake);
    }
}

impl<S, B: Batch> Mailbox<S, B> {
    pub(super) fn push(&self, fetched: Fetched<S, B>) {
        let bytes = match &fetched {
            Fetched::Progress(_, Some(batch)) => batch.memory_size(),
            _ => 0,
        };
        let mut state = self.lock();
        if matches!(fetched, Fetched::Finished(_)) {
            state.active = state.active.saturating_sub(1);
        }
        state.fetched.push_back((fetched, bytes));
        state.fetched_bytes += bytes;
        state.pushes += 1;
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }
}
