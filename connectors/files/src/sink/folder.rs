//! The output folder, local or in an object store. Every call here blocks.

use std::fs::{self, File};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use hybrid_source::{Address, Error, Result};
use hybrid_source_records::blocking::block_on;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;

use super::names::Number;
use crate::store::{Backend, Location, OWNER, open_cloud, owner_text, parse_path, store_error};

/// Holds the name of the last file that was committed, which a reader may have taken away since.
const LAST: &str = "_hybrid_last";
/// Its second line, once all files of that commit have been shown.
const SHOWN: &str = "shown";
/// How long to wait for a copy that the store has only begun.
const COPY_PATIENCE: Duration = Duration::from_secs(30);
const MEND: &str = "mend the folder's permissions or free some space, and run the job again";

/// Where the folder is, or will be.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) name: String,
    backend: Backend,
    pub(super) location: Location,
}

/// How far the output has come. A commit is later once it is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Commit {
    pub(super) last: Number,
    pub(super) is_shown: bool,
}

pub(super) struct Folder {
    place: Place,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

/// A file that is being written. object_store would give a local one a name that no listing shows.
pub(super) enum Upload {
    Local(File),
    Object(Box<BufWriter>),
}

impl Place {
    pub(super) fn of(location: &Location) -> Result<Self> {
        let url = location.url.strip_prefix("file://").unwrap_or(&location.url);
        let backend = match &location.objects {
            Some(objects) => Backend::Objects(objects.clone(), parse_path(url)?),
            None if url.is_empty() => return Err(Error::config("the url is empty")),
            None if url.contains("://") => {
                open_cloud(url, &location.options).map(|(store, prefix)| Backend::Objects(store, prefix))?
            }
            None if location.options.is_empty() => Backend::Local(location.base.join(url)),
            None => return Err(Error::config(format!("`{url}` is a local path, which takes no options"))),
        };
        Ok(Self { name: location.identity().to_owned(), backend, location: location.clone() })
    }

    pub(super) fn address_of(&self, file: &str) -> Address {
        let root = self.backend.address(&self.location);
        Address { path: root.path + file, ..root }
    }

    pub(super) fn may_exist(&self) -> bool {
        !matches!(&self.backend, Backend::Local(root) if !root.exists())
    }

    /// For a local folder that is missing.
    pub(super) fn check_can_be_made(&self) -> Result<()> {
        let Backend::Local(root) = &self.backend else { return Ok(()) };
        let absolute = std::path::absolute(root).map_err(Error::failed)?;
        let Some(above) = absolute.ancestors().find(|above| above.exists()) else { return Ok(()) };
        // A file with no name leaves no trace.
        let reason = match above.is_dir().then(|| tempfile::tempfile_in(above)) {
            None => format!("{} is a file", root.ancestors().find(|own| own.exists()).unwrap_or(above).display()),
            Some(Err(error)) => error.to_string(),
            Some(Ok(_)) => return Ok(()),
        };
        Err(Error::failed(format!("cannot use {} as a folder: {reason}", self.name)).with_help("check the sink's url"))
    }

    /// For a job that has committed files. Going on in a folder that was lost would hide that.
    pub(super) fn require_owner(&self, job: u128) -> Result<()> {
        if self.may_exist() && self.open()?.has_owner()? {
            return Ok(());
        }
        let (name, id) = (&self.name, owner_text(job));
        Err(Error::handoff(format!(
            "the output folder {name} is not the one that the job has written: it has no {OWNER}"
        ))
        .with_help(format!(
            "put the folder back; or, to go on without what it held, write `{}` to {name}/{OWNER}",
            id.trim()
        )))
    }

    /// Makes a local folder if it is missing.
    pub(super) fn open(&self) -> Result<Folder> {
        let (store, prefix) = match &self.backend {
            Backend::Objects(store, prefix) => (store.clone(), prefix.clone()),
            Backend::Local(root) => {
                let failed = |error: &dyn std::error::Error| {
                    Error::failed(format!("cannot use {} as a folder: {error}", self.name))
                        .with_help("check the sink's url")
                };
                fs::create_dir_all(root).map_err(|error| failed(&error))?;
                let disk = LocalFileSystem::new_with_prefix(root).map_err(|error| failed(&error))?;
                (Arc::new(disk.with_fsync(true)) as _, Path::default())
            }
        };
        Ok(Folder { place: self.clone(), store, prefix })
    }
}

impl Folder {
    pub(super) fn name(&self, file: &str) -> String {
        format!("{}/{file}", self.place.name)
    }

