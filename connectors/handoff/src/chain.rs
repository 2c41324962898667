//! The two sides of a handoff.

use std::sync::Arc;

use hybrid_source::{HybridSource, HybridSourceBuilder, Source, SourceSwitchContext};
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

/// A source that can tell a live one where to go on.
pub trait History: Source<Batch = Records> + Clone {
    /// The same source, told what follows it.
    fn leading_to(self, live: &impl LiveSource) -> Self;

    /// Adds `live` to a chain that ends with this source, which [leads to](Self::leading_to) it.
    fn hand_off<Before, Live: LiveSource>(
        &self,
        chain: HybridSourceBuilder<Self, Before>,
        live: Live,
    ) -> HybridSourceBuilder<Live>;
}

/// Reads `history`, and then `live` from where that ends.
pub fn join(history: impl History, live: impl LiveSource) -> HybridSource<Records> {
    if live.has_own_start() {
        warn_of_own_start(live.identity());
    }
    let history = history.leading_to(&live);
    history.hand_off(HybridSource::builder(history.clone()), live).build()
}

/// Says that a source will not begin where the one before it ends.
pub fn warn_of_own_start(source: impl std::fmt::Display) {
    tracing::warn!(
        "{source} has a `start`, so its handoff is not checked and may lose or repeat records; \
         remove `start` to go on from where the source before it ends"
    );
}
