//! Runs futures for a Python thread, which stays free of the GIL and answers Ctrl-C.

use std::pin::{Pin, pin};
use std::time::Duration;

use futures::future::OptionFuture;
use hybrid_source::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};
use tracing::{Instrument, Span};

use crate::errors::Outcome;
use crate::logs;
use crate::switch::Switch;
use crate::transform::Calls;

/// How long a signal or a message may wait.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// Each job has threads of its own, so none are missed after a `fork`.
pub(crate) struct Host {
    runtime: Option<Runtime>,
    switch: Option<Switch>,
    pub(crate) transform: Option<Calls>,
    process: u32,
    span: Span,
}

impl Host {
    pub(crate) fn new(py: Python<'_>, switch: Option<Switch>, span: Span) -> Outcome<Self> {
        logs::follow_level(py)?;
        // Reading and decoding have threads beside these.
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("hybrid").enable_all().build();
        let runtime = runtime.map_err(|error| Error::failed(format!("cannot start threads: {error}")))?;
        Ok(Self { runtime: Some(runtime), switch, transform: None, process: std::process::id(), span })
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Python code runs only before `work` is polled, so no exception can drop its result.
    pub(crate) fn wait_for<T: Send>(
        &mut self,
        py: Python<'_>,
        patience: Duration,
        work: Pin<&mut (impl Future<Output = T> + Send)>,
    ) -> PyResult<Option<T>> {
        let runtime = self.serve(py)?;
        let (work, calls) = (work.instrument(self.span.clone()), &mut self.transform);
        let first = async {
            tokio::select! {
                biased;
                output = work => Some(output),
                Some(()) = OptionFuture::from(calls.as_mut().map(Calls::arrival)) => None,
                () = tokio::time::sleep(patience.min(TICK)) => None,
            }
        };
        Ok(py.detach(|| runtime.block_on(first)))
    }

    /// Calls `work`, which does not block, inside the job's runtime.
    pub(crate) fn inside<T>(&mut self, py: Python<'_>, work: impl FnOnce() -> T) -> PyResult<T> {
        let runtime = self.serve(py)?;
        let _inside = runtime.enter();
        Ok(self.span.in_scope(work))
    }

    /// Does what is waiting for this thread: messages, signals, and the script's own functions.
    fn serve(&mut self, py: Python<'_>) -> PyResult<Handle> {
        if self.is_inherited() {
            return Err(PyRuntimeError::new_err("a reader does not survive a fork; call `read` in this process"));
        }
        logs::forward(py)?;
        py.check_signals()?;
        self.switch.iter_mut().try_for_each(|switch| switch.answer(py))?;
        self.transform.iter_mut().try_for_each(|calls| calls.answer(py))?;
        let runtime = self.runtime.as_ref().ok_or_else(|| PyRuntimeError::new_err("the job's threads have stopped"))?;
        Ok(runtime.handle().clone())
    }

    pub(crate) fn wait<T: Send>(&mut self, py: Python<'_>, work: impl Future<Output = T> + Send) -> PyResult<T> {
        let mut work = pin!(work);
        loop {
            if let Some(output) = self.wait_for(py, TICK, work.as_mut())? {
                return logs::forward(py).map(|()| output);
            }
        }
    }

    /// Nobody needs to wait for readers that are still closing.
    pub(crate) fn stop(&mut self) {
        let stop = if self.is_inherited() { std::mem::forget } else { Runtime::shutdown_background };
        self.runtime.take().into_iter().for_each(stop);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.stop();
    }
}
