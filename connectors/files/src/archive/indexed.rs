//! The catalog of a folder that our own sink wrote, from its [index](crate::index). Every call blocks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hybrid_source::{Error, Result, Source};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::catalog::{Catalog, FileId, Log, Segment};
use super::position::Start;
use super::{Archive, ArchiveSource, ArchiveStart, scan};
use crate::index::{Checksums, Commits, FOLDER, Index, IndexedFile, IndexedLog};
use crate::store::{Entry, Found, Gone, Store};

/// A sink may be joining objects while they are listed.
const TRIES: usize = 3;
const SINKS_PAUSE: Duration = Duration::from_millis(200);

impl Archive {
    /// An index describes the columns under the names that the sink gave them.
    fn can_use_an_index(&self) -> bool {
        let is_renamed = |(role, name): &(String, String)| {
            ["topic", "partition", "offset"].contains(&role.as_str())
                && name != role
                && (role != "topic" || !name.is_empty())
        };
        self.layout.is_columns() && !self.read.columns.iter().any(is_renamed)
    }

    /// The data files, and all that the indexes among them say.
    pub(super) fn list_with_index(&self) -> Result<(Vec<Entry>, Index)> {
        if !self.can_use_an_index() {
            return Ok((self.store.list()?, Index::default()));
        }
        // Each index is read before the listing, so that a file which it has and the listing lacks is really gone.
        let mut index = read_index(&self.store, "")?;
        let Found { entries: mut files, indexed: mut folders, .. } = self.store.find()?;
        folders.insert(String::new());
        let read_all =
            || folders.iter().map(|folder| read_index(&self.store, folder)).collect::<Result<_>>().map(Index::join);
        if folders.len() > 1 {
            index = read_all()?;
            files = self.store.list()?;
        }
        // A sink shows a commit's files, and then indexes them.
        for pause in [Duration::ZERO, SINKS_PAUSE, 4 * SINKS_PAUSE] {
            if !has_later_files(&files, &index) {
                break;
            }
            std::thread::sleep(pause);
            let newer = read_all()?;
            let known: HashSet<_> =
                files.iter().map(|own| &own.path).chain(index.files.iter().map(|own| &own.path)).collect();
            let unseen =
                newer.files.iter().filter(|own| !known.contains(&own.path) && self.store.is_selected(&own.path));
            let unseen: Vec<_> = unseen.map(IndexedFile::entry).collect();
            files.extend(unseen);
            index = newer;
        }
        Ok((files, index))
    }
}

