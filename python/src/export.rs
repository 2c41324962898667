//! Hands batches to pyarrow and back through Arrow's C data interface, without a copy.

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::Schema;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use hybrid_source::Error;
use hybrid_source_connectors::Records;
use pyo3::prelude::*;

use crate::errors::Outcome;

/// The schema crosses once: sending it with every batch would cost more than the batch.
pub(crate) struct Exporter {
    pub(crate) schema: Py<PyAny>,
    import_batch: Py<PyAny>,
}

impl Exporter {
    pub(crate) fn new(py: Python<'_>, schema: &Schema) -> Outcome<Self> {
        let pyarrow = py.import("pyarrow")?;
        let mut schema = FFI_ArrowSchema::try_from(schema).map_err(Error::failed)?;
        Ok(Self {
            schema: pyarrow.getattr("Schema")?.call_method1("_import_from_c", (address(&mut schema),))?.unbind(),
            import_batch: pyarrow.getattr("RecordBatch")?.getattr("_import_from_c")?.unbind(),
        })
    }

    pub(crate) fn export(&self, py: Python<'_>, records: Records) -> PyResult<Py<PyAny>> {
        let mut array = FFI_ArrowArray::new(&StructArray::from(records.into_arrow()).into_data());
        self.import_batch.call1(py, (address(&mut array), &self.schema))
    }
}

pub(crate) fn import(batch: &Bound<'_, PyAny>) -> Outcome<RecordBatch> {
    let (mut array, mut schema) = (FFI_ArrowArray::empty(), FFI_ArrowSchema::empty());
    let export = batch.py().import("pyarrow")?.getattr("RecordBatch")?.getattr("_export_to_c")?;
    export.call1((batch, address(&mut array), address(&mut schema)))?;
    #[allow(unsafe_code)]
    // SAFETY: pyarrow's own method has just filled both with one batch.
    let data = unsafe { from_ffi(array, &schema) };
    Ok(StructArray::from(data.map_err(Error::data)?).into())
}

/// pyarrow takes over what is there, and leaves it marked as released.
fn address<T>(exported: &mut T) -> usize {
    std::ptr::from_mut(exported).expose_provenance()
}
