//! The `hybrid` command, which the package installs as a script.

use std::ffi::OsString;

use pyo3::prelude::*;

/// It ends the process.
#[pyfunction]
pub(crate) fn command(py: Python<'_>, arguments: Vec<OsString>) {
    py.detach(|| hybrid_source_cli::main_with(arguments, Default::default()))
}
