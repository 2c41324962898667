//! A running job as a Python object.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hybrid_source::{
    Boundedness, Checkpoint, Error, Event, HybridSource, Source, SourceStream, SourceStreamBuilder, Versioned,
};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::Job;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde::{Deserialize, Serialize};

use crate::errors::Outcome;
use crate::export::Exporter;
use crate::host::Host;
use crate::job::JobText;
use crate::switch::Switch;
use crate::transform::Transform;
use crate::waiting::{Saving, Slot, Wakeup};

type Stream = SourceStream<HybridSource<Records>>;

#[pyclass(module = "hybrid_source._native")]
pub(crate) struct Reader {
    /// The lock is never taken. It only lets Python move the object between threads.
    stream: Mutex<Option<Stream>>,
    host: Host,
    /// Without one, batches are JSON lines.
    exporter: Option<Exporter>,
    /// For JSON lines.
    pub(crate) transform: Option<Transform>,
    #[pyo3(get)]
    job_name: Option<String>,
    #[pyo3(get)]
    wakeup: Wakeup,
    /// Kept, since a stream that has failed looks like one that has ended.
    failure: Option<Error>,
    /// It waits here to be taken: a signal's exception would drop a value that is returned.
    #[pyo3(get, set)]
    batch: Option<Py<PyAny>>,
    #[pyo3(get, set)]
    is_due: bool,
    #[pyo3(get)]
    has_ended: bool,
    #[pyo3(get)]
    has_store: bool,
    #[pyo3(get)]
    keeps_its_place: bool,
    #[pyo3(get)]
    is_bounded: bool,
    #[pyo3(get)]
    records: u64,
    #[pyo3(get)]
    skipped: u64,
    #[pyo3(get)]
    late: u64,
    #[pyo3(get)]
    watermark: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct ScriptState {
    is_json: bool,
    bytes: Bytes,
}

impl Versioned for ScriptState {
    const KIND: &'static str = "python-state";
}

#[pyfunction]
pub(crate) fn read(
    py: Python<'_>,
    job: &JobText,
    switch: Option<Py<PyAny>>,
    restore: Option<&[u8]>,
    from_checkpoint: Option<u64>,
) -> Outcome<Reader> {
    let (job, switch) = Switch::attach(job.parse_fixed()?.without_sink(), switch)?;
    let mut builder = stream_of(&job, from_checkpoint);
    if let Some(bytes) = restore {
        let help = "give it the bytes of a `snapshot()`, whole and unchanged";
        let unfit = |error| Error::from(error).context("`restore`").with_help(help);
        builder = builder.restore(Checkpoint::from_bytes(bytes).map_err(unfit)?);
    }
    let mut reader = Reader::start(py, builder, switch, job.span())?.of(&job);
    reader.export_to_arrow(py)?;
    Ok(reader)
}

pub(crate) fn stream_of(job: &Job, from_checkpoint: Option<u64>) -> SourceStreamBuilder<HybridSource<Records>> {
    match from_checkpoint {
        Some(number) => job.stream().from_checkpoint(number),
        None => job.stream(),
    }
}

fn open(stream: &mut Mutex<Option<Stream>>) -> Result<&mut Stream, Error> {
    let stream = stream.get_mut().unwrap_or_else(PoisonError::into_inner);
    stream.as_mut().ok_or_else(|| Error::config("the reader is closed"))
}

impl Reader {
    pub(crate) fn start(
        py: Python<'_>,
        builder: SourceStreamBuilder<HybridSource<Records>>,
        switch: Option<Switch>,
        span: tracing::Span,
    ) -> Outcome<Self> {
        let mut host = Host::new(py, switch, span)?;
        let stream = Mutex::new(Some(host.wait(py, builder.start())??));
        let (records, skipped, late) = (0, 0, 0);
        Ok(Self {
            stream,
            host,
            exporter: None,
            transform: None,
            job_name: None,
            wakeup: Wakeup::default(),
            failure: None,
            batch: None,
            is_due: false,
            has_ended: false,
            has_store: false,
            keeps_its_place: false,
            is_bounded: true,
            records,
            skipped,
            late,
            watermark: None,
        })
    }

    pub(crate) fn of(mut self, job: &Job) -> Self {
        self.job_name = Some(job.name().to_owned());
        self.has_store = job.checkpoints().is_some();
        self.keeps_its_place = job.keeps_its_place();
        self.is_bounded = job.source().boundedness() == Boundedness::Bounded;
        self
    }

    pub(crate) fn export_to_arrow(&mut self, py: Python<'_>) -> Outcome<()> {
        self.exporter = Some(Exporter::new(py, &open(&mut self.stream)?.schema().to_arrow())?);
        Ok(())
    }

    fn deliver(&mut self, py: Python<'_>, mut batch: Records) -> Outcome<Py<PyAny>> {
        if let Some(transform) = &mut self.transform {
            batch = transform.apply(py, batch)?;
        }
        self.records += batch.len() as u64;
        let Some(exporter) = &self.exporter else {
            let mut lines = Vec::new();
            py.detach(|| batch.write_json_lines(&mut lines));
            return Ok(PyBytes::new(py, &lines).into_py_any(py)?);
        };
        Ok(exporter.export(py, batch)?)
    }

