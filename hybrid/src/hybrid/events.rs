//! What the chain's enumerator and readers tell each other. Every message carries the switch
//! count, and one from an earlier turn is dropped.

use serde::{Deserialize, Serialize};

use super::HybridSourceSplit;
use crate::{Result, SourceEvent, Versioned};

/// Tells a reader which source to read. A repeat changes nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct SwitchSourceEvent {
    /// How many switches there have been. It differs from the index once a chain has handed back.
    pub(super) switch_count: u64,
    /// The source's place in the chain.
    pub(super) source_index: usize,
}

impl Versioned for SwitchSourceEvent {
    const KIND: &'static str = "hybrid-switch";
}

/// Says that a reader has stopped reading the current source.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct SourceReaderFinishedEvent {
    /// The turn that has ended.
    pub(super) switch_count: u64,
    /// A copy of the splits it finished and, if it was halted, of those it had not.
    pub(super) splits: Vec<HybridSourceSplit>,
    /// Whether it gave a record in that turn.
    pub(super) has_given: bool,
}

impl Versioned for SourceReaderFinishedEvent {
    const KIND: &'static str = "hybrid-reader-finished";
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Signal {
    /// An event of the wrapped source, in either direction.
    Wrapped(SourceEvent),
    SplitRequest,
    NoMoreSplits,
    /// The error's message and help.
    PositionLost(String, Option<String>),
    /// Stop reading, and keep the splits where they are.
    Halt,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stamped(u64, Signal);

impl Versioned for Stamped {
    const KIND: &'static str = "hybrid-signal";
}

impl Signal {
    pub(super) fn stamp(self, switch_count: u64) -> Result<SourceEvent> {
        SourceEvent::new(&Stamped(switch_count, self))
    }

    /// The signal in `event`, unless it is stale.
    pub(super) fn of(event: &SourceEvent, switch_count: u64) -> Result<Option<Self>> {
        Ok(event.get()?.and_then(|Stamped(count, signal)| (count == switch_count).then_some(signal)))
    }
}