/// Whether one of the sink's files is later than all that the index has.
fn has_later_files(files: &[Entry], index: &Index) -> bool {
    fn name(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    let newest = index.files.iter().map(|file| name(&file.path)).max();
    !index.is_empty()
        && files.iter().map(|file| name(&file.path)).any(|own| own.starts_with("part-") && Some(own) > newest)
}

impl IndexedFile {
    fn entry(&self) -> Entry {
        Entry::unlisted(self.path.clone(), self.size)
    }
}

/// Refuses a file of the index that now has other bytes.
pub(super) fn check_content(archive: &Archive, catalog: &Catalog, file: FileId) -> Result<()> {
    let Some(checksums) = catalog.checksums.get(&file) else { return Ok(()) };
    let object = archive.store.object(&catalog.files[file as usize])?;
    if checksums.are_those_of(&object)? {
        return Ok(());
    }
    Err(Error::data(format!("{} does not have the bytes that it had when it was indexed", object.name()))
        .with_help(rebuild(&archive.store, "")))
}

impl ArchiveSource {
    /// The offsets just before each partition's first record that the folder's index knows to hold none. Blocks.
    pub fn leading_holes(&self) -> Result<BTreeMap<TopicPartition, Range<i64>>> {
        let index = if self.0.can_use_an_index() { read_index(&self.0.store, "")? } else { Index::default() };
        let hole = |(partition, log): (TopicPartition, IndexedLog)| {
            let first = log.shares.iter().map(|(_, share)| share.first).min()?;
            let (offsets, is_covered) = log.covered.parts_of(0..first).pop()?;
            is_covered.then_some((partition, offsets))
        };
        Ok(index.logs.into_iter().filter_map(hole).collect())
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn files_and_index(&self) -> Result<(Vec<Entry>, Index)> {
        self.0.list_with_index()
    }

    /// What a scan shows of every file.
    pub(crate) fn index_of_files(&self) -> Result<Index> {
        let (archive, mut schema) = (&self.0, RecordSchema::default());
        let files = archive.store.list()?;
        self.declare(&mut schema)?;
        crate::file::sample_files(&archive.store, &Vec::from_iter(&files), &archive.read, &mut schema, None)?;
        let scans = scan::scan_all(archive, &schema, files.iter().map(|entry| (entry, None)).collect(), None)?;
        let mut index = Index::default();
        for entry in &files {
            let checksums = Checksums::of(&archive.store.object(entry)?)?;
            index.add_file(
                IndexedFile { path: entry.path.clone(), size: entry.size, checksums },
                scans.of(entry).iter().cloned(),
            );
        }
        Ok(index)
    }
}

fn read_index(store: &Store, folder: &str) -> Result<Index> {
    let mut read = try_to_read_index(store, folder);
    for _ in 1..TRIES {
        if read.as_ref().is_err_and(|error| error.payload::<Gone>().is_some()) {
            read = try_to_read_index(store, folder);
        }
    }
    let mut index = read.map_err(|error| {
        if error.kind() == hybrid_source::ErrorKind::Unavailable {
            error
        } else {
            error.with_help(rebuild(store, folder))
        }
    })?;
    if !folder.is_empty() {
        index.files.iter_mut().for_each(|file| file.path = format!("{folder}{}", file.path).into());
    }
    Ok(index)
}

fn try_to_read_index(store: &Store, folder: &str) -> Result<Index> {
    let mut objects: Vec<_> = store
        .list_index(folder)?
        .into_iter()
        .filter_map(|entry| Some((Commits::of_path(&entry.path)?, entry)))
        .collect();
    let chain =
        Commits::chain(objects.iter().map(|(commits, _)| *commits).collect()).map_err(|Commits { first, last }| {
            let index = store.name(&format!("{folder}{FOLDER}"));
            Error::data(format!("the index {index} is damaged: it lacks the commits {first} to {last}"))
                .with_payload(Gone(index))
        })?;
    objects.retain(|(commits, _)| chain.contains(commits));

    let mut parts = vec![Index::default(); objects.len()];
    store.in_parallel(objects.iter().zip(&mut parts), || {
        Ok(|((commits, entry), part): (&(Commits, Entry), &mut Index)| {
            let bytes = store.object(entry)?.read(0..entry.size)?;
            let damaged = |reason| Error::data(format!("the index {} is damaged: {reason}", store.name(&entry.path)));
            *part = commits.decode(&bytes).map_err(damaged)?;
            Ok(())
        })
    })?;
    Ok(Index::join(parts))
}

fn rebuild(store: &Store, folder: &str) -> String {
    let folder = store.name(folder.trim_end_matches('/'));
    format!(
        "restore it from a backup; or else index the files as they are with `hybrid reindex '{}'`, after which holes there need `sparse`",
        folder.replace('\'', r"'\''")
    )
}

impl Catalog {
    /// With no listing of the data. `None` if the folder has no index.
    pub(super) fn of_index(archive: &Archive, schema: &RecordSchema) -> Result<Option<Self>> {
        let index = if archive.can_use_an_index() { read_index(&archive.store, "")? } else { Index::default() };
        if index.is_empty() {
            return Ok(None);
        }
        let selected = index.files.iter().filter(|file| archive.store.is_selected(&file.path));
        let files = selected.map(IndexedFile::entry).collect();
        let mut catalog = Self { files, index, ..Self::default() };
        catalog.complete(archive, schema, None, false)?;
        Ok(Some(catalog))
    }

    /// For each file of the index, its place among the listed ones. Those that are gone are added after them.
    pub(super) fn place_indexed_files(&mut self, archive: &Archive) -> Result<Vec<Option<FileId>>> {
        let indexed = &self.index.files;
        let is_same = |(entry, file): (&Entry, &IndexedFile)| Arc::ptr_eq(&entry.path, &file.path);
        if indexed.is_empty() || (indexed.len() == self.files.len() && self.files.iter().zip(indexed).all(is_same)) {
            return Ok((0..indexed.len() as FileId).map(Some).collect());
        }
        let listed: HashMap<Arc<str>, FileId> = self.files.iter().map(|entry| entry.path.clone()).zip(0..).collect();
        let mut places = Vec::with_capacity(indexed.len());
        for IndexedFile { path, size, .. } in indexed {
            places.push(match listed.get(path) {
                Some(&file) if self.files[file as usize].size == *size => Some(file),
                Some(&file) => {
                    let (name, now) = (archive.store.name(path), self.files[file as usize].size);
                    let message = format!("{name} has {now} bytes, and had {size} when it was indexed");
                    return Err(Error::data(message).with_help(rebuild(&archive.store, "")));
                }
                None if archive.store.is_selected(path) => {
                    self.files.push(Entry::unlisted(path.clone(), *size));
                    Some(self.files.len() as FileId - 1)
                }
                None => None,
            });
        }
        Ok(places)
    }

    /// Adds the index to `logs`, which have what the other files hold. Files from `listed` on are gone.
    pub(super) fn add_index(
        &mut self,
        archive: &Archive,
        schema: &RecordSchema,
        logs: &mut BTreeMap<TopicPartition, Log>,
        (places, listed): (&[Option<FileId>], FileId),
    ) {
        let Index { files, logs: indexed, origins } = std::mem::take(&mut self.index);
        self.checksums =
            places.iter().zip(files).filter_map(|(place, file)| Some(((*place)?, file.checksums))).collect();
        let is_renamed = archive.read.disowns("topic");
        if !is_renamed {
            self.origins = origins;
        }
        for (mut partition, IndexedLog { shares, mut covered, mut beginning }) in indexed {
            if is_renamed || partition.topic().is_empty() {
                partition = TopicPartition::new(schema.default_topic().unwrap_or_default(), partition.partition());
            }
            let log = logs.entry(partition).or_default();
            let others = log.segments.iter().filter_map(|own| own.first.zip(own.last));
            let others = others.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)));
            let is_there = |file: u32| places[file as usize].is_some_and(|file| file < listed);
            let present = shares.iter().filter(|(file, _)| is_there(*file)).map(|(_, share)| share.first);
            let oldest = present.chain(others.map(|(first, _)| first)).min().unwrap_or(i64::MAX);
            for (file, share) in shares {
                let may_be_rewritten = others.is_some_and(|(first, last)| first <= share.first && share.last <= last);
                let is_before_the_start =
                    share.first < oldest && matches!(archive.start, Some(ArchiveStart(Start::Earliest)));
                if is_before_the_start {
                    beginning = beginning.max(Some(share.offsets().end.min(oldest)));
                }
                match places[file as usize] {
                    Some(file) if file < listed || !(may_be_rewritten || is_before_the_start) => {
                        log.segments
                            .push(Segment { is_missing: file >= listed, ..Segment::of(file, &share, archive, schema) });
                    }
                    _ => covered.remove(&share.offsets()),
                }
            }
            (log.covered, log.beginning) = (covered, beginning);
        }
    }
}
