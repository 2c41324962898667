//! Reads a table's own files, wherever they are.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use hybrid_source::{Error, Result};
use hybrid_source_records::blocking::{block_on, cores, in_parallel};
use hybrid_source_stores::{Gone, open_cloud, parse_path, store_error};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

/// A table's own files are small, and may be very many.
const REMOTE_THREADS: usize = 32;

/// A file or a folder.
#[derive(Clone)]
pub enum Place {
    /// On this machine.
    Local(PathBuf),
    /// In an object store.
    Objects(Arc<dyn ObjectStore>, Path),
}

pub(crate) struct Storage {
    /// The table's folder.
    pub(crate) root: Place,
    /// The same, for messages.
    pub(crate) shown: String,
    options: BTreeMap<String, String>,
    /// For files outside the table's folder.
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

/// One spelling for `file:/a`, `file:///a` and `/a`, and for S3's three schemes.
pub(crate) fn plain_url(url: &str) -> String {
    match url.split_once(':') {
        Some(("file", path)) => format!("/{}", path.trim_start_matches('/')),
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
        _ => url.to_owned(),
    }
}

fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || path.contains("://")
}

impl Storage {
    pub(crate) fn new(root: Place, shown: &str, options: BTreeMap<String, String>) -> Self {
        Self { root, shown: shown.trim_end_matches('/').to_owned(), options, buckets: Mutex::default() }
    }

    /// `url` is a [plain](plain_url) one.
    pub(crate) fn at(url: &str, options: BTreeMap<String, String>) -> Result<Self> {
        if url.starts_with('/') {
            return Ok(Self::new(Place::Local(url.into()), url, options));
        }
        let (store, path) = open_cloud(url, &options)?;
        Ok(Self::new(Place::Objects(store, path), url, options))
    }

    pub(crate) fn name(&self, path: &str) -> String {
        if is_absolute(path) || self.shown.is_empty() { path.to_owned() } else { format!("{}/{path}", self.shown) }
    }

    pub(crate) fn place(&self, path: &str) -> Result<Place> {
        if let Some((scheme, rest)) = path.split_once("://") {
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            let bucket = format!("{scheme}://{bucket}");
            let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
            if !buckets.contains_key(&bucket) {
                buckets.insert(bucket.clone(), open_cloud(&bucket, &self.options)?.0);
            }
            return Ok(Place::Objects(buckets[&bucket].clone(), parse_path(key)?));
        }
        match &self.root {
            Place::Local(root) => Ok(Place::Local(root.join(path))),
            Place::Objects(..) if is_absolute(path) => {
                Err(Error::data(format!("{} is in an object store, and names the local file {path}", self.shown))
                    .with_help("copy the files that it names into the store, with a tool that rewrites the table"))
            }
            Place::Objects(store, root) => Ok(Place::Objects(store.clone(), parse_path(&format!("{root}/{path}"))?)),
        }
    }

    /// Some of a file, or all.
    pub(crate) fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let name = self.name(path);
        match self.place(path)? {
            Place::Local(file) => read_local(file, range).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => missing(&name),
                _ => Error::failed(format!("cannot read {name}: {error}")),
            }),
            Place::Objects(store, key) => {
                let get = async { store.get_opts(&key, GetOptions::new().with_range(range)).await?.bytes().await };
                block_on(get)?.map_err(|error| match error {
                    object_store::Error::NotFound { .. } => missing(&name),
                    other => store_error(&other).context(&name),
                })
            }
        }
    }

    /// Up to `most` of the names in a folder, in no order. A missing folder has none.
    pub(crate) fn names_in(&self, folder: &str, most: usize) -> Result<Vec<String>> {
        let names = match self.place(folder)? {
            Place::Local(folder) if !folder.is_dir() => Ok(Vec::new()),
            Place::Local(folder) => {
                let name = |found: io::Result<std::fs::DirEntry>| Ok(found?.file_name().to_string_lossy().into_owned());
                folder.read_dir().and_then(|all| all.take(most).map(name).collect()).map_err(Error::failed)
            }
            Place::Objects(store, prefix) => {
                let below = prefix.as_ref().len() + usize::from(!prefix.as_ref().is_empty());
                let name = |found: object_store::ObjectMeta| found.location.as_ref().get(below..).map(str::to_owned);
                let names = store.list(Some(&prefix)).map_ok(|found| name(found).unwrap_or_default()).take(most);
                block_on(names.try_collect())?.map_err(|error| store_error(&error))
            }
        };
        names.map_err(|error| error.context(format!("cannot list {}", self.name(folder))))
    }

    /// Does `work` for each item, on as many threads as suit the store. The results are in the items' order.
    pub(crate) fn for_all<T: Sync, R: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let threads = if matches!(self.root, Place::Local(_)) { cores() } else { REMOTE_THREADS };
        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        let worker = || Ok(|(item, result): (&T, &mut Option<R>)| work(item).map(|own| *result = Some(own)));
        in_parallel(threads, items.iter().zip(&mut results), worker)?;
        Ok(results.into_iter().flatten().collect())
    }
}

fn read_local(path: PathBuf, range: Option<Range<u64>>) -> io::Result<Bytes> {
    let Some(range) = range else { return std::fs::read(path).map(Bytes::from) };
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

pub(crate) fn missing(name: &str) -> Error {
    Error::failed(format!("{name} is missing"))
        .with_help("restore it; or, if its version has expired, read a newer one")
        .with_payload(Gone(name.to_owned()))
}

pub(crate) fn damaged(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::data(format!("{name} is damaged: {reason}"))
        .with_help("restore it, or set `version` to one that does not use it")
}