    fn has_news(&self) -> bool {
        self.batch.is_some() || self.is_due || self.has_ended
    }

    fn take_event(&mut self, py: Python<'_>, event: Result<Option<Event<Records>>, Error>) -> Outcome<()> {
        let stream = open(&mut self.stream)?;
        (self.skipped, self.late) = (stream.schema().skipped(), stream.late_records());
        match event {
            Ok(Some(Event::Batch(batch))) if !batch.is_empty() => {
                // After a failure, the position is past a batch that nobody got.
                self.batch = Some(self.deliver(py, batch).inspect_err(|_| self.stream = Mutex::new(None))?);
            }
            Ok(Some(Event::CheckpointDue)) => self.is_due = true,
            Ok(Some(Event::Watermark(time))) => self.watermark = Some(time),
            Ok(Some(_)) => {}
            Ok(None) => self.has_ended = true,
            Err(error) => self.failure = Some(error),
        }
        Ok(())
    }

    fn require_taken(&self) -> Result<(), Error> {
        let untaken =
            || Error::config("an interrupt held back a batch").with_help("read it, and then save the position");
        self.batch.is_none().then_some(()).ok_or_else(untaken)
    }

    /// After a `fork`, closing would wait for threads that are not there.
    fn take_stream(&mut self) -> Option<Stream> {
        let stream = self.stream.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if self.host.is_inherited() {
            std::mem::forget(stream);
            return None;
        }
        stream
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.take_stream();
    }
}

#[pymethods]
impl Reader {
    #[getter]
    fn schema(&self) -> Option<&Py<PyAny>> {
        self.exporter.as_ref().map(|exporter| &exporter.schema)
    }

    /// Sets `batch`, `is_due` or `has_ended`. False if the time ran out first.
    fn wait(&mut self, py: Python<'_>, timeout: Option<f64>) -> Outcome<bool> {
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let (started, mut is_late) = (Instant::now(), false);
        while !self.has_news() && !is_late {
            self.failure.clone().map_or(Ok(()), Err)?;
            let (stream, left) = (open(&mut self.stream)?, timeout.map(|all| all.saturating_sub(started.elapsed())));
            let event = self.host.wait_for(py, left.unwrap_or(Duration::MAX), pin!(stream.try_next()))?;
            match event {
                Some(event) => self.take_event(py, event)?,
                None => is_late = left.is_some_and(|left| left.is_zero()),
            }
            crate::logs::forward(py)?;
        }
        Ok(!is_late)
    }

    /// The same with no wait at all. After false, `wakeup` tells when to try again.
    fn try_now(&mut self, py: Python<'_>) -> Outcome<bool> {
        while !self.has_news() {
            self.failure.clone().map_or(Ok(()), Err)?;
            let (stream, waker) = (open(&mut self.stream)?, self.wakeup.waker());
            match self.host.inside(py, || stream.poll_next_unpin(&mut Context::from_waker(&waker)))? {
                Poll::Ready(event) => self.take_event(py, event.transpose())?,
                Poll::Pending => return Ok(false),
            }
        }
        Ok(true)
    }

    #[getter]
    fn is_open(&mut self) -> bool {
        open(&mut self.stream).is_ok()
    }

    fn begin_checkpoint(&mut self, py: Python<'_>) -> Outcome<Saving> {
        self.require_taken()?;
        let (stream, number) = (open(&mut self.stream)?, Arc::new(Slot::default()));
        let (saving, begin) =
            (Saving(number.clone()), || tokio::spawn(stream.checkpoint().map(move |saved| number.fill(saved))));
        self.host.inside(py, begin)?;
        Ok(saving)
    }

    fn attach(&mut self, name: &str, is_json: bool, state: &[u8]) -> Outcome<()> {
        Ok(open(&mut self.stream)?.attach(name, &ScriptState { is_json, bytes: state.to_vec().into() })?)
    }

    fn attached(&mut self, name: &str) -> Outcome<Option<(bool, Vec<u8>)>> {
        let state: Option<ScriptState> = open(&mut self.stream)?.attached(name)?;
        Ok(state.map(|state| (state.is_json, state.bytes.into())))
    }

    fn checkpoint(&mut self, py: Python<'_>) -> Outcome<u64> {
        self.require_taken()?;
        let save = open(&mut self.stream)?.checkpoint();
        Ok(self.host.wait(py, save)??)
    }

    fn snapshot(&mut self) -> Outcome<Vec<u8>> {
        self.require_taken()?;
        Ok(open(&mut self.stream)?.snapshot()?.to_bytes())
    }

    /// A checkpoint only warns if the consumer group is not committed. This fails.
    fn commit_group(&mut self, py: Python<'_>, snapshot: &[u8]) -> Outcome<()> {
        let snapshot = Checkpoint::from_bytes(snapshot).map_err(Error::from)?;
        let commit = open(&mut self.stream)?.notify_committed(snapshot);
        Ok(self.host.wait(py, commit)??)
    }

    fn close(&mut self, py: Python<'_>) -> Outcome<()> {
        self.batch = None;
        let Some(stream) = self.take_stream() else { return Ok(()) };
        let closed = self.host.wait(py, stream.close());
        self.host.stop();
        Ok(closed??)
    }
}
