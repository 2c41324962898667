//! The files of an Iceberg snapshot, each with the deletes that may apply to it.

use std::collections::HashMap;
use std::sync::Arc;

use hybrid_source::{Error, Result};

use super::manifests::{Content, Entry, Manifest, Manifests, Status};
use super::metadata::Snapshot;
use crate::columns::Literal;
use crate::file::{BoundedColumns, Deletes, PositionFile};
use crate::storage::damaged;
use crate::{Bounds, DataFile};

/// A partition spec's id, and the values.
type Partition = (i64, Vec<Literal>);

/// A live entry of a manifest.
struct Listed {
    /// Its path as the table writes it.
    named: String,
    sequence: i64,
    partition: Partition,
    part: Part,
}

enum Part {
    Rows(DataFile, Bounds),
    /// A deletion vector, and the file that it is for.
    Vector(String, Deletes),
    /// Position deletes, and the only file that they are for, if that is known.
    Positions(Option<String>, PositionFile),
}

pub(super) fn of(
    manifests: &Manifests<'_>,
    snapshot: &Snapshot,
    bounded: &BoundedColumns<'_>,
) -> Result<Vec<(DataFile, Bounds)>> {
    let live_entries = |manifest: &Manifest| {
        let mut all = Vec::new();
        manifests.each_entry(manifest, |entry| {
            if entry.status != Status::Deleted {
                let (named, part) = (entry.named.to_owned(), part(&entry, manifests, bounded)?);
                all.push(Listed { named, sequence: entry.sequence, partition: (manifest.spec, entry.partition), part });
            }
            Ok(())
        })?;
        Ok(all)
    };
    with_deletes(manifests.storage.for_all(&manifests.of(snapshot)?, live_entries)?.into_iter().flatten().collect())
}

fn part(entry: &Entry<'_>, manifests: &Manifests<'_>, bounded: &BoundedColumns<'_>) -> Result<Part> {
    let (path, name) = (entry.file.path.clone(), || manifests.storage.name(&entry.file.path));
    match (entry.content, entry.format.as_str()) {
        (Content::EqualityDeletes, _) => {
            let help =
                "set `version` to a snapshot from before them; or compact the table, and set accept_updates = true";
            Err(Error::config(format!("it has equality deletes, such as {}, so it is no log", name())).with_help(help))
        }
        (Content::Rows, "PARQUET") => {
            Ok(Part::Rows(entry.file.clone(), bounded.bounds(&entry.file, |path| entry.extremes(path.last()?))))
        }
        (Content::PositionDeletes, "PARQUET") => {
            Ok(Part::Positions(entry.only_target().map(str::to_owned), PositionFile { path, sequence: entry.sequence }))
        }
        (Content::PositionDeletes, "PUFFIN") => {
            let unsigned = |name| u64::try_from(entry.row.number(name)?).ok();
            let vector = || {
                let (offset, size) = (unsigned("content_offset")?, unsigned("content_size_in_bytes")?);
                let vector = Deletes::Puffin { path, offset, size, rows: unsigned("record_count")? };
                Some(Part::Vector(entry.only_target()?.to_owned(), vector))
            };
            vector().ok_or_else(|| damaged("a manifest", format!("it does not say where in {} a vector is", name())))
        }
        (_, format) => {
            Err(Error::config(format!("it has files in {format}, such as {}, and only Parquet is supported", name()))
                .with_help("set the table's write.format.default to parquet, and rewrite its files"))
        }
    }
}

/// A deletion vector has all of its file's deletes, so it stands for any files of positions.
fn with_deletes(mut all: Vec<Listed>) -> Result<Vec<(DataFile, Bounds)>> {
    all.sort_unstable_by(|a, b| (a.sequence, &a.named).cmp(&(b.sequence, &b.named)));
    let mut vectors = HashMap::new();
    let (mut by_file, mut by_partition) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for listed in all.extract_if(.., |listed| !matches!(listed.part, Part::Rows(..))) {
        match listed.part {
            Part::Vector(named, _) if vectors.contains_key(&named) => {
                return Err(damaged("its metadata", format!("{named} has two deletion vectors")));
            }
            Part::Vector(named, vector) => _ = vectors.insert(named, (listed.sequence, vector)),
            Part::Positions(Some(named), file) => by_file.entry(named).or_default().push(file),
            Part::Positions(None, file) => by_partition.entry(listed.partition).or_default().push(file),
            Part::Rows(..) => {}
        }
    }
    let by_partition: HashMap<_, Arc<[_]>> = by_partition.into_iter().map(|(key, all)| (key, all.into())).collect();
    let mut files = Vec::with_capacity(all.len());
    for Listed { named, sequence, partition, part } in all {
        let Part::Rows(mut file, bounds) = part else { continue };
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
