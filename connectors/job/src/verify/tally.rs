//! What one reading has seen of both sides.

use std::collections::HashMap;

use hybrid_source::Result;
use hybrid_source_records::TopicPartition;

use super::entry::{Entry, LaneId, NO_OFFSET, NULL, Side, TIME};
use super::sorter::Sorter;

/// How the records of one partition are paired.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rules {
    /// By how many came before. Both sides must then have them all, in one order.
    pub(super) is_counted: bool,
    /// Or else by the source's offsets, where they have any. The rest are paired by their contents.
    pub(super) has_offsets: bool,
    pub(super) is_source_compacted: bool,
    pub(super) is_sink_compacted: bool,
    /// The job read so many from history before any from Kafka.
    pub(super) bare_from: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Sums {
    pub(super) records: u64,
    contents: u64,
    times: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Lane {
    pub(super) partition: TopicPartition,
    pub(super) rules: Rules,
    pub(super) source: Sums,
    pub(super) sink: Sums,
    /// The source's lowest and highest.
    pub(super) offsets: Option<(i64, i64)>,
    /// How many of the source's records have no time, and the highest position among them.
    pub(super) timeless: (u64, Option<i64>),
    pub(super) bare: u64,
    /// The sink's records that the source no longer has.
    pub(super) expired: u64,
    pub(super) has_records_by_content: bool,
    /// Whether its entries are sorted in this reading.
    pub(super) is_searched: bool,
}

impl Lane {
    pub(super) fn agrees(&self) -> bool {
        self.source == self.sink
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) lanes: Vec<Lane>,
    ids: HashMap<TopicPartition, LaneId>,
    /// The partitions that entries are in on their own side.
    pub(super) homes: Vec<TopicPartition>,
    home_ids: HashMap<TopicPartition, LaneId>,
    /// In each of those, the first record that the job did not write, and the first that is out of order.
    pub(super) foreign: HashMap<LaneId, i64>,
    pub(super) disordered: HashMap<LaneId, Entry>,
    /// For each home, the sink's first record after the commit.
    pub(super) later: HashMap<LaneId, i64>,
    pub(super) has_sink_records_without_offsets: bool,
    /// A record with no time gets the present one in a topic, and stays without in a file.
    pub(super) sink_adds_times: bool,
    pub(super) sorter: Option<Sorter>,
}

impl Tally {
    pub(super) fn lane(&mut self, (partition, rules): (TopicPartition, Rules)) -> LaneId {
        *self.ids.entry(partition).or_insert_with_key(|partition| {
            self.lanes.push(Lane::new(partition.clone(), rules));
            self.lanes.len() as LaneId - 1
        })
    }

    pub(super) fn home(&mut self, partition: &TopicPartition) -> LaneId {
        *self.home_ids.entry(partition.clone()).or_insert_with(|| {
            self.homes.push(partition.clone());
            self.homes.len() as LaneId - 1
        })
    }

    /// The source has no records below the offset `start` any more.
    pub(super) fn add_to_sink(&mut self, entry: Entry, start: i64) -> Result<()> {
        if (0..start).contains(&entry.position) && !entry.is_later {
            self.lanes[entry.lane as usize].expired += 1;
            return Ok(());
        }
        self.add(entry)
    }

    /// `entry.position` is the record's offset in the source, if that is known.
    pub(super) fn add(&mut self, mut entry: Entry) -> Result<()> {
        let lane = &mut self.lanes[entry.lane as usize];
        let (has_offset, is_source) = (entry.position != NO_OFFSET, entry.side == Side::Source);
        let count = if is_source { lane.source.records } else { lane.sink.records };
        if lane.rules.is_counted {
            entry.is_bare |= is_source && !has_offset && count >= lane.rules.bare_from;
            entry.position = count as i64;
        } else if !(has_offset && lane.rules.has_offsets) {
            entry.position = Entry::position_by_content(entry.parts);
            lane.has_records_by_content |= !entry.is_later;
        }
        if !entry.is_later {
            lane.add(&entry, self.sink_adds_times);
        }
        let is_needed = !entry.is_later || lane.rules.is_source_compacted || lane.rules.is_sink_compacted;
        match &mut self.sorter {
            Some(sorter) if lane.is_searched && is_needed => {
                // Compaction goes by the order of a side's own records.
                let mut words = entry.to_words();
                words[8] = count;
                sorter.push(words)
            }
            _ => Ok(()),
        }
    }

    /// One that sorts the entries of partitions whose sums differ, if there are any. Only those that may be
    /// compacted count for nothing against `most`.
    pub(super) fn second_reading(&self, mut most: usize) -> Result<Option<Self>> {
        if self.lanes.iter().all(Lane::agrees) {
            return Ok(None);
        }
        let mut second = Self {
            ids: self.ids.clone(),
            homes: self.homes.clone(),
            home_ids: self.home_ids.clone(),
            sorter: Some(Sorter::new()?),
            ..Self::default()
        };
        for lane in &self.lanes {
            let may_be_whole =
                lane.rules.is_source_compacted || lane.rules.is_sink_compacted || lane.timeless.0 + lane.bare > 0;
            let is_searched = !lane.agrees() && (may_be_whole || most > 0);
            most -= usize::from(is_searched && !may_be_whole);
            second.lanes.push(Lane { is_searched, ..Lane::new(lane.partition.clone(), lane.rules) });
        }
        Ok(Some(second))
    }
}

impl Lane {
    fn new(partition: TopicPartition, rules: Rules) -> Self {
        let (source, sink, offsets, timeless, bare, expired, has_records_by_content, is_searched) = Default::default();
        Self { partition, rules, source, sink, offsets, timeless, bare, expired, has_records_by_content, is_searched }
    }

    /// The source is read first. Where its records with no time are the first ones, the sink's sums leave out
    /// the same times. Otherwise they differ, and the second reading decides.
    fn add(&mut self, entry: &Entry, sink_adds_times: bool) {
        let (content, mut time) = entry.sums();
        let sums = if entry.side == Side::Source {
            if entry.parts[TIME] == NULL && sink_adds_times {
                (time, self.timeless) = (0, (self.timeless.0 + 1, self.timeless.1.max(Some(entry.position))));
            }
            if entry.offset != NO_OFFSET {
                let (lowest, highest) = self.offsets.unwrap_or((entry.offset, entry.offset));
                self.offsets = Some((lowest.min(entry.offset), highest.max(entry.offset)));
            }
            self.bare += u64::from(entry.is_bare);
            &mut self.source
        } else {
            if Some(entry.position) <= self.timeless.1 {
                time = 0;
            }
            &mut self.sink
        };
        sums.records += 1;
        (sums.contents, sums.times) = (sums.contents.wrapping_add(content), sums.times.wrapping_add(time));
    }
}
