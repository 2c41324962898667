//! Decides which service leads. Safety does not rest on it, since the store fences; it only keeps two from taking turns.

use std::time::{Duration, Instant};

use hybrid_source::{Checkpoint, CheckpointStore, Error, Result, Versioned};
use hybrid_source_state::CheckpointWriter;
use serde::{Deserialize, Serialize};

pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A standby times this on its own clock, so the machines' need not agree.
const LASTS: Duration = Duration::from_secs(10);
const SECTION: &str = "holder";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// The id of the leader's home. It is empty once the leader has left.
    pub(crate) home: String,
    pub(crate) settings: Vec<String>,
}

impl Versioned for Holder {
    const KIND: &'static str = "service-lease";
}

pub(crate) struct Lease {
    writer: CheckpointWriter,
    holder: Holder,
}

/// Watches another service's lease.
#[derive(Default)]
pub(crate) struct Standby {
    /// The number of its last renewal, and when that was first seen.
    seen: Option<(u64, Instant)>,
    /// Whether it has been renewed while this one watched.
    pub(crate) has_seen_a_leader: bool,
}

impl Standby {
    /// Takes the lease if it is free, has run out, or was this home's, which only one service can use at a time.
    pub(crate) async fn try_to_lead(&mut self, place: &CheckpointStore, own: &Holder) -> Result<Option<Lease>> {
        let (number, last) = place.latest().await?.unwrap_or_default();
        let holder = last.get::<Holder>(SECTION)?.unwrap_or_default();
        let is_taken = !holder.home.is_empty() && holder.home != own.home;
        if self.seen.is_none_or(|(seen, _)| seen != number) {
            self.has_seen_a_leader = self.seen.is_some();
            self.seen = Some((number, Instant::now()));
        }
        let lacking = holder.settings.iter().find(|setting| !own.settings.contains(setting));
        if let Some(setting) = lacking.filter(|_| is_taken && self.has_seen_a_leader) {
            return Err(Error::config(format!(
                "the leader has {setting}, and its jobs could fail in a standby that has not"
            ))
            .with_help("give both the same --files, --checkpoints, --secrets and --clusters"));
        }
        if is_taken && self.seen.is_some_and(|(_, since)| since.elapsed() < LASTS) {
            return Ok(None);
        }
        let (writer, _) = place.claim(None, |_| Ok::<(), Error>(())).await?;
        let mut lease = Lease { writer, holder: own.clone() };
        lease.renew().await.map(|()| Some(lease))
    }
}

impl Lease {
    pub(crate) async fn renew(&mut self) -> Result<()> {
        let mut checkpoint = Checkpoint::default();
        checkpoint.set(SECTION, &self.holder)?;
        Ok(self.writer.save(&checkpoint).await.map(drop)?)
    }

    /// Lets a standby take over at once.
    pub(crate) async fn give_up(mut self) -> Result<()> {
        self.holder.home.clear();
        self.renew().await
    }
}
