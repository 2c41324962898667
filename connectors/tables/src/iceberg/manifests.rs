//! Reads the list of a snapshot's manifests, and their entries.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow_avro::reader::ReaderBuilder;
use hybrid_source::{Error, Result};
use hybrid_source_records::conform::cast;
use hybrid_source_records::explain::guarded;
use hybrid_source_records::types::FieldType;

use super::metadata::{Metadata, PartitionSpec, Snapshot};
use crate::DataFile;
use crate::columns::{Column, Kind, Literal};
use crate::row::Row;
use crate::storage::{Storage, damaged, plain_url};

/// The field id of the column of paths in a file of position deletes.
const DELETED_PATH: i64 = 2_147_483_546;

/// The manifests of one table.
pub(super) struct Manifests<'a> {
    pub(super) storage: &'a Storage,
    pub(super) metadata: &'a Metadata,
    /// Where the table was written, with a last slash. A copy has what was below that in its own folder.
    location: Option<String>,
}

pub(super) struct Manifest {
    path: Arc<str>,
    length: i64,
    pub(super) spec: i64,
    pub(super) sequence: i64,
    /// The snapshot that wrote it.
    pub(super) added_by: Option<i64>,
    /// How many of its entries are not deleted, if the list says.
    live_entries: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Kept,
    Added,
    Deleted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Rows,
    PositionDeletes,
    EqualityDeletes,
}

/// One file of a manifest.
pub(super) struct Entry<'a> {
    pub(super) status: Status,
    pub(super) content: Content,
    pub(super) sequence: i64,
    /// As the table writes it.
    pub(super) named: &'a str,
    pub(super) format: String,
    pub(super) partition: Vec<Literal>,
    pub(super) file: DataFile,
    /// All that the manifest says of the file.
    pub(super) row: Row<'a>,
}

impl<'a> Manifests<'a> {
    /// `is_in_its_folder` says that the storage's root has the table's `metadata`.
    pub(super) fn new(storage: &'a Storage, metadata: &'a Metadata, is_in_its_folder: bool) -> Self {
        let location = format!("{}/", plain_url(&metadata.location).trim_end_matches('/'));
        let mut lists = metadata.snapshots.iter().filter_map(|own| own.manifest_list.as_ref());
        let keeps_all_together = lists.next_back().is_some_and(|list| plain_url(list).starts_with(&location));
        Self { storage, metadata, location: (is_in_its_folder && keeps_all_together).then_some(location) }
    }

    /// One of the table's absolute paths as the storage knows it.
    fn own_path(&self, absolute: &str) -> Arc<str> {
        let path = plain_url(absolute);
        let below = self.location.as_ref().and_then(|location| path.strip_prefix(location));
        below.map_or(path.as_str(), |below| below.trim_start_matches('/')).into()
    }

    pub(super) fn of(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
        let Some(list) = &snapshot.manifest_list else {
            return Err(Error::config("its snapshot has no manifest list, which is not supported")
                .with_help("make any commit to it with a newer writer"));
        };
        let (path, mut manifests) = (self.own_path(list), Vec::new());
        require_no_encryption(snapshot.key_id.is_some())?;
        self.each_row(&path, 0, |row| {
            require_no_encryption(row.column("key_metadata").is_some())?;
            let incomplete = || damaged(&self.storage.name(&path), "an entry is incomplete");
            // Version 1 has other names for these.
            let count =
                |what| row.number(&format!("{what}_files_count")).or(row.number(&format!("{what}_data_files_count")));
            manifests.push(Manifest {
                path: self.own_path(row.text("manifest_path").ok_or_else(incomplete)?),
                length: row.number("manifest_length").ok_or_else(incomplete)?,
                spec: row.number("partition_spec_id").ok_or_else(incomplete)?,
                sequence: row.number("sequence_number").unwrap_or(0),
                added_by: row.number("added_snapshot_id"),
                live_entries: count("added").zip(count("existing")).map(|(added, kept)| added + kept),
            });
            Ok(())
        })?;
        Ok(manifests)
    }

    pub(super) fn each_entry(&self, manifest: &Manifest, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        let (name, mut live) = (self.storage.name(&manifest.path), 0);
        let spec = self.metadata.partition_specs.iter().find(|spec| spec.spec_id == manifest.spec);
        let spec = spec.ok_or_else(|| damaged(&name, "the table lacks its partition spec"))?;
        self.each_row(&manifest.path, manifest.length, |row| {
            let entry = self.entry(row, manifest, spec).ok_or_else(|| damaged(&name, "an entry is incomplete"))?;
            require_no_encryption(entry.row.column("key_metadata").is_some())?;
            live += i64::from(entry.status != Status::Deleted);
            visit(entry)
        })?;
        if manifest.live_entries > Some(live) {
            return Err(damaged(&name, "it has fewer entries than the list of manifests says"));
        }
        Ok(())
    }

