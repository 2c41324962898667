use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;

const MOST_LISTED: usize = 10;

/// What to do about records that are neither in the files nor in Kafka.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnGap {
    /// Stop, and name the offsets.
    #[default]
    Fail,
    /// Name the offsets in a warning, and go on.
    Skip,
}

/// What to do where no cut can be shown to repeat nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOverlap {
    /// Stop, and say why.
    #[default]
    Fail,
    /// Warn, and accept duplicates.
    Repeat,
}

/// What to do where history holds records of aborted transactions, and Kafka cannot give that part in its place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnAborted {
    /// Stop, and name one of them.
    #[default]
    Fail,
    /// Warn, and deliver them with the rest.
    Keep,
}

/// The time of a handoff by time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum At {
    /// Milliseconds since 1970.
    Time(i64),
    /// Just after the newest time in the files.
    Newest,
}

/// How history hands over to Kafka, and which risks are accepted. By default, none is.
///
/// ```
/// use hybrid_source_handoff::Handoff;
/// use hybrid_source_records::TopicPartition;
///
/// let lost = TopicPartition::new("orders", 2);
/// let handoff = Handoff::new().accept(lost.clone(), 60..=69);
/// assert!(handoff.accepts(&lost, &(60..70)) && !handoff.accepts(&lost, &(60..71)));
/// ```
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct Handoff {
    accepted: Vec<(TopicPartition, RangeInclusive<i64>)>,
    on_gap: OnGap,
    pub(crate) on_aborted: OnAborted,
    /// What to do where records may come twice.
    pub on_overlap: OnOverlap,
    /// The time, for a handoff by time.
    pub at: Option<At>,
    /// How long before its event time a message may have been written, if that is known.
    pub lookback: Option<Duration>,
    /// Whether the last archived record is compared with Kafka's.
    pub verify: bool,
}

impl Default for Handoff {
    fn default() -> Self {
        Self {
            accepted: Vec::new(),
            on_gap: OnGap::Fail,
            on_aborted: OnAborted::Fail,
            on_overlap: OnOverlap::Fail,
            at: None,
            lookback: None,
            verify: true,
        }
    }
}

impl Handoff {
    /// By offsets, and exact or not at all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Goes on without these offsets, if they turn out to be missing.
    pub fn accept(mut self, partition: TopicPartition, offsets: RangeInclusive<i64>) -> Self {
        self.accepted.push((partition, offsets));
        self.accepted.sort_by_key(|(_, offsets)| *offsets.start());
        self
    }

    /// What to do about any other missing offsets.
    pub fn on_gap(mut self, policy: OnGap) -> Self {
        self.on_gap = policy;
        self
    }

    /// What to do where records may come twice.
    pub fn on_overlap(mut self, policy: OnOverlap) -> Self {
        self.on_overlap = policy;
        self
    }

    /// What to do where history holds aborted records.
    pub fn on_aborted(mut self, policy: OnAborted) -> Self {
        self.on_aborted = policy;
        self
    }

    /// Hands off by time, for files with no offsets: they give the rows before this time, in
    /// milliseconds since 1970, and Kafka gives the rest.
    pub fn at(mut self, millis: i64) -> Self {
        self.at = Some(At::Time(millis));
        self
    }

    /// Hands off just after the newest time in the files. Rows that reached Kafka after the export
    /// with an older time are missed.
    pub fn at_newest(mut self) -> Self {
        self.at = Some(At::Newest);
        self
    }

    /// How long before its event time a message may have been written. Without it, the whole log is read.
    pub fn lookback(mut self, lookback: Duration) -> Self {
        self.lookback = Some(lookback);
        self
    }

