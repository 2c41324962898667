//! Reads of one file, which fail if it is no longer the file that was listed.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use bytes::{Buf, Bytes};
use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::block_on;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::table::KEEP_SNAPSHOTS;
use super::{Backend, Entry, Gone, Store};
use hybrid_source_stores::{parse_path, store_error};
use hybrid_source_tables::{Place, Table};

/// Each range is a request of its own, so a slow consumer holds no connection open.
const REMOTE_RANGE: u64 = 8 << 20;
const FIRST_RANGE: u64 = 1 << 20;
const LOCAL_RANGE: u64 = 256 << 10;
/// A local read of this size goes straight into the caller's buffer.
const WORTH_A_CALL: usize = 16 << 10;
const BROKEN_BODY_TRIES: usize = 3;

#[derive(Clone)]
pub(crate) struct Object(Arc<Inner>);

struct Inner {
    name: String,
    entry: Entry,
    handle: Handle,
    /// Decoders keep only the text of an error, and its kind decides whether to try again.
    failure: Mutex<Option<Error>>,
}

enum Handle {
    Local(Mutex<File>),
    Remote(Arc<dyn ObjectStore>, Path),
    /// A catalog's credentials may expire while a file is open, so each read asks the table for its store.
    InTable(Arc<Table>),
}

impl Store {
    pub(crate) fn object(&self, entry: &Entry) -> Result<Object> {
        if self.table_file(entry)?.is_some() {
            return self.object_in_table(entry);
        }
        let name = self.name(&entry.path);
        let handle = match &self.backend {
            Backend::Objects(store, prefix) => Handle::Remote(store.clone(), join(prefix, &entry.path)?),
            Backend::Local(root) => open_local(&root.join(&*entry.path), entry, &name)?,
        };
        Ok(Object::new(name, entry.clone(), handle))
    }

    /// A table never changes a file, and keeps only its size.
    fn object_in_table(&self, entry: &Entry) -> Result<Object> {
        let (table, entry) = (self.required_table()?, Entry::unlisted(entry.path.clone(), entry.size));
        let (place, name) = (table.place(&entry.path)?, self.name(&entry.path));
        let handle = match place {
            Place::Local(path) => open_local(&path, &entry, &name).map_err(for_a_table)?,
            Place::Objects(..) => Handle::InTable(table.clone()),
        };
        Ok(Object::new(name, entry, handle))
    }

    /// The file as it is now, if it is still there.
    pub(crate) fn current(&self, entry: &Entry) -> Result<Option<Entry>> {
        let now = |size, version| Ok(Some(Entry { size, version, ..entry.clone() }));
        match &self.backend {
            Backend::Local(root) => match root.join(&*entry.path).metadata() {
                Ok(metadata) => now(metadata.len(), local_version(&metadata)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(local_error(&self.name(&entry.path), &error)),
            },
            Backend::Objects(store, prefix) => match block_on(store.head(&join(prefix, &entry.path)?))? {
                Ok(meta) => now(meta.size, remote_version(&meta)),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(store_error(&error)),
            },
        }
    }
}

fn open_local(path: &std::path::Path, entry: &Entry, name: &str) -> Result<Handle> {
    let file = File::open(path).map_err(|error| local_error(name, &error))?;
    check_local(&file, entry, name)?;
    Ok(Handle::Local(Mutex::new(file)))
}

fn for_a_table(error: Error) -> Error {
    if error.payload::<Gone>().is_some() { error.with_help(KEEP_SNAPSHOTS) } else { error }
}

impl Object {
    fn new(name: String, entry: Entry, handle: Handle) -> Self {
        Self(Arc::new(Inner { name, entry, handle, failure: Mutex::default() }))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn size(&self) -> u64 {
        self.0.entry.size
    }

    pub(crate) fn is_remote(&self) -> bool {
        !matches!(self.0.handle, Handle::Local(_))
    }

    /// Exactly these bytes.
    pub(crate) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size() || range.start > range.end {
            return Err(Error::data(format!(
                "{}: it points past its own end, so it is damaged or cut short",
                self.name()
            )));
        }
        match &self.0.handle {
            _ if range.is_empty() => Ok(Bytes::new()),
            Handle::Local(file) => self.read_local(file, range.start, |file| {
                let length = range.end - range.start;
                let mut bytes = Vec::with_capacity(length as usize);
                let is_whole = file.take(length).read_to_end(&mut bytes)? as u64 == length;
                if is_whole { Ok(bytes.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
            }),
            Handle::Remote(store, path) => block_on(self.read_remote(store, path, range))?,
            Handle::InTable(table) => table.place(&self.0.entry.path).and_then(|place| match place {
                Place::Objects(store, path) => block_on(self.read_remote(&store, &path, range))?.map_err(for_a_table),
                Place::Local(_) => Err(changed(self.name())),
            }),
        }
        .inspect_err(|error| self.remember(error))
    }

    fn remember(&self, error: &Error) {
        *self.0.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error.clone());
    }

    fn read_local<T>(&self, file: &Mutex<File>, from: u64, read: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = file.seek(SeekFrom::Start(from)).and_then(|_| read(&mut file));
        check_local(&file, &self.0.entry, self.name())?;
        outcome.map_err(|error| local_error(self.name(), &error))
    }

    async fn read_remote(&self, store: &dyn ObjectStore, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let mut failure = Error::unavailable("the store sent too few bytes");
        for _ in 0..BROKEN_BODY_TRIES {
            let found = match store.get_opts(path, GetOptions::new().with_range(Some(range.clone()))).await {
                Ok(found) => found,
                Err(object_store::Error::NotFound { .. }) => return Err(gone(self.name())),
                // A file that has shrunk refuses the range.
                Err(_) if store.head(path).await.is_ok_and(|meta| meta.size != self.size()) => {
                    return Err(changed(self.name()));
                }
                Err(error) => return Err(store_error(&error).context(self.name())),
            };
            if !self.0.entry.is_still(found.meta.size, remote_version(&found.meta)) {
                return Err(changed(self.name()));
            }
            match found.bytes().await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => return Ok(bytes),
                Ok(_) => {}
                Err(error) => failure = store_error(&error),
            }
        }
        Err(failure.context(self.name()))
    }