    fn entry<'r>(&self, outer: Row<'r>, manifest: &Manifest, spec: &PartitionSpec) -> Option<Entry<'r>> {
        let (row, index) = (outer.inner("data_file")?, |number: i64| usize::try_from(number).ok());
        // By their places, as Avro spells some names otherwise.
        let values = row.inner("partition").map_or(&[][..], |partition| partition.rows.columns());
        let partition: Vec<_> = values.iter().map(|column| literal(column, row.index)).collect::<Option<_>>()?;
        if partition.len() != spec.fields.len() {
            return None;
        }
        let identities = spec.fields.iter().zip(&partition).filter(|(field, _)| field.transform == "identity");
        let constants = identities.filter_map(|(field, value)| Some((field.source_id?, value.clone()))).collect();
        let (named, size) = (row.text("file_path")?, u64::try_from(row.number("file_size_in_bytes")?).ok()?);
        let contents = [Content::Rows, Content::PositionDeletes, Content::EqualityDeletes];
        Some(Entry {
            status: *[Status::Kept, Status::Added, Status::Deleted].get(index(outer.number("status")?)?)?,
            content: *contents.get(index(row.number("content").unwrap_or(0))?)?,
            sequence: outer.number("sequence_number").unwrap_or(manifest.sequence),
            named,
            format: row.text("file_format")?.to_uppercase(),
            partition,
            file: DataFile { path: self.own_path(named), size, constants, deletes: None },
            row,
        })
    }

    fn each_row(&self, path: &str, length: i64, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let (name, bytes) = (self.storage.name(path), self.storage.read(path, None)?);
        let reader = guarded(|| ReaderBuilder::new().build(&bytes[..]));
        let mut reader = reader.map_err(|reason| damaged(&name, reason))?;
        // The reader would take a last block that is cut short for the end.
        if (bytes.len() as i64) < length || !bytes.ends_with(&reader.avro_header().sync()) {
            return Err(damaged(&name, "it is cut short"));
        }
        while let Some(batch) = guarded(|| reader.next().transpose()).map_err(|reason| damaged(&name, reason))? {
            Row::all(&StructArray::from(batch)).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

impl Entry<'_> {
    /// What one of its maps from field ids has for `id`.
    fn of_field(&self, map: &str, id: i64) -> Option<Row<'_>> {
        self.row.items(map).find(|pair| pair.number("key") == Some(id))
    }

    fn bounds(&self, id: i64) -> Option<(&[u8], &[u8])> {
        let bound = |map| self.of_field(map, id)?.bytes("value");
        bound("lower_bounds").zip(bound("upper_bounds"))
    }

    /// The least and the greatest value of a column that has no nulls.
    pub(super) fn extremes(&self, column: &Column) -> Option<(Literal, Literal)> {
        let literal = |bytes: &[u8]| match &column.kind {
            Kind::Plain(FieldType::String) => Some(Literal::Text(str::from_utf8(bytes).ok()?.into())),
            // The column may have been widened since.
            Kind::Plain(FieldType::Int32 | FieldType::Int64) if let Ok(int) = bytes.try_into() => {
                Some(Literal::Count(i32::from_le_bytes(int).into()))
            }
            Kind::Plain(FieldType::Int64 | FieldType::Timestamp(_)) => {
                Some(Literal::Count(i64::from_le_bytes(bytes.try_into().ok()?)))
            }
            _ => None,
        };
        let (least, greatest) = self.bounds(column.id.into())?;
        let nulls = self.of_field("null_value_counts", column.id.into())?.number("value")?;
        if nulls == 0 { literal(least).zip(literal(greatest)) } else { None }
    }

    /// The only data file that these deletes are for, if that is known.
    pub(super) fn only_target(&self) -> Option<&str> {
        let by_bounds = || self.bounds(DELETED_PATH).filter(|(least, greatest)| least == greatest);
        self.row.text("referenced_data_file").or_else(|| str::from_utf8(by_bounds()?.0).ok())
    }
}

/// `None` for a value that is not a plain one.
fn literal(column: &ArrayRef, row: usize) -> Option<Literal> {
    let as_type = |kind: &DataType| cast(&column.slice(row, 1), kind).ok();
    Some(match column.data_type() {
        _ if column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) => Literal::Null,
        DataType::Boolean => Literal::Bool(column.as_boolean().value(row)),
        DataType::Utf8 => Literal::Text(column.as_string::<i32>().value(row).into()),
        DataType::Binary => Literal::Bytes(column.as_binary::<i32>().value(row).into()),
        DataType::FixedSizeBinary(_) => Literal::Bytes(column.as_fixed_size_binary().value(row).into()),
        DataType::Decimal128(..) => Literal::Unscaled(column.as_primitive::<Decimal128Type>().value(row)),
        kind if kind.is_floating() => {
            Literal::Float(as_type(&DataType::Float64)?.as_primitive::<Float64Type>().value(0).to_bits())
        }
        kind if kind.is_integer() || kind.is_temporal() => {
            Literal::Count(as_type(&DataType::Int64)?.as_primitive::<Int64Type>().value(0))
        }
        _ => return None,
    })
}

fn require_no_encryption(has_a_key: bool) -> Result<()> {
    if has_a_key {
        return Err(Error::config("it uses Iceberg's encryption, which is not supported")
            .with_help("read a copy that is not encrypted"));
    }
    Ok(())
}
