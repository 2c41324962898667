//! What a log has at offsets that a fetch passed over. Every call blocks.
//!
//! Markers, aborted records and compaction leave holes. So does a batch whose first offset has become too low, which
//! no checksum covers. Where the fetcher's own answers do not show which it is, the batches around the hole are fetched
//! again, for their heads alone. librdkafka shows none.

mod survey;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use hybrid_source::Result;
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};
pub(crate) use survey::Survey;
use survey::{Heads, Log};

use crate::cluster::{Cluster, lock};
use crate::cursor::Hole;

/// What is kept from one look to the next.
#[derive(Default)]
pub(crate) struct Holes {
    surveys: Mutex<HashMap<TopicPartition, Survey>>,
}

impl Cluster {
    /// One fetch answers for all the holes that it reaches.
    pub(crate) fn look_into(&self, partition: &TopicPartition, hole: Range<i64>) -> Result<Hole> {
        let known = lock(&self.holes.surveys).get(partition).and_then(|survey| survey.explain(&hole));
        // Records may have been compacted or damaged since.
        if let Some(found) = known.filter(|found| !matches!(found, Hole::Records(_))) {
            return Ok(found);
        }
        let Some(survey) = Survey::around(&hole, &Leader(self, partition))? else { return Ok(Hole::Expired) };
        let found = survey.explain(&hole).ok_or_else(|| survey::silent(partition, hole.start));
        lock(&self.holes.surveys).insert(partition.clone(), survey);
        found
    }

    /// For when the log may have been cut back or mended.
    pub(crate) fn forget_holes(&self, partition: &TopicPartition) {
        lock(&self.holes.surveys).remove(partition);
    }

    pub(crate) fn find_aborted(
        &self,
        partition: &TopicPartition,
        mut offsets: Range<i64>,
        schema: &RecordSchema,
    ) -> Result<Option<Next>> {
        while let Some(aborted) = survey::first_aborted(&offsets, &Recent(Leader(self, partition)))? {
            let next = self.next(partition, aborted.start, Isolation::Uncommitted, schema)?;
            if matches!(next, Next::Record(offset, _) if offset < aborted.end) {
                return Ok(Some(next));
            }
            // Compaction has emptied that batch.
            offsets.start = aborted.end;
        }
        Ok(None)
    }
}

struct Leader<'a>(&'a Cluster, &'a TopicPartition);

impl Log for Leader<'_> {
    fn partition(&self) -> &TopicPartition {
        self.1
    }

    fn start(&self) -> Result<i64> {
        Ok(self.0.bounds(self.1)?.map_or(0, |log| log.start))
    }

    fn fetch(&self, from: i64, most_bytes: i32) -> Result<Option<Heads>> {
        let found = self.0.direct.fetch_page(self.1, from, Isolation::Committed, most_bytes)?;
        Ok(found.map(|found| Heads { heads: found.page.heads().cloned().collect(), end: found.high_watermark }))
    }
}

/// The log below any open transaction, as of a moment ago.
struct Recent<'a>(Leader<'a>);

impl Log for Recent<'_> {
    fn partition(&self) -> &TopicPartition {
        self.0.partition()
    }

    fn start(&self) -> Result<i64> {
        self.0.start()
    }

    fn fetch(&self, from: i64, most_bytes: i32) -> Result<Option<Heads>> {
        let Leader(cluster, partition) = self.0;
        match cluster.direct.recent_page(partition, from, Isolation::Committed, most_bytes)? {
            Some(found) => Ok(Some(Heads { heads: found.page.heads().cloned().collect(), end: found.end })),
            None if from < self.start()? => Ok(None),
            None => Ok(Some(Heads { heads: Vec::new(), end: from })),
        }
    }
}
