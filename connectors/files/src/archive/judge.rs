//! The rules for holes in one partition. The first doubt is the cut, if Kafka can give the rest.

use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Gap, Isolation, LiveLog, Next, beyond_the_log};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::Archive;
use super::catalog::Segment;

const MOST_NAMED: u64 = 10;

pub(super) struct Judge {
    pub(super) archive: Arc<Archive>,
    pub(super) partition: TopicPartition,
    pub(super) unbroken: bool,
    schema: RecordSchema,
    /// What Kafka held when last asked. With no Kafka source, it starts above every offset.
    log: Range<i64>,
    skipped_inside: u64,
    /// Whether a setting has let a possible loss or repeat pass.
    pub(super) accepted_risk: bool,
    /// How often `sparse` has let something pass, and how many offsets in all.
    excused: (u64, u64),
}

/// Kafka takes over at this offset, for this reason.
pub(super) type EarlyCut = Option<(i64, String)>;

impl Judge {
    /// `reach` is the highest archived offset and its file. An early cut would hide that Kafka lacks it.
    pub(super) fn new(
        archive: Arc<Archive>,
        partition: TopicPartition,
        unbroken: bool,
        schema: &RecordSchema,
        reach: Option<(i64, String)>,
    ) -> Result<Self> {
        let mut log = i64::MAX..i64::MAX;
        if let Some((live, (offset, file))) = archive.live_for(&partition).zip(reach) {
            match live.bounds(&partition)? {
                Some(found) if offset < found.end => log = found,
                found => return Err(beyond_the_log(&partition, offset, Some(&file), found.as_ref())),
            }
        }
        Ok(Self {
            archive,
            partition,
            unbroken,
            schema: schema.with_ignored().unwrap_or_else(|| schema.clone()),
            log,
            skipped_inside: 0,
            accepted_risk: false,
            excused: (0, 0),
        })
    }

    /// The offset that this file must end before, if history was cut without a look at it.
    pub(super) fn assumed_end(&self, segment: &Segment) -> Option<i64> {
        let end = self.archive.window.as_ref()?.assumed_ends.get(&self.partition)?;
        (segment.last.is_none() && segment.key() < end.oldest_seen).then_some(end.offset)
    }

    pub(super) fn past_assumed_end(&self, end: i64, file: &str) -> Error {
        Error::handoff(format!(
            "{} would lose its offsets from {end} on: the newest files end there, but the older {file} goes further",
            self.partition
        ))
        .with_help("use `hybrid run`, which reads on in the older file; or add the Kafka source, and start a new query")
    }

    fn live(&self) -> Option<&dyn LiveLog> {
        self.archive.live_for(&self.partition)
    }

    pub(super) fn has_live(&self) -> bool {
        self.live().is_some()
    }

    fn refresh(&mut self) -> Result<()> {
        if let Some(log) = self.live().map(|live| live.bounds(&self.partition)).transpose()?.flatten() {
            self.log = log;
        }
        Ok(())
    }

    fn may_be_compacted(&self) -> Result<bool> {
        self.live().map_or(Ok(false), |live| live.may_be_compacted(self.partition.topic()))
    }

    /// Whether Kafka has every record from `offset` on.
    pub(super) fn can_supply(&mut self, offset: i64) -> Result<bool> {
        if self.log.start <= offset {
            self.refresh()?;
        }
        Ok(self.log.start <= offset && !self.may_be_compacted()?)
    }

    /// Why Kafka cannot, for a refusal.
    pub(super) fn why_not(&self, offset: i64) -> String {
        match self.has_live() {
            false => "no Kafka source follows to fill in".into(),
            true if offset < self.log.start => format!("Kafka's log starts at {}", self.log.start),
            true => "the topic may be compacted, so Kafka cannot fill in".into(),
        }
    }

    /// Kafka's first committed record among `offsets`, or an open transaction that may hold one.
    pub(super) fn first_in(&mut self, offsets: &Range<i64>) -> Result<Option<Next>> {
        loop {
            let from = offsets.start.max(self.log.start);
            let Some(live) = self.live().filter(|_| from < offsets.end) else { return Ok(None) };
            match live.next(&self.partition, from, Isolation::Committed, &self.schema) {
                Ok(next) => return Ok(Some(next).filter(|next| next.offset() < offsets.end)),
                Err(error) => {
                    self.refresh()?;
                    if self.log.start <= from {
                        return Err(error);
                    }
                }
            }
        }
    }

