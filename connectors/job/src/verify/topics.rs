//! Finds the source's record that each one in a Kafka sink must be equal to.

use std::collections::HashMap;
use std::ops::Range;

use hybrid_source::Result;
use hybrid_source_kafka::{CopiedTopic, OriginCursor, Origins};
use hybrid_source_records::{Records, TopicPartition};

use super::entry::{Entry, Hasher, Kept, LaneId, NO_OFFSET, Side};
use super::plan::Plan;
use super::sides::stretches;
use super::tally::Tally;

pub(super) struct Topics<'a> {
    plan: &'a Plan,
    origins: &'a Origins,
    cursor: OriginCursor<'a>,
    tally: &'a mut Tally,
    /// The last of the source's offsets, for each lane and each of the target's partitions.
    highest: HashMap<(LaneId, LaneId), i64>,
    /// The lane of each source partition, and the offset below which that has expired.
    lanes: HashMap<&'a TopicPartition, (LaneId, i64)>,
}

/// Consecutive records of the target that are compared alike.
struct Span {
    /// With the offset below which the source has nothing any more. `None` where the job did not write them.
    lane: Option<(LaneId, i64)>,
    /// The source's offset of the first.
    source_offset: Option<i64>,
    /// The target's offset before which it ends.
    until: i64,
}

impl<'a> Topics<'a> {
    pub(super) fn new(plan: &'a Plan, origins: &'a Origins, tally: &'a mut Tally) -> Self {
        Self { plan, origins, cursor: origins.cursor(), tally, highest: HashMap::new(), lanes: HashMap::new() }
    }

    pub(super) fn add(&mut self, records: &Records, kept: Kept) -> Result<()> {
        let hasher = Hasher::of(records, kept);
        for (partition, rows) in stretches(records) {
            if let Some(topic) = self.plan.topics.iter().find(|topic| topic.name == partition.topic()) {
                self.add_rows(topic, &partition, records.offsets().values(), rows, &hasher)?;
            }
        }
        Ok(())
    }

    fn add_rows(
        &mut self,
        topic: &CopiedTopic,
        partition: &TopicPartition,
        offsets: &[i64],
        mut rows: Range<usize>,
        hasher: &Hasher<'_>,
    ) -> Result<()> {
        let (home, end) = (self.tally.home(partition), self.origins.end_of(partition, topic));
        while !rows.is_empty() {
            let (first, is_later) = (offsets[rows.start], offsets[rows.start] >= end);
            let span = self.span_at(topic, partition, first, end)?;
            let length = offsets[rows.clone()].partition_point(|offset| *offset < span.until);
            if is_later {
                self.tally.later.entry(home).or_insert(first);
            } else if span.lane.is_none() {
                self.tally.foreign.entry(home).or_insert(first);
            }
            if let Some((lane, start)) = span.lane {
                let position = |offset| span.source_offset.map_or(NO_OFFSET, |own| own + (offset - first));
                let entry = |row: usize| {
                    let (offset, parts) = (offsets[row], hasher.parts(row));
                    Entry {
                        lane,
                        position: position(offset),
                        side: Side::Sink,
                        is_later,
                        is_bare: false,
                        parts,
                        home,
                        offset,
                    }
                };
                if span.source_offset.is_some() && self.plan.is_ordered {
                    let before = self.highest.insert((lane, home), position(offsets[rows.start + length - 1]));
                    if before >= span.source_offset {
                        self.tally.disordered.entry(home).or_insert_with(|| entry(rows.start));
                    }
                }
                rows.clone().take(length).try_for_each(|row| self.tally.add_to_sink(entry(row), start))?;
            }
            rows.start += length;
        }
        Ok(())
    }

    /// `end` is that of the job's commits.
    fn span_at(&mut self, topic: &CopiedTopic, partition: &TopicPartition, offset: i64, end: i64) -> Result<Span> {
        let until = if offset < end { end } else { i64::MAX };
        if !topic.is_mapped {
            let lane = self.tally.lane(self.plan.lane_without_map(topic, partition.partition()));
            return Ok(Span { lane: Some((lane, 0)), source_offset: None, until });
        }
        if offset >= end {
            // They may be why compaction has removed earlier ones.
            let lane = self.origins.last_source(partition).map(|source| self.lane_of(source)).transpose()?;
            return Ok(Span { lane, source_offset: None, until });
        }
        Ok(match self.cursor.origin_of(partition, offset)? {
            Some(origin) => {
                Span { lane: Some(self.lane_of(origin.partition)?), source_offset: origin.offset, until: origin.until }
            }
            None => Span { lane: None, source_offset: None, until: offset + 1 },
        })
    }

    fn lane_of(&mut self, source: &'a TopicPartition) -> Result<(LaneId, i64)> {
        if let Some(known) = self.lanes.get(source) {
            return Ok(*known);
        }
        let lane = (self.tally.lane(self.plan.lane_of(source)?), self.plan.start_of(source));
        Ok(*self.lanes.entry(source).or_insert(lane))
    }
}
