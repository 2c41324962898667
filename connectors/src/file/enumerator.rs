use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use hybrid_source::{
    Backlog, Encoded, EnumeratorContext, QueueEnumerator, QueueState, ReaderId, Result, SourceSwitchContext,
    SplitEnumerator, SplitId, Versioned,
};
use serde::{Deserialize, Serialize};

use super::{FileSource, FileSplit};

/// Gives each reader that asks the next file.
#[derive(Debug)]
pub struct FileEnumerator {
    queue: QueueEnumerator<FileSplit>,
    known: Option<Encoded>,
    pub(super) earlier: FileStart,
}

/// What earlier file sources of a chain have read, so that one handoff can answer for all of them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileStart(Vec<Encoded>);

impl FileStart {
    /// Carries on what the source that has just ended read, and what it carried itself.
    pub fn after(switch: &SourceSwitchContext<FileSource>) -> Result<Self> {
        let (mut earlier, source) =
            (switch.previous_state().earlier.0.clone(), switch.previous_state().earlier.0.len());
        for mut split in switch.previous_splits().iter().cloned() {
            // Two sources may have files of one name.
            split.entry.path =
                format!("{} (of an earlier source{})", split.path(), if source == 0 { "" } else { ", not the first" })
                    .into();
            earlier.push(Encoded::new(&split)?);
        }
        Ok(Self(earlier))
    }
}

/// The files that no reader has taken yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileState {
    queue: QueueState,
    /// Every file that was ever planned, encoded once. It is kept only where another source follows.
    known: Option<Encoded>,
    earlier: FileStart,
}

impl Versioned for FileState {
    const KIND: &'static str = "file-enumerator";
}

impl FileState {
    /// The splits of the file sources before this one, and then `finished`.
    pub fn with_earlier<'a>(&self, finished: &'a [FileSplit]) -> Result<Cow<'a, [FileSplit]>> {
        let earlier: Vec<FileSplit> = self.earlier.0.iter().map(Encoded::decode).collect::<Result<_, _>>()?;
        Ok(if earlier.is_empty() { finished.into() } else { [&earlier, finished].concat().into() })
    }

    #[cfg(feature = "kafka")]
    pub(crate) fn waiting(&self) -> Result<Vec<FileSplit>> {
        Ok(QueueEnumerator::restore(self.queue.clone())?.splits().cloned().collect())
    }
}

#[derive(Serialize, Deserialize)]
struct Paths(BTreeSet<Arc<str>>);

impl Versioned for Paths {
    const KIND: &'static str = "file-paths";
}

impl FileEnumerator {
    pub(super) fn new(splits: Vec<FileSplit>, remembers: bool) -> Result<Self> {
        let known = remembers.then(|| Encoded::new(&Paths(BTreeSet::new()))).transpose()?;
        let mut enumerator = Self { queue: QueueEnumerator::new([]), known, earlier: FileStart::default() };
        enumerator.extend(splits).map(|()| enumerator)
    }

    pub(super) fn restore(state: FileState) -> Result<Self> {
        Ok(Self { queue: QueueEnumerator::restore(state.queue)?, known: state.known, earlier: state.earlier })
    }

    pub(super) fn known_paths(&self) -> Result<Option<BTreeSet<Arc<str>>>> {
        Ok(self.known.as_ref().map(Encoded::decode).transpose()?.map(|Paths(paths)| paths))
    }

    pub(super) fn extend(&mut self, splits: Vec<FileSplit>) -> Result<()> {
        if let Some(mut paths) = self.known_paths()? {
            paths.extend(splits.iter().map(|split| split.entry.path.clone()));
            self.known = Some(Encoded::new(&Paths(paths))?);
        }
        self.queue.extend(splits);
        Ok(())
    }
}

impl SplitEnumerator for FileEnumerator {
    type Split = FileSplit;
    type State = FileState;

    fn handle_split_request(&mut self, reader: ReaderId, context: &mut EnumeratorContext<Self>) -> Result<()> {
        self.queue.serve(reader, context);
        Ok(())
    }

    fn add_splits_back(&mut self, splits: Vec<FileSplit>, _: &mut EnumeratorContext<Self>) -> Result<()> {
        self.queue.put_back(splits);
        Ok(())
    }

    fn pending_splits(&self) -> Vec<SplitId> {
        self.queue.pending_splits()
    }

    fn snapshot(&self) -> Result<FileState> {
        Ok(FileState { queue: self.queue.snapshot()?, known: self.known.clone(), earlier: self.earlier.clone() })
    }

    fn backlog(&self) -> Backlog {
        self.queue.backlog()
    }
}
