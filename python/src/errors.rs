//! Errors as the exceptions of `hybrid_source.errors`.

use hybrid_source::{Error, ErrorKind};
use hybrid_source_connectors::Gap;
use pyo3::prelude::*;

/// An error on its way to Python, or an exception on its way through.
pub(crate) enum Failure {
    Ours(Error),
    Python(PyErr),
}

pub(crate) type Outcome<T> = Result<T, Failure>;

/// As an error's payload, the exception that led to it.
pub(crate) struct Cause(pub(crate) PyErr);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Ours(error) => Python::attach(|py| exception(py, &error).unwrap_or_else(|failed| failed)),
            Failure::Python(error) => error,
        }
    }
}

pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    if let Some(raised) = error.payload::<PyErr>() {
        return Ok(raised.clone_ref(py));
    }
    let (errors, gaps) = (py.import("hybrid_source.errors")?, error.payload::<Vec<Gap>>());
    let class = match error.kind() {
        _ if gaps.is_some() => "GapError",
        ErrorKind::Config => "ConfigError",
        ErrorKind::Data => "DataError",
        ErrorKind::Unavailable => "UnavailableError",
        ErrorKind::Handoff => "HandoffError",
        ErrorKind::Checkpoint => "CheckpointError",
        ErrorKind::Fenced => "FencedError",
        _ => "Error",
    };
    let exception = errors.call_method1(class, (error.to_string(),))?;
    exception.setattr("help", error.help())?;
    if let Some(gaps) = gaps {
        let range = |gap: &Gap| {
            let (partition, (first, last)) = (gap.partition(), gap.offsets().into_inner());
            errors.call_method1("Gap", (partition.topic(), partition.partition(), first, last))
        };
        exception.setattr("gaps", gaps.iter().map(range).collect::<PyResult<Vec<_>>>()?)?;
    }
    let exception = PyErr::from_value(exception);
    if let Some(Cause(cause)) = error.payload() {
        exception.set_cause(py, Some(cause.clone_ref(py)));
    }
    Ok(exception)
}
