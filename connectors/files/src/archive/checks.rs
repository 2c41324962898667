//! Brings what a reader finds in one partition before the judge.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_handoff::judge::{EarlyCut, Finding, Judge, Place, Terms};
use hybrid_source_handoff::{AbortedSearch, Cut, Gap, Inquiry, Next, beyond_the_log};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::Archive;
use super::catalog::{Catalog, Log, Segment};
use crate::index::Covered;

/// How far ahead of the reader the log is searched for an aborted record.
const SEARCH_AHEAD: i64 = 1_000_000;

pub(super) struct Checks {
    pub(super) archive: Arc<Archive>,
    pub(super) partition: TopicPartition,
    pub(super) unbroken: bool,
    pub(super) has_earlier_files: bool,
    pub(super) inquiry: Inquiry,
    covered: Covered,
    /// Where the index says that the archiver began.
    beginning: Option<i64>,
    others_begin_at_zero: bool,
    reads_only_declared_fields: bool,
    /// A setting has let something pass that is not the judge's to rule on.
    has_accepted_risk: bool,
    /// A hole has been seen or declared. Without one there was no transaction, which leaves a marker.
    pub(super) may_have_transactions: bool,
    /// Where the search of the log for an aborted record goes on, once the reader has begun.
    searched_to: Option<i64>,
    /// The offset of the first row that was given.
    began_at: Option<i64>,
    /// A row was given for each of these offsets, perhaps by an earlier source.
    wholly_given: Range<i64>,
    /// Where the log's first open transaction begins. Only an archiver that reads uncommitted has rows from there on.
    open_transaction: Option<i64>,
    /// The archive has nothing below this, as far as its names tell.
    lowest: i64,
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
        let (mut log, mut open_transaction) = (None, None);
        if let Some(live) = archive.live.as_ref().filter(|live| live.reads(partition.topic())) {
            // A log that was asked before the listing could seem shorter than the archive.
            let listed = archive.listed().at.unwrap_or_else(Instant::now);
            let extent = live.extent_since(&partition, listed, schema)?;
            open_transaction = extent.as_ref().and_then(|extent| extent.open_transaction);
            log = match (extent.map(|extent| extent.offsets), reach) {
                (found, Some((offset, file))) if found.as_ref().is_none_or(|found| found.end <= offset) => {
                    return Err(beyond_the_log(live.name(), &partition, offset, Some(&file), found.as_ref()));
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
        let inquiry = Inquiry::new(partition.clone(), terms, log, schema)?;
        // Our own sink has only committed records, if it had all of them from Kafka or from history that Kafka judged.
        let is_committed = catalog.origins.contains_key(partition.topic()) && own.is_some_and(Log::is_wholly_covered);
        let open_transaction = open_transaction.filter(|&open| !is_committed && inquiry.judge().log_has_all_from(open));
        Ok(Self {
            unbroken: own.is_some_and(|own| own.unbroken),
            has_earlier_files: own.is_some_and(|own| own.has_earlier_files),
            inquiry,
            open_transaction,
            covered: own.map(|own| own.covered.clone()).unwrap_or_default(),
            beginning: own.and_then(|own| own.beginning),
            others_begin_at_zero: archive.start.is_none() && catalog.begun_at_zero.contains(partition.topic()),
            reads_only_declared_fields: schema.is_decoded() && !schema.infers(),
            has_accepted_risk: catalog.table.is_some() && archive.store.table_settings().accepts_updates,
            may_have_transactions: archive.sparse || own.is_some_and(Log::has_a_hole_between_files),
            began_at: None,
            wholly_given: 0..0,
            searched_to: is_committed.then_some(i64::MAX),
            lowest: own.and_then(|own| own.segments.first()?.first).unwrap_or(0),
            end: own.and_then(|own| own.reach()?.last).map_or(i64::MAX, |last| last + 1),
            archive,
            partition,
        })
    }

    /// For a refusal that rests on finding a record by its content, which too few fields would take for another.
    pub(super) fn advise_more_fields(&self, error: Error) -> Error {
        if !self.reads_only_declared_fields || error.kind() != ErrorKind::Handoff {
            return error;
        }
        let help = format!(
            "rows with no offsets are told apart by the declared fields, so first declare one that is unique; or else {}",
            error.help().unwrap_or("archive the records with their offsets")
        );
        error.with_help(help)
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
        .with_payload(self.partition.clone())
    }

    /// Counting puts a row of `file` at `offset`, where the log has another record.
    pub(super) fn misplaced(&self, offset: i64, file: &str) -> Error {
        Error::handoff(format!(
            "{} is not the log that history came from, or a file is missing\n\
             at offset {offset}, Kafka has another record than the row of {file} that a count puts there",
            self.partition
        ))
        .with_help(
            "restore the missing file, and check `brokers` and `topics`; if you know that the archiver changed the \
             values, set handoff.verify = false to take its version of them",
        )
        .with_payload(self.partition.clone())
    }

    /// The archive begins at `first`, and no offset was asked for.
    pub(super) fn beginning(&mut self, first: i64, file: &str) -> Result<Option<EarlyCut>> {
        let is_vouched_for = self.beginning.is_some_and(|beginning| self.covered.contains(&(beginning..first)));
        let finding = Finding::Beginning { first, others_begin_at_zero: self.others_begin_at_zero && !is_vouched_for };
        self.inquiry.decide(&finding, &|| format!("before {file}"))
    }

    pub(super) fn deleted(&mut self, offsets: Range<i64>) -> Result<()> {
        self.inquiry.decide(&Finding::Deleted(offsets), &String::new).map(drop)
    }

    pub(super) fn missing_file(&mut self, offsets: Range<i64>, file: &str) -> Result<Option<EarlyCut>> {
        self.inquiry.decide(&Finding::MissingFile(offsets), &|| format!("with {file}, which the index lists"))
    }

    pub(super) fn hole(
        &mut self,
        hole: Range<i64>,
        is_inside_a_file: bool,
        place: Place<'_>,
    ) -> Result<Option<EarlyCut>> {
        self.may_have_transactions = true;
        if is_inside_a_file && self.unbroken {
            return self.inquiry.decide(&Finding::HoleInUnbrokenRun(hole), place);
        }
        for (part, is_covered) in self.covered.parts_of(hole) {
            let finding = if is_covered { Finding::HoleInUnbrokenRun(part) } else { Finding::Hole(part) };
            if let Some(cut) = self.inquiry.decide(&finding, place)? {
                return Ok(Some(cut));
            }
        }
        Ok(None)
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
        let began_at = *self.began_at.get_or_insert(position);
        if self.may_have_transactions && ahead >= from {
            let offsets = from.max(position.saturating_sub(SEARCH_AHEAD))..ahead.saturating_add(SEARCH_AHEAD);
            self.searched_to = Some(offsets.end);
            let holder = |aborted: &Next| match holder(aborted)? {
                None if self.wholly_given.contains(&aborted.offset()) => Ok(Some("history".to_owned())),
                file => Ok(file),
            };
            match self.inquiry.find_aborted(offsets.start..offsets.end.min(self.end), holder)? {
                AbortedSearch::NothingShown => {}
                AbortedSearch::LeftOut => self.searched_to = Some(i64::MAX),
                AbortedSearch::Held(offset, file) => {
                    self.searched_to = Some(i64::MAX);
                    // The rows before the first hole went out unasked, and only the log can vouch for them.
                    let position = if began_at < log.start { began_at } else { position };
                    return self.inquiry.decide(&Finding::Aborted { offset, position }, &|| file.clone());
                }
            }
        }
        Ok(None)
    }

    /// A resumed reader searches again among the rows that it has given, so that a refusal holds.
    pub(super) fn resume_after(&mut self, cut: &Cut) {
        if let Some(first) = cut.given.first.filter(|_| cut.given.records > 0 && cut.bounds.returned_from.is_none()) {
            let has_holes = cut.given.records < cut.offset.abs_diff(first);
            // That it lacks what an earlier archive gave shows nothing of its own writer.
            self.searched_to.get_or_insert(if has_holes { first.max(self.lowest) } else { first });
            self.wholly_given = if has_holes { 0..0 } else { first..cut.offset };
            self.began_at = Some(first);
            self.may_have_transactions |= has_holes;
        }
    }

    /// Where Kafka must take over, because the archive's rows from there on are aborted ones, or may yet be.
    pub(super) fn trusted_to(&self) -> i64 {
        self.judge().cut_for_aborted().or(self.open_transaction).unwrap_or(i64::MAX)
    }

    /// The cut at `position`, if the rows from there up to `end` cannot be trusted and Kafka has them.
    pub(super) fn cut_if_untrusted(&self, position: i64, end: i64) -> Option<EarlyCut> {
        let is_due = end > self.trusted_to() && self.judge().log_has_all_from(position);
        is_due.then(|| EarlyCut { offset: position, reason: "the archive holds records that are not committed".into() })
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
