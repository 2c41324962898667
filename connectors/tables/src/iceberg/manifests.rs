//! The files of an Iceberg snapshot, each with the deletes that may apply to it.

use std::collections::HashMap;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::cores;
use hybrid_source_records::explain::guarded;
use iceberg::spec::{
    self, DataContentType, DataFileFormat, Manifest, ManifestEntry, ManifestFile, ManifestList, ManifestMetadata,
    SnapshotRef, TableMetadata, Transform,
};

use super::Paths;
use super::columns::{literal, plain_literal};
use crate::columns::{Column, Literal};
use crate::file::{BoundedColumns, Deletes, PositionFile};
use crate::storage::{Storage, damaged, map_in_parallel};
use crate::{Bounds, DataFile, Located};

/// The field id of the column of paths in a file of position deletes.
const DELETED_PATH: i32 = 2_147_483_546;
/// A parsed entry takes kilobytes, so a manifest is parsed in parts of about this size.
const PART_BYTES: usize = 64 << 10;

pub(super) struct Reader<'a> {
    storage: &'a Storage,
    paths: &'a Paths,
    bounded: BoundedColumns<'a>,
}

/// A partition spec's id, and the values.
type Partition = (i32, Vec<Option<Literal>>);

/// A live entry of a manifest.
struct Entry {
    /// Its path as the table writes it.
    named: String,
    sequence: i64,
    partition: Partition,
    content: Content,
}

enum Content {
    Rows(DataFile, Bounds),
    /// A deletion vector, and the file that it is for.
    Vector(String, Deletes),
    /// Position deletes, and the only file that they are for, if that is known.
    Positions(Option<String>, PositionFile),
}

impl<'a> Reader<'a> {
    pub(super) fn new(storage: &'a Storage, paths: &'a Paths, columns: &'a [Column], located: &Located) -> Self {
        Self { storage, paths, bounded: BoundedColumns::new(columns, located) }
    }

    pub(super) fn files_of(&self, metadata: &TableMetadata, snapshot: &SnapshotRef) -> Result<Vec<(DataFile, Bounds)>> {
        if snapshot.encryption_key_id().is_some() {
            return Err(encrypted());
        }
        let path = self.paths.own(snapshot.manifest_list());
        let bytes = self.storage.read(&path, None)?;
        let list = guarded(|| ManifestList::parse_with_version(&bytes, metadata.format_version()));
        let list = list.map_err(|reason| damaged(&self.storage.name(&path), reason))?;
        let entries = self.storage.for_all(list.entries(), |manifest| self.entries_of(manifest))?;
        with_deletes(entries.into_iter().flatten().collect())
    }

    fn entries_of(&self, manifest: &ManifestFile) -> Result<Vec<Entry>> {
        if manifest.key_metadata.is_some() {
            return Err(encrypted());
        }
        let path = self.paths.own(&manifest.manifest_path);
        let (name, bytes) = (self.storage.name(&path), self.storage.read(&path, None)?);
        let (header, parts) = avro_parts(&bytes);
        let entries_in = |part: &&[u8]| {
            let parsed = guarded(|| Manifest::parse_avro(&[header, part].concat()));
            let parsed = parsed.map_err(|reason| damaged(&name, reason))?;
            let live = parsed.entries().iter().filter(|entry| entry.is_alive());
            live.map(|entry| self.entry(entry, manifest, parsed.metadata())).collect::<Result<Vec<_>>>()
        };
        let entries: Vec<_> = map_in_parallel(cores(), &parts, entries_in)?.into_iter().flatten().collect();
        let promised = manifest.added_files_count.zip(manifest.existing_files_count);
        let lacks_entries = promised.is_some_and(|(added, kept)| entries.len() < added as usize + kept as usize);
        if lacks_entries || (bytes.len() as i64) < manifest.manifest_length {
            return Err(damaged(&name, "it is shorter than the list of manifests says"));
        }
        Ok(entries)
    }

