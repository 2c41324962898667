//! Puts the judge's questions to a live log. Every call blocks.

use std::ops::Range;
use std::sync::Arc;

use hybrid_source::Result;
use hybrid_source_records::{RecordSchema, Records, TopicPartition};

use crate::judge::{EarlyCut, Finding, Judge, LogView, Place, Terms, Verdict};
use crate::{Gap, Isolation, LiveLog, Next};

/// What [`Inquiry::find_aborted`] has found out about history's writer.
pub enum AbortedSearch<T> {
    /// It kept the aborted record at this offset.
    Held(i64, T),
    /// It left one out.
    LeftOut,
    /// No record among those offsets tells.
    NothingShown,
}

/// What [`Inquiry::at`] has found at one offset.
pub enum InTheLog {
    /// This record.
    Record(Records),
    /// There never was one, as at a transaction's marker.
    NoRecord,
    /// It may have had one that is gone, or has one that cannot be decoded.
    Unknown,
}

/// A [`Judge`], and the log that answers it.
pub struct Inquiry {
    judge: Judge,
    live: Option<Arc<dyn LiveLog>>,
    schema: RecordSchema,
}

impl Inquiry {
    /// `live` is the log that follows, if one does, and the offsets that it has of `partition`.
    pub fn new(
        partition: TopicPartition,
        terms: Terms,
        live: Option<(Arc<dyn LiveLog>, Range<i64>)>,
        schema: &RecordSchema,
    ) -> Result<Self> {
        let mut view = None;
        if let Some((live, offsets)) = &live {
            let may_be_compacted = live.may_be_compacted(partition.topic())?;
            view = Some(LogView { name: live.name(), offsets: offsets.clone(), may_be_compacted });
        }
        let schema = schema.with_ignored().unwrap_or_else(|| schema.clone());
        Ok(Self { judge: Judge::new(partition, terms, view), live: live.map(|(live, _)| live), schema })
    }

    /// The judge, with what it has learnt so far.
    pub fn judge(&self) -> &Judge {
        &self.judge
    }

    /// Gives the cut, if history must end here. A gap is an error.
    pub fn decide(&mut self, finding: &Finding, place: Place<'_>) -> Result<Option<EarlyCut>> {
        let mut gaps = Vec::new();
        let cut = self.decide_among(finding, place, &mut gaps)?;
        Gap::refuse(gaps).map(|()| cut)
    }

    /// The same, but gaps are added to `gaps`, so that one refusal can name all.
    pub fn decide_among(
        &mut self,
        finding: &Finding,
        place: Place<'_>,
        gaps: &mut Vec<Gap>,
    ) -> Result<Option<EarlyCut>> {
        loop {
            match self.judge.rule(finding, place) {
                Verdict::Read => return Ok(None),
                Verdict::Cut(cut) => return Ok(Some(cut)),
                Verdict::Refuse(error) => return Err(error.with_payload(self.judge.partition().clone())),
                Verdict::Gaps(found) => {
                    gaps.extend(found);
                    return Ok(None);
                }
                Verdict::Ask(from) => {
                    let ask = |live: &dyn LiveLog, this: &Self| this.next(live, from);
                    if let Some(next) = self.unless_expired(from, ask)? {
                        self.judge.learn(from, next.offset());
                    }
                }
            }
        }
    }

    /// Whether the log has every record from `offset` on, as of a moment ago. The live source finds out if it no longer has.
    pub fn log_has_all_from(&mut self, offset: i64) -> Result<bool> {
        if self.judge.log_has_all_from(offset)
            && let Some(live) = &self.live
            && let Some(offsets) = live.recent_bounds(self.judge.partition())?
        {
            self.judge.log_moved(offsets);
        }
        Ok(self.judge.log_has_all_from(offset))
    }

    /// The log's first committed record among `offsets`, or an open transaction that may hold one.
    pub fn first_in(&mut self, offsets: &Range<i64>) -> Result<Option<Next>> {
        while let Some(from) = self.retained_from(offsets) {
            if let Some(next) = self.unless_expired(from, |live, this| this.next(live, from))? {
                return Ok((next.offset() < offsets.end).then_some(next));
            }
        }
        Ok(None)
    }

    /// What the log has at `offset`, committed or not.
    pub fn at(&mut self, offset: i64) -> Result<InTheLog> {
        if !self.judge.log().is_some_and(|log| log.offsets.contains(&offset)) {
            return Ok(InTheLog::Unknown);
        }
        let ask = |live: &dyn LiveLog, this: &Self| {
            let (partition, schema) = (this.judge.partition(), &this.schema);
            Ok(match live.next(partition, offset, Isolation::Uncommitted, schema)? {
                Next::Record(found, record) if found == offset => record.map_or(InTheLog::Unknown, InTheLog::Record),
                _ if live.has_removed(partition, offset, schema)? => InTheLog::Unknown,
                _ => InTheLog::NoRecord,
            })
        };
        Ok(self.unless_expired(offset, ask)?.unwrap_or(InTheLog::Unknown))
    }

    /// The log's first aborted record among `offsets`.
    pub fn first_aborted(&mut self, offsets: &Range<i64>) -> Result<Option<Next>> {
        while let Some(from) = self.retained_from(offsets) {
            let ask = |live: &dyn LiveLog, this: &Self| {
                live.first_aborted(this.judge.partition(), from..offsets.end, &this.schema)
            };
            if let Some(found) = self.unless_expired(from, ask)? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The first aborted record among `offsets` that history holds, with what `holder` said of it. One that history
    /// lacks ends the search too, since it shows that the writer read only committed records; but not a tombstone,
    /// which many writers drop.
    pub fn find_aborted<T>(
        &mut self,
        mut offsets: Range<i64>,
        mut holder: impl FnMut(&Next) -> Result<Option<T>>,
    ) -> Result<AbortedSearch<T>> {
        while let Some(aborted) = self.first_aborted(&offsets)? {
            if let Some(found) = holder(&aborted)? {
                return Ok(AbortedSearch::Held(aborted.offset(), found));
            }
            if matches!(&aborted, Next::Record(_, Some(record)) if record.values().null_count() == 0) {
                return Ok(AbortedSearch::LeftOut);
            }
            offsets.start = aborted.offset() + 1;
        }
        Ok(AbortedSearch::NothingShown)
    }

    fn retained_from(&self, offsets: &Range<i64>) -> Option<i64> {
        let from = offsets.start.max(self.judge.log()?.offsets.start);
        (from < offsets.end).then_some(from)
    }

    fn next(&self, live: &dyn LiveLog, from: i64) -> Result<Next> {
        live.next(self.judge.partition(), from, Isolation::Committed, &self.schema)
    }

    /// `None` if the question has failed because retention has passed `from` meanwhile.
    fn unless_expired<T>(&mut self, from: i64, ask: impl Fn(&dyn LiveLog, &Self) -> Result<T>) -> Result<Option<T>> {
        let Some(live) = self.live.clone() else { return Ok(None) };
        let answer = ask(&*live, self);
        if answer.is_err() {
            self.refresh()?;
            if self.judge.log().is_some_and(|log| from < log.offsets.start) {
                return Ok(None);
            }
        }
        answer.map(Some)
    }

    fn refresh(&mut self) -> Result<()> {
        if let Some(live) = &self.live
            && let Some(offsets) = live.bounds(self.judge.partition())?
        {
            self.judge.log_moved(offsets);
        }
        Ok(())
    }
}