    /// Whether to compare the last archived record with Kafka's. Turn it off if the archiver changed the values.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = verify;
        self
    }

    /// Whether the job may go on without all of these offsets.
    pub fn accepts(&self, partition: &TopicPartition, offsets: &Range<i64>) -> bool {
        let own = self.accepted.iter().filter(|(known, _)| known == partition);
        let covered = own.fold(
            offsets.start,
            |next, (_, range)| if range.contains(&next) { range.end().saturating_add(1) } else { next },
        );
        self.on_gap == OnGap::Skip || covered >= offsets.end
    }

    /// Warns of the gaps if all are accepted, and otherwise refuses the rest.
    pub fn pass(&self, gaps: Vec<Gap>) -> Result<()> {
        Gap::refuse(self.refused_among(gaps))
    }

    /// Gives the gaps that are not accepted. If all are, it warns of them.
    pub(crate) fn refused_among(&self, gaps: Vec<Gap>) -> Vec<Gap> {
        let (accepted, refused): (Vec<_>, Vec<_>) =
            gaps.into_iter().partition(|gap| self.accepts(&gap.partition, &gap.offsets));
        if !refused.is_empty() {
            return refused;
        }
        for gap in accepted {
            tracing::warn!(
                "going on without {} offsets {:?}, as the handoff settings allow: {}",
                gap.partition,
                gap.offsets(),
                gap.reason
            );
        }
        Vec::new()
    }

    /// Warns of records that may come twice if that is accepted, and otherwise refuses. `other_way` begins the help.
    pub fn pass_overlap(&self, partition: &TopicPartition, reason: &str, other_way: &str) -> Result<()> {
        if self.on_overlap == OnOverlap::Repeat {
            tracing::warn!("{partition} may repeat or lack records, as handoff.on_overlap allows: {reason}");
            return Ok(());
        }
        Err(Error::handoff(format!("{partition} has no cut that is sure to repeat nothing\n{reason}"))
            .with_help(format!(
                "{other_way}, or set handoff.on_overlap = \"repeat\" to accept duplicates, and that a missing file goes unseen"
            )).with_payload(partition.clone()))
    }
}

/// Offsets that the job would go without. A refusal carries a `Vec<Gap>` as its [payload](Error::payload).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    partition: TopicPartition,
    offsets: Range<i64>,
    reason: String,
    mend: &'static str,
}

impl Gap {
    /// The help for files that are missing.
    pub const RESTORE: &str = "restore the missing files";
    /// The help for a hole that may be a missing file.
    pub const RESTORE_OR_SPARSE: &str = "restore the missing files, or set `sparse = true` if transactions, compaction or a filter leave holes, or a table lacks tombstones or deleted rows";

    /// `reason` says why the offsets are missing, and `mend` begins the help.
    pub fn new(partition: &TopicPartition, offsets: Range<i64>, reason: String, mend: &'static str) -> Self {
        Self { partition: partition.clone(), offsets, reason, mend }
    }

    /// Where they are.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The offsets. Some may never have held a record.
    pub fn offsets(&self) -> RangeInclusive<i64> {
        self.offsets.start..=self.offsets.end - 1
    }

    /// One error that names all of `gaps`, if there are any.
    pub fn refuse(gaps: Vec<Self>) -> Result<()> {
        if gaps.is_empty() { Ok(()) } else { Err(refusal(gaps, Error::handoff)) }
    }

    /// The refusal of this gap, of the kind that `make` gives.
    pub fn into_error(self, make: fn(String) -> Error) -> Error {
        refusal(vec![self], make)
    }
}

/// As `handoff.accept` spells it: `orders/2:60-69`.
impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}-{}", self.partition, self.offsets.start, self.offsets.end - 1)
    }
}

fn refusal(gaps: Vec<Gap>, make: fn(String) -> Error) -> Error {
    let describe = |gap: &Gap| {
        let most = gap.offsets.end - gap.offsets.start;
        let records = if most == 1 { "record" } else { "records" };
        format!("{} would lose offsets {:?} ({most} {records} at most)\n{}", gap.partition, gap.offsets(), gap.reason)
    };
    let mut lines: Vec<_> = gaps.iter().take(MOST_LISTED).map(describe).collect();
    lines.extend((gaps.len() > MOST_LISTED).then(|| format!("and so would {} more ranges", gaps.len() - MOST_LISTED)));
    let ranges: Vec<_> = gaps.iter().take(MOST_LISTED * 10).map(|gap| format!("\"{gap}\"")).collect();
    let help = format!("{}, or add {} to handoff.accept to go on without them", gaps[0].mend, ranges.join(", "));
    make(lines.join("\n")).with_help(help).with_payload(gaps)
}
