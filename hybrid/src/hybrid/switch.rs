use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::HybridSourceSplit;
use super::erased::{self, AnyEnumerator};
use crate::{Batch, Encoded, Result, Source, SourceContext, Split, StateOf, StoredSource};

/// What a switch function knows of the source that has just stopped.
pub struct SourceSwitchContext<Previous: Source> {
    splits: Vec<Previous::Split>,
    state: StateOf<Previous>,
    context: SourceContext<Previous::Batch>,
}

impl<Previous: Source> SourceSwitchContext<Previous> {
    pub(super) fn of(ending: &Ending, context: SourceContext<Previous::Batch>) -> Result<Self> {
        let encoded = ending.splits.iter().flat_map(HybridSourceSplit::wrapped);
        let mut splits: Vec<Previous::Split> = encoded.map(Encoded::decode).collect::<Result<_, _>>()?;
        splits.sort_by_cached_key(Split::id);
        Ok(Self { splits, state: ending.state.decode()?, context })
    }

    /// What a switch function would be given, if the source stopped at these positions.
    pub fn at(positions: &StoredSource, context: SourceContext<Previous::Batch>) -> Result<Self> {
        let mut splits: Vec<Previous::Split> =
            positions.splits().iter().map(Encoded::decode).collect::<Result<_, _>>()?;
        splits.sort_by_cached_key(Split::id);
        Ok(Self { splits, state: positions.enumerator().decode()?, context })
    }

    /// Every split that the source finished, in any run, in order of id.
    pub fn previous_splits(&self) -> &[Previous::Split] {
        &self.splits
    }

    /// Its enumerator's final state.
    pub fn previous_state(&self) -> &StateOf<Previous> {
        &self.state
    }

    /// The schema that the chain agreed on.
    pub fn schema(&self) -> &<Previous::Batch as Batch>::Schema {
        self.context.schema()
    }
}

/// A move from one source of a chain to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Switch {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) count: u64,
}

impl Switch {
    /// The index of the source that stopped.
    pub fn from(&self) -> usize {
        self.from
    }

    /// The index of the source that is read from now on.
    pub fn to(&self) -> usize {
        self.to
    }

    /// How many switches there have been, this one included.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether it hands back to an earlier source.
    pub fn is_back(&self) -> bool {
        self.to < self.from
    }
}

/// Everything that a stopped source leaves behind, still encoded.
pub(super) struct Ending {
    pub(super) splits: Vec<HybridSourceSplit>,
    pub(super) state: Encoded,
}

pub(super) type Edge<B> =
    Arc<dyn Fn(Arc<Ending>, SourceContext<B>) -> BoxFuture<'static, Result<Box<dyn AnyEnumerator<B>>>> + Send + Sync>;

/// Joins a typed switch function to the source that it starts.
pub(super) fn edge<From, To, F>(
    to: Arc<To>,
    start: impl Fn(SourceSwitchContext<From>) -> F + Send + Sync + 'static,
) -> Edge<From::Batch>
where
    From: Source,
    To: Source<Batch = From::Batch>,
    F: Future<Output = Result<Option<To::Start>>> + Send + 'static,
{
    let start = Arc::new(start);
    Arc::new(move |ending, context| {
        let (to, start) = (to.clone(), start.clone());
        async move {
            let start = start(SourceSwitchContext::of(&ending, context.clone())?).await?;
            Ok(erased::enumerator(to.create_enumerator(start, &context).await?, &context))
        }
        .boxed()
    })
}
