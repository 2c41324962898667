use std::ops::Range;

use arrow::array::Array;
use hybrid_source::{Backlog, Error, Outlook, Result, Split, SplitId, Unread, Versioned};
use hybrid_source_handoff::judge::EarlyCut;
use hybrid_source_handoff::{Cut, as_time};
use hybrid_source_records::fingerprint::Fingerprint;
use hybrid_source_records::{Records, TopicPartition};
use serde::{Deserialize, Serialize};

use super::catalog::Catalog;

/// A partition, or the partitions that share files, and the offset reached in each. It names no
/// files: those are planned again from each listing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ArchiveSplit {
    pub(super) cursors: Vec<Cursor>,
    /// Stored bytes that are still to read.
    pub(super) bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// Where Kafka would take over if the archive ended here.
    pub(super) cut: Cut,
    /// Until then, the cut's offset means nothing, and history starts wherever the archive does.
    pub(super) is_started: bool,
    pub(super) is_done: bool,
    /// Files named for a lower offset have been read to their end.
    pub(super) floor: Option<i64>,
    /// The highest offset that the first listing showed.
    pub(super) reach: i64,
    /// The oldest file that it showed: the lowest offset that this may hold, and the one in its name.
    pub(super) oldest: (i64, i64),
    /// The event time of the last record.
    pub(super) time: Option<i64>,
    /// What the next source has of this partition. It is asked for once the cursor is done.
    #[serde(skip)]
    pub(super) sequel: Option<Unread>,
}

impl ArchiveSplit {
    /// How far each of its partitions has been read. For a finished split, these are the cuts.
    pub fn cuts(&self) -> impl Iterator<Item = &Cut> {
        self.cursors.iter().map(|cursor| &cursor.cut)
    }

    pub(super) fn unbroken_offsets(&self) -> impl Iterator<Item = (TopicPartition, Range<i64>)> {
        self.cuts().filter_map(|cut| Some((cut.partition.clone(), cut.unbroken_offsets()?)))
    }

    fn slowest(&self) -> Unread {
        let ahead =
            |cursor: &Cursor| cursor.time.map_or(Unread::Unknown, Unread::From).max(cursor.sequel.unwrap_or_default());
        self.cursors.iter().map(ahead).min().unwrap_or(Unread::Nothing)
    }

    /// The time that its slowest partition has reached.
    pub(super) fn time(&self) -> i64 {
        as_time(self.slowest())
    }
}

impl Versioned for ArchiveSplit {
    const KIND: &'static str = "archive-split";
}

impl Split for ArchiveSplit {
    fn id(&self) -> SplitId {
        self.cuts().next().map(|cut| cut.partition.to_string()).unwrap_or_default().into()
    }

    fn backlog(&self) -> Backlog {
        Backlog::of_bytes(self.bytes)
    }

    fn is_behind(&self) -> bool {
        true
    }

    fn outlook(&self) -> Outlook {
        let outlook = Outlook::new(Unread::Unknown, self.slowest());
        if self.cursors.len() > 1 { outlook.held_to(self.time()) } else { outlook }
    }
}

/// Where a partition's reading ends, exclusive.
#[derive(Debug, Clone, Copy)]
pub(super) struct Until {
    pub(super) offset: i64,
    pub(super) time: Option<i64>,
}

impl Cursor {
    /// The catalog must have files of the cut's partition.
    pub(super) fn new(cut: Cut, is_started: bool, catalog: &Catalog) -> Self {
        let log = &catalog.logs[&cut.partition];
        Self {
            cut: Cut { doubt: None, ..cut },
            is_started,
            is_done: false,
            floor: None,
            reach: log.reach().map_or(0, |segment| segment.last.unwrap_or(segment.key())),
            oldest: log.segments.first().map_or((0, 0), |segment| (segment.first.unwrap_or(0), segment.key())),
            time: None,
            sequel: None,
        }
    }

    /// The rows from the start time on and before the stop time. They end early only at the stop.
    pub(super) fn clip(&mut self, records: &Records, rows: Range<usize>, until: Until) -> Result<Range<usize>> {
        let times = records.timestamps();
        let first_from = |time: i64, rows: Range<usize>| match rows
            .clone()
            .find(|&row| times.is_valid(row) && times.value(row) >= time)
        {
            None if times.null_count() == times.len() && records.values().null_count() < times.len() => {
                Err(Error::config(format!(
                    "a start or stop by time needs timestamps, and the files of {} have none",
                    self.cut.partition
                ))
                .with_help("name a field in value.timestamp_field, or give offsets"))
            }
            found => Ok(found.unwrap_or(rows.end)),
        };
        let start = self.cut.bounds.seeking.map_or(Ok(rows.start), |time| first_from(time, rows.clone()))?;
        let has_kafkas_offset = self.cut.bounds.returned_from.and(self.cut.bounds.stop).is_some();
        let stop_time = until.time.filter(|_| !has_kafkas_offset || times.null_count() < times.len());
        let end = stop_time.map_or(Ok(rows.end), |time| first_from(time, rows.clone()))?;
        self.cut.bounds.seeking = self.cut.bounds.seeking.filter(|_| start == rows.end);
        Ok(start.min(end)..end)
    }

    /// `last` is the offset of the batch's last record, if that is known.
    pub(super) fn delivered(&mut self, records: &Records, last: Option<i64>, file: String) {
        self.cut.given.records += records.len() as u64;
        self.cut.given.file = Some(file);
        self.time = records.last_event_time().or(self.time);
        self.cut.given.last =
            last.zip(records.len().checked_sub(1)).map(|(offset, row)| (offset, Fingerprint::of(records, row)));
    }

    pub(super) fn move_to(&mut self, offset: i64) {
        (self.cut.offset, self.cut.bounds.within, self.is_started) = (offset, None, true);
    }

    /// After a return, the stop time is Kafka's, so Kafka has nothing more to give either.
    pub(super) fn end_at_stop_time(&mut self) {
        self.is_done = true;
        self.cut.bounds.stop = self.cut.bounds.returned_from.map(|_| self.cut.offset);
    }

    pub(super) fn cut_early(&mut self, EarlyCut { offset, reason }: EarlyCut) {
        self.move_to(offset);
        (self.cut.doubt, self.is_done) = (Some(reason), true);
    }
}