    /// Refuses a folder that another job owns, and for a new job, one with any files that readers see.
    pub(super) fn check_owner(&self, job: u128, is_new: bool) -> Result<()> {
        let name = &self.place.name;
        match block_on(async { self.store.get(&self.path(OWNER)).await?.bytes().await })? {
            Ok(owner) if owner.trim_ascii() == owner_text(job).trim().as_bytes() => Ok(()),
            Ok(_) => Err(Error::handoff(format!(
                "the output folder {name} belongs to another job, or to this one before it lost its checkpoint\n\
                 its file {OWNER} has another id than the checkpoint"
            ))
            .with_help("put the job's checkpoints back, or give the sink an empty folder of its own")),
            Err(StoreError::NotFound { .. }) if !is_new => Ok(()),
            Err(StoreError::NotFound { .. }) => {
                let is_seen = |file: &String| !file.split('/').any(|part| part.starts_with(['.', '_']));
                let Some(file) = self.list()?.into_iter().find(is_seen) else { return Ok(()) };
                Err(Error::failed(format!("the output folder {name} already holds files, such as {file}"))
                    .with_help("give the sink an empty folder of its own"))
            }
            Err(error) => Err(self.error("read", OWNER, &error)),
        }
    }

    pub(super) fn has_owner(&self) -> Result<bool> {
        Ok(self.size(OWNER)?.is_some())
    }

    pub(super) fn take_ownership(&self, job: u128) -> Result<()> {
        if self.create_whole(OWNER, owner_text(job).into())? { Ok(()) } else { self.check_owner(job, false) }
    }

    pub(super) fn last_commit(&self) -> Result<Option<Commit>> {
        let text = match block_on(async { self.store.get(&self.path(LAST)).await?.bytes().await })? {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(StoreError::NotFound { .. }) => String::new(),
            Err(error) => return Err(self.error("read", LAST, &error)),
        };
        let mut lines = text.lines();
        if let Some(last) = lines.next().and_then(Number::of) {
            return Ok(Some(Commit { last, is_shown: lines.next() == Some(SHOWN) }));
        }
        let last = self.list()?.iter().filter_map(|file| Number::of(file)).max();
        Ok(last.map(|last| Commit { last, is_shown: false }))
    }

    pub(super) fn note_commit(&self, last_file: &str, is_shown: bool) -> Result<()> {
        let text = if is_shown { format!("{last_file}\n{SHOWN}\n") } else { format!("{last_file}\n") };
        self.write_whole(LAST, text.into())
    }

    pub(super) fn read(&self, file: &str) -> Result<bytes::Bytes> {
        let read = block_on(async { self.store.get(&self.path(file)).await?.bytes().await })?;
        read.map_err(|error| self.error("read", file, &error))
    }

    pub(super) fn write_whole(&self, file: &str, bytes: Vec<u8>) -> Result<()> {
        let written = block_on(self.store.put(&self.path(file), bytes.into()))?;
        written.map(drop).map_err(|error| self.error("write", file, &error))
    }

    /// False if there is a file of that name.
    pub(super) fn create_whole(&self, file: &str, bytes: Vec<u8>) -> Result<bool> {
        match block_on(self.store.put_opts(&self.path(file), bytes.into(), PutMode::Create.into()))? {
            Ok(_) => Ok(true),
            Err(StoreError::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.error("write", file, &error)),
        }
    }

    pub(super) fn list(&self) -> Result<Vec<String>> {
        self.list_at(&self.prefix)
    }

    pub(super) fn list_below(&self, subfolder: &str) -> Result<Vec<String>> {
        self.list_at(&self.path(subfolder))
    }

    fn list_at(&self, prefix: &Path) -> Result<Vec<String>> {
        let below = |path: &Path| path.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned();
        let files = self.store.list(Some(prefix)).map_ok(|object| below(&object.location));
        block_on(files.try_collect())?.map_err(|error| self.error("list", "", &error))
    }