    /// The archive begins at `first`, and no start was asked for.
    pub(super) fn beginning(&mut self, first: i64, file: &str) -> Result<EarlyCut> {
        let Some(earlier) = self.first_in(&(0..first))? else { return Ok(None) };
        self.doubt(self.log.start, earlier.offset().max(self.log.start)..first, &format!("before {file}"))
    }

    /// The oldest files were there when the job began, and have gone unread.
    pub(super) fn deleted(&mut self, offsets: Range<i64>) -> Result<()> {
        if self.can_supply(offsets.start)? {
            return Ok(());
        }
        let reason = format!("their files were deleted after the job began, and {}", self.why_not(offsets.start));
        self.gap(offsets, reason, Gap::RESTORE)
    }

    /// A hole that the archiver may not have meant.
    pub(super) fn hole(&mut self, hole: Range<i64>, place: &dyn Fn() -> String) -> Result<EarlyCut> {
        let found = self.first_in(&hole)?;
        let known_from =
            if self.may_be_compacted()? { found.as_ref().map_or(hole.end, Next::offset) } else { self.log.start };
        let unknowable = hole.start..known_from.min(hole.end);
        if !unknowable.is_empty() && self.archive.sparse {
            self.excuse(&unknowable, unknowable.end.abs_diff(unknowable.start), place);
        } else if !unknowable.is_empty() {
            let reason = format!("they are missing {}, and {}", place(), self.why_not(hole.start));
            self.gap(unknowable, reason, Gap::RESTORE_OR_SPARSE)?;
        }
        let from = hole.start.max(self.log.start);
        found.map_or(Ok(None), |found| self.doubt(from, found.offset().max(from)..hole.end, &place()))
    }

    /// Kafka has something in `missing` that the archive lacks.
    fn doubt(&mut self, cut: i64, missing: Range<i64>, place: &str) -> Result<EarlyCut> {
        if !self.may_be_compacted()? {
            return Ok(Some((cut, format!("the archive lacks offset {} {place}", missing.start))));
        }
        let reason = format!("they are missing {place}; Kafka has offset {}, but {}", missing.start, self.why_not(cut));
        self.gap(missing, reason, Gap::RESTORE).map(|()| None)
    }

    pub(super) fn gap(&mut self, offsets: Range<i64>, reason: String, mend: &'static str) -> Result<()> {
        self.archive
            .handoff
            .pass(vec![Gap::new(&self.partition, offsets, reason, mend)])
            .map(|()| self.accepted_risk = true)
    }

    pub(super) fn overlap(&mut self, reason: &str, other_way: &str) -> Result<()> {
        self.archive.handoff.pass_overlap(&self.partition, reason, other_way).map(|()| self.accepted_risk = true)
    }

    pub(super) fn skip_inside(&mut self, hole: &Range<i64>) {
        self.skipped_inside += hole.end.abs_diff(hole.start);
    }

    /// `sparse` lets `count` of `offsets` pass as holes.
    pub(super) fn excuse(&mut self, offsets: &Range<i64>, count: u64, place: &dyn Fn() -> String) {
        (self.excused, self.accepted_risk) = ((self.excused.0 + 1, self.excused.1 + count), true);
        let message = || {
            let (partition, last) = (&self.partition, offsets.end - 1);
            format!(
                "{partition}: took {count} of the offsets {}..={last} {} for holes, as `sparse` allows",
                offsets.start,
                place()
            )
        };
        if self.excused.0 <= MOST_NAMED { tracing::warn!("{}", message()) } else { tracing::debug!("{}", message()) }
    }

    pub(super) fn report(&self) {
        if self.excused.0 > MOST_NAMED {
            let (ranges, offsets) = self.excused;
            tracing::warn!(
                "{}: in all, `sparse` let {offsets} offsets in {ranges} ranges pass; debug logs name each",
                self.partition
            );
        }
        if self.skipped_inside > 0 {
            tracing::info!("{}: the archiver skipped {} offsets inside its files", self.partition, self.skipped_inside);
        }
    }
}
