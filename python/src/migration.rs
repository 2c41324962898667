//! `verify` and `groups`. Each gives its report as JSON, and the error that the command would end with.

use hybrid_source_connectors::GroupRequest;
use pyo3::prelude::*;

use crate::errors::{Outcome, exception};
use crate::host::Host;
use crate::job::JobText;
use crate::transform::Transform;

#[pyfunction]
pub(crate) fn verify(py: Python<'_>, job: &JobText, transform: Option<Py<PyAny>>) -> Outcome<(String, Option<PyErr>)> {
    let job = job.parse()?;
    let mut host = Host::new(py, None, job.span())?;
    let (change, calls) = transform.map(Transform::new).map(Transform::remote).unzip();
    host.transform = calls;
    let report = host.wait(py, job.verify_changed(change))??;
    Ok((report.to_json().to_string(), report.error.map(|error| exception(py, &error)).transpose()?))
}

#[pyfunction]
pub(crate) fn groups(
    py: Python<'_>,
    job: &JobText,
    names: Vec<String>,
    apply: bool,
    inexact: bool,
) -> Outcome<(String, Option<PyErr>)> {
    let (job, mut request) = (job.parse()?, GroupRequest::default());
    (request.groups, request.applies, request.allows_inexact) = (names, apply, inexact);
    let report = Host::new(py, None, job.span())?.wait(py, job.groups(request))??;
    Ok((report.to_json().to_string(), report.error.map(|error| exception(py, &error)).transpose()?))
}
