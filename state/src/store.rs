use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetResult, ObjectStore, ObjectStoreExt, PutMode};

use crate::checkpoint::RunId;
use crate::{Checkpoint, CheckpointWriter, StateError, StateFile};

const SUFFIX: &str = ".checkpoint";
pub(crate) const FILE_SUFFIX: &str = ".state";
/// A larger file is written in parts of this size.
const PART_BYTES: u64 = 16 << 20;

/// A folder of numbered checkpoints. Making one touches nothing.
///
/// ```
/// use hybrid_source_state::{CheckpointStore, StateError};
///
/// async fn newest_number(folder: &str) -> Result<Option<u64>, StateError> {
///     Ok(CheckpointStore::local(folder).latest().await?.map(|(number, _)| number))
/// }
/// ```
#[derive(Debug, Clone)]
pub struct CheckpointStore(Place);

#[derive(Debug, Clone)]
enum Place {
    Local(PathBuf),
    Objects(Arc<dyn ObjectStore>, Path),
}

impl CheckpointStore {
    /// A local folder, made at the first write. Every write is synced to the disk.
    pub fn local(folder: impl Into<PathBuf>) -> Self {
        Self(Place::Local(folder.into()))
    }

    /// A prefix in any object store that can create an object only if it is absent.
    pub fn new(store: Arc<dyn ObjectStore>, prefix: impl Into<Path>) -> Self {
        Self(Place::Objects(store, prefix.into()))
    }

    /// Its folder, if that is on a local disk.
    pub fn local_folder(&self) -> Option<&std::path::Path> {
        if let Place::Local(folder) = &self.0 { Some(folder) } else { None }
    }

    /// The numbers of the checkpoints that are kept, oldest first.
    pub async fn numbers(&self) -> Result<Vec<u64>, StateError> {
        if let Place::Local(folder) = &self.0 {
            self.refuse_url(folder)?;
            if !folder.try_exists().map_err(|error| self.failed("open", error))? {
                return Ok(Vec::new());
            }
        }
        self.open()?.numbers().await
    }

    /// One checkpoint.
    pub async fn load(&self, number: u64) -> Result<Checkpoint, StateError> {
        let kept = self.numbers().await?;
        let found = match kept.contains(&number) {
            true => self.open()?.read(number).await?,
            false => None,
        };
        found
            .map(|(_, checkpoint)| checkpoint)
            .ok_or_else(|| StateError::Incompatible(format!("{self} has no checkpoint {number}; it has {kept:?}")))
    }

