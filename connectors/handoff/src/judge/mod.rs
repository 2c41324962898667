//! What it means when history lacks some offsets of a partition, or has some that it should not. It does no I/O.
//!
//! Say that the files hold 0 to 9 and 20 to 29, and Kafka's log has 15 to 39. History reports the hole 10 to 19.
//! The judge asks what the log has from 15 on, and is told of a record at 15. Then:
//!
//! - 10 to 14 have expired, so nobody can say whether they held records. That is a gap, unless the user accepts it.
//! - 15 to 19 are in Kafka. An archive stops there, and Kafka takes over at 15. Plain files have given 20 to 29
//!   by then, so for them it is a gap too.
//!
//! The log *explains* an offset that it still holds, unless it may be compacted and has nothing there.
//!
//! | Missing offsets | Result | Why |
//! |---|---|---|
//! | The log explains them, and has no record | Read on | They are markers or aborted records |
//! | It has a record there, or an open transaction, which may commit | Cut here. A gap, if the cut cannot move or the log may be compacted. | History lacks a record |
//! | Unexplained, inside an unbroken run or what an index covers | Read on | The writer read that whole range into files that are here |
//! | Unexplained, in a file that an index lists or the job saw, and that is gone | A gap, even under `sparse` | They are known to have had records |
//! | Unexplained, before the first file | Read on, unless the topic's other partitions begin at 0 | Archiving may begin at any time, but it begins in all partitions at once |
//! | Unexplained, between history's end and the log's start | A gap, but under `sparse` one offset may pass | A last transaction's marker is in no archive |
//! | Unexplained, anywhere else, or somewhere in a file that has too few rows | A gap, unless `sparse` | A lost file looks the same |
//!
//! | Other findings | Result | Why |
//! |---|---|---|
//! | History holds an aborted record | Cut here, if the log has all from here on. Else refuse, unless `on_aborted`. | Only the log can tell such records from the others |
//! | Files with no offsets share a range | Refuse, unless `unordered` | Nothing shows the order of their rows |

#[cfg(test)]
mod tests;

use std::ops::Range;

use hybrid_source::Error;
use hybrid_source_records::TopicPartition;

use crate::{Gap, Handoff, OnAborted};

/// After so many, the holes that `sparse` lets pass are named only at debug level.
const MOST_NAMED: u64 = 10;
pub(crate) const USE_ARCHIVE: &str =
    "read the files with type = \"archive\", which merges them in order and lets the live source fill in";
const RESTORE_OR_START: &str =
    "restore the missing files, or give the archive start = \"earliest\" if its history really begins there";
const RESTORE_OR_EXPIRE: &str =
    "restore the file (or give the archive start = \"earliest\", if it is among the oldest, which expire)";
const ARCHIVE_OR_RESTORE: &str = "if a files sink wrote them, read the files with type = \"archive\", which uses their index; \
                                  or else restore the missing files, or set `sparse = true` if transactions, compaction or a filter leave holes";
const RESTORE_OR_UNBROKEN: &str =
    "restore the missing files, or set `interleaved = false` if each file is an unbroken run";

/// What the user has said, and what history is able to do.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    /// The risks that are accepted.
    pub policy: Handoff,
    /// The topic has holes, so one that Kafka cannot explain is no reason to stop.
    pub is_sparse: bool,
    /// Records may come out of offset order, where history does not show it.
    pub is_unordered: bool,
    /// History is read in offset order, so Kafka can take over before its end.
    pub can_cut_early: bool,
}

/// A partition's live log at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogView {
    /// What messages call it.
    pub name: &'static str,
    /// From its start to its true end.
    pub offsets: Range<i64>,
    /// It may lack records above its start.
    pub may_be_compacted: bool,
}

/// Something that history has noticed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// History begins at this offset, and no start was asked for.
    Beginning {
        /// Its first offset.
        first: i64,
        /// Other partitions of the topic begin at 0, so a first file may be lost.
        others_begin_at_zero: bool,
    },
    /// No row has these offsets.
    Hole(Range<i64>),
    /// The same, inside a file that holds all that was archived between its ends, or a range that an index covers.
    HoleInUnbrokenRun(Range<i64>),
    /// An index lists a file from the first of these offsets to the last, and it is gone.
    MissingFile(Range<i64>),
    /// The files of these offsets were there when the job began, and have gone unread.
    Deleted(Range<i64>),
    /// A file with no offsets has fewer rows than the names imply, and it is too late to cut before it.
    ShortFile {
        /// Those that the names give it.
        offsets: Range<i64>,
        /// How many rows it has.
        rows: u64,
        /// No other file can hold the rest.
        is_unbroken: bool,
    },
    /// Several files with no offsets share the offsets from this one on, and it is too late to cut before them.
    Unordered(i64),
    /// History ends before the log starts, and these offsets lie between.
    EndsEarly(Range<i64>),
    /// History holds a record that the log shows as aborted, so its writer read uncommitted.
    Aborted {
        /// The record's offset.
        offset: i64,
        /// Where history goes on. What lies before has been delivered.
        position: i64,
    },
}

