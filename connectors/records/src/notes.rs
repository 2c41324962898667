//! What a run has left out, so that none of it is silent.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::fault::Tally;

const MOST_NAMED: usize = 1000;

/// A run's counts of bad records, and the warnings that it has given.
#[derive(Debug, Default)]
pub struct Notes {
    skipped: AtomicU64,
    said: Mutex<BTreeSet<String>>,
    /// Apart, since good history says nothing of how the topic is encoded.
    tallies: [Mutex<Tally>; 3],
}

/// Where records were read.
#[derive(Debug, Clone, Copy)]
pub enum Origin {
    /// In history.
    Files,
    /// In the live log.
    Messages,
    /// The scan of an archive for its offsets.
    Positions,
}

impl Notes {
    /// The good and bad records from there.
    pub fn tally(&self, origin: Origin) -> MutexGuard<'_, Tally> {
        self.tallies[origin as usize].lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn skip(&self, place: &str, reason: &str) {
        match self.skipped.fetch_add(1, Ordering::Relaxed) {
            count if count < MOST_NAMED as u64 => tracing::warn!("skipped {place}: {reason}"),
            count if count == MOST_NAMED as u64 => {
                tracing::warn!("skipped over {MOST_NAMED} records; the rest are counted, and named at debug level");
            }
            _ => tracing::debug!("skipped {place}: {reason}"),
        }
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skipped.load(Ordering::Relaxed)
    }

    /// True the first time that `subject` comes up.
    pub fn is_new(&self, subject: &str) -> bool {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        !said.contains(subject) && said.len() < MOST_NAMED && said.insert(subject.to_owned())
    }
}
