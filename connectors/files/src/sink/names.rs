//! The names of the sink's files.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A file's place in the order of writing. The default is before the first file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Number {
    /// It is higher in each run.
    pub(super) claim: u64,
    pub(super) count: u64,
}

impl Number {
    /// `None` for anything but a committed file of this job.
    pub(super) fn of(path: &str) -> Option<Self> {
        Self::parse(own_name(path)?)
    }

    /// `None` for anything but a staged file of this job.
    pub(super) fn of_staged(path: &str) -> Option<Self> {
        Self::parse(own_name(path)?.strip_prefix('.')?.strip_suffix(".inprogress")?)
    }

    fn parse(name: &str) -> Option<Self> {
        let (claim, count) = name.strip_prefix("part-")?.split_once('.')?.0.split_once('-')?;
        Some(Self { claim: claim.parse().ok()?, count: count.parse().ok()? })
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part-{:012}-{:09}", self.claim, self.count)
    }
}

pub(crate) fn is_named_by_the_sink(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    Number::parse(name).is_some_and(|number| name.starts_with(&format!("{number}.")))
}

/// Another job may write to a folder inside this one.
fn own_name(path: &str) -> Option<&str> {
    let mut parts = path.rsplit('/');
    let name = parts.next()?;
    parts.all(|folder| folder.starts_with("date=") || folder.starts_with("hour=")).then_some(name)
}

/// Some readers skip a file by its prefix, and others by its suffix.
pub(super) fn staged_name(file: &str) -> String {
    let (subfolder, name) = file.split_at(file.rfind('/').map_or(0, |slash| slash + 1));
    format!("{subfolder}.{name}.inprogress")
}
