//! An archive as the history of a live source.

use hybrid_source::{HybridSource, Result, SourceSwitchContext};
use hybrid_source_handoff::{History, HistoryEnd, LiveSource, Resumption, Sequel, join};
use hybrid_source_records::Records;

use super::{ArchiveSource, ArchiveStart};

impl ArchiveSource {
    /// Reads the archive up to its cut, and then `live`. Whenever Kafka has expired the next
    /// offset, the job returns to the archive, catches up, and switches again.
    /// If `live` was given a start, it begins there instead, unchecked and with a warning.
    pub fn then_kafka(self, live: impl LiveSource) -> HybridSource<Records> {
        join(self, live)
    }
}

impl History for ArchiveSource {
    fn leading_to(self, live: &Sequel) -> Self {
        if live.has_own_start { self } else { self.followed_by(live.log.clone(), &live.handoff) }
    }

    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd> {
        let mut handover = self.vouch_for(switch.previous_state().handover(switch.previous_splits()));
        handover.can_go_back = true;
        Ok(HistoryEnd::Offsets(Box::new(handover)))
    }

    fn resumption(&self) -> Option<Resumption<ArchiveStart>> {
        Some(Resumption { after: ArchiveStart::after, again: ArchiveStart::returning })
    }

    fn has_own_start(&self) -> bool {
        self.0.start.is_some()
    }
}
