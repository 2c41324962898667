use std::io::Read;

use arrow::array::{RecordBatchReader, StructArray};
use arrow::error::ArrowError;
use hybrid_source::Result;
use hybrid_source_records::RecordSchema;
use hybrid_source_records::explain::guarded;
use hybrid_source_records::types::Field;

use super::input::Input;
use super::shape::Shape;
use super::{Request, Table, Tables};
use crate::store::Object;

/// A file format of your own, for [`FileFormat::custom`](crate::FileFormat::custom).
///
/// Its columns are treated like a Parquet file's. A restore reads the file again and drops the rows
/// that were delivered, so the same bytes must always give the same rows.
pub trait CustomFormat: Send + Sync + 'static {
    /// Reads a file's content, which is already decompressed.
    fn open(&self, content: Box<dyn Read + Send>) -> Result<Box<dyn RecordBatchReader + Send>, ArrowError>;
}

pub(super) struct CustomFile {
    object: Object,
    batches: Box<dyn RecordBatchReader + Send>,
    shape: Shape,
    skip: usize,
}

pub(super) fn open(format: &dyn CustomFormat, object: &Object, request: &Request<'_>) -> Result<CustomFile> {
    let content = Input::open(object)?.content_from(0)?;
    let batches = guarded(|| format.open(content)).map_err(|reason| object.io_error(reason))?;
    let columns: Vec<_> = batches.schema().fields().iter().map(|field| Field::of_arrow(field)).collect();
    Ok(CustomFile {
        object: object.clone(),
        batches,
        shape: request.shape(object, &columns, false)?,
        skip: request.from.rows as usize,
    })
}

impl Tables for CustomFile {
    fn shape(&self) -> &Shape {
        &self.shape
    }

    fn next(&mut self, _: &RecordSchema) -> Result<Option<Table>> {
        while let Some(batch) =
            guarded(|| self.batches.next().transpose()).map_err(|reason| self.object.io_error(reason))?
        {
            let skipped = self.skip.min(batch.num_rows());
            self.skip -= skipped;
            if skipped < batch.num_rows() {
                return Ok(Some(StructArray::from(batch.slice(skipped, batch.num_rows() - skipped)).into()));
            }
        }
        Ok(None)
    }
}
