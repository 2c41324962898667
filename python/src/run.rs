//! Runs a job into its sink.

use std::pin::pin;

use hybrid_source::{BoxSink, HybridSource};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::run::Runner;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::errors::Outcome;
use crate::host::{Host, TICK};
use crate::job::JobText;
use crate::reader::{Reader, stream_of};
use crate::switch::Switch;
use crate::transform::Transform;

/// Whether the job came to its end, and the records that were written, skipped and late.
type Summary = (bool, u64, u64, u64);

/// Gives the job's name and a summary. If the job has no sink, it gives a reader of JSON lines instead.
#[pyfunction]
pub(crate) fn run(
    py: Python<'_>,
    job: &JobText,
    switch: Option<Py<PyAny>>,
    from_checkpoint: Option<u64>,
    transform: Option<Py<PyAny>>,
    should_stop: &Bound<'_, PyAny>,
) -> Outcome<Py<PyAny>> {
    let transform = transform.map(Transform::new);
    let (job, switch) = Switch::attach(job.parse()?, switch)?;
    let Some(sink) = job.sink() else {
        let mut reader = Reader::start(py, stream_of(&job, from_checkpoint), switch, job.span())?;
        reader.transform = transform;
        return Ok(reader.of(&job).into_py_any(py)?);
    };
    let (host, runner) = (Host::new(py, switch, job.span())?, job.runner().from_checkpoint(from_checkpoint));
    Ok((job.name(), write(host, runner, sink.boxed(), transform, should_stop)?).into_py_any(py)?)
}

/// The first Ctrl-C commits what has been read. A second one leaves at once, which is as safe as a crash.
fn write(
    mut host: Host,
    runner: Runner<HybridSource<Records>>,
    sink: BoxSink<Records>,
    transform: Option<Transform>,
    should_stop: &Bound<'_, PyAny>,
) -> Outcome<Summary> {
    let (py, status) = (should_stop.py(), runner.status());
    let (stop, stopped) = oneshot::channel::<()>();
    let (change, calls) = transform.map(Transform::remote).unzip();
    host.transform = calls;
    let mut running = pin!(runner.write_changed(sink, change, stopped));
    let mut until_asked = || -> PyResult<_> {
        while !should_stop.call0()?.is_truthy()? {
            if let Some(outcome) = host.wait_for(py, TICK, running.as_mut())? {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    };
    let outcome = match until_asked() {
        Ok(Some(outcome)) => outcome,
        asked => {
            drop(stop);
            let outcome = host.wait(py, running)?;
            if let (Err(_), Err(error)) = (&asked, &outcome) {
                tracing::warn!("the last output was not committed: {error}");
                crate::logs::forward(py)?;
            }
            asked.map(|_| outcome)?
        }
    };
    crate::logs::forward(py)?;
    let progress = status.progress();
    Ok((outcome?.is_none(), progress.committed, progress.skipped, progress.late))
}
