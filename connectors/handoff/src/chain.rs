//! The two sides of a handoff.

use std::future::ready;
use std::sync::Arc;

use hybrid_source::{HybridSource, Result, Source, SourceSwitchContext};
use hybrid_source_records::{Records, ValueOptions};

use crate::{Handoff, Handover, LiveLog, TimeCut};

/// A source that can go on from where history ends.
pub trait LiveSource: Source<Batch = Records> + Clone {
    /// What history may ask about it.
    fn log(&self) -> Arc<dyn LiveLog>;

    /// The risks that the user accepts.
    fn handoff(&self) -> &Handoff;

    /// How its values are decoded, if it was told.
    fn value_options(&self) -> Option<&ValueOptions>;

    /// Whether the user gave it a start, which it takes in place of history's end.
    fn has_own_start(&self) -> bool;

    /// The start just after history. The source must pass it to [`check_switch`](crate::check_switch).
    fn start_after(history: Handover) -> Self::Start;

    /// The start after history that has no offsets.
    fn start_at(time: TimeCut) -> Self::Start;

    /// The same source, which reports an expired position as [lost](hybrid_source::Error::position_lost) even
    /// where the user accepts the gap, since history may have those records.
    fn handing_back(self) -> Self;

    /// Where it has got to, for history to go on from.
    fn positions(switch: &SourceSwitchContext<Self>) -> Handover;
}

/// What history is told of the live source that follows it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sequel {
    /// What it may ask about the log.
    pub log: Arc<dyn LiveLog>,
    /// The risks that the user accepts.
    pub handoff: Handoff,
    /// How the live source decodes values, if it was told.
    pub value_options: Option<ValueOptions>,
    /// The live source does not begin where history ends.
    pub has_own_start: bool,
}

impl Sequel {
    /// Describes `live`.
    pub fn of(live: &impl LiveSource) -> Self {
        Self {
            log: live.log(),
            handoff: live.handoff().clone(),
            value_options: live.value_options().cloned(),
            has_own_start: live.has_own_start(),
        }
    }
}

/// Where history has ended.
#[derive(Debug, Clone)]
pub enum HistoryEnd {
    /// At these offsets.
    Offsets(Box<Handover>),
    /// At a time, since it has no offsets.
    Time(TimeCut),
}

impl HistoryEnd {
    /// The start from which a live source goes on.
    pub fn into_start<Live: LiveSource>(self) -> Live::Start {
        match self {
            Self::Offsets(handover) => Live::start_after(*handover),
            Self::Time(time) => Live::start_at(time),
        }
    }
}

/// The starts of a history that can be read from any offsets.
pub struct Resumption<Start> {
    /// Just after an earlier source.
    pub after: fn(Handover) -> Start,
    /// At the positions of a live source that has lost some of them.
    pub again: fn(Handover) -> Start,
}

/// A source that can tell a live one where to go on.
pub trait History: Source<Batch = Records> + Clone {
    /// The same source, told what follows it.
    fn leading_to(self, _live: &Sequel) -> Self {
        self
    }

    /// Where it has ended, as [`Tally::handover`](crate::Tally::handover) tells. A history with a [resumption](Self::resumption) sets [`Handover::can_go_back`].
    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd>;

    /// With one, a live source hands back to it.
    fn resumption(&self) -> Option<Resumption<Self::Start>> {
        None
    }

    /// Whether the user gave it a start, which it takes in place of an earlier source's end.
    fn has_own_start(&self) -> bool {
        false
    }
}

/// Reads `history`, and then `live` from where that ends.
pub fn join<Live: LiveSource>(history: impl History, live: Live) -> HybridSource<Records> {
    let history = history.leading_to(&Sequel::of(&live));
    let (chain, resumption) = (HybridSource::builder(history.clone()), history.resumption());
    if live.has_own_start() {
        warn_of_own_start(live.identity());
        return chain.followed_by(live).build();
    }
    let switch = move |switch| ready(history.end(&switch).map(HistoryEnd::into_start::<Live>));
    match resumption {
        None => chain.then(live, switch).build(),
        Some(Resumption { again, .. }) => {
            let chain = chain.then(live.handing_back(), switch);
            chain.or_back(move |switch| ready(Ok(again(Live::positions(&switch))))).build()
        }
    }
}

/// Says that a source will not begin where the one before it ends.
pub fn warn_of_own_start(source: impl std::fmt::Display) {
    tracing::warn!(
        "{source} has a `start`, so its handoff is not checked and may lose or repeat records; \
         remove `start` to go on from where the source before it ends"
    );
}
