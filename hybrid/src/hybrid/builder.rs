use std::sync::Arc;

use super::switch::edge;
use super::{HybridSource, SourceSwitchContext, Stage};
use crate::{Result, Source};

/// A chain whose last source so far is `Last`, with `Previous` before it.
#[must_use = "call `build` to get the source"]
pub struct HybridSourceBuilder<Last: Source, Previous = ()> {
    earlier: Vec<Stage<Last::Batch>>,
    stage: Stage<Last::Batch>,
    last: Arc<Last>,
    previous: Arc<Previous>,
}

impl<Last: Source> HybridSourceBuilder<Last> {
    pub(super) fn new(first: Last) -> Self {
        let last = Arc::new(first);
        let stage = Stage { source: last.clone(), enter: None, back: None };
        Self { earlier: Vec::new(), stage, last, previous: Arc::new(()) }
    }
}

impl<Last: Source, Previous> HybridSourceBuilder<Last, Previous> {
    /// Adds a source that begins where `switch` says.
    ///
    /// The function runs in the background once every reader has finished. It must be safe to
    /// repeat: a checkpoint taken meanwhile still records the old source.
    pub fn then<Next, F>(
        self,
        next: Next,
        switch: impl Fn(SourceSwitchContext<Last>) -> F + Send + Sync + 'static,
    ) -> HybridSourceBuilder<Next, Last>
    where
        Next: Source<Batch = Last::Batch>,
        F: Future<Output = Result<Next::Start>> + Send + 'static,
    {
        self.link(next, move |context| futures::TryFutureExt::map_ok(switch(context), Some))
    }

    /// Adds a source that begins where its own settings say.
    pub fn followed_by<Next: Source<Batch = Last::Batch>>(self, next: Next) -> HybridSourceBuilder<Next, Last> {
        self.link(next, |_| async { Ok(None) })
    }

    /// Forgets the type of the previous source, for chains that are put together in a loop.
    pub fn without_back(self) -> HybridSourceBuilder<Last> {
        HybridSourceBuilder { earlier: self.earlier, stage: self.stage, last: self.last, previous: Arc::new(()) }
    }

    /// Ends the chain.
    pub fn build(self) -> HybridSource<Last::Batch> {
        HybridSource { stages: self.earlier.into_iter().chain([self.stage]).collect() }
    }

    fn link<Next, F>(
        mut self,
        next: Next,
        start: impl Fn(SourceSwitchContext<Last>) -> F + Send + Sync + 'static,
    ) -> HybridSourceBuilder<Next, Last>
    where
        Next: Source<Batch = Last::Batch>,
        F: Future<Output = Result<Option<Next::Start>>> + Send + 'static,
    {
        let next = Arc::new(next);
        let stage = Stage { source: next.clone(), enter: Some(edge(next.clone(), start)), back: None };
        self.earlier.push(self.stage);
        HybridSourceBuilder { earlier: self.earlier, stage, last: next, previous: self.last }
    }
}

impl<Last: Source, Previous: Source<Batch = Last::Batch>> HybridSourceBuilder<Last, Previous> {
    /// Returns to the previous source when a reader of the last one has
    /// [lost its position](crate::Error::position_lost).
    ///
    /// All readers stop, and `switch` sees their splits, finished or not, at their positions. When
    /// the previous source ends again, the forward switch runs again. If the previous source gives no
    /// record, and the same position is lost again, that is a gap, and the chain stops.
    pub fn or_back<F>(
        mut self,
        switch: impl Fn(SourceSwitchContext<Last>) -> F + Send + Sync + 'static,
    ) -> HybridSourceBuilder<Last>
    where
        F: Future<Output = Result<Previous::Start>> + Send + 'static,
    {
        let start = move |context| futures::TryFutureExt::map_ok(switch(context), Some);
        self.stage.back = Some(edge(self.previous.clone(), start));
        self.without_back()
    }
}
