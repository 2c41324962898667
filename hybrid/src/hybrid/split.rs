use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Encoded, Error, Outlook, Result, Split, SplitId, Versioned};

const CHUNK_LENGTH: usize = 512;

/// A split of one of a chain's sources, encoded; or a chunk of the splits that it has finished.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HybridSourceSplit {
    switch_count: u64,
    id: SplitId,
    content: Content,
    #[serde(skip)]
    outlook: Outlook,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Content {
    /// `finished` is the wrapped split's own answer, which is true only inside a nested chain.
    Single {
        split: Encoded,
        finished: bool,
    },
    Finished(Arc<[Encoded]>),
}

impl Versioned for HybridSourceSplit {
    const KIND: &'static str = "hybrid-split";
}

impl Split for HybridSourceSplit {
    fn id(&self) -> SplitId {
        self.id.clone()
    }

    fn outlook(&self) -> Outlook {
        self.outlook
    }

    fn is_finished(&self) -> bool {
        !matches!(self.content, Content::Single { finished: false, .. })
    }
}

impl HybridSourceSplit {
    /// The source's own splits: one if this is unfinished, and any number if it is finished.
    pub fn wrapped(&self) -> &[Encoded] {
        match &self.content {
            Content::Single { split, .. } => std::slice::from_ref(split),
            Content::Finished(chunk) => chunk,
        }
    }

    pub(super) fn wrap<S: Split>(split: &S, switch_count: u64) -> Result<Self> {
        let content = Content::Single { split: Encoded::new(split)?, finished: split.is_finished() };
        Ok(Self { switch_count, id: split.id(), content, outlook: split.outlook() })
    }

    pub(super) fn unwrap_all<S: Split>(splits: &[Self]) -> Result<Vec<S>> {
        splits.iter().flat_map(Self::wrapped).map(|split| Ok(split.decode()?)).collect()
    }

    pub(super) fn is_chunk(&self) -> bool {
        matches!(self.content, Content::Finished(_))
    }

    /// Unlike an event, a split from another turn cannot be dropped: its records would be lost.
    pub(super) fn check_turn(splits: &[Self], switch_count: u64) -> Result<()> {
        match splits.iter().find(|split| split.switch_count != switch_count) {
            Some(split) => Err(Error::bug(format!(
                "split `{}` is from switch {}, but the chain is at switch {switch_count}",
                split.id, split.switch_count
            ))),
            None => Ok(()),
        }
    }
}

/// A reader's finished splits. Full chunks are shared, so a copy stays cheap as they add up.
#[derive(Debug, Default)]
pub(super) struct FinishedSplits {
    chunks: Vec<HybridSourceSplit>,
    open: Vec<HybridSourceSplit>,
}

impl FinishedSplits {
    pub(super) fn push(&mut self, split: HybridSourceSplit) {
        if split.is_chunk() {
            return self.chunks.push(split);
        }
        self.open.push(split);
        if self.open.len() == CHUNK_LENGTH {
            self.chunks.extend(self.open_chunk());
            self.open.clear();
        }
    }

    pub(super) fn to_chunks(&self) -> Vec<HybridSourceSplit> {
        self.chunks.iter().cloned().chain(self.open_chunk()).collect()
    }

    fn open_chunk(&self) -> Option<HybridSourceSplit> {
        let content = Content::Finished(self.open.iter().flat_map(HybridSourceSplit::wrapped).cloned().collect());
        self.open.first().map(|first| HybridSourceSplit {
            switch_count: first.switch_count,
            id: first.id(),
            content,
            outlook: Outlook::default(),
        })
    }
}
