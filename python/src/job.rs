//! A job as text, which can be sent to another process, and `check`.

use std::path::{Path, PathBuf};

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::job::internal::{check_json, parse_with_fixed_schema, read_text};
use pyo3::prelude::*;

use crate::errors::{Outcome, exception};
use crate::host::Host;

/// Its variables are not yet filled in.
#[pyclass(frozen, get_all, module = "hybrid_source._native")]
pub(crate) struct JobText {
    text: String,
    base: PathBuf,
    name: Option<String>,
}

#[pymethods]
impl JobText {
    #[new]
    fn new(text: String, base: PathBuf, name: Option<String>) -> Self {
        Self { text, base, name }
    }

    fn __getnewargs__(&self) -> (&str, &Path, Option<&str>) {
        (&self.text, &self.base, self.name.as_deref())
    }

    /// The script may change its folder while the job runs.
    #[staticmethod]
    fn load(path: PathBuf) -> Outcome<Self> {
        let text = read_text(&path)?;
        let whole = std::path::absolute(&path).map_err(Error::config)?;
        Ok(Self::new(text, whole.parent().unwrap_or(&whole).into(), Some(path.display().to_string())))
    }

    #[staticmethod]
    fn of_json(json: &str, base: PathBuf) -> Outcome<Self> {
        let table: toml::Table = serde_json::from_str(json).map_err(|error| Error::config(error).context("the job"))?;
        Ok(Self::new(table.to_string(), base, None))
    }
}

impl JobText {
    pub(crate) fn parse(&self) -> Result<Job> {
        Job::parse(&self.text, &self.base).map_err(|error| self.name.iter().fold(error, Error::context))
    }

    /// For Arrow batches, which must all have one schema.
    pub(crate) fn parse_fixed(&self) -> Result<Job> {
        parse_with_fixed_schema(&self.text, &self.base).map_err(|error| self.name.iter().fold(error, Error::context))
    }
}

/// The report as JSON, and why a run would stop.
#[pyfunction]
pub(crate) fn check(py: Python<'_>, job: &JobText) -> Outcome<(String, Option<PyErr>)> {
    let job = job.parse()?;
    let report = Host::new(py, None)?.wait(py, job.check())??;
    Ok((check_json(&report).to_string(), report.error.map(|error| exception(py, &error)).transpose()?))
}
