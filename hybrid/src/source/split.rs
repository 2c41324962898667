use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Outlook, Versioned};

/// A unit of work, such as a file or a partition, with the position reached in it.
///
/// ```
/// use hybrid_source::{Split, SplitId, Versioned};
///
/// #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// struct Bookmark {
///     book: String,
///     next_line: usize,
/// }
///
/// impl Versioned for Bookmark {
///     const KIND: &'static str = "bookmark";
/// }
///
/// impl Split for Bookmark {
///     fn id(&self) -> SplitId {
///         self.book.clone().into()
///     }
/// }
/// ```
pub trait Split: Versioned + Clone {
    /// Tells it from the source's other splits. It stays the same as the position moves.
    fn id(&self) -> SplitId;

    /// How much of it is unread, if that is known.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }

    /// Whether it is known to have records left, so that it cannot be idle.
    fn is_behind(&self) -> bool {
        let Backlog { bytes, records } = self.backlog();
        bytes.max(records) > Some(0)
    }

    /// What it knows of the event times ahead. The default is nothing.
    fn outlook(&self) -> Outlook {
        Outlook::default()
    }

    /// Whether it is only a record of work done, which a reader keeps but does not read.
    /// [`HybridSourceSplit`](crate::HybridSourceSplit) has such splits; connectors do not need them.
    fn is_finished(&self) -> bool {
        false
    }
}

/// The name of a split.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SplitId(Arc<str>);

impl SplitId {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<T: Into<Arc<str>>> From<T> for SplitId {
    fn from(name: T) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for SplitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An estimate of what is unread, in whichever units the source knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Stored bytes, as for files.
    pub bytes: Option<u64>,
    /// Records, as for a topic's lag.
    pub records: Option<u64>,
}

impl Backlog {
    /// So many bytes.
    pub fn of_bytes(bytes: u64) -> Self {
        Self { bytes: Some(bytes), records: None }
    }

    /// So many records.
    pub fn of_records(records: u64) -> Self {
        Self { bytes: None, records: Some(records) }
    }
}

impl std::iter::Sum for Backlog {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let add = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        parts.fold(Self::default(), |sum, part| Self {
            bytes: add(sum.bytes, part.bytes),
            records: add(sum.records, part.records),
        })
    }
}
