//! An archive as the history of a live source.

use std::future::ready;

use hybrid_source::{HybridSource, HybridSourceBuilder};
use hybrid_source_handoff::{History, LiveSource, join};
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
    fn leading_to(self, live: &impl LiveSource) -> Self {
        if live.has_own_start() { self } else { self.followed_by(live.log(), live.handoff()) }
    }

    fn hand_off<Before, Live: LiveSource>(
        &self,
        chain: HybridSourceBuilder<Self, Before>,
        live: Live,
    ) -> HybridSourceBuilder<Live> {
        if live.has_own_start() {
            return chain.followed_by(live).without_back();
        }
        let archive = self.clone();
        chain
            .then(live.handing_back(), move |switch| {
                let mut handover = archive.vouch_for(switch.previous_state().handover(switch.previous_splits()));
                handover.can_go_back = true;
                ready(Ok(Live::start_after(handover)))
            })
            .or_back(|switch| ready(Ok(ArchiveStart::returning(Live::positions(&switch)))))
    }
}
