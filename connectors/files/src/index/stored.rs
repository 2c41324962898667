//! The index as objects. Commits are numbered from 1, and each object is named for those that it stands for.

use hybrid_source::{Checkpoint, Error, Result, StateError, Versioned};
use serde::{Deserialize, Serialize};

use super::Index;

/// Other readers skip it for its first character.
pub(crate) const FOLDER: &str = "_hybrid_index";
const SECTION: &str = "content";

/// From `first` to `last`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Commits {
    pub(crate) first: u64,
    pub(crate) last: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored(Commits, Index);

impl Versioned for Stored {
    const KIND: &'static str = Index::KIND;
}

impl Commits {
    /// Below the sink's folder.
    pub(crate) fn path(self) -> String {
        format!("{FOLDER}/{:012}-{:012}.index", self.first, self.last)
    }

    pub(crate) fn of_path(path: &str) -> Option<Self> {
        let (first, last) = path.rsplit('/').next()?.strip_suffix(".index")?.split_once('-')?;
        let commits = Self { first: first.parse().ok()?, last: last.parse().ok()? };
        ((1..=commits.last).contains(&commits.first) && commits.last < u64::MAX).then_some(commits)
    }

    /// The fewest of `all` that stand for every commit. The error is the first commits that none stands for.
    pub(crate) fn chain(mut all: Vec<Self>) -> Result<Vec<Self>, Self> {
        all.sort_by_key(|commits| (commits.first, std::cmp::Reverse(commits.last)));
        let (mut chain, mut next) = (Vec::new(), 1);
        for commits in all {
            if commits.first > next {
                return Err(Self { first: next, last: commits.first - 1 });
            }
            if commits.last >= next {
                next = commits.last + 1;
                chain.push(commits);
            }
        }
        Ok(chain)
    }

    pub(crate) fn encode(self, index: Index) -> Result<Vec<u8>> {
        seal(&Stored(self, index))
    }

    /// The error says what is wrong with the object.
    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Index, String> {
        match unseal(bytes)? {
            Stored(commits, index) if commits == self => Ok(index),
            _ => Err("it was written under another name".into()),
        }
    }
}

/// With a version and a checksum, as a checkpoint has them.
pub(crate) fn seal(content: &impl Versioned) -> Result<Vec<u8>> {
    let mut sealed = Checkpoint::default();
    sealed.set(SECTION, content).map_err(Error::from)?;
    Ok(sealed.to_bytes())
}

pub(crate) fn unseal<T: Versioned>(bytes: &[u8]) -> Result<T, String> {
    match Checkpoint::from_bytes(bytes).and_then(|sealed| sealed.get(SECTION)) {
        Ok(Some(content)) => Ok(content),
        Ok(None) | Err(StateError::Damaged { .. }) => Err("its bytes are not those that were written".into()),
        Err(error) => Err(error.to_string()),
    }
}
