//! Runs a job into its sink.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};

use hybrid_source::{Error, HybridSource, Pipeline, PipelineEvent, Sink, SourceStreamBuilder};
use hybrid_source_connectors::job::JobSink;
use hybrid_source_connectors::{RecordSchema, Records};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::errors::Outcome;
use crate::host::{Host, TICK};
use crate::job::JobText;
use crate::reader::Reader;
use crate::switch::Switch;

/// Whether the job came to its end, and the records that were written, skipped and late.
type Summary = (bool, u64, u64, u64);

#[derive(Default)]
struct Counts {
    committed: u64,
    written: u64,
    late: u64,
    schema: RecordSchema,
}

/// Gives a summary. If the job has no sink, it gives a reader of JSON lines instead.
#[pyfunction]
pub(crate) fn run(
    py: Python<'_>,
    job: &JobText,
    switch: Option<Py<PyAny>>,
    from_checkpoint: Option<u64>,
    should_stop: &Bound<'_, PyAny>,
) -> Outcome<Py<PyAny>> {
    let (job, switch) = Switch::attach(job.parse()?, switch)?;
    let builder = from_checkpoint.into_iter().fold(job.stream(), SourceStreamBuilder::from_checkpoint);
    let Some(sink) = job.sink() else { return Ok(Reader::start(py, builder, switch)?.of(&job).into_py_any(py)?) };
    if job.checkpoints().is_none() {
        tracing::warn!("the job has no [checkpoint], so it cannot resume if it stops");
    }
    let host = Host::new(py, switch)?;
    let summary = match sink {
        JobSink::Files(sink) => write(host, builder.sink(sink), should_stop),
        JobSink::Kafka(sink) => write(host, builder.sink(sink), should_stop),
        _ => Err(Error::config("this package cannot run the job's sink").into()),
    };
    Ok(summary?.into_py_any(py)?)
}

/// The first Ctrl-C commits what has been read. A second one leaves at once, which is as safe as a crash.
fn write(
    mut host: Host,
    pipeline: Pipeline<HybridSource<Records>, impl Sink<Batch = Records>>,
    should_stop: &Bound<'_, PyAny>,
) -> Outcome<Summary> {
    let (py, counts) = (should_stop.py(), Arc::new(Mutex::new(Counts::default())));
    let observed = counts.clone();
    let pipeline = pipeline.observe(move |event| observed.lock().unwrap_or_else(PoisonError::into_inner).add(event));
    let (stop, stopped) = oneshot::channel::<()>();
    let mut running = pin!(pipeline.run_until(stopped));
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
    let counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
    Ok((outcome?.is_none(), counts.committed, counts.schema.skipped(), counts.late))
}

impl Counts {
    fn add(&mut self, event: PipelineEvent<'_, Records>) {
        match event {
            PipelineEvent::Started { schema, .. } => (self.written, self.schema) = (0, schema.clone()),
            PipelineEvent::Written { records, .. } => self.written += records as u64,
            PipelineEvent::Committed { .. } => self.committed += std::mem::take(&mut self.written),
            PipelineEvent::Late(records) => self.late += records,
            _ => {}
        }
    }
}
