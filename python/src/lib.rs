//! The native part of the Python package. `hybrid_source/_native.pyi` has its types.

mod command;
mod errors;
mod export;
mod host;
mod job;
mod logs;
mod migration;
mod reader;
mod run;
mod sliced;
mod stdout;
mod switch;
mod transform;
mod waiting;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::command::command;
    #[pymodule_export]
    use crate::job::{JobText, check};
    #[pymodule_export]
    use crate::migration::{groups, verify};
    #[pymodule_export]
    use crate::reader::{Reader, read};
    #[pymodule_export]
    use crate::run::run;
    #[pymodule_export]
    use crate::sliced::{Planner, SlicedJob};
    #[pymodule_export]
    use crate::stdout::StandardOutput;
    #[pymodule_export]
    use crate::waiting::{Saving, Wakeup};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