    fn entry(&self, entry: &ManifestEntry, manifest: &ManifestFile, header: &ManifestMetadata) -> Result<Entry> {
        let (file, path) = (entry.data_file(), self.paths.own(entry.file_path()));
        let sequence = entry.sequence_number().unwrap_or(manifest.sequence_number);
        let values: Vec<_> = file.partition().iter().map(literal).collect();
        let content = match (file.content_type(), file.file_format()) {
            _ if file.key_metadata().is_some() => return Err(encrypted()),
            (DataContentType::EqualityDeletes, _) => {
                let name = self.storage.name(&path);
                return Err(Error::config(format!("it has equality deletes, such as {name}, so it is no log"))
                    .with_help("set `version` to a snapshot from before them; or compact the table, and set accept_updates = true"));
            }
            (DataContentType::Data, DataFileFormat::Parquet) => {
                let fields = header.partition_spec().fields().iter().zip(&values);
                let identities = fields.filter(|(field, _)| field.transform == Transform::Identity);
                let constants =
                    identities.filter_map(|(field, value)| Some((field.source_id, value.clone()?))).collect();
                let own = DataFile { path, size: file.file_size_in_bytes(), constants, deletes: None };
                let bounds = self.bounded.bounds(&own, |path| extremes(file, path.last()?.id));
                Content::Rows(own, bounds)
            }
            (DataContentType::PositionDeletes, DataFileFormat::Parquet) => Content::Positions(
                file.referenced_data_file().or_else(|| only_path(file)),
                PositionFile { path, sequence },
            ),
            (DataContentType::PositionDeletes, DataFileFormat::Puffin) => {
                let unsigned = |number: Option<i64>| u64::try_from(number?).ok();
                let place = unsigned(file.content_offset()).zip(unsigned(file.content_size_in_bytes()));
                let incomplete = || damaged(&manifest.manifest_path, "it does not say where a deletion vector is");
                let (named, (offset, size)) = file.referenced_data_file().zip(place).ok_or_else(incomplete)?;
                Content::Vector(named, Deletes::Puffin { path, offset, size, rows: file.record_count() })
            }
            (_, format) => {
                let (name, format) = (self.storage.name(&path), format.to_string().to_uppercase());
                return Err(Error::config(format!(
                    "it has files in {format}, such as {name}, and only Parquet is supported"
                ))
                .with_help("set the table's write.format.default to parquet, and rewrite its files"));
            }
        };
        let partition = (manifest.partition_spec_id, values);
        Ok(Entry { named: file.file_path().to_owned(), sequence, partition, content })
    }
}

/// A deletion vector has all of its file's deletes, so it stands for any files of positions.
fn with_deletes(mut entries: Vec<Entry>) -> Result<Vec<(DataFile, Bounds)>> {
    entries.sort_unstable_by(|a, b| (a.sequence, &a.named).cmp(&(b.sequence, &b.named)));
    let mut vectors = HashMap::new();
    let (mut by_file, mut by_partition) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for entry in entries.extract_if(.., |entry| !matches!(entry.content, Content::Rows(..))) {
        match entry.content {
            Content::Vector(named, _) if vectors.contains_key(&named) => {
                return Err(damaged("its metadata", format!("{named} has two deletion vectors")));
            }
            Content::Vector(named, vector) => _ = vectors.insert(named, (entry.sequence, vector)),
            Content::Positions(Some(named), file) => by_file.entry(named).or_default().push(file),
            Content::Positions(None, file) => by_partition.entry(entry.partition).or_default().push(file),
            Content::Rows(..) => {}
        }
    }
    let by_partition: HashMap<_, Arc<[_]>> = by_partition.into_iter().map(|(key, all)| (key, all.into())).collect();
    let mut files = Vec::with_capacity(entries.len());
    for Entry { named, sequence, partition, content } in entries {
        let Content::Rows(mut file, bounds) = content else { continue };
        let (own, shared) = (by_file.get(&named).cloned(), by_partition.get(&partition).cloned());
        file.deletes = match vectors.get(&named).filter(|(since, _)| *since >= sequence) {
            Some((_, vector)) => Some(Box::new(vector.clone())),
            None if own.is_none() && shared.is_none() => None,
            None => {
                let (own, shared) = (own.unwrap_or_default(), shared.unwrap_or_default());
                Some(Box::new(Deletes::Positions { named, sequence, own, shared }))
            }
        };
        files.push((file, bounds));
    }
    Ok(files)
}

fn bounds_of(file: &spec::DataFile, id: i32) -> Option<(Literal, Literal)> {
    let (least, greatest) = (file.lower_bounds().get(&id)?, file.upper_bounds().get(&id)?);
    plain_literal(least.literal()).zip(plain_literal(greatest.literal()))
}

fn extremes(file: &spec::DataFile, id: i32) -> Option<(Literal, Literal)> {
    bounds_of(file, id).filter(|_| file.null_value_counts().get(&id) == Some(&0))
}

fn only_path(deletes: &spec::DataFile) -> Option<String> {
    match bounds_of(deletes, DELETED_PATH)? {
        (Literal::Text(least), Literal::Text(greatest)) if least == greatest => Some(least.to_string()),
        _ => None,
    }
}

/// An Avro file's header, and runs of its blocks. The header and each block end in the same sixteen bytes.
fn avro_parts(file: &[u8]) -> (&[u8], Vec<&[u8]>) {
    let marker = &file[file.len().saturating_sub(16)..];
    let mut ends = memchr::memmem::find_iter(file, marker).map(|start| start + marker.len());
    let mut start = ends.next().unwrap_or(file.len());
    let (header, mut parts) = (&file[..start], Vec::new());
    for end in ends {
        if end - start >= PART_BYTES && end < file.len() {
            parts.push(&file[std::mem::replace(&mut start, end)..end]);
        }
    }
    parts.push(&file[start..]);
    (header, parts)
}

fn encrypted() -> Error {
    Error::config("it uses Iceberg's encryption, which is not supported").with_help("read a copy that is not encrypted")
}
