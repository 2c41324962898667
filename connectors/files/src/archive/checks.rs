//! Brings what a reader finds in one partition before the judge.

use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::judge::{EarlyCut, Finding, Judge, Place, Terms};
use hybrid_source_handoff::{Gap, Inquiry, Next, beyond_the_log};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::Archive;
use super::catalog::{Catalog, Segment};

/// How far ahead of the reader the log is searched for an aborted record.
const SEARCH_AHEAD: i64 = 1_000_000;

pub(super) struct Checks {
    pub(super) archive: Arc<Archive>,
    pub(super) partition: TopicPartition,
    pub(super) unbroken: bool,
    pub(super) inquiry: Inquiry,
    others_begin_at_zero: bool,
    /// A setting has let something pass that is not the judge's to rule on.
    has_accepted_risk: bool,
    /// A hole has been seen or declared. Without one there was no transaction, which leaves a marker.
    pub(super) may_have_transactions: bool,
    /// Where the search of the log for an aborted record goes on, once the reader has begun.
    searched_to: Option<i64>,
    /// The archive has nothing from here on, as far as its names tell.
    end: i64,
}

impl Checks {
    /// `reach` is the highest archived offset and its file. An early cut would hide that Kafka lacks it.
    pub(super) fn new(
        archive: Arc<Archive>,
        catalog: &Catalog,
        partition: TopicPartition,
        schema: &RecordSchema,
        reach: Option<(i64, String)>,
    ) -> Result<Self> {
        let mut log = None;
        if let Some(live) = archive.live.as_ref().filter(|live| live.reads(partition.topic())) {
            log = match (live.bounds(&partition)?, reach) {
                (found, Some((offset, file))) if found.as_ref().is_none_or(|found| found.end <= offset) => {
                    return Err(beyond_the_log(&partition, offset, Some(&file), found.as_ref()));
                }
                (found, _) => found.map(|found| (live.clone(), found)),
            };
        }
        let own = catalog.logs.get(&partition);
        let terms = Terms {
            policy: archive.handoff.clone(),
            is_sparse: archive.sparse,
            is_unordered: archive.unordered,
            can_cut_early: true,
        };
        Ok(Self {
            unbroken: own.is_some_and(|own| own.unbroken),
            inquiry: Inquiry::new(partition.clone(), terms, log, schema)?,
            others_begin_at_zero: archive.start.is_none() && catalog.begun_at_zero.contains(partition.topic()),
            has_accepted_risk: false,
            may_have_transactions: archive.sparse,
            searched_to: None,
            end: own.and_then(|own| own.reach()?.last).map_or(i64::MAX, |last| last + 1),
            archive,
            partition,
        })
    }

    pub(super) fn judge(&self) -> &Judge {
        self.inquiry.judge()
    }

    pub(super) fn has_accepted_risk(&self) -> bool {
        self.has_accepted_risk || self.judge().has_accepted_risk()
    }

    pub(super) fn has_live(&self) -> bool {
        self.archive.live_for(&self.partition).is_some()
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

    /// The archive begins at `first`, and no offset was asked for.
    pub(super) fn beginning(&mut self, first: i64, file: &str) -> Result<Option<EarlyCut>> {
        let finding = Finding::Beginning { first, others_begin_at_zero: self.others_begin_at_zero };
        self.inquiry.decide(&finding, &|| format!("before {file}"))
    }

    pub(super) fn deleted(&mut self, offsets: Range<i64>) -> Result<()> {
        self.inquiry.decide(&Finding::Deleted(offsets), &String::new).map(drop)
    }

    pub(super) fn hole(
        &mut self,
        hole: Range<i64>,
        is_inside_a_file: bool,
        place: Place<'_>,
    ) -> Result<Option<EarlyCut>> {
        self.may_have_transactions = true;
        let finding =
            if is_inside_a_file && self.unbroken { Finding::HoleInUnbrokenRun(hole) } else { Finding::Hole(hole) };
        self.inquiry.decide(&finding, place)
    }

    /// Finds out whether the archiver kept aborted records, before a reader at `position` goes on to `next`.
    /// `holder` gives the file that has such a record, if one does.
    pub(super) fn look_for_aborted(
        &mut self,
        position: i64,
        next: i64,
        mut holder: impl FnMut(&Next) -> Result<Option<String>>,
    ) -> Result<Option<EarlyCut>> {
        let Some(log) = self.judge().log().map(|log| log.offsets.clone()) else { return Ok(None) };
        let (from, ahead) = (*self.searched_to.get_or_insert(position), next.max(log.start));
        if self.may_have_transactions && ahead >= from {
            let offsets = from.max(position.saturating_sub(SEARCH_AHEAD))..ahead.saturating_add(SEARCH_AHEAD);
            self.searched_to = Some(offsets.end);
            if let Some(record) = self.inquiry.first_aborted(&(offsets.start..offsets.end.min(self.end)))? {
                // One such record shows how the archiver reads.
                self.searched_to = Some(i64::MAX);
                if let Some(file) = holder(&record)? {
                    return self
                        .inquiry
                        .decide(&Finding::Aborted { offset: record.offset(), position }, &|| file.clone());
                }
            }
        }
        Ok(None)
    }

    /// Kafka takes over from an archive with aborted records as soon as it can.
    pub(super) fn cut_for_aborted(&self, position: i64) -> Option<EarlyCut> {
        let is_due = self.judge().cut_for_aborted().is_some_and(|start| start <= position);
        is_due.then(|| EarlyCut { offset: position, reason: "the archive holds aborted records".into() })
    }

    pub(super) fn gap(&mut self, offsets: Range<i64>, reason: String, mend: &'static str) -> Result<()> {
        self.archive.handoff.pass(vec![Gap::new(&self.partition, offsets, reason, mend)])?;
        self.has_accepted_risk = true;
        Ok(())
    }

    pub(super) fn overlap(&mut self, reason: &str, other_way: &str) -> Result<()> {
        self.archive.handoff.pass_overlap(&self.partition, reason, other_way)?;
        self.has_accepted_risk = true;
        Ok(())
    }

    pub(super) fn report(&self) {
        self.judge().report();
    }
}