/// What history does next.
#[derive(Debug)]
pub enum Verdict {
    /// It reads on.
    Read,
    /// It asks the log for its first committed record from this offset on, [tells](Judge::learn) the judge, and
    /// brings the finding again.
    Ask(i64),
    /// It ends, and the live log takes over.
    Cut(EarlyCut),
    /// It stops, since going on would lose these offsets.
    Gaps(Vec<Gap>),
    /// It stops for another reason.
    Refuse(Error),
}

/// The live log takes over before history's end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EarlyCut {
    /// The first offset that is the log's to give.
    pub offset: i64,
    /// Why.
    pub reason: String,
}

/// Where a finding is, in words such as `inside a.json`. It is called only for a message.
pub type Place<'a> = &'a dyn Fn() -> String;

/// The rules for one partition. See the [module](self).
#[derive(Debug)]
pub struct Judge {
    partition: TopicPartition,
    terms: Terms,
    log: Option<LogView>,
    /// The last answer: the log has no committed record here, and has one or may get one at the end.
    known_empty: Option<Range<i64>>,
    holds_aborted: bool,
    has_accepted_risk: bool,
    /// Offsets that were shown or declared to be no loss.
    passed: u64,
    /// How often `sparse` has let something pass, and how many offsets in all.
    excused: (u64, u64),
}

/// What an expired part of a hole counts as.
#[derive(Clone, Copy)]
enum Expired {
    Harmless,
    /// A gap with this help, unless `sparse`.
    Suspect(&'static str),
    /// It is known to have had records.
    Lost,
}

impl Judge {
    /// `log` is `None` where no live source follows.
    pub fn new(partition: TopicPartition, terms: Terms, log: Option<LogView>) -> Self {
        Self {
            partition,
            terms,
            log,
            known_empty: None,
            holds_aborted: false,
            has_accepted_risk: false,
            passed: 0,
            excused: (0, 0),
        }
    }

    /// The partition that it judges.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The log as it last heard of it.
    pub fn log(&self) -> Option<&LogView> {
        self.log.as_ref()
    }

    /// Retention or a producer has moved the log's bounds.
    pub fn log_moved(&mut self, offsets: Range<i64>) {
        if let Some(log) = &mut self.log {
            log.offsets = offsets;
        }
    }

    /// Answers [`Verdict::Ask`]: from `from` on, `first` is the lowest offset that has a committed record or may get one.
    pub fn learn(&mut self, from: i64, first: i64) {
        self.known_empty = Some(from..first.max(from));
    }

    /// Whether the log has every record from `offset` on.
    pub fn log_has_all_from(&self, offset: i64) -> bool {
        self.log.as_ref().is_some_and(|log| log.offsets.start <= offset && !log.may_be_compacted)
    }

    /// Why it does not, for a refusal.
    pub fn why_log_lacks(&self, offset: i64) -> String {
        match &self.log {
            None => "no Kafka source follows to fill in".into(),
            Some(log) if offset < log.offsets.start => format!("{}'s log starts at {}", log.name, log.offsets.start),
            Some(log) if log.may_be_compacted => format!("the topic may be compacted, so {} cannot fill in", log.name),
            Some(log) => format!("it is too late for {} to take over there", log.name),
        }
    }

    /// Where the log must take over from a history that holds aborted records.
    pub fn cut_for_aborted(&self) -> Option<i64> {
        let log = self.log.as_ref()?;
        (self.holds_aborted && self.terms.can_cut_early && !log.may_be_compacted).then_some(log.offsets.start)
    }

    /// Whether a setting has let a possible loss or repeat pass.
    pub fn has_accepted_risk(&self) -> bool {
        self.has_accepted_risk
    }