    pub(super) fn create(&self, file: &str) -> Result<Upload> {
        let Backend::Local(root) = &self.place.backend else {
            return Ok(Upload::Object(Box::new(
                BufWriter::new(self.store.clone(), self.path(file)).with_max_concurrency(2),
            )));
        };
        let path = root.join(file);
        let created = fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| File::create(&path));
        created.map(Upload::Local).map_err(|error| self.io_error(file, &error))
    }

    pub(super) fn append(&self, file: &str, upload: &mut Upload, bytes: Vec<u8>) -> Result<()> {
        match upload {
            Upload::Local(open) => open.write_all(&bytes).map_err(|error| self.io_error(file, &error)),
            Upload::Object(writer) => {
                block_on(writer.put(bytes.into()))?.map_err(|error| self.error("write", file, &error))
            }
        }
    }

    /// Makes the file durable, with its name and the names of the folders above it.
    pub(super) fn close(&self, file: &str, upload: Upload) -> Result<()> {
        match (upload, &self.place.backend) {
            (Upload::Object(mut writer), _) => block_on(writer.shutdown())?,
            (Upload::Local(open), Backend::Local(root)) => open.sync_all().and_then(|()| {
                let mut folders = std::path::Path::new(file).ancestors().skip(1);
                folders.try_for_each(|folder| File::open(root.join(folder))?.sync_all())
            }),
            (Upload::Local(open), Backend::Objects(..)) => open.sync_all(),
        }
        .map_err(|error| self.io_error(file, &error))
    }

    /// Safe to repeat, and to race. False if the file is under neither name.
    pub(super) fn rename(&self, from: &str, to: &str) -> Result<bool> {
        if matches!(self.place.backend, Backend::Objects(..)) {
            return self.move_object(from, to);
        }
        match block_on(self.store.rename(&self.path(from), &self.path(to)))? {
            Ok(()) => Ok(true),
            Err(error) if self.size(from)?.is_some() => Err(self.error("rename", from, &error)),
            Err(_) => Ok(self.size(to)?.is_some()),
        }
    }

    /// A store may answer a copy with success although it has failed, or has only begun. So the
    /// original goes only once the copy is seen whole.
    fn move_object(&self, from: &str, to: &str) -> Result<bool> {
        let Some(size) = self.size(from)? else { return Ok(self.size(to)?.is_some()) };
        let copied = block_on(self.store.copy(&self.path(from), &self.path(to)))?;
        let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
        loop {
            match (self.size(to)?, &copied) {
                (Some(found), _) if found == size => return self.delete(from).map(|()| true),
                (Some(_), Ok(())) if began.elapsed() < COPY_PATIENCE => std::thread::sleep(pause),
                (_, Err(error)) => return Err(self.error("copy", from, error)),
                (_, Ok(())) => {
                    let message =
                        format!("{} is not whole, although the store took the request to copy it", self.name(to));
                    return Err(Error::unavailable(message));
                }
            }
            pause = Duration::from_secs(2).min(2 * pause);
        }
    }

    pub(super) fn delete(&self, file: &str) -> Result<()> {
        match block_on(self.store.delete(&self.path(file)))? {
            Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.error("delete", file, &error)),
        }
    }

    fn size(&self, file: &str) -> Result<Option<u64>> {
        match block_on(self.store.head(&self.path(file)))? {
            Ok(found) => Ok(Some(found.size)),
            Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error("look for", file, &error)),
        }
    }

    fn path(&self, file: &str) -> Path {
        file.split('/').fold(self.prefix.clone(), Path::join)
    }

    fn error(&self, action: &str, file: &str, error: &StoreError) -> Error {
        match self.place.backend {
            Backend::Local(_) => Error::failed(error).with_help(MEND),
            Backend::Objects(..) => store_error(error),
        }
        .context(format!("cannot {action} {}", self.name(file)))
    }

    fn io_error(&self, file: &str, error: &std::io::Error) -> Error {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(inner) => self.error("write", file, inner),
            None => Error::failed(format!("cannot write {}: {error}", self.name(file))).with_help(MEND),
        }
    }
}
