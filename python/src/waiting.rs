//! What asyncio waits for on another thread. Neither can take a batch, so a wait that is cancelled loses nothing.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Wake, Waker};

use hybrid_source::Result;
use pyo3::prelude::*;

use crate::errors::Outcome;
use crate::host::TICK;

/// A value that one thread leaves for another.
pub(crate) struct Slot<T> {
    value: Mutex<Option<T>>,
    filled: Condvar,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { value: Mutex::new(None), filled: Condvar::new() }
    }
}

impl<T> Slot<T> {
    pub(crate) fn fill(&self, value: T) {
        *self.value.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
        self.filled.notify_all();
    }

    fn take(&self) -> Option<T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Until it is filled, or for a tick.
    fn wait(&self) {
        let value = self.value.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.filled.wait_timeout_while(value, TICK, |value| value.is_none()));
    }
}

impl Wake for Slot<()> {
    fn wake(self: Arc<Self>) {
        self.fill(());
    }
}

/// Tells that a reader may have something new.
#[pyclass(frozen, skip_from_py_object, module = "hybrid_source._native")]
#[derive(Clone, Default)]
pub(crate) struct Wakeup(Arc<Slot<()>>);

impl Wakeup {
    /// It forgets any earlier wake-up.
    pub(crate) fn waker(&self) -> Waker {
        self.0.take();
        self.0.clone().into()
    }
}

#[pymethods]
impl Wakeup {
    fn wait(&self, py: Python<'_>) {
        py.detach(|| self.0.wait());
    }
}

/// A checkpoint whose state has been taken, and which is being saved.
#[pyclass(frozen, module = "hybrid_source._native")]
pub(crate) struct Saving(pub(crate) Arc<Slot<Result<u64>>>);

#[pymethods]
impl Saving {
    fn wait(&self, py: Python<'_>) {
        py.detach(|| self.0.wait());
    }

    /// The checkpoint's number, once it is saved.
    fn number(&self) -> Outcome<Option<u64>> {
        Ok(self.0.take().transpose()?)
    }
}
