//! Keeps a job from reading the files that it writes.

use std::sync::PoisonError;

use hybrid_source::{Address, Result};

use super::listing::is_data;
use super::{Entry, Store};

/// The file in a sink's folder that holds the id of its job. Readers skip it for its first character.
pub(crate) const OWNER: &str = "_hybrid_job";

pub(crate) fn owner_text(job: u128) -> String {
    format!("{job:032x}\n")
}

impl Store {
    /// Refuses an address that a listing would give as data.
    pub(crate) fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        *self.job.lock().unwrap_or_else(PoisonError::into_inner) = Some(job);
        let root = self.backend.address(&self.location);
        if self.only.is_none()
            && output.system == root.system
            && let Some(file) = output.path.strip_prefix(&root.path)
            && is_data(file)
            && self.is_selected(file)
        {
            return Err(Address::refusal(self.name(file)));
        }
        Ok(())
    }

    /// A link, or another name for a server, leads to the output by an address that looks different.
    /// The sink's mark is there before any of its files, so every listing is searched for it.
    pub(super) fn refuse_own_output(&self, entries: &[Entry], is_wanted: impl Fn(&Entry) -> bool) -> Result<()> {
        let Some(job) = *self.job.lock().unwrap_or_else(PoisonError::into_inner) else { return Ok(()) };
        let own_mark = owner_text(job);
        for mark in entries.iter().filter(|entry| entry.size == own_mark.len() as u64) {
            let Some(folder) = mark.path.strip_suffix(OWNER) else { continue };
            let is_read = entries.iter().any(|entry| entry.path.starts_with(folder) && is_wanted(entry));
            if is_read && self.object(mark)?.read(0..mark.size)? == own_mark {
                return Err(Address::refusal(self.name(folder)));
            }
        }
        Ok(())
    }
}
