//! The files of a Delta snapshot, from the rows of the kernel's scan.

use std::sync::Arc;

use arrow::array::StructArray;
use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use delta_kernel::SnapshotRef;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::expressions::Scalar;
use delta_kernel::schema::{DataType, PrimitiveType};
use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_records::types::FieldType;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Delta, kernel_error};
use crate::columns::{Column, Kind, Literal};
use crate::file::{BoundedColumns, Deletes};
use crate::row::Row;
use crate::storage::plain_url;
use crate::{Bounds, DataFile, Located};

/// A writer may cut a text of this length short in its statistics.
const LONGEST_WHOLE_TEXT: usize = 31;

struct PartitionColumn {
    id: i32,
    stored_name: String,
    kind: PrimitiveType,
}

pub(super) fn of(
    table: &Delta,
    snapshot: &SnapshotRef,
    columns: &[Column],
    located: &Located,
) -> Result<Vec<(DataFile, Bounds)>> {
    let mode = snapshot.table_configuration().column_mapping_mode();
    let mut partition_columns = Vec::new();
    for (field, column) in snapshot.schema().fields().zip(columns) {
        if let (DataType::Primitive(kind), []) = (&field.data_type, &column.stored_names[..]) {
            let stored_name = field.physical_name(mode).to_owned();
            partition_columns.push(PartitionColumn { id: column.id, stored_name, kind: kind.clone() });
        }
    }
    let bounded = BoundedColumns::new(columns, located);
    let scan = snapshot.clone().scan_builder().without_row_transforms().build().map_err(kernel_error)?;
    let mut files = Vec::new();
    for batch in scan.scan_metadata(&*table.engine).map_err(kernel_error)? {
        let batch = batch.and_then(|batch| batch.scan_files.apply_selection_vector()).map_err(kernel_error)?;
        let batch = ArrowEngineData::try_from_engine_data(batch).map_err(kernel_error)?;
        let rows = StructArray::from(batch.record_batch().clone());
        for row in Row::all(&rows) {
            let Some(path) = row.text("path") else { continue };
            let file = row.file(path, &partition_columns).map_err(|error| error.context(table.storage.name(path)))?;
            let statistics = row.text("stats").filter(|_| !bounded.is_empty());
            let statistics = statistics.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            let bounds = bounded.bounds(&file, |path| extremes(&statistics, path));
            files.push((row.number("modificationTime"), file, bounds));
        }
    }
    files.sort_unstable_by(|a, b| (a.0, &a.1.path).cmp(&(b.0, &b.1.path)));
    Ok(files.into_iter().map(|(_, file, bounds)| (file, bounds)).collect())
}

/// The log spells a path as a URL, or as a part of one.
pub(super) fn decoded(path: &str) -> Result<Arc<str>> {
    Ok(percent_decode_str(&plain_url(path)).decode_utf8().map_err(Error::data)?.into())
}

impl Row<'_> {
    fn file(&self, path: &str, partition_columns: &[PartitionColumn]) -> Result<DataFile> {
        let incomplete =
            || Error::data("the log's entry for it is incomplete").with_help("restore the log from a backup");
        let path = decoded(path)?;
        let size = self.number("size").and_then(|size| u64::try_from(size).ok()).ok_or_else(incomplete)?;
        let constant = |column: &PartitionColumn| Ok((column.id, self.partition_value(column)?));
        let deletes = self.inner("deletionVector").map(|vector| vector.deletes().map(Box::new).ok_or_else(incomplete));
        let constants = partition_columns.iter().map(constant).collect::<Result<_>>()?;
        Ok(DataFile { path, size, constants, deletes: deletes.transpose()? })
    }

    fn deletes(&self) -> Option<Deletes> {
        Some(Deletes::Delta {
            storage: self.text("storageType")?.to_owned(),
            place: self.text("pathOrInlineDv")?.to_owned(),
            offset: self.number("offset").map(i32::try_from).transpose().ok()?,
            size: self.number("sizeInBytes")?.try_into().ok()?,
            rows: self.number("cardinality")?,
        })
    }

    fn partition_value(&self, column: &PartitionColumn) -> Result<Literal> {
        let mut values = self.inner("fileConstantValues").into_iter().flat_map(|own| own.items("partitionValues"));
        let is_own =
            |pair: &Row<'_>| pair.text("key").is_some_and(|name| name.eq_ignore_ascii_case(&column.stored_name));
        let text = values.find(is_own).and_then(|pair| pair.text("value")).unwrap_or_default();
        // A value that was written before its column was widened keeps its spelling.
        let text = match column.kind {
            PrimitiveType::Decimal(_) if !text.is_empty() => return Ok(Literal::Text(text.into())),
            PrimitiveType::TimestampNtz if text.len() == "2026-01-05".len() => format!("{text} 00:00:00"),
            _ => text.to_owned(),
        };
        Ok(match column.kind.parse_scalar(&text).map_err(kernel_error)? {
            Scalar::Null(_) => Literal::Null,
            Scalar::Boolean(truth) => Literal::Bool(truth),
            Scalar::Byte(number) => Literal::Count(number.into()),
            Scalar::Short(number) => Literal::Count(number.into()),
            Scalar::Integer(number) | Scalar::Date(number) => Literal::Count(number.into()),
            Scalar::Long(number) | Scalar::Timestamp(number) | Scalar::TimestampNtz(number) => Literal::Count(number),
            Scalar::Float(number) => Literal::Float(f64::from(number).to_bits()),
            Scalar::Double(number) => Literal::Float(number.to_bits()),
            Scalar::String(text) => Literal::Text(text.into()),
            other => return Err(Error::new(ErrorKind::Bug, format!("{other} is no value of a partition"))),
        })
    }
}

fn extremes(statistics: &Value, path: &[&Column]) -> Option<(Literal, Literal)> {
    let of = |what: &str| path.iter().try_fold(&statistics[what], |all, column| all.get(column.stored_names.first()?));
    if of("nullCount")?.as_u64() != Some(0) {
        return None;
    }
    let literal = |value: &Value| match (&path.last()?.kind, value) {
        (Kind::Plain(FieldType::Timestamp(_)), Value::String(time)) => {
            Some(Literal::Count(string_to_timestamp_nanos(time).ok()? / 1000))
        }
        (Kind::Plain(FieldType::String), Value::String(text)) => Some(Literal::Text(text.as_str().into())),
        (Kind::Plain(FieldType::Int32 | FieldType::Int64), number) => number.as_i64().map(Literal::Count),
        _ => None,
    };
    let greatest = match literal(of("maxValues")?)? {
        Literal::Text(text) if text.len() > LONGEST_WHOLE_TEXT => Literal::Text(format!("{text}{}", char::MAX).into()),
        other => other,
    };
    Some((literal(of("minValues")?)?, greatest))
}