    /// The newest checkpoint and its number. If that one is damaged, this is an error: an older
    /// one would repeat output, so the caller must ask for it by number.
    pub async fn latest(&self) -> Result<Option<(u64, Checkpoint)>, StateError> {
        let mut vanished = None;
        loop {
            let mut numbers = self.numbers().await?;
            let Some(newest) = numbers.pop() else { return Ok(None) };
            match self.open()?.read(newest).await {
                Ok(Some((_, checkpoint))) => return Ok(Some((newest, checkpoint))),
                // A live run pruned it between the listing and the read.
                Ok(None) if vanished != Some(newest) => vanished = Some(newest),
                Ok(None) => return Err(self.failed("read the newest checkpoint in", "it is listed, but not there")),
                Err(StateError::Damaged { what, reason, .. }) => {
                    return Err(StateError::Damaged { what, reason, older: numbers });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Takes the store over by writing a copy of the state under the next number, which fences
    /// any earlier run. The state is checkpoint `from`, or else the newest, or else empty.
    ///
    /// `accept` sees the state first. If it refuses, nothing is written and nobody is fenced.
    pub async fn claim<E: From<StateError>>(
        &self,
        from: Option<u64>,
        accept: impl Fn(&Checkpoint) -> Result<(), E>,
    ) -> Result<(CheckpointWriter, Checkpoint), E> {
        const RACES: usize = 20;
        if let Place::Local(folder) = &self.0 {
            self.refuse_url(folder)?;
            std::fs::create_dir_all(folder).map_err(|error| self.failed("make", error))?;
        }
        for _ in 0..RACES {
            let (newest, state) = match from {
                Some(number) => {
                    let state = self.load(number).await?;
                    (self.numbers().await?.pop().unwrap_or(number), state)
                }
                None => self.latest().await?.unwrap_or_default(),
            };
            accept(&state)?;
            let mut writer = CheckpointWriter::after(self.open()?, newest);
            match writer.save(&state).await {
                Ok(_) => {
                    self.remove_partial_files();
                    return Ok((writer, state));
                }
                // The earlier run saved meanwhile, so the copy is out of date.
                Err(StateError::Fenced(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(StateError::Fenced(self.to_string()).into())
    }

    /// What [`write_cache`](Self::write_cache) last kept under this name.
    pub async fn read_cache(&self, name: &str) -> Result<Option<bytes::Bytes>, StateError> {
        let folder = self.open()?;
        match async { folder.store.get(&folder.cache_path(name)).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(folder.failed("read a cache in", self.to_string(), &error)),
        }
    }

    /// Keeps bytes beside the checkpoints, for work that a later run could also do again. No run is fenced from it.
    pub async fn write_cache(&self, name: &str, bytes: Vec<u8>) -> Result<(), StateError> {
        let folder = self.open()?;
        let written = folder.store.put(&folder.cache_path(name), bytes.into()).await;
        written.map(drop).map_err(|error| folder.failed("write a cache in", self.to_string(), &error))
    }

    /// A crash leaves a file that was being written under a name with a `#`, which no listing of the store shows.
    fn remove_partial_files(&self) {
        let entries = self.local_folder().and_then(|folder| std::fs::read_dir(folder).ok());
        for entry in entries.into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().contains(&format!("{FILE_SUFFIX}#")) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }

    fn refuse_url(&self, folder: &std::path::Path) -> Result<(), StateError> {
        match folder.to_string_lossy().contains("://") {
            true => Err(self.failed("keep checkpoints in", "it is a URL; give a local folder")),
            false => Ok(()),
        }
    }

    fn open(&self) -> Result<Folder, StateError> {
        let (store, prefix) = match &self.0 {
            Place::Objects(store, prefix) => (store.clone(), prefix.clone()),
            Place::Local(folder) if folder.is_file() => {
                return Err(self.failed("open", "it is a file, and checkpoints need a folder"));
            }
            Place::Local(folder) => {
                let disk = LocalFileSystem::new_with_prefix(folder).map_err(|error| self.failed("open", error))?;
                (Arc::new(disk.with_fsync(true)) as _, Path::default())
            }
        };
        Ok(Folder { store, prefix, name: self.to_string(), is_remote: matches!(self.0, Place::Objects(..)) })
    }

    fn failed(&self, action: &'static str, reason: impl ToString) -> StateError {
        StateError::Store { action, location: self.to_string(), reason: reason.to_string(), may_pass: false }
    }
}

impl fmt::Display for CheckpointStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(folder) => folder.display().fmt(f),
            Place::Objects(store, prefix) => write!(f, "{store}/{prefix}"),
        }
    }
}

macro_rules! local_from {
    ($($path:ty),*) => {$(
        impl From<$path> for CheckpointStore {
            fn from(folder: $path) -> Self {
                Self::local(folder)
            }
        }
    )*};
}
local_from!(&str, String, &String, PathBuf, &PathBuf, &std::path::Path);

/// The opened store: one request for each method.
#[derive(Debug, Clone)]
pub(crate) struct Folder {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    pub(crate) name: String,
    is_remote: bool,
}

impl Folder {
    pub(crate) async fn numbers(&self) -> Result<Vec<u64>, StateError> {
        Ok(self.list().await?.0)
    }

    /// The numbers of the checkpoints, and the names of the files beside them.
    pub(crate) async fn list(&self) -> Result<(Vec<u64>, Vec<String>), StateError> {
        let listing = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let listing = listing.map_err(|error| self.failed("list", self.name.clone(), &error))?;
        let names = || listing.objects.iter().filter_map(|object| object.location.filename());
        let mut numbers: Vec<u64> = names()
            .filter_map(|name| name.strip_suffix(SUFFIX)?.parse().ok().filter(|&n| file_name(n) == name))
            .collect();
        numbers.sort_unstable();
        Ok((numbers, names().filter(|name| name.ends_with(FILE_SUFFIX)).map(str::to_owned).collect()))
    }

    pub(crate) async fn get_file(&self, name: &str) -> Result<GetResult, StateError> {
        match self.store.get(&self.prefix.clone().join(name)).await {
            Ok(found) => Ok(found),
            Err(object_store::Error::NotFound { .. }) => {
                Err(StateError::damaged(self.describe_file(name), "the checkpoint names it, and it is not there"))
            }
            Err(error) => Err(self.failed("read", self.describe_file(name), &error)),
        }
    }

    pub(crate) async fn put_file(&self, name: &str, file: &StateFile) -> Result<(), StateError> {
        let (path, failed) =
            (self.prefix.clone().join(name), |error| self.failed("write", self.describe_file(name), &error));
        if file.size() <= PART_BYTES {
            return self.store.put(&path, file.read(0..file.size())?.into()).await.map(drop).map_err(failed);
        }
        let mut upload = self.store.put_multipart(&path).await.map_err(failed)?;
        let written = async {
            for start in (0..file.size()).step_by(PART_BYTES as usize) {
                let part = file.read(start..file.size().min(start + PART_BYTES))?;
                upload.put_part(part.into()).await.map_err(failed)?;
            }
            upload.complete().await.map(drop).map_err(failed)
        };
        let written = written.await;
        if written.is_err() {
            let _ = upload.abort().await;
        }
        written
    }

    pub(crate) async fn delete_file(&self, name: &str) -> object_store::Result<()> {
        self.store.delete(&self.prefix.clone().join(name)).await
    }

    pub(crate) async fn read(&self, number: u64) -> Result<Option<(RunId, Checkpoint)>, StateError> {
        match async { self.store.get(&self.path(number)).await?.bytes().await }.await {
            Ok(bytes) => Checkpoint::decode(&bytes, &self.describe(number), Some(self)).map(Some),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", self.describe(number), &error)),
        }
    }

    /// False if the number is taken.
    pub(crate) async fn create(&self, number: u64, bytes: Vec<u8>) -> Result<bool, StateError> {
        match self.store.put_opts(&self.path(number), bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failed("write", self.describe(number), &error)),
        }
    }

    pub(crate) async fn delete(&self, number: u64) -> object_store::Result<()> {
        self.store.delete(&self.path(number)).await
    }

    fn path(&self, number: u64) -> Path {
        self.prefix.clone().join(file_name(number))
    }

    fn cache_path(&self, name: &str) -> Path {
        self.prefix.clone().join(format!("{name}.cache"))
    }

    fn describe(&self, number: u64) -> String {
        self.describe_file(&file_name(number))
    }

    pub(crate) fn describe_file(&self, name: &str) -> String {
        format!("{}/{name}", self.name.trim_end_matches('/'))
    }

    /// The store has refused a write as a conflict, and yet has no object of that name.
    pub(crate) fn conflict(&self, number: u64) -> StateError {
        let reason = "the store reports a conflict with another request".into();
        StateError::Store { action: "write", location: self.describe(number), reason, may_pass: true }
    }

    pub(crate) fn failed(&self, action: &'static str, location: String, error: &object_store::Error) -> StateError {
        StateError::Store { action, location, reason: error.to_string(), may_pass: self.is_remote && may_pass(error) }
    }
}

/// Whether a request to an object store may work if it is made again. A store marks a refusal that has
/// no variant of its own with a cause of the kind [`PermissionDenied`](std::io::ErrorKind::PermissionDenied).
pub fn may_pass(error: &object_store::Error) -> bool {
    use object_store::Error::{AlreadyExists, Generic, JoinError};
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let is_refusal = |cause: &io::Error| cause.kind() == io::ErrorKind::PermissionDenied;
    matches!(error, Generic { .. } | JoinError { .. } | AlreadyExists { .. })
        && !causes.any(|cause| cause.downcast_ref().is_some_and(is_refusal))
}

fn file_name(number: u64) -> String {
    format!("{number:012}{SUFFIX}")
}
