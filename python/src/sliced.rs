//! What the Spark data source calls, on the driver and on executors.

use hybrid_source::Result;
use hybrid_source_connectors::job::slices::{self, Position};
use pyo3::prelude::*;

use crate::errors::Outcome;
use crate::export::Exporter;
use crate::job::JobText;
use crate::logs;
use crate::reader::Reader;

#[pyclass(frozen, module = "hybrid_source._native")]
pub(crate) struct SlicedJob(slices::SlicedJob);

#[pyclass(module = "hybrid_source._native")]
pub(crate) struct Planner(slices::Planner);

fn span() -> tracing::Span {
    hybrid_source_connectors::job::run::span("spark")
}

fn blocking<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> Outcome<T> {
    let outcome = py.detach(|| span().in_scope(work));
    logs::forward(py)?;
    Ok(outcome?)
}

#[pymethods]
impl SlicedJob {
    #[new]
    fn new(py: Python<'_>, job: &JobText, schema: Option<&str>) -> Outcome<Self> {
        blocking(py, || slices::SlicedJob::new(&job.parse_fixed()?, schema)).map(Self)
    }

    fn schema_json(&self) -> Outcome<String> {
        Ok(self.0.schema_json()?)
    }

    fn arrow_schema(&self, py: Python<'_>) -> Outcome<Py<PyAny>> {
        Ok(Exporter::new(py, &self.0.schema().to_arrow())?.schema)
    }

    fn planner(&self, slice_bytes: u64, slice_offsets: u64) -> Planner {
        Planner(slices::Planner::new(self.0.clone(), slice_bytes, slice_offsets))
    }

    fn read(&self, py: Python<'_>, task: &str) -> Outcome<Reader> {
        let mut reader = Reader::start(py, blocking(py, || self.0.stream(task))?, None, span())?;
        reader.export_to_arrow(py).map(|()| reader)
    }
}

#[pymethods]
impl Planner {
    #[staticmethod]
    fn first_position() -> String {
        Position::default().to_json()
    }

    fn stop_at_present(&mut self, py: Python<'_>) -> Outcome<()> {
        blocking(py, || self.0.stop_at_present())
    }

    fn step(&mut self, py: Python<'_>, start: &str, limit: Option<u64>) -> Outcome<Option<String>> {
        blocking(py, || Ok(self.0.step(&Position::from_json(start)?, limit)?.map(|end| end.to_json())))
    }

    fn tasks(&mut self, py: Python<'_>, start: &str, end: &str) -> Outcome<Vec<String>> {
        blocking(py, || self.0.tasks(&Position::from_json(start)?, &Position::from_json(end)?))
    }

    fn whole(&mut self, py: Python<'_>) -> Outcome<Vec<String>> {
        blocking(py, || self.0.whole())
    }

    fn commit(&self, py: Python<'_>, end: &str) -> Outcome<()> {
        blocking(py, || self.0.commit(&Position::from_json(end)?))
    }
}
