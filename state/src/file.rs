//! Files that a checkpoint names, so that state which has not changed is not written again.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::GetResultPayload;
use serde::{Deserialize, Serialize};

use crate::store::Folder;
use crate::{StateError, Versioned};

/// Bytes that never change, and are part of a checkpoint. A store keeps a large one beside its checkpoints, once
/// for all that name it.
#[derive(Debug, Clone)]
pub struct StateFile {
    id: u128,
    length: u64,
    /// Where it came from, for messages.
    origin: Option<Arc<str>>,
    pub(crate) content: Content,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    Memory(Bytes),
    Open(Arc<File>),
    /// In a store, under this name.
    Stored(Folder, String),
    /// The checkpoint has been taken away from its store.
    Absent,
}

/// The section that lists a checkpoint's files.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileList(pub(crate) Vec<ListedFile>);

impl Versioned for FileList {
    const KIND: &'static str = "files";
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedFile {
    id: u128,
    length: u64,
    place: Place,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Inside(Bytes),
    Beside(String),
    Elsewhere,
}

impl StateFile {
    /// A checkpoint holds a file of at most this size itself.
    pub const SMALL: usize = 32 << 10;

    /// A new file with this content.
    pub fn of_bytes(bytes: Bytes) -> Self {
        Self { id: fastrand::u128(..), length: bytes.len() as u64, origin: None, content: Content::Memory(bytes) }
    }

    /// A new file with the first `length` bytes of one on a disk. Nothing may write to that any more.
    pub fn of_file(file: File, length: u64) -> Self {
        Self { id: fastrand::u128(..), length, origin: None, content: Content::Open(Arc::new(file)) }
    }

    /// What the state calls it.
    pub fn id(&self) -> u128 {
        self.id
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.length
    }

    /// Some of its bytes. One from a store must be [opened](Self::open) first.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes, StateError> {
        if range.start > range.end || range.end > self.length {
            return Err(StateError::damaged(self.name(), "it is shorter than its index says"));
        }
        match &self.content {
            Content::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::Open(file) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map_err(|error| self.failed("read", error))?;
                Ok(bytes.into())
            }
            Content::Stored(..) | Content::Absent => Err(StateError::Incompatible(format!(
                "{} is not inside the checkpoint; resume from the store that has them both",
                self.name()
            ))),
        }
    }

    /// Makes it ready to be read. From a remote store it is copied into the folder `scratch`, under no name.
    pub async fn open(&self, scratch: &Path) -> Result<Self, StateError> {
        let Content::Stored(folder, name) = &self.content else { return Ok(self.clone()) };
        let found = folder.get_file(name).await?;
        if found.meta.size != self.length {
            let reason = format!("it has {} bytes, and had {}", found.meta.size, self.length);
            return Err(StateError::damaged(self.name(), reason));
        }
        let file = match found.payload {
            GetResultPayload::File(file, _) => file,
            GetResultPayload::Stream(mut chunks) => {
                let mut copy = tempfile::tempfile_in(scratch).map_err(|error| self.failed("copy", error))?;
                let fetch_failed = |error| folder.failed("read", self.name(), &error);
                while let Some(chunk) = chunks.try_next().await.map_err(fetch_failed)? {
                    copy.write_all(&chunk).map_err(|error| self.failed("copy", error))?;
                }
                copy
            }
        };
        Ok(Self { content: Content::Open(Arc::new(file)), ..self.clone() })
    }

    /// Frees its memory, for a file that has been saved and will not be read again in this run.
    pub fn drop_content(&mut self) {
        if let Content::Memory(_) = self.content {
            self.content = Content::Absent;
        }
    }

    pub(crate) fn in_memory(&self) -> Result<Self, StateError> {
        Ok(Self { content: Content::Memory(self.read(0..self.length)?), ..self.clone() })
    }

    /// `name` is the one that it has in the store.
    pub(crate) fn listed(&self, name: Option<&String>) -> ListedFile {
        let place = match (name, &self.content) {
            (Some(name), _) => Place::Beside(name.clone()),
            (None, Content::Memory(bytes)) => Place::Inside(bytes.clone()),
            (None, _) => Place::Elsewhere,
        };
        ListedFile { id: self.id, length: self.length, place }
    }

    pub(crate) fn of_listed(listed: ListedFile, folder: Option<&Folder>) -> Self {
        let (length, content) = match (listed.place, folder) {
            (Place::Inside(bytes), _) => (bytes.len() as u64, Content::Memory(bytes)),
            (Place::Beside(name), Some(folder)) => (listed.length, Content::Stored(folder.clone(), name)),
            _ => (listed.length, Content::Absent),
        };
        let origin = match &content {
            Content::Stored(folder, name) => Some(folder.describe_file(name).into()),
            _ => None,
        };
        Self { id: listed.id, length, origin, content }
    }

    /// For messages.
    pub fn name(&self) -> String {
        self.origin.as_deref().map_or_else(|| format!("the state's file {:032x}", self.id), str::to_owned)
    }

    fn failed(&self, action: &'static str, error: io::Error) -> StateError {
        StateError::Store { action, location: self.name(), reason: error.to_string(), may_pass: false }
    }
}

impl PartialEq for StateFile {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for StateFile {}
