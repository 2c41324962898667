//! A chain of sources, read one after another.

mod builder;
mod enumerator;
mod erased;
mod events;
mod link;
mod reader;
mod split;
mod switch;

use std::sync::Arc;

pub use builder::HybridSourceBuilder;
pub use enumerator::{HybridSourceEnumerator, HybridSourceState};
use events::{SourceReaderFinishedEvent, SwitchSourceEvent};
pub use link::{Join, Link};
pub use reader::HybridSourceReader;
pub use split::HybridSourceSplit;
pub use switch::{SourceSwitchContext, Switch};

use crate::{Address, Batch, Boundedness, Coverage, Error, ErrorKind, Result, Source, SourceContext, StoredSource};

/// Reads its sources in order. A switch function says where each begins, from the splits that the
/// one before it finished.
///
/// The switch commits in one step of the driver, and every source but the last must be bounded.
///
/// ```
/// use hybrid_source::{HybridSource, Source};
///
/// /// Reads `live` from just after the highest number that `history` reached.
/// fn chain<H, L>(history: H, live: L, last_number: fn(&H::Split) -> u64) -> HybridSource<H::Batch>
/// where
///     H: Source,
///     L: Source<Batch = H::Batch, Start = u64>,
/// {
///     HybridSource::builder(history)
///         .then(live, move |switch| async move {
///             Ok(switch.previous_splits().iter().map(last_number).max().map_or(0, |last| last + 1))
///         })
///         .build()
/// }
/// ```
pub struct HybridSource<B: Batch> {
    stages: Arc<[Stage<B>]>,
}

/// One source of the chain, with the ways into it and back out of it.
struct Stage<B: Batch> {
    source: Arc<dyn erased::AnySource<B>>,
    /// Makes this source's enumerator from the previous source's end. The first stage has none.
    enter: Option<switch::Edge<B>>,
    /// Makes the previous source's enumerator from where this source stopped.
    back: Option<switch::Edge<B>>,
}

impl<B: Batch> HybridSource<B> {
    /// Begins a chain.
    pub fn builder<S: Source<Batch = B>>(first: S) -> HybridSourceBuilder<S> {
        HybridSourceBuilder::new(first)
    }

    /// The identities of its sources, in order.
    pub fn sources(&self) -> Vec<String> {
        self.stages.iter().map(|stage| stage.source.identity()).collect()
    }

    fn stage(&self, index: usize) -> Result<&Stage<B>> {
        let missing = || Error::new(ErrorKind::Checkpoint, format!("the chain has no source {}", index + 1));
        self.stages.get(index).ok_or_else(missing)
    }

    /// The place of the source that is being read at these positions of the chain, and its own part of them.
    pub fn current_positions(&self, positions: &StoredSource) -> Result<(usize, StoredSource)> {
        let index = positions.enumerator().decode::<HybridSourceState>()?.source_index();
        Ok((index, self.current(positions)?.1))
    }

    fn current(&self, positions: &StoredSource) -> Result<(&dyn erased::AnySource<B>, StoredSource)> {
        let state: HybridSourceState = positions.enumerator().decode()?;
        let mut splits = Vec::new();
        for split in positions.splits() {
            splits.extend_from_slice(split.decode::<HybridSourceSplit>()?.wrapped());
        }
        let current = &*self.stage(state.source_index())?.source;
        Ok((current, StoredSource::wrapped(current.identity(), state.enumerator().clone(), splits)))
    }

    fn is_last(&self, index: usize) -> bool {
        index + 1 == self.stages.len()
    }

    fn context_of(&self, index: usize, context: &SourceContext<B>) -> SourceContext<B> {
        context.in_chain(!self.is_last(index), self.stages.get(index).is_some_and(|stage| stage.back.is_some()))
    }
}

impl<B: Batch> Clone for HybridSource<B> {
    fn clone(&self) -> Self {
        Self { stages: self.stages.clone() }
    }
}

impl<B: Batch> Source for HybridSource<B> {
    type Batch = B;
    type Split = HybridSourceSplit;
    type Start = ();
    type Enumerator = HybridSourceEnumerator<B>;
    type Reader = HybridSourceReader<B>;

    fn identity(&self) -> String {
        self.sources().join(", then ")
    }

    fn boundedness(&self) -> Boundedness {
        self.stages.last().map_or(Boundedness::Bounded, |stage| stage.source.boundedness())
    }

    fn origin(&self) -> String {
        Vec::from_iter(self.stages.iter().map(|stage| stage.source.origin())).join(", then ")
    }

    fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        self.stages.iter().try_for_each(|stage| stage.source.avoid(output, job))
    }

    fn declare(&self, schema: &mut B::Schema) -> Result<()> {
        for (index, Stage { source, .. }) in self.stages.iter().enumerate() {
            if !self.is_last(index) && source.boundedness() == Boundedness::Unbounded {
                let message =
                    format!("source {} ({}) never ends, so nothing can follow it", index + 1, source.identity());
                return Err(Error::config(message).with_help("give it a stop, or make it the last source"));
            }
            source.declare(schema)?;
        }
        Ok(())
    }

    async fn prepare(&self, schema: &mut B::Schema) -> Result<()> {
        for stage in self.stages.iter() {
            stage.source.prepare(schema).await?;
        }
        Ok(())
    }

    async fn create_enumerator(&self, _: Option<()>, context: &SourceContext<B>) -> Result<Self::Enumerator> {
        let first = self.stage(0)?.source.create_enumerator(&self.context_of(0, context)).await?;
        Ok(HybridSourceEnumerator::new(self.clone(), context.clone(), SwitchSourceEvent::default(), first))
    }

    async fn restore_enumerator(
        &self,
        state: HybridSourceState,
        context: &SourceContext<B>,
    ) -> Result<Self::Enumerator> {
        let index = state.source_index();
        let current =
            self.stage(index)?.source.restore_enumerator(state.enumerator(), &self.context_of(index, context)).await?;
        Ok(HybridSourceEnumerator::new(self.clone(), context.clone(), state.turn, current))
    }

    fn create_reader(&self, context: &SourceContext<B>) -> Result<Self::Reader> {
        Ok(HybridSourceReader::new(self.clone(), context.clone()))
    }

    async fn notify_committed(&self, positions: &StoredSource) -> Result<()> {
        let (current, positions) = self.current(positions)?;
        current.notify_committed(&positions).await
    }

    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>> {
        let (current, positions) = self.current(positions)?;
        current.coverage(&positions)
    }
}
