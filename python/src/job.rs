//! A job as text, which can be sent to another process, and `check`.

use std::path::{Path, PathBuf};

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::{Job, JobSpec};
use pyo3::prelude::*;

use crate::errors::{Outcome, exception};
use crate::host::Host;
use crate::logs;

/// Its variables are not yet filled in, so that each machine takes them from its own environment.
#[pyclass(frozen, module = "hybrid_source._native")]
pub(crate) struct JobText {
    spec: JobSpec,
    base: PathBuf,
    name: Option<String>,
}

#[pymethods]
impl JobText {
    #[new]
    fn new(json: &str, base: PathBuf, name: Option<String>) -> Outcome<Self> {
        logs::install();
        let spec = serde_json::from_str(json).map_err(|error| Error::config(error).context("the job"))?;
        Ok(Self { spec, base, name })
    }

    fn __getnewargs__(&self) -> Outcome<(String, &Path, Option<&str>)> {
        Ok((serde_json::to_string(&self.spec).map_err(Error::config)?, &self.base, self.name.as_deref()))
    }

    /// The script may change its folder while the job runs.
    #[staticmethod]
    fn load(path: PathBuf) -> Outcome<Self> {
        logs::install();
        let spec = JobSpec::load(&path)?;
        let whole = std::path::absolute(&path).map_err(Error::config)?;
        Ok(Self { spec, base: whole.parent().unwrap_or(&whole).into(), name: Some(path.display().to_string()) })
    }
}

impl JobText {
    pub(crate) fn parse(&self) -> Result<Job> {
        self.build(self.spec.clone())
    }

    /// For Arrow batches, which must all have one schema.
    pub(crate) fn parse_fixed(&self) -> Result<Job> {
        self.build(self.spec.clone().with_fixed_schema())
    }

    fn build(&self, spec: JobSpec) -> Result<Job> {
        let builder = spec.with_variables().map(|spec| Job::builder(spec).base(&self.base));
        match &self.name {
            Some(name) => builder.and_then(|builder| builder.name(name).build()).map_err(|error| error.context(name)),
            None => builder?.build(),
        }
    }
}

/// The report as JSON, and why a run would stop.
#[pyfunction]
pub(crate) fn check(py: Python<'_>, job: &JobText) -> Outcome<(String, Option<PyErr>)> {
    let job = job.parse()?;
    let report = Host::new(py, None, job.span())?.wait(py, job.check())??;
    Ok((report.to_json().to_string(), report.error.map(|error| exception(py, &error)).transpose()?))
}
