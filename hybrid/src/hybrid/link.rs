//! Chains whose sources are known only at run time.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::erased::{self, AnyEnumerator, AnySource};
use super::switch::{Edge, Ending};
use super::{HybridSource, SourceSwitchContext, Stage};
use crate::{Batch, Result, Source, SourceContext};

type Leave<B, T> = dyn Fn(Arc<Ending>, SourceContext<B>) -> BoxFuture<'static, Result<T>> + Send + Sync;
type Enter<B, T> =
    dyn Fn(Option<T>, bool, SourceContext<B>) -> BoxFuture<'static, Result<Box<dyn AnyEnumerator<B>>>> + Send + Sync;

/// A source with its types hidden. `T` is what one source of the chain tells another.
pub struct Link<B: Batch, T> {
    source: Arc<dyn AnySource<B>>,
    leave: Arc<Leave<B, T>>,
    enter: Arc<Enter<B, T>>,
}

/// How a [`Link`] follows the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Join {
    /// It begins where its own settings say.
    Apart,
    /// It begins where that one ends.
    After,
    /// The same, and it [hands back](crate::HybridSourceBuilder::or_back) when it loses its position.
    AfterAndBack,
}

impl<B: Batch, T: Send + 'static> Link<B, T> {
    /// `end` tells where the source has stopped. `start` turns what another has told into its start, and
    /// is given true if that one is handing back.
    pub fn new<S, F>(
        source: S,
        start: impl Fn(T, bool) -> Result<S::Start> + Send + Sync + 'static,
        end: impl Fn(SourceSwitchContext<S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Source<Batch = B>,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let source = Arc::new(source);
        let own = source.clone();
        let leave = move |ending: Arc<Ending>, context| {
            let told = SourceSwitchContext::of(&ending, context).map(&end);
            async { told?.await }.boxed()
        };
        let enter = move |told: Option<T>, is_back, context: SourceContext<B>| {
            let (own, start) = (own.clone(), told.map(|told| start(told, is_back)).transpose());
            async move { Ok(erased::enumerator(Source::create_enumerator(&*own, start?, &context).await?, &context)) }
                .boxed()
        };
        Self { source, leave: Arc::new(leave), enter: Arc::new(enter) }
    }

    fn edge_to(&self, to: &Self, is_joined: bool, is_back: bool) -> Edge<B> {
        let (leave, enter) = (self.leave.clone(), to.enter.clone());
        Arc::new(move |ending, context| {
            let (leave, enter) = (leave.clone(), enter.clone());
            async move {
                let told = if is_joined { Some(leave(ending, context.clone()).await?) } else { None };
                enter(told, is_back, context).await
            }
            .boxed()
        })
    }
}

impl<B: Batch> HybridSource<B> {
    /// A chain of `first` and then `rest`.
    pub fn linked<T: Send + 'static>(first: Link<B, T>, rest: impl IntoIterator<Item = (Join, Link<B, T>)>) -> Self {
        let mut stages = vec![Stage { source: first.source.clone(), enter: None, back: None }];
        let mut previous = first;
        for (join, link) in rest {
            let enter = Some(previous.edge_to(&link, join != Join::Apart, false));
            let back = (join == Join::AfterAndBack).then(|| link.edge_to(&previous, true, true));
            stages.push(Stage { source: link.source.clone(), enter, back });
            previous = link;
        }
        Self { stages: stages.into() }
    }
}