    /// Rules on one finding.
    pub fn rule(&mut self, finding: &Finding, place: Place<'_>) -> Verdict {
        match finding.clone() {
            Finding::Beginning { first, others_begin_at_zero: true } => {
                let place = || format!("{}, although other partitions begin at 0", place());
                let mend = if self.terms.can_cut_early { RESTORE_OR_START } else { Gap::RESTORE };
                self.hole(0..first, Expired::Suspect(mend), &place)
            }
            Finding::Beginning { first, .. } => self.hole(self.log_start().min(first)..first, Expired::Harmless, place),
            Finding::Hole(offsets) => {
                let mend = if self.terms.can_cut_early { Gap::RESTORE_OR_SPARSE } else { ARCHIVE_OR_RESTORE };
                self.hole(offsets, Expired::Suspect(mend), place)
            }
            Finding::HoleInUnbrokenRun(offsets) => self.hole(offsets, Expired::Harmless, place),
            Finding::MissingFile(offsets) => self.hole(offsets, Expired::Lost, place),
            Finding::Deleted(offsets) => self.deleted(offsets),
            Finding::ShortFile { offsets, rows, is_unbroken } => self.short_file(offsets, rows, is_unbroken, place),
            Finding::Unordered(start) => self.unordered(start, place),
            Finding::EndsEarly(offsets) => self.ends_early(offsets, place),
            Finding::Aborted { offset, position } => self.aborted(offset, position, place),
        }
    }

    fn log_start(&self) -> i64 {
        self.log.as_ref().map_or(i64::MAX, |log| log.offsets.start)
    }

    fn hole(&mut self, hole: Range<i64>, expired: Expired, place: Place<'_>) -> Verdict {
        let retained_from = self.log_start().clamp(hole.start, hole.end);
        let first_record = match &self.known_empty {
            _ if retained_from == hole.end => hole.end,
            Some(empty) if (empty.start..=empty.end).contains(&retained_from) => empty.end.min(hole.end),
            _ => return Verdict::Ask(retained_from),
        };
        // Where a compacted log has nothing, there may have been a record.
        let may_be_compacted = self.log.as_ref().is_some_and(|log| log.may_be_compacted);
        let unknown = hole.start..if may_be_compacted { first_record } else { retained_from };
        let in_the_log = first_record..hole.end;

        let mut gaps = Vec::new();
        self.passed += count(&(unknown.end..first_record));
        match expired {
            _ if unknown.is_empty() => {}
            Expired::Harmless => self.passed += count(&unknown),
            Expired::Suspect(_) if self.terms.is_sparse => self.excuse(&unknown, count(&unknown), place),
            Expired::Suspect(_) | Expired::Lost => {
                let mend = if let Expired::Suspect(mend) = expired { mend } else { RESTORE_OR_EXPIRE };
                let reason = format!("they are missing {}, and {}", place(), self.why_log_lacks(hole.start));
                gaps.push(Gap::new(&self.partition, unknown, reason, mend));
            }
        }
        if in_the_log.is_empty() {
            return self.unless_refused(gaps, Verdict::Read);
        }
        if self.terms.can_cut_early && !may_be_compacted {
            let reason = format!("the archive lacks offset {first_record} {}", place());
            return self.unless_refused(gaps, Verdict::Cut(EarlyCut { offset: retained_from, reason }));
        }
        let live = self.log.as_ref().map_or("the log", |log| log.name);
        let found = format!("they are missing {}, and {live} has offset {first_record}", place());
        gaps.push(if may_be_compacted {
            let reason = format!("{found}, but {}", self.why_log_lacks(first_record));
            Gap::new(&self.partition, in_the_log, reason, Gap::RESTORE)
        } else {
            Gap::new(&self.partition, in_the_log, found, USE_ARCHIVE)
        });
        self.unless_refused(gaps, Verdict::Read)
    }

    /// If the log has them, the finding of history's new beginning makes the cut.
    fn deleted(&mut self, offsets: Range<i64>) -> Verdict {
        if self.log_has_all_from(offsets.start) {
            return Verdict::Read;
        }
        let reason = format!("their files were deleted after the job began, and {}", self.why_log_lacks(offsets.start));
        self.unless_refused(vec![Gap::new(&self.partition, offsets, reason, Gap::RESTORE)], Verdict::Read)
    }

    /// The missing offsets may be anywhere in the file, so a gap is all of it.
    fn short_file(&mut self, offsets: Range<i64>, rows: u64, is_unbroken: bool, place: Place<'_>) -> Verdict {
        if self.terms.is_sparse && is_unbroken {
            self.excuse(&offsets, count(&offsets) - rows, &|| format!("in {}", place()));
            return Verdict::Read;
        }
        let reason = format!(
            "not all of these offsets are in the files: {} has {rows} rows for the offsets {}..={}, and {}",
            place(),
            offsets.start,
            offsets.end - 1,
            self.why_log_lacks(offsets.start)
        );
        let mend = if self.terms.is_sparse { RESTORE_OR_UNBROKEN } else { Gap::RESTORE_OR_SPARSE };
        self.unless_refused(vec![Gap::new(&self.partition, offsets, reason, mend)], Verdict::Read)
    }

