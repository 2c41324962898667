//! A job's source with its type hidden, by the part that it can play in a handoff.

use std::any::Any;
use std::future::ready;
use std::sync::Arc;

use hybrid_source::{Error, ErrorKind, Link, Result, Source, SourceContext, SourceSwitchContext, StoredSource};
use hybrid_source_handoff::{Cut, Handover, History, HistoryEnd, LiveSource, Sequel};
use hybrid_source_records::Records;

/// What a [factory](crate::Connectors::source) makes.
#[derive(Clone)]
pub struct JobSource(pub(crate) Arc<dyn AnySource>);

impl JobSource {
    /// A source that takes no part in a handoff.
    pub fn plain(source: impl Source<Batch = Records> + Clone) -> Self {
        Self(Arc::new(Plain(source)))
    }

    /// A source that a live one can take over from.
    pub fn history(source: impl History) -> Self {
        Self(Arc::new(Past(source)))
    }

    /// A source that can take over from history.
    pub fn live(source: impl LiveSource) -> Self {
        Self(Arc::new(Live(source)))
    }

    /// The source itself, if it is an `S`.
    pub fn get<S: Source>(&self) -> Option<&S> {
        self.0.inner().downcast_ref()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    /// History that is always read whole, as plain files are.
    Whole,
    /// History that can begin at any offsets, as an archive can.
    Resumable,
    Live,
}

/// What one source tells another at a switch.
pub(crate) enum Told {
    End(HistoryEnd),
    /// Where a live source has stopped.
    Positions(Box<Handover>),
    /// A value of the other's own type of start.
    Start(Box<dyn Any + Send>),
}

pub(crate) trait AnySource: Send + Sync {
    fn inner(&self) -> &dyn Any;
    fn role(&self) -> Role;
    /// `hands_back` is for a live source after history that can be read again.
    fn link(&self, hands_back: bool) -> Link<Records, Told>;

    fn has_own_start(&self) -> bool {
        false
    }

    /// For a live source.
    fn sequel(&self) -> Option<Sequel> {
        None
    }

    /// Where a live source is, at these positions of its own.
    fn positions(&self, _: &StoredSource, _: SourceContext<Records>) -> Result<Handover> {
        Ok(Handover::default())
    }

    /// For history.
    fn leading_to(&self, _: &Sequel) -> Option<JobSource> {
        None
    }
}

struct Plain<S>(S);
struct Past<S>(S);
struct Live<S>(S);

fn misjoined() -> Error {
    Error::new(ErrorKind::Bug, "a source was joined to one that cannot tell it where to begin")
}

fn own_start<S: Source>(told: Told) -> Result<S::Start> {
    match told {
        Told::Start(start) => start.downcast().map(|start| *start).map_err(|_| misjoined()),
        _ => Err(misjoined()),
    }
}

/// A history's start, from what the source before or after it has told.
pub(crate) fn start_of<S: History>(source: &S) -> impl Fn(Told, bool) -> Result<S::Start> + use<S> {
    let resumption = source.resumption();
    move |told, is_back| match (told, &resumption) {
        (Told::Positions(positions), Some(resumption)) if is_back => Ok((resumption.again)(*positions)),
        (Told::Positions(handover) | Told::End(HistoryEnd::Offsets(handover)), Some(resumption)) => {
            Ok((resumption.after)(*handover))
        }
        (other, _) => own_start::<S>(other),
    }
}

impl<S: Source<Batch = Records> + Clone> AnySource for Plain<S> {
    fn inner(&self) -> &dyn Any {
        &self.0
    }

    fn role(&self) -> Role {
        Role::Plain
    }

    fn link(&self, _: bool) -> Link<Records, Told> {
        Link::new(self.0.clone(), |told, _| own_start::<S>(told), |_| ready(Err(misjoined())))
    }
}

impl<S: History> AnySource for Past<S> {
    fn inner(&self) -> &dyn Any {
        &self.0
    }

    fn role(&self) -> Role {
        if self.0.resumption().is_some() { Role::Resumable } else { Role::Whole }
    }

    fn link(&self, _: bool) -> Link<Records, Told> {
        let source = self.0.clone();
        Link::new(self.0.clone(), start_of(&self.0), move |switch| ready(source.end(&switch).map(Told::End)))
    }

    fn has_own_start(&self) -> bool {
        self.0.has_own_start()
    }

    fn leading_to(&self, live: &Sequel) -> Option<JobSource> {
        Some(JobSource::history(self.0.clone().leading_to(live)))
    }
}

impl<S: LiveSource> AnySource for Live<S> {
    fn inner(&self) -> &dyn Any {
        &self.0
    }

    fn role(&self) -> Role {
        Role::Live
    }

    fn link(&self, hands_back: bool) -> Link<Records, Told> {
        let log = self.0.log();
        let start = move |told, _| match told {
            Told::End(end) => Ok(end.into_start::<S>()),
            // The other's stop has done its work, and its other topics are none of this source's business.
            Told::Positions(positions) => {
                let Handover { mut cuts, topic_ids, landmarks, .. } = *positions;
                cuts.retain(|cut| log.reads(cut.partition.topic()));
                let cuts = cuts.into_iter().map(|cut| Cut::new(cut.partition, cut.offset)).collect();
                Ok(S::start_after(Handover { cuts, topic_ids, landmarks, ..Handover::default() }))
            }
            own => own_start::<S>(own),
        };
        let source = if hands_back { self.0.clone().handing_back() } else { self.0.clone() };
        Link::new(source, start, |switch| ready(Ok(Told::Positions(Box::new(S::positions(&switch))))))
    }

    fn has_own_start(&self) -> bool {
        self.0.has_own_start()
    }

    fn sequel(&self) -> Option<Sequel> {
        Some(Sequel::of(&self.0))
    }

    fn positions(&self, stored: &StoredSource, run: SourceContext<Records>) -> Result<Handover> {
        Ok(S::positions(&SourceSwitchContext::at(stored, run)?))
    }
}
