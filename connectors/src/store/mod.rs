//! Where files are: a local folder or an object store. Every call here blocks.

mod cloud;
mod listing;
mod object;
#[cfg(any(feature = "s3", feature = "gcs", feature = "azure"))]
mod settings;
mod tables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

#[cfg(feature = "registry")]
pub(crate) use cloud::with_causes;
pub(crate) use cloud::{block_on, open_cloud, parse_path, store_error};
use globset::{GlobBuilder, GlobMatcher};
use hybrid_source::{Error, Result};
pub(crate) use object::{Object, ObjectReader, changed};
use object_store::ObjectStore;
use object_store::path::Path as ObjectPath;
use serde::{Deserialize, Serialize};

/// A listed file, pinned to the content that it had then.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Below the store's root, with `/` between folders.
    pub(crate) path: Arc<str>,
    pub(crate) size: u64,
    /// The local modification time, or a hash of the ETag.
    pub(crate) version: u64,
}

/// The settings that name some files.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub(crate) url: String,
    /// What a relative path starts from. It is not part of a source's identity.
    pub(crate) base: PathBuf,
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) objects: Option<Arc<dyn ObjectStore>>,
}

pub(crate) struct Store {
    backend: Backend,
    /// The root as the user wrote it.
    shown: String,
    pattern: Option<GlobMatcher>,
    /// The location names this one local file.
    only: Option<String>,
}

enum Backend {
    Local(PathBuf),
    Objects(Arc<dyn ObjectStore>, ObjectPath),
}

impl Location {
    pub(crate) fn identity(&self) -> &str {
        let url = self.url.strip_prefix("./").unwrap_or(&self.url);
        if url.len() > 1 { url.trim_end_matches('/') } else { url }
    }
}

impl Store {
    pub(crate) fn open(location: &Location) -> Result<Self> {
        let url = location.url.strip_prefix("file://").unwrap_or(&location.url);
        if url.is_empty() && location.objects.is_none() {
            return Err(Error::config("the url is empty"));
        }
        let is_local = location.objects.is_none() && !url.contains("://");
        if !is_local && location.objects.is_none() {
            cloud::refuse_secrets(url)?;
        }
        let is_literal = is_local && location.base.join(url).exists();
        let (root, pattern) = if is_literal { (url, None) } else { split_pattern(url)? };
        let mut store =
            Self { backend: Backend::Local(location.base.join(root)), shown: root.to_owned(), pattern, only: None };
        match &location.objects {
            Some(objects) => store.backend = Backend::Objects(objects.clone(), cloud::parse_path(root)?),
            None if !is_local => {
                let (objects, prefix) = open_cloud(root, &location.options)?;
                store.backend = Backend::Objects(objects, prefix);
            }
            None if !location.options.is_empty() => {
                return Err(Error::config(format!("`{url}` is a local path, which takes no options")));
            }
            None if location.base.join(root).is_file() => {
                let (folder, name) = root.split_at(root.rfind(std::path::is_separator).map_or(0, |slash| slash + 1));
                (store.backend, store.only) = (Backend::Local(location.base.join(folder)), Some(name.to_owned()));
                store.shown = folder.to_owned();
            }
            None => {}
        }
        Ok(store)
    }

    /// A file's name for messages. An empty path is the root itself.
    pub(crate) fn name(&self, path: &str) -> String {
        match self.shown.is_empty() || path.is_empty() || self.shown.ends_with('/') {
            true => format!("{}{path}", self.shown),
            false => format!("{}/{path}", self.shown),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.backend, Backend::Objects(..))
    }
}

/// Splits at the first folder or name that has a wildcard.
fn split_pattern(url: &str) -> Result<(&str, Option<GlobMatcher>)> {
    let Some(wildcard) = url.find(['*', '?', '{']) else { return Ok((url, None)) };
    let (root, pattern) = url.split_at(url[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let glob = GlobBuilder::new(pattern.trim_end_matches('/')).literal_separator(true).build();
    Ok((root, Some(glob.map_err(Error::config)?.compile_matcher())))
}
