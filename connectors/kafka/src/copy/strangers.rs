//! Finds records in the target that lie among the job's, and are not in its ledger.
//!
//! Another producer wrote them, or a run whose checkpoint was given up. A group must not be put past them unawares.

use std::collections::HashMap;
use std::ops::Range;

use hybrid_source::Result;

use super::KafkaCopy;
use crate::cluster::{Logs, Offsets};
use crate::ledger::run::{Lane, Run};

/// The offsets between the runs of each of the target's partitions.
#[derive(Default)]
pub(super) struct Gaps(HashMap<Lane, (i64, Vec<Range<i64>>)>);

impl Gaps {
    /// `is_partial` says that the job's own records may come before its first run.
    pub(super) fn add(&mut self, run: Run, is_partial: bool) {
        let (end, gaps) = self.0.entry(run.target).or_default();
        // One offset after a run is the marker of its transaction.
        let is_gap = if *end == 0 { run.target_offset > 0 && !is_partial } else { run.target_offset > *end + 1 };
        if is_gap {
            gaps.push(*end..run.target_offset);
        }
        *end = run.target_end();
    }

    /// The first such record of each partition. Most gaps hold what a crash has aborted, which only a read shows.
    pub(super) fn first_strangers(self, copy: &KafkaCopy, logs: &Logs) -> Result<Offsets> {
        let mut open = HashMap::new();
        for (lane, (_, mut gaps)) in self.0 {
            let partition = copy.target_partition(lane)?;
            let Some(log) = logs.get(&partition) else { continue };
            gaps.iter_mut().for_each(|gap| *gap = gap.start.max(log.start)..gap.end.min(log.end));
            gaps.retain(|gap| !gap.is_empty());
            gaps.reverse();
            open.insert(partition, gaps);
        }
        let mut found = Offsets::new();
        loop {
            let round = Logs::from_iter(open.iter_mut().filter_map(|(own, gaps)| Some((own.clone(), gaps.pop()?))));
            if round.is_empty() {
                return Ok(found);
            }
            let starts = round.iter().map(|(partition, gap)| (partition.clone(), gap.start)).collect();
            for (partition, offset) in copy.settings.cluster.next_records(starts)? {
                if round[&partition].contains(&offset) {
                    open.remove(&partition);
                    found.insert(partition, offset);
                }
            }
        }
    }
}