    pub(crate) fn reader(&self, from: u64) -> ObjectReader {
        ObjectReader { object: self.clone(), next: from.min(self.size()), held: Bytes::new(), range: 0 }
    }

    /// What a decoder's error means: the store's own failure, if there was one, and else bad content.
    pub(crate) fn io_error(&self, reason: impl std::fmt::Display) -> Error {
        let failure = self.0.failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        failure.unwrap_or_else(|| Error::data(format!("{}: {reason}", self.name())))
    }
}

/// The file from some byte on.
pub(crate) struct ObjectReader {
    object: Object,
    next: u64,
    held: Bytes,
    range: u64,
}

impl io::BufRead for ObjectReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.held.is_empty() {
            self.range =
                if self.object.is_remote() { (self.range * 2).clamp(FIRST_RANGE, REMOTE_RANGE) } else { LOCAL_RANGE };
            let end = self.object.size().min(self.next + self.range);
            self.held = self.object.read(self.next..end).map_err(io::Error::other)?;
            self.next = end;
        }
        Ok(&self.held)
    }

    fn consume(&mut self, length: usize) {
        self.held.advance(length);
    }
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Handle::Local(file) = &self.object.0.handle
            && self.held.is_empty()
            && buffer.len() >= WORTH_A_CALL
        {
            let length = buffer.len().min(usize::try_from(self.object.size() - self.next).unwrap_or(usize::MAX));
            let read = self.object.read_local(file, self.next, |file| file.read_exact(&mut buffer[..length]));
            read.inspect_err(|error| self.object.remember(error)).map_err(io::Error::other)?;
            self.next += length as u64;
            return Ok(length);
        }
        let length = io::BufRead::fill_buf(self)?.read(buffer)?;
        self.held.advance(length);
        Ok(length)
    }
}

pub(super) fn join(prefix: &Path, path: &str) -> Result<Path> {
    parse_path(&format!("{prefix}/{path}"))
}

pub(super) fn local_version(metadata: &Metadata) -> u64 {
    metadata
        .modified()
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .map_or(0, |age| age.as_nanos() as u64)
}

/// A listing and a read may quote the ETag differently.
pub(super) fn remote_version(meta: &ObjectMeta) -> u64 {
    match &meta.e_tag {
        Some(tag) => crc32fast::hash(tag.trim_matches('"').as_bytes()).into(),
        None => meta.last_modified.timestamp().cast_unsigned(),
    }
}

fn check_local(file: &File, entry: &Entry, name: &str) -> Result<()> {
    let metadata = file.metadata().map_err(|error| local_error(name, &error))?;
    if entry.is_still(metadata.len(), local_version(&metadata)) { Ok(()) } else { Err(changed(name)) }
}

fn local_error(name: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => gone(name),
        io::ErrorKind::UnexpectedEof => changed(name),
        _ => Error::failed(format!("cannot read {name}: {error}")),
    }
}

fn gone(name: &str) -> Error {
    Error::failed(format!("{name} was deleted before it was read to its end"))
        .with_help(PUT_BACK)
        .with_payload(Gone(name.to_owned()))
}

pub(crate) fn changed(name: &str) -> Error {
    Error::failed(format!("{name} has changed since it was listed, so a position in it means nothing"))
        .with_help(PUT_BACK)
}

const PUT_BACK: &str = "put the file back as it was, with its modification time, or start over with a new checkpoint";
