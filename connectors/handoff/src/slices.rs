//! What a planner asks of a live source, to divide it among machines. Questions block.

use std::collections::BTreeMap;
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::{Handover, Landmark, Landmarks, LiveSource};

type Offsets = BTreeMap<TopicPartition, i64>;

/// The source's topics at one moment.
#[derive(Debug, Default)]
pub struct View {
    /// Each topic's id, or 0 where it has none.
    pub topic_ids: BTreeMap<String, u128>,
    /// The offsets that each partition holds.
    pub logs: BTreeMap<TopicPartition, Range<i64>>,
    /// Where each log's first open transaction begins, or else its end.
    pub stable_ends: Offsets,
}

/// Where a live source begins and ends in one partition.
#[derive(Debug)]
pub struct FirstPosition {
    /// The partition.
    pub partition: TopicPartition,
    /// The first offset.
    pub offset: i64,
    /// The offset before which it ends, if that is known.
    pub stop: Option<i64>,
    /// The last record before the first offset, if one is near.
    pub landmark: Option<Landmark>,
}

/// A live source that can be read in ranges of offsets, each by itself.
pub trait SlicedSource: LiveSource {
    /// Its topics as they are now.
    fn view(&self) -> Result<View>;

    /// Refuses a log in which `next` no longer means what it did.
    fn check_position(&self, view: &View, partition: &TopicPartition, topic_id: u128, next: i64) -> Result<()>;

    /// Where a run would begin, with the checks of a switch if `history` comes first. Also the topics' ids.
    fn first_positions(
        &self,
        history: Option<Handover>,
        schema: &RecordSchema,
    ) -> Result<(Vec<FirstPosition>, BTreeMap<String, u128>)>;

    /// Its stop in words, if it has one.
    fn stop_rule(&self) -> Option<String>;

    /// Partitions whose stop is not yet known are left out.
    fn stops(&self, view: &View) -> Result<Offsets>;

    /// Ends with `spans`. With `topic_ids` it also begins with them, and no history comes first.
    fn sliced(&self, spans: &BTreeMap<TopicPartition, Range<i64>>, topic_ids: Option<BTreeMap<String, u128>>) -> Self;

    /// The last committed record before each position, where one is near.
    fn landmarks_before(&self, _positions: &Offsets, _: &View) -> Result<Landmarks> {
        Ok(Landmarks::new())
    }

    /// Refuses a log that should still have one of these records, and does not.
    fn check_landmarks(&self, _: &Landmarks) -> Result<()> {
        Ok(())
    }

    /// All before these positions is safely out, so it may say so to others.
    fn commit_positions(&self, _: &Offsets) -> Result<()> {
        Ok(())
    }
}
