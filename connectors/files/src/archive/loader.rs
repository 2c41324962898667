//! Opens a split's files, and decodes the next few in the background.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use hybrid_source::{Batch, Executor, Result, Task};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::Archive;
use super::catalog::{Catalog, FileId};
use super::pieces::{Piece, Pieces};
use super::repeats::DigestCache;
use crate::format::Want;

/// How much of one file is decoded ahead. A file that fits is also counted by that one read.
const AHEAD_BYTES: usize = 16 << 20;
const REMOTE_SLOTS: usize = 16;

/// All that is needed to read any file of a split.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) archive: Arc<Archive>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) schema: RecordSchema,
    /// The partition, if the files' names give it.
    pub(super) owner: Option<TopicPartition>,
    pub(super) digests: DigestCache,
}

impl Files {
    pub(super) fn new(
        archive: Arc<Archive>,
        catalog: Arc<Catalog>,
        schema: RecordSchema,
        owner: Option<TopicPartition>,
    ) -> Self {
        Self { archive, catalog, schema, owner, digests: DigestCache::default() }
    }

    /// The same files, read with every field that they have.
    pub(super) fn undeclared(&self) -> Self {
        Self { schema: self.schema.undeclared(), ..self.clone() }
    }

    pub(super) fn name(&self, file: FileId) -> String {
        self.archive.store.name(&self.catalog.files[file as usize].path)
    }

    pub(super) fn size(&self, file: FileId) -> u64 {
        self.catalog.files[file as usize].size
    }
}

pub(super) struct OpenFile {
    pub(super) ready: VecDeque<Piece>,
    /// `None` once `ready` has all that is left.
    rest: Option<Result<Pieces>>,
}

impl OpenFile {
    fn load(files: &Files, file: FileId, budget: usize) -> Self {
        let mut open = Self { ready: VecDeque::new(), rest: Some(Pieces::open(files, file, Want::Records)) };
        let mut bytes = 0;
        while let Some(Ok(pieces)) = open.rest.as_mut().filter(|_| bytes < budget) {
            match pieces.next() {
                Ok(Some(piece)) => bytes += open.ready.push_back_mut(piece).records.memory_size(),
                outcome => open.rest = outcome.err().map(Err),
            }
        }
        open
    }

    pub(super) fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    pub(super) fn next(&mut self) -> Result<Option<Piece>> {
        match (self.ready.pop_front(), &mut self.rest) {
            (None, Some(rest)) => rest.as_mut().map_err(|error| error.clone())?.next(),
            (piece, _) => Ok(piece),
        }
    }
}

pub(super) struct Loader {
    pub(super) files: Files,
    executor: Executor,
    /// The files that have not been asked for, in the order in which they will be.
    coming: VecDeque<FileId>,
    ahead: HashMap<FileId, Task<OpenFile>>,
    open: HashMap<FileId, OpenFile>,
    /// Files that were opened before their turn.
    early: std::collections::HashSet<FileId>,
    /// Shared by all loaders that are at work, which divide the read-ahead among them.
    share: Arc<()>,
}

impl Loader {
    pub(super) fn new(files: Files, executor: Executor, coming: VecDeque<FileId>) -> Self {
        let share = files.archive.loaders.clone();
        Self { files, executor, coming, ahead: HashMap::new(), open: HashMap::new(), early: Default::default(), share }
    }

    pub(super) fn file(&mut self, file: FileId) -> Result<&mut OpenFile> {
        let open = match self.open.remove(&file) {
            Some(open) => open,
            None => {
                let task = self.ahead.remove(&file);
                if task.is_none() {
                    self.early.insert(file);
                }
                self.read_ahead();
                match task {
                    Some(task) => futures::executor::block_on(task)?,
                    None => {
                        OpenFile::load(&self.files, file, if self.files.catalog.has_offsets { 1 } else { AHEAD_BYTES })
                    }
                }
            }
        };
        Ok(self.open.entry(file).or_insert(open))
    }

    pub(super) fn is_open(&self, file: FileId) -> bool {
        self.open.contains_key(&file)
    }

    pub(super) fn close(&mut self, file: FileId) {
        self.open.remove(&file);
        self.ahead.remove(&file);
    }

    fn read_ahead(&mut self) {
        // Other slices have the other cores.
        let cores = if self.files.archive.window.is_some() { 1 } else { crate::cores() };
        let at_work = Arc::strong_count(&self.share).saturating_sub(1).max(1);
        let own = match self.files.archive.store.is_remote() {
            true => (REMOTE_SLOTS.max(2 * cores) / at_work).max(1),
            // With every core busy, decoding ahead would only take memory.
            false if at_work >= cores => 0,
            false => 2 * cores / at_work,
        };
        // Where many files overlap, each may hold only a batch.
        let has_room = self.open.len() <= own + 2;
        while has_room && self.ahead.len() < own {
            let Some(file) = self.coming.pop_front() else { break };
            if !self.early.remove(&file) {
                let files = self.files.clone();
                self.ahead
                    .insert(file, self.executor.spawn_blocking(move || Ok(OpenFile::load(&files, file, AHEAD_BYTES))));
            }
        }
    }
}
