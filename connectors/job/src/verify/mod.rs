//! Compares a job's sink with its sources, up to its last commit.
//!
//! Each side is read by itself, and each record becomes an [entry](entry::Entry): hashes of its parts, and a position
//! that its counterpart must have too.
//!
//! 1. The first reading only adds up each partition's entries. Where the sums agree, the partition is the same.
//! 2. Any other partition is read again. Its entries are sorted on disk and [paired](pairing), which finds the records
//!    that differ, and those that compaction has rightly removed.

mod entry;
mod pairing;
mod plan;
mod report;
mod sides;
mod sorter;
mod tally;
mod topics;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hybrid_source::{Error, Result, Source};
use hybrid_source_records::Records;
use hybrid_source_records::blocking::{block_on, unblock};
use plan::Plan;
pub use report::{Difference, VerifiedPartition, VerifyReport};
use sides::Reading;
use tally::Tally;
use tracing::Instrument;

use crate::committed::Committed;
use crate::run::Transform;
use crate::{Job, JobSink};

/// Of partitions that differ, so many are read again to find where.
const MOST_SEARCHED: usize = 20;

/// Tells the reading thread that nobody waits for it any more.
struct Abandon(Arc<AtomicBool>);

impl Drop for Abandon {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Job {
    /// Compares the sink with history and the log, record by record, up to the job's last commit. It writes nothing,
    /// and fences no run. Differences are in the report, and no error.
    pub async fn verify(&self) -> Result<VerifyReport> {
        self.verify_changed(None).await
    }

    /// The same for a job that runs with a transform.
    pub async fn verify_changed(&self, transform: Option<Transform<Records>>) -> Result<VerifyReport> {
        let (Some(sink), Some(store)) = (self.sink(), self.checkpoints().cloned()) else {
            return Err(Error::config("only a job with a [sink] and a [checkpoint] can be verified"));
        };
        self.refuse_relative_times(&["start"], "verify")?;
        let (recipe, sources, identity) = (self.recipe.clone(), self.sources.clone(), self.source.identity());
        let (abandon, name) = (Abandon(Arc::default()), self.name().to_owned());
        let is_abandoned = abandon.0.clone();
        let verify = move || {
            let plan = Committed::with(&store, &sink, |committed| {
                committed.require_source(&identity)?;
                Plan::new(&recipe, &sources, committed, transform.is_some())
            })?;
            let reading = Reading { sink: &sink, transform: transform.as_deref(), is_abandoned: &is_abandoned };
            let mut tally = Tally::default();
            reading.both_sides(&plan, &mut tally)?;
            // A run saves before it commits, so with no newer checkpoint, all that the sink has is accounted for.
            let is_at_rest =
                !plan.committed.has_one_in_doubt && block_on(store.numbers())??.last() == Some(&plan.committed.number);
            plan.require_bounds(&tally, is_at_rest)?;
            let mut second = tally.second_reading(MOST_SEARCHED)?;
            if let Some(second) = &mut second {
                tracing::info!("some partitions differ or were compacted, so both sides are read again");
                reading.both_sides(&plan, second)?;
            }
            let findings = second.map(pairing::pair).transpose()?.unwrap_or_default();
            // Only the index still knows of records that the source has expired.
            let damaged = match &sink {
                JobSink::Files(sink) if plan.starts.is_some() => sink.damaged_files(|own| plan.start_of(own))?,
                _ => Vec::new(),
            };
            Ok(VerifyReport::new(name, &plan, tally, findings, &damaged, is_at_rest))
        };
        unblock(verify).instrument(self.span()).await
    }
}
