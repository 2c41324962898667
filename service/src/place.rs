//! A local folder or a prefix in a bucket.

use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt};
use hybrid_source::{CheckpointStore, Error, Result};
use hybrid_source_stores::{open_cloud, refuse_secrets, store_error};

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) enum Place {
    /// It is absolute.
    Folder(PathBuf),
    /// Its credentials are in the environment.
    Bucket(String),
}

impl Place {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        match url.strip_prefix("file://").unwrap_or(url) {
            url if url.contains("://") => refuse_secrets(url).map(|()| Self::Bucket(url.trim_end_matches('/').into())),
            folder => std::path::absolute(folder).map(Self::Folder).map_err(Error::config),
        }
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        match self {
            Self::Folder(folder) => Self::Folder(folder.join(name)),
            Self::Bucket(url) => Self::Bucket(format!("{url}/{name}")),
        }
    }

    pub(crate) fn folder(&self) -> Option<&PathBuf> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    /// Whether `other` is this place or inside it, also through links. Neither need exist yet.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        let resolved = |path: &PathBuf| {
            let path = std::path::absolute(path).ok()?;
            path.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)))
        };
        match (self, other) {
            (Self::Folder(own), Self::Folder(other)) => {
                resolved(own).zip(resolved(other)).is_some_and(|(own, other)| other.starts_with(own))
            }
            (Self::Bucket(own), Self::Bucket(other)) => format!("{other}/").starts_with(&format!("{own}/")),
            _ => false,
        }
    }

    pub(crate) fn url(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::Bucket(url) => url.clone(),
        }
    }

    pub(crate) fn open(&self) -> Result<CheckpointStore> {
        match self {
            Self::Folder(folder) => Ok(CheckpointStore::local(folder)),
            Self::Bucket(url) => {
                open_cloud(url, &Default::default()).map(|(store, prefix)| CheckpointStore::new(store, prefix))
            }
        }
    }

    /// Deletes all that it holds.
    pub(crate) async fn clear(&self) -> Result<()> {
        match self {
            Self::Folder(folder) => match tokio::fs::remove_dir_all(folder).await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::failed(error)),
                _ => Ok(()),
            },
            Self::Bucket(url) => {
                let (store, prefix) = open_cloud(url, &Default::default())?;
                let paths = store.list(Some(&prefix)).map_ok(|object| object.location).boxed();
                store.delete_stream(paths).try_for_each(async |_| Ok(())).await.map_err(|error| store_error(&error))
            }
        }
    }
}