    fn unordered(&mut self, start: i64, first_file: Place<'_>) -> Verdict {
        let (partition, file) = (&self.partition, first_file());
        if self.terms.is_unordered {
            tracing::debug!("{partition}: the records of {file} and its flush come once each, but not in order");
            self.has_accepted_risk = true;
            return Verdict::Read;
        }
        let message = format!(
            "{partition} cannot be read in order\nfrom offset {start} on, its records are spread over {file} and files \
             in other folders, none of which has offsets, and {}",
            self.why_log_lacks(start)
        );
        Verdict::Refuse(Error::handoff(message).with_help(
            "set `unordered = true` on the source to take each record once in another order, \
             where a later record of a key may come before an earlier one",
        ))
    }

    /// A transaction's last record is followed by a marker, which no archive holds.
    fn ends_early(&mut self, offsets: Range<i64>, last_file: Place<'_>) -> Verdict {
        let may_be_marker = count(&offsets) == 1;
        if may_be_marker && self.terms.is_sparse {
            let (partition, offset) = (&self.partition, offsets.start);
            tracing::warn!(
                "{partition}: took the expired offset {offset} for a transaction marker, as `sparse` allows"
            );
            self.has_accepted_risk = true;
            return Verdict::Read;
        }
        let history = format!("the archive ends at {} ({})", offsets.start - 1, last_file());
        let reason = format!("{history}, and {}", self.why_log_lacks(offsets.start));
        let mend = if may_be_marker { Gap::RESTORE_OR_SPARSE } else { Gap::RESTORE };
        self.unless_refused(vec![Gap::new(&self.partition, offsets, reason, mend)], Verdict::Read)
    }

    /// Only the log can tell aborted records from the others, so all that history gives in its place is in doubt.
    fn aborted(&mut self, offset: i64, position: i64, place: Place<'_>) -> Verdict {
        self.holds_aborted = true;
        let (partition, is_delivered) = (&self.partition, offset < position);
        let found = format!("{} holds the record at offset {offset}, which Kafka shows as aborted", place());
        if self.terms.can_cut_early && !is_delivered && self.log_has_all_from(position) {
            return Verdict::Cut(EarlyCut { offset: position, reason: found });
        }
        if self.terms.policy.on_aborted == OnAborted::Keep {
            tracing::warn!("{partition} may give aborted records, as handoff.on_aborted allows: {found}");
            self.has_accepted_risk = true;
            return Verdict::Read;
        }
        let why = if is_delivered { "it has been read".into() } else { self.why_log_lacks(position) };
        let other_way = if self.terms.can_cut_early { "archive the topic with read_committed" } else { USE_ARCHIVE };
        Verdict::Refuse(
            Error::handoff(format!("{partition} has aborted records in its history\n{found}, and {why}")).with_help(
                format!("{other_way}, or set handoff.on_aborted = \"keep\" to take those that Kafka cannot replace"),
            ),
        )
    }

    fn unless_refused(&mut self, gaps: Vec<Gap>, verdict: Verdict) -> Verdict {
        self.has_accepted_risk |= !gaps.is_empty();
        let refused = self.terms.policy.refused_among(gaps);
        if refused.is_empty() { verdict } else { Verdict::Gaps(refused) }
    }

    /// `sparse` lets `missing` of `offsets` pass as holes.
    fn excuse(&mut self, offsets: &Range<i64>, missing: u64, place: Place<'_>) {
        self.excused = (self.excused.0 + 1, self.excused.1 + missing);
        self.has_accepted_risk = true;
        let message = || {
            let (partition, first, last) = (&self.partition, offsets.start, offsets.end - 1);
            format!(
                "{partition}: took {missing} of the offsets {first}..={last} {} for holes, as `sparse` allows",
                place()
            )
        };
        if self.excused.0 <= MOST_NAMED { tracing::warn!("{}", message()) } else { tracing::debug!("{}", message()) }
    }

    /// Logs the sums of what it has let pass.
    pub fn report(&self) {
        let (partition, (ranges, offsets)) = (&self.partition, self.excused);
        if ranges > MOST_NAMED {
            tracing::warn!(
                "{partition}: in all, `sparse` let {offsets} offsets in {ranges} ranges pass; debug logs name each"
            );
        }
        if self.passed > 0 {
            tracing::info!("{partition}: {} offsets have no row in the files", self.passed);
        }
    }
}

fn count(offsets: &Range<i64>) -> u64 {
    u64::try_from(offsets.end - offsets.start).unwrap_or(0)
}
