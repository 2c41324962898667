//! Standard output, for a job that prints.

use std::fs::File;

use hybrid_source_connectors::job::stdout;
use pyo3::prelude::*;

#[pyclass(frozen, module = "hybrid_source._native")]
pub(crate) struct StandardOutput(File);

#[pymethods]
impl StandardOutput {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(stdout::open()?))
    }

    fn settle(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(py.detach(|| stdout::settle(&self.0))?)
    }
}
